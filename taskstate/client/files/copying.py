"""Copies on the server. A large one takes several requests, and no bytes pass through the client."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import msgspec

from taskstate.client.arguments import given
from taskstate.client.entries.handle import Place
from taskstate.client.files.uploading import Progress, give_up
from taskstate.client.http.session import Session
from taskstate.client.http.write_names import WriteName
from taskstate.client.ids import FullKey, Id, Reference, id_text
from taskstate.client.results import Entry
from taskstate.protocol import views

CopySource = Id | Reference | Entry


def source_fields(source: CopySource, place: Place) -> dict[str, Any]:
    """The source as the API names it. A state id is one in `place`."""
    if isinstance(source, Entry | FullKey):
        return dict(source.reference)
    if isinstance(source, Mapping):
        return dict(source)
    return given(stateStoreName=place.store, taskId=place.task_id, stateId=id_text(source))


async def copy(
    session: Session, path: str, body: dict[str, Any], idempotency_key: Id | None, progress: Progress | None
) -> Entry:
    write_name = WriteName(idempotency_key)
    try:
        while (response := await session.call("POST", f"{path}/copy", json=body, write_name=write_name)).status == 202:
            step = msgspec.json.decode(response.content, type=views.CopyProgress)
            body["uploadId"] = step.upload_id
            if progress is not None:
                progress(step.copied, step.size)
    except BaseException:
        if "uploadId" in body:
            await session.runtime.clean_up(give_up(session, path, body["uploadId"]))
        raise
    entry = msgspec.json.decode(response.content, type=Entry)
    if progress is not None and entry.size is not None:
        progress(entry.size, entry.size)
    return entry
