"""The rounds of a run: checks, panels side by side, cascades stage by stage, and early stopping."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

import msgspec
import polars as pl

from shinpan.analysis import early_stop
from shinpan.analysis.cascade import fit_threshold, in_doubt, stages_of
from shinpan.calls import SYSTEM_FAILED
from shinpan.cases import Case, Output, guarded_cases
from shinpan.conversations import STEPS, TOOL_CALLS
from shinpan.execution.calls import Calls
from shinpan.judgments import LEARNED, MEASURE, MEASURE_SIDES, Judgment, Judgments, judgments_table
from shinpan.messages import message
from shinpan.methods.checks import (
    awaits_function,
    function_arguments,
    surroundings,
    with_error,
    with_returned,
)
from shinpan.methods.forbidden import all_said
from shinpan.methods.registry import computed_judgments, methods_for
from shinpan.methods.spec import JudgingSettings, Method
from shinpan.providers.secrets import masked_text, secrets_in_environment
from shinpan.run_record import RunFacts
from shinpan.runner.outputs import OutputMaker, open_maker
from shinpan.runner.plan import Plan, facts_of
from shinpan.runner.planning import check_outputs, try_own_prompts
from shinpan.runner.questions import Progress, judge_cases, prepared_methods, with_saved_steps
from shinpan.store import save_ties
from shinpan.suite.models import Judge
from shinpan.suite.schema import Cascade
from shinpan.text import Text

if TYPE_CHECKING:
    from shinpan.systems.processes import Call

_OUTPUT_KEY = {"id": pl.String, "trial": pl.Int64, "system": pl.String}


@dataclass(frozen=True, repr=False)
class Judged:
    """What a plan's rounds gave."""

    table: Judgments
    facts: RunFacts
    cases: tuple[Case, ...]  # with the outputs that were made
    labels: Judgments | None  # that are about these very outputs


@asynccontextmanager
async def open_rounds(
    plan: Plan, judges: Sequence[Judge], calls: Calls, progress: Progress
) -> AsyncIterator["Rounds"]:
    """Start the user's checks and systems, so that one that cannot be imported is refused before any call."""
    async with AsyncExitStack() as stack:
        used = (each.name for each in plan.judging.criteria if each.name in plan.check_functions)
        functions = {
            name: await stack.enter_async_context(plan.check_functions[name].start()) for name in used
        }
        maker = await stack.enter_async_context(open_maker(plan, calls, progress))
        yield Rounds(plan, judges, calls, progress, maker, _Checker(functions))


