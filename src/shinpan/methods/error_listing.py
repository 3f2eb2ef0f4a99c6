"""`errors`: the judge lists each error, and code turns the list into a score per word."""

from collections.abc import Collection, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from shinpan.calls import Reply
from shinpan.cases import Case
from shinpan.judgments import Judgment
from shinpan.methods.error_types import ISSUE_TYPES, SEVERITIES, SEVERITY_MATRIX, SYNTACTIC_LABELS
from shinpan.methods.parsing.json_answers import chosen, items, judged_texts, member, required_json, text_at
from shinpan.methods.parsing.loose_json import Node
from shinpan.methods.parsing.quotes import Haystack
from shinpan.methods.prompting.questions import Asking, flagged, wants_reasons
from shinpan.methods.prompting.reply_schemas import TEXT, Schema, list_of, one_of, record
from shinpan.methods.spec import Method, Question, as_details, systems_in
from shinpan.segmenting import words
from shinpan.suite.criteria import Criterion
from shinpan.suite.keys import Suite
from shinpan.suite.models import Judge


class ListedError(Struct, frozen=True):
    issue_type: str
    syntactic_label: str
    severity: str
    span: str
    reason: str
    found_in: str | None = None  # output or input
    start: int | None = None
    end: int | None = None


def errors_method(suite: Suite, judge: Judge, criterion: Criterion) -> Method:
    types = suite.error_types or {name: text[suite.language] for name, text in ISSUE_TYPES.items()}
    weights = severity_weights(suite)
    asking = Asking(
        suite,
        judge,
        "errors",
        [criterion],
        _schema(types, weights, wants_reasons(suite, judge)),
        error_types=types,
        severities={name: SEVERITIES[name][suite.language] if name in SEVERITIES else "" for name in weights},
        error_weights=weights,
        severity=suite.severity,
        must_include=suite.must_include,
        may_omit=suite.may_omit,
    )

    def plan(case: Case) -> list[Question | Judgment]:
        planned: list[Question | Judgment] = []
        for system in systems_in(suite, case):
            if system in case.outputs and not words(case.outputs[system].text):
                empty = as_details(errors=[], words=0)
                rows = asking.score_rows(case, system)
                planned += asking.settled(case, rows, score=0.0, flags="empty_output", details=empty)
            else:
                planned += asking.about(case, system)
        return planned

    def read(question: Question, reply: Reply) -> list[Judgment]:
        answer = required_json(reply.text, "errors", judged_texts(question))
        output = question.case.outputs[question.shown[0]].text
        listed = [
            _listed(item, types, weights, suite.severity == "matrix") for item in items(answer, "errors")
        ]
        errors = located(listed, output, question.case.input)
        blank = question.blanks[0]
        judgment = replace(
            blank,
            score=score_errors(errors, output, weights),
            flags=flagged(blank, {"unlocated_span": any(error.found_in is None for error in errors)}),
            reason="\n".join(f"{e.issue_type} ({e.severity}): {e.reason or e.span}" for e in errors) or None,
            details=as_details(errors=errors, words=len(words(output))),
        )
        return [judgment]

    return Method(plan, read)


def score_errors(errors: Sequence[ListedError], output: str, weights: Mapping[str, float]) -> float:
    count = len(words(output))
    deductions = sum(weights[error.severity] for error in errors)
    return max(0.0, count - deductions) * 100 / count if count else 0.0


def severity_weights(suite: Suite) -> dict[str, float]:
    """Weights for some of the usual severities leave the rest as they are. Other names replace them all."""
    usual: dict[str, float] = Suite.model_fields["error_weights"].get_default(call_default_factory=True)
    return usual | suite.error_weights if suite.error_weights.keys() <= usual.keys() else suite.error_weights


def _schema(types: Collection[str], severities: Collection[str], reasons: bool) -> Schema:
    error = {
        "span": TEXT,
        **({"reason": TEXT} if reasons else {}),
        "issue_type": one_of(types),
        "syntactic_label": one_of(SYNTACTIC_LABELS),
        "severity": one_of(severities),
    }
    return record({"errors": list_of(record(error))})


def _listed(item: Node, types: Collection[str], severities: Collection[str], by_matrix: bool) -> ListedError:
    issue_type = chosen(member(item, "issue_type"), types)
    label = chosen(member(item, "syntactic_label"), SYNTACTIC_LABELS)
    severity = chosen(member(item, "severity"), severities)
    if by_matrix:
        severity = SEVERITY_MATRIX.get((issue_type, label), severity)
    return ListedError(
        issue_type, label, severity, text_at(item, "span") or "", text_at(item, "reason") or ""
    )


def located(errors: Sequence[ListedError], output: str, source: str) -> list[ListedError]:
    """An omission is looked for in the source, and any other of the usual types in the output."""
    texts = {"output": Haystack(output), "input": Haystack(source)}

    def locate(error: ListedError) -> ListedError:
        usual = ["input"] if error.issue_type == "Omission" else ["output"]
        for name in usual if error.issue_type in ISSUE_TYPES else texts:
            if span := texts[name].span_of(error.span, last=error.issue_type == "Duplication"):
                return replace(error, found_in=name, start=span[0], end=span[1])
        return error

    return [locate(error) for error in errors]
