"""Tells an installation from a clone of its database's disk, which has the same contents and may have the same URL.

A scheduler puts a random id into Airflow's database every few seconds, and then into the store, under the
installation's name. A database that lacks the store's id is a copy, since another has gone on under that name.

A clone of a stopped installation has that id, and so passes for it. Each id therefore ends in the time at which the
name was last resumed after a stop, and whatever is older than that is kept for the database that may yet come back.
"""

from __future__ import annotations

import time
import uuid
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import UTC, datetime
from typing import TYPE_CHECKING, NamedTuple

from taskstate import Entry, NotFound, PreconditionFailed, Store
from taskstate.integrations.airflow.installation import Installation, server_start
from taskstate.integrations.airflow.owner import stamp
from taskstate.protocol.limits import NEVER

if TYPE_CHECKING:
    from sqlalchemy.orm import Session

INTERVAL_SECONDS = 10
OVERDUE_SECONDS = 15
STOPPED_SECONDS = 60
_SERVER_TAG = "database-started"
_NO_SCHEDULER_TAG = "no-scheduler"
"""Only `test` commands have sent heartbeats under the name, so there is no next one to wait for."""


class Latest(NamedTuple):
    """The store's heartbeat under a name."""

    entry: Entry | None
    is_anothers: bool
    """Whether another database has sent it."""

    def resumed(self) -> str:
        """The `Owner.resumed` that holds now. While no scheduler is running, the stop has not ended."""
        if self.entry is None:
            return ""
        return _resumed_in(self.entry.value) if _age(self.entry) < STOPPED_SECONDS else stamp(datetime.now(UTC))


class _Recorded(NamedTuple):
    """A heartbeat that is in Airflow's database."""

    installation: Installation
    id: str
    row: int
    replaces: str | None
    """The etag of the store's heartbeat, as it was before the row was made."""


class Heartbeat:
    """One process's heartbeats."""

    def __init__(self, *, is_a_test: bool = False) -> None:
        self._is_a_test = is_a_test
        self._sent: _Recorded | None = None
        self._has_sent = False

    def wait_until_overdue(self, store: Store, installation: Installation) -> None:
        """Gives a scheduler that is still running the time for a heartbeat, so that a fresh clone's is not first."""
        latest = None if self._has_sent else store.find(_state_id(installation))
        if latest is not None and _NO_SCHEDULER_TAG not in latest.tags:
            time.sleep(max(0, OVERDUE_SECONDS - _age(latest)))

    def send(self, store: Store, session: Session, installation: Installation) -> bool:
        """Returns false, and sends nothing, if another database has gone on under this name. Commits the session."""
        from airflow.models.variable import Variable as Row  # workers load this module too, and have no database
        from sqlalchemy import delete

        server = server_start(session.get_bind().engine)
        while True:
            latest, is_anothers = self.latest(store, session, installation)
            if is_anothers:
                return False
            etag = latest.etag if latest else None
            # A heartbeat that the store did not take is sent again, so that rows do not pile up during an outage.
            if self._sent is None or (self._sent.installation, self._sent.replaces) != (installation, etag):
                self._sent = _record(session, installation, etag, self._resumed(latest, server))
            with suppress(PreconditionFailed, NotFound):  # another scheduler came first
                tags = {_SERVER_TAG: server} if server else {}
                if self._is_a_test and (latest is None or _NO_SCHEDULER_TAG in latest.tags):
                    tags[_NO_SCHEDULER_TAG] = "true"
                store.save(
                    _state_id(installation), self._sent.id, tags=tags, ttl=NEVER, etag=etag, create_only=not latest
                )
                self._has_sent = True
                # An earlier row's heartbeat has been replaced, or is still on its way with an etag that is now stale.
                session.execute(delete(Row).where(Row.key.startswith(_key(installation, "")), Row.id < self._sent.row))
                session.commit()
                return True

    def latest(self, store: Store, session: Session, installation: Installation) -> Latest:
        from airflow.models.variable import Variable as Row
        from sqlalchemy import select

        def is_known(key: str) -> bool:
            # This process's own heartbeat needs no row, which a failover of the database may have lost.
            is_own = self._sent is not None and key == _key(installation, self._sent.id)
            return is_own or session.scalar(select(Row.id).where(Row.key == key)) is not None

        return find_latest(store, installation, is_known)

    def _resumed(self, latest: Entry | None, server: str) -> str:
        """A scheduler or a database server that has run since the last heartbeat cannot be a clone's."""
        if latest is None:
            return ""
        is_continuous = self._has_sent or latest.tags.get(_SERVER_TAG) == server
        return _resumed_in(latest.value) if is_continuous else stamp(datetime.now(UTC))


def last_resumed(installation: Installation, keys: Callable[[str], Iterable[str]]) -> str:
    """For a former name. `keys` lists the Variables with a prefix, the oldest of which the store has taken."""
    return min(map(_resumed_in, keys(_key(installation, ""))), default="")


def find_latest(store: Store, installation: Installation, is_known: Callable[[str], bool]) -> Latest:
    """`is_known` says whether this database has the Variable with a key."""
    latest = store.find(_state_id(installation), consistency="strong")
    while latest is not None and not is_known(_key(installation, str(latest.value))):
        # A scheduler of this database may have just replaced that heartbeat, and deleted its row.
        looked_up, latest = latest, store.find(_state_id(installation), consistency="strong")
        if latest is not None and latest.etag == looked_up.etag:
            return Latest(latest, is_anothers=True)
    return Latest(latest, is_anothers=False)


def _record(session: Session, installation: Installation, replaces: str | None, resumed: str) -> _Recorded:
    from airflow.models.variable import Variable as Row

    heartbeat, description = f"{uuid.uuid4().hex}-{resumed}", "Tells this database from a copy of it. Keep it."
    row = Row(key=_key(installation, heartbeat), val="-", description=description)  # type: ignore[no-untyped-call]
    session.add(row)
    session.flush()
    recorded = _Recorded(installation, heartbeat, row.id, replaces)
    session.commit()
    return recorded


def _resumed_in(heartbeat: str) -> str:
    return heartbeat.partition("-")[2]


def _age(heartbeat: Entry) -> float:
    return max(0, (datetime.now(UTC) - heartbeat.modified).total_seconds())


def _state_id(installation: Installation) -> str:
    return f"airflow::heartbeat::{installation.name}"


def _key(installation: Installation, heartbeat: str) -> str:
    return f"taskstate.heartbeat.{installation.name}.{heartbeat}"
