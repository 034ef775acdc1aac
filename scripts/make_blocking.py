"""Writes the blocking client's methods from the asynchronous client's. Run it after changing one of those.

Editors read a method's signature and docstring from its source, so each needs a `def` of its own. A method that gives
another handle is written by hand, in taskstate/client/blocking/handles.py.
"""

from __future__ import annotations

import ast
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

CLIENT = Path(__file__).parents[1] / "taskstate" / "client"
TARGET = CLIENT / "blocking" / "generated.py"

SOURCES = {
    "entries.namespace": ["AsyncNamespace"],
    "entries.listing": ["AsyncListing"],
    "entries.waiting": ["AsyncWaiting", "AsyncTaskWaiting"],
    "files.files": ["AsyncFiles"],
    "steps.steps": ["AsyncSteps"],
    "tasks.locks": ["AsyncLocks", "AsyncHeldLock"],
    "tasks.tasks": ["AsyncTask"],
    "admin.removal": ["AsyncRemoving"],
    "admin.restore": ["AsyncRestoring", "AsyncTaskRestoring"],
    "admin.tenants": ["AsyncTenants"],
    "client": ["AsyncStore", "Operations"],
}
BY_HAND = {"lock", "open", "running", "step_file", "subtask", "task", "transaction"}
HEAD = '''"""The blocking client's methods. scripts/make_blocking.py writes this file from the asynchronous ones."""

from __future__ import annotations

from collections.abc import Iterator
from taskstate.client.blocking.adapters import iterated
from taskstate.client.entries.handle import AsyncWrapper
from taskstate.client.runtime.runtimes import run_now
'''

Method = ast.FunctionDef | ast.AsyncFunctionDef


def generated() -> str:
    imports, classes = {}, []
    for module, names in SOURCES.items():
        tree = ast.parse(CLIENT.joinpath(*module.split(".")).with_suffix(".py").read_text())
        imports |= dict(_imports(tree, f"taskstate.client.{module}"))
        classes += [
            _blocking_class(node) for node in tree.body if isinstance(node, ast.ClassDef) and node.name in names
        ]
    body = "\n".join(classes)
    used = {node.id for node in ast.walk(ast.parse(body)) if isinstance(node, ast.Name)}
    text = HEAD + "".join(f"{imports[name]}\n" for name in sorted(used & imports.keys())) + body
    return _ruff(_ruff(text, "check", "--select=I", "--fix"), "format")


def _imports(tree: ast.Module, module: str) -> Iterator[tuple[str, str]]:
    """Each name at the top of a module, with the statement that imports it from where it is defined."""
    for node in tree.body:
        if isinstance(node, ast.ImportFrom):
            yield from ((alias.name, f"from {node.module} import {alias.name}") for alias in node.names)
        elif isinstance(node, ast.ClassDef):
            yield node.name, f"from {module} import {node.name}"
        elif isinstance(node, ast.Assign):
            name = ast.unparse(node.targets[0])
            yield name, f"from {module} import {name}"


def _blocking_class(source: ast.ClassDef) -> str:
    public = [node for node in source.body if isinstance(node, Method) and not node.name.startswith("_")]
    methods = [_blocking_method(node) for node in public if node.name not in BY_HAND]
    name = f"{source.name.removeprefix('Async')}Methods"
    wrapper = ast.parse(f"class {name}(AsyncWrapper):\n    _async: {source.name}").body[0]
    assert isinstance(wrapper, ast.ClassDef)
    wrapper.body += methods
    return ast.unparse(ast.fix_missing_locations(wrapper))


def _blocking_method(source: Method) -> ast.FunctionDef:
    assert source.returns is not None
    decorators, returns = {ast.unparse(node) for node in source.decorator_list}, ast.unparse(source.returns)
    passed = [argument.arg for argument in (*source.args.posonlyargs, *source.args.args)][1:]
    passed += [f"*{source.args.vararg.arg}"] if source.args.vararg else []
    passed += [f"{argument.arg}={argument.arg}" for argument in source.args.kwonlyargs]
    passed += [f"**{source.args.kwarg.arg}"] if source.args.kwarg else []
    call = f"self._async.{source.name}" + ("" if "property" in decorators else f"({', '.join(passed)})")
    if returns.startswith("AsyncIterator["):
        call, returns = f"iterated({call})", returns.removeprefix("Async")
    elif isinstance(source, ast.AsyncFunctionDef):
        call = f"run_now({call})"
    signature = ast.unparse(source.args).replace(" | Awaitable[M]", "")
    method = ast.parse(f"def {source.name}({signature}) -> {returns}: return {call}").body[0]
    assert isinstance(method, ast.FunctionDef)
    method.decorator_list = source.decorator_list
    if "overload" in decorators:
        method.body = source.body
    elif ast.get_docstring(source):
        method.body.insert(0, source.body[0])
    return method


def _ruff(text: str, *arguments: str) -> str:
    command = [sys.executable, "-m", "ruff", *arguments, "--quiet", f"--stdin-filename={TARGET}", "-"]
    return subprocess.run(command, input=text, capture_output=True, text=True, check=True).stdout


if __name__ == "__main__":
    TARGET.write_text(generated())
