"""Tasks: reporting a status, and watching the cleanup."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial

from starlette.responses import Response

from state.api import inputs, waiting
from state.api.audit import of_namespace
from state.api.call import Call
from state.api.endpoints import REPEATABLE, Endpoints
from state.api.rendering import json_response
from state.api.requests.tasks import AttemptBody, HeartbeatBody, RestoreBody, TaskBody, TaskListQuery
from state.api.requests.waiting import WaitQuery
from state.api.task_views import task_view
from state.model import times
from state.model.tasks.attempts import Beginning, Heartbeat
from state.model.tasks.records import Report
from state.model.writes.callers import IdempotencyKey
from state.service.paging import from_cursor, to_cursor
from state.service.tasks import listing
from taskstate.protocol import views
from taskstate.protocol.coordination import ATTEMPT
from taskstate.protocol.enums import Permission, Status
from taskstate.protocol.errors import Forbidden, InvalidRequest, NotFound, quoted
from taskstate.protocol.keys import ANY_ISOLATION, Namespace, normal_prefixes

routes = Endpoints()


@routes.add("PUT", "/tasks/{taskId}", Permission.TASKS_WRITE, views.TaskFields, headers=(ATTEMPT, *REPEATABLE))
async def report_task(call: Call, body: TaskBody) -> Response:
    """Report a task's status. Completing it sets the deadline at which its state goes.

    The same completion again does not move the deadline, but one with another delay does. Reporting `running` keeps the
    state before the deadline, and starts the task afresh after it. A task remembers the Idempotency-Keys of its last 16
    requests for ten minutes, of its last 100 completions that named no attempt for 24 hours, and of its latest request
    until the next. A repeat gets the task as it now is.
    """
    if body.failure is not None and body.status not in (Status.FAILED, Status.CANCELED):
        raise InvalidRequest(f"A reason for the failure goes with the status failed or canceled, not {body.status}.")
    if not body.retry and body.status is not Status.FAILED:
        raise InvalidRequest(f"Ruling out a retry goes with the status failed, not {body.status}.")
    report = Report(
        body.status,
        body.cleanup_state_after_seconds,
        body.reopen,
        body.failure,
        body.fail_stale_after_seconds,
        body.retry,
    )
    tasks, actor = call.services.stores.tasks, call.caller.actor
    if body.status is Status.CANCELED:
        call.audit.intend("cancel_task", **of_namespace(call.namespace))
    task = await tasks.report(
        call.namespace,
        report,
        attempt=actor.attempt,
        bound=actor.bound,
        if_version=body.if_version,
        request_id=_request_id(call),
        on_reopen=_auditing_reopen(call),
    )
    return json_response(task_view(call, call.namespace, task))


@routes.add(
    "POST",
    "/tasks/{taskId}/attempts",
    Permission.TASKS_WRITE,
    views.TaskFields,
    statuses=(201,),
    headers=REPEATABLE,
)
async def begin_attempt(call: Call, body: AttemptBody) -> Response:
    """Begin an attempt, which supersedes any earlier one. Name it in X-Attempt from then on, and send heartbeats."""
    if call.caller.actor.bound:
        raise Forbidden("The token is bound to an attempt, and cannot begin another.")
    report = Report(Status.RUNNING, body.cleanup_state_after_seconds, body.reopen, None, body.fail_stale_after_seconds)
    beginning = Beginning(
        report,
        lease=round(body.lease * times.SECOND),
        worker=body.worker,
        take_over=body.take_over,
        max_attempts=body.max_attempts,
        time_limit=times.duration(body.time_limit),
        stall_after=times.duration(body.stall_after),
    )
    task = await call.services.stores.tasks.begin_attempt(
        call.namespace, beginning, _request_id(call), _auditing_reopen(call)
    )
    return json_response(task_view(call, call.namespace, task), 201)


@routes.add("POST", "/tasks/{taskId}/heartbeat", Permission.TASKS_WRITE, views.TaskFields, headers=(ATTEMPT,))
async def send_heartbeat(call: Call, body: HeartbeatBody) -> Response:
    """Renew an attempt's lease, and say how far it is. A 409 tells it to stop."""
    if not (attempt := call.caller.actor.attempt):
        raise InvalidRequest(
            f"A heartbeat or progress needs an attempt. Send it inside `running()`, or with {ATTEMPT}."
        )
    task = await call.services.stores.tasks.heartbeat(call.namespace, Heartbeat(attempt, body.progress, body.message))
    return json_response(task_view(call, call.namespace, task))


