"""The `taskstate` command."""

from __future__ import annotations

import sys
from contextlib import suppress

import typer

from state.cli import (
    check,
    console,
    deploy,
    entries,
    exits,
    files,
    listing,
    locks,
    moving,
    removing,
    root,
    running,
    serve,
    stores,
    streams,
    tasks,
    tenants,
    tokens,
    verify,
    watching,
)
from state.cli.output import printable
from taskstate.protocol.errors import StateError

app = typer.Typer(
    cls=root.RootCommand,
    callback=root.root_options,
    help="Values and files for task workers, cleaned up when the task completes.",
    epilog=exits.SUMMARY,
    no_args_is_help=True,
    rich_markup_mode=None,  # Rich's tables cut long option names short, and show flags as if they took a value
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

_DAILY, _WORKERS, _OPERATING = "Daily work", "Tasks and workers", "Operating"
app.command("set", rich_help_panel=_DAILY, cls=entries.TakesNegativeNumbers)(entries.set_value)
app.command("get", rich_help_panel=_DAILY)(entries.get)
app.command("ls", rich_help_panel=_DAILY)(listing.list_entries)
app.command("rm", rich_help_panel=_DAILY)(entries.remove)
app.command("watch", rich_help_panel=_DAILY)(watching.watch)
app.command("upload", rich_help_panel=_DAILY)(files.upload)
app.command("download", rich_help_panel=_DAILY)(files.download)
app.command("cp", rich_help_panel=_DAILY)(files.copy)
app.command("run", rich_help_panel=_WORKERS, context_settings={"allow_interspersed_args": False})(running.run)
app.command("lock", rich_help_panel=_WORKERS)(locks.lock)
app.add_typer(tasks.app, name="task", rich_help_panel=_WORKERS)
app.add_typer(locks.app, name="locks", rich_help_panel=_WORKERS)
app.command("serve", rich_help_panel=_OPERATING)(serve.serve)
app.command("console", rich_help_panel=_OPERATING)(console.console)
app.command("stores", rich_help_panel=_OPERATING)(stores.list_stores)
app.command("tenants", rich_help_panel=_OPERATING)(tenants.list_tenants)
app.command("usage", rich_help_panel=_OPERATING)(stores.usage)
app.command("check", rich_help_panel=_OPERATING)(check.check)
app.command("accept", rich_help_panel=_OPERATING)(files.accept)
app.command("export", rich_help_panel=_OPERATING)(moving.export)
app.command("import", rich_help_panel=_OPERATING)(moving.import_)
app.command("purge", rich_help_panel=_OPERATING)(removing.purge)
app.command("verify", rich_help_panel=_OPERATING)(verify.verify)
app.command("deploy", rich_help_panel=_OPERATING)(deploy.deploy)
app.add_typer(tokens.app, name="token", rich_help_panel=_OPERATING)


def main() -> None:
    streams.replace_closed()
    try:
        code = app(prog_name="taskstate", standalone_mode=False)
        streams.flush_output()
    except StateError as error:
        code = _fail(error.detail, exits.for_error(error))
    except typer.TyperException as error:
        message, code = error.format_message(), exits.BAD_INPUT
        is_help = message.startswith("Usage:")  # as when no command is named
        print(message if is_help else f"taskstate: {printable(message)}", file=sys.stderr)
    except typer.Abort:
        code = _fail("Stopped.", exits.FAILED)
    except TimeoutError as error:
        code = _fail(str(error), exits.TIMED_OUT)
    except OSError as error:
        code = _fail(f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}.", exits.FAILED)
    with suppress(OSError):  # what a failed command printed must not change its exit code
        streams.flush_output()
    sys.exit(code)


def _fail(message: str, code: int) -> int:
    print(f"taskstate: {printable(message)}", file=sys.stderr)
    return code
