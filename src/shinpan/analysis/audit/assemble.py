"""An audit: measure every judge, then reach a verdict on each."""

import dataclasses
from dataclasses import dataclass

import polars as pl
from msgspec.structs import replace

from shinpan.analysis.audit import biases, error_matching, people, position_bias, probes
from shinpan.analysis.audit.audit_input import AuditInput, answered_rows, input_warnings
from shinpan.analysis.audit.disagreements import disagreements
from shinpan.analysis.audit.drift_check import drift_figures
from shinpan.analysis.audit.families import same_family, same_family_warnings
from shinpan.analysis.audit.fitness import ranked, recommendation, with_verdict
from shinpan.analysis.audit.judge_faults import title_under
from shinpan.analysis.audit.splits import widest_splits
from shinpan.analysis.estimates.plain_agreement import MOST_JUDGES_PAIRED, between_judges
from shinpan.analysis.frames.ratings import (
    SUBJECT,
    JudgeRatings,
    PairedRatings,
    against_people,
    judge_ratings,
    judged_rows,
    paired_with,
    people_ratings,
    single_replies,
    unrouted,
    with_routed,
)
from shinpan.analysis.frames.spending import NO_CALL
from shinpan.analysis.frames.trials import first_trial
from shinpan.audit_result import Audit, Bias, HumanAgreement, JudgeAudit
from shinpan.errors import InputError
from shinpan.judgments import LEARNED, Judgments
from shinpan.result import EXIT_CODES
from shinpan.text import Text


@dataclass(frozen=True)
class _AuditFrames:
    """The input in the shapes that the figures need. Each has a `judge` column."""

    rows: Judgments  # as recorded
    asked: Judgments  # with the calls that never reached the judge
    judged: Judgments  # with ranks as verdicts
    ratings: JudgeRatings
    labelled: PairedRatings
    replies: PairedRatings
    listings: error_matching.PairedListings
    changes: probes.ProbeChanges
    earlier: JudgeRatings

    def of(self, judge: str) -> "_AuditFrames":
        return _AuditFrames(**{name: frame.filter(judge=judge) for name, frame in vars(self).items()})


def audit_judges(inputs: AuditInput) -> Audit:
    inputs = dataclasses.replace(inputs, labels=inputs.labels.filter(~LEARNED))
    frames, rules, facts = _frames(inputs), inputs.rules, inputs.facts
    # Routed labels count toward agreement. They are the judge's hardest cases, so no verdict rests on them.
    all_labels = dataclasses.replace(inputs, labels=with_routed(inputs.labels))
    all_frames = _frames(all_labels) if "routed" in inputs.labels["sample"] else None
    names = inputs.table["judge"].drop_nulls().unique().sort().to_list()
    if not names:
        raise InputError("No model judged any of these cases, so there is no judge to audit.")
    judge_models = {name: inputs.judge_models.get(name, name) for name in names}
    systems = sorted({*frames.ratings["system"].unique(), *frames.ratings["rival"].unique()} - {""})
    system_models = {name: inputs.system_models.get(name, name) for name in systems}
    raters = _raters(inputs)

    def audited(name: str) -> JudgeAudit:
        own = frames.of(name)
        favouritism = _self_enhancement(name, frames, judge_models, system_models)
        measured = _measured(name, own, favouritism, inputs.earlier_name)
        differing = disagreements(own.asked, inputs.labels, rules, inputs.cases)
        measured = replace(measured, disagreements=differing)
        compares = bool((own.ratings["kind"] == "verdict").any())
        return with_verdict(measured, rules, raters, compares=compares, complete=facts.cut_short is None)

    judges = ranked([audited(name) for name in names])
    recommended, headline = recommendation(judges)
    if all_frames:
        judges = tuple(replace(each, agreement=_agreement(all_frames.of(each.judge))) for each in judges)
    best = frames.ratings.filter(pl.col("judge").is_in([each.judge for each in judges[:MOST_JUDGES_PAIRED]]))
    split_cases, splits = widest_splits(best, frames.labelled)
    warnings = [
        *([facts.cut_short] if facts.cut_short else []),
        *facts.warnings,
        *same_family_warnings(judge_models, system_models),
        *input_warnings(inputs, frames.ratings, frames.labelled),
    ]
    return Audit(
        exit_code=EXIT_CODES["invalid"] if facts.cut_short or frames.rows.is_empty() else 0,
        headline=headline,
        recommended=recommended,
        judges=judges,
        raters=_raters(all_labels) if all_frames else raters,
        between_judges=between_judges(best),
        split_cases=split_cases,
        splits=splits,
        warnings=tuple(dict.fromkeys(warnings)),
        usage=facts.usage,
        language=rules.language,
        titles={
            each.name: title
            for each in rules.criteria
            if (title := title_under(rules, each.name)).ja != each.name
        },
    )


