"""Reading a suite's YAML, and saying what is wrong with it by file, line and key."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails
from ruamel.yaml import YAML, MappingNode, SequenceNode
from ruamel.yaml.error import YAMLError
from ruamel.yaml.events import AliasEvent, CollectionEndEvent, CollectionStartEvent, ScalarEvent
from ruamel.yaml.parser import Parser

from shinpan.errors import InputError, choices_hint
from shinpan.suite.models import KINDS, Part
from shinpan.text_file import decode, read_bytes

Place = tuple[str | int, ...]  # the keys and list positions that lead to a value
Problem = tuple[Place, str]

_MAX_BYTES = 2**20
_MAX_DEPTH = 50
_MAX_ALIASED_CHARACTERS = 50_000_000
_MOST_SHOWN = 5  # problems
_EXPECTED = {
    "tuple_type": "should be a list, as in [a, b]",
    "dict_type": "should be keys with values, as in {key: value}",
    "model_type": "should be keys with values, as in {key: value}",
    "string_type": "should be text; put it in quotes",
}


def read_yaml(path: Path) -> Any:
    return parse_yaml(yaml_text(path), str(path))


def yaml_text(path: Path) -> str:
    content = read_bytes(path, _MAX_BYTES)
    with suppress(UnicodeError):  # detecting an encoding takes longer than all the rest of loading a suite
        if b"\0" not in content:  # which UTF-16 has
            return content.decode("utf-8-sig")
    return decode(content, str(path))


def parse_yaml(text: str, name: str, *, as_text: bool = False) -> Any:
    """Parse YAML 1.2, in which `no` and `on` are text. With `as_text`, every scalar stays a string."""
    yaml = YAML(typ="base" if as_text else "safe", pure=True)
    yaml.Parser = partial(_LimitedParser, name)
    try:
        return yaml.load(text)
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


class _LimitedParser(Parser):
    """Refuses deep nesting, and aliases that would fill the memory, before any value is built."""

    def __init__(self, name: str, loader: YAML) -> None:
        super().__init__(loader)
        self._name = name
        self._size = self._aliased = 0
        self._anchor_sizes: dict[str | None, int] = {}
        self._opened: list[tuple[str | None, int]] = []  # each collection's anchor, and the size before it

    def get_event(self) -> Any:
        match event := super().get_event():
            case CollectionStartEvent(anchor=anchor):
                self._opened.append((anchor, self._size))
                self._anchor_sizes[anchor] = _MAX_ALIASED_CHARACTERS + 1  # an alias inside itself never ends
                self._size += 100
            case CollectionEndEvent():
                anchor, start = self._opened.pop()
                self._anchor_sizes[anchor] = self._size - start
            case ScalarEvent(anchor=anchor):
                self._anchor_sizes[anchor] = len(event.value) + 100
                self._size += self._anchor_sizes[anchor]
            case AliasEvent(anchor=anchor):
                self._aliased += self._anchor_sizes.get(anchor, 0)
                self._size += self._anchor_sizes.get(anchor, 0)
        place = f"{self._name}, line {event.start_mark.line + 1}"
        if len(self._opened) > _MAX_DEPTH:
            raise InputError(f"{place}: nested deeper than the limit of {_MAX_DEPTH} levels. Flatten it.")
        if self._aliased > _MAX_ALIASED_CHARACTERS:
            raise InputError(f"{place}: its aliases expand past the limit of 50 MB. Write the values out.")
        return event


@dataclass(frozen=True)
class Origin:
    """Where settings came from, so that an error can name the line. Those made in Python have no text."""

    name: str
    text: str = ""
    single_judge: bool = False  # written as `judge`, though the model holds it in `judges`

    def validate(self, model: type[Part], written: object) -> Part:
        """Build the model from what is written, or raise an InputError that names each mistake."""
        try:
            return model.model_validate(written)
        except ValidationError as error:
            # An unknown key is usually the cause of a missing one, so it comes first.
            details = sorted(error.errors(), key=lambda detail: detail["type"] != "extra_forbidden")
            raise self.error(*((_place(detail), _message(detail, model)) for detail in details)) from None

    def error(self, *problems: Problem) -> InputError:
        return InputError("\n".join(self._describe(*problem) for problem in problems[:_MOST_SHOWN]))

    def _describe(self, place: Place, message: str) -> str:
        if self.single_judge and place[:1] == ("judges",):
            place = ("judge", *place[2:])
        line = _line_of(self.text, place)
        keys = "".join(f"[{step + 1}]" if isinstance(step, int) else f".{step}" for step in place)[1:]
        return ": ".join(filter(None, [f"{self.name}, line {line}" if line else self.name, keys, message]))


def _line_of(text: str, place: Place) -> int | None:
    """Return the line of the deepest key or item along `place` that the document has."""
    node, line = YAML(typ="safe", pure=True).compose(text), None
    for step in place:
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
