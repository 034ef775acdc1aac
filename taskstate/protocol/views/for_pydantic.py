"""Lets pydantic, and so FastAPI, read and write the views. Only pydantic's own calls lead here."""

from __future__ import annotations

from typing import Any

import msgspec
from pydantic_core import core_schema as schemas

from taskstate.protocol.views.base import View

_encode = msgspec.json.Encoder(decimal_format="number").encode


def core_schema(kind: type[View]) -> schemas.CoreSchema:
    def read(given: Any) -> View:
        try:
            return given if isinstance(given, kind) else msgspec.json.decode(_encode(_plain(given)), type=kind)
        except (TypeError, msgspec.MsgspecError) as error:
            raise ValueError(str(error)) from None

    return schemas.no_info_plain_validator_function(
        read, serialization=schemas.plain_serializer_function_ser_schema(_plain)
    )


def json_schema(kind: type[View]) -> dict[str, Any]:
    """pydantic does not follow references of another library's making, so each is replaced by its definition."""
    (reference,), definitions = msgspec.json.schema_components([kind], ref_template="{name}")

    def inlined(node: Any) -> Any:
        if isinstance(node, dict):
            return inlined(definitions[node["$ref"]]) if "$ref" in node else {key: inlined(node[key]) for key in node}
        return [inlined(item) for item in node] if isinstance(node, list) else node

    schema: dict[str, Any] = inlined(reference)
    return schema


def _plain(node: Any) -> Any:
    """The node with each view in it as a dictionary, and each subclass of `str` or `float` as that type itself."""
    if isinstance(node, View | dict):
        return {key: _plain(node[key]) for key in node.keys()}  # noqa: SIM118 - a view cannot be iterated
    if isinstance(node, list):
        return [_plain(item) for item in node]
    return str(node) if isinstance(node, str) else float(node) if isinstance(node, float) else node
