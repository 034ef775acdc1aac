import json

import pytest
from msgspec.structs import replace

from taskstate import Forbidden, Misconfigured, OutcomeUnknown, StateClient, Throttled, Unavailable
from taskstate.client.http.transport import NoAnswer, Response


def problem(status, code, **headers):
    body = {"type": "about:blank", "title": "", "status": status, "code": code, "detail": "said the server"}
    return Response(status, headers, json.dumps(body).encode())


@pytest.fixture
def waits(monkeypatch):
    waits = []
    monkeypatch.setattr("taskstate.client.runtime.runtimes.time.sleep", waits.append)
    return waits


def scripted(*answers):
    """A store whose server gives these answers in turn, and the requests that it got."""
    requests = []

    def answer(request):
        requests.append(replace(request, headers=dict(request.headers)))
        if isinstance(next_answer := answers[min(len(requests), len(answers)) - 1], Exception):
            raise next_answer
        echo = {"x-client-request-id": request.headers["x-client-request-id"]}
        return replace(next_answer, headers=echo | next_answer.headers)

    client = StateClient("http://app.test", "token", retries=3)
    client._session.runtime._transport.send = answer
    return client.store(), requests


DOUBTFUL = [
    NoAnswer("cut", sent=True),
    problem(503, "outcome_unknown"),
    Response(502, {}),
    Response(503, {}),
]
WRITES = [
    lambda store: store.increment("a"),
    lambda store: store.save("a", 1),
    lambda store: store.delete("a"),
    lambda store: store.upload("a", b"x"),
    lambda store: store.save_many({"a": 1}),
    lambda store: store.transaction().patch("a", increment=1).commit(),
]


def name_of(request):
    return request.headers.get("Idempotency-Key") or request.headers["X-Write-Id"]


@pytest.mark.parametrize("answer", DOUBTFUL)
def test_a_write_is_resent_under_one_name_and_is_unknown_only_when_the_retries_run_out(waits, answer):
    names = set()
    for write in WRITES:
        store, requests = scripted(answer)
        with pytest.raises(OutcomeUnknown):
            write(store)
        assert len(requests) == 4 and len({(name_of(request), request.content) for request in requests}) == 1
        names.add(name_of(requests[0]))
    assert len(names) == len(WRITES)
    store, requests = scripted(answer)
    with pytest.raises(Unavailable):
        store.get("a")
    assert len(requests) == 4


@pytest.mark.parametrize(
    "later", [NoAnswer("refused", sent=False), problem(429, "throttled"), problem(401, "unauthorized")]
)
def test_after_a_lost_reply_no_refusal_claims_that_nothing_was_written(waits, later):
    for write in WRITES:
        with pytest.raises(OutcomeUnknown, match="may have been applied"):
            write(scripted(DOUBTFUL[0], later)[0])


def test_a_plain_save_has_a_write_id_and_an_age_only_once_it_is_in_doubt(waits):
    store, requests = scripted(problem(429, "throttled"), DOUBTFUL[0], problem(403, "forbidden"))
    with pytest.raises(Forbidden):
        store.save("a", 1)
    assert ["X-Write-Age" in request.headers for request in requests] == [False, False, True]
    assert not any("Idempotency-Key" in request.headers for request in requests)


def test_throttling_is_waited_out_for_the_timeout_and_uses_up_no_retries(waits):
    busy = problem(429, "throttled", **{"retry-after": "1"})
    assert scripted(*[busy] * 60, Response(204, {"x-deleted": "true"}))[0].delete("a") is True
    waits.clear()
    with pytest.raises(Throttled):
        scripted(busy)[0].delete("a")
    assert 238 <= sum(waits) <= 240


def test_the_reply_to_another_request_is_never_returned(waits):
    stray = Response(204, {"x-client-request-id": "another", "x-deleted": "true"})
    assert scripted(stray, Response(204, {"x-deleted": "false"}))[0].delete("a") is False
    with pytest.raises(Unavailable, match="reply to another request"):
        scripted(stray)[0].get("a")


