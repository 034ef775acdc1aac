"""Against a real dev server. Most tests delete runs in place of waiting for retention, to choose the order."""

import asyncio
import os
import subprocess
import uuid
import zlib
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from unittest.mock import patch

import pytest
from temporalio.api.common.v1 import Callback, Payload, WorkflowExecution, WorkflowType
from temporalio.api.enums.v1 import ArchivalState, EventType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import (
    DeleteWorkflowExecutionRequest,
    PollActivityTaskQueueRequest,
    RegisterNamespaceRequest,
    ResetWorkflowExecutionRequest,
    StartWorkflowExecutionRequest,
)
from temporalio.client import Client, Schedule, ScheduleActionStartWorkflow, ScheduleSpec, ScheduleUpdate
from temporalio.common import RetryPolicy
from temporalio.converter import DataConverter, ExternalStorage, PayloadCodec
from temporalio.service import RPCError, RPCStatusCode
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from taskstate import AsyncStateClient
from taskstate.integrations.temporal import ArchivalEnabled, Reaper, TaskStateDriver
from taskstate.integrations.temporal.driver import describe_namespace
from tests.integrations.services import free_port, running, tool
from tests.integrations.temporal.workflows import Abandoning, Echo, Failing, Filling, Outsourcing, Pipeline, shout
from tests.support.manual import example

LARGE = "x" * 300_000
GRACE = timedelta(seconds=2)
OPTIONS = {"task_queue": "queue", "task_timeout": timedelta(minutes=2)}


@contextmanager
def cluster(folder):
    temporal, port = tool("temporal", "temporal"), free_port()
    settings = [
        'system.namespaceMinRetentionLocal="1s"',
        'history.retentionTimerJitterDuration="1s"',
        'system.namespaceCacheRefreshInterval="200ms"',
        'history.transferProcessorUpdateAckInterval="200ms"',  # deleting a run waits for these
        'history.visibilityProcessorUpdateAckInterval="200ms"',
    ]
    command = [temporal, "server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", port]
    command += [f"--dynamic-config-value={setting}" for setting in settings]
    health = [temporal, "operator", "namespace", "describe", "-n", "default", "--address", f"127.0.0.1:{port}"]
    with running(command, folder / "server.log", lambda: subprocess.run(health, capture_output=True).returncode == 0):
        yield f"127.0.0.1:{port}"


@pytest.fixture(scope="session")
def address(tmp_path_factory):
    with cluster(tmp_path_factory.mktemp("temporal")) as found:
        yield found


async def eventually(probe):
    async with asyncio.timeout(180):
        while not (result := await probe()):
            await asyncio.sleep(0.2)
    return result


def payloads(driver):
    return driver.client.store(driver.store_name).list("payloads::", kind="task")


async def outlast_grace(driver):
    """Returns once the grace period protects none of the payloads."""

    async def all_are_old():
        return all([entry.created + GRACE < datetime.now(UTC) async for entry in payloads(driver)])

    await eventually(all_are_old)


def worker(client):
    workflows = [Abandoning, Echo, Failing, Filling, Outsourcing, Pipeline]
    runner = UnsandboxedWorkflowRunner()
    return Worker(client, task_queue="queue", workflows=workflows, activities=[shout], workflow_runner=runner)


