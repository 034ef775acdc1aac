"""Waiting for something to happen on the test's own event loop."""

import asyncio

from state.service.commit.watches import Watchers


async def until(probe):
    """Gives the probe's first true result. The test's timeout ends a wait that is in vain."""
    while not (result := probe()):
        await asyncio.sleep(0.001)
    return result


def suspended_in(task, name):
    """Whether the task is awaiting a coroutine of that qualified name, at any depth."""
    step = task.get_coro()
    while step is not None and getattr(step, "__qualname__", None) != name:
        step = getattr(step, "cr_await", None)
    return step is not None


def asleep(request):
    return suspended_in(request, "Watch.changed")


async def until_asleep(request):
    """Returns once the request has looked, found no change, and gone to sleep."""
    await until(lambda: asleep(request) or request.done())
    assert not request.done(), request.result().text
    await asyncio.sleep(0)  # its timer starts on the loop's next turn


def next_poll(monkeypatch):
    """An event that is set when a poll for other instances' commits has ended. Those it woke run first."""
    ended, poll = asyncio.Event(), Watchers._poll

    async def announced(watchers):
        await poll(watchers)
        ended.set()

    monkeypatch.setattr(Watchers, "_poll", announced)
    return ended
