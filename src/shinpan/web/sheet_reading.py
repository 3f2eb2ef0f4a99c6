"""Reading a filled sheet: each row is checked against its ticket, and its answers become labels."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from string import ascii_uppercase

from msgspec import Struct
from msgspec.structs import replace

from shinpan.calls import digest
from shinpan.cases import Case
from shinpan.data.cells import name_key, typos
from shinpan.data.files import DELIMITED, format_of, read_table, unescaped
from shinpan.data.stale_labels import (
    CheckedLabel,
    answer_key,
    fingerprint,
    order_shown,
    passages_fingerprint,
    rater_and_subject,
)
from shinpan.data.table import MAX_FILE_BYTES, ROW, errors_located_in
from shinpan.errors import InputError
from shinpan.judgments import Judgment, read_details
from shinpan.messages import message
from shinpan.runner.plan import Plan
from shinpan.text import Text, fold, short
from shinpan.text_file import encoding_of, read_bytes
from shinpan.web.form import (
    FormField,
    ReviewItem,
    Sample,
    Ticket,
    blinded,
    changed_fields,
    fields_of,
    itemised,
    note_key,
    read_ticket,
    texts_of,
)
from shinpan.web.label_store import EmptyField, empty_field
from shinpan.web.labelling import (
    Answers,
    WrongAnswers,
    asks_to_clear,
    item_answer_in,
    labels_from,
    saved_answers,
    standing_answers,
    value_of,
)
from shinpan.web.sheet_columns import Column, fields_by_key, item_cell
from shinpan.web.sheet_errors import Cells, not_a_finding, read_error_cells
from shinpan.web.sheet_headers import header_marks, read_headers
from shinpan.web.sheet_texts import as_shown, may_have_become, plain

_JAPANESE_ENCODINGS = ("cp932", "euc_jis_2004")

_Problems = dict[Text, list[int]]  # the rows that have each
_Titles = Mapping[Column, str]
_Earlier = Callable[[str | None, ReviewItem], Answers]  # gives a rater's saved answers


class FilledSheet(Struct, frozen=True):
    labels: list[Judgment]
    cleared: dict[str | None, set[EmptyField]]  # by rater, the answers that they ask to remove
    # Of rows with no answer, by rater and case: the notes by system, with that on a comparison under None.
    notes: dict[tuple[str | None, str], dict[str | None, str]]
    stale: int  # rows that answer texts or questions which have since changed
    problems: list[Text]


class _Row(Struct, frozen=True):
    number: int
    cells: Mapping[str, str]  # the texts, notes, id, rater, sample and ticket
    answers: Mapping[str, Cells]  # by FormField.key, where any cell is filled in
    ticket: Ticket | None

    @property
    def sample(self) -> Sample:
        written = (self.ticket and self.ticket.sample) or name_key(self.cells["sample"])
        return "random" if written == "random" else "routed"


class _Answered(Struct, frozen=True):
    """What a row answers to the questions that are still asked."""

    row: _Row
    item: ReviewItem
    ticket: Ticket
    rater: str | None
    answers: dict[str, list[str]]  # the lines of each, by FormField.key
    further: dict[str, list[str]]  # errors that continue those of another row
    items: dict[str, str]  # the answers to the row's item, by FormField.key. An empty one takes it back

    @property
    def case_and_rater(self) -> Hashable:
        return self.ticket.texts, name_key(self.rater or "")


def read_sheet(
    plan: Plan, path: Path, rater: str | None, encoding: str | None = None, saved: Sequence[CheckedLabel] = ()
) -> FilledSheet:
    """Read a filled sheet. Its labels have no rater where neither the sheet nor `rater` names one.

    The items whose cells are empty keep their answers in the `saved` labels.
    """

    def earlier(name: str | None, item: ReviewItem) -> Answers:
        own = [each for each in saved if each.label.id == item.case.id]
        return standing_answers(item, saved_answers(own, [item], name or path.stem))

    readings, refusals = [], []
    try:
        readings.append(_read_as(plan, path, rater, encoding, earlier))
    except InputError as error:
        refusals.append(error)
    is_wrong = not readings or bool(readings[0].problems)
    is_in_doubt = is_wrong and encoding is None and _has_legacy_encoding(path)
    # A little Japanese among English is too little to detect an encoding by, so headers and answers decide.
    for other in _JAPANESE_ENCODINGS if is_in_doubt else ():
        with suppress(InputError):
            readings.append(_read_as(plan, path, rater, other, earlier))
    if not readings:
        raise refusals[0]
    sheet = min(readings, key=lambda each: len(each.problems))
    if sheet.problems:
        language = plan.rules.language
        lines = [
            message("review.sheet.problems", path=path)[language],
            *(f"  {problem[language]}" for problem in sheet.problems),
            *[message("review.sheet.garbled")[language]] * is_in_doubt,
        ]
        raise InputError("\n".join(lines))
    return sheet


def _has_legacy_encoding(path: Path) -> bool:
    if not path.is_file() or format_of(path) not in DELIMITED:
        return False
    return not encoding_of(read_bytes(path, MAX_FILE_BYTES)).lower().startswith(("utf", "ascii"))


def _read_as(
    plan: Plan, path: Path, rater: str | None, encoding: str | None, earlier: _Earlier
) -> FilledSheet:
    table = unescaped(read_table(path, header_marks(), encoding=encoding), path)
    with errors_located_in(path):
        headers = read_headers(plan, table, rater)
    rows = []
    for row in table.iter_rows(named=True):
        cells: dict[str, str] = {}
        answers: dict[str, dict[Column, str]] = {}
        for column, header in headers.written.items():
            if column.part == "text":
                cells[column.key] = row[header] or ""
            elif answer := (row[header] or "").strip():
                answers.setdefault(column.key, {})[column] = answer
        rows.append(_Row(row[ROW], cells, answers, read_ticket(cells["ticket"])))
    sheet = _labels_in_rows(plan, rows, headers.titles, rater, earlier)
    return replace(sheet, problems=[*headers.problems, *sheet.problems])


def _labels_in_rows(
    plan: Plan, rows: Sequence[_Row], titles: _Titles, rater: str | None, earlier: _Earlier
) -> FilledSheet:
    """Check each row against its ticket, and read its answers."""
    items = _items_by_row(plan.cases, rows, plan.rules.seed)
    texts = {text for item in items.values() for text in texts_of(item).values()}
    in_sheet = {plain(each) for text in texts for each in as_shown(text)}
    problems: _Problems = defaultdict(list)
    raters = _raters(rows, rater, titles[Column("text", "rater")], problems)
    rows = _with_joined_notes(rows, raters) if any(each.items for each in plan.rules.criteria) else rows
    answered, stale = [], 0
    for row in (row for row in rows if row.answers):
        ticket, item = row.ticket, items.get(row.number)
        if ticket is None:
            problems[_problem("damaged")].append(row.number)
        elif item is None:
            stale += 1
        else:
            changed = _changed_keys(plan, row, item, ticket, in_sheet, problems)
            stale += not changed.isdisjoint(row.answers)
            answered.append(each := _Answered(row, item, ticket, raters[row.number], {}, {}, {}))
            for column, problem in _read_answers(plan, each, changed):
                problems[_in_column(titles[column], problem)].append(row.number)
    _add_further_errors(answered, titles, problems)
    _gather_items(plan, answered, earlier, problems)
    labels, cleared = _labels_of(plan, answered, titles, in_sheet, problems)
    with_items = {(each.rater, each.item.case.id) for each in answered if each.items}
    notes = {
        (raters[row.number], item.case.id): _notes_by_system(item, row.cells)
        for row in rows
        if not row.answers and (item := items.get(row.number))
        if (raters[row.number], item.case.id) not in with_items
    }
    listed = [_in_rows(*each) for each in sorted(problems.items(), key=lambda each: min(each[1]))]
    return FilledSheet(labels, cleared, notes, stale, listed)


def _with_joined_notes(rows: Sequence[_Row], raters: Mapping[int, str | None]) -> list[_Row]:
    """Give each of a case's rows the notes of them all, since an output's items are one label."""
    by_case: dict[Hashable, list[_Row]] = defaultdict(list)
    for row in rows:
        by_case[row.ticket and row.ticket.texts, name_key(raters[row.number] or "")].append(row)
    joined = []
    for own in by_case.values():
        notes = {}
        for key in (each for each in own[0].cells if each.startswith("note")):
            written = dict.fromkeys(filter(None, (row.cells[key].strip() for row in own)))
            notes[key] = "\n".join([each for each in written if not asks_to_clear(each)] or written)
        joined += [replace(row, cells={**row.cells, **notes}) for row in own]
    return sorted(joined, key=lambda row: row.number)


def _changed_keys(
    plan: Plan, row: _Row, item: ReviewItem, ticket: Ticket, in_sheet: Collection[str], problems: _Problems
) -> set[str]:
    """Return the questions whose answers are stale. A row that its ticket does not name is a problem."""
    changed = {field.key for field in changed_fields(plan, item, ticket)}
    differing = _differing_texts(row, item, in_sheet)
    is_vouched_for = ticket.sample and not changed  # the first release's tickets cover less
    if any(is_vouched_for or name.startswith(("id", "input", "output")) for name in differing):
        problems[_problem("misplaced")].append(row.number)
    elif differing:  # the rater had another context, reference or guide
        changed = set(fields_by_key(plan, [len(item.shown)]))
    if name_key(row.cells["sample"]) not in ("", ticket.sample) and ticket.sample:
        problems[_problem("other_sample")].append(row.number)
    return changed


def _read_answers(plan: Plan, answered: _Answered, changed: Collection[str]) -> list[tuple[Column, Text]]:
    """Fill in `answered` from its row's cells, and return the cells that are wrong."""
    fields, problems = fields_by_key(plan, [len(answered.item.shown)]), []
    for key, cells in answered.row.answers.items():
        first = cells.get(Column("answer", key), "")
        if key in changed:
            continue
        if key not in fields:
            problems += [(column, message("review.sheet.no_such_question")) for column in cells]
        elif fields[key].kind == "item":
            problems += [(Column("answer", key), each) for each in _read_item(answered, fields[key], first)]
        elif fields[key].kind != "errors" or asks_to_clear(first):
            answered.answers[key] = [first]
        else:
            listed = read_error_cells(key, cells, plan.judging.errors, [*texts_of(answered.item).values()])
            (answered.further if listed.continues else answered.answers)[key] = listed.lines
            problems += listed.problems
    return problems