class Namespace:
    """A new namespace, with a worker."""

    def __init__(self, address, retention=timedelta(days=1), *, name=None, identify=True, codec=None):
        self.address, self.retention, self.name = address, retention, name or f"Ns-{uuid.uuid4()}"
        self._identify, self._codec = identify, codec

    async def __aenter__(self):
        self.driver = TaskStateDriver(AsyncStateClient(), store="Strict")
        converter = DataConverter(external_storage=ExternalStorage(drivers=[self.driver]), payload_codec=self._codec)
        self.client = await Client.connect(self.address, namespace=self.name, data_converter=converter)
        request = RegisterNamespaceRequest(
            namespace=self.client.namespace, workflow_execution_retention_period=self.retention
        )
        await self.client.workflow_service.register_namespace(request)
        await eventually(self._usable)
        if self._identify:
            await self.driver.identify(self.client)
        self._worker = await worker(self.client).__aenter__()
        return self

    async def __aexit__(self, *failure):
        await self._worker.__aexit__(*failure)
        await self.driver.client.close()

    async def _usable(self):
        try:
            return await self.client.count_workflows()
        except RPCError:
            return False

    async def runs(self, workflow_id, count):
        async def listed():
            runs = [run async for run in self.client.list_workflows() if run.id.startswith(workflow_id)]
            return len(runs) == count and [sorted(runs, key=lambda run: run.start_time)]

        return (await eventually(listed))[0]

    async def forget(self, *runs):
        for run in runs:
            execution = WorkflowExecution(workflow_id=run.id, run_id=run.run_id)
            request = DeleteWorkflowExecutionRequest(namespace=self.client.namespace, workflow_execution=execution)
            await self.client.workflow_service.delete_workflow_execution(request)

        async def gone():
            listed = {run.run_id async for run in self.client.list_workflows()}
            return not any([run.run_id in listed or await self.has(run.id, run.run_id) for run in runs])

        await eventually(gone)

    async def reset(self, run):
        """Starts a new run from the run's last workflow task, and returns its handle."""
        history = await self.client.get_workflow_handle(run.id, run_id=run.run_id).fetch_history()
        ends = [one for one in history.events if one.event_type == EventType.EVENT_TYPE_WORKFLOW_TASK_COMPLETED]
        request = ResetWorkflowExecutionRequest(
            namespace=self.name,
            workflow_execution=WorkflowExecution(workflow_id=run.id, run_id=run.run_id),
            workflow_task_finish_event_id=ends[-1].event_id,
            request_id=str(uuid.uuid4()),
        )
        response = await self.client.workflow_service.reset_workflow_execution(request)
        return self.client.get_workflow_handle(run.id, run_id=response.run_id)

    async def schedules(self, count):
        async def listed():
            return len([each async for each in await self.client.list_schedules()]) == count

        await eventually(listed)

    async def has(self, workflow_id, run_id=None):
        try:
            return bool(await self.client.get_workflow_handle(workflow_id, run_id=run_id).describe())
        except RPCError as error:
            assert error.status == RPCStatusCode.NOT_FOUND
            return False

    async def reap(self, **options):
        """A pass at a time when the grace period protects nothing. Returns the workflow ids that keep payloads."""
        await outlast_grace(self.driver)
        await Reaper(self.client, self.driver, grace=GRACE, **options).reap()
        return sorted([entry.tags["workflow"] async for entry in payloads(self.driver) if entry.expires_at is None])


async def run_the_manual(address):
    program = {"__name__": "manual"}
    exec(example("guides/temporal.md"), program)
    (client, driver), text = await program["connect"](address), "x" * 5_000_000
    with patch.dict(os.environ, TEMPORAL_ADDRESS=address):
        reaping = asyncio.create_task(program["reap"]())
        async with worker(client):
            result = await client.execute_workflow(Pipeline.run, args=[text, "child"], id="Order", **OPTIONS)
    assert result == text.upper() and not reaping.done()
    reaping.cancel()
    await asyncio.wait([reaping])
    return {"client": client, "driver": driver}


async def test_the_manual_with_5_mb_through_an_activity_a_child_and_continue_as_new(address, taskstate_client, blobs):
    names = await run_the_manual(address)
    space = Namespace(address)
    space.client, reaper = names["client"], Reaper(names["client"], names["driver"], grace=GRACE)
    await reaper.reap()
    assert len(blobs.files()) >= 6
    await space.forget(*await space.runs("", 3))
    await outlast_grace(names["driver"])
    await reaper.reap()
    assert taskstate_client.get_task(names["driver"].task_id("default", "Order")).status == "succeeded"
    blobs.assert_gone()
    await names["driver"].client.close()


async def test_the_manual_in_the_rehearsal(address, rehearsal):
    names = await run_the_manual(address)
    space = Namespace(address)
    space.client, space.driver = names["client"], names["driver"]
    assert set(await space.reap()) >= {"Order", "child"}
    await space.forget(*await space.runs("", 3))
    assert await space.reap() == []
    await space.driver.client.close()


async def test_a_result_is_readable_until_retention_ends(address, taskstate_client, blobs):
    async with Namespace(address, retention=timedelta(seconds=10)) as space:
        workflow_id = 'It\'s \\ "odd"::%_ ' + "é" * 300
        handle = await space.client.start_workflow(Echo.run, LARGE, id=workflow_id, **OPTIONS)
        await handle.result()

        async def retention_has_ended():
            kept = await space.reap()
            if not await space.has(workflow_id):
                return True
            assert kept == [workflow_id] * 2
            return False

        await eventually(retention_has_ended)
        await space.runs("", 0)
        assert await space.reap() == []
        blobs.assert_gone()

        assert await space.client.execute_workflow(Echo.run, LARGE, id=workflow_id, **OPTIONS) == LARGE


