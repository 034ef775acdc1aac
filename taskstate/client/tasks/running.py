"""The `with` block that runs an attempt of a task, and reports how it ended."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypedDict, TypeVar

from taskstate.client.arguments import CleanupAfter, Seconds, exact_seconds, given, refuse_unknown, report_fields
from taskstate.client.entries.handle import Place, task_path
from taskstate.client.entries.namespace import AsyncNamespace
from taskstate.client.errors import TaskFailed
from taskstate.client.http.session import Session
from taskstate.client.http.write_names import NamedWrite, WriteName
from taskstate.client.results import TaskInfo
from taskstate.client.tasks import blocks, failures
from taskstate.client.tasks.attempts import Attempt
from taskstate.client.tasks.attribution import guarded_by_ancestor, guarded_by_giver, without_ancestors_guard
from taskstate.client.tasks.blocks import Block, TaskAddress
from taskstate.client.tasks.leases import LeasedBlock, this_worker
from taskstate.protocol.coordination import ATTEMPT_LEASE_SECONDS
from taskstate.protocol.errors import NoMoreAttempts, StateError, Superseded, TaskCanceled, TaskCompleted

T = TypeVar("T")


class RunningOptions(TypedDict, total=False):
    """The options of `running` and `begin_attempt`. A duration is seconds or a `timedelta`.

    - `lease` is how long the attempt counts as alive without a heartbeat: 60 seconds by default, and from a second to a
      day. A heartbeat goes out every third of it.
    - `take_over=False` raises `AttemptRunning` while another attempt's lease is live. By default the newest wins.
    - `worker` names the process for people to read. The default is the host's name and the process id.
    - `cleanup_after` is the time from completion to cleanup, or a map such as `{"succeeded": 0, "failed": 86400}`. -1
      is never.
    - `fail_stale_after` is the time from the end of the lease until the task fails, and -1 is never. Any write to the
      task starts that time again. Both times default to the server's configuration, or else to 30 days.
    - `reopen=True` runs a task that has succeeded, was canceled or has failed for good.
    - `max_attempts` makes a failure final once the task has had that many attempts, those that died or were taken over
      included. The task keeps the number. The last attempt is never taken over, and the task fails for good once that
      attempt has been stale for ten leases.
    - `time_limit` fails the attempt after that long. Python cannot stop a thread that hangs, but its writes are
      refused.
    - `stall_after` fails the attempt once it has made no progress, no write and no change of a sub-task's status for
      that long, or up to a tenth longer. An upload counts only as it begins and ends, so report its progress.
    - `keep_error=False` does not save the message and the traceback of an exception, which `errors` reads.
    """

    lease: Seconds
    """How long the attempt counts as alive after a heartbeat. By default a minute."""
    take_over: bool
    """With False, `AttemptRunning` is raised while another attempt's lease is live."""
    worker: str | None
    cleanup_after: CleanupAfter | None
    fail_stale_after: Seconds | None
    reopen: bool
    """Run the task even if it has succeeded, was canceled or has failed for good."""
    max_attempts: int | None
    """The task fails for good once this many attempts have ended without success."""
    time_limit: Seconds | None
    """The attempt fails after this long."""
    stall_after: Seconds | None
    """The attempt fails once it has made no progress and no write for this long."""
    keep_error: bool
    """With False, an exception's message and traceback are not stored."""


def check_running_options(options: RunningOptions) -> None:
    """Raises what `running` would raise for an unknown option or a malformed duration. It sends no request."""
    attempt_fields(options)


def attempt_fields(options: RunningOptions) -> dict[str, Any]:
    """The options as the API names them."""
    refuse_unknown(options, RunningOptions)
    time_limit, stall_after = options.get("time_limit"), options.get("stall_after")
    return given(
        lease=exact_seconds(options.get("lease", ATTEMPT_LEASE_SECONDS)),
        takeOver=options.get("take_over", True),
        worker=options.get("worker") or this_worker(),
        maxAttempts=options.get("max_attempts"),
        timeLimit=None if time_limit is None else exact_seconds(time_limit),
        stallAfter=None if stall_after is None else exact_seconds(stall_after),
    ) | report_fields(options.get("cleanup_after"), options.get("fail_stale_after"), options.get("reopen", False))


