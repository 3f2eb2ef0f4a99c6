"""Early stopping: the order of the cases, the planned looks, and whether a look has decided the gate."""

import dataclasses
import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

import polars as pl
from msgspec.structs import replace

from shinpan.analysis.cascade.routing import apply_cascade
from shinpan.analysis.frames.baseline import choose_baseline
from shinpan.analysis.gate.candidates import Candidate, candidates_of
from shinpan.analysis.gate.comparison_rules import consistency_limits
from shinpan.analysis.gate.decision import decide
from shinpan.analysis.gate.failure_rules import of_baseline
from shinpan.analysis.gate.gate_input import applicable, gate_input
from shinpan.analysis.gate.margin import PairedTest, position_decides
from shinpan.analysis.gate.measure_tests import RARE_RISE
from shinpan.analysis.gate.missing_rules import MOST_MISSING, case_counts, missing_cases, one_sided_counts
from shinpan.analysis.gate.task_losses import task_losses
from shinpan.analysis.gate.unpaired_rules import tasks_are_surely_shared
from shinpan.judgments import CHECK, MUST_PASS, Judgments
from shinpan.run_record import RunFacts
from shinpan.stats.inference import Floats, effective_count
from shinpan.stats.sequential import FIRST_LOOK, Look, look_sizes
from shinpan.stats.significance import wilson
from shinpan.suite.rules import Rules

_MISSING_EVERY_DROP = 0.005
_SERIES = ("system", "system_a", "system_b", "criterion")


def stages(units: Iterable[str], rules: Rules) -> list[list[str]]:
    """The groups, or cases, to add before each look."""
    order = _in_seeded_order(units, rules.seed)
    return [order[start:end] for start, end in pairwise((0, *_sizes(len(order), rules)))]


@dataclass(frozen=True)
class Stop:
    """A look has decided the gate. A pass stands only once the other cases are held to these rules."""

    passes: bool  # some system does
    checks: tuple[str, ...]  # the criteria that are rules, and need no judge
    must_pass: bool


def stop_at(table: Judgments, rules: Rules, facts: RunFacts) -> Stop | None:
    """None unless the other cases can be left unjudged. Only a pass or a fail of every system stops a run."""
    if applicable(table).is_empty():
        return None
    rules = rules.changed(baseline=choose_baseline(table, rules.baseline))
    look = look_at(table, rules, facts)
    inputs = gate_input(apply_cascade(table, rules, None)[0] if rules.cascade else table, rules, facts, look)
    inputs = dataclasses.replace(inputs, is_interim=True)
    decisions, candidates = decide(inputs).candidates, candidates_of(inputs)
    passes = "pass" in decisions.values()
    settles = {"pass": _has_passed, "fail": _has_failed}
    if not decisions or (passes and not _large_groups_are_met(table, facts)):
        return None
    if not all(
        decisions[each.name] in settles and settles[decisions[each.name]](each) for each in candidates
    ):
        return None
    checks = (each.criterion for each in inputs.quantities if each.is_rule and each.method == CHECK)
    return Stop(passes, tuple(checks), any(rule.must_pass for rule in inputs.case_rules))


def for_rules(table: Judgments, seen: Judgments, rules: Rules) -> Judgments | None:
    """The rows that rules count, where they are more than those `seen` by the last look."""
    ruled = [*rules.gate.min, *(each.name for each in rules.criteria if each.max_failures is not None)]
    is_checked = pl.col("method").eq_missing(CHECK) & pl.col("criterion").is_in(ruled)
    rows = table.filter(pl.col("id").is_in(seen["id"].unique().implode()) | is_checked | MUST_PASS)
    return rows if len(rows) > len(seen) else None


def with_totals(facts: RunFacts, table: Judgments) -> RunFacts:
    """What a run knows of all its cases before it starts. Recorded judgments show it themselves."""
    if facts.total_cases or table.is_empty():
        return replace(facts, total_units=max(facts.total_units or 0, _units(table).n_unique(), 1))
    sizes = _unit_sizes(table)
    return replace(
        facts, total_cases=int(sizes.sum()), total_units=len(sizes), effective_units=effective_count(sizes)
    )


def look_at(table: Judgments, rules: Rules, facts: RunFacts) -> Look:
    """The look that a table of this size is."""
    size = max(_units(table).n_unique(), 1)
    return Look(_sizes(max(facts.total_units or 0, size), rules), size)


def replay(table: Judgments, rules: Rules, facts: RunFacts) -> Judgments:
    """The rows that a run with early stopping would have judged. `facts.total_units` must be known."""
    units = _units(table)
    order = _in_seeded_order(units.unique().to_list(), rules.seed)
    place = units.replace_strict(pl.Series(order), pl.int_range(len(order), eager=True))
    series = table.n_unique(_SERIES)
    for size in _sizes(facts.total_units or 0, rules):
        if size >= len(order):
            break
        seen = table.filter(place < size)
        # A system or criterion that has not come up yet is undecided, not absent.
        if seen.n_unique(_SERIES) == series and stop_at(seen, rules, facts):
            return seen
    return table


