"""Name the kinds of failure on one half of a run, and count them on the other, for `explain`."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import polars as pl
from msgspec import structs

from shinpan.analysis.analyse import gate_input_of_run
from shinpan.analysis.gate_input import GateInput, gate_input
from shinpan.analysis.margins import Compared
from shinpan.analysis.poor_outputs import poor_scores
from shinpan.analysis.samples import Sample
from shinpan.calls import Failure, Reply, Request, digest, remedy
from shinpan.cases import Case
from shinpan.errors import ShinpanError
from shinpan.execution.budget import BudgetTracker
from shinpan.judgments import OVERALL, Judgment, Judgments, judgments_table, read_details, stated_reason
from shinpan.messages import joined, message
from shinpan.methods.material import background, output_blocks, tagged
from shinpan.methods.parsing import QuotedSource, chosen, items, member, required_json, text_at
from shinpan.methods.prompting import bundled_request, wants_reasons, with_room_for_a_list
from shinpan.methods.reply_schemas import TEXT, list_of, one_of, record
from shinpan.methods.rows import score_row
from shinpan.methods.spec import Unreadable
from shinpan.providers.spec import provider_spec
from shinpan.result import FailureKind, KindExample, KindRate, KindRise, Usage, Wording
from shinpan.run_record import RunFacts, RunRecord
from shinpan.runner.forecast import Questions
from shinpan.runner.plan import Plan
from shinpan.runner.planning import plan_of
from shinpan.runner.questions import CutShort, Progress
from shinpan.runner.session import Session
from shinpan.stats.inference import ALPHA, Look, holm, wilson
from shinpan.store import save_failure_kinds
from shinpan.suite.models import Judge
from shinpan.suite.schema import Criterion, Rules, Suite
from shinpan.text import Language, Text, fold, in_language, short
from shinpan.text_file import FilePath
from shinpan.tuning.rubric import editable_yaml, teacher_of, with_teacher

EXPLAINING_NOTE = "Explaining is counted at its most, with eight kinds. What was explained before is free."

_MOST_READ = 40  # poor outputs that the teacher reads
_MOST_KINDS = 8
_MOST_EXAMPLES = 3
_LONGEST_NAME, _LONGEST_TEXT, _LONGEST_QUOTE = 60, 400, 200
_STAND_IN = "This stands for a sentence of about twenty-five tokens, which a model is yet to write for it."

Kinds = Mapping[str, str]  # descriptions, by name


@dataclass(frozen=True)
class _Explanation:
    kinds: tuple[FailureKind, ...]
    warnings: tuple[Text, ...] = ()


@dataclass(frozen=True)
class _PoorOutput:
    case: Case  # the trial that was judged most harshly
    system: str
    criterion: str
    reason: str | None  # the judge's


def explaining_plan(
    suite: Suite, teacher: object | None, store: FilePath | None, *, calling: bool = True
) -> Plan:
    """Return a plan with the teacher and the one judge that checks outputs, who may be the teacher."""
    writer = teacher_of(suite, teacher)
    judge = teacher_of(suite, None) if suite.judges else writer
    return with_teacher(replace(plan_of(suite, store=store), judges=(judge,)), writer, calling=calling)


async def explain_run(
    record: RunRecord, plan: Plan, budget: BudgetTracker | None, progress: bool
) -> RunRecord:
    """Find a saved run's kinds of failure, and save them. `budget` is the run's, if it was just made."""
    async with Session.open(plan, progress=progress, budget=budget) as session:
        with session.progress_bars(len(record.cases)) as advance:
            explanation = await _Explainer(session, advance).explain(record)
        save_failure_kinds(session.store, record, explanation.kinds)
    if budget is None:  # then `usage` is only what explaining took
        record = replace(record, result=structs.replace(record.result, run_usage=record.result.usage))
    return _with_explanation(record, explanation, session.budget.usage)


async def explain_if_possible(
    record: RunRecord, plan: Plan, budget: BudgetTracker, progress: bool
) -> RunRecord:
    """Explain a run that was just made. That never changes its decision, so a failure is only a warning."""
    try:
        return await explain_run(record, plan, budget, progress)
    except ShinpanError as error:
        why = error.reason if isinstance(error, CutShort) else str(error)
        failed = _Explanation((), (message("tuning.explain.failed", why=why),))
        return _with_explanation(record, failed, budget.usage)


def _with_explanation(record: RunRecord, explanation: _Explanation, usage: Usage) -> RunRecord:
    """Add the kinds and their warnings to the result. The decision and the exit code stay as they are."""
    result = record.result

    def worded(wording: Wording, language: Language) -> Wording:
        warnings = (*wording.warnings, *in_language(explanation.warnings, language))
        return structs.replace(wording, warnings=tuple(dict.fromkeys(warnings)))

    explained = structs.replace(
        result,
        failure_kinds=explanation.kinds,
        usage=usage,
        warnings=worded(result.wording("en"), "en").warnings,
        translations={language: worded(each, language) for language, each in result.translations.items()},
    )
    return replace(record, result=explained)


def most_questions(plan: Plan, cases: Sequence[Case]) -> Questions:
    """Return the most that the teacher and the judge would be asked, with stand-in texts, for a forecast."""
    [judge], teacher, language = plan.judges, plan.judges_and_teacher[-1], plan.judging.language
    quotes = wants_reasons(plan.judging, judge)
    poor = [_PoorOutput(case, system, "", None) for case in cases[:_MOST_READ] for system in case.outputs]
    naming = [_fault_request(teacher, each, (), language) for each in poor[:_MOST_READ] if not quotes]
    naming.append(_kinds_request(teacher, [_STAND_IN * 2] * _MOST_READ, language))
    kinds = {f"A kind's name {number}": _STAND_IN for number in range(_MOST_KINDS)}
    marking = [request for request, _ in _marking_requests(judge, kinds, cases, language, quotes=quotes)]
    return (teacher, naming), (judge, marking)


def save_kinds(kinds: Sequence[FailureKind], path: Path, language: Language) -> None:
    """Write the kinds as pass/fail criteria, which an output passes where it is free of the fault."""
    criteria = [
        {
            "name": message("tuning.explain.criterion_name", name=kind.name)[language],
            "description": message("tuning.explain.criterion", description=kind.description)[language],
            "method": "score",
            "scale": [0, 1],
        }
        for kind in kinds
    ]
    remark = message("tuning.explain.saved")[language]
    path.write_text(editable_yaml({"criteria": criteria}, [remark]), encoding="utf-8")


@dataclass(frozen=True)
class _Explainer:
    """Has the teacher name the kinds, and the plan's only judge check the outputs for them."""

    session: Session
    progress: Progress

    async def explain(self, record: RunRecord) -> _Explanation:
        held_out = _held_out_half(record.cases, record.rules.seed)
        if not (poor := _poor_outputs(record, held_out)):
            return _Explanation((), (message("tuning.explain.nothing_poor"),))
        session = self.session
        request = _kinds_request(session.teacher, await self._reasons(poor), session.plan.judging.language)
        if not (kinds := await session.ask(session.teacher, request, _read_kinds)):
            return _Explanation((), (message("tuning.explain.no_kinds"),))
        marks, causes = await self._marks(kinds, record.cases)
        warnings = [
            joined(message("tuning.explain.unchecked", count=count), remedy(cause))
            for cause, count in causes.most_common(1)
        ]
        rules = record.rules.changed(baseline=record.result.baseline)
        return _Explanation(measured_kinds(judgments_table(marks), kinds, held_out, rules), tuple(warnings))

    async def _reasons(self, poor: Sequence[_PoorOutput]) -> list[str]:
        session, teacher, settings = self.session, self.session.teacher, self.session.plan.judging
        reasons = [each.reason or "" for each in poor]
        requests = (
            (_fault_request(teacher, each, settings.criteria, settings.language), place)
            for place, each in enumerate(poor)
            if not each.reason
        )
        for place, fault in await session.ask_each(teacher, requests, lambda _, reply: _read_fault(reply)):
            reasons[place] = "" if isinstance(fault, Failure) else fault
        if session.calls.stopped or not any(reasons):
            why = session.calls.stopped or message("tuning.explain.no_reasons", model=teacher.name)
            raise CutShort(why)
        return list(filter(None, reasons))

    async def _marks(self, kinds: Kinds, cases: Sequence[Case]) -> tuple[list[Judgment], Counter[str]]:
        """Check every output for each kind. Return the marks, and the causes of those that are missing."""
        session, [judge], settings = self.session, self.session.judges, self.session.plan.judging
        share = len(cases) / sum(len(trial.outputs) for case in cases for trial in case.trials)
        quotes = wants_reasons(settings, judge)
        requests = _marking_requests(judge, kinds, cases, settings.language, quotes=quotes)
        answers = await session.ask_each(
            judge, requests, partial(_read_marks, kinds), lambda: self.progress(judge.name, share)
        )
        if session.calls.stopped:
            raise CutShort(session.calls.stopped)
        marks: list[Judgment] = []
        for asked, answer in answers:
            marks += _blank_marks(kinds, *asked) if isinstance(answer, Failure) else answer
        return marks, Counter(answer.cause for _, answer in answers if isinstance(answer, Failure))


