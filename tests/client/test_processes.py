"""Clients across fork, pickle and signals."""

import pickle
import subprocess
import sys

import pytest

from taskstate import AsyncStateClient, InvalidRequest, LockLost, NotFound, StateClient, StateError
from tests.support.processes import environment

pytestmark = pytest.mark.parametrize("server", ["embedded"], indirect=True)

# With no retries, so that a reply that goes astray is an error here even though the client would notice it.
FORKS = """
import asyncio, os, sys, threading
from taskstate import AsyncStateClient, StateClient

once = {"retries": 0, "timeout": 60}
client, async_client, loop = StateClient(**once), AsyncStateClient(**once), asyncio.new_event_loop()
client.store(isolation_key="parent").save("cart", "parent")
finished, failures = threading.Event(), []
threading.excepthook = failures.append

async def read(tenant):
    assert await async_client.store(isolation_key=tenant).value("cart") == tenant

def keep_busy():
    while not finished.is_set():
        assert client.store(isolation_key="parent").save("busy", 1).isolation_key == "parent"

def work(tenant):
    store = client.store(isolation_key=tenant)
    for n in range(10):
        store.save("cart", tenant)
        assert store.value("cart") == tenant
        client.store(isolation_key="parent").save("shared", tenant)
    asyncio.run(read(tenant))

# The first children inherit an idle connection. The later ones inherit busy connections, and threads' locks.
for round in range(2):
    for _ in range(2 * round):
        threading.Thread(target=keep_busy).start()
    loop.run_until_complete(read("parent"))
    children = []
    for n in range(4):
        if not (child := os.fork()):
            work(f"tenant-{round}-{n}")
            sys.exit()  # with all the finalizers that an ordinary exit runs
        children.append(child)
    failures += [status for child in children if (status := os.waitpid(child, 0)[1])]
loop.run_until_complete(read("parent"))
loop.run_until_complete(async_client.close())
finished.set()
assert not failures, failures
"""


def run(program, server, token, *arguments):
    """Returns what it printed to standard error."""
    settings = environment(TASKSTATE_URL=server.url, TASKSTATE_TOKEN=token)
    command = [sys.executable, "-c", program, *arguments]
    done = subprocess.run(command, env=settings, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr
    return done.stderr


def test_forked_workers_get_their_own_answers_and_leave_the_parent_working(server):
    printed = run(FORKS, server, server.token(isolation="*"))
    assert "Traceback" not in printed and "Unclosed" not in printed


FORK_IN_BLOCKS = """
import os, sys
import pytest
from taskstate import InvalidRequest, StateClient

store = StateClient().store()
unclosed = store.open("unclosed", "w")
with store.open("large", "wb") as large, store.open("small", "w") as small, store.transaction() as transaction:
    large.write(bytes(9_000_000))
    small.write("parent")
    transaction.patch("count", increment=1)
    if child := os.fork():
        assert os.waitpid(child, 0)[1] == 0 and list(store.list()) == []
        large.write(b"end")
    else:
        for refused in (lambda: small.write("child"), lambda: transaction.delete("count")):
            with pytest.raises(InvalidRequest, match="Only the process"):
                refused()
        if sys.argv[1] == "by exiting":
            sys.exit()
if child:
    unclosed.close()
"""


@pytest.mark.parametrize("leaves", ["by exiting", "at their end"])
def test_a_forked_child_that_leaves_the_blocks_neither_saves_nor_discards_its_parents_work(server, token, leaves):
    assert "never closed" not in run(FORK_IN_BLOCKS, server, token, leaves)
    store = StateClient(server.url, token).store()
    assert (store.get("large").size, store.download_bytes("small"), store.value("count")) == (9_000_003, b"parent", 1)


ALARM = """
import functools, signal
import pytest
from taskstate import StateClient

def ring(*_):
    raise TimeoutError("the alarm")

def ring_once(number, frame):
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    raise TimeoutError("the alarm")

handlers = [ring, ring_once, functools.partial(ring, "an argument")]
client = StateClient()
store = client.store()
with store.lock("a"):
    for wait in (
        lambda: store.wait_for("never", timeout=20),
        lambda: client.wait_task("never", timeout=20),
        store.lock("a", timeout=20).__enter__,
    ):
        with pytest.raises(TimeoutError, match="the alarm"):
            signal.signal(signal.SIGALRM, handlers.pop())
            signal.setitimer(signal.ITIMER_REAL, 0.5)
            wait()
        store.increment("still-works")
assert store.value("still-works") == 3
"""


def test_an_alarms_timeout_error_ends_a_wait_and_is_not_taken_for_the_sockets(server, token):
    run(ALARM, server, token)


def test_a_copy_of_a_lock_does_not_guess_whether_it_is_lost(server, token):
    store = StateClient(server.url, token).store()
    with store.lock("a") as held:
        copy = copied(held)
        copy.save("a", 1)
        with pytest.raises(InvalidRequest, match="cannot tell"):
            _ = copy.lost
        assert not held.lost
    with pytest.raises(LockLost):
        copy.save("a", 2)
    assert copy.lost


def copied(thing):
    return pickle.loads(pickle.dumps(thing))


async def test_clients_handles_results_and_errors_can_be_pickled(server, token):
    with StateClient(server.url, token) as client:
        job = client.store().task("t")
        entry = job.save("a", {"n": 1})
        assert copied(job).value("a") == copied(client).store().task("t").value("a") == copied(entry).value == {"n": 1}
        assert copied(job.get_many(["a"]))[0].entry.value == copied(job.get("a")).value == {"n": 1}
        with pytest.raises(StateError) as raised:
            job.get("absent")
        assert (type(copied(raised.value)), copied(raised.value).detail) == (NotFound, raised.value.detail)
    async with AsyncStateClient(server.url, token) as client:
        await client.health()
        async with copied(client) as copy:
            assert await copy.store().task("t").value("a") == {"n": 1}