@routes.add(
    "POST",
    "/tasks/{taskId}/restore",
    Permission.TASKS_WRITE,
    views.TaskFields,
    statuses=(201,),
    headers=REPEATABLE,
)
async def restore_task(call: Call, body: RestoreBody) -> Response:
    """Create a task as it was on another server, with its deadline. One that exists is left alone, with a 412."""
    if call.caller.actor.bound:
        raise Forbidden("The token is bound to an attempt, and cannot restore its task.")
    stores = call.services.stores
    await stores.migrations.require_complete()
    task = await stores.tasks.restore(call.namespace, body, _request_id(call))
    return json_response(task_view(call, call.namespace, task), 201)


@routes.add("GET", "/tasks/{taskId}", Permission.TASKS_READ, views.TaskFields, statuses=(200, 304))
async def get_task(call: Call, query: WaitQuery) -> Response:
    """Get a task's status, and how far its cleanup is."""
    stores, namespace = call.services.stores, call.namespace

    async def read() -> views.TaskFields:
        task = await stores.find_task(namespace)
        if task is None:
            document = await stores.tasks.reports.documents.read(namespace.document_id)
            refusal = document.fields.get("seenError", "") if document else ""
            raise NotFound(f"There is no task {quoted(namespace.task_id)}. {refusal}".strip())
        return task_view(call, namespace, task)

    return await waiting.task(call, query.wait, read)


@routes.add("GET", "/tasks", Permission.TASKS_READ, views.TaskPage)
async def list_tasks(call: Call, query: TaskListQuery) -> Response:
    """List tasks by id. Go on until the cursor is null: a page may be short or empty.

    With `newestFirst` or `completedAfter`, it lists completed tasks by the time of their completion.
    """
    call.caller.require_task(None)
    tenant = None if query.all_tenants else Namespace(call.caller.isolation(call.isolation_header))
    if query.all_tenants:
        _require_all_tenants(call)
    wanted = listing.TaskFilter(
        status=query.status,
        cleanup=query.cleanup,
        modified_before=inputs.moment(query.modified_before, "modifiedBefore"),
        stale=query.stale,
        overdue=query.overdue,
        idle=None if query.idle is None else round(query.idle * times.SECOND),
        prefixes=normal_prefixes(query.prefix),
    )
    paging = paging_of(call, query.cursor, query.limit)
    completed_after = inputs.moment(query.completed_after, "completedAfter")
    list_page = listing.list_tasks
    if query.newest_first or completed_after is not None:
        if query.status is not None and not query.status.completed:
            raise InvalidRequest(f"newestFirst and completedAfter list completed tasks, and none is {query.status}.")
        list_page = partial(listing.list_completions, newest_first=query.newest_first, completed_after=completed_after)
    stores = call.services.stores
    await stores.migrations.require_complete()
    return page_response(call, await list_page(stores.tasks, tenant, wanted, paging, stores.clock.now()))


def paging_of(call: Call, cursor: str | None, limit: int) -> listing.Paging:
    return listing.Paging(from_cursor(cursor), limit, call.services.memory.response_limit)


def page_response(call: Call, page: listing.Page) -> Response:
    tasks, last = page
    return json_response(views.TaskPage([task_view(call, *task) for task in tasks], last and to_cursor(last)))


def _require_all_tenants(call: Call) -> None:
    if call.caller.grant.isolation != ANY_ISOLATION or not call.caller.grant.has(Permission.ALL):
        raise Forbidden("Listing every tenant's tasks needs a token with the scope * and the isolation key *.")
    if call.isolation_header is not None:
        raise InvalidRequest("allTenants and X-Isolation-Key do not go together.")


def _auditing_reopen(call: Call) -> Callable[[], object]:
    """Returns a function that notes the reopening once, however often a commit is decided again."""
    return cache(partial(call.audit.intend, "reopen_task", **of_namespace(call.namespace)))


def _request_id(call: Call) -> str | None:
    write_name = call.caller.actor.write_name
    return write_name.key + write_name.fingerprint if isinstance(write_name, IdempotencyKey) else None
