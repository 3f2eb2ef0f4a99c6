"""YAML 1.2 with limits, so `no` and `on` stay text and a few aliases cannot fill the memory."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, MappingNode, SequenceNode
from ruamel.yaml.error import YAMLError
from ruamel.yaml.events import AliasEvent, CollectionEndEvent, CollectionStartEvent, ScalarEvent

from shinpan.errors import InputError
from shinpan.text_file import decode, read_bytes

MAX_BYTES = 2**20
MAX_DEPTH = 50
MAX_ALIASED_CHARACTERS = 50_000_000


def read_yaml(path: Path) -> Any:
    return parse_yaml(yaml_text(path), str(path))


def yaml_text(path: Path) -> str:
    return decode(read_bytes(path, MAX_BYTES), str(path))


def parse_yaml(text: str, name: str, *, as_text: bool = False) -> Any:
    """The document in `text`. With `as_text`, every scalar stays a string."""
    try:
        _check_limits(text, name)
        return YAML(typ="base" if as_text else "safe", pure=True).load(text)
    except InputError:
        raise
    except (YAMLError, ValueError, TypeError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f", line {mark.line + 1}" if mark else ""
        problem = getattr(error, "problem", None) or str(error).splitlines()[0]
        raise InputError(
            f"{name}{place}: not valid YAML ({problem}). "
            "Indent with spaces, give each key once, and quote text that holds ': ' or '#'."
        ) from None


def _check_limits(text: str, name: str) -> None:
    size = aliased = 0
    anchor_sizes: dict[str | None, int] = {}
    opened: list[tuple[str | None, int]] = []
    for event in YAML(typ="safe", pure=True).parse(text):
        if isinstance(event, CollectionStartEvent):
            opened.append((event.anchor, size))
            anchor_sizes[event.anchor] = MAX_ALIASED_CHARACTERS + 1  # an alias inside itself never ends
            size += 100
        elif isinstance(event, CollectionEndEvent):
            anchor, start = opened.pop()
            anchor_sizes[anchor] = size - start
        elif isinstance(event, ScalarEvent):
            anchor_sizes[event.anchor] = len(event.value) + 100
            size += anchor_sizes[event.anchor]
        elif isinstance(event, AliasEvent):
            aliased += anchor_sizes.get(event.anchor, 0)
            size += anchor_sizes.get(event.anchor, 0)
        place = f"{name}, line {event.start_mark.line + 1}"
        if len(opened) > MAX_DEPTH:
            raise InputError(f"{place}: nested deeper than the limit of {MAX_DEPTH} levels. Flatten it.")
        if aliased > MAX_ALIASED_CHARACTERS:
            raise InputError(f"{place}: its aliases expand past the limit of 50 MB. Write the values out.")


def line_of(text: str, path: Sequence[str | int]) -> int | None:
    """The line of the deepest key or item along `path` that the document has."""
    node, line = YAML(typ="safe", pure=True).compose(text), None
    for step in path:
        if isinstance(node, MappingNode):
            found = [(key, value) for key, value in node.value if key.value == step]
        elif isinstance(node, SequenceNode) and isinstance(step, int):
            found = [(item, item) for item in node.value[step : step + 1]]
        else:
            break
        if not found:
            break
        line, node = found[0][0].start_mark.line + 1, found[0][1]
    return line
