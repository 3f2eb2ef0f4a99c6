"""Past runs: their list, and each figure's course over them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from shinpan.analysis.changes import RunChange
from shinpan.messages import decimals_apart, times
from shinpan.reports.blocks import (
    TONES,
    Badge,
    Numeral,
    Report,
    Row,
    Table,
    estimate_cells,
    grouped,
    numeral,
    numerals,
    tabulate,
)
from shinpan.reports.tables import amount_style, difference_style
from shinpan.reports.words import Words, count, fine, money, number, percent
from shinpan.result import Interval, Result, Style, score_style, share_style
from shinpan.store import RunEntry
from shinpan.text import Language

_LEVELS = "▁▂▃▄▅▆▇█"
_MOST_RUNS = 6  # side by side


@dataclass(frozen=True)
class TrendPoint:
    """One figure of one run."""

    title: str  # of the plot that it belongs to
    series: str  # a system or a judge
    run: int
    value: float
    style: Style
    interval: Interval | None = None


def history_report(runs: Sequence[RunEntry], changes: Sequence[RunChange], language: Language) -> Report:
    say = words_for_runs(runs, language)
    listed = [replace(table, wide_only=("headline",)) for table in run_tables(runs, say)]
    latest = [table.first(18, say) for table in change_tables(changes, say)]
    return Report(say, [*listed, *trend_tables(runs, say), *latest, *error_count_tables(runs, say)])


def words_for_runs(runs: Sequence[RunEntry], language: Language) -> Words:
    return Words(language, {name: title for run in runs for name, title in run.result.titles.items()})


def run_tables(runs: Sequence[RunEntry], say: Words) -> list[Table]:
    """The latest first."""
    several = len({run.name for run in runs}) > 1
    rows = (
        {
            "run": Numeral(run.id),
            "when": Numeral(f"{run.created:%Y-%m-%d %H:%M}"),
            "suite": run.name if several else None,
            "decision": Badge(say.decision(run.result.decision), TONES[run.result.decision]),
            **numerals(count, n=run.result.cases.answered, calls=run.result.usage.calls),
            "cost": numeral(run.result.usage.cost, money),
            "headline": run.result.wording(say.language).headline,
        }
        for run in reversed(runs)
    )
    return tabulate(say, say("history.runs"), rows)


def criterion_points(run: int, result: Result, say: Words) -> Iterator[TrendPoint]:
    # The first release noted a criterion's direction only in its comparisons.
    lower = {each.criterion for each in result.comparisons if each.lower_is_better}
    for summary in result.systems:
        if (mean := summary.shown.estimate) is not None:
            name = say.criterion(
                summary.criterion, lower_is_better=summary.lower_is_better or summary.criterion in lower
            )
            title = say("history.mean", criterion=name)
            yield TrendPoint(title, summary.system, run, mean, number, summary.shown.interval)
    for each in result.comparisons:
        if each.kind == "verdict" and each.estimate is not None:
            title = say("history.win_rate", criterion=say.criterion(each.criterion))
            yield TrendPoint(title, each.candidate, run, each.estimate, percent, each.interval)


def measure_points(run: int, result: Result, say: Words) -> Iterator[TrendPoint]:
    for each in result.measures:
        if each.mean is not None:
            title = say("history.measure", measure=say.name("measure", each.measure))
            yield TrendPoint(title, each.system, run, each.mean, amount_style(each.measure), each.interval)


def judge_points(run: int, result: Result, say: Words) -> Iterator[TrendPoint]:
    for position in result.position:
        for figure in ("consistency", "fairness"):
            if position.task is None and (value := getattr(position, figure)) is not None:
                judge = position.judge or say("column.judge")
                yield TrendPoint(say(f"history.{figure}"), judge, run, value, fine)
    for each in result.comparisons:
        if each.correction and each.correction.judge_bias is not None:
            title = say("history.bias", criterion=say.criterion(each.criterion))
            yield TrendPoint(title, each.candidate, run, each.correction.judge_bias, difference_style(each))
    for agreement in result.agreement:
        if agreement.other == "people" and agreement.accuracy is not None:
            title = say("history.agreement", criterion=say.criterion(agreement.criterion))
            yield TrendPoint(title, agreement.judge, run, agreement.accuracy, percent)


def trends(runs: Sequence[RunEntry], say: Words) -> dict[str, list[TrendPoint]]:
    """By title: the criteria, the measures, then the judge's bias. Invalid runs are left out."""
    usable = [run for run in runs if run.result.decision != "invalid"]
    parts = (criterion_points, measure_points, judge_points)
    points = (point for part in parts for run in usable for point in part(run.id, run.result, say))
    return grouped(points, lambda point: point.title)


