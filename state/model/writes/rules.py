"""Each operation as a pure function from a key's record to its next record."""

from __future__ import annotations

import math

from msgspec import Struct
from msgspec.structs import replace

from state.model import times
from state.model.blobs.blob_rules import (
    committable,
    pending_after_write,
    require_value_upload,
    retired_by_overwrite,
    usable,
)
from state.model.blobs.stages import UploadOutcome
from state.model.records import Record, StoredEntry, without_entry, without_pending
from state.model.tasks.records import NO_TASK, TaskView, require_current
from state.model.values import arithmetic
from state.model.writes.callers import AttemptGuard, IdempotencyKey, LockGuard, WriteId
from state.model.writes.operations import (
    Check,
    Content,
    Delete,
    Found,
    Get,
    Operation,
    Outcome,
    Patch,
    Prepared,
    Save,
    Staged,
    Uploaded,
)
from state.model.writes.options import Condition, SaveOptions
from taskstate.protocol import jsontext, limits, merging
from taskstate.protocol.errors import (
    Forbidden,
    InvalidRequest,
    NotFound,
    PreconditionFailed,
    StateError,
    TaskClosed,
    ValueTooLarge,
    quoted,
)
from taskstate.protocol.keys import Key, looks_like_full_key
from taskstate.protocol.limits import NEVER


class WriteDefaults(Struct, frozen=True, gc=False):
    """A store's default TTLs, and how long a replaced blob stays for its readers."""

    default_ttl: int = NEVER
    default_task_ttl: int | None = None
    grace: int = 0
    response_limit: int = limits.BODY_BYTES
    """A larger value is read through a URL."""


class Actor(Struct, frozen=True, gc=False):
    """The caller of an operation: its name, what it may read, and the guards on its writes."""

    name: str
    reads_values: bool = False
    reads_sensitive: bool = False
    attempt: int = 0
    """The attempt of the task that the caller writes as, or 0 for none."""
    lock: LockGuard | None = None
    write_name: IdempotencyKey | WriteId | None = None
    """The idempotency key or write id by which a repeat of this request is recognised."""
    guard: AttemptGuard | None = None
    bound: bool = False
    """Whether the caller's token is bound to `attempt`."""
    restoring: bool = False
    """Whether the write is an import's."""
    began: int | None = None
    """When the request began, if its body was so slow that its task may have ended and begun again since."""

    def may_read(self, entry: StoredEntry) -> bool:
        return self.reads_values and (self.reads_sensitive or not entry.sensitive)

    def may_read_value(self, entry: StoredEntry) -> bool:
        """Whether the entry holds a value, and not a file, and the caller may read it."""
        return not entry.is_file and self.may_read(entry)


class WriteContext(Struct, frozen=True, gc=False):
    """All that a rule needs to know besides the operation and the record."""

    now: int
    actor: Actor
    task: TaskView
    defaults: WriteDefaults
    guard_task: TaskView = NO_TASK
    """The task that the actor's `guard` names."""


class Fetched(Struct, gc=False):
    """The I/O done so far on behalf of one operation."""

    loaded: tuple[str, bytes] | None = None
    """A large value, with the id of the blob that it came from."""
    staged: tuple[Content, Staged] | None = None
    """Content, and the pending blob that it has been written to."""
    not_staged: StateError | None = None
    """Why the content could not be written to a blob. It refuses this operation, and no other of its batch."""
    merged: tuple[bytes, bytes] | None = None
    """A value, and what the operation's merge makes of it."""
    quick_merge_bytes: int = limits.INLINE_VALUE_BYTES
    """The largest merge that the rule does itself. A larger one raises `NeedsMerge`, so that it can run in slices."""
    checked: Content | Staged | None = None
    """The operation's uploaded value, once it has been checked. One that is small enough for its row is in memory."""
    room: int = limits.VALUE_BYTES
    """How many bytes of values the request may still load. A rule takes off what it uses."""
    prepared: Prepared | None = None
    """What the caller has prepared, if that was from the entry as this commit finds it."""


class NeedsIO(Exception):
    """A rule cannot go on until the caller has done some I/O, put the result in `Fetched`, and asked again.

    Each subclass calls `super().__init__()`. Otherwise the exception's text would show its arguments, which may include
    a caller's value.
    """


class NeedsValue(NeedsIO):
    """The rule needs the entry's large value to be loaded from its blob."""

    def __init__(self, entry: StoredEntry) -> None:
        super().__init__()
        self.entry = entry


