"""Reading a thread's records together with their writes, newest first."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import AsyncIterator

from langgraph.checkpoint.base import writes_sort_key
from msgspec import Struct

from taskstate import AsyncTask, Entry
from taskstate.integrations.langgraph.stored import CHECKPOINTS, WRITES_APART, Record, Value, Write, parse
from taskstate.protocol.limits import PAGE_ENTRIES

_GROWTH = 4
_LAST_SEGMENT = "::\U0010ffff"


class Listed(Struct):
    """A checkpoint as it is stored."""

    record: Record
    entry: Entry
    writes: dict[str, list[Write]]
    """By the id of their entry, oldest first."""

    @property
    def values(self) -> list[Value]:
        return [*self.record.values, *(write.value for writes in self.writes.values() for write in writes)]

    @property
    def pending_writes(self) -> list[Write]:
        """An ordinary write stays as it was first stored. An error, interrupt or resume replaces the last one."""
        latest: dict[tuple[str, int], Write] = {}
        for writes in self.writes.values():
            for write in writes:
                if write.index < 0 or (write.task_id, write.index) not in latest:
                    latest[write.task_id, write.index] = write
        return sorted(latest.values(), key=lambda one: writes_sort_key(one.task_path, one.task_id, one.index))


async def pages(
    task: AsyncTask, prefix: str, *, start: str | None = None, end: str | None = None, size: int = PAGE_ENTRIES
) -> AsyncIterator[list[Listed]]:
    """The first page comes from `size` entries. Each later one is larger, since its caller is going further back."""
    writes: dict[str, list[Entry]] = defaultdict(list)
    while True:
        size = min(size, PAGE_ENTRIES)
        listing = task.list(prefix, start=start, end=end, reverse=True, limit=size, values=True, consistency="strong")
        entries, page = [entry async for entry in listing], []
        for entry in entries:  # a record sorts before its writes, so it comes after them
            if (owner := _owner(entry)) != entry.state_id:
                writes[owner].append(entry)
            else:
                own = sorted(writes.pop(owner, ()), key=lambda one: (one.created, len(one.json)))
                page.append(Listed(parse(entry, Record), entry, {one.state_id: parse(one, list[Write]) for one in own}))
        await _add_writes_apart(task, [one for one in page if one.record.writes_apart])
        yield page
        if len(entries) < size:
            return
        end, size = entries[-1].state_id, size * _GROWTH


async def one(task: AsyncTask, state_id: str, checkpoint_id: str) -> Listed | None:
    async for page in pages(task, CHECKPOINTS, start=state_id, end=state_id + _LAST_SEGMENT):
        for listed in page:
            if listed.record.id == checkpoint_id:  # longer ids that begin with this one may be in the range too
                return listed
    return None


async def _add_writes_apart(task: AsyncTask, page: list[Listed]) -> None:
    owners = {WRITES_APART + listed.entry.state_id.removeprefix(CHECKPOINTS): listed for listed in page}
    if owners:
        end = max(owner + _LAST_SEGMENT for owner in owners)
        async for entry in task.list(start=min(owners), end=end, values=True, consistency="strong"):
            if listed := owners.get(_owner(entry)):
                listed.writes = {entry.state_id: [parse(entry, Write)], **listed.writes}


def _owner(entry: Entry) -> str:
    """The entry's id as far as the checkpoint's."""
    return "::".join(entry.state_id.split("::", 3)[:3])
