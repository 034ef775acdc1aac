"""Deletes the payloads that Temporal can no longer refer to.

Temporal has no hook for that, and a workflow's end is too early: its result stays readable until retention ends. So
the reaper asks which runs Temporal still has. A payload that was stored for one workflow id can be in the history of

- any run of that id, since continue-as-new, retries, cron and resets pass payloads on;
- a parent or a child, since a child's result is stored for either of them;
- the runs that a schedule starts, whose ids are that id and a time;
- for one of those, the schedule's later runs, which are given its result.

Two clusters may have namespaces of one name, and so share tasks. A reaper deletes only the payloads that are tagged
with its own namespace's id.
"""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta

from msgspec import Struct, convert
from temporalio.api.enums.v1 import ArchivalState
from temporalio.api.workflowservice.v1 import DescribeScheduleResponse
from temporalio.client import Client, WorkflowExecution

from taskstate import AsyncStateClient, AsyncTask, Entry, exact
from taskstate.integrations.temporal.driver import (
    LOCAL_TAG,
    OWNER_TAG,
    PAYLOADS,
    WORKFLOW_TAG,
    TaskStateDriver,
    describe_namespace,
)
from taskstate.integrations.temporal.namespace import Namespace, scheduled_as
from taskstate.protocol.limits import NEVER

log = logging.getLogger("taskstate.temporal")

_LONG_AGO = datetime.min.replace(tzinfo=UTC)


class ArchivalEnabled(RuntimeError):
    """The namespace has archived histories, which the reaper cannot see."""


class Reaper:
    """Looks after the namespace of one Temporal client.

    `grace` covers the time from storing a payload until Temporal lists its run, and the difference between clocks.
    `ignore_archives` and `ignore_nexus_callers` say that archived histories, or callers in other namespaces, need no
    payloads. The reaper can see neither.
    """

    def __init__(
        self,
        temporal: Client,
        driver: TaskStateDriver,
        *,
        grace: timedelta = timedelta(hours=1),
        ignore_archives: bool = False,
        ignore_nexus_callers: bool = False,
    ) -> None:
        self._temporal = temporal
        self._driver = driver
        self._grace = grace
        self._ignore_archives = ignore_archives
        self._ignore_nexus_callers = ignore_nexus_callers

    async def run(self, every: timedelta = timedelta(hours=6)) -> None:
        """Reaps until it is cancelled, or raises `ArchivalEnabled`.

        Keep `every` well below the namespace's retention period.
        """
        while True:
            try:
                await self.reap()
            except ArchivalEnabled:
                log.exception("The reaper has stopped.")  # it usually runs in a task that nothing awaits
                raise
            except Exception:
                log.exception("Some payloads could not be looked at. They stay until the next pass.")
            await asyncio.sleep(every.total_seconds())

    async def reap(self) -> None:
        """One pass. A task that fails does not hold up the others: the first failure is raised at the end.

        It makes about four calls for each workflow id that has payloads, and reads the histories of a workflow's
        relatives before it deletes one. Before it deletes payloads whose readers are not known, such as heartbeat
        details, it reads every history in the namespace once. Where a codec hides a reference, every payload of that
        size stays.
        """
        name, client, failure = self._temporal.namespace, self._driver.client, None
        described = await describe_namespace(self._temporal)
        # The archive's URI stays when archival is turned off, and so do the histories in it.
        config = described.config
        archives = config.history_archival_state == ArchivalState.ARCHIVAL_STATE_ENABLED or config.history_archival_uri
        if archives and not self._ignore_archives:
            raise ArchivalEnabled(
                f"The namespace {name} has an archive of histories, and they may refer to any payload. "
                "If they need none, pass ignore_archives=True."
            )
        owner = described.namespace_info.id
        this_pass = _Pass(Namespace(self._temporal), owner, client, self._grace, self._ignore_nexus_callers)
        async for task in client.tasks(prefix=exact(self._driver.task_prefix(name)), cleanup="none"):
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
    """but for those up to then, when a run that no pass saw, or that had a Nexus caller, stored one."""


