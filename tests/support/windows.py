"""Runs Python without the modules, functions and encodings that Windows lacks."""

import subprocess
import sys

from tests.support.processes import environment

WITHOUT_POSIX = """
import errno, os, signal, sys

# Python's own modules choose by the platform, and this is still Linux to them.
import asyncio, subprocess

for name in ("fcntl", "termios", "resource", "pwd", "grp", "pty", "tty", "uvloop"):
    sys.modules[name] = None
for name in ("fork", "killpg", "setsid", "pread", "pwrite", "fchown", "statvfs", "O_DIRECTORY"):
    delattr(os, name)
for name in ("SIGHUP", "SIGKILL", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGTSTP", "SIGSTOP", "SIGPIPE", "SIGALRM"):
    delattr(signal, name)


def no_folders(event, arguments):
    if event == "open" and isinstance(arguments[0], os.PathLike) and os.path.isdir(arguments[0]):
        raise PermissionError(errno.EACCES, "Permission denied", arguments[0])


sys.addaudithook(no_folders)
sys.stdout.reconfigure(encoding="cp1252", newline="\\r\\n")
sys.stderr.reconfigure(encoding="cp1252", newline="\\r\\n")
"""
COMMAND = "from state.cli import main; main()"


def windows(folder, *arguments, program=COMMAND, stdin=b"", **settings):
    command = [sys.executable, "-c", WITHOUT_POSIX + program, *map(str, arguments)]
    return subprocess.run(command, cwd=folder, input=stdin, capture_output=True, env=environment(**settings))
