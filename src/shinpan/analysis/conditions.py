"""What the evidence must be like before a pass means anything."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from shinpan.analysis.gate_input import GateInput
from shinpan.analysis.guards import guard_tests
from shinpan.analysis.margins import Compared, position_decides, whole_sample
from shinpan.analysis.measures import Limit, Ratio, about_measure
from shinpan.analysis.position import positions
from shinpan.analysis.quantities import NO_CLAIM
from shinpan.analysis.rules import CaseRule, rule_test
from shinpan.analysis.samples import Sample, UnpairedSample
from shinpan.analysis.tests import BLANK, FIRST, GateFinding, Test, about, number
from shinpan.analysis.values import PanelMissing
from shinpan.judgments import CHECK, CodedJudgments
from shinpan.messages import listed, message
from shinpan.result import Position, SystemFailures
from shinpan.stats.inference import rates_differ, sign_test, wilson
from shinpan.suite.schema import Gate
from shinpan.text import Text

# Each system that the gate decides on, with all of its tests.


@dataclass(frozen=True)
class Candidate:
    name: str
    inputs: GateInput
    compared: Sequence[Compared]
    floors: Sequence[Test]
    case_rules: Sequence[CaseRule]
    ratios: Sequence[Ratio]
    limits: Sequence[Limit]
    guards: Sequence[Test]

    @property
    def gate(self) -> Gate:
        return self.inputs.rules.gate

    @cached_property
    def tests(self) -> list[Test]:
        """All but the guards."""
        evidence, is_limited = self.inputs.rule_evidence, self.inputs.facts.left_out > 0
        rules = (
            rule_test(rule, evidence, len(self.case_rules), is_limited=is_limited) for rule in self.case_rules
        )
        estimates = (*(each.test for each in self.compared), *(each.test for each in self.measures))
        return [*rules, *estimates, *self.floors]

    @property
    def measures(self) -> list[Ratio | Limit]:
        return [*self.ratios, *self.limits]

    @property
    def gated_means(self) -> list[Ratio | Limit]:
        """The measures whose mean is tested, which may rest on a few very slow or costly outputs."""
        return [*self.ratios, *(each for each in self.limits if each.quantile is None)]

    @property
    def is_unchanged(self) -> bool:
        return self.name in self.inputs.facts.identical

    @property
    def samples(self) -> list[Sample]:
        """Those of its comparisons and floors."""
        return [test.sample for test in self.tests if test.sample]


def candidates_of(inputs: GateInput) -> list[Candidate]:
    compared: dict[str, list[Compared]] = {}
    for each in inputs.gated:
        compared.setdefault(each.sample.system, []).append(each)
    rules = [rule for rule in inputs.case_rules if rule.gated]
    names = (
        *compared,
        *(test.system for test in inputs.floors),
        *(rule.system for rule in rules),
        *(each.sample.system for each in inputs.gated_ratios),
        *(each.sample.system for each in inputs.limits),
    )
    guards = guard_tests(inputs) if names else []
    return [
        Candidate(
            name,
            inputs,
            compared.get(name, []),
            [test for test in inputs.floors if test.system == name],
            [rule for rule in rules if rule.system == name],
            [each for each in inputs.gated_ratios if each.sample.system == name],
            [each for each in inputs.limits if each.sample.system == name],
            [test for test in guards if test.system == name],
        )
        for name in dict.fromkeys(names)
    ]


_MODE_GAP = 0.05  # between two systems' shares of weighted scores
_MODE_P = 0.01
_MANY_EMPTY = 0.2


def enough_cases(candidate: Candidate) -> Iterator[GateFinding]:
    least = candidate.gate.min_cases
    sized = [(test.units, test) for test in candidate.tests if test.units is not None]
    units, test = min(sized, key=lambda each: (each[0], each[1].sample is None), default=(least, None))
    if test is None or units >= least:
        return
    side = min(test.sample.sides, key=lambda each: each.units) if test.sample else None
    system = side.system if side else candidate.name
    values: dict[str, object] = {"system": system, "units": units, "least": least}
    overrides = ["too_few_groups"] if side and side.n != units else []
    if worse := _cases_that_got_worse(candidate):
        values |= {"worse": len(worse), "ids": listed(worse), "baseline": candidate.inputs.rules.baseline}
        overrides.insert(0, "too_few_cases.worse")
    yield GateFinding("inconclusive", "too_few_cases", values, overrides, prominence=FIRST)


def _cases_that_got_worse(candidate: Candidate) -> list[str]:
    """The worst first. A fall of under half a step is the judge's noise."""
    losses: dict[int, float] = {}
    for sample in (each.sample for each in candidate.compared if candidate.inputs.rules.paired):
        quantity = sample.quantity
        for case, value in sample.cases.drop_nulls("value").select("case", "value").rows():
            if (loss := quantity.sign * (quantity.even - value)) >= quantity.step / 2:
                losses[case] = max(losses.get(case, 0), loss / quantity.span)
    return [candidate.inputs.ids[case] for case in sorted(losses, key=lambda case: (-losses[case], case))]


