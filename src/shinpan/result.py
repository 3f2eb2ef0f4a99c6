"""The result of an analysis: what `--json` prints, and all that a report may show of the statistics."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

import msgspec
from msgspec import Struct, field, structs

from shinpan.errors import ShinpanError
from shinpan.messages import decimals_apart, decimals_of, times
from shinpan.text import Language, Text

if TYPE_CHECKING:
    import polars as pl

FORMAT = 1
_CASES = "_cases"

_BOUNDS: dict[str, type] = {"low": float, "high": float}
_SYSTEM_COLUMNS = {
    "system": str,
    "criterion": str,
    "task": str,
    "n": int,
    "missing": int,
    "mean": float,
    **_BOUNDS,
    "judge_only": float,
}
_COMPARISON_COLUMNS: dict[str, type] = {
    **dict.fromkeys(("baseline", "candidate", "criterion", "task", "kind"), str),
    **{"n": int, "estimate": float} | _BOUNDS | {"p": float, "p_adjusted": float, "margin": float},
    **{"outcome": str, "gated": bool} | dict.fromkeys(("wins", "ties", "losses"), int),
}

Decision = Literal["pass", "fail", "inconclusive", "invalid"]
ComparisonOutcome = Literal["better", "worse", "within_margin", "inconclusive"]
Interval = tuple[float, float]

EXIT_CODES: dict[Decision, int] = {"pass": 0, "fail": 1, "inconclusive": 3, "invalid": 4}


class Usage(Struct, frozen=True, kw_only=True):
    """What this run paid for. `calls` are the judges', without the `cached` ones from the store.

    Tokens and `cost` are those of judges and systems together.
    """

    calls: int = 0
    cached: int = 0
    failed: int = 0  # attempts that brought no answer, rate limits aside. They are not among the `calls`
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    cost: float | None = None  # US dollars
    system_calls: int = 0  # outputs that were made, or that a system failed to make
    system_cached: int = 0  # outputs from the store
    failed_by_cause: dict[str, int] = field(default_factory=dict)  # with those that were rate limited


class CaseCounts(Struct, frozen=True, kw_only=True):
    total: int
    judged: int  # put to the judge before any early stop
    stale: int = 0  # rows left out because their hash no longer matches
    unanswered: int = 0  # those among the judged that have no usable judgment
    incomplete: int = 0  # those that have one, and lack another
    model_written: int = 0  # of the total. The others are the user's own

    @property
    def answered(self) -> int:
        return self.judged - self.unanswered


class Estimate(Struct, frozen=True, kw_only=True):
    estimate: float | None
    interval: Interval | None
    p: float | None


class SystemSummary(Struct, frozen=True, kw_only=True):
    system: str
    criterion: str
    mean: float | None
    interval: Interval | None
    n: int
    missing: int
    scale: Interval
    distribution: tuple[tuple[float, int], ...] = ()  # (score, cases), binned for display
    task: str | None = None
    corrected: Estimate | None = None  # the mean corrected by human labels, which a `min` is then held to
    failed: int = 0  # cases on which the system itself failed, in any trial
    pass_k: tuple[float, ...] | None = None  # for k from 1, the chance that k trials of a case all pass
    lower_is_better: bool = False
    trial_distribution: tuple[tuple[float, int], ...] = ()  # (score, outputs), where cases have trials

    @property
    def shown(self) -> Estimate:
        """The mean that reports give: the corrected one where labels correct it, and else the judge's."""
        return self.corrected or Estimate(estimate=self.mean, interval=self.interval, p=None)


class ErrorCases(Struct, frozen=True, kw_only=True):
    error: str
    cases: tuple[str, ...]  # the ids of those that ended with it


class SystemFailures(Struct, frozen=True, kw_only=True):
    """The outputs that a system failed to make, by an exception, an exit, a timeout or an HTTP error."""

    system: str
    cases: int  # with a failure in any trial
    failed: int
    outputs: int  # that it was asked for
    errors: tuple[ErrorCases, ...]  # the commonest first


class MeasureSummary(Struct, frozen=True, kw_only=True):
    measure: str
    system: str
    n: int  # cases
    mean: float | None
    interval: Interval | None
    median: float | None
    p95: float | None


