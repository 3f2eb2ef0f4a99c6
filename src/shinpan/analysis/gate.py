"""The gate: each system's tests, the conditions that its evidence must meet, and the decision.

Every test and condition gives its findings, and the most severe of them decides. The conditions on missing
judgments are in missing.py.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import polars as pl

from shinpan.analysis import missing
from shinpan.analysis.gate_input import Candidate, GateInput
from shinpan.analysis.guards import guard_tests
from shinpan.analysis.judge_skill import judge_skills, unproven_judges
from shinpan.analysis.labels import identical_cases, unsure_at_worst
from shinpan.analysis.margins import Compared, position_decides
from shinpan.analysis.outputs import FLAGGED
from shinpan.analysis.position import positions
from shinpan.analysis.samples import UnpairedSample
from shinpan.analysis.tests import BLANK, FIRST, GateFinding, Test, lasting_doubt, number
from shinpan.judgments import BY_A_MODEL, CHECK, REWORDED, SYSTEM_JUDGED, UNANSWERED, CodedJudgments
from shinpan.messages import listed, message
from shinpan.result import EXIT_CODES, Decision, JudgeSkill, Position
from shinpan.stats.inference import rates_differ, wilson
from shinpan.suite.schema import Gate
from shinpan.text import Text

_MOST_SEVERE_FIRST: tuple[Decision, ...] = ("invalid", "fail", "inconclusive", "pass")
_MODE_GAP = 0.05  # between two systems' shares of weighted scores
_MODE_P = 0.01
_MANY_EMPTY = 0.2
_MOST_LONE = 0.05  # the share of a side's cases whose tasks the other side may lack
_MOST_OWN_ABSENT = 1 / 3  # of a dozen cases, a loss in more than this share could be proven


@dataclass(frozen=True)
class GateDecision:
    general: tuple[GateFinding, ...]  # what makes the whole run invalid
    by_system: Mapping[str, tuple[GateFinding, ...]]  # for each system, the findings that decide it
    systems: Sequence[Candidate] = ()
    fired: Sequence[Test] = ()  # the guards that did not hold
    judge_skill: tuple[JudgeSkill, ...] = ()

    @cached_property
    def findings(self) -> list[GateFinding]:
        own = [finding for findings in self.by_system.values() for finding in findings]
        own = [finding for finding in own if finding.decision == "invalid" or not self.general]
        return sorted([*self.general, *own], key=lambda finding: _MOST_SEVERE_FIRST.index(finding.decision))

    @property
    def leading(self) -> GateFinding:
        """The finding that gives the headline."""
        deciding = [finding for finding in self.findings if finding.decision == self.decision]
        return max(deciding, key=lambda finding: finding.prominence)

    @property
    def decision(self) -> Decision | None:
        return next((finding.decision for finding in self.findings), None)

    @cached_property
    def candidates(self) -> dict[str, Decision]:
        return {name: (self.general or findings)[0].decision for name, findings in self.by_system.items()}

    def exit_code(self, gate: Gate) -> int:
        """Return the exit code. `on_inconclusive` accepts an interval's doubt, never an unchecked rule."""
        is_accepted = self.decision == "inconclusive" and gate.on_inconclusive == "pass"
        is_checked = not any(each.key.startswith(("rule.gaps", "unapplied")) for each in self.findings)
        if self.decision is None or (is_accepted and is_checked):
            return 0
        return EXIT_CODES[self.decision]


def build_tests(inputs: GateInput) -> list[Candidate]:
    """Return each system that is held to something, with its tests. A run that failures stopped has none."""
    if inputs.facts.broken:
        return []
    compared: dict[str, list[Compared]] = {}
    for each in inputs.gated:
        compared.setdefault(each.sample.system, []).append(each)
    rules, ratios = [rule for rule in inputs.case_rules if rule.gated], inputs.gated_ratios
    names = (
        *compared,
        *(test.system for test in inputs.floors),
        *(rule.system for rule in rules),
        *(each.sample.system for each in ratios),
        *(each.sample.system for each in inputs.limits),
        *(name for name in inputs.systems if inputs.facts.unapplied and name != inputs.rules.baseline),
    )
    guards = guard_tests(inputs) if names else []
    return [
        Candidate(
            name,
            inputs,
            compared.get(name, []),
            [test for test in inputs.floors if test.system == name],
            [rule for rule in rules if rule.system == name],
            [each for each in ratios if each.sample.system == name],
            [each for each in inputs.limits if each.sample.system == name],
            [test for test in guards if test.system == name],
        )
        for name in dict.fromkeys(names)
    ]


