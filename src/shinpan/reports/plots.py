"""The plots of the pages. Matplotlib is imported only when one is drawn."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, Any

from icu4py.breakers import LineBreaker
from msgspec.structs import replace
from rich.cells import cell_len, chop_cells

from shinpan.audit_result import Calibration, GapPoint
from shinpan.messages import amount
from shinpan.reports import tables
from shinpan.reports.blocks import (
    COLOUR,
    Badge,
    Block,
    Group,
    Legend,
    Note,
    Plot,
    grouped,
    outcome_badge,
)
from shinpan.reports.links import cases_address
from shinpan.reports.words import Words, count, interval, one_line
from shinpan.result import (
    Comparison,
    RankingBasis,
    Result,
    SystemSummary,
    comparison_style,
    score_style,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis

_WIDE, _NARROW = 1000, 320  # in CSS pixels
_NAME_WIDTH, _FIGURES_WIDTH = 240, 290  # pixels beside a wide plot
_SQUARE = (380, 290, (12, 14, 46, 62))  # the width, height and margins of an audit's plots
_NAME_CELLS = 30  # on one line
_MAX_ROWS = 40  # in one plot; the tables have them all
_MAX_DISTRIBUTIONS = 12
_LEAST_BAR = 0.025  # of a row's height, so that one failure among thousands still shows
_LABELLED_BARS = 11  # more leave no room for their counts
_RECOMMENDED_CONSISTENCY = 0.8
_DASHED = {"color": COLOUR["muted"], "linewidth": 1, "linestyle": (0, (4, 4))}

Labelled = Sequence[tuple[str, Comparison]]


def forest_plots(result: Result, say: Words) -> Iterator[Block]:
    """Yield a plot for each group of comparisons that can share an axis, and their legend."""
    compared = result.comparisons
    for group in grouped(compared, lambda each: (each.kind, each.scale, each.lower_is_better)).values():
        yield _at_both_widths(partial(_forest, _labelled(group, result, say), say))
    signs = {
        ("dot", say("plot.estimate")): True,
        ("ring", say("plot.not_gated")): not all(each.gated for each in compared),
        ("zone", say("plot.margin")): any(each.margin for each in compared),
    }
    yield Legend([sign for sign, is_drawn in signs.items() if is_drawn])


def _labelled(comparisons: Sequence[Comparison], result: Result, say: Words) -> Labelled:
    several = len({each.candidate for each in result.comparisons}) > 1
    one_criterion = len({each.criterion for each in result.comparisons}) == 1

    def label(each: Comparison) -> str:
        if not several:
            return tables.criterion_label(each, say)
        return each.candidate if one_criterion else f"{each.candidate} · {tables.criterion_label(each, say)}"

    return [(label(each), each) for each in comparisons[:_MAX_ROWS]]


def _forest(rows: Labelled, say: Words, width: int) -> Plot:
    wide = width == _WIDE
    label = "; ".join(f"{name}: {say(f'outcome.{each.outcome}')}" for name, each in rows)

    def draw(axes: Axes) -> None:
        _forest_axis(axes, [each for _, each in rows], say, wide)
        axes.set_ylim(len(rows) - 0.5, -0.5)
        for row, (name, each) in enumerate(rows):
            _write_name(axes, name, row, wide)
            _forest_row(axes, each, row, say, wide)

    margins = (4, _FIGURES_WIDTH, 48, _NAME_WIDTH) if wide else (4, 10, 48, 10)
    return Plot(label, draw, width, len(rows) * (44 if wide else 74) + 52, margins)


def _forest_axis(axes: Axes, comparisons: Sequence[Comparison], say: Words, wide: bool) -> None:
    first = comparisons[0]
    zero, (low, high) = tables.no_change(first), first.scale
    ends = [abs(end - zero) for each in comparisons for end in each.interval or ()]
    reach = 1.1 * max([0.01 * (high - low), *ends, *(1.6 * (each.margin or 0) for each in comparisons)]) or 1
    reach = min(reach, 0.5) if first.kind == "verdict" else reach
    axes.set_xlim(zero - reach, zero + reach)
    axes.xaxis.set_inverted(first.lower_is_better)
    axes.set_yticks([])
    _limit_ticks(axes.xaxis, 7 if wide else 5, steps=[1, 2, 2.5, 5, 10])
    if first.kind == "verdict":
        _label_in_percent(axes.xaxis)
        axes.set_xlabel(say("plot.win_rate"))
    else:
        axes.xaxis.set_major_formatter(lambda value, _: f"{value:+.4g}" if abs(value) > 1e-9 else "0")
        axes.set_xlabel(say("plot.change", low=count(low), high=count(high)))


def _forest_row(axes: Axes, each: Comparison, row: int, say: Words, wide: bool) -> None:
    zero, badge, style = tables.no_change(each), outcome_badge(each.outcome, say), comparison_style(each)
    colour, url = COLOUR[badge.tone], cases_address(criterion=each.criterion, candidate=each.candidate)
    top, bottom = (row - 0.5, row + 0.5) if wide else (row - 0.16, row + 0.16)
    if each.margin:
        limit = zero + (each.margin if each.lower_is_better else -each.margin)
        axes.fill_betweenx([top, bottom], axes.get_xlim()[0], limit, color=COLOUR["bad-soft"], linewidth=0)
        axes.plot([limit, limit], [top, bottom], color=COLOUR["bad"], linewidth=1, dashes=(3, 3))
    axes.plot([zero, zero], [top, bottom], color=COLOUR["muted"], linewidth=1, solid_capstyle="butt")
    if each.interval:
        visible = [min(max(end, min(axes.get_xlim())), max(axes.get_xlim())) for end in each.interval]
        axes.plot(visible, [row, row], color=colour, linewidth=3, solid_capstyle="round", url=url)
    if each.estimate is not None:
        face = colour if each.gated else COLOUR["card"]
        [dot] = axes.plot([each.estimate], [row], "o", color=colour, markersize=10, url=url)
        dot.set(markerfacecolor=face, markeredgewidth=2)
    figures = f"{style(each.estimate)}\u2002{interval(each.interval, style)}"
    _write_outcome(axes, figures, badge, row, wide, _FIGURES_WIDTH)


def verdict_plots(result: Result, say: Words) -> Iterator[Block]:
    if counted := [each for each in result.comparisons if each.wins or each.ties or each.losses]:
        yield _at_both_widths(partial(_verdicts, _labelled(counted, result, say), say))
        yield Legend(
            [("good", say("column.wins")), ("even", say("column.ties")), ("bad", say("column.losses"))]
        )


def _verdicts(rows: Labelled, say: Words, width: int) -> Plot:
    wide = width == _WIDE

    def draw(axes: Axes) -> None:
        axes.set_axis_off()
        axes.set(xlim=(0, 1), ylim=(len(rows) - 0.5, -0.5 if wide else -0.6))
        for row, (name, each) in enumerate(rows):
            _write_name(axes, name, row, wide)
            counts = {"good": each.wins or 0, "line": each.ties or 0, "bad": each.losses or 0}
            start = 0.0
            for colour, cases in counts.items():
                share = cases / sum(counts.values())
                show = {"good": "better", "line": "same", "bad": "worse"}[colour]
                url = cases_address(show=show, criterion=each.criterion, candidate=each.candidate)
                axes.barh(row, share, 0.62 if wide else 0.4, start, color=COLOUR[colour], url=url)
                if share > (0.025 if wide else 0.07):
                    middle, ink = start + share / 2, COLOUR["ink" if colour == "line" else "card"]
                    axes.text(middle, row, str(cases), ha="center", va="center_baseline", color=ink)
                start += share

    margins = (0, 0, 0, _NAME_WIDTH) if wide else (0, 10, 0, 10)
    return Plot(say("title.verdicts"), draw, width, len(rows) * (40 if wide else 56), margins)


def distribution_figures(result: Result, say: Words) -> list[Group]:
    """Return a figure for each criterion, with the systems' histograms one above the other."""
    counted = (
        replace(each, distribution=each.trial_distribution or each.distribution) for each in result.systems
    )
    groups = grouped((each for each in counted if each.distribution), lambda each: each.criterion)

    def title(first: SystemSummary) -> str:
        name = tables.criterion_label(first, say)
        return say("plot.each_trial", criterion=name) if first.trial_distribution else name

    return [
        Group("figure", title(own[0]), [_distribution(own[:_MAX_ROWS], result.baseline, say)])
        for own in list(groups.values())[:_MAX_DISTRIBUTIONS]
    ]


