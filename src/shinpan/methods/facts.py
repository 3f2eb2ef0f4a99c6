"""`facts`: each sentence of an output is a claim, checked against the context."""

from collections.abc import Sequence
from functools import cache

from msgspec.structs import replace

from shinpan.calls import Reply
from shinpan.cases import Case
from shinpan.judgments import Judgment
from shinpan.methods.parsing.json_answers import chosen, judged_texts, member, required_json, text_at
from shinpan.methods.parsing.quotes import Haystack
from shinpan.methods.prompting.case_text import background, tagged
from shinpan.methods.prompting.questions import Asking, flagged, wants_reasons
from shinpan.methods.prompting.reply_schemas import TEXT, Schema, as_json, one_of, record
from shinpan.methods.spec import Method, Question, as_details, systems_in
from shinpan.segmenting import sentences
from shinpan.suite.criteria import Criterion
from shinpan.suite.keys import Suite
from shinpan.suite.models import Judge

MAX_SENTENCES = 300  # the schema grows with them, and providers take 1,000 choices at most
_VERDICTS = ("supported", "unsupported", "no_claim")


def facts_method(suite: Suite, judge: Judge, criterion: Criterion) -> Method:
    reasons = wants_reasons(suite, judge)
    asking = Asking(suite, judge, "facts", [criterion], _schema(1, reasons))

    @cache
    def schema_for(count: int) -> str:
        return as_json(_schema(count, reasons))

    def plan_output(case: Case, system: str) -> Sequence[Question | Judgment]:
        rows = asking.score_rows(case, system)
        if system not in case.outputs:
            return asking.settled(case, rows)
        claims = claims_in(case.outputs[system].text)
        if not claims:
            return asking.settled(case, rows, score=0.0, flags="empty_output", details=as_details(claims=[]))
        # A reference would pass for support, though the system never saw it.
        blocks = [block for block in background(case, [system]) if block[0] != "reference"]
        blocks += [(f"sentence_{number}", claim) for number, claim in enumerate(claims, 1)]
        return asking.questions(
            case, (system,), rows, schema_for(len(claims)), material=tagged(blocks), sentences=claims
        )

    def plan(case: Case) -> list[Question | Judgment]:
        return [item for system in systems_in(suite, case) for item in plan_output(case, system)]

    return Method(plan, _read)


def claims_in(output: str) -> list[str]:
    """The sentences, without the bare numbers of a list's items."""
    return [
        sentence
        for sentence in sentences(output)
        if not sentence.rstrip(".").isdecimal() or sentence == output.strip()
    ]


def _schema(count: int, reasons: bool) -> Schema:
    """Keyed by sentence, so that a judge bound by the schema can skip none."""
    check = record({**({"evidence": TEXT} if reasons else {}), "verdict": one_of(_VERDICTS)})
    return record({"sentences": record({str(number): check for number in range(1, count + 1)})})


def _read(question: Question, reply: Reply) -> list[Judgment]:
    checks = member(required_json(reply.text, "sentences", judged_texts(question)), "sentences")
    case, system, blank = question.case, question.shown[0], question.blanks[0]
    claims, unsupported, quotes = [], [], []
    for number, claim in enumerate(claims_in(case.outputs[system].text), 1):
        check = member(checks, str(number))
        verdict, evidence = chosen(member(check, "verdict"), _VERDICTS), text_at(check, "evidence") or None
        if verdict != "no_claim":
            claims.append({"claim": claim, "supported": verdict == "supported", "evidence": evidence})
        if verdict == "unsupported":
            unsupported.append(claim)
        elif verdict == "supported" and evidence:
            quotes.append(evidence)
    context = Haystack("\n".join(case.context_of(system)))
    judgment = replace(
        blank,
        score=1 - len(unsupported) / len(claims) if claims else 1.0,
        flags=flagged(
            blank, {"unverified_quote": not all(map(context.holds, quotes)), "no_claims": not claims}
        ),
        reason="\n".join(unsupported) or None,
        details=as_details(claims=claims),
    )
    return [judgment]
