"""The parts of one case's scores, for a page: a checklist's items, the fields that differ, and the class.

All three are one kind of table, with a row for each part and a column for each system.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

import polars as pl
from msgspec import Struct

from shinpan.analysis.analyse import prepare_gate
from shinpan.calls import SYSTEM_FAILED
from shinpan.judgments import Details, Item, WrongField, read_details
from shinpan.methods.classes import class_key
from shinpan.methods.fields import MOST_KEPT
from shinpan.reports.blocks import grouped
from shinpan.reports.classes import part_name
from shinpan.reports.items import item_filter
from shinpan.reports.links import NO_CLASS
from shinpan.reports.words import Words, count, one_line
from shinpan.run_record import RunRecord

Standing = Literal["lost", "missed", "split", "unanswered", "gained", "kept"]
_Judged = tuple[Mapping[str, Any], Details]  # a judgment's row, and what its `details` say

_URGENCY: dict[Standing, int] = {"lost": 0, "missed": 1, "split": 2, "unanswered": 3, "gained": 4, "kept": 5}
_KEYS = ('"items"', '"fields"', '"expected_class"')
_LONGEST_CHOICE = 80


class Answer(Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """What one judgment made of one part."""

    state: str  # its word is `is_<state>` under [script]
    is_kept: bool | None = None
    text: str = ""  # the evidence, or the value or class that was given
    is_unverified: bool = False


class PartRow(Struct, frozen=True, omit_defaults=True, gc=False):
    number: int  # from 1, in the case's own order
    text: str
    answers: dict[str, list[Answer]]  # by system, one for each of its judgments
    standings: dict[str, Standing]
    points: str | None = None
    must_pass: bool = False
    is_check: bool = False
    expected: str | None = None  # of a field, unless it was invented


class PartTable(Struct, frozen=True, gc=False):
    kind: Literal["items", "fields", "class"]
    criterion: str
    judgments: dict[str, list[tuple[int, str]]]  # by system, each one's trial, and its judge and repeat
    rows: list[PartRow]  # the lost ones first


class Mark(Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """That a case is counted in a figure of the result. The grid's filters read these."""

    criterion: str
    system: str
    filter: Literal["item", "field", "invented", "expected"]
    name: str
    given: str = ""  # beside an expected class


class Parts(Struct, frozen=True):
    """What a whole run knows of its cases' parts."""

    say: Words
    baseline: str | None  # none where no case is compared with one
    names_judges: bool
    classes: Mapping[str, Mapping[str, str]]  # by criterion and then by key, the names
    marks: Mapping[str, list[Mark]]  # by id


def parts_of(record: RunRecord, say: Words, *, is_compared: bool, names_judges: bool) -> Parts:
    result, classes, marks = record.result, defaultdict[str, dict[str, str]](dict), defaultdict(list)
    for each in result.classes:
        classes[each.criterion] |= {class_key(own.name): own.name for own in each.by_class}
    for id, mark in _marks(record):
        marks[id].append(mark)
    return Parts(say, result.baseline if is_compared else None, names_judges, dict(classes), dict(marks))


def _marks(record: RunRecord) -> Iterator[tuple[str, Mark]]:
    """Find the cases behind each figure as the analysis did, since the result keeps only a few ids."""
    result, facts = record.result, record.facts
    for item in result.lost_items:
        mark = Mark(item.criterion, item.system, "item", item_filter(item))
        yield from ((id, mark) for id in item.cases)
    if not (result.fields or result.classes):
        return
    rules, complete = record.rules.changed(baseline=result.baseline), not (facts.cut_short or facts.broken)
    inputs = prepare_gate(record.judgments, rules, facts, None, complete=complete).inputs
    ids = inputs.ids.to_list()
    for check in inputs.check_parts:
        if names := check.named_classes:
            answers = check.answers.drop_nulls("score").select("case", "system", "expected", "given")
            for case, system, expected, given in answers.unique(maintain_order=True).iter_rows():
                said = NO_CLASS if given < 0 else names[given]
                yield ids[case], Mark(check.criterion, system, "expected", names[expected], said)
        else:
            wrong = check.scores.filter(pl.col("score") < 1).select("case", "system", "part")
            for case, system, place in wrong.unique(maintain_order=True).iter_rows():
                part = check.parts[place]
                is_field = part.kind == "fields"
                yield ids[case], Mark(check.criterion, system, "field" if is_field else "invented", part.name)


def part_choices(record: RunRecord, say: Words) -> dict[str, list[tuple[str, str]]]:
    """Return what the filters of parts offer: the names in an address, and the words for them."""
    result = record.result
    classes = {own.name: own.name for each in result.classes for own in each.by_class}
    # The tables list only some of a field's values, and a guard may fire on another.
    guarded = {each.part: each.part for each in result.guards if each.guard == "fields" and each.part}
    offered = {
        "item": {item_filter(each): each.text for each in result.lost_items},
        "field": {each.field: each.field for each in result.fields if each.invented is None} | guarded,
        "invented": {each.field: part_name(each.field, say) for each in result.fields if each.invented},
        "expected": classes,
        "given": classes and classes | {NO_CLASS: say("parts.no_class")},
    }
    return {
        filter: [(name, one_line(text, _LONGEST_CHOICE)) for name, text in own.items()]
        for filter, own in offered.items()
    }


