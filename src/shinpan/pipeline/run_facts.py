"""What a plan's cases say of a run, beside its judgments."""

from collections import Counter

import numpy as np

from shinpan.calls import SYSTEM_FAILED, digest
from shinpan.cases import Case
from shinpan.pipeline.plan import Plan
from shinpan.run_record import RunFacts
from shinpan.stats.inference import effective_count


def facts_of(plan: Plan) -> RunFacts:
    cases, baseline = plan.cases, plan.rules.baseline
    made = {system.name for system in plan.making.systems} if plan.making else set()
    reads_more = any(check.columns or check.python for check in plan.judging.all_checks)
    identical = [
        system
        for system in sorted(plan.judging.systems)
        if baseline is not None
        and system != baseline
        and made.isdisjoint((system, baseline))
        and all(_are_alike(case, system, baseline, reads_more) for case in cases)
    ]
    sizes = np.array(sorted(Counter(case.group or case.id for case in cases).values()), dtype=np.float64)
    return RunFacts(
        total_cases=len(cases),
        total_units=len(sizes),
        effective_units=effective_count(sizes) if cases else None,
        total_tasks=sum(size > 1 for size in Counter(case.task for case in cases if case.task).values()),
        identical=tuple(identical),
        samples=plan.samples,
        labelled=plan.labels is not None and not plan.labels.is_empty(),
        label_warnings=plan.label_warnings,
        left_out=plan.left_out,
        must_pass=sum(case.must_pass for case in cases) + plan.must_pass_left_out,
    )


def _are_alike(case: Case, one: str, other: str, reads_more: bool) -> bool:
    """Two failures are alike. Two outputs that could not be made may not be.

    A check that `reads_more` than a judge does may tell equal texts apart, as by the ids that were retrieved.
    """
    for trial in case.each_trial(complete=True):
        causes = {fault.cause for name, fault in (trial.faults or {}).items() if name in (one, other)}
        if trial.as_judged(one) != trial.as_judged(other) or causes - {SYSTEM_FAILED}:
            return False
        both = (output for name, output in trial.outputs.items() if name in (one, other) and reads_more)
        if len({digest(output.retrieved, output.columns, output.turns) for output in both}) > 1:
            return False
    return True
