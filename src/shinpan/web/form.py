"""Which cases raters are shown and what they are asked about each, on the page and in a sheet alike."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from string import ascii_uppercase
from typing import Literal

import polars as pl
from msgspec import Struct, structs

from shinpan.calls import digest
from shinpan.cases import Case, blind_order, sample_place, shown_hash
from shinpan.data.stale_labels import Conditions, answer_key, replaced_conditions, seen_of
from shinpan.errors import InputError
from shinpan.judgments import OVERALL, Kind, Wording
from shinpan.messages import criterion_title
from shinpan.methods.checks import cell_of
from shinpan.methods.errors import severity_meanings, type_meanings
from shinpan.methods.placeholders import fill_placeholders
from shinpan.methods.registry import items_of, method_of, specs_in_use
from shinpan.reports.words import Words
from shinpan.run_record import ByCase
from shinpan.runner.function_ids import with_function_ids
from shinpan.runner.labels import hash_of_items, questions_of, wording_of
from shinpan.runner.plan import Plan
from shinpan.runner.planning import plan_from_store, with_outputs_only
from shinpan.runner.questions import with_saved_steps
from shinpan.store import Store, load_run, run_names
from shinpan.suite.schema import Criterion, LabelledExample, Rubric, Suite
from shinpan.text_file import FilePath

Sample = Literal["random", "routed"]
Guidance = dict[str, list[str]]  # lines, by their heading

YES, NO = "yes", "no"  # the answers to an item

_CLOSE_GAP = 0.1
_MOST_CHOICES = 11
# The first release's tickets end after the hash.
_TICKET = re.compile(r"(sha256:[0-9a-f]{32})(?:-(random|routed)((?:-[0-9a-f]{12})*)-end)?")
_NAME_DIGITS = 6


class ReviewItem(Struct, frozen=True, dict=True):
    case: Case
    shown: tuple[str, ...]  # the systems, shuffled; raters see only A, B, ...
    sample: Sample

    @cached_property
    def ticket(self) -> str:
        """The hash of the texts on each side. `ticket_for` adds the questions to it."""
        return shown_hash(self.case, self.shown)


def plan_to_review(suite: Suite, store: FilePath | None = None) -> Plan:
    plan = with_outputs_only(plan_from_store(suite, store, labelled=False))
    if not any(_has_questions(plan, case) for case in plan.cases):
        raise InputError(f"The suite '{plan.name}' has only checks, so there is nothing for people to label.")
    return plan


def _has_questions(plan: Plan, case: Case) -> bool:
    fields = fields_for(plan, len(case.outputs))
    return any(field.kind != "item" or _asked_items(field.criterion, case) for field in fields)


def with_judges_steps(plan: Plan, store: Store) -> Plan:
    """Add the steps that the judge has written for itself, so that raters get them too."""
    judges = with_function_ids(plan.judges, store)
    return replace(plan, judging=with_saved_steps(plan.judging, judges[0], store)) if judges else plan


def has_run(plan: Plan, store: Store) -> bool:
    return bool(run_names(store, plan.name))


def queue_for(plan: Plan, store: Store, size: int) -> list[ReviewItem]:
    """Return the cases to label. Before the suite's first run, there is only the random sample."""
    by_case = load_run(store, name=plan.name).by_case if has_run(plan, store) else None
    has_items = any(method_of(each).items_of for each in plan.rules.criteria)
    cases = [case for case in plan.cases if not has_items or _has_questions(plan, case)]
    return review_queue(cases, by_case, size, plan.rules.seed)


def review_queue(cases: Sequence[Case], by_case: ByCase | None, size: int, seed: int) -> list[ReviewItem]:
    """Return a random sample of all the cases, and then the doubtful ones among the rest.

    Any first part of the sample is itself a random sample, so a rater may stop anywhere.
    """
    shuffled = sorted(cases, key=lambda case: sample_place(case.id, seed))
    rest = {case.id: case for case in shuffled[size:]}
    doubtful = [] if by_case is None else _doubtful_ids(by_case)
    routed = [blinded(rest[id], "routed", seed) for id in doubtful if id in rest]
    return [blinded(case, "random", seed) for case in shuffled[:size]] + routed


def blinded(case: Case, sample: Sample, seed: int) -> ReviewItem:
    return ReviewItem(case, blind_order(case, seed), sample)


def _doubtful_ids(by_case: ByCase) -> list[str]:
    flipped = pl.col("doubt") == "position_flip"
    close = flipped & (pl.col("quality_gap") < _CLOSE_GAP).fill_null(False)
    urgency = pl.when(close).then(0).when(flipped).then(1).when(pl.col("doubt") == "low_confidence").then(2)
    doubtful = by_case.drop_nulls("doubt").sort(urgency.otherwise(3), "confidence", "id")
    return doubtful["id"].unique(maintain_order=True).to_list()


