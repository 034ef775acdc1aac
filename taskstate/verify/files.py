"""Checks of files, which rest on blob storage and its signed URLs."""

from __future__ import annotations

import base64
import secrets
from typing import Any

from taskstate.protocol.limits import COPY_IN_MEMORY_BYTES
from taskstate.verify.probe import LEFTOVER_SECONDS, CheckFailed, Checks, Probe, expect

checks = Checks()


async def begin_upload(probe: Probe, path: str, **fields: object) -> Any:
    return await probe.json("POST", f"{path}/uploads", {"ttl": LEFTOVER_SECONDS, **fields})


async def upload(probe: Probe, path: str, data: bytes) -> Any:
    """Returns the upload's ticket."""
    ticket = await begin_upload(probe, path)
    await probe.session.storage("PUT", ticket["url"], ticket["headers"], data)
    await probe.json("POST", f"{path}/uploads/{ticket['uploadId']}/complete", {})
    return ticket


@checks.add("a blob", "The app's role on the storage account, which also signs URLs, and the account's network rules.")
async def blob(probe: Probe) -> None:
    path, data = probe.entry("blob"), bytes(range(256))
    url = await probe.save_file(path, data)
    through_the_app = await probe.session.call("GET", f"{path}/blob", query={"consistency": "strong"})
    expect("The file read through the app", through_the_app.content, data)
    expect("The file read by its signed URL", await probe.download(url), data)


@checks.add("an upload in two blocks", "Whether storage takes blocks under a create-only URL: service 2026-04-06 on.")
async def blocks(probe: Probe) -> None:
    path = probe.entry("blocks")
    ticket = await begin_upload(probe, path)
    parts = {base64.b64encode(b"part-%d" % number).decode(): secrets.token_bytes(8) for number in range(2)}
    for name, part in parts.items():
        await probe.session.storage("PUT", f"{ticket['url']}&comp=block&blockid={name}", {}, part)
    block_list = f"<BlockList>{''.join(f'<Latest>{name}</Latest>' for name in parts)}</BlockList>".encode()
    headers = {name: value for name, value in ticket["headers"].items() if name.lower() != "x-ms-blob-type"}
    await probe.session.storage("PUT", f"{ticket['url']}&comp=blocklist", headers, block_list)
    await probe.json("POST", f"{path}/uploads/{ticket['uploadId']}/complete", {})
    expect("The file", await probe.download(await probe.download_url(path)), b"".join(parts.values()))


@checks.add("an upload URL cannot overwrite", "The permissions of upload URLs. Azurite needs ones that can overwrite.")
async def no_overwrite(probe: Probe) -> None:
    path = probe.entry("overwrite")
    ticket = await upload(probe, path, b"first")
    # Without its conditions, as someone who meant harm would send it.
    headers = {name: value for name, value in ticket["headers"].items() if not name.lower().startswith("if-")}
    if (await probe.session.storage("PUT", ticket["url"], headers, b"second", accept=(403, 409))).status < 300:
        raise CheckFailed("Storage let the URL of a finished upload overwrite its file.")
    expect("The file", await probe.download(await probe.download_url(path)), b"first")


@checks.add("a copy", "The storage account's network rules: storage itself reads the source, by a signed URL.")
async def copy(probe: Probe) -> None:
    target, data = probe.entry("copy"), secrets.token_bytes(COPY_IN_MEMORY_BYTES + 1)
    await upload(probe, probe.entry("original"), data)
    request = {"source": f"{probe.prefix}original", "ttl": LEFTOVER_SECONDS}
    while "uploadId" in (answer := await probe.json("POST", f"{target}/copy", request)):
        request["uploadId"] = answer["uploadId"]
    if await probe.download(await probe.download_url(target)) != data:
        raise CheckFailed("The copy differs from its source.")
