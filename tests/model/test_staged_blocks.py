import asyncio
import random
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from state.adapters.embedded import staged_blocks
from state.adapters.embedded.files import FileBlobs
from taskstate.protocol.errors import Unavailable

ids = st.sampled_from([b"a", b"b", b"c"])


async def chunks(data, gate=None):
    if gate:
        await gate.wait()  # once when the block has its place, and once to let it arrive
        await gate.wait()
    yield data


@settings(max_examples=50)
@given(st.lists(st.tuples(ids, st.binary(max_size=4), st.none() | st.integers(0, 9)), min_size=1), st.data())
def test_a_blob_is_its_listed_blocks_whatever_their_order_repeats_and_hints(puts, data):
    latest = {block_id: content for block_id, content, _ in puts}
    listed = data.draw(st.lists(st.sampled_from(sorted(latest))))

    async def upload(folder):
        blobs, other_process = FileBlobs(folder, "store", None), FileBlobs(folder, "store", None)
        for block_id, content, hint in puts:
            await data.draw(st.sampled_from([blobs, other_process])).put_block(
                "id/a", block_id, chunks(content), len(content), hint
            )
        await blobs.put_block_list("id/a", listed)
        assert blobs.path("id/a").read_bytes() == b"".join(latest[block_id] for block_id in listed)
        assert list(folder.glob("staging/*")) == []

    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(upload(Path(folder)))


async def test_hinted_blocks_are_not_copied_in_whatever_order_they_come(tmp_path, monkeypatch):
    monkeypatch.delattr(staged_blocks, "copy_range")
    blobs = FileBlobs(tmp_path, "store", None)
    for block_id, offset in ((b"c", 4), (b"a", 0), (b"b", 2)):
        await blobs.put_block("id/a", block_id, chunks(block_id * 2), 2, offset)
    await blobs.put_block_list("id/a", [b"a", b"b", b"c"])
    assert blobs.path("id/a").read_bytes() == b"aabbcc"


async def test_a_block_still_arriving_cannot_reach_the_committed_blob(tmp_path):
    blobs, gate = FileBlobs(tmp_path, "store", None), asyncio.Barrier(2)
    await blobs.put_block("id/a", b"a", chunks(b"first"), 5, 0)
    late = asyncio.create_task(blobs.put_block("id/a", b"a", chunks(b"again", gate), 5, 0))
    await gate.wait()
    await blobs.put_block_list("id/a", [b"a"])
    await gate.wait()
    await late
    assert blobs.path("id/a").read_bytes() == b"first"


async def test_blocks_outlast_a_crash_that_cut_the_journal_short(tmp_path):
    await FileBlobs(tmp_path, "store", None).put_block("id/a", b"a", chunks(b"aa"), 2, 0)
    (journal,) = tmp_path.glob("staging/*/journal")
    journal.write_bytes(journal.read_bytes() + b"claim 2 4\nblock 2 4 6")
    blobs = FileBlobs(tmp_path, "store", None)
    assert await blobs.staged_blocks("id/a") == {b"a": 2}
    await blobs.put_block("id/a", b"b", chunks(b"bb"), 2, 2)
    await blobs.put_block_list("id/a", [b"a", b"b"])
    assert blobs.path("id/a").read_bytes() == b"aabb"


async def test_a_whole_blob_that_is_still_arriving_counts_as_staged(tmp_path):
    blobs, staged = FileBlobs(tmp_path, "store", None), []

    async def arriving():
        yield bytes(2**20)
        staged.append(await blobs.staged_bytes("id/a"))

    await blobs.put_stream("id/a", arriving())
    assert [*staged, await blobs.staged_bytes("id/a")] == [2**20, 0]


async def test_a_block_that_was_cut_short_counts_as_staged_and_a_hole_does_not(tmp_path):
    blobs, data = FileBlobs(tmp_path, "store", None), random.Random(0).randbytes(2**20)

    async def cut():
        yield data
        raise ConnectionResetError

    with pytest.raises(Unavailable):
        await blobs.put_block("id/a", b"a", cut(), 2**22, 0)
    assert await blobs.staged_bytes("id/a") == 2**20
    await blobs.put_block("id/a", b"b", chunks(data), 2**20, 2**30)
    assert 2**21 <= await blobs.staged_bytes("id/a") < 2**22
