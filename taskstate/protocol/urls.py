"""How a `taskstate://` URL spells a store, a task and a state id: each name of its path is one id or segment.

A name is the text itself wherever a path can hold that. Any other text is escaped: `in/a.csv` becomes
`~<checksum>~in~2Fa.csv`. Every plain name is somebody's valid file name, so the checksum is what keeps a name that a
person chose from being taken for an escaped one.
"""

from __future__ import annotations

import re
import zlib
from collections.abc import Sequence

from taskstate.protocol import limits
from taskstate.protocol.keys import SEPARATOR, normal_id, normal_task_id, segments_of

SCHEME = "taskstate"

_RESERVED_BYTES = len("isolation::::task::::state::/::") + 64 + 32
"""The rest of a full key, with an isolation key of up to 64 bytes and the digest that ends a long path."""
_ESCAPED_NAME = re.compile(r"~[0-9a-f]{8}~(.+)")
_ESCAPE = re.compile(r"~([0-9A-F]{2})")
_NEEDS_ESCAPE = re.compile(r"[~/:*?#\[\]]")
_MISREAD_IN_URL = re.compile(r"::|[*?#\[]")
"""fsspec chains protocols at `::`, and the other characters begin a pattern, a query or a fragment."""


def url(store: str, task_id: str | None, state_id: str | None) -> str:
    """The URL of an entry, or without a state id of the directory that holds the store's or the task's entries."""
    root = [store, "state"] if task_id is None else [store, "tasks", normal_task_id(task_id)]
    names = [] if state_id is None else names_for(segments_of(normal_id(state_id)), task_id)
    path = (_safe_in_url(name) for name in (*map(name_for, root), *names))
    return f"{SCHEME}://{'/'.join(path)}"


def task_name(task_id: str) -> str:
    """The name under which `tasks/` lists a task."""
    return _escaped(task_id) if SEPARATOR in task_id else name_for(task_id)


def name_for(text: str) -> str:
    """The text as one name of a path."""
    return _escaped(text) if "/" in text or text in (".", "..") or is_escaped(text) else text


def names_for(segments: Sequence[str], task_id: str | None) -> list[str]:
    """The path of the entry with these segments. A plain name past `path_bytes` would lead to a shortened id."""
    names, room = [], path_bytes(task_id)
    for segment in segments:
        room -= len(segment.encode()) + len(SEPARATOR)
        names.append(name_for(segment) if room >= 0 else _escaped(segment))
    return names


def path_bytes(task_id: str | None) -> int:
    """How much of a path becomes segments as it is, counting `::` after each name."""
    task = "" if task_id is None else SEPARATOR.join(segments_of(normal_task_id(task_id)))
    return limits.KEY_BYTES - _RESERVED_BYTES - len(task.encode())


def text_of(name: str) -> str:
    """The id or segment that a name stands for."""
    if (found := _ESCAPED_NAME.fullmatch(name)) is None:
        return name
    text = _ESCAPE.sub(lambda escape: chr(int(escape[1], 16)), found[1])
    return text if _escaped(text) == name else name


def is_escaped(name: str) -> bool:
    return text_of(name) != name


def _safe_in_url(name: str) -> str:
    return _escaped(name) if _MISREAD_IN_URL.search(name) else name


def _escaped(text: str) -> str:
    checksum = zlib.crc32(text.encode(errors="surrogatepass"))
    return f"~{checksum:08x}~" + _NEEDS_ESCAPE.sub(lambda found: f"~{ord(found[0]):02X}", text)
