"""The review queue as a blinded sheet that explains itself: its columns, its rows and its guide."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from string import ascii_uppercase

import polars as pl

from shinpan.data.cells import number_in
from shinpan.errors import InputError
from shinpan.messages import message
from shinpan.methods.placeholders import has_placeholders
from shinpan.methods.registry import method_of
from shinpan.reports.exports import check_fits_sheet, write_table
from shinpan.reports.words import Words
from shinpan.runner.plan import Plan
from shinpan.suite.schema import Criterion
from shinpan.text import short
from shinpan.web.form import (
    NO,
    YES,
    FormField,
    Guidance,
    ReviewItem,
    fields_of,
    guidance_for,
    note_key_of,
    question_lines,
    texts_of,
    texts_with_points,
    ticket_for,
    worded_for,
    words_for,
)
from shinpan.web.labelling import UNSURE, Answers, Saved, is_finished, standing_answers
from shinpan.web.sheet_columns import (
    Column,
    Fields,
    columns_of,
    fields_by_key,
    item_cell,
    sheet_word,
    title_of,
)
from shinpan.web.sheet_errors import FINDINGS, choices_for, error_cells
from shinpan.web.sheet_texts import with_tags_in
from shinpan.web.sheet_workbook import SheetColumn, write_workbook

_ERRORS = 3  # for each output
_LONGEST_DESCRIPTION = 90  # in a header, which stays on the screen
_LONGEST_HINT = 260
_LONGEST_LIST = 101
_WIDTHS = {"id": 10, "rater": 11, "status": 8, "sample": 13, "ticket": 13, "note": 17, "item": 36}
_ANSWER_WIDTHS = {
    "score": 22,
    "item": 22,
    "preference": 34,
    "place": 26,
    "errors": 13,
    "words": 17,
    "type": 15,
    "severity": 9,
}

_Row = dict[Column, str]  # with an empty text where the case has a cell to fill in


def export_sheet(
    plan: Plan, queue: Sequence[ReviewItem], path: Path, rater: str | None = None, saved: Saved | None = None
) -> int:
    """Write the queue as a sheet, and return how many cases are too long for a workbook's row to show.

    A named rater's sheet has their `saved` answers, and marks the cases that are left.
    """
    if path.exists():
        raise InputError(f"{path} exists, and may hold labels. Name a new file.")
    if not queue:
        raise InputError(message("review.sheet.no_cases")[plan.rules.language])
    fields, say = fields_by_key(plan, (len(item.shown) for item in queue)), words_for(plan)
    is_workbook = path.suffix.lower() == ".xlsx"
    general = _without_placeholders(plan, say)
    guide = _guide(general, fields, say)
    by_case = [(item, row) for item in queue for row in _rows(plan, item, saved or {}, say)]
    rows = [row for _, row in by_case]
    for at, (item, row) in enumerate(by_case):
        if rater or at == 0:
            row[Column("text", "rater")] = rater or ""
        own = guide if general is plan else _guide(worded_for(plan, item.case), fields, say)
        # A CSV file has its guide in every row, since rows may be sorted or shared out.
        parts = [[name, *lines] for name, lines in own.items() if not is_workbook or lines != guide.get(name)]
        if parts:
            row[Column("text", "instructions")] = "\n\n".join(map("\n".join, parts))
    columns = [
        _described(general, column, rows, fields, say, may_clear=bool(saved))
        for column in _layout(rows, fields, is_workbook=is_workbook)
    ]
    if not is_workbook:
        write_table(pl.DataFrame([_series(each, _csv_header(each)) for each in columns]), path)
        return 0
    ids = pl.Series("id", [item.case.id for item, _ in by_case])
    check_fits_sheet(pl.DataFrame([ids, *(_series(each, each.title) for each in columns)]), path)
    return len({ids[row] for row in write_workbook(columns, guide, path, say)})


def _series(column: SheetColumn, name: str) -> pl.Series:
    return pl.Series(name, [cell or None for cell in column.cells], pl.String)


def _csv_header(column: SheetColumn) -> str:
    """Return a header that also lists the choices, since a CSV file has no drop-down lists."""
    choices = (
        "" if column.choices[:1] and column.choices[0].lstrip("-").isdigit() else " / ".join(column.choices)
    )
    return "\n".join(filter(None, [column.title, column.hint, choices]))


def _rows(plan: Plan, item: ReviewItem, saved: Saved, say: Words) -> list[_Row]:
    """Return a case's row, or one for each item. The first has the other questions and the notes."""
    first, answers, fields = (
        _row(plan, item, saved, say),
        standing_answers(item, saved),
        fields_of(plan, item),
    )
    texts = {
        column: "" if column.key.startswith("note") else cell
        for column, cell in first.items()
        if column.part == "text"
    }
    rows: dict[tuple[str, int], _Row] = {}
    for field, asked in ((each, each.item) for each in fields if each.item):
        if (place := (field.criterion.name, asked.number)) not in rows:
            rows[place] = (texts if rows else first) | {
                Column("text", "ticket"): ticket_for(plan, item, field)
            }
        rows[place][Column("text", f"item {ascii_uppercase[field.side or 0]}")] = item_cell(asked)
        answer = answers.get(field.key, "")
        rows[place][Column("answer", field.label_key)] = answer and say(f"review.{answer}")
    for row in rows.values() if saved else ():
        is_done = all(cell for column, cell in row.items() if column.part == "answer")
        row[Column("text", "status")] = say("review.done" if is_done else "review.to_do")
    return list(rows.values()) or [first]


