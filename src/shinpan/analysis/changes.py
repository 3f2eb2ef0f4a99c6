"""How each figure changed from one saved run to the next, with its interval."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import polars as pl

from shinpan.analysis.analyse import gate_input_of_run
from shinpan.analysis.gate_input import GateInput, gate_input
from shinpan.analysis.samples import Sample, UnpairedSample
from shinpan.analysis.values import DIGITS
from shinpan.calls import digest
from shinpan.cases import Case
from shinpan.judgments import MEASURE, SCHEMA, Judgments
from shinpan.result import Comparison, MeasureComparison, MeasureSummary, RunChange
from shinpan.run_record import RunFacts, RunRecord
from shinpan.stats.inference import Look
from shinpan.suite.schema import Criterion, Gate, Rules

_LEAST_SHARED = 0.8  # of the smaller run's cases, for pairing to say more than using them all
_EARLIER, _LATER = "earlier", "later"
_A_TIME = re.compile(
    r"(?<![a-z])(latency|duration|elapsed|(run)?time|ttft|ms|s|secs?|seconds)(?![a-z])|時間|秒", re.IGNORECASE
)

Figure = Literal["score", "verdict", "measure"]


@dataclass(frozen=True)
class RunValues:
    run: int | None  # none until it is saved
    inputs: GateInput
    keys: pl.Series  # by number, as `case_keys` gives them
    systems: Sequence[str]  # without a pinned baseline, whose outputs are another run's
    pinned: tuple[int, str] | None  # that baseline's run and system
    measures: Mapping[tuple[str, str], MeasureSummary]  # by system and measure
    ran: Collection[str]  # the systems that were run, and not read from a file

    def samples(self, system: str) -> dict[tuple[str, str], Sample]:
        verdicts = (each.sample for each in self.inputs.compared if each.comparison.kind == "verdict")
        found = (each for each in (*self.inputs.score_samples, *verdicts) if each.system == system)
        return {each.quantity.key: each for each in found}

    def judged_under(self, sample: Sample) -> object:
        """Return what must be equal for two runs' figures to be compared.

        A win rate also depends on its baseline. A weighted overall has no rows, and rests on all of them.
        """
        quantity, table = sample.quantity, self.inputs.table
        rows = table.filter(kind=quantity.kind, criterion=quantity.criterion)
        signed = (rows if len(rows) else table)["judge", "signature", "system_a"].drop_nulls("signature")
        weights = () if len(rows) else [each.weight for each in self.inputs.quantities]
        rival = self.pinned if quantity.kind == "verdict" else None
        return set(signed.unique().rows()), quantity.scale, quantity.lower_is_better, weights, rival


def case_keys(cases: Sequence[Case]) -> dict[str, str]:
    """Return, by id, what each case is known by from run to run: its input, since rows get renumbered."""
    counts = Counter(case.input for case in cases)
    return {case.id: digest(case.input, case.id if counts[case.input] > 1 else None) for case in cases}


def run_values(record: RunRecord) -> RunValues:
    inputs = gate_input_of_run(record, record.labels)
    known = case_keys(record.cases)
    keys = pl.Series([known.get(id, id) for id in inputs.ids], dtype=pl.String)
    result = record.result
    pinned = result.compared_runs.baseline if result.compared_runs else None
    has_run = result.usage.system_calls or result.usage.system_cached
    return RunValues(
        record.origin.number,
        inputs,
        keys,
        systems=[name for name in inputs.systems if pinned is None or name != pinned.called],
        pinned=(pinned.run, pinned.system) if pinned else None,
        measures={(each.system, each.measure): each for each in result.measures},
        ran=record.versions or (inputs.systems if has_run else ()),  # earlier releases kept no versions
    )


def changes_between(earlier: RunValues, later: RunValues) -> Iterator[RunChange]:
    """Yield the changes of each system that both runs have, or of their only systems."""
    before, after = earlier.systems, later.systems
    names = {name: name for name in after if name in before}
    for system, known_as in ({after[0]: before[0]} if len(before) == len(after) == 1 else names).items():
        yield from changes_of(system, known_as, earlier, later)


def changes_of(system: str, known_as: str, earlier: RunValues, later: RunValues) -> Iterator[RunChange]:
    """Yield the changes of one system, which the earlier run called `known_as`."""
    assert earlier.run is not None
    change = partial(RunChange, run=later.run, earlier_run=earlier.run, system=system)
    theirs, old, new = earlier.samples(known_as), [], []
    for key, sample in later.samples(system).items():
        if key in theirs and earlier.judged_under(theirs[key]) == later.judged_under(sample):
            old.append(theirs[key])
            new.append(sample)
        elif key in theirs:
            yield change(kind=sample.quantity.kind, name=sample.quantity.criterion, pairing="not_comparable")
    if not new:
        return
    sides = _as_scores(earlier, known_as, old, _EARLIER), _as_scores(later, system, new, _LATER)
    # A time that a run takes moves with that moment's load, and no spread over its cases can show by how
    # much. A log's times are what its users met, and a cost or a count of tokens does not depend on load.
    was_run = known_as in earlier.ran or system in later.ran
    timed = [name for own, name in later.measures if own == system and was_run and _A_TIME.search(name)]
    first, second = (each.drop([MEASURE + name for name in timed], strict=False) for each in sides)
    inputs = _compare(first, second, new)
    pairing: Literal["paired", "unpaired"] = "paired" if inputs.rules.paired else "unpaired"

    def measured(found: Comparison | MeasureComparison, kind: Figure, name: str, **means: Any) -> RunChange:
        return change(
            **means,
            kind=kind,
            name=name,
            pairing=pairing,
            n=found.n,
            lower_is_better=not isinstance(found, Comparison) or found.lower_is_better,
            estimate=found.estimate if isinstance(found, Comparison) else found.ratio,
            interval=found.interval,
            p_adjusted=found.p_adjusted,
            outcome=found.outcome if found.outcome in ("better", "worse") else "no_clear_change",
        )

    for each in inputs.compared:
        quantity = new[int(each.comparison.criterion)].quantity
        found = each.comparison
        mix = found.unpaired.mix if found.unpaired and not found.correction else None
        yield measured(found, quantity.kind, quantity.criterion, mix=mix, **_means(each.sample))
    for ratio in inputs.ratios:
        yield measured(ratio.shown, "measure", ratio.sample.measure)
    for name in (name for name in timed if (known_as, name) in earlier.measures):
        before, after = earlier.measures[known_as, name], later.measures[system, name]
        yield change(
            kind="measure",
            name=name,
            pairing=pairing,
            n=after.n,
            before=before.mean,
            after=after.mean,
            estimate=round((after.mean or 0) / before.mean, DIGITS) if before.mean else None,
            lower_is_better=True,
            timed_apart=True,
        )


def _means(sample: Sample) -> dict[str, Any]:
    """Return both runs' means, over the cases that were compared."""
    if isinstance(sample, UnpairedSample):
        before, after = (side.mean for side in sample.sides)
        return {"before": before, "after": after}
    both = sample.cases.drop_nulls("value").select(before="baseline_value", after="candidate_value")
    return both.mean().select(pl.all().round(DIGITS)).row(0, named=True)


