"""The promises hold all the way to the caller, through a bad network and under interrupts."""

import os
from collections import Counter

import pytest

from tests.proofs.callers import STALE, STOPPED, UNKNOWN
from tests.proofs.clients.drivers import DRIVERS, interrupts_may_warn
from tests.proofs.clients.interrupt_sweep import ENDINGS, Attempts, Locks, interrupt_everywhere
from tests.proofs.clients.network import FAULTS
from tests.proofs.clients.scenarios import mixed_work, reuse_after_removal
from tests.proofs.scale import SCALE

pytestmark = interrupts_may_warn

BATCH = 50
"""The seeds in one test. So many meet every fault and every kind of answer, and end well within a test's time limit."""


def seeds(first, count):
    return [int(os.environ["PROOF_SEED"])] if "PROOF_SEED" in os.environ else range(first, first + count)


@pytest.mark.parametrize("batch", range(SCALE))
def test_every_history_of_the_real_clients_is_explained(server, batch):
    seen = Counter()
    for seed in (tried := seeds(batch * BATCH, BATCH)):
        try:
            seen += mixed_work(server, seed)
        except Exception as error:
            error.add_note(f"PROOF_SEED={seed}")
            raise
    if len(tried) == BATCH:
        expected = {*FAULTS, "answered", UNKNOWN, STALE, STOPPED, *(driver.__name__ for driver in DRIVERS)}
        assert not expected - set(seen), "the seeds never met these"


@pytest.mark.parametrize("seed", seeds(0, SCALE))
def test_a_late_repeat_leaves_the_run_that_reuses_a_removed_id(server, seed):
    reuse_after_removal(server, seed)


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("kind", [Attempts, Locks])
@pytest.mark.parametrize("driver", DRIVERS)
def test_an_interrupt_at_any_point_of_a_block_leaves_nothing(server, driver, kind, ending):
    points = interrupt_everywhere(server, driver, kind, ending)
    print(f"{points} points")
    assert points >= 2, "the interrupts missed the block"
