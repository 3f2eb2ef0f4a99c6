"""An audit: measure every judge on the evidence, then conclude."""

from dataclasses import dataclass

import polars as pl

from shinpan.analysis.agreement import MOST_JUDGES_PAIRED, between_judges
from shinpan.analysis.audit import error_matching, people, positions, probes, slants
from shinpan.analysis.audit.drift import drift_figures
from shinpan.analysis.audit.evidence import Evidence, caveats, own_work
from shinpan.analysis.audit.families import same_family, same_family_warnings
from shinpan.analysis.audit.fitness import concluded, ranked, recommendation
from shinpan.analysis.audit.splits import split_subjects, widest_splits
from shinpan.analysis.case_values import NO_CALL
from shinpan.analysis.ratings import (
    SUBJECT,
    against_people,
    beside,
    judge_ratings,
    judged_rows,
    people_ratings,
    single_replies,
    unrouted,
)
from shinpan.audit_result import Audit, Bias, HumanAgreement, JudgeAudit
from shinpan.errors import InputError
from shinpan.result import EXIT_CODES
from shinpan.text import Text


@dataclass(frozen=True)
class _Frames:
    """The evidence in the shapes that the figures need. Each has a `judge` column."""

    rows: pl.DataFrame  # as recorded
    judged: pl.DataFrame  # with ranks as verdicts
    ratings: pl.DataFrame
    labelled: pl.DataFrame
    replies: pl.DataFrame
    listings: pl.DataFrame
    changes: pl.DataFrame
    earlier: pl.DataFrame

    def of(self, judge: str) -> "_Frames":
        return _Frames(**{name: frame.filter(judge=judge) for name, frame in vars(self).items()})


def audit_evidence(evidence: Evidence) -> Audit:
    frames, rules, facts = _frames(evidence), evidence.rules, evidence.facts
    names = evidence.table["judge"].drop_nulls().unique().sort().to_list()
    if not names:
        raise InputError("No model judged any of these cases, so there is no judge to audit.")
    judge_models = {name: evidence.judge_models.get(name, name) for name in names}
    systems = sorted({*frames.ratings["system"].unique(), *frames.ratings["rival"].unique()} - {""})
    system_models = {name: evidence.system_models.get(name, name) for name in systems}
    raters = _raters(evidence)

    def audited(name: str) -> JudgeAudit:
        own = frames.of(name)
        favouritism = _self_enhancement(name, frames, judge_models, system_models)
        measured = _measured(name, own, favouritism, evidence.earlier_name)
        compares = bool((own.ratings["kind"] == "verdict").any())
        return concluded(measured, rules, raters, compares=compares, complete=facts.cut_short is None)

    judges = ranked([audited(name) for name in names])
    recommended, headline = recommendation(judges)
    best = frames.ratings.filter(pl.col("judge").is_in([each.judge for each in judges[:MOST_JUDGES_PAIRED]]))
    splits = split_subjects(best)
    warnings = [
        *([facts.cut_short] if facts.cut_short else []),
        *facts.warnings,
        *same_family_warnings(judge_models, system_models),
        *caveats(evidence, frames.ratings, frames.labelled),
    ]
    return Audit(
        exit_code=EXIT_CODES["invalid"] if facts.cut_short or frames.rows.is_empty() else 0,
        headline=headline,
        recommended=recommended,
        judges=judges,
        raters=raters,
        between_judges=between_judges(best),
        split_cases=splits["id"].n_unique(),
        splits=widest_splits(splits, frames.labelled),
        warnings=tuple(dict.fromkeys(warnings)),
        usage=facts.usage,
        language=rules.language,
    )


