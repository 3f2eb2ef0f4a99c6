"""The list of a suite's runs: a row for each run's own system, for a terminal and for a page."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from urllib.parse import quote

from msgspec import Struct

from shinpan.reports.blocks import TONES, Badge, Diff, Numeral, Row, Table, numeral, numerals, tabulate
from shinpan.reports.edits import edit_blocks
from shinpan.reports.tables import standing
from shinpan.reports.trends import Point, quality_points
from shinpan.reports.words import Words, count, money, one_line
from shinpan.result import Edit, Result, RunChange, RunSystem
from shinpan.run_record import RunEntry, own_systems

_HINT_LENGTH = 48  # characters of one edit
_MOST_HINTS = 3
_PROVEN = ("better", "worse")

Column = tuple[str, str]  # a figure's kind and criterion
Hint = tuple[str, str]  # "-" for words that went, "+" for words that came, or nothing; and the text


class Side(Struct, frozen=True):
    """A system of a run, which can be compared or pinned."""

    run: int
    system: str
    is_alone: bool  # the run's number is enough to name it

    def __str__(self) -> str:
        return f"#{self.written}"

    @property
    def written(self) -> str:
        return str(self.run) if self.is_alone else f"{self.run}:{self.system}"

    def comparison_with(self, baseline: "Side") -> str:
        return "/compare/" + "/".join(quote(each.written, safe=":") for each in (baseline, self))


class SystemRow(Struct, frozen=True):
    side: Side | None  # none where the run ended before it had any figure
    figures: Mapping[Column, Point]
    marks: Mapping[Column, Badge]  # where a figure is proven better or worse
    decision: Badge | None
    previous: Side | None


class ListedRun(Struct, frozen=True):
    entry: RunEntry
    rows: Sequence[SystemRow]
    hints: Sequence[Hint]


class RunList(Struct, frozen=True):
    runs: Sequence[ListedRun]  # the latest first
    columns: Mapping[Column, str]
    pinned: Side | None
    names_systems: bool  # the runs are not all of one system
    is_corrected: bool  # some figure is, by labels


def run_list(
    runs: Sequence[RunEntry], pinned: RunSystem | None, puzzling: Collection[RunChange], say: Words
) -> RunList:
    """List one suite's runs. A change that is `puzzling` needs its explanation, so it marks no figure."""
    listed: list[ListedRun] = []
    usable: Sequence[Side] = ()
    pinned_side, last = None, None
    for run in runs:
        own = own_systems(run.result)
        sides = [Side(run.id, system, len(own) == 1) for system in own]
        if pinned and pinned.run == run.id:
            pinned_side = Side(run.id, pinned.system, own == [pinned.system])
        extra = (
            [pinned_side] if pinned_side and pinned_side.run == run.id and pinned_side not in sides else []
        )
        points = list(quality_points(run, say))
        rows = [_row(run.result, side, points, usable, puzzling, say) for side in (*sides, *extra)]
        empty = SystemRow(None, {}, {}, _decision(run.result, None, say), None)
        listed.append(ListedRun(run, rows or [empty], list(_hints(run.result, last, say))))
        usable, last = sides if sides and run.result.decision != "invalid" else usable, run
    listed.reverse()
    rows = [row for run in listed for row in run.rows]
    lower = {each.criterion for run in runs for each in run.result.systems if each.lower_is_better}
    columns = {
        (kind, name): say.criterion(name, lower_is_better=name in lower) if kind == "score" else point.title
        for row in rows
        for (kind, name), point in row.figures.items()
    }
    is_corrected = any(point.is_corrected for row in rows for point in row.figures.values())
    names_systems = len({row.side.system for row in rows if row.side}) > 1
    return RunList(listed, columns, pinned_side, names_systems, is_corrected)


def _row(
    result: Result,
    side: Side,
    points: Sequence[Point],
    earlier: Sequence[Side],
    puzzling: Collection[RunChange],
    say: Words,
) -> SystemRow:
    figures = {(each.kind, each.name): each for each in points if each.series == side.system}
    same = (each for each in earlier if each.system == side.system or len(earlier) == 1)
    marks = dict(_marks(result, side.system, puzzling, say))
    return SystemRow(side, figures, marks, _decision(result, side.system, say), next(same, None))


def _decision(result: Result, system: str | None, say: Words) -> Badge | None:
    """Return the run's decision, or where it has several systems, this one's own or its standing."""
    if system is not None and system == result.baseline:
        return None
    is_own = len(result.candidates) > 1 and result.decision != "invalid"
    decision = result.candidates.get(system or "", result.decision) if is_own else result.decision
    ranked = next((each for each in result.ranking if each.system == system), None)
    return (
        standing(ranked, result, say)
        if ranked and not decision
        else Badge(say.decision(decision), TONES[decision])
    )


