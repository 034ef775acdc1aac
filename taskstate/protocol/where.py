"""The text of a filter on values, which both the app and the command line read."""

from __future__ import annotations

import json
from decimal import Decimal
from typing import Any

from taskstate.protocol import jsontext
from taskstate.protocol.errors import InvalidRequest, quoted

LONGEST = 4096
"""The most characters in a filter."""

_EXAMPLE = '{"status": "open", "customer.tier": {"in": ["gold"]}, "total": {"gt": 100}}'


def parse_fields(text: str) -> dict[str, Any]:
    """The filter's tests, by the path of their field."""
    if len(text) > LONGEST:
        raise InvalidRequest(f"`where` is at most {LONGEST:,} characters; this one has {len(text):,}.")
    jsontext.within_limits(text.encode())
    try:
        fields = json.loads(text, parse_float=Decimal, parse_constant=int, object_pairs_hook=_without_repeats)
    except ValueError:
        fields = None
    if not isinstance(fields, dict):
        raise InvalidRequest(f"`where` takes a JSON object such as {_EXAMPLE}, not {quoted(text)}.")
    return fields


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for name, member in pairs:
        if name in members:
            raise InvalidRequest(f'`where` has {quoted(name)} twice. Join the conditions: {{"gt": 1, "lt": 9}}.')
        members[name] = member
    return members
