"""A confirmation holds only for what it showed."""

import itertools
import re
from datetime import datetime, timedelta

from playwright.sync_api import expect

from tests.console.browser import STORE, answer, entry_path, press

CHANGED = "Nothing was done, because the task changed"
DIFFERS = "Nothing was done, because things have changed"


def test_deleting_under_a_prefix_spares_what_was_written_after_the_count(page, api, visit):
    api.save_many({f"log::{n}": n for n in range(3)})
    visit("browse", id="log::")
    press(page, "Delete all under it")
    expect(page.get_by_role("dialog")).to_contain_text("This deletes 3 entries")
    later = {f"log::{n}": "later" for n in range(2, 50)}
    api.save_many(later)
    answer(page, "Delete 3 entries")
    expect(page.get_by_text("Deleted 2 entries. Others are still there")).to_be_visible()
    assert {item["stateId"] for item in api.call("GET", f"/stores/{STORE}/state").json()["items"]} == set(later)


def test_deleting_under_a_prefix_takes_many_pages_in_bodies_that_any_deployment_takes(page, api, visit):
    api.save_many({f"log::{n}::{'ü' * 40}": n for n in range(1200)})
    sizes = []
    page.on("request", lambda request: "bulk/delete" in request.url and sizes.append(len(request.post_data_buffer)))
    visit("browse", id="log::")
    press(page, "Delete all under it")
    answer(page, "Delete 1,200 entries")
    expect(page.get_by_text("No keys here")).to_be_visible()
    assert api.call("GET", f"/stores/{STORE}/state").json()["items"] == [] and max(sizes) <= 65536


def test_no_report_holds_for_a_task_that_changes_while_it_is_on_its_way(page, api, visit):
    def retry(task):
        return api.begin(task)

    def close(task):
        return api.report(task, "failed", cleanupStateAfterSeconds=0)

    for label, action, change, status, fields in (
        ("Cancel", "Cancel the task", retry, "running", {}),
        ("Complete", "Complete the task", retry, "running", {}),
        ("Reopen", "Reopen the task", close, "failed", {}),
        ("Change deadline", "Change the deadline", retry, "failed", {"Duration": "1h"}),
    ):
        api.report(label, status)
        visit("task", id=label)
        press(page, label)
        after = {}

        def overtake(route, _request, label=label, change=change, after=after):
            if route.request.method == "PUT":
                change(label)
                after.update(api.task(label))
            route.continue_()

        page.route(re.compile(r"/v1/tasks/[^/]+$"), overtake)
        expect(answer(page, action, **fields)).to_contain_text(CHANGED)
        page.unroute_all()
        assert api.task(label)["version"] == after["version"]


def test_a_removal_asks_again_if_more_has_been_written(page, api, visit):
    api.save("a", 1, task="job")
    visit("task", id="job")
    press(page, "Remove")
    expect(page.get_by_role("dialog")).to_contain_text("its 1 entry")
    api.save("b", 1, task=api.subtask("job", "part"))
    dialog = answer(page, "Remove the task")
    expect(dialog).to_contain_text("1 sub-task and 2 entries")
    dialog.get_by_label("I have seen").check()
    api.begin("job")
    expect(answer(page, "Remove the task")).to_contain_text(CHANGED)
    assert api.get("a", task="job").status_code == 200


def test_a_removal_asks_again_if_an_entry_has_grown_or_a_subtask_at_any_depth_runs_again(page, api, visit):
    part = api.subtask(api.subtask("job", "middle"), "part")
    api.save("a", 1, task=part)
    api.report(part, "failed")
    visit("task", id="job")
    press(page, "Remove")
    expect(page.get_by_role("dialog")).to_contain_text("1 entry, 1 B")
    api.upload("a", bytes(5000), "text/plain", task=part)
    dialog = answer(page, "Remove the task")
    expect(dialog).to_contain_text("1 entry, 5.0 kB")
    dialog.get_by_label("I have seen").check()
    dialog.get_by_label("Also remove whatever").check()
    api.begin(part)
    expect(answer(page, "Remove the task")).to_contain_text("one of its sub-tasks is running")
    expect(dialog.get_by_role("checkbox", checked=True)).to_have_count(0)
    assert api.get("a", task=part).status_code == 200


