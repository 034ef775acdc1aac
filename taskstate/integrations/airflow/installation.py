"""Tells one Airflow installation from another, since two may share a token and have runs with the same ids.

The scheduler takes the name from Airflow's database, which workers cannot reach, and passes it on in a Variable's key.
It is not in the value, because Airflow reports a value that it failed to fetch as missing.
"""

from __future__ import annotations

from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from typing import TYPE_CHECKING

from airflow.sdk import Variable
from airflow.sdk.configuration import conf

from taskstate.integrations.common import digest

if TYPE_CHECKING:
    from sqlalchemy.orm import Session

_KEY = "taskstate.installation."
_TIME = "%Y%m%dT%H%M%S%f"


@dataclass(frozen=True, order=True)
class Installation:
    name: str
    since: datetime
    """When workers first had the name. A run that was due before then may have files under the shared prefix."""

    @property
    def key(self) -> str:
        return f"{_KEY}{self.name}.{self.since.strftime(_TIME)}"

    @classmethod
    def from_key(cls, key: str) -> Installation:
        name, since = key.removeprefix(_KEY).split(".")
        return cls(name, datetime.strptime(since, _TIME).replace(tzinfo=UTC))


def publish_installation(session: Session) -> Installation:
    """Names the installation for its workers, and removes a name that was imported with another's Variables."""
    from airflow.models.tasklog import LogTemplate  # workers load this module too, and have no database
    from airflow.models.variable import Variable as Row
    from sqlalchemy import select

    # Airflow has no id for an installation. It writes the first log template with a new database, and never deletes it.
    created = session.scalars(select(LogTemplate.created_at).order_by(LogTemplate.id).limit(1)).one()
    name = digest(f"{created.astimezone(UTC).isoformat()} {conf.get('taskstate', 'installation', fallback='')}")[:12]
    own = []
    for row in session.scalars(select(Row).where(Row.key.startswith(_KEY))):
        if row.key.startswith(f"{_KEY}{name}."):
            own.append(Installation.from_key(row.key))
        else:
            session.delete(row)
    if not own:
        own.append(Installation(name, datetime.now(UTC)))
        description = "Tells workers where their runs' state is. Keep it."
        session.add(Row(key=own[0].key, val="-", description=description))  # type: ignore[no-untyped-call]
    session.flush()
    return min(own)


@cache
def published_installation() -> Installation | None:
    """For a worker. There is none until a scheduler with the plugin has started or ended a run."""
    found = [Installation.from_key(key) for key in Variable.keys(_KEY)]
    if len({installation.name for installation in found}) > 1:
        raise RuntimeError(
            f"Another installation's {_KEY}* Variable was imported. The scheduler removes it when a run starts or ends."
        )
    return min(found, default=None)