def texts_of(item: ReviewItem) -> dict[str, str]:
    case = item.case
    shared = {"context": "\n\n".join(case.context), "reference": case.reference, "guide": case.guide}
    texts = {"id": case.id, "input": case.input} | {name: text for name, text in shared.items() if text}
    for side, system in zip(ascii_uppercase, item.shown, strict=False):
        texts[f"output {side}"] = case.outputs[system].text
        if (passages := case.outputs[system].passages) is not None:
            texts[f"context {side}"] = "\n\n".join(passages)
    return texts


def texts_with_points(plan: Plan, item: ReviewItem) -> set[str]:
    """Name the texts that are a column of items too. They hold the points, which no judge is told."""
    columns = (each.items for each in plan.rules.criteria if isinstance(each.items, str))
    cells = {cell_of(structs.replace(item.case, outputs={}), "", column) for column in columns}
    texts = texts_of(item).items()
    return {name for name, text in texts if text in cells and name in ("context", "reference", "guide")}


class AskedItem(Struct, frozen=True):
    number: int  # from 1, among the items that a judge answers
    count: int
    text: str


class FormField(Struct, frozen=True):
    kind: Literal["score", "errors", "item", "preference", "place"]
    criterion: Criterion
    side: int | None = None  # the output that it is about; a preference is about both
    choices: tuple[str, ...] = ()  # none for a free number or a list of errors
    item: AskedItem | None = None  # with none, a field of the kind `item` stands for a whole checklist

    @property
    def key(self) -> str:
        return item_key(self.label_key, self.item.number) if self.item else self.label_key

    @property
    def label_key(self) -> str:
        """The key that an output's items share, since their answers are one label."""
        return answer_key(self.kind, self.criterion.name, self.side)

    @property
    def question(self) -> tuple[Kind, str]:
        """The kind and criterion of the label that it gives."""
        return "score" if self.kind in ("score", "errors", "item") else "verdict", self.criterion.name


def item_key(label_key: str, number: int) -> str:
    return f"{label_key} #{number}"


def fields_of(plan: Plan, item: ReviewItem) -> list[FormField]:
    """Return all that is asked about one case, with a field for each item of each output."""
    return [each for field in fields_for(plan, len(item.shown)) for each in itemised(field, item.case)]


def itemised(field: FormField, case: Case) -> list[FormField]:
    if field.kind != "item":
        return [field]
    return [structs.replace(field, item=each) for each in _asked_items(field.criterion, case)]


def _asked_items(criterion: Criterion, case: Case) -> list[AskedItem]:
    texts = [each.text for each in items_of(criterion, case) if not each.check]
    return [AskedItem(number, len(texts), text) for number, text in enumerate(texts, 1)]


def fields_for(plan: Plan, outputs: int) -> list[FormField]:
    """Return the questions about any case. Preferences are asked overall, and where the gate lists them."""
    fields = [
        _score_field(criterion, side)
        for side in range(outputs)
        for criterion in plan.rules.criteria
        if method_of(criterion).bind and not method_of(criterion).compares
    ]
    compared = [each for each in plan.rules.criteria if method_of(each).compares]
    if any(spec.compares for spec in specs_in_use(plan.judging)) and outputs > 1:
        gated = [each for each in compared if each.name in plan.rules.gate.criteria]
        for criterion in [*gated, Criterion(name=OVERALL)]:
            fields += _comparison_fields(criterion, outputs)
    return fields


def _score_field(criterion: Criterion, side: int) -> FormField:
    if method_of(criterion).items_of:
        return FormField("item", criterion, side, (YES, NO))
    if method_of(criterion).lists_errors:
        return FormField("errors", criterion, side)
    return FormField("score", criterion, side, _score_choices(criterion))


def _score_choices(criterion: Criterion) -> tuple[str, ...]:
    scores = range(criterion.scale[0], criterion.scale[1] + 1)
    has_buttons = method_of(criterion).scores_by_rubric and len(scores) <= _MOST_CHOICES
    return tuple(map(str, scores)) if has_buttons else ()


def _comparison_fields(criterion: Criterion, outputs: int) -> list[FormField]:
    if outputs == 2:
        return [FormField("preference", criterion, choices=("A", "tie", "B"))]
    # Asking only about the pairs that hold the baseline would give it away.
    places = tuple(str(place + 1) for place in range(outputs))
    return [FormField("place", criterion, side, places) for side in range(outputs)]


def note_key(side: int | None) -> str:
    """Return the key of the note on one output, or with no side, of the note on the comparison."""
    return "note" if side is None else f"note {ascii_uppercase[side]}"


def note_key_of(field: FormField) -> str:
    return note_key(field.side if field.question[0] == "score" else None)


def words_for(plan: Plan) -> Words:
    titles = {each.name: criterion_title(each.name, each.method) for each in plan.judging.criteria}
    return Words(plan.rules.language, titles)


def worded_for(plan: Plan, case: Case) -> Plan:
    """Fill the criteria's placeholders from this case, as they are filled for the judge."""
    criteria = tuple(fill_placeholders(each, case) for each in plan.judging.criteria)
    return replace(plan, judging=replace(plan.judging, criteria=criteria))


