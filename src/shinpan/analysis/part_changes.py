"""Each field, class and item against the baseline, and whether a collapse in a few cases could be noise."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import polars as pl

from shinpan.analysis.items import ItemParts
from shinpan.analysis.labels import with_labels
from shinpan.analysis.margins import Compared, compare
from shinpan.analysis.parts import CheckParts, Part
from shinpan.analysis.samples import Sample, differences
from shinpan.analysis.tests import about
from shinpan.analysis.values import case_tables
from shinpan.judgments import CHECK, CODED_SCHEMA, CodedJudgments
from shinpan.messages import listed, message
from shinpan.result import OTHER_FIELDS
from shinpan.stats.classes import collapses_by_noise, with_counts
from shinpan.stats.inference import Inference
from shinpan.text import short

# A collapse that is not proven withholds a pass, unless noise would give one like it in more runs than this.
_MOST_BY_NOISE = 0.1


@dataclass(frozen=True)
class PartChange:
    part: Part
    found: Compared
    whole: Compared  # its criterion's own comparison
    by_noise: float | None = None  # where the part collapsed, how many such collapses noise would give

    @property
    def is_doubted(self) -> bool:
        if self.found.sample.corrected:  # people have overruled the counts
            return False
        margin = self.found.comparison.margin
        is_unlikely = self.by_noise is not None and self.by_noise <= _MOST_BY_NOISE
        return is_unlikely and margin is not None and self.worst_change < -margin

    @cached_property
    def worst_change(self) -> float:
        old, new = _shares(self.found.sample.worst_case or self.found.sample)
        return round(new - old, 10)

    def inference(self, *, at_worst: bool = False) -> Inference | None:
        sample = self.found.sample.worst_case if at_worst else self.found.sample
        if sample is None or sample.plain is None:
            return None
        if sample.corrected:
            return sample.best
        units = sample.sides[0].effective_units, sample.effective_units
        return with_counts(sample.plain, _shares(sample)[0], units)

    def values(self, ids: pl.Series) -> dict[str, object]:
        """Return what its guard's sentences are filled with."""
        sample, name = self.found.sample, self.part.name
        old, new = _shares(sample)
        is_invented = self.part.kind == "invented_fields"
        lost = sample.cases.filter(pl.col("value") < (0 if len(sample.sides) == 1 else 1))["case"]
        return about(sample.system, self.whole.sample.quantity) | {
            "criterion": self.part.criterion,
            "part": name,
            "excerpt": short(name),
            "invented": message(
                f"classes.phrase.{'other_fields' if name == OTHER_FIELDS else 'field'}", part=name
            ),
            "old": None if sample.mean is None else 1 - old if is_invented else old,
            "new": None if sample.mean is None else 1 - new if is_invented else new,
            "size": sample.n,
            "ids": listed(ids.gather(lost).to_list() or [""]),
        }


def part_changes(
    check: CheckParts | ItemParts,
    compared: Sequence[Compared],
    is_flaky_in: Callable[[Sample, pl.Series, int], bool],
) -> Iterator[PartChange]:
    """Compare the parts as criteria are, so that trials, groups, failures and gaps count in the same way."""
    own = (each for each in compared if each.sample.quantity.key == ("score", check.criterion))
    wholes = {each.sample.system: each for each in own if not each.identical}
    if not wholes:
        return
    first = next(iter(wholes.values()))
    rules, quantity = first.rules, first.sample.quantity
    switched_on = dict(rules.gate.guards, item=rules.gate.guards.each_item)
    guarded = [place for place, part in enumerate(check.parts) if switched_on[part.kind]]
    if not (guarded and quantity.decides) or quantity.lower_is_better or rules.gate.require == "nothing":
        return
    shape = replace(quantity, step=1.0, weight=0.0, max_failures=None, underflow=0)
    quantities = [replace(shape, criterion=str(place)) for place in guarded]
    method = None if quantity.is_judged else CHECK
    table = _as_judgments(check.scores, guarded, method)
    scores, pairs = case_tables(table, rules, quantities)
    if isinstance(check, ItemParts) and (labels := check.labels) is not None:
        labelled = case_tables(_as_judgments(labels, guarded, method), rules, quantities)
        scores, pairs = map(with_labels, (scores, pairs), labelled)
    samples = [
        each
        for each in differences(table, scores.cases, pairs.cases, quantities, rules)
        if each.system in wholes
    ]

    def is_flaky(sample: Sample) -> bool:
        return is_flaky_in(sample, sample.cases["case"], len(guarded))

    plain = rules.changed(gate=rules.gate.changed(length_controlled=False))
    found = compare(samples, plain, first.look, {}, {}, fails_as_often=is_flaky)
    for system, whole in wholes.items():
        changes = (
            PartChange(check.parts[int(each.sample.quantity.criterion)], each, whole)
            for each in found
            if each.sample.system == system and all(len(side.cases) for side in each.sample.sides)
        )
        elsewhere = check.noise_elsewhere(system, rules) if isinstance(check, ItemParts) else (0, 0)
        yield from _with_noise(list(changes), elsewhere)


