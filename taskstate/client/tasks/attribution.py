"""Makes the writes of a handle that names no attempt those of the `running` block that they belong to."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any
from urllib.parse import unquote

from taskstate.client.http.session import Session
from taskstate.client.tasks import blocks
from taskstate.client.tasks.attempts import Attempt
from taskstate.client.tasks.blocks import Block, TaskAddress
from taskstate.protocol.coordination import ATTEMPT, GUARD
from taskstate.protocol.errors import InvalidRequest, StateError, Superseded, TaskCanceled, quoted
from taskstate.protocol.keys import SEPARATOR, from_path, in_path, is_below, normal_task_id

_WAYS_OUT = (
    "Write through the block's `job`, or give a URL `storage_options=job.storage_options`. To write as no attempt, "
    "use `store.task(id, attempt=0)`."
)


class Attribution:
    """One handle's way to its attempt. A lock, a transaction or a file that was made from the handle shares it."""

    def __init__(self, task_id: str) -> None:
        self._task_id = task_id
        self.last_run: tuple[Block, Attempt] | None = None
        """The last block that `running` began on the handle. A block alone would not keep its attempt alive."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Attribution, (self._task_id,)

    def __call__(self, session: Session) -> Session:
        try:
            if (block := self.block(session)) is None:
                return guarded_by_ancestor(session, self._task_id)
        except InvalidRequest as unclear:  # reads go on
            return replace(session, write_refusal=unclear.detail, attribution=None)
        header, is_own = {ATTEMPT: str(block.number)}, self.last_run is not None and block is self.last_run[0]
        on_error = partial(_notice, session.on_error, block.attempt())
        if is_own and block.is_open:  # its waits end with the attempt too
            return replace(session, headers={**session.headers, **header}, on_error=on_error, attribution=None)
        return replace(session, write_headers={**session.write_headers, **header}, on_error=on_error, attribution=None)

    def block(self, session: Session) -> Block | None:
        """The block that a write belongs to, if any. Raises if it could belong to several."""
        if self.last_run is None and not blocks.any_known():
            return None
        found = blocks.candidates(TaskAddress(session, self._task_id), self.last_run and self.last_run[0])
        return _only(found)


def guarded_by_ancestor(session: Session, task_id: str, *, on_any_thread: bool = True) -> Session:
    """Inside a parent's block, a copy of the session whose writes to a sub-task end with the parent's attempt."""
    if SEPARATOR not in task_id or GUARD in session.write_headers:
        return session
    if (block := _only(blocks.of_ancestor(TaskAddress(session, task_id), on_any_thread=on_any_thread))) is None:
        return session
    return _guarded_by(session, block)


def guarded_by_giver(session: Session, task_id: str) -> Session:
    """A copy of the session that is guarded by the parent's attempt, if that gave this very id to this thread."""
    if SEPARATOR not in task_id or GUARD in session.write_headers:
        return session
    block = blocks.giver_of(TaskAddress(session, task_id), task_id)
    return session if block is None else _guarded_by(session, block)


def _guarded_by(session: Session, block: Block) -> Session:
    guard = f"{block.number}@{in_path(block.address.task_id)}"
    return replace(session, write_headers={**session.write_headers, GUARD: guard})


def without_ancestors_guard(session: Session, task_id: str) -> Session:
    """The session for a sub-task's attempt once it has begun, which goes on whatever becomes of its parent's."""
    _, _, guard_task = session.write_headers.get(GUARD, "").partition("@")
    if guard_task and is_below(normal_task_id(task_id), normal_task_id(from_path(unquote(guard_task)))):
        return session.unguarded()
    return session


def _only(found: list[Block]) -> Block | None:
    if len(found) > 1:
        raise InvalidRequest(
            f"It is unclear which attempt of the task {quoted(found[0].address.task_id)} this write belongs to: this "
            "process has another `running()` block of it that is open, or that failed and may have left work. "
            + _WAYS_OUT
        )
    return found[0] if found else None


def _notice(earlier: Callable[[StateError], None] | None, attempt: Attempt | None, error: StateError) -> None:
    if isinstance(error, Superseded | TaskCanceled):
        error.add_note(f"The write was taken for that attempt's, since this process ran its block. {_WAYS_OUT}")
    if earlier is not None:
        earlier(error)
    if attempt is not None:
        attempt.notice(error)
