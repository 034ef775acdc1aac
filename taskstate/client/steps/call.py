"""One call of a step: a replay of the stored result, or else a run of the function and a create-only save."""

from __future__ import annotations

import inspect
import io
from collections.abc import Awaitable, Callable
from dataclasses import KW_ONLY, dataclass
from datetime import UTC, datetime
from typing import Any, Generic

from msgspec import Raw
from typing_extensions import TypeVar

from taskstate.client import encoding
from taskstate.client.arguments import SaveOptions, Seconds
from taskstate.client.entries.namespace import AsyncNamespace
from taskstate.client.files.async_streams import AsyncWriter
from taskstate.client.results import Entry
from taskstate.client.steps import stored
from taskstate.protocol import limits
from taskstate.protocol.errors import InvalidRequest, NotFound, PreconditionFailed, quoted

M = TypeVar("M", default=Any)


@dataclass(frozen=True)
class Step(Generic[M]):
    """A step's name with its options. Pass it in place of the name."""

    name: str
    _: KW_ONLY
    model: type[M] | None = None
    """The type as which the result is returned: a pydantic model, or any other type that pydantic can validate."""
    keep_after_task: bool = False
    """The result outlives the task, as the entry `step::<name>`. A task that starts afresh runs the step again."""
    ttl: Seconds = limits.NEVER
    """How long the result lasts. A store's default does not apply, since a step that has expired runs again."""
    sensitive: bool = False
    """Reading the result, as a replay does, needs the scope sensitive:read."""
    content_type: str | None = None
    """Of a file, or of a result that is bytes."""


class StepChanged(InvalidRequest):
    """The step's stored result was made from other arguments. Forget the step, or give this one another name."""


class StepRepeated(InvalidRequest):
    """The attempt has already run a step of this name."""

    @classmethod
    def of(cls, name: str) -> StepRepeated:
        return cls(f"This attempt has already begun the step {quoted(name)}. Give each call a name of its own.")


class StepCall:
    def __init__(self, state: AsyncNamespace, step: Step[Any], tags: dict[str, str], *, as_file: bool) -> None:
        """`tags` describe this call: its arguments, and as far as they are known its attempt and incarnation."""
        self.state_id = stored.state_id(step.name)
        self._state = state
        self._step = step
        self._tags = tags | stored.name_tag(step.name)
        self._as_file = as_file

    async def replayed(self, entry: Entry) -> Any:
        """The stored result. Raises `NotFound` if the step has been forgotten since `entry` was read."""
        name, kind = quoted(self._step.name), stored.result_kind(entry)
        if entry.tags.get(stored.ARGUMENTS) not in (None, self._tags[stored.ARGUMENTS]):
            raise StepChanged(f"The step {name} was stored with other arguments. To run it again, forget it first.")
        if (kind == stored.FILE) != self._as_file:
            raise StepChanged(f"The step {name} was stored by `{'step' if self._as_file else 'step_file'}`.")
        if self._as_file:
            return entry
        if not entry.has_blob:
            return entry.value if self._step.model is None else entry.parse(self._step.model)
        await self._state.download(entry, buffer := io.BytesIO())
        return buffer.getvalue() if kind == stored.BYTES else self._decoded(Raw(buffer.getvalue()))

    async def run(self, function: Callable[..., Any], replacing: Entry | None) -> Any:
        """Calls the function and stores its result, in the place of the entry `replacing` or of none.

        If another attempt's call has stored one first, that result counts.
        """
        self._tags[stored.STARTED] = datetime.now(UTC).isoformat(timespec="milliseconds")
        finish = await (self._write_file if self._as_file else self._compute)(function, replacing)
        try:
            return await finish()
        except PreconditionFailed:
            try:
                return await self.replayed(await self._state.get(self.state_id, consistency="strong"))
            except NotFound:
                raise PreconditionFailed(f"The step {quoted(self._step.name)} was forgotten while it ran.") from None

    async def _compute(self, function: Callable[[], Any], replacing: Entry | None) -> Callable[[], Awaitable[Any]]:
        """Calls the function. Returns what stores the result, so that a refusal is not taken for the function's own."""
        result = await _awaited(function())
        is_bytes = isinstance(result, bytes | bytearray | memoryview)
        content = bytes(result) if is_bytes else bytes(encoding.to_json(result))
        # The caller gets what a replay would, and a result that does not fit the model is never stored.
        result = content if is_bytes else self._decoded(Raw(content))
        options = self._options(stored.BYTES if is_bytes else stored.JSON, replacing)

        async def store() -> Any:
            if is_bytes or len(content) > limits.VALUE_BYTES:
                content_type = self._step.content_type if is_bytes else "application/json"
                await self._state.upload(self.state_id, content, content_type=content_type, **options)
            else:
                await self._state.save(self.state_id, Raw(content), **options)
            return result

        return store

    async def _write_file(
        self, function: Callable[[AsyncWriter], Any], replacing: Entry | None
    ) -> Callable[[], Awaitable[Any]]:
        options = self._options(stored.FILE, replacing)
        file = await self._state.open(self.state_id, "wb", content_type=self._step.content_type, **options)
        # Inside its block, a file is not saved by a wrapper that closes it, as one does on an exception too.
        await file.__aenter__()
        try:
            await _awaited(function(file))
        except BaseException:
            await file.abort()
            raise

        async def store() -> Entry:
            await file.__aexit__(None)
            if file.entry is None:
                raise InvalidRequest(f"The step {quoted(self._step.name)} aborted its file. Raise an error instead.")
            return file.entry

        return store

    def _options(self, kind: str, replacing: Entry | None) -> SaveOptions:
        step = self._step
        return SaveOptions(
            ttl=step.ttl,
            tags=self._tags | {stored.RESULT: kind},
            sensitive=step.sensitive,
            keep_after_task=step.keep_after_task,
            create_only=True if replacing is None else None,
            etag=None if replacing is None else replacing.etag,
        )

    def _decoded(self, text: Raw) -> Any:
        return encoding.from_json(text) if self._step.model is None else encoding.parse(text, self._step.model)


async def _awaited(result: Any) -> Any:
    return await result if inspect.isawaitable(result) else result
