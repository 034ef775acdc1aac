"""A Cosmos gateway on loopback, with what the emulator lacks.

It has physical partitions that split, query plans, short pages, request charges, throttling and sub-statuses. It knows
only the SQL that the adapter sends. The protocol follows the SDKs' source; no real account has been compared with it.
"""

import base64
import hashlib
import itertools
import json
import re
import secrets
from dataclasses import dataclass, field
from email.utils import formatdate
from types import SimpleNamespace

import pytest
from aiohttp import web

from state.ports import Clock
from tests.support.emulators import cosmos_string
from tests.support.loopback import serving

WRITE_UNITS = 5.5
_QUERY = re.compile(r"SELECT (?:TOP (\d+) )?(.*?) FROM c WHERE (.*?)(?: ORDER BY c\.(\w+)( DESC)?)?")
_SQL_AS_PYTHON = [
    (r"\{documentdb-formattableorderbyquery-filter\}|\btrue\b", "True"),
    (r"IS_DEFINED\(c\.(\w+)\)", r"('\1' in c)"),
    (r"c\.(\w+)", r"c.get('\1', float('nan'))"),  # no comparison holds for a field that is not there
    (r"@\w+", r"given['\g<0>']"),
    (r"\b(AND|OR|NOT|IN)\b", lambda word: word[0].lower()),
    (r" = ", " == "),
]


@dataclass
class Container:
    definition: dict
    ranges: list
    items: dict = field(default_factory=dict)
    """By partition key and id."""
    full_partitions: set = field(default_factory=set)
    """They take nothing but deletes, which is the least that Cosmos may allow."""
    ranges_version: int = 1

    def split(self, index=0):
        parent = self.ranges[index]
        low, high = parent["minInclusive"], parent["maxExclusive"]
        middle = f"{(int(low or '00', 16) + min(int(high, 16), 0x40)) // 2:02X}"
        self.ranges[index : index + 1] = [
            _range(f"{self.ranges_version}{half}", *bounds, parents=[*parent["parents"], parent["id"]])
            for half, bounds in enumerate([(low, middle), (middle, high)])
        ]
        self.ranges_version += 1

    def within(self, low, high):
        return [item for (partition, _), item in self.items.items() if low <= effective_key(partition) < high]


def effective_key(partition):
    return f"{hashlib.sha256(partition.encode()).digest()[0] % 0x40:02X}01"


def _range(name, low, high, parents=()):
    return {"id": name, "minInclusive": low, "maxExclusive": high, "parents": list(parents)}


def refusal(status, sub_status=0, **headers):
    return web.json_response({"message": "no"}, status=status, headers={"x-ms-substatus": str(sub_status), **headers})


