"""The quantities that are estimated: each criterion's kind, scale and direction, and whether it decides."""

import difflib
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import polars as pl

from shinpan.analysis.frames.coding import CodedJudgments
from shinpan.analysis.frames.no_claims import NO_CLAIM
from shinpan.errors import InputError, choices_hint
from shinpan.judgments import CHECK, METRIC, OVERALL
from shinpan.result import Interval
from shinpan.suite.criteria import Criterion
from shinpan.suite.rules import Gate, Rules


@dataclass(frozen=True)
class Quantity:
    kind: Literal["score", "verdict"]
    criterion: str
    scale: Interval
    step: float  # the size of one ordinary disagreement, which pads intervals
    decides: bool  # otherwise it is only shown
    lower_is_better: bool = False
    weight: float = 0.0  # in the weighted overall
    method: str | None = None
    is_pass_fail: bool = False
    is_rule: bool = False  # its `min` is the best possible score, which no case may fall short of

    @property
    def key(self) -> tuple[str, str]:
        return self.kind, self.criterion

    @property
    def is_judged(self) -> bool:
        """Whether it is a judge's opinion, which people's labels can correct."""
        return self.method not in (CHECK, METRIC, NO_CLAIM)

    @property
    def is_main(self) -> bool:
        """It decides, and was asked for: the share of outputs with no claim is only derived from one."""
        return self.decides and self.method != NO_CLAIM

    @property
    def span(self) -> float:
        return self.scale[1] - self.scale[0]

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
        """Of a comparison's estimate."""
        return self.scale if self.kind == "verdict" else (-self.span, self.span)

    def rarest_loss(self, margin: float) -> float:
        """The least share of the cases that can make a loss of the margin, each by going all wrong."""
        return min(margin * (2 if self.kind == "verdict" else 1), 1.0)

    def gains(self, interval: Interval) -> Interval:
        """A comparison's interval as gains of the candidate, the worst first."""
        first, second = (self.sign * (end - self.even) for end in interval)
        return min(first, second), max(first, second)


def quantities_of(table: CodedJudgments, rules: Rules) -> tuple[Quantity, ...]:
    """Scores in the suite's order with their weighted overall last, then the overall verdict and the rest."""
    place = {criterion.name: index for index, criterion in enumerate(rules.criteria)}
    scores = sorted(
        _score_quantities(table, rules), key=lambda m: (not m.decides, place.get(m.criterion, len(place)))
    )
    judged = table.lazy().filter(kind="verdict").select("criterion").unique().collect()["criterion"].sort()
    verdicts = [
        Quantity(
            "verdict", name, (0.0, 1.0), 0.5, name in (OVERALL, *rules.gate.criteria) or OVERALL not in judged
        )
        for name in sorted(judged, key=lambda name: (name != OVERALL, place.get(name, len(place))))
    ]
    return (*scores, *_weighted_overall(scores), *verdicts)


def parts_of_overall(quantities: Sequence[Quantity]) -> list[Quantity]:
    """The criteria that the weighted overall is made of; none when there is no such overall."""
    parts = [quantity for quantity in quantities if quantity.weight > 0]
    given = any(quantity.key == ("score", OVERALL) and quantity.decides for quantity in quantities)
    return parts if len(parts) > 1 and not given else []


def check_gate_names(quantities: Sequence[Quantity], rules: Rules) -> None:
    """A name that matches nothing would switch its rule off without a word."""
    known = list(dict.fromkeys(quantity.criterion for quantity in quantities))
    for key, names in (("min", rules.gate.min), ("criteria", rules.gate.criteria)):
        for name in names:
            if name not in known:
                raise InputError(
                    f"`gate.{key}` names '{name}', which has no judgments. {choices_hint(name, known)}"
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
    """Recorded judgments may lack a criterion, but a misspelt one would lose its direction and weight."""
    others = sorted(set(judged) - {criterion.name for criterion in criteria})
    for name in (criterion.name for criterion in criteria if criterion.name not in judged):
        if difflib.get_close_matches(name.casefold(), [other.casefold() for other in others], cutoff=0.8):
            raise InputError(
                f"`criteria` names '{name}', which has no judgments. {choices_hint(name, others)}"
            )


def _score_quantities(table: CodedJudgments, rules: Rules) -> list[Quantity]:
    found = (
        table.lazy()
        .filter(kind="score")
        .group_by("criterion", "scale_min", "scale_max")
        .agg(
            integers=(pl.col("score") % 1 == 0).all(),
            whole=((pl.col("score") % 1 == 0) | pl.col("mode").eq_missing("weighted")).all(),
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
    return [
        replace(
            _score_quantity(name, (low, high), integers, method, rules),
            is_pass_fail=whole and high - low == 1,
        )
        for name, low, high, integers, whole, method in found.rows()
    ]


def _score_quantity(name: str, scale: Interval, integers: bool, method: str | None, rules: Rules) -> Quantity:
    settings = next((each for each in rules.criteria if each.name == name), Criterion(name=name or OVERALL))
    lower_is_better = settings.lower_is_better or method == NO_CLAIM
    return Quantity(
        "score",
        name,
        scale,
        step=max((scale[1] - scale[0]) / 4, 1.0 if integers or method == NO_CLAIM else 0.0),
        decides=method != METRIC,
        lower_is_better=lower_is_better,
        weight=0.0 if method in (METRIC, NO_CLAIM) else settings.weight,
        method=method,
        is_rule=rules.gate.min.get(name) == scale[not lower_is_better],
    )


def _weighted_overall(scores: Sequence[Quantity]) -> list[Quantity]:
    """On the scale that its parts share, or else from 0 to 1. More is always better."""
    scales = {part.scale for part in parts_of_overall(scores)}
    if not scales:
        return []
    low, high = scales.pop() if len(scales) == 1 else (0.0, 1.0)
    return [Quantity("score", OVERALL, (low, high), (high - low) / 4, decides=False)]
