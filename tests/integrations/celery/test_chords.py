"""A chord ends, and once, whichever worker dies at whichever request or message."""

import itertools
from contextlib import contextmanager, suppress

import pytest
from celery import chord
from celery.app.task import Context
from celery.exceptions import ChordError, WorkerLostError

from taskstate.client.http.urllib3_transport import Urllib3Transport
from tests.integrations.celery.queued import UNLOCK, Queued


class Killed(BaseException):
    pass


@pytest.fixture
def queued(taskstate_client):
    return Queued(taskstate_client)


@contextmanager
def dying(queued, after):
    """Lets that many requests and messages through, and then nothing. The list that it gives says if it died."""

    def or_die(send):
        def sending(*arguments, **options):
            if next(sent) >= after:
                died.append(True)
                raise Killed
            return send(*arguments, **options)

        return sending

    sent, died = itertools.count(), []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Urllib3Transport, "send", or_die(Urllib3Transport.send))
        patch.setattr(queued.app.amqp, "send_task_message", or_die(queued.send))
        with suppress(Killed):
            yield died
    store = queued.app.backend.store
    for lock in store.locks():  # its lease runs out, and a body that was sent arrives meanwhile
        for message in queued.messages:
            queued.receive(message)
        store.break_lock(lock.name)


def leftovers(client):
    return [entry.state_id for entry in client.store().list("celery::chord")]


@pytest.mark.parametrize("afterwards", ["redelivered", "failed"])
@pytest.mark.parametrize("ignore_result", [False, True])
def test_the_last_parts_worker_dies(queued, taskstate_client, afterwards, ignore_result):
    for point in itertools.count():
        queued.ends.clear()
        chord(
            [queued.divide.s(n).set(ignore_result=ignore_result) for n in (1, 2)],
            queued.body.clone(ignore_result=ignore_result),
        ).delay()
        queued.run(queued.take("divide"))
        last = queued.take("divide")
        with dying(queued, point) as died:
            queued.run(last)
        if died and afterwards == "redelivered":
            queued.messages.append(last)
        elif died:
            queued.app.backend.mark_as_failure(
                last.headers["id"], WorkerLostError(), request=Context(queued.request(last))
            )
        queued.drain()
        (end,) = queued.ends
        assert end == [1, 2] or (afterwards == "failed" and "WorkerLostError" in str(end)), point
        assert leftovers(taskstate_client) == []
        if not died:
            break
    assert point > 6


def test_the_timers_worker_dies(queued, taskstate_client):
    """The last part has stored its result and is about to count itself, so the timer may overtake it."""
    for point in itertools.count():
        queued.ends.clear()
        chord([queued.divide.s(1)], queued.body.clone()).delay()
        queued.app.backend.mark_as_done(queued.messages[-1].headers["id"], 1)
        with dying(queued, point) as died:
            queued.run(queued.take(UNLOCK))
        queued.drain()
        assert (queued.ends, leftovers(taskstate_client)) == ([[1]], []), point
        if not died:
            break
    assert point > 6


def test_a_body_that_is_a_canvas_and_has_run_is_not_sent_again(queued):
    for point in itertools.count():
        queued.ends.clear()
        chord([queued.divide.s(1)], queued.body.clone() | queued.divide.si(1)).delay()
        part = queued.take("divide")
        with dying(queued, point) as died:
            queued.run(part)
        queued.messages.append(part)
        queued.drain()
        assert queued.ends == [[1]], point
        if not died:
            break


def test_a_nested_chords_failure_ends_the_outer_one_without_a_timer(queued):
    inner = chord([queued.divide.s(1, 0)], queued.divide.si(1))
    result = chord([inner, queued.divide.s(2)], queued.body).delay()
    queued.messages = [message for message in queued.messages if message.headers["task"] != UNLOCK]
    queued.drain()
    with pytest.raises(ChordError, match="ZeroDivisionError"):
        result.get(0)
    assert len(queued.ends) == 1


def test_a_part_that_runs_twice_counts_once(queued, taskstate_client):
    chord([queued.divide.s(number) for number in (1, 2, 3)], queued.body).delay()
    first = queued.take("divide")
    for _ in range(3):
        queued.run(first)
    assert not any(message.headers["task"] == "body" for message in queued.messages)
    queued.drain()
    queued.run(first)
    queued.drain()
    assert (queued.ends, leftovers(taskstate_client)) == ([[1, 2, 3]], [])


def test_a_chord_that_has_used_up_its_retries_stays_failed(queued, taskstate_client):
    chord([queued.divide.s(1)], queued.body).apply_async(max_retries=0)
    queued.run(queued.take(UNLOCK))
    queued.drain()
    assert ([type(end) for end in queued.ends], leftovers(taskstate_client)) == ([ChordError], [])


def test_a_chord_that_is_sent_again_takes_nothing_from_its_unfinished_run(queued):
    def send(first):
        parts = [queued.divide.s(first).set(task_id="a", ignore_result=True), queued.divide.s(2).set(task_id="b")]
        chord(parts, queued.body.clone()).set(task_id="same").delay()

    send(1)
    queued.run(queued.take("divide"))
    queued.take("divide")
    send(3)
    queued.drain()
    assert queued.ends == [[3, 2]]


def test_a_waiting_chords_entries_are_renewed(queued, taskstate_client):
    chord([queued.divide.s(1), queued.divide.s(2)], queued.body).delay()
    queued.run(queued.take("divide"))
    store = taskstate_client.store()
    for state_id in leftovers(taskstate_client):
        store.patch(state_id, ttl=999)
    queued.run(queued.take(UNLOCK))
    assert [entry.ttl for entry in store.list("celery::chord")] == [30 * 24 * 3600] * 3


def test_a_store_whose_partitions_split_a_chord(taskstate_client):
    queued = Queued(taskstate_client, "taskstate://Split")
    chord([queued.divide.s(1), queued.divide.s(2)], queued.body).delay()
    queued.take(UNLOCK)
    queued.drain()
    assert queued.ends == [[1, 2]]


def test_a_chord_that_version_0_2_0_began_ends(queued, taskstate_client):
    backend = queued.app.backend
    backend.apply_chord = lambda header, body, **options: backend.fallback_chord_unlock(
        queued.app.GroupResult(*header), body, **options
    )
    chord([queued.divide.s(1), queued.divide.s(2)], queued.body).delay()
    queued.drain()
    assert (queued.ends, leftovers(taskstate_client)) == ([[1, 2]], [])


def test_a_chord_that_cannot_be_ended_yet_keeps_one_timer(queued, monkeypatch):
    chord([queued.divide.s(1)], queued.body).delay()
    with monkeypatch.context() as patch:
        patch.setattr(queued.app.backend, "decode_result", lambda content: 1 / 0)
        for name in ("divide", UNLOCK, UNLOCK):
            queued.run(queued.take(name))
    assert len(queued.messages) == 1
    queued.drain()
    assert queued.ends == [[1]]
