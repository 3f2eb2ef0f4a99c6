"""The review queue as a blinded spreadsheet, and reading filled sheets back."""

import re
import shlex
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from string import ascii_uppercase

import polars as pl
from msgspec import Struct
from msgspec.structs import replace

from shinpan.calls import digest
from shinpan.cases import Case
from shinpan.data.cells import name_key, number_in, typo_warning, typos
from shinpan.data.files import DELIMITED, format_of, read_table, unescaped
from shinpan.data.stale_labels import (
    answer_key,
    fingerprint,
    order_shown,
    passages_fingerprint,
    rater_and_subject,
    subject_of,
)
from shinpan.data.table import (
    MAX_FILE_BYTES,
    NOTE_NAMES,
    ROW,
    TableError,
    TextTable,
    errors_located_in,
    field_columns,
    find_column,
    find_columns,
    first_column,
    has_values,
    headers,
)
from shinpan.errors import InputError, choices_hint
from shinpan.judgments import Judgment, read_details
from shinpan.messages import message
from shinpan.methods.prompting import has_placeholders
from shinpan.reports.exports import ExportTable, check_fits_sheet, write_table
from shinpan.reports.words import Words
from shinpan.runner.labels import current_setup, is_reworded
from shinpan.runner.plan import Plan
from shinpan.store import Store, save_labels
from shinpan.text import Text, fold, short
from shinpan.text_file import encoding_of, read_bytes
from shinpan.web.form import (
    FormField,
    ReviewItem,
    Sample,
    Ticket,
    blinded,
    changed_fields,
    fields_for,
    guidance_for,
    note_key,
    note_keys,
    question_lines,
    read_ticket,
    texts_of,
    ticket_for,
    worded_for,
    words_for,
)
from shinpan.web.labelling import (
    EmptyField,
    Saved,
    WrongAnswers,
    asks_to_clear,
    delete_cleared,
    empty_field,
    is_cleared,
    is_finished,
    is_word_of_ours,
    labels_from,
    rename_rater,
    standing_answers,
    stored_labels,
    value_of,
)
from shinpan.web.sheet_texts import may_have_become, plain

_NARROW = ("id", "status", "rater", "sample", "ticket")
_SIDES = [f"{text} {side}" for side in ascii_uppercase for text in ("output", "context")]
_NOTES = [note_key(side) for side in (None, *range(len(ascii_uppercase)))]
_TEXTS = ("input", "context", "reference", "guide", "must_include", "may_omit", "instructions", *_SIDES)
_REMARK = re.compile(r"\s*[(\[【]([^()\[\]【】]*)[)\]】]\s*$")
_RANGE = re.compile(r"(-?\d+)\s*(?:[-–~〜]|to|から)\s*(-?\d+)")
_LIKE_A_FIELD = re.compile(r"^(better|place):|\s[A-Z]\b")
_LONGEST_COMMENT = 32_000  # Excel takes no more
_JAPANESE_ENCODINGS = ("cp932", "euc_jis_2004")
_COPY_MARKS = re.compile(r"^copy of |(?:[ _-]*(?:\(\d+\)|\bcopy(?: \d+)?|の?コピー(?: ?\d+)?))+$")
_ALIKE = 0.9  # two people seldom give the same answer this often

_Problems = dict[Text, list[int]]  # the rows that have each
_Given = Mapping[Hashable, Judgment]  # one rater's labels, by subject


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
    answers: Mapping[str, str]  # those that are filled in
    ticket: Ticket | None

    @property
    def sample(self) -> Sample:
        written = (self.ticket and self.ticket.sample) or name_key(self.cells["sample"])
        return "random" if written == "random" else "routed"


