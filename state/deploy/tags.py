"""The tags that every resource of a deployment gets."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping

from taskstate.protocol.errors import Misconfigured, quoted

_MOST_TAGS = 50
# A storage account takes the shortest names. The Azure CLI would take a leading - for an option, and @ for a file.
_TAG = re.compile(r"(?![-@])([^=<>%&\\?/]{1,128})=(?!@)(.{0,256})")


def parse_tags(options: Iterable[str]) -> dict[str, str]:
    tags = {}
    for option in options:
        match = _TAG.fullmatch(option)
        if match is None or not option.isprintable() or match[1] != match[1].strip():
            raise Misconfigured(
                f"--tag takes NAME=VALUE; it is {quoted(option)}. A name has up to 128 characters, none of them "
                "< > % & \\ ? /, and a value up to 256. Neither may start with @, nor a name with a dash."
            )
        tags[match[1]] = match[2]
    return tags


def merge_tags(kept: Mapping[str, str], given: Mapping[str, str]) -> dict[str, str]:
    """Azure compares names in any letter case, and keeps notes of its own in tags that start with `hidden-`."""
    pairs = [*(pair for pair in kept.items() if not pair[0].startswith("hidden-")), *given.items()]
    merged = dict({name.lower(): (name, value) for name, value in pairs}.values())
    if len(merged) > _MOST_TAGS:
        raise Misconfigured(f"A resource takes {_MOST_TAGS} tags, and --tag would make {len(merged)}.")
    return merged
