"""Learn a rubric from human labels, for `align` and `rubric --anchor`.

The labels are split in three: to learn from, to choose among attempts on, and to measure once on.
"""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import zip_longest
from statistics import fmean
from typing import Any, TypeVar

import polars as pl
from msgspec import Struct

from shinpan.analysis.agreement import BeforeAndAfter, before_and_after, mean_distance
from shinpan.analysis.audit import differing_and_agreeing
from shinpan.analysis.labels import answers_in
from shinpan.audit_result import Disagreement
from shinpan.calls import Reply, Request, digest
from shinpan.cases import Case
from shinpan.errors import InputError, ShinpanError
from shinpan.judgments import OVERALL, Judgments, error_line, judgments_table, read_details
from shinpan.methods.material import tagged
from shinpan.methods.parsing import required_json, texts_at
from shinpan.methods.prompting import bundled_request, with_room_for_a_list
from shinpan.methods.registry import method_of
from shinpan.methods.reply_schemas import TEXT, list_of, record
from shinpan.methods.spec import Unreadable
from shinpan.runner.labels import learned_ids, question_hash
from shinpan.runner.plan import Plan
from shinpan.runner.session import Session
from shinpan.suite.models import Judge
from shinpan.suite.schema import Criterion, LabelledExample, Rubric, criteria_for_unnamed_labels
from shinpan.text import Language, short

_LEARN_SHARE, _CHOOSE_SHARE, _TEST_SHARE = 0.35, 0.25, 0.4
_MIN_HELD_OUT = 10  # cases to measure an anchored rubric on
_MOST_GUIDELINES = 5
_MOST_EXAMPLES = 6
_MOST_READ = 12  # disagreements in one prompt
_LONGEST_GUIDELINE = 500
_LONGEST_TEXT = 1000  # of each text in an example, since every later call pays for it
_STAND_IN = (
    "This stands for a guideline of about thirty tokens, which the teacher is yet to write, in round {}."
)


_Answer = TypeVar("_Answer")
_Item = TypeVar("_Item")


@dataclass(frozen=True)
class LabelledOutput:
    """One output, or one pair of outputs, with each rater's label on it."""

    case: Case
    system: str  # empty for a pair
    labels: list[dict[str, Any]]


@dataclass(frozen=True)
class LabelledCases:
    cases: tuple[Case, ...]  # with their labelled outputs only
    labels: Judgments

    @property
    def units(self) -> int:
        """Count the groups, or the different questions where there are none."""
        return len(set(map(_place_of, self.cases)))

    def only(self, ids: Collection[str]) -> "LabelledCases":
        return labelled_cases(self.cases, self.labels.filter(pl.col("id").is_in(list(ids))))

    def outputs(self) -> Iterable[LabelledOutput]:
        by_id, found = {case.id: case for case in self.cases}, dict[tuple[str, ...], LabelledOutput]()
        for label in self.labels.iter_rows(named=True):
            key = label["id"], label["system"] or "", label["system_a"], label["system_b"]
            found.setdefault(key, LabelledOutput(by_id[key[0]], key[1], [])).labels.append(label)
        return found.values()


@dataclass(frozen=True)
class LabelParts:
    learn: LabelledCases
    choose: LabelledCases
    test: LabelledCases
    learned_from: dict[str, str]  # the first two parts, and what earlier rubrics learned from


LevelExamples = Mapping[int, LabelledOutput]  # by score


class RubricAttempt(Struct, frozen=True, kw_only=True):
    guidelines: tuple[str, ...]  # that it adds
    examples: tuple[LabelledExample, ...]
    distance: float  # from people, on the part to choose on


@dataclass(frozen=True)
class RubricTrials:
    """Tries rubrics for one criterion on labelled cases."""

    session: Session
    plan: Plan  # the session's, or one with fewer judges
    criterion: Criterion

    async def judged(self, rubric: Rubric | None, part: LabelledCases) -> Judgments:
        judged = await self.session.judge(plan_with(self.plan, self.criterion, rubric, part))
        if judged.facts.cut_short:
            raise ShinpanError(judged.facts.cut_short.en)
        return judged.table

    async def measured(self, rubric: Rubric, part: LabelledCases) -> BeforeAndAfter | None:
        """Compare the judge's agreement with people as the suite stands, and with this rubric."""
        before, after = [await self.judged(each, part) for each in (None, rubric)]
        return before_and_after(before, after, part.labels, self.plan.rules)


