"""What a report says of versions: the prompts, how two differ, and what changed since the last run."""

import difflib
from collections.abc import Iterator, Sequence
from itertools import zip_longest

from msgspec.structs import replace
from rapidfuzz.distance import Postfix, Prefix

from shinpan.analysis.since_last_run import edits_between, settings_as_text
from shinpan.data.transcripts import first_words
from shinpan.messages import listed
from shinpan.reports.blocks import (
    Block,
    Bullets,
    Diff,
    DiffLine,
    Entries,
    Group,
    Only,
    Row,
    estimate_cells,
    numerals,
    outcome_badge,
    tabulate,
)
from shinpan.reports.words import Words, count, number, one_line, run_title
from shinpan.result import ChangedCase, Edit, Result, RunChange, SinceLastRun, score_style
from shinpan.run_record import RunRecord, SystemVersion, own_systems

_CONTEXT_LINES = 2
_MOST_DIFFERING_LINES = 2000  # past this, the two texts are shown one after the other
_OUTPUT_LENGTH = 400  # in a table's cell


def edit_blocks(edits: Sequence[Edit], say: Words, most_lines: int | None = None) -> Iterator[Block]:
    """Yield each prompt's difference, and a list of the other edits. `most_lines` is for all the prompts."""
    others = [_edit_sentence(each, say) for each in edits if each.kind != "prompt"]
    for edit in (each for each in edits if each.kind == "prompt"):
        lines = list(_diff_lines(edit.before or "", edit.after or "", 0 if most_lines else _CONTEXT_LINES))
        lines = [line for line in lines if line.sign != "…"] if most_lines else lines
        if not lines or most_lines == 0:
            others.append(say("edit.file", name=edit.name.removeprefix("./")))
            continue
        title, more = say.name("prompt", edit.name.removeprefix("./")), len(lines[most_lines or len(lines) :])
        yield Diff(say("edit.more_lines", title=title, count=more) if more else title, lines[:most_lines])
        most_lines = most_lines and max(most_lines - len(lines), 0)
    yield Bullets("", [say.sentences(others)] if others and most_lines is not None else others)


def _edit_sentence(edit: Edit, say: Words) -> str:
    if edit.kind == "file":
        return say("edit.file", name=edit.name.removeprefix("./"))
    before, after = (
        f"`{one_line(each, 120)}`" if each else say("edit.unset") for each in (edit.before, edit.after)
    )
    return say(f"edit.{edit.kind}", name=edit.name, before=before, after=after)


def _diff_lines(before: str, after: str, context: int) -> Iterator[DiffLine]:
    old, new = before.splitlines(), after.splitlines()
    is_long = max(len(old), len(new)) > _MOST_DIFFERING_LINES
    first = Prefix.similarity(old, new) if is_long else 0
    last = Postfix.similarity(old[first:], new[first:]) if is_long else 0
    old, new = old[first : len(old) - last], new[first : len(new) - last]
    if max(len(old), len(new)) > _MOST_DIFFERING_LINES:
        yield from (DiffLine(sign, line) for sign, lines in (("-", old), ("+", new)) for line in lines)
        return
    for place, group in enumerate(difflib.SequenceMatcher(None, old, new).get_grouped_opcodes(context)):
        yield from [DiffLine("…", "")] if place else ()
        for tag, start, end, new_start, new_end in group:
            removed, added = old[start:end], new[new_start:new_end]
            if tag == "equal":
                yield from (DiffLine(" ", line) for line in removed)
                continue
            pairs = list(zip_longest(removed, added))
            yield from (_marked("-", line, other) for line, other in pairs if line is not None)
            yield from (_marked("+", line, other) for other, line in pairs if line is not None)


def _marked(sign: str, line: str, other: str | None) -> DiffLine:
    """Set apart the part of a line that its other version lacks, since a whole prompt may be one line."""
    start = Prefix.similarity(line, other or "")
    end = len(line) - Postfix.similarity(line[start:], (other or "")[start:])
    while start and line[start - 1].isascii() and line[start - 1].isalnum():
        start -= 1
    while end < len(line) and line[end].isascii() and line[end].isalnum():
        end += 1
    return DiffLine(sign, line[:start], line[start:end], line[end:])


def baseline_edits(record: RunRecord, say: Words) -> list[Block]:
    """Return how each candidate differs from the baseline, where the run kept both of their versions."""
    baseline, found = record.result.baseline or "", list[Block]()
    for name in own_systems(record.result):
        if edits := edits_between(record.versions.get(baseline), record.versions.get(name)):
            title = say("edit.between", baseline=baseline, system=name)
            found.append(Group("part", title, list(edit_blocks(edits, say))))
    return found


def version_cards(record: RunRecord, say: Words) -> list[Block]:
    """Return, folded, all that made each system's outputs."""
    folds = [Group("folded", name, list(_version(each, say))) for name, each in record.versions.items()]
    return [Group("card", say("edit.versions"), folds, id="versions")] if folds else []


def _version(version: SystemVersion, say: Words) -> Iterator[Block]:
    facts = [f"{name}: `{one_line(value)}`" for name, value in settings_as_text(version).items()]
    if version.commit:
        facts.append(
            say("edit.uncommitted" if version.uncommitted else "edit.at", commit=version.commit[:12])
        )
    yield Bullets("", facts)
    for name, text in version.prompts.items():
        lines = [DiffLine(" ", line) for line in text.splitlines()]
        yield Diff(say.name("prompt", name.removeprefix("./")), lines)


