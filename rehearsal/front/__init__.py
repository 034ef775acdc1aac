"""The Kestrel front, whose C# is beside this file.

It stands in for the Functions host, on the host's own web server and JSON library. Like the host, it decodes a path,
drops a chunked body, parses a JSON body into a tree, answers an empty 500 past its body limit, and never tells the
worker that a caller has left. Unlike the host, it does not read host.json, has no keys, timeouts or telemetry, and
reaches the worker over plain sockets.

It also stands in for the platform, and lets in as many requests at once as an instance has slots. The others queue,
where Azure would add an instance. There is no TLS, no cold start, and no limit on memory or CPU.
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import urllib3

from rehearsal.installing import front_command
from rehearsal.processes import Listener, dependent
from rehearsal.worker import Worker
from state.deploy.sizing import Sizing


class Front:
    def __init__(self, process: Listener) -> None:
        self.process = process
        self.url = process.url

    def busy_slots(self) -> int:
        return self._count("busySlots")

    def parsed_bodies(self) -> int:
        """How many bodies have set off the host's JSON parse."""
        return self._count("parsedBodies")

    def _count(self, name: str) -> int:
        with urllib3.PoolManager() as http:
            return int(http.request("GET", f"{self.url}/rehearsal/counts").json()[name])


@contextmanager
def running_front(
    worker: Worker, sizing: Sizing, log: Path, *, port: int = 0, raw_path: bool = False
) -> Iterator[Front]:
    options = {
        "port": port,
        "workerPort": urlsplit(worker.process.url).port,
        "routes": {name: binding["route"] for name, binding in worker.bound_to("httpTrigger").items()},
        "slots": sizing.concurrency,
        "bodyLimit": int(sizing.settings["FUNCTIONS_REQUEST_BODY_SIZE_LIMIT"]),
        "rawPath": raw_path,
    }
    # An instance has one core at most, and .NET sizes its heaps and its thread pool by the count.
    environment = {"DOTNET_PROCESSOR_COUNT": "1", "DOTNET_EnableDiagnostics": "0", "TMPDIR": str(log.parent)}
    with dependent([*front_command(), json.dumps(options)], log, env=environment) as process:
        yield Front(process)