@dataclass(frozen=True)
class RubricSearch:
    """Writes a few rubrics from the first part of the labels, and tries them on the second."""

    trials: RubricTrials
    parts: LabelParts

    async def attempts(self) -> list[RubricAttempt]:
        """Return the attempts, best first: none if the judge agrees with every label to learn from."""
        differing, agreeing = await self._compare_with_people(None)
        if not differing:
            return []
        guidelines = await self._write_guidelines((), differing, agreeing)
        examples = _teaching_examples(self.trials.criterion, differing, self.parts.learn)
        tried = [await self._try(*each) for each in _first_attempts(guidelines, examples)]
        best = min(tried, key=lambda each: each.distance)
        differing, agreeing = await self._compare_with_people(self.rubric_of(best))
        if differing:
            revised = await self._write_guidelines(best.guidelines or guidelines, differing, agreeing)
            tried += [await self._try(revised, best.examples)] if revised != guidelines else []
        return sorted(tried, key=lambda each: each.distance)

    def rubric_of(self, attempt: RubricAttempt) -> Rubric:
        return _extended_rubric(self.trials.criterion, attempt.guidelines, attempt.examples)

    async def _compare_with_people(self, rubric: Rubric | None) -> tuple[Sequence[Disagreement], ...]:
        """Judge the part to learn from. Return where the judge differs from people, and where it agrees."""
        part = self.parts.learn
        table = await self.trials.judged(rubric, part)
        if not table["score"].count() + table["winner"].count():
            raise ShinpanError(
                f"The judge answered none of the {len(part.cases)} cases ({table['cause'].mode()[0]}). "
                "See why with `shinpan run`."
            )
        answers = table.filter(table["criterion"] == part.labels["criterion"][0])
        return differing_and_agreeing(answers, part.labels, self.trials.plan.rules)

    async def _write_guidelines(
        self, earlier: Sequence[str], differing: Sequence[Disagreement], agreeing: Sequence[Disagreement]
    ) -> tuple[str, ...]:
        session, criterion, shown = self.trials.session, self.trials.criterion, _varied(differing, agreeing)
        language = session.plan.judging.language
        request = _guidelines_request(session.teacher, criterion, earlier, shown, self.parts, language)
        return await session.ask(session.teacher, request, _read_guidelines)

    async def _try(self, guidelines: tuple[str, ...], examples: tuple[LabelledExample, ...]) -> RubricAttempt:
        part = self.parts.choose
        table = await self.trials.judged(_extended_rubric(self.trials.criterion, guidelines, examples), part)
        distance = mean_distance(table, part.labels, self.trials.plan.rules)
        return RubricAttempt(guidelines=guidelines, examples=examples, distance=round(distance, 6))


def largest_search(
    plan: Plan, criterion: Criterion, teacher: Judge, parts: LabelParts
) -> tuple[list[Plan], list[Request]]:
    """Return the most that the judges and the teacher would be asked, with stand-in texts, for a forecast."""
    first, second = ([_STAND_IN.format(f"{round}.{n}") for n in range(_MOST_GUIDELINES)] for round in (1, 2))
    examples = _teaching_examples(criterion, (), parts.learn)
    attempts = *_first_attempts(tuple(first), examples), (second, examples)
    tried = [_extended_rubric(criterion, *each) for each in attempts]
    work = [
        (None, parts.learn),
        *((rubric, parts.choose) for rubric in tried),
        (tried[-1], parts.learn),
        *((rubric, parts.test) for rubric in (None, tried[-1])),
    ]
    miss = partial(Disagreement, rival=None, criterion="", judge=1, people=0, distance=1)
    shown = [
        miss(id=case.id, system=system, reason=first[0], note=first[0])
        for case in parts.learn.cases
        for system in case.outputs
    ]
    requests = [
        _guidelines_request(teacher, criterion, earlier, shown[:_MOST_READ], parts, plan.judging.language)
        for earlier in ((), first)
    ]
    return [plan_with(plan, criterion, *each) for each in work], requests


