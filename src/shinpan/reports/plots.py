"""The plots of the pages, as inline SVG."""

import io
import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, cycle, pairwise
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import matplotlib
import matplotlib.style
from icu4py.breakers import LineBreaker
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, MultipleLocator, NullFormatter, PercentFormatter
from rich.cells import cell_len, chop_cells

from shinpan.audit_result import Calibration, GapPoint
from shinpan.calls import digest
from shinpan.messages import amount
from shinpan.reports import words as display
from shinpan.reports.blocks import TONES, grouped
from shinpan.reports.history import TrendPoint, trends
from shinpan.reports.tables import (
    chosen_measure,
    criterion_label,
    mean_style,
    no_change,
    ranking_title,
    standing,
)
from shinpan.reports.words import Words, one_line
from shinpan.result import (
    Comparison,
    RankedSystem,
    RankingBasis,
    Result,
    SystemSummary,
    comparison_style,
    score_style,
)
from shinpan.store import RunEntry

# Matplotlib figures as inline SVG whose text stays text and whose colours follow the page's theme.

WIDE, NARROW = 1000, 320  # in CSS pixels. A page holds both drawings, and shows the one that fits

_BASICS = ["ink", "muted", "line", "card", "accent"]
_TONES = ["good", "bad", "doubt", "plain", "bad-soft", "good-soft"]
SERIES = [f"series-{place}" for place in range(1, 7)]
# Matplotlib wants real colours, so each CSS variable is drawn as a stand-in that is then replaced.
COLOUR = {name: f"#0000{place:02x}" for place, name in enumerate([*_BASICS, *_TONES, *SERIES], start=1)}
_CSS = {stand_in: f"var(--{name})" for name, stand_in in COLOUR.items()}

_STYLE = {
    "svg.fonttype": "none",
    "text.parse_math": False,
    "font.size": 14,
    "text.color": COLOUR["ink"],
    "figure.facecolor": "none",
    "axes.facecolor": "none",
    "axes.edgecolor": COLOUR["line"],
    "axes.labelcolor": COLOUR["muted"],
    "axes.labelsize": 12,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    **{f"axes.spines.{side}": False for side in ("top", "right", "left")},
    "grid.color": COLOUR["line"],
    "xtick.color": COLOUR["line"],
    "xtick.labelcolor": COLOUR["muted"],
    "xtick.labelsize": 12,
    "ytick.left": False,
    "ytick.labelcolor": COLOUR["muted"],
    "ytick.labelsize": 12,
}

Margins = tuple[float, float, float, float]  # top, right, bottom and left, in pixels


