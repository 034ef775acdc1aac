"""How many instances the app may have, and what they can cost."""

from __future__ import annotations

from dataclasses import dataclass

SERVERLESS_MAX_INSTANCES = 20
"""A serverless container serves about 800 operations a second, which 16 of the smallest instances can ask of it."""
AUTOSCALE_MAX_INSTANCES = 100

MONTH_SECONDS = 730 * 3600
# These are US list prices, in dollars for a GB-second.
_ON_DEMAND = 0.000026
_ALWAYS_READY_IDLE = 0.000004
_ALWAYS_READY_BUSY = _ALWAYS_READY_IDLE + 0.000016


@dataclass(frozen=True)
class Scale:
    max_instances: int
    """Azure applies this to the instances that serve requests, and again to those of each other trigger."""
    always_ready: int
    """The instances that wait for requests at all times. They do not count towards `max_instances`."""

    def monthly_floor(self, memory_mb: int) -> float:
        """The dollars for a month with no request."""
        return _gb_seconds(memory_mb) * self.always_ready * _ALWAYS_READY_IDLE

    def monthly_ceiling(self, memory_mb: int) -> float:
        """The dollars for a month in which every instance that serves requests is busy. Executions come on top."""
        return _gb_seconds(memory_mb) * (self.max_instances * _ON_DEMAND + self.always_ready * _ALWAYS_READY_BUSY)


def _gb_seconds(memory_mb: int) -> float:
    return memory_mb / 1024 * MONTH_SECONDS
