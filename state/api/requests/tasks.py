"""Reporting and listing tasks."""

from __future__ import annotations

from typing import Annotated, ClassVar

from msgspec import Meta

from state.api.requests.base import (
    Limit,
    Moment,
    PageQuery,
    Shape,
)
from state.api.requests.waiting import LONGEST_WAIT_SECONDS
from taskstate.protocol import limits
from taskstate.protocol.coordination import (
    ATTEMPT_LEASE_SECONDS,
    LONGEST_LEASE_SECONDS,
    MESSAGE_LENGTH,
    SHORTEST_LEASE_SECONDS,
    WORKER_LENGTH,
)
from taskstate.protocol.enums import CleanupStatus, Status
from taskstate.protocol.views import CleanupAfter, Delay, MaxAttempts, TaskSnapshot, TimeLimit

Lease = Annotated[float, Meta(ge=SHORTEST_LEASE_SECONDS, le=LONGEST_LEASE_SECONDS, description="In seconds.")]
Worker = Annotated[str, Meta(max_length=WORKER_LENGTH, description="Names the process, for people to read.")]
Message = Annotated[str, Meta(max_length=MESSAGE_LENGTH)]
Version = Annotated[str, Meta(min_length=1, description="Report only if the task still has this `version`, else 412.")]


class TaskBody(Shape, kw_only=True):
    example: ClassVar[str] = '{"status": "succeeded", "cleanupStateAfterSeconds": 60}'

    status: Status
    cleanup_state_after_seconds: CleanupAfter | None = None
    """Seconds from completion until the task's state goes, or a map of them by status. -1 is never. If it is left out,
    the task keeps its own, or else takes the configured one. A sub-task takes no configured one.
    """
    reopen: bool = False
    """Allows leaving a success or a final failure, so that a late report cannot do so by accident."""
    failure: Message | None = None
    """Why the task failed or was canceled. Anyone with the scope tasks:read sees it."""
    retry: Annotated[bool, Meta(description="False makes a failure final: a new attempt then needs `reopen`.")] = True
    fail_stale_after_seconds: Delay | None = None
    """Seconds from the end of the lease until the task fails. -1 is never. Any write to the task starts them again. For
    a task that has had no attempt, they count from its last report or write.
    """
    if_version: Version | None = None


class AttemptBody(Shape, kw_only=True):
    example: ClassVar[str] = '{"lease": 60, "worker": "host-3"}'
    optional: ClassVar[bool] = True

    lease: Lease = ATTEMPT_LEASE_SECONDS
    """How long the attempt counts as alive without a heartbeat."""
    worker: Worker | None = None
    take_over: bool = True
    """With false, the request gets 409 `attempt_running` while another attempt's lease is live."""
    reopen: bool = False
    """Runs a task that has succeeded, was canceled or has failed for good."""
    cleanup_state_after_seconds: CleanupAfter | None = None
    """Seconds from completion until the task's state goes, or a map of them by status. -1 is never. If it is left out,
    the task keeps its own, or else takes the configured one. A sub-task takes no configured one.
    """
    fail_stale_after_seconds: Delay | None = None
    """Seconds from the end of the lease until the task fails. -1 is never. Any write to the task starts them again."""
    max_attempts: MaxAttempts | None = None
    """A failure is final once the task has had this many attempts. The last one is never taken over."""
    time_limit: TimeLimit | None = None
    """The attempt fails after this long."""
    stall_after: TimeLimit | None = None
    """The attempt fails after this long with no progress, no write and no change of a sub-task's status."""


class HeartbeatBody(Shape, kw_only=True):
    example: ClassVar[str] = '{"progress": 0.4, "message": "page 4 of 10"}'
    optional: ClassVar[bool] = True

    progress: Annotated[float, Meta(ge=0, le=1)] | None = None
    message: Message | None = None


class TaskListQuery(PageQuery, kw_only=True):
    status: Status | None = None
    cleanup: CleanupStatus | None = None
    """The status of the task's cleanup."""
    modified_before: Moment | None = None
    stale: bool | None = None
    """Whether the running attempt's lease has run out."""
    overdue: bool | None = None
    """Whether the task's cleanup is five minutes late."""
    idle: Annotated[float, Meta(ge=0, le=limits.SECONDS, description="No activity for this many seconds.")] | None = (
        None
    )
    prefix: Annotated[str, Meta(description="Of the task id.")] = ""
    all_tenants: Annotated[bool, Meta(description="For a token with every scope and any isolation key.")] = False
    newest_first: Annotated[bool, Meta(description="List completed tasks, the latest completion first.")] = False
    completed_after: Moment | None = None
    limit: Limit = 100


class SubtaskListQuery(PageQuery, kw_only=True):
    status: Status | None = None
    limit: Limit = 100


class SubtaskWaitQuery(Shape, kw_only=True):
    wait: Annotated[float, Meta(ge=0, le=LONGEST_WAIT_SECONDS, description="Seconds to wait while it is pending.")] = 0


class RestoreBody(TaskSnapshot, Shape, kw_only=True, forbid_unknown_fields=True):
    example: ClassVar[str] = '{"status": "succeeded", "deadline": "2026-01-31T12:00:00Z"}'


class RemovalQuery(PageQuery, kw_only=True):
    dry_run: Annotated[bool, Meta(description="Only count what would go.")] = False


class TaskRemovalQuery(RemovalQuery, kw_only=True):
    if_version: Annotated[str, Meta(min_length=1, max_length=64)] | None = None
    """Remove nothing unless a dry run would still give this `version`."""