class NeedsMerge(NeedsIO):
    """The rule needs the result of a merge that is too large to do without pausing."""

    def __init__(self, value: bytes, patch: bytes) -> None:
        super().__init__()
        self.value = value
        self.patch = patch


class NeedsBlob(NeedsIO):
    """The rule needs the content to be written to a pending blob."""

    def __init__(self, content: Content, keep_after_task: bool) -> None:
        super().__init__()
        self.content = content
        self.keep_after_task = keep_after_task


class NeedsCheck(NeedsIO):
    """The rule needs the uploaded value to be checked."""

    def __init__(self, uploaded: Uploaded) -> None:
        super().__init__()
        self.uploaded = uploaded


def apply(
    operation: Operation, record: Record, etag: str, context: WriteContext, fetched: Fetched
) -> tuple[Record | None, Outcome]:
    """Returns the key's next record, or None if nothing changes, and the outcome for the caller.

    `etag` is an unused etag, which the entry gets if it is written.
    """
    key = operation.key
    entry = record.visible(context.now, context.task)
    lapsed = entry is None and record.entry is not None
    if lapsed:
        record = without_entry(record, context.now)
    match operation:
        case Get() if entry is None:
            return None, Outcome(False)
        case Get():
            assert entry is not None
            value = _value_unless_held(key, record, context.actor, fetched)
            return None, Outcome(True, Found(key, entry, context.task.deadline, value))
        # The upload is the entry's blob already, so this save repeats its commit.
        case Save(content=Staged(blob=blob)) if entry and entry.blob and entry.blob.id == blob.id:
            return None, Outcome(True, Found(key, entry, context.task.deadline))
    require_may_write(context)
    match operation:
        case Save():
            return _save(operation, record, etag, context, fetched)
        case Patch():
            return _patch(operation, record, etag, context, fetched)
        case Delete():
            require(operation.condition, entry, key)
            before, record = record, replace(record, pending=pending_after_write(record))
            if entry is None:
                # An entry that is no longer visible is still cleared, or a delete by prefix would keep finding it.
                return (touched(record, context) if lapsed or record != before else None), Outcome(False)
            return _written(without_entry(record, context.now), context), Outcome(True)
        case Check():
            require(operation.condition, entry, key)
            return None, Outcome(False) if entry is None else Outcome(True, Found(key, entry, context.task.deadline))


def require_may_write(context: WriteContext) -> None:
    """Refuses a caller whose attempt, or whose guard's attempt, may no longer write."""
    actor = context.actor
    require_current(actor.attempt, context.task, bound=actor.bound)
    # A generation is the time of the task's last close. While the task is still closed, `require_open` decides.
    if actor.began is not None and context.task.has_ended(actor.began, kept=context.task.closed):
        raise TaskClosed("The task was cleaned up or removed while this request was arriving, and nothing was written.")
    if actor.guard is not None:
        require_current(actor.guard.attempt, context.guard_task, bound=actor.guard.bound)


def touched(record: Record, context: WriteContext) -> Record:
    """Returns the record with no change that a caller can see.

    A transaction writes this for a key that it only read, so that its commit fails if the key has changed.
    """
    if record.entry is not None and record.visible(context.now, context.task) is None:
        record = without_entry(record, context.now)
    return replace(record, written=context.now)


def require(condition: Condition, entry: StoredEntry | None, key: Key) -> None:
    if entry is None:
        if condition.etag is not None or condition.exists:
            raise PreconditionFailed(f"{quoted(key.state_id)} does not exist, and the request needs it to.")
    elif condition.exists is False:
        raise PreconditionFailed(f"{quoted(key.state_id)} exists, and the request needs it not to.")
    elif condition.etag is not None and condition.etag != entry.etag:
        raise PreconditionFailed(f"The etag {quoted(condition.etag)} is not the current one of {quoted(key.state_id)}.")


def absent(key: Key) -> NotFound:
    hint = " That looks like a full key: the references route resolves those."
    return NotFound(f"There is no entry {quoted(key.state_id)}.{hint if looks_like_full_key(key.state_id) else ''}")


def _save(save: Save, record: Record, etag: str, context: WriteContext, fetched: Fetched) -> tuple[Record, Outcome]:
    key, options, old = save.key, save.options, record.entry
    require_open(key, context.task, bool(options.keep_after_task))
    require(save.condition, old, key)
    entry = new_entry(key, options, old, etag, context)
    record = _holding(record, key, entry, save.content, context, fetched)
    assert record.entry is not None
    return record, Outcome(old is not None, Found(key, record.entry, context.task.deadline))


