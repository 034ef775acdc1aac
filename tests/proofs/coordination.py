"""The promises about attempts, locks and waiting, judged by what callers were told and by what storage held."""

from tests.proofs.callers import STOPPED
from tests.proofs.linearizability import MEMORY, NEVER, TICK, skew_of
from tests.proofs.workers import WAIT

WAKING = 3.0
"""A poll of each of the two tables, and the longest pause between two looks."""


def require_coordination(world, workers, *, calm):
    _require_attempts_in_order(world, workers)
    _require_stale_failures_were_due(world, workers)
    _require_one_holder(world, workers)
    if calm:
        _require_waiters_woke(world, workers)


def _require_attempts_in_order(world, workers):
    callers, ended = workers.callers, world.history.attempts_ended
    for earlier, number in workers.attempts:
        assert all(number < later for said, later in workers.attempts if earlier.end < said.start), (
            "an attempt's number fell"
        )
    for call in callers.calls:
        end = ended.get(call.attempt or call.guard, NEVER)
        if call.result == STOPPED:
            assert end <= call.end, f"a current attempt was refused: {call}"
        elif isinstance(call.result, list) and any(step.kind != "get" for step in call.steps):
            assert call.start <= end + MEMORY + TICK, f"a superseded attempt wrote: {call}"
    for said in callers.reports + workers.heartbeats:
        # On a task that has failed and closed, saying so again is no change.
        closed = any(start <= said.end and said.start <= end for start, end in world.closed_spells)
        if said.end < NEVER and not (closed and said.status == "failed"):
            assert said.start <= ended.get(said.attempt, NEVER), f"a superseded attempt reported: {said}"


def _require_stale_failures_were_due(world, workers):
    writes = [
        call
        for call in workers.callers.calls
        if call.namespace == "task"
        and isinstance(call.result, list)
        and any(step.kind == "save" for step in call.steps)
    ]
    for failed in world.history.stale_failures:
        for sign_of_life in writes + workers.heartbeats + [said for said, _ in workers.attempts]:
            quiet_until = sign_of_life.start + workers.fail_stale_after - skew_of(world)
            assert not sign_of_life.end < failed < quiet_until, (
                f"a task failed at {failed:.3f}, too soon after {sign_of_life}"
            )


def _require_one_holder(world, workers):
    for holding in workers.holdings:
        spans = workers.breaks + (world.closed_spells if holding.namespace == "task" else [])
        # A close takes a second to reach every instance, so it can end a lock that was acquired just after it.
        sure_until = min([holding.until - skew_of(world), *(start for start, end in spans if holding.asked <= end)])
        assert sure_until <= holding.told_lost, f"a lock was lost before its time: {holding}"
        for other in workers.holdings:
            if other.namespace == holding.namespace and other is not holding:
                assert other.fence > holding.fence or other.asked <= holding.acquired, "a fence fell"
                assert other.fence < holding.fence or sure_until <= other.acquired, (
                    f"two held a lock: {holding}, {other}"
                )


def _require_waiters_woke(world, workers):
    """Only where storage answers promptly can a waiter be expected to."""
    for wait in workers.waits:
        changed = max(wait.start, world.history.gone_at(wait.version) + skew_of(world))
        assert wait.end <= changed + WAKING, f"a waiter slept through a change: {wait}"
        assert wait.end >= min(world.history.gone_at(wait.version) - skew_of(world), wait.start + WAIT - 1), (
            f"a waiter gave up early: {wait}"
        )
