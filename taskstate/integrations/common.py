"""What the integrations share: a framework's ids as segments, and the client that the environment names."""

from __future__ import annotations

import hashlib
import os
import re
from functools import lru_cache
from urllib.parse import quote

from taskstate import StateClient
from taskstate.protocol.keys import DEFAULT_STORE, exact, normal_segment

TASK_ID_BYTES = 160
"""Leaves room in a key for a tenant and a state id."""
DIGEST_LENGTH = 32

_UNFIT = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_SHORTENED = re.compile(rf"-[0-9a-f]{{{DIGEST_LENGTH}}}\.sha\Z")


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:DIGEST_LENGTH]


def is_valid_text(text: str) -> bool:
    return bool(text) and not _UNFIT.search(text)


def fitted(text: str, most_bytes: int) -> str:
    """The text, or if it is too long or no id may hold it, its start and a digest.

    Text that looks shortened is shortened too, so that no two texts give the same result.
    """
    if is_valid_text(text) and len(text.encode()) <= most_bytes and not _SHORTENED.search(text):
        return text
    end = f"-{digest(text)}.sha"
    return _UNFIT.sub("", text).encode()[: most_bytes - len(end)].decode(errors="ignore") + end


def segment(text: str, most_bytes: int) -> str:
    """Any text as one exact segment."""
    return exact(fitted(text, most_bytes))


def task_prefix(framework: str, store: str) -> str:
    """How a framework's task ids begin. A task ends in every store at once, so two stores must not share one."""
    name = normal_segment(store, "store name")
    return f"{framework}:" if name == DEFAULT_STORE.lower() else f"{framework}@{fitted(quote(name), 40)}:"


def environment_client() -> StateClient:
    """One client for each TASKSTATE_URL and TASKSTATE_TOKEN. Frameworks cache their adapters, and tests change both."""
    return _client(*environment())


def environment() -> tuple[str | None, str | None]:
    return os.environ.get("TASKSTATE_URL"), os.environ.get("TASKSTATE_TOKEN")


_client = lru_cache(maxsize=8)(StateClient)
