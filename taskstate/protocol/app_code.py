"""The files that make up the app, and a digest by which a running app and a checkout can be compared."""

from __future__ import annotations

import hashlib
from pathlib import Path

from taskstate.protocol.errors import Misconfigured

JAVASCRIPT_CLIENT = "packages/js/client"
"""The folder of the JavaScript client, which the app serves as a part of the console."""

_FILES = ("function_app.py", "host.json", "requirements.txt")
_PACKAGES = ("state", "taskstate", JAVASCRIPT_CLIENT)
_SUFFIXES = {".py", ".typed", ".json", ".bicep", ".html", ".css", ".js", ".ts", ".svg"}
"""The kinds of file in the packages. Naming them leaves out bytecode, and whatever editors and systems leave behind."""


def require_checkout(folder: Path) -> None:
    if missing := [name for name in (*_FILES, *_PACKAGES) if not (folder / name).exists()]:
        raise Misconfigured(f"{folder} lacks {', '.join(missing)}. Name a checkout of taskstate with --source.")


def app_files(folder: Path) -> list[str]:
    """Returns their paths from `folder`, in order. An installed wheel has only the packages."""
    in_packages = (path for name in _PACKAGES for path in (folder / name).rglob("*") if path.suffix in _SUFFIXES)
    paths = [path.relative_to(folder) for path in (*(folder / name for name in _FILES), *in_packages) if path.is_file()]
    return sorted(path.as_posix() for path in paths if not any(part.startswith(".") for part in path.parts))


def code_digest(folder: Path) -> str:
    digest = hashlib.sha256()
    for name in app_files(folder):
        digest.update(name.encode() + b"\0" + hashlib.sha256((folder / name).read_bytes()).digest())
    return digest.hexdigest()[:16]
