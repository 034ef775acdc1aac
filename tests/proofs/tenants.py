"""Two spellings of one isolation key, which take it from each other by purges. Each writes under its own name."""

import asyncio
import contextlib
from collections import Counter

from state.lifecycle.removal import Position, Removal
from state.model.writes.operations import Content, Delete, Save
from state.model.writes.options import Condition, SaveOptions
from state.model.writes.rules import Actor
from state.service.access.admission import Intent, admit
from state.service.access.tenants import Claim
from state.service.blobs import uploads
from state.service.commit.codecs import Codec
from state.service.entries import reads, writes
from taskstate.protocol.errors import StateError
from taskstate.protocol.keys import Namespace
from tests.proofs.world import Died, true_time

SPELLINGS = ("Acme", "ACME")
TENANT, TASK = Namespace("acme"), Namespace("acme", "job")


class Tenancy:
    """Each request may `linger` for some seconds after it was admitted, as one that waits or queues does."""

    def __init__(self, world):
        self.world, self.met = world, Counter()
        self._holder = None
        world.observers.append(self._observe)

    async def save(self, instance, spelling, key, *, file=False, keep=False, linger=0):
        save = Save(key, Content(b"1", "a/b" if file else None), SaveOptions(keep_after_task=keep))
        return await self._send(instance, spelling, Intent.STORE, linger, lambda *by: writes.write(*by, save))

    async def upload(self, instance, spelling, key, *, arrives_after, linger=0):
        async def begin(store, actor):
            ticket = await uploads.begin(store, actor, key, SaveOptions(), Condition(), "a/b", auto_complete=True)
            name = store.blob_name(key.full, ticket.upload_id)
            self.world.later(arrives_after, lambda: self.world.blobs.put(name, b"1", "a/b", {}))

        return await self._send(instance, spelling, Intent.STORE, linger, begin)

    async def get(self, instance, spelling, key, *, linger=0):
        found = await self._send(instance, spelling, Intent.READ, linger, lambda *by: reads.get(*by, key))
        if not isinstance(found, str) and found.entry.modified_by != spelling:
            self.world.violations.append(f"at {true_time():.3f} a tenant read another's entry")
        return found

    async def delete(self, instance, spelling, key, *, linger=0):
        return await self._send(instance, spelling, Intent.DELETE, linger, lambda *by: writes.write(*by, Delete(key)))

    async def purge(self, instance, spelling):
        async def steps(_, actor):
            stores, position, began = instance.services.stores, Position(), instance.services.clock.now()
            while position is not None:
                removal = Removal(stores, TENANT, actor, ["DefaultStateStore"], began=began, dry_run=False)
                position = await removal.go_on(position)
            await stores.tenants.note_purge(TENANT.isolation)

        return await self._send(instance, spelling, Intent.DELETE, 0, steps)

    async def require_a_purge_leaves_nothing(self):
        """Settles the world, and purges whichever spelling has the key."""
        await self.world.settle()
        if (claim := self.claim()) is not None:
            assert await self.purge(self.world.instance(), claim.spelling) is None
            await self.world.settle()
        assert not self.world.violations, self.world.violations[0]
        rows = [*self.world.storage.table("control").rows, *self.world.records()]
        assert not [key for key in rows if TENANT.isolation in key], "a purged tenant is left"

    def claim(self):
        found = self.world.storage.table("control").rows.get(f"tenant::{TENANT.isolation}")
        return found and Codec(Claim).decode(found.row)

    async def _send(self, instance, spelling, intent, linger, request):
        """Returns the request's result, or the code of its error."""

        async def work():
            await asyncio.sleep(linger)
            return await request(store, Actor(spelling, True, True))

        code = "died"
        with contextlib.suppress(Died):
            try:
                store = await instance.store()
                return await admit(instance.services.stores, TENANT.isolation, spelling, intent, work)
            except StateError as error:
                code = error.code
        self.met[code] += 1
        return code

    def _observe(self, records):
        holder = (claim := self.claim()) and claim.spelling
        if holder:
            self.met["handovers"] += self._holder not in (None, holder)
            self._holder = holder
        for key, record in records.items():
            if key.startswith(TENANT.tenant_prefix):
                owners = {pending.upload.begun_by for pending in record.pending if pending.upload}
                if (owners | ({record.entry.modified_by} if record.entry else set())) - {holder}:
                    self.world.violations.append(f"at {true_time():.3f} a tenant has state without the key's claim")
