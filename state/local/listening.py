"""A server's listening socket."""

from __future__ import annotations

import errno
import ipaddress
import socket
from typing import Any

from taskstate.protocol.errors import Misconfigured, quoted

BACKLOG = 2048


def listen(host: str, port: int) -> socket.socket:
    try:
        found = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)
        family, _, _, _, address = min(found, key=lambda each: each[0] != socket.AF_INET)
        return socket.create_server(address, family=family, backlog=BACKLOG)
    except UnicodeError:
        raise Misconfigured(f"--host takes an address or a name of this machine, not {quoted(host)}.") from None
    except OSError as error:
        option = "--port" if error.errno in (errno.EADDRINUSE, errno.EACCES) else "--host"
        raise Misconfigured(
            f"Cannot listen on {quoted(host)}, port {port}: {error.strerror}. Choose another with {option}."
        ) from None


def shareable(listener: socket.socket) -> socket.socket:
    """In place of `listener`, one that `beside` can join. The first has shown that no other server has the port."""
    family, address = listener.family, listener.getsockname()
    listener.close()
    return beside(family, address)


def beside(family: socket.AddressFamily, address: Any) -> socket.socket:
    """Linux spreads connections evenly over such listeners. On one that is shared, the quickest process takes all."""
    return socket.create_server(address, family=family, backlog=BACKLOG, reuse_port=True)


def local_url(host: str, port: int) -> str:
    """Where this machine reaches a listener."""
    address = ipaddress.ip_address(host)
    if address.version == 6:
        return f"http://[{'::1' if address.is_unspecified else address}]:{port}"
    return f"http://{'127.0.0.1' if address.is_unspecified else address}:{port}"
