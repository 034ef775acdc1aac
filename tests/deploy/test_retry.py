from __future__ import annotations

from unittest.mock import Mock

import pytest

from state.deploy.errors import DeniedByPolicy, DeployFailed
from state.deploy.retry import PAUSE_SECONDS, Retry
from taskstate.protocol.errors import Misconfigured


def retry(pauses: int, said: list[str]) -> Retry:
    slept: list[float] = []
    return Retry(pauses * PAUSE_SECONDS, said.append, clock=lambda: sum(slept), sleep=slept.append)


def test_a_step_is_tried_until_it_works_and_each_failure_is_shown():
    said: list[str] = []
    attempt = Mock(side_effect=[DeployFailed("Forbidden"), DeployFailed("Still forbidden"), "key"])
    assert retry(5, said)(attempt) == "key"
    assert [line.split(". ")[-1] for line in said] == ["Forbidden", "Still forbidden"]


@pytest.mark.parametrize("pauses", [0, 3])
def test_the_last_failure_is_raised_when_time_is_up(pauses):
    attempt = Mock(side_effect=[DeployFailed(f"failure {number}") for number in range(10)])
    with pytest.raises(DeployFailed, match=f"failure {pauses}"):
        retry(pauses, [])(attempt)


@pytest.mark.parametrize("error", [Misconfigured("short key"), DeniedByPolicy("no expiry")])
def test_what_waiting_cannot_cure_is_not_tried_again(error):
    with pytest.raises(type(error)):
        retry(5, [])(Mock(side_effect=[error, "key"]))
