"""Early stopping: the order of the cases, the planned looks, and whether a look settles the run."""

import dataclasses
import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import pairwise

import polars as pl
from msgspec import structs

from shinpan.analysis.cascade import apply_cascade
from shinpan.analysis.conditions import (
    MOST_MISSING,
    Candidate,
    case_counts,
    consistency_limits,
    missing_cases,
    one_sided_counts,
    tasks_are_surely_shared,
)
from shinpan.analysis.gate import decide
from shinpan.analysis.gate_input import applicable, gate_input
from shinpan.analysis.margins import position_decides
from shinpan.analysis.measures import RARE_RISE
from shinpan.analysis.quantities import choose_baseline
from shinpan.analysis.ranking import Standings, ranked_quantity, standings_of
from shinpan.analysis.tests import NO_LIMIT, Test
from shinpan.judgments import CHECK, MUST_PASS, Judgments
from shinpan.result import Decision
from shinpan.run_record import RunFacts
from shinpan.stats.inference import (
    FIRST_LOOK,
    Floats,
    Look,
    chance_of_failing,
    effective_count,
    look_sizes,
    wilson,
    z_of,
)
from shinpan.suite.schema import Rules

# Whether a system's decision at an early look is the one that the whole run would very probably reach.

_MISSING_EVERY_DROP = 0.005
_CHANCE_OF_ANOTHER_END = 0.04


def is_settled(candidate: Candidate, decision: Decision) -> bool:
    return _has_passed(candidate) if decision == "pass" else decision == "fail" and _has_failed(candidate)


def has_enough_cases(share: float | None, units: int) -> bool:
    """Would a drop in this share of the cases have appeared by now? No interval allows for one unseen."""
    return (1 - (share or 1)) ** units <= _MISSING_EVERY_DROP


def _chance_of_failing(test: Test, candidate: Candidate, *, at_most: bool = False) -> float:
    """Return the chance that the test shows a loss once all the cases are judged.

    A few cases give a very wide interval, which more will narrow faster than their number alone says. So the
    chance `at_most` goes by the plain standard error.
    """
    look = candidate.inputs.look
    outlook = test.outlook(look.share_of(test.level), test.level)
    if outlook is None or not outlook.error:
        return float(test.shows_loss)
    if at_most and test.gain and (found := test.gain.inference):
        reach = z_of(test.level) * found.error
        outlook = replace(outlook, error=found.error, fail_reach=reach, freedom=found.freedom)
    return chance_of_failing(outlook, look.size / look.sizes[-1])


def _has_failed(candidate: Candidate) -> bool:
    failing = [test for test in (*candidate.tests, *candidate.guards) if test.decision == "fail"]
    if candidate.gate.edition == 1:  # it was enough that the estimate was past any margin
        unlimited = any(test.margin == NO_LIMIT for test in failing)
        return unlimited or any(test.gain and test.gain.estimate < -test.margin for test in failing)
    return any(_chance_of_failing(test, candidate) >= 1 - _CHANCE_OF_ANOTHER_END for test in failing)


def _has_passed(candidate: Candidate) -> bool:
    if not (candidate.samples or candidate.measures):
        return False  # it has only rules
    # With no margin, a pass only means that no loss has shown yet, unless the criterion has improved.
    unlimited = (each.comparison for each in candidate.compared if each.comparison.margin is None)
    proven = candidate.is_unchanged or all(each.outcome == "better" for each in unlimited)
    needed = (
        _rare_losses_would_show,
        _little_is_missing,
        _is_surely_consistent,
        tasks_are_surely_shared,
        _no_loss_is_coming,
    )
    return proven and all(holds(candidate) for holds in needed)


def _no_loss_is_coming(candidate: Candidate) -> bool:
    """Neither a guard nor a margin that nobody wrote is likely to fail the run on the cases that are left."""
    inputs, gate = candidate.inputs, candidate.gate
    has_task_guards = gate.each_task is not False and bool(candidate.compared) and not candidate.is_unchanged
    if gate.edition == 1:
        return not has_task_guards
    sizes = inputs.table.drop_nulls("task").group_by("task").agg(pl.col("case").n_unique())["case"]
    if has_task_guards and (sizes > 1).sum() < inputs.facts.total_tasks:
        return False  # a task that has hardly come up could still fail
    tests = (*candidate.tests, *candidate.guards)
    return sum(_chance_of_failing(test, candidate, at_most=True) for test in tests) < _CHANCE_OF_ANOTHER_END


