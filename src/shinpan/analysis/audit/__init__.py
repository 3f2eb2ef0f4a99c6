"""An audit: measure every judge, then reach a verdict on each."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import polars as pl
from msgspec.structs import replace

from shinpan.analysis import agreement as people
from shinpan.analysis.agreement import MOST_JUDGES_PAIRED, between_judges
from shinpan.analysis.audit import biases
from shinpan.analysis.audit import biases as error_matching
from shinpan.analysis.audit import biases as position_bias
from shinpan.analysis.audit import biases as probes
from shinpan.analysis.audit.biases import same_family, same_family_warnings
from shinpan.analysis.audit.drift import drift_figures
from shinpan.analysis.audit.verdict import ranked, recommendation, title_under, with_verdict
from shinpan.analysis.ratings import (
    IS_VERDICT,
    STEP,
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
from shinpan.analysis.values import DIGITS, win_tie_or_loss
from shinpan.audit_result import Audit, Bias, Disagreement, HumanAgreement, JudgeAudit, Split
from shinpan.calls import FATAL_CAUSES, RETRIED_CAUSES
from shinpan.cases import Case
from shinpan.errors import InputError
from shinpan.judgments import (
    LEARNED,
    NO_CALL,
    OVERALL,
    WAS_CALLED,
    WORTH_TO_B,
    Judgments,
    first_trial,
    judgments_table,
    meaning_of_overall,
    stated_reason,
)
from shinpan.messages import message
from shinpan.result import EXIT_CODES
from shinpan.run_record import RunFacts
from shinpan.suite.schema import Rules
from shinpan.text import Text, short

# An audit's input, and which of it can be used.

_NEVER_ANSWERED = [*FATAL_CAUSES, *RETRIED_CAUSES, "budget", "not_judged", "expired", "stale"]


@dataclass(frozen=True, kw_only=True)
class AuditInput:
    table: Judgments
    rules: Rules = field(default_factory=Rules)
    facts: RunFacts = field(default_factory=RunFacts)
    labels: Judgments = field(default_factory=lambda: judgments_table([]))
    probed: Judgments = field(default_factory=lambda: judgments_table([]))
    earlier: Judgments = field(default_factory=lambda: judgments_table([]))  # to check drift against
    earlier_name: str = ""
    cases: Sequence[Case] = ()
    # The model behind a judge's or a system's name. By default the name is taken to be the model.
    judge_models: Mapping[str, str] = field(default_factory=dict)
    system_models: Mapping[str, str] = field(default_factory=dict)


def answered_rows(table: Judgments) -> Judgments:
    """The rows that say something of a judge: not pairs settled without it, nor calls that it never got."""
    unasked = pl.col("cause").is_in(_NEVER_ANSWERED).fill_null(False)
    return table.filter(pl.col("judge").is_not_null() & ~unasked & WAS_CALLED)


def input_warnings(inputs: AuditInput, ratings: JudgeRatings, labelled: PairedRatings) -> Iterator[Text]:
    unanswered = pl.concat([inputs.table["cause"], inputs.probed["cause"]])
    if len(causes := unanswered.filter(unanswered.is_in(_NEVER_ANSWERED))):
        names = ", ".join(causes.unique().sort())
        yield message("audit.warning.unanswered", judgments=len(causes), names=names)
    if routed := len(inputs.labels.filter(sample="routed")):
        yield message("audit.warning.routed", routed=routed)
    if len(inputs.labels) > routed and labelled.is_empty():
        yield message("audit.warning.no_label_matches")
    cases = ratings.group_by("judge").agg(pl.col("id").n_unique())["id"]
    if cases.n_unique() > 1 and cases.sort()[0] < 0.9 * ratings["id"].n_unique():
        yield message("audit.warning.different_cases")
    if len(cases) > MOST_JUDGES_PAIRED:
        yield message("audit.warning.many_judges", most_judges_paired=MOST_JUDGES_PAIRED)


# The cases on which a judge and people differ, with what each of them said.

_EXCERPT = 300
_VALUE, _TRUTH = pl.col("value"), pl.col("truth")
_DIFFER = (
    pl.when(IS_VERDICT)
    .then(win_tie_or_loss(_VALUE) != win_tie_or_loss(_TRUTH))
    .otherwise((_VALUE - _TRUTH).abs().round(DIGITS) >= 0.5)
)


def disagreements(
    table: Judgments, labels: Judgments, rules: Rules, cases: Sequence[Case] = (), *, agreeing: bool = False
) -> tuple[Disagreement, ...]:
    """The worst first. Routed labels count here: they are no fair sample, but each shows a fault.

    With `agreeing`, the rest instead.
    """
    if labels.is_empty() or table.is_empty():
        return ()
    labels = with_routed(labels)
    ratings = judge_ratings(table, rules)
    differing = (
        against_people(ratings, labels, rules)
        .drop_nulls("value")
        .group_by(SUBJECT)
        .agg(pl.col("value", "truth", "worth", "true_worth").mean().round(DIGITS))
        .filter(~_DIFFER if agreeing else _DIFFER)
        .with_columns(distance=(pl.col("worth") - pl.col("true_worth")).abs().round(DIGITS))
    )
    meant = pl.col("criterion").replace(OVERALL, meaning_of_overall(ratings["criterion"].unique().to_list()))
    reasons, notes = (_said(rows, differing, rules) for rows in (table, labels.with_columns(criterion=meant)))
    by_id = {case.id: case for case in cases}
    found = []
    for row in differing.sort(-pl.col("distance"), *SUBJECT).iter_rows(named=True):
        subject, case = tuple(row[name] for name in SUBJECT), by_id.get(row["id"])
        found.append(
            Disagreement(
                id=row["id"],
                system=row["system"],
                rival=row["rival"] or None,
                criterion=row["criterion"],
                judge=row["value"],
                people=row["truth"],
                distance=row["distance"],
                reason=next(iter(reasons.get(subject, ())), None),
                note="\n".join(notes.get(subject, ())) or None,
                input=short(case.input, _EXCERPT) if case else None,
                output=short(case.text_of(row["system"]) or "", _EXCERPT) if case else None,
            )
        )
    return tuple(found)


def differing_and_agreeing(
    table: Judgments, labels: Judgments, rules: Rules
) -> tuple[Sequence[Disagreement], ...]:
    return tuple(disagreements(table, labels, rules, agreeing=each) for each in (False, True))


def _said(table: Judgments, subjects: pl.DataFrame, rules: Rules) -> dict[tuple[str, ...], list[str]]:
    """By subject, each different reason. The first is of the answer furthest from people's."""
    rows = (
        judged_rows(table.join(subjects, on="id", how="semi"), rules)
        .with_columns(system=pl.coalesce("system_b", "system"), rival=pl.col("system_a").fill_null(""))
        .join(subjects.select(*SUBJECT, "truth"), on=SUBJECT)
        .sort(-(pl.coalesce("score", WORTH_TO_B) - _TRUTH).abs(), "order", "reason", nulls_last=True)
    )
    said: dict[tuple[str, ...], list[str]] = {}
    for *subject, reason, details in rows.select(*SUBJECT, "reason", "details").iter_rows():
        if (text := stated_reason(reason, details)) and text not in said.setdefault(tuple(subject), []):
            said[tuple(subject)].append(text)
    return said


