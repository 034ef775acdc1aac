"""What a Temporal namespace still has: its runs, its schedules, and the payloads that they refer to."""

from __future__ import annotations

import re
from collections.abc import Awaitable
from datetime import datetime
from typing import TypeVar

from temporalio.api.workflowservice.v1 import DescribeScheduleResponse
from temporalio.client import Client, WorkflowExecution, WorkflowExecutionDescription
from temporalio.service import RPCError, RPCStatusCode

from taskstate.integrations.temporal.references import References

T = TypeVar("T")

_SCHEDULED_ID = re.compile(r"(.*)-\d{4}-\d\d-\d\dT[\d:.]+Z", re.DOTALL)
_NEEDS_ESCAPE = re.compile(r"""['"\\\x00-\x1f]""")


class Namespace:
    """It remembers the answers that many workflow ids share, so it serves one pass of the reaper."""

    def __init__(self, temporal: Client) -> None:
        self._temporal = temporal
        self._schedules: list[DescribeScheduleResponse] | None = None
        self._in_schedules: References | None = None
        self._in_histories: References | None = None
        self._scheduled_runs: dict[str, list[WorkflowExecution]] = {}
        self._in_history: dict[str, References] = {}

    async def describe(self, workflow_id: str, run_id: str | None = None) -> WorkflowExecutionDescription | None:
        handle = self._temporal.get_workflow_handle(workflow_id, run_id=run_id)
        return await _unless(RPCStatusCode.NOT_FOUND, handle.describe())

    async def runs_of(self, workflow_id: str) -> list[WorkflowExecution]:
        runs = self._temporal.list_workflows(_at_least("WorkflowId", "=", workflow_id))
        return [run async for run in runs if run.id == workflow_id]

    async def children_of(self, workflow_id: str) -> list[WorkflowExecution]:
        runs = self._temporal.list_workflows(_at_least("ParentWorkflowId", "=", workflow_id))
        return [run async for run in runs if run.parent_id == workflow_id]

    async def scheduled_runs(self, action_id: str) -> list[WorkflowExecution]:
        """The runs that a schedule has started from an action with this workflow id."""
        if action_id not in self._scheduled_runs:
            query = _at_least("WorkflowId", "STARTS_WITH", f"{action_id}-") + " AND TemporalScheduledById IS NOT NULL"
            runs = self._temporal.list_workflows(query)
            self._scheduled_runs[action_id] = [run async for run in runs if scheduled_as(run.id) == action_id]
        return self._scheduled_runs[action_id]

    async def had_begun(self, moment: datetime) -> bool:
        """Whether there is a workflow, a standalone activity or a Nexus operation that had begun by then."""
        query = f"StartTime <= '{moment.isoformat()}'"
        counts = (
            await self._temporal.count_workflows(query),
            await _unless(RPCStatusCode.UNIMPLEMENTED, self._temporal.count_activities(query)),
            await _unless(RPCStatusCode.UNIMPLEMENTED, self._temporal.count_nexus_operations(query)),
        )
        return any(found and found.count for found in counts)

    async def schedules(self) -> list[DescribeScheduleResponse]:
        if self._schedules is None:
            listed = await self._temporal.list_schedules()
            handles = [self._temporal.get_schedule_handle(one.id) async for one in listed]
            found = [await _unless(RPCStatusCode.NOT_FOUND, handle.describe()) for handle in handles]
            self._schedules = [schedule.raw_description for schedule in found if schedule]
        return self._schedules

    async def in_schedules(self) -> References:
        if self._in_schedules is None:
            self._in_schedules = References.within(await self.schedules())
        return self._in_schedules

    async def in_history(self, run: WorkflowExecution) -> References:
        if run.run_id not in self._in_history:
            self._in_history[run.run_id] = await self._read(run)
        return self._in_history[run.run_id]

    async def in_all_histories(self) -> References:
        if self._in_histories is None:
            found = References()
            async for run in self._temporal.list_workflows():
                references = self._in_history.get(run.run_id) or await self._read(run)
                found.state_ids |= references.state_ids
                found.sizes |= references.sizes
            self._in_histories = found
        return self._in_histories

    async def _read(self, run: WorkflowExecution) -> References:
        handle = self._temporal.get_workflow_handle(run.id, run_id=run.run_id)
        history = await _unless(RPCStatusCode.NOT_FOUND, handle.fetch_history())
        return References.within(history.events if history else [])


def scheduled_as(workflow_id: str) -> str | None:
    """The id in the action of the schedule that would start a run of this id."""
    return match[1] if (match := _SCHEDULED_ID.fullmatch(workflow_id)) else None


async def _unless(status: RPCStatusCode, call: Awaitable[T]) -> T | None:
    try:
        return await call
    except RPCError as error:
        if error.status != status:
            raise
        return None


def _at_least(attribute: str, operator: str, text: str) -> str:
    """A query that matches, and may match more. Temporal finds nothing for a text that needs escapes."""
    plain = _NEEDS_ESCAPE.split(text)[0]
    if not plain:
        return f"{attribute} IS NOT NULL"
    return f"{attribute} {operator if plain == text else 'STARTS_WITH'} '{plain}'"
