"""What tasks cost in Cosmos calls, counted at the wire."""

from celery import chord

from taskstate.integrations.celery import TaskStateTask
from tests.integrations.celery.queued import Queued


def test_a_result_is_one_call_beside_the_attempt(on_cosmos):
    def empty_block(task_id):
        with client.store().task(task_id).running():
            pass

    client, calls = on_cosmos
    queued = Queued(client)

    @queued.app.task(base=TaskStateTask, name="attempt", shared=False)
    def attempt():
        pass

    @queued.app.task(bind=True, name="reporting", shared=False)
    def reporting(self):
        for page in range(3):
            self.update_state(state="PROGRESS", meta=page)

    empty_block("the first")
    queued.divide.delay(1)
    assert calls(queued.drain) == 1
    attempt.delay()
    assert calls(queued.drain) == calls(lambda: empty_block("another")) + 1
    reporting.delay()
    assert calls(queued.drain) == 4


def test_a_chords_part_is_a_save_and_a_transaction(on_cosmos):
    client, calls = on_cosmos
    queued = Queued(client)
    chord([queued.divide.s(number) for number in range(3)], queued.body).delay()
    assert [calls(lambda: queued.run(queued.take("divide"))) for _ in range(2)] == [1 + 2, 1 + 2]
    queued.run(queued.take("divide"))
    assert calls(lambda: queued.receive(queued.take("body"))) == 1
