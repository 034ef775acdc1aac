"""Each program runs in a process of its own, since a tracer provider can be set only once."""

import json
import subprocess
import sys

from tests.support.processes import environment

PROGRAM = """
import asyncio, json
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from taskstate import AsyncStateClient, StateClient
from tests.client.tap import Tap

provider, exporter, tap = TracerProvider(), InMemorySpanExporter(), Tap()
provider.add_span_processor(SimpleSpanProcessor(exporter))
trace.set_tracer_provider(provider)

async def read():
    async with AsyncStateClient() as client:
        await client.store().find("a secret id")

with trace.get_tracer("caller").start_as_current_span("work") as work, tap.on(StateClient()) as client:
    client.store().save("a secret id", 1)
    client.store().upload("file", bytes(9 << 20))
    asyncio.run(read())
print(json.dumps({
    "work": work.get_span_context().span_id,
    "spans": [[s.name, s.context.span_id, s.parent.span_id, s.to_json()] for s in exporter.get_finished_spans()[:-1]],
    "sent": [request.headers["traceparent"] for request in tap.requests],
}))
"""


def run(program, server, token):
    settings = environment(TASKSTATE_URL=server.url, TASKSTATE_TOKEN=token)
    return subprocess.run([sys.executable, "-c", program], env=settings, stdout=subprocess.PIPE, check=True).stdout


def test_each_request_is_a_span_in_the_callers_trace_with_no_id_and_no_secret(server, token):
    seen = json.loads(run(PROGRAM, server, token))
    names, ids, parents, texts = zip(*seen["spans"], strict=True)
    assert (names[0], names[-1]) == tuple(f"taskstate {verb} /stores/{{store}}/state/{{id}}" for verb in ("PUT", "GET"))
    assert "taskstate PUT (signed URL)" in names and set(parents) == {seen["work"]}
    assert {int(header.split("-")[2], 16) for header in seen["sent"]} == set(ids[:-1])
    assert not any(secret in text for text in texts for secret in (token, "sig=", "secret"))


def test_the_client_works_without_opentelemetry(server, token):
    program = (
        "import sys; sys.modules['opentelemetry'] = None; import taskstate; print(taskstate.StateClient().stores())"
    )
    assert b"DefaultStateStore" in run(program, server, token)
