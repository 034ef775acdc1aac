"""Brings a run's files under the installation's new name, since another database may still use the former one's."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from taskstate import Entry, HeldLock, NotFound, Task, exact
from taskstate.integrations.airflow.installation import Installation
from taskstate.integrations.airflow.runs import FILES, began_id, folder_name, run_task_id, store_name
from taskstate.integrations.common import environment_client
from taskstate.protocol.limits import NEVER

if TYPE_CHECKING:
    from airflow.sdk.types import DagRunProtocol

_COPIES_AT_ONCE = 16


def inherit_files(run: DagRunProtocol, formers: list[Installation], home: Installation) -> None:
    """Copies the files from the one of `formers` that last had them. Only the run's first call under `home` does so."""

    def task_under(installation: Installation) -> Task:
        return environment_client().store(store_name()).task(run_task_id(installation, run.dag_id, run.run_id))

    began, folder = began_id(run.run_after), f"{exact(FILES)}::{exact(folder_name(run.run_after))}::"
    if task_under(home).value(began, None) == home.period:
        return
    with task_under(home).lock(began) as held, ThreadPoolExecutor(_COPIES_AT_ONCE) as pool:
        # Only the run's first name has files without that entry, and `max` gives the first of equals.
        periods = {each: str(task_under(each).value(began, "")) for each in (*formers, home)}
        source = max(periods, key=periods.__getitem__)
        files = [] if source.name == home.name else list(task_under(source).list(folder))
        if files or periods[source] > periods[home]:
            held.delete_prefix(folder)  # what an interrupted copy has left, or an earlier period under this name
            list(pool.map(partial(_copy, held), files))
        held.save(began, home.period, ttl=NEVER, create_only=False)


def _copy(target: HeldLock, file: Entry) -> None:
    with suppress(NotFound):  # the other database's run has deleted it
        target.copy(file, file.state_id, ttl=file.ttl or NEVER, keep_after_task=file.keep_after_task, create_only=False)
