"""What `explain` asks: an output's fault, the kinds of all the faults, and which kinds an output shows."""

from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from shinpan.calls import Reply, Request
from shinpan.cases import Case
from shinpan.judgments import OVERALL, Judgment
from shinpan.methods.parsing.json_answers import chosen, items, member, required_json, text_at
from shinpan.methods.parsing.quotes import QuotedSource
from shinpan.methods.prompting.blank_rows import score_row
from shinpan.methods.prompting.case_text import background, output_blocks, tagged
from shinpan.methods.prompting.questions import bundled_request, with_room_for_a_list
from shinpan.methods.prompting.reply_schemas import TEXT, list_of, one_of, record
from shinpan.methods.spec import Unreadable
from shinpan.pipeline.tuning.poor_outputs import PoorOutput
from shinpan.providers.registry import provider_spec
from shinpan.suite.criteria import Criterion
from shinpan.suite.models import Judge
from shinpan.text import Language, fold, short

MOST_KINDS = 8
_LONGEST_NAME, _LONGEST_TEXT, _LONGEST_QUOTE = 60, 400, 200

Kinds = Mapping[str, str]  # descriptions, by name


def fault_request(
    teacher: Judge, poor: PoorOutput, criteria: Sequence[Criterion], language: Language
) -> Request:
    """For an output that the judge gave no reason about."""
    return bundled_request(
        teacher,
        "fault",
        language,
        record({"fault": TEXT}),
        criteria=[each for each in criteria if poor.criterion in (each.name, OVERALL)],
        material=_material(poor.case, poor.system),
    )


def read_fault(reply: Reply) -> str:
    return text_at(required_json(reply.text, "fault"), "fault") or ""


def kinds_request(teacher: Judge, reasons: Sequence[str], language: Language) -> Request:
    blocks = [(f"reason_{number}", short(each, _LONGEST_TEXT)) for number, each in enumerate(reasons, 1)]
    kinds = list_of(record({"name": TEXT, "description": TEXT}))
    # A small model lists on and on. Some services refuse a bound, and their models need none.
    bound = {"maxItems": MOST_KINDS} if provider_spec(teacher.provider).embedded else {}
    schema = record({"kinds": kinds | bound})
    return bundled_request(
        with_room_for_a_list(teacher),
        "failure_kinds",
        language,
        schema,
        most=MOST_KINDS,
        material=tagged(blocks),
    )


def read_kinds(reply: Reply) -> Kinds:
    kinds: dict[str, tuple[str, str]] = {}
    for each in items(required_json(reply.text, "kinds"), "kinds"):
        name, description = (" ".join((text_at(each, key) or "").split()) for key in ("name", "description"))
        if not (name and description):
            raise Unreadable("a kind has no name or no description")
        name = short(name, _LONGEST_NAME)
        if fold(name) != OVERALL:
            kinds.setdefault(fold(name), (name, short(description, _LONGEST_TEXT)))
    return dict(list(kinds.values())[:MOST_KINDS])


def marking_requests(
    judge: Judge, kinds: Kinds, cases: Sequence[Case], language: Language, *, quotes: bool
) -> Iterator[tuple[Request, tuple[Case, str]]]:
    """One for each output. It names no system, and shows no score."""
    answer = record({**({"quote": TEXT} if quotes else {}), "present": one_of(("yes", "no"))})
    schema = record({"kinds": record({_key(place): answer for place in range(len(kinds))})})
    listed = tagged([(_key(place), f"{name}: {text}") for place, (name, text) in enumerate(kinds.items())])
    shared = bundled_request(
        with_room_for_a_list(judge), "marking", language, schema, kinds=listed, quotes=quotes, material=""
    )
    for trial in (trial for case in cases for trial in case.each_trial()):
        for system in trial.outputs:
            yield replace(shared, case_text=_material(trial, system)), (trial, system)


def blank_marks(kinds: Kinds, case: Case, system: str) -> list[Judgment]:
    return [score_row(case, system, name, (0, 1)) for name in kinds]


def read_marks(kinds: Kinds, asked: tuple[Case, str], reply: Reply) -> list[Judgment]:
    """A quote that is not in the output gives way to the output's own first words."""
    output = asked[0].outputs[asked[1]].text
    answers, source, marks = (
        member(required_json(reply.text, "kinds", [output]), "kinds"),
        QuotedSource(output),
        [],
    )
    for place, blank in enumerate(blank_marks(kinds, *asked)):
        answer = member(answers, _key(place))
        is_present = chosen(member(answer, "present"), ("yes", "no")) == "yes"
        span = next(iter(source.spans_of(text_at(answer, "quote") or "")), None)
        quote = short(output[slice(*span)] if span else output, _LONGEST_QUOTE) if is_present else None
        marks.append(
            replace(blank, score=float(is_present), reason=quote, flags=None if span else "unverified_quote")
        )
    return marks


def _key(place: int) -> str:
    return f"kind_{place + 1}"


def _material(case: Case, system: str) -> str:
    return tagged(background(case, [system]) + output_blocks([case.outputs[system].text]))
