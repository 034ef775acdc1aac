"""A task's methods for steps."""

from __future__ import annotations

import hashlib
import os
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeVar, overload

import msgspec

from taskstate.client.entries.handle import task_path
from taskstate.client.entries.namespace import AsyncNamespace
from taskstate.client.files.async_streams import AsyncWriter
from taskstate.client.ids import Id, id_text
from taskstate.client.results import Entry, TaskInfo
from taskstate.client.steps import stored
from taskstate.client.steps.call import Step, StepCall, StepRepeated
from taskstate.client.steps.digest import digest_of
from taskstate.client.steps.known import KnownSteps
from taskstate.client.steps.stored import StepInfo
from taskstate.client.tasks.attempts import Attempt
from taskstate.protocol.errors import InvalidRequest, NotFound

M = TypeVar("M")


class AsyncSteps(AsyncNamespace):
    """A step is known by its name alone, which is any text and keeps its case."""

    id: str

    def _writing_attempt(self) -> Attempt:
        raise NotImplementedError

    @overload
    async def step(self, name: Step[M], function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> M: ...
    @overload
    async def step(self, name: Id, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any: ...
    async def step(self, name: Id | Step[Any], function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """The step's stored result, or else that of `function(*args, **kwargs)`, which is then stored.

        A result is JSON or bytes, of any size. For a model or other options, pass a `Step` in place of the name.

        The first run returns the result as a replay would, so a tuple is a list both times. An error is never stored. A
        name that the attempt has already used raises `StepRepeated`, unless that call raised.

        A retry must pass the same arguments, or the step raises `StepChanged`. They can be JSON, bytes, entries, and
        the handles of stores and tasks. Pass anything else, and any short secret, through a lambda.
        """
        _require_callable(function)
        return await self._step(name, lambda: function(*args, **kwargs), args, kwargs, as_file=False)

    async def step_file(
        self, name: Id | Step[Any], function: Callable[..., Any], /, *args: Any, **kwargs: Any
    ) -> Entry:
        """The entry of the step's file. If there is none, `function(file, *args, **kwargs)` writes it, in bytes."""
        _require_callable(function)

        def write(file: AsyncWriter) -> Any:
            return function(file, *args, **kwargs)

        entry: Entry = await self._step(name, write, args, kwargs, as_file=True)
        return entry

    async def step_key(self, name: Id) -> str:
        """An idempotency key for other systems. Every attempt gets the same one, until the task starts afresh.

        Outside the process that began the attempt it needs the scope tasks:read, unless the handle was pickled or
        forked.
        """
        parts = [
            self._place.stored_task_id,
            await self._incarnation(self._writing_attempt()),
            stored.state_id(_text(name)),
        ]
        return hashlib.sha256(msgspec.json.encode(parts)).hexdigest()[:32]

    async def steps(self) -> AsyncIterator[StepInfo]:
        """The steps that have finished, by name."""
        async for entry in self.list(stored.PREFIX, consistency="strong"):
            if stored.is_step(entry):
                yield StepInfo.of(entry)

    async def forget_step(self, name: Id) -> bool:
        """Deletes the step's result, so that it runs again. Returns whether it had one."""
        state_id = stored.state_id_as_listed(_text(name))
        existed = await self.delete(state_id)
        if (known := self._known_steps(self._writing_attempt())) is not None:
            known.drop(state_id)
            known.begun.pop(state_id, None)
        return existed

    async def _step(
        self,
        name: Id | Step[Any],
        function: Callable[..., Any],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        *,
        as_file: bool,
    ) -> Any:
        step = name if isinstance(name, Step) else Step(_text(name))
        if not isinstance(step.name, str):
            raise InvalidRequest(f"A step's name is text, not {type(step.name).__name__}.")
        # The attempt is taken once, since the function may outlast the block that this call belongs to.
        attempt, state = self._writing_attempt(), AsyncNamespace(self._session, self._place)
        attempt.raise_if_stopped()
        tags = {stored.ARGUMENTS: digest_of(step.name, args, kwargs)}
        if attempt.number:
            tags[stored.ATTEMPT] = str(attempt.number)
        if attempt.incarnation or step.keep_after_task:
            tags[stored.INCARNATION] = str(await self._incarnation(attempt))
        call, token = StepCall(state, step, tags, as_file=as_file), object()

        if (known := self._known_steps(attempt)) is None:
            entry = await state.find(call.state_id, consistency="strong")
            if entry is not None and attempt.number and entry.tags.get(stored.ATTEMPT) == str(attempt.number):
                raise StepRepeated.of(step.name)
            return await self._replay_or_run(call, entry, function, attempt)

        if known.begun.setdefault(call.state_id, token) is not token:
            raise StepRepeated.of(step.name)
        try:
            result = await self._replay_or_run(call, await known.find(state, call.state_id), function, attempt)
        except BaseException:
            known.begun.pop(call.state_id, None)  # the program may catch the error, and try the step again
            raise
        known.drop(call.state_id)
        return result

    async def _replay_or_run(
        self, call: StepCall, entry: Entry | None, function: Callable[..., Any], attempt: Attempt
    ) -> Any:
        if entry is None or await self._is_of_earlier_run(entry, attempt):
            return await call.run(function, replacing=entry)
        with suppress(NotFound):
            return await call.replayed(entry)
        return await call.run(function, replacing=None)

    async def _is_of_earlier_run(self, entry: Entry, attempt: Attempt) -> bool:
        """Whether the entry was kept from before the task started afresh. A fresh run does every step again."""
        stored_in = entry.tags.get(stored.INCARNATION) if entry.keep_after_task else None
        return stored_in is not None and stored_in != str(await self._incarnation(attempt))

    async def _incarnation(self, attempt: Attempt) -> int:
        return attempt.incarnation or (await self._session.fetch(TaskInfo, "GET", task_path(self.id))).incarnation

    def _known_steps(self, attempt: Attempt) -> KnownSteps | None:
        """None outside the process that began the attempt. Another process reads each step by itself."""
        if attempt.began_in != os.getpid():
            return None
        store = self._place.store.lower()
        return attempt.steps.get(store) or attempt.steps.setdefault(store, KnownSteps(self._own_session.runtime.lock()))


def _text(name: Id) -> str:
    return id_text(name, "step's name")


def _require_callable(function: object) -> None:
    if not callable(function):
        raise InvalidRequest(f"A step takes the function and then its arguments, not a {type(function).__name__}.")