def _distribution(summaries: Sequence[SystemSummary], baseline: str | None, say: Words) -> Plot:
    low, high = summaries[0].scale
    scores = sorted({score for each in summaries for score, _ in each.distribution})
    step = min([((high - low) or 1) / 4, *(later - earlier for earlier, later in pairwise(scores))])
    tallest = max(cases for each in summaries for _, cases in each.distribution) or 1

    def draw(axes: Axes) -> None:
        axes.set(xlim=(low - step * 0.6, high + step * 0.6), ylim=(len(summaries), 0), yticks=[])
        _limit_ticks(axes.xaxis, 6, integer=True, steps=[1, 2, 5, 10])
        for row, each in enumerate(summaries):
            colour = COLOUR["plain" if each.system == baseline else "accent"]
            places, counts = zip(*each.distribution, strict=True)
            heights = [-max(0.52 * cases / tallest, _LEAST_BAR * bool(cases)) for cases in counts]
            bars = axes.bar(places, heights, step * 0.8, row + 1, color=colour)
            for bar, score in zip(bars, places, strict=True):
                bar.set_url(cases_address(criterion=each.criterion, of=each.system, score=f"{score:g}"))
            if len(scores) <= _LABELLED_BARS:
                labels = [str(cases or "") for cases in counts]
                axes.bar_label(bars, labels, padding=2, color=COLOUR["muted"], size=11)
            axes.axhline(row + 1, color=COLOUR["line"], linewidth=1)
            _write(axes, _shortened(each.system, 26), 0, row + 0.18, (0, 0), color=colour, weight="bold")
            key = "plot.corrected_mean" if each.corrected else "plot.mean"
            mean = say(key, mean=score_style(each.scale)(each.shown.estimate))
            _write(axes, mean, 1, row + 0.18, (0, 0), ha="right", color=COLOUR["muted"])

    label = f"{say('title.distributions')}: {say.criterion(summaries[0].criterion)}"
    return Plot(label, draw, _NARROW, 92 * len(summaries) + 26, (0, 4, 26, 4))