async def request_attempt(
    session: Session, task_id: str, fields: dict[str, Any], write_name: WriteName | NamedWrite
) -> TaskInfo:
    # Another thread may be serving a sub-task's own message, which its parent's end must not refuse.
    session = guarded_by_ancestor(session, task_id, on_any_thread=False)
    sender, path = guarded_by_giver(session, task_id), f"{task_path(task_id)}/attempts"
    try:
        return await sender.fetch(TaskInfo, "POST", path, json=fields, write_name=write_name)
    except Superseded as refusal:
        if sender is not session:
            refusal.newer_attempt = None  # should this be a message from a queue in memory, it must come again
            refusal.add_note("The thread got this id from the parent's stopped attempt, and so counts as its work.")
        raise


class RunningBlock(LeasedBlock[T]):
    def __init__(
        self, session: Session, place: Place, options: RunningOptions, job: Callable[[Attempt, Block], T]
    ) -> None:
        """`job` makes the handle that the block is given."""
        super().__init__(session)
        assert place.task_id is not None
        self._place = place
        self._task_id = place.task_id
        self._path = task_path(place.task_id)
        self._keep_error = options.get("keep_error", True)
        self._body = attempt_fields(options)
        self._job = job
        self._reset()

    def _reset(self) -> None:
        self._beginning, self._ending = NamedWrite(WriteName()), NamedWrite(WriteName())
        self._attempt: Attempt | None = None
        self._ordinal = 0
        self._block: Block | None = None
        self._report: dict[str, Any] | None = None
        self._succeeded = False

    async def _begin(self) -> T:
        self._reset()
        attempt = await self._request_attempt(self._session)
        self._block = Block(TaskAddress(self._session, self._task_id), attempt)
        blocks.enter(self._block)
        attempt.keep_alive()
        return self._job(attempt, self._block)

    async def _request_attempt(self, session: Session) -> Attempt:
        task = await request_attempt(session, self._task_id, self._body, self._beginning)
        own = without_ancestors_guard(self._session, self._task_id)
        self._attempt = Attempt(own, self._path, task.attempt, self._body["lease"], task.incarnation)
        self._ordinal = task.attempts[-1].number
        return self._attempt

    async def _end(self, session: Session, failure: BaseException | None) -> None:
        if (attempt := self._attempt) is None:
            if not self._beginning.sent or isinstance(failure, StateError):
                return
            # The request was interrupted, and may have begun an attempt. Its repeat gives that attempt's number.
            attempt = await self._request_attempt(session)
        # An interrupted report is sent again as it was, so that it is recognised.
        is_first_try, self._report = self._report is None, self._report or failures.report_of(failure)
        session = without_ancestors_guard(session, self._task_id)
        await attempt.finish()
        # The details go first, since the report may begin the cleanup.
        if is_first_try and self._keep_error and isinstance(failure, Exception) and attempt.stopped_by is None:
            state = AsyncNamespace(attempt.bound(session.within(0)), self._place)
            await failures.keep_error(state, self._ordinal, failure)
        try:
            await attempt.bound(session).call("PUT", self._path, json=self._report, write_name=self._ending)
        except (Superseded, TaskCanceled) as stopped:
            # An interrupt or a cancellation must go on as it is.
            if failure is None or (isinstance(failure, Exception) and not isinstance(failure, type(stopped))):
                raise stopped from failure
            if isinstance(failure, Superseded) and isinstance(stopped, Superseded):
                failure.newer_attempt = stopped.newer_attempt
        except StateError as error:
            if failure is None:
                raise
            failure.add_note(f"The task could not be marked as failed: {error.detail}")
        else:
            self._succeeded = self._report["status"] == "succeeded"
            # These tell a caller to drop its message. Here one was about another task, and this one has failed.
            if isinstance(failure, Superseded | TaskCanceled | TaskCompleted | NoMoreAttempts):
                raise TaskFailed(failure) from failure

    def _leave(self) -> None:
        if self._block is not None:
            blocks.leave(self._block, succeeded=self._succeeded)
