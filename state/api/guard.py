"""X-Guard on the routes that are outside any store."""

from __future__ import annotations

from state.api.call import Call
from state.model.tasks.records import require_current


async def require_guard(call: Call) -> None:
    """Refuses the request if the attempt that its guard names is no longer the current one.

    A write to a store is not checked here. Its rules check the guard after they have looked for its receipt.
    """
    caller, stores = call.caller, call.services.stores
    if (guard := caller.actor.guard) is None or "store" in call.path:
        return
    isolation = caller.isolation(call.isolation_header)
    # The spelling is checked first, because a refusal names the task's worker, who may be another tenant's.
    if isolation is not None and (spelling := caller.spelling(call.isolation_header)) is not None:
        await stores.tenants.check(isolation, spelling)
    require_current(guard.attempt, await stores.tasks.view_of_guard(isolation, guard), bound=guard.bound)
