"""Results as generic entries, whose TTL is Celery's expiry:

celery::<result's key>                   a task's or a group's result
celery::<chord's key>                    the etags of the results that a chord's parts had before it began
celery::<chord's key>::<result's key>    the chord's own copy of a part's outcome, until the chord has ended
"""

from __future__ import annotations

import math
import random
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

from celery import exceptions, states
from celery.backends.base import KeyValueStoreBackend
from celery.result import ResultSet

from taskstate import Entry, NotFound, PreconditionFailed, StateClient, Store
from taskstate.integrations.celery import entries
from taskstate.integrations.celery.lifetimes import QUEUED_SECONDS, longest, part_ttl, result_ttl
from taskstate.integrations.celery.messages import Messages, task_ids_of
from taskstate.integrations.common import environment_client, segment
from taskstate.protocol.errors import OUTAGES
from taskstate.protocol.keys import DEFAULT_STORE

Meta = dict[str, Any]

_KEY_BYTES = 256
_PAIRED_KEY_BYTES = _KEY_BYTES // 2
_UNLOCK = "celery.chord_unlock"

_random = random.SystemRandom()
"""The module's own generator belongs to the program, which may have seeded it."""


class TaskStateBackend(KeyValueStoreBackend):
    """`taskstate://`, or `taskstate://STORE`.

    Chords use Celery's `chord_unlock` task. Its other way, a counter, hangs on a chain inside a nested group.
    A part's result may be ignored, be forgotten or expire, so that task reads copies that only the chord has.
    """

    key_t = str
    supports_autoexpire = True
    supports_failure_expires = True
    supports_native_join = True
    supports_result_compression = True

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

    def get(self, key: str) -> str | bytes | None:
        if self._unlocking():
            return self.mget([key])[0]
        return entries.content(self.store, self.store.find(_state_id(key)))

    def mget(self, keys: Iterable[str]) -> list[str | bytes | None]:
        keys = list(keys)
        state_ids = [_state_id(key) for key in keys]
        if group_id := self._unlocking():
            copy_ids = [self._copy_id(group_id, key) for key in keys]
            note, *found = entries.find_many(self.store, [self._chord_id(group_id), *copy_ids, *state_ids])
            earlier = set(note.value if note else ())
            # A part that Celery fails from outside, such as the body of a nested chord, has only its result.
            results = (None if own is None or own.etag in earlier else own for own in found[len(keys) :])
            return [entries.content(self.store, copy or own) for copy, own in zip(found, results, strict=False)]
        return [entries.content(self.store, entry) for entry in entries.find_many(self.store, state_ids)]

    def set(self, key: str, value: str | bytes) -> None:
        self._set_with_state(key, value, states.SUCCESS)

    def _set_with_state(self, key: str, value: str | bytes, state: str) -> None:
        entries.save(self.store, _state_id(key), value, ttl=result_ttl(self.app, state), create_only=False)

    def _store_result(
        self, task_id: str, result: Any, state: str, traceback: str | None = None, request: Any = None, **kwargs: Any
    ) -> Any:
        meta = self._get_result_meta(result, state, traceback, request) | {"task_id": task_id}
        state_id = self._result_id(task_id)
        self._save_unless_succeeded(state_id, meta, result_ttl(self.app, state), self.store.find(state_id))
        return result

    def delete(self, key: str) -> None:
        self.store.delete(_state_id(key))

    def apply_chord(self, header_result_args: Any, body: Any, **kwargs: Any) -> None:
        """Notes the results that the parts' ids have from earlier runs, which must not pass for this chord's."""
        header = self.app.GroupResult(*header_result_args)
        found = entries.find_many(self.store, map(self._result_id, task_ids_of(header, with_parents=False)))
        if earlier := [entry.etag for entry in found if entry]:
            ttl = longest(part_ttl(self.app, states.SUCCESS), QUEUED_SECONDS)
            self.store.save(self._chord_id(header.id), earlier, ttl=ttl, create_only=False)
        super().apply_chord(header_result_args, body, **kwargs)

    def mark_as_done(
        self, task_id: str, result: Any, request: Any = None, store_result: bool = True, state: str = states.SUCCESS
    ) -> None:
        # The copy comes before the result. Otherwise the chord could end in between, and leave the copy behind.
        if request and request.chord:
            self._copy_for_chord(request, state, result)
        super().mark_as_done(task_id, result, request, store_result, state)
        if group_id := _unlocked_by(request):
            with suppress(*OUTAGES):  # the body has been sent, and the copies expire
                self.store.delete_prefix(self._chord_id(group_id))

    def on_chord_part_return(self, request: Any, state: str, result: Any, **kwargs: Any) -> None:
        if state in states.PROPAGATE_STATES:
            self._copy_for_chord(request, state, result)
        if request.id and (ttl := part_ttl(self.app, state)) != result_ttl(self.app, state):
            with suppress(NotFound):
                self.store.patch(self._result_id(request.id), ttl=ttl)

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
            found = entries.find_many(self.store, map(self._result_id, task_ids))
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
            for entry in entries.watch(self.store, self._result_id(watched), until):
                if messages.is_new(watched, entry):
                    break

    def _ready(self, task_id: str, deadline: float) -> Meta | None:
        """The task's outcome, if it has one within one wait."""
        for entry in entries.watch(self.store, self._result_id(task_id), deadline):
            if content := entries.content(self.store, entry):
                meta: Meta = self.decode_result(content)
                if meta["status"] in states.READY_STATES:
                    return meta
        return None

    def _unlocking(self) -> str | None:
        """The id of the chord's group, if the caller is a `chord_unlock` task."""
        return _unlocked_by(getattr(self.app.current_task, "request", None))

    def _result_id(self, task_id: str) -> str:
        return _state_id(self.get_key_for_task(task_id))

    def _chord_id(self, group_id: str) -> str:
        return _state_id(self.get_key_for_chord(group_id), _PAIRED_KEY_BYTES)

    def _copy_id(self, group_id: str, key: str) -> str:
        return f"{self._chord_id(group_id)}::{segment(key, _PAIRED_KEY_BYTES)}"

    def _copy_for_chord(self, request: Any, state: str, result: Any) -> None:
        if request.id and request.group:
            meta = {"task_id": request.id, "status": state, "result": self.encode_result(result, state)}
            state_id = self._copy_id(request.group, self.get_key_for_task(request.id))
            ttl = longest(part_ttl(self.app, state), QUEUED_SECONDS)
            self._ensure_retryable(self._save_unless_succeeded, state_id, meta, ttl)

    def _save_unless_succeeded(self, state_id: str, meta: Meta, ttl: int, entry: Entry | None = None) -> None:
        """Saves over `entry`, or where there is none, and looks again if the stored one is another.

        Celery never replaces a success. The save is conditional, since another delivery may be storing one now.
        """
        value = self.encode(meta)
        while not self._is_success(entry):
            with suppress(PreconditionFailed):
                entries.save(self.store, state_id, value, ttl=ttl, etag=entry and entry.etag, create_only=entry is None)
                return
            entry = self.store.find(state_id, consistency="strong")

    def _is_success(self, entry: Entry | None) -> bool:
        content = entries.content(self.store, entry)
        return bool(content) and self.decode(content)["status"] == states.SUCCESS


def _state_id(key: str, most_bytes: int = _KEY_BYTES) -> str:
    return f"celery::{segment(key, most_bytes)}"


def _unlocked_by(request: Any) -> str | None:
    """The id of the chord's group, if the request is that of a `chord_unlock` task."""
    return request.args[0] if getattr(request, "task", None) == _UNLOCK else None


def _deadline(timeout: float | None) -> float:
    return math.inf if timeout is None else time.monotonic() + timeout


def _require_time(deadline: float) -> None:
    if time.monotonic() >= deadline:
        raise exceptions.TimeoutError("The operation timed out.")
