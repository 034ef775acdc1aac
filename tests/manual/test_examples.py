"""Runs each page's shell and Python examples in order, as a reader would, beside a server of the page's own.

A Python block that begins with a comment such as `# worker.py` is saved under that name. Python blocks with no shell
block between them are one program. A `text` block is what the block before it must print.
"""

import re
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import groupby

import pytest

from tests.support.manual import DOCS, blocks
from tests.support.processes import ROOT, environment, eventually, listening

FRAMEWORKS = [f"guides/{name}.md" for name in ("airflow", "celery", "fsspec", "langgraph", "temporal")]
"""tests/integrations runs these pages' examples, in their frameworks' environments."""
NEEDS_AZURE = re.compile(r"\baz |\bfunc |taskstate deploy ")
RUN_ELSEWHERE = re.compile(r"^(docker |scripts/(test|rehearse)\b).*\n", re.MULTILINE)
"""The tests themselves, and what tests/cli/test_dockerfile.py and tests/rehearsal/test_command.py run."""
SERVING = re.compile(r"^.*\b(?:taskstate |scripts/)serve\b.*\n", re.MULTILINE)
LOGIN = "export TASKSTATE_URL=http://127.0.0.1:7071 TASKSTATE_TOKEN=$(taskstate token create --name me --scopes '*')"
UNTIL_CLEANED_UP = """sleep() {  # a reader waits a moment, which may be too short on a busy machine
  until [ -n "$(taskstate task ls --cleanup done)" ]; do command sleep 0.1; done
}"""
END = "-- the end of a block --"


def examples(page):
    found = [(language, text) for language, text in blocks(page) if language in ("sh", "python", "text")]
    return [(language, RUN_ELSEWHERE.sub("", text)) for language, text in found if not NEEDS_AZURE.search(text)]


PAGES = ["../README.md", *sorted(str(path.relative_to(DOCS)) for path in DOCS.rglob("*.md"))]
RUNNABLE = [page for page in PAGES if page not in FRAMEWORKS and any(text for _, text in examples(page))]


def as_script(code):
    """One shell script, which prints END after each block."""
    saved = [re.match(r"# (\w+\.py)\n", text) for _, text in code]
    shell = [
        ("sh", f"cat > {name[1]} <<'PYTHON'\n{text}PYTHON\n") if name else (language, text)
        for name, (language, text) in zip(saved, code, strict=True)
    ]
    script = ""
    for language, group in groupby(shell, lambda block: block[0]):
        if language == "sh":
            script += "".join(f"{text}echo '{END}'\n" for _, text in group)
        else:
            script += "python - <<'PYTHON'\n" + "".join(f"{text}print('{END}')\n" for _, text in group) + "PYTHON\n"
    return script


@pytest.fixture
def collector():
    """Stands in for an OpenTelemetry collector. Its `bodies` are what was posted to it."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.bodies.append(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(200)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.bodies = []
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("page", RUNNABLE)
def test_a_pages_examples_run_as_written(page, tmp_path, collector):
    (tmp_path / ".venv").symlink_to(ROOT / ".venv")
    path = f"{ROOT / '.venv/bin'}:{environment()['PATH']}"
    env = environment(
        PATH=path, BROWSER="curl --silent --location --output /dev/null %s", OTEL_METRIC_EXPORT_INTERVAL="500"
    )
    code, printed = [], {}
    for language, text in examples(page):
        if language == "text":
            printed[len(code) - 1] = text
        else:
            code.append((language, text))
    script = as_script(code)

    # A server keeps its terminal, so it starts by itself, on a free port.
    serve = found[0].strip() if (found := SERVING.search(script)) else "taskstate serve"
    serve = serve.replace("scripts/", "taskstate ").replace(":4318", f":{collector.server_port}")
    script = SERVING.sub("", script)
    if LOGIN not in script and "--data" not in serve:
        script = f"{LOGIN}\n{script}"
    with listening(
        ["bash", "-c", f"exec env {serve} --port 0"], tmp_path / "serve.log", cwd=tmp_path, env=env
    ) as server:
        script = f"{UNTIL_CLEANED_UP}\n{script}".replace("http://127.0.0.1:7071", server.url)
        command = ["bash", "-e", "-o", "pipefail", "-c", script.replace("curl ", "curl --fail-with-body ")]
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        if "OTEL_" in serve:
            eventually(lambda: any(b"taskstate.sweep.backlog" in body for body in collector.bodies), "the metrics")

    outputs = done.stdout.split(f"{END}\n")
    assert len(outputs) == len(code) + 1
    assert {index: outputs[index] for index in printed} == printed


def test_every_guide_opens_with_an_example():
    for guide in (DOCS / "guides").glob("*.md"):
        opening = guide.read_text().split("\n## ")[0]
        assert "```" in opening, guide.name