def plot(draw: Callable[[Axes], None], label: str, width: int, height: float, margins: Margins) -> Markup:
    """What `draw` puts on one pair of axes. `label` is read out in place of the picture."""
    top, right, bottom, left = margins
    box = (left / width, bottom / height, 1 - (left + right) / width, 1 - (top + bottom) / height)
    written = io.StringIO()
    own_ids = {"svg.hashsalt": digest(label, width)}
    with matplotlib.style.context(["default", _STYLE, own_ids]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser's fonts draw the text
        figure = Figure(figsize=(width / 72, height / 72))
        draw(figure.add_axes(box))
        figure.savefig(written, format="svg")
    drawing = ElementTree.fromstring(written.getvalue()).findall("{*}g")
    svg = Element("svg", {"class": "plot", "viewBox": f"0 0 {width} {height}", "role": "img"})
    svg.set("aria-label", one_line(label))
    svg.extend(drawing)
    for element in svg.iter():
        _for_the_page(element)
    return Markup(ElementTree.tostring(svg, encoding="unicode"))


def at_both_widths(drawn: Callable[[int], Markup]) -> Markup:
    return Markup('<div class="wide">{}</div><div class="narrow">{}</div>').format(drawn(WIDE), drawn(NARROW))


def _for_the_page(element: Element) -> None:
    """The page's policy forbids style attributes, so they become presentation attributes."""
    element.tag = element.tag.rpartition("}")[2]
    attributes = {name.rpartition("}")[2]: value for name, value in element.attrib.items()}
    for declaration in attributes.pop("style", "").split(";"):
        name, _, value = (part.strip() for part in declaration.partition(":"))
        if name and name != "font-family":
            attributes[name] = _CSS.get(value, value)
    attributes.pop("clip-path", None)
    if element.tag == "g":
        attributes.pop("id", None)
    element.attrib = attributes


# The plots of an audit's page.

_RECOMMENDED_CONSISTENCY = 0.8
_SIZE = (380, 290, (12, 14, 46, 62))
_DASHED = {"color": COLOUR["muted"], "linewidth": 1, "linestyle": (0, (4, 4))}


def gap_plot(gaps: Sequence[GapPoint], say: Words) -> Markup:
    """Larger dots rest on more pairs."""
    most = max(each.pairs for each in gaps) or 1

    def draw(axes: Axes) -> None:
        widest = max(0.5, *(each.quality_gap for each in gaps))
        axes.set(xlim=(-0.02, widest + 0.02), ylim=(0, 1.03))
        axes.set(xlabel=say("column.quality_gap"), ylabel=say("column.consistency"))
        axes.grid(axis="y")
        axes.axhline(_RECOMMENDED_CONSISTENCY).set(**_DASHED)
        across, up = [each.quality_gap for each in gaps], [each.consistency for each in gaps]
        sizes = [16 + 64 * each.pairs / most for each in gaps]
        axes.scatter(across, up, sizes, color=COLOUR["accent"], alpha=0.6, linewidths=0)

    return plot(draw, say("audit.gaps"), *_SIZE)


def calibration_plot(calibration: Calibration, say: Words) -> Markup:
    def draw(axes: Axes) -> None:
        axes.set(xlim=(0, 1.02), ylim=(0, 1.03))
        axes.set(xlabel=say("audit.confidence"), ylabel=say("column.with_people"))
        axes.grid(axis="y")
        for axis in (axes.xaxis, axes.yaxis):
            axis.set(major_locator=MultipleLocator(0.25), major_formatter=PercentFormatter(1))
        axes.plot([0, 1], [0, 1])[0].set(**_DASHED)
        for each in calibration.bins:
            axes.plot([each.confidence] * 2, each.interval, color=COLOUR["accent"], linewidth=3, alpha=0.35)
        stated = [each.confidence for each in calibration.bins]
        axes.plot(stated, [each.accuracy for each in calibration.bins], "o-", color=COLOUR["accent"])

    return plot(draw, say("audit.calibration"), *_SIZE)


# The plots of the history page.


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


# Names and figures beside the rows of a plot.

MAX_ROWS = 40  # in one plot; the tables have them all
_LINE_CELLS = 30
NAME_WIDTH, FIGURES_WIDTH = 240, 290  # pixels beside a wide plot


def shortened(text: str, cells: int) -> str:
    """Shortened in the middle, since names that begin alike often differ at the end."""
    line, half = display.one_line(text), cells // 2 - 1
    if cell_len(line) <= cells:
        return line
    return f"{chop_cells(line, half)[0]}…{chop_cells(line[::-1], half)[0][::-1]}"


def write(axes: Axes, text: str, side: int, row: float, shift: tuple[float, float], **style: object) -> None:
    """Text at the left (0) or right (1) edge of the axes, shifted by pixels."""
    place = (side, row)
    axes.annotate(text, place, shift, axes.get_yaxis_transform(), "offset points", va="center").set(**style)


def write_name(axes: Axes, name: str, row: int, wide: bool) -> None:
    """Beside the row on up to two lines, or above it."""
    lines = _in_two(shortened(name, 58), _LINE_CELLS) if wide else [shortened(name, 40)]
    write(axes, "\n".join(lines), 0, row, (-NAME_WIDTH, 0) if wide else (-10, 20), weight="bold")


def _in_two(name: str, cells: int) -> list[str]:
    """Broken between words, or else after a separator, unless one word fills a line."""
    if cell_len(name) <= cells:
        return [name]
    first = chop_cells(name, cells)[0]
    ends = accumulate(
        len(part) for word in LineBreaker(name, "ja") for part in re.split(r"(?<=[_/:.])", word)
    )
    end = max((end for end in ends if 0 < end <= len(first)), default=len(first))
    return [name[:end].rstrip(), shortened(name[end:], cells + 2)]


# The plots of a ranking: the systems in order, and their quality against what they cost.


def ranking_plot(result: Result, say: Words) -> Markup | None:
    return at_both_widths(partial(_ranking, result, result.ranked_on, say)) if result.ranked_on else None


def cost_plot(result: Result, say: Words) -> Markup | None:
    if not (result.ranked_on and (costs := chosen_measure(result))):
        return None
    return at_both_widths(partial(_against_cost, result, result.ranked_on, costs, say))


def _quality_axis(axis: Axis, basis: RankingBasis) -> None:
    axis.set_major_locator(MaxNLocator(5))
    axis.set_inverted(basis.lower_is_better)
    if basis.kind == "verdict":
        axis.set_major_formatter(PercentFormatter(1, decimals=0))


def _shown(result: Result) -> Sequence[tuple[RankedSystem, float]]:
    return [(each, each.mean) for each in result.ranking[:MAX_ROWS] if each.mean is not None]


def _ranking(result: Result, basis: RankingBasis, say: Words, width: int) -> Markup:
    wide, rows, style = width == WIDE, _shown(result), mean_style(basis)

    def draw(axes: Axes) -> None:
        axes.set(ylim=(len(rows) - 0.5, -0.5), yticks=[])
        for row, (each, mean) in enumerate(rows):
            badge = standing(each, result, say)
            colour = COLOUR[badge.tone]
            write_name(axes, f"{row + 1}. {each.system}", row, wide)
            axes.axhline(row, 0.04 * wide, color=COLOUR["line"], linewidth=1)
            axes.plot(
                each.interval or (mean, mean), [row, row], color=colour, linewidth=3, solid_capstyle="round"
            )
            axes.plot([mean], [row], "o", color=colour, markersize=10)
            figures = f"{style(mean)}\u2002{display.interval(each.interval, style)}" if wide else style(mean)
            write(axes, figures, int(wide), row, (20, 0) if wide else (-10, -21), color=COLOUR["muted"])
            shift = (FIGURES_WIDTH + 40, 0) if wide else (10, -21)
            write(axes, badge.text, 1, row, shift, ha="right", color=colour, weight="bold")
        _quality_axis(axes.xaxis, basis)

    label = "; ".join(f"{each.system}: {standing(each, result, say)}" for each, _ in rows)
    margins = (4, FIGURES_WIDTH + 40, 28, NAME_WIDTH) if wide else (4, 10, 28, 10)
    return plot(draw, label, width, len(rows) * (40 if wide else 74) + 32, margins)


def _against_cost(
    result: Result, basis: RankingBasis, costs: Mapping[str, float], say: Words, width: int
) -> Markup:
    rows, measure = _shown(result), basis.measure or ""
    lowest, highest = min(costs.values()), max(costs.values())
    is_wide_range = highest > 20 * lowest > 0

    def draw(axes: Axes) -> None:
        if is_wide_range:
            axes.set_xscale("log")
            axes.xaxis.set_minor_formatter(NullFormatter())
        else:
            axes.xaxis.set_major_locator(MaxNLocator(6 if width == WIDE else 3))
        axes.xaxis.set_major_formatter(
            FuncFormatter(lambda value, _: amount(measure, value) if value >= 0 else "")
        )
        axes.set_xlabel(say.name("measure", measure))
        axes.margins(0.08)
        if basis.kind == "score":
            edge = rows[0][1] + basis.margin * (1 if basis.lower_is_better else -1)
            axes.axhspan(edge, rows[0][1], color=COLOUR["good-soft"], linewidth=0, zorder=-MAX_ROWS - 1)
        for place, (each, mean) in enumerate(rows):
            if each.system not in costs:
                continue
            colour, cost = COLOUR[standing(each, result, say).tone], costs[each.system]
            axes.plot(
                [cost, cost], each.interval or (mean, mean), color=colour, linewidth=2, zorder=-MAX_ROWS
            )
            axes.plot(
                [cost],
                [mean],
                "o",
                color=colour,
                markersize=19,
                markeredgecolor=COLOUR["card"],
                zorder=-place,
            )
            number = axes.text(
                cost, mean, str(place + 1), ha="center", va="center_baseline", zorder=-place + 0.5
            )
            number.set(color=COLOUR["card"], size=11, weight="bold")
        _quality_axis(axes.yaxis, basis)

    label = (
        f"{say('title.quality_against', measure=say.name('measure', measure))}. {ranking_title(basis, say)}"
    )
    return plot(draw, label, width, 340, (10, 24, 48, 48))


# The plots of a run's report.

MAX_DISTRIBUTIONS = 12
_LABELLED_BARS = 11  # more leave no room for their counts

Labelled = Sequence[tuple[str, Comparison]]


def _labelled(comparisons: Sequence[Comparison], result: Result, say: Words) -> Labelled:
    several = len({each.candidate for each in result.comparisons}) > 1
    one_criterion = len({each.criterion for each in result.comparisons}) == 1

    def label(each: Comparison) -> str:
        if not several:
            return criterion_label(each, say)
        return each.candidate if one_criterion else f"{each.candidate} · {criterion_label(each, say)}"

    return [(label(each), each) for each in comparisons[:MAX_ROWS]]


def forest_plots(result: Result, say: Words) -> list[Markup]:
    """One plot for each group of comparisons that can share an axis."""
    groups = grouped(result.comparisons, lambda each: (each.kind, each.scale, each.lower_is_better))
    return [at_both_widths(partial(_forest, _labelled(group, result, say), say)) for group in groups.values()]


def _forest(rows: Labelled, say: Words, width: int) -> Markup:
    wide = width == WIDE
    label = "; ".join(f"{name}: {say(f'outcome.{each.outcome}')}" for name, each in rows)

    def draw(axes: Axes) -> None:
        _forest_axis(axes, [each for _, each in rows], say, wide)
        axes.set_ylim(len(rows) - 0.5, -0.5)
        for row, (name, each) in enumerate(rows):
            write_name(axes, name, row, wide)
            _forest_row(axes, each, row, say, wide)

    margins = (4, FIGURES_WIDTH, 48, NAME_WIDTH) if wide else (4, 10, 48, 10)
    return plot(draw, label, width, len(rows) * (44 if wide else 74) + 52, margins)


def _forest_axis(axes: Axes, comparisons: Sequence[Comparison], say: Words, wide: bool) -> None:
    first = comparisons[0]
    zero, (low, high) = no_change(first), first.scale
    ends = [abs(end - zero) for each in comparisons for end in each.interval or ()]
    reach = 1.1 * max([0.01 * (high - low), *ends, *(1.6 * (each.margin or 0) for each in comparisons)]) or 1
    reach = min(reach, 0.5) if first.kind == "verdict" else reach
    axes.set_xlim(zero - reach, zero + reach)
    axes.xaxis.set_inverted(first.lower_is_better)
    axes.xaxis.set_major_locator(MaxNLocator(7 if wide else 5, steps=[1, 2, 2.5, 5, 10]))
    signed = FuncFormatter(lambda value, _: f"{value:+.4g}" if abs(value) > 1e-9 else "0")
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0) if first.kind == "verdict" else signed)
    axes.set_yticks([])
    scale = {"low": display.count(low), "high": display.count(high)}
    axes.set_xlabel(say("plot.win_rate") if first.kind == "verdict" else say("plot.change", **scale))


