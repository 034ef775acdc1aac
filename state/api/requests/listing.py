"""Listing entries and tenants."""

from __future__ import annotations

from typing import Annotated, Literal

from msgspec import Meta

from state.api.requests.base import Limit, Moment, PageQuery, TagTexts
from state.api.requests.waiting import Wait
from taskstate.protocol.enums import Consistency, Kind

_WHERE = Meta(
    description="A JSON object of conditions on the value, by field: eq, ne, gt, gte, lt, lte, in, exists.",
    examples=['{"status": "open", "total": {"gt": 100}}'],
)


class _EntryQuery(PageQuery, kw_only=True):
    start: Annotated[str, Meta(description="The lowest state id to list.")] = ""
    end: Annotated[str, Meta(description="List only state ids below this one.")] = ""
    reverse: Annotated[bool, Meta(description="From the highest id down. `start` is still the lowest.")] = False
    where: Annotated[str, _WHERE] | None = None
    """All conditions must hold. A bare value means `eq`, and an object to compare with goes under `eq`. A dot leads
    into an object, up to eight levels, but not into an array. A backslash before a dot makes it part of the name, and
    the field "" is the whole value. Types are never converted, numbers compare exactly, and strings compare by code
    point. An absent field passes only `{"exists": false}`. A file never matches, nor does a value that the caller may
    not read.
    """
    tag: TagTexts = []
    """An entry must have all of these tags."""
    has_blob: bool | None = None
    """Lists only files, or with false only values."""
    modified_after: Moment | None = None
    modified_before: Moment | None = None
    values: bool = False
    """Each entry comes with its value."""
    limit: Limit = 100
    consistency: Consistency | None = None
    """By default the store's. An eventual read costs half as much on Cosmos, and may be behind."""
    wait: Wait = 0


class ListQuery(_EntryQuery, kw_only=True):
    prefix: Annotated[str, Meta(description="Of the state id, as plain text. End it with :: for whole segments.")] = ""


class GenericListQuery(ListQuery, kw_only=True):
    kind: Kind = Kind.GENERIC
    """Whether to list generic state, the entries of tasks, or both."""


class TaskStateListQuery(ListQuery, kw_only=True):
    kind: Annotated[Literal["task", "all"], Meta(description="`all` adds the entries of every task below it.")] = "task"


class ChildrenQuery(_EntryQuery, kw_only=True):
    prefix: Annotated[str, Meta(description="Whole segments, with or without the last ::. Empty for the top.")] = ""


class TenantsQuery(PageQuery, kw_only=True):
    limit: Limit = 100
