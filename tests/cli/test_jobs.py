"""Steps, sub-tasks and limits from a shell, and their way through an archive."""

import json
import shlex
from contextlib import suppress
from functools import partial

import pytest

from taskstate import NoMoreAttempts, PreconditionFailed, Step, TaskCompleted, TaskFailed
from tests.support.commands import failure, in_process, out
from tests.support.processes import TASKSTATE
from tests.support.server import serve

COMMAND = shlex.join(TASKSTATE)


def started(folder):
    (folder / "state-stores.yaml").write_text("stateStores: {Other: {}}")
    with serve(folder) as server, server.client() as server.api:
        server.command = partial(in_process, server)
        yield server


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    yield from started(tmp_path_factory.mktemp("jobs"))


@pytest.fixture
def target(tmp_path):
    yield from started(tmp_path)


def test_a_step_stores_a_programs_output_only_if_it_succeeds(server, tmp_path):
    script = f"echo ran >> {tmp_path}/runs; printf 'a\\0b'; exit $CODE"

    def step(code, *more):
        return server.command("step", "Fetch", "-t", "shell", "--", "sh", "-c", script, *more, CODE=code)

    assert (step("3").returncode, step("3").stdout) == (3, b"")
    assert out(step("0")) == out(step("1")) == "a\0b" and (tmp_path / "runs").read_text() == 3 * "ran\n"
    assert failure(step("0", "changed"))[0] == 2
    assert out(server.command("steps", "ls", "-t", "shell")).split("\t")[::3] == ["Fetch", "3"]
    assert json.loads(out(server.command("steps", "ls", "-t", "shell", "--json")))[0]["entry"]["taskId"] == "shell"
    assert [server.command("steps", "forget", "Fetch", "-t", "shell").returncode for _ in range(2)] == [0, 3]
    assert "--task" in failure(server.command("step", "a", "--", "true"))[1]


def test_a_script_fans_out_with_the_token_of_its_attempt(server):
    server.api.store().save("config::greeting", "hello")
    child = f"{COMMAND} step copy -- {COMMAND} get input --task parent"
    script = f"""set -e
        {COMMAND} set input "$(TASKSTATE_TASK= {COMMAND} get config::greeting)" > /dev/null
        {COMMAND} run --task "$({COMMAND} task subtask A)" -- sh -c {shlex.quote(child)}
        {COMMAND} task wait "$TASKSTATE_TASK" --subtasks"""
    assert out(server.run("run", "-t", "parent", "--read", "config::", "--", "sh", "-c", script)) == '"hello"\n'
    assert out(server.command("task", "ls", "--parent", "parent")).startswith("parent::subtask::A~exact~\tsucceeded")
    assert "sub-tasks\t1 succeeded" in out(server.command("task", "show", "parent"))


def test_each_end_that_a_queue_must_tell_apart_has_its_own_exit_code(server):
    def run(task, script, *options):
        return server.run("run", "-t", task, *options, "--", "sh", "-c", script)

    assert [run("twice", "true").returncode for _ in range(2)] == [0, 11]
    assert [run("lookalike", "exit 11", "--max-attempts", "1").returncode for _ in range(2)] == [1, 12]
    hung = run("hung", "sleep 600", "--time-limit", "1")
    assert failure(hung) == (1, "taskstate: The attempt ran past its time limit of 1 s.\n")
    assert failure(run("unstarted", "true", "--read", "a:::b"))[0] == 2
    assert server.command("task", "show", "unstarted").returncode == 3


def test_the_latest_failure_its_history_and_its_error_can_be_found(server):
    for name in ("earlier", "latest"):
        with suppress(OSError), server.api.store().task(name).running(worker="w1"):
            raise OSError("no\x1bdisk")
    assert out(server.command("task", "ls", "--status", "failed", "--newest", "--limit", "1")).startswith("latest\t")
    assert "earlier\t" in out(server.command("task", "ls", "--since", "1h"))
    assert out(server.command("task", "show", "latest", "--attempts")).startswith("1\tfailed\tw1\t")
    assert out(server.command("task", "errors", "latest")).endswith("OSError: no\\x1bdisk\n\n")
    out(server.command("task", "complete", "latest", "--status", "failed", "--no-retry"))
    assert server.api.get_task("latest").final


