"""The file system that fsspec loads for `taskstate://`. It destroys no file that another Airflow database may need.

The rules go by a file's path, since a path may reach any program in an XCom. They apply only in a DAG run's task.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from taskstate import Forbidden, NotFound, PreconditionFailed, Task
from taskstate.integrations.airflow.owner import CLOCK_DIFFERENCE, MACRO, VARIABLE, Owner, exported, stamp
from taskstate.integrations.fsspec import TaskStateFileSystem
from taskstate.integrations.fsspec.paths import Location
from taskstate.protocol.keys import normal_task_id, segments_of
from taskstate.protocol.limits import NEVER

FILES = "files"
"""The folder of a run's task that holds `run_folder()`, under a name that begins with the run's `run_after`."""
_REPLACED = "replaced"
"""The folder that keeps the files from before a stop, under the owner's `resumed`, once they have been changed."""
CHANGED = "changed"
"""The entry that holds the `resumed` under which the files from before a stop were last changed."""
_NAME_IN_A_TASK_ID = re.compile(r"airflow-([0-9a-f]{24,})[:@]")


class OwnedFileSystem(TaskStateFileSystem):
    find_owner: Callable[[], Owner | None] = staticmethod(exported)

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self._unchanged: set[tuple[str, str]] = set()
        self._marked: set[tuple[str, str]] = set()

    def _locate(self, path: str) -> Location | None:
        file = super()._locate(path)
        if file and file.names[:1] == (FILES,) and VARIABLE in os.environ:  # elsewhere, no run is going on
            self._require_unchanged(file)
        return file

    def _require_unchanged(self, file: Location) -> None:
        """Refuses a former name's files if they are no longer those that this database's run has left."""
        if not ((name := _name_in(file)) and (owner := self.find_owner()) and name.startswith(owner.origin)):
            return
        if name != owner.name and (key := (file.root, owner.name)) not in self._unchanged:
            if file.namespace.value(CHANGED, "") > owner.formerly.get(name, ""):
                raise Forbidden(
                    "A clone of this Airflow database has gone on with this run, and has changed its files. Trigger a "
                    f"new run. The files that were replaced or deleted are in taskstate://{file.root}/{_REPLACED}."
                )
            self._unchanged.add(key)

    def _before_change(self, file: Location) -> None:
        if not (name := _name_in(file)):
            return
        if file.names[:1] != (FILES,):
            raise Forbidden(f"{file.path} is read-only. In a DAG run's task, change only the files of run_folder().")
        if (owner := self.find_owner()) is None:
            raise Forbidden(
                "A DAG run's files are read-only for a program that does not know which Airflow database it works for. "
                f"Run it from an operator that sets the variable {VARIABLE} to {MACRO}."
            )
        if not name.startswith(owner.origin):  # an unrelated installation's path, which the program has chosen
            return
        if name != owner.name:
            raise Forbidden(
                f"{file.path} is read-only, since its run began before Airflow's database was copied or moved. "
                "Trigger a new run. Or, if the original is gone for good, take its name: delete the entry "
                f"airflow::heartbeat::{name}, set [taskstate] installation = {name}, and restart the scheduler."
            )
        # A run that fell due since the stop has no older files. A `test` command may have run one that is not due yet.
        if len(file.names) > 1 and not owner.resumed <= file.names[1] <= stamp(datetime.now(UTC) + CLOCK_DIFFERENCE):
            self._keep_old_version(file, owner)

    def _keep_old_version(self, file: Location, owner: Owner) -> None:
        if (key := (file.root, owner.resumed)) not in self._marked:
            file.namespace.save(CHANGED, owner.resumed, ttl=NEVER, create_only=False)
            self._marked.add(key)
        if (entry := file.namespace.find(file.state_id)) and owner.may_be_shared(entry):
            kept = file.at((_REPLACED, owner.resumed, *file.names[1:]))
            with suppress(PreconditionFailed, NotFound):  # an earlier change has kept it
                file.namespace.copy(entry, kept.state_id, tags=entry.tags | kept.tags, ttl=NEVER, create_only=True)


def _name_in(file: Location) -> str | None:
    """The installation's name, if the file is in a DAG run's task."""
    task_id = segments_of(normal_task_id(file.namespace.id))[0] if isinstance(file.namespace, Task) else ""
    return found[1] if (found := _NAME_IN_A_TASK_ID.match(task_id)) else None
