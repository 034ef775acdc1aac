"""The rehearsal's worker with no front, for requests and events that a test makes up."""

import re
from contextlib import contextmanager

import httpx

from rehearsal import worker as real
from rehearsal.installing import worker_python as install_worker
from state.api.auth.tokens import issue_token
from tests.support.app import SIGNING_KEY

__all__ = ["install_worker", "running_worker"]


class Worker:
    def __init__(self, worker):
        self.process, self.log, self.trigger = worker.process, worker.process.log, worker.trigger
        self.functions, self.modules, self.python = worker.functions, worker.modules, worker.python
        self.token = issue_token(SIGNING_KEY, name="tester", scopes=["*"])
        headers = {"authorization": f"Bearer {self.token}"}
        self.api = httpx.Client(
            base_url="https://app.test/api/v1", headers=headers, transport=httpx.MockTransport(self._route)
        )
        self._worker = worker

    def _route(self, request):
        """Invokes the function whose route matches. tests/rehearsal has what the host does to paths and bodies."""
        ((function, path),) = [
            (name, match[1] or "")
            for name, binding in self._worker.bound_to("httpTrigger").items()
            if (match := re.fullmatch("/api/" + binding["route"].replace("/{*path}", "(?:/(.*))?"), request.url.path))
        ]
        http = {"method": request.method, "url": str(request.url), "headers": dict(request.headers)}
        head = {"function": function, "http": http | {"params": {"path": path}, "query": {}}}
        answer, body = self._worker.ask(head, request.read())
        assert "failed" not in answer, answer
        return httpx.Response(answer["status"], headers=answer["headers"], content=body)


@contextmanager
def running_worker(python, folder, log, settings, log_level="DEBUG"):
    with real.running_worker(python, folder, log, settings, log_level) as worker:
        yield Worker(worker)
