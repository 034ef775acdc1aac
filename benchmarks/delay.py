"""A relay that stands in for a network, so that requests which go one after another cost what they would on Azure.

It holds back what the caller sends, and limits neither the bandwidth nor the number of requests under way.
"""

from __future__ import annotations

import asyncio
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from benchmarks.common import ROOT

DELAY = 0.005


@contextmanager
def delayed(port: int) -> Iterator[int]:
    """Gives a loopback port that leads to `port`. The relay is a process, so that it shares no lock with the caller."""
    with socket.create_server(("127.0.0.1", 0), backlog=1024) as listener:
        command = [sys.executable, "-m", __name__, str(listener.fileno()), str(port)]
        with subprocess.Popen(command, cwd=ROOT, pass_fds=[listener.fileno()]) as relay:
            try:
                yield listener.getsockname()[1]
            finally:
                relay.kill()


async def _copy(source: asyncio.StreamReader, target: asyncio.StreamWriter, delay: float) -> None:
    now = asyncio.get_running_loop().time
    under_way: asyncio.Queue[tuple[float, bytes]] = asyncio.Queue(256)

    async def receive() -> None:
        while chunk := await source.read(1 << 18):
            await under_way.put((now() + delay, chunk))
        await under_way.put((now() + delay, b""))

    async def deliver() -> None:
        while True:
            due, chunk = await under_way.get()
            await asyncio.sleep(due - now())
            if not chunk:
                return target.write_eof()
            target.write(chunk)
            await target.drain()

    await asyncio.gather(receive(), deliver())


async def _serve(listener: socket.socket, port: int) -> None:
    async def relay(from_caller: asyncio.StreamReader, to_caller: asyncio.StreamWriter) -> None:
        from_server, to_server = await asyncio.open_connection("127.0.0.1", port)
        to_caller.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        try:
            await asyncio.gather(_copy(from_caller, to_server, DELAY), _copy(from_server, to_caller, 0))
        except OSError:
            pass  # One side has gone, and closing both tells the other.
        finally:
            to_server.close()
            to_caller.close()

    await (await asyncio.start_server(relay, sock=listener, backlog=1024)).serve_forever()


if __name__ == "__main__":
    asyncio.run(_serve(socket.socket(fileno=int(sys.argv[1])), int(sys.argv[2])))
