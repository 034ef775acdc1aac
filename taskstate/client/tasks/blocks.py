"""The `running` blocks of this process, and which of them a write belongs to when it does not go through a `job`."""

from __future__ import annotations

import os
import threading
import weakref
from contextvars import ContextVar
from copy import copy
from urllib.parse import urlsplit

from taskstate.client.entries.handle import same_tenant
from taskstate.client.http.session import Session
from taskstate.client.runtime import lazy_asyncio as asyncio
from taskstate.client.runtime.background import THREAD_NAME, in_event_loop
from taskstate.client.tasks.attempts import Attempt
from taskstate.protocol.keys import SUBTASK, is_below, normal_task_id

_MOST_TASKS = 10_000
"""Past this many tasks, the one whose blocks ended longest ago is forgotten."""


class TaskAddress:
    """A task as a process knows it, whichever client, token and store it is reached through."""

    __slots__ = ("key", "tenant")

    def __init__(self, session: Session, task_id: str) -> None:
        address = urlsplit(session.root.lower().replace("//localhost", "//127.0.0.1", 1))
        port = address.port or (443 if address.scheme == "https" else 80)
        self.key = (address.hostname, port, address.path, normal_task_id(task_id))
        self.tenant = session.tenant

    @property
    def task_id(self) -> str:
        return self.key[-1]

    @property
    def parent(self) -> TaskAddress | None:
        if not (parent_id := self.task_id.rpartition(SUBTASK)[0]):
            return None
        parent = copy(self)
        parent.key = (*self.key[:-1], parent_id)
        return parent

    def is_below(self, other: TaskAddress) -> bool:
        same_place = self.key[:-1] == other.key[:-1] and same_tenant(self.tenant, other.tenant)
        return same_place and is_below(self.task_id, other.task_id)


class Block:
    def __init__(self, address: TaskAddress, attempt: Attempt) -> None:
        assert attempt.number is not None
        self.address = address
        self.number = attempt.number
        self.attempt = weakref.ref(attempt)
        """Weak, because an attempt holds its client's connections, and a failed block is remembered for long."""
        self.is_open = True
        self.earlier_threads = weakref.WeakSet(threading.enumerate())
        """The threads that were alive when the block began."""
        self.subtask_ids: dict[str, str] = {}
        """The objects that the block has been given as its sub-tasks' ids."""
        self._threads: weakref.WeakSet[threading.Thread] = weakref.WeakSet()
        self._loop: weakref.ref[asyncio.AbstractEventLoop] | None = None

    def fail(self) -> None:
        """Notes where work of the block may be going on: on a thread, or in another task of its event loop."""
        main = threading.main_thread()
        self._threads.update(one for one in threading.enumerate() if one is not main and one.name != THREAD_NAME)
        if in_event_loop() and len(asyncio.all_tasks()) > 1:
            self._loop = weakref.ref(asyncio.get_running_loop())

    def is_of(self, address: TaskAddress) -> bool:
        return self.address.key == address.key and same_tenant(self.address.tenant, address.tenant)

    @property
    def may_be_at_work(self) -> bool:
        loop = self._loop and self._loop()
        return self.is_open or any(one.is_alive() for one in self._threads) or bool(loop and not loop.is_closed())

    @property
    def left_a_thread(self) -> bool:
        """Whether a thread that began during the failed block is still alive."""
        return any(one.is_alive() and one not in self.earlier_threads for one in self._threads)


_by_task: dict[tuple[object, ...], tuple[Block, ...]] = {}
"""The blocks that are open or have failed. It is read without the lock."""
_changing = threading.RLock()
_entered: ContextVar[tuple[Block, ...]] = ContextVar("taskstate blocks", default=())
"""The blocks that the running code is inside. An asyncio task keeps those that were open when it was made."""


def enter(block: Block) -> None:
    _entered.set((*_entered.get(), block))
    with _changing:
        key = block.address.key
        _by_task[key] = (*(other for other in _by_task.pop(key, ()) if other.may_be_at_work), block)
        if len(_by_task) > _MOST_TASKS:
            ended = (old for old, blocks in _by_task.items() if not any(other.is_open for other in blocks))
            _by_task.pop(next(ended, ()), None)


def leave(block: Block, *, succeeded: bool) -> None:
    if block.is_open and not succeeded:
        block.fail()
    block.is_open = False
    if not block.left_a_thread:
        block.subtask_ids.clear()  # there may be many, and a failed block is remembered for long
    _entered.set(tuple(other for other in _entered.get() if other is not block))
    with _changing:
        key = block.address.key
        if remaining := tuple(other for other in _by_task.get(key, ()) if other.may_be_at_work):
            _by_task[key] = remaining
        else:
            _by_task.pop(key, None)


def any_known() -> bool:
    return bool(_by_task or _entered.get())


def candidates(address: TaskAddress, own: Block | None) -> list[Block]:
    """The blocks that a write to the task could belong to. `own` is the last block that its handle ran."""
    if inside := [block for block in _entered.get() if block.is_of(address)]:
        still_open = [block for block in inside if block.is_open]
        return [own] if own is not None and own in still_open else still_open or inside[-1:]
    known = [block for block in _by_task.get(address.key, ()) if block.is_of(address) and block.may_be_at_work]
    found = [block for block in known if block.is_open and block is not own] + ([] if own is None else [own])
    failed, thread = [block for block in known if block not in found], threading.current_thread()
    if not found:  # a later thread counts too, since the one that was left may have started it
        return [block for block in failed if block.left_a_thread and thread not in block.earlier_threads][-1:]
    # A block cannot leave work on the main thread, unless an event loop runs there.
    return found if thread is threading.main_thread() and not in_event_loop() else found + failed


def of_ancestor(address: TaskAddress, *, on_any_thread: bool) -> list[Block]:
    """The blocks of a task above this one that a write could belong to. One that the code is inside comes first."""
    if inside := [block for block in _entered.get() if address.is_below(block.address)]:
        return inside[-1:]
    while on_any_thread and (parent := address.parent) is not None:
        if found := candidates(address := parent, None):
            return found
    return []


def note_subtask(address: TaskAddress, attempt: int | None, subtask_id: str) -> None:
    for block in _by_task.get(address.key, ()):
        if block.is_of(address) and block.number == attempt:
            block.subtask_ids[subtask_id] = subtask_id


def giver_of(address: TaskAddress, subtask_id: str) -> Block | None:
    """The parent's block that this thread has the sub-task's id from, if it may be doing that block's work.

    An id that has come through a message is a copy, and one that was handed to a pool is the same object.
    """
    thread = threading.current_thread()
    for block in _by_task.get(address.parent.key, ()) if address.parent else ():
        if block.subtask_ids.get(subtask_id) is subtask_id and (block.is_open or thread not in block.earlier_threads):
            return block
    return None


def _renew_lock() -> None:
    """Another thread may have held the lock at the moment of a fork."""
    global _changing
    _changing = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)
