"""Sends a write whatever the size of its values.

Nearly every write goes as it is. Otherwise, the values that do not fit in its body go straight to storage, and the
client reads and merges those that the app does not load. All sends have one name, so at most one of them applies.
"""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar

import msgspec
from msgspec import Raw

from taskstate.client.arguments import given
from taskstate.client.entries import value_urls
from taskstate.client.entries.handle import Handle
from taskstate.client.entries.value_urls import ignore, sha256_of
from taskstate.client.files.uploading import Uploader
from taskstate.client.http.retrying import Retries
from taskstate.client.http.session import PastBodyLimit, Session, after_doubt
from taskstate.client.http.transport import Response
from taskstate.client.http.write_names import NamedWrite, WriteName
from taskstate.client.ids import Id
from taskstate.client.results import Entry, Results
from taskstate.client.runtime.runtimes import Window
from taskstate.protocol import jsontext, limits, merging
from taskstate.protocol.bodies import PREFIX, PREPARED
from taskstate.protocol.errors import (
    OUTAGES,
    IdempotencyKeyReused,
    InvalidRequest,
    NotFound,
    OutcomeUnknown,
    PreconditionFailed,
    StateError,
    Throttled,
    TooLarge,
    UploadIncomplete,
    ValueTooLarge,
)
from taskstate.protocol.keys import Namespace

T = TypeVar("T", Entry, Results)
Fields = dict[str, Any]

_IN_PLACE_OF = {"value": "valueUpload", "replace": "replaceUpload", "merge": "mergeSha256"}
"""For each field that can be large, the field that stands for it."""
_STAND_IN_BYTES = 150
"""The most that such a field adds to a body."""
_NO_UPLOAD = "0" * 24
_MOST_LOST_UPLOADS = 5


class Operation(msgspec.Struct, frozen=True, gc=False):
    """One operation of a write, with its fields as the API names them."""

    op: str
    state_id: str
    fields: Fields


@dataclass(slots=True)
class Write:
    """A request that writes. `entry_path` gives the path of a state id, and `body` wraps the operations' fields."""

    session: Session
    method: str
    path: str
    operations: Sequence[Operation]
    entry_path: Callable[[str], str]
    name: NamedWrite | None
    """None for a transaction that only reads."""
    body: Callable[[list[Fields]], object] = lambda fields: fields[0]

    async def send(self, shape: type[T]) -> T:
        """Returns the answer, whose entries have their values."""
        known = _NOTHING_KNOWN
        try:
            response = await self.call([operation.fields for operation in self.operations])
        except (PastBodyLimit, ValueTooLarge) as refusal:
            try:
                response, known = await self._send_in_rounds(refusal, shape)
            except StateError as error:
                if self.name is None or not self.name.in_doubt:
                    raise
                raise _after_doubt(error) from None
        answer = self.session.decoded(shape, response)
        await self._add_values(answer, response, known)
        return answer

    async def call(self, fields: list[Fields], headers: Mapping[str, str] | None = None) -> Response:
        body, reads = self.body(fields), self.name is None
        return await self.session.call(
            self.method, self.path, json=body, headers=headers, reads=reads, write_name=self.name
        )

    async def _send_in_rounds(self, refusal: StateError, shape: type[T]) -> tuple[Response, _Known]:
        """Sends the write until no value is in its way. Each round has uploads of its own, which its send ends."""
        retries, first_unloaded, lost, stale = Retries(1, self.session.timeout), len(self.operations), 0, False
        gives_up_at = time.monotonic() + self.session.timeout
        while True:
            if isinstance(refusal, ValueTooLarge):
                index = refusal.operation_index or 0
                stale, first_unloaded = index >= first_unloaded, min(first_unloaded, index)
            if stale:  # another writer came between the read and the send
                busy = Throttled("Other writers kept changing the entry of a large value, and nothing was written.")
                if (pause := retries.pause_after(busy)) is None or time.monotonic() + pause > gives_up_at:
                    raise busy
                await self.session.runtime.sleep(pause)
            this_round, stale = _Round(self), False
            try:
                response = await this_round.send(first_unloaded)
                _raise_lost_upload(self.session.decoded(shape, response))
                return response, this_round.known
            except (PastBodyLimit, ValueTooLarge) as error:
                refusal = error
            except UploadIncomplete as error:  # it expired, or made way for others to the same key
                if (lost := lost + 1) == _MOST_LOST_UPLOADS:
                    raise this_round.refusal or error from None
                refusal = error

    async def _add_values(self, answer: Entry | Results, response: Response, known: _Known) -> None:
        entries = [answer] if isinstance(answer, Entry) else [result.entry for result in answer.results]
        lacking = False
        for index, (operation, entry) in enumerate(zip(self.operations, entries, strict=True)):
            if entry is None:
                continue
            if (text := operation.fields.get("value") or operation.fields.get("replace")) or (
                not entry.json and (text := known.by_index.get(index)) and _is_in_row(text, entry)
            ):
                entry.json = text
            lacking |= not entry.json
        if lacking:
            # The write has been applied, so a failure to read its result must not look like a failure to write.
            with suppress(StateError):
                await value_urls.download_values(self.session, answer, response, known.by_sha256)


