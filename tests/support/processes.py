"""Child processes that the tests start, and always end by their own handle."""

import os
import re
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).parents[2]
TASKSTATE = [sys.executable, "-m", "state"]


def environment(**settings):
    inherited = {name: value for name, value in os.environ.items() if not name.upper().startswith("TASKSTATE_")}
    return inherited | {"PYTHONPATH": str(ROOT)} | settings


def eventually(probe, what, seconds=120, every=0.02):
    """Waits for another process. The limit is there to end a hang, and says nothing about speed."""
    deadline = time.monotonic() + seconds
    while not (result := probe()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(every)
    return result


@contextmanager
def listening(command, log, **options):
    """Starts a server that prints its loopback URL, and gives the process with that as `url`."""
    with log.open("wb") as output:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, **options)

    def announced():
        assert process.poll() is None, log.read_text()
        return re.search(r"(https?://127\.0\.0\.1:[1-9]\d*)\s", log.read_text())

    try:
        process.url, process.log = eventually(announced, f"{command} to listen")[1], log
        yield process
    finally:
        process.terminate()
        try:
            process.wait(30)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
