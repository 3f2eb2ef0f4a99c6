"""The rows of a filled sheet, each checked against its ticket."""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from string import ascii_uppercase

from msgspec import Struct

from shinpan.calls import digest
from shinpan.cases import Case
from shinpan.data.labels.hash_only_labels import order_shown
from shinpan.data.labels.rater_view import answer_key, fingerprint, passages_fingerprint
from shinpan.data.labels.staleness import subject_of
from shinpan.data.spellings import name_key, typos
from shinpan.details import read_details
from shinpan.judgments import Judgment
from shinpan.messages import message
from shinpan.pipeline.plan import Plan
from shinpan.review.answer_text import asks_to_clear
from shinpan.review.answers import WrongAnswers, labels_from, value_of
from shinpan.review.cleared import EmptyField, empty_field
from shinpan.review.form import fields_for, note_key
from shinpan.review.queue import ReviewItem, Sample, blinded
from shinpan.review.sheet_texts import may_have_become, plain, texts_of
from shinpan.review.tickets import Ticket, changed_fields, read_ticket
from shinpan.text import Text, short

Problems = dict[Text, list[int]]  # the rows that have each


class FilledSheet(Struct, frozen=True):
    labels: list[Judgment]
    cleared: dict[str | None, set[EmptyField]]  # by rater, the answers that they ask to remove
    # Of rows with no answer, by rater and case: the notes by system, with that on a comparison under None.
    notes: dict[tuple[str | None, str], dict[str | None, str]]
    stale: int  # rows that answer texts or questions which have since changed
    problems: list[Text]


class SheetRow(Struct, frozen=True):
    number: int
    cells: Mapping[str, str]  # the texts, notes, id, rater, sample and ticket
    fields: Mapping[str, str]  # the cells to answer in

    @property
    def answers(self) -> dict[str, str]:
        return {key: cell for key, cell in self.fields.items() if cell}

    @property
    def ticket(self) -> Ticket | None:
        return read_ticket(self.cells["ticket"])

    @property
    def sample(self) -> Sample:
        written = (self.ticket and self.ticket.sample) or name_key(self.cells["sample"])
        return "random" if written == "random" else "routed"


def labels_in_rows(plan: Plan, rows: Sequence[SheetRow], rater: str | None) -> FilledSheet:
    items = _items(plan.cases, rows, plan.rules.seed)
    in_sheet = {plain(text) for item in items.values() for text in texts_of(item).values()}
    problems: Problems = defaultdict(list)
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
        changed = {field.key for field in changed_fields(plan, item, ticket)}
        differing = _differing_texts(row, item, in_sheet)
        is_vouched_for = ticket.sample and not changed  # the first release's tickets cover less
        if any(is_vouched_for or name.startswith(("id", "input", "output")) for name in differing):
            problems[_problem("misplaced")].append(row.number)
        elif differing:  # the rater had another context, reference or guide
            changed = {field.key for field in fields_for(plan, len(item.shown))}
        if name_key(row.cells["sample"]) not in ("", ticket.sample) and ticket.sample:
            problems[_problem("other_sample")].append(row.number)
        answers = {key: answer for key, answer in row.answers.items() if key not in changed}
        stale += len(answers) < len(row.answers)
        for field in fields_for(plan, len(item.shown)):
            if asks_to_clear(answers.get(field.key, "")):
                del answers[field.key]
                cleared[raters[row.number]].add(empty_field(item, field))
        given, wrong = _labels(plan, item, ticket, answers, row.cells, raters[row.number])
        for problem in [*wrong, *_quotes_of_others(given, in_sheet)]:
            problems[problem].append(row.number)
        for label in given:
            number, first = labels.setdefault(
                (name_key(label.judge or ""), subject_of(label)), (row.number, label)
            )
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


def _items(cases: Sequence[Case], rows: Sequence[SheetRow], seed: int) -> dict[int, ReviewItem]:
    """By row, the case and the systems that now have the texts which its ticket names."""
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


def _order_in_cells(row: SheetRow, ticket: Ticket, case: Case) -> tuple[str, ...] | None:
    """Cells that give the ticket are the texts that were exported, however the case is read now."""
    cells = [row.cells.get(f"output {side}", "") for side in ascii_uppercase[: len(case.outputs)]]
    systems = {fingerprint(output.text): system for system, output in case.outputs.items()}
    shown = tuple(systems[each] for each in map(fingerprint, cells) if each in systems)
    return (
        shown
        if digest(case.id, case.input, cells) == ticket.texts and len(set(shown)) == len(cells)
        else None
    )


def _differing_texts(row: SheetRow, item: ReviewItem, in_sheet: Collection[str]) -> list[str]:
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


def _labels(
    plan: Plan,
    item: ReviewItem,
    ticket: Ticket,
    answers: Mapping[str, str],
    cells: Mapping[str, str],
    rater: str | None,
) -> tuple[list[Judgment], list[Text]]:
    """A row's labels, and its problems."""
    fields = {field.key: field for field in fields_for(plan, len(item.shown))}
    problems = [_problem("no_such_question", key) for key in answers if key not in fields]
    sides = {note_key(side): system for side, system in [(None, None), *enumerate(item.shown)]}
    by_system = _notes_by_system(item, cells)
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
    """A note on the whole case stands for each output that has none."""
    shared = cells.get(note_key(None), "").strip()
    own = {system: cells.get(note_key(side), "").strip() or shared for side, system in enumerate(item.shown)}
    return dict([(None, shared), *own.items()])


def _quotes_of_others(labels: Sequence[Judgment], in_sheet: Collection[str]) -> Iterator[Text]:
    """Errors that quote another output are the one sign of answers that were sorted on their own."""
    for label in labels:
        details = read_details(label.details)
        for error in details.errors or ():
            words = plain(error.span)
            is_astray = words and not error.found_in and error.issue_type != "Omission"
            if is_astray and any(words in text for text in in_sheet):
                key = answer_key("errors", label.criterion, details.sides[0])
                yield _problem("quotes_another", key, words=short(error.span))


def _raters(rows: Sequence[SheetRow], rater: str | None, problems: Problems) -> dict[int, str | None]:
    """By row. A name that is written once stands for the whole sheet."""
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
