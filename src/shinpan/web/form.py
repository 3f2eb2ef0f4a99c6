"""Which cases raters are shown, and what they are asked about each."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from string import ascii_uppercase
from typing import Literal

import polars as pl
from msgspec import Struct, structs

from shinpan.calls import digest
from shinpan.cases import Case, blind_order, sample_place, shown_hash
from shinpan.data.cells import number_in
from shinpan.data.stale_labels import Conditions, answer_key, replaced_conditions, seen_of
from shinpan.errors import InputError, choices_hint
from shinpan.judgments import OVERALL, Kind, ListedError, Wording
from shinpan.messages import message
from shinpan.methods.errors import issue_types, severity_meanings, type_meanings
from shinpan.methods.prompting import fill_placeholders
from shinpan.methods.registry import method_of, specs_in_use
from shinpan.reports.words import Words
from shinpan.run_record import ByCase
from shinpan.runner.labels import questions_of, wording_of
from shinpan.runner.plan import Plan
from shinpan.runner.planning import resolve, store_path, with_outputs_only
from shinpan.runner.questions import with_function_ids, with_saved_steps
from shinpan.store import Store, list_runs, load_run
from shinpan.suite.schema import Criterion, ErrorSettings, LabelledExample, Rubric, Suite
from shinpan.text import Text, fold, short
from shinpan.text_file import FilePath

# Which cases people are shown, in what order, and with their outputs on which side.

Sample = Literal["random", "routed"]

_CLOSE_GAP = 0.1


class ReviewItem(Struct, frozen=True):
    case: Case
    shown: tuple[str, ...]  # the systems, shuffled; raters see only A, B, ...
    sample: Sample

    @property
    def ticket(self) -> str:
        """Names the texts on each side. A page or a sheet adds the questions: see `tickets`."""
        return shown_hash(self.case, self.shown)


def blinded(case: Case, sample: Sample, seed: int) -> ReviewItem:
    return ReviewItem(case, blind_order(case, seed), sample)


def review_queue(cases: Sequence[Case], by_case: ByCase | None, size: int, seed: int) -> list[ReviewItem]:
    """The random sample, drawn from all cases before any routing, and then the doubtful cases.

    Any first part of the sample is itself a random sample, so a rater may stop anywhere.
    """
    sample = sorted(cases, key=lambda case: sample_place(case.id, seed))[:size]
    others = {case.id: case for case in cases}
    for case in sample:
        del others[case.id]
    routed = [others[id] for id in _doubtful(by_case) if id in others] if by_case is not None else []
    return [blinded(case, "random", seed) for case in sample] + [
        blinded(case, "routed", seed) for case in routed
    ]


def _doubtful(by_case: ByCase) -> list[str]:
    flipped = pl.col("doubt") == "position_flip"
    close = flipped & (pl.col("quality_gap") < _CLOSE_GAP).fill_null(False)
    urgency = pl.when(close).then(0).when(flipped).then(1).when(pl.col("doubt") == "low_confidence").then(2)
    doubtful = by_case.drop_nulls("doubt").sort(urgency.otherwise(3), "confidence", "id")
    return doubtful["id"].unique(maintain_order=True).to_list()


# What a rater is asked about a case. The page and the spreadsheet ask the same.

_MOST_CHOICES = 11


class FormField(Struct, frozen=True):
    kind: Literal["score", "errors", "preference", "place"]
    criterion: Criterion
    side: int | None = None  # the output that it is about; a preference is about both
    choices: tuple[str, ...] = ()  # none for a free number or a list of errors

    @property
    def key(self) -> str:
        return answer_key(self.kind, self.criterion.name, self.side)

    @property
    def question(self) -> tuple[Kind, str]:
        """The kind and criterion of the label that it gives."""
        return "score" if self.kind in ("score", "errors") else "verdict", self.criterion.name


def fields_for(plan: Plan, outputs: int) -> list[FormField]:
    """Preferences are asked for where the gate uses them: overall, and for the criteria it lists."""
    fields = [
        FormField("errors", criterion, side)
        if method_of(criterion).lists_errors
        else FormField("score", criterion, side, _scores(criterion))
        for side in range(outputs)
        for criterion in plan.rules.criteria
        if method_of(criterion).bind and not method_of(criterion).compares
    ]
    compared = [each for each in plan.rules.criteria if method_of(each).compares]
    if any(spec.compares for spec in specs_in_use(plan.judging)) and outputs > 1:
        overall = Criterion(name=OVERALL)
        for criterion in [*(each for each in compared if each.name in plan.rules.gate.criteria), overall]:
            fields += _comparing(criterion, outputs)
    return fields


def _scores(criterion: Criterion) -> tuple[str, ...]:
    scores = range(criterion.scale[0], criterion.scale[1] + 1)
    return (
        tuple(map(str, scores))
        if method_of(criterion).scores_by_rubric and len(scores) <= _MOST_CHOICES
        else ()
    )


def _comparing(criterion: Criterion, outputs: int) -> list[FormField]:
    if outputs == 2:
        return [FormField("preference", criterion, choices=("A", "tie", "B"))]
    # Asking only about the pairs that hold the baseline would give it away.
    places = tuple(str(place + 1) for place in range(outputs))
    return [FormField("place", criterion, side, places) for side in range(outputs)]


def note_key(side: int | None) -> str:
    """Of the note on one output, or with no side on the comparison."""
    return "note" if side is None else f"note {ascii_uppercase[side]}"


def note_key_of(field: FormField) -> str:
    return note_key(field.side if field.question[0] == "score" else None)


def note_keys(fields: Iterable[FormField]) -> list[str]:
    return list(dict.fromkeys(map(note_key_of, fields)))


def criteria_behind(plan: Plan, field: FormField) -> list[Criterion]:
    """An overall preference is about all the criteria that are compared."""
    criteria = plan.judging.criteria
    named = [each for each in criteria if each.name == field.criterion.name]
    return named or [each for each in criteria if method_of(each).compares] or list(criteria)


# An answer as it is written, on the page or in a sheet: a number, a choice, or a list of errors.

NO_ERRORS = "none"

_PLACE = re.compile(r"[@＠](\w{1,9}) ?[:：] ?(\d{1,9}) ?[-－−‐–—ー~～〜] ?(\d{1,9})\s*$")
_NO_ERRORS = re.compile(
    r"(?:none|0|no (?:errors?|issues?|problems?)|(?:特に)?(?:(?:問題|誤り|間違い|エラー|指摘|該当)は?)?"
    r"(?:なし|無し|ナシ|ありません))[.。]?"
)


class WrongAnswer(Exception):
    def __init__(self, problem: Text) -> None:
        super().__init__(problem.en)
        self.problem = problem


def read_number(answer: str, low: int, high: int, *, whole: bool) -> float:
    number, values = number_in(answer), {"answer": short(answer), "low": low, "high": high}
    if number is None or not low <= number <= high:
        raise WrongAnswer(message("review.answer.not_a_number", **values))
    if whole and not number.is_integer():
        raise WrongAnswer(message("review.answer.not_whole", **values))
    return number


def read_choice(answer: str, names: Collection[str], section: str) -> str:
    """The name that was meant, in any letter case or width, and in any words that a page has for it."""
    for name in names:
        if _folded(answer) in _spellings(name, section):
            return name
    choices = "、".join(Words("ja").name(section, name) for name in names)
    hint = choices_hint(answer.strip(), names)
    raise WrongAnswer(
        message("review.answer.not_a_choice", answer=short(answer.strip()), hint=hint, choices=choices)
    )


def asks_to_clear(cell: str) -> bool:
    """An empty cell says nothing, so a rater who wants a saved answer or note removed writes this."""
    return _folded(cell) in ("[clear]", "[消去]", "【消去】")


def is_word_of_ours(cell: str) -> bool:
    return _folded(cell) in {"a", "b", *_spellings("tie", "name")} or _says_no_errors(cell)


def read_errors(answer: str, settings: ErrorSettings, texts: Mapping[str, str]) -> list[ListedError]:
    """A line may end in the place of its words, as in `@output:3-5`. A place of other words is ignored."""
    errors = []
    for line in (line for line in answer.splitlines() if line.strip() and not _says_no_errors(line)):
        parts = re.split("[|｜]", line, maxsplit=2)
        if len(parts) < 3:
            raise WrongAnswer(message("review.answer.not_an_error", line=short(line)))
        severity = read_choice(parts[0], settings.severity_weights, "severity")
        issue_type = read_choice(parts[1], issue_types(settings), "issue_type")
        error = ListedError(issue_type, "", severity, parts[2].strip(), "")
        if (place := _PLACE.search(parts[2])) and (name := _folded(place[1])) in texts:
            error = structs.replace(error, span=parts[2][: place.start()].strip())
            start, end = int(place[2]), int(place[3])
            if error.span and fold(texts[name][start:end]) == fold(error.span):
                error = structs.replace(error, found_in=name, start=start, end=end)
        errors.append(error)
    return errors


def written_errors(errors: Sequence[ListedError]) -> str:
    """What `read_errors` reads back as these."""
    lines = (
        f"{each.severity} | {each.issue_type} | {each.span}"
        + (f" @{each.found_in}:{each.start}-{each.end}" if each.found_in else "")
        for each in errors
    )
    return "\n".join(lines) or NO_ERRORS


def _spellings(name: str, section: str) -> set[str]:
    words = (Words("en"), Words("ja"))
    on_the_page = (say("review.tie") if name == "tie" else say.name(section, name) for say in words)
    return set(map(_folded, [name, Words("ja").name(section, name), *on_the_page]))


def _says_no_errors(line: str) -> bool:
    return bool(_NO_ERRORS.fullmatch(_folded(line)))


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold().strip()


# What raters are told about a question, which is all that the judge is told.

Guidance = dict[str, list[str]]  # lines, by their heading


def worded_for(plan: Plan, case: Case) -> Plan:
    """Fill the criteria's placeholders from this case, as they are filled for the judge."""
    criteria = tuple(fill_placeholders(each, case) for each in plan.judging.criteria)
    return replace(plan, judging=replace(plan.judging, criteria=criteria))


