"""run: any program as an attempt of a task."""

from __future__ import annotations

import os
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import click
from click.exceptions import Exit

from taskstate import StateClient, Task, TaskFailed
from taskstate.cli import exits, options, output, signals, values
from taskstate.cli.connection import find_server
from taskstate.cli.posix import require_posix
from taskstate.cli.program import SIGNAL_NOTES, exit_code, require_runnable, run_program
from taskstate.cli.references import as_reference
from taskstate.protocol.coordination import ATTEMPT_LEASE_SECONDS
from taskstate.protocol.deployment import SIGNING_KEYS
from taskstate.protocol.enums import AttemptState, Permission, Status
from taskstate.protocol.errors import (
    OUTAGES,
    Forbidden,
    NoMoreAttempts,
    StateError,
    StoreNotFound,
    Superseded,
    TaskCanceled,
    TaskCompleted,
    Unauthorized,
    quoted,
)
from taskstate.protocol.keys import DEFAULT_STORE

_OWN_CODES = (exits.CANCELED, exits.REPLACED, exits.ALREADY_SUCCEEDED, exits.FAILED_FOR_GOOD)
"""A queue's consumer acts on these, so a program's failure must not look like one of them."""
_STOPPED = (AttemptState.CANCELED, AttemptState.SUPERSEDED)
_LOOK_SECONDS = 10
_REVOKE_OWN_TOKEN = (
    sys.executable,
    "-P",  # so that nothing is imported from the current folder
    "-c",
    "import os, taskstate; taskstate.StateClient().revoke_token(os.environ['TASKSTATE_TOKEN'])",
)


_RUN_NOTES = f"""
A program can say why it failed before it exits: taskstate task complete "$TASKSTATE_TASK" --status failed --reason
"disk full". The task then stays failed even if the program exits with 0, and `run` exits with 1. Seeing that takes the
scope tasks:read.

If the attempt is stopped, the exit code is 9 after a cancel, 10 after a takeover, and otherwise 1. The program is also
stopped if the token of `run` expires or is revoked, and the code is then 5. A signal before the program has started
fails the attempt.

The program's token has the same scopes as that of `run`. It lasts no longer than that one, and at most 30 days. While
TASKSTATE_ATTEMPT is set, the commands write entries, locks and progress as the attempt, whatever their token and
target.

{SIGNAL_NOTES}
"""


@click.command(context_settings={"allow_interspersed_args": False}, epilog=_RUN_NOTES)
@options.command
@click.option("--task", "-t", required=True, help="The task's id.")
@options.lease(ATTEMPT_LEASE_SECONDS)
@click.option("--take-over/--no-take-over", default=True, help="Supersede an attempt whose lease is live, or exit 4.")
@click.option("--reopen", is_flag=True, help="Run it even if it succeeded, was canceled or failed for good.")
@options.worker
@options.cleanup_after
@options.duration("--fail-stale-after", never=True, help="Fail the task once it has been stale this long; or never.")
@click.option("--max-attempts", type=click.IntRange(1), help="Fail the task for good after this many.")
@options.duration("--time-limit", help="Fail the attempt after this long.")
@options.duration("--stall-after", help="Fail the attempt after this long with no progress and no write.")
@click.option(
    "--read",
    multiple=True,
    metavar="PREFIX",
    help="Let the program also read this prefix, or this reference. It repeats.",
)
@options.grace
@options.store
@options.isolation
@options.data
def run(
    command: tuple[str, ...],
    task: str,
    lease: int,
    take_over: bool,
    reopen: bool,
    worker: str | None,
    cleanup_after: tuple[str, ...],
    fail_stale_after: int | None,
    max_attempts: int | None,
    time_limit: int | None,
    stall_after: int | None,
    read: tuple[str, ...],
    grace: int,
    store: str,
    isolation: str | None,
    data: Path,
) -> None:
    """Run a program as an attempt of a task.

    It sends heartbeats, stops the program if its attempt ends early, and reports by the program's exit code, with which
    it then exits. The program finds TASKSTATE_URL, TASKSTATE_TOKEN, TASKSTATE_STORE, TASKSTATE_TASK and
    TASKSTATE_ATTEMPT in its environment. Acknowledge a queue's message after the exit codes 0, 9, 10 and 11.
    """
    require_posix("run")
    require_runnable(command)
    delays = values.cleanup_delays(cleanup_after)
    readable = [as_reference(text) or text for text in read]
    url, token = find_server(data, isolation, store)
    with signals.interrupting(), StateClient(url, token, isolation_key=isolation) as client:
        # Checked before the attempt begins, so that a run which cannot work supersedes nobody.
        scopes = _scopes_to_pass_on(client)
        if readable:
            client.create_token(isolation_key=isolation, task_id=task, read=readable, valid_minutes=0.001)
        if store != DEFAULT_STORE and store.lower() not in {usable.name.lower() for usable in client.stores()}:
            raise StoreNotFound(f"There is no store {quoted(store)} that this token may use.")
        attempt = (
            client.store(store)
            .task(task)
            .running(
                lease=lease,
                take_over=take_over,
                worker=worker,
                cleanup_after=delays,
                fail_stale_after=fail_stale_after,
                reopen=reopen,
                max_attempts=max_attempts,
                time_limit=time_limit,
                stall_after=stall_after,
                keep_error=False,  # the exception would be this command's, and not the program's
            )
        )
        code = None
        try:
            with attempt as job:
                minted = client.create_token(
                    scopes=scopes, isolation_key=isolation, task_id=task, attempt=job.attempt, read=readable or None
                )
                environment = {name: value for name, value in os.environ.items() if name != SIGNING_KEYS} | {
                    "TASKSTATE_URL": url,
                    "TASKSTATE_TOKEN": minted.token,
                    "TASKSTATE_STORE": store,
                    "TASKSTATE_TASK": task,
                    "TASKSTATE_ATTEMPT": str(job.attempt),
                }
                lookout = _Lookout(client, job)
                try:
                    code = run_program(command, environment, lookout.must_stop, grace, if_killed=_REVOKE_OWN_TOKEN)
                finally:
                    lookout.stop()
                    _revoke(url, minted.token)
                if code is None and lookout.refusal is not None:
                    raise Unauthorized(f"{lookout.refusal.detail} So the program was stopped.")
                if code != 0:  # for a program that we stopped, the report is refused with the reason
                    raise TaskFailed(_failure(code))
                if (reason := _reported_failure(client, job)) is not None:
                    output.say(f"taskstate: The program exited with 0, but its task had failed: {reason}")
                    raise TaskFailed(reason)
        except (TaskCompleted, TaskCanceled, NoMoreAttempts) as refusal:
            output.say(f"taskstate: {refusal.detail.replace('reopen it', 'add --reopen')}")
            succeeded = isinstance(refusal, TaskCompleted)
            raise Exit(exits.ALREADY_SUCCEEDED if succeeded else exits.for_error(refusal)) from None
        except Superseded as refusal:
            if refusal.newer_attempt is not None:
                raise
            # No other attempt has the task, so the queue has to deliver it again.
            output.say(f"taskstate: {_reported_failure(client, job) or refusal.detail}")
            raise Exit(exits.FAILED) from None
        except OUTAGES as error:
            if code == 0:
                raise type(error)(f"The program succeeded, but reporting that failed. {error.detail}") from None
            raise
        except TaskFailed as failed:
            for note in getattr(failed, "__notes__", ()):
                output.say(f"taskstate: {note}")
            if code in _OWN_CODES:
                output.say(f"taskstate: The program exited with {code}, which `run` keeps for itself.")
            raise Exit(exit_code(code) if code and code not in _OWN_CODES else exits.FAILED) from None


