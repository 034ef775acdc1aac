"""How many requests an instance takes at once: as many as fit in its memory when each carries the largest body.

The host reads a whole body before the app sees a token, so nothing but this number bounds what requests can take.
"""

from __future__ import annotations

from dataclasses import dataclass

from state.config import variables
from taskstate.protocol import limits
from taskstate.protocol.errors import Misconfigured
from taskstate.protocol.limits import MIB

DEFAULT_MEMORY_MB = 2048
DEFAULT_BODY_LIMITS = {512: 4 * MIB, 2048: limits.BODY_BYTES, 4096: limits.BODY_BYTES}
"""By each size of instance that Flex Consumption offers."""

_WORKER_AT_REST = 200 * MIB
"""Python, the SDKs, the exporter and the remembered records. The platform adds 272 MB for the host at rest."""
_COPIES_IN_THE_HOST = 5
"""Its buffer, a UTF-16 string of twice the size, a byte array, and the message to the worker."""
_COPIES_IN_THE_WORKER = 2
_COPIES_AT_WORK = 8
"""What the app needs to parse and store large bodies. It queues them, so this is for all requests together."""
_FEWEST_REQUESTS = 4
_MOST_REQUESTS = 64
"""More would only queue for the worker's one thread, and put off the next instance."""


@dataclass(frozen=True)
class Sizing:
    memory_mb: int
    body_limit: int

    def __post_init__(self) -> None:
        if self.memory_mb not in DEFAULT_BODY_LIMITS:
            raise Misconfigured(f"--instance-memory takes 512, 2048 or 4096; it is {self.memory_mb}.")
        if not MIB <= self.body_limit <= limits.BODY_BYTES:
            raise Misconfigured(f"--body-limit takes 1 to {limits.BODY_BYTES // MIB} MiB.")
        if self.concurrency < _FEWEST_REQUESTS:
            raise Misconfigured(
                f"An instance of {self.memory_mb} MB cannot hold {_FEWEST_REQUESTS} bodies of "
                f"{self.body_limit / MIB:g} MiB. Lower --body-limit, or raise --instance-memory."
            )

    @property
    def concurrency(self) -> int:
        free = self.memory_mb * MIB - _WORKER_AT_REST - _COPIES_AT_WORK * self.body_limit
        return min(_MOST_REQUESTS, free // ((_COPIES_IN_THE_HOST + _COPIES_IN_THE_WORKER) * self.body_limit))

    @property
    def waiters(self) -> int:
        """A request that waits holds its place, so half are kept for those that would end the wait."""
        return self.concurrency // 2

    @property
    def settings(self) -> dict[str, str]:
        return {
            "FUNCTIONS_REQUEST_BODY_SIZE_LIMIT": str(self.body_limit),
            variables.BODY_LIMIT: str(self.body_limit),
            variables.MAX_WAITERS: str(self.waiters),
        }
