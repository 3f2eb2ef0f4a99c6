"""`listwise`: all outputs at once, in as many rotations as there are outputs."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from statistics import fmean

from msgspec.structs import replace

from shinpan.calls import Reply
from shinpan.cases import Case, blind_order
from shinpan.judgments import NO_OUTPUT, Judgment
from shinpan.methods.material import LABELS
from shinpan.methods.pairwise import ComparedCriteria, criteria_by_call
from shinpan.methods.parsing import (
    JsonNode,
    chosen,
    items,
    judged_texts,
    ranking_in,
    text_at,
)
from shinpan.methods.prompting import QuestionBuilder, wants_reasons
from shinpan.methods.reply_schemas import TEXT, Schema, as_json, list_of, one_of, record
from shinpan.methods.rows import case_row, settle_rows
from shinpan.methods.spec import JudgingSettings, Method, MethodSpec, Question, Unreadable
from shinpan.suite.models import Judge


def _method(settings: JudgingSettings, judge: Judge, compared: ComparedCriteria) -> Method:
    reasons = wants_reasons(settings, judge)
    any_length = _schema(compared, reasons, TEXT)
    builder = QuestionBuilder(
        settings, judge, SPEC, compared.criteria, any_length, itemised=compared.itemised
    )

    @cache
    def schema_for(count: int) -> str:
        return as_json(_schema(compared, reasons, one_of(LABELS[:count])))

    def rows(case: Case, system: str, **fields: object) -> list[Judgment]:
        columns = {"system": system, "length": case.length_of(system), **fields, **builder.shared_columns}
        return [case_row(case, kind="rank", criterion=name, **columns) for name in compared.rows]

    def ask(case: Case) -> list[Question | Judgment]:
        everyone = settings.systems_for(case)
        ranked = (
            tuple(system for system in everyone if system in case.outputs) if len(case.outputs) > 1 else ()
        )
        lacking = [row for system in everyone if system not in ranked for row in rows(case, system)]
        planned: list[Question | Judgment] = [*settle_rows(case, lacking, cause=NO_OUTPUT)]
        scale = {"scale_min": 1.0, "scale_max": float(len(ranked))}
        if len({case.as_judged(system) for system in ranked}) == 1:
            tied = [row for system in ranked for row in rows(case, system, **scale)]
            return [*planned, *settle_rows(case, tied, score=(len(ranked) + 1) / 2, mode="identical")]
        if len(ranked) < 3:
            return [*planned, *rotations(case, ranked, scale)]
        # Rotations even out the positions, and not who stands next to whom. So each case draws its order.
        others = (system for system in blind_order(case, settings.seed) if system != ranked[0])
        listed, drawn = (rotations(case, order, scale) for order in (ranked, (ranked[0], *others)))
        is_kept = settings.keeps_listed_order(*([each.request for each in own] for own in (listed, drawn)))
        return [*planned, *(listed if is_kept else drawn)]

    def rotations(case: Case, order: tuple[str, ...], scale: Mapping[str, float]) -> list[Question]:
        questions = []
        for rotation in range(len(order)):
            shown = order[rotation:] + order[:rotation]
            blanks = [
                row
                for position, system in enumerate(shown, 1)
                for row in rows(case, system, rotation=rotation, position=position, **scale)
            ]
            questions += builder.questions(case, shown, blanks, schema=schema_for(len(shown)))
        return questions

    def read(question: Question, reply: Reply) -> list[Judgment]:
        answer = ranking_in(reply.text, judged_texts(question))
        parts = {name: compared.part_for(name, answer) for name in compared.rows}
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

    return Method(ask, read)


def _schema(compared: ComparedCriteria, reasons: bool, label: Schema) -> Schema:
    return record(compared.properties({"ranking": list_of(label)}, reasons))


def _places(part: JsonNode, question: Question) -> dict[str | None, float]:
    """Return each system's place, from 1. Identical outputs share one, as only position told them apart."""
    labels = LABELS[: len(question.shown)]
    ranking = [chosen(label, labels) for label in items(part, "ranking")]
    if sorted(ranking) != list(labels):
        raise Unreadable("the ranking does not name each output once")
    seen = {system: question.case.as_judged(system) for system in question.shown}
    in_order = [seen[question.shown[labels.index(label)]] for label in ranking]
    return {
        system: fmean(place for place, other in enumerate(in_order, 1) if other == output)
        for system, output in seen.items()
    }


def _problems(settings: JudgingSettings, cases: Sequence[Case]) -> Iterator[str]:
    if any(len(case.outputs) > len(LABELS) for case in cases):
        yield f"`listwise` ranks {len(LABELS)} systems at most. Name fewer under `systems`, or use `score`."


SPEC: MethodSpec = MethodSpec(
    name="listwise",
    kind="rank",
    bind=lambda settings, judge, criteria: (
        _method(settings, judge, each) for each in criteria_by_call(criteria, settings.one_call)
    ),
    problems=_problems,
)