class Rounds:
    """The rounds of one plan, and the rows that they have given so far."""

    def __init__(
        self,
        plan: Plan,
        judges: Sequence[Judge],
        calls: Calls,
        progress: Progress,
        maker: OutputMaker | None,
        checker: "_Checker",
    ) -> None:
        self.interrupted: Text | None = None
        self._plan = plan
        self._judges = {judge.name: judge for judge in judges}
        self._calls = calls
        self._progress = progress
        self._maker = maker
        self._checker = checker
        self._labels = plan.labels
        self._label_warnings: Sequence[Text] = ()  # of labels that were read after the outputs were made
        self._rows: list[Judgment] = []
        self._methods: dict[tuple[str, tuple[str, ...]], list[Method]] = {}  # by judge and systems
        self._dropped: early_stop.Dropped = {}

    async def judge(self) -> None:
        if self._plan.rules.stop_early:
            return await self._judge_until_decided()
        if self._plan.later_labels:
            await self.make_outputs()
        return await self._judge(self._plan.cases)

    async def make_outputs(self) -> None:
        """Make every output, and then read the labels, which may be about these very outputs."""
        plan, maker, store = self._plan, self._maker, self._calls.store
        if maker:
            await maker.make(plan.cases)
        if maker and plan.later_labels and not maker.broken:
            labels = plan.later_labels(self._as_made(plan.cases), store)
            save_ties(store, plan.name, labels.new_ties)
            self._labels, self._label_warnings = labels.table, labels.warnings

    def judged(self) -> Judged:
        """Return all that the rounds have given, whether or not they were finished."""
        plan, maker, calls, labels = self._plan, self._maker, self._calls, self._labels
        cases, broken = tuple(self._as_made(plan.cases)), maker.broken if maker else ()
        problem, warnings = check_outputs(plan.judging, list(maker.made.values())) if maker else (None, [])
        facts = facts_of(plan, cases, has_all_outputs=self._has_all_outputs)
        if plan.live and plan.live.commit and facts.identical:
            warnings.append(message("runs.same_at_the_ref", commit=plan.live.commit[:12]))
        facts = msgspec.structs.replace(
            facts,
            cut_short=self.interrupted or calls.stopped or (None if broken else problem),
            broken=broken,
            labelled=labels is not None and not labels.is_empty(),
            warnings=(*plan.warnings, *self._label_warnings, *warnings, *calls.warnings),
            label_warnings=(*plan.label_warnings, *self._label_warnings),
            usage=calls.usage,
        )
        return Judged(self._table(), facts, cases, labels)

    def _table(self) -> Judgments:
        """Return the rows in a fixed order, whatever order the replies came in."""
        self._rows.sort(key=_sort_key)  # sorting the table would copy all its text
        return _with_measure_columns(judgments_table(self._rows), self._as_made(self._plan.cases))

    def _as_made(self, cases: Sequence[Case]) -> Sequence[Case]:
        return [self._maker.made.get(case.id, case) for case in cases] if self._maker else cases

    @property
    def _has_all_outputs(self) -> bool:
        return self._maker is None or len(self._maker.made) == len(self._plan.cases)

    @property
    def _is_stopped(self) -> bool:
        return bool(self._calls.stopped or (self._maker and self._maker.broken))

    async def _judge(self, cases: Sequence[Case]) -> None:
        """Judge cases. A cascade's first stage, or else every judge, takes each once its outputs are made."""
        plan, maker, cascade = self._plan, self._maker, self._plan.rules.cascade
        is_fitted = cascade and cascade.target_agreement is not None and self._labels is not None
        first = () if is_fitted else stages_of(plan.rules, list(self._judges))[0]

        async def begin(batch: Sequence[Case]) -> None:
            if maker:
                try_own_prompts(plan, batch)
            await self._check(*((plan.judging, batch) if self._has_rules else self._remaining(batch)))
            await self._ask(first, batch)

        if maker and (maker.broken or not self._has_all_outputs):
            await maker.make(cases, begin)
        else:
            await begin(self._as_made(cases))
        if maker and maker.broken:
            self._rows += self._failure_rows(list(maker.made.values()))
        elif cascade:
            await self._follow_cascade(self._as_made(cases), cascade, asked=first)

    async def _follow_cascade(self, cases: Sequence[Case], cascade: Cascade, asked: Sequence[str]) -> None:
        rules, names, threshold = self._plan.rules, list(self._judges), cascade.threshold
        if cascade.target_agreement is not None and self._labels is not None:
            # The fit needs every stage's answer to the labelled cases.
            labels = self._labels.filter(~LEARNED)
            labelled = set(labels["id"])
            await self._ask(names, [case for case in cases if case.id in labelled])
            threshold = fit_threshold(self._table(), rules, labels)
            cases = [case for case in cases if case.id not in labelled]
        *earlier, last = stages_of(rules, names)
        for stage in earlier:
            await self._ask(() if stage == asked else stage, cases)
            doubtful = in_doubt(self._table(), rules, stage, threshold)
            cases = [case for case in cases if case.id in doubtful]
        await self._ask(last, cases)

    async def _check(self, settings: JudgingSettings, cases: Sequence[Case]) -> None:
        for case in cases:
            for row in computed_judgments(settings, case):
                self._rows.append(
                    await self._checker.run(row, case, settings) if awaits_function(row) else row
                )

    async def _ask(self, names: Sequence[str], cases: Sequence[Case]) -> None:
        """Ask these judges. A dropped system is still judged on must-pass cases and on the user's own."""
        if self._dropped and (kept := self._own_ids | {case.id for case in cases if case.must_pass}):
            await self._ask_about(names, self._plan.judging, [case for case in cases if case.id in kept])
            cases = [case for case in cases if case.id not in kept]
        await self._ask_about(names, *self._remaining(cases))

    async def _ask_about(
        self, names: Sequence[str], settings: JudgingSettings, cases: Sequence[Case]
    ) -> None:
        judges = {(name, settings.systems): judge for name, judge in self._judges.items() if name in names}
        for key, judge in judges.items():
            if key not in self._methods:
                self._methods[key] = await prepared_methods(settings, judge, self._calls)
        ask = partial(
            judge_cases, calls=self._calls, reasks=settings.reasks, rows=self._rows, progress=self._progress
        )
        await asyncio.gather(*(ask(judge, self._methods[key], cases) for key, judge in judges.items()))

    def _failure_rows(self, cases: Sequence[Case]) -> list[Judgment]:
        """Return the rows of the outputs that systems failed to make, which need no call."""
        settings = self._plan.judging
        planned: list[object] = [row for case in cases for row in computed_judgments(settings, case)]
        for judge in self._judges.values():
            for method in methods_for(with_saved_steps(settings, judge, self._calls.store), judge):
                planned += (item for case in cases for item in method.ask(case))
        return [row for row in planned if isinstance(row, Judgment) and row.mode == SYSTEM_FAILED]

    async def _judge_until_decided(self) -> None:
        plan, by_unit = self._plan, defaultdict(list)
        facts = facts_of(plan, plan.cases)
        for case in plan.cases:
            by_unit[case.group or case.id].append(case)
        for units in early_stop.stages(by_unit, plan.rules):
            await self._judge([case for unit in units for case in by_unit.pop(unit)])
            if self._is_stopped or not by_unit:
                return None
            outcome = early_stop.decide_look(self._table(), plan.rules, facts, self._dropped)
            self._dropped = outcome.dropped
            if self._maker and not self._has_rules:  # a rule is about every case, of a dropped system too
                self._maker.drop(self._dropped)
            if stop := outcome.stop:
                return await self._finish_rules(stop, [case for cases in by_unit.values() for case in cases])
        return None

    async def _finish_rules(self, stop: early_stop.Stop, cases: Sequence[Case]) -> None:
        """Hold the remaining cases to the rules, and judge the user's own. A fail gets only what is free."""
        needed = self._own_ids | {case.id for case in cases if case.must_pass and stop.must_pass}
        if stop.passes and needed:
            await self._judge([case for case in cases if case.id in needed])
            cases = [case for case in cases if case.id not in needed]
        criteria = tuple(each for each in self._plan.judging.criteria if each.name in stop.checks)
        check = partial(self._check, replace(self._plan.judging, criteria=criteria, metrics=()))
        if criteria and not self._maker:
            await check(cases)
        elif criteria and self._maker and stop.passes and not self._is_stopped:
            await self._maker.make(cases, check)

    @cached_property
    def _own_ids(self) -> set[str]:
        """The ids of the user's own cases, where they are a guard."""
        plan = self._plan
        return {case.id for case in guarded_cases(plan.cases)} if plan.rules.gate.guards.own_cases else set()

    @cached_property
    def _has_rules(self) -> bool:
        """Whether some cases, or all, count for a system even after it is dropped."""
        gate, criteria = self._plan.rules.gate, self._plan.rules.criteria
        is_marked = bool(self._plan.item_rules or self._own_ids) or any(
            case.must_pass for case in self._plan.cases
        )
        return is_marked or any(
            each.max_failures is not None or gate.min.get(each.name) == each.scale[not each.lower_is_better]
            for each in criteria
        )

    def _remaining(self, cases: Sequence[Case]) -> tuple[JudgingSettings, Sequence[Case]]:
        """Return the settings and the cases without the systems that early stopping has dropped."""
        if not self._dropped:
            return self._plan.judging, cases
        systems = tuple(system for system in self._plan.judging.systems if system not in self._dropped)
        return replace(self._plan.judging, systems=systems), [case.of_systems(systems) for case in cases]


