"""Builds the worker's environment and the front in .tools/, unless they are there and up to date."""

from __future__ import annotations

import fcntl
import shlex
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path

from rehearsal.processes import ROOT, Failed

WORKER = "azure-functions-runtime==1.3.0"

_TOOLS = (ROOT / ".tools").resolve()
_FRONT_SOURCE = Path(__file__).with_name("front")


def worker_python() -> Path:
    """Returns Python 3.13, which the worker needs, with the worker and requirements.txt and nothing else."""
    python, requirements = _tool("python313") / "python", ROOT / "requirements.txt"

    def build(home: Path) -> None:
        _run(python, "-m", "venv", home)
        _run(home / "bin/pip", "install", "--quiet", "-r", requirements, WORKER)

    return _built("worker", f"{WORKER}\n{requirements.read_text()}", build) / "bin/python"


def front_command() -> list[str | Path]:
    """Returns the command that starts the front. The SDK's own compiler and Newtonsoft build it, with no NuGet."""
    root = _tool("dotnet").parent / "lib/dotnet"
    (sdk,) = root.glob("sdk/*")
    sources, runtime_config = sorted(_FRONT_SOURCE.glob("*.cs")), _FRONT_SOURCE / "front.runtimeconfig.json"

    def build(home: Path) -> None:
        home.mkdir()
        shutil.copy(runtime_config, home)
        libraries = [*root.glob("packs/*.App.Ref/*/ref/*/*.dll"), shutil.copy(sdk / "Newtonsoft.Json.dll", home)]
        options = ["-nologo", "-optimize", "-nullable:enable", "-warnaserror", "-nowarn:1701", f"-out:{home}/front.dll"]
        _run(root / "dotnet", sdk / "Roslyn/bincore/csc.dll", *options, *(f"-r:{one}" for one in libraries), *sources)

    inputs = "\n".join([str(sdk), *(file.read_text() for file in (*sources, runtime_config))])
    return [root / "dotnet", _built("front", inputs, build) / "front.dll"]


def _built(name: str, inputs: str, build: Callable[[Path], None]) -> Path:
    """Returns a folder in .tools/, which `build` makes anew if its inputs have changed or the checkout has moved."""
    home = _TOOLS / name
    wanted, stamp = f"{home}\n{inputs}", home / "installed"
    with home.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not stamp.exists() or stamp.read_text() != wanted:
            shutil.rmtree(home, ignore_errors=True)
            build(home)
            stamp.write_text(wanted)
    return home


def _tool(name: str) -> Path:
    return Path(_run(ROOT / "scripts/tools", name).strip())


def _run(*command: str | Path) -> str:
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    if done.returncode:
        raise Failed(f"This failed: {shlex.join(map(str, command[:3]))} ...\n{done.stdout}")
    return done.stdout
