"""The key space: four forms of key, their one stored form, and the partition of each.

A segment is any text without control characters. Ordinary text is folded to lower case and NFC; text that ends in
`~exact~` is not. A segment is stored as it folded, and carries that mark only where it would not read back as itself
without it. So a stored id is also a valid typed one, and names the same key.
"""

from __future__ import annotations

import base64
import re
import unicodedata
from collections.abc import Iterable, Sequence
from uuid import UUID

from msgspec import Struct

from taskstate.protocol import limits
from taskstate.protocol.errors import InvalidKey, quoted

DEFAULT_STORE = "DefaultStateStore"
"""The store that always exists."""

SEPARATOR = "::"
SUBTASK = "::subtask::"
"""What stands between a parent's id and a sub-task's name in the sub-task's id. No other task id has `::`."""
PARTITION_RULE = "a key's partition is its id less the last segment, but never cut below two segments"
ANY_ISOLATION = "*"
"""The isolation key of a token that reaches every tenant. A tenant named `*` is stored as exact, and so differs."""
NO_ISOLATION = "::"
"""The isolation key by which a request names the state that has none. No tenant can have this key."""
STORED_KEY_BYTES = 4 * limits.KEY_BYTES
"""The most bytes in a stored key. Its marks and escapes do not count against `limits.KEY_BYTES`."""

_MARK = "~exact~"
_NEEDS_ESCAPE = re.compile(r"(?<![^:]):|~(?=3A|7E|exact)")
_ESCAPE = re.compile(r"~(3A|7E)")
_PACKED = ((_MARK + SEPARATOR, "\x01"), (_MARK, "\x02"), ("~3A", "\x03"), ("~7E", "\x04"))
_USE_EXACT = f"exact(text) takes any text as one segment. Over HTTP and in the CLI, exact('A::b') is A~3A~3Ab{_MARK}."

# No valid id begins with `::`, so this form takes nothing away from ordinary percent-encoding.
_ENCODED = "::b64:"
_SAFE_IN_PATH = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.:@~-]*(?<!\.)")
_SAFE_IN_COSMOS_ID = re.compile(r"(?:[A-Za-z0-9_.:@+~-]|[^\x00-\x7f])+")

_PLAIN_SEGMENT = re.compile(r"[a-z0-9_.@+-]+")
_PLAIN_ID = re.compile(rf"{_PLAIN_SEGMENT.pattern}(?:::{_PLAIN_SEGMENT.pattern})*")
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_ONE = r"(?:[^:]|:(?!:))*"
_TASK_ID = rf"{_ONE}(?:{SUBTASK}{_ONE})*"
_FULL_KEY = re.compile(rf"(?:isolation::({_ONE})::)?(?:task::({_TASK_ID})::)?state::(.*)", re.IGNORECASE | re.DOTALL)
_TASK_KEY = re.compile(rf"(?:isolation::({_ONE})::)?task::(.*)", re.IGNORECASE | re.DOTALL)
_SUBTASK = re.compile(SUBTASK, re.IGNORECASE)


class Namespace(Struct, frozen=True, eq=False, gc=False):
    """Whose state: an isolation key or none, and a task or none. With a task id, it also names that task."""

    isolation: str | None = None
    task_id: str | None = None
    task_spelling: str | None = None
    """The task id as this caller typed it, where that is not `task_id`. It is no part of the identity."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Namespace) and self.isolation == other.isolation and self.task_id == other.task_id

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash((self.isolation, self.task_id))

    @property
    def tenant_prefix(self) -> str:
        return "" if self.isolation is None else f"isolation::{self.isolation}::"

    @property
    def task_key(self) -> str:
        """The key of the task's record, and the partition of its state."""
        assert self.task_id is not None
        return f"{self.tenant_prefix}task::{self.task_id}"

    @property
    def parent(self) -> Namespace | None:
        """The task that this one is a sub-task of, if it is one."""
        if self.task_id is None or SEPARATOR not in self.task_id:
            return None
        return Namespace(self.isolation, self.task_id.rsplit(SEPARATOR, 2)[0])

    @property
    def root_key(self) -> str:
        """The key of the task's topmost ancestor, or else its own. It is the partition of the task's record."""
        assert self.task_id is not None
        return f"{self.tenant_prefix}task::{self.task_id.partition(SUBTASK)[0]}"

    @property
    def document_id(self) -> str:
        """The id of the task's document: its key, encoded if Cosmos might not take that."""
        key = self.task_key
        fits = _SAFE_IN_COSMOS_ID.fullmatch(key) and len(key.encode()) <= limits.KEY_BYTES
        return key if fits else _encoded(packed(key))

    @property
    def prefix(self) -> str:
        """What every full key in this namespace starts with."""
        if self.task_id is not None:
            return f"{self.task_key}::state::"
        return "state::" if self.isolation is None else f"{self.tenant_prefix}state::"

    def partition_under(self, prefix: str, depth: int | None) -> str | None:
        """The partition of every state id that starts with `prefix`, if they must all share one."""
        if self.task_id is not None:
            return self.task_key
        *whole, _ = prefix.split(SEPARATOR)
        return self.prefix + SEPARATOR.join(whole[:depth]) if depth and len(whole) >= depth else None

    def key(self, typed: str) -> Key:
        """The key for a state id as a caller typed it."""
        state_id = normal_id(typed)
        return Key(self, state_id, _within_limit(self.prefix + state_id), _spelling(typed, state_id))