def _frames(inputs: AuditInput) -> _AuditFrames:
    rules, table = inputs.rules, first_trial(inputs.table)
    rows = answered_rows(table)
    # A pair whose other order never reached the judge is missing, so the ratings see every row.
    asked = table.join(rows, on=["judge", "id"], how="semi").filter(~NO_CALL)
    ratings = judge_ratings(asked, rules)
    labelled = against_people(ratings, inputs.labels, rules)
    _check_label_scale(labelled)
    listed_by_people = error_matching.listing_rows(unrouted(inputs.labels))
    return _AuditFrames(
        rows=rows,
        asked=asked,
        judged=judged_rows(rows, rules),
        ratings=ratings,
        labelled=labelled,
        replies=single_replies(rows, rules, labelled),
        listings=error_matching.paired_listings(error_matching.listing_rows(rows), listed_by_people),
        changes=probes.probe_changes(inputs.probed, rules),
        earlier=judge_ratings(first_trial(inputs.earlier), rules),
    )


def _check_label_scale(labelled: PairedRatings) -> None:
    for row in labelled.filter(~pl.col("true_worth").is_between(0, 1)).head(1).to_dicts():
        low, high = sorted((row["worst"], row["best"]))
        raise InputError(
            f"The label of case '{row['id']}' is {row['truth']:g}, but the judge scores '{row['criterion']}' "
            f"from {low:g} to {high:g}. Put the labels on the judge's scale, or state it with --scale."
        )


def _raters(inputs: AuditInput) -> tuple[HumanAgreement, ...]:
    listings = error_matching.listing_rows(unrouted(inputs.labels))
    pairs = error_matching.paired_listings(listings, listings).filter(pl.col("judge") < pl.col("rater"))
    rated = people_ratings(inputs.labels, inputs.table["criterion"].unique(), inputs.rules)
    return (*people.rater_agreement(rated), *error_matching.error_agreement(pairs))


def _self_enhancement(
    judge: str, frames: _AuditFrames, judge_models: dict[str, str], system_models: dict[str, str]
) -> Bias | None:
    model = judge_models[judge]
    own = [system for system, other in system_models.items() if same_family(model, other)]
    if not own:
        return None
    unrelated = [name for name, other in judge_models.items() if not same_family(model, other)]
    consensus = (
        frames.ratings.filter(pl.col("judge").is_in(unrelated)).group_by(SUBJECT).agg(pl.col("value").mean())
    )
    peers = paired_with(
        frames.ratings.filter(judge=judge), consensus.drop_nulls().with_columns(judge=pl.lit(""))
    )
    return biases.self_enhancement(own, frames.labelled.filter(judge=judge), peers)


def _agreement(own: _AuditFrames) -> tuple[HumanAgreement, ...]:
    return *people.human_agreement(own.labelled, own.replies), *error_matching.error_agreement(own.listings)


def _measured(judge: str, own: _AuditFrames, favouritism: Bias | None, earlier_name: str) -> JudgeAudit:
    """One judge's figures, with the verdict still to be reached."""
    verdicts, ranks = (
        position_bias.deciding_rows(own.judged, "verdict"),
        position_bias.deciding_rows(own.rows, "rank"),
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
        position=position_bias.overall_position(verdicts, judge),
        order_kappa=position_bias.order_kappa(verdicts),
        task_positions=position_bias.task_positions(verdicts),
        gaps=position_bias.list_gaps(ranks) if len(ranks) else position_bias.pair_gaps(verdicts),
        agreement=_agreement(own),
        calibration=people.calibration(own.labelled),
        slices=biases.slices(own.labelled),
        biases=tuple(bias for bias in (biases.length_bias(own.ratings, own.labelled), favouritism) if bias),
        probes=probes.probe_figures(own.changes),
        errors_caught=probes.errors_caught(own.changes),
        drift=drift_figures(own.ratings, own.earlier, own.labelled, earlier_name),
    )
