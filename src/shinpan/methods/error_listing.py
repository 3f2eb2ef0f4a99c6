"""`errors`: the judge lists each error, and code turns the list into a score per word."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from shinpan.calls import Reply
from shinpan.cases import Case
from shinpan.details import Details, ListedError, read_details
from shinpan.judgments import Judgment
from shinpan.methods.error_places import located
from shinpan.methods.error_types import ISSUE_TYPES, SEVERITIES, SEVERITY_MATRIX, SYNTACTIC_LABELS
from shinpan.methods.parsing.json_answers import chosen, items, judged_texts, member, required_json, text_at
from shinpan.methods.parsing.loose_json import JsonNode
from shinpan.methods.prompting.blank_rows import flagged, settled
from shinpan.methods.prompting.questions import QuestionBuilder, wants_reasons
from shinpan.methods.prompting.reply_schemas import TEXT, Schema, list_of, one_of, record
from shinpan.methods.settings import JudgingSettings
from shinpan.methods.spec import Method, MethodSpec, Question
from shinpan.segmenting import words
from shinpan.suite.criteria import Criterion
from shinpan.suite.keys import ErrorSettings
from shinpan.suite.models import Judge


def _method(settings: JudgingSettings, judge: Judge, criterion: Criterion) -> Method:
    types = type_meanings(settings)
    weights = settings.errors.severity_weights
    builder = QuestionBuilder(
        settings,
        judge,
        SPEC,
        [criterion],
        _schema(types, weights, wants_reasons(settings, judge)),
        error_types=types,
        severities=severity_meanings(settings),
        error_weights=weights,
        severity=settings.errors.severity,
        must_include=settings.errors.must_include,
        may_omit=settings.errors.may_omit,
    )

    def ask(case: Case) -> list[Question | Judgment]:
        planned: list[Question | Judgment] = []
        for system in settings.systems_for(case):
            if system in case.outputs and not words(case.outputs[system].text):
                empty = Details(errors=(), words=0).as_cell()
                rows = builder.score_rows(case, system)
                planned += settled(case, rows, score=0.0, flags="empty_output", details=empty)
            else:
                planned += builder.about_one_output(case, system)
        return planned

    def read(question: Question, reply: Reply) -> list[Judgment]:
        answer = required_json(reply.text, "errors", judged_texts(question))
        output = question.case.outputs[question.shown[0]].text
        listed = [
            _listed(item, types, weights, settings.errors.severity == "matrix")
            for item in items(answer, "errors")
        ]
        errors = located(listed, question.case, question.shown[0])
        blank = question.blanks[0]
        judgment = replace(
            blank,
            score=score_errors(errors, output, weights),
            flags=flagged(blank, {"unlocated_span": any(error.found_in is None for error in errors)}),
            reason="\n".join(error.summary for error in errors) or None,
            details=Details(errors=tuple(errors), words=len(words(output))).as_cell(),
        )
        return [judgment]

    return Method(ask, read)


def score_errors(errors: Sequence[ListedError], output: str, weights: Mapping[str, float]) -> float:
    count = len(words(output))
    deductions = sum(weights[error.severity] for error in errors)
    return max(0.0, count - deductions) * 100 / count if count else 0.0


def _schema(types: Collection[str], severities: Collection[str], reasons: bool) -> Schema:
    error = {
        "span": TEXT,
        **({"reason": TEXT} if reasons else {}),
        "issue_type": one_of(types),
        "syntactic_label": one_of(SYNTACTIC_LABELS),
        "severity": one_of(severities),
    }
    return record({"errors": list_of(record(error))})


def _listed(
    item: JsonNode, types: Collection[str], severities: Collection[str], by_matrix: bool
) -> ListedError:
    issue_type = chosen(member(item, "issue_type"), types)
    label = chosen(member(item, "syntactic_label"), SYNTACTIC_LABELS)
    severity = chosen(member(item, "severity"), severities)
    if by_matrix:
        severity = SEVERITY_MATRIX.get((issue_type, label), severity)
    return ListedError(
        issue_type, label, severity, text_at(item, "span") or "", text_at(item, "reason") or ""
    )


def _problems(settings: JudgingSettings, cases: Sequence[Case]) -> Iterator[str]:
    errors = settings.errors
    if both := sorted(set(errors.must_include) & set(errors.may_omit)):
        yield f"'{both[0]}' is under both `must_include` and `may_omit`. Keep it under one."
    if errors.severity == "matrix" and not SEVERITIES.keys() <= errors.severity_weights.keys():
        yield "`severity: matrix` gives critical, major and minor. Give those `error_weights`."
    if errors.severity == "matrix" and ISSUE_TYPES.keys().isdisjoint(issue_types(errors)):
        yield "`severity: matrix` knows none of these `error_types`. Use `severity: judge`."
    if not any(errors.severity_weights.values()):
        yield "every one of the `error_weights` is 0, so no error would count. Raise one."


def type_meanings(settings: JudgingSettings) -> dict[str, str]:
    return settings.errors.error_types or {
        name: text[settings.language] for name, text in ISSUE_TYPES.items()
    }


def severity_meanings(settings: JudgingSettings) -> dict[str, str]:
    names = settings.errors.severity_weights
    return {name: SEVERITIES[name][settings.language] if name in SEVERITIES else "" for name in names}


def issue_types(errors: ErrorSettings) -> list[str]:
    return list(errors.error_types or ISSUE_TYPES)


def _ideal_reply(
    question: Question, labels: Sequence[Judgment], properties: Mapping[str, Any] | None
) -> object:
    listed = read_details(labels[0].details).errors
    keys = properties["errors"]["items"]["properties"] if properties else ()
    return {"errors": listed and [{key: getattr(error, key) for key in keys} for error in listed]}


SPEC: MethodSpec = MethodSpec(
    name="errors",
    kind="score",
    bind=lambda settings, judge, criteria: (_method(settings, judge, each) for each in criteria),
    scale=(0, 100),
    lists_errors=True,
    own_keys=dict.fromkeys(
        ErrorSettings.model_fields, "belongs to `method: errors`, which nothing here uses. Remove it."
    ),
    problems=_problems,
    ideal_reply=_ideal_reply,
    advice="`errors` suits summaries and translations, and says what is wrong. It needs a strong judge.",
)
