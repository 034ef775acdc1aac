from contextlib import suppress

import pytest

from state.deploy.scale import MONTH_SECONDS, Scale
from state.deploy.sizing import DEFAULT_BODY_LIMITS, Sizing, parse_body_limit, size_text
from taskstate.protocol.errors import Misconfigured
from taskstate.protocol.limits import KIB, MIB
from tests.deploy.rig import ROOT


def test_the_defaults():
    sizings = [Sizing.default(), Sizing.default(2048), Sizing.default(4096)]
    assert [(s.memory_mb, s.body_limit // KIB, s.concurrency, s.waiters) for s in sizings] == [
        (512, 64, 16, 8),
        (2048, 128, 48, 24),
        (4096, 256, 52, 26),
    ]


def test_the_manual_has_the_defaults():
    manual = (ROOT / "docs/guides/deploying.md").read_text()
    for sizing in map(Sizing.default, DEFAULT_BODY_LIMITS):
        assert f"| {size_text(sizing.body_limit)} | {sizing.concurrency} | {sizing.waiters} |" in manual


def test_every_sizing_that_is_accepted_holds_a_full_load_of_the_densest_bodies_that_the_host_lets_in():
    largest = {}
    for memory in DEFAULT_BODY_LIMITS:
        for limit in range(64 * KIB, 32 * MIB + 1, 64 * KIB):
            with suppress(Misconfigured):
                sizing, largest[memory] = Sizing(memory, limit), limit // MIB
                body = int(sizing.settings["FUNCTIONS_REQUEST_BODY_SIZE_LIMIT"])
                in_the_host = sizing.concurrency * body * 270
                in_the_worker = 180 * MIB + sizing.concurrency * (body * 3 + 2 * max(limit, MIB)) + limit * 8
                assert in_the_host + in_the_worker <= memory * MIB and sizing.is_safe
                assert body >= limit + limit // 16
                assert 2 <= sizing.waiters <= sizing.concurrency - 2
    assert largest == {512: 0, 2048: 1, 4096: 3}


def test_one_operation_a_second_costs_at_most_36_dollars_a_month_by_default():
    always_busy = Scale(max_instances=1, always_ready=0).monthly_ceiling(Sizing.default().memory_mb)
    executions = MONTH_SECONDS * 0.40 / 1e6
    with_the_sweep = (always_busy + executions) * (1 + 1 / 60)
    assert 35 < with_the_sweep <= 36


@pytest.mark.parametrize(
    ("text", "size"),
    [("4", 4 * MIB), ("0.25", 256 * KIB), ("256KiB", 256 * KIB), ("256 kib", 256 * KIB), ("1.5MiB", 1536 * KIB)],
)
def test_a_body_limit_is_in_mib_unless_it_says_otherwise(text, size):
    assert parse_body_limit(text) == size


@pytest.mark.parametrize("text", ["", "-1", "1e3", "nan", "KiB", "256KB", "٤", "9" * 5000])
def test_what_is_no_size_is_refused(text):
    with pytest.raises(Misconfigured, match="takes a size such as"):
        parse_body_limit(text)
