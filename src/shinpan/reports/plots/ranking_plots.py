"""The plots of a ranking: the systems in order, and their quality against what they cost."""

from collections.abc import Mapping, Sequence
from functools import partial

from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullFormatter, PercentFormatter

from shinpan.messages.amounts import amount
from shinpan.reports import display
from shinpan.reports.interface_words import Words
from shinpan.reports.plots.labelling import FIGURES_WIDTH, MAX_ROWS, NAME_WIDTH, write, write_name
from shinpan.reports.plots.svg import COLOUR, WIDE, at_both_widths, plot
from shinpan.reports.tables.ranking_tables import chosen_measure, mean_style, ranking_title, standing
from shinpan.result import RankedSystem, RankingBasis, Result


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
