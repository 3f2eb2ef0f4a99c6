"""The plots of a run's report."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise

from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, MaxNLocator, PercentFormatter

from shinpan.figure_styles import comparison_style, score_style
from shinpan.reports import display
from shinpan.reports.interface_words import Words
from shinpan.reports.plots.labelling import FIGURES_WIDTH, MAX_ROWS, NAME_WIDTH, shortened, write, write_name
from shinpan.reports.plots.svg import COLOUR, NARROW, WIDE, at_both_widths, plot
from shinpan.reports.tables.cell_types import TONES
from shinpan.reports.tables.estimate_tables import criterion_label, no_change
from shinpan.reports.tables.table import grouped
from shinpan.result import Comparison, Result, SystemSummary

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
