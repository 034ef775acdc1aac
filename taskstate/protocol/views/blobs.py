"""Signed URLs, direct uploads and copies."""

from __future__ import annotations

from datetime import datetime
from typing import Literal

from taskstate.protocol.views.base import View


class DownloadUrl(View):
    url: str
    expires_at: datetime


class UploadTicket(View):
    upload_id: str
    url: str
    """PUT the bytes here, without the token. It creates its blob once."""
    headers: dict[str, str]
    """Send these with the PUT."""
    expires_at: datetime
    """The end of the URL. The upload must be completed at most five minutes later."""


class UploadState(View):
    """What became of an upload."""

    upload_id: str
    status: Literal["open", "committed", "superseded", "aborted", "expired", "refused"]
    """An upload with `autoComplete` is superseded if another write came first."""
    code: str | None = None
    """Why it was refused: an error's code."""


class CopyProgress(View):
    """A copy that needs another request: send the same one again, with this `uploadId`."""

    upload_id: str
    copied: int
    """The bytes that have been copied so far."""
    size: int
