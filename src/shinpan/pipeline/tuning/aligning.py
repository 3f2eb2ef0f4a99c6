"""The search of `align`: a few rubrics from the first part of the labels, tried on the second."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from msgspec import Struct

from shinpan.analysis.audit.disagreements import disagreements
from shinpan.analysis.estimates.agreement_change import mean_distance
from shinpan.audit_result import Disagreement
from shinpan.calls import Request
from shinpan.errors import ShinpanError
from shinpan.pipeline.plan import Plan
from shinpan.pipeline.reasking import ask_one
from shinpan.pipeline.tuning.label_parts import LabelParts
from shinpan.pipeline.tuning.lessons import (
    MOST_GUIDELINES,
    examples_from,
    guidelines_request,
    read_guidelines,
)
from shinpan.pipeline.tuning.rubric_trials import RubricTrials, plan_with
from shinpan.suite.criteria import Criterion, LabelledExample, Rubric
from shinpan.suite.models import Judge

_STAND_IN = (
    "This stands for a guideline of about thirty tokens, which the teacher is yet to write, in round {}."
)


class RubricAttempt(Struct, frozen=True, kw_only=True):
    guidelines: tuple[str, ...]  # that it adds
    examples: tuple[LabelledExample, ...]
    distance: float  # from people, on the part to choose on


@dataclass(frozen=True)
class RubricSearch:
    trials: RubricTrials
    teacher: Judge
    parts: LabelParts

    async def attempts(self) -> list[RubricAttempt]:
        """The best first. None where the judge already agrees on all that there is to learn from."""
        differing, agreeing = await self._beside_people(None)
        if not differing:
            return []
        guidelines = await self._written((), differing, agreeing)
        examples = examples_from(self.trials.criterion, differing, self.parts.learn)
        tried = [await self._tried(*each) for each in _first_attempts(guidelines, examples)]
        best = min(tried, key=lambda each: each.distance)
        differing, agreeing = await self._beside_people(self.rubric_of(best))
        if differing:
            revised = await self._written(best.guidelines or guidelines, differing, agreeing)
            tried += [await self._tried(revised, best.examples)] if revised != guidelines else []
        return sorted(tried, key=lambda each: each.distance)

    def rubric_of(self, attempt: RubricAttempt) -> Rubric:
        return _added_to(self.trials.criterion, attempt.guidelines, attempt.examples)

    async def _beside_people(self, rubric: Rubric | None) -> list[Sequence[Disagreement]]:
        """On the part to learn from: where the judge differs from people, and where it agrees."""
        part = self.parts.learn
        table = await self.trials.judged(rubric, part)
        if not table["score"].count() + table["winner"].count():
            raise ShinpanError(
                f"The judge answered none of the {len(part.cases)} cases ({table['cause'].mode()[0]}). "
                "See why with `shinpan run`."
            )
        answers = table.filter(table["criterion"] == part.labels["criterion"][0])
        return [
            disagreements(answers, part.labels, self.trials.plan.rules, agreeing=each)
            for each in (False, True)
        ]

    async def _written(
        self, earlier: Sequence[str], differing: Sequence[Disagreement], agreeing: Sequence[Disagreement]
    ) -> tuple[str, ...]:
        settings = self.trials.plan.judging
        request = guidelines_request(
            self.teacher,
            self.trials.criterion,
            earlier,
            differing,
            agreeing,
            self.parts.learn,
            settings.language,
        )
        return await ask_one(self.trials.calls, self.teacher, request, read_guidelines, settings.reasks)

    async def _tried(
        self, guidelines: tuple[str, ...], examples: tuple[LabelledExample, ...]
    ) -> RubricAttempt:
        part = self.parts.choose
        table = await self.trials.judged(_added_to(self.trials.criterion, guidelines, examples), part)
        distance = mean_distance(table, part.labels, self.trials.plan.rules)
        return RubricAttempt(guidelines=guidelines, examples=examples, distance=round(distance, 6))


def largest_search(
    plan: Plan, criterion: Criterion, teacher: Judge, parts: LabelParts
) -> tuple[list[Plan], list[Request]]:
    """For a forecast: the most that the judges and the teacher would be asked, with stand-ins."""
    first, second = ([_STAND_IN.format(f"{round}.{n}") for n in range(MOST_GUIDELINES)] for round in (1, 2))
    examples = examples_from(criterion, (), parts.learn)
    tried = [
        _added_to(criterion, *each) for each in (*_first_attempts(tuple(first), examples), (second, examples))
    ]
    work = [
        (None, parts.learn),
        *((rubric, parts.choose) for rubric in tried),
        (tried[-1], parts.learn),
        *((rubric, parts.test) for rubric in (None, tried[-1])),
    ]
    differing = [
        Disagreement(
            id=case.id,
            system=system,
            rival=None,
            criterion="",
            judge=1,
            people=0,
            distance=1,
            reason=first[0],
            note=first[0],
        )
        for case in parts.learn.cases
        for system in case.outputs
    ]
    language = plan.judging.language
    return [plan_with(plan, criterion, *each) for each in work], [
        guidelines_request(teacher, criterion, earlier, differing, (), parts.learn, language)
        for earlier in ((), first)
    ]


def _first_attempts(
    guidelines: tuple[str, ...], examples: tuple[LabelledExample, ...]
) -> Iterator[tuple[tuple[str, ...], tuple[LabelledExample, ...]]]:
    """The shortest first, so that it wins a tie."""
    yield guidelines, ()
    yield from [((), examples), (guidelines, examples)] if examples else ()


def _added_to(criterion: Criterion, guidelines: Sequence[str], examples: Sequence[LabelledExample]) -> Rubric:
    """What a person wrote stays. New examples replace the old, so that the prompt does not keep growing."""
    rubric = criterion.rubric or Rubric()
    return rubric.changed(
        guidelines=list(dict.fromkeys([*rubric.guidelines, *guidelines])),
        examples=examples or rubric.examples,
    )