class MeasureComparison(Struct, frozen=True, kw_only=True):
    measure: str
    baseline: str
    candidate: str
    n: int
    ratio: float | None  # the candidate's mean over the baseline's; lower is better
    interval: Interval | None
    p: float | None
    p_adjusted: float | None
    outcome: ComparisonOutcome
    gated: bool
    margin: float | None  # the tolerated rise: 0.2 is a ratio of 1.2


class MeasureLimit(Struct, frozen=True, kw_only=True):
    """A measure's `max`, held against a system's mean, or against a quantile of its values."""

    measure: str
    system: str
    max: float
    quantile: float | None
    estimate: float | None
    low: float | None
    high: float | None  # none where there are too few cases to bound so high a quantile
    outcome: Literal["met", "missed", "inconclusive"]


class FailedCase(Struct, frozen=True, kw_only=True):
    id: str
    reason: str | None


class RuleOutcome(Struct, frozen=True, kw_only=True):
    """How one system did under a rule, which is about these very cases: `max_failures` or `must_pass`."""

    system: str
    criterion: str
    failures: int
    allowed: int
    cases: tuple[str, ...]  # the ids of those that failed
    unassessed: int  # cases with no judgment, or with a split one
    total: int | None = None  # the cases that the rule is about
    must_pass: bool = False  # those are only the cases so marked
    gated: bool = True  # a baseline's failures are only shown
    examples: tuple[FailedCase, ...] = ()  # the first that failed

    @property
    def outcome(self) -> Literal["broken", "unassessed", "kept"]:
        return "broken" if self.failures > self.allowed else "unassessed" if self.unassessed else "kept"


class Position(Struct, frozen=True, kw_only=True):
    consistency: float | None
    fairness: float | None
    stability: float | None
    pairs: int
    judge: str | None = None
    task: str | None = None


class Correction(Struct, frozen=True, kw_only=True):
    """What human labels did to a comparison."""

    labels: int  # randomly sampled pairs that were used
    judge_bias: float | None  # the judge's estimate minus the corrected one
    labels_saved: int | None
    labels_needed: int | None  # how many more would probably settle it


class Unpaired(Struct, frozen=True, kw_only=True):
    """What a comparison of different cases adds. Its estimate weighs the tasks as the baseline has them."""

    baseline_n: int  # the comparison's `n` is the candidate's
    raw: float | None  # the difference of the plain means
    mix: float | None  # the part of that which the change in the tasks' shares accounts for
    baseline_tasks: tuple[str, ...] = ()  # that only the baseline has, and that are left out
    candidate_tasks: tuple[str, ...] = ()


class TaskShare(Struct, frozen=True, kw_only=True):
    system: str
    task: str | None
    cases: int
    share: float


class Comparison(Struct, frozen=True, kw_only=True):
    baseline: str
    candidate: str
    criterion: str
    kind: Literal["score", "verdict"]
    n: int
    estimate: float | None  # candidate minus baseline for scores; the candidate's win rate for verdicts
    interval: Interval | None
    p: float | None
    p_adjusted: float | None
    outcome: ComparisonOutcome
    gated: bool
    margin: float | None  # the tolerated loss, in the estimate's units
    scale: Interval
    lower_is_better: bool = False
    task: str | None = None
    wins: int | None = None
    ties: int | None = None
    losses: int | None = None
    wilson: Interval | None = None
    position: Position | None = None
    length_controlled: Estimate | None = None
    judge_only: Estimate | None = None
    correction: Correction | None = None
    unpaired: Unpaired | None = None


class Missing(Struct, frozen=True, kw_only=True):
    cause: str
    judgments: int
    system: str | None = None
    judge: str | None = None
    message: str | None = None  # the commonest that the server, or the connection to it, gave
    example: str | None = None  # the id of one such case


class Agreement(Struct, frozen=True, kw_only=True):
    """Plain agreement between a judge and people, or between two judges."""

    judge: str
    other: str  # "people", or the other judge
    criterion: str
    n: int
    accuracy: float | None
    kappa: float | None
    spearman: float | None


class PanelMember(Struct, frozen=True, kw_only=True):
    judge: str
    comparisons: tuple[Comparison, ...]
    systems: tuple[SystemSummary, ...]


