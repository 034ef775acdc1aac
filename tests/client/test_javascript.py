"""The JavaScript client, in Node. Each program must end by itself, so a timer or a socket that is left fails a test."""

import hashlib
import json
import random
import re
import secrets
import shutil
import subprocess
from contextlib import suppress
from decimal import Decimal
from urllib.parse import urlsplit

import pytest
from msgspec import Raw

from taskstate import StateClient, TaskFailed
from taskstate.client.steps.digest import digest_of
from tests.proofs.clients.network import FAULTS, network_to
from tests.support.processes import ROOT, environment
from tests.support.server import serve

PROGRAMS = ROOT / "tests/client/javascript"
on_both = pytest.mark.parametrize("server", ["embedded", "rehearsal"], indirect=True, scope="session")
embedded = pytest.mark.parametrize("server", ["embedded"], indirect=True, scope="session")

# Each line compiles only if the types say what the client and the API take; a needless @ts-expect-error is an error.
CLAIMS = """
import { StateClient } from "taskstate";
import type { components } from "./api.js";
type Schemas = components["schemas"];
type Operation = Schemas["TransactionBody"]["operations"][number];

export const save: Schemas["SaveBody"] = { value: 1 };
export const patch: Schemas["PatchBody"] = { increment: 1 };
export const report: Schemas["TaskBody"] = { status: "running" };
export const copying: Schemas["CopyProgress"]["copied"] = 1;
export const narrowed = (operation: Operation) => (operation.op === "save" ? operation.value : operation.id);
// @ts-expect-error: a save needs its id
export const noId: Operation = { op: "save", value: 1 };
// @ts-expect-error: a delete takes none
export const mixed: Operation = { op: "delete", id: "a", value: 1 };

const job = new StateClient().store().task("a");
export const stored: { at: string } = await job.step("a", async (time: number) => ({ at: new Date(time) }), 0);
export const nothing: null = await job.step("a", () => {});
export const anything: { a?: string } = await job.step("a", (): { a?: string } => ({}));
// @ts-expect-error: what was unknown stays so
export const unknown: null = await job.step("a", (): unknown => 1);
export const blob = new Blob([await job.downloadBytes("a")]);
export const fence: number = await job.lock("a", {}, (held) => held.fence);
// @ts-expect-error: the argument does not fit the function
job.step("a", (time: number) => time, "0");
// @ts-expect-error: the option is misspelt
job.save("a", 1, { eTag: "1" });
"""


