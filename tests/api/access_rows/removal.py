from tests.api.access_rows import route
from tests.support.app import ok


async def dry_run(*_):
    return {"params": {"dryRun": True}}


async def no_task(app, _):
    ok(await app.api.delete("/tasks/job"))
    app.clock.advance(10)
    return {}


ROWS = [
    route("DELETE /tasks/{taskId}", "this task", "unlisted", prepare=dry_run),
    route("POST /purge", "unlisted", isolation="acme"),
    route(
        "POST /tasks/{taskId}/restore",
        "this task",
        "unlisted",
        "orchestrator",
        body={"status": "running"},
        prepare=no_task,
    ),
    route("GET /reach", "this task", "other task", "unlisted", "reader"),
]
