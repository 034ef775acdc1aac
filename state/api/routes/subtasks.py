"""Sub-tasks: making one, listing them, and waiting for them all. Each is then an ordinary task under its own id."""

from __future__ import annotations

from starlette.responses import Response

from state.api import waiting
from state.api.call import Call
from state.api.endpoints import Endpoints
from state.api.rendering import json_response
from state.api.requests.tasks import SubtaskListQuery, SubtaskWaitQuery
from state.api.routes.tasks import page_response, paging_of
from state.api.task_views import subtask_summary, task_view
from state.model.tasks.records import NO_TASK, require_current
from state.service.tasks import listing
from taskstate.protocol import views
from taskstate.protocol.coordination import ATTEMPT
from taskstate.protocol.enums import Permission, SubtaskOutcome
from taskstate.protocol.errors import NotFound, quoted
from taskstate.protocol.keys import SUBTASK, normal_segment, task_namespace

SUBTASKS = "/tasks/{taskId}/subtasks"

routes = Endpoints()


@routes.add(
    "PUT", f"{SUBTASKS}/{{name}}", Permission.TASKS_WRITE, views.TaskFields, statuses=(200, 201), headers=(ATTEMPT,)
)
async def make_subtask(call: Call) -> Response:
    """Make a sub-task, or get the one of that name. Its `taskId` works wherever a task id does."""
    name, actor = call.path["name"], call.caller.actor
    normal_segment(name, "sub-task's name")
    namespace = task_namespace(call.namespace.isolation, call.path["taskId"] + SUBTASK + name)
    task, is_new = await call.services.stores.tasks.make_subtask(namespace, attempt=actor.attempt, bound=actor.bound)
    return json_response(task_view(call, namespace, task), 201 if is_new else 200)


@routes.add("GET", SUBTASKS, Permission.TASKS_READ, views.TaskPage)
async def list_subtasks(call: Call, query: SubtaskListQuery) -> Response:
    """List the sub-tasks directly under a task. Go on until the cursor is null: a page may be short or empty."""
    call.caller.require_task(call.namespace.task_id)  # a token reads its ancestors, but not their other sub-tasks
    stores, paging = call.services.stores, paging_of(call, query.cursor, query.limit)
    wanted = listing.TaskFilter(status=query.status)
    page = await listing.list_subtasks(stores.tasks, call.namespace, wanted, paging, stores.clock.now())
    return page_response(call, page)


@routes.add("GET", "/tasks/{taskId}/subtask-summary", Permission.TASKS_READ, views.SubtaskSummary, headers=(ATTEMPT,))
async def summarize_subtasks(call: Call, query: SubtaskWaitQuery) -> Response:
    """Get how a task's sub-tasks have ended. A wait ends once all have succeeded, or one no longer can."""
    with waiting.waiter(call, query.wait, waiting.own_task(call)) as waiter:
        while True:
            task = await call.services.stores.tasks.current(call.namespace)
            require_current(call.caller.actor.attempt, task.view if task else NO_TASK)
            if task is None or task.removed:
                raise NotFound(f"There is no task {quoted(call.namespace.task_id)}.")
            summary, times_out_at = subtask_summary(task), task.timeout[0] if task.timeout else None
            response = json_response(summary, etag=summary.outcome)
            if summary.outcome is not SubtaskOutcome.PENDING:
                return response
            if not await waiter.look_again(times_out_at):
                return waiting.unchanged(response, waiter)
