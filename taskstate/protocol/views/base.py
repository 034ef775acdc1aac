"""What every response body shares, and the body of an error."""

from __future__ import annotations

from functools import cache
from typing import Any

from msgspec import UNSET, Struct, UnsetType
from msgspec.structs import fields


class View(Struct, rename="camel", gc=False):
    """`dict(view)` has its fields under their names in the HTTP API. FastAPI and pydantic write it in the same way."""

    def keys(self) -> list[str]:
        """The names of the fields in the HTTP API."""
        return [name for name, field in _fields(type(self)).items() if getattr(self, field) is not UNSET]

    def __getitem__(self, name: str) -> Any:
        value = getattr(self, _fields(type(self))[name])
        return str(value) if isinstance(value, str) else value  # many encoders refuse a subclass

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: object) -> Any:
        from taskstate.protocol.views.for_pydantic import core_schema

        return core_schema(cls)

    @classmethod
    def __get_pydantic_json_schema__(cls, *_: object) -> dict[str, Any]:
        from taskstate.protocol.views.for_pydantic import json_schema

        return json_schema(cls)


@cache
def _fields(kind: type[View]) -> dict[str, str]:
    """Each field's attribute, by the field's name in the HTTP API."""
    return {field.encode_name: field.name for field in fields(kind)}


class Problem(View):
    """RFC 9457."""

    type: str
    title: str
    status: int
    code: str
    """It is stable, so programs can act on it."""
    detail: str
    """The cause, for people to read."""
    operation_index: int | UnsetType = UNSET
    """Which operation of a transaction failed, counted from 0."""
    newer_attempt: int | UnsetType = UNSET
    """With the code `superseded`, the attempt that has taken the task over, if one has."""
