"""Keeps large XComs in their DAG run's task. Airflow's database holds small ones, and a reference to each large one."""

from __future__ import annotations

import json
import uuid
from functools import partial
from typing import Any

from airflow.sdk.bases.xcom import BaseXCom
from airflow.sdk.serde import deserialize

from taskstate import InvalidRequest, NotFound, Task, TaskClosed
from taskstate.integrations.airflow.runs import run_task_id, runs_prefix, setting, store_name
from taskstate.integrations.airflow.worker import published_installation, published_owner
from taskstate.integrations.common import environment_client, segment
from taskstate.protocol.limits import NEVER

_REFERENCE = "__taskstate__"
_XCOMS = "xcom::"
_THRESHOLD_BYTES = 64 * 1024
_READ_BY_THE_SCHEDULER = "skipmixin_key"
"""Says which branches to skip. The scheduler reads it straight from the database."""


class TaskStateXCom(BaseXCom):
    """Airflow's UI and REST API show a large XCom's reference. Pulling a deleted one says which task to clear."""

    @staticmethod
    def serialize_value(
        value: Any,
        *,
        key: str | None = None,
        task_id: str | None = None,
        dag_id: str | None = None,
        run_id: str | None = None,
        map_index: int | None = None,
    ) -> Any:
        plain = BaseXCom.serialize_value(value)
        content = json.dumps(plain).encode()
        small = len(content) <= setting("xcom_threshold_bytes", _THRESHOLD_BYTES)
        # A value that looks like a reference is stored too, so that it comes back as itself.
        if (small and not _is_reference(plain)) or key == _READ_BY_THE_SCHEDULER or not (dag_id and run_id):
            return plain
        client = environment_client()
        task = client.store(store_name()).task(run_task_id(published_installation(), dag_id, run_id))
        # A new id each time: if Airflow refuses this push, the earlier value must still be there.
        state_id = f"{_XCOMS}{segment(task_id or '', 80)}::{segment(key or '', 80)}::{uuid.uuid4().hex}"
        upload = partial(task.upload, state_id, content, content_type="application/json", ttl=NEVER, create_only=False)
        try:
            completed = upload().expires_at is not None
        except TaskClosed:
            completed = True
        if completed:  # the run is going again, and the listener could not say so
            client.reopen_task(task.id)
            upload()
        return {_REFERENCE: {"store": store_name(), "task": task.id, "id": state_id}}

    @staticmethod
    def deserialize_value(result: Any) -> Any:
        if not _is_reference(result.value):
            return BaseXCom.deserialize_value(result)
        task, state_id = _locate(result.value)
        try:
            return deserialize(json.loads(task.download_bytes(state_id)))
        except NotFound:
            raise NotFound(
                f"The XCom {state_id} of {task.id} was deleted after its DAG run had ended, or by the installation "
                "that this one is a copy of. Clear the task that pushed it too. To keep ended runs' XComs for longer, "
                "raise [taskstate] cleanup_after_seconds."
            ) from None

    @classmethod
    def purge(cls, xcom: Any, *_: Any) -> None:
        if not _is_reference(xcom.value):
            return
        (task, state_id), owner = _locate(xcom.value), published_owner()
        # A copy of another installation's database has that installation's references.
        entry = task.find(state_id) if task.id.startswith(runs_prefix(published_installation())) else None
        if entry and not (owner and owner.may_be_shared(entry)):
            task.delete(state_id)


def _is_reference(value: Any) -> bool:
    return isinstance(value, dict) and _REFERENCE in value


def _locate(value: dict[str, Any]) -> tuple[Task, str]:
    """Anyone who may edit XComs can write a reference, so it reaches nothing but XComs."""
    named = value[_REFERENCE]
    if not (named["task"].startswith(("airflow-", "airflow:", "airflow@")) and named["id"].startswith(_XCOMS)):
        raise InvalidRequest(f"The XCom refers to {named}, which is not an XCom.")
    return environment_client().store(named["store"]).task(named["task"]), named["id"]
