"""Our server and its peers, each on loopback, and each syncing a write before it answers."""

from __future__ import annotations

import os
import shutil
import socket
import subprocess
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

import httpx
from redis import Redis, RedisError

from benchmarks.common import tool
from tests.support.processes import eventually
from tests.support.server import Server, serve


def our_server(folder: Path, *options: str) -> AbstractContextManager[Server]:
    """With the default settings, and not the tests'."""
    folder.mkdir(exist_ok=True)
    return serve(folder, *options, settings={"TASKSTATE_SWEEP_SECONDS": "", "TASKSTATE_RESERVE_BYTES": ""})


@contextmanager
def etcd_server(folder: Path) -> Iterator[str]:
    url, peer = (f"http://127.0.0.1:{port}" for port in _free_ports(2))
    options = {"listen-client-urls": url, "advertise-client-urls": url, "listen-peer-urls": peer}
    options |= {"data-dir": str(folder / "etcd"), "quota-backend-bytes": str(8 << 30)}
    command = [tool("etcd"), *(f"--{name}={value}" for name, value in options.items())]
    with _running(command, lambda: httpx.get(f"{url}/health").is_success):
        yield url


@contextmanager
def redis_server(folder: Path) -> Iterator[int]:
    """Gives the port."""
    (port,) = _free_ports(1)
    options = {"bind": "127.0.0.1", "port": port, "dir": folder, "appendonly": "yes", "appendfsync": "always"}
    command = [tool("redis", "redis-server"), "--save", ""]
    command += [word for name, value in options.items() for word in (f"--{name}", str(value))]
    with _running(command, Redis("127.0.0.1", port).ping):
        yield port


@contextmanager
def postgresql_server(folder: Path) -> Iterator[int]:
    """Gives the port. The user and the database are `postgres`, with no password."""
    (port,) = _free_ports(1)
    data = folder / "postgresql"
    data.mkdir()
    user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root
    if user:
        folder.chmod(0o711)
        shutil.chown(data, user)
    create = [tool("postgresql", "initdb"), "--username=postgres", "--auth=trust", "--encoding=UTF8", data]
    subprocess.run(create, stdout=subprocess.DEVNULL, check=True, user=user)
    command = [tool("postgresql", "postgres"), "-D", data, "-h", "127.0.0.1", "-p", str(port), "-k", ""]
    ready = [tool("postgresql", "pg_isready"), "--quiet", "--host=127.0.0.1", f"--port={port}"]
    with _running(command, lambda: subprocess.run(ready).returncode == 0, user):
        yield port


@contextmanager
def _running(command: list[str | Path], probe: Callable[[], object], user: str | None = None) -> Iterator[None]:
    def answers() -> object:
        assert process.poll() is None, f"{command[0]} has ended"
        with suppress(httpx.TransportError, RedisError):
            return probe()
        return False

    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, user=user) as process:
        try:
            eventually(answers, command[0])
            yield
        finally:
            process.kill()


def _free_ports(count: int) -> list[int]:
    listeners = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [listener.getsockname()[1] for listener in listeners]
    for listener in listeners:
        listener.close()
    return ports
