"""`scripts/rehearse` as a user runs it."""

import sys
from contextlib import contextmanager

from rehearsal.installing import front_command, worker_python
from tests.support.processes import ROOT, environment, listening
from tests.support.server import Server

REHEARSE = [sys.executable, "-m", "rehearsal"]


class Rehearsed(Server):
    def __init__(self, process, folder):
        (data,) = folder.glob("taskstate-rehearsal-*")
        settings = {"TASKSTATE_URL": process.url, "TASKSTATE_SIGNING_KEYS": (data / "signing.key").read_text()}
        super().__init__(process, folder, settings)
        self.data, self.printed = data, process.log.read_text()
        process.log = data / "worker-http.log"  # the app's log, as it is for `serve`


@contextmanager
def rehearsing(folder, *arguments):
    worker_python(), front_command()  # installing may take longer than a server has to start
    command, settings = [*REHEARSE, "--port", "0", *arguments], environment(TMPDIR=str(folder))
    with listening(command, folder / "rehearse.log", cwd=ROOT, env=settings) as process:
        yield Rehearsed(process, folder)
