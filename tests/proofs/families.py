"""A root task with two levels of sub-tasks: their workers, and an operator who cancels, closes and removes them."""

import asyncio
import contextlib
from collections import Counter

from state.model.tasks import subtasks
from state.model.tasks.attempts import Beginning
from state.model.tasks.completions import index_keys
from state.model.tasks.records import NO_TASK, Report, TaskRecord
from state.model.writes.callers import AttemptGuard
from state.model.writes.operations import Content, Save
from state.model.writes.options import SaveOptions
from state.model.writes.rules import Actor
from state.service.entries import reads, writes
from taskstate.protocol.enums import Status
from taskstate.protocol.errors import StateError
from taskstate.protocol.keys import Namespace, is_below, stored_key, stored_task_key
from tests.proofs import removing
from tests.proofs.world import Died, SkewedClock, true_time

ROOT = Namespace(None, "root")
A, B, DEEP = (Namespace(None, f"root::subtask::{path}") for path in ("a", "b", "a::subtask::deep"))
TASKS = (ROOT, A, B, DEEP)
MAX_ATTEMPTS = 3


class Family:
    """Each request returns its result, or the code of its error."""

    def __init__(self, world):
        self.world, self.met = world, Counter()
        self._writes = []
        """Each acknowledged write: its key, when it began, and the attempts that it rested on."""
        self._stopped_at = {}
        """When storage first held, for a task and an attempt, that the attempt may no longer write."""
        self._ends = {task: [] for task in TASKS}
        """When each task's own record was seen to close."""
        self._generations = {}
        world.observers.append(self._observe)

    async def begin(self, instance, task, *, reopen=False, time_limit=None):
        beginning = Beginning(
            Report(Status.RUNNING, reopen=reopen), 5000, max_attempts=MAX_ATTEMPTS, time_limit=time_limit
        )
        begun = await self._send(instance, lambda stores, _: stores.tasks.begin_attempt(task, beginning))
        return 0 if isinstance(begun, str) else begun.attempt.number

    async def make(self, instance, task, attempt):
        return await self._send(instance, lambda stores, _: stores.tasks.make_subtask(task, attempt=attempt))

    async def report(self, instance, task, status, *, attempt=0, delay=None, reopen=False):
        async def send(stores, _):
            await stores.tasks.report(task, Report(Status(status), delay, reopen), attempt=attempt)

        return await self._send(instance, send)

    async def save(self, instance, task, attempt, *, as_parent=False):
        """Saves a file under a new key, as the task's own attempt or as its parent's."""
        self.met["saves"] += 1
        key, began = task.key(f"n{self.met['saves']}"), true_time()
        writer = task.parent if as_parent else task
        guard = AttemptGuard(writer.task_id, attempt) if as_parent else None
        actor = Actor("worker", True, True, attempt=0 if as_parent else attempt, guard=guard)
        save = Save(key, Content(b"1", "a/b"), SaveOptions())
        if isinstance(outcome := await self._send(instance, lambda _, store: writes.write(store, actor, save)), str):
            return outcome
        self._writes.append((key, began))
        self.met["acknowledged"] += 1
        if began > self._stopped_at.get((writer, attempt), began) + 1:
            self.world.violations.append(
                f"at {began:.3f} an attempt of {writer.task_id} wrote over a second after its end"
            )
        return None

    async def remove(self, instance, task, *, conditional=False):
        async def steps(*_):
            version = await removing.version_of_tree(instance, task) if conditional else None
            await removing.remove(instance, task, if_version=version)

        return await self._send(instance, steps)

    async def require_promises(self):
        """Settles the world and looks for lost writes. Then ends the root, after which nothing may be left."""
        world = self.world
        await world.settle()
        store = await world.instance().store()
        for key, began in self._writes:
            above = [task for task in TASKS if task == key.namespace or is_below(key.namespace.task_id, task.task_id)]
            # An instance may act for a second on what it knew before a close.
            if not any(ended > began - 1 for task in above for ended in self._ends[task]):
                assert await reads.visible(store, key, world.records().get(key.full)), f"{key.full} was lost"
                self.met["survivors"] += 1
        self._require_only_living_entries()

        await self.report(world.instance(), ROOT, "running", reopen=True)
        assert await self.report(world.instance(), ROOT, "succeeded", delay=0) is None
        await world.settle()
        assert not world.violations, world.violations[0]
        assert not [key for key in world.records() if key.startswith(ROOT.task_key)], "state has outlived its root"
        for _ in range(3):
            await asyncio.sleep(31 * 86400)
            await world.instance().services.triggers.sweep()
        assert not [key for key in world.storage.table("control").rows if "root" in key], "a task is never forgotten"

    def _require_only_living_entries(self):
        tasks, now = self._tasks(), SkewedClock(self.world.skews[0]).now()
        for namespace, task in tasks.items():
            assert not subtasks.lags(task, tasks.get(namespace.parent)), (
                f"{namespace.task_id} never followed its parent"
            )
        for key, record in self.world.records().items():
            if (namespace := stored_key(key).namespace) in TASKS:
                assert namespace in tasks and record.visible(now, tasks[namespace].view), f"{key} is left"

    async def _send(self, instance, request):
        code = "died"
        with contextlib.suppress(Died):
            try:
                store = await instance.store()
                return await request(instance.services.stores, store)
            except StateError as error:
                code = error.code
        self.met[code] += 1
        return code

    def _tasks(self):
        rows = self.world.storage.table("control").rows
        found = {key: row for key, row in rows.items() if key.startswith(ROOT.task_key)}
        return {stored_task_key(key): self.world.decode(row, TaskRecord) for key, row in found.items()}

    def _observe(self, _records):
        """Checks what must hold after every storage call."""
        tasks, now = self._tasks(), true_time()
        indexed = {
            key for key in self.world.storage.table("control").rows if key.startswith("completed::") and "root" in key
        }
        if indexed != {key for name, task in tasks.items() for key in index_keys(name.task_key, task)}:
            self.world.violations.append(f"at {now:.3f} the index of completions differs from the records")
        for name, task in tasks.items():
            if task.generation > self._generations.get(name, 0):
                self._ends[name].append(now)
                self.met["closes"] += name == ROOT
            self._generations[name] = task.generation
            if task.attempt and task.attempt.ordinal - task.uncounted_attempts > MAX_ATTEMPTS:
                self.world.violations.append(f"at {now:.3f} {name.task_id} has had too many attempts")
            self._note_stops(name, task, tasks, now)
            if not task.closed:
                self._check_counts(name, task, tasks, now)

    def _note_stops(self, name, task, tasks, now):
        """An attempt is stopped by its successor, by its own record, or by what has just happened to an ancestor."""
        view = task.view if not task.removed else NO_TASK
        for earlier in task.earlier_attempts:
            self._stopped_at.setdefault((name, earlier.number), now)
        if view.attempt is None:
            return
        stopped, below = view.attempt.canceled or view.attempt.superseded, name
        while below.parent is not None and not task.over and below in tasks:
            stopped |= subtasks.lags(tasks[below], tasks.get(below.parent))
            below = below.parent
        if stopped:
            self._stopped_at.setdefault((name, view.attempt.number), now)

    def _check_counts(self, name, task, tasks, now):
        found = Counter()
        for child_name, child in tasks.items():
            if child_name.parent == name and (child := subtasks.following(child, task, 2**50)).attached:
                found["final" if child.final else child.status.value] += 1
        counts = task.subtasks.counts if task.subtasks else None
        if found != +Counter({field: getattr(counts, field) for field in getattr(counts, "__struct_fields__", ())}):
            self.world.violations.append(f"at {now:.3f} {name.task_id} counts {counts}, and has {dict(found)}")
