"""Making a plan from a suite, and refusing what is wrong before any call is paid for."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import fields, replace
from functools import partial
from itertools import chain, count
from pathlib import Path

from msgspec import structs

from shinpan.analysis.audit.biases import same_family_warnings
from shinpan.analysis.labels import check_labels_fit
from shinpan.analysis.quantities import check_task_names
from shinpan.cases import Case, systems_of
from shinpan.data.cases import CasesRead, load_cases
from shinpan.data.groups import given_in, groups_note, merged_groups, with_groups
from shinpan.errors import InputError, choices_hint
from shinpan.execution.calls import check_execution
from shinpan.judgments import Judgments
from shinpan.messages import message
from shinpan.methods.checks import MAX_ROUGE_WORDS, check_problems, tool_call_problems
from shinpan.methods.prompting import is_free_form, try_prompt
from shinpan.methods.registry import METHODS, methods_for, needs_a_judge, specs_in_use
from shinpan.methods.spec import JudgingSettings
from shinpan.providers.spec import check_ready
from shinpan.runner.labels import labels_for
from shinpan.runner.outputs import (
    as_last_sent,
    making_of,
    measure_problems,
    with_check_functions,
    with_last_outputs,
    with_stand_ins,
)
from shinpan.runner.plan import Making, Plan
from shinpan.runner.questions import same_requests_warnings
from shinpan.store import Store, load_labels, save_ties
from shinpan.suite.models import BASE
from shinpan.suite.schema import ErrorSettings, ExecutionSettings, Rules, Suite
from shinpan.suite.validate import baseline_problems, methods_in, unseen_problems, untested_problems
from shinpan.text import Text, is_longer_than, words
from shinpan.text_file import FilePath

# Checking a suite's methods against its cases: errors for what cannot work, and warnings for the rest.


def vet_methods(suite: Suite, plan: Plan) -> list[Text]:
    """Raise InputError for whatever would fail once calls are being paid for. Returns warnings."""
    settings, cases, specs = plan.judging, plan.cases, specs_in_use(plan.judging)
    problems = [
        *_unused_keys(suite, settings),
        *_clashes(settings),
        *_metric_problems(settings.metrics, cases),
    ]
    problems += [problem for spec in specs for problem in spec.problems(settings, cases)]
    problems += check_problems(settings, cases)
    if problems:
        raise InputError("\n".join(f"The suite '{plan.name}': {problem}" for problem in problems))
    try_own_prompts(plan, cases)
    return _warnings(settings, cases)


def vet_outputs(settings: JudgingSettings, cases: Sequence[Case]) -> tuple[Text | None, list[Text]]:
    """The same of outputs that the run has made: why they could not be judged as asked, and warnings."""
    made = [case for case in cases if case.outputs]
    problems = (problem for spec in specs_in_use(settings) for problem in spec.problems(settings, made))
    unseen = chain(unseen_problems(settings, made, may_retrieve=False), tool_call_problems(settings, made))
    problem = next(chain(problems, unseen), None) if made else None
    return (message("runs.unfit_outputs", problem=problem) if problem else None), _warnings(settings, made)


def try_own_prompts(plan: Plan, cases: Sequence[Case]) -> None:
    for name, path in plan.judging.prompts.items():
        for judge in plan.judges:
            try_prompt(path, methods_for(plan.judging, judge, [name]), cases)


def _warnings(settings: JudgingSettings, cases: Sequence[Case]) -> list[Text]:
    return [warning for spec in specs_in_use(settings) for warning in spec.warnings(settings, cases)]


def _unused_keys(suite: Suite, settings: JudgingSettings) -> Iterator[str]:
    """A key that did nothing would let its user believe that it did."""
    for name, spec in METHODS.items():
        in_use = name in settings.methods
        if name in settings.prompts and not (in_use and spec.bind):
            yield f"`prompts.{name}` is a prompt that nothing here would send. Remove it, or use that method."
        for key, problem in spec.own_keys.items() if not in_use else ():
            if getattr(suite, key) != Suite.model_fields[key].get_default(call_default_factory=True):
                yield f"`{key}` {problem}"


def _clashes(settings: JudgingSettings) -> Iterator[str]:
    specs = specs_in_use(settings)
    if len(comparing := [f"`{spec.name}`" for spec in specs if spec.compares]) > 1:
        yield f"{' and '.join(comparing)} would each name an overall winner. Keep one of the two."
    if len({criterion.name.casefold() for criterion in settings.criteria}) < len(settings.criteria):
        yield "two `criteria` differ only in their capitals, which judges do not keep to. Rename one."
    for name in (spec.name for spec in specs if spec.one_token_answer and settings.one_call):
        if len(settings.criteria_of(name)) > 1 and is_free_form(settings.prompts.get(name)):
            yield (
                f"a last line or a tag cannot answer several criteria. Ask for {{{{ answer_format }}}} in "
                f"{settings.prompts[name]}, or set `one_call: false`."
            )


def _metric_problems(metrics: Sequence[str], cases: Sequence[Case]) -> Iterator[str]:
    if metrics and not any(case.reference for case in cases):
        yield "`metrics` need a reference, and no case has one. Set `columns: {reference: COLUMN}`."
    for case in cases if "rouge" in metrics else ():
        texts = [case.reference or "", *(output.text for output in case.outputs.values())]
        if any(is_longer_than(text, MAX_ROUGE_WORDS, words) for text in texts):
            limit = f"{MAX_ROUGE_WORDS:,} words, the limit of `rouge`"
            yield f"case '{case.id}' has a text over {limit}. Use `bleu`."
            return


# Resolving a suite into a plan, checked as far as it can be before a call is paid for.


def store_path(suite: Suite, chosen: FilePath | None = None) -> Path:
    return Path(chosen) if chosen else suite.folder / ".shinpan"


def store_if_any(path: Path) -> AbstractContextManager[Store | None]:
    """For commands that only look, and should leave no store behind."""
    return Store(path) if path.exists() else nullcontext()


def plan_of(suite: Suite, cases: Sequence[Case] = ()) -> Plan:
    """The suite's settings for these cases. Nothing is read or checked."""
    keys = {
        each.name: getattr(suite, each.name) for each in fields(JudgingSettings) if hasattr(suite, each.name)
    }
    keys |= {
        "methods": methods_in(suite),
        "systems": systems_of(cases),
        "errors": suite.part(ErrorSettings),
    }
    return Plan(
        name=suite.name,
        cases=tuple(cases),
        judges=suite.judges,
        judging=JudgingSettings(**keys),
        rules=suite.part(Rules),
        execution=suite.part(ExecutionSettings),
        system_models=suite.models,
    )


