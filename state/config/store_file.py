"""The shape of state-stores.yaml. The descriptions are what an editor shows, from state-stores.schema.json.

Attribute docstrings would read better, but pydantic would parse this file for them at every start.

After a change here, write that file again with `python -m state.config.store_file`.
"""

from __future__ import annotations

import difflib
import json
import re
from collections.abc import Collection
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, ClassVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    GetJsonSchemaHandler,
    Tag,
    model_validator,
)
from pydantic.alias_generators import to_camel
from pydantic.json_schema import GenerateJsonSchema

from state.config.validation import NO_BREAK_ADVICE, NO_BREAK_SPACE
from state.model.tasks.records import DEFAULT_FAIL_STALE_SECONDS
from taskstate.protocol import limits
from taskstate.protocol.enums import CaselessEnum, Concurrency, Consistency
from taskstate.protocol.errors import quoted
from taskstate.protocol.limits import NEVER

SCHEMA_FILE = Path(__file__).with_name("state-stores.schema.json")


class StorageTier(CaselessEnum):
    STANDARD_LRS = "Standard_LRS"
    STANDARD_ZRS = "Standard_ZRS"
    STANDARD_GRS = "Standard_GRS"
    STANDARD_GZRS = "Standard_GZRS"
    STANDARD_RAGRS = "Standard_RAGRS"
    STANDARD_RAGZRS = "Standard_RAGZRS"
    PREMIUM_LRS = "Premium_LRS"
    PREMIUM_ZRS = "Premium_ZRS"


def _without_no_break_space(node: Any) -> Any:
    if isinstance(node, str) and NO_BREAK_SPACE.search(node):
        raise ValueError(f"{quoted(node)} {NO_BREAK_ADVICE}")
    return node


def _given(node: Any) -> Any:
    """A key with nothing after it is half of an edit, or of a template. Taking the default would hide that."""
    if node is None or node == "":
        raise ValueError("it is empty. Give it a value, or leave the key out for the default.")
    return _without_no_break_space(node)


def _mapping(node: Any) -> dict[str, Any]:
    """A store's name with nothing after it, like an empty file, is a mapping with no keys."""
    if not isinstance(_without_no_break_space(node), dict | None):
        raise ValueError(f"{quoted(node)} will not do. It takes keys with their values.")
    return {_without_no_break_space(str(key)): value for key, value in (node or {}).items()}


def _spelled_right(
    pairs: Collection[tuple[str, Any]], known: Collection[str], *, others_allowed: bool
) -> dict[str, Any]:
    """The values of the known keys, which may be typed in any letter case."""
    spellings = {key.lower(): key for key in known}
    fields: dict[str, Any] = {}
    for key, value in pairs:
        if (name := spellings.get(key.lower())) is not None:
            if name in fields:
                raise ValueError(f"the key {quoted(key)} is repeated.")
            fields[name] = value
        # Passing over a misspelt section would start a server whose stores have no rules.
        elif close := difflib.get_close_matches(key.lower(), spellings, 1, 0.8 if others_allowed else 0.6):
            raise ValueError(f"unknown key {quoted(key)}. Did you mean {spellings[close[0]]}?")
        elif not others_allowed:
            raise ValueError(f"unknown key {quoted(key)}. Known: {', '.join(known)}.")
    return fields


def _one_of(words: type[StrEnum]) -> BeforeValidator:
    def word(node: Any) -> StrEnum:
        try:
            return words(node)
        except ValueError:
            raise ValueError(f"{quoted(node)} will not do. Known: {', '.join(words)}.") from None

    return BeforeValidator(word)


def _not_zero(ttl: int) -> int:
    if ttl == 0:
        raise ValueError("0 is not a TTL; -1 means never.")
    return ttl


def _account_name(name: str) -> str:
    if not re.fullmatch(r"[a-z][a-z0-9]{0,23}", name.lower()):
        raise ValueError(f"{quoted(name)} must be up to 24 letters and digits, a letter first.")
    return name.lower()


def _store_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,62}", name):
        raise ValueError("a store's name has up to 63 ASCII letters, digits and - _ . and starts with none of those.")
    return name


def _without_unit(delay: object) -> object:
    if isinstance(delay, str) and re.fullmatch(r"never|[0-9.]+ *[a-z]+", delay.lower()):
        raise ValueError(f"{quoted(delay)} will not do. Write whole seconds, such as 86400 for a day, or -1 for never.")
    return delay


_Given = BeforeValidator(_given)
_Delay = Annotated[int, Field(ge=NEVER, le=limits.SECONDS), BeforeValidator(_without_unit)]
_Ttl = Annotated[_Delay, AfterValidator(_not_zero), Field(json_schema_extra={"not": {"const": 0}})]


class _Section(BaseModel):
    model_config = ConfigDict(frozen=True, alias_generator=to_camel, extra="forbid")

    others_allowed: ClassVar[bool] = False

    @classmethod
    def known_keys(cls, node: Any) -> dict[str, Any]:
        known = [field.alias or name for name, field in cls.model_fields.items()]
        return _spelled_right(cls._pairs(node), known, others_allowed=cls.others_allowed)

    @classmethod
    def _pairs(cls, node: Any) -> list[tuple[str, Any]]:
        return list(_mapping(node).items())

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, node: Any) -> dict[str, Any]:
        return cls.known_keys(node)


class DelayByStatus(_Section):
    """Seconds for each way in which a task can complete."""

    succeeded: Annotated[_Delay | None, _Given] = None
    failed: Annotated[_Delay | None, _Given] = None
    canceled: Annotated[_Delay | None, _Given] = None

    @classmethod
    def _pairs(cls, node: Any) -> list[tuple[str, Any]]:
        return [("canceled" if key.lower() == "cancelled" else key, delay) for key, delay in _mapping(node).items()]


