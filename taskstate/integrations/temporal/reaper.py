"""Deletes the payloads that Temporal can no longer refer to.

Temporal has no hook for that, and a workflow's end is too early: its result stays readable until retention ends. So
the reaper asks which runs Temporal still has. A payload that was stored for one workflow id can be in the history of

- any run of that id, since continue-as-new, retries, cron and resets pass payloads on;
- a parent or a child, since a child's result is stored for either of them;
- the runs that a schedule starts, whose ids are that id and a time;
- for one of those, the schedule's later runs, which are given its result.
"""

from __future__ import annotations

import asyncio
import logging
import re
from collections.abc import Awaitable, Iterable
from datetime import UTC, datetime, timedelta
from typing import TypeVar

from msgspec import Struct, convert
from temporalio.api.history.v1 import HistoryEvent
from temporalio.api.workflowservice.v1 import DescribeScheduleResponse
from temporalio.client import Client, WorkflowExecution
from temporalio.service import RPCError, RPCStatusCode

from taskstate import AsyncTask, Entry
from taskstate.integrations.temporal.driver import PAYLOADS, WORKFLOW_TAG, TaskStateDriver
from taskstate.protocol.keys import exact
from taskstate.protocol.limits import NEVER

T = TypeVar("T")

log = logging.getLogger("taskstate.temporal")

_SIGHTING = "sighting"
_PAYLOAD_ID = re.compile(rf"{PAYLOADS}[0-9a-f]{{32}}".encode())
_SCHEDULED_ID = re.compile(r"(.*)-\d{4}-\d\d-\d\dT[\d:.]+Z", re.DOTALL)
_LONG_AGO = datetime.min.replace(tzinfo=UTC)
_NEEDS_ESCAPE = re.compile(r"""['"\\\x00-\x1f]""")
_MAYBE_ENCRYPTED = b"__temporal_external_storage_reference"
"""The SDK marks a reference with this if it passes it through the payload codec."""


class Reaper:
    """Looks after the namespace of one Temporal client.

    `grace` covers the time from storing a payload until Temporal lists its run, and the difference between clocks.
    """

    def __init__(self, temporal: Client, driver: TaskStateDriver, *, grace: timedelta = timedelta(hours=1)) -> None:
        self._temporal = temporal
        self._driver = driver
        self._grace = grace

    async def run(self, every: timedelta = timedelta(hours=6)) -> None:
        """Reaps until it is cancelled."""
        while True:
            try:
                await self.reap()
            except Exception:
                log.exception("Some payloads could not be looked at. They stay until the next pass.")
            await asyncio.sleep(every.total_seconds())

    async def reap(self) -> None:
        """One pass. A task that fails does not hold up the others: the first failure is raised at the end."""
        client, failure = self._driver.client, None
        this_pass = _Pass(self._temporal, self._driver, self._grace)
        async for task in client.tasks(
            prefix=exact(self._driver.task_prefix(self._temporal.namespace)), cleanup="none"
        ):
            try:
                await this_pass.reap(client.store(self._driver.store_name).task(task.task_id))
            except Exception as error:
                failure = failure or error
        if failure:
            raise failure


class _Sighting(Struct):
    """What must be known of a workflow after Temporal has forgotten it."""

    parents: list[str] = []
    covers: datetime = _LONG_AGO
    """The readers of the payloads stored up to then are known,"""
    missed: datetime = _LONG_AGO
    """but for those up to then, when a run that no pass saw stored one."""


