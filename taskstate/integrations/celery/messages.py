"""What `get(on_message=)` has told its caller of the tasks of a canvas."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from celery.result import ResultSet

from taskstate import Entry


class Messages:
    """Follows the result's own tasks and those before them, as the Redis backend does, each until it has ended."""

    def __init__(self, result: Any) -> None:
        self._own = set(_task_ids_of(result, with_parents=False))
        self.etags: dict[str, str | None] = dict.fromkeys(_task_ids_of(result, with_parents=True))
        """For each task that has not ended, the etag of the last state that was told."""

    @property
    def awaited(self) -> list[str]:
        """The result's own tasks that have not ended."""
        return [task_id for task_id in self.etags if task_id in self._own]

    def is_new(self, task_id: str, entry: Entry | None) -> bool:
        return entry is not None and entry.etag != self.etags[task_id]

    def note(self, task_id: str, entry: Entry, *, ended: bool) -> None:
        self.etags[task_id] = entry.etag
        if ended:
            del self.etags[task_id]


def _task_ids_of(result: Any, *, with_parents: bool) -> Iterator[str]:
    """Earlier tasks come first."""
    steps = [result]
    while with_parents and steps[-1].parent is not None:
        steps.append(steps[-1].parent)
    for step in reversed(steps):
        if isinstance(step, ResultSet):
            for member in step.results:
                yield from _task_ids_of(member, with_parents=False)
        else:
            yield step.id
