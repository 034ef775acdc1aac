"""`taskstate serve`: an instance behind a listening socket."""

from __future__ import annotations

import asyncio
import errno
import gc
import ipaddress
import signal
import socket
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress

import uvloop

from state.adapters.embedded.reserve import Reserve
from state.config.settings import Settings
from state.config.stores import Config
from state.local.data_folder import DataFolder
from state.local.http.connections import Connections, most_connections
from state.local.instance import Instance
from state.ports import Clock
from taskstate.protocol.errors import Misconfigured, quoted

_BACKLOG = 2048
_STOPPING_SECONDS = 10


def listen(host: str, port: int) -> socket.socket:
    try:
        found = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)
        family, _, _, _, address = min(found, key=lambda each: each[0] != socket.AF_INET)
        return socket.create_server(address, family=family, backlog=_BACKLOG)
    except UnicodeError:
        raise Misconfigured(f"--host takes an address or a name of this machine, not {quoted(host)}.") from None
    except OSError as error:
        option = "--port" if error.errno in (errno.EADDRINUSE, errno.EACCES) else "--host"
        raise Misconfigured(
            f"Cannot listen on {quoted(host)}, port {port}: {error.strerror}. Choose another with {option}."
        ) from None


def local_url(host: str, port: int) -> str:
    """Where this machine reaches a listener."""
    address = ipaddress.ip_address(host)
    if address.version == 6:
        return f"http://[{'::1' if address.is_unspecified else address}]:{port}"
    return f"http://{'127.0.0.1' if address.is_unspecified else address}:{port}"


def serve(
    config: Config,
    settings: Settings,
    folder: DataFolder,
    listener: socket.socket,
    serving: Callable[[], AbstractContextManager[None]],
) -> None:
    """Runs until interrupted. `serving` is entered once requests will be answered."""
    with suppress(KeyboardInterrupt):
        folder.create()
        uvloop.run(_run(config, settings, folder, listener, serving))


async def _run(
    config: Config,
    settings: Settings,
    folder: DataFolder,
    listener: socket.socket,
    serving: Callable[[], AbstractContextManager[None]],
) -> None:
    reserve = None if settings.names_azure else Reserve.for_server(folder.path, settings.reserve_bytes)
    keys, most = folder.signing_keys(settings, create=True), most_connections()
    instance = Instance(config, settings, folder.path, keys, Clock(), reserve=reserve, default_waiters=most // 2)
    try:
        await instance.open()
        connections = Connections(instance.app(), most, settings.stall_seconds)
        # Requests leave next to no cycles, so the collector may skip the imports, and come by less often.
        gc.freeze()
        gc.set_threshold(100_000, 10, 10)
        loop, stop = asyncio.get_running_loop(), asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            loop.add_signal_handler(number, stop.set)
        accepting = await loop.create_server(connections.protocol, sock=listener, backlog=_BACKLOG)
        background = [
            asyncio.create_task(work) for work in (instance.play_triggers(), connections.keep_cutting_stalled())
        ]
        try:
            with serving():
                await stop.wait()
                accepting.close()
                instance.services.waiters.stop()
                stop.clear()  # a second signal cuts the wait short
                loop.call_later(_STOPPING_SECONDS, stop.set)
                await connections.finish(stop)
        finally:
            for task in background:
                task.cancel()
            await asyncio.wait(background)
    finally:
        await instance.close()
