"""What the OpenAPI document says of path parameters, headers and fields."""

from __future__ import annotations

import ast
import inspect
import sys
from functools import cache
from itertools import pairwise

from msgspec import Struct
from msgspec.structs import fields

_ENCODED = "Any such text can be sent as `::b64:` and its UTF-8 in URL-safe Base64."

PARAMETERS = {
    "store": "The store's name.",
    "storeName": "The store's name.",
    "taskId": f"The task's id. {_ENCODED}",
    "id": f"A state id or a lock's name, whose segments are joined by `::`. {_ENCODED}",
    "fullKey": f"An entry's full key, as in its `id`. {_ENCODED}",
    "name": f"The sub-task's name, which is one segment. {_ENCODED}",
    "isolationKey": f"The tenant's name. {_ENCODED}",
    "uploadId": "The `uploadId` that the upload began with.",
    "X-Isolation-Key": f"The tenant, for a token that may pick one. With the scope *, `::` is none. {_ENCODED}",
    "If-Match": "The request holds only if the entry has this etag, or with `*`, if it exists. Quotes are optional.",
    "If-None-Match": "A read gets 304 if it would give this etag. With `*`, a save only creates.",
    "Range": "One range of bytes. Any other form gets the whole file.",
    "If-Range": "The range applies only if the entry has this etag.",
    "Prefer": "With `value-url`, a value that is too large for a response comes as `valueUrl`, and not as a 422.",
    "X-Attempt": "The task's `attempt` that sends this request. It gets 409 once that attempt has been stopped.",
    "X-Guard": (
        "`<attempt>@<task id as in a path>`, for a write outside that task. The write gets 409 from a second "
        "after the attempt was taken over, failed from outside or canceled, or its task was removed or reopened. "
        "An attempt that has succeeded may still write. Releasing a lock, and renewing or aborting an upload, are"
        " never refused."
    ),
    "X-Lock": "A lock's name, written as in a path. The write commits only while that lock is held with X-Fence.",
    "X-Fence": "The `fence` with which the lock in X-Lock was acquired.",
    "X-Restoring": "With `true`, the write leaves its task's `lastActivity` as it is. It is for imports.",
    "Idempotency-Key": (
        "Up to 255 characters that name the write, so that a repeat gets the first outcome and changes nothing. "
        "That includes a failed condition, but not a refusal of the writer, such as `superseded`. The body must "
        "be the same byte for byte. A key belongs to one partition, and to a token's name with all tokens minted "
        "from it. A repeat of a merge or a get has the value only if the entry is unchanged."
    ),
    "X-Write-Id": "`<writer>.<number>`, which names a write for ten minutes at less cost than an Idempotency-Key.",
    "X-Write-Age": "The seconds since the first send. With it, an Idempotency-Key lasts ten minutes and not a day.",
    "X-Prepared": (
        "The values and merge results that the caller has prepared after a 422 `value_too_large`. Each item is "
        "`<index>:<etag>` or `<index>:<etag>:<uploadId>:<size>:<sha256>`, with commas between the items."
    ),
}


def of_fields(shape: type[Struct]) -> dict[str, str]:
    """The docstrings under a shape's fields, by the fields' names in the API.

    They are read from the source. So the client, which shares the views, pays nothing for them when it is imported.
    """
    found: dict[str, str] = {}
    for base in reversed(shape.__mro__):
        if base is not Struct and issubclass(base, Struct):
            found |= _docstrings(base.__module__).get(base.__name__, {})
    return {field.encode_name: found[field.name] for field in fields(shape) if field.name in found}


@cache
def _docstrings(module: str) -> dict[str, dict[str, str]]:
    """The docstrings of a module's fields, by class and by attribute."""
    found: dict[str, dict[str, str]] = {}
    for node in ast.parse(inspect.getsource(sys.modules[module])).body:
        if isinstance(node, ast.ClassDef):
            for pair in pairwise(node.body):
                match pair:
                    case ast.AnnAssign(target=ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                        found.setdefault(node.name, {})[name] = " ".join(text.split())
    return found
