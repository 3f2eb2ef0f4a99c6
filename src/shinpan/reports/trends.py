"""Each figure's course over a suite's runs: its points, and where its plot draws them.

A template draws these plots, because importing Matplotlib alone takes longer than the list of runs may.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from itertools import cycle, pairwise

from msgspec import Struct

from shinpan.reports.blocks import SERIES, Group, Legend, Numeral, Row, Widget, grouped
from shinpan.reports.tables import amount_style, criterion_label, difference_style
from shinpan.reports.words import Words, fine, percent
from shinpan.result import Interval, Result, Style, score_style
from shinpan.run_record import RunEntry

_LEVELS = "▁▂▃▄▅▆▇█"
_WIDTH, _HEIGHT = 320, 180  # in the plot's own units, as are its edges
_LEFT, _RIGHT, _TOP, _BOTTOM = 58, 312, 10, 140
_MOST_DOTS = 40  # in a series; more would hide its line
_MOST_TICKS = 5
_mean_style = cache(score_style)


class Point(Struct, frozen=True):
    """One figure of one run."""

    kind: str  # score, verdict or measure; or judge, for a figure that is about the judge
    name: str  # the criterion or the measure
    title: str  # of the plot that it belongs to
    series: str  # a system or a judge
    run: int
    value: float
    style: Style
    interval: Interval | None = None
    n: int = 0
    is_corrected: bool = False

    @property
    def text(self) -> str:
        return self.style(self.value)


Trends = Mapping[str, Sequence[Point]]  # by title


def pinned_name(result: Result) -> str | None:
    """Return what a run called the pinned run that was its baseline. Those figures are not its own."""
    return result.compared_runs.baseline.called if result.compared_runs else None


def quality_points(run: RunEntry, say: Words) -> Iterator[Point]:
    """Yield each system's mean on each criterion, or its win rate."""
    result = run.result
    for own in result.systems:
        if (mean := own.shown.estimate) is not None and own.system != pinned_name(result):
            title = say("history.mean", criterion=criterion_label(own, say))
            rest = _mean_style(own.scale), own.shown.interval, own.n, own.corrected is not None
            yield Point("score", own.criterion, title, own.system, run.id, mean, *rest)
    if (basis := result.ranked_on) and basis.kind == "verdict":  # with no baseline, the rival is any other
        title = say("history.win_rate", criterion=say.criterion(basis.criterion))
        for ranked in result.ranking:
            if ranked.mean is not None:
                rest = percent, ranked.interval, ranked.n, False
                yield Point("verdict", basis.criterion, title, ranked.system, run.id, ranked.mean, *rest)
        return
    for each in result.comparisons:
        if each.kind == "verdict" and each.estimate is not None:
            title = say("history.win_rate", criterion=say.criterion(each.criterion))
            rest = percent, each.interval, each.n, each.judge_only is not None
            yield Point("verdict", each.criterion, title, each.candidate, run.id, each.estimate, *rest)


def _measure_points(run: RunEntry, say: Words) -> Iterator[Point]:
    for each in run.result.measures:
        if each.mean is not None and each.system != pinned_name(run.result):
            title = say("history.measure", measure=say.name("measure", each.measure))
            rest = amount_style(each.measure), each.interval, each.n
            yield Point("measure", each.measure, title, each.system, run.id, each.mean, *rest)


def _judge_points(run: RunEntry, say: Words) -> Iterator[Point]:
    for position in run.result.position:
        for figure in ("consistency", "fairness"):
            if position.task is None and (value := getattr(position, figure)) is not None:
                judge = position.judge or say("column.judge")
                yield Point("judge", "", say(f"history.{figure}"), judge, run.id, value, fine)
    for each in run.result.comparisons:
        if each.correction and (bias := each.correction.judge_bias) is not None:
            title = say("history.bias", criterion=say.criterion(each.criterion))
            yield Point("judge", "", title, each.candidate, run.id, bias, difference_style(each))
    for agreement in run.result.agreement:
        if agreement.other == "people" and agreement.accuracy is not None:
            title = say("history.agreement", criterion=say.criterion(agreement.criterion))
            yield Point("judge", "", title, agreement.judge, run.id, agreement.accuracy, percent)


def trends_of(runs: Sequence[RunEntry], say: Words) -> Trends:
    """Group the points by title: first the criteria, then the measures, then the judge's bias."""
    parts = (quality_points, _measure_points, _judge_points)
    found = grouped((point for part in parts for run in runs for point in part(run, say)), lambda p: p.title)
    # A free model's cost is zero in every run, and says nothing.
    return {title: own for title, own in found.items() if any(p.value or p.kind != "measure" for p in own)}


