"""File operations that survive a power cut. They block, so callers run them on a thread."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path


def sync(path: Path) -> None:
    if not hasattr(os, "O_DIRECTORY"):  # Windows cannot open a folder, and only `token create` gets here there
        return
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def make_folder(folder: Path) -> None:
    if not folder.is_dir():
        make_folder(folder.parent)
        folder.mkdir(mode=0o700, exist_ok=True)
        sync(folder.parent)


def publish(draft: Path, target: Path, *, overwrite: bool) -> None:
    """Gives a finished file its name: whole and on disk, or not at all. It may raise `FileExistsError`."""
    sync(draft)
    while True:
        try:
            make_folder(target.parent)
            draft.replace(target) if overwrite else _rename_if_absent(draft, target)
            break
        except FileNotFoundError:  # `remove` pruned the folder in between, unless it is the draft that went
            if not draft.exists():
                raise
    sync(target.parent)


def _rename_if_absent(draft: Path, target: Path) -> None:
    """A hard link would need no lock, but not every file system has them."""
    import fcntl  # here, so that Windows can use the rest of this module

    folder = os.open(target.parent, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        if target.exists():
            raise FileExistsError
        # By the descriptor, so that it fails if the folder that it locked has been removed and made again.
        os.rename(draft, target.name, dst_dir_fd=folder)
    finally:
        os.close(folder)


def remove(files: list[Path], depth: Path) -> list[Path]:
    """Deletes files, and the folders that this empties below the children of `depth`. Returns the files left."""
    left, folders = [], set()
    for file in files:
        try:
            file.unlink(missing_ok=True)
            folders.add(file.parent)
        except OSError:
            left.append(file)
    for folder in folders:
        with suppress(OSError):  # not empty
            while depth not in (folder, folder.parent):
                folder.rmdir()
                folder = folder.parent
        with suppress(FileNotFoundError):
            sync(folder)
    return left
