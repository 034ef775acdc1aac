"""Brings stored data up to the current format, in numbered steps that the sweep runs once.

Old records are read as they are, so a step only adds what an earlier format did not store. Every step can be repeated
and resumed, and several instances may run it at once. A hub or a store that starts empty never runs one.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import NamedTuple

from state.config.stores import StoreConfig
from state.migrations import format_2, format_3
from state.ports import FORMAT
from state.service.stores.markers import MigrationProgress
from state.service.stores.registry import Stores
from state.service.stores.store import Store


class Step(NamedTuple):
    """Each function does a little work after a key, and returns the key to go on after, or None at the end."""

    hub: Callable[[Stores, str], Awaitable[str | None]]
    store: Callable[[Stores, Store, str], Awaitable[str | None]]


STEPS = {
    2: Step(format_2.migrate_hub, format_2.migrate_store),
    3: Step(format_3.migrate_hub, format_3.migrate_store),
}
"""By the format that each leads to. A format that is not here needs no step."""


async def migrate(stores: Stores, config: StoreConfig | None, out_of_time: Callable[[], bool]) -> None:
    """Goes on with the migration of a store, or of the hub for None, while there is time."""
    progress = await stores.migrations.progress(config)
    while progress is not None and progress.format < FORMAT and not out_of_time():
        after = None
        if (step := STEPS.get(progress.format + 1)) is not None:
            if config is None:
                after = await step.hub(stores, progress.after)
            else:
                after = await step.store(stores, await stores.open(config), progress.after)
        reached = MigrationProgress(progress.format + 1) if after is None else MigrationProgress(progress.format, after)
        progress = await stores.migrations.advance(config, reached)
