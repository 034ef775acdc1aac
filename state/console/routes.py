"""Serves the console's files. They hold no data: the page gets all of that from the API, with its user's token."""

from __future__ import annotations

import hashlib
import re
from functools import cache
from pathlib import Path

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from state.wiring import Services
from taskstate.protocol.app_code import JAVASCRIPT_CLIENT
from taskstate.protocol.deployment import CONSOLE_PATH
from taskstate.protocol.errors import RouteNotFound, quoted

_FOLDER = Path(__file__).parent / "static"
_CLIENT = Path(__file__).parents[2] / JAVASCRIPT_CLIENT
"""Where a checkout and a published app have the JavaScript client. A wheel has it in `_FOLDER` instead."""
# Not `mimetypes`, which reads the machine's settings: a browser refuses a module that is typed as plain text.
_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
)


def console_routes(services: Services) -> list[Route]:
    @cache
    def page_policy() -> str:
        return " ".join([f"{_POLICY}; connect-src 'self'", *_storage_origins(services)])

    async def serve_file(request: Request) -> Response:
        path = request.path_params["name"] or "index.html"
        name = path.removeprefix(f"{_digest()}/")
        if name not in _files():
            raise RouteNotFound(f"The console has no file {quoted(name)}. It is at {CONSOLE_PATH}.")
        headers = {
            "content-security-policy": page_policy() if name == "index.html" else _POLICY,
            "x-content-type-options": "nosniff",
            "referrer-policy": "no-referrer",
            "cross-origin-opener-policy": "same-origin",
        }
        if name != path:
            headers["cache-control"] = "max-age=31536000, immutable"
        content = _files()[name] if request.path_params["name"] else _page()
        return Response(content, headers=headers, media_type=_TYPES[Path(name).suffix])

    async def redirect(request: Request) -> Response:
        # Relative, because a proxy may serve the app under another scheme, host or path.
        return RedirectResponse("../" * (request.url.path.count("/") - 1) + CONSOLE_PATH.lstrip("/"))

    shortcuts = ("/", "/console", CONSOLE_PATH.rstrip("/"))
    return [Route(CONSOLE_PATH + "{name:path}", serve_file), *(Route(path, redirect) for path in shortcuts)]


@cache
def _files() -> dict[str, bytes]:
    """Read once and looked up by name, so that no request's path reaches the file system."""
    folders = {"client/": _CLIENT, "": _FOLDER}
    return {
        prefix + path.relative_to(folder).as_posix(): path.read_bytes()
        for prefix, folder in folders.items()
        for path in folder.rglob("*")
        if path.suffix in _TYPES
    }


@cache
def _digest() -> str:
    digest = hashlib.blake2b(digest_size=8)
    for name, content in sorted(_files().items()):
        digest.update(f"{name} {len(content)} ".encode() + content)
    return digest.hexdigest()


@cache
def _page() -> bytes:
    """The page names its files in a folder that changes with any of them, so that a browser can keep them for good."""
    return re.sub(rb' (?:href|src)="', rf"\g<0>{_digest()}/".encode(), _files()["index.html"])


def _storage_origins(services: Services) -> list[str]:
    """Where direct uploads go, besides the app's own origin."""
    if not services.settings.names_azure:
        return []
    from state.adapters.azure.blob_origins import blob_origins

    return blob_origins(services.settings, {store.account for store in services.stores.configs})
