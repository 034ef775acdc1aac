"""Against a real dev server. Most tests delete runs in place of waiting for retention, to choose the order."""

import ast
import asyncio
import subprocess
import uuid
from datetime import UTC, datetime, timedelta

import pytest
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import DeleteWorkflowExecutionRequest, RegisterNamespaceRequest
from temporalio.client import Client, Schedule, ScheduleActionStartWorkflow, ScheduleSpec, ScheduleUpdate
from temporalio.common import RetryPolicy
from temporalio.converter import DataConverter, ExternalStorage
from temporalio.service import RPCError, RPCStatusCode
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from taskstate import AsyncStateClient
from taskstate.integrations.temporal import Reaper, TaskStateDriver
from tests.integrations.services import free_port, running, tool
from tests.integrations.temporal.workflows import Abandoning, Echo, Failing, Pipeline, shout
from tests.support.manual import example

LARGE = "x" * 300_000
GRACE = timedelta(seconds=2)
OPTIONS = {"task_queue": "queue", "task_timeout": timedelta(minutes=2)}


@pytest.fixture(scope="session")
def address(tmp_path_factory):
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
    log = tmp_path_factory.mktemp("temporal") / "server.log"
    with running(command, log, lambda: subprocess.run(health, capture_output=True).returncode == 0):
        yield f"127.0.0.1:{port}"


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
    workflows = [Abandoning, Echo, Failing, Pipeline]
    runner = UnsandboxedWorkflowRunner()
    return Worker(client, task_queue="queue", workflows=workflows, activities=[shout], workflow_runner=runner)


class Namespace:
    """A new namespace, with a worker."""

    def __init__(self, address, retention=timedelta(days=1)):
        self.address, self.retention = address, retention

    async def __aenter__(self):
        self.driver = TaskStateDriver(AsyncStateClient(), store="Strict")
        converter = DataConverter(external_storage=ExternalStorage(drivers=[self.driver]))
        self.client = await Client.connect(self.address, namespace=f"Ns-{uuid.uuid4()}", data_converter=converter)
        request = RegisterNamespaceRequest(
            namespace=self.client.namespace, workflow_execution_retention_period=self.retention
        )
        await self.client.workflow_service.register_namespace(request)
        await eventually(self._usable)
        self.reaper = Reaper(self.client, self.driver, grace=GRACE)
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

    async def has(self, workflow_id, run_id=None):
        try:
            return bool(await self.client.get_workflow_handle(workflow_id, run_id=run_id).describe())
        except RPCError as error:
            assert error.status == RPCStatusCode.NOT_FOUND
            return False

    async def reap(self):
        """A pass at a time when the grace period protects nothing. Returns the workflow ids that keep payloads."""
        await outlast_grace(self.driver)
        await self.reaper.reap()
        return sorted([entry.tags["workflow"] async for entry in payloads(self.driver) if entry.expires_at is None])


async def test_the_manual_with_5_mb_through_an_activity_a_child_and_continue_as_new(address, taskstate_client, blobs):
    names = {"address": address, "asyncio": asyncio}
    await eval(compile(example("Temporal"), "manual", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names)
    client, text = names["client"], "x" * 5_000_000
    async with worker(client):
        assert await client.execute_workflow(Pipeline.run, args=[text, "child"], id="Order", **OPTIONS) == text.upper()
    assert not names["reaping"].done()
    names["reaping"].cancel()

    space = Namespace(address)
    space.client, reaper = client, Reaper(client, names["driver"], grace=GRACE)
    await reaper.reap()
    assert len(blobs.files()) >= 6
    await space.forget(*await space.runs("", 3))
    await outlast_grace(names["driver"])
    await reaper.reap()
    assert taskstate_client.get_task(names["driver"].task_id("default", "Order")).status == "succeeded"
    blobs.assert_gone()
    await names["driver"].client.close()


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
        assert await space.reap() == ["w", "w"]
        await space.forget(*older)
        assert await space.reap() == []


async def test_a_workflow_that_no_pass_saw_waits_for_all_that_began_before_it(address, taskstate_client, blobs):
    async with Namespace(address) as space:
        await space.client.start_workflow(Echo.run, args=["", 0, True], id="older", **OPTIONS)
        await space.client.execute_workflow(Echo.run, LARGE, id="unseen", **OPTIONS)
        older = await space.runs("older", 1)
        await space.forget(*await space.runs("unseen", 1))
        assert await space.reap() == ["unseen", "unseen"]
        await space.forget(*older)
        assert await space.reap() == []
        blobs.assert_gone()


async def test_using_an_id_again_cancels_its_cleanup(address, taskstate_client):
    async with Namespace(address) as space:
        task_id = space.driver.task_id(space.client.namespace, "w")
        taskstate_client.complete_task(task_id, cleanup_after=999)
        await space.client.execute_workflow(Echo.run, LARGE, id="w", **OPTIONS)
        assert taskstate_client.get_task(task_id).cleanup.deadline is None
