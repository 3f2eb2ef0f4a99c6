"""Tasks in which a candidate is surely past the margin, which the mean over all cases can hide."""

import math
from dataclasses import dataclass, replace

from shinpan.analysis.estimates.samples import Sample
from shinpan.analysis.gate.findings import GateFinding, about_test, number
from shinpan.analysis.gate.gate_input import GateInput
from shinpan.analysis.gate.margin import PairedTest
from shinpan.stats.inference import Inference


@dataclass(frozen=True)
class TaskLoss:
    test: PairedTest
    estimate: float
    worst_case: bool  # the loss shows only had the missing judgments gone as badly as they could

    @property
    def finding(self) -> GateFinding:
        values = about_test(self.test, value=number(self.estimate, self.test.sample.quantity, signed=True))
        if self.worst_case:
            return GateFinding("inconclusive", "missing_could_hide_task_loss", values, more_data_helps=False)
        overrides = ["task_loss_with_no_margin"] if self.test.comparison.margin is None else []
        return GateFinding("fail", "task_loss", values, overrides)


def task_losses(inputs: GateInput, *, worst_case: bool = False) -> list[TaskLoss]:
    """The largest first. The level is shared among all the rows that are looked at (Bonferroni)."""
    overall = {(each.sample.system, each.sample.quantity): each.sample for each in inputs.gated}
    rows = [
        (test, all_cases)
        for test in inputs.task_tests
        if (all_cases := overall.get((test.sample.system, test.sample.quantity)))
        and len(test.sample.cases) < len(all_cases.cases)
    ]
    losses = []
    for test, all_cases in rows:
        sample = test.sample.worst_case if worst_case else test.sample
        if sample is None or test.owed_to_failures:
            continue
        controlled = sample.controlled if inputs.rules.gate.length_controlled else None
        for inference in filter(None, (_corrected(sample, all_cases), controlled)):
            best = sample.quantity.gains(inference.interval(inputs.look.alpha / len(rows)))[1]
            if best < -(test.comparison.margin or 0):
                losses.append(TaskLoss(test, inference.estimate, worst_case))
                break
    return sorted(losses, key=_size, reverse=True)


def _corrected(task: Sample, all_cases: Sample) -> Inference | None:
    """A task with too few labels of its own is rid of the bias that the labels show over all cases."""
    if task.corrected or not (task.plain and all_cases.corrected and all_cases.plain):
        return task.best
    people = all_cases.corrected.inference
    return replace(
        task.plain,
        estimate=task.plain.estimate + people.estimate - all_cases.plain.estimate,
        error=math.hypot(task.plain.error, people.error),
        resamples=None,
    )


def _size(loss: TaskLoss) -> float:
    quantity = loss.test.sample.quantity
    return abs(loss.estimate - quantity.even) / quantity.span
