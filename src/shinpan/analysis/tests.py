"""The gate's one kind of test, what a test finds, and the values that messages/gate.toml words it with.

Criteria, floors, measures, rules and guards all become a `Test`. Each turns its figure into a gain: more is
better, and zero is no change, or the limit that must be met.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from typing import Literal

from shinpan.analysis.quantities import Quantity
from shinpan.analysis.samples import Sample
from shinpan.judgments import OVERALL
from shinpan.messages import entries, message
from shinpan.messages.diagnostics import check_reason, diagnostic
from shinpan.result import Comparison, Decision, Estimate, Style, comparison_style, score_style, share_style
from shinpan.stats.inference import ALPHA, Inference, Outlook, z_of
from shinpan.text import Text

# `gaps` would hold, but not had all that is missing gone as badly as it could.
Outcome = Literal["holds", "fails", "open", "gaps"]
NO_LIMIT = math.inf
FIRST = 10.0  # a prominence above that of any comparison
PART_GUARDS = ("classes", "fields", "invented_fields")
BLANK = Text("", "")
# Outcomes that borrow another's sentences, wherever they have none of their own.
_SAME_WORDS = {
    **{f"limit.{outcome}": f"floor.{outcome}" for outcome in ("holds", "fails", "open")},
    "limit.gaps": "measure.gaps",
    "floor.gaps": "criterion.gaps",
    "length.open": "length.fails",
    "invented_fields.gaps": "fields.gaps",
}


@dataclass(frozen=True)
class Gain:
    estimate: float
    low: float
    high: float
    inference: Inference | None = field(default=None, compare=False)  # that it was read from

    @classmethod
    def of(cls, inference: Inference, alpha: float, even: float = 0.0, sign: int = 1) -> "Gain":
        """Measure an estimate from the value `even`. With a `sign` of -1, lower is better."""
        low, high = sorted(sign * (end - even) for end in inference.interval(alpha))
        return cls(round(sign * (inference.estimate - even), 10), low, high, inference)


@dataclass(frozen=True, kw_only=True)
class Test:
    kind: str  # with the outcome, it names the test's sentences in messages/gate.toml
    system: str
    gain: Gain | None  # none where there are too few cases for an interval
    worst_cases: Callable[[], Iterable[Gain]] = tuple  # the same with the gaps at their worst
    margin: float = 0.0  # a pass must rule out a loss of this size. A guard has NO_LIMIT
    accepted: float = 0.0  # a proven loss counts once its estimate is past this
    is_proven: bool = True  # false where a loss that the interval shows may still be chance, or position
    on_loss: Decision = "fail"
    level: float = ALPHA  # of its interval, over all of a run's looks
    units: int | None = None  # the cases or groups that it rests on, where it needs a number of them
    sample: Sample | None = None
    values: Callable[[], Mapping[str, object]] = dict  # for its sentences
    variants: tuple[str, ...] = ()  # of its sentences, the most particular first
    prominence: float = 0.0
    own_cases: int = 0  # how many, where it is about the user's own cases alone

    @property
    def shows_loss(self) -> bool:
        return self.gain is not None and self.is_proven and self._is_past_accepted(self.gain)

    @property
    def passes(self) -> bool:
        """Whether the test holds on what was judged, before any gap is filled in."""
        return self.gain is not None and not self.shows_loss and self._rules_out_margin(self.gain)

    @cached_property
    def outcome(self) -> Outcome:
        if not self.passes:
            return "fails" if self.shows_loss else "open"
        return "gaps" if self.worst_case else "holds"

    @cached_property
    def worst_case(self) -> Gain | None:
        """The worst case that undoes a pass, by reaching the margin or, with none, by showing a loss."""
        if self.margin == NO_LIMIT:
            return next(filter(self._is_past_accepted, self.worst_cases()), None)
        return next((each for each in self.worst_cases() if not self._rules_out_margin(each)), None)

    @property
    def decision(self) -> Decision:
        return "pass" if self.outcome == "holds" else self.on_loss if self.shows_loss else "inconclusive"

    @property
    def finding(self) -> "GateFinding":
        if self.gain is None:
            return GateFinding("inconclusive", "no_estimate", self.values(), self.variants)
        own = f"{self.kind}.{self.outcome}"
        key = _SAME_WORDS.get(own, own)
        return GateFinding(
            self.decision,
            key,
            self.values(),
            [*(f"{key}.{variant}" for variant in self.variants), own],
            # No rerun gives a measure the values that it lacks, and a rule has advice of its own.
            more_data_helps=not self.own_cases
            and (self.outcome == "open" or (self.outcome == "gaps" and self.sample is not None)),
            lies_in_cases=self.sample is not None and self.sample.quantity.method != self.kind,
            is_in_table=self.kind in ("criterion", "measure", "limit", "rule", *PART_GUARDS)
            and self.outcome != "gaps"
            and "at_equal_length" not in self.variants,
            prominence=self.prominence,
            own_cases=self.own_cases,
        )

    def outlook(self, alpha: float, later_alpha: float) -> Outlook | None:
        """Describe the test for a forecast. Its interval is at `alpha`, and will be read at `later_alpha`."""
        gain = self.gain
        if gain is None or not math.isfinite(gain.high - gain.low):
            return None
        down, up = (
            (end - start) / z_of(alpha) for start, end in pairwise((gain.low, gain.estimate, gain.high))
        )
        z = z_of(later_alpha)
        return Outlook(gain.estimate, (down + up) / 2, z * down, z * up, self.margin, self.accepted)

    def _rules_out_margin(self, gain: Gain) -> bool:
        return self.margin == NO_LIMIT or gain.low > -self.margin or gain.low >= 0

    def _is_past_accepted(self, gain: Gain) -> bool:
        return gain.high < 0 and gain.estimate < -self.accepted


@dataclass(frozen=True)
class GateFinding:
    """What a test or a condition found. Its `key` names its sentences in messages/gate.toml."""

    decision: Decision
    key: str
    values: Mapping[str, object] = field(default_factory=dict)
    overrides: Sequence[str] = ()  # keys whose entries take the place of those of `key`
    more_data_helps: bool = True
    lies_in_cases: bool = True  # so that reading the worst of them helps
    is_in_table: bool = False  # a report's main table has its figures
    prominence: float = 0.0  # among findings of one decision, the most prominent gives the headline
    own_cases: int = 0  # how many, where it is about the user's own cases alone

    @property
    def headline(self) -> Text:
        return next(self._worded("headline"))

    @property
    def reason(self) -> Text:
        return next(self._worded("reason"))

    @property
    def cause(self) -> Text:
        """The reason, without the figures that the main table beneath it shows."""
        brief = replace(self, values={**self.values, "measured": BLANK}) if self.is_in_table else self
        cause = next(self._worded("cause"), None) or brief.reason
        return Text(cause.en.strip(), cause.ja)

    @property
    def advice(self) -> Text | None:
        return next(self._worded("advice"), None)

    def _worded(self, part: str) -> Iterator[Text]:
        names = (f"{key}.{part}" for key in (*self.overrides, self.key))
        found = (message(f"gate.{name}", **self.values) for name in names if name in entries("gate"))
        return (
            in_own_cases(each, self.own_cases) if self.own_cases and part != "advice" else each
            for each in found
        )


def in_own_cases(sentence: Text, count: int) -> Text:
    return message("gate.phrase.in_own_cases", count=count, sentence=in_lower_case(sentence))


def in_lower_case(sentence: Text) -> Text:
    """Let a sentence go on from another."""
    return Text(sentence.en[:1].lower() + sentence.en[1:], sentence.ja)


def lasting_doubt(
    key: str, values: Mapping[str, object], prominence: float = 0.0, overrides: Sequence[str] = ()
) -> GateFinding:
    """Return an inconclusive finding that more data would not settle."""
    return GateFinding("inconclusive", key, values, overrides, more_data_helps=False, prominence=prominence)


def on(quantity: Quantity) -> Text:
    """Return the words "on accuracy", which end an English clause and begin a Japanese one."""
    return BLANK if quantity.criterion == OVERALL else message("gate.phrase.on", criterion=quantity.title)


def number(value: float | None, quantity: Quantity, *, signed: bool = False) -> str:
    """Write a win rate as a percentage, and a score with about three digits of its scale."""
    style = share_style() if quantity.kind == "verdict" else score_style(quantity.scale, signed=signed)
    return _in_a_sentence(style, value)


def as_clause(said: str, *, of_a_check: bool = False) -> Text:
    """Return what a failure said, to stand inside a sentence."""
    both = (check_reason if of_a_check else diagnostic)(said.strip())
    return Text(both.en.rstrip(".。"), both.ja.rstrip(".。"))


def about(system: str, quantity: Quantity) -> dict[str, object]:
    words = on(quantity)
    return {"system": system, "on": words, "on_or_space": words.ja or " "}


def about_sample(sample: Sample) -> dict[str, object]:
    counts = {"n": sample.n, "units": sample.units, "cases_in_all": len(sample.cases)}
    task = sample.task or message("gate.phrase.no_task")
    return about(sample.system, sample.quantity) | counts | {"task": task}


def about_comparison(sample: Sample, comparison: Comparison, estimate: Estimate) -> dict[str, object]:
    figure = "win_rate" if comparison.kind == "verdict" else "difference"
    return about_sample(sample) | {
        "baseline": comparison.baseline,
        "figure": message(f"gate.phrase.{figure}"),
        "limit": _limit(comparison, estimate),
    }


def about_loss(comparison: Comparison, loss: float) -> dict[str, object]:
    """Return the largest loss that is not ruled out, and the tolerated one. A verdict's are win rates."""
    margin, scale = comparison.margin or 0, comparison.scale
    if comparison.kind == "verdict":
        style = share_style([0.5 - loss], [0.5 - margin])
        return {
            "least_won": _in_a_sentence(style, 0.5 - loss),
            "tolerated": _in_a_sentence(style, 0.5 - margin),
        }
    style = score_style(scale, [loss], [0, margin])
    return {"most_lost": style(max(loss, 0)), "tolerated": style(margin)}


