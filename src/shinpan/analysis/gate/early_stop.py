"""Early stopping: the order of the cases, the planned looks, and whether a look has decided the gate."""

import dataclasses
import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import pairwise

import polars as pl
from msgspec.structs import replace

from shinpan.analysis.cascade.routing import apply_cascade
from shinpan.analysis.frames.baseline import choose_baseline
from shinpan.analysis.gate.candidates import Candidate
from shinpan.analysis.gate.decision import decide
from shinpan.analysis.gate.gate_input import applicable, gate_input
from shinpan.analysis.gate.settling import is_settled
from shinpan.analysis.ranking.dropping import hopeless, ranking_is_settled
from shinpan.analysis.ranking.standings import ranked_quantity, standings_of
from shinpan.judgments import CHECK, MUST_PASS, Judgments
from shinpan.result import Decision
from shinpan.run_record import RunFacts
from shinpan.stats.inference import Floats, effective_count
from shinpan.stats.sequential import FIRST_LOOK, Look, look_sizes
from shinpan.suite.rules import Rules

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
        return replace(facts, total_units=max(facts.total_units or 0, _units(table).n_unique(), 1))
    sizes = _unit_sizes(table)
    tasks = table.drop_nulls("task").group_by("task").agg(pl.col("id").n_unique())["id"]
    return replace(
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
