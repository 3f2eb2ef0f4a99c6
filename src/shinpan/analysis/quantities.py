"""What is estimated: each criterion's kind, scale and direction, and whether the suite's gate fits them."""

import difflib
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import polars as pl

from shinpan.analysis.items import ITEM_RULE, ItemAnswers, criterion_of_rule, gravest_faults
from shinpan.errors import InputError, choices_hint
from shinpan.judgments import (
    CHECK,
    GRADED,
    METRIC,
    OVERALL,
    CodedJudgments,
    Judgments,
    has_flag,
    judged_systems,
    meaning_of_overall,
)
from shinpan.messages import criterion_title, message
from shinpan.methods.registry import METHODS, methods_with_items
from shinpan.result import Interval
from shinpan.suite.schema import USUAL_MARGIN, Criterion, Gate, Rules
from shinpan.text import Text

NO_CLAIM = "no_claim"  # the method of the rows that are added here
_UNSEEN = 0.85  # of a fault's cost, the step at which a sample that lacks it by a 5% chance could first pass
NO_CASCADE = (
    "cannot go with a `cascade`: the systems' cases would reach its judges in different shares, and judges "
    "differ in how they score. Remove one."
)


@dataclass(frozen=True)
class Quantity:
    """One criterion's scores, or its verdicts."""

    kind: Literal["score", "verdict"]
    criterion: str
    scale: Interval
    step: float  # the size of one ordinary disagreement, which pads intervals
    decides: bool  # otherwise it is only shown
    lower_is_better: bool = False
    weight: float = 0.0  # in the weighted overall
    method: str | None = None
    is_pass_fail: bool = False
    margin: float | None = None  # the tolerated loss, as a share of the scale
    has_own_margin: bool = False
    is_margin_written: bool = False  # by the user, who thereby accepts a smaller loss
    most_unjudged: float = 1.0  # past this share, cases that lack both scores enter the worst case
    is_guarded: bool = False  # it does not decide, but a proven loss on it counts
    max_failures: int | None = None  # 0 too where its `min` is the best possible score
    underflow: float = 0.0  # how far negative points took a score below the scale

    @property
    def key(self) -> tuple[str, str]:
        return self.kind, self.criterion

    @property
    def title(self) -> Text:
        if self.method == ITEM_RULE:
            return message("checklist.items.rule", criterion=criterion_of_rule(self.criterion))
        if self.method != NO_CLAIM:
            return criterion_title(self.criterion, self.method)
        source = self.criterion.removesuffix(no_claim_criterion(""))
        return message("gate.phrase.no_claim", criterion=criterion_title(source, source))

    @property
    def is_judged(self) -> bool:
        """Whether it is a judge's opinion, which people's labels can correct."""
        return self.method not in (CHECK, METRIC, NO_CLAIM, ITEM_RULE)

    @property
    def is_rule(self) -> bool:
        return self.max_failures is not None

    @property
    def is_compared(self) -> bool:
        """Whether it decides against the baseline. A rule needs no baseline, unless it has a margin too."""
        return self.decides and (self.has_own_margin or not self.is_rule)

    @property
    def is_main(self) -> bool:
        """Whether it decides and was asked for. The share of outputs with no claim is only derived."""
        return self.decides and self.method not in (NO_CLAIM, ITEM_RULE)

    @property
    def span(self) -> float:
        return self.scale[1] - self.scale[0]

    @property
    def extent(self) -> Interval:
        """The scale, widened to hold every score. Margins stay a share of the scale itself."""
        return self.scale[0] - self.underflow, self.scale[1]

    @property
    def least_change(self) -> float:
        """The least move of one case that is more than a judge's noise. On a checklist, any item is."""
        return 1e-6 if self.method in methods_with_items() else self.step / 2

    @property
    def sign(self) -> int:
        return -1 if self.lower_is_better else 1

    @property
    def even(self) -> float:
        """A comparison's estimate when neither system is better."""
        return 0.5 if self.kind == "verdict" else 0.0

    @property
    def worst_and_best(self) -> Interval:
        return self.scale[::-1] if self.lower_is_better else self.scale

    @property
    def bounds(self) -> Interval:
        """The values that a comparison's estimate can take."""
        widest = self.span + self.underflow
        return self.scale if self.kind == "verdict" else (-widest, widest)

    @property
    def rarest_loss(self) -> float | None:
        """The least share of the cases that can make a loss of the margin, each by going all wrong."""
        whole_loss = (
            0.5 if self.kind == "verdict" else self.step / _UNSEEN if self.step > self.span >= 1 else 1
        )
        return self.margin and min(self.margin / whole_loss, 1.0)

    def estimate_of(self, gain: float) -> float:
        """Turn a gain of the candidate back into a comparison's estimate."""
        return round(self.even + self.sign * gain, 10)

    def gains(self, interval: Interval) -> Interval:
        """Turn a comparison's interval into gains of the candidate, the worst first."""
        first, second = (self.sign * (end - self.even) for end in interval)
        return min(first, second), max(first, second)


