"""What the client's own names for its writes leave on the server, and what a late resend gets."""

import time

import pytest

from taskstate import OutcomeUnknown, PreconditionFailed, StateClient
from taskstate.client.http.transport import NoAnswer


@pytest.fixture
def client(server, token):
    with StateClient(server.url, token, retries=1) as client:
        yield client


def bookkeeping(store):
    return sum(usage.bookkeeping.rows for usage in store.usage())


def test_a_lone_write_leaves_no_second_row(client):
    store = client.store()
    for _ in range(20):
        store.increment("n")
        store.patch("n", ttl=5000)
        store.update("n", lambda n: n + 1)
        with pytest.raises(PreconditionFailed):
            store.save("n", 0, etag="stale")
    assert (store.value("n"), bookkeeping(store)) == (40, 0)
    for _ in range(5):
        store.delete("n")
        store.delete_many(["n", "absent"])
    assert bookkeeping(store) == 2  # one tombstone for each key


def in_transaction(store):
    with store.transaction() as transaction:
        transaction.patch("n", increment=1)


@pytest.mark.parametrize("write", [in_transaction, lambda store: store.delete_prefix("other")])
def test_a_resend_under_a_made_up_key_that_may_be_forgotten_ends_in_doubt(client, monkeypatch, write):
    transport, ages, now = client._session.runtime._transport, [], time.time()
    send = transport.send

    def lose_the_first_reply(request):
        response = send(request)
        ages.append(float(request.headers["X-Write-Age"]))
        if len(ages) == 1:
            monkeypatch.setattr("taskstate.client.http.write_names.time.time", lambda: now + 601)
            raise NoAnswer("cut", sent=True)
        return response

    monkeypatch.setattr(transport, "send", lose_the_first_reply)
    with pytest.raises(OutcomeUnknown, match="Too much time"):
        write(client.store())
    assert ages[0] < 480 < ages[1]
