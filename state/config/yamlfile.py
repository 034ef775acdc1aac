"""Reads a YAML file that a person wrote, refusing what would silently mean something else."""

from __future__ import annotations

import re
from collections.abc import Hashable
from pathlib import Path
from typing import Any

import yaml

from state.config.validation import NO_BREAK_ADVICE, NO_BREAK_SPACE
from taskstate.protocol import limits
from taskstate.protocol.errors import Misconfigured

_MOST_NODES = 100_000


class _Loader(yaml.SafeLoader):
    """Keeps every scalar but null as text: the schema says what is a number, so `no` and `010` are what they seem."""

    yaml_implicit_resolvers = {
        first: [(tag, pattern) for tag, pattern in resolvers if re.search(":(null|merge)$", tag)]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_document(self, node: yaml.Node) -> Any:
        _check_tree(node)
        return super().construct_document(node)


# Other tools' sections may carry their own tags, and are passed over.
_Loader.add_multi_constructor("!", lambda _loader, suffix, _node: {f"!{suffix}": None})


def read_yaml(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            content = file.read(limits.CONFIG_BYTES + 1)
        if len(content) > limits.CONFIG_BYTES:
            raise Misconfigured(f"{path}: the file is over {limits.CONFIG_BYTES:,} bytes.")
        return yaml.load(content, _Loader)
    except OSError as error:
        raise Misconfigured(f"{path}: {error.strerror}.") from None
    except yaml.MarkedYAMLError as error:
        # A no-break space in the indentation, or after a colon, makes the parser fail on some later line.
        for number, text in enumerate(_text_up_to(error).splitlines(), 1):
            if NO_BREAK_SPACE.search(text.partition("#")[0]):
                raise Misconfigured(f"{path}: line {number} {NO_BREAK_ADVICE}") from None
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise Misconfigured(f"{path}: {line}{', '.join(filter(None, (error.context, error.problem)))}.") from None
    except (yaml.YAMLError, ValueError) as error:
        raise Misconfigured(f"{path}: {str(error).splitlines()[0]}.") from None
    except RecursionError:
        raise Misconfigured(f"{path}: the file is nested too deeply.") from None


def _text_up_to(error: yaml.MarkedYAMLError) -> str:
    """The file as the parser decoded it, up to the end of the line with the fault."""
    mark = error.problem_mark
    return "\n".join(mark.buffer.splitlines()[: mark.line + 1]) if mark and mark.buffer else ""


def _check_tree(root: yaml.Node) -> None:
    """Walks the document as its aliases would expand it, but only so far."""
    waiting, count = [root], 0
    while waiting:
        node = waiting.pop()
        if isinstance(node, yaml.MappingNode):
            _refuse_repeated_keys(node)
            children = [child for pair in node.value for child in pair]
        else:
            children = node.value if isinstance(node, yaml.SequenceNode) else []
        waiting += children
        count += len(children)
        if count > _MOST_NODES:
            raise yaml.YAMLError(f"with its aliases expanded, the file has over {_MOST_NODES:,} items")


def _refuse_repeated_keys(mapping: yaml.MappingNode) -> None:
    seen: set[Hashable] = set()
    for key, _ in mapping.value:
        if isinstance(key, yaml.ScalarNode):
            if key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"the key {key.value!r} is repeated", problem_mark=key.start_mark)
            seen.add(key.value)
