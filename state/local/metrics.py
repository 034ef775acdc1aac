"""Sends the metrics of `taskstate serve` to the collector that OpenTelemetry's standard settings name."""

from __future__ import annotations

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager

from opentelemetry import metrics

_ENDPOINTS = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_METRICS_ENDPOINT")
_LAST_EXPORT_MS = 2000


@contextmanager
def exporting_metrics() -> Iterator[None]:
    if not any(map(os.environ.get, _ENDPOINTS)):
        yield
        return
    from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
    from opentelemetry.sdk.resources import Resource

    # Each process counts by itself, so it needs an id of its own.
    names = {"service.name": os.environ.get("OTEL_SERVICE_NAME", "taskstate"), "service.instance.id": str(uuid.uuid4())}
    provider = MeterProvider([PeriodicExportingMetricReader(OTLPMetricExporter())], Resource.create(names))
    metrics.set_meter_provider(provider)
    try:
        yield
    finally:
        provider.shutdown(_LAST_EXPORT_MS)
