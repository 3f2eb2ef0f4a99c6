"""Making a plan from a suite, and refusing what is wrong before any call is paid for."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import fields, replace
from functools import partial
from itertools import chain, count, islice
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import structs

from shinpan.analysis.audit.biases import same_family_warnings
from shinpan.analysis.labels import check_labels_fit
from shinpan.analysis.quantities import check_task_names
from shinpan.cases import Case, systems_of
from shinpan.conversations import STEPS, TOOL_CALLS, TURNS
from shinpan.data.cases import CasesRead, load_cases
from shinpan.data.groups import given_in, groups_note, merged_groups, with_groups
from shinpan.errors import InputError, choices_hint
from shinpan.execution.budget import has_price
from shinpan.execution.calls import check_execution
from shinpan.messages import message
from shinpan.methods.checks import check_problems, tool_call_problems
from shinpan.methods.expected import unjudged_parts, with_expected
from shinpan.methods.metrics import MAX_ROUGE_WORDS
from shinpan.methods.registry import METHODS, items_of, methods_for, needs_a_judge, specs_in_use
from shinpan.methods.spec import JudgingSettings
from shinpan.methods.templates import is_free_form, try_prompt
from shinpan.nested_cells import texts_in
from shinpan.providers.spec import check_ready
from shinpan.runner.function_ids import same_requests_warnings
from shinpan.runner.labels import labels_for
from shinpan.runner.more_cases import more_cases
from shinpan.runner.outputs import as_last_sent, with_last_outputs, with_stand_ins
from shinpan.runner.plan import (
    MODEL_MEASURES,
    LiveSystems,
    Plan,
    SuiteLabels,
    existing_store,
    saved_store,
    store_path,
)
from shinpan.runner.saved_runs import RunName, checked_name, run_place
from shinpan.runner.sides import Sides, as_lone_system, sides_of_comparison, sides_of_run
from shinpan.store import Store, load_labels
from shinpan.suite.models import BASE, UrlSystem
from shinpan.suite.schema import ErrorSettings, ExecutionSettings, Rules, Suite
from shinpan.suite.validate import baseline_problems, methods_in, unseen_problems, untested_problems
from shinpan.systems.model import has_tools, variables_in
from shinpan.systems.system import Workspace, file_hash
from shinpan.text import Text, fold, is_longer_than, words
from shinpan.text_file import FilePath

if TYPE_CHECKING:
    from shinpan.systems.processes import UserFunction

_ENOUGH_CONVERSATIONS, _NEARLY_ALL = 5, 0.9


def make_plan(
    suite: Suite,
    store: FilePath | None = None,
    limit: int | None = None,
    *,
    reuse_outputs: bool = False,
    run_name: str | None = None,
    calling: bool = True,
) -> Plan:
    """Return the plan of a run. A dry run needs no keys, so it is not `calling`."""
    path, run_name = store_path(suite, store), None if run_name is None else checked_name(run_name)
    with existing_store(path) as opened:
        sides = sides_of_run(suite, path, opened, to_run=True, reuse=reuse_outputs)
        sides = as_lone_system(sides, is_named=run_name is not None)
        (plan, cases), suite, live = _checked_plan(sides, path, limit), sides.suite, sides.live
        plan = replace(plan, run_name=run_name)
        _refuse_untested(plan, suite, cases)
        if live:
            cases = [as_last_sent(case, live, opened) for case in cases] if reuse_outputs else cases
            plan = _with_live_systems(suite, plan, cases, live, opened)
        else:
            plan = _with_labels(suite, plan, labels_for(suite, plan.for_cases(cases), opened), to_run=True)
    return check_models(plan, calling=calling)


def comparison_plan(suite: Suite, store: FilePath | None, baseline: RunName, candidate: RunName) -> Plan:
    """Return a plan that judges two saved runs' outputs as the suite asks today. It needs no keys yet."""
    path = store_path(suite, store)
    with saved_store(path) as opened:
        labels = None if suite.labels is None else plan_from_store(suite, store, labelled=False).labels
        sides = sides_of_comparison(suite, opened, baseline, candidate, labels)
        (plan, cases), suite = _checked_plan(sides, path, None), sides.suite
        _refuse_untested(plan, suite, cases)
        plan = _with_labels(suite, plan, labels_for(suite, plan, opened), to_run=False)
    return check_models(plan, calling=False)