def decide(candidates: Sequence[Candidate], inputs: GateInput) -> GateDecision:
    general = tuple(_check_run(inputs, candidates))
    by_system, fired, skills = missing.stopped_by_failures(inputs), [], []
    for candidate in candidates:
        guards = _fired_guards(candidate)
        findings = _deciding_findings(candidate, guards)
        if findings[0].decision == "pass" and not inputs.is_interim:
            findings = tuple(_recheck_pass(candidate)) or findings
        if findings[0].decision == "pass" and not general:
            own = judge_skills(candidate.name, candidate.samples, candidate.case_rules, inputs)
            findings = tuple(unproven_judges(own, inputs.quantities)) or findings
            skills += own
        by_system[candidate.name] = findings
        fired += guards
    return GateDecision(general, by_system, candidates, fired, tuple(skills))


def _check_run(inputs: GateInput, candidates: Sequence[Candidate]) -> Iterator[GateFinding]:
    """Yield what makes the whole run invalid."""
    rules, table = inputs.rules, inputs.table
    if inputs.facts.cut_short:
        yield GateFinding("invalid", "cut_short", {"why": inputs.facts.cut_short})
    elif failing := missing.failing_baseline(inputs):
        yield failing
    elif table["score"].count() + table["winner"].count() == 0:
        yield GateFinding("invalid", "nothing_judged")
    elif rules.baseline and rules.gate.require != "nothing" and not (inputs.facts.broken or candidates):
        yield GateFinding("invalid", "nothing_to_compare", {"baseline": rules.baseline})


def _deciding_findings(candidate: Candidate, fired: Iterable[Test]) -> tuple[GateFinding, ...]:
    """Return the most severe findings of the conditions, the tests and the guards that fired."""
    conditions = (
        missing.check_share,
        missing.check_balance,
        missing.check_shared_failures,
        _check_same_judging,
        _check_room_to_lose,
        _check_empty_outputs,
        _check_min_cases,
        _check_position_bias,
        _check_length_control,
        _check_labels_given,
        _check_improvement,
        _check_lone_tasks,
        _check_thin_tasks,
        _check_unshared_cases,
        _check_own_cases,
        _check_whole_gate,
    )
    findings = [finding for check in conditions for finding in check(candidate)]
    explained = {id(each.test) for each in candidate.compared if each.is_explained}
    findings += (test.finding for test in (*candidate.tests, *fired) if id(test) not in explained)
    decision = min((finding.decision for finding in findings), key=_MOST_SEVERE_FIRST.index)
    return tuple(finding for finding in findings if finding.decision == decision)


def _fired_guards(candidate: Candidate) -> list[Test]:
    """Return each guard that fired once, the largest loss first."""
    fired: dict[object, Test] = {}
    # A doubt about length adds nothing to a criterion that has failed.
    lost = {each.sample.quantity.key for each in candidate.compared if each.test.decision == "fail"}
    for test in sorted(
        candidate.guards,
        key=lambda test: (
            test.outcome != "fails",
            test.on_loss != "fail" and test.own_cases > 0,
            -test.prominence,
        ),
    ):
        if test.outcome == "holds" or test.sample is None:
            continue
        if test.kind == "length" and test.sample.quantity.key in lost:
            continue
        # Outputs that instruct the judge count only if a pass rests on them.
        if test.kind != FLAGGED or _decision_of(_without_flagged_scores(candidate)) != "pass":
            values = test.values()
            subject = values.get("criterion", test.sample.quantity.key), values.get("part")
            fired.setdefault((test.kind, subject, test.sample.task), test)
    return list(fired.values())


