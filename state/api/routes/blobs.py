"""Files: through the API, or straight from storage by signed URL."""

from __future__ import annotations

import re
import unicodedata
from urllib.parse import quote

import msgspec
from starlette.responses import Response

from state.api import inputs
from state.api.call import Call
from state.api.endpoints import NAMESPACES, REPEATABLE_BY_ENTRY, Endpoints
from state.api.rendering import json_response, problem_response
from state.api.requests.base import ReadQuery
from state.api.requests.blobs import DownloadQuery, SaveBlobQuery
from state.api.routes.entries import ENTRY, REFERENCE, not_modified, saved
from state.model.times import to_datetime
from state.model.writes.operations import Content, Found, Save
from state.ports import BlobChanged
from state.service.blobs import accepting
from state.service.entries import reads
from state.service.entries.writes import write
from taskstate.protocol import views
from taskstate.protocol.enums import Permission
from taskstate.protocol.errors import Forbidden, RangeNotSatisfiable, quoted
from taskstate.protocol.keys import segments_of

UNTRUSTED = {"x-content-type-options": "nosniff", "content-security-policy": "sandbox"}
"""The headers that keep a stored HTML file from running as a page of this origin."""

_RANGE = re.compile(r"bytes=(\d{0,19})-(\d{0,19})", re.ASCII | re.IGNORECASE)

routes = Endpoints()


@routes.add(
    "PUT",
    f"{ENTRY}/blob",
    Permission.WRITE,
    views.EntryInfo,
    under=NAMESPACES,
    statuses=(200, 201),
    conditional=True,
    headers=REPEATABLE_BY_ENTRY,
)
async def save_blob(call: Call, query: SaveBlobQuery, body: bytes) -> Response:
    """Save the body as the entry's blob, with its Content-Type."""
    content = Content(body, inputs.content_type(call.headers.get("content-type")))
    condition = inputs.save_condition(None, query.concurrency, call.store.config, call.headers)
    operation = Save(call.key, content, inputs.blob_options(query), condition)
    return saved(call, await write(call.store, call.caller.actor, operation))


@routes.add("GET", f"{REFERENCE}/blob", Permission.READ, bytes, statuses=(200, 206, 304, 307), conditional=True)
@routes.add(
    "GET", f"{ENTRY}/blob", Permission.READ, bytes, under=NAMESPACES, statuses=(200, 206, 304, 307), conditional=True
)
async def get_blob(call: Call, query: ReadQuery) -> Response:
    """Get the blob's bytes, or a Range of them. One that is too large for a response redirects to a signed URL.

    A range with If-Match or If-Range is never redirected unless the range itself is too large. Only a whole file is
    checked against its hash.
    """

    async def respond(found: Found) -> Response:
        _require_readable_file(call, found)
        entry = found.entry
        # Damage is reported before the conditions are checked, because it changes the etag and would fail them.
        if entry.blob is not None and entry.blob.damaged:
            raise BlobChanged
        if unchanged := not_modified(call, found):
            return unchanged
        headers = {"etag": f'"{entry.etag}"', "accept-ranges": "bytes"}
        part = _asked_range(call, found)
        # A redirected request would carry the entry's etag to storage, which knows only the blob's own.
        must_stay = part is not None and ("if-match" in call.headers or "if-range" in call.headers)
        if (len(part or ()) if must_stay else entry.size) > call.store.response_limit:
            signed, _ = await reads.download_url(call.store, found, content_disposition(found))
            return Response(status_code=307, headers=headers | {"location": call.absolute(signed.url)})
        if part is not None and not part:
            error = RangeNotSatisfiable(f"The range lies outside the blob's {entry.size:,} bytes.")
            return problem_response(error, {"content-range": f"bytes */{entry.size}"})
        if part is not None:
            headers["content-range"] = f"bytes {part.start}-{part.stop - 1}/{entry.size}"
        start, length = (0, entry.size) if part is None else (part.start, len(part))
        data = await reads.fetch(call.store, found.key, entry, start, length)
        headers |= {"content-type": entry.content_type or "", "content-disposition": content_disposition(found)}
        return Response(data, 200 if part is None else 206, headers | UNTRUSTED)

    return await reads.using(call.store, call.key, respond, eventual=call.eventual(query.consistency))