def plan_from_store(
    suite: Suite, store: FilePath | None = None, limit: int | None = None, *, labelled: bool = True
) -> Plan:
    """Return a plan that runs no system. Its cases have the outputs that were last made.

    With `labelled`, the labels from `shinpan review` join those of the suite's files.
    """
    path = store_path(suite, store)
    with existing_store(path) as opened:
        return _plan_of_last_outputs(suite, path, opened, limit, labelled)


def check_suite(suite: Suite) -> None:
    """Refuse what is wrong with a new suite and its cases, whatever a store may hold of an earlier one."""
    with Store(None) as empty:
        _plan_of_last_outputs(suite, None, empty, None, labelled=False)


def plan_of(
    suite: Suite, cases: Sequence[Case] = (), store: FilePath | None = None, among: Sequence[Case] = ()
) -> Plan:
    """Return the suite's settings for these cases, which may be `among` more. Nothing is read or checked."""
    keys = {
        each.name: getattr(suite, each.name) for each in fields(JudgingSettings) if hasattr(suite, each.name)
    }
    keys |= {"methods": methods_in(suite), "systems": systems_of(cases), "errors": suite.part(ErrorSettings)}
    return Plan(
        name=suite.name,
        cases=tuple(cases),
        judges=suite.judges,
        judging=with_expected(JudgingSettings(**keys), among or cases),
        rules=suite.part(Rules),
        execution=suite.part(ExecutionSettings),
        store=store_path(suite, store),
        place=run_place(suite, store_path(suite, store)),
        system_models=suite.models,
    )


def with_outputs_only(plan: Plan) -> Plan:
    """Keep the first trial of each case for which every system made an output, for people and audits."""
    cases = [structs.replace(case, further_trials=()) for case in plan.cases if not case.faults]
    if not cases:
        raise InputError(
            f"The suite '{plan.name}' has no outputs yet, or its systems have changed since. "
            "Make them first with `shinpan run`."
        )
    return replace(plan, cases=tuple(cases))


def check_models(plan: Plan, *, calling: bool = True) -> Plan:
    """Refuse judges and systems that cannot do the work. A dry run needs no keys, so it is not `calling`."""
    judges, execution = plan.judges_and_teacher, plan.execution
    if not judges and needs_a_judge(plan.judging, plan.cases):
        raise InputError(
            f"The suite '{plan.name}' has no judge. Add one, such as `judge: openai:MODEL`, "
            'or `judge: "local:"` for the embedded one.'
        )
    judged = [case for case in plan.cases if case.outputs or plan.live]
    _refuse(plan, unseen_problems(plan.judging, judged, may_retrieve=plan.runs_code))
    check_execution(execution, judges)
    is_remote = execution.executor == "aws"  # the stack calls the judges, and this machine the systems
    for judge in judges if calling and not is_remote else ():
        check_ready(judge)
    check_execution(execution.changed(executor="local") if is_remote else execution, plan.live_models)
    for system in plan.live_systems if calling else ():
        system.check_ready()
    if user := plan.live and plan.live.user:
        check_execution(execution.changed(executor="local"), [user])
        if calling:
            check_ready(user)
    return plan


def check_methods(suite: Suite, plan: Plan, cases: Sequence[Case]) -> list[Text]:
    """Refuse whatever would fail once calls are being paid for, and return warnings of the rest."""
    settings = plan.judging
    problems = chain(
        _unused_keys(suite, settings),
        _clashes(settings),
        _metric_problems(settings.metrics, cases),
        *(spec.problems(settings, cases) for spec in specs_in_use(settings)),
        check_problems(settings, cases),
    )
    _refuse(plan, problems)
    try_own_prompts(plan, cases)
    return _warnings(settings, cases)


