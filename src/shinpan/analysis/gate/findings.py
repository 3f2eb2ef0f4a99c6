"""What a rule of the gate found, and the values with which messages/gate.toml words it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from shinpan.analysis.estimates.samples import Sample
from shinpan.analysis.frames.quantities import Quantity
from shinpan.analysis.gate.margin import PairedTest
from shinpan.analysis.gate.minimums import Minimum
from shinpan.judgments import OVERALL
from shinpan.messages import entries, message
from shinpan.result import Decision, Estimate
from shinpan.text import Text

FIRST = 10.0  # a prominence above that of any comparison
BLANK = Text("", "")


@dataclass(frozen=True)
class GateFinding:
    decision: Decision
    key: str
    values: Mapping[str, object] = field(default_factory=dict)
    overrides: Sequence[str] = ()  # keys whose entries take the place of those of `key`
    more_data_helps: bool = True
    lies_in_cases: bool = True  # so that reading the worst of them helps
    prominence: float = 0.0  # among findings of one decision, the most prominent gives the headline

    @property
    def headline(self) -> Text:
        return self._worded("headline")[0]

    @property
    def reason(self) -> Text:
        return self._worded("reason")[0]

    @property
    def advice(self) -> Text | None:
        return next(iter(self._worded("advice")), None)

    def _worded(self, part: str) -> list[Text]:
        names = (f"{key}.{part}" for key in (*self.overrides, self.key))
        return [message(f"gate.{name}", **self.values) for name in names if name in entries("gate")]


def on(criterion: str) -> Text:
    """The words "on accuracy", which end an English clause and begin a Japanese one. None for the overall."""
    return BLANK if criterion == OVERALL else message("gate.phrase.on", criterion=criterion)


def number(value: float | None, quantity: Quantity, *, signed: bool = False) -> str:
    """A win rate as a percentage; a score with about three digits of its scale."""
    if value is None:
        return "-"
    if quantity.kind == "verdict":
        return f"{value:.1%}".replace(".0%", "%")
    digits = 1 if quantity.span >= 50 else 2 if quantity.span >= 2 else 3
    return f"{value:{'+' if signed else ''}z.{digits}f}"


def about(system: str, criterion: str) -> dict[str, object]:
    words = on(criterion)
    return {"system": system, "on": words, "on_or_space": words.ja or " "}


def about_sample(sample: Sample) -> dict[str, object]:
    counts = {"n": sample.n, "units": sample.units, "cases_in_all": len(sample.cases)}
    return about(sample.system, sample.quantity.criterion) | counts | {"task": sample.task}


def about_test(test: PairedTest, **more: object) -> dict[str, object]:
    figure = "win_rate" if test.comparison.kind == "verdict" else "difference"
    return about_sample(test.sample) | {
        "baseline": test.comparison.baseline,
        "figure": message(f"gate.phrase.{figure}"),
        "limit": _limit(test),
        **more,
    }


def about_minimum(minimum: Minimum, **more: object) -> dict[str, object]:
    quantity, estimate = minimum.sample.quantity, minimum.estimate
    goal = "upper_limit" if quantity.lower_is_better else "minimum"
    figure = "win_rate" if quantity.kind == "verdict" else "mean_score"
    return about_sample(minimum.sample) | {
        "limit": message(f"gate.phrase.{goal}", bound=number(minimum.bound, quantity)),
        "figure": message(f"gate.phrase.{figure}"),
        "value": number(estimate.estimate if estimate else None, quantity),
        "basis": estimate and _basis(minimum.sample, estimate),
        **more,
    }


def measured(test: PairedTest) -> Text:
    """The sentence that gives a comparison's estimate and interval."""
    quantity, estimate = test.sample.quantity, test.estimate.estimate
    if quantity.kind == "verdict":
        key, value = "win_rate", number(estimate, quantity)
    else:
        value = number(abs(estimate or 0), quantity)
        key = "same" if float(value) == 0 else "higher" if (estimate or 0) > 0 else "lower"
    equal = message("gate.phrase.at_equal_length") if test.controlled else BLANK
    if (unpaired := test.comparison.unpaired) and unpaired.mix is not None:
        equal = message("gate.phrase.at_equal_mix", before=equal)
    basis = _basis(test.sample, test.estimate, signed=True)
    return message(f"gate.measured.{key}", **about_test(test), value=value, equal=equal, basis=basis)


def _basis(sample: Sample, estimate: Estimate, *, signed: bool = False) -> Text:
    """The brackets after an estimate: its interval, and what it rests on."""
    low, high = (number(end, sample.quantity, signed=signed) for end in estimate.interval or (None, None))
    key = ("corrected_" if sample.corrected else "") + (
        "unpaired_basis" if len(sample.sides) > 1 else "basis"
    )
    counts = {
        "n": sample.n,
        "labels": sum(side.labelled for side in sample.sides),
        "others": sample.sides[0].n,
    }
    return message(f"gate.phrase.{key}", low=low, high=high, **counts)


def _limit(test: PairedTest) -> Text:
    """The margin, as the end of "a loss that reaches". Blank with no margin."""
    margin, quantity = test.comparison.margin, test.sample.quantity
    if margin is None:
        return BLANK
    if quantity.kind == "verdict":
        return message("gate.phrase.win_rate_limit", rate=number(quantity.even - margin, quantity))
    return message("gate.phrase.score_limit", size=number(margin, quantity))