def quantities_of(table: CodedJudgments, rules: Rules) -> tuple[Quantity, ...]:
    """Return the scores in the suite's order, their weighted overall, the overall verdict, and the rest."""
    place = {criterion.name: index for index, criterion in enumerate(rules.criteria)}
    scores = _score_quantities(table, rules) if (table["kind"] == "score").any() else []
    scores.sort(key=lambda each: (not each.decides, place.get(each.criterion, len(place))))
    judged = table["criterion"].filter(table["kind"] == "verdict").unique().sort()
    names = sorted(judged, key=lambda name: (name != OVERALL, place.get(name, len(place))))
    verdicts = [_verdict_quantity(name, names, rules) for name in names]
    return (*scores, *_weighted_overall(scores, rules), *verdicts)


def parts_of_overall(quantities: Sequence[Quantity]) -> list[Quantity]:
    """Return the criteria that the weighted overall is made of, if there is such an overall."""
    parts = [quantity for quantity in quantities if quantity.weight > 0]
    given = any(quantity.key == ("score", OVERALL) and quantity.decides for quantity in quantities)
    return parts if len(parts) > 1 and not given else []


def _score_quantities(table: CodedJudgments, rules: Rules) -> list[Quantity]:
    found = (
        table.lazy()
        .filter(kind="score")
        .group_by("criterion", "scale_min", "scale_max")
        .agg(
            integers=(pl.col("score") % 1 == 0).all(),
            whole=((pl.col("score") % 1 == 0) | pl.col("mode").eq_missing("weighted")).all()
            & pl.col("mode").ne_missing(GRADED).all(),
            method=pl.when(pl.col("method").n_unique() == 1).then(pl.col("method").first()),
        )
        .sort("criterion")
        .collect()
    )
    for name in found.filter(pl.col("criterion").is_duplicated())["criterion"].head(1):
        raise InputError(
            f"The scores for '{name}' are on more than one scale, so they cannot be compared or averaged. "
            "Choose one judge with --judge, or the rows of one scale with --where."
        )
    return [_score_quantity(rules, *row) for row in found.rows()]


def with_negative_points(
    quantities: Sequence[Quantity], answers: ItemAnswers, *tables: CodedJudgments | None
) -> tuple[Quantity, ...]:
    """Allow for checklists whose scores go below the scale, in the judgments or in the labels.

    A fault that costs more than the whole scale can make a loss of the margin in so few cases that a small
    sample has none of them. A larger step keeps the interval open until one would have shown.
    """
    checklists = [each.criterion for each in quantities if each.method in methods_with_items()]
    if not checklists:
        return tuple(quantities)
    rows = pl.concat(each["criterion", "score"] for each in tables if each is not None)
    below = rows.filter(pl.col("criterion").is_in(checklists), pl.col("score") < 0)
    lowest = dict(below.group_by("criterion").min().rows())
    lowest[OVERALL] = min(lowest.values(), default=0)
    tenths = {("score", name): math.ceil(round(-10 * score, 6)) for name, score in lowest.items()}
    steps = {("score", name): _UNSEEN * cost for name, cost in gravest_faults(answers).items() if cost > 1}
    return tuple(
        replace(each, underflow=tenths.get(each.key, 0) / 10, step=max(each.step, steps.get(each.key, 0)))
        for each in quantities
    )


