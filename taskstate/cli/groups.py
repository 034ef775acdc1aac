"""Groups of commands that import a command's module only when the command is used."""

from __future__ import annotations

from collections import UserDict
from collections.abc import Callable, Mapping
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple

import typer
from typer.core import TyperGroup
from typer.main import get_command_from_info, get_group
from typer.models import CommandInfo

from taskstate.cli import exits
from taskstate.loading import loading
from taskstate.protocol.errors import InvalidRequest

FULL_DISTRIBUTION = "(the full distribution)"
"""Stands in place of a module for a command that needs the server's code."""
_PLAIN_HELP = None
"""Rich's tables cut long option names short, and show flags as if they took a value."""


class Subcommands(NamedTuple):
    help: str
    modules: Mapping[str, str]


Sections = Mapping[str, Mapping[str, str | Subcommands]]
"""Under each heading of the help, each command's module."""


class _Group(TyperGroup):
    sections: Sections

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:  # Typer would exit with 1, as if the command had failed
            raise typer.Exit(exits.READER_GONE) from None

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        """Lists the commands under their headings, which Typer's plain help would leave out."""
        for heading, names in self.sections.items():
            shown = {name: command for name in names if not (command := self.commands[name]).hidden}
            with formatter.section(heading):
                formatter.write_dl([(name, command.get_short_help_str(limit=200)) for name, command in shown.items()])


class _LazyCommands(UserDict[str, Any]):
    """Holds a function for each name, which makes the command when it is looked up."""

    def __getitem__(self, name: str) -> Any:
        return self.data[name]()


def new_group(app: typer.Typer, sections: Sections, added: Mapping[str, str], words: str = "") -> TyperGroup:
    """Makes `app` a group of commands. `added` is `Extension.commands`, and `words` lead from the top to this group."""
    app.info.cls, app.info.no_args_is_help = _Group, True
    app.rich_markup_mode = _PLAIN_HELP
    group = get_group(app)
    assert isinstance(group, _Group)
    loaders: dict[str, Callable[[], Any]] = {
        name: partial(_load, name, source, added, f"{words} {name}".strip())
        for section in sections.values()
        for name, source in section.items()
    }
    group.sections, group.commands = sections, _LazyCommands(loaders)
    return group


@loading()
def _load(name: str, source: str | Subcommands, added: Mapping[str, str], words: str) -> Any:
    if isinstance(source, Subcommands):
        return new_group(typer.Typer(name=name, help=source.help), {"Commands": source.modules}, added, words)
    if source != FULL_DISTRIBUTION:
        app = import_module(f"taskstate.cli.commands.{source}").app
    elif words in added:
        app = import_module(added[words]).app
    else:
        app = _not_installed(name, words)
    # Only this command of the module is built, because Typer makes a validator for every option.
    (info,) = (one for one in app.registered_commands if _name_of(one) == name)
    return get_command_from_info(info, pretty_exceptions_short=True, rich_markup_mode=_PLAIN_HELP)


def _name_of(command: CommandInfo) -> str:
    assert command.callback is not None
    return command.name or command.callback.__name__


def _not_installed(name: str, words: str) -> typer.Typer:
    app = typer.Typer()
    takes_anything = {"ignore_unknown_options": True, "allow_extra_args": True}

    @app.command(name, hidden=True, add_help_option=False, context_settings=takes_anything)
    def refuse() -> None:
        raise InvalidRequest(
            f"`{words}` needs the server's code. Install the distribution taskstate in place of taskstate-client."
        )

    return app