def resolve(
    suite: Suite, store: Path | None = None, limit: int | None = None, *, labelled: bool = True
) -> Plan:
    """The suite's cases with the outputs last made, and its labels with those from `shinpan review`.

    This is for all that only looks at outputs: the plan runs no system.
    """
    with store_if_any(store) if store else nullcontext() as opened:
        suite, making = making_of(suite, store, opened, is_looking=True)
        plan, cases = _checked_plan(suite, making, limit)
        if making:
            cases = [with_last_outputs(as_last_sent(case, making, opened), making, opened) for case in cases]
            plan = replace(plan, cases=tuple(cases[:limit]))
        return _with_labels(suite, plan, cases, opened if labelled else None)


def resolve_to_run(
    suite: Suite, store: Path, limit: int | None = None, *, reuse_outputs: bool = False
) -> Plan:
    """The same for a run, with the outputs that it is to make."""
    with store_if_any(store) if suite.systems_to_run else nullcontext() as opened:
        suite, making = making_of(suite, store, opened, is_looking=False, reuse=reuse_outputs)
    plan, cases = _checked_plan(suite, making, limit)
    _refuse_a_lone_system(plan, suite)
    marked = sum(case.must_pass for case in plan.cases) + plan.must_pass_left_out
    _refuse(plan, untested_problems(suite, plan.judging, cases, marked=marked))
    with store_if_any(store) as opened:
        if making is None:
            return _with_labels(suite, plan, cases, opened)
        if reuse_outputs:
            cases = [as_last_sent(case, making, opened) for case in cases]
            plan = replace(plan, cases=tuple(cases[:limit]))
        has_labels = suite.labels is not None or bool(opened and len(load_labels(opened, suite.name)))
        last = [with_last_outputs(case, making, opened) for case in cases] if has_labels else []
        labelled = _with_labels(suite, plan, last, opened) if has_labels else plan

    def labels_of(made: Sequence[Case]) -> tuple[Judgments | None, Sequence[Text]]:
        with Store(store) as opened:
            labels = labels_for(suite, plan.for_cases([*made, *last[len(made) :]]), opened)
            save_ties(opened, plan.name, labels.new_ties)
        return labels.table, labels.warnings

    if labelled.labels is None:
        return replace(labelled, making=making)
    return replace(_judging_all(plan), making=making, labels_of=labels_of)


