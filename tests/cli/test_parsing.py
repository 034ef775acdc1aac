"""What becomes of a command line before the command runs. None of this needs a server."""

import inspect
from types import SimpleNamespace
from typing import get_args, get_origin, get_type_hints

import click
import pytest

import state.cli
from taskstate.cli import Extension
from taskstate.cli.commands import entries
from taskstate.cli.root import root_command
from tests.support.commands import failure, in_process, out


def commands_under(group, words=()):
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        if isinstance(command, click.Group):
            yield from commands_under(command, (*words, name))
        else:
            yield " ".join((*words, name)), command


COMMANDS = dict(commands_under(root_command(Extension(state.cli._COMMANDS, None))))


@pytest.fixture
def taskstate(tmp_path):
    return lambda line: in_process(SimpleNamespace(folder=tmp_path), *line.split())


def words_for(parameter):
    """Words that give the parameter a value. Each type takes 1."""
    if isinstance(parameter, click.Argument):
        return ["1"]
    return parameter.opts[:1] if parameter.is_flag else [parameter.opts[0], "1"]


def declared_by(function):
    declared = get_type_hints(function, function.__globals__)
    del declared["return"]
    if hasattr(function, "__wrapped__"):  # by `options.saving`, which makes one keyword of its own six
        declared |= declared_by(function.__wrapped__)
        del declared["others"], declared["saving"]
    elif keywords := inspect.getfullargspec(function).varkw:
        declared |= get_type_hints(*get_args(declared.pop(keywords)))
    return declared


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_gets_the_types_that_its_function_declares(name):
    """mypy cannot compare a function with Click's decorators."""
    command = COMMANDS[name]
    declared = declared_by(command.callback)
    options_first = sorted(command.params, key=lambda parameter: isinstance(parameter, click.Argument))
    for given in (options_first, [parameter for parameter in options_first if parameter.required]):
        parsed = command.make_context(name, [word for parameter in given for word in words_for(parameter)]).params
        assert parsed.keys() == declared.keys()
        for key, kind in declared.items():
            assert isinstance(parsed[key], tuple if get_origin(kind) is tuple else kind), key


@pytest.mark.parametrize("name", COMMANDS)
def test_the_help_explains_every_parameter(taskstate, name):
    assert out(taskstate(f"{name} --help")).startswith(f"Usage: taskstate {name} ")
    assert [parameter.name for parameter in COMMANDS[name].params if not parameter.help] == []


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("tas", "No such command 'tas'. (Did you mean one of: 'task', 'tenants'?)"),
        ("delete a", "No such command 'delete'. Did you mean 'rm'?"),
        ("task list", "No such command 'list'. Did you mean 'ls'?"),
        ("task l", "No such command 'l'. Did you mean 'ls'?"),
        ("get a --stor x", "No such option '--stor'. (Did you mean one of: '--json', '--store'?)"),
        ("get -1", "No such option '-1'."),
        ("get a b c", "Got unexpected extra arguments (b c)"),
        ("set a -1 -2", "Got unexpected extra argument (-2)"),
        ("run true", "Missing option '--task' / '-t'."),
        ("run -t a --", "Missing argument '-- COMMAND...'."),
        ("ls --limit 0", "Invalid value for '--limit': 0 is not in the range x>=1."),
        ("serve --port 65536", "Invalid value for '--port': 65536 is not in the range 0<=x<=65535."),
        ("watch a --timeout 1y", "Invalid value for '--timeout': '1y' is not a duration such as 90s, 15m, 1h or 7d."),
    ],
)
def test_a_bad_command_line_gets_one_line_and_the_code_2(taskstate, line, message):
    assert failure(taskstate(line)) == (2, f"taskstate: {message}\n")


@pytest.mark.parametrize(("error", "code"), [(KeyboardInterrupt, 130), (BrokenPipeError, 141)])
def test_ctrl_c_and_a_reader_that_has_gone_end_a_command_silently(taskstate, monkeypatch, error, code):
    def interrupted(*_arguments, **_keywords):
        raise error

    monkeypatch.setattr(entries, "open_source", interrupted)
    done = taskstate("get a")
    assert (done.returncode, done.stdout, done.stderr) == (code, b"", b"")
