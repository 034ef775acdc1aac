from tests.api.access_rows import in_namespaces, route
from tests.support.app import ok

REPORTERS = ("this task", "unlisted", "orchestrator")


async def attempt(app, _):
    task = ok(await app.api.post("/tasks/job/attempts", json={"takeOver": True}))
    return {"headers": {"x-attempt": str(task["attempt"])}}


async def lock(app, namespace):
    ok(await app.api.put(f"{namespace}/locks/a", json={"holder": "h"}))
    return {}


async def held_lock(app, namespace):
    return {
        "json": {"holder": "h", "fence": ok(await app.api.put(f"{namespace}/locks/a", json={"holder": "h"}))["fence"]}
    }


ROWS = [
    route("PUT /tasks/{taskId}", *REPORTERS, body={"status": "running"}),
    route("POST /tasks/{taskId}/attempts", *REPORTERS, body={"takeOver": True}),
    route("POST /tasks/{taskId}/heartbeat", *REPORTERS, body={}, prepare=attempt),
    route("GET /tasks/{taskId}", "this task", "unlisted", "watcher"),
    route("PUT /tasks/{taskId}/subtasks/{name}", *REPORTERS),
    route("GET /tasks/{taskId}/subtasks", "this task", "unlisted", "watcher"),
    route("GET /tasks/{taskId}/subtask-summary", "this task", "unlisted", "watcher"),
    route("GET /tasks", "unlisted", "watcher"),
    in_namespaces("PUT /locks/{id}", "writer", body={"holder": "h"}),
    in_namespaces("POST /locks/{id}/renew", "writer", prepare=held_lock),
    in_namespaces("POST /locks/{id}/release", "writer", prepare=held_lock),
    in_namespaces("DELETE /locks/{id}", "orchestrator", own_task=False, prepare=lock),
    in_namespaces("GET /locks/{id}", "reader", prepare=lock),
    in_namespaces("GET /locks", "reader", prepare=lock),
]