def _frames(evidence: Evidence) -> _Frames:
    rules, rows = evidence.rules, own_work(evidence.table)
    # A pair whose other order never reached the judge is missing, so the ratings see every row.
    asked = evidence.table.join(rows, on=["judge", "id"], how="semi").filter(~NO_CALL)
    ratings = judge_ratings(asked, rules)
    labelled = against_people(ratings, evidence.labels, rules)
    _check_label_scale(labelled)
    listed_by_people = error_matching.listing_rows(unrouted(evidence.labels))
    return _Frames(
        rows=rows,
        judged=judged_rows(rows, rules),
        ratings=ratings,
        labelled=labelled,
        replies=single_replies(rows, rules, labelled),
        listings=error_matching.listings_beside(error_matching.listing_rows(rows), listed_by_people),
        changes=probes.probe_changes(evidence.probed, rules),
        earlier=judge_ratings(evidence.earlier, rules),
    )


def _check_label_scale(labelled: pl.DataFrame) -> None:
    for row in labelled.filter(~pl.col("true_worth").is_between(0, 1)).head(1).to_dicts():
        low, high = sorted((row["worst"], row["best"]))
        raise InputError(
            f"The label of case '{row['id']}' is {row['truth']:g}, but the judge scores '{row['criterion']}' "
            f"from {low:g} to {high:g}. Put the labels on the judge's scale, or state it with --scale."
        )


def _raters(evidence: Evidence) -> tuple[HumanAgreement, ...]:
    listings = error_matching.listing_rows(unrouted(evidence.labels))
    pairs = error_matching.listings_beside(listings, listings).filter(pl.col("judge") < pl.col("rater"))
    rated = people_ratings(evidence.labels, evidence.table["criterion"].unique(), evidence.rules)
    return (*people.rater_agreement(rated), *error_matching.error_agreement(pairs))


def _self_enhancement(
    judge: str, frames: _Frames, judge_models: dict[str, str], system_models: dict[str, str]
) -> Bias | None:
    model = judge_models[judge]
    own = [system for system, other in system_models.items() if same_family(model, other)]
    if not own:
        return None
    strangers = [name for name, other in judge_models.items() if not same_family(model, other)]
    consensus = (
        frames.ratings.filter(pl.col("judge").is_in(strangers)).group_by(SUBJECT).agg(pl.col("value").mean())
    )
    peers = beside(frames.ratings.filter(judge=judge), consensus.drop_nulls().with_columns(judge=pl.lit("")))
    return slants.self_enhancement(own, frames.labelled.filter(judge=judge), peers)


def _measured(judge: str, own: _Frames, favouritism: Bias | None, earlier_name: str) -> JudgeAudit:
    """One judge's figures, with the verdict still to be reached."""
    verdicts, ranks = (
        positions.deciding_rows(own.judged, "verdict"),
        positions.deciding_rows(own.rows, "rank"),
    )
    cases = own.rows["id"].n_unique()
    answered = own.rows.filter(pl.col("score").is_not_null() | pl.col("winner").is_not_null())
    priced = len(answered) and not answered["cost"].has_nulls()
    return JudgeAudit(
        judge=judge,
        verdict="unproven",
        summary=Text("", ""),
        findings=(),
        not_measured=(),
        cases=cases,
        missing=1 - len(answered) / len(own.rows) if cases else 1.0,
        cost_per_case=float(own.rows["cost"].sum()) / cases if priced else None,
        position=positions.overall_position(verdicts, judge),
        order_kappa=positions.order_kappa(verdicts),
        task_positions=positions.task_positions(verdicts),
        gaps=positions.list_gaps(ranks) if len(ranks) else positions.pair_gaps(verdicts),
        agreement=(
            *people.human_agreement(own.labelled, own.replies),
            *error_matching.error_agreement(own.listings),
        ),
        calibration=people.calibration(own.labelled),
        slices=slants.slices(own.labelled),
        biases=tuple(bias for bias in (slants.length_bias(own.ratings, own.labelled), favouritism) if bias),
        probes=probes.probe_figures(own.changes),
        errors_caught=probes.errors_caught(own.changes),
        drift=drift_figures(own.ratings, own.earlier, own.labelled, earlier_name),
    )
