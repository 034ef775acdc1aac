"""Finds a path's route. Starlette's router would try every pattern in turn, at a microsecond each."""

from __future__ import annotations

from collections.abc import Awaitable, Sequence

from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

_Shape = tuple[int, str | None]
"""A path's number of slashes, and its last part. None stands for any last part."""


class Router:
    """Tries only the routes that have the path's shape, and takes the first that matches. Path parameters stay text."""

    def __init__(self, routes: Sequence[Route], default: ASGIApp) -> None:
        self._default = default
        self._open_ended = [route for route in routes if _shape(route) is None]
        self._by_shape = {
            shape: [route for route in routes if _shape(route) in (shape, (shape[0], None), None)]
            for shape in filter(None, map(_shape, routes))
        }

    def __call__(self, scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        path = scope["path"]
        slashes, last = path.count("/"), path.rpartition("/")[2]
        for route in self._by_shape.get((slashes, last)) or self._by_shape.get((slashes, None), self._open_ended):
            if match := route.path_regex.fullmatch(path):
                scope["route"], scope["path_params"] = route, match.groupdict()
                return (route.handle if route.methods else route.app)(scope, receive, send)
        return self._default(scope, receive, send)


def _shape(route: Route) -> _Shape | None:
    if ":path}" in route.path:
        return None
    last = route.path.rpartition("/")[2]
    return route.path.count("/"), None if "{" in last else last
