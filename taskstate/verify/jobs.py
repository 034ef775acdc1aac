"""Checks of steps, sub-tasks and the limits of attempts. They rest on commits of several rows in the hub."""

from __future__ import annotations

from functools import partial

from taskstate.protocol import coordination
from taskstate.protocol.errors import NoMoreAttempts, PreconditionFailed, TaskCanceled
from taskstate.protocol.keys import SUBTASK
from taskstate.verify.probe import Checks, Probe, expect, expect_refusal

checks = Checks()

_HUB = "The app's role on the hub's account, and the container `control`."


@checks.add("steps", "The store's container, and whether a proxy changes the request's body.")
async def steps(probe: Probe) -> None:
    _, state = probe.new_task()
    save = partial(probe.save, f"{state}/state/step::first", concurrency="firstWrite")
    await save("counts")
    await expect_refusal("A step's second result", PreconditionFailed, save("too late"))
    expect("A step's result", await probe.value(f"{state}/state/step::first"), "counts")


@checks.add("sub-tasks", _HUB)
async def subtasks(probe: Probe) -> None:
    task, state = probe.new_task()
    for name in ("done", "open"):
        await probe.json("PUT", f"{task}/subtasks/{name}")
    await probe.json("PUT", f"{task}{SUBTASK}done", {"status": "succeeded"})
    begun = await probe.json("POST", f"{task}{SUBTASK}open/attempts", {})
    counts = (await probe.json("GET", task))["subtasks"]
    expect("The sub-tasks that have succeeded, and that run", (counts["succeeded"], counts["running"]), (1, 1))
    await probe.json("PUT", task, {"status": "canceled"})
    await probe.session.runtime.sleep(1)  # another instance may take that long to notice
    write = probe.save(f"{state}{SUBTASK}open/state/late", 1, {coordination.ATTEMPT: str(begun["attempt"])})
    await expect_refusal("A write by a canceled task's sub-task", TaskCanceled, write)


@checks.add("a final failure", _HUB)
async def final_failure(probe: Probe) -> None:
    task, _ = probe.new_task()
    await probe.json("POST", f"{task}/attempts", {"maxAttempts": 1})
    failed = await probe.json("PUT", task, {"status": "failed"})
    await expect_refusal("An attempt too many", NoMoreAttempts, probe.json("POST", f"{task}/attempts", {}))
    query = {"status": "failed", "newestFirst": True, "prefix": failed["taskId"]}
    listed = (await probe.json("GET", "/tasks", query=query))["items"]
    expect("The task among the latest failures", [one["taskId"] for one in listed], [failed["taskId"]])
