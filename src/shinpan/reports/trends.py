"""Each figure's course over a suite's runs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import cycle, pairwise
from typing import TYPE_CHECKING

from msgspec import Struct

from shinpan.reports.blocks import COLOUR, SERIES, Group, Legend, Plot, grouped
from shinpan.result import Interval, Style
from shinpan.run_record import RunEntry

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class TrendPoint(Struct, frozen=True):
    """One figure of one run."""

    title: str  # of the plot that it belongs to
    series: str  # a system or a judge
    run: int
    value: float
    style: Style
    interval: Interval | None = None


def trend_figures(trends: Mapping[str, Sequence[TrendPoint]], runs: Sequence[RunEntry]) -> Iterator[Group]:
    """Yield a figure for each title. A system or a judge keeps its colour from one to the next."""
    names = dict.fromkeys(point.series for points in trends.values() for point in points)
    colours = dict(zip(names, cycle(SERIES)))
    for title, points in trends.items():
        legend = Legend([(colours[name], name) for name in dict.fromkeys(each.series for each in points)])
        yield Group("figure", title, [_trend(points, runs, colours), legend])


def _trend(points: Sequence[TrendPoint], runs: Sequence[RunEntry], colours: Mapping[str, str]) -> Plot:
    places = {run.id: place for place, run in enumerate(runs)}
    ticks = runs[::-1][:: (len(runs) + 4) // 5]

    def draw(axes: Axes) -> None:
        axes.grid(axis="y")
        axes.set_xlim(-0.4, len(runs) - 0.6)
        labels = [f"#{run.id}\n{run.created:%m-%d}" for run in ticks]
        axes.set_xticks([places[run.id] for run in ticks], labels)
        axes.locator_params(axis="y", nbins=4)
        axes.yaxis.set_major_formatter(lambda value, _: points[0].style(value))
        for earlier, later in pairwise(runs):
            if earlier.result.signature != later.result.signature:
                axes.axvline(places[later.id] - 0.5, color=COLOUR["muted"], linewidth=1, dashes=(4, 4))
        for series, own in grouped(points, lambda point: point.series).items():
            colour, at = COLOUR[colours[series]], [places[point.run] for point in own]
            low, high = zip(*(point.interval or (point.value, point.value) for point in own), strict=True)
            axes.fill_between(at, low, high, color=colour, alpha=0.14, linewidth=0)
            axes.plot(at, [point.value for point in own], "o-", color=colour, markersize=5)

    return Plot(points[0].title, draw, 320, 200, (12, 8, 42, 50))