def _marks(
    result: Result, system: str, puzzling: Collection[RunChange], say: Words
) -> Iterator[tuple[Column, Badge]]:
    since, runs = result.since_last_run, result.compared_runs

    def mark(outcome: str, other: str, basis: str | None = None) -> Badge:
        said = say(f"run_list.{outcome}", other=one_line(other, 16))
        return Badge(say(f"run_list.{basis}", mark=said) if basis else said, TONES[outcome])

    if result.decision == "invalid":
        return
    for each in result.comparisons:
        if each.candidate == system and result.baseline and each.outcome in _PROVEN:
            # On these two bases a lower mean can be the better one.
            is_by_task, is_shared = each.unpaired and each.unpaired.mix, runs and runs.left_out
            basis = "by_task" if is_by_task else "on_shared" if is_shared else None
            other = f"#{runs.baseline.run}" if runs else each.baseline
            yield (each.kind, each.criterion), mark(each.outcome, other, basis)
    for change in since.changes if since else ():
        if change.outcome and change.outcome in _PROVEN and change not in puzzling:
            yield (change.kind, change.name), mark(change.outcome, f"#{change.earlier_run}")


def _hints(result: Result, last: RunEntry | None, say: Words) -> Iterator[Hint]:
    """Yield a few words on what was edited, and since which run if that is not the one before."""
    base, edits = _edits(result, last)
    if edits is None:
        return
    if last is None or base != last.id:
        yield "", say("run_list.since", number=base)
    hints = [hint for edit in edits for hint in _edit_hints(edit, say)]
    if len(hints) > _MOST_HINTS:  # people know an edit by what they wrote
        hints.sort(key=lambda hint: hint[0] == "-")
    yield from hints[:_MOST_HINTS] or [("", say("run_list.no_edit"))]
    if more := len(hints[_MOST_HINTS:]):
        yield "", say("run_list.more", count=more)


def _edits(result: Result, last: RunEntry | None) -> tuple[int | None, Sequence[Edit] | None]:
    """Return an earlier run, and the edits since. Two runs against one pin are set against each other."""
    if since := result.since_last_run:
        return since.run, since.edits
    if not (runs := result.compared_runs) or runs.edits is None:
        return None, None
    theirs, pin = last and last.result.compared_runs, (runs.baseline.run, runs.baseline.system)
    if not (last and theirs) or theirs.edits is None or (theirs.baseline.run, theirs.baseline.system) != pin:
        return runs.baseline.run, runs.edits
    pinned = {(each.kind, each.name): each.before for each in (*runs.edits, *theirs.edits)}
    old, new = (pinned | {(e.kind, e.name): e.after for e in own} for own in (theirs.edits, runs.edits))
    differing = (key for key in pinned if old[key] != new[key])
    return last.id, [Edit(kind=key[0], name=key[1], before=old[key], after=new[key]) for key in differing]


def _edit_hints(edit: Edit, say: Words) -> list[Hint]:
    if edit.kind == "prompt":
        diffs = (each for each in edit_blocks([edit], say) if isinstance(each, Diff))
        lines = [line for diff in diffs for line in diff.lines if line.changed.strip()]
        added = {word for line in lines if line.sign == "+" for word in line.changed.split()}
        if lines := [line for line in lines if line.sign == "+" or line.changed not in added]:
            return [(line.sign, one_line(line.changed, _HINT_LENGTH)) for line in lines]
    if edit.kind in ("setting", "commit"):
        before, after = (one_line(each or say("edit.unset"), 30) for each in (edit.before, edit.after))
        return [("", f"{say('run_list.commit') if edit.kind == 'commit' else edit.name}: {before} → {after}")]
    return [("", say("run_list.changed", name=say.name("prompt", edit.name.removeprefix("./"))))]


def pin_note(pinned: RunSystem, side: Side | None, say: Words) -> str:
    run = f"{side or f'#{pinned.run}'} {pinned.name or ''}".strip()
    return say("run_list.pinned_note", run=run)


def run_table(found: RunList, title: str, notes: Sequence[str], say: Words) -> Table:
    """Return the list for a terminal, which gives up the least needed columns until it fits."""
    keys = {column: f"figure {place}" for place, column in enumerate(found.columns)}

    def cells(run: ListedRun, row: SystemRow) -> Row:
        entry, result, is_first = run.entry, run.entry.result, row is run.rows[0]
        pinned = f"({say('run_list.pinned')})" if row.side and row.side == found.pinned else ""
        own: Row = {
            "run": str(entry.id),  # as text, so that each part of a table that is split repeats it
            "name": " ".join(filter(None, (entry.run_name if is_first else None, pinned))) or None,
            "system": row.side.system if row.side and found.names_systems else None,
            "decision": row.decision,
            **dict.fromkeys(keys.values()),
            **{keys[key]: Numeral("*" * p.is_corrected + p.text) for key, p in row.figures.items()},
        }
        of_the_run: Row = {
            "cost": numeral(result.usage.cost, money),
            **numerals(count, n=result.cases.answered, calls=result.usage.calls),
            "when": Numeral(f"{entry.created:%Y-%m-%d %H:%M}"),
            "edited": " ".join(sign + text for sign, text in run.hints) or None,
            "headline": result.wording(say.language).headline,
        }
        return {**own, **of_the_run} if is_first else own

    (table,) = tabulate(say, title, (cells(run, row) for run in found.runs for row in run.rows))
    named = {keys[column]: heading for column, heading in found.columns.items()}
    named |= {key: say(f"run_list.{key}") for key in ("name", "edited")}
    return Table(
        title,
        {key: named.get(key, heading) for key, heading in table.headings.items()},
        table.rows,
        (*[say("run_list.corrected")] * found.is_corrected, *notes),
        expendable=(("headline",), ("calls",), ("edited",), ("n",), ("when",)),
    )
