"""Criteria, with their rubrics and checks."""

from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PlainSerializer,
    PositiveFloat,
    PositiveInt,
    StringConstraints,
    ValidationError,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_validator,
)
from pydantic.json_schema import SkipJsonSchema
from pydantic_core import PydanticCustomError

from shinpan.suite.base import Settings
from shinpan.suite.signed import SignedSettings, signed

_Function = Annotated[Callable[..., Any], PlainSerializer(signed, when_used="json")]  # saved by its name
_Written = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
Margin = Annotated[float, Field(gt=0, le=1)] | None


def checked_margin(value: object, validate: ValidatorFunctionWrapHandler) -> object:
    """Give one error for a wrong margin, and not one for each type that it may have."""
    try:
        return validate(value)
    except ValidationError:
        remedy = "should be over 0 and up to 1. To allow no failure, use `max_failures: 0`"
        raise PydanticCustomError("margin", remedy) from None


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


class LabelledExample(SignedSettings):
    """A case with people's answer, which the judge is shown."""

    input: str
    context: str = ""
    output: str
    worse_output: str | None = None
    """For a comparison: the output that people put below `output`."""
    score: int | None = None
    errors: tuple[str, ...] | None = None
    """For the `errors` method: those that people listed."""
    note: str = ""


class Rubric(SignedSettings):
    first_keys = ("levels", "edge_cases", "guidelines")
    unsigned_keys = ("learned_from",)

    levels: tuple[Level, ...] = ()
    edge_cases: tuple[EdgeCase, ...] = ()
    guidelines: tuple[str, ...] = ()
    examples: tuple[LabelledExample, ...] = ()
    learned_from: dict[str, str] = Field(default_factory=dict)
    """By id, a hash of each case that it was made from. Their labels count toward no figure under it."""


class ToolCallsCheck(SignedSettings):
    expected: str
    """The column of expected calls."""
    order: Literal["any", "in_order"] = "any"
    arguments: Literal["exact", "subset", "ignore"] = "exact"
    """With `subset`, a call may have arguments beyond the expected ones."""
    extra: bool = True
    """Whether calls beyond the expected ones are allowed."""
    only: tuple[str, ...] = ()
    """The tools to look at. By default all."""


class RetrievalCheck(SignedSettings):
    metric: Literal["recall", "precision", "mrr", "ndcg"] = "recall"
    k: PositiveInt | None = None
    """How many of the first retrieved ids count. By default all."""
    relevant: str
    """The column of relevant ids: a list, or a mapping from id to grade."""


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
    unsigned_keys = ("timeout",)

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
    forbidden_pattern: str | None = None
    """A regular expression that must match nowhere."""
    equals: str | None = None
    """The column that the output must equal, whatever its case, width and surrounding space."""
    tolerance: NonNegativeFloat = 0
    """For `equals`: how far a number may be off, as a share of the expected one."""
    extract: str | None = None
    """For `equals`: a regular expression whose last match, or that match's group, is compared."""
    contains: str | None = None
    """The column whose text, or each item of whose list, the output must hold."""
    tool_calls: ToolCallsCheck | None = None
    retrieval: RetrievalCheck | None = None
    """Gives a score from 0 to 1, where other checks pass or fail."""
    python: str | SkipJsonSchema[_Function] | None = None
    """FILE:FUNCTION. Given the output and the case, it returns true, false or a score, and maybe a reason."""
    timeout: PositiveFloat = 60
    """For `python`: seconds for one output."""

    @field_validator("tool_calls", mode="before")
    @classmethod
    def _from_a_column(cls, value: object) -> object:
        return {"expected": value} if isinstance(value, str) else value

    @property
    def columns(self) -> dict[str, str]:
        """By key, the columns that it reads."""
        named = {
            "equals": self.equals,
            "contains": self.contains,
            "tool_calls.expected": self.tool_calls and self.tool_calls.expected,
            "retrieval.relevant": self.retrieval and self.retrieval.relevant,
        }
        return {key: column for key, column in named.items() if isinstance(column, str)}


class FailingOutput(Settings):
    """What takes the place of a case's output, its context or both, so that it plainly fails a criterion."""

    output: _Written | None = None
    context: _Written | None = None
    """For a criterion that is about the retrieved passages."""

    @model_validator(mode="before")
    @classmethod
    def _from_an_output(cls, value: object) -> object:
        return {"output": value} if isinstance(value, str | int | float) else value

    @model_validator(mode="after")
    def _holds_a_text(self) -> Self:
        if self.output is None and self.context is None:
            raise PydanticCustomError("fails", "should be an output, or have `output` or `context`")
        return self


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
    unsigned_keys = ("weight", "max_failures", "margin", "gated", "fails")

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
    """Makes this a criterion that needs no model."""
    max_failures: NonNegativeInt | None = None
    """Makes a pass/fail criterion a rule: no more cases may fail, whatever the baseline does."""
    margin: Margin | Literal["gate"] = "gate"
    """The tolerated loss on this criterion, in place of the gate's. With null, any proven loss fails."""
    gated: bool = True
    """With false, its comparison with the baseline is shown and decides nothing."""
    fails: tuple[FailingOutput, ...] = ()
    """Outputs that plainly fail it, whatever the case. Before a pass, the judge must mark them down."""

    @field_validator("fails", mode="before", json_schema_input_type=list[str | FailingOutput] | str)
    @classmethod
    def _from_one_output(cls, value: object) -> object:
        return () if value is None else [value] if isinstance(value, str) else value

    @field_validator("fails")
    @classmethod
    def _needs_a_judge(cls, fails: tuple[FailingOutput, ...], info: ValidationInfo) -> object:
        if fails and info.data.get("check"):
            raise PydanticCustomError("fails", "tests a judge, and a `check` has none. Remove it")
        return fails

    @field_validator("margin", mode="wrap")
    @classmethod
    def _one_error(cls, value: object, validate: ValidatorFunctionWrapHandler) -> object:
        return checked_margin(value, validate)

    @property
    def has_own_margin(self) -> bool:
        return self.margin != "gate"


def open_to_unnamed_labels(judged: Sequence[str], criteria: Sequence[Criterion]) -> list[str]:
    """What a label that names no criterion may be about: no rule and nothing ungated, if there are others."""
    rules = {each.name for each in criteria if each.max_failures is not None}
    shown = {each.name for each in criteria if not each.gated}
    compared = [name for name in judged if name not in rules] or list(judged)
    return [name for name in compared if name not in shown] or compared
