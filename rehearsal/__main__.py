"""Runs the app as `taskstate deploy` would publish it, on loopback and with no Azure account, until Ctrl-C."""

from __future__ import annotations

import argparse
import signal
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from rehearsal.processes import Failed
from rehearsal.running import rehearse


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/rehearse", description=__doc__)
    parser.add_argument("--port", type=_port, default=7071, help="7071 by default, and 0 for any that is free")
    parser.add_argument("--raw-path", action="store_true", help="send X-WAWS-Unencoded-URL, as App Service does")
    arguments = parser.parse_args()
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)
    try:
        with suppress(KeyboardInterrupt), tempfile.TemporaryDirectory(prefix="taskstate-rehearsal-") as folder:
            _run(Path(folder), arguments.port, arguments.raw_path)
    except Failed as error:
        sys.exit(f"scripts/rehearse: {error}")


def _run(folder: Path, port: int, raw_path: bool) -> None:
    with rehearse(folder, port=port, raw_path=raw_path) as rehearsal:
        print(f"The logs are in {folder}. Ctrl-C ends the rehearsal, and removes them and all data.", file=sys.stderr)
        print(f"export TASKSTATE_URL={rehearsal.url} TASKSTATE_TOKEN={rehearsal.admin_token()}", flush=True)
        while True:
            time.sleep(1)
            for process in rehearsal.processes:
                process.require_running()


def _port(text: str) -> int:
    if not (text.isdecimal() and int(text) < 65536):
        raise argparse.ArgumentTypeError(f"a port is a number from 0 to 65535, not {text!r}")
    return int(text)


if __name__ == "__main__":
    main()
