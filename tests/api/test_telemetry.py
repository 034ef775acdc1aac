import json
import logging

import pytest
from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from tests.support.app import LARGE, SIGNING_KEY, STATE, TASK, ok, problem

TRACE_ID = "4bf92f3577b34da6a3ce929d0e0e4736"


@pytest.fixture(scope="session")
def providers():
    """They can be set only once in a process."""
    spans, reader, tracing = InMemorySpanExporter(), InMemoryMetricReader(), TracerProvider()
    tracing.add_span_processor(SimpleSpanProcessor(spans))
    trace.set_tracer_provider(tracing)
    metrics.set_meter_provider(MeterProvider([reader]))
    yield spans, reader
    tracing.shutdown()


def lines(caplog):
    return [json.loads(record.getMessage()) for record in caplog.records if record.name == "taskstate"]


async def test_a_request_has_one_id_in_its_response_its_log_line_and_a_span_of_the_callers_trace(
    providers, make_app, caplog
):
    caplog.set_level(logging.INFO, "taskstate")
    app = make_app()
    await app.api.save("a", 1)
    response = await app.api.get(f"{STATE}/a", headers={"traceparent": f"00-{TRACE_ID}-00f067aa0ba902b7-01"})
    line, span = lines(caplog)[-1], providers[0].get_finished_spans()[-1]
    assert line["requestId"] == span.attributes["taskstate.request_id"] == response.headers["x-request-id"]
    assert line["operation"] == span.name == "GET /api/v1/stores/{store}/state/{id}"
    assert (line["status"], f"{span.context.trace_id:032x}") == (200, TRACE_ID)
    charge = 1.0 if app.emulators else 0.0  # the emulator charges 1 for every call
    assert line["requestUnits"] == float(response.headers.get("x-request-charge", 0)) == charge


async def test_under_the_functions_hosts_server_span_a_request_is_not_counted_again(providers, make_app):
    api = make_app().api
    await api.get("/health")
    assert providers[0].get_finished_spans()[-1].kind == trace.SpanKind.SERVER
    with trace.get_tracer("host").start_as_current_span("host", kind=trace.SpanKind.SERVER):
        await api.get("/health")
        assert providers[0].get_finished_spans()[-1].kind == trace.SpanKind.INTERNAL


async def test_of_a_trace_that_is_not_sampled_only_refusals_are_logged(providers, make_app, caplog):
    caplog.set_level(logging.INFO, "taskstate")
    api = make_app().caller(headers={"traceparent": f"00-{TRACE_ID}-00f067aa0ba902b7-00"})
    await api.save("a", 1)
    await api.delete(f"{STATE}/a", headers={"if-match": "stale"})
    assert [line["status"] for line in lines(caplog) if line["event"] == "request"] == [412]


async def test_cleanup_lag_and_sweep_backlog_are_measured(providers, app, api):
    await api.save_blob("a", scope=TASK, ttl=10)
    await api.report("succeeded", 60, task="other")
    await app.sweep(after=4321)
    (resource,) = providers[1].get_metrics_data().resource_metrics
    points = {metric.name: metric.data.data_points for scope in resource.scope_metrics for metric in scope.metrics}
    assert points["taskstate.cleanup.lag"][0].max >= 4261
    backlog = {point.attributes["source"]: point.value for point in points["taskstate.sweep.backlog"]}
    assert (backlog["DefaultStateStore"], backlog["(tasks)"]) == (4311, 4261)


async def test_no_secret_reaches_a_log_and_no_text_forges_a_line(app, api, caplog):
    caplog.set_level(logging.DEBUG)
    caplog.set_level(logging.WARNING, "httpx")  # the test's own client
    caplog.set_level(logging.WARNING, "httpcore")
    ticket = await api.begin("a")
    await app.send(ticket, b"x")
    ok(await api.complete("a", ticket))
    await app.anonymous.get(ok(await api.get(f"{STATE}/a/blob-url"))["url"])
    await api.post("/tokens")
    await app.orchestrate("task::a", status='x"}\n{"event": "forged')
    await app.sweep()
    assert not any(secret in caplog.text for secret in ("sig=", "eyJ", SIGNING_KEY, "AccountKey"))
    events = [line["event"] for line in lines(caplog)]
    assert "task_document_refused" in events and "forged" not in events


async def test_a_bug_is_a_500_that_points_to_the_log_and_tells_nothing(app, api, caplog):
    async def crash(*_, **__):
        raise RuntimeError("an inner detail")

    (await app.store()).records.table.read = crash
    response = await api.get(f"{STATE}/a")
    assert problem(response) == (500, "internal_error") and "inner detail" not in response.text
    assert response.headers["x-request-id"] in response.text and "inner detail" in caplog.text


async def test_a_bug_logs_no_value(app, api, caplog):
    async def crash(*_, **__):
        raise RuntimeError("an inner detail")

    (await app.store()).blobs.put_all = crash
    response = await api.put(f"{STATE}/a", json={"value": "a password" + LARGE, "sensitive": True})
    assert problem(response) == (500, "internal_error")
    assert "inner detail" in caplog.text and "password" not in caplog.text