def judged_alike(candidate: Candidate) -> Iterator[GateFinding]:
    """Both outputs of a verdict are in one call, so only scores can be judged in different ways."""
    inputs = candidate.inputs
    for found in (each for each in candidate.compared if each.comparison.kind == "score"):
        comparison = found.comparison
        old, new = (
            inputs.signatures.get((system, comparison.criterion), {})
            for system in (comparison.baseline, comparison.candidate)
        )
        if any(old[judge] != new[judge] for judge in old.keys() & new.keys()) or _judges_differ(
            found, inputs
        ):
            yield GateFinding("invalid", "different_signatures", found.values)
    if candidate.compared and candidate.gate.edition > 1 and not candidate.is_unchanged:
        yield from _mixed_modes(candidate)


def _judges_differ(found: Compared, inputs: GateInput) -> bool:
    """A paired difference takes only the judges that scored both. Different cases have no such remedy."""
    if inputs.rules.paired:
        return False
    rows = inputs.table.filter(criterion=found.comparison.criterion).drop_nulls("score")
    old, new = (set(rows.filter(system=side.system)["judge"]) for side in found.sample.sides)
    return bool(old and new) and old != new


def _mixed_modes(candidate: Candidate) -> Iterator[GateFinding]:
    """Scores weighted by probabilities lie nearer the middle than plain ones, which shifts a mean."""
    table, raw = candidate.inputs.table, [each for each in candidate.compared if not each.sample.corrected]
    if not {"weighted", "integer"} <= set(table["mode"].unique()):
        return
    scored = table.lazy().filter(
        pl.col("score").is_not_null(),
        pl.col("mode").is_in(["weighted", "integer"]),
        pl.col("system").is_in([candidate.name, candidate.inputs.rules.baseline]),
        pl.col("criterion").is_in([each.comparison.criterion for each in raw]),
    )
    by_case = scored.group_by("judge", "system", "case").agg(weighted=(pl.col("mode") == "weighted").mean())
    shares = by_case.group_by("judge", "system").agg(pl.col("weighted").mean().round(9), cases=pl.len())
    for rows in shares.sort("judge", "weighted", "system").collect().partition_by("judge"):
        (_, least, low, of_least), (_, most, high, of_most) = rows.row(0), rows.row(-1)
        counts = (round(low * of_least), of_least), (round(high * of_most), of_most)
        if high - low == 1 or (high - low >= _MODE_GAP and rates_differ(*counts) < _MODE_P):
            values = {"high": high, "most": most, "low": low, "least": least}
            yield GateFinding("inconclusive", "mixed_modes", values, more_data_helps=False, prominence=FIRST)
            return


def something_to_lose(candidate: Candidate) -> Iterator[GateFinding]:
    """Outputs tie, however they differ, where all fail a check or have the lowest score."""
    inputs, is_guarded = candidate.inputs, candidate.gate.edition > 1
    for found in candidate.compared:
        sample, quantity = found.sample, found.sample.quantity
        if quantity.kind == "verdict":
            failed = int((sample.cases["tie_reason"] == "checks").sum())
            rest = found.without_failed_checks if is_guarded and not found.identical else None
            is_diluted = rest is not None and found.test.passes and rest.low <= -found.test.margin
            if is_diluted or len(sample.cases) - failed < min(failed, candidate.gate.min_cases):
                yield _unmet_check(found, failed, inputs.table)
            continue
        both = (side.cases[name] for side in sample.sides for name in ("baseline_value", "candidate_value"))
        # Scores that are weighted by probabilities never quite reach the end of the scale.
        near = 0 if quantity.method == CHECK else quantity.span / 40
        if all(((side - quantity.worst_and_best[0]).abs() <= near).all() for side in both):
            if quantity.method == CHECK:
                yield _unmet_check(found, sample.n, inputs.table)
            elif is_guarded and sample.n and not (found.identical or sample.corrected):
                yield GateFinding(
                    "inconclusive", "at_the_bottom", found.values, more_data_helps=False, prominence=2 * FIRST
                )


