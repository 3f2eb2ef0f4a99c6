"""The rounds of `explain`: name kinds of failure on one half of a run, then check every output for them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import msgspec

from shinpan.analysis.estimates.failure_kinds import measured_kinds
from shinpan.calls import Failure, Request, remedy
from shinpan.cases import Case
from shinpan.errors import ShinpanError
from shinpan.execution.calling import Calls
from shinpan.judgments import Judgment, judgments_table
from shinpan.messages import joined, message
from shinpan.methods.prompting.questions import wants_reasons
from shinpan.pipeline.one_judge import Progress
from shinpan.pipeline.plan import Plan
from shinpan.pipeline.reasking import Answer, ask_all, ask_one
from shinpan.pipeline.tuning.kind_questions import (
    MOST_KINDS,
    Kinds,
    blank_marks,
    fault_request,
    kinds_request,
    marking_requests,
    read_fault,
    read_kinds,
    read_marks,
)
from shinpan.pipeline.tuning.poor_outputs import MOST_READ, PoorOutput, held_out_half, poor_outputs
from shinpan.result import FailureKind, Wording
from shinpan.run_record import RunRecord
from shinpan.suite.models import Judge
from shinpan.text import Language, Text, in_language

_STAND_IN = "This stands for a sentence of about twenty-five tokens, which a model is yet to write for it."


@dataclass(frozen=True)
class Explanation:
    kinds: tuple[FailureKind, ...]
    warnings: tuple[Text, ...] = ()


@dataclass(frozen=True)
class Explainer:
    """The teacher names the kinds. The plan's only judge checks the outputs."""

    plan: Plan
    teacher: Judge
    calls: Calls
    progress: Progress

    async def explain(self, record: RunRecord) -> Explanation:
        held_out = held_out_half(record.cases, record.rules.seed)
        if not (poor := poor_outputs(record, held_out)):
            return Explanation((), (message("tuning.explain.nothing_poor"),))
        settings = self.plan.judging
        request = kinds_request(self.teacher, await self._reasons(poor), settings.language)
        if not (kinds := await ask_one(self.calls, self.teacher, request, read_kinds, settings.reasks)):
            return Explanation((), (message("tuning.explain.no_kinds"),))
        marks, causes = await self._marks(kinds, record.cases)
        warnings = [
            joined(message("tuning.explain.unchecked", count=count), remedy(cause))
            for cause, count in causes.most_common(1)
        ]
        rules = record.rules.changed(baseline=record.result.baseline)
        return Explanation(measured_kinds(judgments_table(marks), kinds, held_out, rules), tuple(warnings))

    async def _reasons(self, poor: Sequence[PoorOutput]) -> list[str]:
        reasons, settings = [each.reason or "" for each in poor], self.plan.judging

        def settle(place: int, answer: Answer[str]) -> None:
            reasons[place] = "" if isinstance(answer.value, Failure) else answer.value

        requests = (
            (fault_request(self.teacher, each, settings.criteria, settings.language), place)
            for place, each in enumerate(poor)
            if not each.reason
        )
        await ask_all(
            self.calls,
            self.teacher,
            requests,
            read=lambda _, reply: read_fault(reply),
            settle=settle,
            reasks=settings.reasks,
        )
        if self.calls.stopped or not any(reasons):
            raise ShinpanError(
                (self.calls.stopped or message("tuning.explain.no_reasons", model=self.teacher.name)).en
            )
        return list(filter(None, reasons))

    async def _marks(self, kinds: Kinds, cases: Sequence[Case]) -> tuple[list[Judgment], Counter[str]]:
        """With the causes of those that are missing."""
        [judge], settings = self.plan.judges, self.plan.judging
        marks, causes = list[Judgment](), Counter[str]()
        share = len(cases) / sum(len(trial.outputs) for case in cases for trial in case.trials)

        def settle(asked: tuple[Case, str], answer: Answer[list[Judgment]]) -> None:
            if isinstance(answer.value, Failure):
                causes[answer.value.cause] += 1
            marks.extend(blank_marks(kinds, *asked) if isinstance(answer.value, Failure) else answer.value)
            self.progress(judge.name, share)

        requests = marking_requests(
            judge, kinds, cases, settings.language, quotes=wants_reasons(settings, judge)
        )
        await ask_all(
            self.calls,
            judge,
            requests,
            read=partial(read_marks, kinds),
            settle=settle,
            reasks=settings.reasks,
        )
        if self.calls.stopped:
            raise ShinpanError(self.calls.stopped.en)
        return marks, causes


def largest_explanation(
    plan: Plan, teacher: Judge, cases: Sequence[Case]
) -> tuple[list[Request], list[Request]]:
    """For a forecast: the most that the teacher and the judge would be asked, with stand-ins."""
    [judge], settings = plan.judges, plan.judging
    quotes = wants_reasons(settings, judge)
    poor = [PoorOutput(case, system, "", None) for case in cases[:MOST_READ] for system in case.outputs]
    asked = [fault_request(teacher, each, (), settings.language) for each in poor[:MOST_READ] if not quotes]
    kinds = {f"A kind's name {number}": _STAND_IN for number in range(MOST_KINDS)}
    marking = marking_requests(judge, kinds, cases, settings.language, quotes=quotes)
    return [*asked, kinds_request(teacher, [_STAND_IN * 2] * MOST_READ, settings.language)], [
        each for each, _ in marking
    ]


def with_explanation(record: RunRecord, explanation: Explanation) -> RunRecord:
    """The decision and the exit code stay as they are."""
    result = record.result

    def worded(wording: Wording, language: Language) -> Wording:
        warnings = (*wording.warnings, *in_language(explanation.warnings, language))
        return msgspec.structs.replace(wording, warnings=tuple(dict.fromkeys(warnings)))

    explained = msgspec.structs.replace(
        result,
        failure_kinds=explanation.kinds,
        warnings=worded(result.wording("en"), "en").warnings,
        translations={language: worded(each, language) for language, each in result.translations.items()},
    )
    return replace(record, result=explained)
