"""`checklist`: the judge says which of a case's items an output meets, and code adds up their points."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from itertools import count, islice
from typing import Any

import msgspec
from msgspec.structs import replace

from shinpan.calls import MISSING_ITEMS, Reply, digest
from shinpan.cases import Case
from shinpan.errors import choices_hint
from shinpan.judgments import CHECK_ERROR, Details, Item, Judgment, read_details
from shinpan.messages import listed, message
from shinpan.methods.checks import cell_of, surroundings
from shinpan.methods.items import (
    Items,
    items_from,
    items_in,
    lost_lines,
    score_of,
    with_checks_answered,
)
from shinpan.methods.material import background, output_blocks
from shinpan.methods.parsing import (
    JsonNode,
    QuotedSource,
    judged_texts,
    member,
    members,
    required_json,
    texts_at,
)
from shinpan.methods.placeholders import fill_placeholders, has_placeholders
from shinpan.methods.prompting import QuestionBuilder, about_each_output, wants_reasons, with_room_for_a_list
from shinpan.methods.reply_schemas import TEXT, Schema, as_json, one_of, record
from shinpan.methods.rows import flags_with, score_row, settle_rows
from shinpan.methods.spec import JudgingSettings, Method, MethodSpec, Question, Unreadable
from shinpan.methods.typed_items import BadItems
from shinpan.nested_cells import as_text
from shinpan.suite.models import Judge
from shinpan.suite.schema import Criterion
from shinpan.text import Language, short

_VERDICTS = {"yes": True, "no": False}
_OTHER_VERDICTS = {"true": True, "false": False, "はい": True, "いいえ": False}
_LETTERS = "bcdfghjkmpqrvwxz"  # which spell no word, and no ordinal
_MOST_PROBLEMS = 5


def _items_of(criterion: Criterion, case: Case) -> Items:
    """Return a case's items, or none where they cannot be read. A plan refuses such a case."""
    try:
        return _read_items(criterion, case)
    except BadItems:
        return ()


def _read_items(criterion: Criterion, case: Case) -> Items:
    if isinstance(criterion.items, str):
        return items_in(_cell(criterion.items, case) or "")
    written = _listed_items(as_text(criterion.items))
    if not has_placeholders(criterion):
        return written
    filled = _listed_items(as_text(fill_placeholders(criterion, case).items))
    pairs = zip(filled, written, strict=True)
    return tuple(own if own.text == each.text else replace(own, template=each.text) for own, each in pairs)


@lru_cache(maxsize=256)
def _listed_items(written: str) -> Items:
    return items_from(msgspec.json.decode(written))


def _cell(column: str, case: Case) -> str | None:
    """Return the cell that all of a case's systems share, so that they are held to the same items."""
    return cell_of(replace(case, outputs={}), "", column)


def _item_ids(items: Sequence[Item]) -> dict[str, int]:
    """Return the place of each item that the judge answers, by the id that it is shown under.

    A plain number would let a judge that skips one item, and counts on, move every later answer.
    """
    judged = (place for place, item in enumerate(items) if not item.check)
    marks = {place: bytes.fromhex(digest(items[place].text)[-4:]) for place in judged}
    return {
        f"{number}{''.join(_LETTERS[byte % len(_LETTERS)] for byte in mark)}": place
        for number, (place, mark) in enumerate(marks.items(), 1)
    }


def _schema(ids: Sequence[str], reasons: bool) -> Schema:
    answer = record({**({"evidence": TEXT} if reasons else {}), "verdict": one_of(_VERDICTS)})
    return record({"items": record(dict.fromkeys(ids, answer))})


def _method(settings: JudgingSettings, judge: Judge, criterion: Criterion) -> Method:
    reasons = wants_reasons(settings, judge)
    builder = QuestionBuilder(
        settings, with_room_for_a_list(judge), SPEC, [criterion], _schema(["ID"], reasons)
    )

    def ask(case: Case, system: str) -> Sequence[Question | Judgment]:
        items = _items_of(criterion, case)
        if not (ids := _item_ids(items)) and items:
            return ()  # they are all checks
        row = _before_the_judge(builder.score_rows(case, system)[0], items, case, settings)
        if not case.length_of(system):
            return settle_rows(case, [row])
        # A column of items may be named like a guide or a reference, and its points are not for the judge.
        own = _cell(criterion.items, case) if isinstance(criterion.items, str) else None
        blocks = [(tag, text) for tag, text in background(case, [system]) if tag == "input" or text != own]
        return builder.questions(
            case,
            (system,),
            [row],
            as_json(_schema(list(ids), reasons)),
            material=builder.material(blocks + output_blocks([case.outputs[system].text])),
            items={id: items[place].text for id, place in ids.items()},
        )

    return Method(about_each_output(settings, ask), partial(_read, language=settings.language))


def _by_checks_alone(
    settings: JudgingSettings, criterion: Criterion, case: Case, system: str
) -> Judgment | None:
    items = _items_of(criterion, case)
    if not items or _item_ids(items):
        return None
    row = score_row(case, system, criterion.name, (0, 1), method=SPEC.name, signature=digest(criterion.items))
    return _before_the_judge(row, items, case, settings)


def _before_the_judge(row: Judgment, items: Items, case: Case, settings: JudgingSettings) -> Judgment:
    """Give a row its items, with the answers that need no judge, and its score if those are all."""
    if (output := case.outputs.get(row.system or "")) is None:
        return replace(row, details=Details(items=items).as_cell())
    language = settings.language
    items = with_checks_answered(items, output, language, surroundings(settings, case))
    if not output.length:
        row = replace(_scored(row, items, language), flags="empty_output", mode="check", cause=None)
        return replace(
            row, score=score_of(items, is_empty=True), reason=message("checklist.reason.empty")[language]
        )
    if _item_ids(items):
        return replace(row, details=Details(items=items).as_cell())
    return replace(_scored(row, items, language), mode="check")


