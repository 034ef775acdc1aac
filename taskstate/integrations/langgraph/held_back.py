"""The saves that belong to a root checkpoint, in a form that can wait in memory for it and be read there."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import ChannelVersions, Checkpoint, CheckpointMetadata, CheckpointTuple
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.base import SerializerProtocol

from taskstate.integrations.langgraph.sighting import Sighting
from taskstate.integrations.langgraph.thread import Thread


class SubgraphCheckpoint(NamedTuple):
    namespace: str
    parent_id: str | None
    checkpoint: Checkpoint
    metadata: CheckpointMetadata
    new_versions: ChannelVersions

    async def store(self, thread: Thread, root: Sighting) -> None:
        await thread.put(*self, root)

    def snapshot(self) -> Self:
        checkpoint = self.checkpoint.copy()
        checkpoint["channel_values"] = {name: _copy(value) for name, value in checkpoint["channel_values"].items()}
        return self._replace(checkpoint=checkpoint)


class Writes(NamedTuple):
    namespace: str
    checkpoint_id: str
    writes: Sequence[tuple[str, Any]]
    task_id: str
    task_path: str

    async def store(self, thread: Thread, root: Sighting | None = None) -> None:
        await thread.put_writes(*self, root)

    def snapshot(self) -> Self:
        return self._replace(writes=[(channel, _copy(value)) for channel, value in self.writes])


Save = SubgraphCheckpoint | Writes


def read(saves: Sequence[Save], named: Mapping[str, Any], serde: SerializerProtocol) -> CheckpointTuple | None:
    """The checkpoint among one namespace's saves that a config names, or the latest.

    A subgraph with `checkpointer=True` goes on from its last call, whose checkpoint may still be waiting.
    """
    by_id = {save.checkpoint["id"]: save for save in saves if isinstance(save, SubgraphCheckpoint)}
    if (found := by_id.get(named.get("checkpoint_id") or max(by_id, default=""))) is None:
        return None
    saver = InMemorySaver(serde=serde)
    place: RunnableConfig = {"configurable": {"thread_id": named["thread_id"], "checkpoint_ns": found.namespace}}
    config = saver.put(place, found.checkpoint, found.metadata, found.checkpoint["channel_versions"])
    for save in saves:
        if isinstance(save, Writes) and save.checkpoint_id == found.checkpoint["id"]:
            saver.put_writes(config, save.writes, save.task_id, save.task_path)
    loaded = saver.get_tuple(config)
    if loaded and found.parent_id:  # The parent's config keeps the run's root, so that it can be read here too.
        return loaded._replace(parent_config={"configurable": {**named, "checkpoint_id": found.parent_id}})
    return loaded


def _copy(value: Any) -> Any:
    """A later node may change a value in place. One that cannot be copied, like some exceptions, waits as it is."""
    try:
        return copy.deepcopy(value)
    except Exception:
        return value
