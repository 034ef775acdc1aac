"""What a task must know to harm no other installation's state. Its subprocesses load this too, and may lack Airflow."""

from __future__ import annotations

import json
import os
from dataclasses import asdict, dataclass
from datetime import UTC, datetime, timedelta
from urllib.parse import quote, unquote

from taskstate import Entry, InvalidRequest, Unavailable

CONTEXT_KEY = "taskstate_owner"
VARIABLE = f"AIRFLOW_CTX_{CONTEXT_KEY.upper()}"
"""Holds the `Owner` for a task's subprocesses. It is empty if the task could not look that up."""
MACRO = "{{ macros.taskstate.owner() }}"
CLOCK_DIFFERENCE = timedelta(minutes=1)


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
    """It is quoted, because Airflow's native templates would turn JSON into a dictionary."""
    os.environ[VARIABLE] = quote(json.dumps(owner and asdict(owner)))


def exported() -> Owner | None:
    if not (text := os.environ.get(VARIABLE, "null")):
        raise Unavailable("The Airflow task that started this process could not look up its installation's name.")
    try:
        return Owner(**fields) if (fields := json.loads(unquote(text))) else None
    except (ValueError, TypeError):
        raise InvalidRequest(f"{VARIABLE} is not what Airflow renders for {MACRO}.") from None
