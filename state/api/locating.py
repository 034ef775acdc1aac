"""From a request's path to what it names."""

from __future__ import annotations

from state.api.call import Call
from taskstate.protocol.keys import Namespace, from_path, parse_key, task_namespace


async def locate(call: Call) -> None:
    """Turns the path into a namespace, a key and a store, each only if the caller may reach it."""
    caller, path, header = call.caller, call.path, call.isolation_header
    for name, text in path.items():
        path[name] = from_path(text)
    if "fullKey" in path:
        call.key = parse_key(path["fullKey"])
        call.namespace = call.key.namespace
        caller.require_reach(call.namespace, header)
    elif "taskId" in path or "store" in path:
        isolation = caller.isolation(header)
        call.namespace = task_namespace(isolation, path["taskId"]) if "taskId" in path else Namespace(isolation)
        caller.require_task(call.namespace.task_id)
    else:
        caller.picked_isolation(header)
    if "store" in path:
        config = call.services.stores.config(path["store"])
        caller.require_store(config)
        if "id" in path:
            call.key = call.namespace.key(path["id"])
        call.store = await call.services.stores.open(config)
