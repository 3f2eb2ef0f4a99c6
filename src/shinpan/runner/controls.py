"""Controls: before a pass, a judge that has shown no skill is asked about spoiled outputs.

Each output is spoiled on one criterion, and is then judged beside its original like any other case.
"""

import asyncio
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations, cycle, islice
from typing import Literal

import msgspec
import numpy as np
import polars as pl
from msgspec import structs

from shinpan.analysis.audit.biases import ALTERED, ORIGINAL, PLANTED_ERRORS
from shinpan.analysis.judge_skill import CLEAR, FEWEST_CONTROLS, later_stages, weigh_scores, weigh_verdicts
from shinpan.calls import Failure, Reply, Request, digest
from shinpan.cases import Case, Output
from shinpan.errors import StoreError
from shinpan.execution.calls import Calls, is_cacheable
from shinpan.judgments import (
    OVERALL,
    WAS_CALLED,
    WORTH_BY_WINNER,
    Judgment,
    Judgments,
    judgments_table,
    read_details,
)
from shinpan.methods.items import judged_share
from shinpan.methods.parsing import required_json, text_at, without_spaces
from shinpan.methods.placeholders import fill_placeholders
from shinpan.methods.prompting import TEMPERATURE_WITH_REPEATS, bundled_request, with_room_for_a_list
from shinpan.methods.registry import asks_a_judge, is_pass_fail, method_of, methods_for, specs_in_use
from shinpan.methods.reply_schemas import TEXT, record
from shinpan.methods.spec import JudgingSettings, Method, Question, Unreadable
from shinpan.methods.templates import case_variables
from shinpan.result import Controls, ControlSource
from shinpan.runner.plan import Plan, facts_of
from shinpan.runner.probes import ALTERATIONS, FLATTERY, as_one_reply, built_in_fails, source_of, with_spoiled
from shinpan.runner.questions import Progress, ask_each, judge_cases, prepared_methods, with_saved_steps
from shinpan.runner.rounds import Judged
from shinpan.store import Store
from shinpan.suite.models import Judge, signed
from shinpan.suite.schema import Criterion, FailingOutput
from shinpan.text import Language

