"""Early stopping: the order of the cases, the planned looks, and whether a look settles the run."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import pairwise

import polars as pl
from msgspec import structs

from shinpan.analysis import missing
from shinpan.analysis.cascade import apply_cascade
from shinpan.analysis.gate import build_tests, consistency_limits, decide, tasks_are_surely_shared
from shinpan.analysis.gate_input import Candidate, applicable, gate_input
from shinpan.analysis.items import count_shared_items, item_parts
from shinpan.analysis.margins import position_decides
from shinpan.analysis.measures import RARE_RISE
from shinpan.analysis.parts import count_expected_parts
from shinpan.analysis.quantities import choose_baseline
from shinpan.analysis.ranking import Standings, ranked_quantity, standings_of
from shinpan.analysis.tests import NO_LIMIT, Test
from shinpan.judgments import CHECK, MUST_PASS, Judgments, model_written_ids, spending
from shinpan.result import EarlyStop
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

_MISSING_EVERY_DROP = 0.005
_CHANCE_OF_ANOTHER_END = 0.04
_FEWEST_OF_A_PART = 5
_SERIES = ("system", "system_a", "system_b", "criterion")

Dropped = Mapping[str, Look]  # the systems that have left a ranking, each with its last look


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


@dataclass(frozen=True)
class Replay:
    """What a run with early stopping would have judged."""

    table: Judgments  # up to the last look
    look: Look
    dropped: Dropped
    of_all_systems: Judgments  # up to the look at which the first system was dropped
    of_rules: Judgments | None = None  # with the later rows that rules count, where there are any


def stages(units: Iterable[str], rules: Rules) -> list[list[str]]:
    """Return the groups, or cases, to add before each look."""
    order = _in_seeded_order(units, rules.seed)
    return [order[start:end] for start, end in pairwise((0, *_sizes(len(order), rules)))]


def decide_look(table: Judgments, rules: Rules, facts: RunFacts, dropped: Dropped) -> LookOutcome:
    """Stop the run once every system has passed or failed for good, and any ranking is settled."""
    if applicable(table).is_empty():
        return LookOutcome(dropped, None)
    rules = rules.changed(baseline=choose_baseline(table, rules.baseline))
    look, table = _look_at(table, rules, facts), _without_dropped(table, rules, dropped)
    inputs = gate_input(apply_cascade(table, rules, None)[0] if rules.cascade else table, rules, facts, look)
    inputs = replace(inputs, is_interim=True, dropped=dropped)
    candidates, is_representative = build_tests(inputs), _large_groups_are_met(table, facts)
    decisions = decide(candidates, inputs).candidates

    def is_settled(candidate: Candidate) -> bool:
        if decisions[candidate.name] == "pass":
            return is_representative and _pass_is_settled(candidate)
        return decisions[candidate.name] == "fail" and _fail_is_settled(candidate)

    unsettled = {each.name for each in candidates if each.name not in dropped and not is_settled(each)}
    is_decided = bool(decisions)
    if standings := standings_of(inputs, decisions):
        losers = [system for system in _droppable(standings) if system not in unsettled]
        is_decided = is_representative and _ranking_is_settled(standings)
        fewest_ranked = 2 if standings.evidence.quantity.kind == "verdict" else 1
        stays_ranked = len(standings.remaining) - len(losers) >= fewest_ranked
        if is_representative and rules.paired and stays_ranked and (unsettled or not is_decided):
            dropped = {**dropped, **dict.fromkeys(losers, look)}
    if unsettled or not is_decided:
        return LookOutcome(dropped, None)
    checks = tuple(each.criterion for each in inputs.quantities if each.is_rule and each.method == CHECK)
    passes = "pass" in decisions.values() or bool(dropped)
    return LookOutcome(dropped, Stop(passes, checks, any(rule.must_pass for rule in inputs.case_rules)))


def replay(table: Judgments, rules: Rules, facts: RunFacts, *, complete: bool) -> Replay:
    """Take each look again, as a live run would have. `facts.total_units` must be known."""
    if not (rules.stop_early and complete):
        return Replay(table, _look_at(table, rules, facts) if rules.stop_early else Look(), {}, table)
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
    of_all_systems = table.filter(place < first_drop) if first_drop else seen
    kept, look = _without_dropped(seen, rules, outcome.dropped), _look_at(seen, rules, facts)
    return Replay(kept, look, outcome.dropped, of_all_systems, _rows_for_rules(table, kept, rules))


def own_rows(table: Judgments, facts: RunFacts) -> Judgments:
    """Return the rows of the user's own cases, or none unless the run has model-written ones too."""
    written = model_written_ids(table)
    is_mixed = facts.model_written or len(written)
    return table.filter(~pl.col("id").is_in(written.implode())) if is_mixed else table.clear()


