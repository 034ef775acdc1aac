"""Results as generic entries, whose TTL is Celery's expiry."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import timedelta
from typing import Any

from celery import Celery, exceptions, states
from celery.backends.base import KeyValueStoreBackend

from taskstate import Entry, InvalidRequest, NotFound, StateClient, Store
from taskstate.client.http.retrying import jitter
from taskstate.integrations.common import environment_client, segment
from taskstate.protocol.errors import OUTAGES
from taskstate.protocol.keys import DEFAULT_STORE
from taskstate.protocol.limits import NEVER

Meta = dict[str, Any]

_INLINE_LENGTH = 16 * 1024
_LONGEST_WAIT_SECONDS = 10
"""Between two calls of `on_interval`, or looks at the rest of a group."""


def as_ttl(expires: float | timedelta | None) -> int:
    """To Celery, both None and 0 mean never."""
    return math.ceil(expires.total_seconds() if isinstance(expires, timedelta) else expires or 0) or NEVER


def result_ttl(app: Celery, state: str) -> int:
    own = app.conf.result_failure_expires if state == states.FAILURE else None
    return as_ttl(app.conf.result_expires if own is None else own)


class TaskStateBackend(KeyValueStoreBackend):
    """`taskstate://`, or `taskstate://STORE`.

    Chords use Celery's `chord_unlock` task. Its other way, a counter, hangs on a chain inside a nested group.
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
        return self._content(self.store.find(_state_id(key)))

    def mget(self, keys: Iterable[str]) -> list[str | bytes | None]:
        results = self.store.get_many(map(_state_id, keys))
        for result in results:
            if result.error and not isinstance(result.error, NotFound):
                raise result.error
        return [self._content(result.entry) for result in results]

    def set(self, key: str, value: str | bytes) -> None:
        self._set_with_state(key, value, states.SUCCESS)

    def _set_with_state(self, key: str, value: str | bytes, state: str) -> None:
        ttl = result_ttl(self.app, state)
        if isinstance(value, str) and len(value) <= _INLINE_LENGTH:
            self.store.save(_state_id(key), value, ttl=ttl, create_only=False)
        else:
            content = value.encode() if isinstance(value, str) else value
            self.store.upload(_state_id(key), content, ttl=ttl, create_only=False)

    def delete(self, key: str) -> None:
        self.store.delete(_state_id(key))

    def on_chord_part_return(self, request: Any, state: str, result: Any, **kwargs: Any) -> None:
        """A part's result must last until the slowest part has ended."""
        ttl, expires = result_ttl(self.app, state), self.app.conf.result_chord_expires
        if expires is not None and ttl != NEVER and not 0 < as_ttl(expires) <= ttl and request.id:
            with suppress(NotFound):
                self.store.patch(_state_id(self.get_key_for_task(request.id)), ttl=as_ttl(expires))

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

        yield from super().iter_native(result, timeout, interval, no_ack, on_message, look_around)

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
            self._ready(jitter.choice(list(pending)), deadline)

    def _ready(self, task_id: str, deadline: float) -> Meta | None:
        """The task's outcome, if it has one within one wait."""
        seconds = max(0, min(deadline - time.monotonic(), _LONGEST_WAIT_SECONDS))
        ends = time.monotonic() + seconds
        try:
            for entry in self.store.watch(_state_id(self.get_key_for_task(task_id)), timeout=seconds):
                if content := self._content(entry):
                    meta: Meta = self.decode_result(content)
                    if meta["status"] in states.READY_STATES:
                        return meta
        except TimeoutError:
            if time.monotonic() < ends:  # not the watch's own, but one from the caller's alarm
                raise
        return None

    def _content(self, entry: Entry | None) -> str | bytes | None:
        if entry is None:
            return None
        if not entry.has_blob:
            return str(entry.value)
        try:
            return self.store.download_bytes(entry.state_id)
        except (NotFound, InvalidRequest):  # it has just expired, or been replaced by a small result
            if (now := self.store.find(entry.state_id)) is not None and now.etag == entry.etag:
                raise
            return self._content(now)


def _state_id(key: str) -> str:
    return f"celery::{segment(key, 256)}"


def _deadline(timeout: float | None) -> float:
    return math.inf if timeout is None else time.monotonic() + timeout


def _require_time(deadline: float) -> None:
    if time.monotonic() >= deadline:
        raise exceptions.TimeoutError("The operation timed out.")
