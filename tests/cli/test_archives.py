"""export, import, purge and task rm, between real servers."""

import hashlib
import json
import os
import re
import threading
import zipfile
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from functools import partial

import pytest
from msgspec import Raw
from msgspec.structs import replace

from taskstate import StateClient, Store, Task, as_typed, exact
from taskstate.archive import exporting, importing, layout
from taskstate.protocol.errors import Superseded, TaskCanceled, Unavailable
from taskstate.protocol.views import TaskSnapshot
from tests.support.commands import failure, in_process, out
from tests.support.server import serve

STORES = "stateStores: {Video: {scopes: [tester], defaultTaskStateTtl: 86400}, Vault: {scopes: [tester, archivist]}}"
OWN_DEFAULTS = "stateStores: {Video: {defaultTtl: 60, concurrency: firstWrite}, Vault: {}}"
ODD_TEXT = b'{ "n":\r\n\t0.10000000000000000001, "s": "\\u00e9\xe2\x80\xa8" }'
FILM = os.urandom(9_000_000)
ENTRY_FIELDS = ("segments", "ttl", "expires_at", "ttl_expires_at", "ttl_is_task_default", "tags", "sensitive")
MORE_ENTRY_FIELDS = ("keep_after_task", "content_type", "size", "sha256", "has_blob")


@contextmanager
def running(folder, stores, **options):
    (folder / "state-stores.yaml").write_text(stores)
    with serve(folder, **options) as server:
        server.command = partial(in_process, server)
        with StateClient(server.url, server.token(isolation="*"), isolation_key="::") as server.admin:
            yield server


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    with running(tmp_path_factory.mktemp("source"), STORES) as server:
        client = server.admin
        store, video = client.store(), client.store("Video", isolation_key="Acme")
        store.save("Reports/Q1 2026", Raw(ODD_TEXT), tags={"kind": "a:b\n"}, ttl=7200)
        store.save(f"video::{exact('aB::c')}", "x" * 70_000)
        store.save("nothing", None)
        store.upload("../empty", b"", content_type="text/plain")
        client.store("Vault").save("secret", "s", sensitive=True)
        with video.task("Encode-7").running(cleanup_after=3600) as job:
            job.progress(0.5, "half")
            job.save("page", 4)
            job.upload("film", FILM, content_type="video/mp4", keep_after_task=True, ttl=99_999)
            job.upload("log", b"small", sensitive=True, tags={"a": "b"})
        store.task("closed").save("result", 1, keep_after_task=True)
        client.complete_task("closed", "failed", cleanup_after=0, failure="why")
        client.report_task("no-state", "running", isolation_key="only-tasks")
        yield server


@pytest.fixture(scope="module")
def archive(source):
    path = source.folder / "hub.zip"
    assert json.loads(out(source.command("export", path, "--json")))["entries"] == 9
    return path


@pytest.fixture
def target(tmp_path):
    with running(tmp_path, OWN_DEFAULTS) as server:
        yield server


def contents(server):
    """All that a move has to keep."""
    client = server.admin
    tenants = ["::", *(as_typed(tenant.isolation_key, [tenant.spelling]) for tenant in client.tenants())]
    found = {}
    for tenant in tenants:
        for store in ("DefaultStateStore", "Video", "Vault"):
            for entry in client.store(store, isolation_key=tenant).list(kind="all", values=True):
                fields = [getattr(entry, name) for name in ENTRY_FIELDS + MORE_ENTRY_FIELDS]
                found[tenant, store, entry.id] = [bytes(entry.json), *fields]
        for task in client.tasks(isolation_key=tenant):
            times = (task.created, task.completed_at, task.cleanup.deadline, task.cleanup_state_after_seconds)
            found[tenant, task.id] = (task.spelling, task.status, task.failure, task.attempt, task.progress, times)
    return found


def rewritten(archive, path, change):
    with zipfile.ZipFile(archive) as old, zipfile.ZipFile(path, "w") as new:
        for name in old.namelist():
            if (data := change(name, old.read(name))) is not None:
                new.writestr(name, data)
    return path


