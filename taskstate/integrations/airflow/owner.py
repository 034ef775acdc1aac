"""What a task must know to harm no other installation's state. Its subprocesses load this too, and may lack Airflow."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from datetime import UTC, datetime, timedelta

from taskstate import Entry, Unavailable

CONTEXT_KEY = "taskstate_owner"
VARIABLE = f"AIRFLOW_CTX_{CONTEXT_KEY.upper()}"
"""Holds the `Owner` for a task's subprocesses. It is empty if the task could not look that up."""
CLOCK_DIFFERENCE = timedelta(minutes=1)
ORIGIN_LENGTH = 12
HEARTBEATS = "airflow::heartbeat::"
"""The prefix of the entries that hold each name's latest heartbeat."""
STOPPED_SECONDS = 60


def stamp(time: datetime) -> str:
    """The time as text that sorts in order, and that can be a name in a path."""
    return time.astimezone(UTC).strftime("%Y%m%dT%H%M%S.%fZ")


@dataclass(frozen=True)
class Owner:
    name: str
    origin: str
    """The start of the name, which the database shares with its copies."""
    resumed: str
    """When the name was last taken up after a stop, as a stamp. The database that did so may be a clone."""
    formerly: dict[str, str]
    """For each former name, the last `resumed` that this database had under it."""

    def may_be_shared(self, entry: Entry) -> bool:
        """Whether the entry is from before the stop, so that a database which is still stopped may need it."""
        return stamp(entry.modified - CLOCK_DIFFERENCE) < self.resumed


def export(owner: Owner | None) -> None:
    os.environ[VARIABLE] = json.dumps(owner and asdict(owner))


def exported() -> Owner | None:
    if not (text := os.environ.get(VARIABLE, "null")):
        raise Unavailable("The Airflow task that started this process could not look up its installation's name.")
    return Owner(**fields) if (fields := json.loads(text)) else None


def presumed(name: str, run: str, heartbeats: Iterable[Entry]) -> Owner | None:
    """For a process that no task has told its owner, and that uses the files under a name and a run's stamp.

    It counts as that name's process, unless a copy that may have the run is running. Then it counts as the copy's.
    """
    by_name = {heartbeat.segments[-1]: heartbeat for heartbeat in heartbeats}
    own = by_name.pop(name, None)
    for other, heartbeat in by_name.items():
        is_newer = stamp(heartbeat.created + CLOCK_DIFFERENCE) > run and (not own or heartbeat.created > own.created)
        if is_newer and age(heartbeat) < STOPPED_SECONDS:
            return Owner(other, name[:ORIGIN_LENGTH], resumed_by(heartbeat), {})
    return Owner(name, name[:ORIGIN_LENGTH], resumed_by(own), {}) if own else None


def resumed_by(heartbeat: Entry) -> str:
    """The `Owner.resumed` that holds now. While no scheduler is running, the stop has not ended."""
    return resumed_in(heartbeat.value) if age(heartbeat) < STOPPED_SECONDS else stamp(datetime.now(UTC))


def resumed_in(heartbeat_id: str) -> str:
    return heartbeat_id.partition("-")[2]


def age(heartbeat: Entry) -> float:
    return max(0, (datetime.now(UTC) - heartbeat.modified).total_seconds())
