"""Criteria, with their rubrics and checks."""

from typing import Any, Literal

from pydantic import Field, NonNegativeInt

from shinpan.suite.signed import SignedSettings


class Level(SignedSettings):
    first_keys = ("score", "label", "description", "characteristics", "example")

    score: int
    label: str = ""
    description: str
    characteristics: tuple[str, ...] = ()
    """What can be observed in an output at this level."""
    example: str | None = None


class EdgeCase(SignedSettings):
    first_keys = ("situation", "guidance")

    situation: str
    guidance: str


class Rubric(SignedSettings):
    first_keys = ("levels", "edge_cases", "guidelines")

    levels: tuple[Level, ...] = ()
    edge_cases: tuple[EdgeCase, ...] = ()
    guidelines: tuple[str, ...] = ()


class Check(SignedSettings):
    """A test that needs no model. An output passes when it meets every key that is set."""

    first_keys = (
        "name",
        "json_schema",
        "pattern",
        "required",
        "forbidden",
        "min_characters",
        "max_characters",
        "min_words",
        "max_words",
        "citations",
    )

    name: str | None = None
    json_schema: dict[str, Any] | None = None
    pattern: str | None = None
    """A regular expression that must match somewhere in the output."""
    required: tuple[str, ...] = ()
    forbidden: tuple[str, ...] = ()
    min_characters: NonNegativeInt | None = None
    max_characters: NonNegativeInt | None = None
    min_words: NonNegativeInt | None = None
    max_words: NonNegativeInt | None = None
    citations: bool = False
    """The output must cite a source."""


class Criterion(SignedSettings):
    first_keys = (
        "name",
        "description",
        "weight",
        "scale",
        "method",
        "lower_is_better",
        "rubric",
        "steps",
        "check",
    )
    unsigned_keys = ("weight",)

    name: str = Field(min_length=1)
    description: str = ""
    weight: float = Field(default=1.0, ge=0)
    scale: tuple[int, int] = (1, 5)
    """Lowest and highest score. `errors` is always 0 to 100; `facts` and `check` are 0 to 1."""
    method: str | None = None
    """The suite's method by default. A loaded suite has it filled in."""
    lower_is_better: bool = False
    rubric: Rubric | None = None
    """Written out, or the path of a rubric file."""
    steps: tuple[str, ...] | Literal["auto"] = ()
    """Evaluation steps. With `auto` the judge writes them once, and the store keeps them."""
    check: Check | None = None
    """Makes this a pass/fail criterion that needs no model."""
