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
    reopen: bool = False
    failure: Message | None = None
    retry: Annotated[bool, Meta(description="False makes a failure final: a new attempt then needs `reopen`.")] = True
    fail_stale_after_seconds: Delay | None = None
    if_version: Version | None = None


class AttemptBody(Shape, kw_only=True):
    example: ClassVar[str] = '{"lease": 60, "worker": "host-3"}'
    optional: ClassVar[bool] = True

    lease: Lease = ATTEMPT_LEASE_SECONDS
    worker: Worker | None = None
    take_over: bool = True
    reopen: bool = False
    cleanup_state_after_seconds: CleanupAfter | None = None
    fail_stale_after_seconds: Delay | None = None
    max_attempts: MaxAttempts | None = None
    time_limit: TimeLimit | None = None
    stall_after: TimeLimit | None = None


class HeartbeatBody(Shape, kw_only=True):
    example: ClassVar[str] = '{"progress": 0.4, "message": "page 4 of 10"}'
    optional: ClassVar[bool] = True

    progress: Annotated[float, Meta(ge=0, le=1)] | None = None
    message: Message | None = None


class TaskListQuery(PageQuery, kw_only=True):
    status: Status | None = None
    cleanup: CleanupStatus | None = None
    modified_before: Moment | None = None
    stale: bool | None = None
    overdue: bool | None = None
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