class _Pass:
    def __init__(self, temporal: Client, driver: TaskStateDriver, grace: timedelta) -> None:
        self._temporal = temporal
        self._client = driver.client
        self._grace = grace
        self._described: list[DescribeScheduleResponse] | None = None
        self._held_by_schedules: set[str] = set()
        """One schedule whose references cannot be read adds none, or it would keep every payload."""
        self._first_runs: dict[str, WorkflowExecution | None] = {}
        self._referred: dict[str, set[str] | None] = {}

    async def reap(self, task: AsyncTask) -> None:
        payloads = sorted([entry async for entry in task.list(PAYLOADS)], key=lambda entry: entry.created)
        unread = await self._unread(task, payloads) if payloads else []
        if len(unread) < len(payloads):
            await task.delete_many(entry.state_id for entry in unread)
            return
        await self._client.complete_task(task.id, cleanup_after=self._grace)
        if {entry.id async for entry in task.list(PAYLOADS)} - {entry.id for entry in payloads}:
            await self._client.reopen_task(task.id)  # the workflow id has just been used again

    async def _unread(self, task: AsyncTask, payloads: list[Entry]) -> list[Entry]:
        """Those of the payloads, oldest first, that nothing can read."""
        old = [entry for entry in payloads if entry.created + self._grace < datetime.now(UTC)]
        if not (workflow_id := payloads[0].tags[WORKFLOW_TAG]):
            referred = _references(await self._schedules())  # their memos and headers name no workflow
            return await self._older_than_every_run(_without(old, referred))

        own = await self._runs_of(workflow_id)
        latest = await _unless(RPCStatusCode.NOT_FOUND, self._temporal.get_workflow_handle(workflow_id).describe())
        own += [latest] if latest else []  # the list may be behind
        before = convert(await task.value(_SIGHTING, {}), _Sighting)
        # A callback takes the result to a Nexus caller, which is not known here.
        covers = payloads[-1].created if latest and not latest.raw_description.callbacks else before.covers
        unseen = [entry.created for entry in self._older_than(own, payloads) if own and entry.created > before.covers]
        parent_ids = sorted({*before.parents, *(run.parent_id for run in own if run.parent_id)})
        sighting = _Sighting(parent_ids, covers, max([before.missed, *unseen]))
        if sighting != before:
            await task.save(_SIGHTING, sighting, ttl=NEVER)

        if not (old := self._older_than(own, old)) or not (old := await self._without_schedules(workflow_id, old)):
            return []
        parents = [run for each in sighting.parents for run in await self._runs_of(each)]
        children = await self._children_of(workflow_id)
        old = self._older_than(parents + children, old)
        # A run that began later has such a payload only if it was passed on, and then its history says so.
        oldest_of_each_child = {run.id: run for run in sorted(children, key=lambda run: run.start_time, reverse=True)}
        for run in [*own, *parents, *oldest_of_each_child.values()]:
            if old:
                old = _without(old, await self._referred_to_by(run))
        known = [entry for entry in old if sighting.missed < entry.created <= sighting.covers]
        return known + await self._older_than_every_run(_without(old, {entry.state_id for entry in known}))

    async def _without_schedules(self, workflow_id: str, payloads: list[Entry]) -> list[Entry]:
        """Leaves out what a schedule holds or has passed on: its action's input, and its last run's result."""
        schedules = await self._schedules()
        if workflow_id in map(_action_id, schedules) or await self._first_scheduled_run(workflow_id):
            return []
        payloads = _without(payloads, self._held_by_schedules)  # an action keeps its input when its id is changed
        if (action_id := _scheduled_as(workflow_id)) is None:
            return payloads
        # Each run is given the last result. So once one has begun without it, no later one gets it.
        if first := await self._first_scheduled_run(action_id):
            return _without(self._older_than([first], payloads), await self._referred_to_by(first))
        return [] if any(action_id in _recent_action_ids(one) for one in schedules) else payloads

    def _older_than(self, runs: Iterable[WorkflowExecution], payloads: list[Entry]) -> list[Entry]:
        first = min((run.start_time for run in runs), default=None)
        return [entry for entry in payloads if first is None or entry.created + self._grace < first]

    async def _older_than_every_run(self, payloads: list[Entry]) -> list[Entry]:
        """For payloads whose readers are not known: anything that had begun when they were stored may be one."""
        temporal = self._temporal
        for index, entry in enumerate(payloads):
            query = f"StartTime <= '{(entry.created + self._grace).isoformat()}'"
            counts = (
                await temporal.count_workflows(query),
                await _unless(RPCStatusCode.UNIMPLEMENTED, temporal.count_activities(query)),
                await _unless(RPCStatusCode.UNIMPLEMENTED, temporal.count_nexus_operations(query)),
            )
            if any(found and found.count for found in counts):
                return payloads[:index]
        return payloads

    async def _runs_of(self, workflow_id: str) -> list[WorkflowExecution]:
        runs = self._temporal.list_workflows(_at_least("WorkflowId", "=", workflow_id))
        return [run async for run in runs if run.id == workflow_id]

    async def _children_of(self, workflow_id: str) -> list[WorkflowExecution]:
        runs = self._temporal.list_workflows(_at_least("ParentWorkflowId", "=", workflow_id))
        return [run async for run in runs if run.parent_id == workflow_id]

    async def _schedules(self) -> list[DescribeScheduleResponse]:
        if self._described is None:
            handles = [
                self._temporal.get_schedule_handle(one.id) async for one in await self._temporal.list_schedules()
            ]
            found = [await _unless(RPCStatusCode.NOT_FOUND, handle.describe()) for handle in handles]
            self._described = [schedule.raw_description for schedule in found if schedule]
            self._held_by_schedules = {name for one in self._described for name in _references([one]) or ()}
        return self._described

    async def _first_scheduled_run(self, action_id: str) -> WorkflowExecution | None:
        """The oldest that Temporal still has."""
        if action_id not in self._first_runs:
            query = _at_least("WorkflowId", "STARTS_WITH", f"{action_id}-") + " AND TemporalScheduledById IS NOT NULL"
            runs = [run async for run in self._temporal.list_workflows(query) if _scheduled_as(run.id) == action_id]
            self._first_runs[action_id] = min(runs, key=lambda run: run.start_time, default=None)
        return self._first_runs[action_id]

    async def _referred_to_by(self, run: WorkflowExecution) -> set[str] | None:
        if run.run_id not in self._referred:
            handle = self._temporal.get_workflow_handle(run.id, run_id=run.run_id)
            history = await _unless(RPCStatusCode.NOT_FOUND, handle.fetch_history())
            self._referred[run.run_id] = _references(history.events if history else [])
        return self._referred[run.run_id]


def _scheduled_as(workflow_id: str) -> str | None:
    """The id in the action of the schedule that would start a run of this id."""
    return match[1] if (match := _SCHEDULED_ID.fullmatch(workflow_id)) else None


def _action_id(described: DescribeScheduleResponse) -> str:
    return described.schedule.action.start_workflow.workflow_id


def _recent_action_ids(described: DescribeScheduleResponse) -> set[str | None]:
    started = (action.start_workflow_result.workflow_id for action in described.info.recent_actions)
    return {_action_id(described), *map(_scheduled_as, started)}


def _references(messages: Iterable[HistoryEvent | DescribeScheduleResponse]) -> set[str] | None:
    """The state ids of the payloads that the messages refer to, or None if that cannot be read."""
    raw = b"".join(message.SerializeToString() for message in messages)
    return None if _MAYBE_ENCRYPTED in raw else {state_id.decode() for state_id in _PAYLOAD_ID.findall(raw)}


def _without(payloads: list[Entry], referred: set[str] | None) -> list[Entry]:
    return [] if referred is None else [entry for entry in payloads if entry.state_id not in referred]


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
