"""The tables that say how the systems did."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from shinpan.figure_styles import Style, comparison_style, score_style
from shinpan.reports import display
from shinpan.reports.display import count, p_value
from shinpan.reports.interface_words import Words
from shinpan.reports.tables.cell_types import (
    TONES,
    Badge,
    Bar,
    Numeral,
    Row,
    estimate_cells,
    numeral,
    numerals,
)
from shinpan.reports.tables.table import Table, grouped, tabulate
from shinpan.result import Comparison, Result, SystemSummary

_WORST_FIRST = ("worse", "inconclusive", "better", "within_margin")


def difference_style(comparison: Comparison) -> Style:
    return display.points if comparison.kind == "verdict" else display.signed


def no_change(comparison: Comparison) -> float:
    return 0.5 if comparison.kind == "verdict" else 0.0


def criterion_label(figure: Comparison | SystemSummary, say: Words) -> str:
    return say.criterion(figure.criterion, lower_is_better=figure.lower_is_better)


def _gain(comparison: Comparison, value: float) -> float:
    """`value` on an axis that all criteria share: a share of the scale, with better to the right."""
    if comparison.kind == "verdict":
        return value - 0.5
    low, high = comparison.scale
    return value / ((high - low) or 1) * (-1 if comparison.lower_is_better else 1)


def _margin(comparison: Comparison) -> float:
    return abs(_gain(comparison, no_change(comparison) + (comparison.margin or 0)))


def gain_bars(comparisons: Sequence[Comparison]) -> list[Bar | None]:
    ends = [abs(_gain(each, end)) for each in comparisons for end in each.interval or ()]
    reach = max([0.01, *ends, *(1.5 * _margin(each) for each in comparisons)])

    def bar(each: Comparison) -> Bar | None:
        if each.estimate is None or each.interval is None:
            return None
        places = (0.5 + _gain(each, value) / reach / 2 for value in (*each.interval, each.estimate))
        one_end, other_end, point = (min(1, max(0, place)) for place in places)
        margin = 0.5 - _margin(each) / reach / 2 if each.margin else None
        return Bar(min(one_end, other_end), point, max(one_end, other_end), TONES[each.outcome], 0.5, margin)

    return [bar(each) for each in comparisons]


def _comparison_row(each: Comparison, bar: Bar | None, say: Words) -> Row:
    column = "win_rate" if each.kind == "verdict" else "change"
    return {
        "criterion": criterion_label(each, say),
        "n": Numeral(f"{count(each.n)} / {count(each.unpaired.baseline_n)}")
        if each.unpaired
        else numeral(each.n, count),
        **estimate_cells(column, each.estimate, each.interval, comparison_style(each)),
        "gain_bar": bar,
        **numerals(p_value, p_raw=each.p, p=each.p_adjusted),
        "outcome": Badge(say(f"outcome.{each.outcome}"), TONES[each.outcome]),
    }


def _comparison_table(title: str, comparisons: Sequence[Comparison], own: Iterable[Row], say: Words) -> Table:
    """A row's `own` cells go before its comparison's, or replace them."""
    rows = (
        {**cells, **_comparison_row(each, bar, say), **cells}
        for each, bar, cells in zip(comparisons, gain_bars(comparisons), own, strict=True)
    )
    first = comparisons[0]
    return tabulate(say, say(title, candidate=first.candidate, baseline=first.baseline), rows)[0]


def _table_key(comparison: Comparison) -> tuple[str, ...]:
    return comparison.baseline, comparison.candidate, comparison.kind


def _main_table(comparisons: Sequence[Comparison], result: Result, say: Words) -> Table:
    is_gate = any(each.gated for each in result.comparisons)
    marks = [" *" if is_gate and not each.gated else "" for each in comparisons]
    labels = ({"criterion": criterion_label(each, say) + marks[at]} for at, each in enumerate(comparisons))
    table = _comparison_table("title.against", comparisons, labels, say)
    own_decision = result.candidates.get(comparisons[0].candidate) if len(result.candidates) > 1 else None
    notes = {"not_gated": any(marks), "unpaired": comparisons[0].unpaired}
    names = {"candidate": comparisons[0].candidate, "baseline": comparisons[0].baseline}
    return replace(
        table,
        title=f"{table.title}: {say.decision(own_decision)}" if own_decision else table.title,
        notes=tuple(say(f"note.{key}", **names) for key, applies in notes.items() if applies),
    )


def comparison_tables(result: Result, say: Words) -> list[Table]:
    return [_main_table(group, result, say) for group in grouped(result.comparisons, _table_key).values()]


def _task_tables(result: Result, say: Words) -> list[Table]:
    if not result.task_comparisons:
        rows = (_score_row(each, say) for each in result.task_systems)
        return tabulate(say, say("title.task_scores"), rows)
    one_criterion = len({each.criterion for each in result.task_comparisons}) == 1
    needless = ("p_raw", "p", "criterion") if one_criterion else ("p_raw", "p")
    ordered = sorted(result.task_comparisons, key=lambda each: _WORST_FIRST.index(each.outcome))
    return [
        _comparison_table("title.tasks", own, ({"task": each.task} for each in own), say).without(*needless)
        for own in grouped(ordered, _table_key).values()
    ]


def _panel_tables(result: Result, say: Words) -> list[Table]:
    judged = [(member.judge, each) for member in result.panel for each in member.comparisons]
    if judged:
        return [
            _comparison_table(
                "title.panel", [each for _, each in group], ({"judge": judge} for judge, _ in group), say
            ).without("p_raw", "p")
            for group in grouped(judged, lambda pair: _table_key(pair[1])).values()
        ]
    rows = (
        {"judge": member.judge, **_score_row(each, say)} for member in result.panel for each in member.systems
    )
    return tabulate(say, say("title.panel_scores"), rows)


def breakdown_tables(result: Result, say: Words) -> list[Table]:
    return [*_task_tables(result, say), *_panel_tables(result, say)]


def scale_bar(summary: SystemSummary) -> Bar | None:
    (low, high), mean = summary.scale, summary.shown
    if mean.estimate is None or not mean.interval or high <= low:
        return None
    values = (mean.interval[0], mean.estimate, mean.interval[1])
    start, point, end = (min(1, max(0, (value - low) / (high - low))) for value in values)
    return Bar(start, point, end)


def _score_row(summary: SystemSummary, say: Words) -> Row:
    style = score_style(summary.scale)
    return {
        "task": summary.task,
        "criterion": criterion_label(summary, say),
        "system": summary.system,
        **estimate_cells("mean", summary.shown.estimate, summary.shown.interval, style),
        "scale_bar": scale_bar(summary),
        **numerals(style, judge_only=summary.mean if summary.corrected else None),
        **numerals(count, n=summary.n, missing=summary.missing or None),
    }


def score_tables(result: Result, say: Words) -> list[Table]:
    by_criterion = grouped(result.systems, lambda each: each.criterion)
    basis = result.ranked_on
    if (
        basis
        and basis.kind == "score"
        and len(by_criterion) == 1
        and not any(each.missing or each.corrected for each in result.systems)
    ):
        return []  # the ranking has them all
    rows = (_score_row(each, say) for group in by_criterion.values() for each in group)
    return tabulate(say, say("title.scores"), rows)
