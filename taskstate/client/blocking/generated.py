"""The blocking client's methods. scripts/make_blocking.py writes this file from the asynchronous ones."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from types import UnionType
from typing import Any, Unpack, overload

from taskstate.client.admin.removal import AsyncRemoving, RemovalProgress
from taskstate.client.admin.restore import AsyncRestoring, AsyncTaskRestoring
from taskstate.client.admin.tenants import AsyncTenants
from taskstate.client.arguments import (
    BulkSaveOptions,
    CleanupAfter,
    CleanupName,
    CompletedStatus,
    ConsistencyName,
    KindName,
    Number,
    PatchOptions,
    SaveOptions,
    Seconds,
    StatusName,
)
from taskstate.client.blocking.adapters import iterated
from taskstate.client.client import AsyncStore, Operations
from taskstate.client.entries.handle import AsyncWrapper, EntryId, EntrySource, Handle, TaskId
from taskstate.client.entries.listing import AsyncListing, ListOptions
from taskstate.client.entries.namespace import AsyncNamespace, D
from taskstate.client.entries.updating import REQUIRED, UpdateOptions
from taskstate.client.entries.waiting import AsyncTaskWaiting, AsyncWaiting, Timeout
from taskstate.client.files import copying, downloading, sources, uploading
from taskstate.client.files.files import AsyncFiles
from taskstate.client.files.uploading import Progress
from taskstate.client.ids import Id, Reference
from taskstate.client.results import Entry, Result, TaskInfo
from taskstate.client.runtime.runtimes import run_now
from taskstate.client.steps.call import Step
from taskstate.client.steps.steps import AsyncSteps, M
from taskstate.client.steps.stored import StepInfo
from taskstate.client.tasks.failures import AttemptError
from taskstate.client.tasks.locks import AsyncHeldLock, AsyncLocks
from taskstate.client.tasks.running import RunningOptions
from taskstate.client.tasks.tasks import AsyncTask, H
from taskstate.protocol import views
from taskstate.protocol.enums import Status
from taskstate.protocol.views.tenants import Tenant


class NamespaceMethods(AsyncWrapper):
    _async: AsyncNamespace

    def get(self, state_id: EntrySource, *, consistency: ConsistencyName | None = None) -> Entry:
        """The entry with its value. Raises `NotFound`.

        With `consistency="eventual"`, a read costs half as much on Cosmos, and may be behind.
        """
        return run_now(self._async.get(state_id, consistency=consistency))

    @overload
    def value(self, state_id: EntrySource, *, model: type[M]) -> M: ...

    @overload
    def value(self, state_id: EntrySource, default: D, *, model: type[M]) -> M | D: ...

    @overload
    def value(self, state_id: EntrySource, default: Any = ..., *, model: Any = None) -> Any: ...

    def value(self, state_id: EntrySource, default: Any = REQUIRED, *, model: Any = None) -> Any:
        """The value alone, as `model` if one is given, or `default` if there is no entry."""
        return run_now(self._async.value(state_id, default, model=model))

    def find(self, state_id: EntrySource, *, consistency: ConsistencyName | None = None) -> Entry | None:
        """The entry with its value, or None if there is none."""
        return run_now(self._async.find(state_id, consistency=consistency))

    def save(
        self, state_id: EntryId, value: Any, *, idempotency_key: Id | None = None, **options: Unpack[SaveOptions]
    ) -> Entry:
        """Replaces the whole entry, but `sensitive` and `keep_after_task` stay unless they are given.

        - `ttl` is how long the entry lasts, and -1 is for ever. Without it, the store's default applies.
        - `tags` maps names to text. A name has no colon, and tags are never secret.
        - `sensitive=True` lets only tokens with the scope sensitive:read read the content.
        - `keep_after_task=True` spares the entry at its task's cleanup. Past the deadline, a save has to pass it again.
        - `etag` saves only over that version, and `create_only=True` only if there is no entry. Otherwise the save
          raises `PreconditionFailed`.
        - `idempotency_key` makes a repeat of the call return the first outcome for 24 hours, a failed condition too.
          Another call with that key in the same partition raises `IdempotencyKeyReused`.

        A tuple, a set or a numpy array is saved as an array, a date or a time as ISO 8601 text, a `Decimal` with all
        its digits, and a key such as 7 as the text "7". Bytes, NaN and infinity are refused.
        """
        return run_now(self._async.save(state_id, value, idempotency_key=idempotency_key, **options))

    def patch(self, state_id: EntryId, *, idempotency_key: Id | None = None, **options: Unpack[PatchOptions]) -> Entry:
        """Changes what it names, atomically, and leaves the rest.

        The value changes by at most one of `merge` (a JSON merge patch, RFC 7396), `increment`, `min` and `max`. The
        last three create a missing entry, with `ttl_on_create` as its TTL. Any other patch of a missing entry raises
        `NotFound`. `ttl`, `tags`, `keep_after_task`, `etag` and `idempotency_key` are those of `save`.

        The client itself finishes a merge into a value that is too large for the server to load, which needs the scope
        state:read. If other writers keep coming first for the client's whole `timeout`, it raises `Throttled`.
        """
        return run_now(self._async.patch(state_id, idempotency_key=idempotency_key, **options))

    def increment(
        self,
        state_id: EntryId,
        by: Number = 1,
        *,
        ttl_on_create: Seconds | None = None,
        idempotency_key: Id | None = None,
    ) -> Any:
        """Returns the sum. An absent entry counts as 0.

        The sum is exact. With `ttl_on_create=60`, the entry counts for a minute, and then starts again.
        """
        return run_now(
            self._async.increment(state_id, by, ttl_on_create=ttl_on_create, idempotency_key=idempotency_key)
        )

    @overload
    def update(
        self,
        state_id: EntryId,
        change: Callable[[M], M],
        *,
        model: type[M],
        default: M | Mapping[str, Any] = ...,
        **options: Unpack[UpdateOptions],
    ) -> Entry: ...

    @overload
    def update(
        self,
        state_id: EntryId,
        change: Callable[[M | None], M],
        *,
        model: type[M],
        default: None,
        **options: Unpack[UpdateOptions],
    ) -> Entry: ...

    @overload
    def update(
        self,
        state_id: EntryId,
        change: Callable[[Any], Any],
        *,
        model: UnionType | None = None,
        default: Any = ...,
        **options: Unpack[UpdateOptions],
    ) -> Entry: ...

    def update(
        self,
        state_id: EntryId,
        change: Callable[[Any], Any],
        *,
        model: Any = None,
        default: Any = REQUIRED,
        **options: Unpack[UpdateOptions],
    ) -> Entry:
        """Compare-and-swap: stores `change(value)`, and calls it again if another writer came first, until `timeout`.

        The entry keeps the options that are not given, and the members that `model` does not declare. Where there is
        no entry, one is made from `change(default)`.

        The options are `ttl`, `tags`, `keep_after_task` and `timeout`. That is 120 seconds by default, and ends in
        `PreconditionFailed`.

        A key that is not text is refused unless `model` types it, because the next `change` would not find it.
        Undeclared members in a list stay with their item, so change items in place. The update is refused if it is
        unclear whose they are, or if `model` writes a field under a name that it does not read. pydantic rounds a
        `float` field.
        """
        return run_now(self._async.update(state_id, change, model=model, default=default, **options))

    def delete(self, state_id: EntryId, *, etag: str | None = None, idempotency_key: Id | None = None) -> bool:
        """Returns whether there was an entry.

        With `etag`, it raises `PreconditionFailed` unless the entry has that version.
        """
        return run_now(self._async.delete(state_id, etag=etag, idempotency_key=idempotency_key))

    def url(self, state_id: EntryId | None = None) -> str:
        """The entry's `taskstate://` URL, or with no id that of the directory of all entries here. It sends no request.

        The URL names neither the app nor the tenant, which are the file system's options.
        """
        return self._async.url(state_id)

    def get_many(self, state_ids: Iterable[EntryId], *, consistency: ConsistencyName | None = None) -> list[Result]:
        """A result for each id, in order. A missing entry is a result with the status 404.

        The results are no snapshot. For one, use the gets of a transaction.
        """
        return run_now(self._async.get_many(state_ids, consistency=consistency))

    def save_many(
        self,
        values: Mapping[Any, Any],
        *,
        etags: Mapping[Any, str] | None = None,
        raise_on_error: bool = True,
        idempotency_key: Id | None = None,
        **options: Unpack[BulkSaveOptions],
    ) -> list[Result]:
        """Saves each value by itself. Once all have been tried, it raises the first error, unless told not to.

        `etags` maps ids to the versions that they must have. With `raise_on_error=False`, the errors are in the
        results. The other options are those of `save`.
        """
        return run_now(
            self._async.save_many(
                values, etags=etags, raise_on_error=raise_on_error, idempotency_key=idempotency_key, **options
            )
        )

    def delete_many(
        self,
        state_ids: Iterable[EntryId],
        *,
        etags: Mapping[Any, str] | None = None,
        raise_on_error: bool = True,
        idempotency_key: Id | None = None,
    ) -> list[Result]:
        """Deletes each entry by itself. Once all have been tried, it raises the first error, unless told not to.

        `etags` maps ids to the versions that they must have. With `raise_on_error=False`, the errors are in the
        results.
        """
        return run_now(
            self._async.delete_many(
                state_ids, etags=etags, raise_on_error=raise_on_error, idempotency_key=idempotency_key
            )
        )

    def delete_prefix(self, prefix: EntryId, *, progress: Callable[[int], object] | None = None) -> int:
        """Deletes the entry `prefix` and all under it, by whole segments. Returns how many.

        A prefix that ends in `::` spares the entry itself. `progress` is called with the count so far.
        """
        return run_now(self._async.delete_prefix(prefix, progress=progress))

    def count_prefix(self, prefix: EntryId) -> views.PrefixDeleted:
        """What `delete_prefix` would delete. Unless it is `done`, there are more."""
        return run_now(self._async.count_prefix(prefix))


class ListingMethods(AsyncWrapper):
    _async: AsyncListing

    def list(
        self, prefix: EntryId | None = None, *, kind: KindName | None = None, **options: Unpack[ListOptions]
    ) -> Iterator[Entry]:
        """Every matching entry, or the first `limit`, in key order.

        On a store, `kind` is generic, task or all. On a task, all adds the entries of the tasks below it.
        Ids run from `start` up to but not including `end`, with `reverse` too. `where` tests the value, as in
        `{"status": "open", "customer.tier": {"in": ["gold"]}, "total": {"gt": 100}}`.

        - `prefix` is plain text, so end it with `::` to match whole segments.
        - `tags` selects the entries that have all of these, and `has_blob` only files or only values.
        - `modified_after` and `modified_before` select by the time of the last write.
        - `values=True` fetches the values too.
        - `page_size` is how many entries one request asks for, up to the default of 1,000.

        A listing is no snapshot, but an entry that exists throughout is in it exactly once. `where` reads every value
        in the range. It never matches a file, or a sensitive value that the token may not read.
        """
        return iterated(self._async.list(prefix, kind=kind, **options))

    def children(self, prefix: EntryId | None = None, **options: Unpack[ListOptions]) -> Iterator[Entry | str]:
        """One level under a prefix of whole segments, in key order. The options are those of `list`.

        An `Entry` is directly under the prefix. A `str`, such as "order::7::", is a longer prefix that has entries.
        """
        return iterated(self._async.children(prefix, **options))


class WaitingMethods(AsyncWrapper):
    _async: AsyncWaiting

    def watch(self, state_id: EntryId, *, timeout: Timeout = None) -> Iterator[Entry | None]:
        """The entry as it is now, and again after each change. None stands for no entry."""
        return iterated(self._async.watch(state_id, timeout=timeout))

    def wait_for(
        self, state_id: EntryId, *, until: Callable[[Entry], object] | None = None, timeout: Timeout = None
    ) -> Entry:
        """The entry, as soon as it exists and `until`, if given, is true of it."""
        return run_now(self._async.wait_for(state_id, until=until, timeout=timeout))

    def watch_prefix(
        self, prefix: EntryId = "", *, values: bool = False, timeout: Timeout = None
    ) -> Iterator[list[Entry]]:
        """All the entries whose ids start with `prefix` as they are now, and again after each change.

        With `values`, they come with their values. The client holds them all in memory. Past 1,000 entries it checks
        the pages in turn, so a change may take a few seconds to show.
        """
        return iterated(self._async.watch_prefix(prefix, values=values, timeout=timeout))

    def wait_for_count(self, prefix: EntryId, n: int, *, timeout: Timeout = None) -> list[Entry]:
        """The entries under `prefix`, without their values, as soon as there are at least `n`."""
        return run_now(self._async.wait_for_count(prefix, n, timeout=timeout))


class TaskWaitingMethods(AsyncWrapper):
    _async: AsyncTaskWaiting

    def watch_task(
        self, task_id: TaskId, *, timeout: Timeout = None, isolation_key: Id | None = None
    ) -> Iterator[TaskInfo | None]:
        """The task as it is now, and again after each change. None stands for no task."""
        return iterated(self._async.watch_task(task_id, timeout=timeout, isolation_key=isolation_key))

    def wait_task(
        self,
        task_id: TaskId,
        *,
        until: Callable[[TaskInfo], bool] | None = None,
        timeout: Timeout = None,
        isolation_key: Id | None = None,
    ) -> TaskInfo:
        """The task, as soon as `until` holds for it: by default, when it has completed. It need not exist yet.

        A task that has failed raises nothing, so look at its `status`.
        """
        return run_now(self._async.wait_task(task_id, until=until, timeout=timeout, isolation_key=isolation_key))


class FilesMethods(AsyncWrapper):
    _async: AsyncFiles

    def upload(
        self,
        state_id: EntryId,
        source: sources.Source,
        *,
        content_type: str | None = None,
        idempotency_key: Id | None = None,
        progress: Progress | None = None,
        **options: Unpack[SaveOptions],
    ) -> Entry:
        """Saves a path, bytes, a binary stream or an iterable of bytes, of any size, as the entry's blob.

        A `str` is always a path, and its name suggests the default `content_type`. A stream is read from where it
        stands. A source that seems used up is refused, so pass `b""` to empty a file. `progress(done, total)` is called
        with counts of bytes. The other options are those of `save`.

        An upload may take any time. If it expires while the machine sleeps, it begins again, unless its source can be
        read only once.
        """
        return run_now(
            self._async.upload(
                state_id,
                source,
                content_type=content_type,
                idempotency_key=idempotency_key,
                progress=progress,
                **options,
            )
        )

    def upload_many(
        self,
        files: Mapping[Any, sources.Source],
        *,
        content_type: str | None = None,
        etags: Mapping[Any, str] | None = None,
        raise_on_error: bool = True,
        **options: Unpack[BulkSaveOptions],
    ) -> list[Result]:
        """Saves each source as `upload` does, several at once. Paths and bytes of up to 32 KiB share their requests.

        Once all have been tried, it raises the first error, unless told not to. A path that cannot be read, or a stream
        that is given twice, always raises, and before anything is saved.

        `etags` and `raise_on_error` are those of `save_many`. It takes no `idempotency_key`.
        """
        return run_now(
            self._async.upload_many(
                files, content_type=content_type, etags=etags, raise_on_error=raise_on_error, **options
            )
        )

    def download(self, state_id: EntrySource, target: downloading.Target, *, progress: Progress | None = None) -> Entry:
        """Writes the blob to a path or a binary stream. A path gets the whole verified file, or stays as it was.

        A pipe, a device or a descriptor such as /dev/stdout is written to as the bytes arrive. Bytes that are not those
        of the entry raise `ChecksumMismatch` or `BlobDamaged`. `progress(done, total)` is called with counts of bytes.
        """
        return run_now(self._async.download(state_id, target, progress=progress))

    def download_bytes(self, state_id: EntrySource) -> bytes:
        """The blob's bytes, in memory."""
        return run_now(self._async.download_bytes(state_id))

    def copy(
        self,
        source: copying.CopySource,
        target: EntryId,
        *,
        to: Handle | AsyncWrapper | None = None,
        source_etag: str | None = None,
        idempotency_key: Id | None = None,
        progress: Progress | None = None,
        **options: Unpack[SaveOptions],
    ) -> Entry:
        """Copies a value or a file on the server. The copy keeps the source's tags and `sensitive`.

        `source` is an id here, or any entry or reference. `target` is an id here, or in the store or task `to`.

        With `source_etag`, it copies only that version. `progress(done, total)` is called with counts of bytes. The
        other options are those of `save`, and apply to the target.
        """
        return run_now(
            self._async.copy(
                source,
                target,
                to=to,
                source_etag=source_etag,
                idempotency_key=idempotency_key,
                progress=progress,
                **options,
            )
        )

    def accept_change(self, state_id: EntryId, *, etag: str | None = None) -> Entry:
        """Takes a damaged blob as it now is, so that it can be read again.

        With `etag`, it takes only that version of the damaged entry.
        """
        return run_now(self._async.accept_change(state_id, etag=etag))

    def download_url(self, state_id: EntryId) -> views.DownloadUrl:
        """A short-lived URL for someone who has no token.

        It lasts 15 minutes, or until the entry expires. The file comes as an attachment, named after the id's last
        segment, or after what follows the last slash in that.
        """
        return run_now(self._async.download_url(state_id))

    def begin_upload(
        self,
        state_id: EntryId,
        *,
        content_type: str | None = None,
        auto_complete: bool = False,
        **options: Unpack[SaveOptions],
    ) -> views.UploadTicket:
        """A URL to which someone who has no token can PUT the blob.

        Send the ticket's `headers` with the bytes, and then call `complete_upload`. With `auto_complete`, the blob's
        arrival saves the entry instead, unless the entry's content was written or deleted since the upload began, or an
        upload that began later has committed. The other options are those of `save`.
        """
        return run_now(
            self._async.begin_upload(state_id, content_type=content_type, auto_complete=auto_complete, **options)
        )

    def renew_upload(self, state_id: EntryId, upload_id: str) -> views.UploadTicket:
        """A new URL for an open upload. The blocks that were sent stay."""
        return run_now(self._async.renew_upload(state_id, upload_id))

    def complete_upload(
        self, state_id: EntryId, upload_id: str, *, sha256: str | None = None, size: int | None = None
    ) -> Entry:
        """Saves what was sent to an upload's URL as the entry's blob, if it has this hash and size."""
        return run_now(self._async.complete_upload(state_id, upload_id, sha256=sha256, size=size))

    def get_upload(self, state_id: EntryId, upload_id: str) -> views.UploadState:
        """What became of an upload."""
        return run_now(self._async.get_upload(state_id, upload_id))

    def abort_upload(self, state_id: EntryId, upload_id: str) -> views.UploadState:
        """Ends an open upload and deletes its bytes. One that has ended stays as it is."""
        return run_now(self._async.abort_upload(state_id, upload_id))


