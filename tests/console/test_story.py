"""Which tasks ended last and why, who is stuck, and a task's timeline and sub-tasks."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from playwright.sync_api import expect

from taskstate import StateClient, Step
from tests.console.browser import answer, names, press


def test_the_list_has_the_latest_failure_first_with_its_reason_and_is_as_it_was_left(page, api, visit):
    for number in range(52):
        api.report(f"job-{number * 7 % 52:02}", "failed", failure=f"reason {number}")
    api.report("later", "succeeded")
    visit("tasks")
    expect(names(page).first).to_have_text("job-45")
    page.get_by_label("Status").select_option("ended")
    expect(names(page).first).to_have_text("later")
    page.get_by_label("Status").select_option("failed")
    expect(page.locator("tbody tr").first).to_contain_text("job-45Failedreason 51")
    page.get_by_role("link", name="Next page").click()
    expect(names(page)).to_have_text(["job-07", "job-00"])
    page.get_by_role("link", name="job-00").click()
    page.get_by_role("main").get_by_role("link", name="Tasks").click()
    expect(names(page)).to_have_text(["job-07", "job-00"])


def test_a_hung_worker_and_a_reopened_task_count_as_stuck(page, api, visit):
    for task in ("hung", "parent", "reopened"):
        api.heartbeat(task, api.begin(task, worker=f"on-{task}"), 0.5, "half")
    api.begin("silent")
    api.subtask("parent", "part")
    api.report("reopened", "failed")
    api.report("reopened", "running", reopen=True)

    def an_hour_after_any_progress(route):
        earlier = f'"progressAt":"{(datetime.now(UTC) - timedelta(hours=1)).isoformat()}"'
        response = route.fetch()
        route.fulfill(response=response, body=re.sub(r'"progressAt":"[^"]*"', earlier, response.text()))

    page.route(re.compile(r"/v1/tasks[/?]"), an_hour_after_any_progress)
    visit()
    stuck = page.get_by_role("region", name="Needs attention")
    expect(stuck.locator("tbody tr")).to_have_text([re.compile("^hungRunningSeems hung"), re.compile("No worker")])
    expect(stuck).not_to_contain_text("on-reopened")
    for tile, task, notice in (("Seems hung", "hung", "seems hung"), ("No worker", "reopened", "No worker is on it")):
        page.get_by_role("link", name="Overview").click()
        page.get_by_role("link", name=f"{tile} 1").click()
        expect(names(page)).to_have_text([task])
        page.get_by_role("link", name=task).click()
        expect(page.locator(".notice")).to_contain_text(notice)
    page.unroute_all(behavior="ignoreErrors")


def test_the_overview_says_when_it_counted_notices_an_outage_and_counts_again(page, api, visit):
    page.clock.install()
    visit()
    expect(page.get_by_text("No tasks yet")).to_be_visible()
    page.route("**/v1/**", lambda route: route.abort())
    page.clock.fast_forward(120_000)
    expect(page.get_by_text("This is out of date. The server did not answer.")).to_be_visible()
    expect(page.get_by_text("Counted at")).to_contain_text("(2m")
    page.unroute_all()
    api.begin("job")
    press(page, "Refresh")
    expect(page.get_by_role("link", name="Running 1")).to_be_visible()
    expect(page.get_by_text("This is out of date")).to_have_count(0)


def test_the_timeline_has_each_attempt_with_its_steps_and_a_step_can_be_forgotten(page, server, api, tenant, visit):
    long_name, calls = "n" * 200, []
    with StateClient(server.url, server.token(isolation=tenant)) as client:
        task = client.store().task("job")
        with suppress(OSError), task.running(worker="first") as job:
            job.step("Split", lambda: {"id": 636341866924868914})
            job.step(Step("key", sensitive=True), lambda: "s3cret")
            raise OSError("the disk is full")
        with task.running(worker="second") as job:
            job.step(long_name, lambda: b"bytes")
            job.progress(1, "m" * 900)
        entry = api.get("step::Split~exact~", task="job").json()
        finished = datetime.fromisoformat(entry["modified"]) - timedelta(hours=1)  # as after an import
        times = {"started": (finished - timedelta(seconds=90)).isoformat(), "finished": finished.isoformat()}
        api.save("step::Split~exact~", entry["value"], task="job", tags=entry["tags"] | times)

        visit("task", id="job")
        rows = page.get_by_role("region", name="Timeline").get_by_role("listitem")
        expect(rows).to_have_text(
            [
                re.compile(r"^Attempt 1Failedfirst · .*OSErrorTraceback$"),
                re.compile(r'^Split1m 30s\{"id":636341866924868914\}Forget$'),
                re.compile(r"^key\d.*sSensitiveForget$"),
                re.compile(r"^Attempt 2Succeededsecond · "),
                re.compile(f"^{long_name}….*5 B of "),
            ]
        )
        assert "s3cret" not in page.content()
        expect(page.get_by_role("region", name="Entries")).to_contain_text("No entries")
        press(page, "Traceback")
        expect(page.get_by_role("dialog")).to_contain_text("OSError: the disk is full")
        press(page, "Close")

        press(rows.nth(1), "Forget")
        expect(answer(page, "Forget the step")).to_be_hidden()
        expect(rows).to_have_count(4)
        with task.running(reopen=True) as job:
            job.step("Split", lambda: calls.append("Split"))
            job.step(long_name, lambda: calls.append(long_name))
        assert calls == ["Split"]
        expect(rows.last).to_contain_text(re.compile("^Split.*null"))


def test_many_steps_are_folded_and_hide_no_other_entry(page, api, visit):
    attempt = api.begin("job")
    api.save_many({f"step::{n:04}": n for n in range(1001)}, task="job", tags={"attempt": str(attempt)})
    api.save("summary", 1, task="job")
    visit("task", id="job")
    expect(page.get_by_role("button", name="Forget")).to_have_count(12)
    expect(page.get_by_text("only the first 1,000 by name")).to_be_visible()
    expect(names(page.get_by_role("region", name="Entries"))).to_have_text(["summary"])
    press(page, "Show 988 earlier steps")
    expect(page.locator(".timeline code")).to_have_count(1000)


def test_subtasks_show_by_status_a_page_at_a_time_and_are_listed_again_only_when_they_change(page, api, visit):
    parts = [api.subtask("job", f"part-{n:02}") for n in range(30)]
    api.report(parts[28], "failed", failure="no input")
    listings = []
    page.on("request", lambda request: "/subtasks?" in request.url and listings.append(request.url))
    visit("task", id="job")
    subtasks = page.get_by_role("region", name="Sub-tasks")
    expect(subtasks.locator(".tabs a")).to_have_text(
        ["Failed 1", "Running 0", "Created 29", "Canceled 0", "Succeeded 0"]
    )
    expect(subtasks.locator("tbody tr")).to_contain_text(["part-28Failedno input"])
    for _ in range(2):
        with page.expect_response(re.compile("/v1/tasks/job$")):
            pass
    assert len(listings) == 1
    api.report(parts[3], "failed")
    expect(names(subtasks)).to_have_text(["part-03", "part-28"])

    subtasks.get_by_role("link", name="Created 28").click()
    expect(names(subtasks)).to_have_count(25)
    expect(subtasks.get_by_role("link", name="Created 28")).to_be_focused()
    subtasks.get_by_role("link", name="Next page").click()
    subtasks.get_by_role("link", name="part-29").click()
    expect(page.get_by_text("A sub-task of job")).to_be_visible()
    page.go_back()
    expect(names(subtasks)).to_have_text(["part-26", "part-27", "part-29"])


def test_long_texts_show_whole(page, api, visit):
    message = "word " * 190 + "end"
    api.heartbeat("job", api.begin("job"), 0.5, message)
    api.upload("a.csv", f"id,note\n1,{message}\n".encode(), "text/csv")
    is_cut = "text => [text, text.parentElement].some((box) => box.scrollWidth > box.clientWidth + 1)"
    for screen, values in (("tasks", {}), ("task", {"id": "job"}), ("browse", {"id": "a.csv"})):
        visit(screen, **values)
        assert not page.get_by_text(message).first.evaluate(is_cut)
