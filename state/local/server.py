"""`taskstate serve`: an instance in each of its processes, from the start until a signal."""

from __future__ import annotations

import asyncio
import gc
import logging
import signal
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractContextManager, ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import uvloop

from state.adapters.embedded.reserve import Reserve
from state.config.settings import Settings
from state.config.stores import Config
from state.local.audit_file import writing_audit_log
from state.local.data_folder import DataFolder
from state.local.http.connections import Connections, most_connections
from state.local.instance import Instance
from state.local.listening import BACKLOG, beside, shareable
from state.local.metrics import exporting_metrics
from state.local.siblings import STOP_SIGNALS, FirstProcess, Siblings
from state.ports import Clock
from taskstate.protocol import limits

_STOPPING_SECONDS = 10


class _Stop:
    """One signal asks for a stop. A second does not wait for the requests that are under way."""

    def __init__(self) -> None:
        loop = asyncio.get_running_loop()
        self.asked: asyncio.Future[None] = loop.create_future()
        self.time_up = asyncio.Event()
        for number in STOP_SIGNALS:
            loop.add_signal_handler(number, self._signalled)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)

    def _signalled(self) -> None:
        self.time_up.set() if self.asked.done() else self.asked.set_result(None)


@dataclass(frozen=True)
class Server:
    config: Config
    settings: Settings
    folder: DataFolder
    processes: int
    verbose: bool

    def run(self, listener: socket.socket, serving: Callable[[], AbstractContextManager[None]]) -> None:
        """Until a signal, or until one of its processes ends. `serving` is entered once all answer requests."""
        with suppress(KeyboardInterrupt):
            self.folder.create()
            with shareable(listener) if self.processes > 1 else listener as ours:
                uvloop.run(self._run_first(ours, serving))

    async def _run_first(self, listener: socket.socket, serving: Callable[[], AbstractContextManager[None]]) -> None:
        siblings, run_sibling = Siblings(), partial(self._run_sibling, listener.family, listener.getsockname())
        try:
            async with self._answering(lambda: listener, sweeps=True) as stop:
                ready = asyncio.gather(*(siblings.start(run_sibling) for _ in range(self.processes - 1)))
                ends = [stop.asked, *siblings.endings]
                await _any_of(ready, *ends)
                if not any(end.done() for end in ends):
                    with serving():
                        await _any_of(*ends)
                siblings.stop()
            await _any_of(asyncio.gather(*siblings.endings), asyncio.create_task(stop.time_up.wait()))
            siblings.raise_failure()
        finally:
            siblings.kill()

    def _run_sibling(self, family: socket.AddressFamily, address: Any, first: FirstProcess) -> None:
        async def answer() -> None:
            async with self._answering(lambda: beside(family, address), sweeps=False) as stop:
                first.tell_ready()
                await _any_of(stop.asked, first.stopping())

        with suppress(KeyboardInterrupt):
            uvloop.run(answer())

    @asynccontextmanager
    async def _answering(self, listen: Callable[[], socket.socket], *, sweeps: bool) -> AsyncIterator[_Stop]:
        """Accepts requests during the block, and at its end finishes those that are under way."""
        logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
        logging.getLogger("taskstate").setLevel(logging.INFO if self.verbose else logging.WARNING)
        loop, most = asyncio.get_running_loop(), most_connections()
        instance = self._instance(default_waiters=most // 2)
        telemetry = ExitStack()
        try:
            telemetry.enter_context(writing_audit_log(self.folder.path, also_print=self.verbose))
            telemetry.enter_context(exporting_metrics())
            await instance.open()
            connections = Connections(instance.app(), most, self.settings.stall_seconds)
            gc.freeze()
            _keep_freed_buffers()
            if not self.settings.names_azure:  # only the Azure SDKs leave cycles, and those may hold large bodies
                gc.set_threshold(100_000, 10, 10)
            stop = _Stop()
            accepting = await loop.create_server(connections.protocol, sock=listen(), backlog=BACKLOG)
            background = [
                asyncio.create_task(instance.play_triggers(sweeps=sweeps)),
                asyncio.create_task(connections.keep_cutting_stalled()),
            ]
            try:
                yield stop
                accepting.close()
                instance.services.waiters.stop()
                loop.call_later(_STOPPING_SECONDS, stop.time_up.set)
                await connections.finish(stop.time_up)
            finally:
                for task in background:
                    task.cancel()
                await asyncio.wait(background)
        finally:
            with telemetry:
                await instance.close()

    def _instance(self, default_waiters: int) -> Instance:
        settings, data = self.settings, self.folder.path
        # First, since on a full disk it makes room for the rest.
        reserve = None if settings.names_azure else Reserve.for_server(data, settings.reserve_bytes)
        return Instance(
            self.config,
            settings,
            data,
            self.folder.signing_keys(settings, create=True),
            Clock(),
            reserve=reserve,
            shared=self.processes > 1,
            default_waiters=default_waiters,
        )


def _keep_freed_buffers() -> None:
    """glibc keeps free heap of up to twice the largest block freed so far. See M_MMAP_THRESHOLD in mallopt(3).

    With less, it gives an upload's buffers back to the kernel after every write, and faults them in again.
    """
    bytes(8 * limits.MIB)


async def _any_of(*futures: asyncio.Future[Any]) -> None:
    await asyncio.wait(futures, return_when=asyncio.FIRST_COMPLETED)