class StepsMethods(AsyncWrapper):
    _async: AsyncSteps

    @overload
    def step(self, name: Step[M], function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> M: ...

    @overload
    def step(self, name: Id, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any: ...

    def step(self, name: Id | Step[Any], function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """The step's stored result, or else that of `function(*args, **kwargs)`, which is then stored.

        A result is JSON or bytes, of any size. For a model or other options, pass a `Step` in place of the name.

        The first run returns the result as a replay would, so a tuple is a list both times. An error is never stored. A
        name that the attempt has already used raises `StepRepeated`, unless that call raised.

        A retry must pass the same arguments, or the step raises `StepChanged`. They can be JSON, bytes, entries, and
        the handles of stores and tasks. Pass anything else, and any short secret, through a lambda.
        """
        return run_now(self._async.step(name, function, *args, **kwargs))

    def step_key(self, name: Id) -> str:
        """An idempotency key for other systems. Every attempt gets the same one, until the task starts afresh.

        Outside the process that began the attempt it needs the scope tasks:read, unless the handle was pickled or
        forked.
        """
        return run_now(self._async.step_key(name))

    def steps(self) -> Iterator[StepInfo]:
        """The steps that have finished, by name."""
        return iterated(self._async.steps())

    def forget_step(self, name: Id) -> bool:
        """Deletes the step's result, so that it runs again. Returns whether it had one."""
        return run_now(self._async.forget_step(name))


class HeldLockMethods(AsyncWrapper):
    _async: AsyncHeldLock

    @property
    def lost(self) -> bool:
        """Whether the lock is known to be gone, or could not be renewed in time.

        A forked or pickled handle cannot tell, and raises. Its writes are still guarded.
        """
        return self._async.lost


class LocksMethods(AsyncWrapper):
    _async: AsyncLocks

    def locks(self) -> Iterator[views.Lock]:
        """The locks that are held, by name."""
        return iterated(self._async.locks())

    def break_lock(self, name: EntryId, *, fence: int | None = None) -> bool:
        """Takes a lock from its holder, and returns whether it was held. With `fence`, only from that acquisition.

        It needs the scope tasks:write, and a token that is not bound to a task.
        """
        return run_now(self._async.break_lock(name, fence=fence))


class TaskMethods(AsyncWrapper):
    _async: AsyncTask

    @property
    def attempt(self) -> int | None:
        """The number of the attempt that this handle writes as, if it writes as one."""
        return self._async.attempt

    @property
    def canceled(self) -> bool:
        """Whether the attempt has been canceled. It never blocks; a loop that keeps asking knows within two seconds."""
        return self._async.canceled

    @property
    def superseded(self) -> bool:
        """Whether a newer attempt has begun. Like `canceled`, it never blocks."""
        return self._async.superseded

    @property
    def storage_options(self) -> dict[str, Any]:
        """The options with which `taskstate://` URLs write as this attempt, in any process. They hold the token."""
        return self._async.storage_options

    def progress(self, fraction: float | None = None, message: str | None = None) -> None:
        """Says how far the attempt is, from 0 to 1. Call it as often as you like: the latest goes out each second."""
        return run_now(self._async.progress(fraction, message))

    def subtasks(self, *, status: StatusName | None = None) -> Iterator[TaskInfo]:
        """The sub-tasks directly under this task, by id."""
        return iterated(self._async.subtasks(status=status))

    def wait_subtasks(self, *, timeout: Timeout = None) -> None:
        """Returns once all sub-tasks have succeeded. Raises `SubtaskFailed` once one is canceled or fails for good.

        It waits through a failure that may be retried. After `timeout`, it raises `TimeoutError`.
        """
        return run_now(self._async.wait_subtasks(timeout=timeout))

    def errors(self) -> list[AttemptError]:
        """The exceptions that ended the last attempts, oldest first. It needs the scope sensitive:read.

        Each has the first 2,000 characters of its message and the last 8,000 of its traceback.
        """
        return run_now(self._async.errors())

    def guard(self, target: H) -> H:
        """A copy of another store's or task's handle, whose writes are refused once this attempt has ended."""
        return self._async.guard(target)


class RemovingMethods(AsyncWrapper):
    _async: AsyncRemoving

    def remove_task(
        self,
        task_id: TaskId,
        *,
        isolation_key: Id | None = None,
        dry_run: bool = False,
        if_version: str | None = None,
        progress: RemovalProgress | None = None,
    ) -> views.Removal:
        """Removes a task, its sub-tasks and their state in every store, kept entries too. An absent one is no error.

        It needs the scopes state:delete and tasks:write, and a token that may use every store that holds some of the
        entries. `dry_run` only counts, and `progress` is called with the counts so far. Once a removal has begun, the
        server finishes it even if the caller goes away. The id can be used again after six seconds.

        With the `version` of a dry run as `if_version`, it raises `PreconditionFailed` and removes nothing if the task
        or an entry has changed since, or there is a new attempt or sub-task. Heartbeats and progress do not count.
        """
        return run_now(
            self._async.remove_task(
                task_id, isolation_key=isolation_key, dry_run=dry_run, if_version=if_version, progress=progress
            )
        )

    def purge_tenant(
        self, isolation_key: Id, *, dry_run: bool = False, progress: RemovalProgress | None = None
    ) -> views.Removal:
        """Removes all that a tenant has in every store, and its tasks.

        The options and the scopes are those of `remove_task`. A purge does not lock the tenant out, so revoke its
        tokens first, and run an interrupted purge again. It is refused if the tenant has entries in a store that has
        been taken out of the configuration.
        """
        return run_now(self._async.purge_tenant(isolation_key, dry_run=dry_run, progress=progress))


class TaskRestoringMethods(AsyncWrapper):
    _async: AsyncTaskRestoring

    def restore_task(self, task_id: TaskId, task: views.TaskSnapshot, *, isolation_key: Id | None = None) -> bool:
        """Creates a task as it was on another server. Returns False, and changes nothing, if it exists."""
        return run_now(self._async.restore_task(task_id, task, isolation_key=isolation_key))

    def reach(self, *, isolation_key: Id | None = None) -> views.Reach:
        """Whether there are stores or tenants that the token cannot see. It also checks the key's spelling."""
        return run_now(self._async.reach(isolation_key=isolation_key))


class RestoringMethods(AsyncWrapper):
    _async: AsyncRestoring

    def restore_values(self, items: Sequence[Mapping[str, Any]]) -> list[Result]:
        """A bulk save of items in the form that the HTTP API takes. It returns each item's result, and raises none."""
        return run_now(self._async.restore_values(items))

    def restore_file(
        self,
        state_id: EntryId,
        source: uploading.Source,
        content_type: str,
        options: Mapping[str, Any],
        *,
        progress: uploading.Progress | None = None,
    ) -> Entry:
        """An upload whose `options` are in the form that the HTTP API takes."""
        return run_now(self._async.restore_file(state_id, source, content_type, options, progress=progress))


class TenantsMethods(AsyncWrapper):
    _async: AsyncTenants

    def tenants(self) -> Iterator[Tenant]:
        """Every tenant that has been written to. `as_typed(t.isolation_key, [t.spelling])` names one."""
        return iterated(self._async.tenants())

    def get_tenant(self, isolation_key: Id) -> Tenant:
        """The tenant that has claimed this key, in whatever letter case."""
        return run_now(self._async.get_tenant(isolation_key))

    def release_tenant(self, isolation_key: Id) -> None:
        """Drops the key's claim. Its data stays, and belongs to the next spelling that writes."""
        return run_now(self._async.release_tenant(isolation_key))


class StoreMethods(AsyncWrapper):
    _async: AsyncStore

    def usage(self) -> Iterator[views.Usage]:
        """Totals by tenant and task. It scans the store, and a large task comes in several parts."""
        return iterated(self._async.usage())


class OperationsMethods(AsyncWrapper):
    _async: Operations

    def close(self) -> None:
        """Closes the connections. A later call opens new ones."""
        return run_now(self._async.close())

    def stores(self) -> list[views.Store]:
        """The stores that the token may use."""
        return run_now(self._async.stores())

    def health(self) -> views.Health:
        """Whether the app reaches its storage."""
        return run_now(self._async.health())

    def version(self) -> views.Version:
        """Which code the app runs."""
        return run_now(self._async.version())

    def get(self, reference: Reference | Entry | str) -> Entry:
        """The entry that a reference, an entry or an entry's `id` names. A reference may still be JSON text."""
        return run_now(self._async.get(reference))

    def download(
        self, reference: Reference | Entry | str, target: downloading.Target, *, progress: Progress | None = None
    ) -> Entry:
        """Writes the blob to a path or a binary stream. A path gets the whole verified file, or stays as it was.

        `progress(done, total)` is called with counts of bytes.
        """
        return run_now(self._async.download(reference, target, progress=progress))

    def download_bytes(self, reference: Reference | Entry | str) -> bytes:
        """The blob's bytes, in memory."""
        return run_now(self._async.download_bytes(reference))

    def report_task(
        self,
        task_id: TaskId,
        status: StatusName,
        *,
        cleanup_after: CleanupAfter | None = None,
        reopen: bool = False,
        failure: str | None = None,
        retry: bool = True,
        fail_stale_after: Seconds | None = None,
        attempt: int | None = None,
        if_version: str | None = None,
        isolation_key: Id | None = None,
    ) -> TaskInfo:
        """Sets a task's status, and makes the task if there is none.

        `cleanup_after` is the time from completion to cleanup: one, or one for each status. -1 is never. With
        `attempt`, the report is that attempt's, and is refused once it has been superseded. With `retry=False`, a
        failure is final. With `if_version`, it raises `PreconditionFailed` unless the task still has that `version`.

        `failure` says why the task failed or was canceled. `reopen` allows leaving a success or a final failure.
        `fail_stale_after` is as for `running`, and also fails a task that has had no attempt once it has been idle for
        that long. A later report keeps the times that it leaves out.
        """
        return run_now(
            self._async.report_task(
                task_id,
                status,
                cleanup_after=cleanup_after,
                reopen=reopen,
                failure=failure,
                retry=retry,
                fail_stale_after=fail_stale_after,
                attempt=attempt,
                if_version=if_version,
                isolation_key=isolation_key,
            )
        )

    def begin_attempt(
        self, task_id: TaskId, *, isolation_key: Id | None = None, **options: Unpack[RunningOptions]
    ) -> TaskInfo:
        """Begins an attempt as `running` does, but sends no heartbeats and reports no end. Its number is `attempt`.

        Pass that number to `store.task` and to `complete_task`.
        """
        return run_now(self._async.begin_attempt(task_id, isolation_key=isolation_key, **options))

    def complete_task(
        self,
        task_id: TaskId,
        status: CompletedStatus | Status = "succeeded",
        *,
        cleanup_after: CleanupAfter | None = None,
        failure: str | None = None,
        retry: bool = True,
        attempt: int | None = None,
        if_version: str | None = None,
        isolation_key: Id | None = None,
    ) -> TaskInfo:
        """Reports that the task has ended, which schedules the cleanup of its state.

        `status` is succeeded, failed or canceled. The other options are those of `report_task`.
        """
        return run_now(
            self._async.complete_task(
                task_id,
                status,
                cleanup_after=cleanup_after,
                failure=failure,
                retry=retry,
                attempt=attempt,
                if_version=if_version,
                isolation_key=isolation_key,
            )
        )

    def cancel_task(
        self,
        task_id: TaskId,
        *,
        cleanup_after: CleanupAfter | None = None,
        if_version: str | None = None,
        isolation_key: Id | None = None,
    ) -> TaskInfo:
        """Cancels the task and all below it. Its attempt is stopped, and a new one needs `reopen`.

        `cleanup_after` and `if_version` are those of `report_task`.
        """
        return run_now(
            self._async.cancel_task(
                task_id, cleanup_after=cleanup_after, if_version=if_version, isolation_key=isolation_key
            )
        )

    def reopen_task(
        self, task_id: TaskId, *, if_version: str | None = None, isolation_key: Id | None = None
    ) -> TaskInfo:
        """Back to running. Before its deadline it keeps its state; after it, it starts afresh.

        `if_version` is that of `report_task`.
        """
        return run_now(self._async.reopen_task(task_id, if_version=if_version, isolation_key=isolation_key))

    def get_task(self, task_id: TaskId, *, isolation_key: Id | None = None) -> TaskInfo:
        """A task's status, its newest attempt and its cleanup. Raises `NotFound`."""
        return run_now(self._async.get_task(task_id, isolation_key=isolation_key))

    def tasks(
        self,
        *,
        status: StatusName | None = None,
        cleanup: CleanupName | None = None,
        modified_before: datetime | None = None,
        stale: bool | None = None,
        overdue: bool | None = None,
        idle: Seconds | None = None,
        prefix: str | None = None,
        newest_first: bool = False,
        completed_after: datetime | None = None,
        limit: int | None = None,
        isolation_key: Id | None = None,
        all_tenants: bool = False,
    ) -> Iterator[TaskInfo]:
        """Every matching task, or the first `limit`, by id. `idle` finds those with no activity for that long.

        With `newest_first` or `completed_after`, it lists completed tasks by the time of their completion.
        `all_tenants` needs a token that reaches them all.

        `cleanup` is none, scheduled, running or done. `stale` finds the tasks whose lease has run out, and `overdue`
        those whose cleanup is five minutes late. `prefix` is the start of the task id, and `modified_before` compares
        the task's `modified`.
        """
        return iterated(
            self._async.tasks(
                status=status,
                cleanup=cleanup,
                modified_before=modified_before,
                stale=stale,
                overdue=overdue,
                idle=idle,
                prefix=prefix,
                newest_first=newest_first,
                completed_after=completed_after,
                limit=limit,
                isolation_key=isolation_key,
                all_tenants=all_tenants,
            )
        )

    def create_token(
        self,
        *,
        name: str | None = None,
        scopes: Iterable[str] | None = None,
        isolation_key: Id | None = None,
        task_id: TaskId | None = None,
        attempt: int | None = None,
        read: Iterable[str | Reference | Entry] | None = None,
        valid_minutes: float | None = None,
    ) -> views.Token:
        """A token no wider and no longer-lived than this client's.

        `read` lets a task's token also read these prefixes of generic state, by whole segments, and these references.

        The token is named `<this token's name>/<name>`. By default it has the `state:` scopes that this token has,
        keeps its bindings, and lasts 30 days. `isolation_key`, `task_id` and `attempt` bind it further. A token for a
        task reaches that task's sub-tasks, and reads the tasks above it.
        """
        return run_now(
            self._async.create_token(
                name=name,
                scopes=scopes,
                isolation_key=isolation_key,
                task_id=task_id,
                attempt=attempt,
                read=read,
                valid_minutes=valid_minutes,
            )
        )

    def token_info(self) -> views.TokenInfo:
        """What this client's own token allows."""
        return run_now(self._async.token_info())

    def revoke_token(self, token_or_id: str) -> str:
        """Revokes a token and those minted from it. Returns its id.

        It takes up to 30 seconds to reach every instance. Holding a token is enough to revoke it. By its id alone, this
        client's token needs the scope `*` and no binding to one tenant or task.
        """
        return run_now(self._async.revoke_token(token_or_id))
