"""File operations that survive a power cut. They block, so callers run them on a thread."""

from __future__ import annotations

import os
from collections.abc import Mapping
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


def publish(targets: Mapping[Path, Path], *, overwrite: bool) -> None:
    """Gives each finished draft its target's name: whole and on disk, or not at all. It may raise `FileExistsError`.

    The files of one folder share that folder's sync.
    """
    for draft in targets:
        sync(draft)
    for draft, target in targets.items():
        _move(draft, target, overwrite=overwrite)
    for folder in {target.parent for target in targets.values()}:
        sync(folder)


def _move(draft: Path, target: Path, *, overwrite: bool) -> None:
    while True:
        try:
            make_folder(target.parent)
            draft.replace(target) if overwrite else _rename_if_absent(draft, target)
            return
        except FileNotFoundError:  # `remove` pruned the folder in between, unless it is the draft that went
            if not draft.exists():
                raise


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
