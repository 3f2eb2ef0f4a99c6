"""`facts`: each sentence of an output is a claim, checked against the context."""

from collections.abc import Iterator, Sequence
from functools import cache

from msgspec.structs import replace

from shinpan.calls import Reply
from shinpan.cases import Case, Output
from shinpan.conversations import USER
from shinpan.judgments import Claim, Details, Judgment
from shinpan.messages import message
from shinpan.methods.material import background, tagged
from shinpan.methods.parsing import QuotedSource, chosen, judged_texts, member, required_json, text_at
from shinpan.methods.prompting import QuestionBuilder, about_each_output, wants_reasons
from shinpan.methods.reply_schemas import TEXT, Schema, as_json, one_of, record
from shinpan.methods.rows import flags_with, settle_rows
from shinpan.methods.spec import JudgingSettings, Method, MethodSpec, Question
from shinpan.suite.models import Judge
from shinpan.suite.schema import Criterion
from shinpan.text import Text, is_longer_than, sentences

_MAX_SENTENCES = 300  # the schema grows with them, and providers take 1,000 choices at most
_VERDICTS = ("supported", "unsupported", "no_claim")


def _method(settings: JudgingSettings, judge: Judge, criterion: Criterion) -> Method:
    reasons = wants_reasons(settings, judge)
    builder = QuestionBuilder(settings, judge, SPEC, [criterion], _schema(1, reasons))

    @cache
    def schema_for(count: int) -> str:
        return as_json(_schema(count, reasons))

    def ask(case: Case, system: str) -> Sequence[Question | Judgment]:
        rows = builder.score_rows(case, system)
        if system not in case.outputs:
            return settle_rows(case, rows)
        claims = _claims_in(output := case.outputs[system])
        if not claims:
            return settle_rows(
                case, rows, score=0.0, flags="empty_output", details=Details(claims=()).as_cell()
            )
        # A reference would pass for support, though the system never saw it.
        blocks = [block for block in background(case, [system]) if block[0] != "reference"]
        if output.held:  # the assistant may repeat what the user has told it
            blocks[0] = "input", "\n\n".join(turn.text for turn in output.turns if turn.role == USER)
        blocks += [(f"sentence_{number}", claim) for number, claim in enumerate(claims, 1)]
        return builder.questions(
            case, (system,), rows, schema_for(len(claims)), material=tagged(blocks), sentences=claims
        )

    return Method(about_each_output(settings, ask), _read)


def _claims_in(output: Output) -> list[str]:
    """Return the system's own sentences, without the bare numbers of a list's items."""
    text = output.own_text
    return [each for each in sentences(text) if not each.rstrip(".").isdecimal() or each == text.strip()]


def _schema(count: int, reasons: bool) -> Schema:
    """Key the reply by sentence, so that a judge that is bound by the schema can skip none."""
    check = record({**({"evidence": TEXT} if reasons else {}), "verdict": one_of(_VERDICTS)})
    return record({"sentences": record({str(number): check for number in range(1, count + 1)})})


def _read(question: Question, reply: Reply) -> list[Judgment]:
    checks = member(required_json(reply.text, "sentences", judged_texts(question)), "sentences")
    case, system, blank = question.case, question.shown[0], question.blanks[0]
    claims, unsupported, quotes = [], [], []
    for number, claim in enumerate(_claims_in(case.outputs[system]), 1):
        check = member(checks, str(number))
        verdict, evidence = chosen(member(check, "verdict"), _VERDICTS), text_at(check, "evidence") or None
        if verdict != "no_claim":
            claims.append(Claim(claim, verdict == "supported", evidence))
        if verdict == "unsupported":
            unsupported.append(claim)
        elif verdict == "supported" and evidence:
            quotes.append(evidence)
    context = QuotedSource("\n".join(case.context_of(system)))
    judgment = replace(
        blank,
        score=1 - len(unsupported) / len(claims) if claims else 1.0,
        flags=flags_with(
            blank, {"unverified_quote": not all(map(context.holds, quotes)), "no_claims": not claims}
        ),
        reason="\n".join(unsupported) or None,
        details=Details(claims=tuple(claims)).as_cell(),
    )
    return [judgment]


def _has_context(case: Case) -> bool:
    return any(map(case.context_of, case.outputs))


def _problems(settings: JudgingSettings, cases: Sequence[Case]) -> Iterator[str]:
    if not any(map(_has_context, cases)):
        yield "`facts` needs a context, and no case has one. Set `columns: {context: COLUMN}`."
    for case in cases:
        if any(is_longer_than(each.text, _MAX_SENTENCES, sentences) for each in case.outputs.values()):
            yield (
                f"case '{case.id}' has an output over {_MAX_SENTENCES} sentences, the limit of `facts`. "
                "Split it."
            )
            return


def _warnings(settings: JudgingSettings, cases: Sequence[Case]) -> Iterator[Text]:
    if count := sum(not _has_context(case) for case in cases if case.outputs):
        yield message("runs.no_context", cases=count)


SPEC: MethodSpec = MethodSpec(
    name="facts",
    kind="score",
    bind=lambda settings, judge, criteria: (_method(settings, judge, each) for each in criteria),
    scale=(0, 1),
    problems=_problems,
    warnings=_warnings,
    advice="`facts` suits answers from retrieved passages: each sentence is checked against them.",
)