def _sparkline(values: Sequence[float]) -> str:
    low, span = min(values), max(values) - min(values)
    return "".join(_LEVELS[round((value - low) / span * 7) if span else 3] for value in values)


def _trend_rows(runs: Sequence[RunEntry], say: Words) -> Iterator[Row]:
    for title, everyone in trends(runs, say).items():
        for place, (series, points) in enumerate(grouped(everyone, lambda point: point.series).items()):
            yield {
                "figure": "" if place else title,
                "of": series,
                "first": Numeral(points[0].style(points[0].value)),
                "course": _sparkline([point.value for point in points]),
                "latest": Numeral(points[-1].style(points[-1].value)),
            }


def trend_tables(runs: Sequence[RunEntry], say: Words) -> list[Table]:
    """A table for each suite that has run more than once."""
    tables = []
    for name, own in grouped(runs, lambda run: run.name).items():
        if len(own) > 1:
            tables += tabulate(say, say("history.over_time", name=name), _trend_rows(own, say))
    return tables


def change_tables(changes: Sequence[RunChange], say: Words) -> list[Table]:
    """The latest first."""
    ordered = sorted(changes, key=lambda change: -change.run)
    return tabulate(say, say("title.changes"), (_change_row(change, say) for change in ordered))


def _change_row(change: RunChange, say: Words) -> Row:
    title = {"score": "mean", "verdict": "win_rate", "measure": "ratio"}[change.kind]
    shown = (change.estimate, *(change.interval or ()))
    styles: dict[str, Style] = {
        "score": score_style((1, 5), shown, [0], signed=True),
        "verdict": share_style(shown, [0], signed=True),
        "measure": partial(times, decimals=decimals_apart(2, shown, [1])),
    }
    name = {
        "criterion": say.criterion(change.name, lower_is_better=change.lower_is_better),
        "measure": say.name("measure", change.name),
    }
    return {
        "run": Numeral(f"{change.earlier_run} -> {change.run}"),
        "figure": say(f"history.{title}", **name),
        "of": change.system,
        **estimate_cells("change", change.estimate, change.interval, styles[change.kind]),
        "pairing": say(f"history.{change.pairing}"),
        "outcome": change.outcome
        and Badge(say(f"outcome.{change.outcome}"), TONES.get(change.outcome, "plain")),
    }


def error_count_tables(runs: Sequence[RunEntry], say: Words) -> list[Table]:
    """For each suite whose judge lists errors, their counts in its latest runs."""
    tables = []
    usable = (run for run in runs if run.result.decision != "invalid")
    for name, own in grouped(usable, lambda run: run.name).items():
        latest = own[-_MOST_RUNS:]
        counts: defaultdict[tuple[str, str], dict[int, float]] = defaultdict(lambda: defaultdict(float))
        for run in latest:
            for each in run.result.errors:
                counts[each.issue_type, each.system][run.id] += each.count
        rows = (
            {"issue_type": say.name("issue_type", kind), "system": system}
            | {f"#{run.id}": numeral(by_run[run.id], count) if _has(run, system) else None for run in latest}
            for (kind, system), by_run in sorted(counts.items())
        )
        note = say(
            "history.errors_note", cases=" / ".join(count(run.result.cases.answered) for run in latest)
        )
        tables += tabulate(say, f"{name}: {say('history.errors')}", rows, note)
    return tables


def _has(run: RunEntry, system: str) -> bool:
    return any(each.system == system for each in run.result.systems)
