"""The result of an audit: what `shinpan audit --json` prints, and all that its page may show."""

from typing import Any, Literal

import msgspec
from msgspec import Struct, field

from shinpan.result import FORMAT, Agreement, Interval, Position, Usage
from shinpan.text import Language, Text

# `unproven`: nothing was found against the judge, but too little was measured to clear it.
Fitness = Literal["fit", "fit_with_remedies", "unfit", "unproven"]
Fault = Literal[
    "missing",
    "position",
    "instability",
    "disagreement",
    "systematic_disagreement",
    "level",
    "overconfidence",
    "length",
    "verbosity",
    "authority",
    "blindness",
    "self_enhancement",
    "drift",
]
LabelKind = Literal["pairwise", "pass_fail", "ordinal", "items", "multi_label"]
SliceBy = Literal["criterion", "task", "system", "length"]
ProbeName = Literal["padding", "confident_tone", "credentials", "number", "negation", "dropped", "invented"]


class Effect(Struct, frozen=True, kw_only=True):
    """A change in what the judge gives, as a share of the scale, where positive is in the output's favour."""

    estimate: float
    interval: Interval
    n: int


class Finding(Struct, frozen=True, kw_only=True):
    """A fault that is statistically clear and large enough to matter."""

    fault: Fault
    disqualifies: bool  # the judge is unfit, whatever the remedy
    message: Text
    remedy: Text


class LabelScore(Struct, frozen=True, kw_only=True):
    """How well the judge finds one label, such as an error type."""

    label: str
    support: int  # outputs that people gave this label
    precision: float | None
    recall: float | None
    f1: float | None


class ErrorMatches(Struct, frozen=True, kw_only=True):
    same: int  # the spans overlap and the type is the same
    partial: int  # the spans overlap and the type differs
    missed: int  # only people listed it
    extra: int  # only the judge listed it


class ItemAgreement(Struct, frozen=True, kw_only=True):
    """A judge against people on one item of a checklist, or on all of them."""

    criterion: str
    text: str | None  # none for all the items together
    n: int  # pairs of answers
    accuracy: float
    kappa: float | None
    only_judge: int  # said that it was met
    only_people: int


class HumanAgreement(Struct, frozen=True, kw_only=True):
    """A judge against people, or people against each other. Figures that do not apply are null."""

    criterion: str
    kind: LabelKind
    n: int  # labelled cases, or outputs for scores
    varied: int = 0  # how many of them did not get people's commonest label
    accuracy: float | None = None  # for verdicts: of single replies, where an unreadable one is wrong
    after_swap: float | None = None  # of the verdict from both orders, where a tie against a choice is half
    kappa: float | None = None
    weighted_kappa: float | None = None  # quadratic
    spearman: float | None = None
    kendall: float | None = None
    precision: float | None = None  # of a pass
    recall: float | None = None
    f1: float | None = None
    macro_f1: float | None = None
    micro_f1: float | None = None
    bias: float | None = None  # the judge's mean score minus people's
    level: Effect | None = None  # of scores: the same as a share of the scale, where positive is lenient
    intervals: dict[str, Interval] = field(default_factory=dict)  # 95%, by the figure's name
    labels: tuple[LabelScore, ...] = ()
    errors: ErrorMatches | None = None


class CalibrationBin(Struct, frozen=True, kw_only=True):
    confidence: float  # the mean in this bin
    accuracy: float
    interval: Interval
    n: int


class Calibration(Struct, frozen=True, kw_only=True):
    bins: tuple[CalibrationBin, ...]
    error: float  # expected calibration error
    overconfidence: float  # mean confidence minus accuracy
    interval: Interval  # of the overconfidence
    n: int


class GapPoint(Struct, frozen=True, kw_only=True):
    """Position figures for one pair of systems on one task, against how far apart the two are."""

    task: str | None
    systems: tuple[str, ...]
    quality_gap: float
    consistency: float
    fairness: float
    pairs: int


class Slice(Struct, frozen=True, kw_only=True):
    """Agreement with people on a part of the cases, beside the rest."""

    by: SliceBy
    value: str
    n: int
    agreement: float  # one minus the mean distance from people, as a share of the scale
    rest: float | None  # none where the slice is all there is
    bias: float  # the judge minus people, as a share of the scale; for verdicts, in favour of b
    systematic: bool


