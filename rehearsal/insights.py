"""A stand-in for Application Insights, which writes what the real exporter sends into a file, one item a line."""

from __future__ import annotations

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

_KEY = "00000000-0000-4000-8000-000000000000"
_NO_OTHER_ENDPOINT = {
    "APPLICATIONINSIGHTS_STATSBEAT_DISABLED_ALL": "true",
    "APPLICATIONINSIGHTS_SDKSTATS_DISABLED": "true",
    "APPLICATIONINSIGHTS_CONTROLPLANE_DISABLED": "true",
    "OTEL_EXPERIMENTAL_RESOURCE_DETECTORS": "azure_functions",
}
"""Without these, the exporter also reports on itself to Microsoft, fetches settings, and asks about the machine."""


@contextmanager
def collecting(file: Path) -> Iterator[dict[str, str]]:
    """Gives the app settings that turn the worker's exporter on, and point it here."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            # The other path is that of live metrics, which send nothing more until someone is said to be watching.
            items = json.loads(body) if self.path.endswith("/track") else []
            with file.open("a") as lines:
                lines.writelines(f"{json.dumps(item)}\n" for item in items)
            self.send_response(200)
            self.send_header("content-type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps({"itemsReceived": len(items), "itemsAccepted": len(items)}).encode())

        def log_message(self, format: str, *args: object) -> None:
            pass

    file.touch()
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        connection = f"InstrumentationKey={_KEY};IngestionEndpoint={url};LiveEndpoint={url}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield _NO_OTHER_ENDPOINT | {
                "PYTHON_APPLICATIONINSIGHTS_ENABLE_TELEMETRY": "true",
                "APPLICATIONINSIGHTS_CONNECTION_STRING": connection,
            }
        finally:
            server.shutdown()
