"""Runs the checks against a store, and removes what they wrote."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Collection, Mapping

from msgspec import DecodeError, Struct

from taskstate.client.http.credentials import Bearer
from taskstate.client.http.session import Session, open_session
from taskstate.client.runtime.runtimes import AsyncRuntime
from taskstate.protocol.errors import StateError
from taskstate.verify import coordination, entries, files, jobs, triggers
from taskstate.verify.probe import LEFTOVER_SECONDS, Check, CheckFailed, Probe, expect
from taskstate.verify.version import code_check

CHECKS = [*entries.checks, *files.checks, *coordination.checks, *jobs.checks, *triggers.checks]

_RETRIES = 3
_TIMEOUT_SECONDS = 60
"""A cold start included."""
_STORES_AT_ONCE = 2
"""Each store's checks may hold a waiter, and the smallest deployment allows this many."""


class Result(Struct, frozen=True, rename="camel"):
    store: str
    check: str
    ok: bool
    seconds: float
    request_units: float
    problem: str | None = None
    look_at: str | None = None

    def lines(self) -> list[str]:
        cost = f"{self.seconds:7.2f} s {self.request_units:8.1f} RU"
        line = f"{'ok' if self.ok else 'FAILED':<7}{self.check:<31}{cost}  {self.store}"
        return [line] if self.ok else [line, f"       {self.problem}", f"       Look at: {self.look_at}"]


async def verify_stores(
    servers: Mapping[str, tuple[str, str]],
    report: Callable[[Result], None],
    *,
    isolation: str | None = None,
    earlier: Collection[Result] = (),
    code: str | None = None,
) -> list[Result]:
    """`servers` has a URL and a token for each store. What passed `earlier` is not tried again.

    `code` is the digest that the app's code must have.
    """
    runtime, turn = AsyncRuntime(), asyncio.Semaphore(_STORES_AT_ONCE)

    async def verify_store(store: str) -> list[Result]:
        url, token = servers[store]
        session = open_session(runtime, url, Bearer(token, None, None), isolation, _RETRIES, _TIMEOUT_SECONDS)
        passed = {result.check for result in earlier if result.store == store and result.ok}
        async with turn:
            return await verify(session, store, time.monotonic, report, passed, code)

    try:
        async with asyncio.TaskGroup() as group:  # when cancelled, it waits until every store's keys are removed
            runs = [group.create_task(verify_store(store)) for store in servers]
        return [result for run in runs for result in run.result()]
    finally:
        await runtime.close()


async def verify(
    session: Session,
    store: str,
    clock: Callable[[], float],
    report: Callable[[Result], None],
    passed: Collection[str] = (),
    code: str | None = None,
) -> list[Result]:
    """Reports each result as it comes. It leaves out the checks that have `passed` already."""
    probe, results = Probe(session, store, clock), []

    async def run(check: Check) -> bool:
        began, units = clock(), probe.meter.request_units
        problem = await _problem(check, probe)
        cost = round(clock() - began, 3), round(probe.meter.request_units - units, 2)
        results.append(Result(store, check.name, problem is None, *cost, problem, problem and check.advice))
        report(results[-1])
        return problem is None

    # What other code does proves nothing. And if not even a value can be saved, the rest would say the same, slowly.
    essential = [*([code_check(code)] if code else []), *CHECKS[:1]]
    try:
        for check in [*essential, *CHECKS[1:]]:
            if check.name not in passed and not await run(check) and check in essential:
                break
    finally:
        await run(REMOVAL)
    return results


async def _problem(check: Check, probe: Probe) -> str | None:
    try:
        await check.run(probe)
    except CheckFailed as failure:
        return str(failure)
    except StateError as error:
        return f"{error.code}: {error.detail}"
    except (DecodeError, KeyError) as error:
        return f"An answer was not what this version of taskstate sends: {error!r}."
    return None


async def _remove_everything(probe: Probe) -> None:
    if ids := [item["stateId"] for item in await probe.list(probe.store, prefix=probe.prefix)]:
        await probe.json("POST", f"{probe.store}/bulk/delete", {"ids": ids})
    # The app waits over a second in each removal, so they go together. One that fails does not stop the others.
    for failure in await asyncio.gather(*(_remove_task(probe, one) for one in probe.task_ids), return_exceptions=True):
        if failure is not None:
            raise failure
    expect("What is left of the entries", await probe.list(probe.store, prefix=probe.prefix), [])
    if probe.task_ids:
        tasks = await probe.json("GET", "/tasks", query={"prefix": probe.prefix})
        expect("What is left of the tasks", [task["taskId"] for task in tasks["items"]], [])


async def _remove_task(probe: Probe, task_id: str) -> None:
    cursor = ""
    while cursor is not None:
        cursor = (await probe.json("DELETE", f"/tasks/{task_id}", query={"cursor": cursor or None}))["cursor"]


REMOVAL = Check(
    "removing its own keys",
    f"Entries and tasks named taskstate-verify-*. The entries expire within {LEFTOVER_SECONDS // 60} minutes.",
    _remove_everything,
)
