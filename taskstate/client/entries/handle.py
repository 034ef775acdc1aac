"""What every group of a store's or a task's methods builds on: where the state is, and what an id means there."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import msgspec
from msgspec import Struct

from taskstate.client.http.session import Session
from taskstate.client.ids import FullKey, Id, Reference, TaskKey, id_path, id_text, segment_path
from taskstate.client.results import Entry, TaskInfo
from taskstate.protocol import views
from taskstate.protocol.coordination import ATTEMPT, GUARD
from taskstate.protocol.errors import InvalidKey, InvalidRequest, quoted
from taskstate.protocol.keys import (
    ANY_ISOLATION,
    Key,
    in_path,
    normal_task_id,
    parse_key,
    stored_key,
    stored_task_key,
)

EntryId = Id | Entry
"""A state id, or an entry that was read or saved here, or that entry's `id`."""
EntrySource = EntryId | Reference
"""The same, or a reference to an entry anywhere under the same tenant."""
TaskId = Id | TaskInfo
"""A task id, or a task that was read, or that task's `id`."""


class Place(Struct, frozen=True):
    """A store's generic state, or one task's state in a store. The names are as the caller typed them."""

    store: str
    task_id: str | None = None

    @property
    def stored_task_id(self) -> str | None:
        return None if self.task_id is None else normal_task_id(self.task_id)

    @property
    def path(self) -> str:
        task = "" if self.task_id is None else task_path(self.task_id)
        return f"/stores/{segment_path(self.store, 'store name')}{task}"


class Handle:
    def __init__(self, session: Session, place: Place) -> None:
        self._own_session = session
        self._place = place
        self._path = place.path

    @property
    def _session(self) -> Session:
        """The session for one operation, which takes it once at its start."""
        return self._own_session.attributed()

    def _entry(self, state_id: EntryId) -> str:
        """The entry's path."""
        return f"{self._path}/state/{id_path(self._id(state_id))}"

    def _source(self, source: EntrySource) -> str:
        """The path from which an entry is read."""
        return reference_path(*parse_reference(source)) if isinstance(source, dict) else self._entry(source)

    def _id(self, state_id: EntryId, what: str = "state id") -> str:
        """The text of a state id. An entry, or its `id`, has to be one of this store, tenant and task."""
        name = state_id.id if isinstance(state_id, Entry) else state_id
        if not isinstance(name, FullKey):
            return id_text(name, what)
        key = stored_key(str(name))
        if (
            name.store.lower() != self._place.store.lower()
            or key.namespace.task_id != self._place.stored_task_id
            or not same_tenant(key.namespace.isolation, self._own_session.tenant)
        ):
            raise InvalidKey(
                f"{quoted(name)} in {name.store} is an entry of another store, task or tenant than this handle's. "
                "For the entry of the same name here, pass its `state_id`."
            )
        return key.state_id

    def _shares_tenant(self, other: Handle) -> bool:
        """An id is sent without its tenant, so under another tenant it would name that tenant's entry or task."""
        ours, theirs = self._own_session, other._own_session
        return (ours.root, ours.isolation_key) == (theirs.root, theirs.isolation_key) and ours.bearer is theirs.bearer

    def _session_for(self, target: Handle) -> Session:
        """The session through which this handle writes into `target`, which may be another store or task."""
        return self._session if target is self else self._guarding(target._session)

    def _guarding(self, other: Session) -> Session:
        """A copy of another handle's session, whose writes are refused once this handle's attempt has ended."""
        own = self._session
        headers = {**own.headers, **own.write_headers}
        guard = headers.get(GUARD)
        if ATTEMPT in headers and self._place.task_id is not None:
            guard = f"{headers[ATTEMPT]}@{in_path(self._place.task_id)}"
        return replace(
            other,
            write_headers=other.write_headers if guard is None else {**other.write_headers, GUARD: guard},
            write_refusal=own.write_refusal or other.write_refusal,
        )


class AsyncWrapper:
    """The base of the blocking client's classes, each of which wraps its asynchronous counterpart."""

    _async: Any


def task_id_text(task: TaskId, session: Session) -> str:
    """The text of a task id. A task, or its `id`, has to be one of the session's tenant."""
    name = task.id if isinstance(task, TaskInfo) else task
    if not isinstance(name, TaskKey):
        return id_text(name, "task id")
    namespace = stored_task_key(str(name))
    if not same_tenant(namespace.isolation, session.tenant):
        raise InvalidKey(f"{quoted(name)} is a task of another tenant than this call's. Pass its `isolation_key`.")
    assert namespace.task_id is not None
    return namespace.task_id


def located_task(task: TaskId, session: Session, isolation_key: Id | None) -> tuple[Session, str]:
    """The session for a call's tenant, and the task's id as text."""
    session = session.under(isolation_key)
    return session, task_id_text(task, session)


def task_path(task_id: str) -> str:
    normal_task_id(task_id)
    return f"/tasks/{in_path(task_id)}"


def parse_reference(reference: Reference | Entry | str) -> tuple[str, Key]:
    """The store's name and the key in a reference, an entry or an entry's `id`. A reference may still be JSON text."""
    if isinstance(reference, Entry | FullKey):
        reference = reference.reference
    try:
        fields = msgspec.json.decode(reference) if isinstance(reference, str) else reference
        named = msgspec.convert(fields, views.StateReference)
    except (msgspec.DecodeError, UnicodeError):
        raise InvalidRequest('A reference is {"stateStoreName": ..., "id": ...}, as in `entry.reference`.') from None
    return named.state_store_name, parse_key(named.id)


def reference_path(store: str, key: Key) -> str:
    return f"{Place(store).path}/references/{in_path(key.full)}"


def same_tenant(one: str | None, other: str | None) -> bool:
    """A tenant that is not known, as with an Entra token, may be any."""
    return one == other or ANY_ISOLATION in (one, other)