class Key(Struct, frozen=True, eq=False, gc=False):
    namespace: Namespace
    state_id: str
    full: str
    spelling: str | None = None
    """The state id as this caller typed it, where that is not `state_id`. It is no part of the identity."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Key) and self.full == other.full

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(self.full)

    def group(self, depth: int | None) -> str:
        """The partition as callers see it."""
        if self.namespace.task_id is not None:
            return f"task::{self.namespace.task_id}"
        if depth:
            return SEPARATOR.join(self.state_id.split(SEPARATOR)[:depth])
        parent = self.state_id.rpartition(SEPARATOR)[0]
        return parent if SEPARATOR in parent else self.state_id

    def partition(self, depth: int | None) -> str:
        """The partition as stored. It carries the namespace, so that tenants never share one."""
        return self.namespace.prefix + self.group(depth) if self.namespace.task_id is None else self.namespace.task_key


def exact(text: str | int | UUID) -> str:
    """One segment that is taken as it is, letter case and `::` included: `f"video::{exact(video_id)}"`.

    The result must be a whole segment, so write `exact(f"{name}.mp4")` and not `f"{exact(name)}.mp4"`. It works in
    state ids, prefixes, task ids and isolation keys.
    """
    if isinstance(text, bool) or not isinstance(text, str | int | UUID):
        raise InvalidKey(f"exact() takes a str, an int or a UUID, not {type(text).__name__}.")
    return _escaped(text if isinstance(text, str) else str(text)) + _MARK


def segments_of(state_id: str) -> list[str]:
    """The text of each segment of a valid id, typed or stored, with `exact` undone."""
    segments = state_id.split(SEPARATOR)
    return list(map(_text_of, segments)) if _MARK in state_id else segments


def as_typed(stored_id: str, segments: Sequence[str]) -> str:
    """The id to save under, so that the new entry gets both this `stateId` and these `segments`."""
    if SUBTASK in stored_id and len(segments) == 1:  # a sub-task's `spelling` is its whole id as typed
        return segments[0]
    if _MARK not in stored_id:
        return SEPARATOR.join(segments)
    pairs = zip(stored_id.split(SEPARATOR), segments, strict=True)
    return SEPARATOR.join(stored if text == _text_of(stored) else text for stored, text in pairs)


def in_path(text: str) -> str:
    """An id as typed, in ASCII that no proxy alters in a path segment or a header."""
    return text if _SAFE_IN_PATH.fullmatch(text) else _encoded(text)


def from_path(text: str) -> str:
    """Undoes `in_path`. Percent-decoding comes first."""
    if not text.startswith(_ENCODED):
        return text
    digits = text.removeprefix(_ENCODED).rstrip("=")
    try:
        return base64.b64decode(digits + "=" * (-len(digits) % 4), b"-_", validate=True).decode()
    except ValueError:
        raise InvalidKey(f"What follows {_ENCODED} in {quoted(text)} is not UTF-8 in URL-safe Base64.") from None


def packed(full_key: str) -> str:
    """A stored key in at most one byte more than a key's limit, for names that have limits of their own.

    Marks and escapes become control characters, which no key has. A key without them stays as it is.
    """
    for long, short in _PACKED:
        full_key = full_key.replace(long, short)
    return full_key


def unpacked(text: str) -> str:
    for long, short in _PACKED:
        text = text.replace(short, long)
    return text


def normal_segment(text: str, what: str) -> str:
    """The stored form of an id that is one segment. `what` names it in errors: "store name", say."""
    _refuse_unfit(text, what)
    if SEPARATOR in text:
        raise InvalidKey(f"The {what} {quoted(text)} has '::', which separates segments. {_USE_EXACT}")
    segment = _stored_segment(text, what)
    return _within_limit(exact(segment) if segment == ANY_ISOLATION else segment)


def normal_task_id(text: str) -> str:
    """The stored form of a task id: one segment, and for a sub-task one more for each level."""
    names = _SUBTASK.split(text, limits.SUBTASK_LEVELS + 1)
    if len(names) > limits.SUBTASK_LEVELS + 1:
        raise InvalidKey(f"A task has at most {limits.SUBTASK_LEVELS} levels of sub-tasks below it.")
    return SUBTASK.join(normal_segment(name, "task id") for name in names)


def lineage(task_id: str) -> list[str]:
    """The ids from a task's root down to the task itself."""
    segments = task_id.split(SEPARATOR)
    return [SEPARATOR.join(segments[:end]) for end in range(1, len(segments) + 1, 2)]


