"""Waits out Azure: a new role takes minutes to reach each service, and a new app to start."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from state.deploy.errors import DeniedByPolicy, DeployFailed

PAUSE_SECONDS = 20

T = TypeVar("T")


@dataclass(frozen=True)
class Retry:
    seconds: float
    say: Callable[[str], None]
    clock: Callable[[], float] = time.monotonic
    sleep: Callable[[float], None] = time.sleep

    def __call__(self, attempt: Callable[[], T]) -> T:
        """Tries again after any failure but a policy's, since the services word a missing role in too many ways."""
        deadline = self.clock() + self.seconds
        while True:
            try:
                return attempt()
            except DeployFailed as error:
                if isinstance(error, DeniedByPolicy) or self.clock() + PAUSE_SECONDS > deadline:
                    raise
                self.say(f"  Trying again in {PAUSE_SECONDS} s. {error.detail}")
            self.sleep(PAUSE_SECONDS)