def _read_item(answered: _Answered, checklist: FormField, cell: str) -> list[Text]:
    """Add the answer to the item that the row's ticket names, or return what is wrong with it."""
    number = answered.ticket.item_number(checklist) or 0
    field = next(iter(itemised(checklist, answered.item.case)[number - 1 : number]), None)
    if not (field and field.item):
        return [message("review.sheet.no_such_item")]
    asked = item_cell(field.item)
    shown = answered.row.cells.get(f"item {ascii_uppercase[field.side or 0]}", asked)
    if not may_have_become(asked, shown):
        return [message("review.sheet.misplaced")]
    if (answer := "" if asks_to_clear(cell) else item_answer_in(cell)) is None:
        return [message("review.answer.not_yes_or_no", answer=short(cell))]
    answered.items[field.key] = answer
    return []


def _gather_items(plan: Plan, answered: Sequence[_Answered], earlier: _Earlier, problems: _Problems) -> None:
    """Give the first row of each case the answers to all its items, with the saved ones that are left."""
    by_case: dict[Hashable, list[_Answered]] = defaultdict(list)
    for each in (each for each in answered if each.items):
        by_case[each.case_and_rater].append(each)
    for rows in by_case.values():
        first, given = rows[0], dict[str, _Answered]()
        for each, key in ((row, key) for row in rows for key in row.items):
            if (other := given.setdefault(key, each)).items[key] != each.items[key]:
                problems[_problem("twice_item", row=other.row.number)].append(each.row.number)
        answers = {**earlier(first.rater, first.item), **{key: row.items[key] for key, row in given.items()}}
        fields = fields_of(plan, first.item)
        for question, label_key in {
            each.question: each.label_key for each in fields if each.key in given
        }.items():
            keys = (field.key for field in fields if field.question == question)
            own = {key: [answers[key]] for key in keys if answers.get(key)}
            first.answers.update(own or {label_key: ["[clear]"]})


