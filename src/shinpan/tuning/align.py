"""The search of `align`: rubrics are learned from some labels, chosen on others, and measured on the rest."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice, zip_longest
from typing import Any

import polars as pl
from msgspec import Struct

from shinpan.analysis.agreement import BeforeAndAfter, before_and_after, mean_distance
from shinpan.analysis.audit import disagreements
from shinpan.analysis.outputs import error_line
from shinpan.audit_result import Disagreement
from shinpan.calls import Reply, Request, digest
from shinpan.cases import Case
from shinpan.errors import InputError, ShinpanError
from shinpan.execution.calls import Calls
from shinpan.judgments import OVERALL, Judgments, judgments_table, read_details
from shinpan.methods.json_answers import required_json, texts_at
from shinpan.methods.prompting import TEXT, bundled_request, list_of, record, tagged, with_room_for_a_list
from shinpan.methods.registry import method_of
from shinpan.methods.spec import Unreadable
from shinpan.runner.labels import learned_ids, question_hash
from shinpan.runner.plan import Plan
from shinpan.runner.questions import ask_one
from shinpan.runner.rounds import judge_plan
from shinpan.suite.models import Judge
from shinpan.suite.schema import Criterion, LabelledExample, Rubric, open_to_unnamed_labels
from shinpan.text import Language, short

# Labels in three parts: to learn from, to choose among attempts on, and to measure once on.

LEARN_SHARE, CHOOSE_SHARE, TEST_SHARE = 0.35, 0.25, 0.4


@dataclass(frozen=True)
class LabelledCases:
    cases: tuple[Case, ...]  # with their labelled outputs only
    labels: Judgments

    @property
    def units(self) -> int:
        """Groups, or different questions where there are none."""
        return len(set(map(place_of, self.cases)))

    def only(self, ids: Collection[str]) -> "LabelledCases":
        return labelled_cases(self.cases, self.labels.filter(pl.col("id").is_in(list(ids))))


@dataclass(frozen=True)
class LabelParts:
    learn: LabelledCases
    choose: LabelledCases
    test: LabelledCases
    learned_from: dict[
        str, str
    ]  # for the new rubric: the first two parts, and what earlier ones learned from


def place_of(case: Case) -> float:
    """From 0 to 1. No seed, id, output or other label has a part in it, so that nothing moves a case."""
    return int(digest("part", case.group or question_hash(case))[-12:], 16) / 16**12


def labels_on(plan: Plan, criterion: Criterion) -> Judgments:
    """Those that the criterion's rubric bears on, under the name of the judgments that answer them."""
    if plan.labels is None:
        return judgments_table([])
    spec, criteria, named = method_of(criterion), plan.judging.criteria, pl.col("criterion")
    if not spec.compares:
        scored = [each.name for each in criteria if method_of(each).bind and not method_of(each).compares]
        is_meant = open_to_unnamed_labels(scored, criteria) == [criterion.name]
        own = plan.labels.filter(named.is_in([criterion.name, *[OVERALL] * is_meant]), kind="score")
        return own.drop_nulls("score").with_columns(criterion=pl.lit(criterion.name))
    verdicts = plan.labels.filter(kind="verdict").drop_nulls("winner")
    own = verdicts.filter(named == criterion.name)
    return own if len(own) else verdicts.filter(named == OVERALL)


def labelled_cases(cases: Sequence[Case], labels: Judgments) -> LabelledCases:
    """Without the labels of outputs that the cases lack."""
    by_id, systems, usable = {case.id: case for case in cases}, dict[str, set[str]](), []
    for id, *names in labels.select("id", "system", "system_a", "system_b").iter_rows():
        usable.append(id in by_id and by_id[id].outputs.keys() >= (about := set(filter(None, names))))
        if usable[-1]:
            systems.setdefault(id, set()).update(about)
    kept = tuple(case.of_systems(systems[case.id]) for case in cases if case.id in systems)
    return LabelledCases(kept, labels.filter(pl.Series(usable, dtype=pl.Boolean)))


def split_labels(
    labelled: LabelledCases, learned_before: dict[str, str], test_from: float = 1 - TEST_SHARE
) -> LabelParts:
    places = {case.id: place_of(case) for case in labelled.cases}
    learn, choose, rest = (
        labelled.only([id for id, place in places.items() if low <= place < high])
        for low, high in ((0, min(LEARN_SHARE, test_from)), (LEARN_SHARE, test_from), (test_from, 1))
    )
    learned = learned_before | {case.id: question_hash(case) for case in (*learn.cases, *choose.cases)}
    is_unseen = ~pl.col("id").is_in(list(learned_ids(learned, labelled.cases)))
    # Routed labels are the judge's hardest cases: good to learn from, but no fair test.
    test = labelled_cases(rest.cases, rest.labels.filter(is_unseen, pl.col("sample").ne_missing("routed")))
    return LabelParts(learn, choose, test, learned)


