"""Running the `taskstate` command."""

import io
import os
import sys
from contextlib import chdir, redirect_stderr, redirect_stdout
from subprocess import CompletedProcess
from unittest import mock

from state.cli import main


def in_process(server, *arguments, stdin=b"", **settings):
    """Like `server.run`, without the second that starting Python takes."""
    stdout, stderr = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
    with (
        chdir(server.folder),
        mock.patch.dict(os.environ, settings),
        mock.patch.multiple(sys, argv=["taskstate", *map(str, arguments)], stdin=io.TextIOWrapper(io.BytesIO(stdin))),
        mock.patch("gc.freeze"),  # or the garbage of earlier tests would stay for good
        redirect_stdout(stdout),
        redirect_stderr(stderr),
    ):
        try:
            main()
        except SystemExit as exited:
            return CompletedProcess(arguments, exited.code or 0, stdout.buffer.getvalue(), stderr.buffer.getvalue())


def out(done):
    assert (done.returncode, done.stderr) == (0, b""), done.stderr
    return done.stdout.decode()


def failure(done):
    """The exit code and the message, which is one line."""
    assert done.stdout == b"" and done.stderr.count(b"\n") == 1, done.stderr
    return done.returncode, done.stderr.decode()
