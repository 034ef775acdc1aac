"""The real Functions worker in a process of its own. in_worker.py describes the messages that reach it."""

from __future__ import annotations

import json
import os
import socket
import struct
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from rehearsal.processes import Listener, dependent

_LENGTHS = struct.Struct(">II")


class Worker:
    """One connection to a worker, for one thread at a time. The front makes connections of its own."""

    def __init__(self, process: Listener, connection: socket.socket) -> None:
        self.process = process
        self._connection = connection
        index, _ = self.ask({})
        self.functions: dict[str, dict[str, Any]] = index["functions"]
        """The trigger binding of each function in function_app.py, by the function's name."""
        self.modules: list[str] = index["modules"]
        self.python: str = index["python"]

    def bound_to(self, trigger: str) -> dict[str, dict[str, Any]]:
        return {name: binding for name, binding in self.functions.items() if binding["type"] == trigger}

    def trigger(self, function: str, payload: object) -> dict[str, Any]:
        """Invokes a function that takes JSON. The answer is empty, or has the exception's message as `failed`."""
        return self.ask({"function": function}, json.dumps(payload).encode())[0]

    def ask(self, head: Mapping[str, Any], body: bytes = b"") -> tuple[dict[str, Any], bytes]:
        encoded = json.dumps(head).encode()
        self._connection.sendall(_LENGTHS.pack(len(encoded), len(body)) + encoded + body)
        with self._connection.makefile("rb") as answer:
            if not (lengths := answer.read(_LENGTHS.size)):
                raise ConnectionError(f"The worker gave no answer:\n{self.process.log.read_text()}")
            head_length, body_length = _LENGTHS.unpack(lengths)
            return json.loads(answer.read(head_length)), answer.read(body_length)


@contextmanager
def running_worker(
    python: Path, published: Path, log: Path, settings: Mapping[str, str], log_level: str = "WARNING"
) -> Iterator[Worker]:
    """The worker gets `settings` and nothing of this process's environment, which may name real accounts."""
    command: list[str | Path] = [python, "-I", Path(__file__).with_name("in_worker.py"), log_level]
    environment = {"PATH": os.defpath, "TMPDIR": str(log.parent), **settings}
    with (
        dependent(command, log, cwd=published, env=environment) as process,
        socket.create_connection(("127.0.0.1", urlsplit(process.url).port)) as connection,
    ):
        yield Worker(process, connection)
