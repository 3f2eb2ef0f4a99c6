"""One output judged against a minimum, with no statistics."""

from collections.abc import Collection, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from shinpan.analysis.explanation.case_scores import case_scores
from shinpan.analysis.frames.quantities import Quantity
from shinpan.analysis.gate.case_rules import case_outcomes
from shinpan.analysis.gate.findings import BLANK
from shinpan.analysis.gate.judge_skill import unproven_judge
from shinpan.analysis.gate.preparing import up_to_the_gate
from shinpan.errors import InputError, choices_hint
from shinpan.judgments import Judgments
from shinpan.messages import joined
from shinpan.methods.registry import is_pass_fail, method_of, needs_a_judge
from shinpan.pipeline.judging import judge_plan, open_judges
from shinpan.pipeline.plan import Plan
from shinpan.pipeline.probes.controls import Tested, run_controls
from shinpan.pipeline.resolve.planning import check_judges, resolve, store_path
from shinpan.run_record import RunFacts
from shinpan.sources import FilePath
from shinpan.store.database import Store
from shinpan.suite.criteria import Criterion
from shinpan.suite.keys import Suite

Minimums = float | Mapping[str, float] | None
_HIGHEST_LEVEL = 5  # of the templates' rubrics


@dataclass(frozen=True)
class CaseScore:
    criterion: Criterion
    score: float | None
    minimum: float | None  # none where it must simply pass
    is_met: bool | None  # none where it was not assessed
    reason: str | None


async def judge_one_case(
    suite: Suite, minimums: Minimums, store: FilePath | None, of_templates: Collection[str] = ()
) -> list[CaseScore]:
    """The suite's data is the one case. Replies are stored, and no run is."""
    bounds = _bounds(suite, minimums, of_templates)
    plan = check_judges(resolve(suite))
    # Checks alone store nothing, so they leave no folder behind.
    place = (
        nullcontext(str(store_path(suite, store))) if needs_a_judge(plan.judging) else TemporaryDirectory()
    )
    with place as path, Store(Path(path)) as opened:
        async with open_judges(plan, opened) as (plan, calls):
            table, facts = await judge_plan(plan, calls)
            scores, quantities = _case_scores(suite, bounds, plan, table, facts)
            if not (plan.rules.gate.test_judge and all(each.is_met for each in scores)):
                return scores
            judged = [name for name, quantity in quantities.items() if quantity.is_judged and name in bounds]
            wanted = [Tested(judge.name, "score", name) for judge in plan.judges for name in judged]
            controls = await run_controls(plan, table, wanted, plan.judging.systems, calls)
    doubts = {}
    for each in (each for each in controls if not each.sees):
        finding = unproven_judge("", each, quantities[each.criterion])
        doubts[each.criterion] = (calls.stopped or joined(finding.reason, finding.advice or BLANK)).en
    return [
        replace(each, is_met=None, reason=doubts[name]) if (name := each.criterion.name) in doubts else each
        for each in scores
    ]


def _case_scores(
    suite: Suite, bounds: Mapping[str, float | None], plan: Plan, table: Judgments, facts: RunFacts
) -> tuple[list[CaseScore], dict[str, Quantity]]:
    inputs = up_to_the_gate(table, plan.rules, RunFacts(), None).inputs
    rows = {row["criterion"]: row for row in case_scores(table, inputs).iter_rows(named=True)}
    quantities = {each.criterion: each for each in inputs.quantities}
    found = []
    for criterion in suite.criteria:
        row, bound, quantity = rows[criterion.name], bounds[criterion.name], quantities[criterion.name]
        if row["score"] is None or len(inputs.panel_missing_scores.filter(criterion=criterion.name)):
            is_met = None
        elif bound is None:
            is_met = case_outcomes(inputs.table, None, quantity)["met"].item()
        else:
            is_met = quantity.sign * (row["score"] - bound) >= 0
        why = facts.cut_short.en if facts.cut_short and is_met is None else row["reason"] or row["cause"]
        found.append(CaseScore(criterion, row["score"], bound, is_met, why))
    return found, quantities


def _bounds(suite: Suite, minimums: Minimums, of_templates: Collection[str]) -> dict[str, float | None]:
    """None where a criterion must simply pass: a score weighted by probabilities is never quite 1."""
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
    return {each.name: _bound(each, given.get(each.name)) for each in suite.criteria}


def _is_meant_for(criterion: Criterion, minimum: float) -> bool:
    """A template mixes scales, and 4 on its scale of 100 would let anything pass."""
    low, high = criterion.scale
    return low <= minimum <= high and (high <= _HIGHEST_LEVEL or minimum > _HIGHEST_LEVEL)


def _bound(criterion: Criterion, given: float | None) -> float | None:
    low, high = criterion.scale
    if is_pass_fail(criterion) and given in (None, low if criterion.lower_is_better else high):
        return None
    if given is None or not low <= given <= high:
        raise InputError(f"'{criterion.name}' is scored from {low} to {high}. Give a `min` within that.")
    return given
