"""The values of options and arguments, as people type them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from typing import cast

from click import BadParameter

from taskstate.client.arguments import CompletedStatus
from taskstate.protocol import limits
from taskstate.protocol.coordination import LONGEST_LEASE_SECONDS, SHORTEST_LEASE_SECONDS
from taskstate.protocol.enums import Status
from taskstate.protocol.errors import InvalidRequest, quoted
from taskstate.protocol.limits import NEVER

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_NUMBER = re.compile(r"[0-9]{1,12}(?:\.[0-9]{1,6})?")
_PART = re.compile(rf"({_NUMBER.pattern})([smhdw])")
_DURATION = re.compile(rf"(?:{_PART.pattern})+")


def seconds(text: str | int) -> int:
    """A duration such as 90, 90s, 1.5h or 1h30m, in whole seconds."""
    spelling = "".join(str(text).lower().split())
    spelling += "s" if _NUMBER.fullmatch(spelling) else ""
    if not _DURATION.fullmatch(spelling):
        raise BadParameter(f"{quoted(text)} is not a duration such as 90s, 15m, 1h or 7d.")
    total = sum(Decimal(count) * _UNITS[unit] for count, unit in _PART.findall(spelling))
    if total % 1:
        raise BadParameter(f"{quoted(text)} is not a whole number of seconds.")
    if total > limits.SECONDS:
        raise BadParameter(f"{quoted(text)} is over the longest duration, which is 68 years.")
    return int(total)


def seconds_or_never(text: str | int) -> int:
    return NEVER if str(text).strip().lower() in ("-1", "never") else seconds(text)


def lease_seconds(text: str | float) -> int:
    if not SHORTEST_LEASE_SECONDS <= (lease := seconds(str(text))) <= LONGEST_LEASE_SECONDS:
        raise BadParameter(f"A lease is from {SHORTEST_LEASE_SECONDS:,g} to {LONGEST_LEASE_SECONDS:,g} seconds.")
    return lease


def fraction(text: str) -> float:
    with suppress(ValueError):
        if 0 <= (value := float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)) <= 1:
            return value
    raise BadParameter(f"{quoted(text)} is not a fraction such as 0.4 or 40%.")


def tags(texts: Sequence[str]) -> dict[str, str] | None:
    pairs: dict[str, str] = {}
    for text in texts:
        name, colon, value = text.partition(":")
        if not colon or pairs.setdefault(name, value) != value:
            raise InvalidRequest(f"--tag takes name:value, once for each name; not {quoted(text)}.")
    return pairs or None


def cleanup_delays(texts: Sequence[str]) -> int | dict[CompletedStatus, int] | None:
    """--cleanup-after in seconds: one delay for every status, or a delay for each status that is named."""
    if not texts:
        return None
    parts = ",".join(texts).split(",")
    try:
        if len(parts) == 1 and "=" not in parts[0]:
            return seconds_or_never(parts[0])
        delays: dict[CompletedStatus, int] = {}
        for part in parts:
            name, equals, delay = part.partition("=")
            if not equals:
                raise BadParameter(f"{quoted(part)} names no status. Write it as in succeeded=0,failed=1d.")
            if (status := _completed_status(name.strip())) in delays:
                raise BadParameter(f"It has {status} twice.")
            delays[status] = seconds_or_never(delay)
    except BadParameter as error:
        raise BadParameter(error.message, param_hint="'--cleanup-after'") from None
    return delays


def _completed_status(name: str) -> CompletedStatus:
    with suppress(ValueError):
        if (status := Status(name)).completed:
            return cast("CompletedStatus", status.value)
    raise BadParameter(f"A task completes as succeeded, failed or canceled, not as {quoted(name)}.")
