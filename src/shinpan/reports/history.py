"""Past runs: their list, and each figure's course over them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from msgspec.structs import replace

from shinpan.messages import decimals_apart, times
from shinpan.reports import blocks
from shinpan.reports.blocks import (
    TONES,
    Badge,
    Block,
    Group,
    Numeral,
    Only,
    Report,
    Row,
    Table,
    estimate_cells,
    grouped,
    numeral,
    numerals,
    tabulate,
)
from shinpan.reports.tables import amount_style, criterion_label, difference_style
from shinpan.reports.trends import TrendPoint, trend_figures
from shinpan.reports.words import Words, count, fine, money, number, percent
from shinpan.result import Result, RunChange, Style, score_style, share_style
from shinpan.run_record import History, RunEntry
from shinpan.text import Language

_LEVELS = "▁▂▃▄▅▆▇█"
_MOST_RUNS = 6  # side by side
_TERMINAL_CHANGES = 18


def history_report(history: History, language: Language) -> Report:
    """Return the runs and each figure's course over them. A page has a section for each suite."""
    runs, changes = history.runs, history.changes
    say = Words(language, {name: title for run in runs for name, title in run.result.titles.items()})
    valid = grouped((run for run in runs if run.result.decision != "invalid"), lambda run: run.name)
    errors = {name: _error_count_tables(name, own[-_MOST_RUNS:], say) for name, own in valid.items()}
    courses, sections = [], []
    for name, own in grouped(runs, lambda run: run.name).items():
        title, ids = say("history.over_time", name=name), {run.id for run in own}
        trends = _trends(valid.get(name, ()), say)
        courses += tabulate(say, title, _trend_rows(trends)) if len(own) > 1 else []
        figures = Group("large_figures", "", list(trend_figures(trends, own)))
        content: list[Block] = [
            blocks.Headline(title),
            *([Group("card", "", [figures, blocks.Note(say("history.note"))])] if trends else []),
            *_change_tables([change for change in changes if change.run in ids], say),
            *errors.get(name, ()),
            *_run_tables(own, say),
        ]
        sections.append(Group("section", "", content))
    terminal = [
        *(replace(table, wide_only=("headline",)) for table in _run_tables(runs, say)),
        *courses,
        *(table.first(_TERMINAL_CHANGES, say) for table in _change_tables(changes, say)),
        *(table for tables in errors.values() for table in tables),
    ]
    return Report(say, [Only(["terminal"], terminal), Only(["page"], sections)], say("history.title"))


def _run_tables(runs: Sequence[RunEntry], say: Words) -> list[Table]:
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


def _criterion_points(run: int, result: Result, say: Words) -> Iterator[TrendPoint]:
    for summary in result.systems:
        if (mean := summary.shown.estimate) is not None:
            title = say("history.mean", criterion=criterion_label(summary, say))
            yield TrendPoint(title, summary.system, run, mean, number, summary.shown.interval)
    for each in result.comparisons:
        if each.kind == "verdict" and each.estimate is not None:
            title = say("history.win_rate", criterion=say.criterion(each.criterion))
            yield TrendPoint(title, each.candidate, run, each.estimate, percent, each.interval)


def _measure_points(run: int, result: Result, say: Words) -> Iterator[TrendPoint]:
    for each in result.measures:
        if each.mean is not None:
            title = say("history.measure", measure=say.name("measure", each.measure))
            yield TrendPoint(title, each.system, run, each.mean, amount_style(each.measure), each.interval)


def _judge_points(run: int, result: Result, say: Words) -> Iterator[TrendPoint]:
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


def _trends(runs: Sequence[RunEntry], say: Words) -> dict[str, list[TrendPoint]]:
    """Group the points by title: first the criteria, then the measures, then the judge's bias."""
    parts = (_criterion_points, _measure_points, _judge_points)
    points = (point for part in parts for run in runs for point in part(run.id, run.result, say))
    return grouped(points, lambda point: point.title)


def _sparkline(values: Sequence[float]) -> str:
    low, span = min(values), max(values) - min(values)
    return "".join(_LEVELS[round((value - low) / span * 7) if span else 3] for value in values)


def _trend_rows(trends: Mapping[str, Sequence[TrendPoint]]) -> Iterator[Row]:
    for title, everyone in trends.items():
        for place, (series, points) in enumerate(grouped(everyone, lambda point: point.series).items()):
            yield {
                "figure": "" if place else title,
                "of": series,
                "first": Numeral(points[0].style(points[0].value)),
                "course": _sparkline([point.value for point in points]),
                "latest": Numeral(points[-1].style(points[-1].value)),
            }


def _change_tables(changes: Sequence[RunChange], say: Words) -> list[Table]:
    ordered = sorted(changes, key=lambda change: -change.earlier_run)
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
        "outcome": change.outcome and blocks.outcome_badge(change.outcome, say),
    }


def _error_count_tables(suite: str, runs: Sequence[RunEntry], say: Words) -> list[Table]:
    """Set the runs' counts of each type of error side by side, where the judge lists errors."""
    counts: defaultdict[tuple[str, str], dict[int, float]] = defaultdict(lambda: defaultdict(float))
    for run in runs:
        for each in run.result.errors:
            counts[each.issue_type, each.system][run.id] += each.count
    scored = {(run.id, each.system) for run in runs for each in run.result.systems}
    rows = (
        {"issue_type": say.name("issue_type", kind), "system": system}
        | {
            f"#{run.id}": numeral(by_run[run.id], count) if (run.id, system) in scored else None
            for run in runs
        }
        for (kind, system), by_run in sorted(counts.items())
    )
    note = say("history.errors_note", cases=" / ".join(count(run.result.cases.answered) for run in runs))
    return tabulate(say, f"{suite}: {say('history.errors')}", rows, note)
