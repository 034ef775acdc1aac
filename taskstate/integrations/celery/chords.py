"""A chord that is under way, as entries in one partition:

    celery::<chord's key>::plan              its `Plan`
    celery::<chord's key>::left              how many parts have not ended. The chord is over once this is gone.
    celery::<chord's key>::<result's key>    a copy of a part's outcome, whose result may be ignored or forgotten

The part that ends last sends the body. The count only makes that prompt: a timer looks at the outcomes themselves, and
sends the body if that part's worker died, or if a part was failed from outside. Both send it under the chord's lock.

The sender may die before it has ended the chord. The timer then sends the body again, and `sends` drops the copies.

A chord has no time limit, since nothing tells a lost part from one that is due in months. Its timer renews its entries.
"""

from __future__ import annotations

import logging
import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from celery import states
from celery.backends.base import BaseBackend
from celery.canvas import maybe_signature
from celery.exceptions import ChordError
from celery.result import ResultSet
from msgspec import Struct, convert, to_builtins

from taskstate import CrossPartition, Entry, LockTimeout, NotFound, PreconditionFailed
from taskstate.integrations.celery import entries
from taskstate.integrations.celery.deliveries import new_mark
from taskstate.integrations.celery.lifetimes import QUEUED_SECONDS, longest, part_ttl
from taskstate.integrations.celery.sends import ALIAS, LEFT, Send, outlasting
from taskstate.integrations.common import fitted
from taskstate.protocol.keys import exact

if TYPE_CHECKING:
    from taskstate.integrations.celery.backend import TaskStateBackend

TIMER = "taskstate-chord-timer"
"""The timer is Celery's `chord_unlock` task, waiting for a result of this id. Each look at that is a `Chord.tick`."""

_PAIRED_KEY_BYTES = entries.KEY_BYTES // 2
_PLAN = "plan"
_LEASE_SECONDS = 10
_LONGEST_INTERVAL_SECONDS = 15
"""A timer waits unacknowledged, so a broker would deliver it twice if it waited for the visibility timeout."""
_HAS_RUN = (states.STARTED, states.RETRY, states.SUCCESS, states.FAILURE)

logger = logging.getLogger("taskstate.celery")


class Plan(Struct):
    parts: list[Any]
    """Their task ids. A nested group is a list."""
    body_id: str | None
    earlier: set[str]
    """The etags of the results that those ids had from earlier runs, which must not pass for this chord's."""
    run: str = ""
    """Tells this chord from others that had its id."""


