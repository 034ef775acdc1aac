"""Plays the host's gRPC channel to the real Python worker. Usage: python in_worker.py LOG_LEVEL

It runs under the worker's own Python, in the published folder, and imports nothing of the rehearsal. The worker takes
the host's protobuf classes as an argument, so plain objects with the same fields will do.

Each connection carries one invocation at a time. A message, either way, is the lengths of its head and its body as two
big-endian 32-bit numbers, then the head as JSON, and then the body. worker.py and front/Worker.cs are the other end.
"""

from __future__ import annotations

import asyncio
import json
import logging
import os
import struct
import sys
import threading
from contextlib import closing, suppress
from types import SimpleNamespace
from typing import Any

import azure_functions_runtime as worker  # type: ignore[import-not-found]

LENGTHS = struct.Struct(">II")

Head = dict[str, Any]


class Message(SimpleNamespace):
    Failure, Success, exception = 0, 1, None
    out, inout, undefined = 1, 2, 0

    def WhichOneof(self, _group: str) -> str | None:
        return next(iter(vars(self)), None)


class Protos:
    def __getattr__(self, _name: str) -> type[Message]:
        return Message


class Channel:
    def __init__(self, functions: list[Message]) -> None:
        self._functions = {function.name: function for function in functions}

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                await self._answer_one(reader, writer)

    async def _answer_one(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        head_length, body_length = LENGTHS.unpack(await reader.readexactly(LENGTHS.size))
        head, body = json.loads(await reader.readexactly(head_length)), await reader.readexactly(body_length)
        answer, body = await self._invoke(head, body) if "function" in head else (self._index(), b"")
        encoded = json.dumps(answer).encode()
        writer.writelines([LENGTHS.pack(len(encoded), len(body)) + encoded, *filter(None, [body])])
        await writer.drain()

    def _index(self) -> Head:
        bindings = {name: _trigger(function) | _retries(function) for name, function in self._functions.items()}
        return {"functions": bindings, "modules": list(sys.modules), "python": "{}.{}".format(*sys.version_info)}

    async def _invoke(self, head: Head, body: bytes) -> tuple[Head, bytes]:
        function = self._functions[head["function"]]
        if "http" in head:
            data = Message(http=Message(**head["http"], body=Message(bytes=body)))
        else:
            data = Message(**{head.get("type", "json"): body.decode()})
        response = await send(
            "invocation_request",
            invocation_id="1",
            function_id=function.function_id,
            input_data=[Message(data=data, name=_trigger(function)["name"])],
            trigger_metadata={name: Message(string=text) for name, text in head.get("metadata", {}).items()},
            trace_context=Message(trace_parent="", trace_state="", attributes={}),
            retry_context=Message(retry_count=0, max_retry_count=0),
        )
        if response.result.status != Message.Success:
            return {"failed": response.result.exception.message}, b""
        if response.return_value is None:
            return {}, b""
        http = response.return_value.http
        return {"status": int(http.status_code), "headers": http.headers}, http.body.bytes


def _trigger(function: Message) -> Head:
    return dict(json.loads(function.raw_bindings[0]))


def _retries(function: Message) -> Head:
    """The pause before each retry, in seconds."""
    if (policy := function.retry_options) is None:
        return {"retryPauses": []}
    first, longest = policy.minimum_interval.total_seconds(), policy.maximum_interval.total_seconds()
    return {"retryPauses": [min(first * 2**retry, longest) for retry in range(policy.max_retry_count)]}


async def send(kind: str, **fields: object) -> Any:
    envelope = SimpleNamespace(
        request=Message(**{kind: Message(**fields)}), properties={"protos": Protos(), "host": "127.0.0.1"}
    )
    return await getattr(worker, kind)(envelope)


def stay_on_loopback(event: str, arguments: tuple[Any, ...]) -> None:
    """An audit hook. A later version of an Azure library might call Microsoft, and the rehearsal must not."""
    if event == "socket.getaddrinfo" and arguments[0] != "127.0.0.1":
        raise PermissionError(f"The rehearsal stays on loopback, and does not look up {arguments[0]}.")
    if event == "socket.connect" and arguments[1][0] != "127.0.0.1":
        raise PermissionError(f"The rehearsal stays on loopback, and does not connect to {arguments[1]}.")


def end_with_input() -> None:
    sys.stdin.read()
    os._exit(0)


async def main() -> None:
    threading.Thread(target=end_with_input, daemon=True).start()
    sys.addaudithook(stay_on_loopback)
    logging.basicConfig(level=sys.argv[1])
    sys.path.insert(0, os.getcwd())
    worker.start_threadpool_executor()
    started = await send("worker_init_request", capabilities={}, function_app_directory=os.getcwd())
    if started.result.status != Message.Success:
        sys.exit(f"The worker did not start: {started.result.exception}")
    channel = Channel((await send("functions_metadata_request")).function_metadata_results)
    server = await asyncio.start_server(channel.serve, "127.0.0.1", 0)
    print(f"listening on tcp://127.0.0.1:{server.sockets[0].getsockname()[1]}", flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main())
