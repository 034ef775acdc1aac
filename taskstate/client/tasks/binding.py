"""Which attempt a task's handle writes as, while `running` blocks begin and end and threads share the handle."""

from __future__ import annotations

import asyncio
import threading
from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary

from msgspec import Struct

from taskstate.client.http.session import Session
from taskstate.client.tasks.attempts import Attempt


class Role(Struct, frozen=True):
    attempt: Attempt
    session: Session
    ended: bool = False
    """The attempt has reported its end, and `session` no longer names it."""


class Binding:
    """One role for every caller, but for the threads and asyncio tasks that have their own."""

    def __init__(self, role: Role, *, of_block: bool = False) -> None:
        """A block's own handle never changes its shared role, since the work that the block started may outlast it."""
        self._shared = role
        self._of_block = of_block
        self._open_blocks = [(_caller(), role)] if of_block else []
        self._own: WeakKeyDictionary[object, Role] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Binding, (self.role,)

    @property
    def role(self) -> Role:
        return self._shared if self._own is None else self._own.get(_caller(), self._shared)

    def enter(self, role: Role) -> None:
        if self._of_block or self._open_blocks:
            self._set_own(role)
        else:
            self._shared, self._own = role, None
        self._open_blocks.append((_caller(), role))

    def leave(self, role: Role, after: Role | None) -> None:
        """With no role for `after` the block, the handle stays with its attempt."""
        self._open_blocks.remove(next(block for block in self._open_blocks[:] if block[1] is role))
        if after is None:
            return
        if self._shared is role and not self._of_block:
            self._shared = after
        else:
            around = [outer for caller, outer in self._open_blocks[:] if caller is _caller()]
            self._set_own(around[-1] if around else after)

    def _set_own(self, role: Role) -> None:
        if self._own is None:
            self._own = WeakKeyDictionary()
        self._own[_caller()] = role


def may_be_pooled() -> bool:
    """Whether the caller is a thread that a pool could give other work, such as what its block left queued."""
    caller = _caller()
    return isinstance(caller, threading.Thread) and caller is not threading.main_thread()


def _caller() -> object:
    with suppress(RuntimeError):  # no event loop
        if (task := asyncio.current_task()) is not None:
            return task
    return threading.current_thread()
