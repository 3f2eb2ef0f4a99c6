"""What changed since a suite's previous run: in the system, in each figure, and in single cases."""

from collections.abc import Iterator, Mapping
from typing import Literal

import msgspec
import polars as pl

from shinpan.analysis.changes import RunValues, changes_of, run_values
from shinpan.analysis.samples import Sample
from shinpan.judgments import OF_A_FAILURE
from shinpan.result import ChangedCase, ChangedScore, Edit, SinceLastRun
from shinpan.run_record import RunRecord, SystemVersion

_MOST_CASES = 50  # of each outcome. The result holds their outputs whole
_SHORT_COMMIT = 12


def since_last_run(
    earlier: RunRecord, known_as: str, later: RunRecord, system: str, most_cases: int = _MOST_CASES
) -> SinceLastRun:
    """Set a run's only system beside the system `known_as` of an earlier run."""
    assert earlier.origin.number is not None
    old_values, new_values = run_values(earlier), run_values(later)
    old = {case.id: case for case in earlier.cases}
    new = {case.id: case for case in later.cases if case.id in old and old[case.id].input == case.input}
    moves = _score_moves(old_values, known_as, new_values, system).filter(pl.col("id").is_in(list(new)))
    by_case = moves.sort("gain", "id").group_by("id", maintain_order=True).all()
    worse = by_case.filter(pl.col("gain").list.first() < 0)
    better = by_case.filter(pl.col("gain").list.first() > 0)
    better = better.sort(-pl.col("gain").list.last(), "id")
    withheld = {*_with_forbidden_text(earlier, known_as), *_with_forbidden_text(later, system)}

    def cases(rows: pl.DataFrame, outcome: Literal["worse", "better"]) -> Iterator[ChangedCase]:
        for id, *scores in rows["id", "criterion", "before", "after"].head(most_cases).rows():
            yield ChangedCase(
                id=id,
                input=new[id].input,
                outcome=outcome,
                scores=tuple(
                    ChangedScore(criterion=criterion, before=before, after=after)
                    for criterion, before, after in zip(*scores, strict=True)
                ),
                output_before=None if id in withheld else old[id].text_of(known_as),
                output_after=None if id in withheld else new[id].text_of(system),
                withheld=id in withheld,
            )

    return SinceLastRun(
        run=earlier.origin.number,
        name=earlier.origin.name,
        edits=edits_between(earlier.versions.get(known_as), later.versions.get(system)),
        changes=tuple(changes_of(system, known_as, old_values, new_values)),
        other_outputs=sum(old[id].text_of(known_as) != case.text_of(system) for id, case in new.items()),
        worse=len(worse),
        better=len(better),
        cases=(*cases(worse, "worse"), *cases(better, "better")),
    )


def _with_forbidden_text(record: RunRecord, system: str) -> pl.Series:
    """Return the cases whose output may hold a leak, which a log or a result must not repeat."""
    forbidding = [
        each.name
        for each in record.rules.criteria
        if (check := each.check)
        and (check.forbidden or check.forbidden_pattern or (check.python and each.max_failures is not None))
    ]
    has_passed = pl.col("score").eq_missing(1) | OF_A_FAILURE
    return record.judgments.filter(pl.col("criterion").is_in(forbidding), ~has_passed, system=system)["id"]


def _score_moves(earlier: RunValues, known_as: str, later: RunValues, system: str) -> pl.DataFrame:
    """Return each score that moved by half a step or more, where both runs judged it in the same way."""

    def scores(values: RunValues, sample: Sample, name: str) -> pl.DataFrame:
        ids = values.inputs.ids.gather(sample.cases["case"])
        return pl.DataFrame({"id": ids, name: sample.cases["candidate_value"]})

    numbers = dict.fromkeys(("before", "after", "gain"), pl.Float64())
    moves = [pl.DataFrame(schema={"id": pl.String(), "criterion": pl.String(), **numbers})]
    theirs, judged = earlier.samples(known_as), set(later.inputs.table["criterion"])
    for key, sample in later.samples(system).items():
        quantity = sample.quantity
        is_alike = key in theirs and earlier.judged_under(theirs[key]) == later.judged_under(sample)
        if is_alike and quantity.criterion in judged:  # a weighted overall only repeats the others
            move = pl.col("after") - pl.col("before")
            both = scores(earlier, theirs[key], "before").join(scores(later, sample, "after"), on="id")
            moves.append(
                both.filter(move.abs() >= quantity.least_change).with_columns(
                    criterion=pl.lit(quantity.criterion), gain=move * quantity.sign / quantity.span
                )
            )
    return pl.concat(moves, how="diagonal")


def edits_between(old: SystemVersion | None, new: SystemVersion | None) -> tuple[Edit, ...] | None:
    """Return how two versions of a system differ, or None if one of them is unknown."""
    if old is None or new is None:
        return None
    return (
        *_differing("prompt", old.prompts, new.prompts),
        *_differing("setting", settings_as_text(old), settings_as_text(new)),
        *_differing("file", old.hashes, new.hashes),
        *(_differing("commit", _commit(old), _commit(new)) if old.commit != new.commit else ()),
    )


def settings_as_text(version: SystemVersion) -> dict[str, str]:
    return {
        name: value if isinstance(value, str) else msgspec.json.encode(value, order="sorted").decode()
        for name, value in version.settings.items()
    }


def _commit(version: SystemVersion) -> dict[str, str]:
    return {"commit": version.commit[:_SHORT_COMMIT]} if version.commit else {}


def _differing(
    kind: Literal["prompt", "setting", "file", "commit"], old: Mapping[str, str], new: Mapping[str, str]
) -> Iterator[Edit]:
    for name in {**old, **new}:
        if old.get(name) != new.get(name):
            yield Edit(kind=kind, name=name, before=old.get(name), after=new.get(name))
