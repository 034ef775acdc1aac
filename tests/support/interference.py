"""Puts something in between two of a store's storage calls."""

import asyncio
from contextlib import contextmanager
from unittest.mock import patch

from taskstate.protocol.errors import Unavailable


def before_next_commit(store, interfere, of_at_least=1):
    table = store.records.table
    commit = table.commit

    async def delayed(partition, writes):
        if len(writes) >= of_at_least:
            del table.commit
            await interfere()
        return await commit(partition, writes)

    table.commit = delayed


async def held_back(store, sending):
    """Starts a request, and holds its first commit to the store. Returns a function that lets the commit land."""
    sent, may_land = asyncio.Event(), asyncio.Event()

    async def hold():
        sent.set()
        await may_land.wait()

    async def land():
        may_land.set()
        return await request

    before_next_commit(store, hold)
    request = asyncio.create_task(sending)
    await sent.wait()
    return land


@contextmanager
def unreachable(port, *methods):
    async def fail(*args, **options):
        raise Unavailable("It is down.")

    with patch.multiple(port, **dict.fromkeys(methods, fail)):
        yield
