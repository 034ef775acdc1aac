"""Following a graph's run from its start to its end. LangGraph tells a checkpointer of neither."""

from __future__ import annotations

import asyncio
import inspect
import logging
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, NamedTuple

from langchain_core.callbacks import AsyncCallbackHandler, BaseCallbackHandler
from langchain_core.callbacks.manager import BaseRunManager
from langchain_core.runnables import RunnableConfig

from taskstate import run_now

Work = Callable[[], Awaitable[None]]

logger = logging.getLogger("taskstate.langgraph")


class Run(NamedTuple):
    manager: BaseRunManager
    configs: list[RunnableConfig]
    """The run's own copies: the one that its nodes and subgraphs inherit, and the one that it saves with."""
    saves_only_at_exit: bool


def starting_run() -> Run | None:
    """The run that is reading its first checkpoint through the caller, if one is.

    Only the call stack has it. A run's loop is a context manager, and reads that checkpoint as it is entered.
    """
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        is_entry = frame.f_code.co_name in ("__enter__", "__aenter__")
        if is_entry and frame.f_globals.get("__name__", "").startswith("langgraph.pregel"):
            loop: Any = frame.f_locals.get("self")
            if not isinstance(getattr(loop, "manager", None), BaseRunManager):
                return None
            return Run(loop.manager, [loop.config, loop.checkpoint_config], loop.durability == "exit")
    return None


def follow(run: BaseRunManager, *, every: float, heartbeat: Work, end: Work, blocking: bool) -> None:
    """Calls `heartbeat` in the background while the run lasts. The run then waits for `end`, however it has ended."""

    async def beat() -> None:
        try:
            await heartbeat()
        except Exception as error:
            logger.warning("A run's heartbeat failed: %s", error)

    # The list is replaced, since others may share it. The run's nodes do not inherit the handler.
    run.handlers = [*run.handlers, (_ThreadFollower if blocking else _TaskFollower)(every, beat, end)]


class _ThreadFollower(BaseCallbackHandler):
    def __init__(self, every: float, beat: Work, end: Work) -> None:
        def repeat() -> None:
            while not self._over.wait(every):
                run_now(beat())

        self._end = end
        self._over = threading.Event()
        self._heartbeats = threading.Thread(target=repeat, name="taskstate-langgraph", daemon=True)
        self._heartbeats.start()

    def on_chain_end(self, *_: Any, **__: Any) -> None:
        self._over.set()
        self._heartbeats.join()  # a heartbeat that landed later would cancel the deadline that the end sets
        run_now(self._end())

    on_chain_error = on_chain_end


class _TaskFollower(AsyncCallbackHandler):
    def __init__(self, every: float, beat: Work, end: Work) -> None:
        async def repeat() -> None:
            while True:
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._over.wait(), every)
                    return
                await beat()

        self._end = end
        self._over = asyncio.Event()
        self._heartbeats = asyncio.create_task(repeat())

    async def on_chain_end(self, *_: Any, **__: Any) -> None:
        self._over.set()
        await asyncio.wait([self._heartbeats])
        await self._end()

    on_chain_error = on_chain_end
