"""Commands that read one entry take its state id, or its reference as a worker passes it on."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from taskstate import Reference, StateClient, Store, Task
from taskstate.cli.connection import connect, open_namespace
from taskstate.protocol.errors import InvalidRequest, quoted
from taskstate.protocol.jsontext import why_not_json
from taskstate.protocol.keys import parse_key


@contextmanager
def open_source(
    argument: str, data: Path, isolation: str | None, store: str, task: str | None
) -> Iterator[StateClient | Store | Task]:
    """Gives an object whose `get` and `download` take `argument`. A reference names its own store and task."""
    if (reference := as_reference(argument)) is None:
        with open_namespace(data, isolation, store, task) as namespace:
            yield namespace
        return
    names_tenant = isolation is None and parse_key(reference["id"]).namespace.isolation is not None
    with connect(data, isolation, reference["stateStoreName"], all_tenants=names_tenant) as client:
        yield client


def as_reference(argument: str) -> Reference | None:
    """The reference that the argument holds, or None if it is not meant as one."""
    if not (argument.lstrip().startswith("{") and "stateStoreName" in argument):
        return None
    try:
        return msgspec.json.decode(argument, type=Reference)
    except (msgspec.DecodeError, UnicodeError) as error:
        is_json = isinstance(error, msgspec.ValidationError)
        fault = "a reference" if is_json else f"JSON: {why_not_json(os.fsencode(argument))}"
        raise InvalidRequest(
            f'{quoted(argument)} is not {fault}. A reference is {{"stateStoreName": "...", "id": "..."}}; '
            "in a shell, put it in single quotes."
        ) from None