def question_lines(plan: Plan, field: FormField, say: Words) -> list[str]:
    """What stands beside the question itself: what is asked, and which way is better."""
    criteria, lines = criteria_behind(plan, field), []
    for each in criteria:
        low, high = each.scale
        parts = [each.description] if each.description else []
        if field.kind == "score":
            best, worst = (low, high) if each.lower_is_better else (high, low)
            share = [say("review.share")] if each.method == "facts" else []
            parts += [*share, say("review.direction", best=best, worst=worst)]
        elif each.lower_is_better:
            parts.append(say("review.less_is_better"))
        name = f"{say.criterion(each.name)}: " if len(criteria) > 1 else ""
        lines += [name + say.sentences(parts)] if parts else []
    return lines


def guidance_for(plan: Plan, fields: Iterable[FormField], say: Words) -> Guidance:
    """The longer part, once for all the fields that share it."""
    guidance: Guidance = {}
    for field in fields:
        for criterion in criteria_behind(plan, field):
            guidance |= _of_criterion(criterion, say)
        if field.kind == "errors":
            guidance[say("review.issue_type")] = _meanings(type_meanings(plan.judging), "issue_type", say)
            guidance[say("review.severity")] = _meanings(severity_meanings(plan.judging), "severity", say)
    return {heading: lines for heading, lines in guidance.items() if lines}


