"""The path that a caller sent, which the Functions host does not pass on.

The host decodes a path, and builds the worker's URL from the result without escaping any `%XX` that is left in it. So
`a%2541` arrives as `a%41`, and decoding that would turn the id `a%41` into `aA`.
"""

from __future__ import annotations

import re
from urllib.parse import unquote_to_bytes, urlsplit

import azure.functions as func

from taskstate.protocol.errors import InvalidKey

RAW_URL_HEADER = "x-waws-unencoded-url"
"""The path and query as App Service's front end received them."""

_ESCAPE = re.compile(r"%[0-9A-Fa-f]{2}")
_MOST_DECODINGS = 3
"""The front end and the host may each decode a path before the app does."""
_USE_BASE64 = "Send the id as ::b64:<its UTF-8 in URL-safe Base64>."


def sent_path(request: func.HttpRequest) -> str:
    """Returns the path with its percent-encoding as it was sent. Raises `InvalidKey` if that cannot be known."""
    path: str = urlsplit(request.url).path
    raw: str = request.headers.get(RAW_URL_HEADER, "").partition("?")[0]
    if any(unquote_to_bytes(segment) in (b".", b"..") for segment in raw.split("/")):
        raise InvalidKey(f"Azure Functions resolves '.' and '..' in a path, so it would name another id. {_USE_BASE64}")
    if _agree(raw, path):
        return raw
    # The route's parameter is the host's decoding itself. If no escape is left in it, the URL spells it faithfully.
    if left := _ESCAPE.search(request.route_params.get("path", path)):
        raise InvalidKey(
            f"Azure Functions has decoded this path once, and {left[0]} in it could be an escape or plain text. "
            + _USE_BASE64
        )
    return path


def _agree(raw: str, path: str) -> bool:
    """Whether `path` could have come from `raw`. A proxy in front may pass on the header of another request."""
    decoded, wanted = raw.encode(), unquote_to_bytes(path)
    return any((decoded := unquote_to_bytes(decoded)) == wanted for _ in range(_MOST_DECODINGS))