def _held_out_half(cases: Sequence[Case], seed: int) -> set[str]:
    """Return the ids of a random half of the cases. A group stays together."""
    units = sorted({case.group or case.id for case in cases}, key=lambda unit: digest("half", seed, unit))
    second = set(units[(len(units) + 1) // 2 :])
    return {case.id for case in cases if (case.group or case.id) in second}


def _poor_outputs(record: RunRecord, held_out: set[str]) -> list[_PoorOutput]:
    """Choose outputs to learn from: losses to the baseline, then the lowest scores. A crash has no output."""
    is_baseline = pl.col("system").eq_missing(record.result.baseline)
    poor = (
        poor_scores(record, gate_input_of_run(record))
        .filter(~pl.col("id").is_in(list(held_out)))
        .sort(-pl.col("loss"), "worth", is_baseline, "id", "system", "criterion")
        .unique(["id", "system"], keep="first", maintain_order=True)
    )
    by_id, found = {case.id: case for case in record.cases}, list[_PoorOutput]()
    for row in _spread(poor).iter_rows(named=True):
        trials = by_id[row["id"]].each_trial(complete=True)
        case = next(each for each in trials if (each.trial or 0) == (row["trial"] or 0))
        if row["system"] in case.outputs and len(found) < _MOST_READ:
            errors = read_details(row["details"]).errors
            only_marks = errors and not any(error.reason for error in errors)  # they say where, and not why
            reason = None if only_marks else stated_reason(row["reason"], row["details"])
            found.append(_PoorOutput(case, row["system"], row["criterion"], reason))
    return found


def _spread(poor: pl.DataFrame) -> pl.DataFrame:
    """Take each criterion and system in turn, so that the commonest fault does not crowd out the rest."""
    turn = pl.int_range(pl.len()).over(pl.col("loss") > 0, "criterion", "system")
    return poor.sort(pl.col("loss") == 0, turn, maintain_order=True)


def _fault_request(
    teacher: Judge, poor: _PoorOutput, criteria: Sequence[Criterion], language: Language
) -> Request:
    """Ask what is wrong with an output that the judge gave no reason about."""
    return bundled_request(
        teacher,
        "fault",
        language,
        record({"fault": TEXT}),
        criteria=[each for each in criteria if poor.criterion in (each.name, OVERALL)],
        material=_material(poor.case, poor.system),
    )


def _read_fault(reply: Reply) -> str:
    return text_at(required_json(reply.text, "fault"), "fault") or ""


def _kinds_request(teacher: Judge, reasons: Sequence[str], language: Language) -> Request:
    blocks = [(f"reason_{number}", short(each, _LONGEST_TEXT)) for number, each in enumerate(reasons, 1)]
    kinds = list_of(record({"name": TEXT, "description": TEXT}))
    # A small model lists on and on. Some services refuse a bound, and their models need none.
    bound = {"maxItems": _MOST_KINDS} if provider_spec(teacher.provider).embedded else {}
    schema = record({"kinds": kinds | bound})
    writer = with_room_for_a_list(teacher)
    return bundled_request(
        writer, "failure_kinds", language, schema, most=_MOST_KINDS, material=tagged(blocks)
    )


def _read_kinds(reply: Reply) -> Kinds:
    kinds: dict[str, tuple[str, str]] = {}
    for each in items(required_json(reply.text, "kinds"), "kinds"):
        name, description = (" ".join((text_at(each, key) or "").split()) for key in ("name", "description"))
        if not (name and description):
            raise Unreadable("a kind has no name or no description")
        name = short(name, _LONGEST_NAME)
        if fold(name) != OVERALL:
            kinds.setdefault(fold(name), (name, short(description, _LONGEST_TEXT)))
    return dict(list(kinds.values())[:_MOST_KINDS])


def _marking_requests(
    judge: Judge, kinds: Kinds, cases: Sequence[Case], language: Language, *, quotes: bool
) -> Iterator[tuple[Request, tuple[Case, str]]]:
    """Ask of each output which kinds it shows. A request names no system, and shows no score."""
    answer = record({**({"quote": TEXT} if quotes else {}), "present": one_of(("yes", "no"))})
    schema = record({"kinds": record({_key(place): answer for place in range(len(kinds))})})
    listed = tagged([(_key(place), f"{name}: {text}") for place, (name, text) in enumerate(kinds.items())])
    shared = bundled_request(
        with_room_for_a_list(judge), "marking", language, schema, kinds=listed, quotes=quotes, material=""
    )
    for trial in (trial for case in cases for trial in case.each_trial()):
        for system in trial.outputs:
            yield structs.replace(shared, case_text=_material(trial, system)), (trial, system)


def _blank_marks(kinds: Kinds, case: Case, system: str) -> list[Judgment]:
    return [score_row(case, system, name, (0, 1)) for name in kinds]


def _read_marks(kinds: Kinds, asked: tuple[Case, str], reply: Reply) -> list[Judgment]:
    """Read which kinds an output shows. Its own first words replace a quote that is not in it."""
    output = asked[0].outputs[asked[1]].text
    answers = member(required_json(reply.text, "kinds", [output]), "kinds")
    source, marks = QuotedSource(output), []
    for place, blank in enumerate(_blank_marks(kinds, *asked)):
        answer = member(answers, _key(place))
        is_present = chosen(member(answer, "present"), ("yes", "no")) == "yes"
        span = next(iter(source.spans_of(text_at(answer, "quote") or "")), None)
        quote = short(output[slice(*span)] if span else output, _LONGEST_QUOTE) if is_present else None
        marks.append(
            structs.replace(
                blank, score=float(is_present), reason=quote, flags=None if span else "unverified_quote"
            )
        )
    return marks


def _key(place: int) -> str:
    return f"kind_{place + 1}"


def _material(case: Case, system: str) -> str:
    return tagged(background(case, [system]) + output_blocks([case.outputs[system].text]))


def measured_kinds(
    marks: Judgments, kinds: Kinds, held_out: Collection[str], rules: Rules
) -> tuple[FailureKind, ...]:
    """Measure how often each system shows each kind, and test for rises on the held-out cases.

    `marks` score 1 where an output shows the kind that is their criterion, with a quote as their reason.
    Kinds with a real rise come first, and then the commonest.
    """
    criteria = tuple(Criterion(name=name, scale=(0, 1), weight=0) for name in kinds)
    design = Rules(criteria=criteria, paired=rules.paired, seed=rules.seed)
    whole = gate_input(marks, design, RunFacts(), Look())
    unseen = marks.filter(pl.col("id").is_in(list(held_out)))
    can_compare = rules.baseline in set(unseen["system"]) - {None}
    against = design.changed(baseline=rules.baseline)
    comparisons = gate_input(unseen, against, RunFacts(), Look()).compared if can_compare else ()
    adjusted = holm([_p_of_a_rise(compared) for compared in comparisons])
    found = []
    for name, description in kinds.items():
        samples = [each for each in whole.score_samples if each.quantity.criterion == name]
        samples.sort(key=lambda each: each.system != rules.baseline)
        rises = tuple(
            _rise(compared, p)
            for compared, p in zip(comparisons, adjusted, strict=True)
            if compared.comparison.criterion == name
        )
        found.append(
            FailureKind(
                name=name,
                description=description,
                rates={each.system: _rate(each, whole) for each in samples},
                rises=rises,
                examples=tuple(_examples(marks.filter(criterion=name, score=1), rules.baseline)),
            )
        )
    return tuple(sorted(found, key=_most_telling_first))


def _p_of_a_rise(compared: Compared) -> float:
    """Return a one-sided p-value that holds even if every unchecked output went against the rise."""
    sample = compared.sample.worst_case or compared.sample
    inference = sample.plain
    return inference.p() / 2 if inference and inference.estimate > 0 else 1.0


def _rise(compared: Compared, p_adjusted: float) -> KindRise:
    each = compared.comparison
    return KindRise(
        baseline=each.baseline,
        candidate=each.candidate,
        n=each.n,
        estimate=each.estimate,
        interval=each.interval,
        p_adjusted=p_adjusted,
        real=p_adjusted < ALPHA,
    )


def _rate(sample: Sample, inputs: GateInput) -> KindRate:
    return KindRate(
        rate=sample.mean,
        interval=None if sample.mean is None else wilson(sample.mean, sample.effective_units),
        n=sample.n,
        cases=tuple(inputs.ids.gather(sample.cases.filter(pl.col("value") > 0)["case"])),
    )


def _examples(shown: Judgments, baseline: str | None) -> Iterator[KindExample]:
    """Prefer examples from candidates, where only that system shows the kind, with a quote of the fault."""
    order = (
        pl.col("system").eq_missing(baseline),
        pl.col("system").n_unique().over("id"),
        pl.col("flags").is_not_null(),
    )
    ranked = shown.sort(*order, "id", "system", "trial").unique("id", keep="first", maintain_order=True)
    ranked = ranked.unique("reason", keep="first", maintain_order=True).head(_MOST_EXAMPLES)
    return (
        KindExample(id=id, system=system, quote=quote)
        for id, system, quote in ranked["id", "system", "reason"].rows()
    )


def _most_telling_first(kind: FailureKind) -> tuple[float, float]:
    real = (each.estimate or 0 for each in kind.rises if each.real)
    return -max(real, default=0), -max((each.rate or 0 for each in kind.rates.values()), default=0)