def few_are_empty(candidate: Candidate) -> Iterator[GateFinding]:
    """The guard needs a baseline and enough cases, and an empty output breaks no rule that only forbids."""
    inputs = candidate.inputs
    rows = inputs.incidents.filter(method="empty_outputs").group_by("system").agg(pl.col("score").mean())
    shares: dict[str | None, float] = dict(rows.rows())
    share = shares.get(candidate.name, 0)
    rise = share - (0 if candidate.name == inputs.rules.baseline else shares.get(inputs.rules.baseline, 0))
    if candidate.gate.guards.empty_outputs and (share == 1 or round(rise, 9) >= _MANY_EMPTY):
        values, overrides = {"system": candidate.name, "share": share}, ["all_empty"] if share == 1 else []
        yield GateFinding(
            "inconclusive", "many_empty", values, overrides, more_data_helps=False, prominence=3 * FIRST
        )


def _unmet_check(found: Compared, cases: int, table: CodedJudgments) -> GateFinding:
    kind, name = found.sample.quantity.key
    rows = table.filter(
        pl.coalesce("system", "system_b") == found.sample.system, kind=kind, criterion=name, mode="check"
    )
    commonest = next(iter(rows["reason"].drop_nulls().mode().sort()), None)
    check = message("gate.phrase.checks") if kind == "verdict" else message("gate.phrase.check", name=name)
    example = message("gate.phrase.example", failure=commonest) if commonest else BLANK
    values = found.values | {"cases": cases, "check": check, "example": example}
    return GateFinding("inconclusive", "unmet_check", values, more_data_helps=False, prominence=2 * FIRST)


def position_cancels(candidate: Candidate) -> Iterator[GateFinding]:
    inputs, floored = candidate.inputs, [test.sample for test in candidate.floors]
    for found in candidate.compared:
        if position_decides(found.sample, inputs.rules, found.few_changed):
            yield from inconsistencies(found, inputs)
    for found in (
        each for each in inputs.compared if each.orders.one_order and each.sample.system == candidate.name
    ):
        is_floored = any(found.sample is sample for sample in floored)
        if is_floored or (found.comparison.gated and not found.few_changed):
            yield GateFinding(
                "inconclusive", "one_order", found.values, more_data_helps=False, prominence=2 * FIRST
            )


def inconsistencies(found: Compared, inputs: GateInput) -> Iterator[GateFinding]:
    for position, least in consistency_limits(found, inputs):
        if (position.consistency or 0) < least:
            of_task = BLANK if position.task is None else message("gate.phrase.of_task", task=position.task)
            values = found.values | {"consistency": position.consistency, "least": least, "of_task": of_task}
            yield GateFinding("inconclusive", "inconsistent", values, more_data_helps=False, prominence=FIRST)


def consistency_limits(found: Compared, inputs: GateInput) -> Iterator[tuple[Position, float]]:
    """Yield each figure with its limit. Tasks with a limit of their own are held to it, the rest together."""
    if found.comparison.position is None:
        return
    gate = inputs.rules.gate
    own = {task: least for task, each in gate.tasks.items() if (least := each.min_consistency) is not None}
    counts = inputs.baseline_position_counts.filter(
        system_b=found.sample.system, criterion=found.comparison.criterion
    )
    counts = counts.with_columns(pl.when(pl.col("task").is_in(list(own))).then("task"))
    for position in positions(counts, ["task"]).values():
        least = gate.min_consistency if position.task is None else own[position.task]
        if position.consistency is not None:
            yield position, least


def length_is_controlled(candidate: Candidate) -> Iterator[GateFinding]:
    """With `length_controlled`, both the plain figure and the one at equal length must pass."""
    for found in candidate.compared:
        if found.inference is None and found.sample.plain:
            values = found.values
            yield GateFinding(
                "inconclusive", "no_length_control", values, more_data_helps=False, prominence=FIRST / 2
            )
        elif found.withheld:
            equal = found.comparison.length_controlled
            value = number(equal.estimate if equal else None, found.sample.quantity, signed=True)
            yield GateFinding(
                "inconclusive",
                "only_at_equal_length",
                {**found.test.values(), "value": value},
                more_data_helps=sum(found.gains) / 2 > -(found.comparison.margin or 0),
                prominence=found.test.prominence,
            )


