"""Past runs: their list, each figure's course over them, and the changes from one to the next.

The terminal, history.html and the app's screen are all made here.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from shinpan.messages import decimals_apart, listed, times
from shinpan.reports import blocks
from shinpan.reports.blocks import (
    Block,
    Group,
    Note,
    Numeral,
    Only,
    Report,
    Row,
    Table,
    Widget,
    estimate_cells,
    grouped,
    numeral,
    tabulate,
)
from shinpan.reports.run_list import pin_note, run_list, run_table
from shinpan.reports.trends import (
    Point,
    Trends,
    breaks_in,
    pinned_name,
    trend_figures,
    trend_rows,
    trends_of,
)
from shinpan.reports.words import Words, count, money
from shinpan.result import RunChange, RunSystem, Style, score_style, share_style
from shinpan.run_record import History, RunEntry, own_systems
from shinpan.text import Language

_MOST_RUNS = 6  # side by side
_TERMINAL_CHANGES, _PAGE_CHANGES = 18, 200
_SCREEN_CHANGES = 5  # the runs whose changes the app shows. Any other is one click away, as a comparison
_PUZZLING = 0.25  # of a change, by which the difference of the runs' own figures may miss it unexplained
_LEAST_GAP = 0.005  # a smaller one is lost in rounding


class Served(Struct, frozen=True):
    """What the app's screen has beyond history.html."""

    suite: str
    command: str  # that makes a run
    stamp: str  # changes whenever the screen would


def history_report(history: History, language: Language, served: Served | None = None) -> Report:
    """Return each suite's runs. A page that is `served` has the controls, and keeps itself up to date."""
    say = Words(language, {name: title for run in history.runs for name, title in run.result.titles.items()})
    suites = grouped(history.runs, lambda run: run.name)
    content = [
        block
        for runs in suites.values()
        for block in _suite_blocks(runs, history.changes, history.pinned, served is not None, say)
    ]
    scripts = ["elements.js", "run_list.js", *(["morph.js", "runs_screen.js"] if served else [])]
    start = Widget(
        "runs_screen.html", {"served": served, "is_empty": not suites}, scripts, styles=["runs.css"]
    )
    name = served.suite if served else ", ".join(suites) if len(suites) == 1 else ""
    title = say("history.runs", name=name) if name else say("history.title")
    return Report(say, [Only(["page"], [start]), *content], name, title)


def _suite_blocks(
    runs: Sequence[RunEntry],
    changes: Sequence[RunChange],
    pinned: RunSystem | None,
    is_served: bool,
    say: Words,
) -> list[Block]:
    name, by_number = runs[0].name, {run.id: run for run in runs}
    valid = [run for run in runs if run.result.decision != "invalid"]
    trends = trends_of(valid, say)
    changes = [each for each in changes if each.run in by_number]
    timed = [say.name("measure", each.name) for each in changes if each.timed_apart]
    timed_notes = [say("history.timed_apart", measures=listed(timed))] if timed else []
    puzzles = dict(_puzzles(changes, trends, by_number))
    found = run_list(runs, pinned, puzzles, say)
    pin_notes = [pin_note(pinned, found.pinned, say)] if pinned else []

    latest = {run.id for run in valid[-_SCREEN_CHANGES if is_served else 0 :]}
    measures = {points[0].name for points in trends.values() if points[0].kind == "measure"}
    shown = [
        each
        for each in sorted(changes, key=lambda change: -change.earlier_run)
        if each.run in latest and not each.timed_apart and (each.kind != "measure" or each.name in measures)
    ]
    errors = _error_count_tables(valid[-_MOST_RUNS:], say)
    title, over_time = say("history.runs", name=name), say("history.over_time", name=name)
    terminal = [
        run_table(found, title, pin_notes, say),
        *(tabulate(say, over_time, trend_rows(trends), *timed_notes) if len(runs) > 1 else ()),
        *_change_tables(shown, puzzles, _TERMINAL_CHANGES, say),
        *errors,
    ]
    has_breaks = any(breaks_in(points, valid) for points in trends.values())
    notes = say.sentences([say("history.note"), *[say("history.breaks")] * has_breaks, *timed_notes])
    figures = Group("large_figures", "", list(trend_figures(trends, valid, linked=is_served)))
    table = {"title": title, "list": found, "pin_notes": pin_notes, "is_served": is_served}
    page: list[Block] = [
        Widget("run_list.html", table | {"money": money, "count": count}),
        *([Group("card", over_time, [figures, Note(notes)])] if trends else []),
        *_change_tables(shown, puzzles, _PAGE_CHANGES, say),
        *errors,
    ]
    return [Only(["terminal"], terminal), Only(["page"], [Group("section", "", page)])]


