"""Tells one Airflow installation from another, since two may share a token and have runs with the same ids.

A name says which database it is and where that is, so a copy gets a new one. So does a database that has moved, which
cannot be told from a copy. A clone in the same place is found by `heartbeat`, and its name gets a random end. Former
names stay on record, and what is under them is read but never changed.

The scheduler takes the name from Airflow's database, which workers cannot reach, and passes it on in a Variable's key.
It is not in the value, because Airflow reports a value that it failed to fetch as missing.
"""

from __future__ import annotations

import re
import socket
import uuid
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cache
from itertools import groupby
from typing import TYPE_CHECKING

from airflow.sdk.configuration import conf

from taskstate.integrations.common import digest

if TYPE_CHECKING:
    from sqlalchemy import Engine
    from sqlalchemy.orm import Session

KEY_PREFIX = "taskstate.installation."
_TIME = "%Y%m%dT%H%M%S%f"
_ORIGIN_LENGTH = 12
_PLACE_LENGTH = 12
_PLACE_IN_A_QUERY = ("host", "port", "unix_socket")
_SERVER_ID = {
    "postgresql": "SELECT system_identifier, current_database(), current_schema() FROM pg_control_system()",
    "mysql": "SELECT @@server_uuid",
}
_SERVER_START = {"postgresql": "SELECT extract(epoch FROM pg_postmaster_start_time())"}


@dataclass(frozen=True, order=True)
class Installation:
    since: datetime
    """When workers first had the name. A run that was due before then may have files under a former one."""
    name: str

    @property
    def origin(self) -> str:
        """The start of the name, which a database shares with its copies."""
        return self.name[:_ORIGIN_LENGTH]

    @property
    def key(self) -> str:
        return f"{KEY_PREFIX}{self.name}.{self.since.strftime(_TIME)}"

    @classmethod
    def from_key(cls, key: str) -> Installation:
        name, since, *_ = key.removeprefix(KEY_PREFIX).split(".")
        return cls(datetime.strptime(since, _TIME).replace(tzinfo=UTC), name)


def own_name(session: Session) -> str:
    """The name as this process sees it. One that reaches the database by another URL sees another."""
    start, option = _origin_and_place(session), _option()
    if taken := [each.name for each in recorded_installations(session) if each.name.startswith(start)]:
        return taken[-1]
    return option if re.fullmatch(f"{_origin(session)}[0-9a-f]{{{_PLACE_LENGTH},}}", option) else start


def recorded_installations(session: Session) -> list[Installation]:
    """The database's names, the current one last. Removes any that was imported with another's Variables."""
    from airflow.models.variable import Variable as Row  # workers load this module too, and have no database
    from sqlalchemy import delete, select

    keys = set(session.scalars(select(Row.key).where(Row.key.startswith(KEY_PREFIX))))
    prefix = KEY_PREFIX + _origin(session)
    if imported := {key for key in keys if not key.startswith(prefix)}:
        # A statement, not `session.delete`: another scheduler may have removed the rows already.
        session.execute(delete(Row).where(Row.key.in_(imported)))
    return in_order(keys - imported)


def publish_installation(session: Session, since: datetime | None = None) -> Installation:
    """Makes this process's name the current one."""
    return _publish(session, own_name(session), since)


def publish_copy(session: Session, since: datetime | None = None) -> Installation:
    """Takes a name that no other database has."""
    return _publish(session, _origin_and_place(session) + uuid.uuid4().hex[:8], since)


def _publish(session: Session, name: str, since: datetime | None) -> Installation:
    from airflow.models.variable import Variable as Row

    recorded = recorded_installations(session)
    since = (since or datetime.now(UTC)).astimezone(UTC)
    if recorded:
        if recorded[-1].name == name:
            return recorded[-1]
        since = max(since, recorded[-1].since + timedelta(microseconds=1))  # another machine's clock may be ahead
    installation = Installation(since, name)
    # The key's random end: two schedulers may publish at once, and a duplicate would break one's transaction.
    key = f"{installation.key}.{uuid.uuid4().hex[:8]}"
    description = "Tells workers where their runs' state is. Keep it."
    session.add(Row(key=key, val="-", description=description))  # type: ignore[no-untyped-call]
    session.flush()
    return installation


def in_order(keys: Iterable[str]) -> list[Installation]:
    """A name that two schedulers published at once counts once."""
    found = sorted(map(Installation.from_key, keys))
    return [next(same) for _, same in groupby(found, lambda installation: installation.name)]


def _option() -> str:
    return conf.get("taskstate", "installation", fallback=None) or ""


def _origin_and_place(session: Session) -> str:
    return _origin(session) + digest(_option() or _place(session.get_bind().engine))[:_PLACE_LENGTH]


def _origin(session: Session) -> str:
    """Airflow has no id for a database. It writes the first log template with a new one, and never deletes it."""
    from airflow.models.tasklog import LogTemplate
    from sqlalchemy import select

    created = session.scalars(select(LogTemplate.created_at).order_by(LogTemplate.id).limit(1)).one()
    return digest(f"{created.astimezone(UTC).isoformat()} ")[:_ORIGIN_LENGTH]


@cache
def _place(engine: Engine) -> str:
    """Both the URL and the server: a disk's snapshot keeps the server's id, and two Compose projects have one URL."""
    url = engine.url
    return repr((url.host, url.port, url.database, *map(url.query.get, _PLACE_IN_A_QUERY), _server(engine)))


def server_start(engine: Engine) -> str:
    """When the database's server started, or nothing if that is not known. No clone's server has the same."""
    return _ask(engine, _SERVER_START[engine.dialect.name]) if engine.dialect.name in _SERVER_START else ""


def _server(engine: Engine) -> str:
    if (query := _SERVER_ID.get(engine.dialect.name)) is None:
        return socket.gethostname()  # SQLite's file is on this machine
    return _ask(engine, query)


def _ask(engine: Engine, query: str) -> str:
    from sqlalchemy.exc import NotSupportedError, ProgrammingError

    # A connection of its own: a server may refuse the query, which would break the caller's transaction.
    with suppress(NotSupportedError, ProgrammingError), engine.connect() as connection:
        return " ".join(map(str, connection.exec_driver_sql(query).one()))
    return ""
