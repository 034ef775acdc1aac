"""How the embedded backend's whole blobs share their threads and syncs."""

import asyncio

import pytest

from state.adapters.embedded import durable_files
from state.adapters.embedded.files import FileBlobs
from taskstate.protocol.errors import Unavailable


@pytest.fixture
async def files(tmp_path):
    files = FileBlobs(tmp_path, "container", signer=None)
    await files.open()
    await files.put("store/first", b"", "a/b", {})
    return files


async def test_each_of_many_writers_is_answered_only_after_its_file_and_its_name_are_synced(files, monkeypatch):
    folder, synced_files, synced_names, folder_syncs = files.path("store"), set(), set(), []

    def sync(path):
        if path == folder:
            synced_names.update(file.name for file in folder.iterdir())
            folder_syncs.append(path)
        else:
            synced_files.add(path.read_bytes())

    async def put(number):
        info = await files.put(f"store/{number}", data := b"x" * number, "a/b", {})
        assert data in synced_files and str(number) in synced_names
        assert (info.name, await files.get(info.name, info.etag, 0, info.size)) == (f"store/{number}", data)

    monkeypatch.setattr(durable_files, "sync", sync)
    await asyncio.gather(*map(put, range(100)))
    assert len(folder_syncs) == 4 + 6


async def test_a_failed_sync_fails_every_writer_that_shared_it_and_leaves_no_draft(files, tmp_path, monkeypatch):
    def sync(path):
        raise OSError(5, "Input/output error")

    monkeypatch.setattr(durable_files, "sync", sync)
    results = await asyncio.gather(
        *(files.put(f"store/{n}", b"x", "a/b", {}) for n in range(30)), return_exceptions=True
    )
    assert all(isinstance(result, Unavailable) for result in results)
    assert list((tmp_path / "staging").iterdir()) == []