async def test_a_parent_keeps_the_result_of_a_child_that_is_gone(address, taskstate_client, blobs):
    async with Namespace(address) as space:
        parent = await space.client.start_workflow(Pipeline.run, args=[LARGE, "child"], id="Parent's \\", **OPTIONS)
        await parent.result()
        children, before = await space.runs("child", 2), await space.reap()
        await space.forget(*children)
        assert await space.reap() == before
        assert "child" in before

        await space.forget(*await space.runs("Parent", 1))
        assert await space.reap() == []
        blobs.assert_gone()


async def test_a_child_keeps_its_result_under_a_parent_that_is_gone(address, taskstate_client, blobs):
    async with Namespace(address) as space:
        await space.client.execute_workflow(Abandoning.run, args=[len(LARGE), "child"], id='"Parent"', **OPTIONS)
        child = space.client.get_workflow_handle("child")
        await child.signal(Echo.release)
        await child.result()
        children, before = await space.runs("child", 1), await space.reap()
        await space.forget(*await space.runs('"Parent"', 1))
        assert await space.reap() == before == ['"Parent"', "child"]
        assert await child.result() == LARGE

        await space.forget(*children)
        assert await space.reap() == []
        blobs.assert_gone()


async def test_an_id_that_stays_in_use_keeps_only_what_was_passed_on(address, taskstate_client, blobs):
    async with Namespace(address) as space:
        retry = RetryPolicy(initial_interval=timedelta(milliseconds=1))
        handle = await space.client.start_workflow(Failing.run, LARGE, id="w", retry_policy=retry, **OPTIONS)
        await handle.result()
        first, second = await space.runs("w", 2)
        assert (await space.reap()).count("w") == 4  # the input, the activity's input and result, and the result
        await space.forget(first)
        assert await space.reap() == ["w", "w"]
        started = (await space.client.get_workflow_handle("w").fetch_history()).events[0]
        assert await space.client.data_converter.decode_wrapper(
            started.workflow_execution_started_event_attributes.input
        )

        await space.forget(second)
        assert await space.reap() == []
        blobs.assert_gone()


async def test_a_schedule_keeps_its_input(address, taskstate_client, blobs):
    async with Namespace(address) as space:
        action = ScheduleActionStartWorkflow(Echo.run, LARGE, id="nightly", **OPTIONS)
        schedule = await space.client.create_schedule("s", Schedule(action, ScheduleSpec()))

        async def listed():
            return [each async for each in await space.client.list_schedules()]

        await eventually(listed)
        assert await space.reap() == ["nightly"]
        await schedule.trigger()
        [run] = await space.runs("nightly-", 1)
        assert await space.client.get_workflow_handle(run.id).result() == LARGE
        await schedule.delete()
        assert await space.reap() == ["nightly", run.id]

        await space.forget(run)

        async def emptied():
            return await space.reap() == []

        await eventually(emptied)
        blobs.assert_gone()


async def test_a_schedule_keeps_its_last_result_and_its_input_under_another_id(address, taskstate_client, blobs):
    def rename(now):
        now.description.schedule.action.id = "report"
        return ScheduleUpdate(now.description.schedule)

    async def run_once():
        await schedule.trigger()
        [run] = await space.runs("report-", 1)
        assert await asyncio.wait_for(space.client.get_workflow_handle(run.id).result(), 120) == LARGE
        return run

    async def listed():
        return [each async for each in await space.client.list_schedules()]

    async def keeps_only(*workflow_ids):
        return await space.reap() == sorted(workflow_ids)

    async with Namespace(address) as space:
        action = ScheduleActionStartWorkflow(Echo.run, LARGE, id="old", **OPTIONS)
        schedule = await space.client.create_schedule("s", Schedule(action, ScheduleSpec()))
        await eventually(listed)
        await schedule.update(rename)
        first = await run_once()
        assert await keeps_only("old", first.id)
        await space.forget(first)
        assert await keeps_only("old", first.id)
        second = await run_once()
        assert await keeps_only("old", first.id, second.id)
        await space.forget(second)
        third = await run_once()
        assert await keeps_only("old", second.id, third.id)

        await schedule.delete()
        await space.forget(third)
        await eventually(keeps_only)
        blobs.assert_gone()