def _scopes_to_pass_on(client: StateClient) -> list[str]:
    scopes = client.token_info().scopes
    if not {Permission.ALL, Permission.TOKENS} & set(scopes):
        raise Forbidden(f"`run` makes a token for the program, so its own needs the scope {Permission.TOKENS}.")
    return [scope.value for scope in scopes]


def _revoke(url: str, token: str) -> None:
    """Ends the program's token. It cannot simply be short-lived, since a running program cannot be given a new one."""
    try:
        with StateClient(url, token, retries=1) as client:
            client.revoke_token(token)
    except Unauthorized:  # it has ended already, with the token that it was minted from
        pass
    except StateError as error:
        output.say(f"taskstate: The program's token could not be revoked. {error.detail}")


def _reported_failure(client: StateClient, job: Task) -> str | None:
    """The reason, if the task has failed already. A script whose last command reports a failure exits with 0."""
    with suppress(StateError):  # the token may lack tasks:read, and then the exit code decides
        task = client.get_task(job.id)
        if task.status is Status.FAILED and task.attempt == job.attempt:
            return task.failure or "No reason was given."
    return None


def _failure(code: int | None) -> str:
    if code is None:
        return "The program was stopped."
    return f"The program exited with code {code}." if code > 0 else f"The program was ended by signal {-code}."


class _Lookout:
    """Says when the program must stop.

    Asking the job costs a heartbeat, so the job is asked rarely, until a wait on the task shows a reason to.
    """

    def __init__(self, client: StateClient, job: Task) -> None:
        self.refusal: Unauthorized | None = None
        """Set once the token has ended. The program must then stop, since no takeover would ever be heard of."""
        self._job = job
        self._hinted = False
        self._stopped = threading.Event()
        self._next_look = time.monotonic() + _LOOK_SECONDS
        threading.Thread(target=self._watch, args=(client,), daemon=True).start()

    def must_stop(self) -> bool:
        if self.refusal is not None:
            return True
        if not self._hinted and time.monotonic() < self._next_look:
            return False
        self._next_look = time.monotonic() + _LOOK_SECONDS
        return self._job.canceled or self._job.superseded

    def stop(self) -> None:
        """The watch ends with its next answer, which the report of the attempt's end brings."""
        self._stopped.set()

    def _watch(self, client: StateClient) -> None:
        while not self._stopped.is_set():
            try:
                for task in client.watch_task(self._job.id):
                    if self._stopped.is_set():
                        return
                    if task is None or task.attempt != self._job.attempt or task.attempt_state in _STOPPED:
                        self._hinted = True
            except Unauthorized as refusal:
                self.refusal = refusal
                return
            except StateError:  # the token may lack tasks:read, and then the refusal shows that it is still valid
                self._stopped.wait(_LOOK_SECONDS)