def _scored(row: Judgment, items: Items, language: Language) -> Judgment:
    unchecked = [item.evidence for item in items if item.check and item.met is None]
    return replace(
        row,
        score=score_of(items),
        cause=CHECK_ERROR if unchecked else None,
        flags=flags_with(row, {"unverified_quote": any(item.verified is False for item in items)}),
        reason=lost_lines(items, language),
        details=Details(items=items, message=next(iter(unchecked), None)).as_cell(),
    )


def _read(question: Question, reply: Reply, language: Language) -> list[Judgment]:
    """Add the reply's answers to those of earlier attempts, which the question's row already has."""
    blank, texts = question.blanks[0], judged_texts(question)
    items = list(read_details(blank.details).items or ())
    ids = _item_ids(items)
    answers = members(member(_answer_in(reply.text, list(ids), texts), "items"))
    output, case = QuotedSource(question.case.outputs[question.shown[0]].text), QuotedSource("\n".join(texts))
    for id, place in ids.items():
        if items[place].met is None and (met := _verdict(answers.get(id))) is not None:
            quotes = [quote.strip() for quote in texts_at(answers[id], "evidence")]
            verified = all(map((output if met else case).holds, quotes)) if quotes else None
            items[place] = replace(
                items[place], met=met, evidence=" … ".join(quotes) or None, verified=verified
            )
    if missing := [str(place + 1) for place in ids.values() if items[place].met is None]:
        so_far = replace(
            blank, reason=lost_lines(items, language), details=Details(items=tuple(items)).as_cell()
        )
        problem = f"the reply has no single answer to item{'s' * (len(missing) > 1)} {listed(missing).en}"
        raise Unreadable(problem, MISSING_ITEMS, so_far=(so_far,))
    return [_scored(blank, tuple(items), language)]


def _answer_in(reply: str, ids: Sequence[str], judged: Sequence[str]) -> JsonNode:
    """Return the reply's JSON. An id that it has twice answers nothing, and leaves the others standing."""
    with suppress(Unreadable):
        return required_json(reply, "items", judged)
    numbers = count()
    for id in ids:
        key = re.compile(rf'"{id}"(?=\s*+:)', re.I)
        if len(key.findall(reply)) > 1:
            reply = key.sub(lambda _: f'"repeated {next(numbers)}"', reply)
    return required_json(reply, "items", judged)


def _verdict(answer: JsonNode | None) -> bool | None:
    given = members(answer).get("verdict", answer)
    if given is None or not isinstance(given.value, str | bool):
        return None
    return (_VERDICTS | _OTHER_VERDICTS).get(str(given.value).strip().casefold())


def _problems(settings: JudgingSettings, cases: Sequence[Case]) -> Iterator[str]:
    for criterion in settings.criteria_of(SPEC.name):
        found = list(_problems_of(criterion, cases))
        yield from islice(found, _MOST_PROBLEMS)
        if (more := len(found) - _MOST_PROBLEMS) > 0:
            yield f"the items of {more:,} more of the cases cannot be used either."


def _problems_of(criterion: Criterion, cases: Sequence[Case]) -> Iterator[str]:
    if not isinstance(column := criterion.items, str):
        try:
            _listed_items(as_text(criterion.items))
        except BadItems as problem:
            yield f"the checklist '{criterion.name}' {problem}"
            return
        cases = cases if has_placeholders(criterion) else ()
    elif cases and not any(_cell(column, case) is not None or _differs(column, case) for case in cases):
        hint = choices_hint(column, cases[0].columns)
        yield f"`items` of '{criterion.name}' names the column '{short(column)}', and there is none. {hint}"
        return
    for case in cases:
        where = f"the checklist '{criterion.name}' of the case '{short(case.id)}'"
        try:
            _read_items(criterion, case)
        except BadItems as problem:
            differs = isinstance(column, str) and _differs(column, case)
            yield f"{where} " + (
                "differs between its systems. Give them the same." if differs else str(problem)
            )


def _differs(column: str, case: Case) -> bool:
    return _cell(column, case) is None and any(cell_of(case, system, column) for system in case.outputs)


def _ideal_reply(
    question: Question, labels: Sequence[Judgment], properties: Mapping[str, Any] | None
) -> object:
    items = read_details(labels[0].details).items or ()
    verdicts = {True: "yes", False: "no", None: None}
    return {"items": {id: {"verdict": verdicts[items[place].met]} for id, place in _item_ids(items).items()}}


def _for_spoiling(criterion: Criterion, case: Case, language: Language) -> Criterion:
    lines = (
        message("checklist.spoil.bad" if item.points < 0 else "checklist.spoil.good", item=item.text)[
            language
        ]
        for item in _items_of(criterion, case)
        if not item.check
    )
    return criterion.changed(description="\n".join([criterion.description, *lines]))


SPEC: MethodSpec = MethodSpec(
    name="checklist",
    kind="score",
    bind=lambda settings, judge, criteria: (_method(settings, judge, each) for each in criteria),
    compute=_by_checks_alone,
    scale=(0, 1),
    criterion_key="items",
    items_of=_items_of,
    for_spoiling=_for_spoiling,
    problems=_problems,
    ideal_reply=_ideal_reply,
    advice="`checklist` suits cases that say what a good answer holds: the judge answers item by item.",
)