@routes.add("GET", f"{REFERENCE}/blob-url", Permission.READ, views.DownloadUrl)
@routes.add("GET", f"{ENTRY}/blob-url", Permission.READ, views.DownloadUrl, under=NAMESPACES)
async def get_blob_url(call: Call, query: ReadQuery) -> Response:
    """Get a short-lived URL that reads this one blob and needs no token.

    It lasts 15 minutes, or until the entry expires. The file comes as an attachment, named after the id's last segment.
    """

    async def respond(found: Found) -> Response:
        _require_readable_file(call, found)
        signed, expires_at = await reads.download_url(call.store, found, content_disposition(found))
        view = views.DownloadUrl(call.absolute(signed.url), to_datetime(expires_at))
        return json_response(view, etag=found.entry.etag)

    return await reads.using(call.store, call.key, respond, eventual=call.eventual(query.consistency))


@routes.add("GET", f"{REFERENCE}/download", Permission.READ, bytes)
@routes.add("GET", f"{ENTRY}/download", Permission.READ, bytes, under=NAMESPACES)
async def download(call: Call, query: DownloadQuery) -> Response:
    """Get a file's entry and its bytes, of one version.

    The body's first line is the JSON `{"entry": ..., "url": null}`, and the bytes follow it. A file that is past `upTo`
    or too large for a response has a signed `url` in their place.
    """

    async def respond(found: Found) -> Response:
        _require_readable_file(call, found)
        url, data = None, b""
        if found.entry.size > min(query.up_to, call.store.response_limit):
            url = call.absolute((await reads.download_url(call.store, found, content_disposition(found)))[0].url)
        else:
            data = await reads.fetch(call.store, found.key, found.entry, 0, found.entry.size)
        # The entry is not in a header, since its tags alone may be more than a proxy takes there.
        line = msgspec.json.encode({"entry": call.entry(found), "url": url})
        return Response(b"\n".join((line, data)), headers=UNTRUSTED, media_type="application/octet-stream")

    return await reads.using(call.store, call.key, respond, eventual=call.eventual(query.consistency))


@routes.add("POST", f"{REFERENCE}/blob/verify", Permission.READ, views.EntryInfo)
@routes.add("POST", f"{ENTRY}/blob/verify", Permission.READ, views.EntryInfo, under=NAMESPACES)
async def verify_blob(call: Call) -> Response:
    """Compare the blob with the size and hash that were written, and get the entry with `blobDamaged` up to date.

    It hashes at most 256 MiB. For a larger blob, use `taskstate check --hashes`.
    """
    return call.entry_response(await accepting.verify(call.store, call.key))


@routes.add("POST", f"{ENTRY}/blob/accept", Permission.WRITE, views.EntryInfo, under=NAMESPACES, conditional=True)
async def accept_blob(call: Call) -> Response:
    """Take a damaged blob as it now is. The entry gets its size and hash, and can be read again."""
    condition = inputs.condition(None, call.headers)
    return call.entry_response(await accepting.accept(call.store, call.caller.actor, call.key, condition))


def content_disposition(found: Found) -> str:
    """Returns a Content-Disposition (RFC 6266) that names the attachment after the id's last segment.

    An ASCII form of the name is always included, because curl reads no other.
    """
    segment = segments_of(found.entry.spelling or found.key.state_id)[-1]
    name = next((part for part in reversed(re.split(r"[/\\]", segment)) if part.strip(". ")), "download")
    unaccented = "".join(c for c in unicodedata.normalize("NFD", name) if not unicodedata.combining(c))
    plain = re.sub(r'[^ -~]|["%;]', "_", unaccented)
    return f'attachment; filename="{plain}"' + ("" if plain == name else f"; filename*=UTF-8''{quote(name, safe='')}")


def _require_readable_file(call: Call, found: Found) -> None:
    if not call.caller.actor.may_read(found.entry):
        raise Forbidden(f"{quoted(found.key.state_id)} is sensitive: its blob needs the scope sensitive:read.")
    reads.require_file(found)
    call.note_read(found)


def _asked_range(call: Call, found: Found) -> range | None:
    """Returns the range that the request asks for, which is empty if it cannot be satisfied.

    None means the whole blob, which RFC 9110 also allows as the answer to a form of Range that the app does not
    support.
    """
    match = _RANGE.fullmatch(call.headers.get("range", "").strip())
    if match is None or inputs.bare_etag(call.headers.get("if-range", found.entry.etag)) != found.entry.etag:
        return None
    first, last, size = match[1], match[2], found.entry.size
    if not first:
        return range(max(0, size - int(last)), size) if last else None
    if last and int(last) < int(first):
        return None
    return range(int(first), min(size, int(last) + 1) if last else size)
