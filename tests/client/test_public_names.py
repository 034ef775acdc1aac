"""What an editor shows of the clients."""

import ast
import inspect
import runpy
import textwrap

import pytest

import taskstate
from tests.support.processes import ROOT

HANDLES = ["StateClient", "Store", "Task", "HeldLock", "Transaction"]


def public_functions(kind):
    members = {name: getattr(member, "fget", member) for name, member in inspect.getmembers(kind) if name[0] != "_"}
    return {name: member for name, member in members.items() if inspect.isfunction(member)}


@pytest.mark.parametrize("name", [*HANDLES, *(f"Async{name}" for name in HANDLES), "Entry", "Result"])
def test_every_public_method_has_a_docstring_in_its_own_source(name):
    for method, function in public_functions(getattr(taskstate, name)).items():
        assert not hasattr(function, "__wrapped__"), method
        assert ast.get_docstring(ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]), method


def test_the_blocking_methods_are_as_their_script_writes_them():
    script = runpy.run_path(str(ROOT / "scripts" / "make_blocking.py"))
    assert script["TARGET"].read_text() == script["generated"](), "Run `python scripts/make_blocking.py`."
