"""The overview, the list of tasks, and a task."""

import re
from datetime import UTC, datetime, timedelta

from playwright.sync_api import expect

from taskstate.protocol.coordination import SHORTEST_LEASE_SECONDS
from tests.console.browser import Api, answer, names, press
from tests.support.processes import eventually


def test_the_overview_puts_what_is_stuck_first_and_says_what_is_freed_when(page, api, visit):
    api.begin("stuck", SHORTEST_LEASE_SECONDS)
    api.begin("busy")
    api.report("late", "succeeded")
    for name, size, ttl in (("a", 1000, 600), ("b", 2000, 7200), ("c", 3000, 40 * 86400), ("d", 4000, -1)):
        api.upload(name, bytes(size), "text/plain", ttl=ttl)
    api.upload("part", bytes(5000), "text/plain", task="busy")
    api.upload("result", bytes(600), "text/plain", task="busy", keepAfterTask=True)
    eventually(lambda: api.task("stuck")["stale"], "the lease to run out")

    def with_late_cleanup(route):
        """A real one takes five minutes of failing storage."""
        body = (response := route.fetch()).json()
        tasks = [task | {"overdue": task["taskId"] == "late"} for task in body["items"]]
        route.fulfill(response=response, json=body | {"items": tasks})

    page.route(re.compile(r"/v1/tasks\?"), with_late_cleanup, times=1)
    visit()
    expect(page.locator(".tile")).to_have_text(
        [
            "Stale1",
            "Seems hung0",
            "No worker0",
            "Overdue1",
            "Running2",
            "Created0",
            "Failed0",
            "Succeeded1",
            "Canceled0",
        ]
    )
    expect(names(page.get_by_role("region", name="Needs attention"))).to_have_text(["stuck", "late"])
    expect(page.locator(".chart .column")).to_have_text(
        ["", "1.0 kB", "3.0 kB", "3.0 kB", "3.0 kB", "3.0 kB", "5.0 kB", "4.6 kB"]
    )
    expect(page.get_by_role("region", name="By store").get_by_role("link")).to_have_text("DefaultStateStore15.6 kB")
    expect(page.get_by_role("region", name="By task").get_by_role("link")).to_have_text("busy5.6 kB")

    page.get_by_role("link", name="Stale 1").click()
    expect(page.get_by_label("Status")).to_have_value("stale")
    expect(names(page)).to_have_text(["stuck"])


def test_filters_are_in_the_address_and_progress_moves_by_itself(page, api, visit):
    attempt = api.begin("Export-1")
    api.heartbeat("Export-1", attempt, 0.29, "page 29")
    api.report("export-2", "failed")
    api.report("import-1", "failed")
    visit("tasks")
    expect(page.get_by_role("row", name="Export-1")).to_contain_text("29%page 29")
    page.get_by_role("link", name="import-1").focus()
    api.heartbeat("Export-1", attempt, 0.8, "page 80")
    expect(page.get_by_role("progressbar")).to_have_attribute("value", "0.8")
    expect(page.get_by_role("link", name="import-1")).to_be_focused()

    page.keyboard.press("/")
    page.keyboard.type("export\n")
    expect(names(page)).to_have_text(["Export-1", "export-2"])
    page.get_by_label("Status").select_option("failed")
    expect(names(page)).to_have_text(["export-2"])
    page.reload()
    expect(names(page)).to_have_text(["export-2"])
    page.go_back()
    expect(names(page)).to_have_text(["Export-1", "export-2"])
    for idle, message in (("1h", "No task matches"), ("soon", "“soon” is not a duration")):
        page.get_by_label("Idle for at least").fill(idle)
        press(page, "Apply")
        expect(page.get_by_text(message)).to_be_visible()


def test_an_operator_moves_among_tenants_however_they_are_spelled(page, server, tenant, visit):
    task = f"{tenant} 2026-03-04T00:00:00+00:00/a"
    for key, value in ((None, "no tenant's"), (f"Org/{tenant}", "the tenant's")):
        with (api := Api(server.url, server.token(isolation=key))).http:
            api.save("note", value, task=task)
    visit("tasks", binding={"isolation": "*"}, prefix=tenant)
    for owner, value in (("No tenant", "no tenant's"), (f"Org/{tenant}", "the tenant's")):
        page.get_by_role("row", name=owner).get_by_role("link").click()
        page.get_by_role("link", name="note").click()
        expect(page.locator("pre")).to_have_text(f'"{value}"')
        page.go_back()
        page.go_back()
        expect(page.get_by_role("link", name=task)).to_have_count(2)  # a screen stays until the next one is ready
    page.get_by_role("navigation").get_by_role("link", name="Browser").click()
    expect(page.get_by_role("link", name=task)).to_have_count(1)  # the list of tasks, which has two, has gone
    page.get_by_role("link", name=task).click()
    page.get_by_role("treeitem", name="note").click()
    expect(page.locator("pre")).to_have_text('"no tenant\'s"')


def test_a_task_is_canceled_reopened_completed_given_a_deadline_and_removed(page, api, visit):
    api.begin("job", cleanupStateAfterSeconds=60, worker="host-3")
    api.save("checkpoint", 1, task="job")
    api.save("result", 2, task="job", keepAfterTask=True)
    assert api.lock("job", "part/3", "host-3").is_success
    page.add_init_script("const now = Date.now; Date.now = () => now() + 3_600_000")  # this machine's clock is wrong
    visit("task", id="job")
    expect(page.get_by_role("region", name="Status")).to_contain_text("Attempt1Workerhost-3")
    expect(page.get_by_role("row", name="checkpoint")).to_contain_text("Will be deleted")
    expect(page.get_by_role("row", name="result")).to_contain_text("Will be kept")

    press(page, "Break")
    expect(answer(page, "Break the lock")).to_be_hidden()
    assert api.lock("job", "part/3", "host-4").is_success

    press(page, "Cancel")
    api.begin("job")
    expect(answer(page, "Cancel the task")).to_contain_text("Nothing was done, because the task changed")
    assert api.task("job")["status"] == "running"
    page.reload()
    press(page, "Cancel")
    answer(page, "Cancel the task", Reason="wrong input")
    expect(page.get_by_text("Why it was canceled: wrong input")).to_be_visible()

    press(page, "Reopen")
    answer(page, "Reopen the task")
    press(page, "Complete")
    answer(page, "Complete the task", Clean_up_after="never")
    expect(page.get_by_role("region", name="Status")).to_contain_text("CleanupNever")
    press(page, "Change deadline")
    before = datetime.now(UTC)
    page.get_by_label("Duration").fill("1d 2h")
    page.get_by_label("Delete its entries sooner").check()
    expect(answer(page, "Change the deadline")).to_be_hidden()
    task = api.task("job")
    chosen_at = datetime.fromisoformat(task["cleanup"]["deadline"]) - timedelta(hours=26)
    assert task["cleanupStateAfterSeconds"]["failed"] == 60
    assert task["status"] == "succeeded" and before - timedelta(minutes=1) <= chosen_at <= datetime.now(UTC)

    press(page, "Remove")
    expect(page.get_by_role("dialog")).to_contain_text("2 entries, 2 B")
    answer(page, "Remove the task")
    expect(page.get_by_text("No tasks yet")).to_be_visible()
    assert api.get("result", task="job").status_code == 404