def before_each_removal(page, overtake):
    """Runs `overtake` between the dialog's last look and its request."""

    def intercept(route):
        if route.request.method == "DELETE" and "dryRun" not in route.request.url:
            overtake()
        route.continue_()

    page.route(re.compile(r"/v1/tasks/job(\?|$)"), intercept)


def test_a_removal_spares_a_write_that_overtakes_it_unless_the_user_waives_that(page, api, visit):
    api.save("a", 0, task="job")
    numbers = itertools.count(1)
    visit("task", id="job")
    press(page, "Remove")
    dialog = page.get_by_role("dialog")
    expect(dialog).to_contain_text("1 entry, 1 B")
    before_each_removal(page, lambda: api.save("a", next(numbers), task="job"))
    for number in (1, 2):
        answer(page, "Remove the task")
        expect(dialog).to_contain_text(DIFFERS, timeout=20_000)
        assert api.get("a", task="job").json()["value"] == number
        dialog.get_by_label("I have seen").check()
    dialog.get_by_label("Also remove whatever").check()
    expect(answer(page, "Remove the task")).to_be_hidden(timeout=20_000)
    assert api.get("a", task="job").status_code == 404


def test_a_removal_goes_ahead_through_the_heartbeats_of_a_worker_that_it_warned_of(page, api, visit):
    attempt = api.begin("job")
    visit("task", id="job")
    press(page, "Remove")
    expect(page.get_by_role("dialog")).to_contain_text("A worker is still on it")
    before_each_removal(page, lambda: api.heartbeat("job", attempt, 0.5, "half"))
    expect(answer(page, "Remove the task")).to_be_hidden(timeout=20_000)
    assert api.call("GET", "/tasks").json()["items"] == []


def test_completing_asks_again_if_the_worker_returns_and_says_what_each_status_does_to_it(page, api, visit):
    api.begin("job")
    stale = api.task("job") | {"stale": True}  # a lease short enough to wait for would run out again during the test
    page.route("**/v1/tasks/job", lambda route: route.fulfill(response=route.fetch(), json=stale))
    visit("task", id="job")
    press(page, "Complete")
    page.unroute_all(behavior="wait")
    dialog = answer(page, "Complete the task")
    expect(dialog.locator(".notice")).to_contain_text(["a success does not stop it", DIFFERS])
    assert api.task("job")["status"] == "running"
    dialog.get_by_label("As", exact=True).select_option("failed")
    expect(dialog).to_contain_text("A failure ends its attempt")
    dialog.get_by_role("checkbox").check()
    expect(answer(page, "Complete the task")).to_be_hidden()
    assert api.task("job")["attemptState"] == "superseded"


def test_ending_a_task_shows_the_date_that_will_apply_and_what_goes_then(page, api, visit):
    api.begin("job", cleanupStateAfterSeconds={"canceled": 0, "failed": 7200})
    api.begin(api.subtask("job", "part"))
    visit("task", id="job")
    dialog = page.get_by_role("dialog")
    press(page, "Cancel")
    expect(dialog.locator(".notice")).to_contain_text("At once, its entries are deleted")
    press(dialog, "Close")
    press(page, "Complete")
    expect(dialog.locator(".facts")).to_contain_text("the server's default delay")
    dialog.get_by_label("As", exact=True).select_option("failed")
    expect(dialog.locator(".facts")).to_contain_text(re.compile("in 2h|in 1h 59m"))
    dialog.get_by_label("Clean up after").fill("0")
    expect(dialog.locator(".notice").last).to_contain_text(re.compile("At once.*all its sub-tasks.*is canceled"))


