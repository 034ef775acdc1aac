"""When closing a file saves it: unless an exception that was raised since it was opened is being handled.

pandas, pyarrow and `fsspec.open` close their file in the same way whether or not the write raised, so the exception is
the only sign that the file is not whole. The caller is always told that it was not saved.
"""

from __future__ import annotations

import sys

from taskstate import InvalidRequest


class Opened:
    """The moment at which a file was opened for writing."""

    def __init__(self) -> None:
        self._handled = sys.exception()

    def interruption(self) -> BaseException | None:
        """The exception that this thread is handling, if it was raised since then."""
        failure = sys.exception()
        return None if failure is self._handled else failure


def not_saved(name: str, interruption: BaseException) -> BaseException:
    """The exception to raise for a discarded file, so that a handler cannot take the file for saved."""
    if isinstance(interruption, GeneratorExit):  # which Python would swallow
        return InvalidRequest(f"{name} was not saved, because the generator that wrote it was closed before its end.")
    interruption.add_note(
        f"{name} was not saved, because it was closed while this exception was handled. "
        "If the file is whole, close it outside the handler."
    )
    return interruption