def _units(table: Judgments) -> pl.Series:
    """Each row's group, or its case. A row with no group of its own belongs to that of its case."""
    if not table["group"].count():
        return table["id"]
    return table.select(pl.col("group").max().over("id").fill_null(pl.col("id"))).to_series()


def _unit_sizes(table: Judgments) -> Floats:
    cases = table.select("id", unit=_units(table)).group_by("unit").agg(pl.col("id").n_unique())
    return cases["id"].sort().cast(pl.Float64).to_numpy()


def _large_groups_are_met(table: Judgments, facts: RunFacts) -> bool:
    """A few large groups may carry the mean, and small ones say nothing of them.

    The groups so far must weigh as much as the first look would, were all the groups of one size.
    """
    if not (facts.effective_units and facts.total_cases):
        return True
    share_met = float((_unit_sizes(table) ** 2).sum()) * facts.effective_units / facts.total_cases**2
    return round(share_met * facts.effective_units, 6) >= FIRST_LOOK


def _in_seeded_order(units: Iterable[str], seed: int) -> list[str]:
    """By a hash of each name, so that any subset keeps its order."""
    return sorted(set(units), key=lambda unit: hashlib.sha256(f"{seed}:{unit}".encode()).digest())


def _sizes(total: int, rules: Rules) -> tuple[int, ...]:
    return look_sizes(total, max(FIRST_LOOK, rules.gate.min_cases))


def _has_failed(candidate: Candidate) -> bool:
    """Whether the fail is one that more cases would not undo."""
    tasks = task_losses(candidate.inputs) if candidate.gate.each_task else []
    return (
        any(map(_is_past_margin, candidate.tests))
        or any(minimum.is_missed for minimum in candidate.minimums)
        or any(test.is_past_margin for test in candidate.ratio_tests)
        or any(test.outcome == "missed" for test in candidate.limit_tests)
        or any(rule.is_broken for rule in candidate.case_rules)
        or any(loss.test.sample.system == candidate.name for loss in tasks)
    )


def _has_passed(candidate: Candidate) -> bool:
    """Whether the pass would stand over all the cases. A task that has hardly come up could still fail."""
    if not (candidate.samples or candidate.measure_tests):
        return False  # it has only rules
    # With no margin, a pass only means that no loss has shown yet, unless the criterion has improved.
    unlimited = (test.comparison for test in candidate.tests if test.comparison.margin is None)
    proven = candidate.is_unchanged or all(each.outcome == "better" for each in unlimited)
    tasks_are_open = candidate.gate.each_task and bool(candidate.tests) and not candidate.is_unchanged
    guards = (
        _rare_drops_would_show,
        _rare_rises_would_show,
        _little_is_missing,
        _is_surely_consistent,
        tasks_are_surely_shared,
    )
    return proven and not tasks_are_open and all(guard(candidate) for guard in guards)


def _rare_drops_would_show(candidate: Candidate) -> bool:
    """No interval allows for a drop that it never saw, and each look is a chance to have seen none."""
    return all(
        (1 - (each.quantity.rarest_loss or 1)) ** each.units <= _MISSING_EVERY_DROP
        for each in candidate.uncertain_samples
    )


def _rare_rises_would_show(candidate: Candidate) -> bool:
    return all((1 - RARE_RISE) ** each.units <= _MISSING_EVERY_DROP for each in candidate.gated_means)


def _little_is_missing(candidate: Candidate) -> bool:
    """So few cases cannot show that what is missing would make the whole run invalid."""
    old_cases, new_cases = case_counts(candidate)
    if any(new * old_cases > old * new_cases for _, old, new in one_sided_counts(candidate)):
        return False
    counts = [
        (len(cases), len(missing.sample.cases))
        for missing in missing_cases(candidate)
        for cases in (missing.of_baseline, missing.of_candidate)
    ]
    if failures := of_baseline(candidate.inputs):
        counts.append((failures.failed, failures.outputs))
    return all(wilson(part / whole, whole)[1] < MOST_MISSING for part, whole in counts if part)


def _is_surely_consistent(candidate: Candidate) -> bool:
    """Among many looks, one would otherwise find a judge just over the limit by luck."""
    inputs = candidate.inputs
    return all(
        wilson(position.consistency or 0, min(position.pairs, test.sample.n), inputs.look.alpha)[0] >= least
        for test in candidate.tests
        if position_decides(test.sample, inputs.rules, test.few_changed)
        for position, least in consistency_limits(test, inputs)
    )


def _is_past_margin(test: PairedTest) -> bool:
    """A smaller loss fails only while its interval is wide, and more cases could turn it into a pass."""
    quantity = test.sample.quantity
    gain = quantity.sign * ((test.estimate.estimate or 0) - quantity.even)
    return test.fails and gain < -(test.comparison.margin or 0)
