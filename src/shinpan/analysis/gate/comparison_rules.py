"""The gate's rules on each candidate's comparisons with the baseline."""

from collections.abc import Iterator

import polars as pl

from shinpan.analysis.estimates.position import positions
from shinpan.analysis.frames.coding import CodedJudgments
from shinpan.analysis.frames.no_claims import NO_CLAIM
from shinpan.analysis.gate.candidates import Candidate
from shinpan.analysis.gate.findings import BLANK, FIRST, GateFinding, about_test, measured, number
from shinpan.analysis.gate.gate_input import GateInput
from shinpan.analysis.gate.margin import PairedTest, position_decides
from shinpan.analysis.gate.missing_rules import is_surely_better, unproven_gain
from shinpan.analysis.gate.task_losses import task_losses
from shinpan.judgments import CHECK
from shinpan.messages import message
from shinpan.result import Decision, Position


def outcomes(candidate: Candidate) -> Iterator[GateFinding]:
    for test in candidate.tests:
        if test.inference is None and test.sample.plain:
            yield GateFinding("inconclusive", "no_length_control", about_test(test), more_data_helps=False)
        elif test.inference is None:
            yield GateFinding("inconclusive", "no_estimate", about_test(test))
        elif candidate.is_unchanged:
            yield GateFinding("pass", "identical", about_test(test), is_in_table=True)
        elif test.passes or not test.owed_to_failures:
            yield _only_at_equal_length(test) if test.withheld else outcome_finding(test)


def outcome_finding(test: PairedTest) -> GateFinding:
    outcome, has_margin = test.comparison.outcome, test.comparison.margin is not None
    decision: Decision = "fail" if test.fails else "pass" if test.passes else "inconclusive"
    keys = {
        "worse": "worse" if test.fails else "slightly_worse",
        "within_margin": "within_margin" if has_margin else "no_proven_loss",
    }
    special = {
        "few_changed": test.few_changed and outcome != "better",
        "more_no_claims": test.fails and test.sample.quantity.method == NO_CLAIM,
        "worse_with_no_margin": test.fails and not has_margin,
        "past_limit": test.fails and has_margin and test.gains[1] < -(test.comparison.margin or 0),
        # The interval leaves out zero, but the p-value does not hold beside those of other comparisons.
        f"{keys.get(outcome, outcome)}_among_many": test.gains[1] < 0 and not test.owed_to_failures,
    }
    overrides = [key for key, applies in special.items() if applies]
    values = about_test(test, measured=measured(test), changed=test.sample.changed)
    return GateFinding(
        decision,
        keys.get(outcome, outcome),
        values,
        overrides,
        is_in_table=not test.controlled,
        prominence=_prominence(test),
    )


def _only_at_equal_length(test: PairedTest) -> GateFinding:
    equal = test.comparison.length_controlled
    value = number(equal.estimate if equal else None, test.sample.quantity, signed=True)
    return GateFinding(
        "inconclusive",
        "only_at_equal_length",
        about_test(test, measured=measured(test), value=value),
        more_data_helps=sum(test.gains) / 2 > -(test.comparison.margin or 0),
        prominence=_prominence(test),
    )


def _prominence(test: PairedTest) -> float:
    """A loss goes before a gain, and a large change before a small one."""
    size = abs(sum(test.gains) / 2) / test.sample.quantity.span
    return size + {"worse": 2, "better": 1}.get(test.comparison.outcome, 0)


def each_task(candidate: Candidate) -> Iterator[GateFinding]:
    if candidate.gate.each_task:
        losses = [*task_losses(candidate.inputs), *task_losses(candidate.inputs, worst_case=True)]
        yield from (loss.finding for loss in losses if loss.test.sample.system == candidate.name)


def different_signatures(candidate: Candidate) -> Iterator[GateFinding]:
    """Both outputs of a verdict are in one call, so only scores can differ in this way."""
    for test in candidate.tests:
        comparison = test.comparison
        old, new = (
            candidate.inputs.signatures.get((system, comparison.criterion), {})
            for system in (comparison.baseline, comparison.candidate)
        )
        differ = any(old[judge] != new[judge] for judge in old.keys() & new.keys())
        if comparison.kind == "score" and (differ or _judges_differ(test, candidate.inputs)):
            yield GateFinding("invalid", "different_signatures", about_test(test))