def _forest_row(axes: Axes, each: Comparison, row: int, say: Words, wide: bool) -> None:
    zero, colour, style = no_change(each), COLOUR[TONES[each.outcome]], comparison_style(each)
    top, bottom = (row - 0.5, row + 0.5) if wide else (row - 0.16, row + 0.16)
    if each.margin:
        limit = zero + (each.margin if each.lower_is_better else -each.margin)
        axes.fill_betweenx([top, bottom], axes.get_xlim()[0], limit, color=COLOUR["bad-soft"], linewidth=0)
        axes.plot([limit, limit], [top, bottom], color=COLOUR["bad"], linewidth=1, dashes=(3, 3))
    axes.plot([zero, zero], [top, bottom], color=COLOUR["muted"], linewidth=1, solid_capstyle="butt")
    if each.interval:
        visible = [min(max(end, min(axes.get_xlim())), max(axes.get_xlim())) for end in each.interval]
        axes.plot(visible, [row, row], color=colour, linewidth=3, solid_capstyle="round")
    if each.estimate is not None:
        face = colour if each.gated else COLOUR["card"]
        axes.plot(
            [each.estimate], [row], "o", color=colour, markerfacecolor=face, markersize=10, markeredgewidth=2
        )
    figures = f"{style(each.estimate)}\u2002{display.interval(each.interval, style)}"
    write(axes, figures, int(wide), row, (20, 0) if wide else (-10, -21), color=COLOUR["muted"])
    outcome, shift = say(f"outcome.{each.outcome}"), (FIGURES_WIDTH, 0) if wide else (10, -21)
    write(axes, outcome, 1, row, shift, ha="right", color=colour, weight="bold")