def part_tables(rows: Sequence[Mapping[str, Any]], parts: Parts) -> Iterator[PartTable]:
    """Yield a table for each of a case's criteria that has parts."""
    having = (row for row in rows if row["details"] and any(key in row["details"] for key in _KEYS))
    scores = (row for row in having if row["kind"] == "score")
    for criterion, own in grouped(scores, lambda row: row["criterion"]).items():
        judged = [(row, read_details(row["details"])) for row in own]
        by_system = grouped(judged, lambda each: each[0]["system"])
        kind: Literal["items", "fields", "class"]
        if any(said.items for _, said in judged):
            kind, found = "items", list(_item_rows(by_system, parts))
        elif expected := next((said.expected_class for _, said in judged if said.expected_class), None):
            kind, found = "class", [_class_row(expected, by_system, parts.classes.get(criterion, {}), parts)]
        else:
            kind, found = "fields", list(_field_rows(by_system, parts))
        judgments = {
            system: [(row["trial"] or 0, _judge_of(row, parts)) for row, _ in each]
            for system, each in by_system.items()
        }
        if found:
            yield PartTable(kind, criterion, judgments, sorted(found, key=lambda row: _urgency(row, parts)))


def _judge_of(row: Mapping[str, Any], parts: Parts) -> str:
    repeat = row["repeat"] and parts.say("case.repeat", repeat=row["repeat"] + 1)
    return " · ".join(filter(None, (row["judge"] if parts.names_judges else None, repeat)))


def _urgency(row: PartRow, parts: Parts) -> tuple[int, bool, bool]:
    own = [each for system, each in row.standings.items() if system != parts.baseline]
    worst = min(own or row.standings.values(), key=_URGENCY.__getitem__)
    is_always_kept = all(each.is_kept for answers in row.answers.values() for each in answers)
    return _URGENCY[worst], is_always_kept, not (is_always_kept or row.must_pass)


def _standings(answers: Mapping[str, Sequence[Answer]], parts: Parts) -> dict[str, Standing]:
    """Go by most of each system's answers, as the table of lost items does."""

    def alone(own: Sequence[Answer]) -> Standing:
        votes = [each.is_kept for each in own]
        kept, missed = votes.count(True), votes.count(False)
        return "kept" if kept > missed else "missed" if missed > kept else "split" if kept else "unanswered"

    found = {system: alone(own) for system, own in answers.items()}
    before = found.get(parts.baseline or "")
    moves: dict[object, Standing] = {("kept", "missed"): "lost", ("missed", "kept"): "gained"}
    return {system: moves.get((before, now), now) for system, now in found.items()}


def _item_rows(by_system: Mapping[str, Sequence[_Judged]], parts: Parts) -> Iterator[PartRow]:
    def keyed(items: Sequence[Item]) -> dict[tuple[str, float, int], Item]:
        """Tell items apart by their words, since recorded judgments may not all have the same ones."""
        seen, found = Counter[str](), {}
        for each in items:
            seen[each.text] += 1
            found[each.text, each.points, seen[each.text]] = each
        return found

    given = {name: [(row, keyed(said.items or ())) for row, said in own] for name, own in by_system.items()}
    items = {key: item for own in given.values() for _, each in own for key, item in each.items()}
    for number, (key, item) in enumerate(items.items(), 1):
        answers = {
            name: [_item_answer(row, each.get(key)) for row, each in own] for name, own in given.items()
        }
        yield PartRow(
            number,
            item.text,
            answers,
            _standings(answers, parts),
            points=count(item.points),
            must_pass=item.must_pass,
            is_check=item.check is not None,
        )


def _item_answer(row: Mapping[str, Any], item: Item | None) -> Answer:
    is_stale = row["score"] is None and row["cause"] == "stale"
    if item is None or item.met is None or is_stale or row["mode"] == SYSTEM_FAILED:
        return Answer("unanswered")
    is_kept = item.is_kept and "empty_output" not in (row["flags"] or "")  # which gets the lowest score
    return Answer("met" if item.met else "unmet", is_kept, item.evidence or "", item.verified is False)


def _field_rows(by_system: Mapping[str, Sequence[_Judged]], parts: Parts) -> Iterator[PartRow]:
    def answer(row: Mapping[str, Any], said: Details, field: tuple[str, str | None]) -> Answer:
        if row["score"] is None:
            return Answer("unanswered")
        if (wrong := next((each for each in said.wrong_fields if _key(each) == field), None)) is not None:
            state = "invented" if wrong.expected is None else "absent" if wrong.given is None else "wrong"
            return Answer(state, False, wrong.given or "")
        if not said.wrong_fields and min((said.fields or {}).values(), default=1) < 1:
            return Answer("no_json", None if field[1] is None else False)
        if len(said.wrong_fields) >= MOST_KEPT:
            return Answer("unlisted")
        return Answer("absent" if field[1] is None else "right", True)

    wrong = (_key(each) for own in by_system.values() for _, said in own for each in said.wrong_fields)
    for number, field in enumerate(dict.fromkeys(wrong), 1):
        answers = {name: [answer(*each, field) for each in own] for name, own in by_system.items()}
        yield PartRow(number, field[0], answers, _standings(answers, parts), expected=field[1])


def _key(field: WrongField) -> tuple[str, str | None]:
    """An invented item of a list may have the same path as an expected one."""
    return field.path, field.expected


def _class_row(
    expected: str, by_system: Mapping[str, Sequence[_Judged]], names: Mapping[str, str], parts: Parts
) -> PartRow:
    def answer(row: Mapping[str, Any], said: Details) -> Answer:
        if row["score"] is None:
            return Answer("unanswered")
        given = said.given_class or ""
        if (key := class_key(given)) == class_key(expected):
            return Answer("right", True, names.get(key, given))
        return Answer("wrong", False, names[key]) if key in names else Answer("no_class", False, given)

    answers = {name: [answer(*each) for each in own] for name, own in by_system.items()}
    return PartRow(1, names.get(class_key(expected), expected), answers, _standings(answers, parts))
