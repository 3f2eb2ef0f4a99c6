"""What a test or a condition of the gate found, and the values with which messages/gate.toml words it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from shinpan.analysis.estimates.samples import Sample
from shinpan.analysis.frames.quantities import Quantity
from shinpan.figure_styles import Style, comparison_style, score_style, share_style
from shinpan.judgments import OVERALL
from shinpan.messages import entries, message
from shinpan.result import Comparison, Decision, Estimate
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
    is_in_table: bool = False  # a report's main table has its figures
    prominence: float = 0.0  # among findings of one decision, the most prominent gives the headline

    @property
    def headline(self) -> Text:
        return next(self._worded("headline"))

    @property
    def reason(self) -> Text:
        return next(self._worded("reason"))

    @property
    def cause(self) -> Text:
        """The reason as it stands between its own headline and the main table."""
        brief = replace(self, values={**self.values, "measured": BLANK}) if self.is_in_table else self
        cause = next(self._worded("cause"), None) or brief.reason
        return Text(cause.en.strip(), cause.ja)

    @property
    def advice(self) -> Text | None:
        return next(self._worded("advice"), None)

    def _worded(self, part: str) -> Iterator[Text]:
        names = (f"{key}.{part}" for key in (*self.overrides, self.key))
        return (message(f"gate.{name}", **self.values) for name in names if name in entries("gate"))


def on(quantity: Quantity) -> Text:
    """The words "on accuracy", which end an English clause and begin a Japanese one. None for the overall."""
    return BLANK if quantity.criterion == OVERALL else message("gate.phrase.on", criterion=quantity.title)


def number(value: float | None, quantity: Quantity, *, signed: bool = False) -> str:
    """A win rate as a percentage; a score with about three digits of its scale."""
    style = share_style() if quantity.kind == "verdict" else score_style(quantity.scale, signed=signed)
    return _in_a_sentence(style, value)


def _in_a_sentence(style: Style, value: float | None) -> str:
    return style(value).replace(".0%", "%")


def about(system: str, quantity: Quantity) -> dict[str, object]:
    words = on(quantity)
    return {"system": system, "on": words, "on_or_space": words.ja or " "}


def about_sample(sample: Sample) -> dict[str, object]:
    counts = {"n": sample.n, "units": sample.units, "cases_in_all": len(sample.cases)}
    return (
        about(sample.system, sample.quantity)
        | counts
        | {"task": sample.task or message("gate.phrase.no_task")}
    )


def about_comparison(sample: Sample, comparison: Comparison, estimate: Estimate) -> dict[str, object]:
    figure = "win_rate" if comparison.kind == "verdict" else "difference"
    return about_sample(sample) | {
        "baseline": comparison.baseline,
        "figure": message(f"gate.phrase.{figure}"),
        "limit": _limit(comparison, estimate),
    }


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


def _basis(sample: Sample, estimate: Estimate, style: Style) -> Text:
    """The brackets after an estimate: its interval, and what it rests on."""
    low, high = (_in_a_sentence(style, end) for end in estimate.interval or (None, None))
    key = ("corrected_" if sample.corrected else "") + (
        "unpaired_basis" if len(sample.sides) > 1 else "basis"
    )
    counts = {
        "n": sample.n,
        "labels": sum(side.labelled for side in sample.sides),
        "others": sample.sides[0].n,
    }
    return message(f"gate.phrase.{key}", low=low, high=high, **counts)


def _limit(comparison: Comparison, estimate: Estimate) -> Text:
    """The margin, as the end of "a loss that reaches". Blank with no margin."""
    margin, style = comparison.margin, comparison_style(comparison, estimate)
    if margin is None:
        return BLANK
    if comparison.kind == "verdict":
        return message("gate.phrase.win_rate_limit", rate=_in_a_sentence(style, 0.5 - margin))
    return message("gate.phrase.score_limit", size=style(margin).lstrip("+"))
