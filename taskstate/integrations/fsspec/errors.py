"""The only errors that are an `OSError`.

fsspec takes any `OSError` for "nothing there", so an outage or a refused token would look like an empty dataset.
"""

import errno
import os


def not_found(path: str) -> OSError:
    return FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)


def is_directory(path: str) -> OSError:
    return IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), path)


def already_exists(path: str) -> OSError:
    return FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), path)
