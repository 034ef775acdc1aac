"""The OpenAPI document, made from the same declarations that serve the routes."""

from __future__ import annotations

import inspect
import re
from collections.abc import Iterable, Sequence
from http import HTTPStatus
from typing import Any

import msgspec

from state.api import descriptions
from state.api.endpoints import ROOT, TASK, Endpoint
from state.api.requests.batches import OPERATIONS, DeleteItem, SaveItem
from taskstate.protocol import views
from taskstate.protocol.bodies import PREFIXED_JSON
from taskstate.protocol.keys import DEFAULT_STORE

Schema = dict[str, Any]

_REFERENCE = "#/components/schemas/{name}"
_SUFFIXED = re.compile(rb"\b(Entry(?=Info)|Task(?=Fields))\w+")
"""Matches the class names whose suffix tells them from the client's classes. The document drops the suffix."""
_BINARY = {"*/*": {"schema": {"type": "string", "format": "binary"}}}
_PREFIX_NOTE = (
    f"The JSON may follow one byte 0x1E, as in {PREFIXED_JSON}. That keeps the Azure Functions host from parsing it."
)
_PATH_EXAMPLES = {
    "store": DEFAULT_STORE,
    "storeName": DEFAULT_STORE,
    "taskId": "export-7",
    "id": "order::7::lines",
    "fullKey": "task::export-7::state::report",
    "uploadId": "0" * 24,
}


def document(endpoints: Sequence[Endpoint]) -> bytes:
    """The document as JSON."""
    return _SUFFIXED.sub(rb"\1", msgspec.json.encode(_document(endpoints)))


def _document(endpoints: Sequence[Endpoint]) -> Schema:
    shapes: list[type] = [views.Problem, SaveItem, DeleteItem, *OPERATIONS.values()]
    shapes += [shape for e in endpoints for shape in (e.body, e.query, e.returns) if shape and shape is not bytes]
    shapes += [shape for endpoint in endpoints for shape in endpoint.also_returns.values()]
    _, schemas = msgspec.json.schema_components(shapes, ref_template=_REFERENCE)
    for shape in _structs(msgspec.inspect.multi_type_info(shapes)):
        for name, text in descriptions.of_fields(shape).items():
            field = schemas[shape.__name__]["properties"][name]
            field["description"] = f"{text} {field.get('description', '')}".rstrip()
    paths: dict[str, Schema] = {}
    for endpoint in endpoints:
        paths.setdefault(ROOT + endpoint.path, {})[endpoint.method.lower()] = _operation(endpoint, schemas)
    queries = {endpoint.query.__name__ for endpoint in endpoints if endpoint.query}
    return {
        "openapi": "3.1.0",
        "info": {"title": "taskstate", "version": "1", "description": "Values and files for task workers."},
        "paths": dict(sorted(paths.items())),
        "security": [{"token": []}],
        "components": {
            "schemas": {name: _for_generators(schema) for name, schema in schemas.items() if name not in queries},
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer", "bearerFormat": "JWT"}},
        },
    }


def _structs(nodes: Iterable[object]) -> set[type[msgspec.Struct]]:
    """The classes in these descriptions of types, at any depth."""
    found: set[type[msgspec.Struct]] = set()
    for node in nodes:
        if isinstance(node, msgspec.inspect.StructType):
            found.add(node.cls)
        if isinstance(node, msgspec.inspect.Type | msgspec.inspect.Field):
            found |= _structs(msgspec.structs.astuple(node))
        elif isinstance(node, tuple):
            found |= _structs(node)
    return found


def _for_generators(schema: Schema) -> Schema:
    """Rewrites a schema into an equivalent form that client generators read correctly."""
    fields = {name: _field(field) for name, field in schema.get("properties", {}).items()}
    return schema | {"properties": fields} if fields else schema


def _field(field: Schema) -> Schema:
    # Generators follow a `$ref` and ignore a `const` beside it, so that a union's members could not be told apart.
    if "const" in field:
        return {"type": "string", "const": field["const"]}
    # They also take a field with a `default` for one that is always there, even in a request.
    plain = {keyword: value for keyword, value in field.items() if keyword != "default"}
    if field.get("default") not in (None, "", [], {}):
        default = msgspec.json.encode(field["default"]).decode()
        plain["description"] = f"{field.get('description', '')} By default {default}.".lstrip()
    return plain


def _operation(endpoint: Endpoint, schemas: Schema) -> Schema:
    summary, _, more = (inspect.getdoc(endpoint.handler) or "").partition("\n\n")
    variant = "_of_task" if endpoint.path.startswith(TASK) else "_by_reference" if "{fullKey}" in endpoint.path else ""
    problem = {"application/problem+json": {"schema": _reference(views.Problem)}}
    operation: Schema = {
        "operationId": endpoint.handler.__name__ + variant,
        "tags": [endpoint.handler.__module__.rpartition(".")[2]],
        "summary": summary,
        "description": f"{more} Needs the scope {endpoint.needs}.".strip() if endpoint.needs else more,
        "parameters": _parameters(endpoint, schemas),
        "responses": {str(status): _response(endpoint, status) for status in endpoint.statuses}
        | {
            status: {"description": "A problem, with a stable `code`.", "content": problem} for status in ("4XX", "5XX")
        },
    }
    if endpoint.body is not None:
        optional = getattr(endpoint.body, "optional", False)
        operation["requestBody"] = {"required": not optional, "content": _content(endpoint.body)}
        if endpoint.body is not bytes:
            operation["requestBody"]["description"] = _PREFIX_NOTE
    if endpoint.public:
        operation["security"] = []
    return operation


def _parameters(endpoint: Endpoint, schemas: Schema) -> list[Schema]:
    parameters = [
        _text_parameter(name, "path") | {"required": True, "example": _PATH_EXAMPLES.get(name, name)}
        for name in re.findall(r"{(\w+)}", endpoint.path)
    ]
    for name, schema in schemas[endpoint.query.__name__]["properties"].items() if endpoint.query else ():
        # A parameter is optional by being left out; a query string has no null.
        given = schema["anyOf"][0] if "anyOf" in schema else schema
        said = dict.fromkeys(part["description"] for part in (schema, given) if "description" in part)
        parameters.append({"name": name, "in": "query", "description": " ".join(said), "schema": given})
    headers = [] if endpoint.public else ["X-Isolation-Key"]
    headers += ["If-Match", "If-None-Match"] if endpoint.conditional else []
    headers += endpoint.headers
    headers += ["Range", "If-Range"] if 206 in endpoint.statuses else []
    return parameters + [_text_parameter(name, "header") for name in headers]


def _text_parameter(name: str, place: str) -> Schema:
    return {"name": name, "in": place, "description": descriptions.PARAMETERS[name], "schema": {"type": "string"}}


def _response(endpoint: Endpoint, status: int) -> Schema:
    response: Schema = {"description": HTTPStatus(status).phrase}
    if status in endpoint.also_returns:
        response["content"] = _content(endpoint.also_returns[status])
    elif endpoint.returns is not None and status in (200, 201, 206):
        # A blob's response has no schema, or validators would apply it to a JSON file, and to any range of one.
        response["content"] = {"*/*": {}} if endpoint.returns is bytes else _content(endpoint.returns)
    return response


def _content(shape: type) -> Schema:
    return _BINARY if shape is bytes else {"application/json": {"schema": _reference(shape)}}


def _reference(shape: type) -> Schema:
    return {"$ref": _REFERENCE.format(name=shape.__name__)}
