"""`listwise`: all outputs at once, in as many rotations as there are outputs."""

from functools import cache
from statistics import fmean

from msgspec.structs import replace

from shinpan.calls import Reply
from shinpan.cases import Case
from shinpan.judgments import NO_OUTPUT, Judgment
from shinpan.methods.parsing.json_answers import chosen, items, judged_texts, required_json, text_at
from shinpan.methods.parsing.loose_json import Node
from shinpan.methods.parsing.rival_verdicts import refuse_other_ranking
from shinpan.methods.prompting.case_text import LABELS
from shinpan.methods.prompting.comparing import Comparison, as_seen
from shinpan.methods.prompting.questions import Asking, case_row, wants_reasons
from shinpan.methods.prompting.reply_schemas import TEXT, Schema, as_json, list_of, one_of, record
from shinpan.methods.spec import Method, Question, Unreadable, systems_in
from shinpan.suite.keys import Suite
from shinpan.suite.models import Judge


def listwise_method(suite: Suite, judge: Judge, comparison: Comparison) -> Method:
    reasons = wants_reasons(suite, judge)
    any_length = _schema(comparison, reasons, TEXT)
    asking = Asking(suite, judge, "listwise", comparison.criteria, any_length, itemised=comparison.itemised)

    @cache
    def schema_for(count: int) -> str:
        return as_json(_schema(comparison, reasons, one_of(LABELS[:count])))

    def rows(case: Case, system: str, **fields: object) -> list[Judgment]:
        output = case.text_of(system)
        length = None if output is None else len(output)
        return [
            case_row(
                case, kind="rank", criterion=name, system=system, length=length, **fields, **asking.stamp
            )
            for name in comparison.rows
        ]

    def plan(case: Case) -> list[Question | Judgment]:
        everyone = systems_in(suite, case)
        ranked = (
            tuple(system for system in everyone if system in case.outputs) if len(case.outputs) > 1 else ()
        )
        lacking = [row for system in everyone if system not in ranked for row in rows(case, system)]
        planned: list[Question | Judgment] = [*asking.settled(case, lacking, cause=NO_OUTPUT)]
        scale = {"scale_min": 1.0, "scale_max": float(len(ranked))}
        if len({as_seen(case, system) for system in ranked}) == 1:
            tied = [row for system in ranked for row in rows(case, system, **scale)]
            return [*planned, *asking.settled(case, tied, score=(len(ranked) + 1) / 2, mode="identical")]
        for rotation in range(len(ranked)):
            shown = ranked[rotation:] + ranked[:rotation]
            blanks = [
                row
                for position, system in enumerate(shown, 1)
                for row in rows(case, system, rotation=rotation, position=position, **scale)
            ]
            planned += asking.questions(case, shown, blanks, schema=schema_for(len(shown)))
        return planned

    def read(question: Question, reply: Reply) -> list[Judgment]:
        answer = required_json(reply.text, "ranking", judged_texts(question))
        refuse_other_ranking(reply.text, answer, judged_texts(question))
        parts = {name: comparison.part_for(name, answer) for name in comparison.rows}
        places = {name: _places(part, question) for name, part in parts.items()}
        return [
            replace(
                blank,
                score=places[blank.criterion][blank.system],
                mode="label",
                reason=text_at(parts[blank.criterion], "reason"),
            )
            for blank in question.blanks
        ]

    return Method(plan, read)


def _schema(comparison: Comparison, reasons: bool, label: Schema) -> Schema:
    return record(comparison.properties({"ranking": list_of(label)}, reasons))


def _places(part: Node, question: Question) -> dict[str | None, float]:
    """Each system's place, from 1. Identical outputs share theirs, since only position told them apart."""
    labels = LABELS[: len(question.shown)]
    ranking = [chosen(label, labels) for label in items(part, "ranking")]
    if sorted(ranking) != list(labels):
        raise Unreadable("the ranking does not name each output once")
    seen = {system: as_seen(question.case, system) for system in question.shown}
    in_order = [seen[question.shown[labels.index(label)]] for label in ranking]
    return {
        system: fmean(place for place, other in enumerate(in_order, 1) if other == output)
        for system, output in seen.items()
    }