@dataclass(frozen=True)
class _Checker:
    """Runs the functions of `python` checks. No result is kept between runs."""

    functions: Mapping[str, "Call"]  # by criterion
    secrets: frozenset[str] = field(default_factory=lambda: frozenset(secrets_in_environment()), repr=False)
    one_at_a_time: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def run(self, row: Judgment, case: Case, settings: JudgingSettings) -> Judgment:
        from shinpan.systems.answers import SystemFailed

        system, case = row.system or "", next(each for each in case.each_trial() if each.trial == row.trial)
        output = case.outputs[system]
        true = msgspec.structs.replace(case, outputs={system: output.unmasked or output})
        arguments = msgspec.json.encode(function_arguments(true, system))
        try:
            async with self.one_at_a_time:
                row = with_returned(
                    row, (await self.functions[row.criterion](arguments)).value, settings.language
                )
        except SystemFailed as error:
            row = with_error(row, str(error))
        is_forbidden = surroundings(settings, case).unquotable([*all_said(output), row.reason or ""]).found
        if output.masked or is_forbidden:  # what the function says may quote a part of that
            key = "no_reason" if output.masked else "forbidden_said"
            hidden = message(f"checks.masked.{key}")[settings.language]
            return (
                with_error(row, hidden)
                if row.score is None
                else msgspec.structs.replace(row, reason=row.reason and hidden)
            )
        said = {
            name: masked_text(text, self.secrets)
            for name in ("reason", "details")
            if (text := getattr(row, name))
        }
        return msgspec.structs.replace(row, **said)


