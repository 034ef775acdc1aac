"""Importing all that a new instance loads up to its first answer, beside azure.functions, FastAPI and pydantic."""

from __future__ import annotations

import re
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.common import ROOT, STORE, Figure, Size, medians
from state.api.auth.tokens import issue_token
from tests.support import emulators
from tests.support.app import SIGNING_KEY
from tests.support.processes import environment

_BASELINE = "import azure.functions, fastapi, pydantic"
_SDKS = "import azure.functions, azure.cosmos.aio, azure.identity.aio, aiohttp"
_FIRST_ANSWER = f"""
import asyncio, sys
import azure.functions as func, function_app

headers = {{"authorization": sys.argv[1]}}
request = func.HttpRequest("GET", "https://app.test{STORE}/state/absent", headers=headers, body=b"")
response = asyncio.run(function_app.host.http(request))
assert response.status_code == 404, response.get_body()
import azure.identity.aio  # the emulators take a key, where a deployed app uses its identity
"""


def measure(folder: Path, size: Size) -> Iterator[Figure]:
    token = issue_token(SIGNING_KEY, name="bench", scopes=["*"])
    with emulators.running(folder) as running:
        settings = running.settings | {"TASKSTATE_SIGNING_KEYS": SIGNING_KEY, "PYTHONDONTWRITEBYTECODE": ""}
        programs = (_FIRST_ANSWER, _SDKS, _BASELINE)
        sides = [partial(_importing, program, f"Bearer {token}", settings) for program in programs]
        medians(1, sides)  # which makes the containers, and compiles the modules
        ours, sdks, baseline = medians(size.pick(11, 1), sides)
    yield Figure("imports up to the first answer / the baseline", ours, "ms", baseline)
    yield Figure("importing only the Azure SDKs that it calls / the baseline", sdks, "ms", baseline)


def _importing(program: str, argument: str, settings: dict[str, str]) -> float:
    """The milliseconds that a new interpreter spends on the program's imports, by its own account."""
    command = [sys.executable, "-X", "importtime", "-c", program, argument]
    done = subprocess.run(command, cwd=ROOT, env=environment(**settings), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    _, after_startup = done.stderr.split("| site\n")
    return sum(map(int, re.findall(r"^import time: +(\d+)", after_startup, re.MULTILINE))) / 1000
