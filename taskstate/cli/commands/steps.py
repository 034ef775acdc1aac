"""step: a program's output as a step of a task. And the commands that list and forget steps."""

from __future__ import annotations

import shutil
import subprocess
import sys
from typing import Unpack

import click
from click.exceptions import Exit

from taskstate import Step, Task, Writer
from taskstate.cli import options, output
from taskstate.cli.connection import open_namespace
from taskstate.cli.options import Place
from taskstate.cli.program import exit_code, require_runnable
from taskstate.protocol.errors import InvalidRequest, NotFound, quoted

_name = click.argument("name", help="The step's name, which keeps its letter case.")


_STEP_NOTES = """
The output is stored as a file, which `step_file` of the Python client also finds.
"""


@click.command(epilog=_STEP_NOTES)
@_name
@options.command
@click.option("--keep-after-task", is_flag=True, help="Keep the output after the task.")
@click.option("--sensitive", is_flag=True, help="Readable only with sensitive:read.")
@options.place
def step(name: str, command: tuple[str, ...], keep_after_task: bool, sensitive: bool, **place: Unpack[Place]) -> None:
    """Print a step's stored output, or else run the program and store what it prints.

    Nothing is stored unless the program exits with 0, and the command exits as the program did. A retry must give the
    same program and arguments, so pass what differs between attempts in the environment.
    """
    with open_namespace(**place) as state:
        job = _task(state)
        entry = job.step_file(Step(name, keep_after_task=keep_after_task, sensitive=sensitive), _capture, list(command))
        job.download(entry, sys.stdout.buffer)


@click.command("ls")
@options.as_json
@options.place
def list_steps(as_json: bool, **place: Unpack[Place]) -> None:
    """List a task's finished steps.

    When piped, a line is: name, started, finished, size in bytes, whether it is kept after the task.
    """
    with open_namespace(**place) as state:
        steps = _task(state).steps()
        if as_json:
            output.print_json_array(dict(one) | {"entry": output.entry_fields(one.entry)} for one in steps)
            return
        rows = (
            [one.name, one.started, one.finished, one.size, "kept" if one.keep_after_task else None] for one in steps
        )
        output.print_rows(["STEP", "STARTED", "FINISHED", "BYTES", "KEPT"], rows, "No steps.")


@click.command()
@_name
@options.place
def forget(name: str, **place: Unpack[Place]) -> None:
    """Delete a step's result, so that the next attempt runs it again."""
    with open_namespace(**place) as state:
        if not _task(state).forget_step(name):
            raise NotFound(f"The task has no step {quoted(name)}.")


def _task(state: object) -> Task:
    if not isinstance(state, Task):
        raise InvalidRequest("Steps belong to a task. Name it with --task, or run this under `taskstate run`.")
    return state


def _capture(file: Writer, command: list[str]) -> None:
    require_runnable(command)
    with subprocess.Popen(command, stdout=subprocess.PIPE) as program:
        assert program.stdout is not None
        try:
            shutil.copyfileobj(program.stdout, file)
        except BaseException:
            program.kill()
            raise
    if program.returncode:
        raise Exit(exit_code(program.returncode))
