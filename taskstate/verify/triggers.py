"""Checks of the three triggers.

The sweep also does the work of the other two, so that work alone shows nothing. Each of those checks therefore runs
twice: once it has succeeded, the next sweep is a minute away, and only the trigger can make it succeed again sooner.
"""

from __future__ import annotations

from functools import partial

from taskstate.verify.files import begin_upload
from taskstate.verify.probe import PATIENCE_SECONDS, Checks, Probe, expect

checks = Checks()

_ROUNDS = (PATIENCE_SECONDS, 30)


async def _exists(probe: Probe, path: str) -> bool:
    return await probe.read(path) is not None


async def _is_deleted(probe: Probe, signed_url: str) -> bool:
    return await probe.download(signed_url) is None


@checks.add("a blob event's arrival", "The store's event subscription and its failed deliveries; blob_changed's log.")
async def blob_event(probe: Probe) -> None:
    for seconds in _ROUNDS:
        path = probe.entry(f"event{seconds}")
        ticket = await begin_upload(probe, path, autoComplete=True)
        await probe.session.storage("PUT", ticket["url"], ticket["headers"], b"arrived")
        await probe.until("An upload did not complete itself", partial(_exists, probe, path), seconds)


@checks.add("TTL", "The log of the function sweep, and the app's roles on the host's storage account.")
async def ttl(probe: Probe) -> None:
    path = probe.entry("ttl")
    url = await probe.save_file(path, b"expiring")
    await probe.json("PATCH", path, {"ttl": 1})  # only now, since a URL ends with its entry
    await probe.until("The blob of an expired entry was not deleted", partial(_is_deleted, probe, url))
    expect("An expired entry", await probe.read(path), None)


@checks.add("a task's cleanup", "The log of the function task_changed, and its container `leases`.")
async def cleanup(probe: Probe) -> None:
    for seconds in _ROUNDS:
        task, state = probe.new_task()
        url = await probe.save_file(f"{state}/state/part", b"scratch")
        await probe.save(f"{state}/state/result", 1, keepAfterTask=True)
        await probe.json("PUT", task, {"status": "succeeded", "cleanupStateAfterSeconds": 0})
        await probe.until("A completed task's blob was not deleted", partial(_is_deleted, probe, url), seconds)
        expect("What the task kept", [item["stateId"] for item in await probe.list(state)], ["result"])
