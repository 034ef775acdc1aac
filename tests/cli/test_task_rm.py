"""The answer to `task rm` holds for what the question showed."""

import json

import pytest

from tests.cli.test_archives import running
from tests.support.commands import failure, out

STORES = "stateStores: {Video: {scopes: [a, tester]}, Vault: {scopes: [b, tester]}}"
NAMES = ("DefaultStateStore", "Video", "Vault")


@pytest.fixture
def server(tmp_path):
    with running(tmp_path, STORES) as server:
        yield server


@pytest.mark.parametrize("state_id", ["old", "new"])
@pytest.mark.parametrize("store", NAMES)
def test_what_is_written_while_it_asks_stays(server, monkeypatch, store, state_id):
    part = server.admin.store().task("job").subtask("part").id
    for name in NAMES:
        server.admin.store(name).task(part).save("old", 1)

    def write_and_agree(question, **_):
        assert "3 entries" in question and "may go too" not in question
        server.admin.store(store).task(part).save(state_id, 2)
        return True

    monkeypatch.setattr("click.confirm", write_and_agree)
    code, said = failure(server.command("task", "rm", "job"))
    assert code == 4 and "has changed since it was counted" in said
    assert server.admin.store(store).task(part).value(state_id) == 2

    monkeypatch.setattr("click.confirm", lambda *_, **__: True)
    out(server.command("task", "rm", "job"))
    assert [entry for name in NAMES for entry in server.admin.store(name).list(kind="all")] == []


def test_a_script_removes_under_the_version_of_a_dry_run(server):
    def counted():
        return json.loads(out(server.command("task", "rm", "job", "--dry-run", "--json")))["version"]

    job = server.admin.store().task("job")
    job.save("a", 1)
    version = counted()
    job.save("a", 2)
    assert failure(server.command("task", "rm", "job", "--yes", "--if-version", version))[0] == 4
    assert out(server.command("task", "rm", "job", "--yes", "--if-version", counted())) == "1\t1\n"