def is_below(task_id: str | None, ancestor_id: str | None) -> bool:
    """Whether the first task is a descendant of the second. Both ids are in their stored form."""
    return task_id is not None and ancestor_id is not None and task_id.startswith(ancestor_id + SUBTASK)


def normal_id(text: str) -> str:
    if len(text) <= limits.KEY_BYTES and _PLAIN_ID.fullmatch(text):
        return text
    return SEPARATOR.join(_stored_segment(segment, "state id") for segment in _split(text, "state id"))


def normal_prefixes(text: str) -> tuple[str, ...]:
    """The stored forms of the start of a state id, which may stop anywhere, also inside a `::`.

    There are several where the stored form depends on what follows: a capital sigma has two lower cases, a colon may
    be half a separator, and only a segment with the mark has escapes.
    """
    *whole, last = _split(text, "prefix")
    head = "".join(_stored_segment(segment, "prefix") + SEPARATOR for segment in whole)
    if last.endswith(_MARK + ":"):
        return (f"{head}{_stored_segment(last[:-1], 'prefix')}:",)
    texts = {_text_of(last)} if _is_exact(last, "prefix") else {_fold(last), _fold(last + "a")[:-1]}
    starts = {_escaped(text) for text in texts} | {text for text in texts if SEPARATOR not in f":{text}"}
    if last[1:].endswith(":"):
        starts.add(_stored_segment(last[:-1], "prefix") + ":")
    return tuple(sorted(head + start for start in starts))


def normal_bound(text: str) -> str:
    """The stored form of a state id, or of whole segments and the `::` after them."""
    state_id = text if ":::" in text else text.removesuffix(SEPARATOR)
    return normal_id(state_id) + text[len(state_id) :]


def refuse_two_spellings(ids: Iterable[str]) -> None:
    """Refuses a request whose ids spell one key in two ways. An invalid id is left to fail by itself."""
    first: dict[str, str] = {}
    for typed in ids:
        try:
            other = first.setdefault(normal_id(typed), typed)
        except InvalidKey:
            continue
        if other != typed:
            raise InvalidKey(
                f"{quoted(other)} and {quoted(typed)} are the same key, because ids ignore letter case. "
                f"Spell it one way, or keep them apart. {_USE_EXACT}"
            )


def task_namespace(isolation: str | None, typed: str) -> Namespace:
    task_id = normal_task_id(typed)
    namespace = Namespace(isolation, task_id, _spelling(typed, task_id))
    _within_limit(namespace.task_key)
    return namespace


def parse_key(full_key: str) -> Key:
    """A full key as a caller typed it."""
    match = _FULL_KEY.fullmatch(full_key)
    if match is None:
        raise InvalidKey(
            f"{quoted(full_key)} is not a full key: [isolation::<key>::][task::<taskId>::]state::<stateId>."
        )
    isolation, task_id, state_id = match.groups()
    isolation = None if isolation is None else normal_segment(isolation, "isolation key")
    return (Namespace(isolation) if task_id is None else task_namespace(isolation, task_id)).key(state_id)


def parse_task_key(document_id: str) -> Namespace:
    """The task that a document names, as an orchestrator typed it or as `document_id` encodes it."""
    isolation, task_id = _typed_task(document_id)
    return task_namespace(None if isolation is None else normal_segment(isolation, "isolation key"), task_id)


