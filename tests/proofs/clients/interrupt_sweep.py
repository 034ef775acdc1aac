"""Interrupts a `running` or a `lock` block at each of its points in turn, on a network without faults."""

import secrets
from contextlib import suppress
from functools import partial

from taskstate import InvalidRequest, LockLost, NotFound, StateClient, TaskCanceled, TaskFailed
from tests.proofs.clients.leftovers import Background, nothing_left
from tests.proofs.clients.network import network_to
from tests.proofs.clients.workers import LEASE

ENDINGS = ("succeeds", "fails", "is stopped")
"""How a block would have ended. Only the first is interrupted on its way in too, which is the same for all."""


def interrupt_everywhere(server, driver, kind, ending):
    """`kind` is `Attempts` or `Locks`. Returns how many points there were."""
    token, interrupter = server.token(isolation=secrets.token_hex(8)), driver()
    kept = []
    """The interrupts. An interactive session keeps its last exception too, with all that the traceback holds."""

    async def interrupted(name, point):
        async def body(_):
            if ending == "is stopped":
                blocks.stop(name)
            if ending != "succeeds":
                interrupter.arm(point)
            if ending == "fails":
                raise TaskFailed(ValueError("the work failed"))

        block = blocks.block(name)
        if ending == "succeeds":
            interrupter.arm(point)
        try:
            with suppress(TaskFailed, TaskCanceled, LockLost):
                await driver.within(block, body)
        except KeyboardInterrupt as interrupt:
            kept.append(interrupt)
            raise

    async def sweep():
        background, point, missed = Background(driver, network), 0, 0
        while missed < 4:  # a wait can end before its middle, so one missed point does not mark the end of the block
            point += 1
            await interrupter.interruptible(interrupted(f"point-{point}", point))
            await background.require_it_ends()
            await blocks.require_ended(f"point-{point}")
            await background.require_it_ends()  # the check may have run a block of its own
            missed = 0 if interrupter.interrupted else missed + 1
        await driver.result(client.close())
        return point - missed

    with nothing_left(), StateClient(server.url, token) as direct, network_to(server.url, 0) as network:
        client = driver.client(network.open_port(0), token)
        blocks = kind(driver, client.store(), direct, network)
        return driver.run(sweep())


class _Blocks:
    def __init__(self, driver, store, direct, network):
        """`store` is reached through the network. `direct` is a blocking client that is never interrupted."""
        self._driver, self._store, self._direct, self._network = driver, store, direct, network


class Attempts(_Blocks):
    def block(self, name):
        return partial(self._store.task(name).running, lease=LEASE, reopen=True, cleanup_after=-1)

    def stop(self, name):
        self._direct.cancel_task(name, cleanup_after=-1)

    async def require_ended(self, name):
        async def retry(job):
            try:
                assert self._store.task(name).attempt == job.attempt
            except InvalidRequest:
                raise AssertionError(f"{name} left its block open") from None

        with suppress(NotFound):
            assert self._direct.get_task(name).status != "running", f"{name} left its task running"
        await self._driver.within(self.block(name), retry)


class Locks(_Blocks):
    def block(self, name):
        return partial(self._store.lock, name, lease=LEASE)

    def stop(self, name):
        self._direct.store().break_lock(name)

    async def require_ended(self, name):
        self._network.settle()
        assert name not in [lock.name for lock in self._direct.store().locks()], f"{name} left its lock"
