"""The part of a suite that turns judgments into a decision. Recorded judgments need only this."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import (
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    ValidatorFunctionWrapHandler,
    field_validator,
)
from pydantic.json_schema import SkipJsonSchema

from shinpan.suite.base import Design, Settings
from shinpan.suite.criteria import Criterion, Margin, checked_margin
from shinpan.text import Language

Share = Annotated[float, Field(ge=0, le=1)]
USUAL_MARGIN = 0.1


class PositionLimits(Settings):
    min_consistency: Share | None = None
    max_fairness: Share | None = None


class Guards(Settings):
    """Each looks for a proven loss that the mean would hide. With false, it is switched off."""

    failures: bool = True
    """The candidate fails to run more often."""
    empty_outputs: bool = True
    critical_errors: bool = True
    """Under the `errors` method."""
    unsupported_claims: bool = True
    """Under the `facts` method."""
    verdict_in_output: bool = True
    """More outputs tell the judge what to answer."""
    labels: bool = True
    """People's labels that cannot correct the result show a loss."""


class Gate(Settings):
    require: Literal["no_regression", "improvement", "nothing"] = "no_regression"
    """What a candidate must show against the baseline."""
    margin: Margin | Literal["auto"] = "auto"
    """The tolerated loss, as a share of the scale's range. Unless it is written, a loss of 0.1 must be ruled
    out and any proven loss fails. With null, only a proven loss fails."""
    min: dict[str, float] = Field(default_factory=dict)
    """By criterion, the mean that a system must reach (or stay under, where lower is better).
    At the best end of the scale, it is a rule that no case may fail."""
    min_cases: PositiveInt = 30
    criteria: tuple[str, ...] = ()
    """Criteria whose verdicts are gated beside the overall winner."""
    length_controlled: bool | None = None
    """With true, a pass must also hold at equal length. With false, the guard on length is off."""
    each_task: bool | None = None
    """With false, a proven loss in a single task does not fail the run. With true, cases must have tasks."""
    min_consistency: Share = 0.6
    max_fairness: Share = 0.3
    tasks: dict[str, PositionLimits] = Field(default_factory=dict)
    """Position limits of single tasks."""
    on_inconclusive: Literal["block", "pass"] = "block"
    """With `pass`, an inconclusive result exits 0 and keeps its label, unless a rule is unassessed."""
    guards: Guards = Guards()
    test_judge: bool = True
    """Before a pass, the judge must show that it can tell a bad output from a good one."""
    edition: SkipJsonSchema[Literal[1, 2]] = 2
    """Which gate decides. Runs and exports from before the guards load with 1, and keep their decisions."""

    @field_validator("margin", mode="wrap")
    @classmethod
    def _one_error(cls, value: object, validate: ValidatorFunctionWrapHandler) -> object:
        return checked_margin(value, validate)


class Cascade(Settings):
    stages: tuple[tuple[str, ...], ...] = ()
    """Judges by name, cheapest stage first. By default each judge is a stage, in the order listed."""
    threshold: Share = 0.8
    """A case goes on to the next stage when confidence is under this."""
    target_agreement: Share | None = None
    """Fit the threshold to this agreement with the human labels."""


class Measure(Settings):
    """A number with no upper bound, where lower is better. Without `margin` or `max` it is only shown."""

    margin: PositiveFloat | None = None
    """The tolerated rise: 0.2 tolerates a mean that is 20% higher than the baseline's."""
    max: NonNegativeFloat | None = None
    """What the mean, or the `quantile`, must stay under."""
    quantile: Annotated[float, Field(gt=0, lt=1)] | None = None

    @property
    def is_gated(self) -> bool:
        return self.margin is not None or self.max is not None


class Rules(Design):
    baseline: str | None = None
    criteria: tuple[Criterion, ...] = ()
    gate: Gate = Gate()
    measures: dict[str, Measure] = Field(default_factory=dict)
    """`latency`, `cost`, `output_tokens`, a number that a system returns, or a column."""
    combine: Literal["verdict", "probability"] = "verdict"
    """How a pair's two orders become one verdict."""
    tie_band: Annotated[float, Field(ge=0, lt=0.5)] = 0.02
    """With `combine: probability`, a mean probability this close to one half is a tie."""
    cascade: Cascade | None = None
    stop_early: bool = False
    labels_are_random: bool = False
    """Declares labels with no `sample` column to be a random sample of the cases."""
    low_confidence: Share = 0.6
    """Cases judged with less confidence than this are routed to people."""
    language: Language = "en"
    """Of the judge's prompts and reasons, and of the reports."""

    def margin_on(self, criterion: Criterion) -> float | None:
        margin = self.gate.margin if criterion.margin == "gate" else criterion.margin
        return USUAL_MARGIN if margin == "auto" else margin

    def writes_margin_on(self, criterion: Criterion) -> bool:
        return criterion.has_own_margin or self.gate.margin != "auto"

    @property
    def gates_latency(self) -> bool:
        return "latency" in self.measures and self.measures["latency"].is_gated


def stored_rules(written: Mapping[str, Any]) -> dict[str, Any]:
    """Return the rules of a saved run or an export, with what was added since its day switched off."""
    gate = written.get("gate")
    if not isinstance(gate, Mapping) or "edition" in gate:
        return dict(written)
    unguarded = {"edition": 1, "test_judge": False, "guards": dict.fromkeys(Guards.model_fields, False)}
    return {**written, "gate": {**gate, **unguarded}}
