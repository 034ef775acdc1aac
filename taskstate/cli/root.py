"""The top-level command: the list of all commands, --version, and errors as exit codes."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import suppress

import typer

from taskstate.cli import Extension, connection, exits, streams
from taskstate.cli.groups import FULL_DISTRIBUTION, Subcommands, new_group
from taskstate.cli.output import say
from taskstate.protocol.errors import StateError

_COMMANDS: dict[str, dict[str, str | Subcommands]] = {
    "Daily work": {
        "set": "entries",
        "get": "entries",
        "ls": "listing",
        "rm": "entries",
        "watch": "watching",
        "upload": "files",
        "download": "files",
        "cp": "files",
    },
    "Tasks and workers": {
        "run": "running",
        "step": "steps",
        "lock": "locks",
        "task": Subcommands(
            "See, wait for, complete, cancel and remove tasks.",
            dict.fromkeys(
                ("ls", "show", "errors", "wait", "progress", "subtask", "complete", "cancel", "reopen"), "tasks"
            )
            | {"rm": "removal"},
        ),
        "steps": Subcommands("See and forget a task's steps.", {"ls": "steps", "forget": "steps"}),
        "locks": Subcommands("See and break locks.", {"ls": "locks", "break": "locks"}),
    },
    "Operating": {
        "serve": FULL_DISTRIBUTION,
        "console": "console",
        "stores": "stores",
        "tenants": "tenants",
        "usage": "stores",
        "check": FULL_DISTRIBUTION,
        "accept": "files",
        "export": "archives",
        "import": "archives",
        "purge": "removal",
        "verify": "verify",
        "deploy": FULL_DISTRIBUTION,
        "token": Subcommands("Make and revoke bearer tokens.", {"create": FULL_DISTRIBUTION, "revoke": "tokens"}),
    },
}
"""Under each heading of the help, the module in `commands/` that has each command."""


def run(arguments: list[str], extension: Extension | None) -> int:
    """Runs one command line, and returns its exit code."""
    streams.prepare()
    connection.load_local_server = extension and extension.load_local_server
    app = typer.Typer(
        callback=_root_options("taskstate" if extension else "taskstate-client"),
        help="Values and files for task workers, cleaned up when the task completes.",
        epilog=exits.SUMMARY,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    root = new_group(app, _COMMANDS, extension.commands if extension else {})
    try:
        # Given the arguments, Typer does not expand `*` and `~` in them as file names, which it would on Windows.
        code: int = root.main(arguments, "taskstate", standalone_mode=False) or 0
        streams.flush_output()
    except StateError as error:
        code = _fail(error.detail, exits.for_error(error))
    except typer.TyperException as error:
        message, code = error.format_message(), exits.BAD_INPUT
        if message.startswith("Usage:"):  # the help, which is raised when no command is named
            print(message, file=sys.stderr)
        else:
            _fail(message, code)
    except typer.Abort:
        code = _fail("Stopped.", exits.FAILED)
    except TimeoutError as error:
        code = _fail(str(error), exits.TIMED_OUT)
    except OSError as error:
        code = _fail(f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}.", exits.FAILED)
    with suppress(OSError):  # what a failed command printed must not change its exit code
        streams.flush_output()
    return code


def _root_options(distribution: str) -> Callable[..., None]:
    def print_version(asked: bool) -> None:
        if asked:
            from importlib import metadata

            print(f"taskstate {metadata.version(distribution)}")
            raise typer.Exit

    option = typer.Option(False, "--version", callback=print_version, is_eager=True, help="Show the version and exit.")

    def root_options(version: bool = option) -> None:
        pass

    return root_options


def _fail(message: str, code: int) -> int:
    say(f"taskstate: {message}")
    return code