def _patch(patch: Patch, record: Record, etag: str, context: WriteContext, fetched: Fetched) -> tuple[Record, Outcome]:
    key, old, now = patch.key, record.entry, context.now
    keep = patch.keep_after_task if patch.keep_after_task is not None else old is not None and old.keep_after_task
    require_open(key, context.task, keep)
    require(patch.condition, old, key)
    if old is not None:
        entry = replace(old, etag=etag, modified=now, modified_by=context.actor.name, keep_after_task=keep)
    elif patch.is_arithmetic:
        entry = new_entry(key, SaveOptions(patch.ttl_on_create, keep_after_task=keep), None, etag, context)
    else:
        raise absent(key)

    if patch.accepted is not None:
        entry = replace(entry, blob=patch.accepted)
    if patch.tags is not None:
        entry = replace(entry, tags=patch.tags)
    # The default TTL of task state exists to clear abandoned tasks, so a kept entry gets the general default instead.
    ttl = context.defaults.default_ttl if patch.ttl is None and keep and entry.ttl_is_task_default else patch.ttl
    if ttl is not None:
        entry = replace(entry, ttl=ttl, expires_at=_expiry(ttl, now), ttl_is_task_default=False)

    value: bytes | None
    if patch.changes_value:
        patched = _patched_value(patch, record, context.actor, fetched)
        value, content = (None, patched) if isinstance(patched, Uploaded) else (patched, Content(patched))
        record = _holding(record, key, entry, content, context, fetched)
    else:
        # If the value does not fit in the response, one in a blob can be given as a URL, but one in its row cannot.
        if entry.blob is None:
            value = _value_unless_held(key, record, context.actor, fetched)
        else:
            value = readable_value(record, context.actor, fetched)
        record = _written(replace(record, entry=entry), context)
    assert record.entry is not None
    return record, Outcome(old is not None, Found(key, record.entry, context.task.deadline, value))


def _patched_value(patch: Patch, record: Record, actor: Actor, fetched: Fetched) -> bytes | Uploaded:
    old, name = record.entry, quoted(patch.key.state_id)
    if old is not None and old.sensitive and not actor.reads_sensitive:
        raise Forbidden(f"{name} is sensitive: patching its value needs the scope sensitive:read.")
    if old is not None and old.is_file:
        raise InvalidRequest(f"{name} holds a blob, so it has no value to patch.")
    if patch.replacement is not None:
        return patch.replacement
    if (bound := patch.minimum or patch.maximum) is not None:
        return bound if old is None else arithmetic.extreme(min if patch.minimum else max, record.value, bound)
    if patch.increment is not None:
        return jsontext.within_limits(arithmetic.add(b"0" if old is None else record.value, patch.increment))
    if fetched.prepared is not None and fetched.prepared.merged is not None:
        return fetched.prepared.merged
    if patch.merge is not None and (value := _value(record, fetched)) is not None:
        merged = _merged(value, patch.merge, fetched)
        fetched.room -= max(0, len(merged) - len(value))
        if fetched.room >= 0:
            return merged
    raise ValueTooLarge(
        f"Merging into {name} needs more than this deployment loads for one request. Get the entry, merge, and patch "
        "it with its etag and `replaceUpload`."
    )


def _merged(value: bytes, patch: bytes, fetched: Fetched) -> bytes:
    if len(value) + len(patch) <= fetched.quick_merge_bytes:
        return jsontext.finished(merging.merge(value, patch))
    if fetched.merged is None or fetched.merged[0] != value:
        raise NeedsMerge(value, patch)
    return fetched.merged[1]


def readable_value(record: Record, actor: Actor, fetched: Fetched) -> bytes | None:
    """Returns the entry's value, if it has one that the actor may read and that the request has room for."""
    return _value(record, fetched) if record.entry and actor.may_read_value(record.entry) else None


def _value_unless_held(key: Key, record: Record, actor: Actor, fetched: Fetched) -> bytes | None:
    """Does what `readable_value` does, but refuses to leave out a value that the caller does not hold already.

    A URL would not do for a transaction's get, since the same transaction may delete the blob.
    """
    assert record.entry is not None
    value = readable_value(record, actor, fetched)
    if value is None and actor.may_read_value(record.entry) and fetched.prepared is None:
        raise ValueTooLarge(
            f"With {quoted(key.state_id)}, the transaction's values are more than this deployment loads for one "
            "request. Get that entry first, and `check` its etag in the transaction."
        )
    return value


