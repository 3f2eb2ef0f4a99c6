"""Tasks in which a candidate is surely past the margin, which the mean over all cases can hide."""

import math
from dataclasses import dataclass, replace

from shinpan.analysis.comparisons import Contest, gains_of
from shinpan.analysis.evidence import Evidence
from shinpan.analysis.readings import Reading
from shinpan.stats.inference import Inference


@dataclass(frozen=True)
class TaskLoss:
    contest: Contest
    estimate: float


def task_losses(evidence: Evidence, *, worst_case: bool = False) -> list[TaskLoss]:
    """The largest first. The level is shared among all the rows that are looked at (Bonferroni)."""
    overall = {(each.reading.system, each.reading.measure): each.reading for each in evidence.gated}
    rows = [
        (contest, whole)
        for contest in evidence.task_contests
        if (whole := overall.get((contest.reading.system, contest.reading.measure)))
        and len(contest.reading.cases) < len(whole.cases)
    ]
    losses = []
    for contest, whole in rows:
        reading = contest.reading.worst_case if worst_case else contest.reading
        if reading is None:
            continue
        controlled = reading.controlled if evidence.rules.gate.length_controlled else None
        for inference in filter(None, (_corrected(reading, whole), controlled)):
            best = gains_of(inference, reading.measure, evidence.look.alpha / len(rows))[1]
            if best < -(contest.comparison.margin or 0):
                losses.append(TaskLoss(contest, inference.estimate))
                break
    return sorted(losses, key=_size, reverse=True)


def _corrected(task: Reading, whole: Reading) -> Inference | None:
    """A task with too few labels of its own is rid of the bias that the labels show over all cases."""
    if task.corrected or not (task.plain and whole.corrected and whole.plain):
        return task.best
    people = whole.corrected.inference
    return replace(
        task.plain,
        estimate=task.plain.estimate + people.estimate - whole.plain.estimate,
        error=math.hypot(task.plain.error, people.error),
        resamples=None,
    )


def _size(loss: TaskLoss) -> float:
    measure = loss.contest.reading.measure
    return abs(loss.estimate - measure.even) / measure.span
