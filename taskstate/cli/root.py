"""The top-level command: the list of all commands, --version, and errors as exit codes."""

from __future__ import annotations

import sys
from contextlib import suppress

import click
from click.exceptions import Exit, NoArgsIsHelpError

from taskstate.cli import Extension, connection, exits, streams
from taskstate.cli.groups import FULL_DISTRIBUTION, LazyGroup, Subcommands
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

_NOTES = f"""
A command reaches the server at TASKSTATE_URL, which has no /api/v1, or else the one that is running on the --data
folder. A copy of a folder never leads to the original's server, and --data is refused if TASKSTATE_URL names another
server. TASKSTATE_TOKEN is used wherever it is set. Without it, the command makes a token with the folder's key.

A duration is whole seconds, written as 90, 90s, 15m, 1h30m, 7d or 2w. Where it can be endless, it takes never or -1.

An error is one line on standard error. A wrong URL or a proxy's 404 never gives the exit code 3.

{exits.SUMMARY}
"""


def run(arguments: list[str], extension: Extension | None) -> int:
    """Runs one command line, and returns its exit code."""
    streams.prepare()
    connection.load_local_server = extension and extension.load_local_server
    try:
        code = _invoke(root_command(extension), arguments)
        streams.flush_output()
    except StateError as error:
        code = _fail(error.detail, exits.for_error(error))
    except NoArgsIsHelpError as error:
        print(error.message, file=sys.stderr)
        code = exits.BAD_INPUT
    except click.UsageError as error:
        code = _fail(error.format_message(), exits.BAD_INPUT)
    except (click.Abort, EOFError):
        code = _fail("Stopped.", exits.FAILED)
    except TimeoutError as error:
        code = _fail(str(error), exits.TIMED_OUT)
    except OSError as error:
        code = _fail(f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}.", exits.FAILED)
    with suppress(OSError):  # what a failed command printed must not change its exit code
        streams.flush_output()
    return code


def root_command(extension: Extension | None) -> click.Command:
    root = LazyGroup(
        _COMMANDS,
        extension.commands if extension else {},
        help="Values and files for task workers, cleaned up when the task completes.",
        epilog=_NOTES,
        context_settings={"help_option_names": ["-h", "--help"], "show_default": True},
    )
    distribution = "taskstate" if extension else "taskstate-client"
    return click.version_option(package_name=distribution, message="taskstate %(version)s")(root)


def _invoke(root: click.Command, arguments: list[str]) -> int:
    """Stands in for Click's `main`, which reports Ctrl-C and a reader that has gone as failures, with the code 1."""
    try:
        with root.make_context("taskstate", arguments) as context:
            root.invoke(context)
    except Exit as ended:
        return ended.exit_code
    except KeyboardInterrupt:
        return exits.INTERRUPTED
    except BrokenPipeError:
        return exits.READER_GONE
    return 0


def _fail(message: str, code: int) -> int:
    say(f"taskstate: {message}")
    return code
