"""How the figures of one comparison are written, so that sentences, tables and plots give the same digits."""

from collections.abc import Callable, Iterable
from functools import partial

from shinpan.messages.amounts import decimals_apart, decimals_of, times
from shinpan.result import Comparison, Estimate, MeasureComparison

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
    """Of its own estimate, or of another that is `shown` in its place."""
    found, margin = shown or comparison, comparison.margin or 0
    values = (found.estimate, *(found.interval or ()))
    if comparison.kind == "verdict":
        return share_style(values, (0.5, 0.5 - margin))
    return score_style(
        comparison.scale, values, (0, margin if comparison.lower_is_better else -margin), signed=True
    )


def ratio_style(comparison: MeasureComparison) -> Style:
    values = (comparison.ratio, *(comparison.interval or ()))
    return partial(times, decimals=decimals_apart(2, values, (1, 1 + (comparison.margin or 0))))
