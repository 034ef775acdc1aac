import os
from collections import Counter

import pytest

from tests.proofs.callers import CLOSED, STALE, STOPPED, UNKNOWN
from tests.proofs.scale import SCALE
from tests.proofs.simulation import simulate

SEEDS = [int(os.environ["PROOF_SEED"])] if "PROOF_SEED" in os.environ else range(500 * SCALE)


@pytest.mark.parametrize("first", range(0, len(SEEDS), 100))
def test_the_promises_hold(first):
    for seed in SEEDS[first : first + 100]:
        simulate(seed)


@pytest.mark.parametrize("first", range(0, len(SEEDS), 250))
def test_two_spellings_never_share_state(first):
    met = sum((simulate(seed, tenants=True).met for seed in SEEDS[first : first + 250]), Counter())
    if len(SEEDS) > 1:
        assert min(met[kind] for kind in ("handovers", "cleanup_in_progress", "isolation_key_conflict")) >= 25, met


@pytest.mark.parametrize("first", range(0, len(SEEDS), 250))
def test_subtasks_follow_their_parents_and_are_counted(first):
    met = sum((simulate(seed, subtasks=True).met for seed in SEEDS[first : first + 250]), Counter())
    if len(SEEDS) > 1:
        kinds = ("survivors", "closes", "task_canceled", "superseded", "no_more_attempts", "task_closed")
        assert min(met[kind] for kind in kinds) >= 25, met


def test_seeds_of_the_long_run_that_have_found_a_fault():
    simulate(2347)  # a duplicate's commit comes between the reads of a record and of its writer's row
    simulate(623, subtasks=True)  # a sub-task is made between the reads of its parent and of itself


def test_a_seed_gives_one_history():
    assert all(simulate(seed).callers.calls == simulate(seed).callers.calls for seed in range(10))


def test_the_runs_meet_every_kind_of_answer():
    runs = [simulate(seed) for seed in range(80)]
    calls = [call for run in runs for call in run.callers.calls]
    met = Counter(
        call.result if isinstance(call.result, str) else "resent" if call.resent else "done" for call in calls
    )
    for run in runs:
        met.update(
            locks=len(run.holdings), waits=len(run.waits), stale_failures=len(run.callers.world.history.stale_failures)
        )
    assert min(met[kind] for kind in ("done", "resent", UNKNOWN, STALE, CLOSED, STOPPED, "locks", "waits")) >= 10, met
    assert met["stale_failures"] >= 3