def _sort_key(row: Judgment) -> tuple[str | int, ...]:
    subject = (row.id, row.judge or "", row.kind, row.criterion, row.system or "", row.system_b or "")
    return (*subject, row.trial or 0, row.repeat, row.order or "", row.rotation or 0)


def _with_measure_columns(table: Judgments, cases: Sequence[Case]) -> Judgments:
    """Add the outputs' measures to the judgments table, as further columns."""
    agents = {
        system
        for case in cases
        for trial in case.trials
        for system, output in trial.outputs.items()
        if output.turns
    }

    def measures_of(system: str, output: Output) -> Mapping[str, float]:
        # Where an agent answers in plain text, that is one step.
        return ({STEPS: 1.0, TOOL_CALLS: 0.0} if system in agents else {}) | dict(output.measures or {})

    rows = [
        {"id": case.id, "trial": trial.trial, "system": system}
        | {MEASURE + name: value for name, value in measures_of(system, output).items()}
        for case in cases
        if agents or case.further_trials or any(output.measures for output in case.outputs.values())
        for trial in case.each_trial(complete=True)
        for system, output in trial.outputs.items()
        if output.measures or system in agents
    ]
    rows += [
        {"id": case.id, "trial": trial.trial, "system": system, MEASURE + "latency": fault.seconds}
        for case in cases
        for trial in case.each_trial(complete=True)
        for system, fault in (trial.faults or {}).items()
        if fault.cause == SYSTEM_FAILED and fault.seconds is not None
    ]
    names = sorted({name for row in rows for name in row} - _OUTPUT_KEY.keys())
    if not names:
        return table
    measures = pl.DataFrame(rows, schema=_OUTPUT_KEY | dict.fromkeys(names, pl.Float64))
    for system, side in MEASURE_SIDES.items():
        if table[system].count():
            theirs = measures.rename({"system": system} | {name: name + side for name in names})
            table = table.join(
                theirs, on=["id", "trial", system], how="left", nulls_equal=True, maintain_order="left"
            )
    return table