def export_sheet(
    plan: Plan, queue: Sequence[ReviewItem], path: Path, rater: str | None = None, saved: Saved | None = None
) -> None:
    """Write the queue as a sheet. A named rater's has their `saved` answers, and marks the cases left."""
    if path.exists():
        raise InputError(f"{path} exists, and may hold labels. Name a new file.")
    fields = _fields_by_key(plan, (len(item.shown) for item in queue))
    texts = pl.DataFrame([texts_of(item) for item in queue], infer_schema_length=None)
    say, errors = words_for(plan), plan.judging.errors
    notes = dict.fromkeys(note_keys(fields.values()), say("review.note"))
    lists = {"must_include": errors.must_include, "may_omit": errors.may_omit}
    answers = [standing_answers(item, saved or {}) for item in queue]
    if saved:
        marks = (say("review.done" if is_finished(plan, item, saved) else "review.to_do") for item in queue)
        texts = texts.insert_column(1, pl.Series("status", list(marks)))
    table = texts.with_columns(
        **{name: pl.lit("\n".join(lines)) for name, lines in lists.items() if lines},
        **{key: pl.Series([each.get(key) for each in answers], dtype=pl.String) for key in (*fields, *notes)},
        rater=pl.lit(rater, pl.String),
        sample=pl.Series([item.sample for item in queue]),
        ticket=pl.Series([ticket_for(plan, item) for item in queue]),
    )
    is_workbook = path.suffix.lower() == ".xlsx"
    if any(map(has_placeholders, plan.judging.criteria)):
        own = [_instructions(worded_for(plan, item.case), fields.values(), say) for item in queue]
        table = table.with_columns(instructions=pl.Series(own))
    elif not is_workbook:  # in every row, since rows may be sorted or shared out
        table = table.with_columns(instructions=pl.lit(_instructions(plan, fields.values(), say)))
    if is_workbook:
        of_columns = {key: _instructions(plan, [field], say) for key, field in fields.items()}
        _write_workbook(table, of_columns | notes, path)
    else:
        write_table(table, path)


def _fields_by_key(plan: Plan, sizes: Iterable[int]) -> dict[str, FormField]:
    """Return the questions of cases with so many outputs."""
    return {field.key: field for size in sorted(set(sizes)) for field in fields_for(plan, size)}


def _instructions(plan: Plan, fields: Collection[FormField], say: Words) -> str:
    def asked(field: FormField) -> list[str]:
        choices = " / ".join(say("review.tie") if each == "tie" else each for each in field.choices)
        allowed = choices or "{} - {}".format(*field.criterion.scale)
        title = say(f"review.ask_{field.kind}", criterion=say.criterion(field.criterion.name))
        form = say("review.errors_in_a_sheet") if field.kind == "errors" else allowed
        return [f"{title}: {form}", *question_lines(plan, field, say)]

    longer = ([heading, *lines] for heading, lines in guidance_for(plan, fields, say).items())
    parts = [*map(asked, fields), *longer, [say("review.clearing")]]
    return "\n\n".join(dict.fromkeys(map("\n".join, parts)))


def _write_workbook(table: ExportTable, guidance: dict[str, str], path: Path) -> None:
    import xlsxwriter

    check_fits_sheet(table, path)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file, xlsxwriter.Workbook(file) as book:
        sheet = book.add_worksheet()
        sheet.freeze_panes(1, 0)
        text = {"text_wrap": True, "valign": "top", "num_format": "@"}
        given, to_fill = book.add_format(text), book.add_format(text | {"bg_color": "#FDF3DC"})
        for place, column in enumerate(table):
            is_asked = column.name in guidance
            width = 18 if is_asked or column.name in _NARROW else 60
            sheet.set_column(place, place, width, to_fill if is_asked else given)
            for row, value in enumerate([column.name, *column]):
                if value:
                    sheet.write_string(row, place, value)
            if is_asked:
                comment = short(guidance[column.name], _LONGEST_COMMENT)
                sheet.write_comment(0, place, comment, {"x_scale": 4, "y_scale": 5})


