"""What changed since a suite's previous run: in the system, in each figure, and in single cases."""

from collections.abc import Callable, Iterator, Mapping
from typing import Literal

import msgspec
import polars as pl

from shinpan.analysis.changes import RunValues, case_keys, changes_of, run_values
from shinpan.analysis.items import has_items
from shinpan.analysis.parts import CheckParts
from shinpan.analysis.samples import Sample
from shinpan.cases import Case
from shinpan.judgments import OF_A_FAILURE, read_details
from shinpan.methods.checks import failed_checks
from shinpan.methods.items import bans_in
from shinpan.result import ChangedCase, ChangedScore, Edit, SinceLastRun
from shinpan.run_record import RunRecord, SystemVersion
from shinpan.suite.schema import Check
from shinpan.text import fold

_MOST_CASES = 50  # of each outcome. The result holds their outputs whole
_LEAST_LOST = 3  # cases of a field or class. Among many classes, noise alone would lose smaller ones
_SHORT_COMMIT = 12


def since_last_run(
    earlier: RunRecord, known_as: str, later: RunRecord, system: str, most_cases: int = _MOST_CASES
) -> SinceLastRun:
    """Set a run's only system beside the system `known_as` of an earlier run."""
    assert earlier.origin.number is not None
    old_values, new_values = run_values(earlier), run_values(later)
    old = earlier_cases(earlier, known_as, later)
    new = {case.id: case for case in later.cases if case.id in old and system in case.trials[0].systems}
    moves = _score_moves(old_values, known_as, new_values, system).filter(pl.col("id").is_in(list(new)))
    by_case = moves.sort("gain", "id").group_by("id", maintain_order=True).all()
    worse = by_case.filter(pl.col("gain").list.first() < 0)
    better = by_case.filter(pl.col("gain").list.first() > 0)
    better = better.sort(-pl.col("gain").list.last(), "id")
    checks = [each.check for each in later.rules.criteria if each.check]
    columns = {column for check in checks for column in check.columns.values()}
    of_items = {fold(each.items) for each in later.rules.criteria if isinstance(each.items, str)}
    was_leak, is_leak = _leak_finder(earlier, known_as, later), _leak_finder(later, system, later)

    before, after = worst_output(earlier, known_as), worst_output(later, system)

    def expected(case: Case) -> object:
        items = {fold(name): cell for name, cell in case.columns.items() if fold(name) in of_items}
        return case.reference, case.guide, items, [case.columns.get(each) for each in columns]

    def cases(rows: pl.DataFrame, outcome: Literal["worse", "better"]) -> Iterator[ChangedCase]:
        for id, *scores in rows["id", "criterion", "before", "after"].head(most_cases).rows():
            bans = [*_item_bans(earlier, old[id].id), *_item_bans(later, id)]
            is_withheld = was_leak(old[id], bans) or is_leak(new[id], bans)
            yield ChangedCase(
                id=id,
                input=new[id].input,
                outcome=outcome,
                scores=tuple(
                    ChangedScore(criterion=criterion, before=before, after=after)
                    for criterion, before, after in zip(*scores, strict=True)
                ),
                output_before=None if is_withheld else before(old[id]),
                output_after=None if is_withheld else after(new[id]),
                withheld=is_withheld,
            )

    alike = [id for id, case in new.items() if expected(old[id]) == expected(case)]
    return SinceLastRun(
        run=earlier.origin.number,
        name=earlier.origin.name,
        edits=edits_between(earlier.versions.get(known_as), later.versions.get(system)),
        changes=tuple(changes_of(system, known_as, old_values, new_values)),
        other_outputs=sum(old[id].text_of(known_as) != case.text_of(system) for id, case in new.items()),
        shared=len(new),
        other_references=len(new) - len(alike),
        lost_parts=tuple(_lost_parts(old_values, known_as, new_values, system, alike)),
        worse=len(worse),
        better=len(better),
        cases=(*cases(worse, "worse"), *cases(better, "better")),
    )


def earlier_cases(earlier: RunRecord, system: str, later: RunRecord) -> dict[str, Case]:
    """Return the cases that a system answered in an earlier run, by the ids that they have in a later one."""
    keys, ids = case_keys(earlier.cases), {key: id for id, key in case_keys(later.cases).items()}
    answered = (case for case in earlier.cases if system in case.trials[0].systems)
    return {ids[keys[case.id]]: case for case in answered if keys[case.id] in ids}