@pytest.mark.parametrize("status", [200, 204, 302, 401, 404, 409, 412])
def test_a_reply_that_is_not_the_apps_is_no_answer_whatever_its_status(waits, status):
    client = StateClient("http://app.test", "token", retries=1)
    client._session.runtime._transport.send = lambda request: replace(problem(status, "not_found"), headers={})
    store = client.store()
    for read in (lambda: store.value("page", 0), lambda: store.find("page"), lambda: client.get_task("job")):
        with pytest.raises(Misconfigured if status < 300 else Unavailable, match="not from a taskstate app"):
            read()
    for write in WRITES:
        with pytest.raises(OutcomeUnknown, match="not from a taskstate app"):
            write(store)


def test_a_server_that_echoes_nothing_is_refused(waits):
    client = StateClient("http://app.test", "token")
    client._session.runtime._transport.send = lambda request: Response(200, {}, b'{"status": "ok"}')
    with pytest.raises(Misconfigured, match="did not echo X-Client-Request-Id"):
        client.health()


def test_a_write_that_surely_did_not_apply_is_sent_again_after_the_time_asked(waits):
    refusals = [
        NoAnswer("refused", sent=False),
        problem(429, "throttled", **{"retry-after": "7"}),
        problem(503, "unavailable"),
    ]
    store, requests = scripted(*refusals, Response(204, {"x-deleted": "true"}))
    assert store.delete("a") is True
    assert len(requests) == 4 and 7 <= waits[1] < 7.1


@pytest.mark.parametrize(
    ("answer", "kind"),
    [(problem(429, "throttled", **{"retry-after": "3600"}), Throttled), (problem(503, "misconfigured"), Misconfigured)],
)
def test_what_waiting_will_not_mend_is_raised_at_once(waits, answer, kind):
    store, _ = scripted(answer)
    with pytest.raises(kind, match="said the server"):
        store.get("a")
    assert waits == []


def items(**codes):
    """A bulk call's answer, with an error code or None for each id."""
    results = [
        {"id": name, "status": 503, "error": json.loads(problem(503, code).content)}
        if code
        else {"id": name, "status": 201}
        for name, code in codes.items()
    ]
    return Response(200, {}, json.dumps({"results": results}).encode())


def test_of_a_plain_bulk_save_only_the_unsettled_items_are_sent_again(waits):
    store, requests = scripted(
        items(a=None, b="unavailable", c="outcome_unknown"), items(b=None, c="unavailable"), items(c="unavailable")
    )
    results = store.save_many({"a": 1, "b": 2, "c": 3}, raise_on_error=False)
    assert [result.ok for result in results] == [True, True, False] and isinstance(results[2].error, OutcomeUnknown)
    assert json.loads(requests[1].content[1:]) == {"items": [{"id": "b", "value": 2}, {"id": "c", "value": 3}]}
    assert len(set(map(name_of, requests))) == 1 and "X-Write-Age" in requests[1].headers


@pytest.mark.parametrize(("ids", "key"), [(["a", "b"], "key"), (["a", "a"], None)])
def test_a_bulk_write_with_receipts_is_sent_again_whole(waits, ids, key):
    store, requests = scripted(items(a=None, b="unavailable"), items(a="unavailable", b=None))
    assert [result.ok for result in store.delete_many(ids, idempotency_key=key)] == [True, True]
    assert len(requests) == 2 and len({(name_of(request), request.content) for request in requests}) == 1


@pytest.mark.parametrize(
    "arguments",
    [(None, "token"), ("name.azurewebsites.net", "token"), ("http://app.test", None), ("http://app.test", "a\nb")],
)
def test_a_missing_address_or_token_is_named(arguments):
    with pytest.raises(Misconfigured, match=r"TASKSTATE_(URL|TOKEN)"):
        StateClient(*arguments)
