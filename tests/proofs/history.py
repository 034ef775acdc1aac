"""What storage held and when, noted after every call. The instances' own beliefs play no part in it."""

NEVER = float("inf")


class History:
    def __init__(self, epoch):
        self.violations = []
        self.closed_spells = []
        """[from, until] for each time that the task was closed."""
        self.attempts_ended = {}
        """When each attempt was superseded or canceled."""
        self.stale_failures = []
        self.guards = {}
        """The fence under which each version is being written, which its caller notes beforehand."""
        self.withdrawn = {}
        """Until when each holder that has given up must not be granted a lock."""
        self._epoch = epoch
        self._task = None
        self._fences = {}
        self._versions, self._gone = set(), {}

    def observe(self, now, task, records):
        if task is not self._task:
            self._observe_task(now, task)
        self._observe_locks(now, records)
        self._observe_entries(now, task, records)

    def gone_at(self, version):
        """When it was replaced, deleted, hidden by a close, or expired."""
        return self._gone.get(version, NEVER)

    def _observe_task(self, now, task):
        before, self._task = self._task, task
        was_closed, closed = bool(before and before.closed), bool(task and task.closed)
        if closed and not was_closed:
            self.closed_spells.append([now, NEVER])
        elif was_closed and not closed:
            self.closed_spells[-1][1] = now
        if before and before.attempt:
            attempt = task and task.attempt
            replaced = not attempt or attempt.number != before.attempt.number
            if replaced or task.status == "canceled" or attempt.superseded:
                self.attempts_ended.setdefault(before.attempt.number, now)
        if task and task.failure and not (before and before.failure):  # no caller here gives a reason
            self.stale_failures.append(now)

    def _observe_locks(self, now, records):
        for key, record in records.items():
            if record.lock is not None:
                if record.lock.fence < self._fences.get(key, 0):
                    self.violations.append(f"at {now:.3f} a fence fell")
                if record.lock.fence > self._fences.get(key, 0) and now < self.withdrawn.get(record.lock.holder, 0):
                    self.violations.append(f"at {now:.3f} a withdrawn request got the lock")
                self._fences[key] = record.lock.fence

    def _observe_entries(self, now, task, records):
        versions = set()
        for key, record in records.items():
            if record.entry is None or "version" not in record.entry.tags:
                continue
            versions.add(version := int(record.entry.tags["version"]))
            if version not in self._versions and version in self.guards:
                lock = key.removesuffix(key.rpartition("state::")[2]) + "::lock::p::1::lock"
                held = records[lock].lock if lock in records else None
                if not (held and held.holder and held.fence == self.guards[version]):
                    self.violations.append(f"at {now:.3f} a write landed without its lock")
            ends = NEVER if record.entry.expires_at is None else record.entry.expires_at / 1000 - self._epoch
            hidden = task and key.startswith("task::") and not record.visible(0, task.view)
            self._gone[version] = min(self.gone_at(version), ends, now if hidden else NEVER)
        for version in self._versions - versions:
            self._gone[version] = min(self.gone_at(version), now)
        self._versions = versions