def saved_run_facts(result: Result, say: Words) -> list[str]:
    """Say which saved runs a result sets side by side."""
    if (runs := result.compared_runs) is None:
        return []
    sides = [run_title(each.run, each.name) for each in (runs.baseline, runs.candidate) if each]
    said = say("fact.compared" if runs.candidate else "fact.pinned", baseline=sides[0], candidate=sides[-1])
    is_stuck = result.decision == "invalid" and not runs.candidate  # the pinned model may be gone
    left_out = [say("fact.left_out", count=runs.left_out)] if runs.left_out else []
    return [said, *left_out, *([say("edit.unpin")] if is_stuck else [])]


def since_sentence(since: SinceLastRun, cases: int, say: Words) -> str:
    """Say, for the headline of a run of so many `cases`, whether the change since the last run is real."""
    is_paired = any(each.pairing == "paired" for each in since.changes)
    provisos = [
        say("since.lost_parts", parts=_listed(since.lost_parts)) if since.lost_parts else "",
        say("since.shared", shared=since.shared) if is_paired and since.shared < cases else "",
        say("since.references", count=since.other_references) if since.other_references else "",
    ]
    return say.sentences([_since_outcome(since, say), *filter(None, provisos)])


def _since_outcome(since: SinceLastRun, say: Words) -> str:
    run, scores = run_title(since.run, since.name), [each for each in since.changes if each.kind != "measure"]

    def names(outcome: str) -> list[str]:
        return [say.criterion(each.name) for each in scores if each.outcome == outcome]

    worse, better = names("worse"), names("better")
    if worse or better:
        key = "since.mixed" if worse and better else "since.worse" if worse else "since.better"
        return say(key, run=run, worse=_listed(worse), better=_listed(better))
    if not any(each.pairing != "not_comparable" for each in scores):
        return say("since.not_comparable", run=run)
    is_same = not since.other_outputs and all(each.pairing == "paired" for each in scores)
    if since.lost_parts and not is_same:
        return say("since.no_clear_change_in_mean", run=run)
    return say("since.same_outputs" if is_same else "since.no_clear_change", run=run)


def _listed(names: Sequence[str]) -> object:
    return listed(names, as_code=True) if names else ""


def since_blocks(
    since: SinceLastRun, say: Words, *, lines: int | None = None, rows: int | None = None, cases: int = 10
) -> list[Block]:
    """Return the edits, each figure's change and the cases that changed most, up to these numbers."""
    title = say("since.title", run=run_title(since.run, since.name))
    # Two runs meet different loads, so their measures are left to `history`.
    changes = [_change_row(each, say) for each in since.changes if each.kind != "measure"]
    notes = [say("why.tasks", earlier=since.run)] if any(each.mix for each in since.changes) else []
    tables = [
        replace(each.first(rows or len(changes), say, "evidence.more_rows"), shows_title=False)
        for each in tabulate(say, "", changes, *notes)
    ]
    moved = say("since.cases", worse=count(since.worse), better=count(since.better))
    shown = _in_turns(since.cases)[:cases]
    of_cases = tabulate(say, moved, (_case_row(each, say) for each in shown))
    content: list[Block] = [
        *edit_blocks(since.edits or (), say, lines),
        *tables,
        Only(
            ["terminal"], [Entries(moved, [_entry(each, say) for each in shown], wraps=False)] * bool(shown)
        ),
        Only(["page", "notebook"], of_cases),
        Only(["markdown"], [table.without("before", "after") for table in of_cases]),  # it may be posted
    ]
    return [Group("part", title, content, id="since")]


def _change_row(change: RunChange, say: Words) -> Row:
    style = score_style((1, 5), (change.estimate, *(change.interval or ())), [0], signed=True)
    return {
        "criterion": say.criterion(change.name, lower_is_better=change.lower_is_better),
        **numerals(number, before=change.before, after=change.after),
        **estimate_cells("change", change.estimate, change.interval, style),
        "pairing": None if change.pairing == "paired" else say(f"history.{change.pairing}"),
        "outcome": change.outcome and outcome_badge(change.outcome, say),
    }


def _in_turns(cases: Sequence[ChangedCase]) -> list[ChangedCase]:
    """Take a worse case and a better one in turn, so that a short list shows both."""
    sides = ([case for case in cases if case.outcome == outcome] for outcome in ("worse", "better"))
    return [case for pair in zip_longest(*sides) for case in pair if case]


def _scores(case: ChangedCase, say: Words) -> str:
    moves = (
        f"{say.criterion(each.criterion)}: {count(each.before)} → {count(each.after)}" for each in case.scores
    )
    return ", ".join(moves)


def _outputs(case: ChangedCase, say: Words) -> list[str]:
    absent = say("since.withheld" if case.withheld else "since.failed")
    return [
        absent if text is None else one_line(say.excerpt(text), _OUTPUT_LENGTH) or say("since.empty")
        for text in (case.output_before, case.output_after)
    ]


def _entry(case: ChangedCase, say: Words) -> list[tuple[str, str]]:
    before, after = _outputs(case, say)
    return [(case.id, f"{_scores(case, say)}  {first_words(case.input)}"), ("-", before), ("+", after)]


def _case_row(case: ChangedCase, say: Words) -> dict[str, str]:
    return {
        "case": case.id,
        "input": first_words(case.input),
        "values": _scores(case, say),
        **dict(zip(("before", "after"), _outputs(case, say), strict=True)),
    }