def read_sheet(plan: Plan, path: Path, rater: str | None, encoding: str | None = None) -> FilledSheet:
    """Read a filled sheet. Its labels have no rater where neither the sheet nor `rater` names one."""
    sheet = _read_as(plan, path, rater, encoding)
    is_in_doubt = bool(sheet.problems) and encoding is None and _has_legacy_encoding(path)
    # A few full-width digits among English are too little to detect an encoding by, so the answers decide.
    for other in _JAPANESE_ENCODINGS if is_in_doubt else ():
        with suppress(InputError):
            sheet = min(sheet, _read_as(plan, path, rater, other), key=lambda each: len(each.problems))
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
    if format_of(path) not in DELIMITED:
        return False
    return not encoding_of(read_bytes(path, MAX_FILE_BYTES)).lower().startswith(("utf", "ascii"))


def _read_as(plan: Plan, path: Path, rater: str | None, encoding: str | None) -> FilledSheet:
    table = unescaped(read_table(path, _NARROW, encoding=encoding), path)
    with errors_located_in(path):
        given, asked, problems = _sheet_columns(plan, table, rater)
    rows = []
    for row in table.iter_rows(named=True):
        cells = {name: row[column] or "" for name, column in given.items()}
        answers = {key: answer for key, column in asked.items() if (answer := (row[column] or "").strip())}
        rows.append(_Row(row[ROW], cells, answers, read_ticket(cells["ticket"])))
    sheet = _labels_in_rows(plan, rows, rater)
    return replace(sheet, problems=[*problems, *sheet.problems])


def _sheet_columns(
    plan: Plan, table: TextTable, rater: str | None
) -> tuple[dict[str, str], dict[str, str], list[Text]]:
    """Return, by name, the columns that were exported filled and those to answer in, and their problems."""
    written = headers(table)
    exported = len(find_columns(written, (f"output {side}" for side in ascii_uppercase)))
    fields = _fields_by_key(plan, [exported, *(len(case.outputs) for case in plan.cases)])
    names = [*_NARROW, *(name for name in (*_TEXTS, *_NOTES) if not find_column([*fields], name)), *fields]
    columns = find_columns(written, names)
    for alias in field_columns(written, "rater")[:1]:
        columns["rater"] = alias
    if "note" not in fields and (note := first_column(written, NOTE_NAMES)):
        columns["note"] = note
    problems = []
    for column in [column for column in written if column not in columns.values()]:
        name = find_column(names, _REMARK.sub("", unicodedata.normalize("NFKC", column)))
        if name and name not in columns:
            columns[name] = column
            problems += _other_scale(column, fields[name]) if name in fields else []
    if not columns.keys() >= {"ticket", "sample"}:
        raise TableError(message("review.sheet.no_ticket")[plan.rules.language])
    if columns.keys().isdisjoint({"id", "input"}):
        raise TableError(message("review.sheet.no_id")[plan.rules.language])
    unknown = [column for column in written if column not in columns.values() and has_values(table, column)]
    problems += _unread_answers(table.select(unknown), table, columns, fields)
    if "rater" not in columns and rater is None and unknown and not problems:
        problems.append(message("review.sheet.no_rater", column=unknown[-1]))
    answers = {key: columns.pop(key) for key in fields if key in columns}
    return columns, answers, problems


def _unread_answers(
    unknown: TextTable, table: TextTable, columns: Mapping[str, str], fields: Collection[str]
) -> Iterator[Text]:
    """Refuse each unknown column that holds answers, so that none is dropped. Others are left alone."""
    unanswered = [key for key in fields if not has_values(table, columns.get(key, ""))]
    for column in unknown:
        cells = column.drop_nulls()
        may_be_asked = unanswered or _LIKE_A_FIELD.search(column.name)
        if may_be_asked and sum(map(_is_answer, cells)) * 2 >= len(cells):
            names = unanswered or fields
            hint, choices = choices_hint(column.name, names), "、".join(names)
            yield message("review.sheet.unknown_column", column=column.name, hint=hint, choices=choices)


def _other_scale(column: str, field: FormField) -> list[Text]:
    stated = _RANGE.search("".join(_REMARK.findall(unicodedata.normalize("NFKC", column))))
    if field.kind != "score" or not stated or tuple(map(int, stated.groups())) == field.criterion.scale:
        return []
    low, high = field.criterion.scale
    return [message("review.sheet.other_scale", column=column, low=low, high=high)]