def _of_criterion(criterion: Criterion, say: Words) -> Guidance:
    name, rubric = say.criterion(criterion.name), criterion.rubric or Rubric()
    steps = () if criterion.steps == "auto" else criterion.steps
    return {
        say("review.rubric", criterion=name): list(_rubric_lines(rubric, say)),
        say("review.steps", criterion=name): [f"{at}. {step}" for at, step in enumerate(steps, 1)],
        say("review.examples", criterion=name): [_example(each, say) for each in rubric.examples],
    }


def _rubric_lines(rubric: Rubric, say: Words) -> Iterator[str]:
    for level in rubric.levels:
        label = f" ({level.label})" if level.label else ""
        example = [say("review.example", example=level.example)] if level.example else []
        yield "\n".join([f"{level.score}{label}: {level.description}", *level.characteristics, *example])
    yield from (f"{edge.situation} → {edge.guidance}" for edge in rubric.edge_cases)
    yield from rubric.guidelines


def _example(example: LabelledExample, say: Words) -> str:
    errors = None if example.errors is None else "\n".join(example.errors) or say("review.no_errors")
    parts = {
        "input": example.input,
        "context": example.context,
        "example_output" if example.worse_output is None else "example_better": example.output,
        "example_worse": example.worse_output,
        "example_answer": errors if example.score is None else str(example.score),
        "example_note": example.note,
    }
    return "\n".join(f"{say(f'review.{key}')}: {text}" for key, text in parts.items() if text)