def check_outputs(settings: JudgingSettings, cases: Sequence[Case]) -> tuple[Text | None, list[Text]]:
    """Return why the outputs that a run has made could not be judged as asked, if so, and warnings."""
    made = [case for case in cases if case.outputs]
    problems = (problem for spec in specs_in_use(settings) for problem in spec.problems(settings, made))
    unseen = chain(unseen_problems(settings, made, may_retrieve=False), tool_call_problems(settings, made))
    problem = next(chain(problems, unseen, _one_reply_problems(made)), None) if made else None
    return (message("runs.unfit_outputs", problem=problem) if problem else None), _warnings(settings, made)


def _one_reply_problems(cases: Sequence[Case]) -> Iterator[str]:
    """Yield a problem if the simulated user leaves at once, so that no later turn has been tested."""
    outputs = (output for case in cases for trial in case.trials for output in trial.outputs.values())
    turns = [len(output.replies) for output in outputs if output.held == "simulated"]
    if len(turns) >= _ENOUGH_CONVERSATIONS and turns.count(1) >= _NEARLY_ALL * len(turns):
        yield (
            f"the simulated user left {turns.count(1):,} of {len(turns):,} conversations after one reply, so "
            "later turns were not tested. Write goals that take several steps, or use a stronger `user`."
        )


def try_own_prompts(plan: Plan, cases: Sequence[Case]) -> None:
    for name, path in plan.judging.prompts.items():
        for judge in plan.judges:
            try_prompt(path, methods_for(plan.judging, judge, [name]), cases)


def _plan_of_last_outputs(
    suite: Suite, path: Path | None, store: Store, limit: int | None, labelled: bool
) -> Plan:
    sides = sides_of_run(suite, path, store, to_run=False)
    (plan, cases), suite, live = _checked_plan(sides, path, limit), sides.suite, sides.live
    if live:
        cases = [with_last_outputs(as_last_sent(case, live, store), live, store) for case in cases]
        plan = replace(plan, cases=tuple(cases[:limit]))
    labels = labels_for(suite, plan.for_cases(cases), store if labelled else None)
    return _with_labels(suite, plan, labels, to_run=False)


def _checked_plan(sides: Sides, store: Path | None, limit: int | None) -> tuple[Plan, Sequence[Case]]:
    """Return the plan with no labels yet, and all its cases, those beyond the limit too."""
    if limit is not None and limit < 1:
        raise InputError(f"The limit is {limit}. Use 1 or more.")
    suite, live, read = sides.suite, sides.live, sides.read
    groups = {} if "group" in suite.columns else merged_groups(read.cases, partial(_given, suite, read, live))
    cases = with_groups(read.cases if suite.paired else _in_turns(read.cases), groups)
    if limit is not None and limit < len(cases):  # it takes the user's own first
        cases = tuple(sorted(cases, key=lambda case: case.model_origin is not None))
    every_case = _with_unsampled(sides, cases)
    plan, functions, systems = (
        plan_of(suite, cases[:limit], store, every_case),
        _check_functions(suite),
        systems_of(cases),
    )
    if live:
        place = {name: index for index, name in enumerate(suite.systems)}
        names = {*systems, *(each.name for each in live.systems)}
        systems = tuple(sorted(names, key=lambda name: (place.get(name, -1), name)))
    # A function's file is part of its rows' signature, as a rubric is.
    versions = {name: file_hash(file) for name, function in functions.items() for file in function.files}
    beyond = cases[len(plan.cases) :]
    plan = replace(
        plan,
        judging=replace(
            plan.judging, systems=systems if live else plan.judging.systems, function_versions=versions
        ),
        check_functions=functions,
        system_models={model.name: model.model for model in (live.models if live else ())} | suite.models,
        samples=sides.samples,
        compared_runs=sides.compared_runs,
        saved_versions=sides.saved_versions,
        unshared=sides.unshared,
        unapplied=sides.unapplied,
        left_out=read.left_out + len(beyond),
        item_rules=_item_rules(suite, every_case),
        must_pass_left_out=read.must_pass_left_out + sum(case.must_pass for case in beyond),
        own_left_out=read.own_left_out,
        more_cases=more_cases(sides.source or suite, read) if live else None,
    )
    _check_systems(plan, systems, is_run=live is not None)
    check_task_names({case.task for case in cases}, plan.rules.gate)
    _refuse(plan, islice(_measure_problems(suite, live, cases), 1))
    is_new = suite.against and not suite.baseline
    warnings = (
        *([message("runs.new_at_the_ref", ref=suite.against)] if is_new else []),
        *read.warnings,
        *_forgetful_endpoints(suite, cases),
        *groups_note(groups),
        *unjudged_parts(plan.judging, plan.cases, every_case),
        *check_methods(suite, plan, [with_stand_ins(case, live) for case in plan.cases]),
        *same_family_warnings({judge.name: judge.model for judge in plan.judges}, plan.system_models),
        *same_requests_warnings(plan.judges, plan.judging),
    )
    # An early stop would leave the rules untested on the cases that the baseline lacks.
    rules = plan.rules.changed(stop_early=False) if sides.unshared else plan.rules
    return replace(plan, warnings=warnings, rules=rules), cases


