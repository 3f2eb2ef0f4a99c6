"""The plots of the history page."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle, pairwise

from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, MaxNLocator

from shinpan.reports.interface_words import Words
from shinpan.reports.plots.svg import COLOUR, NARROW, SERIES, plot
from shinpan.reports.tables.history_tables import TrendPoint, trends
from shinpan.reports.tables.table import grouped
from shinpan.store.runs import RunEntry


@dataclass(frozen=True)
class TrendPlot:
    title: str
    plot: Markup
    colours: dict[str, str]  # by series, for the legend


def trend_plots(runs: Sequence[RunEntry], say: Words) -> list[TrendPlot]:
    """`runs` are of one suite. A system or a judge keeps its colour from plot to plot."""
    by_title = trends(runs, say)
    names = dict.fromkeys(point.series for points in by_title.values() for point in points)
    colours = dict(zip(names, cycle(SERIES)))
    plots = []
    for title, points in by_title.items():
        legend = {point.series: colours[point.series] for point in points}
        plots.append(TrendPlot(title, _plot(title, points, runs, colours), legend))
    return plots


def _plot(
    title: str, points: Sequence[TrendPoint], runs: Sequence[RunEntry], colours: dict[str, str]
) -> Markup:
    places = {run.id: place for place, run in enumerate(runs)}
    ticks = runs[::-1][:: (len(runs) + 4) // 5]

    def draw(axes: Axes) -> None:
        axes.grid(axis="y")
        axes.set_xlim(-0.4, len(runs) - 0.6)
        labels = [f"#{run.id}\n{run.created:%m-%d}" for run in ticks]
        axes.set_xticks([places[run.id] for run in ticks], labels)
        axes.yaxis.set_major_locator(MaxNLocator(4))
        axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: points[0].style(value)))
        for earlier, later in pairwise(runs):
            if earlier.result.signature != later.result.signature:
                axes.axvline(places[later.id] - 0.5, color=COLOUR["muted"], linewidth=1, dashes=(4, 4))
        for series, own in grouped(points, lambda point: point.series).items():
            colour, at = COLOUR[colours[series]], [places[point.run] for point in own]
            low, high = zip(*(point.interval or (point.value, point.value) for point in own), strict=True)
            axes.fill_between(at, low, high, color=colour, alpha=0.14, linewidth=0)
            axes.plot(at, [point.value for point in own], "o-", color=colour, markersize=5)

    return plot(draw, title, NARROW, 200, (12, 8, 42, 50))
