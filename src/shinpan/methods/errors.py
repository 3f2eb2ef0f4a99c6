"""`errors`: the judge lists each error, and code turns the list into a score."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from shinpan.calls import Reply
from shinpan.cases import Case
from shinpan.judgments import Details, Judgment, ListedError, read_details
from shinpan.methods.parsing import (
    JsonNode,
    QuotedSource,
    chosen,
    items,
    judged_texts,
    member,
    required_json,
    text_at,
)
from shinpan.methods.prompting import QuestionBuilder, about_each_output, wants_reasons
from shinpan.methods.reply_schemas import TEXT, Schema, list_of, one_of, record
from shinpan.methods.rows import flags_with, settle_rows
from shinpan.methods.spec import JudgingSettings, Method, MethodSpec, Question
from shinpan.suite.models import Judge
from shinpan.suite.schema import Criterion, ErrorSettings
from shinpan.text import Text, words

# The error taxonomy and severity matrix of PolyTope (Huang et al., EMNLP 2020).

_ISSUE_TYPES = {
    "Addition": Text(
        "Something from the source that is needless or irrelevant here",
        "原文にはあるが、ここでは不要な内容や関係のない内容を含めている",
    ),
    "Omission": Text("A key point of the source is missing", "原文の重要な内容が抜けている"),
    "Inaccuracy Intrinsic": Text(
        "Something in the source is misrepresented", "原文にある内容を取り違えたり、誤って伝えたりしている"
    ),
    "Inaccuracy Extrinsic": Text(
        "Something is stated that the source does not support", "原文にない内容を事実として書いている"
    ),
    "Positive-Negative Aspect": Text(
        "What the source affirms is denied, or the reverse", "肯定と否定が原文と逆になっている"
    ),
    "Word Order": Text("Words are in the wrong order", "語順がおかしい"),
    "Duplication": Text("Something is said again needlessly", "同じ内容を不必要に繰り返している"),
    "Word Form": Text(
        "A word has the wrong form, such as its tense or agreement", "活用や時制など、語の形が誤っている"
    ),
}

_SYNTACTIC_LABELS = (
    "Subject",
    "Object",
    "Predicate",
    "Number&Time",
    "Place&Name",
    "Attribute",
    "Function Word",
    "Whole Sentence",
)

_SEVERITIES = {
    "critical": Text(
        "A reader would be misled about something that matters", "重要な点について読み手が誤解する"
    ),
    "major": Text(
        "The meaning or the use suffers, though the main point survives",
        "要点は伝わるが、意味や使いやすさが損なわれる",
    ),
    "minor": Text("Noticeable, with no effect on the meaning", "気にはなるが、意味には影響しない"),
}

# One letter for each syntactic label, in order. At a dash the judge's own severity stands.
_MATRIX = {
    "Addition": "CCCMMMmM",
    "Omission": "CCCCMMmC",
    "Inaccuracy Intrinsic": "CCCCCMm-",
    "Inaccuracy Extrinsic": "CCCCCCm-",
    "Positive-Negative Aspect": "--C--C--",
    "Word Order": "--M--Mm-",
    "Duplication": "MMMMMMmM",
    "Word Form": "mmmmmmm-",
}
_LETTERS = {"C": "critical", "M": "major", "m": "minor"}
_SEVERITY_MATRIX = {
    (issue_type, label): _LETTERS[letter]
    for issue_type, row in _MATRIX.items()
    for label, letter in zip(_SYNTACTIC_LABELS, row, strict=True)
    if letter in _LETTERS
}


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

    def ask(case: Case, system: str) -> Sequence[Question | Judgment]:
        if system not in case.outputs or words(case.outputs[system].own_text):
            return builder.about_one_output(case, system)
        empty = Details(errors=(), words=0).as_cell()
        return settle_rows(
            case, builder.score_rows(case, system), score=0.0, flags="empty_output", details=empty
        )

    def read(question: Question, reply: Reply) -> list[Judgment]:
        answer = required_json(reply.text, "errors", judged_texts(question))
        output = question.case.outputs[question.shown[0]].own_text
        listed = [
            _listed_error(item, types, weights, settings.errors.severity == "matrix")
            for item in items(answer, "errors")
        ]
        errors = locate_errors(listed, question.case, question.shown[0])
        blank = question.blanks[0]
        judgment = replace(
            blank,
            score=score_errors(errors, output, weights),
            flags=flags_with(blank, {"unlocated_span": any(error.found_in is None for error in errors)}),
            reason="\n".join(error.summary for error in errors) or None,
            details=Details(errors=tuple(errors), words=len(words(output))).as_cell(),
        )
        return [judgment]

    return Method(about_each_output(settings, ask), read)


def score_errors(errors: Sequence[ListedError], output: str, weights: Mapping[str, float]) -> float:
    count = len(words(output))
    deductions = sum(weights[error.severity] for error in errors)
    return max(0.0, count - deductions) * 100 / count if count else 0.0


def _schema(types: Collection[str], severities: Collection[str], reasons: bool) -> Schema:
    error = {
        "span": TEXT,
        **({"reason": TEXT} if reasons else {}),
        "issue_type": one_of(types),
        "syntactic_label": one_of(_SYNTACTIC_LABELS),
        "severity": one_of(severities),
    }
    return record({"errors": list_of(record(error))})


def _listed_error(
    item: JsonNode, types: Collection[str], severities: Collection[str], by_matrix: bool
) -> ListedError:
    issue_type = chosen(member(item, "issue_type"), types)
    label = chosen(member(item, "syntactic_label"), _SYNTACTIC_LABELS)
    severity = chosen(member(item, "severity"), severities)
    if by_matrix:
        severity = _SEVERITY_MATRIX.get((issue_type, label), severity)
    return ListedError(
        issue_type, label, severity, text_at(item, "span") or "", text_at(item, "reason") or ""
    )


def _problems(settings: JudgingSettings, cases: Sequence[Case]) -> Iterator[str]:
    errors = settings.errors
    if both := sorted(set(errors.must_include) & set(errors.may_omit)):
        yield f"'{both[0]}' is under both `must_include` and `may_omit`. Keep it under one."
    if errors.severity == "matrix" and not _SEVERITIES.keys() <= errors.severity_weights.keys():
        yield "`severity: matrix` gives critical, major and minor. Give those `error_weights`."
    if errors.severity == "matrix" and _ISSUE_TYPES.keys().isdisjoint(issue_types(errors)):
        yield "`severity: matrix` knows none of these `error_types`. Use `severity: judge`."
    if not any(errors.severity_weights.values()):
        yield "every one of the `error_weights` is 0, so no error would count. Raise one."


def type_meanings(settings: JudgingSettings) -> dict[str, str]:
    return settings.errors.error_types or {
        name: text[settings.language] for name, text in _ISSUE_TYPES.items()
    }


def severity_meanings(settings: JudgingSettings) -> dict[str, str]:
    names = settings.errors.severity_weights
    return {name: _SEVERITIES[name][settings.language] if name in _SEVERITIES else "" for name in names}


def issue_types(errors: ErrorSettings) -> list[str]:
    return list(errors.error_types or _ISSUE_TYPES)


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


def quotable_texts(case: Case, system: str) -> dict[str, str]:
    """Return the texts that an error may quote, by the names that its `found_in` uses."""
    context = "\n\n".join(case.context_of(system))
    return {"output": case.text_of(system) or "", "input": case.input, "context": context}


def locate_errors(errors: Sequence[ListedError], case: Case, system: str) -> list[ListedError]:
    """Find where each error's words are. Words that are listed twice take their first and second places."""
    texts = {name: QuotedSource(text) for name, text in quotable_texts(case, system).items()}
    listed: Counter[tuple[str, str]] = Counter()

    def locate(error: ListedError) -> ListedError:
        earlier = listed[error.span, error.issue_type]
        listed[error.span, error.issue_type] += 1
        for name in () if error.found_in else _likely_texts(error):
            if spans := texts[name].spans_of(error.span):
                start, end = spans[-1 if error.issue_type == "Duplication" else min(earlier, len(spans) - 1)]
                return replace(error, found_in=name, start=start, end=end)
        return error

    return [locate(error) for error in errors]


def possible_spans(error: ListedError, errors: Sequence[ListedError], text: str) -> list[tuple[int, int]]:
    """Return the places that an error may mean: any, if its words come more often than they are listed."""
    if error.start is None or error.end is None:
        return []
    listed = sum((each.span, each.issue_type) == (error.span, error.issue_type) for each in errors)
    spans = [] if error.issue_type == "Duplication" else QuotedSource(text).spans_of(error.span)
    return spans if len(spans) > listed else [(error.start, error.end)]


def is_of_the_output(error: ListedError) -> bool:
    """Say whether the error's words can only come from the output."""
    return _likely_texts(error) == ("output",)


def _likely_texts(error: ListedError) -> tuple[str, ...]:
    """Return where to look first. Judges quote an omission from the source, or else from the output."""
    if error.issue_type == "Omission":
        return "input", "context", "output"
    return ("output",) if error.issue_type in _ISSUE_TYPES else ("output", "input", "context")
