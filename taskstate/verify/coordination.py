"""Checks of what keeps workers apart. Each rests on a header or a long request getting through to the app."""

from __future__ import annotations

import asyncio

from taskstate.protocol import coordination
from taskstate.protocol.errors import LockHeld, LockLost, Superseded
from taskstate.verify.probe import LEFTOVER_SECONDS, CheckFailed, Checks, Probe, expect, expect_refusal

checks = Checks()


@checks.add("attempts", f"Whether a proxy drops {coordination.ATTEMPT}, and the app's role on the hub's account.")
async def attempts(probe: Probe) -> None:
    task, state = probe.new_task()
    old, new = [
        {coordination.ATTEMPT: str((await probe.json("POST", f"{task}/attempts", {}))["attempt"])} for _ in "ab"
    ]
    await probe.save(f"{state}/state/checkpoint", "new", new)
    await expect_refusal("An old attempt's write", Superseded, probe.save(f"{state}/state/checkpoint", "old", old))


@checks.add("locks", f"Whether a proxy drops {coordination.LOCK} or {coordination.FENCE}.")
async def locks(probe: Probe) -> None:
    _, state = probe.new_task()
    lock, entry = f"{state}/locks/lock", f"{state}/state/guarded"
    fence = (await probe.json("PUT", lock, {"holder": "first", "lease": LEFTOVER_SECONDS}))["fence"]
    guard = {coordination.LOCK: "lock", coordination.FENCE: str(fence)}
    await expect_refusal("A second holder", LockHeld, probe.json("PUT", lock, {"holder": "second"}))
    await probe.save(entry, 1, guard)
    await probe.json("POST", f"{lock}/release", {"holder": "first", "fence": fence})
    await expect_refusal("A write under a released lock", LockLost, probe.save(entry, 2, guard))


@checks.add("idempotency keys", f"Whether a proxy drops {coordination.IDEMPOTENCY_KEY}.")
async def idempotency(probe: Probe) -> None:
    _, state = probe.new_task()
    for _ in range(2):
        await probe.json("PATCH", f"{state}/state/n", {"increment": 1}, headers={coordination.IDEMPOTENCY_KEY: "once"})
    expect("A counter after one increment that was sent twice", await probe.value(f"{state}/state/n"), 1)


@checks.add("waiting", "The setting TASKSTATE_MAX_WAITERS, other callers who are waiting, and a proxy's time limit.")
async def waiting(probe: Probe) -> None:
    path = probe.entry("awaited")

    async def write_later() -> None:
        await probe.session.runtime.sleep(0.5)
        await probe.save(path, "written")

    writing = asyncio.create_task(write_later())
    try:
        woken = await probe.session.call("GET", path, query={"wait": 30}, accept=(404,), waits=30)
    finally:
        await writing
    if woken.status == 404:
        raise CheckFailed("A read that was to wait for an entry came back without it.")
