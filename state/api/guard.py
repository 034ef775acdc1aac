"""X-Guard, checked before a request's handler runs."""

from __future__ import annotations

from state.api.call import Call
from state.model.tasks.records import require_current


async def require_guard(call: Call) -> None:
    """Refuses the request if the attempt that its guard names is no longer the current one."""
    caller, stores = call.caller, call.services.stores
    guard = caller.actor.guard
    assert guard is not None
    isolation = caller.isolation(call.isolation_header)
    # The spelling is checked first, because a refusal names the task's worker, who may be another tenant's.
    if isolation is not None and (spelling := caller.spelling(call.isolation_header)) is not None:
        await stores.tenants.check(isolation, spelling)
    require_current(guard.attempt, await stores.tasks.view_of_guard(isolation, guard), bound=guard.bound)