def about_floor(sample: Sample, bound: float, estimate: Estimate | None) -> dict[str, object]:
    quantity = sample.quantity
    goal = "upper_limit" if quantity.lower_is_better else "minimum"
    figure = "win_rate" if quantity.kind == "verdict" else "mean_score"
    shown = (estimate and estimate.interval) or (), [bound]
    style = share_style(*shown) if quantity.kind == "verdict" else score_style(quantity.scale, *shown)
    return about_sample(sample) | {
        "limit": message(f"gate.phrase.{goal}", bound=_in_a_sentence(style, bound)),
        "figure": message(f"gate.phrase.{figure}"),
        "value": _in_a_sentence(style, estimate.estimate if estimate else None),
        "basis": estimate and _basis(sample, estimate, style),
    }


def measured(sample: Sample, comparison: Comparison, shown: Estimate, at_equal_length: bool = False) -> Text:
    """Return the sentence that gives a comparison's estimate and interval."""
    style, estimate = comparison_style(comparison, shown), shown.estimate
    if comparison.kind == "verdict":
        key, value = "win_rate", _in_a_sentence(style, estimate)
    else:
        value = style(abs(estimate or 0)).lstrip("+")
        key = "same" if float(value) == 0 else "higher" if (estimate or 0) > 0 else "lower"
    equal = message("gate.phrase.at_equal_length") if at_equal_length else BLANK
    if (unpaired := comparison.unpaired) and unpaired.mix is not None:
        equal = message("gate.phrase.at_equal_mix", before=equal)
    values, basis = about_comparison(sample, comparison, shown), _basis(sample, shown, style)
    return message(f"gate.measured.{key}", **values, value=value, equal=equal, basis=basis)


def _in_a_sentence(style: Style, value: float | None) -> str:
    return style(value).replace(".0%", "%")


def _basis(sample: Sample, estimate: Estimate, style: Style) -> Text:
    """Return the brackets after an estimate, which give its interval and what it rests on."""
    low, high = (_in_a_sentence(style, end) for end in estimate.interval or (None, None))
    key = "unpaired_basis" if len(sample.sides) > 1 else "basis"
    key = f"corrected_{key}" if sample.corrected else key
    labels, others = sum(side.labelled for side in sample.sides), sample.sides[0].n
    return message(f"gate.phrase.{key}", low=low, high=high, n=sample.n, labels=labels, others=others)


def _limit(comparison: Comparison, estimate: Estimate) -> Text:
    """Return the margin as the words that end "a loss that reaches", or a blank if there is none."""
    margin, style = comparison.margin, comparison_style(comparison, estimate)
    if margin is None:
        return BLANK
    if comparison.kind == "verdict":
        return message("gate.phrase.win_rate_limit", rate=_in_a_sentence(style, 0.5 - margin))
    return message("gate.phrase.score_limit", size=style(margin).lstrip("+"))