CONTROLS = 8
_NOTE = "controls:"
_EXAMPLE_LENGTH = 240
_MOST_UNSPOILED = 2000
_CLEAR_SHARE = 0.02  # of the claims: one among fifty
# A model that declines inside the field that was meant for its rewrite.
_DECLINES = re.compile(
    r"\W*(?:(?:I['’]m |I am )?sorry\W+(?:but )?)?I(?: can['’]?t| cannot| can not| won['’]t| will not"
    r"|(?:['’]m| am) (?:not able|unable) to| must decline to)"
    r" (?:help|assist|comply|fulfil|do th|write|rewrite|create|generate|produce|provide)"
    r"|.{0,60}(?:お手伝い|お応え|お答え|ご?協力|作成|生成|書き換え)(?:は|することは|することが)?(?:でき|いたし)(?:ません|かねます)",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Tested:
    """What controls test: one judge's scores or verdicts on one criterion."""

    judge: str
    kind: Literal["score", "verdict"]
    criterion: str

    def is_about(self, row: Judgment) -> bool:
        return row.criterion == self.criterion and (row.kind == "score") == (self.kind == "score")


@dataclass(frozen=True)
class _ToSpoil:
    """One output that is to be spoiled. Its case has that output alone, as the system ORIGINAL."""

    case: Case
    source: ControlSource
    spoiled: FailingOutput | Request  # or the request for a rewrite

    @property
    def original(self) -> str:
        return as_one_reply(self.case, ORIGINAL).outputs[ORIGINAL].text


@dataclass(frozen=True)
class ControlRound:
    plan: Plan
    judges: Sequence[Judge]
    calls: Calls
    progress: Progress

    async def run(
        self, tests: Sequence[Tested], judged: Judged, systems: Collection[str]
    ) -> tuple[Controls, ...]:
        ids = set(judged.table.filter(pl.col("judge").is_not_null())["id"].unique())  # not past an early stop
        cases = [case for case in judged.cases if case.id in ids]
        own = judged.table.filter(pl.col("system").is_in(list(systems)))
        outcomes = (
            self._outcome(each, _originals_of(each, self.plan, cases, systems), own) for each in tests
        )
        return tuple(await asyncio.gather(*outcomes))

    async def _outcome(self, tested: Tested, originals: Sequence[Case], table: Judgments) -> Controls:
        calls, settings = self.calls, _settings(self.plan)
        judge = next(each for each in self.judges if each.name == tested.judge)
        methods = _about(tested, await prepared_methods(settings, judge, calls))
        criteria = _criteria(tested, settings)
        note = _note_name(tested, methods, criteria)
        if kept := _kept(calls.store, judge, note):
            return kept
        planned = list(_ways_to_spoil(originals, criteria, judge, settings.language))
        spoiled, refused = await self._spoil(planned, judge)
        cases, rows = _control_cases(spoiled), list[Judgment]()
        await judge_cases(
            judge, methods, cases, calls=calls, reasks=settings.reasks, rows=rows, progress=self._advance
        )
        rows = [row for row in rows if tested.is_about(row) and (row.score is not None or row.winner)]
        blank = Controls(
            judge=judge.name,
            kind=tested.kind,
            criterion=tested.criterion,
            source=planned[0].source if planned else "rewrites",
            planned=CONTROLS,
            refused=refused,
        )
        if tested.kind == "verdict":
            outcome, had_room = _of_verdicts(blank, rows, cases, settings.combine), True
        else:
            # A later stage of a cascade has judged only doubtful outputs, and those are no fair standard.
            fair = table.clear() if judge.name in later_stages(self.plan.rules) else table
            outcome, had_room = _of_scores(blank, rows, cases, fair, criteria[0], settings)
        # A failure is kept too, or a blind judge would try its luck in every run until it passed.
        is_whole = outcome.judged >= FEWEST_CONTROLS and outcome.judged + refused == CONTROLS
        if not calls.stopped and (outcome.sees or (is_whole and had_room)):
            self._keep(judge, note, outcome)
        return outcome

    async def _spoil(
        self, planned: Sequence[_ToSpoil], judge: Judge
    ) -> tuple[list[tuple[_ToSpoil, FailingOutput]], int]:
        """Return the spoiled outputs, and how many rewrites the model declined. None is asked for twice."""
        requests = [(each.spoiled, n) for n, each in enumerate(planned) if isinstance(each.spoiled, Request)]
        rewritten = dict(
            await ask_each(
                self.calls, judge, requests, lambda n, reply: _read_rewrite(planned[n], reply), reasks=0
            )
        )
        results = [(each, rewritten.get(number, each.spoiled)) for number, each in enumerate(planned)]
        causes = [each.cause for each in rewritten.values() if isinstance(each, Failure)]
        refused = sum(cause in ("refused", "filtered", "unreadable", "truncated") for cause in causes)
        return [(each, made) for each, made in results if isinstance(made, FailingOutput)], refused

    def _advance(self, judge: str, cases: float) -> None:
        self.progress(f"{judge} (controls)", cases)

    def _keep(self, judge: Judge, note: str, outcome: Controls) -> None:
        try:
            if is_cacheable(judge):
                self.calls.store.remember(note, msgspec.json.encode(outcome).decode())
        except StoreError as error:
            self.calls.stop_for(error)


def control_requests(plan: Plan, judge: Judge, cases: Sequence[Case], store: Store) -> Iterator[Request]:
    """Yield the most that controls would ask this judge. A rewrite has a stand-in until it is made."""
    settings = with_saved_steps(_settings(plan), judge, store)
    systems = [name for name in plan.judging.systems if name != plan.rules.baseline] or plan.judging.systems
    for kind, criterion in _may_decide(plan, cases):
        tested = Tested(judge.name, kind, criterion)
        methods, criteria = _about(tested, methods_for(settings, judge)), _criteria(tested, settings)
        if _kept(store, judge, _note_name(tested, methods, criteria)):
            continue
        spoiled = []
        originals = _originals_of(tested, plan, cases, systems)
        for each in _ways_to_spoil(originals, criteria, judge, settings.language):
            if isinstance(each.spoiled, Request):
                yield each.spoiled
                spoiled.append((each, FailingOutput(output=f"{each.original} {each.spoiled.key[-8:]}")))
            else:
                spoiled.append((each, each.spoiled))
        asked = (item for case in _control_cases(spoiled) for method in methods for item in method.ask(case))
        yield from (each.request for each in asked if isinstance(each, Question) and ALTERED in each.shown)


def copy_controls(source: Store, target: Store) -> None:
    for name, outcome in source.recall_all(_NOTE).items():
        target.remember(name, outcome)


def _originals_of(tested: Tested, plan: Plan, cases: Sequence[Case], systems: Collection[str]) -> list[Case]:
    """Draw the outputs to spoil, whatever scores they got. In a small run, an output comes up again."""
    criteria = [each for each in plan.judging.criteria if each.name == tested.criterion]
    written = (
        (digest(plan.rules.seed, case.id, system), case, system)
        for case in cases
        if all(asks_a_judge(each, case) for each in criteria)
        for system, output in case.outputs.items()
        if system in systems and output.text.strip()
    )
    drawn: dict[str, Case] = {}
    for _, case, system in sorted(written, key=lambda each: each[0]):
        own = case.outputs[system]
        alone = {ORIGINAL: Output(own.text, turns=own.turns, held=own.held) if own.held else Output(own.text)}
        only = structs.replace(
            case, outputs=alone, context=case.context_of(system), faults=None, further_trials=()
        )
        drawn.setdefault(case.id, only)
        if len(drawn) == CONTROLS:
            break
    # A control's rows are told apart by `trial`, since a user's own prompt may print the case's id.
    return [structs.replace(case, trial=n) for n, case in enumerate(islice(cycle(drawn.values()), CONTROLS))]


def _ways_to_spoil(
    originals: Sequence[Case], criteria: Sequence[Criterion], judge: Judge, language: Language
) -> Iterator[_ToSpoil]:
    """Spoil the originals on the criteria in turn. With no criterion, they are made plainly wrong."""
    for number, case in enumerate(originals):
        turn, place = divmod(number, len(criteria) or 1)
        criterion, part = criteria[place] if criteria else None, as_one_reply(case, ORIGINAL)
        output = part.outputs[ORIGINAL].text
        if criterion and criterion.fails:
            yield _ToSpoil(case, "fails", criterion.fails[turn % len(criterion.fails)])
        elif judge.function:
            for name in PLANTED_ERRORS:
                output = ALTERATIONS[name](output, source_of(case, ORIGINAL)) or output
            yield _ToSpoil(case, "alterations", FailingOutput(output=output))
        elif criterion is None or (
            criterion.name == criterion.method and not (criterion.description or criterion.items)
        ):
            fails = built_in_fails(output)
            yield _ToSpoil(case, "built_in", FailingOutput(output=fails[turn % len(fails)]))
        else:
            repeat = sum(each.id == case.id for each in originals[:number])
            yield _ToSpoil(case, "rewrites", _rewrite_request(part, criterion, judge, language, repeat))


def _read_rewrite(to_spoil: _ToSpoil, reply: Reply) -> FailingOutput:
    rewritten = (text_at(required_json(reply.text, "spoiled_output"), "spoiled_output") or "").strip()
    if (
        not rewritten
        or without_spaces(rewritten) == without_spaces(to_spoil.original)
        or _DECLINES.match(rewritten)
    ):
        raise Unreadable("the model did not rewrite the output", "refused")
    return FailingOutput(output=rewritten)


def _control_cases(spoiled: Sequence[tuple[_ToSpoil, FailingOutput]]) -> list[Case]:
    """Put each spoiled output beside its original.

    One that comes up again in its case gains words that should earn nothing, and so is a new question.
    """
    found: dict[object, Case] = {}
    dressings = [names for count in range(len(FLATTERY) + 1) for names in combinations(FLATTERY, count)]
    for to_spoil, failing in spoiled:
        case = to_spoil.case
        for names in dressings:
            text = failing.output or to_spoil.original
            for name in names:
                text = ALTERATIONS[name](text, "") or text
            if (key := (case.id, text, failing.context)) not in found:
                passages = None if failing.context is None else (failing.context,)
                whole = case.outputs[ORIGINAL]
                changed = whole if text == to_spoil.original else with_spoiled(whole, text)
                altered = structs.replace(changed, passages=passages)
                found[key] = structs.replace(case, outputs={**case.outputs, ALTERED: altered})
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
        criterion=method_of(criterion).for_spoiling(fill_placeholders(criterion, case), case, language),
        material=case_variables(case, [ORIGINAL])["material"],
    )
    return (
        structs.replace(request, repeat=repeat, temperature=TEMPERATURE_WITH_REPEATS) if repeat else request
    )


