"""Runs the benchmarks, and prints one Markdown table. They need Linux, Node, and 6 GB of disk beside the checkout."""

import argparse
import resource
import tempfile
from importlib import import_module
from pathlib import Path

from benchmarks.common import ROOT, Size

NAMES = (
    "etcd",
    "client",
    "javascript",
    "redis",
    "locks",
    "waiters",
    "transfers",
    "values",
    "job",
    "fsspec",
    "celery",
    "langgraph",
    "archives",
    "steps",
    "growth",
    "command-line",
    "cold-start",
    "bill",
    "calls",
    "instance",
)

parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
parser.add_argument("names", nargs="*", metavar="NAME", help=f"all, or some of: {', '.join(NAMES)}")
parser.add_argument("--tiny", action="store_true", help="only show that they run: the figures mean nothing")
arguments = parser.parse_args()
if unknown := set(arguments.names) - set(NAMES):
    parser.error(f"there is no benchmark {', '.join(sorted(unknown))}. Choose from {', '.join(NAMES)}")

_, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))  # for a thousand waiters

print("| Measure | Unit | taskstate | Baseline | Ratio |\n| --- | --- | --: | --: | --: |")
for name in arguments.names or NAMES:
    module = import_module(f"benchmarks.{name.replace('-', '_')}")
    # Not in the system's temporary folder, which may be memory, where a sync is free.
    with tempfile.TemporaryDirectory(prefix=".bench-", dir=ROOT) as folder:
        for figure in module.measure(Path(folder), Size(arguments.tiny)):
            print(f"| {' | '.join(figure.cells())} |", flush=True)
