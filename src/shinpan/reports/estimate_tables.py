"""The tables that say how the systems did."""

from collections.abc import Sequence
from dataclasses import replace

from shinpan.reports import display
from shinpan.reports.display import count, number, p_value, percent
from shinpan.reports.table import TONES, Badge, Bar, Numeral, Row, Table, grouped, numeral, tabulate
from shinpan.reports.words import Words
from shinpan.result import Comparison, Result, SystemSummary, WorstCase

_WORST_FIRST = ("worse", "inconclusive", "better", "within_margin")
_SEVERITIES = ("critical", "major", "minor")


def style_of(comparison: Comparison) -> display.Style:
    return percent if comparison.kind == "verdict" else display.signed


def no_change(comparison: Comparison) -> float:
    return 0.5 if comparison.kind == "verdict" else 0.0


def criterion_label(comparison: Comparison, say: Words) -> str:
    name = say.criterion(comparison.criterion)
    return say("note.lower", criterion=name) if comparison.lower_is_better else name


def _gain(comparison: Comparison, value: float) -> float:
    """Where `value` lies on an axis that all criteria share: a share of the scale, with better to the right."""
    if comparison.kind == "verdict":
        return value - 0.5
    low, high = comparison.scale
    return value / ((high - low) or 1) * (-1 if comparison.lower_is_better else 1)


def _margin(comparison: Comparison) -> float:
    return abs(_gain(comparison, no_change(comparison) + (comparison.margin or 0)))


def _gain_bars(comparisons: Sequence[Comparison]) -> list[Bar | None]:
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
    style = style_of(each)
    return {
        "task": each.task,
        "criterion": criterion_label(each, say),
        "n": numeral(each.n, count),
        "win_rate" if each.kind == "verdict" else "change": Numeral(style(each.estimate)),
        "interval": Numeral(display.interval(each.interval, style)),
        "gain_bar": bar,
        "p_raw": numeral(each.p, p_value),
        "p": numeral(each.p_adjusted, p_value),
        "outcome": Badge(say(f"outcome.{each.outcome}"), TONES[each.outcome]),
    }


def _by_pair(
    title: str, entries: Sequence[tuple[Row, Comparison]], say: Words, *, without: tuple[str, ...] = ()
) -> list[Table]:
    """A table for each candidate and kind. An entry's own cells go before, or replace, its comparison's."""
    tables = []
    for (baseline, candidate, _), group in grouped(
        entries, lambda entry: (entry[1].baseline, entry[1].candidate, entry[1].kind)
    ).items():
        bars = _gain_bars([each for _, each in group])
        rows = [
            {**own, **_comparison_row(each, bar, say), **own}
            for (own, each), bar in zip(group, bars, strict=True)
        ]
        tables += tabulate(say, say(title, candidate=candidate, baseline=baseline), rows)
    return [table.without(*without) for table in tables]


def comparison_tables(result: Result, say: Words) -> list[Table]:
    """The main tables. With several candidates, each title carries that candidate's own decision."""
    tables = []
    for candidate, group in grouped(result.comparisons, lambda each: each.candidate).items():
        some_gated = any(each.gated for each in group)
        entries: list[tuple[Row, Comparison]] = [
            (
                {"criterion": criterion_label(each, say) + (" *" if some_gated and not each.gated else "")},
                each,
            )
            for each in group
        ]
        decision = result.candidates.get(candidate) if len(result.candidates) > 1 else None
        suffix = f": {say(f'decision.{decision}')}" if decision else ""
        notes = (say("note.not_gated"),) if some_gated and not all(each.gated for each in group) else ()
        tables += [
            replace(table, title=table.title + suffix, notes=notes)
            for table in _by_pair("title.against", entries, say)
        ]
    return tables


def task_tables(result: Result, say: Words) -> list[Table]:
    if not result.task_comparisons:
        return tabulate(
            say, say("title.task_scores"), (_score_row(each, say) for each in result.task_systems)
        )
    ordered = sorted(result.task_comparisons, key=lambda each: _WORST_FIRST.index(each.outcome))
    return _by_pair("title.tasks", [({}, each) for each in ordered], say, without=("p_raw", "p"))


def panel_tables(result: Result, say: Words) -> list[Table]:
    entries = [({"judge": member.judge}, each) for member in result.panel for each in member.comparisons]
    if entries:
        return _by_pair("title.panel", entries, say, without=("p_raw", "p"))
    rows = (
        {"judge": member.judge, **_score_row(each, say)} for member in result.panel for each in member.systems
    )
    return tabulate(say, say("title.panel_scores"), rows)


def _score_row(summary: SystemSummary, say: Words) -> Row:
    low, high = summary.scale
    bar = None
    if summary.mean is not None and summary.interval and high > low:
        values = (summary.interval[0], summary.mean, summary.interval[1])
        start, point, end = (min(1, max(0, (value - low) / (high - low))) for value in values)
        bar = Bar(start, point, end)
    return {
        "task": summary.task,
        "criterion": say.criterion(summary.criterion),
        "system": summary.system,
        "mean": Numeral(number(summary.mean)),
        "interval": Numeral(display.interval(summary.interval)),
        "scale_bar": bar,
        "n": numeral(summary.n, count),
        "missing": numeral(summary.missing or None, count),
    }


