"""Early stopping: the order of the cases, the planned looks, and whether a look has decided the gate."""

import hashlib
from collections.abc import Iterable
from itertools import pairwise

import polars as pl

from shinpan.analysis.baseline import choose_baseline
from shinpan.analysis.cascade import apply_cascade
from shinpan.analysis.comparisons import Contest, position_decides
from shinpan.analysis.evidence import gather
from shinpan.analysis.gate import Entrant, consistency_limits, decide, entrants
from shinpan.result import Decision
from shinpan.run_record import RunFacts
from shinpan.stats.sequential import FIRST_LOOK, Look, look_sizes
from shinpan.stats.significance import wilson
from shinpan.suite.rules import Rules

_SERIES = ("system", "system_a", "system_b", "criterion")


def stages(units: Iterable[str], rules: Rules) -> list[list[str]]:
    """The groups, or cases, to add before each look."""
    order = _in_seeded_order(units, rules.seed)
    return [order[start:end] for start, end in pairwise((0, *_sizes(len(order), rules)))]


def is_decided(table: pl.DataFrame, rules: Rules, facts: RunFacts) -> bool:
    """Whether the other cases can be left unjudged. Only a pass or a fail of every system stops a run."""
    if table.is_empty():
        return False
    rules = rules.model_copy(update={"baseline": choose_baseline(table, rules.baseline)})
    look = look_at(table, rules, facts)
    evidence = gather(apply_cascade(table, rules, None)[0] if rules.cascade else table, rules, facts, look)
    decisions, systems = decide(evidence).candidates, entrants(evidence)
    return bool(systems) and all(_is_settled(system, decisions[system.name]) for system in systems)


def look_at(table: pl.DataFrame, rules: Rules, facts: RunFacts) -> Look:
    """The look that a table of this size is."""
    size = max(_units(table).n_unique(), 1)
    return Look(_sizes(max(facts.total_units or 0, size), rules), size)


def replay(table: pl.DataFrame, rules: Rules, facts: RunFacts) -> pl.DataFrame:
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
        if seen.n_unique(_SERIES) == series and is_decided(seen, rules, facts):
            return seen
    return table


def _units(table: pl.DataFrame) -> pl.Series:
    """Each row's group, or its case. A row with no group of its own belongs to that of its case."""
    if not table["group"].count():
        return table["id"]
    return table.select(pl.col("group").max().over("id").fill_null(pl.col("id"))).to_series()


def _in_seeded_order(units: Iterable[str], seed: int) -> list[str]:
    """By a hash of each name, so that any subset keeps its order."""
    return sorted(set(units), key=lambda unit: hashlib.sha256(f"{seed}:{unit}".encode()).digest())


def _sizes(total: int, rules: Rules) -> tuple[int, ...]:
    return look_sizes(total, max(FIRST_LOOK, rules.gate.min_cases))


def _is_settled(entrant: Entrant, decision: Decision) -> bool:
    if decision == "fail":
        return any(map(_is_past_margin, entrant.contests)) or any(
            floor.clearance[1] < 0 for floor in entrant.floors
        )
    # With no margin, a pass only means that no loss has shown yet, unless every criterion has improved.
    improved = all(contest.comparison.outcome == "better" for contest in entrant.contests)
    unchanged = entrant.name in entrant.evidence.facts.identical
    passes = decision == "pass" and (entrant.gate.margin is not None or improved or unchanged)
    return passes and _is_surely_consistent(entrant)


def _is_surely_consistent(entrant: Entrant) -> bool:
    """Among many looks, one would otherwise find a judge just over the limit by luck."""
    evidence = entrant.evidence
    return all(
        wilson(position.consistency or 0, min(position.pairs, contest.reading.n), evidence.look.alpha)[0]
        >= least
        for contest in entrant.contests
        if position_decides(contest.reading, evidence.rules)
        for position, least in consistency_limits(contest, evidence)
    )


def _is_past_margin(contest: Contest) -> bool:
    """A smaller loss fails only while its interval is wide, and more cases could turn it into a pass."""
    measure = contest.reading.measure
    gain = measure.sign * ((contest.tested.estimate or 0) - measure.even)
    return contest.fails and gain < -(contest.comparison.margin or 0)