def _score_quantity(
    rules: Rules, name: str, low: float, high: float, integers: bool, whole: bool, method: str | None
) -> Quantity:
    settings, is_derived = _settings_of(name, rules), method == NO_CLAIM
    source = _settings_of(name.removesuffix(no_claim_criterion("")), rules) if is_derived else settings
    if method == ITEM_RULE:
        settings = source = Criterion(name=name, max_failures=0)
    lower_is_better = settings.lower_is_better or is_derived
    is_only_a_rule = settings.max_failures is not None and not settings.has_own_margin
    best = low if lower_is_better else high
    return Quantity(
        "score",
        name,
        (low, high),
        step=max((high - low) / 4, 1.0 if integers or is_derived else 0.0),
        decides=method != METRIC and source.gated,
        lower_is_better=lower_is_better,
        weight=0.0 if method in (METRIC, NO_CLAIM) or is_only_a_rule else settings.weight,
        method=method,
        is_pass_fail=whole and high - low == 1 and not is_a_share(method),
        margin=rules.margin_on(source),
        has_own_margin=source.has_own_margin,
        is_margin_written=rules.writes_margin_on(source),
        most_unjudged=(rules.margin_on(source) or USUAL_MARGIN) / 2 if rules.gate.edition > 1 else 1.0,
        max_failures=0 if rules.gate.min.get(name) == best else settings.max_failures,
    )


def is_a_share(method: str | None) -> bool:
    """Say whether code works the score out from a judge's answers, so that all are 0 or 1 only by chance."""
    spec = METHODS.get(method or "")
    return bool(spec and spec.bind and spec.scale) or method in (METRIC, NO_CLAIM)


def _verdict_quantity(name: str, judged: Sequence[str], rules: Rules) -> Quantity:
    """Describe a verdict, which its criterion's own margin gates. An only criterion's is the overall one."""
    only = meaning_of_overall([each for each in judged if each != OVERALL])
    settings = _settings_of(only if name == OVERALL else name, rules)
    is_gated = name in (OVERALL, *rules.gate.criteria) or (settings.has_own_margin and name != only)
    decides = (is_gated or OVERALL not in judged) and settings.gated
    return Quantity(
        "verdict",
        name,
        (0.0, 1.0),
        step=0.5,
        decides=decides,
        margin=rules.margin_on(settings),
        has_own_margin=settings.has_own_margin,
        is_margin_written=rules.writes_margin_on(settings),
        is_guarded=not decides and settings.gated and name != only and rules.gate.edition > 1,
    )


def _weighted_overall(scores: Sequence[Quantity], rules: Rules) -> list[Quantity]:
    """Return the overall on the scale that its parts share, or else from 0 to 1. More is always better."""
    scales = {part.scale for part in parts_of_overall(scores)}
    if not scales:
        return []
    low, high = scales.pop() if len(scales) == 1 else (0.0, 1.0)
    settings = Criterion(name=OVERALL)
    overall = Quantity("score", OVERALL, (low, high), (high - low) / 4, decides=False)
    margin, is_written = rules.margin_on(settings), rules.writes_margin_on(settings)
    return [replace(overall, margin=margin, is_margin_written=is_written)]


def _settings_of(name: str, rules: Rules) -> Criterion:
    return next((each for each in rules.criteria if each.name == name), Criterion(name=name or OVERALL))


def no_claim_criterion(criterion: str) -> str:
    return f"{criterion} (no claim)"


def with_no_claim_rows(table: Judgments) -> Judgments:
    """Add rows that score 1 for an output that claims nothing, for each criterion that has such an output.

    A check of facts finds no fault in a refusal, so the share of these outputs is gated too.
    """
    claims_nothing = has_flag("no_claims")
    if not table.select(claims_nothing.any()).item():
        return table
    added = (
        table.filter(kind="score")
        .filter(claims_nothing.any().over("criterion"))
        .with_columns(pl.lit(None, pl.String).alias(name) for name in ("reason", "details", "signature"))
        .with_columns(
            criterion=pl.col("criterion") + no_claim_criterion(""),
            method=pl.lit(NO_CLAIM),
            score=pl.when(pl.col("score").is_not_null()).then(claims_nothing.cast(pl.Float64)),
        )
    )
    return pl.concat([table, added])


