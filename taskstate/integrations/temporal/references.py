"""Finds the references to stored payloads in Temporal's messages."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from temporalio.api.common.v1 import Payload
from temporalio.api.history.v1 import HistoryEvent
from temporalio.api.workflowservice.v1 import DescribeScheduleResponse

from taskstate import Entry
from taskstate.integrations.temporal.driver import PAYLOADS

_PAYLOAD_ID = re.compile(rf"{PAYLOADS}[0-9a-f]{{32}}".encode())
_ENCODED = "__temporal_external_storage_reference"
"""The SDK marks a reference with this key if it passes it through the payload codec."""


@dataclass
class References:
    state_ids: set[str] = field(default_factory=set)
    sizes: set[int | None] = field(default_factory=set)
    """A codec hides a reference's id but not its payload's size. None stands for a reference that gives no size."""

    @classmethod
    def within(cls, messages: Iterable[HistoryEvent | DescribeScheduleResponse]) -> References:
        found = cls()
        for message in messages:
            raw = message.SerializeToString()
            found.state_ids.update(state_id.decode() for state_id in _PAYLOAD_ID.findall(raw))
            for payload in _payloads(message) if _ENCODED.encode() in raw else ():
                if _ENCODED in payload.metadata:
                    found.sizes.update([stored.size_bytes for stored in payload.external_payloads] or [None])
        return found

    def left_out(self, payloads: list[Entry]) -> list[Entry]:
        """Those of the payloads that none of these references can mean."""
        if None in self.sizes:
            return []
        return [entry for entry in payloads if entry.state_id not in self.state_ids and entry.size not in self.sizes]


def _payloads(value: Any) -> Iterator[Payload]:
    """Every payload in a protobuf message, map or list, at any depth."""
    if isinstance(value, Payload):
        yield value
    elif hasattr(value, "ListFields"):
        for descriptor, content in value.ListFields():
            if descriptor.message_type:
                yield from _payloads(content)
    elif not isinstance(value, str | bytes | int | float):
        for item in value.values() if hasattr(value, "values") else value:
            yield from _payloads(item)