def _value(record: Record, fetched: Fetched) -> bytes | None:
    """Returns the entry's value, or None if the request has no room for it."""
    assert record.entry is not None
    if record.entry.size > fetched.room:
        return None
    fetched.room -= record.entry.size
    if record.entry.blob is None:
        assert record.value is not None
        return record.value
    if fetched.loaded is None or fetched.loaded[0] != record.entry.blob.id:
        raise NeedsValue(record.entry)
    return fetched.loaded[1]


def new_entry(key: Key, options: SaveOptions, old: StoredEntry | None, etag: str, context: WriteContext) -> StoredEntry:
    """Returns the entry that a save makes in place of `old`. The caller fills in its size and content."""
    now, name, ttl = context.now, context.actor.name, options.ttl
    # A flag that the save leaves out keeps the old entry's setting, and is False if there is no old entry.
    sensitive = old is not None and old.sensitive if options.sensitive is None else options.sensitive
    keep = old is not None and old.keep_after_task if options.keep_after_task is None else options.keep_after_task
    task_default = options.ttl_is_task_default
    # With an exact `expires_at`, the TTL is only recorded, and defaults to the seconds left. A save with neither takes
    # the store's default. Task state that is not kept has its own default, which is flagged so that a patch can lift it
    # when the entry becomes kept.
    if ttl is None and options.expires_at is not None:
        ttl = max(1, math.ceil((options.expires_at - now) / times.SECOND))
    elif ttl is None:
        ttl = context.defaults.default_ttl
        if key.namespace.task_id is not None and not keep and context.defaults.default_task_ttl is not None:
            ttl, task_default = context.defaults.default_task_ttl, True
    created, created_by = (now, name) if old is None else (old.created, old.created_by)
    return StoredEntry(
        etag=etag,
        created=created,
        created_by=created_by,
        modified=now,
        modified_by=name,
        size=0,
        ttl=ttl,
        expires_at=_expiry(ttl, now) if options.expires_at is None else options.expires_at,
        ttl_is_task_default=task_default,
        tags=options.tags,
        sensitive=sensitive,
        keep_after_task=keep,
        spelling=key.spelling if old is None else old.spelling,
        generation=context.task.generation if old is None else old.generation,
    )


def _holding(
    record: Record,
    key: Key,
    entry: StoredEntry,
    content: Content | Staged | Uploaded,
    context: WriteContext,
    fetched: Fetched,
) -> Record:
    """Returns the record with this entry and content in place of the old ones. Raises `NeedsIO`."""
    if isinstance(content, Uploaded):
        require_value_upload(record, content, key, context.task, kept=entry.keep_after_task)
        if fetched.checked is None:
            raise NeedsCheck(content)
        if isinstance(fetched.checked, Content):  # the value goes into the row, so its blob is not needed
            record = without_pending(record, (content.upload_id,), context.now, UploadOutcome.COMMITTED)
        content = fetched.checked
    retired = retired_by_overwrite(record, context.now, context.defaults.grace, context.defaults.response_limit)
    if isinstance(content, Content):
        if not content.needs_blob:
            entry = replace(entry, size=len(content.data), content_type=None, blob=None)
            pending = pending_after_write(record)
            return _written(replace(record, entry=entry, value=content.data, pending=pending, retired=retired), context)
        staged = fetched.staged
        if staged is None or staged[0] != content or not usable(record, staged[1], context.task):
            raise fetched.not_staged or NeedsBlob(content, entry.keep_after_task)
        content = staged[1]
    else:
        content = committable(record, content, key, context.task)
    entry = replace(entry, size=content.size, content_type=content.content_type, blob=content.blob)
    pending = pending_after_write(record, content.blob.id)
    return _written(replace(record, entry=entry, value=None, pending=pending, retired=retired), context)


def _written(record: Record, context: WriteContext) -> Record:
    """Records a caller's write: its time, and the task's generation and attempt, neither of which ever goes down."""
    generation = max(record.generation, context.task.generation)
    was_kept = record.was_kept or (record.entry is not None and record.entry.keep_after_task)
    attempt = max(record.attempt, context.task.attempt_number)
    return replace(record, written=context.now, generation=generation, attempt=attempt, was_kept=was_kept)


def require_open(key: Key, task: TaskView, keep_after_task: bool) -> None:
    if task.closed and not keep_after_task:
        name = quoted(key.namespace.task_id)
        if key.namespace.parent is not None:
            raise TaskClosed(f"The sub-task {name} has been cleaned up or removed, or its parent has not made it.")
        raise TaskClosed(f"The task {name} is past its cleanup deadline. Reopen it, or save with keepAfterTask.")


def _expiry(ttl: int, now: int) -> int | None:
    return None if ttl == NEVER else now + ttl * times.SECOND