def units_to_add(parts: LabelParts, least: tuple[int, int, int]) -> int:
    """About how many more labelled cases would give each part its least number. Most often that is enough."""
    short = [
        most - part.units for most, part in zip(least, (parts.learn, parts.choose, parts.test), strict=True)
    ]
    shares = (LEARN_SHARE, CHOOSE_SHARE, TEST_SHARE)
    return max(
        math.ceil((lack + math.sqrt(lack)) / share) if lack > 0 else 0
        for lack, share in zip(short, shares, strict=True)
    )


# Re-anchoring a rubric: an example for each level, from labelled cases.

MIN_HELD_OUT = 10
EXAMPLE_CHARACTERS = 1000  # of each text in an example, since every later call pays for it

LevelExamples = Mapping[int, tuple[Case, str]]  # by score: the case, and the system whose output it is


def anchoring_parts(labelled: LabelledCases, learned_before: dict[str, str]) -> LabelParts:
    """As for `align`. Where the third part is too small, it takes the last cases of the second."""
    earlier = sorted({place for case in labelled.cases if (place := place_of(case)) < 1 - TEST_SHARE})
    parts = split_labels(labelled, learned_before)
    while len(parts.test.cases) < MIN_HELD_OUT and earlier:
        parts = split_labels(labelled, learned_before, earlier.pop())
    return parts


def level_examples(parts: LabelParts, criterion: str, scores: Sequence[int]) -> LevelExamples:
    by_id = {case.id: case for case in (*parts.learn.cases, *parts.choose.cases)}
    sizes = pl.DataFrame(
        [
            (case.id, system, len(case.input) + len(output.text))
            for case in by_id.values()
            for system, output in case.outputs.items()
        ],
        schema={"id": pl.String, "system": pl.String, "size": pl.Int64},
        orient="row",
    )
    labels = pl.concat([parts.learn.labels, parts.choose.labels]).join(sizes, on=["id", "system"])
    examples = {score: (by_id[id], system) for score, (id, system) in _clearest(labels, scores).items()}
    if not examples or len(parts.test.cases) < MIN_HELD_OUT:
        raise InputError(
            f"Re-anchoring '{criterion}' needs labelled cases for its levels, and {MIN_HELD_OUT} more to "
            f"measure on. The labels give {len(examples)} and {len(parts.test.cases)}. "
            "Score more cases with `shinpan review`."
        )
    return examples


def with_examples(rubric: Rubric, examples: LevelExamples) -> Rubric:
    levels = [
        level.changed(example=_example(*examples[level.score])) if level.score in examples else level
        for level in rubric.levels
    ]
    return rubric.changed(levels=levels)


def _clearest(labels: Judgments, scores: Sequence[int]) -> dict[int, tuple[str, str]]:
    """For each score, the output that raters gave it most unanimously, and then the shortest one."""
    outputs = labels.group_by("id", "system").agg(
        pl.col("size").first(),
        mean=pl.col("score").mean(),
        spread=pl.col("score").max() - pl.col("score").min(),
        raters=pl.len(),
    )
    ranked = outputs.sort("spread", -pl.col("raters").cast(pl.Int64), "size", "id", "system")
    at_level = {score: ranked.filter((pl.col("mean") - score).abs() < 0.5) for score in scores}
    return {score: (rows["id"][0], rows["system"][0]) for score, rows in at_level.items() if len(rows)}


def _example(case: Case, system: str) -> str:
    texts = {"example_input": case.input, "example_output": case.outputs[system].text}
    return tagged([(tag, short(text, EXAMPLE_CHARACTERS)) for tag, text in texts.items()])


# What a rubric can take from the cases on which judge and people differ: guidelines, and examples.

MOST_GUIDELINES = 5
MOST_EXAMPLES = 6
_MOST_READ = 12  # disagreements in one prompt
_LONGEST_GUIDELINE = 500


def guidelines_request(
    teacher: Judge,
    criterion: Criterion,
    earlier: Sequence[str],
    differing: Sequence[Disagreement],
    agreeing: Sequence[Disagreement],
    part: LabelledCases,
    language: Language,
) -> Request:
    by_id, spec = {case.id: case for case in part.cases}, method_of(criterion)
    blocks = [("earlier_guidelines", "\n".join(earlier))] if earlier else []
    shown = list(islice(_varied(differing, agreeing), _MOST_READ))
    for number, each in enumerate(shown, 1):
        said = _texts(each, by_id[each.id])
        blocks += [
            (f"{tag}_{number}", short(text, EXAMPLE_CHARACTERS)) for tag, text in said if text is not None
        ]
    return bundled_request(
        with_room_for_a_list(teacher),
        "guidelines",
        language,
        record({"guidelines": list_of(TEXT)}),
        criterion=criterion,
        task="compare" if spec.compares else "score" if spec.scores_by_rubric else "list",
        most=MOST_GUIDELINES,
        has_notes=any(each.note for each in shown),
        material=tagged(blocks),
    )


