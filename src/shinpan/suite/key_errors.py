"""Saying what is wrong with a suite: the file, the line, the key and the remedy."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from shinpan.errors import InputError, choices_hint
from shinpan.suite.systems import KINDS
from shinpan.suite.yaml_file import line_of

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
