"""`scripts/rehearse` as a user meets it. tests/client runs the client's main tests and the examples through it too."""

import json
import re
import signal
import socket
import subprocess
from pathlib import Path

import pytest

from taskstate.verify.running import CHECKS
from tests.support.manual import example
from tests.support.processes import ROOT, TASKSTATE, environment, eventually
from tests.support.rehearsal import REHEARSE, rehearsing


def children(process):
    return Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()


def is_running(process_id):
    try:
        return "\nState:\tZ" not in Path(f"/proc/{process_id}/status").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return False


def test_verify_and_the_http_page_pass_with_what_it_prints_and_ctrl_c_leaves_nothing(tmp_path):
    with rehearsing(tmp_path) as server:
        printed = dict(re.findall(r"(TASKSTATE_\w+)=(\S+)", server.printed))
        verified = subprocess.run([*TASKSTATE, "verify", "--json"], env=environment(**printed), capture_output=True)
        results = json.loads(verified.stdout)
        assert [result for result in results if not result["ok"]] == [] and len(results) > len(CHECKS)

        # The timer's invocation has flushed its metrics by the time that it is noted, with no wait for the exporter.
        triggers = server.data / "triggers.log"
        eventually(lambda: "sweep due: ok" in triggers.read_text(), "the timer")
        assert "taskstate.sweep.backlog" in (server.data / "telemetry.jsonl").read_text()
        assert all(line.endswith(": ok") for line in triggers.read_text().splitlines())

        script = example("reference/http.md").replace("curl", "curl -sS --fail")
        subprocess.run(["bash", "-ec", script], env=environment(**printed), check=True, capture_output=True)
        with server.client() as client:
            assert [(entry.state_id, entry.value) for entry in client.store().task("export-1").list(values=True)] == [
                ("result", "42 rows")
            ]

        logs = "".join(file.read_text() for file in [*server.data.glob("*.log"), server.data / "telemetry.jsonl"])
        assert "sig=" not in logs and "eyJhbGci" not in logs and "stays on loopback" not in logs

        started = children(server.process)
        server.process.send_signal(signal.SIGINT)
        assert server.process.wait(120) == 0
        assert len(started) == 6 and not any(map(is_running, started)) and not server.data.exists()


def test_its_processes_end_even_when_it_is_killed(tmp_path):
    with rehearsing(tmp_path) as server:
        started = children(server.process)
        server.process.kill()
        eventually(lambda: not any(map(is_running, started)), "its processes to end")
        assert len(started) == 6


@pytest.mark.parametrize("port", ["taken", "70000"])
def test_a_port_that_cannot_be_used_is_named(tmp_path, port):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = port.replace("taken", str(taken.getsockname()[1]))
        settings = environment(TMPDIR=str(tmp_path))
        done = subprocess.run([*REHEARSE, "--port", port], cwd=ROOT, env=settings, capture_output=True, text=True)
    assert done.returncode and port in done.stderr and "Traceback" not in done.stderr
    assert done.stdout == "" and list(tmp_path.iterdir()) == []
