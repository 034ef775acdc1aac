"""Writes the current stored format's sample: python -m tests.formats.make_sample

Run it once, when the format's number goes up. A sample that exists is never made again.
"""

import asyncio
import json
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from state.model.writes.write_ids import WRITERS_IN_RECORD
from state.ports import FORMAT
from tests.support import emulators as emulation
from tests.support.app import LARGE, STORE, TASK, App, ok

CONTAINERS = ("defaultstatestore", "control", "tasks")


async def fill(app):
    """One of everything that can be stored. Returns what a later version must still answer."""
    api = app.api
    ok(await api.put(f"{STORE}/state/é::exact", content=b'{"value": [0.10000000000000000001], "tags": {"k": "v"}}'))
    await api.save("large", LARGE, sensitive=True)
    await api.save("expiring", 1, ttl=3600)
    await api.save("deleted", 1)
    await api.delete(f"{STORE}/state/deleted")
    await api.save_blob("file", b"replaced")
    await api.save_blob("file", b"current")
    upload = await api.begin("uploading", tags={"k": "v"})
    await app.send(upload, b"uploaded")
    for task, delay in (("job", 600), ("closed", 0)):
        await api.save_blob("part", scope=f"{STORE}/tasks/{task}")
        await api.save("result", task, f"{STORE}/tasks/{task}", keepAfterTask=True)
        await api.report("succeeded", {"succeeded": delay}, task=task)
    await app.caller(isolation="acme").save("a", "acme's", TASK)
    await app.orchestrate("task::unseen", status="failed")
    ok(await api.post("/tokens/revoke", json={"id": "revoked-token-id"}))
    coordination = await coordinate(app.caller(isolation="Zenith"), app.clock)
    entries = (await api.get(f"{STORE}/state?kind=all")).json()["items"]
    await app.aclose()
    return {"now": app.clock.now(), "entries": entries, "uploadId": upload["uploadId"]} | coordination


async def coordinate(api, clock):
    key = {"idempotency-key": "once"}
    attempt = ok(await api.post("/tasks/Job/attempts", json={"worker": "host-1"}, headers=key))["attempt"]
    ok(await api.post(f"{STORE}/bulk/delete-prefix", json={"prefix": "nothing"}, headers=key))
    ok(await api.post(f"{STORE}/state/guarded/uploads", headers={"x-guard": f"{attempt}@job"}))
    fence = ok(await api.put(f"{TASK}/locks/part", json={"holder": "me"}))["fence"]
    ok(await api.patch(f"{TASK}/state/Count", json={"increment": 1}, headers={"idempotency-key": "k"}))
    ok(await api.put(f"{TASK}/state/Qx7~exact~", json={"value": 1}, headers={"x-write-id": "writer-1.1"}))
    ok(await api.post(f"{TASK}/locks/part/release", json={"holder": "gone", "final": True}))
    waiting = asyncio.create_task(api.put(f"{TASK}/locks/part?wait=1", json={"holder": "waiter"}))
    while not waiting.done():  # the waiter leaves its place as its time ends
        await asyncio.wait([waiting], timeout=0.1)
        clock.advance(1)
    for writer in range(WRITERS_IN_RECORD + 1):
        ok(
            await api.patch(
                f"{STORE}/state/crowded", json={"increment": 1}, headers={"x-write-id": f"writer-{writer}.1"}
            )
        )
    made_up = {"idempotency-key": "made-up", "x-write-age": "0"}
    ok(await api.patch(f"{STORE}/state/crowded", json={"increment": 1}, headers=made_up))
    ok(await api.report("created", task="unstarted", failStaleAfterSeconds=10**6))
    return {"attempt": attempt, "fence": fence}


def write(path, content):
    path.write_text(json.dumps(content, indent=1, ensure_ascii=False) + "\n")


def main():
    sample = Path(__file__).with_name(str(FORMAT))
    sample.mkdir()
    for backend in ("embedded", "azure"):
        (sample / backend).mkdir()
    write(sample / "embedded/expected.json", asyncio.run(fill(App(sample / "embedded"))))
    with closing(sqlite3.connect(sample / "embedded/state.db")) as database:
        database.execute("VACUUM")

    with tempfile.TemporaryDirectory() as folder, emulation.running(Path(folder)) as emulators:
        write(sample / "azure/expected.json", asyncio.run(fill(App(folder, emulators))))
        items = {
            name: [{k: v for k, v in item.items() if k[0] != "_"} for item in emulators.items(name)]
            for name in CONTAINERS
        }
        write(sample / "azure/cosmos.json", items)
        blobs = emulators.blob_service().get_container_client("defaultstatestore")
        contents = {
            b.name: [b.content_settings.content_type, blobs.download_blob(b.name).readall().decode()]
            for b in blobs.list_blobs()
        }
        write(sample / "azure/blobs.json", contents)


if __name__ == "__main__":
    main()