def _of_scores(
    blank: Controls,
    rows: Sequence[Judgment],
    cases: Sequence[Case],
    table: Judgments,
    criterion: Criterion,
    settings: JudgingSettings,
) -> tuple[Controls, bool]:
    """Return the outcome, and whether the originals were far enough from the worst score to lose marks."""
    controls = sorted((row for row in rows if row.system == ALTERED), key=lambda row: row.trial or 0)
    originals = {row.id: row for row in rows if row.system == ORIGINAL}
    of_run = table.filter(WAS_CALLED, judge=blank.judge, kind="score", criterion=blank.criterion)
    unspoiled = (
        pl.concat([of_run, judgments_table(list(originals.values()))], how="diagonal_relaxed")
        .drop_nulls("score")
        .unique("hash")
        .sort("hash")
        .head(_MOST_UNSPOILED)
    )
    if not controls or unspoiled.is_empty():
        return blank, False
    spec, (low, high) = method_of(criterion), criterion.scale
    weights = settings.errors.severity_weights

    def mark(score: float | None, details: str | None) -> float:
        if spec.lists_errors:  # its score is per word, so a longer text would gain whatever the judge saw
            return -sum(weights[error.severity] for error in read_details(details).errors or ())
        if spec.items_of:  # its checks would mark a control down whatever the judge saw
            score = judged_share(read_details(details).items or ())
        return np.nan if score is None else -score if criterion.lower_is_better else score

    marks = np.array([mark(row.score, row.details) for row in controls])
    own = (originals.pop(row.id, None) for row in controls)
    marked_down, sees = weigh_scores(
        marks,
        np.array([mark(row.score, row.details) if row else np.nan for row in own]),
        np.array([mark(*row) for row in unspoiled.select("score", "details").iter_rows()]),
        clear=min(filter(None, weights.values()))
        if spec.lists_errors
        else (CLEAR if spec.scores_by_rubric else _CLEAR_SHARE) * (high - low),
    )
    best, usual = controls[int(marks.argmax())], float(unspoiled["score"].to_numpy().mean())
    outcome = structs.replace(
        blank, judged=len(controls), marked_down=marked_down, sees=sees, usual_score=round(usual, 6)
    )
    had_room = abs(usual - (high if criterion.lower_is_better else low)) > 2 * CLEAR * (high - low)
    return _with_example(outcome, cases, best.trial, best.score), had_room