async def test_a_new_run_of_an_id_does_not_vouch_for_one_that_no_pass_saw(address, taskstate_client):
    async with Namespace(address) as space:
        await space.client.start_workflow(Echo.run, args=["", 0, True], id="older", **OPTIONS)
        await space.client.execute_workflow(Echo.run, LARGE, id="w", **OPTIONS)
        older = await space.runs("older", 1)
        await space.forget(*await space.runs("w", 1))
        await outlast_grace(space.driver)
        await space.client.execute_workflow(Echo.run, "small", id="w", **OPTIONS)
        assert await space.reap(ignore_nexus_callers=True) == ["w", "w"]
        await space.forget(*older)
        assert await space.reap() == ["w"]  # the result, which a caller in another namespace may have
        assert await space.reap(ignore_nexus_callers=True) == []


async def test_a_workflow_that_no_pass_saw_waits_for_all_that_began_before_it(address, taskstate_client, blobs):
    async with Namespace(address) as space:
        await space.client.start_workflow(Echo.run, args=["", 0, True], id="older", **OPTIONS)
        await space.client.execute_workflow(Echo.run, LARGE, id="unseen", **OPTIONS)
        older = await space.runs("older", 1)
        await space.forget(*await space.runs("unseen", 1))
        assert await space.reap(ignore_nexus_callers=True) == ["unseen", "unseen"]
        await space.forget(*older)
        assert await space.reap() == ["unseen"]
        assert await space.reap(ignore_nexus_callers=True) == []
        blobs.assert_gone()


async def test_using_an_id_again_cancels_its_cleanup(address, taskstate_client):
    async with Namespace(address) as space:
        task_id = space.driver.task_id(space.client.namespace, "w")
        taskstate_client.complete_task(task_id, cleanup_after=999)
        await space.client.execute_workflow(Echo.run, LARGE, id="w", **OPTIONS)
        assert taskstate_client.get_task(task_id).cleanup.deadline is None


@pytest.fixture(scope="session")
def other_address(tmp_path_factory):
    with cluster(tmp_path_factory.mktemp("other")) as found:
        yield found


@pytest.mark.parametrize("identify", [True, False], ids=["identified", "as earlier versions stored them"])
async def test_two_clusters_delete_only_their_own(address, other_address, taskstate_client, blobs, identify):
    async with (
        Namespace(address, identify=identify) as one,
        Namespace(other_address, name=one.name, identify=identify) as other,
    ):
        await one.client.execute_workflow(Echo.run, LARGE, id="both", **OPTIONS)
        for workflow_id in ("both", "theirs"):
            await other.client.execute_workflow(Echo.run, LARGE, id=workflow_id, **OPTIONS)
        ours, theirs = await one.runs("", 1), await other.runs("", 2)
        assert len(await one.reap()) == 6
        await one.forget(*ours)
        assert await one.reap(ignore_nexus_callers=True) == ["both", "both", "theirs", "theirs"]
        for run in theirs:
            assert await other.client.get_workflow_handle(run.id).result() == LARGE

        assert len(await other.reap()) == 4
        await other.forget(*theirs)
        assert await other.reap() == []
        blobs.assert_gone()
        await one.driver.identify(one.client)
        with pytest.raises(ValueError, match="one for each cluster"):
            await one.driver.identify(other.client)


async def test_a_reset_run_keeps_a_result_that_was_sent_by_task_token(address, taskstate_client):
    async with Namespace(address) as space:
        handle = await space.client.start_workflow(Outsourcing.run, id="w", **OPTIONS)
        poll = PollActivityTaskQueueRequest(namespace=space.name, task_queue=TaskQueue(name="outside"))
        token = (await space.client.workflow_service.poll_activity_task_queue(poll)).task_token
        await space.client.get_async_activity_handle(task_token=token).complete(LARGE)
        await handle.result()
        [first] = await space.runs("w", 1)
        await outlast_grace(space.driver)
        again = await space.reset(first)
        assert await again.result() == len(LARGE)
        [_, second] = await space.runs("w", 2)
        await space.forget(first)
        assert await space.reap(ignore_nexus_callers=True) == [""]

        await space.forget(second)
        assert await space.reap() == [""]
        assert await space.reap(ignore_nexus_callers=True) == []


