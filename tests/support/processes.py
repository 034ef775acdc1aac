"""Child processes that the tests start, and always end by their own handle."""

import os
import sys

from rehearsal.processes import ROOT, eventually, listening

__all__ = ["ROOT", "TASKSTATE", "environment", "eventually", "listening"]

TASKSTATE = [sys.executable, "-m", "state"]


def environment(**settings):
    inherited = {name: value for name, value in os.environ.items() if not name.upper().startswith("TASKSTATE_")}
    return inherited | {"PYTHONPATH": str(ROOT)} | settings