def tenant_spelling(document_id: str) -> str | None:
    """How a task's document spells its isolation key. The stored form spells nothing: the app's own ids have that."""
    typed = _typed_task(document_id)[0]
    return None if typed is None or typed == normal_segment(typed, "isolation key") else _text_of(typed)


def stored_key(full_key: str) -> Key:
    """A full key that was checked before it was stored. Folding it again could change it, on another Python."""
    match = _FULL_KEY.fullmatch(full_key)
    assert match is not None
    return Key(Namespace(match[1], match[2]), match[3], full_key)


def stored_task_key(task_key: str) -> Namespace:
    """Like `stored_key`, for the key of a task's record."""
    match = _TASK_KEY.fullmatch(task_key)
    assert match is not None
    return Namespace(match[1], match[2])


def looks_like_full_key(state_id: str) -> bool:
    return _FULL_KEY.fullmatch(state_id) is not None


def _typed_task(document_id: str) -> tuple[str | None, str]:
    text = unpacked(from_path(document_id)) if document_id.startswith(_ENCODED) else document_id
    match = _TASK_KEY.fullmatch(text)
    if match is None:
        raise InvalidKey(f"{quoted(text)} is not a task's id: [isolation::<key>::]task::<taskId>.")
    return match[1], match[2]


def _split(text: str, what: str) -> list[str]:
    _refuse_unfit(text, what)
    if ":::" in text:
        raise InvalidKey(
            f"The {what} {quoted(text)} has ':::', so a segment is empty or it is unclear where one ends. {_USE_EXACT}"
        )
    return text.split(SEPARATOR)


def _stored_segment(segment: str, what: str) -> str:
    if _PLAIN_SEGMENT.fullmatch(segment):
        return segment
    text = _text_of(segment) if _is_exact(segment, what) else _fold(segment)
    if not text:
        raise InvalidKey(f"The {what} is empty, or has an empty segment beside a '::'. {_USE_EXACT}")
    reads_back = _fold(text) == text and _MARK not in text and SEPARATOR not in f":{text}:"
    return text if reads_back else exact(text)


def _is_exact(segment: str, what: str) -> bool:
    _, mark, rest = segment.partition(_MARK)
    if rest:
        raise InvalidKey(
            f"In the {what}, {quoted(rest)} follows {_MARK}, which ends a segment. Give exact() the whole segment."
        )
    return bool(mark)


def _text_of(segment: str) -> str:
    return _unescaped(segment.removesuffix(_MARK)) if segment.endswith(_MARK) else segment


def _spelling(typed: str, stored: str) -> str | None:
    if typed == stored:
        return None
    spelling = as_typed(stored, segments_of(typed))
    return None if spelling == stored else spelling


def _escaped(text: str) -> str:
    # As few characters as possible, so that the start of a text is still the start of its stored form.
    return _NEEDS_ESCAPE.sub(lambda found: f"~{ord(found[0]):X}", text)


def _unescaped(text: str) -> str:
    return _ESCAPE.sub(lambda found: chr(int(found[1], 16)), text)


def _encoded(text: str) -> str:
    # A lone surrogate passes here, for the server to refuse like any other id that is not valid.
    return _ENCODED + base64.urlsafe_b64encode(text.encode(errors="surrogatepass")).decode().rstrip("=")


def _fold(text: str) -> str:
    """Uses this Python's Unicode tables, so a stored key is never folded again.

    Python 3.12 and 3.13 fold alike. 3.11 differs only on characters that Unicode 15 added, where one stands beside a
    capital sigma, or is one of ten combining marks and stands beside another mark.
    """
    # Composed on both sides: equivalent spellings must lower alike, and lowering can leave a text uncomposed.
    return unicodedata.normalize("NFC", unicodedata.normalize("NFC", text).lower())


def _refuse_unfit(text: str, what: str) -> None:
    # Folding and dropping marks shorten a text at most this much, so a longer one is refused before any work.
    if len(text) > STORED_KEY_BYTES:
        raise InvalidKey(f"A key is at most {limits.KEY_BYTES} bytes of UTF-8; this has {len(text)} characters.")
    if found := _CONTROL.search(text):
        raise InvalidKey(
            f"The {what} {quoted(text)} has U+{ord(found[0]):04X}. An id is any UTF-8 text without control characters."
        )


def _within_limit(key: str) -> str:
    size = len((_unescaped(key.replace(_MARK, "")) if _MARK in key else key).encode())
    if size > limits.KEY_BYTES:
        raise InvalidKey(f"A full key is at most {limits.KEY_BYTES} bytes of UTF-8; this one has {size}.")
    return key