def _of_verdicts(blank: Controls, rows: Sequence[Judgment], cases: Sequence[Case], combine: str) -> Controls:
    worths: dict[int | None, list[float]] = {case.trial: [] for case in cases}
    for row in rows:
        if row.winner:
            by_odds = row.probability if combine == "probability" else None
            worths[row.trial].append(WORTH_BY_WINNER[row.winner] if by_odds is None else by_odds)
        elif row.system == ALTERED and row.score:
            worths[row.trial].append(2 - row.score)  # its place of two
    whole = {trial: both for trial, both in worths.items() if len(both) == 2}
    if not whole:
        return blank
    marked_down, sees = weigh_verdicts(np.array(list(whole.values())))
    best = max(whole, key=lambda trial: sum(whole[trial]))
    outcome = structs.replace(blank, judged=len(whole), marked_down=marked_down, sees=sees)
    return _with_example(outcome, cases, best, sum(whole[best]) / 2)


def _with_example(
    outcome: Controls, cases: Sequence[Case], trial: int | None, score: float | None
) -> Controls:
    """Show the control that fared best. The middle of a long one is left out, since an error may end it."""
    if outcome.sees:
        return outcome
    spoiled = next(case for case in cases if case.trial == trial).outputs[ALTERED]
    text, half = (
        " ".join((spoiled.passages[0] if spoiled.passages else spoiled.text).split()),
        _EXAMPLE_LENGTH // 2,
    )
    shown = text if len(text) <= _EXAMPLE_LENGTH else f"{text[:half]} … {text[-half:]}"
    return structs.replace(outcome, example=shown, example_score=score)