def test_a_hub_moves_to_another_backend_and_back(source, archive, backend, tmp_path, monkeypatch):
    monkeypatch.setattr(layout, "PART_LINES", 2)
    (tmp_path / "there").mkdir()
    (tmp_path / "back").mkdir()
    with (
        running(tmp_path / "there", OWN_DEFAULTS, settings=backend and backend.settings) as there,
        running(tmp_path / "back", STORES) as back,
    ):
        assert out(there.command("import", archive)) == "Imported 9 entries (9.1 MB) and 3 tasks.\n"
        out(there.command("export", tmp_path / "again.zip"))
        out(back.command("import", tmp_path / "again.zip"))
        assert contents(source) == contents(there) == contents(back)
        assert back.admin.store("Video", isolation_key="Acme").task("encode-7").download_bytes("film") == FILM
    assert archive.stat().st_mode & 0o777 == 0o600


def test_an_import_can_be_repeated_and_changes_only_what_it_is_told_to(source, archive, target, monkeypatch):
    client = target.admin
    client.store().save("nothing", "mine", sensitive=True)
    with monkeypatch.context() as patched:
        patched.setattr(importing._Import, "_upload", lambda *_: Unavailable("The server went away."))
        assert failure(target.command("import", archive))[0] == 6
    mine = client.complete_task("no-state", "canceled", isolation_key="only-tasks")
    result = json.loads(out(target.command("import", archive, "--json")))
    assert result["entries"] >= 3 and result["entries"] + result["existingEntries"] == 9
    assert "isolation::only-tasks::task::no-state" in result["existingTasks"]
    assert client.store().value("nothing") == "mine"

    assert "Left 3 tasks unchanged" in out(target.command("import", archive, "--overwrite"))
    assert client.get_task("no-state", isolation_key="only-tasks") == mine
    moved, original = contents(target), contents(source)
    assert [key for key in original if moved[key] != original[key]] == [("only-tasks", mine.id)]

    client.complete_task("Encode-7", cleanup_after=0, isolation_key="Acme")
    refused = target.command("import", archive)
    assert refused.returncode == 4 and b"2 entries could not be imported" in refused.stderr


def test_what_has_expired_since_the_export_stays_out(archive, target, monkeypatch):
    class Later(datetime):
        @classmethod
        def now(cls, zone):
            return datetime.now(zone) + timedelta(hours=3)

    monkeypatch.setattr(importing, "datetime", Later)
    live = target.admin.store("Video", isolation_key="Acme").task("Encode-7")
    live.save("page", "live")
    result = json.loads(out(target.command("import", archive, "--json", "--overwrite")))
    assert live.value("page") == "live"
    assert (result["entries"], result["expiredEntries"], result["refused"]) == (6, 3, {})