def _add_further_errors(answered: Sequence[_Answered], titles: _Titles, problems: _Problems) -> None:
    """Add the errors of copied rows to their case's own row. Those that were only copied count once."""
    copies: dict[Hashable, list[_Answered]] = defaultdict(list)
    for each in answered:
        copies[each.case_and_rater].append(each)
    for rows in copies.values():
        for each, key in ((row, key) for row in rows for key in row.further):
            lists = [other.answers[key] for other in rows if key in other.answers]
            if not lists or any("|" not in line for lines in lists for line in lines):
                problems[_problem("continues_nothing", titles[Column("answer", key)])].append(each.row.number)
            for lines in lists:
                lines += (Counter(each.further[key]) - Counter(lines)).elements()


def _labels_of(
    plan: Plan, answered: Sequence[_Answered], titles: _Titles, in_sheet: Collection[str], problems: _Problems
) -> tuple[list[Judgment], dict[str | None, set[EmptyField]]]:
    """Return the rows' labels, and by rater, the answers that they take back."""
    labels: dict[Hashable, tuple[int, Judgment]] = {}
    cleared: dict[str | None, set[EmptyField]] = defaultdict(set)
    for each in (each for each in answered if each.answers):
        answers = {key: "\n".join(lines) for key, lines in each.answers.items() if lines}
        for key, field in fields_by_key(plan, [len(each.item.shown)]).items():
            if asks_to_clear(answers.get(key, "")):
                del answers[key]
                cleared[each.rater].add(empty_field(each.item, field))
        given, wrong = _row_labels(plan, each, answers)
        for key, problem in [*wrong.items(), *_quotes_of_others(given, in_sheet)]:
            problems[_in_column(titles[Column("answer", key)], problem)].append(each.row.number)
        for label in given:
            number, first = labels.setdefault(rater_and_subject(label), (each.row.number, label))
            if value_of(first) != value_of(label):
                key = "twice_errors" if read_details(label.details).errors else "twice"
                problems[_problem(key, row=number)].append(each.row.number)
    return [label for _, label in labels.values()], dict(cleared)