def _recheck_pass(candidate: Candidate) -> Iterator[GateFinding]:
    """Yield a finding if the pass rests on outputs that instruct the judge, or on doubtful labels."""
    inputs, labels = candidate.inputs, candidate.inputs.all_labels
    if (candidate.floors or candidate.case_rules) and candidate.gate.guards.verdict_in_output:
        yield from _check_flagged_outputs(candidate)
    if labels is not None and labels.select(REWORDED.any()).item():
        without = inputs.with_rows(inputs.table, labels.filter(~REWORDED))
        if _decision_of(_retested(candidate, without)) == "fail":
            yield lasting_doubt("reworded_labels", {"system": candidate.name})
    yield from _check_unsure_labels(candidate)


def _check_unsure_labels(candidate: Candidate) -> Iterator[GateFinding]:
    """Doubt a pass that rests on a sample from which raters have dropped the hard cases."""
    inputs, name, labels = candidate.inputs, candidate.name, candidate.inputs.given_labels
    if labels is None or not labels.select(UNANSWERED.any()).item():
        return
    only_compares = not (candidate.floors or candidate.case_rules)
    same = identical_cases(inputs.table, inputs.rules.baseline, name) if only_compares else []
    worst = pl.concat(unsure_at_worst(labels, inputs.rules, each, name, same) for each in inputs.quantities)
    if worst.is_empty():
        return
    at_worst = inputs.with_rows(inputs.table, pl.concat([labels, worst]))
    if _decision_of(_retested(candidate, at_worst)) != "pass":
        yield lasting_doubt("unsure_labels", {"system": name, "cases": worst["case"].n_unique()})


def _check_flagged_outputs(candidate: Candidate) -> Iterator[GateFinding]:
    """Doubt a floor or a rule that holds only by outputs that instruct the judge.

    What most of the baseline's outputs also contain is their format, and is not counted.
    """
    inputs, own = candidate.inputs, _flagged_cases(candidate)
    usual = inputs.incidents.filter(method=FLAGGED, system=inputs.rules.baseline or candidate.name)["score"]
    other = _without_flagged_scores(candidate) if len(own) and 2 * usual.sum() <= len(usual) else None
    if other and any(test.kind in ("floor", "rule") and test.outcome != "holds" for test in other.tests):
        values = {"system": candidate.name, "cases": len(own), "ids": listed(own)}
        yield lasting_doubt(f"{FLAGGED}.fails", values, overrides=["swayed"])


def _flagged_cases(candidate: Candidate) -> pl.Series:
    found = (
        each.ids.gather(each.incidents.filter(system=candidate.name, method=FLAGGED, score=1)["case"])
        for each in filter(None, (candidate.inputs, candidate.inputs.own))
    )
    return pl.concat(found).unique().sort()


def _without_flagged_scores(candidate: Candidate) -> Candidate | None:
    """Test a system again, with its judgments missing wherever its output tells the judge what to answer."""
    inputs, flagged = candidate.inputs, _flagged_cases(candidate).implode()

    def emptied(table: CodedJudgments, ids: pl.Series) -> CodedJudgments:
        is_flagged = pl.col("case").is_in(ids.is_in(flagged).arg_true().implode())
        is_swayed = is_flagged & SYSTEM_JUDGED.eq_missing(candidate.name) & BY_A_MODEL
        return table.with_columns(pl.when(~is_swayed).then(pl.col("score", "winner", "probability")))

    without = inputs.with_rows(emptied(inputs.table, inputs.ids), inputs.all_labels)
    of_rules = inputs.of_rules and (emptied(*inputs.of_rules), inputs.of_rules[1])
    own = inputs.own and inputs.own.with_rows(
        emptied(inputs.own.table, inputs.own.ids), inputs.own.all_labels
    )
    return _retested(candidate, replace(without, of_rules=of_rules, with_unshared=None, own=own))


def _retested(candidate: Candidate, inputs: GateInput) -> Candidate | None:
    return next((each for each in build_tests(inputs) if each.name == candidate.name), None)