def run(*command, cwd, url="", token=""):
    settings = environment(TASKSTATE_URL=url, TASKSTATE_TOKEN=token)
    done = subprocess.run(command, cwd=cwd, env=settings, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0 and "Warning" not in done.stderr, (done.stdout + done.stderr)[-8000:]
    return done.stdout


@pytest.fixture
def node(server, token, tmp_path):
    return lambda *arguments, url=server.url: run("node", *arguments, cwd=tmp_path, url=url, token=token)


@pytest.fixture(scope="module")
def low_limit(tmp_path_factory):
    with serve(tmp_path_factory.mktemp("low"), settings={"TASKSTATE_BODY_LIMIT_BYTES": "65536"}) as server:
        yield server


@on_both
@pytest.mark.parametrize("name", ["values", "files", "tasks", "failed-writes"])
def test_the_suites_in_javascript(node, name):
    assert "# fail 0" in node("--test-reporter=tap", PROGRAMS / f"{name}.test.js")


@pytest.mark.parametrize("name", ["values", "files"])
def test_the_suites_under_the_lowest_body_limit(low_limit, tmp_path, name):
    token = low_limit.token(isolation=secrets.token_hex(4))
    run("node", PROGRAMS / f"{name}.test.js", cwd=tmp_path, url=low_limit.url, token=token)


@pytest.mark.parametrize(
    "command",
    ["{} unhandledRejection", "{} uncaughtException", "--unhandled-rejections=none {}"],
)
@embedded
def test_no_attempt_succeeds_after_a_write_has_failed_unseen(node, command):
    node(*(word.format(PROGRAMS / "unhandled.js") for word in command.split()))


@embedded
def test_an_unhandled_rejection_still_ends_the_process_by_default(client, node):
    with pytest.raises(AssertionError, match="precondition_failed"):
        node(PROGRAMS / "unhandled.js")
    assert [task.status for task in client.tasks()] == ["running"]


@embedded
def test_a_long_step_is_forgotten_by_the_name_that_a_listing_gives(store, node):
    job = store.task("listed")
    job.step("é" * 300, lambda: 1)
    (step,) = job.steps()
    program = f"""
        import {{ store }} from "{(PROGRAMS / "support.js").as_uri()}";
        console.log(await store.task("listed", {{ attempt: 0 }}).forgetStep(process.argv[1]));
    """
    assert node("--input-type=module", "--eval", program, step.name) == "true\n"
    assert list(job.steps()) == []


@on_both
def test_through_a_misbehaving_proxy_every_write_applies_once(request, server, tmp_path):
    if request.node.callspec.params["server"] == "embedded":
        server = request.getfixturevalue("low_limit")
    token = server.token(isolation=secrets.token_hex(4))
    with network_to(server.url, 0.2) as network:
        run("node", PROGRAMS / "through-faults.js", cwd=tmp_path, url=network.open_port(1), token=token)
    assert set(FAULTS) <= set(network.faults)
    with StateClient(server.url, token) as client:
        store = client.store()
        assert (store.value("count"), store.value("transactions")) == (1000, 20)
        assert [(task.status, len(task.attempts)) for task in client.tasks()] == [("succeeded", 1)] * 20
        assert [store.task(f"task-{worker}").value("locked") for worker in range(20)] == [1] * 20


@on_both
def test_200_mb_arrive_whole_through_that_proxy_in_flat_memory(server, store, node):
    store.upload("probe", b"where is storage?")
    storage = store.download_url("probe").url
    with network_to(server.url, 0.2) as to_app, network_to(storage, 0.2) as to_storage:
        ports = [str(urlsplit(url).port) for url in (storage, to_storage.open_port(1))]
        sent, received, megabytes = node(PROGRAMS / "transfer.js", *ports, url=to_app.open_port(1)).split()
    carried = sum(len(request.body) for network in (to_app, to_storage) for request in network.requests)
    assert carried > 208_000_000, "The blocks pass through a proxy, which has at least one of them sent again."
    assert (store.get("large").size, store.get("large").sha256, received) == (200_000_000, sent, sent)
    assert int(megabytes) < 200
    store.delete("large")


def shared_steps(task, huge):
    """The same steps as shared-steps.js. Returns the names of those that ran, and the step key."""
    numbers = [1.0, 0.1, 1e-6, 1e-5, 1e16, 2.0**53, None]
    arguments = [{"😀": 1, "\uffff": 2, "b": numbers, "10": 2**64, "9": 'é\n\x7f\u2028"'}, b"bytes"]
    results = {
        "A::b~3A:": {"id": 636341866924868914, "sum": Decimal("0.10000000000000000001")},
        "é" * 65: None,
        "line\n": b"\x00\xff",
        "large": "x" * 1_500_000,
    } | ({"huge": "x" * 32 * 2**20} if huge else {})
    ran = []

    def noting(name, result):
        return lambda *_: ran.append(name) or result

    with suppress(TaskFailed), task.running() as job:
        for name, result in results.items():
            assert job.step(name, noting(name, result), *arguments) == result
        file = job.step_file("file", lambda file: file.write(noting("file", b"f" * 200_000)()))
        assert job.download_bytes(file) == b"f" * 200_000
        assert job.step("size", noting("size", file.size), file, job) == 200_000
        assert job.step("entry", noting("entry", 1), job.get("input")) == 1
        key = job.step_key("A::b~3A:")
        raise TaskFailed("Leave the steps for the next attempt.")
    return [ran, key]


@on_both
@pytest.mark.parametrize("first", ["Python", "JavaScript"])
def test_a_step_replays_in_the_other_language(request, store, node, first):
    huge = request.node.callspec.params["server"] == "embedded"
    store.task("Shared").save("input", {"b": 1.0, "10": [0.5, 2**64], "9": "é"})
    languages = {
        "Python": lambda: shared_steps(store.task("Shared"), huge),
        "JavaScript": lambda: json.loads(node(PROGRAMS / "shared-steps.js", "Shared", "huge" * huge)),
    }
    ran, key = languages.pop(first)()
    assert len(ran) == 7 + huge
    assert languages.popitem()[1]() == [[], key]


def spellings(chance):
    """Several ways to write one random number."""
    digits = chance.randrange(10 ** chance.choice([0, 1, 3, 15, 16, 17, 21, 22, 40]))
    power = chance.choice([0, chance.randint(-25, 25), chance.randint(-400, 400)])
    number = Decimal(f"{chance.choice('+-')}{digits}e{power}")
    plain, zeros = f"{number:f}", "0" * chance.randint(1, 20)
    sign = "-" * number.is_signed()
    return [
        plain,
        plain + "." * ("." not in plain) + zeros,
        f"{number:e}",
        f"{sign}{digits}.{zeros}E{power:+04}",
        f"{sign}0.{zeros}{digits}e{power + len(zeros) + len(str(digits))}",
    ]


@embedded
def test_a_number_has_one_digest_in_both_languages_however_it_is_spelt(store, node):
    chance = random.Random(27)
    texts = [text for _ in range(1000) for text in spellings(chance)]
    texts += [repr(chance.random() * 10.0 ** chance.randint(-323, 308)) for _ in range(1000)]
    store.save("numbers", Raw(f"[{','.join(texts)}]"))
    entry, found = store.get("numbers"), json.loads(node(PROGRAMS / "digests.js"))
    assert found["entry"] == [digest_of("step", [entry], {})] * 3
    digests = {}
    for text, value, theirs in zip(texts, entry.value, found["numbers"], strict=True):
        ours = [digest_of("step", [form], {}) for form in (value, Decimal(text), Raw(text))]
        assert {*ours, *theirs} == {digests.setdefault(Decimal(text), ours[0])}, text
    assert len(set(digests.values())) == len(digests)


def test_the_digest_writes_numbers_as_the_protocol_says():
    numbers = [Decimal("19.90"), Decimal("1.00"), -0.0, -0.05, 1e20, 10**21]
    text = b"[[199e-1,1,0,-5e-2,100000000000000000000,1e21],{}]"
    assert digest_of("step", numbers, {}) == hashlib.sha256(text).hexdigest()


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """examples/typescript, with the client installed from the file that `npm pack` makes."""
    folder, ignored = tmp_path_factory.mktemp("npm"), shutil.ignore_patterns("node_modules", "dist")
    (folder / "node_modules").symlink_to(ROOT / "node_modules")  # for tsc and Node's types
    package = shutil.copytree(ROOT / "packages/js", folder / "package", ignore=ignored)
    project = shutil.copytree(ROOT / "examples/typescript", folder / "project", ignore=ignored)
    manifest = json.loads((project / "package.json").read_text())
    (project / "package.json").write_text(json.dumps(manifest | {"dependencies": {}, "devDependencies": {}}))
    packed = package / run("npm", "pack", "--silent", cwd=package).strip()
    run("npm", "install", "--offline", "--no-audit", "--no-fund", packed, cwd=project)
    assert [path.name for path in (project / "node_modules").glob("[!.]*")] == ["taskstate"]
    return project


@embedded
def test_the_example_type_checks_resumes_and_leaves_only_its_report(server, project):
    token = server.token(["state:read", "state:write", "tasks:write"], isolation="example")

    def worker(task_id):
        return run("node", "dist/worker.js", task_id, cwd=project, url=server.url, token=token).splitlines()

    (project / "claims.ts").write_text(CLAIMS)
    describe = ROOT / "node_modules/.bin/openapi-typescript"
    run(describe, f"{server.url}/api/v1/openapi.json", "--output", "api.d.ts", cwd=project)
    run("npm", "run", "build", cwd=project)
    assert worker("..")[-2:] == ["fetching page 4", "kept report, of 105 bytes"]
    assert worker("..") == ["nothing to do: task_completed"]
    with StateClient(server.url, server.token(isolation="example")) as client:
        job = client.store().task("resumed")
        job.step("page-0", lambda: "zero\n")
        assert worker("resumed")[0] == "fetching page 1"
        assert client.get_task("resumed").status == "succeeded"
        assert [entry.state_id for entry in job.list()] == ["report"]
        assert job.download_bytes("report").startswith(b"zero\n1,customer-1,shipped\n")


@embedded
def test_the_manuals_examples_run(server, token, client, project):
    examples = re.findall(r"```js\n(.*?)```", (ROOT / "docs/reference/javascript.md").read_text(), re.DOTALL)
    (project / "manual.js").write_text("\n".join(examples))
    (project / "report.csv").write_text("city,total\n")
    printed = run("node", "manual.js", cwd=project, url=server.url, token=token).splitlines()
    assert printed == re.findall(r"console\.log.*// (.*)", "".join(examples))
    assert client.get_task("export-7").status == "succeeded"
    assert (project / "copy.csv").read_text() == "city,total\n"