def plan_with(plan: Plan, criterion: Criterion, rubric: Rubric | None, part: LabelledCases) -> Plan:
    """Return the plan that judges `part` with this rubric, or as the suite stands if it is None.

    The method's other criteria stay where they share the call, since they sway the answer.
    """
    method, settings = criterion.method or "", plan.judging
    shares_a_call = settings.one_call or criterion.name not in part.labels["criterion"]
    criteria = {
        each.name: each
        for each in settings.criteria_of(method)
        if shares_a_call or each.name == criterion.name
    }
    criteria |= {criterion.name: criterion.changed(rubric=rubric)} if rubric else {}
    plan = plan.for_cases(part.cases).for_criteria(list(criteria.values()), [method])
    return replace(plan, labels=None, rules=plan.rules.changed(cascade=None, stop_early=False))


def _first_attempts(
    guidelines: tuple[str, ...], examples: tuple[LabelledExample, ...]
) -> Iterator[tuple[tuple[str, ...], tuple[LabelledExample, ...]]]:
    """Yield the guidelines and examples to try, the shortest first so that it wins a tie."""
    yield guidelines, ()
    yield from [((), examples), (guidelines, examples)] if examples else ()


def _extended_rubric(
    criterion: Criterion, guidelines: Sequence[str], examples: Sequence[LabelledExample]
) -> Rubric:
    """Add guidelines to those a person wrote. New examples replace the old, so the prompt does not grow."""
    rubric = criterion.rubric or Rubric()
    return rubric.changed(
        guidelines=list(dict.fromkeys([*rubric.guidelines, *guidelines])),
        examples=examples or rubric.examples,
    )


def labels_on(plan: Plan, criterion: Criterion) -> Judgments:
    """Return the labels that the criterion's rubric bears on, named as the judgments of it are."""
    if plan.labels is None:
        return judgments_table([])
    spec, criteria, named = method_of(criterion), plan.judging.criteria, pl.col("criterion")
    labels = answers_in(plan.labels)
    if not spec.compares:
        scored = [each.name for each in criteria if method_of(each).bind and not method_of(each).compares]
        is_meant = criteria_for_unnamed_labels(scored, criteria) == [criterion.name]
        own = labels.filter(named.is_in([criterion.name, *[OVERALL] * is_meant]), kind="score")
        return own.drop_nulls("score").with_columns(criterion=pl.lit(criterion.name))
    verdicts = labels.filter(kind="verdict").drop_nulls("winner")
    own = verdicts.filter(named == criterion.name)
    return own if len(own) else verdicts.filter(named == OVERALL)


def labelled_cases(cases: Sequence[Case], labels: Judgments) -> LabelledCases:
    """Match labels to cases, leaving out the labels of outputs that the cases lack."""
    by_id, systems, usable = {case.id: case for case in cases}, dict[str, set[str]](), []
    for id, *names in labels.select("id", "system", "system_a", "system_b").iter_rows():
        usable.append(id in by_id and by_id[id].outputs.keys() >= (about := set(filter(None, names))))
        if usable[-1]:
            systems.setdefault(id, set()).update(about)
    kept = tuple(case.of_systems(systems[case.id]) for case in cases if case.id in systems)
    return LabelledCases(kept, labels.filter(pl.Series(usable, dtype=pl.Boolean)))


def split_labels(
    labelled: LabelledCases, learned_before: dict[str, str], test_from: float = 1 - _TEST_SHARE
) -> LabelParts:
    """Split the labels in three. No case that this or an earlier rubric learned from is in the test part."""
    places = {case.id: _place_of(case) for case in labelled.cases}
    learn, choose, rest = (
        labelled.only([id for id, place in places.items() if low <= place < high])
        for low, high in ((0, min(_LEARN_SHARE, test_from)), (_LEARN_SHARE, test_from), (test_from, 1))
    )
    learned = learned_before | {case.id: question_hash(case) for case in (*learn.cases, *choose.cases)}
    is_unseen = ~pl.col("id").is_in(list(learned_ids(learned, labelled.cases)))
    # Routed labels are the judge's hardest cases: good to learn from, but no fair test.
    test = labelled_cases(rest.cases, rest.labels.filter(is_unseen, pl.col("sample").ne_missing("routed")))
    return LabelParts(learn, choose, test, learned)


def anchoring_parts(labelled: LabelledCases, learned_before: dict[str, str]) -> LabelParts:
    """Split the labels as `align` does, moving cases to the test part while it is too small."""
    earlier = sorted({place for case in labelled.cases if (place := _place_of(case)) < 1 - _TEST_SHARE})
    parts = split_labels(labelled, learned_before)
    while len(parts.test.cases) < _MIN_HELD_OUT and earlier:
        parts = split_labels(labelled, learned_before, earlier.pop())
    return parts


