"""Reading a suite's YAML, and saying what is wrong with it by file, line and key."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails
from ruamel.yaml import YAML, MappingNode, SequenceNode
from ruamel.yaml.error import YAMLError
from ruamel.yaml.events import AliasEvent, CollectionEndEvent, CollectionStartEvent, ScalarEvent

from shinpan.errors import InputError, choices_hint
from shinpan.suite.models import KINDS
from shinpan.text_file import decode, read_bytes

# YAML 1.2 with limits, so `no` and `on` stay text and a few aliases cannot fill the memory.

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


# Saying what is wrong with a suite: the file, the line, the key and the remedy.

Place = tuple[str | int, ...]
Problem = tuple[Place, str]

_MOST_SHOWN = 5
_EXPECTED = {
    "tuple_type": "should be a list, as in [a, b]",
    "dict_type": "should be keys with values, as in {key: value}",
    "model_type": "should be keys with values, as in {key: value}",
    "string_type": "should be text; put it in quotes",
}


@dataclass(frozen=True)
class Origin:
    """Where settings came from. Those made in Python have no text."""

    name: str
    text: str = ""
    single_judge: bool = False  # written as `judge`, though the model holds it in `judges`

    def error(self, problems: Sequence[Problem]) -> InputError:
        return InputError("\n".join(self._describe(*problem) for problem in problems[:_MOST_SHOWN]))

    def _describe(self, place: Place, message: str) -> str:
        if self.single_judge and place[:1] == ("judges",):
            place = ("judge", *place[2:])
        line = line_of(self.text, place)
        keys = "".join(f"[{step + 1}]" if isinstance(step, int) else f".{step}" for step in place)[1:]
        return ": ".join(filter(None, [f"{self.name}, line {line}" if line else self.name, keys, message]))


def problems_in(error: ValidationError, model: type[BaseModel]) -> list[Problem]:
    # An unknown key is usually the cause of a missing one, so it comes first.
    details = sorted(error.errors(), key=lambda detail: detail["type"] != "extra_forbidden")
    return [(_place(detail), _message(detail, model)) for detail in details]


def _place(detail: ErrorDetails) -> Place:
    # pydantic names the branches of a union, as in "tuple[str, ...]", which no user wrote.
    return tuple(step for step in detail["loc"] if "[" not in str(step))


def _message(detail: ErrorDetails, model: type[BaseModel]) -> str:
    *parents, last = detail["loc"] or ("",)
    if detail["type"] == "extra_forbidden":
        if last == "api_key":
            return "a key does not belong in a suite. Name its environment variable in `api_key_env`."
        return f"unknown key. {choices_hint(str(last), _keys_at(model, parents), shown=40)}"
    if detail["type"] == "missing":
        return "this is required. Add it."
    return _EXPECTED.get(detail["type"], detail["msg"].removeprefix("Input ")) + "."


def _keys_at(model: type[BaseModel], parents: Sequence[str | int]) -> list[str]:
    for step in parents:
        if (kind := str(step).removeprefix("[")[:-1]) in KINDS:
            model = KINDS[kind]
        elif step in model.model_fields:
            model = _model_in(model.model_fields[str(step)].annotation) or model
    keys = [name for name, field in model.model_fields.items() if not field.exclude]
    return ["judge", *keys] if "judges" in keys else keys


def _model_in(annotation: object) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_model_in, get_args(annotation))), None)
