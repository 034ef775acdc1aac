"""What the client needs of an HTTP library, and the choices that both of its libraries share.

A transport sends one request once. It follows no redirect, keeps no cookie and never decodes a `Content-Encoding`.
"""

from __future__ import annotations

import os
from functools import cache
from ipaddress import ip_address
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from msgspec import Struct

from taskstate.protocol.errors import Misconfigured

if TYPE_CHECKING:
    from ssl import SSLContext

CONNECT_SECONDS = 10
SLOWEST_BYTES_PER_SECOND = 32 * 1024
"""A body that goes out slower than this counts as stalled."""


class Request(Struct):
    method: str
    url: str
    headers: dict[str, str]
    content: bytes | None
    timeout: float
    """The longest silence, in seconds."""
    long_poll: bool = False

    @property
    def origin(self) -> str:
        return "/".join(self.url.split("/", 3)[:3])

    def __repr__(self) -> str:
        return f"<Request {self.method} {self.origin}>"  # the rest may hold a token or a signature


class Response(Struct):
    status: int
    headers: dict[str, str]
    """The headers, by their names in lower case."""
    content: bytes = b""


class NoAnswer(Exception):
    """The request failed below HTTP. Unless it was `sent`, the server cannot have acted on it."""

    def __init__(self, reason: str, *, sent: bool) -> None:
        super().__init__(reason)
        self.sent = sent


def is_loopback(host: str) -> bool:
    try:
        address = ip_address(host)
    except ValueError:
        return f".{host}".rstrip(".").endswith(".localhost")
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback or address.is_unspecified


def proxy_for(origin: str) -> str | None:
    """The proxy that the environment names. Loopback has none: to a proxy, it would mean the proxy's own machine."""
    address = urlsplit(origin)
    if is_loopback(address.hostname or ""):
        return None
    from urllib.request import getproxies, proxy_bypass

    proxies = getproxies()
    proxy = proxies.get(address.scheme) or proxies.get("all")
    if not proxy or proxy_bypass(address.netloc):
        return None
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    if not proxy.lower().startswith(("http://", "https://")):
        raise Misconfigured(f"The proxy for {origin} is not an HTTP proxy. Set HTTPS_PROXY to one, or use NO_PROXY.")
    return proxy


def tls_context() -> SSLContext:
    """Trusts SSL_CERT_FILE and SSL_CERT_DIR where they are set, and else the system's authorities and certifi's."""
    return _tls_context(os.environ.get("SSL_CERT_FILE") or None, os.environ.get("SSL_CERT_DIR") or None)


@cache
def _tls_context(file: str | None, folder: str | None) -> SSLContext:
    import ssl

    import certifi

    try:
        context = ssl.create_default_context(cafile=file, capath=folder)
    except OSError as error:
        raise Misconfigured(f"SSL_CERT_FILE cannot be read as certificates: {error}.") from None
    if not (file or folder):
        context.load_verify_locations(certifi.where())
    return context
