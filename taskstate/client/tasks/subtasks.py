"""Listing a task's sub-tasks, and waiting for them."""

from __future__ import annotations

from collections.abc import AsyncIterator

from taskstate.client.arguments import StatusName
from taskstate.client.entries.handle import task_path
from taskstate.client.entries.waiting import LONG_POLL_SECONDS, Deadline, Followed, Timeout
from taskstate.client.http.session import Session
from taskstate.client.results import TaskInfo, TaskPage
from taskstate.client.tasks.failures import SubtaskFailed
from taskstate.protocol import limits, views
from taskstate.protocol.enums import Status, SubtaskOutcome
from taskstate.protocol.errors import NotFound, TaskClosed, quoted


def listed(session: Session, task_id: str, status: StatusName | None) -> AsyncIterator[TaskInfo]:
    return session.pages(TaskPage, f"{task_path(task_id)}/subtasks", {"status": status, "limit": limits.PAGE_ENTRIES})


async def wait(session: Session, task_id: str, timeout: Timeout) -> None:  # noqa: ASYNC109 - as in `waiting`
    deadline = Deadline(timeout, f"the sub-tasks of {quoted(task_id)}")
    summary = Followed(session, deadline, views.SubtaskSummary, f"{task_path(task_id)}/subtask-summary")
    while True:
        await summary.wait(LONG_POLL_SECONDS)
        if summary.absent:
            raise NotFound(f"There is no task {quoted(task_id)}.")
        if summary.state is None or summary.state.outcome is SubtaskOutcome.PENDING:
            continue
        if summary.state.outcome is SubtaskOutcome.SUCCEEDED:
            return
        status = Status(summary.state.outcome.value)
        async for subtask in listed(session, task_id, status):
            if subtask.final or status is Status.CANCELED:
                raise SubtaskFailed(subtask)
        # That sub-task may have been reopened meanwhile, or removed after the task had closed.
        if (await session.fetch(TaskInfo, "GET", task_path(task_id))).cleanup.status in ("running", "done"):
            raise TaskClosed(f"The task {quoted(task_id)} was cleaned up before its sub-tasks had succeeded.")
