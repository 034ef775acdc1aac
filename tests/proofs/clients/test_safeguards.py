"""The proof of the clients can fail: with any one of their safeguards switched off, it does."""

import gc
import threading
from contextvars import ContextVar

import pytest

from taskstate.client.admin import removal
from taskstate.client.blocking import adapters
from taskstate.client.entries.handle import Handle
from taskstate.client.http import replies, session
from taskstate.client.http.urllib3_transport import Urllib3Transport
from taskstate.client.http.write_names import NamedWrite
from taskstate.client.runtime.background import THREAD_NAME, ThreadRepeater
from taskstate.client.runtime.runtimes import AsyncRuntime, run_now
from taskstate.client.tasks import blocks, locks
from taskstate.client.tasks.leases import LeasedBlock
from taskstate.client.tasks.running import RunningBlock
from tests.proofs.clients.drivers import Async, Blocking, interrupts_may_warn
from tests.proofs.clients.interrupt_sweep import Attempts, Locks, interrupt_everywhere
from tests.proofs.clients.scenarios import mixed_work, reuse_after_removal

pytestmark = interrupts_may_warn

SEEDS = 300
OLD_ATTEMPT_WROTE = "no order explains|a superseded attempt wrote"


@pytest.fixture(autouse=True)
def clear_away_what_is_left(monkeypatch):
    monkeypatch.setattr(blocks, "_by_task", {})
    monkeypatch.setattr(blocks, "_entered", ContextVar("blocks", default=()))
    started, start, stop = [], ThreadRepeater.start, ThreadRepeater.stop
    monkeypatch.setattr(ThreadRepeater, "start", lambda repeater: started.append(repeater) or start(repeater))
    yield
    gc.collect()  # a block that was left open ends here, and not in a later test
    for repeater in started:
        run_now(stop(repeater))
    for repeater in started:
        if repeater._thread.is_alive():
            repeater._thread.join()


async def _nothing(*_):
    pass


def _believing(patch, methods, is_believed):
    """Takes some replies about an entry for the app's answer, whatever they echo."""

    def judge(request, response, accept):
        if request.method in methods and "/state/" in request.url and is_believed(response):
            response.headers[replies.REQUEST_ID] = request.headers[replies.REQUEST_ID]
        return replies.judge(request, response, accept)

    patch(session, "judge", judge)


def _forged(status):
    return lambda response: response.status == status and replies.REQUEST_ID not in response.headers


def doubting_a_foreign_200(patch):
    _believing(patch, ["DELETE"], _forged(200))


def doubting_a_foreign_404(patch):
    _believing(patch, ["GET"], _forged(404))


def doubting_a_foreign_409(patch):
    _believing(patch, ["PUT", "PATCH"], _forged(409))


def doubting_a_foreign_412(patch):
    _believing(patch, ["PUT", "PATCH"], _forged(412))


def doubting_a_foreign_502(patch):
    _believing(patch, ["PUT", "PATCH"], _forged(502))


def doubting_the_reply_to_another_request(patch):
    _believing(patch, ["DELETE"], lambda response: response.status < 300)


def naming_each_write(patch):
    patch(NamedWrite, "headers", lambda write: {})


def binding_the_handle_that_ran_a_block(patch):
    candidates = blocks.candidates
    patch(blocks, "candidates", lambda address, own: [] if own else candidates(address, own))


def binding_that_handle_after_its_block(patch):
    candidates = blocks.candidates
    patch(blocks, "candidates", lambda address, own: [] if own and not own.is_open else candidates(address, own))


def binding_a_fresh_handle(patch):
    candidates = blocks.candidates
    patch(blocks, "candidates", lambda address, own: candidates(address, own) if own else [])


def binding_a_pools_writes(patch):
    candidates = blocks.candidates
    patch(blocks, "candidates", lambda address, own: candidates(address, own) if own or blocks._entered.get() else [])


def the_guard_on_other_targets(patch):
    patch(Handle, "_guarding", lambda handle, other: other)


def the_fence_on_a_locks_writes(patch):
    patch(locks, "with_headers", lambda unfenced, headers: unfenced)


