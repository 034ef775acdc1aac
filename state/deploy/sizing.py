"""How many requests an instance takes at once: as many as fit in its memory when each carries the costliest body.

The host reads and parses a whole body before the app sees a token. So anyone can fill every slot with dense JSON, and
nothing but the number of slots and the body limit bounds the memory that this takes.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from decimal import Decimal

from state.config import variables
from taskstate.protocol import limits
from taskstate.protocol.errors import Misconfigured, quoted
from taskstate.protocol.limits import KIB, MIB

DEFAULT_MEMORY_MB = 512
DEFAULT_BODY_LIMITS = {512: 64 * KIB, 2048: 128 * KIB, 4096: 256 * KIB}
"""The body limit for each size of instance that Flex Consumption offers."""

# docs/reference/performance.md has the measurements behind these.
_WORKER_AT_REST = 180 * MIB
"""Python, the SDKs, the exporter, gRPC and the remembered records. The platform adds 272 MB for the host at rest."""
_COPIES_IN_THE_HOST = 270
"""The host parses a JSON body into a tree, and nested objects make the largest.

About half of this is the trees of earlier requests, which .NET has yet to collect.
"""
_COPIES_OF_A_RESPONSE = 2
"""One in the worker, and one in the host."""
_COPIES_IN_THE_WORKER = 3
"""The host's message has the body and then its top-level members again, and the worker copies the body out of it."""
_COPIES_AT_WORK = 8
"""What the app needs to parse and store bodies. It queues them, so this is for all requests together."""
_FEWEST_REQUESTS = 4
_MOST_REQUESTS = {512: 24, 2048: 64, 4096: 64}
"""Azure adds an instance only when the slots are taken, so more slots would only queue for the worker's one thread.

An instance of 512 MB has a quarter of a core.
"""


@dataclass(frozen=True)
class Sizing:
    memory_mb: int
    body_limit: int
    kept_concurrency: int | None = None
    """The slots of a deployment that keeps its size, whether or not they fit."""

    def __post_init__(self) -> None:
        if self.memory_mb not in DEFAULT_BODY_LIMITS:
            raise Misconfigured(f"--instance-memory takes 512, 2048 or 4096; it is {self.memory_mb}.")
        if not limits.LOWEST_BODY_LIMIT <= self.body_limit <= limits.BODY_BYTES:
            raise Misconfigured(
                f"--body-limit takes {size_text(limits.LOWEST_BODY_LIMIT)} to {size_text(limits.BODY_BYTES)}."
            )
        if self.kept_concurrency is None and not self.can_be_safe:
            raise Misconfigured(
                f"An instance of {self.memory_mb} MB cannot hold {_FEWEST_REQUESTS} bodies of "
                f"{size_text(self.body_limit)}. Lower --body-limit, or raise --instance-memory. "
                "A larger value still works, since the clients move it straight to storage."
            )

    @classmethod
    def default(cls, memory_mb: int = DEFAULT_MEMORY_MB) -> Sizing:
        return cls(memory_mb, DEFAULT_BODY_LIMITS.get(memory_mb, 0))

    @property
    def host_body_limit(self) -> int:
        """The host answers an empty 500 past its limit, so a body just past ours is let through to get our 413."""
        return self.body_limit + self.body_limit // 16

    @property
    def concurrency(self) -> int:
        return self.kept_concurrency or min(_MOST_REQUESTS[self.memory_mb], self._fitting)

    @property
    def waiters(self) -> int:
        """A request that waits holds its slot, so half are kept for those that would end the wait."""
        return self.concurrency // 2

    @property
    def peak_bytes(self) -> int:
        """The memory that an instance needs when every slot has the costliest body."""
        return self._shared_bytes + self.concurrency * self._request_bytes

    @property
    def is_safe(self) -> bool:
        return self.peak_bytes <= self.memory_mb * MIB

    @property
    def can_be_safe(self) -> bool:
        """Whether enough requests fit for the instance to be of use."""
        return self._fitting >= _FEWEST_REQUESTS

    @property
    def settings(self) -> dict[str, str]:
        return {
            "FUNCTIONS_REQUEST_BODY_SIZE_LIMIT": str(self.host_body_limit),
            variables.BODY_LIMIT: str(self.body_limit),
            variables.MAX_WAITERS: str(self.waiters),
        }

    @property
    def _fitting(self) -> int:
        return (self.memory_mb * MIB - self._shared_bytes) // self._request_bytes

    @property
    def _shared_bytes(self) -> int:
        return _WORKER_AT_REST + _COPIES_AT_WORK * self.body_limit

    @property
    def _request_bytes(self) -> int:
        body = (_COPIES_IN_THE_HOST + _COPIES_IN_THE_WORKER) * self.host_body_limit
        return body + _COPIES_OF_A_RESPONSE * limits.response_limit(self.body_limit)


def parse_body_limit(text: str) -> int:
    """Returns the bytes of a size such as `256KiB` or `0.5MiB`. A bare number is MiB."""
    match = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]{1,9})?) ?(KiB|MiB)?", text.strip(), re.IGNORECASE | re.ASCII)
    if match is None:
        raise Misconfigured(f"--body-limit takes a size such as 256KiB or 1MiB; it is {quoted(text)}.")
    return int(Decimal(match[1]) * (KIB if (match[2] or "").lower() == "kib" else MIB))


def size_text(size: int) -> str:
    return f"{size / KIB:g} KiB" if size < MIB else f"{size / MIB:g} MiB"
