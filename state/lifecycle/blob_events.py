"""Blob events are hints: only the blob's name is taken from one, and storage is asked what is true now."""

from __future__ import annotations

from state.config.stores import StoreConfig
from state.model.blobs.names import parse_blob_name
from state.service.blobs.outside_changes import follow_blob
from state.service.blobs.uploads import complete_if_arrived
from state.service.runtime.concurrency import each
from state.service.stores.registry import Stores
from taskstate.protocol.errors import StateError


async def blob_changed(stores: Stores, container: str, name: str) -> None:
    # Stores in different accounts may have containers of one name. The store id in the blob's name tells them apart.
    async def offer(config: StoreConfig) -> bool | StateError:
        try:
            store = await stores.open(config)
        except StateError as error:
            return error
        if (parsed := parse_blob_name(store.id, name)) is None:
            return False
        key, blob_id = parsed
        pending = (await follow_blob(store, key, blob_id)).find_pending(blob_id)
        if pending is not None and pending.completes_itself:
            await complete_if_arrived(store, key, pending)
        return True

    answers = await each([config for config in stores.configs if config.container == container], offer)
    # If no store recognised the blob, it may belong to one that could not be opened, so the event must fail.
    if True not in answers:
        for answer in answers:
            if isinstance(answer, StateError):
                raise answer