def closing_the_connections(patch):
    patch(Urllib3Transport, "close", lambda transport: None)


def a_key_on_a_removal(patch):
    async def remove(session, method, path, *_):
        cursor = None
        while cursor := (await session.fetch(dict, method, path, query={"cursor": cursor}, repeatable=True))["cursor"]:
            pass

    patch(removal, "_remove", remove)


def ending_an_interrupted_block(patch):
    patch(LeasedBlock, "abandon", _nothing)


def ending_a_block_that_has_begun_to_renew(patch):
    abandon = LeasedBlock.abandon

    async def abandon_unless_renewing(block, failure):
        if not any(thread.name == THREAD_NAME for thread in threading.enumerate()):
            await abandon(block, failure)

    patch(LeasedBlock, "abandon", abandon_unless_renewing)


def watching_the_exit(patch):
    patch(adapters, "_close_if_entered", lambda *_: None)


def shielding_the_cleanup(patch):
    patch(AsyncRuntime, "clean_up", lambda runtime, work: work)


def forgetting_a_block_that_ended(patch):
    patch(RunningBlock, "_leave", lambda block: None)


@pytest.mark.parametrize(
    ("switch_off", "fault", "symptom"),
    [
        (doubting_a_foreign_200, "forge 200", "no order explains"),
        (doubting_a_foreign_404, "forge 404", "no order explains"),
        (doubting_a_foreign_409, "forge 409", "no order explains|a current attempt was refused"),
        (doubting_a_foreign_412, "forge 412", "no order explains"),
        (doubting_a_foreign_502, "forge 502", "no order explains|an etag changed"),
        (doubting_the_reply_to_another_request, "give an earlier reply", "no order explains"),
        (naming_each_write, "lose the reply", "no order explains|an etag changed"),
        (binding_the_handle_that_ran_a_block, "lose the reply", OLD_ATTEMPT_WROTE),
        (binding_that_handle_after_its_block, "lose the reply", OLD_ATTEMPT_WROTE),
        (binding_a_fresh_handle, "lose the reply", OLD_ATTEMPT_WROTE),
        (binding_a_pools_writes, "lose the reply", OLD_ATTEMPT_WROTE),
        (the_guard_on_other_targets, "lose the reply", "a superseded attempt wrote"),
        (the_fence_on_a_locks_writes, "lose the reply", "a write landed without its lock"),
        (closing_the_connections, "lose the reply", "a connection is left"),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_the_mixed_work_catches_a_missing_safeguard(server, switch_off, fault, symptom, monkeypatch):
    """The network makes one of its faults alone here, so that a few seeds are enough."""
    switch_off(monkeypatch.setattr)
    with pytest.raises(AssertionError, match=symptom):
        for seed in range(SEEDS):
            mixed_work(server, seed, [fault])
    print(f"caught by seed {seed}")


def test_reusing_an_id_catches_a_removal_without_a_key(server, monkeypatch):
    a_key_on_a_removal(monkeypatch.setattr)
    with pytest.raises(AssertionError, match="a late repeat changed a later run"):
        reuse_after_removal(server, 0)


@pytest.mark.parametrize(
    ("switch_off", "driver", "kind", "symptom"),
    [
        (ending_an_interrupted_block, Blocking, Attempts, "left its task running"),
        (ending_an_interrupted_block, Blocking, Locks, "left its lock|goes on renewing"),
        (ending_an_interrupted_block, Async, Attempts, "left its task running"),
        (ending_a_block_that_has_begun_to_renew, Blocking, Attempts, "goes on renewing"),
        (ending_a_block_that_has_begun_to_renew, Blocking, Locks, "goes on renewing"),
        (watching_the_exit, Blocking, Locks, "goes on renewing"),
        (shielding_the_cleanup, Async, Attempts, "left its task running"),
        (forgetting_a_block_that_ended, Blocking, Attempts, "left its block open"),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_the_interrupts_catch_a_missing_safeguard(server, switch_off, driver, kind, symptom, monkeypatch):
    switch_off(monkeypatch.setattr)
    with pytest.raises(AssertionError, match=symptom):
        interrupt_everywhere(server, driver, kind, "succeeds")
