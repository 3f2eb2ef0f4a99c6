"""Trying rubrics on labelled cases. `align` and `rubric --labels` share this."""

from dataclasses import dataclass, replace

from shinpan.analysis.estimates.agreement_change import BeforeAndAfter, before_and_after
from shinpan.errors import ShinpanError
from shinpan.execution.calling import Calls
from shinpan.judgments import Judgments
from shinpan.pipeline.judging import judge_plan
from shinpan.pipeline.plan import Plan
from shinpan.pipeline.tuning.label_parts import LabelledCases
from shinpan.suite.criteria import Criterion, Rubric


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
