"""What a request adds to the audit log. Its lines are written when its outcome is known, and never hold a value."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from state import telemetry
from state.api.auth.tokens import Grant
from state.model import times
from taskstate.protocol.errors import OutcomeUnknown, StateError
from taskstate.protocol.keys import Key, Namespace

Fields = dict[str, Any]

_WITH_CONTENT = (200, 201, 206, 307)


class Audit:
    """The actions of one request."""

    __slots__ = ("_actions", "_reads")

    def __init__(self) -> None:
        self._actions: list[tuple[str, Fields]] = []
        self._reads: dict[str, Fields] = {}

    def __bool__(self) -> bool:
        return bool(self._actions or self._reads)

    def intend(self, action: str, **fields: Any) -> Fields:
        """Notes an action before it begins, so that one which fails half-way has its line too.

        The caller may add to the fields that it gets back. Without an `outcome` among them, the request's is taken.
        """
        self._actions.append((action, fields))
        return fields

    def read(self, store: str, key: Key) -> None:
        """Notes sensitive content that the response is to hold. A wait may look at an entry many times."""
        self._reads[key.full] = of_key(store, key)

    def write(self, grant: Grant, now: int, result: int | BaseException) -> None:
        """`result` is the response's status, or what ended the request."""
        reads: Iterable[Fields] = self._reads.values() if result in _WITH_CONTENT else ()
        for action, fields in (*self._actions, *(("read_sensitive", fields) for fields in reads)):
            line = {"caller": grant.name, "tokenId": grant.id, **fields}
            telemetry.audit(action, times.to_datetime(now), **{"outcome": outcome_of(result)} | line)


def outcome_of(result: object) -> str:
    if isinstance(result, StateError):
        return result.code
    return OutcomeUnknown.code if isinstance(result, BaseException) else "ok"


def of_namespace(namespace: Namespace) -> Fields:
    return {"tenant": namespace.isolation, "task": namespace.task_id}


def of_key(store: str, key: Key, name: str = "key") -> Fields:
    return {**of_namespace(key.namespace), "store": store, name: key.state_id}