def verdict_plots(result: Result, say: Words) -> list[Markup]:
    counted = [each for each in result.comparisons if each.wins or each.ties or each.losses]
    return [at_both_widths(partial(_verdicts, _labelled(counted, result, say), say))] if counted else []


def _verdicts(rows: Labelled, say: Words, width: int) -> Markup:
    wide = width == WIDE

    def draw(axes: Axes) -> None:
        axes.set_axis_off()
        axes.set(xlim=(0, 1), ylim=(len(rows) - 0.5, -0.5 if wide else -0.6))
        for row, (name, each) in enumerate(rows):
            write_name(axes, name, row, wide)
            counts = {"good": each.wins or 0, "line": each.ties or 0, "bad": each.losses or 0}
            start = 0.0
            for colour, cases in counts.items():
                share = cases / sum(counts.values())
                axes.barh(row, share, 0.62 if wide else 0.4, start, color=COLOUR[colour])
                if share > (0.025 if wide else 0.07):
                    middle, ink = start + share / 2, COLOUR["ink" if colour == "line" else "card"]
                    axes.text(middle, row, str(cases), ha="center", va="center_baseline", color=ink)
                start += share

    margins = (0, 0, 0, NAME_WIDTH) if wide else (0, 10, 0, 10)
    return plot(draw, say("title.verdicts"), width, len(rows) * (40 if wide else 56), margins)


