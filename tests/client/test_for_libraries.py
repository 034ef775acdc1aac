"""The parts of the public API that integrations are built on."""

import asyncio

import pytest

from taskstate import AsyncStateClient, InvalidRequest, Superseded, check_running_options, run_now


async def count(client):
    await client.store().increment("count")
    return [entry.value async for entry in client.store().list(values=True)]


def test_one_coroutine_serves_both_clients(client, server, token):
    async def with_async_client():
        async with AsyncStateClient(server.url, token) as other:
            return await count(other)

    assert run_now(count(client.as_coroutines())) == [1]
    assert asyncio.run(with_async_client()) == [2]
    with pytest.raises(TypeError, match="asynchronous"):
        run_now(asyncio.sleep(0))


def test_an_attempt_can_begin_without_a_block(client, store):
    first = client.begin_attempt("job")
    second = client.begin_attempt("job", worker="second", lease=500, fail_stale_after=900)
    assert (second.status, second.worker, second.fail_stale_after_seconds) == ("running", "second", 900)
    assert (second.lease_expires_at - second.last_heartbeat).total_seconds() == 500
    with pytest.raises(Superseded):
        client.complete_task("job", attempt=first.attempt)
    store.task("job", attempt=second.attempt).save("page", 1)
    assert client.complete_task("job", attempt=second.attempt).status == "succeeded"


def test_options_are_checked_without_a_request():
    check_running_options({"lease": 5, "max_attempts": 3})
    with pytest.raises(TypeError, match="leese"):
        check_running_options({"leese": 5})
    with pytest.raises(InvalidRequest):
        check_running_options({"time_limit": "soon"})
