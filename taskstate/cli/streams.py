"""The standard streams: their encoding, and those that a shell has closed or whose reader has gone."""

from __future__ import annotations

import io
import os
import sys


def prepare() -> None:
    # Python has None for a closed stream. With the null device in its place, output is dropped and reading fails, so
    # that no empty file is saved.
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, os.fdopen(os.open(os.devnull, os.O_WRONLY), mode, encoding="utf-8"))
    # A pipe or a file gets the same bytes everywhere. Windows would use a code page that lacks most letters, and CRLF.
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            if stream.isatty():
                stream.reconfigure(errors="backslashreplace")
            else:
                stream.reconfigure(encoding="utf-8", errors="backslashreplace", newline="\n")


def flush_output() -> None:
    """Flushes what a finished command printed. A reader that has gone, such as `head`, is no failure by then."""
    try:
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
