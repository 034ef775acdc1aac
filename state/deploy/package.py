"""Puts together the folder that is published: the app's files, its dependencies, and their bytecode.

Every file in that folder is published. It is a folder of its own because `func` matches .funcignore by prefix, and so
would publish a checkout's `host.json.bak` too.
"""

from __future__ import annotations

import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path

from state.deploy.errors import DeployFailed
from state.deploy.names import PYTHON_VERSION
from state.deploy.tools import find_tool, run_tool
from taskstate.protocol.app_code import app_files, require_checkout
from taskstate.protocol.errors import Misconfigured

PACKAGES = ".python_packages/lib/site-packages"
"""Where the Functions worker looks for dependencies."""

_PLATFORM = "x86_64-manylinux_2_28"


class Build(Enum):
    """Where the dependencies come from."""

    HERE = auto()
    IN_AZURE = auto()
    IN_THE_CHECKOUT = auto()


@dataclass(frozen=True)
class Source:
    checkout: Path
    build: Build

    def check(self) -> None:
        """Raises for whatever publishing would need and lacks."""
        find_tool("func")
        require_checkout(self.checkout)
        if self.build is Build.HERE:
            find_tool("uv")
        if self.build is Build.IN_THE_CHECKOUT:
            _require_packages(self.checkout)

    @contextmanager
    def staged(self) -> Iterator[Path]:
        """Yields a temporary folder that is ready to publish."""
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
            folder = Path(name)
            stage(self.checkout, folder)
            if self.build is Build.HERE:
                add_packages(folder)
            if self.build is Build.IN_THE_CHECKOUT:
                shutil.copytree(self.checkout / PACKAGES, folder / PACKAGES)
            yield folder

    def publish(self, folder: Path, app: str, subscription: str) -> None:
        # Without --python, func looks for the language in local.settings.json.
        arguments = ["azure", "functionapp", "publish", app, "--python", "--subscription", subscription]
        no_build = [] if self.build is Build.IN_AZURE else ["--no-build"]
        run_tool("func", arguments + no_build, folder, "func azure functionapp publish")


def stage(source: Path, folder: Path) -> None:
    """Copies the app's files from a checkout into `folder`. The store file is not one: it travels as a setting."""
    require_checkout(source)
    for name in app_files(source):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source / name, folder / name)


def add_packages(folder: Path) -> None:
    """Installs a staged folder's requirements for Azure's Python and system, and compiles all of the folder.

    Only wheels are taken, so the result does not depend on this machine. Compiling needs Azure's version of Python,
    which uv finds here or else downloads.
    """
    python = sys.executable if sys.version.startswith(f"{PYTHON_VERSION}.") else f"cpython@{PYTHON_VERSION}"
    install = ["pip", "install", "--requirement", "requirements.txt", "--target", PACKAGES, "--link-mode", "copy"]
    for_azure = ["--python-version", PYTHON_VERSION, "--python-platform", _PLATFORM, "--only-binary", ":all:"]
    # Python checks bytecode against its source's time by default, and a zip file does not keep that time exactly.
    compile_all = ["python", "-I", "-m", "compileall", "-q", "-f", "-j0", "--invalidation-mode", "unchecked-hash", "."]
    try:
        run_tool("uv", [*install, *for_azure, "--python", sys.executable, "--quiet"], folder, "uv pip install")
        run_tool("uv", ["run", "--no-project", "--isolated", "--python", python, *compile_all], folder, "uv run")
    except DeployFailed as error:
        raise DeployFailed(
            f"{error.detail} The build needs a package index, and Python {PYTHON_VERSION} either installed or for uv "
            "to download. With --remote-build, Azure installs the packages instead."
        ) from None
    # The packages' commands name this machine's Python, and the app runs none of them.
    shutil.rmtree(folder / PACKAGES / "bin", ignore_errors=True)


def _require_packages(source: Path) -> None:
    """Packages that were installed for another Python or system would publish, and then fail to load."""
    if not any(source.glob(f"{PACKAGES}/msgspec/*.cpython-{PYTHON_VERSION.replace('.', '')}-x86_64-linux-gnu.so")):
        raise Misconfigured(
            f"--no-build needs the dependencies for Azure's Python. In {source}, run: uv pip install "
            f"-r requirements.txt --target {PACKAGES} --python-version {PYTHON_VERSION} --python-platform {_PLATFORM}"
        )