def worst_output(record: RunRecord, system: str) -> Callable[[Case], str | None]:
    """Return a function that gives a case's output in the system's worst trial, or None where it failed."""
    rows = record.judgments.filter(system=system, kind="score").drop_nulls(["trial", "score"])
    share = (pl.col("score") - pl.col("scale_min")) / (pl.col("scale_max") - pl.col("scale_min"))
    is_lower = pl.col("criterion").is_in(
        [each.name for each in record.rules.criteria if each.lower_is_better]
    )
    worths = rows.group_by("id", "trial").agg(worth=pl.when(is_lower).then(1 - share).otherwise(share).mean())
    worst = dict(worths.sort("worth", "trial").unique("id", keep="first")["id", "trial"].iter_rows())

    def output(case: Case) -> str | None:
        made = case.trials[worst.get(case.id, 0) % len(case.trials)].outputs.get(system)
        return made.text if made else None

    return output


def _item_bans(record: RunRecord, id: str) -> Iterator[Check]:
    cells = record.judgments.filter(has_items(), id=id)["details"].unique()
    return bans_in(item for cell in cells for item in read_details(cell).items or ())


def _leak_finder(record: RunRecord, system: str, latest: RunRecord) -> Callable[[Case, list[Check]], bool]:
    """Return whether a case's output may hold a leak, which a log or a result must not repeat.

    A rule is often written after the leak was seen, so the `latest` run's checks are tried on it too.
    """
    criteria = [each for run in (record, latest) for each in run.rules.criteria if each.check]
    checks = [
        Check(forbidden=check.forbidden, forbidden_pattern=check.forbidden_pattern)
        for each in criteria
        if (check := each.check) and (check.forbidden or check.forbidden_pattern)
    ]
    # The user's function is not run here. An output that such a rule has not passed may break it.
    rules = {
        each.name for each in criteria if each.check and each.check.python and each.max_failures is not None
    }
    has_passed = (pl.col("score").eq_missing(1) | OF_A_FAILURE).all().over("id", "criterion")
    rows = record.judgments.filter(system=system).filter(pl.col("criterion").is_in(rules), has_passed)
    passed = set(rows["id", "criterion"].iter_rows())

    def is_leak(case: Case, of_items: list[Check]) -> bool:
        is_cleared = all((case.id, name) in passed for name in rules)
        trials = (trial for trial in case.each_trial() if system in trial.outputs)
        return any(
            not is_cleared or failed_checks(checks + of_items, trial, system, "en") for trial in trials
        )

    return is_leak


def _score_moves(earlier: RunValues, known_as: str, later: RunValues, system: str) -> pl.DataFrame:
    """Return each score that moved by half a step or more, where both runs judged it in the same way."""

    def scores(values: RunValues, sample: Sample, name: str) -> pl.DataFrame:
        numbers = sample.cases["case"]
        known = {"id": values.inputs.ids.gather(numbers), "key": values.keys.gather(numbers)}
        return pl.DataFrame({**known, name: sample.cases["candidate_value"]})

    numbers = dict.fromkeys(("before", "after", "gain"), pl.Float64())
    moves = [pl.DataFrame(schema={"id": pl.String(), "criterion": pl.String(), **numbers})]
    theirs, judged = earlier.samples(known_as), set(later.inputs.table["criterion"])
    for key, sample in later.samples(system).items():
        quantity = sample.quantity
        is_alike = key in theirs and earlier.judged_under(theirs[key]) == later.judged_under(sample)
        if is_alike and quantity.criterion in judged:  # a weighted overall only repeats the others
            move = pl.col("after") - pl.col("before")
            before = scores(earlier, theirs[key], "before").drop("id")
            both = before.join(scores(later, sample, "after"), on="key").drop("key")
            moves.append(
                both.filter(move.abs() >= quantity.least_change).with_columns(
                    criterion=pl.lit(quantity.criterion), gain=move * quantity.sign / quantity.span
                )
            )
    return pl.concat(moves, how="diagonal")


def _lost_parts(
    earlier: RunValues, known_as: str, later: RunValues, system: str, ids: list[str]
) -> Iterator[str]:
    """Name the fields and classes that were mostly right in these cases and now never are."""

    def scores(values: RunValues, check: CheckParts, name: str) -> pl.DataFrame:
        rows = check.scores.filter(system=name).drop_nulls("score")
        rows = rows.group_by("part", "case").agg(pl.col("score").mean())
        names = [None if each.kind == "invented_fields" else each.name for each in check.parts]
        return rows.select(
            "score",
            name=pl.Series(names, dtype=pl.String).gather(rows["part"]),
            key=values.keys.gather(rows["case"]),
            id=values.inputs.ids.gather(rows["case"]),
        )

    theirs = {each.criterion: each for each in earlier.inputs.check_parts}
    for check in later.inputs.check_parts:
        if check.criterion in theirs:
            now = scores(later, check, system).filter(pl.col("id").is_in(ids))
            both = now.join(scores(earlier, theirs[check.criterion], known_as), on=["name", "key"])
            means = both.group_by("name").agg(pl.len(), pl.col("score", "score_right").mean())
            lost = means.filter(pl.col("len") >= _LEAST_LOST, pl.col("score_right") >= 0.5, score=0)
            yield from lost["name"].sort()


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