def trend_rows(trends: Trends) -> Iterator[Row]:
    for title, everyone in trends.items():
        for place, (series, points) in enumerate(grouped(everyone, lambda point: point.series).items()):
            yield {
                "figure": "" if place else title,
                "of": series,
                "first": Numeral(points[0].text),
                "course": _sparkline([point.value for point in points]),
                "latest": Numeral(points[-1].text),
            }


def _sparkline(values: Sequence[float]) -> str:
    low, span = min(values), max(values) - min(values)
    return "".join(_LEVELS[round((value - low) / span * 7) if span else 3] for value in values)


def breaks_in(points: Sequence[Point], runs: Sequence[RunEntry]) -> list[int]:
    """Return the runs whose figure cannot be compared with that of the run before."""

    def basis(result: Result) -> object:
        pinned = result.compared_runs and result.compared_runs.baseline
        rival = (pinned.run, pinned.system) if pinned else result.baseline
        return result.signature, rival if points[0].kind == "verdict" else None

    plotted = {point.run for point in points if point.kind != "measure"}
    pairs = pairwise(run for run in runs if run.id in plotted)
    return [later.id for earlier, later in pairs if basis(earlier.result) != basis(later.result)]


def trend_figures(trends: Trends, runs: Sequence[RunEntry], *, linked: bool) -> Iterator[Group]:
    """Yield a figure for each title. A system or a judge keeps its colour from one to the next."""
    names = dict.fromkeys(point.series for points in trends.values() for point in points)
    colours = dict(zip(names, cycle(SERIES)))
    for title, points in trends.items():
        legend = Legend([(colours[name], name) for name in dict.fromkeys(each.series for each in points)])
        plot = Widget("trend.html", {"title": title, "linked": linked, **_drawing(points, runs, colours)})
        yield Group("figure", title, [plot, legend] if len(names) > 1 else [plot])


def _drawing(
    points: Sequence[Point], runs: Sequence[RunEntry], colours: Mapping[str, str]
) -> dict[str, object]:
    step = (_RIGHT - _LEFT) / len(runs)
    x = {run.id: round(_LEFT + (place + 0.5) * step, 1) for place, run in enumerate(runs)}
    # A long tail can give a measure an interval that would flatten its line, so its band may be cut off.
    most = 2 * max(point.value for point in points) if points[0].kind == "measure" else math.inf
    levels = _round_levels(
        [min(end, most) for point in points for end in (point.value, *(point.interval or ()))]
    )

    def y(value: float) -> float:
        share = min((value - levels[0]) / (levels[-1] - levels[0]), 1)
        return round(_BOTTOM - share * (_BOTTOM - _TOP), 1)

    def series(own: Sequence[Point]) -> dict[str, object]:
        ends = [(x[each.run], *map(y, each.interval or (each.value, each.value))) for each in own]
        if len(own) == 1:  # a band needs some width
            ends = [(at + shift, low, high) for at, low, high in ends for shift in (-8, 8)]
        outline = [(at, low) for at, low, _ in ends] + [(at, high) for at, _, high in reversed(ends)]
        return {
            "colour": colours[own[0].series],
            "band": " ".join(f"{at},{end}" for at, end in outline),
            "line": " ".join(f"{x[each.run]},{y(each.value)}" for each in own),
            "dots": [(x[p.run], y(p.value), p) for p in (own if len(own) <= _MOST_DOTS else own[-1:])],
        }

    return {
        "size": (_WIDTH, _HEIGHT),
        "edges": (_LEFT, _RIGHT, _TOP, _BOTTOM),
        "levels": [(y(level), points[0].style(level)) for level in levels],
        "ticks": [(x[run.id], run) for run in runs[:: -math.ceil(len(runs) / _MOST_TICKS)]],
        "breaks": [round(x[run] - step / 2, 1) for run in breaks_in(points, runs)],
        "series": [series(own) for own in grouped(points, lambda point: point.series).values()],
    }


def _round_levels(values: Sequence[float]) -> list[float]:
    """Return a few round and evenly spaced numbers, which span the values."""
    low, high = min(values), max(values)
    # Closer levels than these would be written alike.
    rough = max(high - low, 0.04 * max(abs(low), abs(high))) / 4 or 0.25
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(power * times for times in (1, 2, 5, 10) if power * times >= rough)
    first, last = math.floor(round(low / step, 6)), math.ceil(round(high / step, 6))
    if first == last:  # a flat line at 100% or at zero must get no level beyond that
        first, last = (first - 1, last) if first > 0 else (first, last + 1)
    return [step * place for place in range(first, last + 1)]