def labels_are_given(candidate: Candidate) -> Iterator[GateFinding]:
    """An export of a run with labels would otherwise pass on the word of a judge that people overruled."""
    inputs, is_judged = (
        candidate.inputs,
        any(each.is_judged and each.decides for each in candidate.inputs.quantities),
    )
    if (
        inputs.facts.labelled
        and inputs.all_labels is None
        and is_judged
        and candidate.gate.guards.labels
        and not inputs.is_interim
    ):
        yield GateFinding("inconclusive", "labels_absent", more_data_helps=False, prominence=FIRST)


def improvement(candidate: Candidate) -> Iterator[GateFinding]:
    if candidate.gate.require != "improvement":
        return
    compared = (each for each in candidate.inputs.compared if each.sample.system == candidate.name)
    own = [each for each in compared if each.sample.quantity.is_main]
    if not own or any(each.is_surely_better for each in own):
        return
    if better := [each for each in own if each.comparison.outcome == "better"]:
        yield unproven_gain(better[0])
    else:
        differs = any((each.sample.values != each.sample.quantity.even).any() for each in own)
        overrides = [] if differs else ["all_tied"]
        yield GateFinding("inconclusive", "no_improvement", own[0].values, overrides, more_data_helps=differs)


def unproven_gain(found: Compared) -> GateFinding:
    return GateFinding("inconclusive", "missing_could_explain_gain", found.values)


# The gate's conditions on what is missing: judgments, measures, and outputs that systems failed to make.
#
# A judge tends to fail on exactly the outputs that went wrong. Smaller gaps enter each test's worst case.

MOST_MISSING = 0.2
UNEVEN_MISSING_P = 0.01


@dataclass(frozen=True)
class MissingCases:
    """The cases of one sample that lack a judgment: from `judge`, or else from every judge."""

    sample: Sample
    judge: str | None
    of_candidate: frozenset[int]
    of_baseline: frozenset[int]


def missing_cases(candidate: Candidate) -> Iterator[MissingCases]:
    inputs = candidate.inputs
    for sample in (each.sample for each in candidate.compared):
        if sample.quantity.method != NO_CLAIM:  # it lacks just what its own criterion lacks
            yield from _of_comparison(sample, inputs)
    for sample in (test.sample for test in candidate.floors if test.sample):
        panel = inputs.panel_missing_scores if sample.quantity.kind == "score" else inputs.panel_missing_pairs
        yield from _by_judge(sample, panel, compared=False)
    for rule in candidate.case_rules:
        if not (rule.is_broken or rule.must_pass):  # nothing that is missing could mend a broken rule
            sample = whole_sample(
                rule.system, rule.quantity, inputs.score_samples, inputs.scores, inputs.rules, inputs.dropped
            )
            yield from _by_judge(sample, inputs.panel_missing_scores, compared=False)


def _of_comparison(sample: Sample, inputs: GateInput) -> Iterator[MissingCases]:
    if inputs.rules.paired:
        yield from _by_judge(sample, inputs.panel_missing_pairs, compared=True)
        return
    old, new = (_by_judge(side, inputs.panel_missing_scores, compared=False) for side in sample.sides)
    yield from (MissingCases(each.sample, each.judge, frozenset(), each.of_candidate) for each in old)
    yield from new


def little_is_missing(candidate: Candidate) -> Iterator[GateFinding]:
    said = set()
    for missing in missing_cases(candidate):
        quantity, asked = missing.sample.quantity, len(missing.sample.cases)
        sides = [
            (candidate.name, missing.of_candidate),
            (candidate.inputs.rules.baseline or "", missing.of_baseline),
        ]
        for system, cases in sides:
            if asked and len(cases) / asked >= MOST_MISSING and (system, quantity) not in said:
                said.add((system, quantity))
                counts = {"missing": len(cases), "asked": asked, "share": len(cases) / asked}
                values = about(system, quantity) | counts | {"from_judge": _from(missing.judge)}
                yield GateFinding("invalid", "much_missing", values)
    measured = [each for ratio in candidate.ratios for each in (ratio.pair.new, ratio.pair.old)]
    measured += [limit.sample for limit in candidate.limits]
    for sample in {(each.measure, each.system): each for each in measured}.values():
        if sample.missing >= MOST_MISSING * len(sample.outputs):
            yield GateFinding("invalid", "measure_missing", about_measure(sample))


