"""The loop that plays the triggers under `taskstate serve`."""

import asyncio

from tests.support.app import TASK, App, ok


async def test_a_cleanup_that_outlasts_the_feeds_time_does_not_wait_for_the_next_sweep(tmp_path, monkeypatch):
    app = App(tmp_path, settings={"TASKSTATE_SWEEP_SECONDS": "3600"})
    triggers, swept = app.services.triggers, asyncio.Queue()
    tasks_changed, sweep = triggers.tasks_changed, triggers.sweep

    async def noted_sweep(time_allowed):
        swept.put_nowait(run := await sweep(time_allowed))
        return run

    monkeypatch.setattr(triggers, "sweep", noted_sweep)
    monkeypatch.setattr(triggers, "tasks_changed", lambda ids, _: tasks_changed(ids, 0))
    await app.api.save("a", 1, TASK)
    playing = asyncio.create_task(app.instance.play_triggers(sweeps=True))
    try:
        async with asyncio.timeout(60):
            await swept.get()
            ok(await app.api.report("succeeded", 0))
            await swept.get()
        assert ok(await app.api.get("/tasks/job"))["cleanup"]["status"] == "done"
    finally:
        playing.cancel()
        await asyncio.wait([playing])
        await app.aclose()