def _meanings(meanings: Mapping[str, str], section: str, say: Words) -> list[str]:
    return [": ".join(filter(None, (say.name(section, name), text))) for name, text in meanings.items()]


# The ticket that goes out with a case, on the page or in a sheet, and says on return what was answered.

# The first release's tickets end after the hash.
_TICKET = re.compile(r"(sha256:[0-9a-f]{32})(?:-(random|routed)((?:-[0-9a-f]{12})*)-end)?")
_NAME_DIGITS = 6


class Ticket(Struct, frozen=True):
    texts: str  # Item.ticket
    sample: str | None
    terms: Conditions  # names and values, as short hashes

    def wording(self, question: tuple[str, str]) -> Wording:
        """Return the words that the rater was asked in. Tickets of formats 1 and 2 do not say."""
        return tuple(self.terms.get(_wording_name(question), ()))


def ticket_for(plan: Plan, item: ReviewItem) -> str:
    terms = _shown_with(item)
    for field in fields_for(plan, len(item.shown)):
        terms |= _asked(plan, field)
        terms[_wording_name(field.question)] = list(wording_of(plan.rules.criteria, *field.question))
    marks = (name + value for name, values in terms.items() for value in values)
    return "-".join([item.ticket, item.sample, *marks, "end"])


def read_ticket(written: str) -> Ticket | None:
    found = _TICKET.fullmatch(written.strip().lower())
    if found is None:
        return None
    terms = defaultdict(list)
    for mark in (found[3] or "").split("-")[1:]:
        terms[mark[:_NAME_DIGITS]].append(mark[_NAME_DIGITS:])
    return Ticket(found[1], found[2], dict(terms))


def changed_fields(plan: Plan, item: ReviewItem, ticket: Ticket) -> list[FormField]:
    """The fields whose answer would be stale, for an item that has the ticket's texts."""
    fields = fields_for(plan, len(item.shown))
    if any(replaced_conditions(ticket.terms, _shown_with(item))):
        return fields
    return [field for field in fields if any(replaced_conditions(ticket.terms, _asked(plan, field)))]


def _wording_name(question: tuple[str, str]) -> str:
    return digest(question, "wording")[-_NAME_DIGITS:]


def _shown_with(item: ReviewItem) -> dict[str, list[str]]:
    seen = seen_of(item.case, item.shown)
    contexts = {f"context {side}": context for side, context in enumerate(seen.contexts)}
    texts = contexts | {"reference": seen.reference, "guide": seen.guide}
    return _hashed({name: [text] for name, text in texts.items() if text}, "")


def _asked(plan: Plan, field: FormField) -> dict[str, list[str]]:
    terms = dict(questions_of(plan.judging)[field.question])
    if "method" in terms:  # one mark for these three keeps the ticket short
        terms["method"] = [str([terms.pop(name) for name in ("method", "scale", "direction")])]
    return _hashed(terms, field.question)


def _hashed(terms: Conditions, owner: object) -> dict[str, list[str]]:
    return {
        digest(owner, name)[-_NAME_DIGITS:]: [digest(value)[-_NAME_DIGITS:] for value in values]
        for name, values in terms.items()
    }


# What `shinpan review` works on.


def plan_to_review(suite: Suite, store: FilePath | None = None) -> Plan:
    plan = with_outputs_only(resolve(suite, store_path(suite, store), labelled=False))
    if not any(fields_for(plan, size) for size in {len(case.outputs) for case in plan.cases}):
        raise InputError(f"The suite '{plan.name}' has only checks, so there is nothing for people to label.")
    return plan


def with_judges_steps(plan: Plan, store: Store) -> Plan:
    """Raters get the steps that the judge has written for itself."""
    judges = with_function_ids(plan.judges, store)
    return replace(plan, judging=with_saved_steps(plan.judging, judges[0], store)) if judges else plan


def has_run(plan: Plan, store: Store) -> bool:
    return any(run.name == plan.name for run in list_runs(store))


def queue_for(plan: Plan, store: Store, size: int) -> list[ReviewItem]:
    """Before the suite's first run there is only the random sample."""
    by_case = load_run(store, name=plan.name).by_case if has_run(plan, store) else None
    return review_queue(plan.cases, by_case, size, plan.rules.seed)
