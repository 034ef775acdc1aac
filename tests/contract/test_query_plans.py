"""SQLite's work follows what a query returns, and not how many other rows there are."""

import re
import sqlite3
from contextlib import closing

import pytest

from state.ports import Row, Write
from tests.support.app import STATE, STORE, TASK, App, ok


@pytest.fixture
async def app(tmp_path):
    app = App(tmp_path)
    await app.api.save("z", 1)
    yield app
    await app.aclose()


def database_of(table):
    return table._database


async def steps_of(table, work):
    """How many instructions SQLite runs for the reads of `work`."""
    steps = []
    database_of(table)._reader.set_progress_handler(lambda: steps.append(1), 1)
    await work()
    database_of(table)._reader.set_progress_handler(None, 1)
    return len(steps)


async def fill(table, prefix, **fields):
    rows = [Row(f"{prefix}{number}", "state::other", b"[3,{}]", **fields) for number in range(500)]
    await table.commit("state::other", [Write(row.key, row, None) for row in rows])


@pytest.mark.parametrize("query", [{}, {"reverse": True}, {"prefix": "k"}, {"kind": "all"}])
async def test_a_listing_does_not_walk_unlisted_rows(app, query):
    table = (await app.store()).records.table

    async def listing():
        ok(await app.api.get(STATE, params={"limit": 1, **query}))

    await listing()
    before = await steps_of(table, listing)
    for prefix in ("state::::receipt::", "state::k", "state::zz", "task::gone::"):
        await fill(table, prefix, listed=False)
    assert await steps_of(table, listing) <= before + 20


async def test_a_completion_does_not_walk_the_due_rows_of_other_partitions(app):
    table = (await app.store()).records.table

    async def complete(task):
        ok(await app.api.report("succeeded", 0, task=task))
        await app.feed()

    before = await steps_of(table, lambda: complete("first"))
    await fill(table, "state::k", due_at=1)
    assert await steps_of(table, lambda: complete("second")) <= before + 100


async def test_an_index_serves_every_statement_and_every_condition_on_a_range(app):
    table, statements = (await app.store()).records.table, set()
    database = database_of(table)
    for connection in (database._reader, database._writer):
        connection.set_trace_callback(statements.add)
    await app.api.save("a::b::c", 1, ttl=1)
    await app.api.save_blob("file", scope=TASK)
    ok(await app.api.post(f"{STORE}/bulk/delete-prefix", json={"prefix": "z"}))
    for path in (STATE, f"{TASK}/state", f"{TASK}/locks", f"{STORE}/usage", "/tasks"):
        ok(await app.api.get(path))
    ok(await app.api.report("succeeded", 0))
    await app.feed()
    await app.sweep(after=200)
    ok(await app.api.delete("/tasks/job"))
    await app.sweep(after=200)

    queries = {sql for sql in statements if sql.startswith(("SELECT", "UPDATE", "DELETE"))}
    assert {sql.split()[0] for sql in queries} == {"SELECT", "UPDATE", "DELETE"}
    with closing(sqlite3.connect(app.data / "state.db")) as planner:
        for sql in queries:
            (plan,) = [row[3] for row in planner.execute(f"EXPLAIN QUERY PLAN {sql}")]  # a sort would be a second step
            conditions = sql.partition(" WHERE ")[2]
            assert plan.startswith("SEARCH"), (sql, plan)
            assert "listed" not in conditions or "INDEX listed:" in plan, (sql, plan)
            assert "NOT seen" not in conditions or "INDEX unseen:" in plan, (sql, plan)
            assert not re.match(r"due_at .* partition", conditions) or "partition=? AND due_at<?" in plan, (sql, plan)