def _with_unsampled(sides: Sides, cases: Sequence[Case]) -> Sequence[Case]:
    """Return the cases that `sample` left out too, where classes, fields or rules come from them all."""
    suite = sides.source or sides.suite
    has_parts = any(each.check and (each.check.label or each.check.fields) for each in suite.criteria)
    if not ((has_parts or suite.items_columns) and suite.sample and sides.read.left_out):
        return cases
    ids = {case.id for case in cases}
    others = load_cases(suite.changed(sample=None), suite.measures).cases
    return [*cases, *(case for case in others if case.id not in ids)]


def _item_rules(suite: Suite, cases: Sequence[Case]) -> tuple[str, ...]:
    """Return the checklists that have a `must_pass` item in any case."""
    return tuple(
        criterion.name
        for criterion in suite.criteria
        if criterion.items and any(item.must_pass for case in cases for item in items_of(criterion, case))
    )


def _check_functions(suite: Suite) -> dict[str, "UserFunction"]:
    checks = {each.name: each.check for each in suite.criteria if each.check}
    if all(check.python is None for check in checks.values()):
        return {}
    from shinpan.systems.processes import user_function

    workspace = Workspace(suite=suite.name, folder=suite.folder)
    return {
        name: user_function(check.python, ("output", "case"), check.timeout, workspace, f"The check '{name}'")
        for name, check in checks.items()
        if check.python is not None
    }


def _given(suite: Suite, read: CasesRead, live: LiveSystems | None, case: Case) -> Hashable | None:
    """Return what the systems were given of a case. Of prompts on models, that is known exactly."""
    if live and not case.outputs and all(system.connect is None for system in live.systems):
        return tuple(system.request(case).key for system in live.systems)
    things = given_in(case, [name for name in read.given if fold(name) not in suite.items_columns])
    return things if suite.paired or things is None else (things, systems_of([case]))


def _in_turns(cases: Sequence[Case]) -> tuple[Case, ...]:
    """Order unpaired cases by turns of their systems, so that a limit takes some of each."""
    places: defaultdict[tuple[str, ...], Iterator[int]] = defaultdict(count)
    return tuple(sorted(cases, key=lambda case: next(places[systems_of([case])])))


