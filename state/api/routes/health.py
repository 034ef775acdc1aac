"""Whether the app can serve, and with which code."""

from __future__ import annotations

import asyncio
from functools import cache
from pathlib import Path

from starlette.responses import Response

import state
from state.api.call import Call
from state.api.endpoints import Endpoints
from state.api.rendering import json_response
from taskstate.protocol import views
from taskstate.protocol.app_code import code_digest
from taskstate.protocol.errors import Misconfigured, StorageFull, Unavailable

routes = Endpoints()


@routes.add("GET", "/health", None, views.Health, public=True)
async def get_health(call: Call) -> Response:
    """Whether storage can be read and written. It fails if the configuration is unusable or no store works.

    It rewrites one row of the hub and of each store at most every two seconds, and a tiny blob at most once a minute.
    """
    failures = await call.services.health.failures()
    # The cause is only logged, because it names stores and accounts and this route takes no token.
    if any(isinstance(error, Misconfigured) for error in failures):
        raise Misconfigured("A store cannot be used as it is set up. The app's log has the cause.")
    # A full store does not fail the check, because callers must still reach the app to delete entries.
    if all(error and not isinstance(error, StorageFull) for error in failures):
        raise Unavailable("Storage cannot be read or written. The app's log has the cause.")
    problems = sorted({error.code for error in failures if error})
    return json_response(views.Health("degraded", problems) if problems else views.Health("ok"))


@routes.add("GET", "/version", None, views.Version)
async def get_version(call: Call) -> Response:
    """Which code answers. It takes a token, so that a stranger cannot look for an app with known faults."""
    return json_response(views.Version(await asyncio.to_thread(_own_digest)))


@cache
def _own_digest() -> str:
    return code_digest(Path(state.__file__).parent.parent)