def _problem(key: str, column: str | None = None, **values: object) -> Text:
    return _in_column(column, message(f"review.sheet.{key}", **values))


def _in_column(column: str | None, problem: Text) -> Text:
    return message(
        "review.sheet.in_column" if column else "review.sheet.in_row", column=column, problem=problem
    )


def _in_rows(problem: Text, rows: Sequence[int]) -> Text:
    numbers = list(map(str, sorted(set(rows))))
    place = message("review.sheet.rows" if len(numbers) > 1 else "review.sheet.row", rows=", ".join(numbers))
    return Text(place.en + problem.en, place.ja + problem.ja)


def _items_by_row(cases: Sequence[Case], rows: Sequence[_Row], seed: int) -> dict[int, ReviewItem]:
    """Find each row's case, and the systems that now have the texts which its ticket names."""
    by_ticket = {blinded(case, "routed", seed).ticket: case for case in cases}
    by_id = {case.id: case for case in cases}
    by_input: dict[str, list[Case]] = defaultdict(list)
    items = {}
    for row in rows:
        if (ticket := row.ticket) is None:
            continue
        likely = [by_ticket.get(ticket.texts), by_id.get(row.cells.get("id", "").strip())]
        if not any(likely) and not by_input:  # a spreadsheet may have made a number or a date of the id
            for each in cases:
                for text in as_shown(each.input):
                    by_input[plain(text)].append(each)
        for case in filter(None, [*likely, *by_input.get(plain(row.cells.get("input", "")), ())]):
            if shown := order_shown(ticket.texts, case, seed) or _order_in_cells(row, ticket, case):
                items[row.number] = ReviewItem(case, shown, row.sample)
                break
    return items


def _order_in_cells(row: _Row, ticket: Ticket, case: Case) -> tuple[str, ...] | None:
    """Find the order by the cells. If they give the ticket, they are the texts that were exported."""
    cells = [row.cells.get(f"output {side}", "") for side in ascii_uppercase[: len(case.outputs)]]
    systems = {fingerprint(output.text): system for system, output in case.outputs.items()}
    shown = tuple(systems[each] for each in map(fingerprint, cells) if each in systems)
    is_exported = digest(case.id, case.input, cells) == ticket.texts
    return shown if is_exported and len(set(shown)) == len(cells) else None


