"""set, get and rm."""

from __future__ import annotations

import os
import re
import sys
from itertools import pairwise
from typing import Unpack

import click
import msgspec
from msgspec import Raw

from taskstate import Entry, Store, Task
from taskstate.cli import options, output, progress_bars
from taskstate.cli.connection import open_namespace
from taskstate.cli.options import Place
from taskstate.cli.references import open_source
from taskstate.client.arguments import SaveOptions
from taskstate.protocol import jsontext, limits
from taskstate.protocol.errors import InvalidRequest, TooLarge

_NEGATIVE = re.compile(r"-\d[\d.eE+-]*")


class _TakesNegativeNumbers(click.Command):
    """Hides the dash of an argument that is a negative number from the option parser, behind a NUL that no word has."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        named = [param for param in self.params if isinstance(param, click.Option)]
        with_value = {name for option in named if not option.is_flag for name in option.opts}
        words = [
            f"\0{word}" if _NEGATIVE.fullmatch(word) and before not in with_value else word
            for before, word in pairwise(["", *args])
        ]
        try:
            rest = super().parse_args(ctx, words)
        except click.UsageError as error:
            if "\0" in error.message:
                raise click.UsageError(error.message.replace("\0", "")) from None
            raise
        ctx.params |= {name: text.removeprefix("\0") for name, text in ctx.params.items() if isinstance(text, str)}
        return rest


_SET_NOTES = """
Standard input must be JSON, and so must a value that begins with a brace, a bracket or a double quote, unless you add
--text. A negative number needs no -- before it.
"""


@click.command("set", cls=_TakesNegativeNumbers, epilog=_SET_NOTES)
@options.state_id
@click.argument("value", help="JSON, or plain text for a string, or - for standard input.")
@click.option("--text", is_flag=True, help="Store it as a string even if it reads as JSON.")
@options.saving
@options.as_json
@options.place
def set_value(
    state_id: str, value: str, text: bool, saving: SaveOptions, as_json: bool, **place: Unpack[Place]
) -> None:
    """Save a value. When piped, it prints the new etag."""
    with open_namespace(**place) as namespace:
        entry = namespace.save(state_id, _value(value, text), **saving)
    report_saved(entry, as_json)


@click.command()
@options.id_or_reference
@click.option("--json", "as_json", is_flag=True, help="Print the whole entry, not only its value.")
@click.option("--raw", "-r", is_flag=True, help="Print a string without its quotes.")
@options.place
def get(state_id: str, as_json: bool, raw: bool, **place: Unpack[Place]) -> None:
    """Print a value as JSON."""
    with open_source(state_id, **place) as source:
        entry = source.get(state_id)
    if as_json:
        output.print_json(output.entry_fields(entry))
    elif isinstance(entry.value, str) and raw:
        print(output.printable(entry.value) if output.for_people() else entry.value)
    else:
        output.print_json(entry.json)


@click.command("rm")
@click.argument("ids", metavar="[ID]...", nargs=-1, help="State ids.")
@click.option("--prefix", help="This entry and all under it, by whole segments.")
@click.option("--yes", "-y", is_flag=True, help="Delete by prefix without asking.")
@options.etag
@options.as_json
@options.place
def remove(
    ids: tuple[str, ...], prefix: str | None, yes: bool, etag: str | None, as_json: bool, **place: Unpack[Place]
) -> None:
    """Delete entries and their blobs. One that is absent is no error.

    With --prefix it shows the count and asks first. When piped, it prints how many it deleted.
    """
    if bool(ids) == (prefix is not None):
        raise InvalidRequest("Name ids, or give --prefix.")
    if etag is not None and len(ids) != 1:
        raise InvalidRequest("--etag goes with one id.")
    with open_namespace(**place) as namespace:
        if prefix is not None:
            deleted = _remove_prefix(namespace, prefix, yes)
        elif ids and etag is not None:
            deleted = int(namespace.delete(ids[0], etag=etag))
        else:
            deleted = sum(result.deleted for result in namespace.delete_many(ids))
    if as_json:
        output.print_json({"deleted": deleted})
    else:
        print(f"Deleted {_entries(deleted)}." if output.for_people() else deleted)


def report_saved(entry: Entry, as_json: bool) -> None:
    if as_json:
        output.print_json(output.entry_fields(entry))
    else:
        print(f"Saved {entry.id}, etag {entry.etag}." if output.for_people() else entry.etag)


def _remove_prefix(namespace: Store | Task, prefix: str, yes: bool) -> int:
    count = namespace.count_prefix(prefix)
    if count.done and not count.deleted:
        return 0
    amount = f"{'' if count.done else 'over '}{_entries(count.deleted)}"
    question = f"Delete {amount} with the prefix {prefix}, and whatever is written under it meanwhile?"
    if not yes and not click.confirm(question, err=True):
        raise click.Abort
    with progress_bars.counting("Deleting", count.deleted if count.done else None) as progress:
        return namespace.delete_prefix(prefix, progress=progress)


def _entries(count: int) -> str:
    return output.counted(count, "entry", "entries")


def _value(argument: str, as_text: bool) -> object:
    typed = sys.stdin.buffer.read(limits.BODY_BYTES + 1) if argument == "-" else os.fsencode(argument)
    if len(typed) > limits.BODY_BYTES:
        raise TooLarge(f"A value is at most {limits.VALUE_BYTES:,} bytes. Upload it as a file.")
    try:
        text = typed.decode("utf-8-sig")
        return text if as_text else msgspec.json.decode(text, type=Raw)
    except UnicodeDecodeError:
        raise InvalidRequest("The value is not UTF-8. Save it as UTF-8, or upload it as a file.") from None
    except RecursionError:
        raise jsontext.too_deep() from None
    except msgspec.DecodeError:
        # What was piped in, or starts as JSON does, was meant as JSON: storing it as a string would hide the mistake.
        if argument == "-" or text.lstrip().startswith(("{", "[", '"', "```json")):
            cause = jsontext.why_not_json(text.encode())
            raise InvalidRequest(f"The value is not JSON: {cause}. To save it as a string, add --text.") from None
        return text
