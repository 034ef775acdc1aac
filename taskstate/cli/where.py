"""--where, as people type it."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any

import click
import msgspec

from taskstate.protocol import jsontext
from taskstate.protocol.errors import InvalidRequest, quoted
from taskstate.protocol.where import parse_fields

option = click.option(
    "--where",
    "conditions",
    multiple=True,
    help="A test of the value: status=open, 'total>100', or JSON such as '{\"a.b\": {\"in\": [1, 2]}}'. Repeat it.",
)

_OPERATORS = {"==": "eq", "!=": "ne", ">=": "gte", "<=": "lte", "=": "eq", ">": "gt", "<": "lt"}
_COMPARISON = re.compile(rf"(.*?)({'|'.join(_OPERATORS)})(.*)", re.DOTALL)
_decode = msgspec.json.Decoder(float_hook=Decimal).decode


def parse(texts: Sequence[str]) -> dict[str, Any] | None:
    conditions: dict[str, dict[str, Any]] = {}
    for text in texts:
        for path, wanted in _fields(text.strip()).items():
            for name, operand in (wanted if isinstance(wanted, dict) else {"eq": wanted}).items():
                if name in conditions.setdefault(path, {}):
                    raise InvalidRequest(
                        f"--where has {name} on {quoted(path)} twice, and all tests must hold. "
                        'For one of several values, write {"field": {"in": [...]}}.'
                    )
                conditions[path][name] = operand
    return conditions or None


def _fields(text: str) -> dict[str, Any]:
    if text.startswith("{"):
        _require_json(os.fsencode(text))
        return parse_fields(text)
    comparison = _COMPARISON.fullmatch(text)
    if comparison is None:
        raise InvalidRequest(f"--where takes a field, one of = != > >= < <=, and a value; or JSON. Not {quoted(text)}.")
    path, sign, operand = (part.strip() for part in comparison.groups())
    with suppress(msgspec.DecodeError):
        operand = _decode(operand)
    return {path: {_OPERATORS[sign]: operand}}


def _require_json(text: bytes) -> None:
    try:
        msgspec.json.decode(text, type=msgspec.Raw)
    except (msgspec.DecodeError, RecursionError):
        raise InvalidRequest(f"--where is not JSON: {jsontext.why_not_json(text)}.") from None