def _with_live_systems(
    suite: Suite, plan: Plan, cases: Sequence[Case], live: LiveSystems, store: Store
) -> Plan:
    """Add the systems to run. Labels are checked on the last outputs now, and read again on the new ones."""
    live = replace(live, converses=any(case.script for case in cases))
    plan = replace(plan, cases=tuple(cases[: len(plan.cases)]), live=live, label_ties=())
    if suite.labels is None and load_labels(store, suite.name).is_empty():
        return plan
    last = [with_last_outputs(case, live, store) for case in cases]

    def read_labels(made: Sequence[Case], store: Store) -> SuiteLabels:
        return labels_for(suite, plan.for_cases([*made, *last[len(made) :]]), store)

    labelled = _with_labels(suite, plan, read_labels((), store), to_run=True)
    return labelled if labelled.labels is None else replace(_judging_all(plan), later_labels=read_labels)


def _with_labels(suite: Suite, plan: Plan, labels: SuiteLabels, *, to_run: bool) -> Plan:
    are_all_stale = labels.table is not None and labels.table.is_empty() and not suite.systems_to_run
    if labels.table is None or (plan.rules.stop_early and are_all_stale):
        labels = SuiteLabels(warnings=labels.warnings)
    else:
        plan = _judging_all(plan)
        check_labels_fit(labels.table, plan.rules)
    plan = plan.with_labels(labels.table, labels.warnings)
    return replace(plan, label_ties=labels.new_ties) if to_run else plan


def _judging_all(plan: Plan) -> Plan:
    """Turn early stopping off, since labels are a sample of all the cases, and may show a loss."""
    if not plan.rules.stop_early:
        return plan
    warnings = (*plan.warnings, message("runs.labels_need_all_cases"))
    return replace(plan, rules=plan.rules.changed(stop_early=False), warnings=warnings)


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


def _refuse_untested(plan: Plan, suite: Suite, cases: Sequence[Case]) -> None:
    marked = sum(case.must_pass for case in plan.cases) + plan.must_pass_left_out
    _refuse(plan, untested_problems(suite, plan.judging, cases, marked=marked))


def _measure_problems(suite: Suite, live: LiveSystems | None, cases: Sequence[Case]) -> Iterator[str]:
    """Yield the measures that a system is already known not to give."""
    recorded, converses = dict[str, set[str]](), any(case.script for case in cases)
    for case in cases if suite.measures else ():
        for system, output in case.outputs.items():
            recorded.setdefault(system, set()).update(output.measures or ())
    for name, measure in suite.measures.items():
        lacking = [system for system, has in recorded.items() if name not in has]
        needed = [each for each in lacking if measure.margin is not None or each != suite.baseline]
        if (measure.is_gated and needed) or (live is None and len(lacking) == len(recorded)):
            yield (
                f"no column holds `measures.{name}` of '{(needed or lacking)[0]}'. Add one called "
                f"'{name}_{(needed or lacking)[0]}', or '{name}' where each row is one system's."
            )
        for model in live.models if live and measure.is_gated else ():
            counts = (STEPS, TOOL_CALLS, TURNS) if converses else (STEPS, TOOL_CALLS) * has_tools(model)
            if name not in (*MODEL_MEASURES, *counts):
                known = ", ".join(MODEL_MEASURES)
                yield f"the {model.title} is a model, and has no `{name}`. It has: {known}."
            elif name == "cost" and not has_price(model):
                yield f"`measures.cost` needs the price of the {model.title}. Give it a `price`."


def _forgetful_endpoints(suite: Suite, cases: Sequence[Case]) -> Iterator[Text]:
    """Warn of a `body` from which its server cannot know what was said before."""
    for name, keys in suite.systems_to_run.items() if any(case.users_part for case in cases) else ():
        texts = list(texts_in(keys.body)) if isinstance(keys, UrlSystem) else []
        if texts and not any({"messages", "conversation_id"} & variables_in(each, name) for each in texts):
            yield message("runs.no_history", system=name)


def _warnings(settings: JudgingSettings, cases: Sequence[Case]) -> list[Text]:
    return [warning for spec in specs_in_use(settings) for warning in spec.warnings(settings, cases)]


def _unused_keys(suite: Suite, settings: JudgingSettings) -> Iterator[str]:
    """Yield the keys that would do nothing, since their user would believe that they did."""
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