def _decision_of(retested: Candidate | None) -> Decision:
    if retested is None:
        return "invalid"
    fired = (test for test in retested.guards if test.outcome != "holds" and test.kind != FLAGGED)
    return _deciding_findings(retested, fired)[0].decision


def _check_same_judging(candidate: Candidate) -> Iterator[GateFinding]:
    """Refuse scores that were judged in different ways. A verdict has both outputs in one call."""
    inputs = candidate.inputs
    for found in (each for each in candidate.compared if each.comparison.kind == "score"):
        criterion, systems = found.comparison.criterion, (found.comparison.baseline, candidate.name)
        old, new = (inputs.signatures.get((system, criterion), {}) for system in systems)
        signatures_differ = any(old[judge] != new[judge] for judge in old.keys() & new.keys())
        if signatures_differ or _judges_differ(found, inputs):
            yield GateFinding("invalid", "different_signatures", found.values)
    if candidate.compared and candidate.gate.edition > 1 and not candidate.is_unchanged:
        yield from _check_scoring_modes(candidate)


def _judges_differ(found: Compared, inputs: GateInput) -> bool:
    """Say whether unpaired sides had different judges. Pairs take only the judges that scored both."""
    if inputs.rules.paired:
        return False
    rows = inputs.table.filter(criterion=found.comparison.criterion).drop_nulls("score")
    old, new = (set(rows.filter(system=side.system)["judge"]) for side in found.sample.sides)
    return bool(old and new) and old != new


def _check_scoring_modes(candidate: Candidate) -> Iterator[GateFinding]:
    """Doubt systems with different shares of weighted scores, which lie nearer the middle than plain ones."""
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
            yield lasting_doubt(
                "mixed_modes", {"high": high, "most": most, "low": low, "least": least}, FIRST
            )
            return


def _check_room_to_lose(candidate: Candidate) -> Iterator[GateFinding]:
    """Doubt a tie in which all the outputs fail a check or have the lowest score, however they differ."""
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
        if all((quantity.sign * (side - quantity.worst_and_best[0]) <= near).all() for side in both):
            if quantity.method == CHECK:
                yield _unmet_check(found, sample.n, inputs.table)
            elif is_guarded and sample.n and not (found.identical or sample.corrected):
                yield lasting_doubt("at_the_bottom", found.values, 2 * FIRST)


def _unmet_check(found: Compared, cases: int, table: CodedJudgments) -> GateFinding:
    kind, name = found.sample.quantity.key
    rows = table.filter(SYSTEM_JUDGED.eq(found.sample.system), kind=kind, criterion=name, mode="check")
    commonest = next(iter(rows["reason"].drop_nulls().mode().sort()), None)
    check = message("gate.phrase.checks") if kind == "verdict" else message("gate.phrase.check", name=name)
    example = message("gate.phrase.example", failure=commonest) if commonest else BLANK
    values = found.values | {"cases": cases, "check": check, "example": example}
    return lasting_doubt("unmet_check", values, 2 * FIRST)


def _check_empty_outputs(candidate: Candidate) -> Iterator[GateFinding]:
    """Doubt a system with many empty outputs.

    Their guard needs a baseline and enough cases, and an empty output breaks no rule that only forbids.
    """
    inputs = candidate.inputs
    rows = inputs.incidents.filter(method="empty_outputs").group_by("system").agg(pl.col("score").mean())
    shares: dict[str | None, float] = dict(rows.rows())
    share = shares.get(candidate.name, 0)
    rise = share - (0 if candidate.name == inputs.rules.baseline else shares.get(inputs.rules.baseline, 0))
    if candidate.gate.guards.empty_outputs and (share == 1 or round(rise, 9) >= _MANY_EMPTY):
        values, overrides = {"system": candidate.name, "share": share}, ["all_empty"] if share == 1 else []
        yield lasting_doubt("many_empty", values, 3 * FIRST, overrides)


