"""Keeps the garbage collector away from the modules that a process loads as it starts."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def loading() -> Iterator[None]:
    """Imports make many objects and hardly any garbage. The collector need not walk them now, later or at the exit."""
    gc.disable()
    try:
        yield
        gc.freeze()
    finally:
        gc.enable()