def _puzzles(
    changes: Sequence[RunChange], trends: Trends, runs: Mapping[int, RunEntry]
) -> Iterator[tuple[RunChange, tuple[Point, Point]]]:
    """Yield each change that is not what the two runs' own figures lead a reader to expect, with those."""
    points = {(p.run, p.kind, p.name, p.series): p for own in trends.values() for p in own}
    for each in changes:
        if each.run is None or each.earlier_run not in runs:
            continue
        systems = [each.system, *own_systems(runs[each.earlier_run].result)]  # a lone one may be renamed
        earlier = (points.get((each.earlier_run, each.kind, each.name, system)) for system in systems)
        old, new = (
            next(filter(None, earlier), None),
            points.get((each.run, each.kind, each.name, each.system)),
        )
        if old and new and _is_puzzling(each, old, new):
            yield each, (old, new)


def _is_puzzling(change: RunChange, old: Point, new: Point) -> bool:
    if change.estimate is None or change.timed_apart or (change.kind == "measure" and not old.value):
        return False
    expected, none = (new.value / old.value, 1) if change.kind == "measure" else (new.value - old.value, 0)
    gap = abs(expected - change.estimate)
    return gap > max(_PUZZLING * abs(change.estimate - none), _LEAST_GAP)


def _explanation(change: RunChange, old: Point, new: Point, say: Words) -> str:
    style, is_corrected = _change_style(change), old.is_corrected or new.is_corrected
    is_by_task = change.pairing == "unpaired" and (change.mix is not None or not is_corrected)
    sentences = {
        "lead": True,
        "tasks": is_by_task,
        "mix": change.mix is not None and not is_corrected,
        "shared": change.pairing == "paired" and change.n < max(old.n, new.n),
        "labels": is_corrected,
    }
    values = {
        "earlier": change.earlier_run,
        "run": change.run,
        "system": change.system,
        "name": say.name("measure", change.name) if change.kind == "measure" else say.criterion(change.name),
        "before": old.text,
        "after": new.text,
        "change": "×" * (change.kind == "measure") + style(change.estimate),
        "mix": style(change.mix),
        "n": change.n,
    }
    return say.sentences(say(f"why.{key}", **values) for key, applies in sentences.items() if applies)


def _change_tables(
    changes: Sequence[RunChange], puzzles: Mapping[RunChange, tuple[Point, Point]], most: int, say: Words
) -> list[Table]:
    notes = [_explanation(each, *puzzles[each], say) for each in changes[:most] if each in puzzles]
    several = len({each.system for each in changes}) > 1
    rows = ({**_change_row(each, say), "of": each.system if several else None} for each in changes)
    tables = tabulate(say, say("title.changes"), rows, *notes)
    is_alike = all(each.pairing == "paired" for each in changes)
    return [replace(each.first(most, say), expendable=(("pairing",),) * is_alike) for each in tables]


def _change_style(change: RunChange) -> Style:
    shown = (change.estimate, *(change.interval or ()))
    styles: dict[str, Style] = {
        "score": score_style((1, 5), shown, [0], signed=True),
        "verdict": share_style(shown, [0], signed=True),
        "measure": partial(times, decimals=decimals_apart(2, shown, [1])),
    }
    return styles[change.kind]


def _change_row(change: RunChange, say: Words) -> Row:
    title = {"score": "mean", "verdict": "win_rate", "measure": "ratio"}[change.kind]
    name = {
        "criterion": say.criterion(change.name, lower_is_better=change.lower_is_better),
        "measure": say.name("measure", change.name),
    }
    return {
        "run": Numeral(f"{change.earlier_run} -> {change.run}"),
        "figure": say(f"history.{title}", **name),
        "of": change.system,
        **estimate_cells("change", change.estimate, change.interval, _change_style(change)),
        "pairing": say(f"history.{change.pairing}"),
        "outcome": change.outcome and blocks.outcome_badge(change.outcome, say),
    }


def _error_count_tables(runs: Sequence[RunEntry], say: Words) -> list[Table]:
    """Set the runs' counts of each type of error side by side, where the judge lists errors."""
    counts: defaultdict[tuple[str, str], dict[int, float]] = defaultdict(lambda: defaultdict(float))
    for run in runs:
        for each in (each for each in run.result.errors if each.system != pinned_name(run.result)):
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
    return tabulate(say, say("history.errors"), rows, note)