def _check_min_cases(candidate: Candidate) -> Iterator[GateFinding]:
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
    """Return the cases' ids, the worst first. A fall of under half a step is the judge's noise."""
    losses: dict[int, float] = {}
    for sample in (each.sample for each in candidate.compared if candidate.inputs.rules.paired):
        quantity = sample.quantity
        for case, value in sample.cases.drop_nulls("value").select("case", "value").rows():
            if (loss := quantity.sign * (quantity.even - value)) >= quantity.least_change:
                losses[case] = max(losses.get(case, 0), loss / quantity.span)
    return [candidate.inputs.ids[case] for case in sorted(losses, key=lambda case: (-losses[case], case))]


def _check_position_bias(candidate: Candidate) -> Iterator[GateFinding]:
    inputs = candidate.inputs
    for found in candidate.compared:
        if position_decides(found.sample, inputs.rules, found.few_changed):
            yield from inconsistencies(found, inputs)
    for found in inputs.compared:
        if found.orders.one_order and found.sample.system == candidate.name:
            is_floored = any(found.sample is test.sample for test in candidate.floors)
            if is_floored or (found.comparison.gated and not found.few_changed):
                yield lasting_doubt("one_order", found.values, 2 * FIRST)


def inconsistencies(found: Compared, inputs: GateInput) -> Iterator[GateFinding]:
    for position, least in consistency_limits(found, inputs):
        if (position.consistency or 0) < least:
            of_task = BLANK if position.task is None else message("gate.phrase.of_task", task=position.task)
            values = found.values | {"consistency": position.consistency, "least": least, "of_task": of_task}
            yield lasting_doubt("inconsistent", values, FIRST)


def consistency_limits(found: Compared, inputs: GateInput) -> Iterator[tuple[Position, float]]:
    """Yield each figure with its limit. Tasks with a limit of their own are held to it, the rest together."""
    gate, figures = inputs.rules.gate, [found.comparison.position] if found.comparison.position else []
    own = {task: least for task, each in gate.tasks.items() if (least := each.min_consistency) is not None}
    if figures and own:
        pair = {"system_b": found.sample.system, "criterion": found.comparison.criterion}
        task = pl.when(pl.col("task").is_in(list(own))).then("task")
        counts = inputs.baseline_position_counts.filter(**pair).with_columns(task)
        figures = list(positions(counts, ["task"]).values())
    for position in figures:
        if position.consistency is not None:
            yield position, gate.min_consistency if position.task is None else own[position.task]


def _check_length_control(candidate: Candidate) -> Iterator[GateFinding]:
    """Require, with `length_controlled`, that the plain figure and the one at equal length both pass."""
    for found in candidate.compared:
        if found.inference is None and found.sample.plain:
            yield lasting_doubt("no_length_control", found.values, FIRST / 2)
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


def _check_labels_given(candidate: Candidate) -> Iterator[GateFinding]:
    """Doubt an export that came without its run's labels, in which people may have overruled the judge."""
    inputs = candidate.inputs
    are_absent = inputs.facts.labelled and inputs.given_labels is None
    if are_absent and inputs.is_judged and candidate.gate.guards.labels and not inputs.is_interim:
        yield lasting_doubt("labels_absent", {}, FIRST)


def _check_unshared_cases(candidate: Candidate) -> Iterator[GateFinding]:
    """Hold a system to its floors and limits on all its cases, with those that the baseline lacks."""
    whole = candidate.inputs.with_unshared
    if own := whole and _retested(candidate, whole):
        tests = [*own.floors, *(each.test for each in own.limits)]
        yield from (test.finding for test in tests if test.outcome != "holds")
        if own.gate.guards.verdict_in_output:
            yield from _check_flagged_outputs(own)


def _check_own_cases(candidate: Candidate) -> Iterator[GateFinding]:
    """Withhold a pass where many of the user's own cases were never put to both systems."""
    inputs = candidate.inputs
    if inputs.is_interim or not (
        candidate.gate.guards.own_cases and (candidate.compared or candidate.floors)
    ):
        return
    own = inputs.own if candidate.compared else (inputs.with_unshared or inputs).own
    asked = max(inputs.facts.own_cases, len(own.ids) if own else 0)
    systems = [candidate.name, *([inputs.rules.baseline or ""] if candidate.compared else [])]
    absent = asked - (min(_cases_put_to(system, own) for system in systems) if own else 0)
    if absent > _MOST_OWN_ABSENT * asked and not candidate.is_unchanged:
        yield lasting_doubt("own_absent", {"system": candidate.name, "absent": absent, "asked": asked}, FIRST)


