import asyncio

import pytest

from state.ports import Conflict, Row, Write


@pytest.fixture
async def table(account, container):
    table = account.table(container)
    await table.open()
    return table


def row(key, partition="p", **fields):
    return Row(key, partition, b'{"n":1}', **fields)


async def create(table, *rows):
    return [(await table.commit(row.partition, [Write(row.key, row, None)]))[0] for row in rows]


def keys(rows):
    return [found.row.key for found in rows]


async def test_asking_whether_a_table_exists_does_not_create_it(account, container):
    table = account.table(container)
    assert [await table.exists(), await table.exists()] == [False, False]
    await table.open()
    assert await table.exists()


async def test_a_row_comes_back_as_it_was_written(table):
    value = '[636341866924868914, 0.10000000000000000001, "é😀\\u0000", "2020-01-01T00:00:00.000Z"]'.encode()
    written = Row("ключ::é", "раздел", '{"tags":{"é":"\\""}}'.encode(), value, "stamp", False, 2**52, False, 3)
    (revision,) = await create(table, written)
    found = (await table.read("раздел", ["ключ::é"]))["ключ::é"]
    assert (found.row, found.revision) == (written, revision)


async def test_the_longest_key_works(table):
    key = "é" * 256
    await create(table, row(key, key))
    assert keys(await table.scan("é", limit=5)) == list(await table.read(key, [key])) == [key]


@pytest.mark.parametrize("eventual", [False, True])
async def test_reading_many_leaves_out_the_absent_and_other_partitions(table, eventual):
    await create(table, row("a"), row("b"), row("c", "other"))
    assert set(await table.read("p", ["a", "b"])) == {"a", "b"}
    assert set(await table.read("p", ["a", "c", "d"], eventual=eventual)) <= {"a"}
    assert await table.read("p", ["c"], eventual=eventual) == {}


async def test_creating_twice_conflicts(table):
    await create(table, row("a"))
    with pytest.raises(Conflict):
        await create(table, row("a"))


@pytest.mark.parametrize("change", [row("a"), None], ids=["replace", "remove"])
async def test_an_old_revision_conflicts_even_on_an_absent_row(table, change):
    (first,) = await create(table, row("a"))
    (second,) = await table.commit("p", [Write("a", row("a"), first)])
    with pytest.raises(Conflict):
        await table.commit("p", [Write("a", change, first)])
    assert await table.commit("p", [Write("a", None, second)]) == [None]
    with pytest.raises(Conflict):
        await table.commit("p", [Write("a", change, second)])
    assert await table.read("p", ["a"]) == {}
    assert (await create(table, row("a")))[0] not in (first, second)


async def test_a_commit_applies_all_or_nothing_however_often_it_is_sent(table):
    a, b, c = await create(table, row("a"), row("b"), row("c"))
    await table.commit("p", [Write("c", row("c"), c)])
    before = await table.scan("", limit=10)
    writes = [
        Write("new", row("new"), None),
        Write("a", row("a", stamp="x"), a),
        Write("b", None, b),
        Write("c", None, c),
    ]
    for _ in range(2):
        with pytest.raises(Conflict):
            await table.commit("p", writes)
    assert await table.scan("", limit=10) == before
    await table.commit("p", writes[:3])
    assert keys(await table.scan("", limit=10)) == ["a", "c", "new"]


async def test_a_hundred_writes_fit_in_a_commit_and_in_a_read(table):
    names = [f"k{n}" for n in range(100)]
    revisions = await table.commit("p", [Write(name, row(name), None) for name in names])
    found = await table.read("p", names)
    assert [found[name].revision for name in names] == revisions


async def test_of_writers_on_one_revision_exactly_one_wins(table):
    (revision,) = await create(table, row("a"))
    attempts = [table.commit("p", [Write("a", row("a", stamp=str(n)), revision)]) for n in range(10)]
    outcomes = await asyncio.gather(*attempts, return_exceptions=True)
    (winner,) = [n for n, outcome in enumerate(outcomes) if not isinstance(outcome, Conflict)]
    assert (await table.read("p", ["a"]))["a"].row.stamp == str(winner)


async def test_a_scan_is_in_utf8_order_across_partitions(table):
    # UTF-16 would put the last two the other way round.
    ordered = ["k", "k+", "k-", "k0", "k::a", "k@", "k_", "kz", "ké", "kя", "kｚ", "k𐐨"]
    await create(table, *(row(key, key) for key in reversed(ordered)), row("j"), row("l"))
    assert keys(await table.scan("k", limit=100)) == ordered
    assert keys(await table.scan("k", after="k", limit=2)) == ordered[1:3]
    assert keys(await table.scan("k", after="kя", limit=100)) == ordered[-2:]
    assert keys(await table.scan("k", after="a", limit=1)) == ["k"]
    assert await table.scan("k", after="z", limit=1) == []
    assert keys(await table.scan("k_", limit=100)) == ["k_"]


async def test_a_scan_narrows_by_partition_and_to_listed_rows(table):
    await create(table, row("a", value=b"1"), row("b", listed=False), row("c", "other"))
    assert keys(await table.scan("", limit=9, partition="p")) == ["a", "b"]
    assert keys(await table.scan("", limit=9, listed_only=True)) == ["a", "c"]
    assert (await table.scan("a", limit=1))[0].row.value is None
    assert (await table.scan("a", limit=1, values=True))[0].row.value == b"1"


async def test_due_finds_rows_whose_time_has_come(table):
    await create(
        table, row("past", due_at=5, value=b"1"), row("now", "q", due_at=10), row("later", due_at=11), row("never")
    )
    assert sorted(keys(await table.due(10, limit=9))) == ["now", "past"]
    assert len(await table.due(10, limit=1)) == 1
    assert [found.row.value for found in await table.due(10, limit=9, partition="p")] == [b"1"]


async def test_a_removal_without_a_revision_needs_only_that_the_row_exists(table):
    await table.commit("p", [Write("a", Row("a", "p", b"{}"), None)])
    await table.commit("p", [Write("b", Row("b", "p", b"{}"), None), Write("a", None, None)])
    with pytest.raises(Conflict):
        await table.commit("p", [Write("b", None, None), Write("a", None, None)])
    assert keys(await table.scan("", limit=9)) == ["b"]