def units_to_add(parts: LabelParts, least: tuple[int, int, int]) -> int:
    """Estimate how many more labelled cases would give each part its least number."""
    short = [
        most - part.units for most, part in zip(least, (parts.learn, parts.choose, parts.test), strict=True)
    ]
    shares = (_LEARN_SHARE, _CHOOSE_SHARE, _TEST_SHARE)
    return max(
        math.ceil((lack + math.sqrt(lack)) / share) if lack > 0 else 0
        for lack, share in zip(short, shares, strict=True)
    )


def _place_of(case: Case) -> float:
    """Give a case a place from 0 to 1 that no seed, id, output or other label can move."""
    return int(digest("part", case.group or question_hash(case))[-12:], 16) / 16**12


def level_examples(parts: LabelParts, criterion: str, scores: Sequence[int]) -> LevelExamples:
    """Choose for each score the output that raters gave it most unanimously, and then the shortest one."""

    def candidates() -> Iterator[tuple[int, tuple[Any, ...], LabelledOutput]]:
        for output in (*parts.learn.outputs(), *parts.choose.outputs()):
            case, given = output.case, [label["score"] for label in output.labels]
            size = len(case.input) + len(case.outputs[output.system].text)
            order = max(given) - min(given), -len(given), size, case.id, output.system
            yield from ((score, order, output) for score in scores if abs(fmean(given) - score) < 0.5)

    by_level = _ranked_by_answer(candidates())
    examples = {score: by_level[score][0] for score in scores if score in by_level}
    if not examples or len(parts.test.cases) < _MIN_HELD_OUT:
        raise InputError(
            f"Re-anchoring '{criterion}' needs labelled cases for its levels, and {_MIN_HELD_OUT} more to "
            f"measure on. The labels give {len(examples)} and {len(parts.test.cases)}. "
            "Score more cases with `shinpan review`."
        )
    return examples


def with_examples(rubric: Rubric, examples: LevelExamples) -> Rubric:
    """Give each level of the rubric its example, where there is one."""

    def example(output: LabelledOutput) -> str:
        text = output.case.outputs[output.system].text
        return tagged(_shortened([("example_input", output.case.input), ("example_output", text)]))

    levels = [
        level.changed(example=example(examples[level.score])) if level.score in examples else level
        for level in rubric.levels
    ]
    return rubric.changed(levels=levels)


def _teaching_examples(
    criterion: Criterion, differing: Sequence[Disagreement], part: LabelledCases
) -> tuple[LabelledExample, ...]:
    """Choose examples of each of people's answers in turn, or the judge would only learn one answer."""
    missed = {(each.id, each.system) for each in differing}

    def candidates() -> Iterator[tuple[str, tuple[Any, ...], LabelledExample]]:
        for output in part.outputs():
            if example := _as_example(criterion, output):
                sides = (output.labels[0][side] for side in ("system", "system_a", "system_b"))
                was_missed = any((output.case.id, system) in missed for system in sides)
                order = not was_missed, not example.note, len(example.model_dump_json())
                yield str((example.score, bool(example.errors))), order, example

    by_answer = _ranked_by_answer(candidates())
    return tuple(_in_turns([by_answer[answer] for answer in sorted(by_answer)], _MOST_EXAMPLES))


def _ranked_by_answer(candidates: Iterable[tuple[_Answer, Any, _Item]]) -> dict[_Answer, list[_Item]]:
    """Group candidates of the form (answer, sort key, example) by people's answer, the best example first."""
    by_answer: dict[_Answer, list[_Item]] = {}
    for answer, _, example in sorted(candidates, key=lambda each: each[1]):
        by_answer.setdefault(answer, []).append(example)
    return by_answer


