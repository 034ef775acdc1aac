"""Tasks and their cleanup."""

from __future__ import annotations

from datetime import datetime
from typing import Annotated

from msgspec import Meta

from taskstate.protocol import limits
from taskstate.protocol.coordination import MESSAGE_LENGTH, WORKER_LENGTH
from taskstate.protocol.enums import AttemptOutcome, AttemptState, CleanupStatus, Status, SubtaskOutcome
from taskstate.protocol.views.base import View
from taskstate.protocol.views.usage import Amount

Delay = Annotated[int, Meta(ge=-1, le=limits.SECONDS)]
CleanupAfter = Delay | dict[Status, Delay]
"""Seconds from completion to the deadline: one number, or one for each completed status."""

_Moment = Annotated[datetime, Meta(tz=True)]
_Message = Annotated[str, Meta(max_length=MESSAGE_LENGTH)]
_Worker = Annotated[str, Meta(max_length=WORKER_LENGTH)]
_Number = Annotated[int, Meta(ge=1, le=2**48)]
MaxAttempts = Annotated[int, Meta(ge=1, le=1_000_000)]
TimeLimit = Annotated[float, Meta(ge=0.1, le=limits.SECONDS, description="In seconds.")]


class StoreCleanup(View):
    entries: int
    blobs: int
    done: bool
    error: str | None


class Cleanup(View):
    status: CleanupStatus
    deadline: datetime | None
    """When the task's state goes. A sub-task shows only a deadline of its own."""
    finished_at: datetime | None
    entries: int
    """How many entries have been removed. A crash in mid-cleanup can leave the counts low."""
    blobs: int
    stores: dict[str, StoreCleanup]


class TaskProgress(View):
    fraction: Annotated[float, Meta(ge=0, le=1)] | None
    message: _Message | None


class AttemptInfo(View):
    """One attempt in a task's history."""

    number: _Number
    """It counts the task's attempts from 1."""
    attempt: _Number
    """What the attempt's requests name in X-Attempt."""
    worker: _Worker | None
    started: _Moment
    ended: _Moment | None
    progress: TaskProgress | None
    progress_at: _Moment | None
    outcome: AttemptOutcome
    failure: _Message | None
    """An earlier attempt keeps the first 200 characters of this and of its progress message."""


class SubtaskCounts(View):
    """How many sub-tasks directly under a task have each status."""

    created: int
    running: int
    succeeded: int
    failed: int
    canceled: int
    final: int
    """How many of the failed ones have failed for good."""


class SubtaskSummary(View):
    outcome: SubtaskOutcome
    """It is pending until all sub-tasks have succeeded, or one has been canceled or has failed for good."""
    counts: SubtaskCounts


class TaskFields(View):
    id: str
    """The task's key, which includes its tenant."""
    task_id: str
    spelling: str
    """The task id as it was first typed."""
    isolation_key: str | None
    status: Status
    created: datetime
    modified: datetime
    completed_at: datetime | None
    cleanup_state_after_seconds: CleanupAfter | None
    """The time from completion to the deadline, or a map of times by status. -1 is never."""
    cleanup: Cleanup
    overdue: bool
    """The deadline passed five minutes ago, and the cleanup is not done."""
    last_error: str | None
    """Why the cleanup is failing, or why an orchestrator's report was refused."""
    last_activity: datetime
    """A report, a heartbeat or a write. Writes are noted at most once a minute."""
    attempt: int | None
    """The newest attempt, as its requests name it in X-Attempt. The worker, progress and lease are its own."""
    worker: str | None
    progress: TaskProgress | None
    last_heartbeat: datetime | None
    lease_expires_at: datetime | None
    stale: bool
    """The running attempt's lease has run out."""
    fail_stale_after_seconds: int | None
    """The time from the end of the lease until the task fails. -1 is never."""
    failure: str | None
    """Why the task failed or was canceled."""
    attempt_state: AttemptState | None
    """Whether the newest attempt is current or was stopped. It has `ended` if its own report completed the task."""
    progress_at: datetime | None
    worked_at: datetime | None
    """The attempt's start, or the last progress or write that `stallAfter` would count. It may be a minute behind."""
    attempts: list[AttemptInfo]
    """The last 20, oldest first."""
    max_attempts: int | None
    attempts_left: int | None
    final: bool
    """The task has failed for good, and a new attempt needs `reopen`."""
    time_limit: float | None
    """The seconds after which the attempt fails."""
    stall_after: float | None
    """The seconds without progress or a write after which the attempt fails."""
    times_out_at: datetime | None
    """When the running attempt fails by `timeLimit`, or by `stallAfter` if it does nothing until then."""
    incarnation: int
    """A number that changes whenever the task's state has been cleaned up or removed."""
    parent: str | None
    """For a sub-task, its parent's `taskId`."""
    detached: bool
    """The sub-task's parent has been cleaned up, and this one with it."""
    subtasks: SubtaskCounts
    version: str
    """For a report's `ifVersion`. It changes with a report, a new attempt and a close, but not with a heartbeat."""


class TaskPage(View):
    items: list[TaskFields]
    cursor: str | None
    """Send it as `cursor` with the same request to go on. It is null at the end."""


class TaskSnapshot(View, kw_only=True, omit_defaults=True):
    """The fields of a `Task` that restoring it on another server keeps. `deadline` is that of its cleanup."""

    status: Status
    created: _Moment | None = None
    modified: _Moment | None = None
    last_activity: _Moment | None = None
    completed_at: _Moment | None = None
    deadline: _Moment | None = None
    cleanup_state_after_seconds: CleanupAfter | None = None
    fail_stale_after_seconds: Delay | None = None
    failure: _Message | None = None
    attempt: _Number | None = None
    attempt_state: AttemptState | None = None
    worker: _Worker | None = None
    progress: TaskProgress | None = None
    last_heartbeat: _Moment | None = None
    lease_expires_at: _Moment | None = None
    worked_at: _Moment | None = None
    attempts: Annotated[list[AttemptInfo], Meta(max_length=limits.KEPT_ATTEMPTS)] = []
    max_attempts: MaxAttempts | None = None
    attempts_left: Annotated[int, Meta(ge=0, le=1_000_000)] | None = None
    final: bool = False
    time_limit: TimeLimit | None = None
    stall_after: TimeLimit | None = None
    incarnation: _Number | None = None
    detached: bool = False
    subtasks: SubtaskCounts | None = None
    """They count only if the deadline has passed. Until then, each sub-task is counted as it is restored."""


class Removal(View):
    """What was removed, or in a dry run, would be. Only a dry run counts bytes."""

    tasks: int
    entries: int
    stores: dict[str, Amount]
    version: str | None = None
    """At the end of a task's dry run, the condition under which a removal takes only what was counted."""


class RemovalStep(Removal, kw_only=True):
    """The counts are those of this call alone."""

    cursor: str | None
    """Send it as `cursor` with the same request to go on. It is null at the end."""


class Reach(View):
    isolation_key: str | None
    """The tenant that the token is bound to, or `*`."""
    as_typed: str | None
    """The same, in the token's spelling."""
    stores: int
    """How many there are, with those that the token may not use."""
    misses_tenants: bool
    """The token is bound to no one tenant, and yet cannot list all that there are."""
    now: datetime | None = None
    """The server's time, by which an export tells which tasks have changed since it began."""
