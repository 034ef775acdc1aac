"""Expands a compiled template into the resources that it would deploy.

Bicep checks names and types but evaluates nothing, and Resource Manager cannot run here. This knows just the
functions that our templates compile to, and raises on any other.
"""

from __future__ import annotations

import re
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

_TOKEN = re.compile(r"'(?:[^']|'')*'|[\w]+|\S")

Resources = dict[str, dict[str, Any]]
"""By id, which here is just `type/name`."""


def deploy(template: dict, parameters: dict, resources: Resources) -> dict[str, Any]:
    """Adds the template's resources in the order of their dependencies, and returns its outputs."""
    assert parameters.keys() <= template["parameters"].keys(), parameters.keys() - template["parameters"].keys()
    values = {
        name: parameters.get(name) if declared.get("nullable") else parameters[name]
        for name, declared in template["parameters"].items()
    }
    scope = _Scope(template, values, resources)
    for symbol in template["resources"]:
        scope.deploy(symbol)
    return scope.expand(template.get("outputs", {}))


def endpoint(resource_id: str) -> str:
    return f"https://{resource_id.replace('/', '.').lower()}.invalid/"


def _with_what_azure_adds(resource_id: str, body: dict) -> dict:
    url = endpoint(resource_id)
    added = {
        "Microsoft.DocumentDB/databaseAccounts": {"documentEndpoint": url, "provisioningState": "Succeeded"},
        "Microsoft.Storage/storageAccounts": {"primaryEndpoints": {"blob": url}},
        "Microsoft.EventGrid/topics": {"endpoint": url},
        "Microsoft.Insights/components": {"ConnectionString": f"IngestionEndpoint={url}"},
        "Microsoft.Web/sites": {"defaultHostName": "app.invalid"},
    }.get(body["type"], {})
    identity = {"identity": body["identity"] | {"principalId": resource_id}} if "identity" in body else {}
    return body | identity | {"properties": body["properties"] | added}


@dataclass(frozen=True)
class _Scope:
    template: dict
    parameters: dict
    resources: Resources
    deployed: dict[str, dict] = field(default_factory=dict)
    index: int | None = None
    bound: dict[str, Any] = field(default_factory=dict)

    def deploy(self, symbol: str) -> None:
        if symbol in self.deployed:
            return
        declared = self.template["resources"][symbol]
        self.deployed[symbol] = {}
        if "copy" in declared:
            for index in range(self.expand(declared["copy"]["count"])):
                self.deployed[f"{symbol}[{index}]"] = replace(self, index=index)._deploy_one(declared)
        else:
            self.deployed[symbol] = self._deploy_one(declared)

    def _deploy_one(self, declared: dict) -> dict:
        if not self.expand(declared.get("condition", True)):
            return {}
        for dependency in self.expand(declared.get("dependsOn", [])):
            self.deploy(dependency.partition("[")[0])
        if declared["type"] == "Microsoft.Resources/deployments":
            given = self.expand(declared["properties"]["parameters"])
            values = {name: parameter["value"] for name, parameter in given.items()}
            return {"properties": {"outputs": deploy(declared["properties"]["template"], values, self.resources)}}
        body = self.expand({key: value for key, value in declared.items() if key not in ("copy", "dependsOn")})
        resource_id = f"{body['type']}/{body['name']}"
        if body.get("existing"):
            return self.resources.get(resource_id, {})
        self.resources[resource_id] = _with_what_azure_adds(resource_id, body)
        return self.resources[resource_id]

    def expand(self, node: Any) -> Any:
        if isinstance(node, list):
            return [self.expand(item) for item in node]
        if isinstance(node, dict):
            plain = {self.expand(key): self.expand(value) for key, value in node.items() if key != "copy"}
            return plain | {loop["name"]: list(self._loop(loop)) for loop in node.get("copy", [])}
        if isinstance(node, str) and node.startswith("["):
            return _parse(_TOKEN.findall(node[1:-1]))(self)
        return node

    def _loop(self, loop: dict) -> Iterator[Any]:
        for index in range(self.expand(loop["count"])):
            yield replace(self, index=index).expand(loop["input"])

    def call(self, name: str, arguments: list[_Expression]) -> Any:
        if name == "if":
            return arguments[1 if arguments[0](self) else 2](self)
        if name == "lambda":
            names = [argument(self) for argument in arguments[:-1]]
            return lambda *values: arguments[-1](replace(self, bound=dict(zip(names, values, strict=True))))
        values = [argument(self) for argument in arguments]
        if name.startswith("__bicep."):
            function = self.template["functions"][0]["members"][name.removeprefix("__bicep.")]
            names = [parameter["name"] for parameter in function["parameters"]]
            return replace(self, parameters=dict(zip(names, values, strict=True))).expand(function["output"]["value"])
        return self._functions()[name](*values)

    def _functions(self) -> dict[str, Callable[..., Any]]:
        return {
            "copyIndex": lambda _loop=None: self.index,
            "createArray": lambda *items: list(items),
            "createObject": lambda *pairs: dict(zip(pairs[::2], pairs[1::2], strict=True)),
            "equals": lambda a, b: a == b,
            "format": str.format,
            "guid": lambda *parts: str(uuid.uuid5(uuid.NAMESPACE_URL, "|".join(parts))),
            "lambdaVariables": self.bound.__getitem__,
            "length": len,
            "list": self._list_app_settings,
            "not": lambda value: not value,
            "null": lambda: None,
            "parameters": self.parameters.__getitem__,
            "reduce": lambda items, first, function: reduce(function, items, first),
            "reference": self._reference,
            "resourceId": lambda *parts: "/".join(parts),
            "split": str.split,
            "startsWith": str.startswith,
            "subscription": lambda: {"tenantId": "the-tenant"},
            "subscriptionResourceId": lambda *parts: "/".join(parts),
            "true": lambda: True,
            "tryGet": dict.get,
            "union": lambda *objects: reduce(dict.__or__, objects),
            "variables": lambda name: self.expand(self.template["variables"][name]),
        }

    def _reference(self, symbol: str, _version: str = "", full: str = "") -> dict:
        return self.deployed[symbol] if full else self.deployed[symbol]["properties"]

    def _list_app_settings(self, path: str, _version: str) -> dict:
        app = self.resources[path.removesuffix("/config/appsettings")]["name"]
        return self.resources.get(f"Microsoft.Web/sites/config/{app}/appsettings", {"properties": {}})


_Expression = Callable[[_Scope], Any]


def _parse(tokens: list[str]) -> _Expression:
    """Takes one expression off the front of `tokens`."""
    token = tokens.pop(0)
    if token.startswith("'"):
        return _constant(token[1:-1].replace("''", "'"))
    if token.isdigit():
        return _constant(int(token))
    while (following := tokens.pop(0)) != "(":
        token += following
    arguments = []
    while tokens[0] != ")":
        arguments.append(_parse(tokens))
        if tokens[0] == ",":
            tokens.pop(0)
    tokens.pop(0)
    keys = []
    while tokens and tokens[0] in ".[":
        if tokens.pop(0) == ".":
            keys.append(_constant(tokens.pop(0)))
        else:
            keys.append(_parse(tokens))
            tokens.pop(0)
    return lambda scope: reduce(lambda value, key: value[key(scope)], keys, scope.call(token, arguments))


def _constant(value: Any) -> _Expression:
    return lambda _scope: value
