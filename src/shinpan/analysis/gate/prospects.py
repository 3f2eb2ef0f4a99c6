"""How likely a harmless change is to pass, worked out before anything is judged."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from shinpan.analysis.gate.tests import NO_LIMIT, Gain, Test
from shinpan.judgments import OVERALL
from shinpan.methods.registry import METHODS
from shinpan.run_record import ByCase
from shinpan.stats.inference import ALPHA, Floats, infer_mean
from shinpan.stats.power import OF_SAMPLING
from shinpan.suite.criteria import Criterion
from shinpan.suite.rules import Rules

LIKELY = 0.9
_DRAWS = 200
_MOST_DRAWN = 2000  # cases. A larger set is drawn as one of this size with a wider margin
_FEWEST_PAST = 10  # cases of an earlier run, for its spread to be believed
_SIZES = (30, 50, 75, 100, 150, 200, 300, 500, 750, 1000, 2000, 5000, 10_000)
# How far a case's two outputs usually lie apart, as shares of the scale, in a hundred cases.
_USUAL_SCORES = np.repeat([0, 0.25, 0.5], [49, 45, 6])  # a paired SD of 0.83 on a scale of 1 to 5
_USUAL_PASS_FAIL = np.repeat([0.0, 1.0], [86, 14])
_USUAL_VERDICTS = np.repeat([0, 0.5], [23, 77])
_USUAL_CONSISTENCY = 0.85


@dataclass(frozen=True)
class Prospect:
    chance: float
    enough_cases: int | None  # for the chance to be LIKELY, where it is not yet and some number would do
    is_from_last_run: bool


@dataclass(frozen=True)
class _Spread:
    gaps: Floats  # between a case's two outputs, as shares of the scale
    step: float
    margin: float
    is_written: bool
    is_past: bool


def prospect_of(rules: Rules, units: int, trials: int, last_run: ByCase | None) -> Prospect | None:
    """Return None where no criterion is compared with a baseline. `units` are groups, or else cases."""
    if rules.baseline is None or rules.gate.require != "no_regression":
        return None
    spreads = list(_spreads(rules, trials, last_run))
    if not spreads:
        return None

    def chance_with(size: int) -> float:
        size = size if rules.paired else size // 2
        if size < rules.gate.min_cases:
            return 0.0
        return math.prod(_chance_of_passing(each, size, len(spreads), rules.seed) for each in spreads)

    chance = chance_with(units)
    larger = (size for size in _SIZES if size > units and chance < LIKELY)
    enough = next((size for size in larger if chance_with(size) >= LIKELY), None)
    return Prospect(round(chance, 2), enough, all(each.is_past for each in spreads))


def _spreads(rules: Rules, trials: int, last_run: ByCase | None) -> Iterator[_Spread]:
    narrowing = math.sqrt(1 - OF_SAMPLING + OF_SAMPLING / trials)
    for kind, criterion in _compared(rules):
        margin, is_verdict = rules.margin_on(criterion) or NO_LIMIT, kind == "verdict"
        is_pass_fail = criterion.check is not None or tuple(criterion.scale) == (0, 1)
        is_pass_fail &= not (is_verdict or _is_computed(criterion))
        usual = _USUAL_VERDICTS if is_verdict else _USUAL_PASS_FAIL if is_pass_fail else _USUAL_SCORES
        past = _past_gaps(last_run, kind, criterion.name) if rules.paired else None
        yield _Spread(
            # Without pairs, the cases' own differences no longer cancel.
            usual * narrowing * (1 if rules.paired else math.sqrt(2)) if past is None else past,
            step=0.5 if is_verdict else 1.0 if is_pass_fail else 0.25,
            margin=margin * (_USUAL_CONSISTENCY if is_verdict and rules.combine == "verdict" else 1),
            is_written=rules.writes_margin_on(criterion) and margin != NO_LIMIT,
            is_past=past is not None,
        )


def _compared(rules: Rules) -> Iterator[tuple[str, Criterion]]:
    """Yield what must rule out a loss: the scored criteria that are no rules, and the deciding verdicts."""
    gated = [each for each in rules.criteria if each.gated and each.method in METHODS]
    verdicts = [each for each in gated if METHODS[each.method or ""].compares]
    for each in gated:
        if each not in verdicts and (each.max_failures is None or each.has_own_margin):
            yield "score", each
    if len(verdicts) == 1:
        yield "verdict", verdicts[0].changed(name=OVERALL)
    elif verdicts:
        own = (each for each in verdicts if each.has_own_margin or each.name in rules.gate.criteria)
        yield from (("verdict", each) for each in (Criterion(name=OVERALL), *own))


def _is_computed(criterion: Criterion) -> bool:
    """Say whether code works a graded score out, as it does for facts and retrieval."""
    spec = METHODS[criterion.method or ""]
    return bool(spec.bind and spec.scale) or bool(criterion.check and criterion.check.retrieval)


def _past_gaps(last_run: ByCase | None, kind: str, criterion: str) -> Floats | None:
    """Return how the last run's cases lay around its mean change. Outputs that were all alike say nothing."""
    if last_run is None:
        return None
    rows = last_run.filter(pl.col("baseline").is_not_null(), kind=kind, criterion=criterion).drop_nulls(
        "gain"
    )
    gaps = rows.select(pl.col("gain") - pl.col("gain").mean().over("candidate")).to_series().to_numpy()
    return (
        gaps / (2 if kind == "verdict" else 1) if len(gaps) >= _FEWEST_PAST and np.ptp(gaps) > 1e-9 else None
    )


def _chance_of_passing(spread: _Spread, size: int, comparisons: int, seed: int) -> float:
    """Put samples with no true change to the gate's own interval and test."""
    chance, drawn = np.random.default_rng(seed), min(size, _MOST_DRAWN)
    margin, passes = spread.margin * math.sqrt(size / drawn), 0
    for _ in range(_DRAWS):
        found = infer_mean(chance.choice(spread.gaps, drawn) * chance.choice([-1, 1], drawn), spread.step)
        passes += Test(
            kind="criterion",
            system="",
            gain=Gain.of(found, ALPHA) if found else None,
            margin=margin,
            accepted=margin if spread.is_written else 0,
            is_proven=found is not None and found.p() < ALPHA / comparisons,
        ).passes
    return passes / _DRAWS
