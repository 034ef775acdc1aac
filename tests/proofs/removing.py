"""Runs all the steps of a removal, as the API does."""

from state.lifecycle.removal import Position, Removal
from state.model.writes.rules import Actor


async def remove(instance, scope, *, began=None, dry_run=False, if_version=None):
    """Returns the last step."""
    stores, position = instance.services.stores, Position()
    options = {"began": began or stores.clock.now(), "dry_run": dry_run, "if_version": if_version}
    await stores.ready()
    while position is not None:
        step = Removal(stores, scope, Actor("admin"), ["DefaultStateStore"], **options)
        position = await step.go_on(position)
    return step


async def version_of_tree(instance, task):
    return (await remove(instance, task, dry_run=True)).total