def savings(replayed: Replay, facts: RunFacts, own: Judgments) -> EarlyStop:
    """Count the calls saved at the judged cases' rate, which is all that a live run can know."""
    look, first = replayed.look, spending(replayed.of_all_systems)
    is_early = look.size < look.sizes[-1] or bool(replayed.dropped)
    stopped = is_early and not (facts.cut_short or facts.broken)
    in_all = first.calls * (facts.total_cases or first.cases) / first.cases if stopped and first.cases else 0
    ruled = replayed.table if replayed.of_rules is None else replayed.of_rules
    spent = spending(pl.concat([replayed.table, ruled.filter(MUST_PASS), own]))
    looks = sum(size <= look.size for size in look.sizes)
    return EarlyStop(stopped=stopped, looks=looks, calls_saved=max(round(in_all) - spent.calls, 0))


def with_totals(facts: RunFacts, table: Judgments) -> RunFacts:
    """Add what a live run knows of all its cases before it starts, which recorded judgments show."""
    if facts.total_cases or table.is_empty():
        return structs.replace(facts, total_units=max(facts.total_units or 0, _units(table).n_unique(), 1))
    sizes = _unit_sizes(table)
    tasks = table.drop_nulls("task").group_by("task").agg(pl.col("id").n_unique())["id"]
    return structs.replace(
        facts,
        total_cases=int(sizes.sum()),
        model_written=len(model_written_ids(table)),
        total_units=len(sizes),
        effective_units=effective_count(sizes),
        total_tasks=int((tasks > 1).sum()),
        total_parts=count_expected_parts(table) + count_shared_items(table),
    )


def _fail_is_settled(candidate: Candidate) -> bool:
    failing = [test for test in (*candidate.tests, *candidate.guards) if test.decision == "fail"]
    if candidate.gate.edition == 1:  # it was enough that the estimate was past any margin
        return any(
            test.margin == NO_LIMIT or (test.gain and test.gain.estimate < -test.margin) for test in failing
        )
    return any(_chance_of_failing(test, candidate) >= 1 - _CHANCE_OF_ANOTHER_END for test in failing)


def _pass_is_settled(candidate: Candidate) -> bool:
    if candidate.has_only_rules:  # in a ranking, its rules can be finished later with no more judging
        return ranked_quantity(candidate.inputs) is not None
    # With no margin, a pass only means that no loss has shown yet, unless the criterion has improved.
    unlimited = (each.comparison for each in candidate.compared if each.comparison.margin is None)
    return (
        (candidate.is_unchanged or all(each.outcome == "better" for each in unlimited))
        and _rare_losses_would_show(candidate)
        and missing.is_surely_little(candidate)
        and _is_surely_consistent(candidate)
        and tasks_are_surely_shared(candidate)
        and _every_part_has_come_up(candidate)
        and _no_loss_is_coming(candidate)
    )


def _every_part_has_come_up(candidate: Candidate) -> bool:
    """Say whether each class, field and item has a few cases. One that has hardly come up could be lost."""
    inputs = candidate.inputs
    own = [each.found.sample for each in inputs.part_changes if each.found.sample.system == candidate.name]
    seen = sum(part.kind != "invented_fields" for each in inputs.check_parts for part in each.parts)
    seen += sum(len(each.parts) for each in item_parts(inputs.items, None))
    is_enough = all(side.units >= _FEWEST_OF_A_PART for each in own for side in each.sides)
    return not own or (is_enough and seen >= inputs.facts.total_parts)


def _rare_losses_would_show(candidate: Candidate) -> bool:
    sampled = (test.sample for test in candidate.tests if test.sample and test.units is not None)
    return all(_has_enough_cases(each.quantity.rarest_loss, each.units) for each in sampled) and all(
        _has_enough_cases(RARE_RISE, each.test.units or 0) for each in candidate.gated_means
    )


def _has_enough_cases(share: float | None, units: int) -> bool:
    """Say whether a drop in this share of cases would have appeared. No interval allows for one unseen."""
    return (1 - (share or 1)) ** units <= _MISSING_EVERY_DROP


def _is_surely_consistent(candidate: Candidate) -> bool:
    """Say whether consistency is surely over its limit. Among many looks, one would clear it by luck."""
    inputs = candidate.inputs
    return all(
        wilson(position.consistency or 0, min(position.pairs, found.sample.n), inputs.look.alpha)[0] >= least
        for found in candidate.compared
        if position_decides(found.sample, inputs.rules, found.few_changed)
        for position, least in consistency_limits(found, inputs)
    )


