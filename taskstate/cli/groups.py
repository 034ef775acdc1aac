"""Groups of commands that import a command's module only when the command is used."""

from __future__ import annotations

from collections.abc import Mapping
from importlib import import_module
from typing import Any, NamedTuple

import click

from taskstate.loading import loading
from taskstate.protocol.errors import InvalidRequest

FULL_DISTRIBUTION = "(the full distribution)"
"""Stands in place of a module for a command that needs the server's code."""

_OTHER_WORDS = {"delete": "rm", "del": "rm", "remove": "rm", "list": "ls", "copy": "cp", "put": "set", "save": "set"}
"""What people type for a command, where no likeness of spelling would suggest it."""


class Subcommands(NamedTuple):
    help: str
    modules: Mapping[str, str]


Sections = Mapping[str, Mapping[str, str | Subcommands]]
"""Under each heading of the help, each command's module."""


class LazyGroup(click.Group):
    """`added` is `Extension.commands`, and `words` lead from the top to this group."""

    def __init__(self, sections: Sections, added: Mapping[str, str], words: str = "", **settings: Any) -> None:
        super().__init__(**settings)
        self._sections = sections
        self._sources = {name: source for section in sections.values() for name, source in section.items()}
        self._added = added
        self._words = words

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self._sources)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return self._command(cmd_name) if cmd_name in self._sources else None

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        """Click suggests only the commands that are loaded."""
        if (word := args[0]) not in self._sources and not word.startswith("-"):
            if (meant := _OTHER_WORDS.get(word)) in self._sources:
                raise click.NoSuchCommand(word, f"No such command {word!r}. Did you mean {meant!r}?", ctx=ctx)
            raise click.NoSuchCommand(word, possibilities=self._sources, ctx=ctx)
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for heading, names in self._sections.items():
            shown = {name: command for name in names if not (command := self._command(name)).hidden}
            with formatter.section(heading):
                formatter.write_dl([(name, command.get_short_help_str(limit=200)) for name, command in shown.items()])

    def _command(self, name: str) -> click.Command:
        return _load(name, self._sources[name], self._added, f"{self._words} {name}".strip())


@loading()
def _load(name: str, source: str | Subcommands, added: Mapping[str, str], words: str) -> click.Command:
    if isinstance(source, Subcommands):
        return LazyGroup({"Commands": source.modules}, added, words, name=name, help=source.help)
    if source != FULL_DISTRIBUTION:
        module = import_module(f"taskstate.cli.commands.{source}")
    elif words in added:
        module = import_module(added[words])
    else:
        return _not_installed(name, words)
    (command,) = (one for one in vars(module).values() if isinstance(one, click.Command) and one.name == name)
    return command


def _not_installed(name: str, words: str) -> click.Command:
    takes_anything = {"ignore_unknown_options": True, "allow_extra_args": True}

    @click.command(name, hidden=True, add_help_option=False, context_settings=takes_anything)
    def refuse() -> None:
        raise InvalidRequest(
            f"`{words}` needs the server's code. Install the distribution taskstate in place of taskstate-client."
        )

    return refuse
