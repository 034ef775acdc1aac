"""`as_task`: each delivery of a Storage queue's or Service Bus's message as an attempt of a task.

It needs no package beyond the client. See docs/guides/queue-worker.md.
"""

from __future__ import annotations

import inspect
import logging
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, wraps
from typing import Any, Unpack

from taskstate import (
    AsyncStateClient,
    Id,
    RunningOptions,
    StateClient,
    Superseded,
    TaskCanceled,
    TaskCompleted,
    check_running_options,
    exact,
)
from taskstate.protocol.keys import DEFAULT_STORE

JOB = "job"
"""The name of the parameter that gets the attempt's handle."""

_MESSAGE = re.compile(r"\b(QueueMessage|ServiceBusMessage)\b")
_ONE_MESSAGE = re.compile(r"(<class ')?[\w.]*(QueueMessage|ServiceBusMessage)('>)?")
_OUTPUT = re.compile(r"\bOut\b")

logger = logging.getLogger("taskstate.azure_functions")

Function = Callable[..., Any]


def as_task(
    *,
    task_id: Callable[[Any], Id] | None = None,
    isolation_key: Id | Callable[[Any], Id | None] | None = None,
    store: str = DEFAULT_STORE,
    client: StateClient | AsyncStateClient | None = None,
    **options: Unpack[RunningOptions],
) -> Callable[[Function], Function]:
    """Runs the function as an attempt, with the handle in its parameter `job`. The options are those of `running`.

    `task_id` and `isolation_key` take the message. By default the task is named after the function and the message's
    id, and the client is made from TASKSTATE_URL and TASKSTATE_TOKEN.

    Put it under the trigger's decorator. It does not take `reopen`. A delivery is acknowledged if its task has
    succeeded, was canceled or is taken over. In any other case the function raises, so the queue delivers the message
    again, or dead-letters it once its deliveries are used up. Keep `max_attempts` no higher than their number, which by
    default is 5 on a Storage queue and 10 on Service Bus.
    """
    check_running_options(options)
    if options.get("reopen"):
        raise TypeError("as_task takes no reopen=True, since every duplicate delivery would run the task again.")
    if task_id is not None and not callable(task_id):
        raise TypeError("task_id is a function that takes the message and returns the task's id.")

    def decorate(function: Function) -> Function:
        signature, message_name = _checked(function)
        is_async = inspect.iscoroutinefunction(function)
        kind = AsyncStateClient if is_async else StateClient
        if client is not None and not isinstance(client, kind):
            raise TypeError(f"{function.__name__} needs a {kind.__name__} as its client.")
        get_client = cache(lambda: client or kind())  # at the first delivery, since indexing may lack the settings

        def delivery(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
            """The message's task, and the function's arguments by name."""
            arguments = dict(signature.bind(*args, **kwargs).arguments)
            if isinstance(message := arguments[message_name], list):
                raise TypeError(f"{function.__name__} was given a batch. Set the trigger's cardinality to one.")
            tenant = isolation_key(message) if callable(isolation_key) else isolation_key
            name = _default_id(function, message) if task_id is None else task_id(message)
            return get_client().store(store, isolation_key=tenant).task(name), arguments

        @wraps(function)
        def run(*args: Any, **kwargs: Any) -> None:
            task, arguments = delivery(args, kwargs)
            with _acknowledging(task.id), task.running(**options) as job:
                _require_nothing(function(**arguments, job=job))

        @wraps(function)
        async def run_async(*args: Any, **kwargs: Any) -> None:
            task, arguments = delivery(args, kwargs)
            with _acknowledging(task.id):
                async with task.running(**options) as job:
                    _require_nothing(await function(**arguments, job=job))

        # The worker refuses to index a function with a parameter that no binding has.
        wrapper: Any = run_async if is_async else run
        wrapper.__signature__ = signature
        wrapper.__annotations__ = {name: hint for name, hint in function.__annotations__.items() if name != JOB}
        wrapper.__annotations__["return"] = None  # by which the worker refuses a `$return` binding, unseen from here
        return wrapper  # type: ignore[no-any-return]

    return decorate


@contextmanager
def _acknowledging(task_id: str) -> Iterator[None]:
    """Ends a delivery without an error, so that the queue drops its message, if nothing is left for it to do."""
    try:
        yield
    except (TaskCompleted, TaskCanceled, Superseded) as refusal:
        # After a time limit or a failure from outside, no other delivery has the task, and this one must come again.
        if isinstance(refusal, Superseded) and refusal.newer_attempt is None:
            raise
        logger.info("A delivery of the task %r was acknowledged: %s", task_id, refusal.detail)


def _default_id(function: Function, message: Any) -> str:
    """The function's name is part of it, because a topic gives each subscription the same message id."""
    message_id = getattr(message, "message_id", None) or getattr(message, "id", None)
    if not message_id:
        raise ValueError("The message has no id. Give as_task a task_id that derives one from its body.")
    return exact(f"{function.__name__}-{message_id}")


def _checked(function: Function) -> tuple[inspect.Signature, str]:
    """The function's signature without `job`, and the name of its message. Refuses what cannot be made safe."""
    if not inspect.isfunction(function):
        raise TypeError("@as_task(...) goes directly above the function, under the trigger's decorator.")
    name, signature = function.__name__, inspect.signature(function)
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError(f"{name} is a generator, so its task would succeed before any of it had run.")
    if JOB not in signature.parameters:
        raise TypeError(f"{name} needs a parameter named {JOB}.")
    parameters = [parameter for parameter in signature.parameters.values() if parameter.name != JOB]
    # Annotations are compared as text, since they may be strings, and the package that has their types may be absent.
    hints = {parameter.name: str(parameter.annotation) for parameter in parameters}
    messages = [parameter for parameter, hint in hints.items() if _MESSAGE.search(hint)]
    if any(map(_OUTPUT.search, hints.values())) or signature.return_annotation not in (signature.empty, None, "None"):
        raise TypeError(f"{name} has an output binding. {_WHY_NO_OUTPUT}")
    if bare := [one.name for one in parameters if one.annotation is one.empty and one.name != "context"]:
        raise TypeError(f"Annotate {name}'s parameter {bare[0]}, so that as_task can tell what it is bound to.")
    if len(messages) != 1:
        raise TypeError(f"{name} needs one parameter that is annotated as a QueueMessage or a ServiceBusMessage.")
    if not _ONE_MESSAGE.fullmatch(hints[messages[0]]):
        raise TypeError(f"{name} takes a batch, but an attempt is one message's. Set the trigger's cardinality to one.")
    return signature.replace(parameters=parameters), messages[0]


_WHY_NO_OUTPUT = (
    "The host sends that after the task has succeeded, so it would be lost if the worker died in between. "
    "Send it from a step."
)


def _require_nothing(result: object) -> None:
    if result is not None:
        raise TypeError(f"The function returned a value, as for an output binding. {_WHY_NO_OUTPUT}")