def _no_loss_is_coming(candidate: Candidate) -> bool:
    """Say whether no guard, and no margin that nobody wrote, is likely to fail on the cases left."""
    inputs, gate = candidate.inputs, candidate.gate
    has_task_guards = gate.each_task is not False and bool(candidate.compared) and not candidate.is_unchanged
    if gate.edition == 1:
        return not has_task_guards
    sizes = inputs.table.drop_nulls("task").group_by("task").agg(pl.col("case").n_unique())["case"]
    if has_task_guards and (sizes > 1).sum() < inputs.facts.total_tasks:
        return False  # a task that has hardly come up could still fail
    tests = (*candidate.tests, *candidate.guards)
    return sum(_chance_of_failing(test, candidate, at_most=True) for test in tests) < _CHANCE_OF_ANOTHER_END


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


def _droppable(standings: Standings) -> list[str]:
    """Return the systems that cannot be best. With measures a cheap near-equal is sought, and so stays."""
    losers = (system for system in standings.remaining if system not in standings.contenders)
    margin = standings.evidence.margin
    return [system for system in losers if not standings.prices or standings.is_beaten(system, margin)]


def _ranking_is_settled(standings: Standings) -> bool:
    """Say whether the leader is surely near the best, and so is the cheapest system still in question."""
    out = {
        *_droppable(standings),
        *(system for system, each in standings.decisions.items() if each == "fail"),
    }
    wanted = [system for system in standings.cheapest_first if standings.prices and system not in out][:1]
    return all(_is_surely_near(standings, system) for system in {standings.best, *wanted})


def _is_surely_near(standings: Standings, system: str) -> bool:
    evidence = standings.evidence
    is_alone = standings.contenders == [system]
    return standings.is_near_the_best(system) and (
        is_alone or _has_enough_cases(evidence.quantity.rarest_loss, evidence.units[system])
    )


def _large_groups_are_met(table: Judgments, facts: RunFacts) -> bool:
    """Say whether the groups so far weigh as much as the first look would with groups of one size.

    A few large groups may carry the mean, and small ones say nothing of them.
    """
    if not (facts.effective_units and facts.total_cases):
        return True
    share_met = float((_unit_sizes(table) ** 2).sum()) * facts.effective_units / facts.total_cases**2
    return round(share_met * facts.effective_units, 6) >= FIRST_LOOK


def _look_at(table: Judgments, rules: Rules, facts: RunFacts) -> Look:
    """Return the look that a table of this size is.

    A comparison stops only where the whole run would very probably agree, so its earlier looks add little
    chance of error. Its last one is therefore plain, and a run that never stops decides as any other.
    """
    size = max(_units(table).n_unique(), 1)
    ends_plainly = rules.baseline is not None and rules.gate.edition > 1
    return Look(_sizes(max(facts.total_units or 0, size), rules), size, ends_plainly)


def _without_dropped(table: Judgments, rules: Rules, dropped: Dropped) -> Judgments:
    """Leave out each dropped system's rows past its last look. `table` must hold the first cases."""
    if not dropped:
        return table
    sizes, place = {system: look.size for system, look in dropped.items()}, _places(table, rules)
    last = pl.min_horizontal(pl.col("system", "system_a", "system_b").replace_strict(sizes, default=None))
    return table.filter((last > place).fill_null(True))


def _rows_for_rules(table: Judgments, seen: Judgments, rules: Rules) -> Judgments | None:
    """Return the rows that rules count, if they are more than those `seen` by the last look."""
    ruled = [*rules.gate.min, *(each.name for each in rules.criteria if each.max_failures is not None)]
    is_checked = pl.col("method").eq_missing(CHECK) & pl.col("criterion").is_in(ruled)
    rows = table.filter(pl.col("id").is_in(seen["id"].unique().implode()) | is_checked | MUST_PASS)
    return rows if len(rows) > len(seen) else None


def _places(table: Judgments, rules: Rules) -> pl.Series:
    """Return the place of each row's unit in the order of judging."""
    units = _units(table)
    order = _in_seeded_order(units.unique().to_list(), rules.seed)
    return units.replace_strict(pl.Series(order), pl.int_range(len(order), eager=True))


def _units(table: Judgments) -> pl.Series:
    """Return each row's group, or else its case. A row with no group of its own has that of its case."""
    if not table["group"].count():
        return table["id"]
    return table.select(pl.col("group").max().over("id").fill_null(pl.col("id"))).to_series()


def _unit_sizes(table: Judgments) -> Floats:
    cases = table.select("id", unit=_units(table)).group_by("unit").agg(pl.col("id").n_unique())
    return cases["id"].sort().cast(pl.Float64).to_numpy()


def _in_seeded_order(units: Iterable[str], seed: int) -> list[str]:
    """Order the units by a hash of each name, so that any subset keeps its order."""
    return sorted(set(units), key=lambda unit: hashlib.sha256(f"{seed}:{unit}".encode()).digest())


def _sizes(total: int, rules: Rules) -> tuple[int, ...]:
    return look_sizes(total, max(FIRST_LOOK, rules.gate.min_cases))
