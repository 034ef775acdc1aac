"""`taskstate serve` as a user runs it."""

import subprocess
from contextlib import contextmanager
from pathlib import Path

from state.api.auth.tokens import issue_token
from taskstate import StateClient
from tests.support.processes import TASKSTATE, environment, listening


class Server:
    def __init__(self, process, folder, settings):
        self.process, self.url, self.folder, self.settings = process, process.url, folder, settings
        self.data = folder / ".taskstate"

    def token(self, scopes=("*",), name="tester", **binding):
        return issue_token((self.data / "signing.key").read_text().strip(), name=name, scopes=scopes, **binding)

    def client(self, **options):
        return StateClient(self.url, self.token(), **options)

    def run(self, *arguments, stdin=b"", **settings):
        return taskstate(*arguments, cwd=self.folder, stdin=stdin, **self.settings | settings)

    def blob_files(self):
        return [path for path in (self.data / "blobs").rglob("*") if path.is_file()]

    def process_ids(self):
        """Of the first process and its siblings."""
        first = self.process.pid
        children = Path(f"/proc/{first}/task/{first}/children").read_text().split()
        return [
            first,
            *(int(child) for child in children if "spawn_main" in Path(f"/proc/{child}/cmdline").read_text()),
        ]

    def peak_megabytes(self):
        return peak_megabytes(Path(f"/proc/{self.process.pid}/status").read_text())


def peak_megabytes(status):
    return round(int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6)


def taskstate(*arguments, cwd, stdin=b"", **settings):
    return subprocess.run(
        [*TASKSTATE, *map(str, arguments)], cwd=cwd, input=stdin, capture_output=True, env=environment(**settings)
    )


@contextmanager
def serve(folder, *arguments, settings=None, log="serve.log", **options):
    settings = {"TASKSTATE_SWEEP_SECONDS": "0.2", "TASKSTATE_RESERVE_BYTES": "4194304"} | (settings or {})
    command = [*TASKSTATE, "serve", "--port", "0", *arguments]
    with listening(command, folder / log, cwd=folder, env=environment(**settings), **options) as process:
        yield Server(process, folder, settings)