class CascadeSummary(Struct, frozen=True, kw_only=True):
    stages: tuple[tuple[str, ...], ...]
    threshold: float
    escalated: float  # the share of cases sent past the first stage
    calls: dict[str, int]  # by judge
    still_in_doubt: int
    cost: float | None
    cost_saved: float | None  # against asking the last stage about every case
    target_agreement: float | None = None
    target_met: bool | None = None


class Ranking(Struct, frozen=True, kw_only=True):
    criterion: str
    mean_ranks: dict[str, float]
    n: int
    best_agreement: float | None  # the share of cases whose rotations agree on the best
    ranking_agreement: float | None


class RankedSystem(Struct, frozen=True, kw_only=True):
    system: str
    mean: float | None  # a score, or from verdicts and ranks its chance of beating a rival drawn at random
    interval: Interval | None
    n: int  # cases judged for it
    could_be_best: bool  # no rival surely beats it
    gap: float | None = None  # to `best`, on their shared cases: in points, or as a win rate less a half
    gap_interval: Interval | None = None
    strength: float | None = None  # Bradley-Terry's, in log-odds
    dropped: bool = False  # by early stopping, before the run ended
    good_enough: bool = False  # a rival beats it, but it is surely within the margin of the best


class RankingBasis(Struct, frozen=True, kw_only=True):
    criterion: str
    kind: Literal["score", "verdict"]
    scale: Interval
    lower_is_better: bool
    margin: float  # in the units of a `gap`
    settled: bool  # `best` is surely within the margin of every other system
    measure: str | None = None  # by which `recommended` is chosen


class KindRate(Struct, frozen=True, kw_only=True):
    rate: float | None  # the share of a system's outputs that show the kind
    interval: Interval | None
    n: int  # cases
    cases: tuple[str, ...]  # the ids of those that show it


class KindRise(Struct, frozen=True, kw_only=True):
    """A candidate's rate less the baseline's, on the half of the cases that played no part in naming it."""

    baseline: str
    candidate: str
    n: int
    estimate: float | None
    interval: Interval | None
    p_adjusted: float  # one-sided, and adjusted for the number of kinds and candidates
    real: bool


class KindExample(Struct, frozen=True, kw_only=True):
    id: str
    system: str
    quote: str  # from the output


class FailureKind(Struct, frozen=True, kw_only=True):
    name: str
    description: str
    rates: dict[str, KindRate]  # by system
    rises: tuple[KindRise, ...]
    examples: tuple[KindExample, ...]


class ErrorCount(Struct, frozen=True, kw_only=True):
    system: str
    issue_type: str
    severity: str
    count: float  # averaged over repeats and judges


class EarlyStop(Struct, frozen=True, kw_only=True):
    stopped: bool
    looks: int
    calls_saved: int


class Need(Struct, frozen=True, kw_only=True):
    """One way to settle an inconclusive result; the best buy comes first."""

    add: Literal["missing", "cases", "trials", "repeats", "labels"]
    count: int
    calls: int | None
    cost: float | None
    missing: int = 0  # cases whose missing judgments must be made too. The calls include them


class GuardOutcome(Struct, frozen=True, kw_only=True):
    """A guard that fired: it found a loss in something that the mean would hide."""

    guard: str  # task, verdict, length, or a key of `gate.guards`
    system: str
    decision: Decision
    criterion: str | None
    task: str | None
    kind: Literal["score", "verdict"]
    n: int
    estimate: float | None  # as a comparison's; for what is counted in outputs, the rise in that
    interval: Interval | None
    scale: Interval
    before: float | None = None  # for what is counted in outputs, the baseline's share or mean count
    after: float | None = None
    part: str | None = None  # the field, the class or the checklist's item that `before` and `after` are of
    of_own_cases: bool = False  # it found the loss in the user's own cases, without the model-written ones


class OwnCases(Struct, frozen=True, kw_only=True):
    """The user's own cases alone, in a run that has model-written ones too."""

    n: int
    systems: tuple[SystemSummary, ...]
    comparisons: tuple[Comparison, ...]


OTHER_FIELDS = "*"  # the invented fields that are too rare for figures of their own


