"""The gate's rules on missing judgments. A judge tends to fail on exactly the outputs that went wrong."""

from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from shinpan.analysis import findings as say
from shinpan.analysis.candidates import Entrant
from shinpan.analysis.comparisons import Contest, gains_of
from shinpan.analysis.evidence import Evidence
from shinpan.analysis.findings import Finding
from shinpan.analysis.no_claims import NO_CLAIM
from shinpan.analysis.readings import Reading
from shinpan.stats.inference import Inference
from shinpan.stats.significance import sign_test

MOST_MISSING = 0.2
UNEVEN_MISSING_P = 0.01


@dataclass(frozen=True)
class MissingCases:
    """The cases of one reading that lack a judgment: of one of a panel's judges, or with none of them all."""

    reading: Reading
    judge: str | None
    of_candidate: frozenset[int]
    of_baseline: frozenset[int]


def missing_cases(entrant: Entrant) -> Iterator[MissingCases]:
    evidence = entrant.evidence
    for contest in entrant.contests:
        if contest.reading.measure.method != NO_CLAIM:  # it lacks just what its `facts` criterion lacks
            yield from _by_judge(contest.reading, evidence.panel_missing_pairs, compared=True)
    for floor in entrant.minimums:
        is_score = floor.reading.measure.kind == "score"
        panel = evidence.panel_missing_scores if is_score else evidence.panel_missing_pairs
        yield from _by_judge(floor.reading, panel, compared=False)


def much_missing(entrant: Entrant) -> Iterator[Finding]:
    said = set()
    for missing in missing_cases(entrant):
        measure, asked = missing.reading.measure, len(missing.reading.cases)
        sides = [
            (entrant.name, missing.of_candidate),
            (entrant.evidence.rules.baseline or "", missing.of_baseline),
        ]
        for system, cases in sides:
            if len(cases) / asked >= MOST_MISSING and (system, measure) not in said:
                said.add((system, measure))
                yield say.much_missing(system, measure, len(cases), asked, missing.judge)


def uneven_missing(entrant: Entrant) -> Iterator[Finding]:
    for judge, only_baseline, only_candidate in one_sided_counts(entrant):
        if sign_test(only_baseline, only_candidate) < UNEVEN_MISSING_P:
            yield say.uneven_missing(entrant.contests[0].comparison, only_baseline, only_candidate, judge)
            return


def one_sided_counts(entrant: Entrant) -> Iterator[tuple[str | None, int, int]]:
    """By judge, the cases that lack some score only for the baseline, and only for the candidate."""
    scored = [contest.reading for contest in entrant.contests if contest.reading.measure.kind == "score"]
    by_judge: dict[str | None, tuple[set[int], set[int]]] = {}
    for reading in scored:
        for missing in _by_judge(reading, entrant.evidence.panel_missing_pairs, compared=True):
            old, new = by_judge.setdefault(missing.judge, (set(), set()))
            old |= missing.of_baseline
            new |= missing.of_candidate
    return ((judge, len(old - new), len(new - old)) for judge, (old, new) in by_judge.items())


def worst_case(entrant: Entrant) -> Iterator[Finding]:
    """What passes must still pass, with its interval, had all that is missing gone as badly as it could."""
    for contest in entrant.contests:
        margin, measure = contest.comparison.margin, contest.reading.measure
        if margin is None or not contest.passes or contest.few_changed or entrant.is_unchanged:
            continue
        for inference in worst_inferences(contest, entrant.evidence):
            if gains_of(inference, measure, entrant.evidence.look.alpha)[0] <= -margin:
                yield say.missing_could_hide_loss(contest, _filled(contest.reading), inference.estimate)
                break
    for floor in entrant.floors:
        if floor.is_met and (worst := floor.worst_case) and not worst.is_met:
            yield say.missing_could_hide_shortfall(worst, _filled(floor.reading))


def worst_inferences(contest: Contest, evidence: Evidence) -> list[Inference]:
    """Each estimate that the gate tests, in the worst case. None where nothing is missing."""
    worst = contest.reading.worst_case
    if worst is None:
        return []
    controlled = evidence.rules.gate.length_controlled and worst.measure.is_judged
    return [each for each in (worst.best, worst.controlled if controlled else None) if each]


def is_surely_better(contest: Contest, evidence: Evidence) -> bool:
    """A gain that the missing cases cannot have made."""
    measure, alpha = contest.reading.measure, evidence.look.alpha
    return contest.comparison.outcome == "better" and all(
        gains_of(inference, measure, alpha)[0] > 0 for inference in worst_inferences(contest, evidence)
    )


def _filled(reading: Reading) -> int:
    return int(reading.cases["worst"].ne_missing(reading.cases["value"]).sum())


def _by_judge(reading: Reading, panel: pl.DataFrame, *, compared: bool) -> Iterator[MissingCases]:
    """Each judge's share is of all the cases, so that a cascade's few hard ones do not count as many."""
    measure, tables = reading.measure, dict[str | None, pl.DataFrame]({None: reading.cases})
    if len(panel):
        own = panel.filter(kind=measure.kind, criterion=measure.criterion, candidate=reading.system)
        by_judge = own.drop_nulls("judge").partition_by("judge", as_dict=True)
        tables |= {judge: by_judge[judge,] for (judge,) in sorted(by_judge)}
    two_sides = compared and measure.kind == "score"
    for judge, cases in tables.items():
        new, old = (
            frozenset(cases["id"].filter(cases[side].is_null()))
            for side in ("candidate_value", "baseline_value")
        )
        yield MissingCases(reading, judge, new, old if two_sides else frozenset())
