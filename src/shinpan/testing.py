"""Assertions for pytest: on a whole suite, or on one output."""

import io
from collections.abc import Collection, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from tempfile import TemporaryDirectory
from typing import Any, Unpack

from rich.console import Console

from shinpan.analysis.analyse import prepare_gate
from shinpan.analysis.breakdowns import case_scores
from shinpan.analysis.items import item_rule_criterion
from shinpan.analysis.judge_skill import unproven_judge
from shinpan.analysis.quantities import Quantity
from shinpan.analysis.rules import case_outcomes
from shinpan.analysis.tests import BLANK
from shinpan.commands.arguments import JudgeSource, Keys, RunOptions, wait_for
from shinpan.commands.run import run
from shinpan.errors import InputError, choices_hint
from shinpan.messages import joined
from shinpan.methods.registry import asks_a_judge, is_pass_fail, method_of, needs_a_judge
from shinpan.reports.result import summary_report
from shinpan.reports.terminal import print_report
from shinpan.result import Result
from shinpan.run_record import RunFacts
from shinpan.runner.controls import Tested
from shinpan.runner.plan import Plan
from shinpan.runner.planning import check_models, plan_from_store, plan_of
from shinpan.runner.rounds import Judged
from shinpan.runner.session import Session
from shinpan.suite.load import SuiteSource, load_suite
from shinpan.suite.schema import Criterion, Suite
from shinpan.suite.templates import TEMPLATES, template_keys
from shinpan.text import Language, fold
from shinpan.text_file import FilePath

Minimums = float | Mapping[str, float] | None
_HIGHEST_LEVEL = 5  # of the templates' rubrics
_TEMPLATES = {fold(name): name for name in TEMPLATES}


def assert_passes(suite: SuiteSource | Result, **options: Unpack[RunOptions]) -> Result:
    """Run a suite, or take a result, and fail with the decision's explanation unless the gate passes.

    `options` are those of `shinpan.run`.
    """
    __tracebackhide__ = True
    result = suite if isinstance(suite, Result) else run(suite, **options)
    if result.decision is None:
        raise AssertionError(
            "No gate applies, so nothing was tested. Give the suite a `baseline`, `gate.min` or a rule."
        )
    if result.exit_code != 0:
        explanation = io.StringIO()
        print_report(summary_report(result), Console(file=explanation, width=100, color_system=None))
        raise AssertionError(explanation.getvalue().strip())
    return result


def assert_case(
    output: object,
    criteria: str | Keys | Sequence[str | Keys],
    *,
    input: object = "(no input)",
    min: Minimums = None,
    judge: JudgeSource | Sequence[JudgeSource] | None = None,
    reference: object = None,
    context: str | Sequence[str] | None = None,
    columns: Mapping[str, object] | None = None,
    repeats: int | None = None,
    language: Language | None = None,
    text_only: bool = False,
    store: FilePath | None = None,
    test_judge: bool = True,
) -> dict[str, float]:
    """Judge one output, and fail with the reasons unless it reaches `min`. Returns its score by criterion.

    One judgment is noisy, and this takes no statistics. To decide between versions, use `assert_passes`.

    Args:
        output: Text, or a list of messages.
        criteria: As in a suite: one, or a list. A sentence alone describes a criterion scored from 1 to 5.
            A template's name, such as `rag-answer`, stands for its criteria.
        input: What the output answers.
        min: The least score, for all or by criterion; the most, where lower is better. A pass/fail
            criterion needs none, and a checklist or `fields` needs full marks by default. A template's
            criteria need 4 of 5 by default, and no error or
            unsupported claim; a number applies to those whose scale it is meant for.
        judge: As in a suite, or a list for a panel. Checks need none.
        reference: A good answer.
        context: The passages that the output should rest on.
        columns: Further cells of the case, such as those that checks read, `retrieved` or `guide`.
        repeats: How often the judge is asked.
        language: Of the judge's prompt and reasons.
        text_only: Judge the text alone, where the case has an image or another file.
        store: Where replies are kept, so that an unchanged output is judged once. By default `.shinpan`.
        test_judge: Before it passes an output, the judge must mark down spoiled ones. The store keeps that.

    Raises:
        AssertionError: A score falls short, could not be had, or is from a judge that cannot see.
    """
    __tracebackhide__ = True
    listed = [criteria] if isinstance(criteria, str | Mapping) else criteria
    cells = {"id": "case", "input": input, "output": output, "reference": reference, "context": context}
    row = {**(columns or {}), **{name: cell for name, cell in cells.items() if cell is not None}}
    keys: dict[str, Any] = {}
    written, of_templates = list[str | Keys](), list[str]()
    for place, each in enumerate(listed, 1):
        if template := isinstance(each, str) and _TEMPLATES.get(fold(each)):
            keys |= template_keys(template, language or "en")
            written += keys["criteria"]
            of_templates += [criterion["name"] for criterion in keys["criteria"]]
        else:
            written.append(_with_a_name(each, place))
    suite = load_suite(
        keys | {"name": "assert_case", "data": [{"output": ""} | row], "text_only": text_only},
        criteria=written,
        judges=judge if judge is None or isinstance(judge, list | tuple) else [judge],
        repeats=repeats,
        language=language,
        gate={"test_judge": test_judge},
    )
    scores = wait_for(_judge_one_case(suite, min, store, of_templates))
    if shortfalls := [_shortfall(each) for each in scores if not each.is_met]:
        raise AssertionError("\n".join(shortfalls))
    return {each.criterion.name: each.score for each in scores if each.score is not None}


@dataclass(frozen=True)
class _CaseScore:
    criterion: Criterion
    score: float | None
    minimum: float | None  # none where it must simply pass
    is_met: bool | None  # none where it was not assessed
    reason: str | None