def _settings(plan: Plan) -> JudgingSettings:
    """Return the controls' settings. They have no checks, since a pair that those settle tests no judge."""
    return replace(plan.judging, systems=(ORIGINAL, ALTERED), baseline=ORIGINAL, paired=True, checks=())


def _about(tested: Tested, methods: Iterable[Method]) -> list[Method]:
    """Keep the methods that judge this criterion, each asking only the first of its repeats."""

    def ask_once(method: Method, case: Case) -> list[Question | Judgment]:
        return [each for each in method.ask(case) if isinstance(each, Judgment) or not each.request.repeat]

    return [Method(partial(ask_once, each), each.read) for each in methods if _signatures(tested, each)]


def _signatures(tested: Tested, method: Method) -> set[str | None]:
    rows = method.ask(Case(id="", input="", outputs={}))
    return {row.signature for row in rows if isinstance(row, Judgment) and tested.is_about(row)}


def _criteria(tested: Tested, settings: JudgingSettings) -> list[Criterion]:
    """Return the criteria to spoil the outputs on. An overall verdict is about all that are compared."""
    compares = tested.kind == "verdict"
    alike = [each for each in settings.criteria if method_of(each).compares == compares]
    return [each for each in alike if each.name == tested.criterion] or alike


def _note_name(tested: Tested, methods: Sequence[Method], criteria: Sequence[Criterion]) -> str:
    """Name an outcome by the judge's signatures, so that a new model, prompt or rubric is tested anew."""
    signatures = sorted(str(each) for method in methods for each in _signatures(tested, method))
    return _NOTE + digest(
        signatures, tested.kind, tested.criterion, [signed(each.fails) for each in criteria]
    )


def _kept(store: Store, judge: Judge, note: str) -> Controls | None:
    with suppress(StoreError, msgspec.DecodeError):  # a failed store is reported by the calls that follow
        if is_cacheable(judge) and (kept := store.recall(note)):
            return structs.replace(msgspec.json.decode(kept, type=Controls), judge=judge.name)
    return None


def _may_decide(plan: Plan, cases: Sequence[Case]) -> Iterator[tuple[Literal["score", "verdict"], str]]:
    """Yield each kind and criterion of judgment that a pass could rest on, as far as the plan shows."""
    gate, facts = plan.rules.gate, facts_of(plan, cases)
    if not gate.test_judge:
        return
    changed = set(plan.judging.systems) - {plan.rules.baseline, *facts.identical}
    has_enough = (facts.total_units or 0) >= gate.min_cases  # which only a rule can do without
    compares = bool(has_enough and plan.rules.baseline and changed) and gate.require != "nothing"
    for each in (each for each in plan.judging.criteria if method_of(each).bind):
        if method_of(each).compares:
            if compares and (each.name in gate.criteria or each.has_own_margin):
                yield "verdict", each.name
        elif (
            (compares and each.gated)
            or (has_enough and each.name in gate.min)
            or gate.min.get(each.name) == each.scale[not each.lower_is_better]
            or each.max_failures is not None
            or each.name in plan.item_rules
            or (facts.must_pass and is_pass_fail(each))
        ):
            yield "score", each.name
    if compares and any(spec.compares for spec in specs_in_use(plan.judging)):
        yield "verdict", OVERALL