def ranking_cards(result: Result, say: Words) -> Iterator[Group]:
    """Yield the systems in order, and then their quality against what they cost."""
    if not (basis := result.ranked_on):
        return
    title = tables.ranking_title(basis, say)
    yield Group("card", title, [_at_both_widths(partial(_ranking, result, basis, say))])
    if costs := tables.chosen_measure(result):
        against = say("title.quality_against", measure=say.name("measure", basis.measure or ""))
        plot = _at_both_widths(partial(_against_cost, f"{against}. {title}", result, basis, costs, say))
        legend = [Legend([("near", say("plot.near_leader"))])] if basis.kind == "score" else []
        yield Group("card", against, [plot, Note(say("plot.numbers")), *legend])


def _ranking(result: Result, basis: RankingBasis, say: Words, width: int) -> Plot:
    wide, style = width == _WIDE, tables.mean_style(basis)
    rows = [(each, each.mean) for each in result.ranking[:_MAX_ROWS] if each.mean is not None]

    def draw(axes: Axes) -> None:
        axes.set(ylim=(len(rows) - 0.5, -0.5), yticks=[])
        for row, (each, mean) in enumerate(rows):
            badge = tables.standing(each, result, say)
            colour, bounds = COLOUR[badge.tone], each.interval or (mean, mean)
            _write_name(axes, f"{row + 1}. {each.system}", row, wide)
            axes.axhline(row, 0.04 * wide, color=COLOUR["line"], linewidth=1)
            url = cases_address(criterion=basis.criterion, candidate=each.system)
            axes.plot(bounds, [row, row], color=colour, linewidth=3, solid_capstyle="round", url=url)
            axes.plot([mean], [row], "o", color=colour, markersize=10, url=url)
            figures = f"{style(mean)}\u2002{interval(each.interval, style)}" if wide else style(mean)
            _write_outcome(axes, figures, badge, row, wide, _FIGURES_WIDTH + 40)
        _quality_axis(axes.xaxis, basis)

    label = "; ".join(f"{each.system}: {tables.standing(each, result, say)}" for each, _ in rows)
    margins = (4, _FIGURES_WIDTH + 40, 28, _NAME_WIDTH) if wide else (4, 10, 28, 10)
    return Plot(label, draw, width, len(rows) * (40 if wide else 74) + 32, margins)


def _against_cost(
    label: str, result: Result, basis: RankingBasis, costs: Mapping[str, float], say: Words, width: int
) -> Plot:
    rows = [(each, each.mean) for each in result.ranking[:_MAX_ROWS] if each.mean is not None]
    measure, card = basis.measure or "", COLOUR["card"]

    def draw(axes: Axes) -> None:
        if max(costs.values()) > 20 * min(costs.values()) > 0:
            axes.set_xscale("log")
            axes.xaxis.set_minor_formatter("")
        else:
            _limit_ticks(axes.xaxis, 6 if width == _WIDE else 3)
        axes.xaxis.set_major_formatter(lambda value, _: amount(measure, value) if value >= 0 else "")
        axes.set_xlabel(say.name("measure", measure))
        axes.margins(0.08)
        if basis.kind == "score":
            edge = rows[0][1] + basis.margin * (1 if basis.lower_is_better else -1)
            axes.axhspan(edge, rows[0][1], color=COLOUR["good-soft"], linewidth=0, zorder=-_MAX_ROWS - 1)
        for place, (each, mean) in enumerate(rows):
            if (cost := costs.get(each.system)) is None:
                continue
            colour, bounds = COLOUR[tables.standing(each, result, say).tone], each.interval or (mean, mean)
            axes.plot([cost, cost], bounds, color=colour, linewidth=2, zorder=-_MAX_ROWS)
            axes.plot([cost], [mean], "o", color=colour, markersize=19, markeredgecolor=card, zorder=-place)
            number = axes.text(cost, mean, str(place + 1), ha="center", va="center_baseline")
            number.set(color=card, size=11, weight="bold", zorder=-place + 0.5)
        _quality_axis(axes.yaxis, basis)

    return Plot(label, draw, width, 340, (10, 24, 48, 48))