async def _judge_one_case(
    suite: Suite, minimums: Minimums, store: FilePath | None, of_templates: Collection[str]
) -> list[_CaseScore]:
    """Judge the one case that is the suite's data. Replies are stored, and no run is."""
    bounds = _bounds(suite, minimums, of_templates)
    # Checks alone store nothing, so they leave no folder behind.
    with nullcontext(store) if needs_a_judge(plan_of(suite).judging) else TemporaryDirectory() as place:
        plan = check_models(plan_from_store(suite, place, labelled=False))
        async with Session.open(plan) as session:
            judged = await session.judge()
            scores, quantities = _case_scores(plan, bounds, judged)
            if not (plan.rules.gate.test_judge and all(each.is_met for each in scores)):
                return scores
            names = [each.name for each in plan.rules.criteria if asks_a_judge(each, plan.cases[0])]
            wanted = [Tested(judge.name, "score", name) for judge in plan.judges for name in names]
            controls = await session.test_judges(judged, wanted, plan.judging.systems)
    doubts = {}
    for each in (each for each in controls if not each.sees):
        finding = unproven_judge("", each, quantities[each.criterion])
        doubts[each.criterion] = (session.calls.stopped or joined(finding.reason, finding.advice or BLANK)).en
    return [
        replace(each, is_met=None, reason=doubts[name]) if (name := each.criterion.name) in doubts else each
        for each in scores
    ]


def _case_scores(
    plan: Plan, bounds: Mapping[str, float | None], judged: Judged
) -> tuple[list[_CaseScore], dict[str, Quantity]]:
    table, facts = judged.table, judged.facts
    inputs = prepare_gate(table, plan.rules, RunFacts(), None).inputs
    rows = {row["criterion"]: row for row in case_scores(table, inputs).iter_rows(named=True)}
    quantities = {each.criterion: each for each in inputs.quantities}
    found = []
    for criterion in plan.rules.criteria:
        row, bound, quantity = rows[criterion.name], bounds[criterion.name], quantities[criterion.name]
        if row["score"] is None or len(inputs.panel_missing_scores.filter(criterion=criterion.name)):
            is_met = None
        elif bound is None:
            is_met = case_outcomes(inputs.table, None, quantity)["met"].item()
        else:
            is_met = quantity.sign * (row["score"] - bound) >= 0
        why = facts.cut_short.en if facts.cut_short and is_met is None else row["reason"] or row["cause"]
        if (rule := quantities.get(item_rule_criterion(criterion.name))) and is_met:
            is_met = case_outcomes(inputs.table, None, rule)["met"].item()
            bound, why = (bound, why) if is_met else (None, rows[rule.criterion]["reason"])
        found.append(_CaseScore(criterion, row["score"], bound, is_met, why))
    return found, quantities


def _bounds(suite: Suite, minimums: Minimums, of_templates: Collection[str]) -> dict[str, float | None]:
    """Return each criterion's minimum. It is None for pass/fail, since a weighted score is never quite 1."""
    names = [criterion.name for criterion in suite.criteria]
    given = dict(minimums) if isinstance(minimums, Mapping) else {}
    for name in given.keys() - names:
        raise InputError(f"`min` names '{name}', which is no criterion. {choices_hint(name, names)}")
    scored = [each.name for each in suite.criteria if not is_pass_fail(each)]
    if isinstance(minimums, int | float):
        meant = [
            each.name
            for each in suite.criteria
            if each.name in scored and (each.name not in of_templates or _is_meant_for(each, minimums))
        ]
        if scored and not meant:
            raise InputError(
                f"A `min` of {minimums:g} suits none of the template's scales. "
                f"Give one for each criterion by name: {', '.join(scored)}."
            )
        given = dict.fromkeys(meant or names, minimums)
    for each in (each for each in suite.criteria if each.name in of_templates and each.name in scored):
        given.setdefault(each.name, each.scale[1] - method_of(each).scores_by_rubric)
    for each in (each for each in suite.criteria if each.items or (each.check and each.check.fields)):
        given.setdefault(each.name, each.scale[1])
    return {each.name: _bound(each, given.get(each.name)) for each in suite.criteria}


def _is_meant_for(criterion: Criterion, minimum: float) -> bool:
    """Whether a minimum suits a criterion. A template mixes scales, and 4 of 100 would let anything pass."""
    low, high = criterion.scale
    return low <= minimum <= high and (high <= _HIGHEST_LEVEL or minimum > _HIGHEST_LEVEL)


def _bound(criterion: Criterion, given: float | None) -> float | None:
    low, high = criterion.scale
    if is_pass_fail(criterion) and given in (None, low if criterion.lower_is_better else high):
        return None
    if given is None or not low <= given <= high:
        raise InputError(f"'{criterion.name}' is scored from {low} to {high}. Give a `min` within that.")
    return given


def _with_a_name(criterion: str | Keys, place: int) -> str | Keys:
    name = "criterion" if place == 1 else f"criterion_{place}"
    if isinstance(criterion, str):
        return (
            criterion
            if criterion.isascii() and criterion.isidentifier()
            else {"name": name, "description": criterion}
        )
    return {"name": name, **criterion}


def _shortfall(found: _CaseScore) -> str:
    if found.is_met is None:
        said = "could not be assessed"
    elif found.minimum is None:
        said = "fails"
    else:
        side = "over the limit" if found.criterion.lower_is_better else "under the minimum"
        said = f"scores {found.score:.3g}, {side} of {found.minimum:g}"
    return f"{found.criterion.name} {said}" + (f": {found.reason}" if found.reason else ".")
