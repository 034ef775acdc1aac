"""Keeps large payloads in the task of their workflow id."""

from __future__ import annotations

import asyncio
import io
import uuid
from collections.abc import Sequence
from contextlib import suppress
from urllib.parse import quote

from temporalio.api.common.v1 import Payload
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest, DescribeNamespaceResponse
from temporalio.client import Client
from temporalio.converter import (
    StorageDriver,
    StorageDriverClaim,
    StorageDriverRetrieveContext,
    StorageDriverStoreContext,
    StorageDriverWorkflowInfo,
)

from taskstate import AsyncStateClient, Entry, TaskClosed
from taskstate.integrations.common import TASK_ID_BYTES, fitted, segment, task_prefix
from taskstate.protocol.keys import DEFAULT_STORE
from taskstate.protocol.limits import NEVER

PAYLOADS = "payloads::"
WORKFLOW_TAG = "workflow"
"""Holds the workflow id, which the task id may only have the start of."""
OWNER_TAG = "namespace-id"
"""Holds the id that Temporal gave the namespace. Unlike the name, no other cluster's namespace has it."""
LOCAL_TAG = "local"
"""Marks a payload that cannot be a result, and so cannot reach a Nexus caller in another namespace."""


async def describe_namespace(temporal: Client) -> DescribeNamespaceResponse:
    request = DescribeNamespaceRequest(namespace=temporal.namespace)
    return await temporal.workflow_service.describe_namespace(request, retry=True)


class TaskStateDriver(StorageDriver):
    """Every client and worker that shares a payload must give the driver the same `name`.

    A driver serves one cluster. `store` names the store, whose default TTLs do not apply.
    """

    def __init__(self, client: AsyncStateClient, *, store: str = DEFAULT_STORE, name: str = "taskstate") -> None:
        if not isinstance(client, AsyncStateClient):
            raise TypeError("Temporal calls its drivers on the event loop, so this one takes an AsyncStateClient.")
        self.client = client
        self.store_name = store
        self._name = name
        self._namespace_ids: dict[str, str] = {}

    async def identify(self, temporal: Client) -> None:
        """Marks the payloads that are stored from now on as those of this client's cluster and namespace.

        Temporal tells a driver only the namespace's name. Without this call, the reaper deletes only the payloads that
        it has seen in a history or a schedule.
        """
        found = (await describe_namespace(temporal)).namespace_info.id
        if self._namespace_ids.setdefault(temporal.namespace, found) != found:
            raise ValueError(f"This driver serves another cluster's {temporal.namespace}. Make one for each cluster.")

    def name(self) -> str:
        return self._name

    def type(self) -> str:
        return "taskstate"

    def task_prefix(self, namespace: str) -> str:
        return f"{task_prefix('temporal', self.store_name)}{fitted(quote(namespace, safe=''), 64)}:"

    def task_id(self, namespace: str, workflow_id: str) -> str:
        """There is no run id in it, because a workflow's input is stored before its run has one."""
        return segment(self.task_prefix(namespace) + workflow_id, TASK_ID_BYTES)

    async def store(self, context: StorageDriverStoreContext, payloads: Sequence[Payload]) -> list[StorageDriverClaim]:
        target = context.target
        namespace = target.namespace if target else context.namespace or ""
        # An activity's id is unique only within its workflow. Payloads that name no workflow share one task.
        workflow_id = (target.id or "") if isinstance(target, StorageDriverWorkflowInfo) else ""
        task_id = self.task_id(namespace, workflow_id)
        task = self.client.store(self.store_name).task(task_id)
        tags = {WORKFLOW_TAG: workflow_id}
        if namespace in self._namespace_ids:
            tags[OWNER_TAG] = self._namespace_ids[namespace]
        # The SDK gives a type and no run id only for what starts a run, and for a workflow's activity's heartbeat.
        if target and target.type and not target.run_id:
            tags[LOCAL_TAG] = "true"

        async def upload(payload: Payload) -> Entry:
            return await task.upload(PAYLOADS + uuid.uuid4().hex, payload.SerializeToString(), ttl=NEVER, tags=tags)

        while True:
            with suppress(TaskClosed):
                entries = await asyncio.gather(*map(upload, payloads))
                # We write and then read the task; the reaper completes it and then reads the entries.
                # So when a workflow id is used again just as it is reaped, one of us sees the other.
                doomed = any(entry.expires_at for entry in entries)
                if not doomed and not (await self.client.get_task(task_id)).status.completed:
                    return [StorageDriverClaim({"store": entry.state_store_name, "id": entry.id}) for entry in entries]
            await self.client.reopen_task(task_id)

    async def retrieve(
        self, context: StorageDriverRetrieveContext, claims: Sequence[StorageDriverClaim]
    ) -> list[Payload]:
        return await asyncio.gather(*map(self._download, claims))

    async def _download(self, claim: StorageDriverClaim) -> Payload:
        content = io.BytesIO()
        await self.client.download({"stateStoreName": claim.claim_data["store"], "id": claim.claim_data["id"]}, content)
        return Payload.FromString(content.getvalue())