def _rare_losses_would_show(candidate: Candidate) -> bool:
    sampled = (test.sample for test in candidate.tests if test.sample and test.units is not None)
    return all(has_enough_cases(each.quantity.rarest_loss, each.units) for each in sampled) and all(
        has_enough_cases(RARE_RISE, each.test.units or 0) for each in candidate.gated_means
    )


def _little_is_missing(candidate: Candidate) -> bool:
    """So few cases cannot show that what is missing would not decide the whole run."""
    old_cases, new_cases = case_counts(candidate)
    if any(new * old_cases > old * new_cases for _, old, new in one_sided_counts(candidate)):
        return False
    counts = []
    for missing in missing_cases(candidate):
        whole, both = len(missing.sample.cases), missing.of_baseline & missing.of_candidate
        counts += [(len(cases), whole, MOST_MISSING) for cases in (missing.of_baseline, missing.of_candidate)]
        counts += [(len(both), whole, missing.sample.quantity.most_unjudged)] if missing.judge is None else []
    if failures := candidate.inputs.baseline_failures:
        counts.append((failures.failed, failures.outputs, MOST_MISSING))
    return all(wilson(part / whole, whole)[1] < most for part, whole, most in counts if part)


def _is_surely_consistent(candidate: Candidate) -> bool:
    """Among many looks, one would otherwise find a judge just over the limit by luck."""
    inputs = candidate.inputs
    return all(
        wilson(position.consistency or 0, min(position.pairs, found.sample.n), inputs.look.alpha)[0] >= least
        for found in candidate.compared
        if position_decides(found.sample, inputs.rules, found.few_changed)
        for position, least in consistency_limits(found, inputs)
    )


# A ranking at an early look: which systems need no more judging, and whether any do.


def hopeless(standings: Standings) -> list[str]:
    """With measures, a cheap near-equal is what is sought, so a system must be surely past the margin."""
    losers = [system for system in standings.remaining if system not in standings.contenders]
    return [
        system
        for system in losers
        if not standings.prices or standings.is_beaten(system, standings.evidence.margin)
    ]


def ranking_is_settled(standings: Standings) -> bool:
    """With measures, the cheapest system that is still in question must be known to be near the best too."""
    out = {*hopeless(standings), *(system for system, each in standings.decisions.items() if each == "fail")}
    wanted = (
        [system for system in standings.cheapest_first if system not in out][:1] if standings.prices else []
    )
    return all(_is_surely_near(standings, system) for system in {standings.best, *wanted})


def _is_surely_near(standings: Standings, system: str) -> bool:
    evidence = standings.evidence
    is_alone = standings.contenders == [system]
    return standings.is_near_the_best(system) and (
        is_alone or has_enough_cases(evidence.quantity.rarest_loss, evidence.units[system])
    )


Dropped = Mapping[str, Look]  # the systems that have left a ranking, each with its last look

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


@dataclass(frozen=True)
class LookOutcome:
    dropped: Dropped  # at this look or an earlier one
    stop: Stop | None  # none unless the other cases can be left unjudged


def decide_look(table: Judgments, rules: Rules, facts: RunFacts, dropped: Dropped) -> LookOutcome:
    """A run stops once every system has passed or failed for good, and any ranking is settled."""
    if applicable(table).is_empty():
        return LookOutcome(dropped, None)
    rules = rules.changed(baseline=choose_baseline(table, rules.baseline))
    look, table = look_at(table, rules, facts), without_dropped(table, rules, dropped)
    inputs = gate_input(apply_cascade(table, rules, None)[0] if rules.cascade else table, rules, facts, look)
    inputs = dataclasses.replace(inputs, is_interim=True, dropped=dropped)
    decided, is_representative = decide(inputs), _large_groups_are_met(table, facts)
    decisions = decided.candidates
    unsettled = {
        each.name
        for each in decided.systems
        if each.name not in dropped
        and not (
            (is_representative or decisions[each.name] != "pass")
            and (is_settled(each, decisions[each.name]) or _awaits_only_checks(each, decisions[each.name]))
        )
    }
    is_decided = bool(decisions)
    if standings := standings_of(inputs, decisions):
        losers = [system for system in hopeless(standings) if system not in unsettled]
        is_decided = is_representative and ranking_is_settled(standings)
        stays_ranked = len(standings.remaining) - len(losers) > (
            standings.evidence.quantity.kind == "verdict"
        )
        if is_representative and rules.paired and stays_ranked and not (is_decided and not unsettled):
            dropped = {**dropped, **dict.fromkeys(losers, look)}
    if unsettled or not is_decided:
        return LookOutcome(dropped, None)
    checks = (each.criterion for each in inputs.quantities if each.is_rule and each.method == CHECK)
    passes = "pass" in decisions.values() or bool(dropped)
    return LookOutcome(
        dropped, Stop(passes, tuple(checks), any(rule.must_pass for rule in inputs.case_rules))
    )