def question_lines(plan: Plan, field: FormField, say: Words) -> list[str]:
    """Return the lines under a question: what is asked, and which way is better."""
    criteria, lines = _criteria_behind(plan, field), []
    for each in criteria:
        low, high = each.scale
        parts = [each.description] if each.description else []
        if field.kind == "score":
            best, worst = (low, high) if each.lower_is_better else (high, low)
            share = [say("review.share")] if each.method == "facts" else []
            parts += [*share, say("review.direction", best=best, worst=worst)]
        elif field.kind == "item":
            parts.append(say("review.items.how"))
        elif each.lower_is_better:
            parts.append(say("review.less_is_better"))
        name = f"{say.criterion(each.name)}: " if len(criteria) > 1 else ""
        lines += [name + say.sentences(parts)] if parts else []
    return lines


def guidance_for(plan: Plan, fields: Iterable[FormField], say: Words) -> Guidance:
    """Return the rubrics, steps and examples that the judge is given, once for all the fields."""
    guidance: Guidance = {}
    for field in {each.label_key: each for each in fields}.values():
        if field.kind == "item":
            heading = say("review.items.heading", criterion=say.criterion(field.criterion.name))
            guidance[heading] = question_lines(plan, field, say)
        for criterion in _criteria_behind(plan, field):
            guidance |= _criterion_guidance(criterion, say)
        if field.kind == "errors":
            guidance[say("review.issue_type")] = _meanings(type_meanings(plan.judging), "issue_type", say)
            guidance[say("review.severity")] = _meanings(severity_meanings(plan.judging), "severity", say)
    return {heading: lines for heading, lines in guidance.items() if lines}


def _criteria_behind(plan: Plan, field: FormField) -> list[Criterion]:
    """Return the field's own criterion, or for an overall preference, all those that are compared."""
    criteria = plan.judging.criteria
    named = [each for each in criteria if each.name == field.criterion.name]
    return named or [each for each in criteria if method_of(each).compares] or list(criteria)


def _criterion_guidance(criterion: Criterion, say: Words) -> Guidance:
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


class Ticket(Struct, frozen=True):
    """What goes out with a case, and says on its return which texts and questions were answered."""

    texts: str  # ReviewItem.ticket
    sample: str | None
    terms: Conditions  # names and values, as short hashes

    def wording(self, question: tuple[str, str]) -> Wording:
        """Return the words that the rater was asked in. Tickets of formats 1 and 2 do not say."""
        return tuple(self.terms.get(_wording_name(question), ()))

    def item_number(self, field: FormField) -> int | None:
        """Return which item of this field's checklist a sheet's row asks about, if any."""
        return next((int(each, 16) for each in self.terms.get(_item_name(field), ())), None)


def ticket_for(plan: Plan, item: ReviewItem, row_of: FormField | None = None) -> str:
    """Return a case's ticket. That of a sheet's row also names the item that the row is about."""
    terms = _context_terms(item)
    if row_of and row_of.item:
        terms[_item_name(row_of)] = [f"{row_of.item.number:0{_NAME_DIGITS}x}"]
    for field in fields_for(plan, len(item.shown)):
        terms |= _question_terms(plan, field, item.case)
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
    """Return the fields whose answer would be stale. The item must have the ticket's texts."""
    fields = fields_for(plan, len(item.shown))
    if any(replaced_conditions(ticket.terms, _context_terms(item))):
        return fields
    terms = ((field, _question_terms(plan, field, item.case)) for field in fields)
    return [field for field, now in terms if any(replaced_conditions(ticket.terms, now))]


def _item_name(field: FormField) -> str:
    return digest(field.question, "item")[-_NAME_DIGITS:]


def _wording_name(question: tuple[str, str]) -> str:
    return digest(question, "wording")[-_NAME_DIGITS:]


def _context_terms(item: ReviewItem) -> dict[str, list[str]]:
    seen = seen_of(item.case, item.shown)
    contexts = {f"context {side}": context for side, context in enumerate(seen.contexts)}
    texts = contexts | {"reference": seen.reference, "guide": seen.guide}
    return _hashed({name: [text] for name, text in texts.items() if text}, "")


def _question_terms(plan: Plan, field: FormField, case: Case) -> dict[str, list[str]]:
    terms = dict(questions_of(plan.judging)[field.question])
    if field.kind == "item":
        terms["items"] = [hash_of_items(items_of(field.criterion, case))]
    if "method" in terms:  # one mark for these three keeps the ticket short
        terms["method"] = [str([terms.pop(name) for name in ("method", "scale", "direction")])]
    return _hashed(terms, field.question)


def _hashed(terms: Conditions, owner: object) -> dict[str, list[str]]:
    return {
        digest(owner, name)[-_NAME_DIGITS:]: [digest(value)[-_NAME_DIGITS:] for value in values]
        for name, values in terms.items()
    }