class _Pass:
    def __init__(
        self, namespace: Namespace, owner: str, client: AsyncStateClient, grace: timedelta, ignore_nexus_callers: bool
    ) -> None:
        self._namespace = namespace
        self._owner = owner
        self._client = client
        self._grace = grace
        self._ignore_nexus_callers = ignore_nexus_callers

    async def reap(self, task: AsyncTask) -> None:
        payloads = sorted([entry async for entry in task.list(PAYLOADS)], key=lambda entry: entry.created)
        own = await self._own(task, payloads)
        unread = await self._unread(task, own) if own else []
        if len(unread) < len(payloads):
            await task.delete_many(entry.state_id for entry in unread)
            return
        await self._client.complete_task(task.id, cleanup_after=self._grace)
        if {entry.id async for entry in task.list(PAYLOADS)} - {entry.id for entry in payloads}:
            await self._client.reopen_task(task.id)  # the workflow id has just been used again

    async def _own(self, task: AsyncTask, payloads: list[Entry]) -> list[Entry]:
        """This namespace's payloads. One that has no owner yet gets the tag if a history or a schedule names it."""
        named: set[str] = set()
        if unowned := {entry.state_id for entry in payloads if OWNER_TAG not in entry.tags}:
            named = unowned & (await self._namespace.in_schedules()).state_ids
            if workflow_id := payloads[0].tags[WORKFLOW_TAG]:
                runs = await self._namespace.runs_of(workflow_id)
                for run in [*runs, *await self._relatives(workflow_id, _parent_ids(runs))]:
                    if named != unowned:
                        named |= unowned & (await self._namespace.in_history(run)).state_ids
        for entry in payloads:
            if entry.state_id in named:
                await task.patch(entry.state_id, tags=entry.tags | {OWNER_TAG: self._owner}, etag=entry.etag)
        return [entry for entry in payloads if entry.state_id in named or entry.tags.get(OWNER_TAG) == self._owner]

    async def _unread(self, task: AsyncTask, payloads: list[Entry]) -> list[Entry]:
        """Those of the payloads, oldest first, that nothing can read."""
        old = [entry for entry in payloads if entry.created + self._grace < datetime.now(UTC)]
        if not (workflow_id := payloads[0].tags[WORKFLOW_TAG]):
            # A schedule's memo and headers name no workflow.
            return await self._unread_by_anything((await self._namespace.in_schedules()).left_out(old))

        runs = await self._namespace.runs_of(workflow_id)
        latest = await self._namespace.describe(workflow_id)
        runs += [latest] if latest else []  # the list may be behind
        sighting = await self._sight(task, runs, payloads)
        if not (old := self._older_than(runs, old)) or not (old := await self._without_schedules(workflow_id, old)):
            return []
        relatives = await self._relatives(workflow_id, sighting.parents)
        old = await self._without_histories([*runs, *relatives], old)
        known = {entry.state_id for entry in old if sighting.missed < entry.created <= sighting.covers}
        unknown = await self._unread_by_anything([entry for entry in old if entry.state_id not in known])
        return [entry for entry in old if entry.state_id in known] + unknown

    async def _sight(self, task: AsyncTask, runs: list[WorkflowExecution], payloads: list[Entry]) -> _Sighting:
        """Adds what the workflow id's runs show now to what earlier passes saw."""
        state_id = f"sightings::{self._owner}"
        before = convert(await task.value(state_id, {}), _Sighting)
        if not runs:
            return before
        newest = max(before.covers, payloads[-1].created)
        missed = [entry.created for entry in self._older_than(runs, payloads) if entry.created > before.covers]
        if newest > before.covers and await self._has_nexus_caller(runs, before.covers):
            missed.append(newest)
        sighting = _Sighting(sorted({*before.parents, *_parent_ids(runs)}), newest, max([before.missed, *missed]))
        if sighting != before:
            await task.save(state_id, sighting, ttl=NEVER, create_only=False)
        return sighting

    async def _has_nexus_caller(self, runs: list[WorkflowExecution], since: datetime) -> bool:
        """Whether a run that may have stored a payload since then has a callback, which takes its result elsewhere."""
        for run in {run.run_id: run for run in runs}.values():
            scheduled = "TemporalScheduledById" in run.raw_info.search_attributes.indexed_fields
            if not scheduled and (run.close_time is None or run.close_time + self._grace > since):
                described = await self._namespace.describe(run.id, run.run_id)
                if described is None or described.raw_description.callbacks:
                    return True
        return False

    async def _relatives(self, workflow_id: str, parent_ids: Iterable[str]) -> list[WorkflowExecution]:
        parents = [run for each in parent_ids for run in await self._namespace.runs_of(each)]
        return parents + await self._namespace.children_of(workflow_id)

    async def _without_schedules(self, workflow_id: str, payloads: list[Entry]) -> list[Entry]:
        """Leaves out what a schedule holds or has passed on: its action's input, and its last run's result."""
        schedules = await self._namespace.schedules()
        if workflow_id in map(_action_id, schedules) or await self._namespace.scheduled_runs(workflow_id):
            return []
        # An action keeps its input when its id is changed.
        payloads = (await self._namespace.in_schedules()).left_out(payloads)
        if (action_id := scheduled_as(workflow_id)) is None:
            return payloads
        # Each run is given the last result. So once one has begun without it, the schedule no longer has it.
        if runs := await self._namespace.scheduled_runs(action_id):
            return await self._without_histories(runs, payloads)
        return [] if any(action_id in _recent_action_ids(one) for one in schedules) else payloads

    async def _without_histories(self, runs: list[WorkflowExecution], payloads: list[Entry]) -> list[Entry]:
        """Leaves out what the runs can read.

        A run that began after a payload was stored has it only if it was passed on, and then its history says so. Every
        history is read, since a reset brings back the payloads of a run that is gone.
        """
        payloads = self._older_than(runs, payloads)
        for run in runs:
            if payloads:
                payloads = (await self._namespace.in_history(run)).left_out(payloads)
        return payloads

    def _older_than(self, runs: Iterable[WorkflowExecution], payloads: list[Entry]) -> list[Entry]:
        first = min((run.start_time for run in runs), default=None)
        return [entry for entry in payloads if first is None or entry.created + self._grace < first]

    async def _unread_by_anything(self, payloads: list[Entry]) -> list[Entry]:
        """For payloads whose readers are not known: `_without_histories`, for all that the namespace has."""
        old = []
        for entry in payloads:
            if self._ignore_nexus_callers or LOCAL_TAG in entry.tags:
                if await self._namespace.had_begun(entry.created + self._grace):
                    break
                old.append(entry)
        return (await self._namespace.in_all_histories()).left_out(old) if old else []


def _parent_ids(runs: list[WorkflowExecution]) -> set[str]:
    return {run.parent_id for run in runs if run.parent_id}


def _action_id(described: DescribeScheduleResponse) -> str:
    return described.schedule.action.start_workflow.workflow_id


def _recent_action_ids(described: DescribeScheduleResponse) -> set[str | None]:
    started = (action.start_workflow_result.workflow_id for action in described.info.recent_actions)
    return {_action_id(described), *map(scheduled_as, started)}
