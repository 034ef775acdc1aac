import ast
import json
import re
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from zipfile import ZipFile

import httpx
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.commands import failure, out
from tests.support.processes import ROOT, environment, listening
from tests.support.server import serve

FULL = tomllib.loads((ROOT / "pyproject.toml").read_text())
CLIENT = tomllib.loads((ROOT / "packages/client/pyproject.toml").read_text())

WORKER = """
import asyncio, importlib.util, taskstate
assert not importlib.util.find_spec("state") and not importlib.util.find_spec("azure")
taskstate.StateClient().store().save("a", 1)
print(asyncio.run(taskstate.AsyncStateClient().store().increment("a")))
"""


def pins(file):
    return [Requirement(line) for line in (ROOT / file).read_text().splitlines()]


def names(requirements):
    return {canonicalize_name(Requirement(text).name) for text in requirements}


def imported_packages(paths):
    """For each top-level import from outside the standard library and the project, the packages that provide it."""
    nodes = [node for path in paths for node in ast.walk(ast.parse(path.read_text()))]
    modules = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    modules |= {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    outside = {name.partition(".")[0] for name in modules} - sys.stdlib_module_names - {"state", "taskstate"}
    providers = packages_distributions()
    return {module: set(map(canonicalize_name, providers[module])) for module in outside}


def test_the_pinned_requirements_agree_with_pyproject():
    project, deployed = FULL["project"], FULL["dependency-groups"]["deployed"]
    for file, declared in [
        ("requirements.txt", deployed),
        ("requirements-dev.txt", project["dependencies"] + project["optional-dependencies"]["dev"] + deployed),
    ]:
        assert all(re.fullmatch(r"==[\w.]+", str(pin.specifier)) for pin in pins(file))
        for wanted in map(Requirement, declared):
            versions = [str(pin.specifier)[2:] for pin in pins(file) if pin.name == canonicalize_name(wanted.name)]
            assert versions and all(version in wanted.specifier for version in versions), (
                f"{wanted} in {file}: run scripts/pin"
            )
    everything = {(pin.name, pin.specifier) for pin in pins("requirements-dev.txt")}
    assert {(pin.name, pin.specifier) for pin in pins("requirements.txt")} <= everything


def test_the_deployed_app_gets_what_it_imports_and_nothing_for_the_command_line():
    local = [ROOT / "state" / name for name in ("cli", "local", "deploy")]
    app = [path for path in (ROOT / "state").rglob("*.py") if not any(map(path.is_relative_to, local))]
    pinned = {pin.name for pin in pins("requirements.txt")}
    assert [module for module, providers in imported_packages(app).items() if not providers & pinned] == []
    assert not pinned & {"click", "rich", "uvicorn", "uvloop", "httptools", "httpx"}


def test_a_full_install_gets_what_the_app_imports():
    declared = names(FULL["project"]["dependencies"])
    imported = imported_packages([*(ROOT / "state").rglob("*.py"), *(ROOT / "taskstate/cli").rglob("*.py")])
    assert [module for module, providers in imported.items() if not providers & declared] == []


def test_the_two_distributions_agree():
    full, client = FULL["project"], CLIENT["project"]
    assert (client["version"], client["requires-python"]) == (full["version"], full["requires-python"])
    assert set(client["dependencies"]) <= set(full["dependencies"])
    extras = dict(client["optional-dependencies"])
    assert set(extras.pop("pydantic") + extras.pop("cli")) <= set(full["dependencies"])
    assert extras == {name: wanted for name, wanted in full["optional-dependencies"].items() if name != "dev"}
    # Airflow wants a provider to name its own distribution.
    assert json.dumps(client["entry-points"]).replace(":client_", ":") == json.dumps(full["entry-points"])


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree, committed."""
    source = tmp_path_factory.mktemp("source")
    listing = ["git", "ls-files", "-co", "--exclude-standard", "state", "taskstate", "packages"]
    files = subprocess.run(listing, cwd=ROOT, capture_output=True, text=True, check=True).stdout.splitlines()
    for name in [*files, "pyproject.toml", "README.md"]:
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        (source / name).write_bytes((ROOT / name).read_bytes())
    for command in ("init -q", "add .", "-c user.name=test -c user.email=test@example.invalid commit -q -m test"):
        subprocess.run(["git", *command.split()], cwd=source, check=True)
    return f"git+{source.as_uri()}"


@pytest.fixture(scope="module")
def wheels(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    subprocess.run([ROOT / "scripts/build", folder], check=True)
    return {wheel.name.partition("-")[0]: wheel for wheel in folder.iterdir()}


def pip(*arguments, python=sys.executable):
    subprocess.run([sys.executable, "-m", "pip", "--quiet", "--python", python, *arguments], check=True)


def install_into_bare_venv(folder, wheel):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    pip("install", "--no-compile", "--constraint", ROOT / "requirements-dev.txt", wheel, python=folder / "bin/python")
    (site_packages,) = folder.glob("lib/*/site-packages")
    return site_packages


def test_a_git_url_gives_the_same_files_as_each_wheel(repository, wheels, tmp_path):
    pip("wheel", "--no-deps", "--wheel-dir", tmp_path, repository, f"{repository}#subdirectory=packages/client")
    assert set(wheels) == {"taskstate", "taskstate_client"}
    for wheel in wheels.values():
        with ZipFile(wheel) as built, ZipFile(tmp_path / wheel.name) as from_git:
            assert sorted(built.namelist()) == sorted(from_git.namelist())


def test_the_full_wheel_serves_outside_the_checkout(wheels, tmp_path):
    package = install_into_bare_venv(tmp_path / "venv", wheels["taskstate"]) / "state"
    command = [tmp_path / "venv/bin/taskstate", "serve", "--port", "0"]
    with listening(command, tmp_path / "log", cwd=tmp_path, env=environment(PYTHONPATH="")) as server:
        assert httpx.get(f"{server.url}/api/v1/health").json()["status"] == "ok"
        served = httpx.get(f"{server.url}/api/console/client/index.js").text
        assert served == (ROOT / "packages/js/client/index.js").read_text()
    assert (package / "py.typed").exists() and list(package.rglob("*.bicep"))


def test_the_client_wheel_is_light_and_works_alone(wheels, tmp_path):
    site_packages = install_into_bare_venv(tmp_path / "venv", wheels["taskstate_client"])
    assert len(list(site_packages.glob("*.dist-info"))) <= 15 and (site_packages / "taskstate/py.typed").exists()
    with serve(tmp_path) as server:
        settings = environment(PYTHONPATH="", TASKSTATE_URL=server.url, TASKSTATE_TOKEN=server.token())
        worker = [tmp_path / "venv/bin/python", "-c", WORKER]
        done = subprocess.run(worker, cwd=tmp_path, env=settings, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("2\n", "")


def test_the_client_wheel_gives_workers_the_command_line_and_says_what_the_rest_needs(wheels, tmp_path):
    def run(*arguments, **settings):
        command = [tmp_path / "venv/bin/taskstate", *arguments]
        return subprocess.run(command, cwd=tmp_path, env=environment(PYTHONPATH="", **settings), capture_output=True)

    install_into_bare_venv(tmp_path / "venv", wheels["taskstate_client"])
    assert "taskstate-client[cli]" in failure(run("--help"))[1]
    install_into_bare_venv(tmp_path / "venv", f"{wheels['taskstate_client']}[cli]")
    assert out(run("--version")) == f"taskstate {CLIENT['project']['version']}\n"
    listed = set(re.findall(r"^  (\w+)", out(run("--help")), re.MULTILINE))
    assert {"run", "export", "verify", "token"} <= listed and not {"serve", "check", "deploy"} & listed
    for words in ("serve --port 0", "check", "deploy --help", "token create --name me"):
        assert "Install the distribution taskstate" in failure(run(*words.split()))[1]
    assert "Set TASKSTATE_URL" in failure(run("get", "a"))[1]
    with serve(tmp_path) as server:
        remote = {"TASKSTATE_URL": server.url, "TASKSTATE_TOKEN": server.token()}
        out(run("run", "--task", "job", "--", tmp_path / "venv/bin/taskstate", "set", "page", "3", **remote))
        assert out(run("export", "all.zip", **remote)).startswith("Exported 1 entry")