def gaps_are_even(candidate: Candidate) -> Iterator[GateFinding]:
    is_paired, (old_cases, new_cases) = candidate.inputs.rules.paired, case_counts(candidate)
    for judge, old, new in one_sided_counts(candidate):
        p = (
            sign_test(old, new)
            if is_paired
            else rates_differ((old, old_cases), (new, new_cases))
            if old + new
            else 1
        )
        if p < UNEVEN_MISSING_P:
            counts = {
                "only_baseline": old,
                "only_candidate": new,
                "old_cases": old_cases,
                "new_cases": new_cases,
            }
            values = candidate.compared[0].values | counts | {"from_judge": _from(judge)}
            yield GateFinding(
                "invalid", "uneven_missing", values, [] if is_paired else ["uneven_missing_unpaired"]
            )
            return


def case_counts(candidate: Candidate) -> tuple[int, int]:
    """What `one_sided_counts` are out of: the baseline's cases, and the candidate's."""
    inputs = candidate.inputs
    if inputs.rules.paired:
        return len(inputs.ids), len(inputs.ids)
    return len(inputs.tasks.filter(system=inputs.rules.baseline)), len(
        inputs.tasks.filter(system=candidate.name)
    )


def one_sided_counts(candidate: Candidate) -> Iterator[tuple[str | None, int, int]]:
    """By judge, the cases that lack some score only for the baseline, and only for the candidate."""
    scored = [each.sample for each in candidate.compared if each.sample.quantity.kind == "score"]
    by_judge: dict[str | None, tuple[set[int], set[int]]] = {}
    for sample in scored:
        for missing in _of_comparison(sample, candidate.inputs):
            old, new = by_judge.setdefault(missing.judge, (set(), set()))
            old |= missing.of_baseline
            new |= missing.of_candidate
    return ((judge, len(old - new), len(new - old)) for judge, (old, new) in by_judge.items())


def about_failures(failures: SystemFailures) -> dict[str, object]:
    counts = {"cases": failures.cases, "failed": failures.failed, "outputs": failures.outputs}
    share, error = failures.failed / failures.outputs, failures.errors[0].error.strip().rstrip(".。")
    return {"system": failures.system, "share": share, "error": error, **counts}


def failing_baseline(inputs: GateInput) -> GateFinding | None:
    """What is left of the cases may be the easy ones."""
    failures = inputs.baseline_failures
    if failures is None or failures.failed < MOST_MISSING * failures.outputs:
        return None
    is_compared = len(inputs.systems) > 1 and inputs.rules.gate.require != "nothing"
    is_compared &= any(each.is_compared for each in inputs.quantities) or bool(inputs.gated_ratios)
    matters = is_compared or failures.system in inputs.facts.broken
    return GateFinding("invalid", "baseline_failed", about_failures(failures)) if matters else None


def stopped_by_failures(inputs: GateInput) -> dict[str, tuple[GateFinding, ...]]:
    """A system that failed on all of its first cases fails. The others were not judged."""
    return {
        name: (GateFinding("fail", "broken", about_failures(inputs.failures[name]), lies_in_cases=False),)
        for name in inputs.facts.broken
        if name != inputs.rules.baseline and name in inputs.failures
    }


def failures_are_its_own(candidate: Candidate) -> Iterator[GateFinding]:
    """A loss that comes only from failures, which the baseline has as often, decides nothing."""
    for found in candidate.compared:
        if found.owed_to_failures and not found.test.passes:
            values = found.values | about_failures(candidate.inputs.failures[candidate.name])
            yield GateFinding("inconclusive", "both_fail", values, more_data_helps=False, prominence=FIRST)
            return


def _from(judge: str | None) -> Text:
    return message("gate.phrase.from_judge", judge=judge) if judge else BLANK


def _by_judge(sample: Sample, panel: PanelMissing, *, compared: bool) -> Iterator[MissingCases]:
    """Each judge's share is of all the cases, so that a cascade's few hard ones do not count as many."""
    quantity, tables = sample.quantity, dict[str | None, pl.DataFrame]({None: sample.cases})
    if len(panel):
        own = panel.filter(kind=quantity.kind, criterion=quantity.criterion, candidate=sample.system)
        by_judge = own.drop_nulls("judge").partition_by("judge", as_dict=True)
        tables |= {judge: by_judge[judge,] for (judge,) in sorted(by_judge)}
    two_sides = compared and quantity.kind == "score"
    for judge, cases in tables.items():
        new, old = (
            frozenset(cases["case"].filter(cases[side].is_null()))
            for side in ("candidate_value", "baseline_value")
        )
        yield MissingCases(sample, judge, new, old if two_sides else frozenset())


# What comparing different cases needs: no verdicts, no cascade, and tasks that both sides have.

MOST_LONE = 0.05  # the share of a side's cases whose tasks the other side may lack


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
