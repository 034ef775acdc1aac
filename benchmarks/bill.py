"""CPU for each request in the real Functions worker, beside a bare function that makes the same one Cosmos call.

Both run against the emulator, with no telemetry exporter. The .NET host and its gRPC are not in either figure.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.common import ROOT, VALUE, Figure, Size, medians
from tests.functions.worker import install_worker, running_worker
from tests.support import emulators
from tests.support.app import SIGNING_KEY, STATE

_BARE_APP = """
import json, os
import azure.functions as func
from azure.cosmos.aio import CosmosClient

app = func.FunctionApp()
client = CosmosClient.from_connection_string(os.environ["TASKSTATE_COSMOS"], enable_endpoint_discovery=False)
container = client.get_database_client("taskstate").get_container_client("defaultstatestore")
condition = {}

@app.route(route="v1/{*path}")
async def api(req: func.HttpRequest) -> func.HttpResponse:
    if req.method == "GET":
        return func.HttpResponse(json.dumps(await container.read_item("bare", "bare")))
    item = {"id": "bare", "pk": "bare", **req.get_json()}
    write = ("replace", ("bare", item), dict(condition)) if condition else ("create", (item,))
    (result,) = await container.execute_item_batch([write], partition_key="bare")
    condition["if_match_etag"] = result["eTag"]
    return func.HttpResponse(json.dumps({"etag": result["eTag"]}))
"""


def measure(folder: Path, size: Size) -> Iterator[Figure]:
    python = install_worker()
    (folder / "function_app.py").write_text(_BARE_APP)
    with emulators.running(folder) as storage:
        settings = storage.settings | {"TASKSTATE_SIGNING_KEYS": SIGNING_KEY}
        with (
            running_worker(python, ROOT, folder / "ours.log", settings, "ERROR") as ours,
            running_worker(python, folder, folder / "bare.log", settings, "ERROR") as bare,
        ):
            for what, method in (("save", "PUT"), ("get", "GET")):
                for worker in (ours, bare):
                    _cpu_milliseconds(worker, method, 5)  # the first requests import and connect
                count = size.pick(40, 10)
                cpu = medians(
                    size.pick(31, 1), [partial(_cpu_milliseconds, worker, method, count) for worker in (ours, bare)]
                )
                yield Figure(f"a {what}'s CPU in the Functions worker / a bare function's", cpu[0], "ms", cpu[1])


def _cpu_milliseconds(worker: Any, method: str, requests: int) -> float:
    def nanoseconds() -> int:
        threads = Path(f"/proc/{worker.process.pid}/task").iterdir()
        return sum(int((thread / "schedstat").read_text().split()[0]) for thread in threads)

    before = nanoseconds()
    for _ in range(requests):
        worker.api.request(method, f"{STATE}/a", json={"value": VALUE} if method == "PUT" else None).raise_for_status()
    return (nanoseconds() - before) / requests / 1e6