def _as_judgments(scores: pl.DataFrame, guarded: Sequence[int], method: str | None) -> CodedJudgments:
    """Make each part a pass/fail criterion, named by its place."""
    rows = scores.filter(pl.col("part").is_in(guarded)).with_columns(
        criterion=pl.col("part").cast(pl.String).cast(pl.Categorical),
        kind=pl.lit("score", pl.Categorical),
        method=pl.lit(method, pl.String),
        scale_min=0.0,
        scale_max=1.0,
    )
    table = pl.concat([pl.DataFrame(schema=CODED_SCHEMA), rows.drop("part")], how="diagonal")
    return table.with_columns(pl.col("repeat").fill_null(0))


def _with_noise(changes: Sequence[PartChange], elsewhere: tuple[float, float]) -> list[PartChange]:
    """Hold each collapse against how often the run loses a right answer, in any part or `elsewhere`."""
    places = [place for place, each in enumerate(changes) if each.part.kind != "invented_fields"]
    if not places:
        return list(changes)
    had, lost, turned, out_of = zip(*(_counts(changes[place].found.sample) for place in places), strict=True)
    noise = (sum(turned) + elsewhere[0]) / max(sum(out_of) + elsewhere[1], 1e-9)
    by_noise = collapses_by_noise(had, lost, min(noise, 1.0))
    found = {places[place]: expected for place, expected in by_noise.items()}
    return [replace(each, by_noise=found.get(place)) for place, each in enumerate(changes)]


def _counts(sample: Sample) -> tuple[int, int, float, float]:
    """Count the units that the baseline had right and the net loss of those, with any gaps at their worst.

    The other two counts give the run's noise: the right answers that turned wrong, and what they are out of.
    """
    worst = sample.worst_case or sample
    old, new = _shares(worst)
    units = min(side.effective_units for side in worst.sides)
    had = max(round(old * units), old > 0)
    lost = round(had * max(1 - new / old, 0)) if old else 0
    if len(sample.sides) > 1:  # no case has both answers, so any wrong one may have been right before
        return had, lost, float((1 - sample.values).sum()), sample.n
    both = sample.cases.drop_nulls("value")
    return had, lost, -float(both["value"].clip(upper_bound=0).sum()), float(both["baseline_value"].sum())


def _shares(sample: Sample) -> tuple[float, float]:
    """Return the baseline's share of right answers, and the candidate's."""
    if len(sample.sides) > 1:
        old, new = (side.mean or 0.0 for side in sample.sides)
        return old, new if sample.mean is None else min(max(old + sample.mean, 0.0), 1.0)
    # Where the baseline has no answer, the worst case has taken it to be right.
    before = sample.cases.drop_nulls("value").select(pl.col("baseline_value").fill_null(1).mean()).item()
    old = float(before or 0)
    return old, min(max(round(old + (sample.mean or 0), 10), 0.0), 1.0)