def _row(plan: Plan, item: ReviewItem, saved: Saved, say: Words) -> _Row:
    hidden = texts_with_points(plan, item)
    texts = {name: with_tags_in(text, say) for name, text in texts_of(item).items() if name not in hidden}
    texts |= {"sample": item.sample, "ticket": ticket_for(plan, item)}
    if saved:
        texts["status"] = say("review.done" if is_finished(plan, item, saved) else "review.to_do")
    answers, fields = standing_answers(item, saved), fields_by_key(plan, [len(item.shown)])
    row: _Row = {}
    for key, field in fields.items():
        answer = answers.get(key, "") if _is_carried(field, fields, answers) else ""
        if field.kind != "item":
            row[Column("answer", key)] = say(f"review.{answer}") if answer in ("tie", UNSURE) else answer
        if answer not in ("", UNSURE) and field.kind == "errors":
            row |= error_cells(key, answer, item.case, item.shown[field.side or 0], say)
        if (note := note_key_of(field)) not in fields:  # a criterion called `note` has the note's key
            texts[note] = answers.get(note, "")
    return row | {Column("text", name): text for name, text in texts.items()}


def _is_carried(field: FormField, fields: Fields, answers: Answers) -> bool:
    """Say whether a sheet can give a saved answer back as it is. It takes a ranking only as a whole."""
    answer = answers.get(field.key, "")
    if answer == UNSURE and field.kind != "place":
        return True
    if field.kind == "errors":
        return answer == "none" or "|" in answer
    if field.kind == "score":
        return number_in(answer) is not None
    return all(
        answers.get(key) in each.choices for key, each in fields.items() if each.question == field.question
    )


def _layout(rows: Sequence[_Row], fields: Fields, *, is_workbook: bool) -> list[Column]:
    """Put each output before its own answers, then the comparisons, and last what raters never touch."""
    present = {column for row in rows for column in row}
    numbers = range(1, max([_ERRORS, *(column.number for column in present)]) + 1)

    def texts(*names: str) -> list[Column]:
        return [column for name in names if (column := Column("text", name)) in present]

    def answers(note: str) -> list[Column]:
        own = [field for field in fields.values() if note_key_of(field) == note]
        of_items = [Column("answer", field.key) for field in own if field.kind == "item"]
        others = [column for field in own if field.kind != "item" for column in columns_of(field, numbers)]
        return [*(column for column in of_items if column in present), *others, *texts(note)]

    columns = texts("id", "rater", "status", "input", "context", "reference", "guide")
    columns += texts("instructions") if is_workbook else []
    for side in ascii_uppercase:
        columns += [*texts(f"context {side}", f"output {side}", f"item {side}"), *answers(f"note {side}")]
    return [
        *columns,
        *answers("note"),
        *([] if is_workbook else texts("instructions")),
        *texts("sample", "ticket"),
    ]