def _is_answer(cell: str) -> bool:
    return number_in(cell) is not None or is_word_of_ours(cell) or fold(cell).count("|") > 1


def _labels_in_rows(plan: Plan, rows: Sequence[_Row], rater: str | None) -> FilledSheet:
    """Check each row against its ticket, and read its answers."""
    items = _items_by_row(plan.cases, rows, plan.rules.seed)
    in_sheet = {plain(text) for item in items.values() for text in texts_of(item).values()}
    problems: _Problems = defaultdict(list)
    raters = _raters(rows, rater, problems)
    labels: dict[Hashable, tuple[int, Judgment]] = {}
    cleared: dict[str | None, set[EmptyField]] = defaultdict(set)
    stale = 0
    for row in (row for row in rows if row.answers):
        ticket, item = row.ticket, items.get(row.number)
        if ticket is None:
            problems[_problem("damaged")].append(row.number)
            continue
        if item is None:
            stale += 1
            continue
        fields = _fields_by_key(plan, [len(item.shown)])
        changed = {field.key for field in changed_fields(plan, item, ticket)}
        differing = _differing_texts(row, item, in_sheet)
        is_vouched_for = ticket.sample and not changed  # the first release's tickets cover less
        if any(is_vouched_for or name.startswith(("id", "input", "output")) for name in differing):
            problems[_problem("misplaced")].append(row.number)
        elif differing:  # the rater had another context, reference or guide
            changed = set(fields)
        if name_key(row.cells["sample"]) not in ("", ticket.sample) and ticket.sample:
            problems[_problem("other_sample")].append(row.number)
        answers = {key: answer for key, answer in row.answers.items() if key not in changed}
        stale += len(answers) < len(row.answers)
        for key, field in fields.items():
            if asks_to_clear(answers.get(key, "")):
                del answers[key]
                cleared[raters[row.number]].add(empty_field(item, field))
        given, wrong = _row_labels(plan, item, ticket, replace(row, answers=answers), raters[row.number])
        for problem in [*wrong, *_quotes_of_others(given, in_sheet)]:
            problems[problem].append(row.number)
        for label in given:
            number, first = labels.setdefault(rater_and_subject(label), (row.number, label))
            if value_of(first) != value_of(label):
                problems[_problem("twice", row=number)].append(row.number)
    notes = {
        (raters[row.number], item.case.id): _notes_by_system(item, row.cells)
        for row in rows
        if not row.answers and (item := items.get(row.number))
    }
    listed = [_in_rows(*each) for each in problems.items()]
    return FilledSheet([label for _, label in labels.values()], dict(cleared), notes, stale, listed)


def _problem(key: str, column: str | None = None, **values: object) -> Text:
    return _in_column(column, message(f"review.sheet.{key}", **values))


def _in_column(column: str | None, problem: Text) -> Text:
    return message(
        "review.sheet.in_column" if column else "review.sheet.in_row", column=column, problem=problem
    )


def _in_rows(problem: Text, rows: Sequence[int]) -> Text:
    numbers = list(dict.fromkeys(map(str, rows)))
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
                by_input[plain(each.input)].append(each)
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
    return [name for name, text in texts if name in row.cells and differs(name, text, row.cells[name])]


def _row_labels(
    plan: Plan, item: ReviewItem, ticket: Ticket, row: _Row, rater: str | None
) -> tuple[list[Judgment], list[Text]]:
    """Return a row's labels and its problems."""
    fields, answers = _fields_by_key(plan, [len(item.shown)]), row.answers
    problems = [_problem("no_such_question", key) for key in answers if key not in fields]
    sides = {note_key(side): system for side, system in [(None, None), *enumerate(item.shown)]}
    by_system = _notes_by_system(item, row.cells)
    notes = {key: by_system[system] for key, system in sides.items()}
    try:
        labels = labels_from(plan, item, ticket, notes | dict(answers), rater)
    except WrongAnswers as wrong:
        return [], [*problems, *(_in_column(*each) for each in wrong.problems.items())]
    answered = {(label.kind, label.criterion) for label in labels}
    if lost := [key for key in answers if key in fields and fields[key].question not in answered]:
        problems.append(_problem("incomplete_ranking", lost[0]))
    return labels, problems


