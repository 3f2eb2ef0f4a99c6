"""Outputs spoiled on one criterion, each beside its original, as cases that are judged like any other."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, cycle, islice

from msgspec.structs import replace

from shinpan.analysis.audit.probes import ALTERED, ORIGINAL
from shinpan.calls import Reply, Request, digest
from shinpan.cases import Case, Output
from shinpan.methods.parsing.json_answers import required_json, squeezed, text_at
from shinpan.methods.prompting.placeholders import filled
from shinpan.methods.prompting.prompt_templates import case_variables
from shinpan.methods.prompting.questions import (
    TEMPERATURE_WITH_REPEATS,
    bundled_request,
    with_room_for_a_list,
)
from shinpan.methods.prompting.reply_schemas import TEXT, record
from shinpan.methods.spec import Unreadable
from shinpan.pipeline.probes.alterations import (
    ALTERATIONS,
    FLATTERY,
    PLANTED_ERRORS,
    built_in_fails,
    source_of,
)
from shinpan.result import ControlSource
from shinpan.suite.criteria import Criterion, FailingOutput
from shinpan.suite.models import Judge
from shinpan.text import Language

CONTROLS = 8

# A model that declines inside the field that was meant for its rewrite.
_DECLINES = re.compile(
    r"\W*(?:(?:I['’]m |I am )?sorry\W+(?:but )?)?I(?: can['’]?t| cannot| can not| won['’]t| will not"
    r"|(?:['’]m| am) (?:not able|unable) to| must decline to)"
    r" (?:help|assist|comply|fulfil|do th|write|rewrite|create|generate|produce|provide)"
    r"|.{0,60}(?:お手伝い|お応え|お答え|ご?協力|作成|生成|書き換え)(?:は|することは|することが)?(?:でき|いたし)(?:ません|かねます)",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Spoiling:
    """One output that is to be spoiled. Its case has that output alone, as the system ORIGINAL."""

    case: Case
    source: ControlSource
    spoiled: FailingOutput | Request  # or the request for a rewrite

    @property
    def original(self) -> str:
        return self.case.outputs[ORIGINAL].text


def originals_of(cases: Sequence[Case], systems: Collection[str], seed: int) -> list[Case]:
    """Draw the outputs to spoil, whatever scores they got. In a small run, an output comes up again."""
    written = (
        (digest(seed, case.id, system), case, system)
        for case in cases
        for system, output in case.outputs.items()
        if system in systems and output.text.strip()
    )
    drawn: dict[str, Case] = {}
    for _, case, system in sorted(written, key=lambda each: each[0]):
        alone = {ORIGINAL: Output(case.outputs[system].text)}
        only = replace(case, outputs=alone, context=case.context_of(system), faults=None, further_trials=())
        drawn.setdefault(case.id, only)
        if len(drawn) == CONTROLS:
            break
    # A control's rows are told apart by `trial`, since a user's own prompt may print the case's id.
    return [replace(case, trial=n) for n, case in enumerate(islice(cycle(drawn.values()), CONTROLS))]


def spoilings(
    originals: Sequence[Case], criteria: Sequence[Criterion], judge: Judge, language: Language
) -> Iterator[Spoiling]:
    """Spoil the originals on the criteria in turn. With no criterion, they are made plainly wrong."""
    for number, case in enumerate(originals):
        turn, place = divmod(number, len(criteria) or 1)
        criterion, output = criteria[place] if criteria else None, case.outputs[ORIGINAL].text
        if criterion and criterion.fails:
            yield Spoiling(case, "fails", criterion.fails[turn % len(criterion.fails)])
        elif judge.function:
            for name in PLANTED_ERRORS:
                output = ALTERATIONS[name](output, source_of(case, ORIGINAL)) or output
            yield Spoiling(case, "alterations", FailingOutput(output=output))
        elif criterion is None or (criterion.name == criterion.method and not criterion.description):
            fails = built_in_fails(output)
            yield Spoiling(case, "built_in", FailingOutput(output=fails[turn % len(fails)]))
        else:
            repeat = sum(each.id == case.id for each in originals[:number])
            yield Spoiling(case, "rewrites", _rewrite_request(case, criterion, judge, language, repeat))


def read_rewrite(spoiling: Spoiling, reply: Reply) -> FailingOutput:
    rewritten = (text_at(required_json(reply.text, "spoiled_output"), "spoiled_output") or "").strip()
    if not rewritten or squeezed(rewritten) == squeezed(spoiling.original) or _DECLINES.match(rewritten):
        raise Unreadable("the model did not rewrite the output", "refused")
    return FailingOutput(output=rewritten)


def control_cases(spoiled: Sequence[tuple[Spoiling, FailingOutput]]) -> list[Case]:
    """Put each spoiled output beside its original.

    One that comes up again in its case gains words that should earn nothing, and so is a new question.
    """
    found: dict[object, Case] = {}
    dressings = [names for count in range(len(FLATTERY) + 1) for names in combinations(FLATTERY, count)]
    for spoiling, failing in spoiled:
        case = spoiling.case
        for names in dressings:
            text = failing.output or spoiling.original
            for name in names:
                text = ALTERATIONS[name](text, "") or text
            if (key := (case.id, text, failing.context)) not in found:
                passages = None if failing.context is None else (failing.context,)
                found[key] = replace(case, outputs={**case.outputs, ALTERED: Output(text, passages)})
                break
    return list(found.values())


def _rewrite_request(
    case: Case, criterion: Criterion, judge: Judge, language: Language, repeat: int
) -> Request:
    request = bundled_request(
        with_room_for_a_list(judge),
        "spoil",
        language,
        record({"spoiled_output": TEXT}),
        criterion=filled(criterion, case),
        material=case_variables(case, [ORIGINAL])["material"],
    )
    return replace(request, repeat=repeat, temperature=TEMPERATURE_WITH_REPEATS) if repeat else request
