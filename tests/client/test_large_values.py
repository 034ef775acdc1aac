"""Values past the body limit, through the clients and the command line, against the lowest limit."""

import asyncio
import json
import secrets
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from taskstate import (
    AsyncStateClient,
    BlobMissing,
    Forbidden,
    IdempotencyKeyReused,
    InvalidRequest,
    LockLost,
    NotFound,
    OutcomeUnknown,
    PreconditionFailed,
    StateClient,
    Superseded,
    TooLarge,
)
from taskstate.client.http.transport import NoAnswer, Response
from taskstate.protocol import limits
from tests.client.tap import Tap
from tests.support import emulators as emulation
from tests.support.rehearsal import rehearsing
from tests.support.server import serve

LIMIT = limits.LOWEST_BODY_LIMIT
SMALL = {"TASKSTATE_BODY_LIMIT_BYTES": str(LIMIT)}
MEDIUM = "é" * LIMIT
"""Too large for a request, but not for a response."""
LARGE = {"n": 1, "text": "x" * 1_200_000}


@pytest.fixture(scope="session")
def server(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    if request.param == "embedded":
        with serve(folder, settings=SMALL) as server:
            yield server
    elif request.param == "rehearsal":
        with rehearsing(folder) as server:
            yield server
    else:
        with emulation.running(folder) as emulators, serve(folder, settings=emulators.settings | SMALL) as server:
            yield server


@pytest.fixture
def tap(client):
    """Every test that has it also shows that no body is past the limit, or one that the Functions host parses."""
    tap = Tap()
    tap.on(client)
    yield tap
    for request in tap.requests:
        if "sig=" not in request.url and request.content is not None:
            assert len(request.content) <= LIMIT and request.content.startswith(b"\x1e")


@pytest.fixture
def store(client, tap):
    return client.store()


@pytest.fixture
def other(server, token):
    with StateClient(server.url, token) as client:
        yield client.store()


def nothing_uploading(store):
    return sum(usage.uploading.entries for usage in store.usage()) == 0


def is_write(request):
    return request.method != "GET" and "sig=" not in request.url and "upload" not in request.url


def test_the_largest_value_comes_back_exactly_and_a_larger_one_is_not_sent(store, tap):
    largest = "x" * (limits.VALUE_BYTES - 2)
    assert store.save("a", largest).size == limits.VALUE_BYTES and store.value("a") == largest
    tap.requests.clear()
    with pytest.raises(TooLarge, match="A value is at most"):
        store.save("a", largest + "x")
    assert [request for request in tap.requests if request.method != "GET"] == []


@pytest.mark.parametrize("value", [MEDIUM, LARGE], ids=["medium", "large"])
def test_a_save_has_its_options_and_conditions_and_no_entry_shows_a_url(client, store, value):
    saved = store.save("a", value, ttl=600, tags={"k": "v"}, sensitive=True, create_only=True)
    for entry in (saved, store.get("a"), client.get(saved.reference), store.patch("a", tags={"k": "v"})):
        assert (entry.value, entry.ttl, entry.tags, entry.sensitive) == (value, 600, {"k": "v"}, True)
        assert not entry.has_blob and entry.sha256 is None and "sig=" not in str(dict(entry))
    for stale in ({"create_only": True}, {"etag": saved.etag}):
        with pytest.raises(PreconditionFailed):
            store.save("a", value, **stale)
    with pytest.raises(NotFound, match="holds a value"):
        store.download_bytes("a")
    with pytest.raises(InvalidRequest, match="Only a number"):
        store.increment("a")
    assert store.copy("a", "b").sensitive and store.value("b") == value and nothing_uploading(store)


def test_small_bodies_never_ask_for_the_limit(store, tap):
    store.save_many({"a": "x" * (LIMIT * 2 // 5), "b": "x" * (LIMIT * 2 // 5)})
    store.upload("c", b"{}")
    assert store.value("a") and len(tap.requests) == 3


def test_updates_and_merges_from_many_threads_lose_nothing(store):
    store.save("a", LARGE, ttl=600, tags={"k": "v"})

    def change(n):
        if n % 2:
            return store.update("a", lambda value: value | {f"k{n}": n})
        return store.patch("a", merge={f"k{n}": n})

    with ThreadPoolExecutor(4) as threads:
        assert all(entry.value[f"k{n}"] == n for n, entry in enumerate(threads.map(change, range(8))))
    entry = store.get("a")
    assert (entry.value, entry.ttl, entry.tags) == (LARGE | {f"k{n}": n for n in range(8)}, 600, {"k": "v"})
    assert nothing_uploading(store)


def test_a_merge_patch_may_itself_be_past_the_limit(store):
    with pytest.raises(NotFound):
        store.patch("a", merge=LARGE)
    stale = store.save("a", {"kept": 1, "n": 0}).etag
    assert store.patch("a", merge=LARGE).value == store.value("a") == LARGE | {"kept": 1}
    with pytest.raises(PreconditionFailed):
        store.patch("a", merge={"n": 2}, etag=stale)
    assert store.patch("a", merge={"text": None}).value == store.value("a") == {"kept": 1, "n": 1}


CALLS = {
    "save": lambda store, key: store.save("p::1::a", LARGE | {"n": 2}, idempotency_key=key),
    "merge": lambda store, key: store.patch("p::1::a", merge={"n": 2}, idempotency_key=key),
    "large merge": lambda store, key: store.patch("p::1::a", merge=LARGE | {"n": 2}, idempotency_key=key),
    "bulk": lambda store, key: store.save_many({"p::1::a": LARGE | {"n": 2}}, idempotency_key=key)[0].entry,
    "transaction": lambda store, key: (
        (store.transaction(idempotency_key=key).save("p::1::b", MEDIUM).patch("p::1::a", merge={"n": 2}).commit())[
            1
        ].entry
    ),
}


@pytest.mark.parametrize("call", CALLS)
def test_a_repeated_call_gets_its_first_answer_and_writes_nothing(store, call):
    store.save("p::1::a", LARGE)
    first = CALLS[call](store, "key")
    assert CALLS[call](store, "key").value == first.value == LARGE | {"n": 2}
    later = store.save("p::1::a", LARGE | {"n": 3})
    assert CALLS[call](store, "key").etag == first.etag and store.get("p::1::a").etag == later.etag
    with pytest.raises(IdempotencyKeyReused):
        store.save("p::1::a", LARGE | {"n": 4}, idempotency_key="key")
    assert nothing_uploading(store)


@pytest.mark.parametrize("call", CALLS)
def test_a_write_whose_reply_is_lost_is_not_applied_over_the_next_one(store, other, tap, call):
    store.save("p::1::a", LARGE)
    later = []

    def lose(request, response):
        if is_write(request) and response.status < 300 and not later:
            later.append(other.save("p::1::a", LARGE | {"n": 3}))
            raise NoAnswer("cut", sent=True)
        return response

    tap.alter = lose
    assert CALLS[call](store, None).value == LARGE | {"n": 2} and store.get("p::1::a").etag == later[0].etag


@pytest.mark.parametrize("call", CALLS)
def test_an_upload_that_ends_before_its_write_is_made_again(store, other, tap, call):
    store.save("p::1::a", LARGE)
    ended = []

    def end(request, response):
        if request.url.endswith("/value-uploads") and not ended:
            ended.append(
                other.abort_upload(
                    request.url.split("/")[-2].replace("%3A", ":"), json.loads(response.content)["uploadId"]
                )
            )
        return response

    tap.alter = end
    assert CALLS[call](store, "key").etag == store.get("p::1::a").etag and ended[0].status == "aborted"


def test_attempts_and_locks_hold_and_a_repeat_outlasts_its_attempt(store):
    job = store.task("job")
    with pytest.raises(Superseded), job.running() as first:
        saved = first.save("a", LARGE, idempotency_key="key")
        with store.task("job", attempt=0).running() as second:
            assert first.save("a", LARGE, idempotency_key="key").etag == saved.etag
            with pytest.raises(Superseded):
                first.save("a", MEDIUM)
            assert second.value("a") == LARGE
    with pytest.raises(LockLost), store.lock("p::1") as held:
        held.save("p::1::a", LARGE)
        store.break_lock("p::1")
        held.patch("p::1::a", merge={"n": 2})
    assert store.value("p::1::a") == LARGE


def test_a_steps_large_result_is_replayed(store):
    runs = []

    def work():
        runs.append(1)
        return LARGE

    for _ in range(2):
        with store.task("job").running(reopen=True) as job:
            assert job.step("work", work) == LARGE
    assert runs == [1]


def test_a_kept_value_can_be_updated_after_its_task_has_closed(client, store):
    job = store.task("job")
    job.save("a", LARGE, keep_after_task=True)
    client.complete_task("job", cleanup_after=0)
    job.update("a", lambda value: value | {"n": 2})
    assert job.patch("a", merge={"m": 1}).value == LARGE | {"n": 2, "m": 1}
    assert job.save_many({"b": LARGE}, raise_on_error=False)[0].error.code == "task_closed"


def test_a_transaction_with_large_values_is_all_or_nothing(store):
    store.save("p::1::old", LARGE)
    failing = store.transaction().save("p::1::a", LARGE).patch("p::1::old", merge={"n": 2}).check("p::1::absent")
    with pytest.raises(PreconditionFailed) as refusal:
        failing.commit()
    assert (refusal.value.operation_index, store.find("p::1::a"), store.value("p::1::old")) == (2, None, LARGE)

    transaction = store.transaction().get("p::1::old").delete("p::1::old").save("p::1::a", LARGE)
    transaction.patch("p::1::a", merge={"n": 2}).get("p::1::a")
    popped, _, saved, merged, got = transaction.commit()
    assert popped.entry.value == saved.entry.value == LARGE and store.find("p::1::old") is None
    assert merged.entry.value == got.entry.value == store.value("p::1::a") == LARGE | {"n": 2}
    assert nothing_uploading(store)


def test_a_hundred_operations_fit_the_lowest_limit_and_too_many_tags_are_refused_whole(store):
    values = {f"p::1::{n}": f"{n:04}" * 500 for n in range(100)}
    with store.transaction() as transaction:
        for state_id, value in values.items():
            transaction.save(state_id, value)
    assert {entry.state_id: entry.value for entry in store.list(values=True)} == values
    with pytest.raises(TooLarge, match="even without its values"), store.transaction() as transaction:
        for state_id in values:
            transaction.save(state_id, 0, tags={"k": "v" * 4000})
    assert store.value("p::1::0") == values["p::1::0"]


def test_a_snapshot_may_hold_more_than_a_response(store):
    values = {f"p::1::{n}": f"{n:02}" * 30_000 for n in range(25)}
    store.save_many(values)
    transaction = store.transaction()
    for state_id in values:
        transaction.get(state_id)
    assert [result.entry.value for result in transaction.commit()] == list(values.values())


def test_bulk_calls_listings_and_filters_take_values_of_every_size(store):
    values = {f"k::{n:04}": {"n": n, "text": "x" * 300} for n in range(1000)}
    values |= {f"k::{n:04}": LARGE | {"n": n} for n in (3, 500)} | {"k::0007": {"n": 7, "text": MEDIUM}}
    assert [result.entry.value for result in store.save_many(values)] == list(values.values())
    assert [result.entry.value for result in store.get_many(values)] == list(values.values())
    assert {entry.state_id: entry.value for entry in store.list(values=True)} == values
    found = store.list(where={"n": {"in": [2, 7, 500]}}, values=True)
    assert [entry.value for entry in found] == [values[f"k::{n:04}"] for n in (2, 7, 500)]
    assert sum(result.deleted for result in store.delete_many(values)) == 1000


def test_a_thousand_of_the_longest_ids_fit_the_lowest_limit(store):
    ids = [f"p::1::{n:0450}" for n in range(1000)]
    assert {result.status for result in store.get_many(ids)} == {404} and len(store.delete_many(ids)) == 1000


async def test_the_async_client_waits_for_large_values(server, token):
    async with AsyncStateClient(server.url, token) as client:
        store = client.store()
        waiter = asyncio.create_task(store.wait_for("a", until=lambda entry: entry.value["n"] == 2, timeout=60))
        await store.save("a", LARGE)
        await store.patch("a", merge={"n": 2})
        assert (await waiter).value == LARGE | {"n": 2}
        assert [entry.value for entry in await anext(store.watch_prefix(values=True))] == [LARGE | {"n": 2}]


def test_a_value_that_is_deleted_before_its_download_is_read_again(store, other, tap):
    def delete(request, response):
        if b'"valueUrl"' in response.content:
            other.delete("a")
        return response

    for read, expected in [
        (lambda: store.find("a"), None),
        (lambda: list(store.list(values=True)), []),
        (lambda: store.get_many(["a"])[0].status, 404),
        (lambda: next(store.watch("a")), None),
    ]:
        other.save("a", LARGE)
        tap.alter = delete
        assert read() == expected


def test_a_sensitive_value_is_neither_read_nor_merged_without_the_scope(server):
    tenant = secrets.token_hex(4)
    with StateClient(server.url, server.token(["state:read", "state:write"], isolation=tenant)) as client:
        store = client.store()
        store.save("a", LARGE, sensitive=True)
        assert store.get("a").redacted and list(store.list(where={"n": 1})) == []
        with pytest.raises(Forbidden, match="sensitive"):
            store.patch("a", merge={"n": 2})


def test_the_command_line_moves_large_values(server, token, store, tmp_path):
    def run(*arguments, **options):
        done = server.run(*arguments, TASKSTATE_URL=server.url, TASKSTATE_TOKEN=token, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout

    run("set", "a", "-", stdin=json.dumps(LARGE).encode() + b"\n")
    assert json.loads(run("get", "a")) == LARGE
    run("export", tmp_path / "all.zip")
    store.delete("a")
    run("import", tmp_path / "all.zip")
    assert bytes(store.get("a").json) == json.dumps(LARGE).encode()


def test_a_value_that_was_damaged_in_storage_is_not_returned(tmp_path):
    with serve(tmp_path, settings=SMALL) as server, server.client() as client:
        client.store().save("a", LARGE)
        tap = Tap()

        def damage(request, response):
            if b'"valueUrl"' in response.content:
                (file,) = server.blob_files()
                file.write_bytes(file.read_bytes().replace(b"x", b"y"))
            return response

        tap.alter = damage
        with pytest.raises(BlobMissing):
            tap.on(client).store().get("a")


class Host(Tap):
    """Answers a body past `limit` with an empty 500, as the Functions host does, and gives that limit as the app's."""

    limit = limits.BODY_BYTES

    def send(self, request):
        if "sig=" not in request.url and len(request.content or b"") > self.limit:
            return Response(500, {})
        response = super().send(request)
        if request.url.endswith("/stores"):
            response.content = response.content.replace(b"%d" % limits.BODY_BYTES, b"%d" % self.limit)
        return response


def test_a_client_follows_a_limit_that_is_lowered_while_it_lives(tmp_path):
    values = dict.fromkeys(map(str, range(20)), "x" * 40_000)
    calls = [
        lambda store: store.save("a", MEDIUM, create_only=True),
        lambda store: store.save_many(values, create_only=True),
        lambda store: store.save_many({f"k{n}": value for n, value in values.items()}, idempotency_key="key"),
        lambda store: store.transaction().save("b", MEDIUM, create_only=True).commit(),
    ]
    with serve(tmp_path) as server:
        for call in [*calls, None]:
            with server.client() as client:
                host = Host()
                store = host.on(client).store()
                store.save("first", MEDIUM)
                host.limit = LIMIT
                if call is not None:
                    call(store)
                    continue
                with pytest.raises(OutcomeUnknown):  # the empty 500 might have followed the write
                    store.upload("file", MEDIUM.encode())
                assert store.upload("file", MEDIUM.encode()).size == 2 * LIMIT
                assert len(list(store.list())) == 44


def test_a_bulk_call_that_is_repeated_under_a_higher_limit_is_not_applied_again(tmp_path):
    values = dict.fromkeys(map(str, range(20)), "x" * 40_000)
    with serve(tmp_path) as server, server.client() as before, server.client() as after:
        host = Host()
        host.limit = LIMIT
        etags = [result.entry.etag for result in host.on(before).store().save_many(values, idempotency_key="key")]
        with pytest.raises(IdempotencyKeyReused):
            after.store().save_many(values, idempotency_key="key")
        assert [result.entry.etag for result in after.store().get_many(values)] == etags


def test_a_value_that_was_uploaded_with_a_bom_and_a_line_break_is_read_and_merged(server, token, store):
    path, text = f"{server.url}/api/v1/stores/DefaultStateStore/state/a", f"\ufeff{json.dumps(LARGE)}\r\n".encode()
    with httpx.Client(headers={"authorization": f"Bearer {token}"}) as http:
        ticket = http.post(f"{path}/value-uploads").json()
        httpx.put(ticket["url"], headers=ticket["headers"], content=text).raise_for_status()
        http.put(path, json={"valueUpload": {"uploadId": ticket["uploadId"], "size": len(text)}}).raise_for_status()
    assert store.value("a") == store.value(store.copy("a", "b")) == LARGE
    assert store.patch("a", merge={"n": 2}).value == LARGE | {"n": 2}


def test_more_large_values_for_one_entry_than_it_has_uploads_are_refused_before_any_is_sent(store):
    with pytest.raises(TooLarge, match="one entry"), store.transaction() as transaction:
        for _ in range(limits.OPEN_UPLOADS + 1):
            transaction.save("a", MEDIUM)
    assert store.find("a") is None