def distribution_plots(result: Result, say: Words) -> dict[str, Markup]:
    """By criterion: a histogram for each system, one above the other."""
    groups = grouped((each for each in result.systems if each.distribution), lambda each: each.criterion)
    return {
        criterion_label(group[0], say): _distribution(group[:MAX_ROWS], result.baseline, say)
        for group in list(groups.values())[:MAX_DISTRIBUTIONS]
    }


def _distribution(summaries: Sequence[SystemSummary], baseline: str | None, say: Words) -> Markup:
    low, high = summaries[0].scale
    scores = sorted({score for each in summaries for score, _ in each.distribution})
    step = min([((high - low) or 1) / 4, *(later - earlier for earlier, later in pairwise(scores))])
    tallest = max(cases for each in summaries for _, cases in each.distribution) or 1

    def draw(axes: Axes) -> None:
        axes.set(xlim=(low - step * 0.6, high + step * 0.6), ylim=(len(summaries), 0), yticks=[])
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
        for row, each in enumerate(summaries):
            colour = COLOUR["plain" if each.system == baseline else "accent"]
            places, counts = zip(*each.distribution, strict=True)
            heights = [-0.52 * cases / tallest for cases in counts]
            bars = axes.bar(places, heights, step * 0.8, row + 1, color=colour)
            if len(scores) <= _LABELLED_BARS:
                labels = [str(cases or "") for cases in counts]
                axes.bar_label(bars, labels, padding=2, color=COLOUR["muted"], size=11)
            axes.axhline(row + 1, color=COLOUR["line"], linewidth=1)
            write(axes, shortened(each.system, 26), 0, row + 0.18, (0, 0), color=colour, weight="bold")
            key = "plot.corrected_mean" if each.corrected else "plot.mean"
            mean = say(key, mean=score_style(each.scale)(each.shown.estimate))
            write(axes, mean, 1, row + 0.18, (0, 0), ha="right", color=COLOUR["muted"])

    label = f"{say('title.distributions')}: {say.criterion(summaries[0].criterion)}"
    return plot(draw, label, NARROW, 92 * len(summaries) + 26, (0, 4, 26, 4))
