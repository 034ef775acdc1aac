"""Standard streams that a shell has closed, or whose reader has gone."""

from __future__ import annotations

import os
import sys


def replace_closed() -> None:
    """Python has None for those. Output is then dropped, and reading fails, so that no empty file is saved."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, os.fdopen(os.open(os.devnull, os.O_WRONLY), mode))


def flush_output() -> None:
    """The command has done its work, so a reader such as `head` that has had enough changes nothing."""
    try:
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