def test_a_subtask_shows_the_deadline_of_an_ancestor_that_comes_first(page, api, visit):
    part = api.subtask(api.subtask("job", "middle"), "part")
    api.report(part, "failed", cleanupStateAfterSeconds=86400)
    visit("task", id=part)
    dialog, inherited = page.get_by_role("dialog"), re.compile(r"in \d+m( \d+s)?\)?With job")
    press(page, "Reopen")
    expect(dialog).to_contain_text("its entries stay")
    api.report("job", "failed", cleanupStateAfterSeconds=1800)
    expect(answer(page, "Reopen the task")).to_contain_text(re.compile(f"deadline of job still applies.*{DIFFERS}"))
    expect(dialog).not_to_contain_text("its entries stay")
    press(dialog, "Close")
    expect(page.get_by_role("region", name="Status")).to_contain_text(inherited)
    press(page, "Change deadline")
    dialog.get_by_label("Duration").fill("7d")
    expect(dialog.locator(".facts dd")).to_have_text([inherited, inherited])
    expect(dialog.locator(".notice")).to_contain_text("The deadline of job comes first")
    dialog.locator(".notice").get_by_role("link").click()
    expect(dialog).to_have_count(0)
    for screen, values in (("task", {"id": api.task(part)["parent"]}), ("tasks", {})):
        visit(screen, **values)
        expect(page.get_by_role("row", name="part")).to_contain_text(inherited)


def test_a_dialog_opens_before_what_it_loads_and_goes_with_its_page(page, api, visit):
    api.begin("job")
    api.report("job", "failed")
    held = []
    page.route(re.compile("dryRun=true|taskstate::error"), lambda route: held.append(route))
    for label in ("Remove", "Traceback"):
        visit("task", id="job")
        press(page, label)
        expect(page.get_by_role("dialog")).to_contain_text("Loading")
        expect(page.locator("dialog .primary:visible:enabled")).to_have_count(0)
        page.evaluate("location.hash = '#/tasks'")
        expect(page.get_by_role("dialog")).to_have_count(0)
    page.unroute_all(behavior="ignoreErrors")


def test_a_conflict_shows_characters_that_cannot_be_seen(page, api, visit):
    api.save("a", "pay me now")
    visit("browse", id="a")
    press(page, "Edit")
    api.save("a", "pay\u200b me\xa0now")
    expect(answer(page, "Save").locator("ins")).to_have_text(["⟨U+200B⟩", "⟨U+00A0⟩"])


def test_a_conflict_shows_each_change_in_a_large_value_and_no_held_key_saves_through_it(page, api, visit):
    value = {"rows": [{"n": n, "state": "open"} for n in range(2000)], "note": "word " * 9000}
    api.save("a", value)
    visit("browse", id="a")
    press(page, "Edit")
    value["rows"][3]["state"], value["rows"][1990]["state"] = "paid", "void"
    value["note"] = "word " * 8000 + "changed " + "word " * 999
    theirs = api.save("a", value)["etag"]
    writes = []
    page.on("request", lambda request: request.method == "PATCH" and writes.append(request))
    page.keyboard.down("Control")
    page.keyboard.down("Enter")
    expect(page.locator(".excerpt ins")).to_have_text(["paid", "void", "changed"])
    expect(page.locator(".excerpt del")).to_have_text(["open", "open", "word"])
    expect(page.get_by_text("What they changed, in 3 places")).to_be_visible()
    assert len(page.locator(".excerpt").text_content()) < 1000

    page.keyboard.up("Enter")
    page.keyboard.down("Enter")  # a second press, before the box is ticked
    page.get_by_role("checkbox").evaluate("box => { box.checked = true }")
    page.keyboard.down("Enter")  # the key repeats
    page.keyboard.up("Enter")
    page.keyboard.up("Control")
    assert len(writes) == 1 and api.get("a").json()["etag"] == theirs

    api.call("PATCH", entry_path("a"), json={"merge": {"again": 1}})
    press(page, "Save mine over it")
    expect(page.locator(".excerpt")).to_contain_text("again")
    expect(page.get_by_role("checkbox")).not_to_be_checked()


DIFFERENCES = """async () => {
  const { difference } = await import("./lib/diff.js");
  let seed = 1;
  const random = (below) => (seed = (seed * 48271) % 2147483647) % below;
  const text = (words) => Array.from({ length: words }, () => ["a", "b", " ", ",", "😀"][random(5)]).join("");
  const pairs = Array.from({ length: 500 }, (_, n) => [text(n ? random(30) : 9000), text(n ? random(30) : 9000)]);
  const without = (pieces, kind) => pieces.flatMap(([its, piece]) => (its === kind ? [] : piece)).join("");
  return pairs.filter(([a, b]) => {
    const pieces = difference(a, b);
    return without(pieces, "added") !== a || without(pieces, "removed") !== b;
  });
}"""