@pytest.mark.parametrize(
    ("command", "status"), [("complete", "succeeded"), ("cancel", "canceled"), ("reopen", "running")]
)
def test_a_report_can_hold_for_one_version_of_the_task(server, command, status):
    earlier, current = (server.api.begin_attempt(command).version for _ in range(2))
    assert current in out(server.command("task", "show", command))
    assert "has changed since" in failure(server.command("task", command, command, "--if-version", earlier))[1]
    with pytest.raises(PreconditionFailed):
        getattr(server.api, f"{command}_task")(command, if_version=earlier)
    out(server.command("task", command, command, "--if-version", current))
    assert server.api.get_task(command).status == status


@pytest.fixture(scope="module")
def tree(server):
    """A failed parent with a finished, a finally failed and an unstarted sub-task, and a level below."""
    store = server.api.store()
    for _ in range(2):
        with suppress(TaskFailed), store.task("Tree").running(max_attempts=3, time_limit=600) as job:
            key = job.step_key("a")
            job.step(Step("a", keep_after_task=True), int)
            done, stuck, _ = (job.subtask(name) for name in ("Done", "stuck", "waiting"))
            with suppress(TaskCompleted), done.running() as part:
                part.subtask("deep").save("x", 1)
            server.api.complete_task(stuck.id, "failed", retry=False)
            raise TaskFailed("later")
    return key


def described(client):
    fields = (
        "task_id",
        "spelling",
        "status",
        "final",
        "subtasks",
        "attempts",
        "attempts_left",
        "incarnation",
        "parent",
    )
    return [[getattr(task, field) for field in fields] for task in client.tasks(prefix="tree")]


@pytest.mark.parametrize("selection", [[], ["--task", "tree"], ["--store", "DefaultStateStore"]])
def test_a_tree_moves_whole_and_goes_on(server, tree, target, tmp_path, selection):
    out(server.command("export", tmp_path / "tree.zip", *selection))
    out(target.command("import", tmp_path / "tree.zip"))
    assert described(target.api) == described(server.api) and len(described(target.api)) == 5
    [before], [after] = (one.api.store().task("tree").steps() for one in (server, target))
    assert (after.started, after.finished) == (before.started, before.finished)

    with target.api.store().task("tree").running(cleanup_after=0) as job:
        assert (job.step_key("a"), job.step("a", str)) == (tree, 0)
        assert job.subtask("Done").subtask("deep").value("x") == 1
        with pytest.raises(NoMoreAttempts), job.subtask("stuck").running():
            pass
    target.api.wait_task("tree", until=lambda task: task.cleanup.status == "done")
    assert [entry.state_id for entry in target.api.store().list(kind="task") if "tree" in entry.task_id] == ["step::a"]


def test_a_subtask_moves_with_the_tasks_above_it_but_not_their_state(server, tree, target, tmp_path):
    out(server.command("export", tmp_path / "deep.zip", "--task", "tree::subtask::Done~exact~::subtask::deep"))
    out(target.command("import", tmp_path / "deep.zip"))
    assert len(described(target.api)) == 3
    assert [entry.state_id for entry in target.api.store().list(kind="task")] == ["x"]


def test_a_cleaned_up_parent_moves_with_its_counts(server, target, tmp_path):
    with server.api.store().task("over").running(cleanup_after=0) as job, job.subtask("a").running():
        pass
    out(server.command("export", tmp_path / "over.zip", "--task", "over"))
    out(target.command("import", tmp_path / "over.zip"))
    assert target.api.get_task("over").subtasks == server.api.get_task("over").subtasks
    assert target.api.get_task("over").subtasks.succeeded == 1


def test_a_task_moves_with_the_kept_entries_of_subtasks_that_have_no_record(server, target, tmp_path):
    with server.api.store().task("old").running():
        server.api.store().task("old::subtask::forgotten").save("result", 1, keep_after_task=True)
    out(server.command("export", tmp_path / "old.zip", "--task", "old"))
    out(target.command("import", tmp_path / "old.zip"))
    assert target.api.store().task("old::subtask::forgotten").value("result") == 1
    assert out(target.command("ls", "--task", "old", "--all")).startswith("old::subtask::forgotten\tresult\t")
