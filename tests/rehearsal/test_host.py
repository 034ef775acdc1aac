"""The app behind the front, which treats paths, bodies and slots as the Functions host does."""

import secrets
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import httpx
import pytest

from state.functions.paths import RAW_URL_HEADER
from taskstate import StateClient
from tests.console.browser import address, answer, chromium, press
from tests.support.app import STATE, STORE, ok, problem
from tests.support.processes import eventually

ODD_IDS = [
    "aa",
    "a%41",
    "a%2541",
    "50%",
    "50%25",
    "a/b",
    "a%2fb",
    "a b",
    "a%20b",
    "é",
    "%c3%a9",
    "%ff",
    "..",
    "a;b?c#d",
]


def blob_names(rehearsal):
    with rehearsal.storage.blob_service() as service:
        return {blob.name for blob in service.get_container_client("defaultstatestore").list_blobs()}


@pytest.fixture
def task():
    """The path of a namespace that no other test uses."""
    return f"{STORE}/tasks/{secrets.token_hex(4)}"


@pytest.fixture(params=[False, True], ids=["no raw path", "raw path"])
def raw_path(request, http, fronts):
    http.base_url = f"{fronts[request.param].url}/api/v1"
    return request.param


def saved(http, task):
    return {item["stateId"]: item["value"] for item in ok(http.get(f"{task}/state?values=true"))["items"]}


def test_a_task_completes_the_change_feed_function_fires_and_its_blobs_are_gone(rehearsal):
    with rehearsal.timer.paused, StateClient(rehearsal.url, rehearsal.admin_token()) as client:
        earlier = blob_names(rehearsal)
        with rehearsal.feed.paused:
            with client.store().task("main-job").running(cleanup_after={"succeeded": 0}) as job:
                job.upload("report", b"kept", keep_after_task=True)
                kept = blob_names(rehearsal)
                job.upload("small", b"scratch")
                job.upload("large", bytes(20 * 2**20))
                job.save("rows", ["a value that is stored as a blob"] * 3000)
            assert len(kept - earlier) == 1 and len(blob_names(rehearsal) - kept) == 3

        log = rehearsal.folder / "triggers.log"
        eventually(lambda: "task_changed ['task::main-job']: ok" in log.read_text(), "the change feed")
        assert blob_names(rehearsal) == kept
        assert client.store().task("main-job").download_bytes("report") == b"kept"
        eventually(lambda: log.read_text().count("blob_changed BlobDeleted") >= 3, "the blob events")


def test_a_percent_encoded_id_reaches_its_own_key_or_is_refused(http, task, raw_path):
    accepted = {}
    for state_id in ODD_IDS:
        response = http.put(f"{task}/state/{quote(state_id, safe='').replace('.', '%2E')}", json={"value": state_id})
        if response.is_success:
            accepted[state_id] = state_id
        elif state_id != "..":
            assert problem(response) == (400, "invalid_key") and "::b64:" in response.text
    assert saved(http, task) == accepted
    unambiguous = ["aa", "50%", "a b", "é", "a;b?c#d"]
    assert list(accepted) == ([state_id for state_id in ODD_IDS if state_id != ".."] if raw_path else unambiguous)
    assert problem(http.put(f"{task}/state/a%FF", json={"value": 1})) == (400, "invalid_key")


@pytest.mark.parametrize("route", ["/tasks/a%2541", f"{STORE}/tasks/a%2541/state/x", f"{STORE}/locks/a%2541"])
def test_every_id_in_a_path_is_guarded(http, route):
    assert problem(http.get(route)) == (400, "invalid_key")


def test_a_raw_path_is_used_only_where_it_agrees(http, task):
    def put(sent, raw):
        return http.put(
            f"{task}/state/{sent}", json={"value": 1}, headers={RAW_URL_HEADER: f"/api/v1{task}/state/{raw}"}
        )

    assert ok(put("mine", "another"))["stateId"] == "mine"
    assert problem(put("a%2541", "b%2541")) == (400, "invalid_key")
    # These are what a front end that decodes the path itself would pass on.
    assert ok(put("a%41", "a%2541?wait=1"))["stateId"] == "a%41"
    assert ok(put("a/blob", "a%2Fblob"))["stateId"] == "a/blob"
    assert problem(put("x", "y/%2E%2E/x")) == (400, "invalid_key")