def _described(
    plan: Plan, column: Column, rows: Sequence[_Row], fields: Fields, say: Words, *, may_clear: bool
) -> SheetColumn:
    """Return a column with its cells, and with all that a rater needs in order to fill them in."""
    title = title_of(column, fields, say)
    if column.part == "text":
        name, cells = column.key.partition(" ")[0], [row.get(column) for row in rows]
        hints = [sheet_word(say, f"hint.{name}")] if name in ("input", "rater", "note") else []
        wanted = _wanted(plan, say).items() if name == "output" else ()
        hint = "\n".join([*hints, *(short(": ".join(each), _LONGEST_DESCRIPTION) for each in wanted)])
        kind = name if name in ("input", "rater", "note", "sample", "ticket") else "text"
        return SheetColumn(kind, title, cells, _WIDTHS.get(name), hint)
    field = fields[column.key]
    cells = [row.get(column, "") if Column("answer", column.key) in row else None for row in rows]
    width = _ANSWER_WIDTHS[field.kind if column.part == "answer" else column.part]
    if column.part != "answer":
        hint = sheet_word(say, f"hint.{column.part}")
        if column.part == "words":
            return SheetColumn("words", title, cells, width, hint)
        meanings = guidance_for(plan, [field], say)[
            say("review.issue_type" if column.part == "type" else "review.severity")
        ]
        choices = list(choices_for(column.part, plan.judging.errors, say).values())
        return SheetColumn(column.part, title, cells, width, hint, "\n".join(meanings), choices)
    brief = _with_criteria(plan, lambda each: {"description": short(each.description, _LONGEST_DESCRIPTION)})
    hint = short("\n".join(_asked(brief, field, say)), _LONGEST_HINT)
    tip = [*_asked(plan, field, say), *_levels(plan, field)]
    tip += [sheet_word(say, "guide.more_errors")] if field.kind == "errors" else []
    choices = _choices(field, say)
    choices += [say("review.unsure")] if choices else []
    choices += [sheet_word(say, "clear")] if choices and may_clear else []
    bounds = None if choices else field.criterion.scale
    return SheetColumn(
        "answer" if choices else "number", title, cells, width, hint, "\n".join(tip), choices, bounds
    )


def _choices(field: FormField, say: Words) -> list[str]:
    if field.kind == "errors":
        return [sheet_word(say, f"finding.{each}") for each in FINDINGS]
    if field.kind != "score":
        return [say(f"review.{each}") if each in ("tie", YES, NO) else each for each in field.choices]
    scores = range(field.criterion.scale[0], field.criterion.scale[1] + 1)
    is_closed = method_of(field.criterion).scores_by_rubric and len(scores) <= _LONGEST_LIST
    return list(map(str, scores)) if is_closed else []


def _asked(plan: Plan, field: FormField, say: Words) -> list[str]:
    """Return what is asked, and which way is better."""
    how = [] if field.kind == "score" else [sheet_word(say, f"hint.{field.kind}")]
    return [*how, *question_lines(plan, field, say)]


def _levels(plan: Plan, field: FormField) -> Iterator[str]:
    for each in plan.judging.criteria:
        if field.kind == "score" and each.name == field.criterion.name and each.rubric:
            yield from (f"{level.score}: {level.description}" for level in each.rubric.levels)


def _wanted(plan: Plan, say: Words) -> dict[str, str]:
    lists = {"must_include": plan.judging.errors.must_include, "may_omit": plan.judging.errors.may_omit}
    return {say(f"review.{name}"): " / ".join(lines) for name, lines in lists.items() if lines}


def _guide(plan: Plan, fields: Fields, say: Words) -> Guidance:
    """Return how to fill in the sheet, and then all that the judge is told."""

    def lines(keys: Iterable[str]) -> list[str]:
        return [sheet_word(say, f"guide.{key}") for key in keys]

    rows = "item_rows" if any(field.kind == "item" for field in fields.values()) else "rows"
    guide = {sheet_word(say, "guide.heading"): lines([rows, "order", "name", "long_texts", "saving"])}
    if any(field.kind == "errors" for field in fields.values()):
        guide[sheet_word(say, "guide.errors")] = lines(["no_errors", "each_error", "omission", "more_errors"])
    for field in (each for each in fields.values() if each.kind != "item"):
        heading = sheet_word(say, f"guide.ask_{field.kind}", criterion=say.criterion(field.criterion.name))
        guide[heading] = question_lines(plan, field, say)
    guide |= {heading: [text] for heading, text in _wanted(plan, say).items()}
    guide |= guidance_for(plan, fields.values(), say)
    guide[sheet_word(say, "guide.correcting")] = [say("review.clearing")]
    return {heading: lines for heading, lines in guide.items() if lines}


def _without_placeholders(plan: Plan, say: Words) -> Plan:
    """Let each criterion that is worded for its case point to the column that has those words."""
    if not any(map(has_placeholders, plan.judging.criteria)):
        return plan
    pointer: dict[str, object] = {
        "description": sheet_word(say, "hint.own_words"),
        "rubric": None,
        "steps": (),
    }
    return _with_criteria(plan, lambda each: pointer if has_placeholders(each) else {})


def _with_criteria(plan: Plan, changes: Callable[[Criterion], dict[str, object]]) -> Plan:
    criteria = tuple(each.model_copy(update=changes(each)) for each in plan.judging.criteria)
    return replace(plan, judging=replace(plan.judging, criteria=criteria))