def _checked_plan(suite: Suite, making: Making | None, limit: int | None) -> tuple[Plan, Sequence[Case]]:
    """Return the plan with no labels yet, and all its cases, those beyond the limit too."""
    if limit is not None and limit < 1:
        raise InputError(f"The limit is {limit}. Use 1 or more.")
    read = load_cases(suite, suite.measures, suite.language)
    groups = (
        {} if "group" in suite.columns else merged_groups(read.cases, partial(_given, suite, read, making))
    )
    cases = with_groups(read.cases if suite.paired else _in_turns(read.cases), groups)
    plan = with_check_functions(plan_of(suite, cases[:limit]), suite)
    systems, vetted = systems_of(cases), plan.cases
    if making:
        place = {name: index for index, name in enumerate(suite.systems)}
        systems = tuple(
            sorted(
                {*systems, *(each.name for each in making.systems)},
                key=lambda name: (place.get(name, -1), name),
            )
        )
        vetted = tuple(with_stand_ins(case, making, None) for case in plan.cases)
        models = {model.name: model.model for model in replace(plan, making=making).models_to_run}
        plan = replace(
            plan,
            judging=replace(plan.judging, systems=systems),
            system_models=models | suite.models,
            samples=any(each.connect or each.model.temperature != 0 for each in making.systems),
        )
    _check_systems(plan, systems, is_run=making is not None)
    check_task_names({case.task for case in cases}, plan.rules.gate)
    if problem := next(measure_problems(suite, making, cases), None):
        raise InputError(f"The suite '{plan.name}': {problem}")
    warnings = (
        *(
            [message("runs.new_at_the_ref", ref=suite.against)]
            if suite.against and not suite.baseline
            else []
        ),
        *read.warnings,
        *groups_note(groups),
        *vet_methods(suite, replace(plan, cases=vetted)),
        *same_family_warnings({judge.name: judge.model for judge in plan.judges}, plan.system_models),
        *same_requests_warnings(plan.judges, plan.judging),
    )
    beyond = cases[len(plan.cases) :]
    plan = replace(
        plan,
        left_out=read.left_out + len(beyond),
        must_pass_left_out=read.must_pass_left_out + sum(case.must_pass for case in beyond),
    )
    return replace(plan, warnings=warnings), cases


def _given(suite: Suite, read: CasesRead, making: Making | None, case: Case) -> Hashable | None:
    """Return what the systems were given of a case. Of prompts on models, that is known exactly."""
    if making and not case.outputs and all(system.connect is None for system in making.systems):
        return tuple(system.request(case).key for system in making.systems)
    things = given_in(case, read.given)
    return things if suite.paired or things is None else (things, systems_of([case]))


def _in_turns(cases: Sequence[Case]) -> tuple[Case, ...]:
    """One of each system after another, so that a limit takes some of each."""
    places: defaultdict[tuple[str, ...], Iterator[int]] = defaultdict(count)
    return tuple(sorted(cases, key=lambda case: next(places[systems_of([case])])))