def test_the_client_and_the_console_can_use_every_id(rehearsal, fronts, raw_path):
    url, token, task_id = fronts[raw_path].url, rehearsal.admin_token(), f"{raw_path}%41".lower()
    with StateClient(url, token) as client, chromium() as browser:
        job, page = client.store().task(task_id), browser.new_page()
        page.set_default_timeout(60_000)
        for state_id in ODD_IDS:
            job.save(state_id, state_id)
            with job.lock(state_id) as lock:
                lock.save(state_id, f"in {state_id}")
        assert {state_id: job.value(state_id) for state_id in ODD_IDS} == {one: f"in {one}" for one in ODD_IDS}

        for state_id in ("a%41", "50%25"):
            page.goto("about:blank")
            page.goto(address(url, "browse", token=token, task=task_id, id=state_id))
            page.get_by_text(f'"in {state_id}"').first.wait_for()
            press(page, "Delete")
            answer(page, "Delete it").wait_for(state="hidden")
        assert {entry.state_id for entry in job.list()} == set(ODD_IDS) - {"a%41", "50%25"}

        # The console sends a file straight to storage, which is another origin.
        page.goto(address(url, "browse", task=task_id))
        press(page, "Upload a file")
        page.get_by_label("File", exact=True).set_input_files(
            {"name": "f%41", "mimeType": "a/b", "buffer": bytes(2**20)}
        )
        answer(page, "Upload").wait_for(state="hidden")
        assert job.download_bytes("f%41") == bytes(2**20)


def test_a_body_just_past_the_limit_gets_our_413_and_not_the_hosts_500(rehearsal, http, task):
    def put(size, suffix=""):
        return http.put(f"{task}/state/a{suffix}", content=b'{"value": 1}'.ljust(size))

    ours, hosts = rehearsal.sizing.body_limit, rehearsal.sizing.host_body_limit
    ok(put(ours))
    for size in (ours + 1, hosts):
        assert problem(put(size)) == problem(put(size, "/blob")) == (413, "too_large")
    refused = put(hosts + 1)
    assert (refused.status_code, refused.content) == (500, b"")


def test_a_chunked_body_which_the_host_drops_is_refused(http, task):
    ok(http.put(f"{task}/state/a/blob", content=b"whole"))
    assert problem(http.put(f"{task}/state/a/blob", content=iter([b"chunked"]))) == (411, "length_required")
    assert http.get(f"{task}/state/a/blob").content == b"whole"


def test_a_wait_ends_early_and_frees_its_slot_while_the_clients_go_on_waiting(rehearsal, http):
    """The lock's lease ends at 50 seconds, so a request that waited its whole minute would be granted the lock."""
    task = f"{STORE}/tasks/patient"
    entry = ok(http.put(f"{task}/state/a", json={"value": 1}))
    fence = ok(http.put(f"{task}/locks/held", json={"holder": "first", "lease": 50}))["fence"]
    reads = [
        f"{task}/state/a",
        f"{STORE}/references/{entry['id']}",
        f"{task}/state",
        f"{task}/children",
        "/tasks/patient",
    ]
    etags = {path: http.get(path).headers["etag"] for path in reads}

    def lock_and_leave(job):
        with job.lock("held", timeout=300) as lock:
            return lock.fence

    with StateClient(rehearsal.url, rehearsal.admin_token()) as client, ThreadPoolExecutor(12) as threads:
        job = client.store().task("patient")
        awaited, locked = threads.submit(job.wait_for, "later", timeout=300), threads.submit(lock_and_leave, job)
        eventually(lambda: rehearsal.front.busy_slots() >= 2, "the clients to wait")
        unchanged = [
            threads.submit(http.get, f"{path}?wait=60", headers={"if-none-match": etags[path]}) for path in reads
        ]
        absent = threads.submit(http.get, f"{task}/state/absent?wait=60")
        second = threads.submit(http.put, f"{task}/locks/held?wait=60", json={"holder": "second"})
        with pytest.raises(httpx.ReadTimeout):
            http.get(f"{task}/state/abandoned?wait=60", timeout=0.5)

        answers = [
            (read.result().status_code, read.result().headers.get("retry-after")) for read in [*unchanged, absent]
        ]
        assert answers == [(304, "0")] * len(reads) + [(404, "0")]
        assert problem(second.result()) == (409, "lock_held")
        eventually(lambda: rehearsal.front.busy_slots() <= 2, "the abandoned wait to give up its slot")
        assert ok(http.get(f"{task}/locks/held"))["fence"] == fence, "so it did not wait its whole minute either"

        assert not awaited.done() and not locked.done()
        job.save("later", "at last")
        ok(http.post(f"{task}/locks/held/release", json={"holder": "first", "fence": fence}))
        assert awaited.result().value == "at last" and locked.result() > fence


def test_waiters_leave_slots_for_the_blob_event_that_they_wait_for(rehearsal, http):
    ticket = ok(http.post(f"{STATE}/arriving/uploads", json={"autoComplete": True}))
    slots, waiters = rehearsal.sizing.concurrency, rehearsal.sizing.waiters
    with rehearsal.timer.paused, ThreadPoolExecutor(slots) as threads:
        reads = [threads.submit(http.get, f"{STATE}/arriving?wait=20") for _ in range(slots)]
        eventually(lambda: sum(read.done() for read in reads) >= slots - waiters, "the surplus to be turned away")
        httpx.put(ticket["url"], content=b"arrived", headers=ticket["headers"]).raise_for_status()
        assert sorted(read.result().status_code for read in reads) == [200] * waiters + [404] * (slots - waiters)
