import pytest

from state.model.blobs.names import blob_name
from state.ports import BlobChanged, Clock, NewBlob

NAME = "store/blob.1"


@pytest.fixture
async def blobs(account, container):
    blobs = account.blobs(container)
    await blobs.open()
    return blobs


@pytest.mark.parametrize("data", [b"", bytes(range(256))], ids=["empty", "binary"])
async def test_put_stat_list_and_get_agree(blobs, data):
    info = await blobs.put(NAME, data, "image/png", {"key": "a"})
    assert (info.size, '"' in info.etag) == (len(data), False)
    assert [info] == [await blobs.stat(NAME)] == [listed async for listed in blobs.list()]
    assert await blobs.get(NAME, info.etag, 0, len(data)) == data


async def test_several_blobs_are_put_at_once_also_into_different_folders(blobs):
    new = [NewBlob(f"store/{n % 2}/blob.{n}", b"x" * n, "text/plain", {"key": str(n)}) for n in range(5)]
    for blob, info in zip(new, await blobs.put_all(new), strict=True):
        assert info == await blobs.stat(blob.name)
        assert await blobs.get(blob.name, info.etag, 0, info.size) == blob.data


async def test_a_range_is_exact(blobs):
    info = await blobs.put(NAME, b"0123456789", "text/plain", {})
    assert await blobs.get(NAME, info.etag, 3, 4) == b"3456"


@pytest.mark.parametrize("length", [0, 3])
async def test_a_reader_notices_another_blob_or_none(blobs, length):
    old = await blobs.put(NAME, b"one", "text/plain", {})
    new = await blobs.put(NAME, b"other", "text/plain", {})
    with pytest.raises(BlobChanged):
        await blobs.get(NAME, old.etag, 0, length)
    assert await blobs.delete([NAME]) == set()
    with pytest.raises(BlobChanged):
        await blobs.get(NAME, new.etag, 0, length)
    assert await blobs.stat(NAME) is None


async def test_deleting_takes_any_number_of_names_present_or_not(blobs):
    for name in ("store/0", "store/299", "store/kept"):
        await blobs.put(name, b"x", "text/plain", {})
    assert await blobs.delete([f"store/{n}" for n in range(300)]) == set()
    assert await blobs.delete(["store/0"]) == set()
    assert [info.name async for info in blobs.list()] == ["store/kept"]


async def test_the_longest_name_works(blobs):
    name = blob_name("0" * 16, "é" * 256, "0" * 24)
    await blobs.put(name, b"x", "text/plain", {"key": "%C3%A9" * 256})
    assert [info.name async for info in blobs.list()] == [name]
    await blobs.delete([name])
    assert await blobs.stat(name) is None


async def test_a_blob_is_copied_by_blocks_and_joined_once(blobs):
    await blobs.put(NAME, b"0123456789", "text/plain", {})
    source = await blobs.copy_source(NAME, Clock().now() + 600_000)
    assert await blobs.staged_blocks("store/copy") == {}
    for block_id, start, length in ((b"b", 6, 4), (b"a", 0, 6)):
        await blobs.copy_block("store/copy", block_id, source, start, length)
    assert (await blobs.staged_blocks("store/copy"), await blobs.stat("store/copy")) == ({b"a": 6, b"b": 4}, None)
    await blobs.join_blocks("store/copy", [b"a", b"b"], "text/plain", {})
    info = await blobs.stat("store/copy")
    await blobs.join_blocks("store/copy", [b"a", b"b"], "text/plain", {})
    assert await blobs.get("store/copy", info.etag, 0, 10) == b"0123456789"
    await blobs.delete([NAME])
    with pytest.raises(BlobChanged):
        await blobs.copy_block("store/other", b"a", source, 0, 6)
