"""What the evidence must be like before a test's pass means anything. Each condition yields its findings."""

from collections.abc import Iterator

import polars as pl

from shinpan.analysis.estimates.position import positions
from shinpan.analysis.frames.coding import CodedJudgments
from shinpan.analysis.gate.candidates import Candidate
from shinpan.analysis.gate.comparisons import Compared, position_decides
from shinpan.analysis.gate.findings import BLANK, FIRST, GateFinding, number
from shinpan.analysis.gate.gate_input import GateInput
from shinpan.judgments import CHECK
from shinpan.messages import listed, message
from shinpan.result import Position
from shinpan.stats.significance import rates_differ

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