def _notes_by_system(item: ReviewItem, cells: Mapping[str, str]) -> dict[str | None, str]:
    """Return a row's notes. One on the whole case stands for each output that has none."""
    shared = cells.get(note_key(None), "").strip()
    own = {system: cells.get(note_key(side), "").strip() or shared for side, system in enumerate(item.shown)}
    return dict([(None, shared), *own.items()])


def _quotes_of_others(labels: Sequence[Judgment], in_sheet: Collection[str]) -> Iterator[Text]:
    """Refuse errors that quote another output: the one sign of answers that were sorted on their own."""
    for label in labels:
        details = read_details(label.details)
        for error in details.errors or ():
            words = plain(error.span)
            is_astray = words and not error.found_in and error.issue_type != "Omission"
            if is_astray and any(words in text for text in in_sheet):
                key = answer_key("errors", label.criterion, details.sides[0])
                yield _problem("quotes_another", key, words=short(error.span))


def _raters(rows: Sequence[_Row], rater: str | None, problems: _Problems) -> dict[int, str | None]:
    """Return each row's rater. A name that is written once stands for the whole sheet."""
    cells = {row.number: row.cells.get("rater", "").strip() for row in rows}
    counts = Counter(filter(None, cells.values()))
    names = {name_key(name): name for name in counts}
    for name, usual in typos(counts):
        if name_key(name) != name_key(usual):
            problem = _problem("rater_typo", "rater", name=short(name), usual=short(usual))
            problems[problem] += [number for number, cell in cells.items() if cell == name]
    only = next(iter(names.values())) if len(names) == 1 else None
    unnamed = [row.number for row in rows if row.answers and not cells[row.number]]
    if unnamed and only and rater and name_key(rater) != name_key(only):
        problems[_problem("two_names", name=short(only), rater=rater)] += unnamed
    elif unnamed and len(names) > 1 and not rater:
        problems[_problem("many_names", names=short(", ".join(names.values())))] += unnamed
    return {number: cell or only or rater for number, cell in cells.items()}


def import_sheets(
    plan: Plan, store: Store, paths: Sequence[Path], rater: str | None, encoding: str | None = None
) -> list[Text]:
    """Save the labels of all the sheets or of none, and say what was done."""
    sheets, problems = {}, []
    for path in paths:
        try:
            sheets[path] = read_sheet(plan, path, rater, encoding)
        except InputError as error:
            problems.append(str(error))
    if problems:
        raise InputError("\n".join(problems))
    _refuse_rival_sheets(plan, sheets)
    said = []
    with store.transaction():
        for path, sheet in sheets.items():
            said += [message("review.import.file", path=path)] if len(sheets) > 1 else []
            said += _import_sheet(plan, store, path, sheet, rater)
    return said


def _refuse_rival_sheets(plan: Plan, sheets: Mapping[Path, FilledSheet]) -> None:
    """Refuse two answers by one rater. Sheets that come in together have no order, so neither is later."""
    first: dict[Hashable, tuple[Path, Hashable]] = {}
    for path, sheet in sheets.items():
        for label in (each for each in sheet.labels if each.judge):
            other, value = first.setdefault(rater_and_subject(label), (path, value_of(label)))
            if value != value_of(label):
                said = message("review.import.rivals", one=other, other=path, name=label.judge, id=label.id)
                raise InputError(said[plan.rules.language])


