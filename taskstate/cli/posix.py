"""The refusal of what cannot work on Windows."""

import os

from taskstate.protocol.errors import InvalidRequest


def is_posix() -> bool:
    """Whether the system has process groups, and with them file locks and signals."""
    return hasattr(os, "killpg")


def require_posix(command: str) -> None:
    if not is_posix():
        raise InvalidRequest(f"`{command}` needs Linux, macOS or WSL.")
