"""Finds the server and a token: from TASKSTATE_URL and TASKSTATE_TOKEN, or else from the local data folder."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path
from typing import Protocol

from taskstate import StateClient, Store, Task
from taskstate.loading import loading
from taskstate.protocol.errors import InvalidRequest, Misconfigured, Unauthorized, quoted
from taskstate.protocol.keys import ANY_ISOLATION, normal_task_id


class LocalServer(Protocol):
    """What the full distribution can learn from a data folder."""

    def url(self, data: Path) -> str:
        """The address of the server that is running on the folder. Raises if there is none."""

    def serves(self, data: Path, url: str) -> bool: ...

    def token(
        self,
        data: Path,
        url: str,
        isolation: str | None,
        store: str | None,
        valid_minutes: int | None,
        also_store: str | None,
    ) -> str:
        """A new token with every scope, under a name that the store admits. It may use `also_store` too."""

    def restricted_stores(self, data: Path) -> list[str]:
        """The stores that admit only the tokens that they list."""


load_local_server: Callable[[], LocalServer] | None = None
"""Set at the start of a command. It is None with `taskstate-client`, which cannot read a data folder."""


@contextmanager
def connect(
    data: Path,
    isolation: str | None,
    store: str | None = None,
    *,
    all_tenants: bool = False,
    also_store: str | None = None,
) -> Iterator[StateClient]:
    url, token = find_server(data, ANY_ISOLATION if all_tenants else isolation, store, also_store=also_store)
    with loading():  # the first client imports urllib3
        client = StateClient(url, token, isolation_key=isolation, retries=3)
    with client:
        yield client


@contextmanager
def open_namespace(data: Path, isolation: str | None, store: str, task: str | None) -> Iterator[Store | Task]:
    with connect(data, isolation, store) as client:
        yield namespace_of(client, store, task)


def namespace_of(client: StateClient, store: str, task: str | None) -> Store | Task:
    """A store's generic state, or a task's. Under `run`, every write is the attempt's, with any token."""
    generic = client.store(store)
    if task is not None and (attempt := attempt_of(task)):
        return generic.task(task, attempt=attempt)
    target: Store | Task = generic if task is None else generic.task(task)
    own_task = os.environ.get("TASKSTATE_TASK")
    return generic.task(own_task, attempt=attempt_of(own_task)).guard(target) if own_task else target


def attempt_of(task: str) -> int | None:
    """The attempt that `run` has put in the environment, if it is one of this task."""
    own_task, number = os.environ.get("TASKSTATE_TASK"), os.environ.get("TASKSTATE_ATTEMPT")
    if not (own_task and number) or normal_task_id(own_task) != normal_task_id(task):
        return None
    if not re.fullmatch(r"[1-9][0-9]{0,17}", number):
        raise InvalidRequest(f"TASKSTATE_ATTEMPT is an attempt's number, as `run` sets it, not {quoted(number)}.")
    return int(number)


def find_server(
    data: Path,
    isolation: str | None,
    store: str | None = None,
    *,
    valid_minutes: int | None = None,
    also_store: str | None = None,
) -> tuple[str, str]:
    """The server's URL, and a token for it. `valid_minutes` shortens a token that is made from the data folder."""
    url = os.environ.get("TASKSTATE_URL")
    if not url:
        url = _local_server("Set TASKSTATE_URL and TASKSTATE_TOKEN.").url(data)
    elif data_was_typed() and not _local_server("Leave --data out.").serves(data, url):
        raise InvalidRequest(
            f"--data names {data}, but TASKSTATE_URL is not the address of a server on that folder. Leave one out."
        )
    if os.environ.get("TASKSTATE_TOKEN") or load_local_server is None:
        return url, required_token()
    return url, load_local_server().token(data, url, isolation, store, valid_minutes, also_store)


def required_token() -> str:
    if not (token := os.environ.get("TASKSTATE_TOKEN", "").strip()):
        raise Unauthorized("There is no token. Set TASKSTATE_TOKEN.")
    return token


def data_was_typed() -> bool:
    """Whether the running command was given --data, as opposed to taking its default or TASKSTATE_DATA."""
    own_words = takewhile(lambda word: word != "--", sys.argv[1:])
    return any(word.partition("=")[0] == "--data" for word in own_words)


def restricted_stores(data: Path) -> list[str]:
    """The local stores for each of which the command has to make a token of its own."""
    if os.environ.get("TASKSTATE_TOKEN") or load_local_server is None:
        return []
    return load_local_server().restricted_stores(data)


def _local_server(advice: str) -> LocalServer:
    if load_local_server is None:
        raise Misconfigured(f"{advice} Only the full distribution, taskstate, can use a local server's data folder.")
    return load_local_server()
