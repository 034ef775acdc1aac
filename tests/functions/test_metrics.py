"""The timer's instance may end right after an invocation. tests/rehearsal shows the flush with the real exporter."""

import threading
from types import SimpleNamespace
from unittest import mock

import pytest

from state import telemetry
from state.functions import Host


@pytest.fixture
def flush(monkeypatch):
    provider = SimpleNamespace(force_flush=mock.Mock())
    monkeypatch.setattr(telemetry.metrics, "get_meter_provider", lambda: provider)
    return provider.force_flush


def host_with(sweep):
    host = Host()
    host._services = SimpleNamespace(triggers=SimpleNamespace(sweep=sweep))
    return host


async def test_a_sweep_that_fails_still_flushes_its_metrics(flush):
    with pytest.raises(ConnectionError):
        await host_with(mock.AsyncMock(side_effect=ConnectionError)).sweep()
    flush.assert_called_once()


@pytest.mark.parametrize("fault", ["raises", "hangs"])
async def test_a_faulty_exporter_does_not_fail_the_sweep(flush, monkeypatch, caplog, fault):
    released = threading.Event()
    flush.side_effect = OSError if fault == "raises" else lambda _: released.wait()
    monkeypatch.setattr(telemetry, "_FLUSH_SECONDS", 0.05)
    try:
        await host_with(mock.AsyncMock()).sweep()
    finally:
        released.set()
    assert "metrics_not_flushed" in caplog.text