class FieldSummary(Struct, frozen=True, kw_only=True):
    """One system on one field. A field that some cases expect and others invent has one of each kind."""

    system: str
    criterion: str
    field: str  # as in items[].price
    n: int  # the cases that expect it, or for an invented field all that have an output
    accuracy: float | None
    invented: float | None  # the share of the cases that have it and should not
    cases: tuple[str, ...]  # the ids of the first in which it is wrong


class ClassFigures(Struct, frozen=True, kw_only=True):
    name: str
    n: int  # the cases that expect it
    precision: float  # 0 where it was never given, as in scikit-learn
    recall: float
    f1: float


class ConfusionCell(Struct, frozen=True, kw_only=True):
    expected: str
    given: str | None  # none where the answer is no class, or the system failed
    count: float  # of cases, each of which its trials share
    cases: tuple[str, ...]  # the ids of the first


class ClassSummary(Struct, frozen=True, kw_only=True):
    """One system under a `label` check."""

    system: str
    criterion: str
    n: int
    macro_f1: float
    interval: Interval | None
    no_class: float  # cases
    by_class: tuple[ClassFigures, ...]
    confusion: tuple[ConfusionCell, ...]  # the cells that are not empty


class LostItem(Struct, frozen=True, kw_only=True):
    """An item of a checklist that went against a system, and not against its baseline if it has one."""

    system: str
    criterion: str
    text: str
    points: float  # with negative points, it goes against an output that meets it
    lost: int  # cases
    gained: int | None  # none where no baseline has the same cases
    n: int  # the cases that have it, and an answer to it
    cases: tuple[str, ...]  # the ids of those that lost it


class WorstCase(Struct, frozen=True, kw_only=True):
    id: str
    candidate: str
    criterion: str
    baseline_value: float | None
    candidate_value: float | None  # a score, or a verdict's worth to the candidate
    reason: str | None
    fails_rule: bool = False
    shown: tuple[str, ...] = ()  # the systems that the reason calls A, B and so on


SkillProof = Literal["labels", "gain", "cases", "orders", "controls"]
ControlSource = Literal["fails", "built_in", "rewrites", "alterations"]


class Controls(Struct, frozen=True, kw_only=True):
    """What a judge made of outputs that were spoiled on purpose."""

    judge: str
    kind: Literal["score", "verdict"]
    criterion: str
    source: ControlSource
    planned: int
    refused: int = 0  # rewrites that the judge's model did not give
    judged: int = 0
    marked_down: int = 0
    sees: bool = False
    usual_score: float | None = None  # the mean of the unspoiled outputs
    example: str | None = None  # where it does not see, the spoiled output that fared best
    example_score: float | None = None  # for a verdict, its win rate against its original


class JudgeSkill(Struct, frozen=True, kw_only=True):
    """How a judge was shown to tell bad outputs from good, for a system that otherwise passes."""

    system: str
    judge: str
    kind: Literal["score", "verdict"]
    criterion: str
    shown_by: SkillProof | None
    controls: Controls | None = None  # where nothing cheaper showed it


class Edit(Struct, frozen=True, kw_only=True):
    """One difference between two versions of a system."""

    kind: Literal["prompt", "setting", "file", "commit"]  # of a file, only that it changed is known
    name: str
    before: str | None  # none where it was absent
    after: str | None


class RunChange(Struct, frozen=True, kw_only=True):
    """How one figure of a system changed between two saved runs."""

    run: int | None  # none until the run is saved
    earlier_run: int
    system: str
    kind: Literal["score", "verdict", "measure"]
    name: str  # the criterion or the measure
    pairing: Literal["paired", "unpaired", "not_comparable"]  # the last where the judge or rubric changed
    n: int = 0
    before: float | None = None  # the means, over the cases that were compared
    after: float | None = None
    estimate: float | None = None  # later minus earlier; for a measure, later over earlier
    interval: Interval | None = None
    p_adjusted: float | None = None
    outcome: Literal["better", "worse", "no_clear_change"] | None = None
    lower_is_better: bool = False
    mix: float | None = None  # unpaired: what the tasks' shares add to the estimate, in `after` less `before`
    timed_apart: bool = False  # each run timed it under its own load, so it has no interval and no outcome


class ChangedScore(Struct, frozen=True, kw_only=True):
    criterion: str
    before: float
    after: float


