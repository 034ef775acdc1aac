"""Requests a second on the embedded backend, beside etcd's JSON gateway: 1 KB values, writes synced, 32 connections."""

from __future__ import annotations

import base64
import itertools
import json
import subprocess
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import httpx

from benchmarks.common import STORE, VALUE, Figure, Size, medians, tool
from benchmarks.servers import etcd_server, our_server

N = "NNNNNNNN"
KEYS = 10_000

_NEW = 1_000_000
_starts = itertools.count(_NEW, _NEW)


def measure(folder: Path, size: Size) -> Iterator[Figure]:
    def put(key: str) -> dict[str, str]:
        return {"key": key, "value": base64.b64encode(json.dumps(VALUE).encode()).decode()}

    def bulk(pattern: str) -> dict[str, object]:
        return {"items": [{"id": pattern.format(n), "value": VALUE} for n in range(100)]}

    transaction = {"success": [{"requestPut": put(f"{N}{n:04}")} for n in range(100)]}
    save, etcd_put = ("PUT", f"{STORE}/state/k{N}", {"value": VALUE}), ("POST", "/v3/kv/put", put(N))
    bulk_save, etcd_bulk = f"{STORE}/bulk/save", ("POST", "/v3/kv/txn", transaction)
    cases = [
        ("get", ("GET", f"{STORE}/state/k{N}", None), ("POST", "/v3/kv/range", {"key": N}), KEYS, 1),
        ("save, over 10,000 keys", save, etcd_put, KEYS, 1),
        ("save, new keys", save, etcd_put, _NEW, 1),
        ("bulk saves of 100, one partition", ("POST", bulk_save, bulk(f"b::{N}::{{}}")), etcd_bulk, _NEW, 100),
        ("bulk saves of 100, 100 partitions", ("POST", bulk_save, bulk(f"c{N}-{{}}")), etcd_bulk, _NEW, 100),
    ]
    load = partial(_load, folder, size.pick(2, 1))
    with our_server(folder) as one, our_server(folder / "two", "--processes=2") as two, etcd_server(folder) as etcd:
        for server in (one, two):
            with server.client() as client:
                client.store().save_many({f"k{n:08}": VALUE for n in range(KEYS)})
        with httpx.Client() as http:
            for start in range(0, KEYS, 100):
                puts = [{"requestPut": put(f"{n:08}")} for n in range(start, start + 100)]
                http.post(f"{etcd}/v3/kv/txn", json={"success": puts}).raise_for_status()
        for what, ours, theirs, cycle, keys_each in cases:
            contenders = [partial(load, server.url, *ours, cycle, server.token()) for server in (two, one)]
            contenders += [partial(load, etcd, *theirs, cycle, "")]
            by_two, by_one, by_etcd = (rate * keys_each for rate in medians(size.pick(7, 1), contenders))
            yield Figure(f"{what}, two processes / etcd", by_two, "keys/s", by_etcd)
            yield Figure("the same, one process", by_one, "keys/s", by_etcd)


def _load(folder: Path, seconds: int, url: str, method: str, path: str, body: object, cycle: int, token: str) -> float:
    (folder / "body").write_text("" if body is None else json.dumps(body))
    first = next(_starts) if cycle == _NEW else 0
    command = [
        tool("wrk"),
        "-t1",
        "-c32",
        f"-d{seconds}s",
        "--timeout=30s",
        "-s",
        Path(__file__).with_name("load.lua"),
        url,
    ]
    command += ["--", method, path, folder / "body", str(first), str(cycle), token]
    report = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    requests, microseconds, errors = map(int, report.rpartition("result")[2].split())
    assert errors == 0, report
    return requests / microseconds * 1e6
