"""What comparing different cases needs: no verdicts, no cascade, and tasks that both sides have."""

from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from shinpan.analysis.estimates.unpaired import UnpairedSample
from shinpan.analysis.gate.candidates import Candidate
from shinpan.analysis.gate.findings import FIRST, GateFinding
from shinpan.errors import InputError
from shinpan.judgments import Judgments
from shinpan.messages import listed, message
from shinpan.stats.significance import wilson
from shinpan.suite.rules import Rules
from shinpan.text import Text

MOST_LONE = 0.05  # the share of a side's cases whose tasks the other side may lack
NO_CASCADE = (
    "cannot go with a `cascade`: the systems' cases would reach its judges in different shares, and judges "
    "differ in how they score. Remove one."
)


@dataclass(frozen=True)
class LoneTasks:
    """The tasks that only one side of a comparison has. Their cases are left out of it."""

    system: str
    other: str
    tasks: pl.Series  # of each such case
    out_of: int

    @property
    def values(self) -> dict[str, object]:
        commonest = (
            self.tasks.to_frame("task").group_by("task").len().sort(-pl.col("len").cast(int), "task")["task"]
        )
        names = listed(task or "-" for task in commonest)
        counts = {"cases": len(self.tasks), "share": len(self.tasks) / self.out_of}
        return {"system": self.system, "other": self.other, "tasks": names, **counts}


def check_unpaired(table: Judgments, rules: Rules) -> None:
    if not rules.paired and (table["kind"] != "score").any():
        raise InputError(
            "A verdict or a rank is about outputs for one case, so it cannot be unpaired. Leave that out."
        )
    if not rules.paired and rules.cascade:
        raise InputError(f"`paired: false` {NO_CASCADE}")


def lone_task_findings(candidate: Candidate) -> Iterator[GateFinding]:
    for lone in _lone_tasks(candidate):
        if len(lone.tasks) > (most := _most_lone(candidate)) * lone.out_of:
            yield GateFinding(
                "inconclusive",
                "lone_tasks",
                lone.values | {"most": 100 * most},
                more_data_helps=False,
                prominence=2 * FIRST,
            )


def thin_task_findings(candidate: Candidate) -> Iterator[GateFinding]:
    """`min_cases` guards against rare drops, which could as well hide in a task that has grown rare."""
    least = candidate.gate.min_cases
    for found in candidate.compared:
        sample = found.sample
        if (
            isinstance(sample, UnpairedSample)
            and 0 < sample.reweighted_units < least <= sample.sides[1].units
        ):
            values = found.values | {"worth": sample.reweighted_units, "least": least}
            yield GateFinding("inconclusive", "thin_tasks", values, prominence=FIRST)
            return


def lone_task_warnings(candidate: Candidate) -> Iterator[Text]:
    return (
        message("explanation.warning.lone_tasks", **lone.values)
        for lone in _lone_tasks(candidate)
        if len(lone.tasks)
    )


def tasks_are_surely_shared(candidate: Candidate) -> bool:
    """For early stopping: a task that only one side has may not have come up yet."""
    return all(
        wilson(len(lone.tasks) / lone.out_of, lone.out_of)[1] <= _most_lone(candidate)
        for lone in _lone_tasks(candidate)
    )


def _most_lone(candidate: Candidate) -> float:
    """Like cases that nobody judged, they may be at most half of the margin."""
    return min([MOST_LONE, *(each.sample.quantity.most_unjudged for each in candidate.compared)])


def _lone_tasks(candidate: Candidate) -> list[LoneTasks]:
    """For each side, on the criterion where they are most. None where there are no tasks."""
    samples = [each.sample for each in candidate.compared if isinstance(each.sample, UnpairedSample)]
    samples = [sample for sample in samples if sample.n and sample.baseline.n]
    if not samples or not candidate.inputs.tasks["task"].count():
        return []
    names = candidate.inputs.rules.baseline or "", candidate.name
    return [
        max(
            (
                LoneTasks(names[side], names[1 - side], each.lone_tasks(side), len(each.sides[side].cases))
                for each in samples
            ),
            key=lambda lone: len(lone.tasks) / lone.out_of,
        )
        for side in (0, 1)
    ]