def test_a_damaged_or_unfit_archive_is_refused_before_anything_is_written(archive, target, tmp_path):
    path, whole = tmp_path / "damaged.zip", archive.read_bytes()
    lines, files = "entries/000001.jsonl", "entries/000001.bin"

    def changed(member, change):
        return rewritten(archive, path, lambda name, data: change(data) if name == member else data).read_bytes()

    for damaged, said in [
        (whole[: len(whole) // 2], "its end is missing"),
        (whole[:5_000_000] + bytes([whole[5_000_000] ^ 1]) + whole[5_000_001:], f"'{files}' is damaged"),
        (changed(files, lambda data: data[:-1]), f"'{files}' is damaged: the bytes of"),
        (changed(files, lambda data: data.replace(b"small", b"smell")), "the bytes of 'log'"),
        (changed(files, lambda _: None), f"no member '{files}'"),
        (changed(lines, lambda data: data.partition(b"\n")[2]), f"'{lines}' is damaged"),
        (changed("tasks/000001.jsonl", lambda _: None), "no member 'tasks/000001.jsonl'"),
        (changed("manifest.json", lambda data: data[:-9]), "'manifest.json' is damaged"),
        (changed("manifest.json", lambda data: b"// edited\n" + data), "JSON has no comments"),
        (changed("manifest.json", lambda _: b'{"version": 3, "new": 1}'), "version 3"),
    ]:
        path.write_bytes(damaged)
        code, message = failure(target.command("import", path))
        assert code == 2 and said in message
    assert failure(target.command("import", archive, TASKSTATE_TOKEN=target.token(isolation="Acme")))[0] == 5
    target.admin.store(isolation_key="ACME").save("a", 1)
    assert "tenants --release" in failure(target.command("import", archive))[1]
    assert failure(target.command("export", "-"))[0] == 2
    assert len(contents(target)) == 1


def test_an_export_takes_one_store_tenant_or_task_and_never_leaves_anything_out(source, tmp_path):
    path = tmp_path / "part.zip"

    def export(*arguments, **token):
        settings = {"TASKSTATE_TOKEN": source.token(**token)} if token else {}
        return source.command("export", path, "--json", *arguments, **settings)

    no_secrets = ["state:read", "tasks:read"]
    for done, code, said in [
        (export(scopes=no_secrets, isolation="Acme"), 5, "'log' (task 'encode-7', tenant 'acme', store 'Video')"),
        (export(name="tester"), 5, "does not reach every tenant"),
        (export(name="archivist", isolation="*"), 5, "2 of the 3 stores"),
        (export("--task", "Encode-7"), 3, "no task"),
        (export("--store", "Typo"), 3, "no store"),
        (export("--isolation", "typo"), 3, "nothing"),
    ]:
        assert failure(done)[0] == code and said in failure(done)[1]
    assert list(tmp_path.iterdir()) == []
    for done, tasks, entries in [
        (export("--store", "video"), 1, 3),
        (export("--isolation", "::"), 1, 6),
        (export("--isolation", "::", name="tester"), 1, 6),
        (export(isolation="Acme"), 1, 3),
        (export("--isolation", "only-tasks"), 1, 0),
        (export("--task", "closed"), 1, 1),
    ]:
        assert [json.loads(out(done))[name] for name in ("tasks", "entries")] == [tasks, entries]


def test_an_export_rescues_a_server_whose_database_was_deleted(target, tmp_path):
    target.admin.store().task("job").save("a", 1)
    (target.data / "state.db").unlink()
    assert out(target.command("export", tmp_path / "rescued.zip")) == "Exported 1 entry (1 byte) and 1 task.\n"


def test_purge_and_task_rm_show_the_count_and_ask(archive, tmp_path):
    with running(tmp_path, "stateStores: {Video: {scopes: [a]}, Vault: {scopes: [b]}}") as server:
        run = server.command
        out(run("import", archive))
        out(run("set", "more", "1", "-s", "Vault", "--isolation", "Acme"))
        declined = run("purge", "--isolation", "Acme", stdin=b"n\n")
        assert declined.returncode == 1 and b"4 entries (9.0 MB in Video, Vault) and 1 task record?" in declined.stderr
        assert b"What is written from now on may go too." in declined.stderr
        assert out(run("purge", "--isolation", "Acme", "--dry-run")) == "1\t4\n"
        assert out(run("purge", "--isolation", "Acme", "--yes")) == "1\t4\n"
        assert failure(run("purge", "--isolation", "Acme", "--yes"))[0] == 3
        assert run("task", "rm", "closed", stdin=b"y\n").stdout.strip() == b"1\t1"
        assert failure(run("task", "rm", "closed", "--yes"))[0] == 3
        assert [line.split("\t")[:2] for line in out(run("task", "ls", "--all-tenants")).splitlines()] == [
            ["only-tasks", "no-state"]
        ]
        assert len(server.blob_files()) == 2


def test_a_tenant_that_comes_during_an_export_keeps_its_spelling(target, tmp_path, monkeypatch):
    copy_stores = exporting._Export._copy_stores

    def sign_up_first(self, stores):
        target.admin.store(isolation_key="NewCo").task("job").save("a", 1)
        copy_stores(self, stores)

    monkeypatch.setattr(exporting._Export, "_copy_stores", sign_up_first)
    out(target.command("export", tmp_path / "all.zip"))
    with zipfile.ZipFile(tmp_path / "all.zip") as written:
        lines = [json.loads(written.read(name)) for name in written.namelist() if name.endswith(".jsonl")]
    assert [line["isolationKey"] for line in lines] == ["NewCo"] * 2


def test_an_import_that_could_not_finish_writes_nothing(target, tmp_path):
    target.admin.store().task("job").save("large", "x" * 2_000_000)
    out(target.command("export", tmp_path / "all.zip"))
    target.admin.remove_task("job")
    reader = target.token(["state:read", "tasks:write"])
    code, said = failure(target.command("import", tmp_path / "all.zip", TASKSTATE_TOKEN=reader))
    assert (code, "state:write" in said, list(target.admin.tasks())) == (5, True, [])


@pytest.fixture
def move(target, tmp_path):
    """A function that exports `target` and imports it into a new server, whose client it returns."""
    (tmp_path / "new").mkdir()
    with running(tmp_path / "new", OWN_DEFAULTS) as new:

        def export_and_import(*options):
            exported = json.loads(out(target.command("export", tmp_path / "all.zip", "--json", *options)))
            imported = json.loads(out(new.command("import", tmp_path / "all.zip", "--json")))
            assert (exported["entries"], exported["bytes"]) == (imported["entries"], imported["bytes"])
            return new.admin

        yield export_and_import


def test_an_attempt_that_was_stopped_stays_stopped(target, move):
    client = target.admin
    for name in ("canceled", "superseded", "current"):
        client.restore_task(name, TaskSnapshot(status="running", attempt=7))
    client.complete_task("canceled", "canceled")
    client.complete_task("superseded", "succeeded")
    with suppress(ZeroDivisionError), client.store().task("ended").running():
        raise ZeroDivisionError
    for name in ("canceled", "superseded"):
        client.report_task(name, "running", reopen=True)

    new = move()
    new.report_task("ended", "running")
    for name, error in [("canceled", TaskCanceled), ("superseded", Superseded), ("ended", Superseded)]:
        with pytest.raises(error):
            new.store().task(name, attempt=client.get_task(name).attempt).save("page", 1)
    new.store().task("current", attempt=7).save("page", 1)


def test_an_import_is_no_activity_of_its_tasks(target, move, monkeypatch):
    long_ago, add_task = datetime(2020, 1, 1, tzinfo=UTC), exporting._Export._add_task
    job = target.admin.store().task("job")
    job.save("small", 1)
    job.save("large", "x" * 70_000)
    job.upload("film", FILM)

    def idle(self, task):
        add_task(self, replace(task, created=long_ago, modified=long_ago, last_activity=long_ago))

    monkeypatch.setattr(exporting._Export, "_add_task", idle)
    new = move()
    assert new.get_task("job").last_activity == long_ago
    new.store().task("job").save("small", 2)
    assert new.get_task("job").last_activity > long_ago


@pytest.mark.parametrize("options", [(), ("--store", "DefaultStateStore")], ids=["all", "store"])
def test_what_a_removal_or_a_restart_took_during_an_export_stays_out(target, move, monkeypatch, options):
    monkeypatch.setattr(layout, "PART_LINES", 4)
    client, copy_entries = target.admin, exporting._Export._copy_entries
    for name in ("removed", "restarted", "untouched"):
        client.store().task(name).save("checkpoint", "old")
        client.store().task(name).upload("result", b"kept", keep_after_task=True)

    def then_change(self, *arguments):
        copy_entries(self, *arguments)
        self._pipeline.drain()
        client.complete_task("restarted", "failed", cleanup_after=0)
        client.remove_task("removed")
        client.report_task("restarted", "running")
        client.store().task("restarted").save("checkpoint", "new")

    monkeypatch.setattr(exporting._Export, "_copy_entries", then_change)
    new = move(*options)
    assert [(task.task_id, task.status) for task in new.tasks()] == [("restarted", "running"), ("untouched", "created")]
    assert [(entry.task_id, entry.state_id) for entry in new.store().list(kind="all")] == [
        ("restarted", "result"),
        ("untouched", "checkpoint"),
        ("untouched", "result"),
    ]


def test_a_task_that_is_removed_after_its_line_was_written_stays_out_whole(target, move, monkeypatch):
    void_lost_entries = exporting._Export._void_lost_entries
    for name in ("removed", "untouched"):
        target.admin.store().task(name).save("checkpoint", 1)

    def remove_first(self):
        target.admin.remove_task("removed")
        void_lost_entries(self)

    monkeypatch.setattr(exporting._Export, "_void_lost_entries", remove_first)
    new = move()
    assert [task.task_id for task in new.tasks()] == [e.task_id for e in new.store().list(kind="all")] == ["untouched"]


def test_a_task_that_did_not_change_during_an_export_is_not_listed_again(target, tmp_path, monkeypatch):
    long_ago = datetime(2020, 1, 1, tzinfo=UTC)
    target.admin.restore_task("job", TaskSnapshot(status="running", modified=long_ago))
    target.admin.store().task("job").save("a", 1)
    monkeypatch.setattr(exporting._Export, "_recheck", None)  # which fails any call
    out(target.command("export", tmp_path / "all.zip"))


def test_an_archive_of_version_1_opens_whole(source, archive, target, tmp_path):
    def as_version_1(name, data):
        if name.startswith("tasks/"):
            return re.sub(rb',"attemptState":"\w+"', b"", data)
        if name != "manifest.json":
            return data
        manifest = json.loads(data)
        for part in manifest["tasks"]:
            with zipfile.ZipFile(archive) as zipped:
                part["sha256"] = hashlib.sha256(as_version_1(part["lines"], zipped.read(part["lines"]))).hexdigest()
        return json.dumps(manifest | {"version": 1})

    out(target.command("import", rewritten(archive, tmp_path / "old.zip", as_version_1)))
    assert contents(target) == contents(source)


def test_a_tasks_values_and_small_files_are_imported_together(target, move, monkeypatch):
    job, files = target.admin.store().task("job"), {f"file{n:02}": os.urandom(n) for n in range(70)}
    job.upload_many(files, content_type="a/b", tags={"a": "b"}, ttl=600)
    job.save_many({"a": 1, "z": 2})
    monkeypatch.setattr(importing._Import, "_upload", None)  # which fails any file that goes by itself
    new = move().store().task("job")
    assert {entry.state_id: new.download_bytes(entry) for entry in new.list(has_blob=True)} == files
    for old, copy in zip(job.list(), new.list(), strict=True):
        assert all(getattr(old, name) == getattr(copy, name) for name in ENTRY_FIELDS + MORE_ENTRY_FIELDS)


def test_an_export_asks_about_many_tasks_at_once(target, move, monkeypatch):
    with target.admin.store().task("root").running(cleanup_after=-1) as root:
        for name in "abc":
            with root.subtask(name).running() as subtask:
                subtask.subtask("leaf").save("a", 1)
    together = threading.Barrier(3, timeout=60)

    def once_all_have_begun(method):
        def waiting(task, **options):
            if task.id != "root" and "kind" not in options:
                together.wait()
            yield from method(task, **options)

        return waiting

    with monkeypatch.context() as patched:
        for name in ("list", "subtasks"):
            patched.setattr(Task, name, once_all_have_begun(getattr(Task, name)))
        new = move("--task", "root")
    assert len(list(new.tasks())) == 7 and len(list(new.store().list(kind="all"))) == 3


def test_an_export_fails_if_its_count_does(target, tmp_path, monkeypatch):
    target.admin.store().save("a", 1)
    usage = Store.usage

    def cut_short(store):
        yield from usage(store)
        raise Unavailable("The server went away.")

    monkeypatch.setattr(Store, "usage", cut_short)
    assert failure(target.command("export", tmp_path / "all.zip"))[0] == 6
    assert not (tmp_path / "all.zip").exists()
