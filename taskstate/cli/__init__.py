"""The `taskstate` command, as workers have it. The full distribution adds its commands through `Extension`."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from importlib.util import find_spec
from typing import TYPE_CHECKING, NamedTuple

from taskstate.loading import loading

if TYPE_CHECKING:
    from taskstate.cli.connection import LocalServer


class Extension(NamedTuple):
    """What the full distribution adds to the command line."""

    commands: Mapping[str, str]
    """The module of each command, by the command's words, such as "token create"."""
    load_local_server: Callable[[], LocalServer]


def main(extension: Extension | None = None) -> None:
    # A distribution cannot make a script depend on an extra, so this script is installed without its libraries too.
    if not (find_spec("click") and find_spec("rich")):
        sys.exit(
            "taskstate: The command line needs an extra. Install taskstate-client[cli] in place of taskstate-client."
        )
    with loading():
        from taskstate.cli.root import run

    sys.exit(run(sys.argv[1:], extension))
