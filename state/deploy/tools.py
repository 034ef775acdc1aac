"""Runs the Azure CLI and the Functions Core Tools.

Arguments are visible to every user of a machine, so none is ever a secret.
"""

from __future__ import annotations

import json
import re
import shutil
import subprocess
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from state.deploy.errors import DeployFailed
from state.deploy.names import PYTHON_VERSION
from taskstate.protocol.errors import Misconfigured, quoted

_INSTALL = {
    "az": "the Azure CLI: https://learn.microsoft.com/cli/azure/install-azure-cli",
    "func": "Azure Functions Core Tools 4: https://learn.microsoft.com/azure/azure-functions/functions-run-local",
    "uv": "it with `pip install uv`, or pass --remote-build.",
}
_APP_FILES = ("function_app.py", "host.json", "requirements.txt", ".funcignore")
_PACKAGES = ".python_packages/lib/site-packages"
_SPECIAL_IN_QUOTES = re.compile(r'["%\r\n]')


def find_tool(name: str) -> str:
    # uv is installed with taskstate, into an environment that need not be on PATH.
    path = shutil.which(name) or shutil.which(name, path=sysconfig.get_path("scripts"))
    if path is None:
        raise Misconfigured(f"`{name}` is not on PATH. Install {_INSTALL[name]}")
    return str(Path(path).absolute())


def command_line(tool: str, arguments: list[str]) -> list[str] | str:
    """What `subprocess` takes to run the tool with exactly these arguments.

    On Windows the tools are batch files, such as az.cmd, and cmd.exe reads their command line. It takes & ^ ( ) and the
    like for its own unless they are in quotes, and `subprocess` quotes only the arguments that have a space.
    """
    path = find_tool(tool)
    if not path.lower().endswith((".cmd", ".bat")):
        return [path, *arguments]
    words = [path, *arguments]
    for word in words:
        if found := _SPECIAL_IN_QUOTES.search(word):
            raise Misconfigured(f"{quoted(word)} cannot be passed to {Path(path).name}, because of {quoted(found[0])}.")
    # A backslash before the closing quote would escape it, so those at the end are doubled.
    return " ".join('"' + re.sub(r"(\\+)$", r"\1\1", word) + '"' for word in words)


def run_tool(tool: str, arguments: list[str], folder: Path, title: str) -> None:
    """Runs the tool in `folder`, with its output on standard error. A failure names it by `title`."""
    command = command_line(tool, arguments)
    if status := subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, stdout=sys.stderr).returncode:
        raise DeployFailed(f"`{title}` failed with exit status {status}: see above.")


@dataclass(frozen=True)
class Az:
    subscription: str | None = None
    """Named in every call, so that an `az account set` in another terminal cannot redirect a deployment."""

    def __call__(self, command: str, **options: str | Path) -> Any:
        """The JSON that the command prints. `vault_name="v"` stands for `--vault-name=v`."""
        output = self.text(command, **options, output="json")
        return json.loads(output) if output.strip() else None

    def text(self, command: str, **options: str | Path) -> str:
        if self.subscription:
            options["subscription"] = self.subscription
        # Joined by "=", a value that starts with a dash is still a value.
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
        done = subprocess.run(
            command_line("az", [*command.split(), *flags, "--only-show-errors"]),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
        )
        if done.returncode:
            reason = " ".join(done.stderr.split()).removeprefix("ERROR: ") or f"exit status {done.returncode}"
            raise DeployFailed(f"`az {command}` failed: {reason}")
        return done.stdout


@dataclass(frozen=True)
class Source:
    folder: Path
    prebuilt: bool = False
    """The folder holds the dependencies, so Azure need not install them."""

    def check(self) -> None:
        find_tool("func")
        if missing := [name for name in _APP_FILES if not (self.folder / name).is_file()]:
            raise Misconfigured(
                f"{self.folder} lacks {', '.join(missing)}. Run this in a checkout of taskstate, or name one with "
                "--source."
            )
        # Packages that were installed for another Python or system would publish, and then fail to load.
        binaries = f"{_PACKAGES}/msgspec/*.cpython-{PYTHON_VERSION.replace('.', '')}-x86_64-linux-gnu.so"
        if self.prebuilt and not any(self.folder.glob(binaries)):
            raise Misconfigured(
                f"--no-build needs the dependencies for Azure's Python. In {self.folder}, run: uv pip install "
                f"-r requirements.txt --target {_PACKAGES} --python-version {PYTHON_VERSION} "
                "--python-platform x86_64-manylinux_2_28"
            )

    def publish(self, app: str, subscription: str) -> None:
        # Without --python, func looks for the language in local.settings.json, which a fresh checkout lacks.
        arguments = ["azure", "functionapp", "publish", app, "--python", "--subscription", subscription]
        command = command_line("func", arguments + ["--no-build"] * self.prebuilt)
        status = subprocess.run(command, cwd=self.folder, stdin=subprocess.DEVNULL, stdout=sys.stderr).returncode
        if status:
            raise DeployFailed(f"`func azure functionapp publish` failed with exit status {status}: see above.")
