"""The Azure SDKs' failures as ours. Their own text can hold URLs and keys, so only codes are passed on."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import ClientError
from azure.core.exceptions import AzureError, ClientAuthenticationError

from state.model import times
from taskstate.protocol.errors import Misconfigured, StateError, StorageFull, Throttled, TooLarge, Unavailable, detached

CALL_SECONDS = 10.0
"""For one call with the SDK's retries, whose own defaults would outlast the 30 s that Event Grid waits."""
TRANSFER_SECONDS = (times.BLOB_WRITE - times.COMMIT_WINDOW) / times.SECOND

BLOB = "Blob Storage"
FAILURES = (AzureError, ClientError, TimeoutError)

_PARTITION_FULL = 1014

# At INFO, which the Functions worker turns on, the SDKs log the URL and headers of every request.
logging.getLogger("azure").setLevel(logging.WARNING)


def failure(service: str, error: BaseException) -> StateError:
    status, sub_status = getattr(error, "status_code", None), getattr(error, "sub_status", None)
    code = getattr(error, "error_code", None) or sub_status
    said = f"{service} answered {status}" + (f" ({getattr(code, 'value', code)})" if code else "")
    if status == 429:
        return Throttled(f"{said}: it is throttling requests.", retry_after=1)
    if status == 403 and sub_status == _PARTITION_FULL:
        return StorageFull(f"{said}: the partition has reached its 20 GB. Deleting values from it makes room.")
    if status in (401, 403) or isinstance(error, ClientAuthenticationError):
        return Misconfigured(f"{said if status else f'Signing in to {service} failed'}. Check the app's key or roles.")
    if status == 413:
        return TooLarge(f"{said}: the write is larger than it takes.")
    if status == 400:
        return StateError(f"{said}: it refused the app's request, and would refuse it again.")
    if status:
        return Unavailable(f"{said}.", retry_after=1)
    return Unavailable(f"{service} could not be reached in time ({type(error).__name__}).", retry_after=1)


@asynccontextmanager
async def calling(service: str, seconds: float | None = None) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(seconds or CALL_SECONDS):
            yield
    except FAILURES as error:
        raise failure(service, detached(error)) from None
