"""A chord ends, and once, whichever worker dies at whichever request or message."""

import itertools
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta

import pytest
from celery import chord, group
from celery.app.task import Context
from celery.exceptions import ChordError, WorkerLostError

from taskstate import Unavailable
from taskstate.client.http.urllib3_transport import Urllib3Transport
from taskstate.integrations.celery import chords
from taskstate.integrations.celery.sends import Send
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
    for lock in store.locks():  # its lease runs out
        store.break_lock(lock.name)


def leftovers(client):
    """All but the claims of a chord whose body the timer has sent, which expire."""
    found = list(client.store().list("celery::chord"))
    resent = {entry.segments[1] for entry in found if "::resent-" in entry.state_id}
    claims = [one for one in found if one.segments[1] in resent and one.segments[2].startswith(("claim-", "resent-"))]
    assert all(entry.ttl == 30 * 24 * 3600 for entry in claims)
    return [entry.state_id for entry in found if entry not in claims]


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


def send_again(queued, body, messages, meanwhile=lambda: None):
    """The last part's process dies after that many messages, and the timer sends the body again."""

    def send_then_die(*arguments, **options):
        queued.send(*arguments, **options)
        if next(sent) == messages:
            raise Killed

    sent = itertools.count(1)
    chord([queued.divide.s(1)], body).delay()
    timer = queued.take(UNLOCK)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(Killed):
        patch.setattr(queued.app.amqp, "send_task_message", send_then_die)
        queued.run(queued.take("divide"))
    meanwhile()
    queued.run(timer)


BODIES = {
    "task": (lambda say: say(0), 1, 1),
    "chain": (lambda say: say(0) | say(1), 2, 1),
    "group": (lambda say: group(say(0), say(1) | say(2)), 3, 2),
    "chord": (lambda say: group(say(0), say(1)) | say(2) | say(3), 4, 3),
    "chord in a group": (lambda say: group(say(0), chord([say(1), say(2)], say(3))), 4, 4),
}
"""Each with the number of its tasks, and of the messages that start it."""


@pytest.mark.parametrize("shape", BODIES)
def test_each_task_of_a_body_that_is_sent_again_runs_once(queued, taskstate_client, shape):
    def say(number):
        return queued.body.type.si(number).set(ignore_result=True)

    body, tasks, messages = BODIES[shape]
    for sent, first_copies in itertools.product(range(1, messages + 1), ["have run", "are queued"]):
        queued.ends.clear()

        def run_all_but_timers(first_copies=first_copies):
            while first_copies == "have run" and (names := {one.headers["task"] for one in queued.messages} - {UNLOCK}):
                queued.run(queued.take(min(names)))

        send_again(queued, body(say), sent, run_all_but_timers)
        queued.messages.reverse()
        queued.drain()
        assert (sorted(queued.ends), leftovers(taskstate_client)) == ([*range(tasks)], []), (sent, first_copies)


@pytest.mark.parametrize("backend", ["taskstate://", "taskstate://Split"])
def test_a_bodys_redelivery_and_retry_run_and_its_copy_does_not(taskstate_client, backend):
    queued, tries = Queued(taskstate_client, backend), []

    @queued.app.task(bind=True, name="flaky", shared=False)
    def flaky(self, values):
        tries.append(self.request.retries)
        if not self.request.retries:
            raise self.retry()

    send_again(queued, flaky.s(), 1)
    first, copy = queued.take("flaky"), queued.take("flaky")
    assert not queued.receive(first).revoked()  # by a worker that then dies
    queued.receive(copy).acknowledge.assert_called_once()
    queued.messages += [copy, first]
    queued.drain()
    assert tries == [0, 1]


def test_a_body_that_is_sent_once_leaves_no_claim_and_waits_out_an_outage(queued, taskstate_client, monkeypatch):
    def send_and_receive(*arguments, **options):
        queued.send(*arguments, **options)
        queued.receive(queued.messages[-1])

    def unavailable(*_):
        raise Unavailable("The store is out of reach.")

    chord([queued.divide.s(1)], queued.body).delay()
    queued.app.amqp.send_task_message = send_and_receive
    queued.run(queued.take("divide"))
    with monkeypatch.context() as patch:
        patch.setattr(Send, "admits", unavailable)
        request = queued.receive(queued.messages[-1])
    request.reject.assert_called_once_with(requeue=True)
    assert request.revoked()
    queued.drain()
    assert (queued.ends, list(taskstate_client.store().list("celery::chord"))) == ([[1]], [])


def pass_time(monkeypatch, **duration):
    class Later(datetime):
        @classmethod
        def now(cls, tz):
            return datetime.now(tz) + timedelta(**duration)

    monkeypatch.setattr(chords, "datetime", Later)


def test_a_chord_waits_for_a_part_that_is_due_in_months(queued, taskstate_client, monkeypatch):
    result = chord([queued.divide.s(1), queued.divide.s(2).set(countdown=90 * 24 * 3600)], queued.body).delay()
    queued.run(queued.take("divide"))
    pass_time(monkeypatch, days=89)
    queued.run(queued.take(UNLOCK))
    queued.drain()
    assert (result.get(0), queued.ends, leftovers(taskstate_client)) == ([1, 2], [[1, 2]], [])


def test_a_chords_countdown_does_not_delay_the_timer_that_renews_it(queued):
    chord([queued.divide.s(1)], queued.body).apply_async(countdown=90 * 24 * 3600)
    timer, part = (datetime.fromisoformat(queued.take(name).headers["eta"]) for name in (UNLOCK, "divide"))
    assert part - timer > timedelta(days=89)


@pytest.mark.parametrize(
    ("options", "broker", "interval"),
    [({}, {}, 15), ({}, {"visibility_timeout": 20}, 5), ({"interval": 99}, {}, 99), ({"max_retries": 9}, {}, None)],
)
def test_the_timer_backs_off(queued, monkeypatch, options, broker, interval):
    queued.app.conf.broker_transport_options = broker
    chord([queued.divide.s(1)], queued.body).apply_async(**options)
    pass_time(monkeypatch, hours=1)
    queued.run(queued.take(UNLOCK))
    assert queued.take(UNLOCK).body[1]["interval"] == interval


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