class ChangedCase(Struct, frozen=True, kw_only=True):
    id: str
    input: str
    outcome: Literal["worse", "better"]  # worse if any of its scores is
    scores: tuple[ChangedScore, ...]  # the largest loss first
    output_before: str | None  # none where the system failed
    output_after: str | None
    withheld: bool = False  # an output holds what a check forbids, so neither is quoted here


class SinceLastRun(Struct, frozen=True, kw_only=True):
    """A lone system beside its previous run. It decides nothing, or small losses in a row would all pass."""

    run: int
    name: str | None
    edits: tuple[Edit, ...] | None  # none where one of the runs kept no version of its system
    changes: tuple[RunChange, ...]
    shared: int = 0  # cases that both runs answered
    other_outputs: int  # those whose output is not the same text
    other_references: int = 0  # those whose reference, or what a check or checklist expects, has changed
    lost_parts: tuple[str, ...] = ()  # the fields and classes that were mostly right, and now never are
    worse: int  # cases
    better: int
    cases: tuple[ChangedCase, ...]  # those that changed most


class RunSystem(Struct, frozen=True, kw_only=True):
    """A system of a saved run."""

    run: int
    name: str | None  # the run's
    system: str  # as that run called it
    called: str  # in this result
    lacking: int = 0  # cases that its run left unanswered, after a limit or a stop


class ComparedRuns(Struct, frozen=True, kw_only=True):
    baseline: RunSystem
    candidate: RunSystem | None  # none where today's systems were gated against a pinned run
    left_out: int  # cases that only one side has, or whose input differs
    timed_apart: bool = False  # so the result does not compare their latency, which moves with the load
    edits: tuple[Edit, ...] | None = None  # none where a version is unknown, or there are several candidates


class Wording(Struct, frozen=True, kw_only=True):
    headline: str
    reasons: tuple[str, ...]
    warnings: tuple[str, ...]
    advice: tuple[str, ...]
    causes: tuple[str, ...] | None = None