def _as_scores(values: RunValues, system: str, samples: Sequence[Sample], name: str) -> Judgments:
    """Return each case's value as a score of the system `name`, on a criterion named by its place."""
    parts = (
        sample.cases.select(
            "case",
            pl.col("task", "group").cast(pl.String),
            "label",
            score="candidate_value",
            criterion=pl.lit(str(place)),
            scale_min=pl.lit(float(sample.quantity.scale[0])),
            scale_max=pl.lit(float(sample.quantity.scale[1])),
        )
        for place, sample in enumerate(samples)
    )
    outputs = values.inputs.outputs.filter(system=system)
    measures = outputs.group_by("case").agg(pl.selectors.starts_with(MEASURE).mean())
    rows = pl.concat(parts).join(measures, on="case", how="left", maintain_order="left")
    rows = rows.with_columns(id=values.keys.gather(rows["case"]), system=pl.lit(name), kind=pl.lit("score"))
    return pl.concat([pl.DataFrame(schema=SCHEMA), rows.drop("case")], how="diagonal")


def _compare(first: Judgments, second: Judgments, samples: Sequence[Sample]) -> GateInput:
    old, new = set(first["id"]), set(second["id"])
    is_paired = len(old & new) >= _LEAST_SHARED * min(len(old), len(new))
    if is_paired:  # each run numbers its groups in its own way
        groups = second.select("id", "group").unique("id")
        first = first.drop("group").join(groups, on="id", how="left")
    table = pl.concat([first, second], how="diagonal")
    table = table if is_paired else table.with_columns(id=pl.col("system") + pl.col("id"))
    criteria = [
        Criterion(name=str(place), weight=0, lower_is_better=each.quantity.lower_is_better)
        for place, each in enumerate(samples)
    ]
    rules = Rules(baseline=_EARLIER, paired=is_paired, criteria=tuple(criteria), gate=Gate(margin=None))
    labels = table.drop_nulls("label").with_columns(score="label", sample=pl.lit("random"))
    return gate_input(table, rules, RunFacts(), Look(), labels if len(labels) else None)