def score_tables(result: Result, say: Words) -> list[Table]:
    by_criterion = grouped(result.systems, lambda each: each.criterion)
    rows = (_score_row(each, say) for group in by_criterion.values() for each in group)
    return tabulate(say, say("title.scores"), rows)


def _named(each: Comparison, result: Result, say: Words) -> Row:
    several = any(other.candidate != each.candidate for other in result.comparisons)
    return {"candidate": each.candidate if several else None, "criterion": say.criterion(each.criterion)}


def verdict_tables(result: Result, say: Words) -> list[Table]:
    rows = (
        {
            **_named(each, result, say),
            "wins": numeral(each.wins, count),
            "ties": numeral(each.ties, count),
            "losses": numeral(each.losses, count),
            "wilson": Numeral(display.interval(each.wilson, percent)),
            "consistency": numeral(each.position.consistency if each.position else None, number),
        }
        for each in result.comparisons
        if each.wins is not None
    )
    return tabulate(say, say("title.verdicts"), rows)


def length_tables(result: Result, say: Words) -> list[Table]:
    rows = (
        {
            **_named(each, result, say),
            "estimate": Numeral(style_of(each)(controlled.estimate)),
            "interval": Numeral(display.interval(controlled.interval, style_of(each))),
            "p": Numeral(p_value(controlled.p)),
        }
        for each in result.comparisons
        if (controlled := each.length_controlled)
    )
    return tabulate(say, say("title.length"), rows)


def correction_tables(result: Result, say: Words) -> list[Table]:
    rows = (
        {
            **_named(each, result, say),
            "judge_only": Numeral(style_of(each)(plain.estimate)),
            "corrected": Numeral(style_of(each)(each.estimate)),
            "bias": numeral(
                correction.judge_bias, display.points if each.kind == "verdict" else display.signed
            ),
            "labels": numeral(correction.labels, count),
            "labels_saved": numeral(correction.labels_saved, count),
            "labels_needed": numeral(correction.labels_needed, count),
        }
        for each in result.comparisons
        if (plain := each.judge_only) and (correction := each.correction)
    )
    return tabulate(say, say("title.correction"), rows, say("note.correction"))


def ranking_tables(result: Result, say: Words) -> list[Table]:
    rows = (
        {
            "criterion": "" if place else say.criterion(ranking.criterion),
            "system": system,
            "rank": Numeral(number(rank)),
            "n": None if place else numeral(ranking.n, count),
            "best_agreement": None if place else numeral(ranking.best_agreement, percent),
            "ranking_agreement": None if place else numeral(ranking.ranking_agreement, percent),
        }
        for ranking in result.rankings
        for place, (system, rank) in enumerate(sorted(ranking.mean_ranks.items(), key=lambda item: item[1]))
    )
    return tabulate(say, say("title.rankings"), rows)


def error_tables(result: Result, say: Words) -> list[Table]:
    """A row for every type and system, so that an error which only one system makes stands out."""
    counts = {(each.issue_type, each.system, each.severity): each.count for each in result.errors}
    systems = dict.fromkeys(each.system for each in (*result.systems, *result.errors))
    severities = dict.fromkeys([*_SEVERITIES, *(each.severity for each in result.errors)])
    found = [severity for severity in severities if any(each.severity == severity for each in result.errors)]
    rows = (
        {
            "issue_type": "" if place else say.name("issue_type", issue_type),
            "system": system,
            **{
                say.name("severity", severity): numeral(counts.get((issue_type, system, severity), 0), count)
                for severity in found
            },
        }
        for issue_type in dict.fromkeys(each.issue_type for each in result.errors)
        for place, system in enumerate(systems)
    )
    return tabulate(say, say("title.errors"), rows)


def case_values(kind: str, baseline: float | None, candidate: float | None, say: Words) -> str:
    """What one case came to, from the candidate's side."""
    if kind == "verdict" and candidate is not None:
        return say("worth.loss" if candidate < 0.5 else "worth.win" if candidate > 0.5 else "worth.tie")
    value = say("worth.missing") if candidate is None else count(candidate)
    return value if baseline is None else f"{count(baseline)} -> {value}"


def worst_case_tables(result: Result, say: Words) -> list[Table]:
    several = len({case.candidate for case in result.worst_cases}) > 1
    verdicts = {each.criterion for each in result.comparisons if each.kind == "verdict"}

    def values(case: WorstCase) -> str:
        kind = "verdict" if case.criterion in verdicts and case.baseline_value is None else "score"
        return case_values(kind, case.baseline_value, case.candidate_value, say)

    rows = (
        {
            "case": case.id,
            "system": case.candidate if several else None,
            "criterion": say.criterion(case.criterion),
            "values": Numeral(values(case)),
            "reason": case.reason and display.one_line(case.reason, 200),
        }
        for case in result.worst_cases
    )
    return tabulate(say, say("title.worst"), rows)


def further_tables(result: Result, say: Words) -> list[Table]:
    """All that supports the main table."""
    parts = (ranking_tables, error_tables, correction_tables, length_tables, task_tables, panel_tables)
    return [table for part in parts for table in part(result, say)]