def _quality_axis(axis: Axis, basis: RankingBasis) -> None:
    _limit_ticks(axis, 5)
    axis.set_inverted(basis.lower_is_better)
    if basis.kind == "verdict":
        _label_in_percent(axis)


def gap_plot(gaps: Sequence[GapPoint], say: Words) -> Plot:
    """Plot consistency against the gap in quality. Larger dots rest on more pairs."""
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

    return Plot(say("audit.gaps"), draw, *_SQUARE)


def calibration_plot(calibration: Calibration, say: Words) -> Plot:
    def draw(axes: Axes) -> None:
        axes.set(xlim=(0, 1.02), ylim=(0, 1.03))
        axes.set(xlabel=say("audit.confidence"), ylabel=say("column.with_people"))
        axes.grid(axis="y")
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_ticks([0, 0.25, 0.5, 0.75, 1])
            _label_in_percent(axis)
        axes.plot([0, 1], [0, 1])[0].set(**_DASHED)
        for each in calibration.bins:
            axes.plot([each.confidence] * 2, each.interval, color=COLOUR["accent"], linewidth=3, alpha=0.35)
        stated = [each.confidence for each in calibration.bins]
        axes.plot(stated, [each.accuracy for each in calibration.bins], "o-", color=COLOUR["accent"])

    return Plot(say("audit.calibration"), draw, *_SQUARE)


def _at_both_widths(plot: Callable[[int], Plot]) -> Plot:
    return replace(plot(_WIDE), narrow=plot(_NARROW))


def _limit_ticks(axis: Axis, most: int, **options: Any) -> None:
    from matplotlib.ticker import MaxNLocator

    axis.set_major_locator(MaxNLocator(most, **options))


def _label_in_percent(axis: Axis) -> None:
    from matplotlib.ticker import PercentFormatter

    axis.set_major_formatter(PercentFormatter(1, decimals=0))


def _write(axes: Axes, text: str, side: int, row: float, shift: tuple[float, float], **style: object) -> None:
    """Write text at the left (0) or right (1) edge of the axes, shifted by pixels."""
    place = (side, row)
    axes.annotate(text, place, shift, axes.get_yaxis_transform(), "offset points", va="center").set(**style)


def _write_outcome(axes: Axes, figures: str, badge: Badge, row: int, wide: bool, right_edge: int) -> None:
    """Write a row's figures and its badge to the right of it, or under it in a narrow plot."""
    _write(axes, figures, int(wide), row, (20, 0) if wide else (-10, -21), color=COLOUR["muted"])
    shift = (right_edge, 0) if wide else (10, -21)
    _write(axes, badge.text, 1, row, shift, ha="right", color=COLOUR[badge.tone], weight="bold")


def _write_name(axes: Axes, name: str, row: int, wide: bool) -> None:
    """Write a row's name beside it on up to two lines, or above it in a narrow plot."""
    lines = _in_two(_shortened(name, 58), _NAME_CELLS) if wide else [_shortened(name, 40)]
    _write(axes, "\n".join(lines), 0, row, (-_NAME_WIDTH, 0) if wide else (-10, 20), weight="bold")


def _in_two(name: str, cells: int) -> list[str]:
    """Break a long name between words, or else after a separator, unless one word fills a line."""
    if cell_len(name) <= cells:
        return [name]
    first = chop_cells(name, cells)[0]
    ends = accumulate(
        len(part) for word in LineBreaker(name, "ja") for part in re.split(r"(?<=[_/:.])", word)
    )
    end = max((end for end in ends if 0 < end <= len(first)), default=len(first))
    return [name[:end].rstrip(), _shortened(name[end:], cells + 2)]


def _shortened(text: str, cells: int) -> str:
    """Shorten a name in the middle, since names that begin alike often differ at the end."""
    line, half = one_line(text), cells // 2 - 1
    if cell_len(line) <= cells:
        return line
    return f"{chop_cells(line, half)[0]}…{chop_cells(line[::-1], half)[0][::-1]}"