# The cases on which judges differ.

MOST_SPLITS = 50


def _split_subjects(ratings: JudgeRatings) -> pl.DataFrame:
    """Opposite winners, or scores more than a step apart; the most evenly divided first."""
    high, low = pl.col("worth").max(), pl.col("worth").min()
    opposed = (high > 0.5) & (low < 0.5)
    return (
        ratings.drop_nulls("value")
        .group_by(SUBJECT)
        .agg(
            "judge",
            "value",
            split=pl.when(IS_VERDICT.first()).then(opposed).otherwise(high - low > STEP),
            spread=pl.col("worth").std().round(9),
        )
        .filter("split")
        .sort(-pl.col("spread"), *SUBJECT)
    )


def widest_splits(ratings: JudgeRatings, labelled: PairedRatings) -> tuple[int, tuple[Split, ...]]:
    """On how many cases the judges differ, and where they differ most."""
    subjects = _split_subjects(ratings)
    people = labelled.group_by(SUBJECT).agg(people=pl.col("truth").mean())
    shown = subjects.head(MOST_SPLITS).join(people, on=SUBJECT, how="left", maintain_order="left")
    return subjects["id"].n_unique(), tuple(
        Split(
            id=row["id"],
            criterion=row["criterion"],
            systems=(row["rival"], row["system"]) if row["kind"] == "verdict" else (row["system"],),
            values=dict(zip(row["judge"], row["value"], strict=True)),
            people=row["people"],
        )
        for row in shown.iter_rows(named=True)
    )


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
