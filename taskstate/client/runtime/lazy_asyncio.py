"""asyncio, imported when one of its names is first used.

Both clients share their modules, and a program that uses the blocking one should not wait for asyncio to load.
"""

import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from asyncio import *  # noqa: F403
else:

    def __getattr__(name):
        if name.startswith("__"):  # tools look for `__file__` or `__path__` in every module
            raise AttributeError(name)
        import asyncio

        return getattr(asyncio, name)

    def get_running_loop():
        """Both clients ask this, and no loop can be running unless asyncio has been imported."""
        if "asyncio" not in sys.modules:
            raise RuntimeError("no running event loop")
        import asyncio

        return asyncio.get_running_loop()