def _with_labels(suite: Suite, plan: Plan, cases: Sequence[Case], store: Store | None) -> Plan:
    labels = labels_for(suite, plan.for_cases(cases), store)
    are_all_stale = labels.table is not None and labels.table.is_empty() and not suite.systems_to_run
    if labels.table is None or (plan.rules.stop_early and are_all_stale):
        return plan.with_labels(None, labels.warnings)
    plan = replace(_judging_all(plan), label_ties=labels.new_ties)
    check_labels_fit(labels.table, plan.rules)
    return plan.with_labels(labels.table, labels.warnings)


def _judging_all(plan: Plan) -> Plan:
    """Labels are a sample of all the cases, and may show a loss, so a run that has some never stops early."""
    if not plan.rules.stop_early:
        return plan
    warnings = (*plan.warnings, message("runs.labels_need_all_cases"))
    return replace(plan, rules=plan.rules.changed(stop_early=False), warnings=warnings)


def with_outputs_only(plan: Plan) -> Plan:
    """For people and audits: the first trial of each case for which every system made an output."""
    cases = [structs.replace(case, further_trials=()) for case in plan.cases if not case.faults]
    if not cases:
        raise InputError(
            f"The suite '{plan.name}' has no outputs yet, or its systems have changed since. "
            "Make them first with `shinpan run`."
        )
    return replace(plan, cases=tuple(cases))


def check_judges(plan: Plan, *, calling: bool = True) -> Plan:
    """Refuse judges and systems that cannot do the work. A dry run needs no keys, so it is not `calling`."""
    if not plan.judges and needs_a_judge(plan.judging):
        raise InputError(
            f"The suite '{plan.name}' has no judge. Add one, such as `judge: openai:MODEL`, "
            'or `judge: "local:"` for the embedded one.'
        )
    runs_code = plan.making is not None and any(system.connect for system in plan.making.systems)
    judged = [case for case in plan.cases if case.outputs or plan.making]
    _refuse(plan, unseen_problems(plan.judging, judged, may_retrieve=runs_code))
    check_execution(plan.execution, plan.judges)
    for judge in plan.judges if calling and plan.execution.executor != "aws" else ():
        check_ready(judge)
    is_remote = plan.execution.executor == "aws"
    check_execution(
        plan.execution.changed(executor="local") if is_remote else plan.execution, plan.models_to_run
    )
    for system in plan.making.systems if plan.making and calling else ():
        system.check_ready()
    return plan


def _refuse(plan: Plan, problems: Iterable[str]) -> None:
    if said := "\n".join(f"The suite '{plan.name}': {problem}" for problem in dict.fromkeys(problems)):
        raise InputError(said)


def _check_systems(plan: Plan, systems: Sequence[str], *, is_run: bool) -> None:
    baseline, where = plan.rules.baseline, f"The suite '{plan.name}'"
    if is_run and len(systems) == 1 and baseline in (None, BASE):
        return  # only a run needs the baseline that --against would give
    for key, name in [("baseline", baseline), *(("models", name) for name in plan.system_models)]:
        if name is not None and name not in systems:
            raise InputError(f"{where}: {key}: no system is called '{name}'. {choices_hint(name, systems)}")
    if len(systems) < 2 and (baseline or any(spec.compares for spec in specs_in_use(plan.judging))):
        raise InputError(
            f"{where}: the data holds one system, '{systems[0]}', so there is nothing to compare. "
            "Name the other under `systems`, or remove `baseline` and gate with `min`."
        )
    for problem in baseline_problems(plan.judging.methods, systems) if baseline is None else ():
        raise InputError(f"{where}: baseline: {problem}")


def _refuse_a_lone_system(plan: Plan, suite: Suite) -> None:
    rules = plan.rules
    compares = (
        any(spec.compares for spec in specs_in_use(plan.judging)) or rules.gate.require == "improvement"
    )
    has_margins = any(measure.margin is not None for measure in rules.measures.values())
    has_margins |= any(criterion.has_own_margin for criterion in rules.criteria)
    if (
        suite.systems_to_run
        and len(plan.judging.systems) == 1
        and (rules.baseline or compares or has_margins)
    ):
        raise InputError(
            f"The suite '{plan.name}' runs one system, and needs a baseline to compare it with. "
            "Add --against with a git ref, as in --against main, or name another under `systems`."
        )