class Environment(_Section):
    """Where a store's data is. In the file, each of these is an item with a `name` and a `value`."""

    account_name: Annotated[Annotated[str, AfterValidator(_account_name)] | None, _Given] = Field(
        default=None, description="Dedicated Cosmos and storage accounts, shared by the stores that name them."
    )
    storage_tier: Annotated[StorageTier | None, _one_of(StorageTier), _Given] = Field(
        default=None, description="The SKU of the storage account. Stores that share an account must agree on it."
    )
    container_name: Annotated[str | None, _Given] = Field(
        default=None, description="The name of the store's Cosmos container and of its blob container."
    )

    @classmethod
    def _pairs(cls, node: Any) -> list[tuple[str, Any]]:
        if not isinstance(node, list):
            raise ValueError(f"{quoted(node)} will not do. It takes a list of items, each with a name and a value.")
        items = [_spelled_right(_mapping(item).items(), ("name", "value"), others_allowed=False) for item in node]
        if not all(isinstance(item.get("name"), str) and "value" in item for item in items):
            raise ValueError("each item needs a name and a value.")
        return [(_without_no_break_space(item["name"]), item["value"]) for item in items]

    @classmethod
    def __get_pydantic_json_schema__(cls, core_schema: Any, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        fields = handler.resolve_ref_schema(handler(core_schema))["properties"]
        items = [
            {"properties": {"name": {"const": name}, "value": value}, "additionalProperties": False}
            for name, value in fields.items()
        ]
        return {"type": "array", "items": {"type": "object", "required": ["name", "value"], "oneOf": items}}


class StoreSection(_Section):
    """One store."""

    environment: Annotated[Environment, _Given] = Field(
        default=Environment.model_construct(),
        description="Where the store's data is, if not in the hub's accounts under the store's name.",
    )
    scopes: Annotated[list[Annotated[str, _Given]] | None, _Given] = Field(
        default=None,
        description="The names of the tokens that may use the store, in any letter case. They are not a token's "
        "scopes. An Entra token's name is its object id. Without this key, every token may use the store.",
    )
    partition_depth: Annotated[Annotated[int, Field(ge=1, le=256)] | None, _Given] = Field(
        default=None, description="How many segments of a generic id make its partition."
    )
    concurrency: Annotated[Concurrency, _one_of(Concurrency), _Given] = Field(
        default=Concurrency.LAST_WRITE, description="With firstWrite, a save without an etag only creates."
    )
    consistency: Annotated[Consistency, _one_of(Consistency), _Given] = Field(
        default=Consistency.STRONG, description="With eventual, callers' reads cost half as much and may be behind."
    )
    default_ttl: Annotated[_Ttl, _Given] = Field(
        default=NEVER, description="The TTL in seconds of a save that gives none. -1 is never."
    )
    default_task_state_ttl: Annotated[_Ttl | None, _Given] = Field(
        default=None, description="The TTL for task state that is not kept. An entry that is kept takes defaultTtl."
    )
    audit: Annotated[bool, _Given] = Field(
        default=False, description="Whether the audit log also gets every delete, and every read of sensitive content."
    )
    type: Any = Field(default=None, description="A key of Taskurai solution files. It has no effect.")
    kind: Any = Field(default=None, description="A key of Taskurai solution files. It has no effect.")
    hub: Any = Field(default=None, description="A key of Taskurai solution files. It has no effect.")


# The brackets keep these tags out of the path in an error's message.
_CleanupAfter = Annotated[
    Annotated[_Delay, Tag("[one]")] | Annotated[DelayByStatus, Tag("[by status]")],
    Discriminator(lambda node: "[by status]" if isinstance(node, dict) else "[one]"),
]


class StoreFile(_Section):
    """taskstate's stores and their defaults. Other top-level sections are ignored."""

    model_config = ConfigDict(extra="ignore")

    others_allowed = True

    cleanup_state_after_seconds: Annotated[_CleanupAfter | None, _Given] = Field(
        default=None,
        description="Seconds from a task's completion to its cleanup, unless the task says otherwise. "
        "The default is 30 days.",
    )
    fail_stale_after_seconds: Annotated[_Delay, _Given] = Field(
        default=DEFAULT_FAIL_STALE_SECONDS,
        description="Seconds from the end of a task's lease until the task fails. -1 is never.",
    )
    state_stores: Annotated[
        dict[Annotated[str, AfterValidator(_store_name)], StoreSection], BeforeValidator(_mapping), _Given
    ] = Field(default={}, description="The stores, by name. DefaultStateStore exists whether or not it is named here.")


class _SchemaForEditors(GenerateJsonSchema):
    """None stands for a key that was left out, and cannot be written in the file."""

    def nullable_schema(self, schema: Any) -> dict[str, Any]:
        return self.generate_inner(schema["schema"])

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def default_schema(self, schema: Any) -> dict[str, Any]:
        if isinstance(schema.get("default"), int | str):
            return super().default_schema(schema)
        return self.generate_inner(schema["schema"])


def json_schema() -> str:
    schema = StoreFile.model_json_schema(schema_generator=_SchemaForEditors)
    schema["$defs"]["StoreSection"]["type"] = ["object", "null"]  # a store's name may stand alone
    return json.dumps({"$schema": _SchemaForEditors.schema_dialect} | schema, indent=2) + "\n"


if __name__ == "__main__":
    SCHEMA_FILE.write_text(json_schema(), "utf-8")
