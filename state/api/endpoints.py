"""How a route is declared. Its handler's `query` and `body` annotations say what is parsed for it, and documented."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar, get_type_hints

from starlette.responses import Response

from state.api.requests.base import Shape
from taskstate.protocol.coordination import ATTEMPT, FENCE, GUARD, IDEMPOTENCY_KEY, LOCK, RESTORING, WRITE_AGE, WRITE_ID
from taskstate.protocol.enums import Permission
from taskstate.protocol.views import View

ROOT = "/api/v1"
GENERIC = "/stores/{store}"
TASK = "/stores/{store}/tasks/{taskId}"
NAMESPACES = (GENERIC, TASK)

REPEATABLE = (IDEMPOTENCY_KEY, WRITE_AGE)
"""The headers with which a write can safely be sent again."""
REPEATABLE_BY_ENTRY = (IDEMPOTENCY_KEY, WRITE_ID, WRITE_AGE)
"""The same for a request that writes each of its entries by itself, and so may have a write id in place of a key."""
_OF_READS = {TASK: (ATTEMPT,)}
"""The headers that every read takes, by the start of its path. `_OF_WRITES` is the same for writes."""
_OF_WRITES = {GENERIC: (LOCK, FENCE), TASK: (ATTEMPT, LOCK, FENCE, RESTORING)}

Handler = Callable[..., Awaitable[Response]]
H = TypeVar("H", bound=Handler)


@dataclass(frozen=True)
class Endpoint:
    """One method on one path, with all that is needed to serve and to document it."""

    method: str
    path: str
    handler: Handler
    needs: Permission | None
    """The scope that the token must have, or None where any token will do or the handler decides."""
    returns: type[View | bytes] | None
    statuses: Sequence[int]
    conditional: bool
    """Whether the route takes If-Match and If-None-Match.

    Other routes refuse them, so that a caller never relies on a condition that was ignored. Only a GET always accepts
    If-None-Match.
    """
    public: bool
    headers: Sequence[str]
    """The headers that the route takes. A write refuses the others of taskstate.protocol.coordination."""
    query: type[Shape] | None
    body: type[Shape | bytes] | None
    also_returns: Mapping[int, type[View]]
    """The response bodies that differ from `returns`, by status."""
    checks_ids: bool
    """Whether the handler checks that a task's token may read the ids that the query or the body names."""


class Endpoints(list[Endpoint]):
    def add(
        self,
        method: str,
        path: str,
        needs: Permission | None,
        returns: type[View | bytes] | None,
        *,
        under: Sequence[str] = ("",),
        statuses: Sequence[int] = (200,),
        conditional: bool = False,
        public: bool = False,
        headers: Sequence[str] = (),
        also_returns: Mapping[int, type[View]] | None = None,
        checks_ids: bool = False,
    ) -> Callable[[H], H]:
        """Returns a decorator that declares a handler's route, once for each path prefix in `under`."""

        def declare(handler: H) -> H:
            hints = get_type_hints(handler)
            query, body = hints.get("query"), hints.get("body")
            for prefix in under:
                taken = (*headers, *(_OF_READS if method == "GET" else _OF_WRITES).get(prefix, ()))
                taken += () if method == "GET" else (GUARD,)
                self.append(
                    Endpoint(
                        method,
                        prefix + path,
                        handler,
                        needs,
                        returns,
                        statuses,
                        conditional,
                        public,
                        taken,
                        query,
                        body,
                        also_returns or {},
                        checks_ids,
                    )
                )
            return handler

        return declare