def _cases_put_to(system: str, inputs: GateInput) -> int:
    """Count the cases that have a row for a system. Where each has its own, any row stands for them all."""
    rows = inputs.table.filter(pl.any_horizontal(pl.col("system", "system_a", "system_b").eq_missing(system)))
    if not inputs.rules.paired:
        return len(inputs.ids) if len(rows) else 0
    return len(inputs.ids) - inputs.table["case"].n_unique() + rows["case"].n_unique()


def _check_whole_gate(candidate: Candidate) -> Iterator[GateFinding]:
    if part := candidate.inputs.facts.unapplied:
        yield lasting_doubt(f"unapplied_{part}", {"system": candidate.name}, 3 * FIRST)


def _check_improvement(candidate: Candidate) -> Iterator[GateFinding]:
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


@dataclass(frozen=True)
class _LoneTasks:
    """The tasks that only one side of an unpaired comparison has. Their cases are left out of it."""

    system: str
    other: str
    tasks: pl.Series  # of each such case
    out_of: int

    @property
    def values(self) -> dict[str, object]:
        names = listed((task or "-" for task, _ in Counter(self.tasks.sort()).most_common()), as_code=True)
        counts = {"cases": len(self.tasks), "share": len(self.tasks) / self.out_of}
        return {"system": self.system, "other": self.other, "tasks": names, **counts}


def _check_lone_tasks(candidate: Candidate) -> Iterator[GateFinding]:
    for lone in _lone_tasks(candidate):
        if len(lone.tasks) > (most := _most_lone(candidate)) * lone.out_of:
            yield lasting_doubt("lone_tasks", lone.values | {"most": 100 * most}, 2 * FIRST)


def _check_thin_tasks(candidate: Candidate) -> Iterator[GateFinding]:
    """Apply `min_cases` to the reweighted cases too, since a drop could hide in a task that grew rare."""
    least = candidate.gate.min_cases
    for found in candidate.compared:
        worth = found.sample.reweighted_units if isinstance(found.sample, UnpairedSample) else 0
        if 0 < worth < least <= found.sample.sides[1].units:
            values = found.values | {"worth": worth, "least": least}
            yield GateFinding("inconclusive", "thin_tasks", values, prominence=FIRST)
            return


def lone_task_warnings(candidate: Candidate) -> Iterator[Text]:
    for lone in _lone_tasks(candidate):
        if len(lone.tasks):
            yield message("explanation.warning.lone_tasks", **lone.values)


def tasks_are_surely_shared(candidate: Candidate) -> bool:
    """Say whether a run may stop early, though a task that only one side has may not have come up yet."""
    return all(
        wilson(len(lone.tasks) / lone.out_of, lone.out_of)[1] <= _most_lone(candidate)
        for lone in _lone_tasks(candidate)
    )


def _most_lone(candidate: Candidate) -> float:
    """Return the share of cases that lone tasks may have. As for unjudged cases, it is half the margin."""
    return min([_MOST_LONE, *(each.sample.quantity.most_unjudged for each in candidate.compared)])


def _lone_tasks(candidate: Candidate) -> Iterator[_LoneTasks]:
    """Yield each side's lone tasks, on the criterion where they are the largest share."""
    samples = [each.sample for each in candidate.compared if isinstance(each.sample, UnpairedSample)]
    samples = [sample for sample in samples if sample.n and sample.baseline.n]
    if not samples or not candidate.inputs.tasks["task"].count():
        return
    names = candidate.inputs.rules.baseline or "", candidate.name
    for side, (system, other) in enumerate((names, names[::-1])):
        found = (
            _LoneTasks(system, other, each.lone_tasks(side), len(each.sides[side].cases)) for each in samples
        )
        yield max(found, key=lambda lone: len(lone.tasks) / lone.out_of)
