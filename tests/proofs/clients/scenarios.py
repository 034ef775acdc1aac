"""The runs of the proof. Each is a tenant of its own on one real server.

A seed fixes the programs, the interrupts and the order of the faults. The machine's scheduling still varies, so no
check depends on it, and a seed that failed may need a few tries to fail again.
"""

import random
import secrets
import time
from collections import Counter
from contextlib import suppress
from functools import partial
from unittest.mock import ANY

from taskstate import StateClient
from tests.proofs.callers import Call, Step
from tests.proofs.clients.calls import KEYS, NO_ANSWER, Caller, Journal
from tests.proofs.clients.drivers import DRIVERS, Blocking
from tests.proofs.clients.judging import require_an_order, require_promises
from tests.proofs.clients.leftovers import Background, nothing_left
from tests.proofs.clients.network import FAULTS, network_to
from tests.proofs.clients.workers import TASK, Worker

_TIMEOUT = 0.25
"""Short, so that a stalled body costs little. On a slow machine it adds lost replies, which the model allows."""


def mixed_work(server, seed, faults=FAULTS):
    """Three workers share a client. Returns how often each fault and each kind of answer came up."""
    chance, journal, token = random.Random(seed), Journal(), _new_tenant(server)
    driver = DRIVERS[seed % 2]
    programs = [
        [Worker.run_attempt, Worker.write_after_a_block] * 3,
        [Worker.hold_lock, Worker.call] * 3,
        [chance.choice([Worker.call] * 5 + [Worker.hold_lock]) for _ in range(12)],
    ]

    async def work():
        background = Background(driver, network)
        await driver.together([worker.work(*program) for worker, program in zip(workers, programs, strict=True)])
        await background.require_it_ends()
        for client in clients:
            await driver.result(client.close())

    with nothing_left(), network_to(server.url, chance.choice([0.1, 0.25, 0.4]), faults) as network:
        options = {"retries": chance.choice([0, 1, 3, 3]), "timeout": _TIMEOUT}
        clients = [driver.client(network.open_port(chance.random()), token, **options) for _ in range(2)]
        workers = [Worker(journal, driver(), random.Random(chance.random()), *clients) for _ in programs]
        driver.run(work())
    with StateClient(server.url, token) as client:
        for handle, namespace in ((client.store(), "generic"), (client.store().task(TASK), "task")):
            _read_everything(journal, handle, namespace)
    require_promises(journal, network)
    answers = Counter("answered" if isinstance(call.result, list) else call.result for call in journal.calls)
    return network.faults + answers + Counter({driver.__name__: sum(worker.interrupts for worker in workers)})


def reuse_after_removal(server, seed):
    """Workers remove a task and run it again, and then every request that succeeded arrives once more.

    They work side by side, because a removed id can be used again only after six seconds.
    """
    chance, journal, token = random.Random(seed), Journal(), _new_tenant(server)
    names = {driver: [f"{driver.__name__}-{n}" for n in range(3)] for driver in DRIVERS}

    async def until_answered(driver, work):
        while True:
            with suppress(*NO_ANSWER):
                return await work()
            network.settle()  # a request that was never answered may rightly land at any later time
            await driver.sleep(0.1)

    async def work(driver, name, client):
        async def body(job):
            for key in KEYS:
                await Caller(journal, driver, job, name, job.attempt).do(Step("save", key, keep=True))

        def run():
            return driver.within(partial(client.store().task(name).running, reopen=True, cleanup_after=-1), body)

        await until_answered(driver, run)
        removal = Call(name, [Step("delete", key) for key in KEYS], time.monotonic(), result=[ANY] * len(KEYS))
        await until_answered(driver, lambda: driver.result(client.remove_task(name)))
        removal.end = time.monotonic()
        journal.calls.append(removal)
        await Caller(journal, driver, client.store().task(name), name).read_everything()
        await until_answered(driver, run)

    async def process(driver, client):
        background = Background(driver, network)
        await driver.together([work(driver, name, client) for name in names[driver]])
        await background.require_it_ends()
        await driver.result(client.close())

    async def on_a_thread(driver, client):
        driver.run(process(driver, client))

    def states():
        return {task.task_id: (task.status, task.attempt) for task in direct.tasks()}

    with nothing_left(), StateClient(server.url, token) as direct, network_to(server.url, 0.2) as network:
        clients = {driver: driver.client(network.open_port(chance.random()), token) for driver in DRIVERS}
        Blocking.run(Blocking.together([on_a_thread(*pair) for pair in clients.items()]))
        network.settle()
        before = states()
        repeats = [one for one in network.exchanges if one.reply.succeeded and not one.request.matches("GET")]
        network.repeat(chance.sample(repeats, len(repeats)))
        assert states() == before, "a late repeat changed a later run"
        for name in (name for own in names.values() for name in own):
            _read_everything(journal, direct.store().task(name), name)
    require_an_order(journal)


def _new_tenant(server):
    return server.token(isolation=secrets.token_hex(8))


def _read_everything(journal, handle, namespace):
    calls = Blocking.run(Caller(journal, Blocking, handle, namespace).read_everything())
    assert all(isinstance(call.result, list) for call in calls), calls
