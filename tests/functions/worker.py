"""The real Functions worker in a process of its own, under the stand-in for the host in host.py."""

import fcntl
import json
import re
import subprocess
from contextlib import contextmanager
from pathlib import Path

import httpx

from state.api.auth.tokens import issue_token
from tests.support.app import SIGNING_KEY
from tests.support.processes import ROOT, environment

WORKER = "azure-functions-runtime==1.3.0"


def install_worker():
    """Python 3.13, which the worker needs, with the worker and requirements.txt and nothing else."""
    tools = subprocess.run([ROOT / "scripts/tools", "python313"], stdout=subprocess.PIPE, text=True, check=True)
    home = (ROOT / ".tools/worker").resolve()
    wanted, stamp = f"{home}\n{WORKER}\n{(ROOT / 'requirements.txt').read_text()}", home / "installed"
    with home.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not stamp.exists() or stamp.read_text() != wanted:
            subprocess.run([Path(tools.stdout.strip(), "python"), "-m", "venv", "--clear", home], check=True)
            subprocess.run(
                [home / "bin/pip", "install", "--quiet", "-r", ROOT / "requirements.txt", WORKER], check=True
            )
            stamp.write_text(wanted)
    return home / "bin/python"


class Worker:
    def __init__(self, process, log):
        self.process, self.log = process, log
        indexed = self._answer()
        self.functions, self.modules, self.python = indexed["functions"], indexed["modules"], indexed["python"]
        self.token = issue_token(SIGNING_KEY, name="tester", scopes=["*"])
        headers = {"authorization": f"Bearer {self.token}"}
        self.api = httpx.Client(
            base_url="https://app.test/api/v1", headers=headers, transport=httpx.MockTransport(self._route)
        )

    def trigger(self, function, payload):
        return self._ask({"function": function, "json": payload})

    def _route(self, request):
        """As the host does: to the function whose route matches, and with no body unless it has a length."""
        (function,) = [
            name
            for name, binding in self.functions.items()
            if "route" in binding
            and re.fullmatch("/api/" + binding["route"].replace("/{*path}", "(/.*)?"), request.url.path)
        ]
        body = request.read() if "content-length" in request.headers else b""
        http = {
            "method": request.method,
            "url": str(request.url),
            "headers": dict(request.headers),
            "body": body.decode("latin-1"),
        }
        answer = self._ask({"function": function, "http": http})
        assert "failed" not in answer, answer
        return httpx.Response(answer["status"], headers=answer["headers"], content=answer["body"].encode("latin-1"))

    def _ask(self, order):
        print(json.dumps(order), file=self.process.stdin, flush=True)
        return self._answer()

    def _answer(self):
        line = self.process.stdout.readline()
        assert line, self.log.read_text()
        return json.loads(line)


@contextmanager
def running_worker(python, folder, log, settings, log_level="DEBUG"):
    command = [python, "-I", Path(__file__).with_name("host.py"), log_level]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (
        log.open("w") as errors,
        subprocess.Popen(command, cwd=folder, env=environment(**settings), stderr=errors, **pipes) as process,
    ):
        try:
            yield Worker(process, log)
        finally:
            process.kill()