def read_guidelines(reply: Reply) -> tuple[str, ...]:
    written = texts_at(required_json(reply.text, "guidelines"), "guidelines")
    lines = dict.fromkeys(
        short(" ".join(each.split()), _LONGEST_GUIDELINE) for each in written if each.strip()
    )
    if not lines:
        raise Unreadable("it wrote no guideline")
    return tuple(lines)[:MOST_GUIDELINES]


def examples_from(
    criterion: Criterion, differing: Sequence[Disagreement], part: LabelledCases
) -> tuple[LabelledExample, ...]:
    """Disagreements first, and each of people's answers in turn, or the judge would only learn one answer."""
    by_id = {case.id: case for case in part.cases}
    missed = {(each.id, each.system) for each in differing}
    by_answer: dict[object, list[tuple[tuple[bool, bool, int], LabelledExample]]] = {}
    for (id, *_), rows in part.labels.group_by("id", "system", "system_a", "system_b", maintain_order=True):
        label = rows.sort("reason", nulls_last=True).row(0, named=True)
        is_unanimous = rows.n_unique(["score", "winner"]) == 1
        if is_unanimous and (example := _lesson_example(criterion, by_id[id], label)):
            was_missed = any((id, label[side]) in missed for side in ("system", "system_a", "system_b"))
            order = not was_missed, not example.note, len(example.model_dump_json())
            by_answer.setdefault((example.score, bool(example.errors)), []).append((order, example))
    ranked = (sorted(by_answer[answer], key=lambda each: each[0]) for answer in sorted(by_answer, key=str))
    in_turns = (each[1] for turn in zip_longest(*ranked) for each in turn if each)
    return tuple(islice(in_turns, MOST_EXAMPLES))


def _lesson_example(criterion: Criterion, case: Case, label: dict[str, Any]) -> LabelledExample | None:
    """None where the label is nothing that the judge could answer, such as a tie or a computed score."""
    spec, errors = method_of(criterion), read_details(label["details"]).errors
    system, answer = label["system"], dict[str, object]()
    if spec.compares and label["winner"] != "tie":
        system, loser = (label[f"system_{side}"] for side in ("ab" if label["winner"] == "a" else "ba"))
        answer = {"worse_output": short(case.outputs[loser].text, EXAMPLE_CHARACTERS)}
    elif spec.scores_by_rubric and label["score"].is_integer():
        answer = {"score": int(label["score"])}
    elif spec.lists_errors and errors is not None:
        answer = {"errors": list(map(error_line, errors))}
    elif spec.compares or not label["reason"]:
        return None
    texts = {
        "input": case.input,
        "context": "\n\n".join(case.context_of(system)),
        "output": case.outputs[system].text,
        "note": label["reason"] or "",
    }
    return LabelledExample.model_validate(
        {name: short(text, EXAMPLE_CHARACTERS) for name, text in texts.items()} | answer
    )


def _varied(differing: Sequence[Disagreement], agreeing: Sequence[Disagreement]) -> Iterator[Disagreement]:
    """Too high, too low and noted agreements in turn, with notes first.

    People write notes on what they fail. So if a judge fails everything, all the notes are on agreements.
    """
    noted = sorted(differing, key=lambda each: not each.note)
    sides = [[each for each in noted if (each.judge > each.people) == high] for high in (True, False)]
    turns = zip_longest(*sides, (each for each in agreeing if each.note))
    return (each for turn in turns for each in turn if each)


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


# Trying rubrics on labelled cases. `align` and `rubric --labels` share this.


def plan_with(plan: Plan, criterion: Criterion, rubric: Rubric | None, part: LabelledCases) -> Plan:
    """The calls that a run would make with this rubric, or with none as the suite stands.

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


@dataclass(frozen=True)
class RubricTrials:
    plan: Plan
    criterion: Criterion
    calls: Calls
    progress: bool

    async def judged(self, rubric: Rubric | None, part: LabelledCases) -> Judgments:
        plan = plan_with(self.plan, self.criterion, rubric, part)
        table, facts = await judge_plan(plan, self.calls, progress=self.progress)
        if facts.cut_short:
            raise ShinpanError(facts.cut_short.en)
        return table

    async def measured(self, rubric: Rubric, part: LabelledCases) -> BeforeAndAfter | None:
        before, after = [await self.judged(each, part) for each in (None, rubric)]
        return before_and_after(before, after, part.labels, self.plan.rules)


# The search of `align`: a few rubrics from the first part of the labels, tried on the second.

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