@dataclass
class _Known:
    """The values that the client has read or merged for a round."""

    by_index: dict[int, Raw] = field(default_factory=dict)
    by_sha256: dict[str, Raw] = field(default_factory=dict)


_NOTHING_KNOWN = _Known()


async def write_entry(
    handle: Handle, session: Session, method: str, state_id: str, fields: Fields, key: Id | None
) -> Entry:
    """Saves or patches one entry. `key` is the caller's idempotency key."""
    operation = Operation("save" if method == "PUT" else "patch", state_id, fields)
    with NamedWrite(WriteName(key, by_entry=True)) as name:
        return await Write(session, method, handle._entry(state_id), (operation,), handle._entry, name).send(Entry)


class _Round:
    """One send of a write, with the reads and uploads that it needs."""

    def __init__(self, write: Write) -> None:
        self.known = _Known()
        self.refusal: StateError | None = None
        """Why an upload failed."""
        self._write = write
        self._session = write.session
        self._uploaders: list[Uploader] = []

    async def send(self, first_unloaded: int) -> Response:
        """`first_unloaded` is the index of the first operation for whose value the app had no room."""
        operations = self._write.operations
        fields = [dict(operation.fields) for operation in operations]
        prepared: dict[int, str] = {}

        async def move(index: int, name: str) -> None:
            text = bytes(fields[index].pop(name))
            if name == "merge":
                fields[index][_IN_PLACE_OF[name]] = await sha256_of(self._session, jsontext.within_limits(text))
            else:
                fields[index][_IN_PLACE_OF[name]] = await self._upload(operations[index], text.strip())

        async def upload_merged(index: int) -> None:
            upload = await self._upload(operations[index], bytes(self.known.by_index[index]))
            prepared[index] += ":{uploadId}:{size}:{sha256}".format_map(upload)

        try:
            moved = await self._too_large_for_body()
            prepared |= await self._prepare(first_unloaded)
            async with Window(self._session.runtime, ignore) as window:
                for index, name in moved:
                    await window.add(move(index, name))
                for index in prepared:
                    if "merge" in operations[index].fields:
                        await window.add(upload_merged(index))
            header = ",".join(f"{index}:{text}" for index, text in prepared.items())
            return await self._write.call(fields, {PREPARED: header} if header else None)
        except (PreconditionFailed, ValueTooLarge, *OUTAGES):
            raise  # the app has ended the uploads, or cannot be asked to, and then they expire
        except BaseException:
            for uploader in self._uploaders:
                await uploader.abort()
            raise

    async def _too_large_for_body(self) -> list[tuple[int, str]]:
        """Picks the fewest fields without which the body fits, each as its operation's index and its name."""
        operations = self._write.operations
        size = whole = len(PREFIX) + len(msgspec.json.encode(self._write.body([one.fields for one in operations])))
        limit, moved, moved_bytes = await self._session.body_limit(size), [], 0
        lengths = {
            (index, name): len(operation.fields[name])
            for index, operation in enumerate(operations)
            for name in _IN_PLACE_OF.keys() & operation.fields.keys()
        }
        for place in sorted(lengths, key=lengths.__getitem__, reverse=True):
            if size > limit and lengths[place] > _STAND_IN_BYTES:
                jsontext.require_size(lengths[place])
                moved.append(place)
                size, moved_bytes = size - lengths[place] + _STAND_IN_BYTES, moved_bytes + lengths[place]
        if size > limit:
            raise TooLarge(
                f"This deployment takes a request of up to {limit:,} bytes, and this one has {size:,} even without its "
                "values. Nothing was written."
            )
        uploads = Counter(_stored_id(operations[index]) for index, _ in moved)
        if max(uploads.values(), default=0) > limits.OPEN_UPLOADS:
            raise TooLarge(f"A transaction may write one entry with at most {limits.OPEN_UPLOADS} large values.")
        if moved_bytes > limits.UPLOADED_VALUES_BYTES:
            raise TooLarge(f"One request's values may take {limits.UPLOADED_VALUES_BYTES:,} bytes, not {whole:,}.")
        return moved

    async def _prepare(self, first: int) -> dict[int, str]:
        """Works out the values of the gets and patches from `first` on. Returns the etag that each rests on."""
        operations = self._write.operations
        wanted = [index for index in range(first, len(operations)) if _needs_value(operations[index])]
        etags = {}
        for name in dict.fromkeys(_stored_id(operations[index]) for index in wanted):
            indexes = [index for index in range(wanted[-1] + 1) if _stored_id(operations[index]) == name]
            entry = None
            with suppress(NotFound):
                path = self._write.entry_path(operations[indexes[0]].state_id)
                entry = await value_urls.read(self._session, Entry, path, {"consistency": "strong"})
            if entry is not None and entry.redacted and any("merge" in operations[i].fields for i in indexes):
                entry._required_json()  # this raises
            text = entry.json if entry is not None and entry.json else Raw(b"null")
            for index in indexes:
                text = await self._value_after(index, text)
                if index in wanted:
                    etags[index] = "" if entry is None else entry.etag
                    self.known.by_index[index] = self.known.by_sha256[await sha256_of(self._session, text)] = text
        return etags

    async def _value_after(self, index: int, text: Raw) -> Raw:
        """The value as the operation leaves it. `null` stands for no entry and for a counter, which merge alike."""
        operation = self._write.operations[index]
        if patch := operation.fields.get("merge"):
            steps = merging.merge(bytes(text), bytes(patch))
            try:
                return Raw(await self._session.runtime.offload(lambda: jsontext.finished(steps)))
            except (InvalidRequest, TooLarge) as error:
                error.operation_index = index if "op" in operation.fields else None
                raise
        if operation.op == "delete" or _is_arithmetic(operation):
            return Raw(b"null")
        return operation.fields.get("value") or operation.fields.get("replace") or text

    async def _upload(self, operation: Operation, text: bytes) -> Fields:
        """Sends a value to storage, and returns the fields by which a write names it."""
        flags = given(**{name: operation.fields.get(name) for name in ("sensitive", "keepAfterTask")})
        uploader = Uploader(self._session, self._write.entry_path(operation.state_id), flags, None)
        self._uploaders.append(uploader)
        try:
            await uploader.send_value(text)
        except StateError as error:
            if error.status >= Throttled.status:
                raise
            # The write is sent all the same. It may be a repeat, which gets its first answer, and storage also refuses
            # the resend of bytes that have arrived. Otherwise the write gets the refusal that is its own.
            self.refusal = error
        upload_id = uploader.upload_id or _NO_UPLOAD
        return {"uploadId": upload_id, "size": len(text), "sha256": await sha256_of(self._session, text)}


def _needs_value(operation: Operation) -> bool:
    """Whether the app needs the stored value for the operation, or for its answer."""
    return operation.op in ("get", "patch") and "replace" not in operation.fields and not _is_arithmetic(operation)


def _is_arithmetic(operation: Operation) -> bool:
    return not operation.fields.keys().isdisjoint(("increment", "min", "max"))


def _stored_id(operation: Operation) -> str:
    return Namespace().key(operation.state_id).state_id


def _is_in_row(text: Raw, entry: Entry) -> bool:
    """Whether this is the entry's value, and so small that the app has no URL or hash to give for it."""
    return entry.size == len(text) <= limits.INLINE_VALUE_BYTES and not entry.has_blob


def _raise_lost_upload(answer: Entry | Results) -> None:
    """A bulk call has the refusal in its result. One that needs an upload has no other item."""
    if isinstance(answer, Results) and isinstance(error := answer.results[0].error, UploadIncomplete):
        raise error


def _after_doubt(error: StateError) -> StateError:
    """A send that is in doubt may have had its values in its body, and so another fingerprint than the later ones."""
    if isinstance(error, IdempotencyKeyReused):
        return OutcomeUnknown("The write may have been applied before the deployment's body limit changed.")
    return after_doubt(error)