def _import_sheet(plan: Plan, store: Store, path: Path, sheet: FilledSheet, rater: str | None) -> list[Text]:
    """Save one sheet, so that no label or note is removed, replaced or doubled unasked."""
    setup = current_setup(plan, store)
    earlier = _by_rater([each.label for each in stored_labels(plan, plan.cases, store, setup)])
    is_named = all(label.judge for label in sheet.labels) and None not in sheet.cleared
    misspelt = dict(typos(Counter(label.judge or path.stem for label in sheet.labels), earlier))
    usual = {name_key(name): name for name in earlier}

    def name_of(written: str | None) -> str:
        return usual.setdefault(name_key(written or path.stem), written or path.stem)

    labels = [replace(label, judge=name_of(label.judge)) for label in sheet.labels]
    notes = {(name_of(name), id): written for (name, id), written in sheet.notes.items()}
    labels += [  # a row may bring a note to an answer that is saved already
        replace(label, judge=name, reason=note, flags=None)
        for name, own in earlier.items()
        for label in own.values()
        if (note := notes.get((name, label.id), {}).get(label.system))
    ]
    sheets: dict[str, _Given] = {name_of(name): {} for name in sheet.cleared}
    sheets |= _by_rater(labels)
    said = [typo_warning("rater", *pair) for pair in misspelt.items()]
    for name, given in sheets.items():
        other = misspelt.get(name)
        if other and _shared_count(given, earlier.get(other, {})):
            raise _unclear_rater(plan, path, message("review.import.typo", name=name, other=other), other)
        if (
            is_named
            and name not in earlier
            and (other := _rater_named_after_file(plan, store, path, given, earlier))
        ):
            if _differing_count(given, earlier[other]):
                said.append(_check_second_name(plan, path, name, other, given, earlier[other]))
            else:
                rename_rater(store, plan.name, other, name)
                earlier[name] = earlier.pop(other)
                said.append(message("review.import.renamed", old=other, name=name))
        own = earlier.get(name, {})
        fields = {each for by, asked in sheet.cleared.items() if name_of(by) == name for each in asked}
        cleared = sum(is_cleared(label, fields) for label in own.values())
        last = store.recall(_last_rater_key(plan, path))
        if not is_named and (doubt := _why_rater_is_unclear(name, given, cleared, earlier, last)):
            raise _unclear_rater(plan, path, *doubt)
        theirs = _with_earlier_notes([label for label in labels if label.judge == name], own)
        news = [label for label in theirs if label.kind != "rank" and _is_new(plan, label, own)]
        said += _import_summary(name, given, len(news), earlier, is_named=is_named)
        said += [message("review.import.cleared", name=name, count=cleared)] if cleared else []
        delete_cleared(plan, plan.cases, store, setup, name, fields)
        # A case's labels are saved together, since each holds all of its answers.
        changed = {label.id for label in news} | {field.id for field in fields}
        save_labels(store, plan.name, [label for label in theirs if label.id in changed])
    if len(sheets) == 1:
        store.remember(_last_rater_key(plan, path), *sheets)
    if rater and sheets and name_key(rater) not in map(name_key, sheets):
        said.append(message("review.import.rater_unused", rater=shlex.quote(rater)))
    stale = [message("review.import.stale", rows=sheet.stale)] if sheet.stale else []
    return [*(said or [message("review.import.nothing")]), *stale]


def _last_rater_key(plan: Plan, path: Path) -> str:
    """Name the note that holds the rater of the last file so named."""
    return f"sheet:{plan.name}:{_without_copy_marks(path.stem)}"


def _without_copy_marks(stem: str) -> str:
    return _COPY_MARKS.sub("", name_key(stem))


def _rater_named_after_file(
    plan: Plan, store: Store, path: Path, given: _Given, earlier: Mapping[str, _Given]
) -> str | None:
    """Return the rater of these cases who got their name from a file called as this one is."""
    names = (name for name in earlier if _without_copy_marks(name) == _without_copy_marks(path.stem))
    found = next((name for name in names if _shared_count(given, earlier[name])), None)
    return found if store.recall(_last_rater_key(plan, path)) else None


def _check_second_name(plan: Plan, path: Path, name: str, other: str, given: _Given, theirs: _Given) -> Text:
    """Warn that two names may be one person, or refuse a sheet so alike that they would count twice."""
    names = {"old": shlex.quote(other), "name": shlex.quote(name)}
    if _is_alike(given, theirs):
        raise InputError(message("review.import.nearly_the_same", path=path, **names)[plan.rules.language])
    return message("review.import.may_be_one", **names)


