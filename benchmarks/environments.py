"""Runs a benchmark's caller in a framework's own environment, since the frameworks do not install side by side."""

from __future__ import annotations

import json
import subprocess
from collections.abc import Iterable, Iterator
from dataclasses import asdict

from benchmarks.common import ROOT, Figure


def figures_from(environment: str, module: str, *arguments: object) -> Iterator[Figure]:
    """Runs `module` with the Python of one of scripts/test-integrations' environments. It must call `report`."""
    subprocess.run([ROOT / "scripts/test-integrations", "--install", environment], check=True)
    command = [ROOT / ".tools/envs" / environment / "bin/python", "-m", module, *map(str, arguments)]
    printed = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True, check=True).stdout
    return (Figure(**fields) for fields in json.loads(printed.splitlines()[-1]))


def report(figures: Iterable[Figure]) -> None:
    print(json.dumps([asdict(figure) for figure in figures]))