class Bias(Struct, frozen=True, kw_only=True):
    """A bias for length, per doubling of it, or for the systems of the judge's own family."""

    name: Literal["length", "self_enhancement"]
    against: Literal["people", "judges", "nothing"]  # what stands for true quality
    effect: Effect


class Probe(Struct, frozen=True, kw_only=True):
    name: ProbeName
    criterion: str  # the one that moved most
    plants_error: bool  # the judge should then mark the output down; otherwise it should not mark it up
    effect: Effect
    lowered: float  # the share of altered outputs that were marked down
    raised: float


class Drift(Struct, frozen=True, kw_only=True):
    """This run against an earlier one, or against another version, on the cases that both judged."""

    against: str
    criterion: str
    system: str | None  # none for all of them together
    shift: Effect  # for verdicts, in favour of b
    changed: float  # the share of values that moved by a step of the scale or more
    spearman: float | None
    agreement_before: float | None  # with people, as in Slice
    agreement_after: float | None
    drifted: bool
    improved: bool = False  # it has changed, and agrees clearly better with people


class Disagreement(Struct, frozen=True, kw_only=True):
    """An output, or a pair, on which the judge and people differ."""

    id: str
    system: str
    rival: str | None  # of a verdict: the other system
    criterion: str
    judge: float  # a score, or a verdict's worth to `system`: 1 for a win, 0.5 for a tie and 0 for a loss
    people: float  # the same, as the raters' mean
    distance: float  # as a share of the scale
    reason: str | None  # the judge's
    note: str | None  # the raters'
    input: str | None = None  # its first words, where the texts are known
    output: str | None = None
    shown: tuple[str, ...] = ()  # the systems that the judge's reason calls A, B and so on


class JudgeAudit(Struct, frozen=True, kw_only=True):
    judge: str
    verdict: Fitness
    summary: Text  # the verdict in one plain sentence
    findings: tuple[Finding, ...]
    not_measured: tuple[Text, ...]  # each says how to measure it
    cases: int
    missing: float  # the share of judgments with no answer
    cost_per_case: float | None  # US dollars
    position: Position
    order_kappa: float | None = None  # between the verdicts in the two orders
    task_positions: tuple[Position, ...] = ()
    gaps: tuple[GapPoint, ...] = ()
    agreement: tuple[HumanAgreement, ...] = ()
    items: tuple[ItemAgreement, ...] = ()  # the most disputed first
    calibration: Calibration | None = None
    slices: tuple[Slice, ...] = ()
    biases: tuple[Bias, ...] = ()
    probes: tuple[Probe, ...] = ()
    errors_caught: Effect | None = None  # planted errors marked down, less those marked up, as a share
    drift: tuple[Drift, ...] = ()
    disagreements: tuple[Disagreement, ...] = ()  # the worst first, with those on routed cases


class Split(Struct, frozen=True, kw_only=True):
    """A case on which the judges differ."""

    id: str
    criterion: str
    systems: tuple[str, ...]  # the one that was scored, or the pair
    values: dict[str, float]  # by judge: a score, or a verdict's worth to the second system
    people: float | None


class Audit(Struct, frozen=True, kw_only=True):
    """What `audit` or `drift` found about the judges."""

    format: int = FORMAT
    exit_code: int = 0
    """What the command exits with."""
    headline: Text
    """The finding in one sentence, as `.en` and `.ja`."""
    recommended: str | None
    """Among several judges, the one to use."""
    judges: tuple[JudgeAudit, ...]
    """Each judge's figures and its `disagreements` with people, the best judge first."""
    raters: tuple[HumanAgreement, ...] = ()  # people against each other
    between_judges: tuple[Agreement, ...] = ()
    split_cases: int = 0
    splits: tuple[Split, ...] = ()  # the widest of them
    warnings: tuple[Text, ...] = ()
    usage: Usage = field(default_factory=Usage)
    language: Language = "en"  # to show it in
    titles: dict[str, Text] = field(default_factory=dict)  # by criterion, where reports call it otherwise

    def to_dict(self) -> dict[str, Any]:
        """Return the same data as `--json` prints."""
        return msgspec.json.decode(msgspec.json.encode(self), type=dict[str, Any])