class Result(Struct, frozen=True, kw_only=True, dict=True):
    format: int = FORMAT
    decision: Decision | None  # none where no gate applies
    exit_code: int
    headline: str  # the decision in one plain sentence
    reasons: tuple[str, ...]
    warnings: tuple[str, ...]
    advice: tuple[str, ...]  # what to do next
    signature: str
    cases: CaseCounts
    baseline: str | None
    candidates: dict[str, Decision]
    systems: tuple[SystemSummary, ...]
    comparisons: tuple[Comparison, ...]
    usage: Usage
    task_systems: tuple[SystemSummary, ...] = ()
    task_comparisons: tuple[Comparison, ...] = ()
    task_mix: tuple[TaskShare, ...] = ()  # where the systems have different cases
    worst_cases: tuple[WorstCase, ...] = ()
    lost_items: tuple[LostItem, ...] = ()  # the commonest first
    missing: tuple[Missing, ...] = ()
    modes: dict[str, dict[str, int]] = field(default_factory=dict)  # system -> mode -> judgments
    position: tuple[Position, ...] = ()  # per judge, overall and per task
    agreement: tuple[Agreement, ...] = ()
    panel: tuple[PanelMember, ...] = ()
    cascade: CascadeSummary | None = None
    rankings: tuple[Ranking, ...] = ()
    errors: tuple[ErrorCount, ...] = ()
    early_stop: EarlyStop | None = None
    needs: tuple[Need, ...] = ()
    rules: tuple[RuleOutcome, ...] = ()
    guards: tuple[GuardOutcome, ...] = ()
    own_cases: OwnCases | None = None
    fields: tuple[FieldSummary, ...] = ()
    classes: tuple[ClassSummary, ...] = ()
    failures: tuple[SystemFailures, ...] = ()
    measures: tuple[MeasureSummary, ...] = ()
    measure_comparisons: tuple[MeasureComparison, ...] = ()
    measure_limits: tuple[MeasureLimit, ...] = ()
    ranking: tuple[RankedSystem, ...] = ()  # where there is no baseline; the best first
    ranked_on: RankingBasis | None = None
    best: str | None = None  # the leader, whether or not the data settles that
    recommended: str | None = None
    failure_kinds: tuple[FailureKind, ...] = ()  # from `explain`
    run_usage: Usage | None = None  # from `explain` of an earlier run: what that run paid for
    judge_skill: tuple[JudgeSkill, ...] = ()
    since_last_run: SinceLastRun | None = None
    compared_runs: ComparedRuns | None = None  # from `compare`, or from a run against a pinned one
    causes: tuple[str, ...] | None = None  # the reasons, less what the headline and the figures say already
    titles: dict[str, Text] = field(default_factory=dict)  # by criterion, where reports call it otherwise
    methods: dict[str, str] = field(default_factory=dict)  # by criterion, of its scores
    translations: dict[Language, Wording] = field(default_factory=dict)

    def to_dict(self) -> dict[str, Any]:
        """Return the data that `--json` prints."""
        return msgspec.json.decode(msgspec.json.encode(self), type=dict[str, Any])

    def to_frame(self, *, systems: bool = False, by_task: bool = False) -> "pl.DataFrame":
        """Return a row for each comparison or, with `systems` or no comparison, for each system's mean."""
        import polars as pl

        found: list[dict[str, Any]]
        if of_systems := systems or not self.comparisons:
            found = [
                structs.asdict(each)
                | {"mean": each.shown.estimate, "interval": each.shown.interval}
                | {"judge_only": each.mean if each.corrected else None}
                for each in (self.task_systems if by_task else self.systems)
            ]
        else:
            found = [
                structs.asdict(each) for each in (self.task_comparisons if by_task else self.comparisons)
            ]
        rows = [each | dict(zip(_BOUNDS, each["interval"] or (None, None), strict=True)) for each in found]
        return pl.DataFrame(rows, schema=_SYSTEM_COLUMNS if of_systems else _COMPARISON_COLUMNS)

    def cases_frame(self) -> "pl.DataFrame":
        """Return a row for each case, system and criterion, with its texts, columns, score and reason.

        The score is the mean over repeats, judges and trials. The reason and the output are of the harshest
        judgment. For a verdict, the system is the candidate, and the score is 1 for a win and 0 for a loss.
        """
        if _CASES not in vars(self):
            raise ShinpanError(
                "Only the result that `run`, `compare` or `analyze` returned has cases, and this is a copy. "
                "Run it again: what is stored is not paid for twice."
            )
        frame: pl.DataFrame = vars(self)[_CASES]()
        return frame

    def _repr_html_(self) -> str:
        from shinpan.reports.exports import notebook_html

        return notebook_html(self)

    def wording(self, language: Language) -> Wording:
        english = Wording(**{name: getattr(self, name) for name in Wording.__struct_fields__})
        return self.translations.get(language, english)


def with_cases(result: Result, frame: "Callable[[], pl.DataFrame]") -> Result:
    """Return a copy whose `cases_frame` works. The cases are no field, since the JSON leaves them out."""
    result = structs.replace(result)
    vars(result)[_CASES] = frame
    return result


# A style writes all the figures of one comparison, so that sentences, tables and plots give the same digits.
Style = Callable[[float | None], str]


def score_style(
    scale: tuple[float, float],
    values: Iterable[float | None] = (),
    marks: Iterable[float] = (),
    *,
    signed: bool = False,
) -> Style:
    spec = f"{'+' * signed}z.{decimals_apart(decimals_of(scale), values, marks)}f"
    return lambda value: "-" if value is None else format(value, spec)


def share_style(
    values: Iterable[float | None] = (), marks: Iterable[float] = (), *, signed: bool = False
) -> Style:
    spec = f"{'+' * signed}z.{decimals_apart(3, values, marks) - 2}%"
    return lambda value: "-" if value is None else format(value, spec)


def comparison_style(comparison: Comparison, shown: Estimate | None = None) -> Style:
    """Return the style for a comparison's own estimate, or for another that is `shown` in its place."""
    found, margin = shown or comparison, comparison.margin or 0
    values = (found.estimate, *(found.interval or ()))
    if comparison.kind == "verdict":
        return share_style(values, (0.5, 0.5 - margin))
    limit = margin if comparison.lower_is_better else -margin
    return score_style(comparison.scale, values, (0, limit), signed=True)


def ratio_style(comparison: MeasureComparison) -> Style:
    values = (comparison.ratio, *(comparison.interval or ()))
    return partial(times, decimals=decimals_apart(2, values, (1, 1 + (comparison.margin or 0))))
