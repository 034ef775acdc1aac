"""Runs the Azure CLI, the Functions Core Tools and uv.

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

from state.deploy.errors import DeployFailed, az_failure
from taskstate.protocol.errors import Misconfigured, quoted

_INSTALL = {
    "az": "the Azure CLI: https://learn.microsoft.com/cli/azure/install-azure-cli",
    "func": "Azure Functions Core Tools 4: https://learn.microsoft.com/azure/azure-functions/functions-run-local",
    "uv": "it with `pip install uv`, or pass --remote-build.",
}
_SPECIAL_IN_QUOTES = re.compile(r'["%\r\n]')

Argument = str | Path | list[str] | None


def find_tool(name: str) -> str:
    path = shutil.which(name)
    if path is None and name == "uv":  # it is installed with taskstate, into an environment that need not be on PATH
        path = shutil.which(name, path=sysconfig.get_path("scripts"))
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

    def __call__(self, command: str, **options: Argument) -> Any:
        """The JSON that the command prints. `vault_name="v"` stands for `--vault-name=v`."""
        output = self.text(command, **options, output="json")
        return json.loads(output) if output.strip() else None

    def text(self, command: str, **options: Argument) -> str:
        if self.subscription:
            options["subscription"] = self.subscription
        flags = [word for name, value in options.items() for word in _flag(name, value)]
        done = subprocess.run(
            command_line("az", [*command.split(), *flags, "--only-show-errors"]),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
        )
        if done.returncode:
            reason = " ".join(done.stderr.split()).removeprefix("ERROR: ") or f"exit status {done.returncode}"
            raise az_failure(command, reason)
        return done.stdout


def _flag(name: str, value: Argument) -> list[str]:
    """None and an empty list leave the option out."""
    flag = f"--{name.replace('_', '-')}"
    if isinstance(value, list):
        return [flag, *value] if value else []
    # Joined by "=", a value that starts with a dash is still a value.
    return [] if value is None else [f"{flag}={value}"]