def _judges_differ(test: PairedTest, inputs: GateInput) -> bool:
    """A paired difference takes only the judges that scored both. Different cases have no such remedy."""
    if inputs.rules.paired:
        return False
    rows = inputs.table.filter(criterion=test.comparison.criterion).drop_nulls("score")
    old, new = (set(rows.filter(system=side.system)["judge"]) for side in test.sample.sides)
    return bool(old and new) and old != new


def unmet_checks(candidate: Candidate) -> Iterator[GateFinding]:
    """Outputs that all fail a check tie, however they differ."""
    for test in candidate.tests:
        cases, quantity = test.sample.cases, test.sample.quantity
        if quantity.kind == "verdict":
            failed = int((cases["tie_reason"] == "checks").sum())
            unmet = len(cases) - failed < min(failed, candidate.gate.min_cases)
        else:
            failed, worst = test.sample.n, quantity.worst_and_best[0]
            both = (
                side.cases[name]
                for side in test.sample.sides
                for name in ("baseline_value", "candidate_value")
            )
            unmet = quantity.method == CHECK and all((side == worst).all() for side in both)
        if unmet:
            yield _unmet_check(test, failed, candidate.inputs.table)


def _unmet_check(test: PairedTest, cases: int, table: CodedJudgments) -> GateFinding:
    kind, name = test.sample.quantity.key
    rows = table.filter(
        pl.coalesce("system", "system_b") == test.sample.system, kind=kind, criterion=name, mode="check"
    )
    commonest = next(iter(rows["reason"].drop_nulls().mode().sort()), None)
    check = message("gate.phrase.checks") if kind == "verdict" else message("gate.phrase.check", name=name)
    example = message("gate.phrase.example", failure=commonest) if commonest else BLANK
    values = about_test(test, cases=cases, check=check, example=example)
    return GateFinding("inconclusive", "unmet_check", values, more_data_helps=False, prominence=2 * FIRST)


def position_consistency(candidate: Candidate) -> Iterator[GateFinding]:
    for test in candidate.tests:
        if position_decides(test.sample, candidate.inputs.rules, test.few_changed):
            yield from inconsistencies(test, candidate.inputs)


def inconsistencies(test: PairedTest, inputs: GateInput) -> Iterator[GateFinding]:
    for position, least in consistency_limits(test, inputs):
        if (position.consistency or 0) < least:
            of_task = BLANK if position.task is None else message("gate.phrase.of_task", task=position.task)
            values = about_test(test, consistency=position.consistency, least=least, of_task=of_task)
            yield GateFinding("inconclusive", "inconsistent", values, more_data_helps=False, prominence=FIRST)


def consistency_limits(test: PairedTest, inputs: GateInput) -> Iterator[tuple[Position, float]]:
    """Each figure with its limit. Tasks with a limit of their own are held to it, and the rest together."""
    if test.comparison.position is None:
        return
    gate = inputs.rules.gate
    own = {task: least for task, each in gate.tasks.items() if (least := each.min_consistency) is not None}
    counts = inputs.baseline_position_counts.filter(
        system_b=test.sample.system, criterion=test.comparison.criterion
    )
    counts = counts.with_columns(pl.when(pl.col("task").is_in(list(own))).then("task"))
    for position in positions(counts, ["task"]).values():
        least = gate.min_consistency if position.task is None else own[position.task]
        if position.consistency is not None:
            yield position, least


def improvement(candidate: Candidate) -> Iterator[GateFinding]:
    if candidate.gate.require != "improvement":
        return
    tests = (test for test in candidate.inputs.tests if test.sample.system == candidate.name)
    own = [test for test in tests if test.sample.quantity.is_main]
    if not own or any(is_surely_better(test, candidate.inputs) for test in own):
        return
    if better := [test for test in own if test.comparison.outcome == "better"]:
        yield unproven_gain(better[0])
    else:
        differs = any((each.sample.values != each.sample.quantity.even).any() for each in own)
        values, overrides = about_test(own[0]), [] if differs else ["all_tied"]
        yield GateFinding("inconclusive", "no_improvement", values, overrides, more_data_helps=differs)