async def test_a_reset_run_keeps_the_last_result_that_its_schedule_gave_it(address, taskstate_client):
    async def run_once(size, count):
        def resize(now):
            now.description.schedule.action.args = [size]
            return ScheduleUpdate(now.description.schedule)

        await schedule.update(resize)
        await schedule.trigger()
        run = (await space.runs("report-", count))[-1]
        await space.client.get_workflow_handle(run.id).result()
        await space.reap()
        return run

    async with Namespace(address) as space:
        action = ScheduleActionStartWorkflow(Filling.run, 0, id="report", **OPTIONS)
        schedule = await space.client.create_schedule("s", Schedule(action, ScheduleSpec()))
        first = await run_once(len(LARGE), 1)
        second = await run_once(0, 2)
        await asyncio.sleep(1)  # a scheduled run's id has whole seconds
        await run_once(0, 3)
        await (await space.reset(second)).result()
        reset = (await space.runs("report-", 4))[-1]
        await space.forget(first, second)
        assert await space.reap() == [first.id]
        await space.forget(reset)
        assert await space.reap() == []


class Compressing(PayloadCodec):
    """Makes references unreadable, and leaves large payloads large."""

    async def encode(self, payloads):
        return [Payload(metadata={"encoding": b"zlib"}, data=self._packed(one.SerializeToString())) for one in payloads]

    async def decode(self, payloads):
        return [
            Payload.FromString(zlib.decompress(one.data)) if one.metadata["encoding"] == b"zlib" else one
            for one in payloads
        ]

    @staticmethod
    def _packed(content):
        return zlib.compress(content, 0 if len(content) > len(LARGE) else 9)


@pytest.mark.parametrize("hidden", [False, True], ids=["plain references", "encoded references"])
async def test_a_schedule_under_a_codec_keeps_its_input_for_its_runs(address, taskstate_client, monkeypatch, hidden):
    def rename(now):
        now.description.schedule.action.id = "report"
        return ScheduleUpdate(now.description.schedule)

    monkeypatch.setattr("temporalio.converter._extstore._ENCODE_STORAGE_REFERENCES", hidden)  # a later SDK's default
    async with Namespace(address, codec=Compressing()) as space:
        action = ScheduleActionStartWorkflow(Echo.run, args=[LARGE, 0, True], id="old", **OPTIONS)
        schedule = await space.client.create_schedule("s", Schedule(action, ScheduleSpec()))
        await schedule.update(rename)
        await space.schedules(1)
        assert await space.reap() == ["old"]

        await schedule.trigger()
        [run] = await space.runs("report-", 1)
        await schedule.delete()
        await space.schedules(0)
        assert await space.reap() == ["old"]
        await space.forget(run)
        assert await space.reap() == []


@pytest.mark.parametrize("state", [ArchivalState.ARCHIVAL_STATE_ENABLED, ArchivalState.ARCHIVAL_STATE_DISABLED])
async def test_an_archive_stops_the_reaper_unless_it_is_told(address, taskstate_client, monkeypatch, state):
    async def with_archive(temporal):
        """The dev server cannot archive."""
        described = await describe_namespace(temporal)
        described.config.history_archival_state, described.config.history_archival_uri = state, "file:///archive"
        return described

    async with Namespace(address) as space:
        await space.client.execute_workflow(Echo.run, LARGE, id="w", **OPTIONS)
        runs = await space.runs("w", 1)
        await space.reap()
        await space.forget(*runs)
        monkeypatch.setattr("taskstate.integrations.temporal.reaper.describe_namespace", with_archive)
        with pytest.raises(ArchivalEnabled, match="ignore_archives"):
            await Reaper(space.client, space.driver, grace=GRACE).run()
        assert len([entry async for entry in payloads(space.driver) if entry.expires_at is None]) == 2
        assert await space.reap(ignore_archives=True) == []


async def test_a_result_that_a_callback_took_elsewhere_stays(address, taskstate_client):
    async with Namespace(address) as space:
        request = StartWorkflowExecutionRequest(
            namespace=space.name,
            workflow_id="w",
            workflow_type=WorkflowType(name="Filling"),
            task_queue=TaskQueue(name="queue"),
            input=await space.client.data_converter.encode_wrapper([len(LARGE)]),
            request_id=str(uuid.uuid4()),
            completion_callbacks=[Callback(nexus=Callback.Nexus(url="temporal://system"))],
        )
        await space.client.workflow_service.start_workflow_execution(request)
        await space.client.get_workflow_handle("w").result()
        await space.client.execute_workflow(Filling.run, 0, id="w", **OPTIONS)
        runs = await space.runs("w", 2)
        assert await space.reap() == ["w"]
        await space.forget(*runs)
        assert await space.reap() == ["w"]
        assert await space.reap(ignore_nexus_callers=True) == []
