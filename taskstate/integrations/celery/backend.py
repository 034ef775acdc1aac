"""Results as generic entries, `celery::<result's key>`, whose TTL is Celery's expiry."""

from __future__ import annotations

import math
import random
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

from celery import exceptions, states
from celery.backends.base import KeyValueStoreBackend
from celery.result import ResultSet, result_from_tuple

from taskstate import NotFound, PreconditionFailed, StateClient, Store
from taskstate.integrations.celery import entries
from taskstate.integrations.celery.chords import TIMER, Chord
from taskstate.integrations.celery.lifetimes import part_ttl, result_ttl
from taskstate.integrations.celery.messages import Messages
from taskstate.integrations.celery.sends import UNLOCK, current_send
from taskstate.integrations.common import environment_client
from taskstate.protocol.errors import OUTAGES
from taskstate.protocol.keys import DEFAULT_STORE

Meta = dict[str, Any]

_random = random.SystemRandom()
"""The module's own generator belongs to the program, which may have seeded it."""


class TaskStateBackend(KeyValueStoreBackend):
    """`taskstate://`, or `taskstate://STORE`.

    A result lasts for `result_expires`, `result_failure_expires` or `result_chord_expires`. The client is made from
    TASKSTATE_URL and TASKSTATE_TOKEN, unless `result_backend_transport_options` has one as "client". `on_message` gets
    each task's latest state, so two quick updates may show as one.
    """

    key_t = str
    supports_autoexpire = True
    supports_failure_expires = True
    supports_native_join = True
    supports_result_compression = True

    _unfinished: tuple[str, str] | None = None
    """The id and the etag of the last state that this backend saved, unless that was a success."""

    @property
    def client(self) -> StateClient:
        return self.app.conf.result_backend_transport_options.get("client") or environment_client()

    @property
    def store(self) -> Store:
        return self.client.store((self.url or "").partition("://")[2].strip("/") or DEFAULT_STORE)

    def __reduce__(self, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None) -> Any:
        return super().__reduce__(args, {**(kwargs or {}), "url": self.url})

    def as_uri(self, include_password: bool = False) -> str:
        return self.url or "taskstate://"

    def exception_safe_to_retry(self, exc: Exception) -> bool:
        return isinstance(exc, OUTAGES)

    def result_id(self, task_id: str) -> str:
        return entries.state_id(self.get_key_for_task(task_id))

    def get(self, key: str) -> str | bytes | None:
        return entries.content(self.store, self.store.find(entries.state_id(key)))

    def mget(self, keys: Iterable[str]) -> list[str | bytes | None]:
        store = self.store
        return [entries.content(store, entry) for entry in entries.find_many(store, map(entries.state_id, keys))]

    def set(self, key: str, value: str | bytes) -> None:
        self._set_with_state(key, value, states.SUCCESS)

    def _set_with_state(self, key: str, value: str | bytes, state: str) -> None:
        entries.save(self.store, entries.state_id(key), value, ttl=result_ttl(self.app, state), create_only=False)

    def _store_result(
        self, task_id: str, result: Any, state: str, traceback: str | None = None, request: Any = None, **kwargs: Any
    ) -> Any:
        meta = self._get_result_meta(result, state, traceback, request) | {"task_id": task_id}
        self.save_unless_succeeded(self.result_id(task_id), meta, result_ttl(self.app, state))
        return result

    def save_unless_succeeded(self, state_id: str, meta: Meta, ttl: int) -> None:
        """Celery never replaces a success. The save is conditional, since another delivery may be storing one now.

        It expects what this backend saved there last, or else nothing, and reads only if that was wrong.
        """
        store, value, last = self.store, self.encode(meta), self._unfinished
        etag = last[1] if last and last[0] == state_id else None
        while True:
            with suppress(PreconditionFailed):
                saved = entries.save(store, state_id, value, ttl=ttl, etag=etag, create_only=etag is None)
                self._unfinished = None if meta["status"] == states.SUCCESS else (state_id, saved.etag)
                return
            entry = store.find(state_id, consistency="strong")
            if (content := entries.content(store, entry)) and self.decode(content)["status"] == states.SUCCESS:
                return
            etag = entry.etag if entry else None

    def delete(self, key: str) -> None:
        self.store.delete(entries.state_id(key))

    def apply_chord(self, header_result_args: Any, body: Any, **kwargs: Any) -> None:
        header = self.app.GroupResult(*header_result_args)
        if send := current_send.get():
            Chord(self, header.id).begin_once(send, header, body, **kwargs)
        else:
            Chord(self, header.id).begin(header, body, **kwargs)

    def _get_task_meta_for(self, task_id: str) -> Any:
        if task_id != TIMER or (timer := self._timer()) is None:
            return super()._get_task_meta_for(task_id)
        group_id, body = timer.args
        if not Chord(self, group_id).tick(body, timer.kwargs):
            timer.called_directly = True  # its retry then sends no message
        return {"status": states.PENDING, "result": None}

    def chord_error_from_stack(self, callback: Any, exc: BaseException | None = None) -> Any:
        """A chord's timer calls this when it has used up the chord's `max_retries`."""
        if (timer := self._timer()) is None:
            return super().chord_error_from_stack(callback, exc)
        return Chord(self, timer.args[0]).give_up(callback, exc)

    def on_chord_part_return(self, request: Any, state: str, result: Any, **kwargs: Any) -> None:
        if request.id and request.group and state in states.READY_STATES:
            self._ensure_retryable(Chord(self, request.group).end_part, request.id, state, result, request.chord)
        if request.id and (ttl := part_ttl(self.app, state)) != result_ttl(self.app, state):
            with suppress(NotFound):
                self.store.patch(self.result_id(request.id), ttl=ttl)

    def wait_for_pending(
        self,
        result: Any,
        timeout: float | None = None,
        interval: float = 0.5,
        no_ack: bool = True,
        on_message: Callable[[Meta], object] | None = None,
        on_interval: Callable[[], object] | None = None,
        callback: Callable[[str, Any], object] | None = None,
        propagate: bool = True,
    ) -> Any:
        if on_message is None:
            return super().wait_for_pending(result, timeout, interval, no_ack, None, on_interval, callback, propagate)
        meta = dict(self._tell(result, timeout, interval, on_message, on_interval))[result.id]
        if on_interval and meta["status"] != states.SUCCESS:
            on_interval()  # as in `wait_for`
        result._maybe_set_cache(meta)  # noqa: SLF001 - how each of Celery's backends hands over an outcome
        return result.maybe_throw(propagate=propagate, callback=callback)

    def wait_for(
        self,
        task_id: str,
        timeout: float | None = None,
        interval: float = 0.5,
        no_ack: bool = True,
        on_interval: Callable[[], object] | None = None,
    ) -> Meta:
        self._ensure_not_eager()
        deadline = _deadline(timeout)
        while True:
            meta = self._ready(task_id, deadline)
            # Celery's `on_interval` raises a parent's exception, which says more than the ChordError that it caused.
            if on_interval and (meta is None or meta["status"] != states.SUCCESS):
                on_interval()
            if meta is not None:
                return meta
            _require_time(deadline)

    def iter_native(
        self,
        result: Any,
        timeout: float | None = None,
        interval: float = 0.5,
        no_ack: bool = True,
        on_message: Callable[[Meta], object] | None = None,
        on_interval: Callable[[], object] | None = None,
    ) -> Iterator[tuple[str, Any]]:
        """A group that follows a failed task never starts, and Celery would wait for it for ever."""

        def look_around() -> None:
            step = result
            while step := getattr(step, "parent", None):
                step.maybe_throw()
            if on_interval:
                on_interval()

        if on_message is None:
            yield from super().iter_native(result, timeout, interval, no_ack, None, look_around)
            return
        groups = [member for member in result.results if isinstance(member, ResultSet)]
        tasks = {member.id for member in result.results if not isinstance(member, ResultSet)}
        for task_id, meta in self._tell(result, timeout, interval, on_message, look_around):
            if task_id in tasks:
                yield task_id, meta
        yield from ((group.id, group.results) for group in groups)

    def get_many(
        self,
        task_ids: Iterable[str],
        timeout: float | None = None,
        on_interval: Callable[[], object] | None = None,
        max_iterations: int | None = None,
        **options: Any,
    ) -> Iterator[tuple[str, Meta]]:
        """Waits on a random one of the results, so that each round can expect to find half of those that are left."""
        pending, deadline, rounds = set(task_ids), _deadline(timeout), 0
        while True:
            for task_id, meta in super().get_many(list(pending), max_iterations=1, **options | {"interval": 0}):
                pending.discard(task_id)
                yield task_id, meta
            if not pending or (rounds := rounds + 1) == max_iterations:
                return
            _require_time(deadline)
            if on_interval:
                on_interval()
            self._ready(_random.choice(list(pending)), deadline)

    def _tell(
        self,
        result: Any,
        timeout: float | None,
        interval: float | None,
        on_message: Callable[[Meta], object],
        on_interval: Callable[[], object] | None,
    ) -> Iterator[tuple[str, Meta]]:
        """Calls `on_message` with each new state, and yields the outcomes, until the result's own tasks have ended."""
        self._ensure_not_eager()
        messages, deadline = Messages(result), _deadline(timeout)
        while True:
            task_ids = list(messages.etags)
            found = entries.find_many(self.store, map(self.result_id, task_ids))
            for task_id, entry in zip(task_ids, found, strict=True):
                if entry and messages.is_new(task_id, entry) and (content := entries.content(self.store, entry)):
                    meta = self.decode_result(content)
                    messages.note(task_id, entry, ended=meta["status"] in states.READY_STATES)
                    on_message(meta)
                    if task_id not in messages.etags:
                        yield task_id, meta
            if not (awaited := messages.awaited):
                return
            _require_time(deadline)
            if on_interval:
                on_interval()
            # A request waits on one entry, so the others are read again after `interval`.
            until = deadline if len(messages.etags) == 1 else min(deadline, time.monotonic() + (interval or 0.5))
            watched = _random.choice(awaited)
            for entry in entries.watch(self.store, self.result_id(watched), until):
                if messages.is_new(watched, entry):
                    break

    def _ready(self, task_id: str, deadline: float) -> Meta | None:
        """The task's outcome, if it has one within one wait."""
        for entry in entries.watch(self.store, self.result_id(task_id), deadline):
            if content := entries.content(self.store, entry):
                meta: Meta = self.decode_result(content)
                if meta["status"] in states.READY_STATES:
                    return meta
        return None

    def _timer(self) -> Any:
        """The current request, if it is that of a chord's timer."""
        request = getattr(self.app.current_task, "request", None)
        if request is None or getattr(request, "task", None) != UNLOCK:
            return None
        return request if result_from_tuple(request.kwargs["result"][0], self.app).id == TIMER else None


def _deadline(timeout: float | None) -> float:
    return math.inf if timeout is None else time.monotonic() + timeout


def _require_time(deadline: float) -> None:
    if time.monotonic() >= deadline:
        raise exceptions.TimeoutError("The operation timed out.")