def choose_baseline(table: Judgments, named: str | None) -> str | None:
    """Return the named baseline, or the one that the verdicts imply. Scores and varying pairs imply none."""
    systems = judged_systems(table)
    if named is not None:
        if named not in systems:
            raise InputError(
                f"The baseline '{named}' is not among the systems. {choices_hint(named, systems)}"
            )
        return named
    pairs = table.select("system_a", "system_b").unique().drop_nulls().rows()
    if not pairs:
        return None
    in_every_pair = set.intersection(*map(set, pairs))
    always_first = {first for first, _ in pairs}
    for choice in (in_every_pair & {"a"}, in_every_pair, always_first):
        if len(choice) == 1:
            return str(choice.pop())
    if len(systems) > 2:
        return None
    raise InputError(
        "The verdicts do not show which system is the baseline. Name it with --baseline, or `baseline` in "
        f"the suite. {choices_hint('', systems)}"
    )


def check_gate_applies(quantities: Sequence[Quantity], rules: Rules) -> None:
    """Refuse a limit on something that was not judged, which would be switched off without a word."""
    gate, known = rules.gate, list(dict.fromkeys(quantity.criterion for quantity in quantities))

    def check_judged(name: str, setting: str) -> None:
        if name not in known:
            raise InputError(f"{setting} '{name}', which has no judgments. {choices_hint(name, known)}")

    for key, names in (("min", gate.min), ("criteria", gate.criteria)):
        for name in names:
            check_judged(name, f"`gate.{key}` names")
    spans = {each.criterion: each.span for each in quantities if each.kind == "score"}
    on_verdicts = gate.min.keys() - spans or gate.criteria or gate.require == "improvement"
    if rules.baseline is None and on_verdicts and any(each.kind == "verdict" for each in quantities):
        raise InputError(
            "The `gate` is about verdicts against a baseline, and these show none. Name it with --baseline, "
            "or `baseline` in the suite."
        )
    for each in rules.criteria:
        if each.max_failures is not None or each.has_own_margin:
            check_judged(each.name, "`criteria` sets a limit on")
        if each.max_failures is not None and spans.get(each.name) != 1:
            raise InputError(
                f"`max_failures` counts the cases that fail, and '{each.name}' is not pass/fail. "
                "If its scores are 0 and 1, add --scale 0 1. Otherwise use `gate.min`."
            )


def check_task_names(tasks: Collection[str | None], gate: Gate) -> None:
    known = sorted(filter(None, tasks))
    for name in gate.tasks.keys() - known:
        raise InputError(f"`gate.tasks` names '{name}', which is no case's task. {choices_hint(name, known)}")
    if gate.each_task and not known:
        raise InputError(
            "`gate.each_task` is on, and no case has a task. Add a `task` column, or turn it off."
        )


def check_criterion_names(judged: Collection[str], criteria: Sequence[Criterion]) -> None:
    """Refuse a misspelt criterion, which would lose its direction and weight. An absent one is allowed."""
    others = sorted(set(judged) - {criterion.name for criterion in criteria})
    for name in (criterion.name for criterion in criteria if criterion.name not in judged):
        if difflib.get_close_matches(name.casefold(), [other.casefold() for other in others], cutoff=0.8):
            raise InputError(
                f"`criteria` names '{name}', which has no judgments. {choices_hint(name, others)}"
            )


def check_unpaired(table: Judgments, rules: Rules) -> None:
    if not rules.paired and (table["kind"] != "score").any():
        raise InputError(
            "A verdict or a rank is about outputs for one case, so it cannot be unpaired. Leave that out."
        )
    if not rules.paired and rules.cascade:
        raise InputError(f"`paired: false` {NO_CASCADE}")
