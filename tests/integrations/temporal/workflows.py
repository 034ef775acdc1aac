from datetime import timedelta

from temporalio import activity, workflow
from temporalio.exceptions import ApplicationError

SLOW = timedelta(minutes=10)


@activity.defn
async def shout(text: str) -> str:
    activity.heartbeat(text)
    return text.upper()


@workflow.defn
class Echo:
    """Continues as new so many times, and then waits if it is told to."""

    def __init__(self):
        self.released = False

    @workflow.run
    async def run(self, text: str, rounds: int = 0, wait: bool = False) -> str:
        if rounds:
            workflow.continue_as_new(args=[text, rounds - 1, wait])
        await workflow.wait_condition(lambda: self.released or not wait)
        return text

    @workflow.signal
    def release(self):
        self.released = True


@workflow.defn
class Pipeline:
    @workflow.run
    async def run(self, text: str, child_id: str) -> str:
        text = await workflow.execute_activity(shout, text, start_to_close_timeout=SLOW)
        return await workflow.execute_child_workflow(Echo.run, args=[text, 1], id=child_id)


@workflow.defn
class Abandoning:
    @workflow.run
    async def run(self, size: int, child_id: str) -> None:
        policy = workflow.ParentClosePolicy.ABANDON
        await workflow.start_child_workflow(
            Echo.run, args=["x" * size, 0, True], id=child_id, parent_close_policy=policy
        )


@workflow.defn
class Failing:
    """The server starts its retry with the first run's input."""

    @workflow.run
    async def run(self, text: str) -> str:
        if workflow.info().attempt == 1:
            await workflow.execute_activity(shout, text, start_to_close_timeout=SLOW)
            await workflow.sleep(3)
            raise ApplicationError("again")
        return text


@workflow.defn
class Filling:
    @workflow.run
    async def run(self, size: int) -> str:
        return "x" * size


@workflow.defn
class Outsourcing:
    """No worker has its activity, so a test can complete that by task token."""

    @workflow.run
    async def run(self) -> int:
        return len(await workflow.execute_activity("outside", task_queue="outside", start_to_close_timeout=SLOW))
