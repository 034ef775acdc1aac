"""Turns what pydantic refuses into one sentence that names the key and the cause."""

from __future__ import annotations

import re
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from taskstate.protocol.errors import Misconfigured, quoted

M = TypeVar("M", bound=BaseModel)

NO_BREAK_SPACE = re.compile("[\u00a0\u2007\u202f]")
"""Text that is copied from a web page or a chat often has these. They look like spaces, and are not spaces to YAML."""
NO_BREAK_ADVICE = "has a no-break space. Type an ordinary space in its place."


def validated(model: type[M], document: Any, source: str | None = None) -> M:
    """Raises `Misconfigured` for the first fault. `source` names the file or the setting that holds the document."""
    try:
        return model.model_validate(document)
    except ValidationError as error:
        fault = error.errors()[0]
    # Our own validators write whole messages. pydantic's say what is wanted, and leave out what was given.
    if fault["type"] == "value_error":
        cause = str(fault["ctx"]["error"])
    elif fault["type"] == "missing":
        cause = "it is missing."
    elif isinstance(fault["input"], str) and NO_BREAK_SPACE.search(fault["input"]):
        cause = f"{quoted(fault['input'])} {NO_BREAK_ADVICE}"
    else:
        cause = f"{quoted(fault['input'])} will not do. {fault['msg']}."
    keys = [key for key in fault["loc"] if isinstance(key, str) and not key.startswith("[")]
    raise Misconfigured(": ".join(filter(None, (source, *keys, cause))))