class Gateway:
    def __init__(self):
        self.clock = Clock()
        self.consistency = "Strong"
        self.containers = {}
        self.partitions_at_first = 1
        self.page_size = 10**9
        self.intercept = lambda kind: None
        """Called before each read, query and batch. It may return the response."""
        self.log = []
        self.items_read = 0
        self._etags = itertools.count()

    @property
    def settings(self):
        return {"TASKSTATE_COSMOS": cosmos_string(self.url)}

    def create(self, definition):
        edges = [f"{0x40 * n // self.partitions_at_first:02X}" for n in range(1, self.partitions_at_first)]
        ranges = [_range(str(n), *bounds) for n, bounds in enumerate(itertools.pairwise(["", *edges, "FF"]))]
        rid = base64.b64encode(secrets.token_bytes(8), b"+-").decode()
        self.containers[definition["id"]] = Container(definition | {"_rid": rid}, ranges)
        return self.containers[definition["id"]]

    def store(self, container, item):
        partition = item[container.definition["partitionKey"]["paths"][0][1:]]
        stored = item | {"_etag": f'"{next(self._etags)}"', "_ts": self.clock.now() // 1000}
        container.items[partition, item["id"]] = stored
        return stored

    async def handle(self, request):
        response = self._route(request, json.loads(await request.content.read() or "null"))
        response.headers["Date"] = formatdate(self.clock.now() / 1000, usegmt=True)
        return response

    def _route(self, request, body):
        path = request.path.strip("/").split("/")
        if path == [""]:
            here = [{"name": "here", "databaseAccountEndpoint": f"{self.url}/"}]
            consistency = {"userConsistencyPolicy": {"defaultConsistencyLevel": self.consistency}}
            return web.json_response({"id": "a", "writableLocations": here, "readableLocations": here} | consistency)
        if len(path) < 4:
            return web.json_response(self.create(body).definition if path[-1] == "colls" else body, status=201)
        if (container := self.containers.get(path[3])) is None:
            return refusal(404, 1003)
        if len(path) == 4:
            return web.json_response(container.definition)
        if path[4] == "pkranges":
            etag = {"etag": f'"{container.ranges_version}"'}
            if request.headers.get("if-none-match") == etag["etag"]:
                return web.Response(status=304, headers=etag)
            return web.json_response({"PartitionKeyRanges": container.ranges}, headers=etag)

        headers = request.headers
        kinds = {"x-ms-cosmos-is-batch-request": "batch", "x-ms-cosmos-is-query-plan-request": "plan"}
        kinds["x-ms-documentdb-isquery"] = "query"
        kind = next((kind for header, kind in kinds.items() if header in headers), "item")
        if (response := self.intercept(kind)) is None:
            (partition,) = json.loads(headers.get("x-ms-documentdb-partitionkey", "[null]"))
            call = SimpleNamespace(method=request.method, id=path[-1], headers=headers, body=body, partition=partition)
            response = getattr(self, f"_{kind}")(container, call)
        units = float(response.headers.get("x-ms-request-charge", 0))
        self.log.append(SimpleNamespace(kind=kind, status=response.status, units=units, at=self.clock.now()))
        return response

    def _item(self, container, call):
        if call.method == "GET":
            found = container.items.get((call.partition, call.id))
            return _charged(found, 1) if found else refusal(404)
        operation = {"POST": "Create", "PUT": "Replace", "DELETE": "Delete"}[call.method]
        write = {"operationType": operation, "id": call.id, "resourceBody": call.body}
        (result,) = self._apply(container, call.partition, [write | {"ifMatch": call.headers.get("if-match")}])
        if result["statusCode"] >= 400:
            return refusal(result["statusCode"], result["subStatusCode"])
        return _charged(result["resourceBody"], WRITE_UNITS)

    def _batch(self, container, call):
        results = self._apply(container, call.partition, call.body)
        applied = results[0]["statusCode"] < 400
        return _charged(results, WRITE_UNITS * len(results) if applied else 1, status=200 if applied else 207)

    def _apply(self, container, partition, writes):
        keys = [(partition, (write.get("resourceBody") or write)["id"]) for write in writes]
        for failed, (write, key) in enumerate(zip(writes, keys, strict=True)):
            if failure := self._failure(write, partition in container.full_partitions, container.items.get(key)):
                result = dict(zip(("statusCode", "subStatusCode"), failure, strict=True))
                return [result if index == failed else {"statusCode": 424} for index in range(len(writes))]
        stored = [
            container.items.pop(key)
            if write["operationType"] == "Delete"
            else self.store(container, write["resourceBody"])
            for write, key in zip(writes, keys, strict=True)
        ]
        return [{"statusCode": 200, "eTag": item["_etag"], "resourceBody": item} for item in stored]

    def _failure(self, write, is_full, found):
        if write["operationType"] != "Delete" and is_full:
            return 403, 1014
        if write["operationType"] == "Create":
            return found and (409, 0)
        if not found:
            return 404, 0
        return write.get("ifMatch") not in (None, found["_etag"]) and (412, 0)

    def _plan(self, _container, call):
        top, _, condition, order_by, descending = _QUERY.fullmatch(call.body["query"]).groups()
        rewritten = (
            f'SELECT TOP {top} c._rid, [{{"item": c.{order_by}}}] AS orderByItems, c AS payload FROM c WHERE '
            f"{condition} AND ({{documentdb-formattableorderbyquery-filter}}) ORDER BY c.{order_by}{descending or ''}"
        )
        order = ["Descending" if descending else "Ascending"]
        info = {"distinctType": "None", "top": int(top), "orderBy": order, "rewrittenQuery": rewritten}
        everything = {"min": "", "max": "FF", "isMinInclusive": True, "isMaxInclusive": False}
        return web.json_response({"queryInfo": info, "queryRanges": [everything]})

    def _query(self, container, call):
        top, fields, condition, order_by, descending = _QUERY.fullmatch(call.body["query"]).groups()
        if call.partition is not None:
            items = [item for (partition, _), item in container.items.items() if partition == call.partition]
        elif range_id := call.headers.get("x-ms-documentdb-partitionkeyrangeid"):
            found = next((found for found in container.ranges if found["id"] == range_id), None)
            if found is None:
                return refusal(410, 1002)
            items = container.within(found["minInclusive"], found["maxExclusive"])
        elif top or order_by:  # the client must get a plan, and ask each physical partition itself
            return refusal(400, 1004)
        else:
            items = container.within("", "FF")

        for sql, python in _SQL_AS_PYTHON:
            condition = re.sub(sql, python, condition)
        given = {parameter["name"]: parameter["value"] for parameter in call.body["parameters"]}
        items = list(filter(eval(f"lambda c: {condition}", {"given": given}), items))

        # A continuation names a place in the order, so it still holds in the halves of a partition that has split.
        def place(item):
            return [item[order_by or "id"], item["id"]]

        past, left = json.loads(call.headers.get("x-ms-continuation") or f"[null, {top or 10**9}]")
        items.sort(key=place, reverse=bool(descending))
        items = [item for item in items if not past or (place(item) < past if descending else place(item) > past)][
            :left
        ]
        page = items[: min(self.page_size, int(call.headers["x-ms-max-item-count"]))]
        self.items_read += len(page)
        response = _charged({"Documents": [_selected(item, fields, order_by) for item in page]}, 2.8 + len(page) / 30)
        if len(page) < len(items):
            response.headers["x-ms-continuation"] = json.dumps([place(page[-1]), left - len(page)])
        return response


def _selected(item, fields, order_by):
    if "orderByItems" in fields:
        return {"_rid": item["id"], "orderByItems": [{"item": item[order_by]}], "payload": item}
    return item if fields == "*" else {name: item[name] for name in re.findall(r"c\.(\w+)", fields) if name in item}


def _charged(body, units, status=200):
    return web.json_response(body, status=status, headers={"x-ms-request-charge": str(units)})


@pytest.fixture
async def gateway():
    gateway = Gateway()
    async with serving(gateway.handle) as gateway.url:
        yield gateway
