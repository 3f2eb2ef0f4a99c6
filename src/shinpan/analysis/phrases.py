"""Names and numbers as they read inside a sentence."""

from shinpan.analysis.measures import Measure
from shinpan.analysis.readings import Reading
from shinpan.judgments import OVERALL
from shinpan.result import Estimate
from shinpan.text import Text


def on(criterion: str) -> Text:
    """Ends an English clause, and begins a Japanese one. Nothing for the overall."""
    return Text("", "") if criterion == OVERALL else Text(f" on {criterion}", f"「{criterion}」で、")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def number(value: float | None, measure: Measure, *, signed: bool = False) -> str:
    """A win rate as a percentage; a score with about three digits of its scale."""
    if value is None:
        return "-"
    if measure.kind == "verdict":
        return f"{value:.1%}".replace(".0%", "%")
    digits = 1 if measure.span >= 50 else 2 if measure.span >= 2 else 3
    return f"{value:{'+' if signed else ''}z.{digits}f}"


def basis(reading: Reading, estimate: Estimate, *, signed: bool = False) -> Text:
    """The brackets after an estimate: its interval, and what it rests on."""
    low, high = (number(end, reading.measure, signed=signed) for end in estimate.interval or (None, None))
    labels = reading.labelled if reading.corrected else 0
    corrected = (
        Text(f", corrected by {labels:,} human labels", f"、人手ラベル {labels:,} 件で補正")
        if labels
        else Text("", "")
    )
    return Text(
        f"(95% interval {low} to {high}, from {counted(reading.n, 'case')}{corrected.en})",
        f"（95%信頼区間 {low}〜{high}、{reading.n:,} 件{corrected.ja}）",
    )