def _awaits_only_checks(candidate: Candidate, decision: Decision) -> bool:
    """In a ranking, a system with nothing but rules that can be finished later need not be judged further."""
    has_only_rules = not (candidate.samples or candidate.measures)
    return decision == "pass" and has_only_rules and ranked_quantity(candidate.inputs) is not None


def without_dropped(table: Judgments, rules: Rules, dropped: Dropped) -> Judgments:
    """Without each dropped system's rows past its last look. `table` must hold the first cases."""
    if not dropped:
        return table
    sizes, place = {system: look.size for system, look in dropped.items()}, _places(table, rules)
    last = pl.min_horizontal(pl.col("system", "system_a", "system_b").replace_strict(sizes, default=None))
    return table.filter((last > place).fill_null(True))


def for_rules(table: Judgments, seen: Judgments, rules: Rules) -> Judgments | None:
    """The rows that rules count, where they are more than those `seen` by the last look."""
    ruled = [*rules.gate.min, *(each.name for each in rules.criteria if each.max_failures is not None)]
    is_checked = pl.col("method").eq_missing(CHECK) & pl.col("criterion").is_in(ruled)
    rows = table.filter(pl.col("id").is_in(seen["id"].unique().implode()) | is_checked | MUST_PASS)
    return rows if len(rows) > len(seen) else None


def with_totals(facts: RunFacts, table: Judgments) -> RunFacts:
    """What a run knows of all its cases before it starts. Recorded judgments show it themselves."""
    if facts.total_cases or table.is_empty():
        return structs.replace(facts, total_units=max(facts.total_units or 0, _units(table).n_unique(), 1))
    sizes = _unit_sizes(table)
    tasks = table.drop_nulls("task").group_by("task").agg(pl.col("id").n_unique())["id"]
    return structs.replace(
        facts,
        total_cases=int(sizes.sum()),
        total_units=len(sizes),
        effective_units=effective_count(sizes),
        total_tasks=int((tasks > 1).sum()),
    )


def look_at(table: Judgments, rules: Rules, facts: RunFacts) -> Look:
    """Return the look that a table of this size is.

    A comparison stops only where the whole run would very probably agree, so its earlier looks add little
    chance of error. Its last one is therefore plain, and a run that never stops decides as any other.
    """
    size = max(_units(table).n_unique(), 1)
    ends_plainly = rules.baseline is not None and rules.gate.edition > 1
    return Look(_sizes(max(facts.total_units or 0, size), rules), size, ends_plainly)


@dataclass(frozen=True)
class Replay:
    """What a run with early stopping would have judged."""

    table: Judgments
    look: Look
    dropped: Dropped
    of_all_systems: Judgments  # the rows up to the first drop


def replay(table: Judgments, rules: Rules, facts: RunFacts) -> Replay:
    """`facts.total_units` must be known."""
    place, series, seen = _places(table, rules), table.n_unique(_SERIES), table
    outcome, units = LookOutcome({}, None), place.n_unique()
    for size in (size for size in _sizes(facts.total_units or 0, rules) if size < units):
        so_far = table.filter(place < size)
        # A system or criterion that has not come up yet is undecided, not absent.
        if so_far.n_unique(_SERIES) == series:
            outcome = decide_look(so_far, rules, facts, outcome.dropped)
        if outcome.stop:
            seen = so_far
            break
    first_drop = min((look.size for look in outcome.dropped.values()), default=None)
    return Replay(
        without_dropped(seen, rules, outcome.dropped),
        look_at(seen, rules, facts),
        outcome.dropped,
        table.filter(place < first_drop) if first_drop else seen,
    )


def _places(table: Judgments, rules: Rules) -> pl.Series:
    """Of each row's unit, in the order in which they are judged."""
    units = _units(table)
    order = _in_seeded_order(units.unique().to_list(), rules.seed)
    return units.replace_strict(pl.Series(order), pl.int_range(len(order), eager=True))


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


# From a judgments table to the gate's input: an early stop is replayed, then a cascade.