class Chord:
    def __init__(self, backend: TaskStateBackend, group_id: str) -> None:
        self._backend = backend
        self._store = backend.store
        self._group_id = group_id
        self._id = entries.state_id(backend.get_key_for_chord(group_id), _PAIRED_KEY_BYTES)
        self._plan, self._left = self._entry_id(_PLAN), self._entry_id(LEFT)
        self._ttl = longest(part_ttl(backend.app, states.SUCCESS), QUEUED_SECONDS)

    def begin(self, header: ResultSet, body: Any, **timer_options: Any) -> None:
        parts = _nested_ids(header)
        result_ids = map(self._backend.result_id, filter(None, [*_flat(parts), body.id]))
        same_id, *results = entries.find_many(self._store, [self._plan, *result_ids], consistency="strong")
        if same_id:  # a frozen chord is sent again
            with self._lock(wait=True):
                self._delete()
        plan = Plan(parts, body.id, {entry.etag for entry in results if entry}, new_mark())
        left = len(set(_flat(parts)))
        self._store.save_many({self._plan: to_builtins(plan), self._left: left}, ttl=self._ttl, create_only=False)
        self._start_timer(body, **timer_options)

    def begin_once(self, send: Send, header: ResultSet, body: Any, **timer_options: Any) -> None:
        """Begins a chord that is inside another's body. Its parts may come from two sends, and must count together.

        Celery may give it a new id at each send, so it is known by its parts.
        """
        parts = str(_nested_ids(header))
        first_id = send.claim(f"id of {parts}", self._group_id)
        if first_id != self._group_id:
            self._store.save(self._entry_id(ALIAS), first_id, ttl=self._ttl, create_only=False)
        if not send.is_claimed(f"begun {parts}"):
            Chord(self._backend, first_id).begin(header, body, **timer_options)
            send.claim(f"begun {parts}")

    def end_part(self, task_id: str, state: str, result: Any, body: Any) -> None:
        body = maybe_signature(body, app=self._backend.app)
        meta = {"task_id": task_id, "status": state, "result": self._backend.encode_result(result, state)}
        copy_id = self._entry_id(self._copy_name(task_id))
        try:
            left = self._count(copy_id, self._backend.encode(meta))
        except PreconditionFailed:
            # The part has ended before. Whatever made it run again may have taken the timer too.
            if self._store.find(self._left, consistency="strong"):
                self._backend.save_unless_succeeded(copy_id, meta, self._ttl)
                self._start_timer(body)
            elif alias := self._store.find(self._entry_id(ALIAS), consistency="strong"):
                Chord(self._backend, str(alias.value)).end_part(task_id, state, result, body)
            return
        if left <= 0:
            self._try_to_end(body, counted_last=left == 0)

    def tick(self, body: Any, options: dict[str, Any]) -> bool:
        """Ends the chord if it can. Returns whether this timer is still needed, and sets its next `options`."""
        found = self._entries(values=False)
        if LEFT in found and (planned := self._store.find(self._plan, consistency="strong")):
            plan = convert(planned.value, Plan)
            # The last parts are the likeliest to be still running, and the first of those ends the search.
            uncopied = (part for part in reversed([*_flat(plan.parts)]) if self._copy_name(part) not in found)
            if not all(self._own_outcomes(plan, [part]) for part in uncopied):
                self._renew(planned, found)
                self._back_off(options, idle=_seconds_since(max(entry.created for entry in [planned, *found.values()])))
                return True
        if found:
            body = maybe_signature(body, app=self._backend.app)
            # Celery has acknowledged this timer, whose worker may yet die.
            self._start_timer(body, interval=options.get("interval"))
            self._try_to_end(body, counted_last=False)
        return False

    def give_up(self, body: Any, error: BaseException | None) -> None:
        """Fails the chord, so that no part sends its body later."""
        with self._lock(wait=True):
            if self._store.find(self._left, consistency="strong"):
                self._fail(body, error)
                self._delete()

    def _count(self, copy_id: str, encoded: str | bytes) -> int:
        """Saves a part's first outcome, and returns how many are left. Raises `PreconditionFailed` for any other."""
        if entries.is_inline(encoded):
            with suppress(CrossPartition):  # the store has a `partitionDepth`
                both = self._store.transaction().save(copy_id, encoded, ttl=self._ttl, create_only=True)
                return _last_value(both.check(self._left).patch(self._left, increment=-1).commit())
        entries.save(self._store, copy_id, encoded, ttl=self._ttl, create_only=True)
        try:
            return _last_value(self._store.transaction().check(self._left).patch(self._left, increment=-1).commit())
        except PreconditionFailed:
            self._store.delete(copy_id)
            raise

    def _try_to_end(self, body: Any, *, counted_last: bool) -> None:
        """It raises nothing, since a timer is waiting to try again."""
        try:
            with suppress(LockTimeout):
                self._end(body, counted_last=counted_last)
        except Exception:
            logger.exception("The chord %s could not be ended yet.", self._group_id)

    def _end(self, body: Any, *, counted_last: bool) -> None:
        """Only one part ever counts last. Any other sender must expect that it is not the only one."""
        with self._lock(wait=False):
            found = self._entries(values=True)
            if LEFT in found:
                plan = convert(found[_PLAN].value, Plan)
                if body.id != plan.body_id or (outcomes := self._outcomes(plan, found)) is None:
                    return
                if not (plan.body_id and self._own_outcomes(plan, [plan.body_id], _HAS_RUN)):
                    send = Send(self._store, self._id, plan.run, new_mark())
                    if counted_last or send.keep_claims():
                        self._send(send, body, plan.parts, outcomes)
            self._delete()

    def _send(self, send: Send, body: Any, parts: list[Any], outcomes: dict[str, Any]) -> None:
        def value(part: str | list[Any]) -> Any:
            return [*map(value, part)] if isinstance(part, list) else outcomes[part]["result"]

        try:
            for part in _flat(parts):
                if outcomes[part]["status"] in states.PROPAGATE_STATES:
                    cause = value(part)
                    raise ChordError(f"Dependency {part} raised {cause!r}") from _as_cause(cause)
            try:
                with send.marking():
                    self._backend.app.amqp._retry_publish(body.delay, value(parts))  # noqa: SLF001 - as Celery's backends do
            except Exception as cause:
                raise ChordError(f"Callback error: {cause!r}") from cause
        except ChordError as error:
            logger.exception("The chord %s failed.", self._group_id)
            self._fail(body, error)

    def _fail(self, body: Any, error: BaseException | None) -> None:
        BaseBackend.chord_error_from_stack(self._backend, body, error)
        outer_body, outer_id = body.options.get("chord"), body.options.get("group_id")
        if body.id and outer_body and outer_id not in (None, self._group_id):
            Chord(self._backend, outer_id).end_part(body.id, states.FAILURE, error, outer_body)

    def _outcomes(self, plan: Plan, found: dict[str, Entry]) -> dict[str, Any] | None:
        """By task id, if every part has ended."""
        copies = {part: found.get(self._copy_name(part)) for part in _flat(plan.parts)}
        outcomes = self._own_outcomes(plan, [part for part, copy in copies.items() if copy is None])
        if len(outcomes) + sum(map(bool, copies.values())) < len(copies):
            return None
        for part, copy in copies.items():
            if content := entries.content(self._store, copy):
                outcomes[part] = self._backend.decode_result(content)
        return outcomes

    def _own_outcomes(self, plan: Plan, task_ids: list[str], wanted: Any = states.READY_STATES) -> dict[str, Any]:
        """A part has only its result if its worker died before the copy, or if it was failed from outside."""
        results = entries.find_many(self._store, map(self._backend.result_id, task_ids), consistency="strong")
        metas = {
            task_id: self._backend.decode_result(content)
            for task_id, entry in zip(task_ids, results, strict=True)
            if entry and entry.etag not in plan.earlier and (content := entries.content(self._store, entry))
        }
        return {task_id: meta for task_id, meta in metas.items() if meta["status"] in wanted}

    def _back_off(self, options: dict[str, Any], idle: float) -> None:
        """Waits for a tenth of the idle time. A chord with `max_retries` keeps its pace, which makes that a time."""
        if options.get("max_retries") is None:
            conf = self._backend.app.conf
            visibility = conf.broker_transport_options.get("visibility_timeout") or math.inf
            slower = min(idle / 10, _LONGEST_INTERVAL_SECONDS, float(visibility) / 4)
            options["interval"] = max(options.get("interval") or conf.result_chord_retry_interval, slower)

    def _renew(self, planned: Entry, found: dict[str, Entry]) -> None:
        """The entries expire only if the timer is lost. Otherwise it deletes them."""
        if planned.expires_at and (planned.expires_at - datetime.now(UTC)).total_seconds() < QUEUED_SECONDS / 2:
            for name in sorted(found, key=lambda name: name == _PLAN):
                with suppress(NotFound):
                    self._store.patch(self._entry_id(name), ttl=self._ttl)

    def _delete(self) -> None:
        """The count goes first, which ends the chord. The plan goes last, since it shows `begin` that more is left."""
        self._store.delete(self._left)
        self._store.delete_many(map(self._entry_id, self._entries(values=False).keys() - {_PLAN}))
        self._store.delete(self._plan)

    def _start_timer(self, body: Any, **options: Any) -> None:
        app = self._backend.app
        self._backend.fallback_chord_unlock(app.GroupResult(self._group_id, [app.AsyncResult(TIMER)]), body, **options)

    def _lock(self, *, wait: bool) -> AbstractContextManager[object]:
        return self._store.lock(self._id, lease=_LEASE_SECONDS, timeout=None if wait else 0)

    def _entries(self, *, values: bool) -> dict[str, Entry]:
        """By name, without those that stay after the chord's end."""
        listed = self._store.list(f"{self._id}::", values=values, consistency="strong")
        found = {entry.segments[-1]: entry for entry in listed}
        return {name: found[name] for name in found.keys() - outlasting(found)}

    def _entry_id(self, name: str) -> str:
        return f"{self._id}::{exact(name)}"

    def _copy_name(self, task_id: str) -> str:
        return fitted(self._backend.get_key_for_task(task_id), _PAIRED_KEY_BYTES)


def _seconds_since(moment: datetime) -> float:
    return (datetime.now(UTC) - moment).total_seconds()


def _nested_ids(results: ResultSet) -> list[Any]:
    return [_nested_ids(member) if isinstance(member, ResultSet) else member.id for member in results.results]


def _flat(parts: list[Any]) -> Iterator[str]:
    for part in parts:
        yield from _flat(part) if isinstance(part, list) else [part]


def _last_value(results: list[Any]) -> int:
    return int(results[-1].entry.value)


def _as_cause(result: Any) -> BaseException | None:
    return result if isinstance(result, BaseException) else None
