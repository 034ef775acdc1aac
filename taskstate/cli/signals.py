"""Lets a command undo what it has begun when a signal asks it to end."""

from __future__ import annotations

import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from click.exceptions import Exit


@contextmanager
def interrupting() -> Iterator[None]:
    """Makes SIGTERM and SIGHUP act as Ctrl-C does. The command then exits with 128 + the signal's number."""
    received: int = signal.SIGINT

    def interrupt(number: int, _: object) -> None:
        nonlocal received
        received = number
        raise KeyboardInterrupt

    try:
        with ExitStack() as restore:
            for number in (signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):
                if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
                    restore.callback(signal.signal, number, signal.signal(number, interrupt))
            yield
    except KeyboardInterrupt:
        raise Exit(128 + received) from None
