"""From a request's path to what it names."""

from __future__ import annotations

from state.api.auth.access import READING
from state.api.call import Call
from state.api.endpoints import Endpoint
from taskstate.protocol.keys import Namespace, from_path, parse_key, task_namespace


async def locate(call: Call, endpoint: Endpoint) -> None:
    """Turns the path into a namespace, a key and a store, each only if the caller may reach it."""
    caller, path, header = call.caller, call.path, call.isolation_header
    for name, text in path.items():
        path[name] = from_path(text)
    if "fullKey" in path:
        call.key = parse_key(path["fullKey"])
        call.namespace = call.key.namespace
        caller.require_tenant(call.namespace, header)
    elif "taskId" in path or "store" in path:
        isolation = caller.isolation(header)
        call.namespace = task_namespace(isolation, path["taskId"]) if "taskId" in path else Namespace(isolation)
        if "id" in path:
            call.key = call.namespace.key(path["id"])
    else:
        caller.picked_isolation(header)
        return
    if caller.grant.task not in (None, call.namespace.task_id):
        _admit_outside_its_task(call, endpoint)
    if "store" in path:
        config = call.services.stores.config(path["store"])
        caller.require_store(config)
        call.store = await call.services.stores.open(config)


def _admit_outside_its_task(call: Call, endpoint: Endpoint) -> None:
    """A task's token has its scopes in the tasks below its own. It reads those above, and what its `read` names."""
    task_id = call.namespace.task_id
    call.caller = caller = call.caller.outside_its_task(task_id, writes=endpoint.needs not in READING)
    if endpoint.needs is not None:
        caller.require(endpoint.needs)
    if hasattr(call, "key"):
        caller.require_readable(call.path["store"], call.key)
    elif not caller.grant.reads_task(task_id) and not (endpoint.checks_ids and caller.grant.read):
        raise caller.out_of_reach()