def _by_rater(labels: Sequence[Judgment]) -> dict[str, _Given]:
    spellings: dict[str, str] = {}
    raters: dict[str, dict[Hashable, Judgment]] = defaultdict(dict)
    for label in (label for label in labels if label.kind != "rank"):  # places count through their verdicts
        name = spellings.setdefault(name_key(label.judge or ""), label.judge or "")
        raters[name][subject_of(label)] = label
    return dict(raters)


def _with_earlier_notes(labels: Sequence[Judgment], own: _Given) -> list[Judgment]:
    """Keep each saved note whose cell is empty, since an empty cell says nothing."""

    def noted(label: Judgment) -> Hashable:
        return label.id, label.kind == "score" and label.system

    notes = {noted(label): label.reason for label in own.values() if label.reason}
    reasons = (label.reason or notes.get(noted(label)) for label in labels)
    return [
        replace(label, reason=None if asks_to_clear(reason or "") else reason)
        for label, reason in zip(labels, reasons, strict=True)
    ]


def _is_new(plan: Plan, label: Judgment, own: _Given) -> bool:
    """Say whether a label changes the saved one, or confirms it for the random sample or a new wording."""
    if (old := own.get(subject_of(label))) is None:
        return True
    wording = read_details(label.details).wording
    is_today = wording and not is_reworded(wording, plan.rules.criteria, label.kind, label.criterion)
    confirms = (label.sample, old.sample) == ("random", "routed") or (old.flags == "reworded" and is_today)
    return bool(confirms) or (value_of(label), label.reason) != (value_of(old), old.reason)


def _why_rater_is_unclear(
    name: str, given: _Given, cleared: int, earlier: Mapping[str, _Given], last: str | None
) -> tuple[Text, str] | None:
    """Say why a file's name may not be its rater's. `last` is the rater of the last file so named."""
    if differing := _differing_count(given, earlier.get(name, {})) + cleared:
        return message("review.import.would_replace", count=differing, name=name), name
    if given.keys() <= earlier.get(name, {}).keys():
        return None
    is_copy = bool(_COPY_MARKS.search(name_key(name)))
    for other, theirs in sorted(earlier.items(), key=lambda each: _differing_count(given, each[1])):
        is_like_theirs = is_copy or other == last or _is_alike(given, theirs)
        if other != name and _shared_count(given, theirs) and is_like_theirs:
            return message("review.import.may_be_a_copy", other=other), other
    return None


def _unclear_rater(plan: Plan, path: Path, problem: Text, other: str) -> InputError:
    said = message("review.import.unclear", path=path, problem=problem, rater=shlex.quote(other))
    return InputError(said[plan.rules.language])


def _import_summary(
    name: str, given: _Given, saved: int, earlier: Mapping[str, _Given], *, is_named: bool
) -> Iterator[Text]:
    own = earlier.get(name, {})
    yield message(f"review.import.{'saved' if is_named else 'saved_as_file'}", count=saved, name=name)
    if replaced := _differing_count(given, own):
        yield message("review.import.replaced", count=replaced, name=name)
    if same := len(given) - saved:
        yield message(f"review.import.{'same' if is_named else 'same_unnamed'}", count=same)
    for other, theirs in earlier.items():
        if given and not own and given.keys() <= theirs.keys() and not _differing_count(given, theirs):
            yield message("review.import.as_another", old=shlex.quote(other), name=shlex.quote(name))


def _is_alike(one: _Given, other: _Given) -> bool:
    return _shared_count(one, other) - _differing_count(one, other) >= _ALIKE * _shared_count(one, other)


def _shared_count(one: _Given, other: _Given) -> int:
    return len(one.keys() & other.keys())


def _differing_count(one: _Given, other: _Given) -> int:
    return sum(value_of(one[subject]) != value_of(other[subject]) for subject in one.keys() & other.keys())
