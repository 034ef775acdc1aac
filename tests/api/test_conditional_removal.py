"""A removal with `ifVersion` takes nothing that its dry run did not count."""

from unittest.mock import patch

import pytest

from state.lifecycle import removal
from state.model import times
from tests.api.test_removal import IN_FLIGHT, RETENTION, control_keys, sweep_to_the_end
from tests.support.app import ABSENT, STORE, TASK, ok, problem
from tests.support.interference import held_back
from tests.support.paging import remove

PART = "job::subtask::part"
DEEP = f"{PART}::subtask::deep"
IN_DEEP = f"{STORE}/tasks/{DEEP}"
REFUSED = (412, "precondition_failed")


@pytest.fixture(autouse=True)
def sleeps_take_time(app, monkeypatch):
    async def sleep(duration):
        app.clock.advance(duration / 1000)

    monkeypatch.setattr(app.clock, "sleep", sleep)


async def fill(api):
    """Returns the header of the task's attempt."""
    attempt = {"x-attempt": str(ok(await api.post("/tasks/job/attempts"))["attempt"])}
    await make(api, "job", "part")
    await make(api, PART, "deep")
    await api.save("page", 1, TASK)
    await api.save_blob("film", scope=IN_DEEP, keepAfterTask=True)
    return attempt


async def make(api, parent, name):
    ok(await api.put(f"/tasks/{parent}/subtasks/{name}"))


async def steps(api, task="job", cursor="", **query):
    """Returns the last step's response."""
    while True:
        response = await api.delete(f"/tasks/{task}", params={**query, "cursor": cursor})
        if not response.is_success or (cursor := response.json()["cursor"]) is None:
            return response


async def version(api, task="job"):
    return ok(await steps(api, task, dryRun=True))["version"]


def after_the_check(interfere):
    """Runs `interfere` when the check has counted everything, and the task is not closed yet."""
    go_on = removal.Removal.go_on

    async def then_interfere(self, position):
        further = await go_on(self, position)
        if self._dry_run and further is None:
            await interfere()
        return further

    return patch.object(removal.Removal, "go_on", then_interfere)


ADDITIONS = {
    "entry": lambda api: api.save("new", 1, TASK),
    "overwrite of the same size": lambda api: api.save("page", 2, TASK),
    "tags": lambda api: api.patch(f"{TASK}/state/page", json={"tags": {"a": "b"}}),
    "transaction": lambda api: api.transact({"op": "save", "id": "new", "value": 1}, scope=TASK),
    "file of a sub-task": lambda api: api.save_blob("film", b"other", IN_DEEP),
    "kept entry of no sub-task": lambda api: api.save("a", 1, f"{TASK}::subtask::none", keepAfterTask=True),
    "attempt": lambda api: api.post("/tasks/job/attempts"),
    "attempt of a sub-task": lambda api: api.post(f"/tasks/{DEEP}/attempts"),
    "sub-task": lambda api: make(api, DEEP, "new"),
}


@pytest.mark.parametrize("addition", ADDITIONS.values(), ids=ADDITIONS)
async def test_an_addition_before_or_after_the_check_refuses_the_removal_and_loses_nothing(app, api, addition):
    other = app.another().api
    await fill(other)
    counted = await version(api)
    with after_the_check(lambda: addition(other)):
        assert problem(await steps(api, ifVersion=counted)) == REFUSED
    added = await version(api)
    assert added != counted
    assert problem(await steps(api, ifVersion=counted)) == REFUSED
    await sweep_to_the_end(app)
    assert await version(api) == added

    await other.save("usable", 1, TASK)
    tasks, entries = await remove(api, dryRun=True)
    assert await remove(api, ifVersion=await version(api)) == (tasks, entries)
    await sweep_to_the_end(app)
    assert await control_keys(app) == await app.row_keys() == await app.blob_names() == []


async def test_heartbeats_locks_reads_and_refused_writes_do_not_refuse_the_removal(app, api):
    other, attempt = app.another().api, await fill(api)

    async def carry_on():
        ok(await other.post("/tasks/job/heartbeat", headers=attempt, json={"progress": 0.5}))
        ok(await other.put(f"{TASK}/locks/l", json={"holder": "h"}))
        assert await other.value("page", TASK) == 1
        assert problem(await other.put(f"{TASK}/state/a", json={"value": 1}, headers={"x-attempt": "1"}))[0] == 409
        await other.save("a", 1, f"{STORE}/tasks/job-2")

    counted = await version(api)
    await carry_on()
    with after_the_check(carry_on):
        assert await remove(api, ifVersion=counted) == (3, 2)


async def test_a_slow_write_that_lands_after_the_check_refuses_the_removal(app, api):
    slow = app.another()
    await fill(slow.api)
    counted = await version(api)
    with after_the_check(await held_back(await slow.store(), slow.api.save("slow", 1, IN_DEEP))):
        assert problem(await steps(api, ifVersion=counted)) == REFUSED
    assert await api.value("slow", IN_DEEP) == 1


@pytest.mark.parametrize("name", [{"x-write-id": "writer-1.1"}, {"idempotency-key": "k", "x-write-age": "0"}])
@pytest.mark.parametrize("place", [TASK, IN_DEEP])
async def test_a_slow_write_that_lands_after_the_close_is_never_acknowledged(app, api, place, name):
    slow = app.another()
    await fill(slow.api)

    def send():
        return slow.api.put(f"{place}/state/slow", json={"value": 1}, headers=name)

    land = await held_back(await slow.store(), send())
    await remove(api, ifVersion=await version(api))
    assert problem(await land()) == (503, "outcome_unknown")
    for after in (0, times.REOPEN_DELAY / 1000, IN_FLIGHT):
        await app.sweep(after)
        assert problem(await send()) == (503, "outcome_unknown")