def test_a_difference_always_adds_up_to_both_texts(page, visit):
    visit()
    assert page.evaluate(DIFFERENCES) == []


def test_stop_ends_the_request_and_says_that_it_may_still_happen(page, api, visit):
    api.save("a", 1)
    api.begin("job")
    page.route(re.compile("/v1/"), lambda route: route.request.method == "GET" and route.continue_())
    for screen, state_id, label, action, fields in (
        ("browse", "a", "Edit", "Save", {"Value": "2"}),
        ("browse", "a", "TTL and tags", "Save", {"Expires_in": "1h"}),
        ("browse", "a", "Delete", "Delete it", {}),
        ("browse", "a", "New value", "Save", {"Key": "b", "Value": "2"}),
        ("task", "job", "Cancel", "Cancel the task", {}),
    ):
        visit(screen, id=state_id)
        press(page, label)
        with page.expect_request(lambda request: request.method != "GET"):
            dialog = answer(page, action, **fields)
        with page.expect_event("requestfailed", lambda request: request.method != "GET"):
            press(dialog, "Stop")
        expect(page.get_by_text("what was already sent may still happen")).to_be_visible()


def test_a_refresh_never_moves_the_focus_to_another_task_or_button(page, api, visit):
    api.begin("b")
    visit("tasks")
    page.get_by_role("link", name="b", exact=True).focus()
    api.begin("a")
    page.get_by_role("link", name="a", exact=True).wait_for()
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", level=1)).to_have_text("bRunning")

    page.get_by_role("button", name="Complete").focus()
    api.report("b", "failed")
    page.get_by_role("button", name="Reopen").wait_for()
    assert page.evaluate("document.activeElement.matches('main div')")


def test_a_delay_is_set_for_one_status_alone(page, api, visit):
    for task, own, others in (("map", {"failed": 86400}, {"failed": 86400}), ("unset", None, {})):
        api.begin(task, cleanupStateAfterSeconds=own)
        visit("task", id=task)
        press(page, "Cancel")
        expect(answer(page, "Cancel the task", Clean_up_after="1m")).to_be_hidden()
        assert api.task(task)["cleanupStateAfterSeconds"] == others | {"canceled": 60}


def test_a_deadline_is_put_off_by_default_and_comes_sooner_only_with_consent(page, api, visit):
    def deadline():
        return datetime.fromisoformat(api.task("job")["cleanup"]["deadline"])

    api.report("job", "failed")
    old = deadline()
    visit("task", id="job")
    press(page, "Change deadline")
    dialog = page.get_by_role("dialog")
    dates = dialog.locator(".facts dd")
    for typed, result in (
        ("2w", "in 43d 23h|in 44d"),
        ("1.5d 12h", "in 31d 23h|in 32d"),
        ("-1", "Never"),
        ("0.5s", "not a whole number of seconds"),
        ("9999w", "over the longest duration"),
    ):
        dialog.get_by_label("Duration").fill(typed)
        expect(dates).to_have_text([re.compile("in 29d 23h|in 30d"), re.compile(result)])
    expect(answer(page, "Change the deadline", Duration="7d")).to_be_hidden()
    assert deadline() == old + timedelta(days=7)

    press(page, "Change deadline")
    dialog.get_by_label("Change").select_option(label="Clean up in")
    answer(page, "Change the deadline", Duration="7")
    expect(dates.last).to_contain_text(re.compile(r"\(in \ds\)"))
    assert deadline() == old + timedelta(days=7)
    dialog.get_by_label("Duration").fill("7d")
    dialog.get_by_label("Delete its entries sooner").check()
    expect(answer(page, "Change the deadline")).to_be_hidden()
    assert abs(deadline() - (old - timedelta(days=23))) < timedelta(hours=1)