def _differing_texts(row: _Row, item: ReviewItem, in_sheet: Collection[str]) -> list[str]:
    def differs(name: str, text: str, cell: str) -> bool:
        if plain(cell) == plain(text) or fingerprint(cell) == fingerprint(text):
            return False
        if not name.startswith(("input", "output")) and (
            not cell.strip() or passages_fingerprint([cell]) == passages_fingerprint([text])
        ):
            return False
        # An id is often turned into something else, so it counts only where it is another row's.
        return plain(cell) in in_sheet or (name != "id" and not may_have_become(text, cell))

    texts = texts_of(item).items()
    shown = ((name, as_shown(text)) for name, text in texts if name in row.cells)
    return [name for name, forms in shown if all(differs(name, text, row.cells[name]) for text in forms)]


def _row_labels(
    plan: Plan, answered: _Answered, answers: Mapping[str, str]
) -> tuple[list[Judgment], Mapping[str, Text]]:
    """Return a row's labels, and by FormField.key, its problems."""
    item = answered.item
    fields = {field.key: field for field in fields_of(plan, item)}
    notes = _notes_by_system(item, answered.row.cells)
    try:
        labels = labels_from(plan, item, answered.ticket, answers, answered.rater)
    except WrongAnswers as wrong:
        plain_words = [
            key for key in wrong.problems if fields[key].kind == "errors" and "|" not in fold(answers[key])
        ]
        return [], {**wrong.problems, **{key: not_a_finding(answers[key]) for key in plain_words}}
    noted = [
        replace(each, reason=notes[each.system if each.kind == "score" else None] or None) for each in labels
    ]
    given = {(label.kind, label.criterion) for label in labels}
    lost = [key for key in answers if fields[key].question not in given]
    return noted, dict.fromkeys(lost[:1], message("review.sheet.incomplete_ranking"))


def _notes_by_system(item: ReviewItem, cells: Mapping[str, str]) -> dict[str | None, str]:
    """Return a row's notes. One on the whole case stands for each output that has none."""
    shared = cells.get(note_key(None), "").strip()
    own = {system: cells.get(note_key(side), "").strip() or shared for side, system in enumerate(item.shown)}
    return dict([(None, shared), *own.items()])


def _quotes_of_others(labels: Sequence[Judgment], in_sheet: Collection[str]) -> Iterator[tuple[str, Text]]:
    """Refuse errors that quote another output: the one sign of answers that were sorted on their own."""
    for label in labels:
        details = read_details(label.details)
        for error in details.errors or ():
            words = plain(error.span)
            is_astray = words and not error.found_in and error.issue_type != "Omission"
            if is_astray and any(words in text for text in in_sheet):
                key = answer_key("errors", label.criterion, details.sides[0])
                yield key, message("review.sheet.quotes_another", words=short(error.span))


def _raters(
    rows: Sequence[_Row], rater: str | None, title: str, problems: _Problems
) -> dict[int, str | None]:
    """Return each row's rater. A name that is written once stands for the whole sheet."""
    cells = {row.number: row.cells.get("rater", "").strip() for row in rows}
    counts = Counter(filter(None, cells.values()))
    names = {name_key(name): name for name in counts}
    for name, usual in typos(counts):
        if name_key(name) != name_key(usual):
            problem = _problem("rater_typo", title, name=short(name), usual=short(usual))
            problems[problem] += [number for number, cell in cells.items() if cell == name]
    only = next(iter(names.values())) if len(names) == 1 else None
    unnamed = [row.number for row in rows if row.answers and not cells[row.number]]
    if unnamed and only and rater and name_key(rater) != name_key(only):
        problems[_problem("two_names", name=short(only), rater=rater)] += unnamed
    elif unnamed and len(names) > 1 and not rater:
        problems[_problem("many_names", names=short(", ".join(names.values())))] += unnamed
    return {number: cell or only or rater for number, cell in cells.items()}
