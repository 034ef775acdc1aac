"""Routes that answer in pages or steps, followed to their end."""

from taskstate.protocol.keys import as_typed
from tests.support.app import ok


async def remove(api, method="DELETE", path="/tasks/job", **query):
    """Returns the tasks and the entries of all the steps."""
    tasks, entries, cursor = 0, 0, ""
    while cursor is not None:
        step = ok(await api.request(method, path, params={**query, "cursor": cursor}))
        tasks, entries, cursor = tasks + step["tasks"], entries + step["entries"], step["cursor"]
    return tasks, entries


async def task_keys(api, **query):
    found, cursor = [], ""
    while cursor is not None:
        page = ok(await api.get("/tasks", params={**query, "cursor": cursor}))
        found, cursor = found + [task["id"] for task in page["items"]], page["cursor"]
    return found


async def listed_tenants(app, **query):
    api, found, cursor = app.caller(isolation="*"), [], ""
    while cursor is not None:
        page = ok(await api.get("/tenants", params={**query, "cursor": cursor}))
        found, cursor = found + page["items"], page["cursor"]
    return [(as_typed(tenant["isolationKey"], [tenant["spelling"]]), tenant["claimed"]) for tenant in found]
