"""Compare a judge's ratings with those of an earlier run, or of another version, on the same outputs."""

import polars as pl
from msgspec.structs import replace

from shinpan.analysis.audit.biases import FEWEST_CASES, MATTERS, clearly_down, clearly_up
from shinpan.analysis.ratings import STEP, SUBJECT, JudgeRatings, PairedRatings, mean_effect, units_of
from shinpan.audit_result import Audit, Drift
from shinpan.messages import joined, message
from shinpan.result import EXIT_CODES, Decision
from shinpan.stats.agreement import figure_interval, spearman

_RULED_OUT = 2 * MATTERS  # a judge is steady when the interval leaves out a shift this large
_UNRELATED = 0.4  # a rank correlation under which the two runs no longer order the outputs alike
_MANY_CHANGED = 0.25


def drift_figures(
    now: JudgeRatings, earlier: JudgeRatings, labelled: PairedRatings, against: str
) -> tuple[Drift, ...]:
    """Measure drift by criterion, then by system. `labelled` is `now` paired with people's ratings."""
    if earlier.is_empty():
        return ()
    truths = labelled.group_by(SUBJECT).agg(pl.col("true_worth").mean())
    pairs = (
        now.join(earlier.select(*SUBJECT, before="worth", earlier_length="length"), on=SUBJECT)
        .drop_nulls(["worth", "before"])
        # An output of another length has been edited, and then a new rating is no fault of the judge's.
        .filter((pl.col("length") == pl.col("earlier_length")).fill_null(True))
        .join(truths, on=SUBJECT, how="left")
        .with_columns(change=pl.col("worth") - pl.col("before"))
        .sort("criterion", "system", "id")
    )
    figures = []
    for rows in pairs.partition_by("criterion"):
        whole = _drift(rows, against, None)
        parts = rows.partition_by("system") if rows["system"].n_unique() > 1 else []
        is_better = bool(whole and whole.improved)
        figures += [whole, *(_drift(part, against, part["system"][0], is_better) for part in parts)]
    return tuple(each for each in figures if each)


def _drift(
    rows: PairedRatings, against: str, system: str | None, is_better_overall: bool = False
) -> Drift | None:
    """Measure one drift: the judge's level moved, it lost agreement with people, or its order was lost.

    A change that brings it clearly closer to people is no drift.
    """
    shift = mean_effect(rows, "change")
    if shift is None:
        return None
    now, before = rows["worth"].to_numpy(), rows["before"].to_numpy()
    changed = float((abs(now - before) >= STEP - 1e-9).mean())
    related = changed > _MANY_CHANGED and figure_interval(spearman, now, before, units_of(rows), lowest=-1.0)
    scrambled = bool(related and related[1] < _UNRELATED)
    labelled = rows.drop_nulls("true_worth").with_columns(
        (1 - (pl.col(name) - pl.col("true_worth")).abs()).alias(name) for name in ("worth", "before")
    )
    gained = mean_effect(labelled.with_columns(gained=pl.col("worth") - pl.col("before")), "gained")
    lost = bool(gained and clearly_down(gained))
    has_changed = clearly_up(shift) or clearly_down(shift) or scrambled or lost
    improved = bool(gained and clearly_up(gained)) or (is_better_overall and has_changed and not lost)
    return Drift(
        against=against,
        criterion=rows["criterion"][0],
        system=system,
        shift=shift,
        changed=changed,
        spearman=spearman(now, before),
        agreement_before=float(labelled["before"].to_numpy().mean()) if gained else None,
        agreement_after=float(labelled["worth"].to_numpy().mean()) if gained else None,
        drifted=has_changed and not improved,
        improved=improved,
    )


def as_drift_check(audit: Audit, against: str) -> Audit:
    """Give the audit the headline and exit code of a gate on drift."""
    drifted = ", ".join(judge.judge for judge in audit.judges if any(each.drifted for each in judge.drift))
    wholes = [(judge.judge, each) for judge in audit.judges for each in judge.drift if each.system is None]
    steady = all(each.improved or _is_steady(each) for _, each in wholes)
    decision: Decision = "fail" if drifted else "pass" if steady else "inconclusive"
    if audit.exit_code or not all(judge.drift for judge in audit.judges):
        decision = "invalid"
    headline = message(f"audit.drift.{decision}", drifted=drifted, against=against)
    if decision in ("pass", "inconclusive") and (better := [pair for pair in wholes if pair[1].improved]):
        judge, first = better[0]
        moved = message(
            "audit.finding.agreement_moved", before=first.agreement_before, after=first.agreement_after
        )
        said = message("audit.drift.improved", judge=judge, against=against, moved=moved)
        headline = said if steady else joined(said, message("audit.drift.rest_open"))
    return replace(audit, headline=headline, recommended=None, exit_code=EXIT_CODES[decision])


def _is_steady(drift: Drift) -> bool:
    low, high = drift.shift.interval
    return drift.shift.n >= FEWEST_CASES and max(-low, high) < _RULED_OUT
