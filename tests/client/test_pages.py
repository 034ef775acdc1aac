"""Reading a listing's pages ahead of the caller."""

import asyncio
import subprocess
import sys
from itertools import islice
from urllib.parse import parse_qs, urlsplit

import pytest

from taskstate import AsyncStateClient
from taskstate.client.http.transport import NoAnswer
from tests.client.tap import Tap
from tests.support.processes import eventually

IDS = [f"k{n:02}" for n in range(11)]

pytestmark = pytest.mark.parametrize("server", ["embedded"], indirect=True, scope="session")


@pytest.fixture
def tap(client, store):
    store.save_many(dict.fromkeys(IDS, 1))
    tap = Tap()
    tap.on(client)
    return tap


def sizes(tap):
    return [int(parse_qs(urlsplit(request.url).query)["limit"][0]) for request in tap.requests]


def test_the_next_page_is_asked_for_from_the_second_page_on(store, tap):
    entries = store.list(page_size=2)
    assert ([entry.state_id for entry in islice(entries, 2)], len(tap.requests)) == (IDS[:2], 1)
    assert next(entries).state_id == IDS[2]
    eventually(lambda: len(tap.requests) == 3, "the third page's request")
    assert ([entry.state_id for entry in entries], len(tap.requests)) == (IDS[3:], 6)


@pytest.mark.parametrize(("limit", "asked"), [(4, [2, 2]), (6, [2, 2, 2]), (7, [2, 2, 2, 1])])
def test_nothing_past_the_limit_is_asked_for(store, tap, limit, asked):
    assert ([entry.state_id for entry in store.list(page_size=2, limit=limit)], sizes(tap)) == (IDS[:limit], asked)


def test_a_page_that_failed_ahead_is_asked_for_again(store, tap):
    def lose_the_third(request, response):
        if len(tap.requests) == 3:
            raise NoAnswer("cut", sent=True)
        return response

    tap.alter = lose_the_third
    assert ([entry.state_id for entry in store.list(page_size=2)], len(tap.requests)) == (IDS, 7)


async def test_a_caller_who_stops_early_leaves_no_task(server, token, tap):
    async with AsyncStateClient(server.url, token) as client:
        before, entries = asyncio.all_tasks(), client.store().list(page_size=2)
        assert [(await anext(entries)).state_id for _ in range(3)] == IDS[:3]
        await entries.aclose()
        assert asyncio.all_tasks() == before


def test_a_program_can_list_as_it_exits_when_no_thread_can_start(server, token, tap):
    program = (
        "import atexit, sys, taskstate\n"
        "store = taskstate.StateClient(sys.argv[1], input()).store()\n"
        "list(store.list(page_size=2))\n"
        "atexit.register(lambda: print(*(entry.state_id for entry in store.list(page_size=2))))"
    )
    done = subprocess.run([sys.executable, "-c", program, server.url], input=token, capture_output=True, text=True)
    assert (done.stdout.split(), done.stderr) == (IDS, "")