@pytest.mark.parametrize("name", [{"x-write-id": "writer-1.1"}, {"idempotency-key": "k", "x-write-age": "0"}])
async def test_a_slow_kept_write_to_no_subtask_is_not_acknowledged_once_it_is_removed(app, api, name):
    slow, place, rows = app.another(), f"{TASK}::subtask::none", removal.Removal._rows
    await fill(slow.api)

    def send():
        return slow.api.put(f"{place}/state/slow", json={"value": 1, "keepAfterTask": True}, headers=name)

    async def land_first(self, *arguments):
        if not self._dry_run and landings:
            assert problem(await landings.pop()()) == (503, "outcome_unknown")
        return await rows(self, *arguments)

    landings = [await held_back(await slow.store(), send())]
    with patch.object(removal.Removal, "_rows", land_first):
        await remove(api, ifVersion=await version(api))
    await app.sweep(times.REOPEN_DELAY / 1000)
    assert await api.value("slow", place) == ABSENT
    assert problem(await send()) == (503, "outcome_unknown")


async def test_a_check_of_many_steps_holds_for_the_pages_that_it_has_passed(api, monkeypatch):
    await fill(api)
    counted = await version(api)
    monkeypatch.setattr(removal, "_TIME_ALLOWED", -1)
    monkeypatch.setattr(removal, "PAGE_RECORDS", 1)
    assert await version(api) == counted

    cursor = ""
    for _ in range(3):
        step = ok(await api.delete("/tasks/job", params={"ifVersion": counted, "cursor": cursor}))
        cursor = step["cursor"]
        assert cursor and (step["tasks"], step["entries"]) == (0, 0)
    assert problem(await steps(api, cursor=cursor)) == (400, "invalid_request")
    await api.save("a", 1, TASK)
    assert problem(await steps(api, cursor=cursor, ifVersion=counted)) == REFUSED

    dry = ok(await api.delete("/tasks/job?dryRun=true"))["cursor"]
    assert problem(await steps(api, cursor=dry, ifVersion=counted)) == (400, "invalid_request")
    assert (await remove(api, ifVersion=await version(api)))[1] == 3


async def test_a_forgotten_tasks_kept_entries_have_a_version_too(app, api):
    await fill(api)
    ok(await api.report("succeeded", 0))
    for after in (0, 0, IN_FLIGHT, IN_FLIGHT, RETENTION, RETENTION, 0):
        await app.sweep(after)
    assert await control_keys(app) == []

    counted = await version(api)
    with after_the_check(lambda: api.save("late", 1, IN_DEEP, keepAfterTask=True)):
        assert problem(await steps(api, ifVersion=counted)) == REFUSED
    assert problem(await api.get("/tasks/job")) == (404, "not_found")
    await sweep_to_the_end(app)
    assert (await control_keys(app), await api.ids(IN_DEEP)) == ([], ["film", "late"])
    assert await remove(api, ifVersion=await version(api)) == (1, 2)


async def test_a_kept_entry_that_is_written_after_the_close_is_refused_or_spared(app, api):
    await fill(api)
    rows, body = removal.Removal._rows, {"value": 1, "keepAfterTask": True}
    places = (IN_DEEP, f"{TASK}::subtask::none")

    async def write_first(self, *arguments):
        if not self._dry_run:
            for place in places:
                assert problem(await api.put(f"{place}/state/early", json=body)) == (409, "cleanup_in_progress")
            app.clock.advance(times.REOPEN_DELAY / 1000)
            for place in places:
                ok(await api.put(f"{place}/state/late", json=body))
        return await rows(self, *arguments)

    with patch.object(removal.Removal, "_rows", write_first):
        await remove(api, ifVersion=await version(api))
    await sweep_to_the_end(app)
    assert [await api.ids(place) for place in places] == [["late"], ["late"]]


async def test_a_subtask_is_removed_under_its_own_version(api):
    await fill(api)
    ok(await api.report("succeeded", task=PART))
    counted = await version(api, PART)
    await api.save("page", 2, TASK)
    assert await remove(api, path=f"/tasks/{PART}", ifVersion=counted) == (2, 1)
    assert await api.value("page", TASK) == 2


async def test_a_version_is_of_one_task_and_one_run_of_it(app, api):
    await api.save("page", 1, TASK)
    counted = await version(api)
    assert problem(await steps(api, "job-2", ifVersion=counted)) == REFUSED
    await api.save("page", 1, f"{STORE}/tasks/job-2")
    await remove(api, ifVersion=counted)
    assert await api.value("page", TASK) == ABSENT
    app.clock.advance(times.REOPEN_DELAY / 1000)
    await api.save("page", 1, TASK)
    assert problem(await steps(api, ifVersion=counted)) == REFUSED


async def test_a_condition_that_could_not_hold_is_never_ignored(app):
    api = app.caller(isolation="acme")
    await api.save("page", 1, TASK)
    for method, path in (
        ("DELETE", "/tasks/job?ifVersion="),
        ("DELETE", "/tasks/job?ifVersion=a&dryRun=true"),
        ("POST", "/purge?ifVersion=a"),
    ):
        assert problem(await api.request(method, path)) == (400, "invalid_request")
    assert await api.value("page", TASK) == 1