def _as_example(criterion: Criterion, output: LabelledOutput) -> LabelledExample | None:
    """Return None if raters differ, or if the judge could not give their answer, such as a tie."""
    if len({(label["score"], label["winner"]) for label in output.labels}) > 1:
        return None
    case = output.case
    label = min(output.labels, key=lambda each: (each["reason"] is None, each["reason"] or ""))
    spec, errors = method_of(criterion), read_details(label["details"]).errors
    note = "\n".join(filter(None, (_item_answers(label["details"]), label["reason"])))
    system, answer = output.system, dict[str, object]()
    if spec.compares and label["winner"] != "tie":
        system, loser = (label[f"system_{side}"] for side in ("ab" if label["winner"] == "a" else "ba"))
        answer = {"worse_output": short(case.outputs[loser].text, _LONGEST_TEXT)}
    elif spec.scores_by_rubric and label["score"].is_integer():
        answer = {"score": int(label["score"])}
    elif spec.lists_errors and errors is not None:
        answer = {"errors": list(map(error_line, errors))}
    elif spec.compares or not note:
        return None
    texts = {
        "input": case.input,
        "context": "\n\n".join(case.context_of(system)),
        "output": case.outputs[system].text,
        "note": note,
    }
    return LabelledExample.model_validate(dict(_shortened(texts.items())) | answer)


def _item_answers(details: str | None) -> str:
    """Write a rater's answers to a checklist in the judge's own words."""
    items = (each for each in read_details(details).items or () if each.met is not None and not each.check)
    return "\n".join(f"{'yes' if each.met else 'no'}: {each.text}" for each in items)


def _guidelines_request(
    teacher: Judge,
    criterion: Criterion,
    earlier: Sequence[str],
    shown: Sequence[Disagreement],
    parts: LabelParts,
    language: Language,
) -> Request:
    by_id, spec = {case.id: case for case in parts.learn.cases}, method_of(criterion)
    blocks = [("earlier_guidelines", "\n".join(earlier))] if earlier else []
    for number, each in enumerate(shown, 1):
        labels = parts.learn.labels.filter(id=each.id, system=each.system)["details"]
        answers = "\n".join(dict.fromkeys(filter(None, map(_item_answers, labels)))) or None
        texts = [*_texts(each, by_id[each.id]), ("people_items", answers)]
        blocks += [(f"{tag}_{number}", text) for tag, text in _shortened(texts)]
    return bundled_request(
        with_room_for_a_list(teacher),
        "guidelines",
        language,
        record({"guidelines": list_of(TEXT)}),
        criterion=criterion,
        task="compare"
        if spec.compares
        else "score"
        if spec.scores_by_rubric
        else "items"
        if spec.items_of
        else "list",
        most=_MOST_GUIDELINES,
        has_notes=any(each.note for each in shown),
        material=tagged(blocks),
    )


def _read_guidelines(reply: Reply) -> tuple[str, ...]:
    written = texts_at(required_json(reply.text, "guidelines"), "guidelines")
    lines = dict.fromkeys(
        short(" ".join(each.split()), _LONGEST_GUIDELINE) for each in written if each.strip()
    )
    if not lines:
        raise Unreadable("it wrote no guideline")
    return tuple(lines)[:_MOST_GUIDELINES]


def _varied(differing: Sequence[Disagreement], agreeing: Sequence[Disagreement]) -> list[Disagreement]:
    """Choose what the teacher reads: answers too high, too low and agreed in turn, those with notes first.

    People write notes on what they fail. So if a judge fails everything, all the notes are on agreements.
    """
    noted = sorted(differing, key=lambda each: not each.note)
    sides = [[each for each in noted if (each.judge > each.people) == high] for high in (True, False)]
    return _in_turns([*sides, [each for each in agreeing if each.note]], _MOST_READ)


def _texts(each: Disagreement, case: Case) -> list[tuple[str, str | None]]:
    def answer(value: float) -> str:
        if each.rival is None:
            return f"{round(value, 1):g}"
        return "tie" if value == 0.5 else "output_B" if value > 0.5 else "output_A"

    outputs = {"output_A": each.rival, "output_B": each.system} if each.rival else {"output": each.system}
    return [
        ("input", case.input),
        ("reference", case.reference),
        ("context", "\n\n".join(case.context_of(each.system)) or None),
        *((tag, case.text_of(system)) for tag, system in outputs.items()),
        ("judge_answer", answer(each.judge)),
        ("judge_reason", each.reason),
        ("people_answer", answer(each.people)),
        ("people_note", each.note),
    ]


def _shortened(texts: Iterable[tuple[str, str | None]]) -> list[tuple[str, str]]:
    return [(tag, short(text, _LONGEST_TEXT)) for tag, text in texts if text is not None]


def _in_turns(lists: Sequence[Sequence[_Item]], most: int) -> list[_Item]:
    """Take the first item of each list, then the second of each, and so on."""
    return [each for turn in zip_longest(*lists) for each in turn if each is not None][:most]
