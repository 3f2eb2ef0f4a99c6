"""What a method is, and the settings that it reads. Its spec says all that other code knows of it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from msgspec import Struct

from shinpan.calls import Cause, Reply, Request
from shinpan.cases import Case
from shinpan.judgments import Item, Judgment, Kind
from shinpan.methods.classes import Classes
from shinpan.methods.fields import GuardedValues
from shinpan.methods.forbidden import forbidding
from shinpan.suite.models import Judge
from shinpan.suite.schema import Check, Criterion, ErrorSettings
from shinpan.text import Language, Text


@dataclass(frozen=True, kw_only=True)
class JudgingSettings:
    """The part of a plan that methods read. Most fields are the suite keys of the same names."""

    methods: tuple[str, ...]  # the names of those in use
    systems: tuple[str, ...]  # of all the cases, so that a case which lacks one gives missing rows
    criteria: tuple[Criterion, ...]
    baseline: str | None
    paired: bool
    language: Language
    combine: str
    repeats: int
    reasks: int
    reasons: bool | None
    one_call: bool
    prompts: Mapping[str, Path]
    checks: tuple[Check, ...]
    metrics: tuple[str, ...]
    errors: ErrorSettings
    seed: int
    text_only: bool
    function_versions: Mapping[str, str] = field(default_factory=dict)  # by criterion, of its `python` check
    # By criterion, and from all the suite's cases, so that no limit changes what one of them is held to.
    classes: Mapping[str, Classes] = field(default_factory=dict)
    guarded_values: Mapping[str, GuardedValues] = field(default_factory=dict)
    forbidding_items: Mapping[str, tuple[Check, ...]] = field(
        default_factory=dict
    )  # by case, its checklists'
    # Given a case's requests with the systems as listed and as drawn, whether the first were paid for.
    keeps_listed_order: Callable[[Sequence[Request], Sequence[Request]], bool] = lambda listed, drawn: False
    calibrated: bool = True  # with false, a model that has prompts of its own is asked as any other is

    @property
    def all_checks(self) -> list[Check]:
        return [*self.checks, *(criterion.check for criterion in self.criteria if criterion.check)]

    @cached_property
    def forbidding(self) -> tuple[Check, ...]:
        """The checks that forbid some text. Every check of every output asks for them."""
        return forbidding(self.all_checks)

    def criteria_of(self, method: str) -> list[Criterion]:
        return [criterion for criterion in self.criteria if criterion.method == method]

    def systems_for(self, case: Case) -> list[str]:
        return list(dict.fromkeys((*(self.systems if self.paired else case.faults or ()), *case.outputs)))


BUNDLED_PROMPTS = Path(__file__).with_name("prompts")


class Question(Struct, frozen=True):
    request: Request
    case: Case
    shown: tuple[str, ...]  # the systems, in the order that the judge sees them
    blanks: tuple[Judgment, ...]  # the rows a reply fills in, complete but for the answer


class Unreadable(Exception):
    """A reply holds no unambiguous answer. It is asked for again, and then is missing."""

    def __init__(self, message: str, cause: Cause = "unreadable", so_far: tuple[Judgment, ...] = ()) -> None:
        super().__init__(message)
        self.so_far = so_far  # the question's blanks, with the part that the reply did answer
        self.cause = cause


@dataclass(frozen=True)
class Method:
    """A method bound to its judge and to the criteria of one call. Neither function does any I/O."""

    ask: Callable[[Case], Sequence[Question | Judgment]]  # a Judgment among them needed no call
    read: Callable[[Question, Reply], Sequence[Judgment]]


@dataclass(frozen=True, kw_only=True)
class MethodSpec:
    name: str
    kind: Kind  # of its judgments
    # A Method for each call that these criteria take. None where no judge is asked.
    bind: Callable[[JudgingSettings, Judge, Sequence[Criterion]], Iterable[Method]] | None
    # Where no judge is asked: the judgment of one system's output, or None if this case needs a judge.
    compute: Callable[[JudgingSettings, Criterion, Case, str], Judgment | None] | None = None
    prompts: Path = BUNDLED_PROMPTS  # holds en/NAME.jinja and ja/NAME.jinja
    scale: tuple[int, int] | None = None  # where code computes the score, and no criterion chooses its scale
    needs_baseline: bool = False  # where there are two systems; three or more are ranked instead
    # The answer is one token. So its probabilities are asked for, it has a NAME_brief prompt that wants no
    # reasons, and a user's own prompt may ask for it in plain text.
    one_token_answer: bool = False
    lists_errors: bool = False  # the judge and the raters list errors, and code scores both lists
    # A case's items, where the judge and the raters answer those. Their points may take a score below zero.
    items_of: Callable[[Criterion, Case], tuple[Item, ...]] | None = None
    # The criterion as it is told to the model that spoils an output for a control.
    for_spoiling: Callable[[Criterion, Case, Language], Criterion] = lambda criterion, case, _: criterion
    criterion_key: str | None = None  # a criterion that has this key uses this method, and must have it
    own_keys: Mapping[str, str] = field(default_factory=dict)  # suite keys, and why each is wrong without it
    problems: Callable[[JudgingSettings, Sequence[Case]], Iterable[str]] = lambda settings, cases: ()
    warnings: Callable[[JudgingSettings, Sequence[Case]], Iterable[Text]] = lambda settings, cases: ()
    # For fine-tuning: what the judge should have replied, from a rater's labels and the schema's properties.
    ideal_reply: Callable[[Question, Sequence[Judgment], Mapping[str, Any] | None], object] | None = None
    advice: str = ""  # what `init` says of it

    @property
    def compares(self) -> bool:
        return self.kind != "score"

    @property
    def scores_by_rubric(self) -> bool:
        """Say whether the judge itself picks a whole score on the criterion's own scale."""
        return not self.compares and self.scale is None
