"""An audit: measure every judge, then reach a verdict on each."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import polars as pl
from msgspec.structs import replace

from shinpan.analysis.agreement import (
    MOST_JUDGES_PAIRED,
    PairedListings,
    between_judges,
    calibration,
    error_agreement,
    human_agreement,
    listing_rows,
    paired_listings,
    rater_agreement,
)
from shinpan.analysis.audit import biases
from shinpan.analysis.audit.drift import drift_figures
from shinpan.analysis.audit.verdict import ranked, recommendation, title_under, with_verdict
from shinpan.analysis.breakdowns import with_letters
from shinpan.analysis.items import has_items, item_agreement
from shinpan.analysis.labels import answers_in
from shinpan.analysis.ratings import (
    IS_VERDICT,
    STEP,
    SUBJECT,
    JudgeRatings,
    PairedRatings,
    against_people,
    judge_ratings,
    judged_rows,
    people_ratings,
    single_replies,
    unrouted,
    with_routed,
    with_subject,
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
    SETTLED,
    UNSURE,
    WAS_CALLED,
    WORTH_TO_B,
    Judgments,
    first_trial,
    judgments_table,
    meaning_of_overall,
    stated_reason,
)
from shinpan.messages import message
from shinpan.messages.diagnostics import with_cause
from shinpan.result import EXIT_CODES, Position
from shinpan.run_record import RunFacts
from shinpan.suite.schema import Rules
from shinpan.text import Text, short

_NEVER_ANSWERED = [*FATAL_CAUSES, *RETRIED_CAUSES, "budget", "not_judged", "expired", "stale"]
_MOST_SPLITS = 50
_EXCERPT = 300
_VALUE, _TRUTH = pl.col("value"), pl.col("truth")
_DIFFER = (
    pl.when(IS_VERDICT)
    .then(win_tie_or_loss(_VALUE) != win_tie_or_loss(_TRUTH))
    .otherwise((_VALUE - _TRUTH).abs().round(DIGITS) >= 0.5)
)

_Reasons = dict[str, tuple[str, ...]]  # each with the systems that its letters stand for


def _differs(table: Judgments) -> pl.Expr:
    """Select where a judge and people differ. On a checklist, one item is enough."""
    checklists = table.filter(has_items())["criterion"].unique().implode()
    return _DIFFER | (pl.col("criterion").is_in(checklists) & (pl.col("distance") > 0) & ~IS_VERDICT)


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


@dataclass(frozen=True)
class _Frames:
    """The input in the shapes that the figures need. Each has a `judge` column."""

    rows: Judgments  # as recorded
    asked: Judgments  # with the calls that never reached the judge
    judged: Judgments  # with ranks as verdicts
    ratings: JudgeRatings
    labelled: PairedRatings
    replies: PairedRatings
    listings: PairedListings
    changes: biases.ProbeChanges
    earlier: JudgeRatings

    def of(self, judge: str) -> "_Frames":
        frames = vars(self).items()
        return _Frames(**{name: each.filter(judge=judge) if len(each) else each for name, each in frames})


def audit_judges(inputs: AuditInput) -> Audit:
    """Measure each judge, reach a verdict on it, and compare the judges with each other."""
    # Raters are held to each other by their own answers, and the judge to the settled ones.
    as_given = inputs.labels.filter(~LEARNED & ~SETTLED & ~UNSURE)
    inputs = dataclasses.replace(inputs, labels=answers_in(inputs.labels).filter(~LEARNED))
    rules, facts, all_labels = inputs.rules, inputs.facts, with_routed(inputs.labels)
    names = inputs.table["judge"].drop_nulls().unique().sort().to_list()
    if not names:
        raise InputError("No model judged any of these cases, so there is no judge to audit.")
    # Routed labels count toward agreement. They are the judge's hardest cases, so no verdict rests on them.
    frames, with_all = _frames(inputs)
    has_routed = with_all is not frames
    judge_models = {name: inputs.judge_models.get(name, name) for name in names}
    systems = sorted({*frames.ratings["system"].unique(), *frames.ratings["rival"].unique()} - {""})
    system_models = {name: inputs.system_models.get(name, name) for name in systems}
    raters = _raters(inputs, as_given)

    def audited(name: str) -> JudgeAudit:
        own = frames.of(name)
        favouritism = biases.self_enhancement(name, frames.ratings, own.labelled, judge_models, system_models)
        measured = _measured(name, own, favouritism, inputs.earlier_name)
        compares = bool((own.ratings["kind"] == "verdict").any())
        judge = with_verdict(measured, rules, raters, compares=compares, complete=facts.cut_short is None)
        if inputs.labels.is_empty():
            return judge
        # Among several judges, a label that names no criterion is about each one's own.
        labelled = with_all.labelled if len(names) == 1 else _paired(own.asked, all_labels, rules)
        differing = _subjects(labelled).filter(_differs(own.asked))
        judge = replace(judge, items=item_agreement(own.asked, all_labels))
        return replace(judge, disagreements=_described(differing, own.asked, all_labels, rules, inputs.cases))

    judges = ranked([audited(name) for name in names])
    recommended, headline = recommendation(judges)
    if has_routed:
        judges = tuple(replace(each, agreement=_agreement(with_all.of(each.judge))) for each in judges)
    best = frames.ratings.filter(pl.col("judge").is_in([each.judge for each in judges[:MOST_JUDGES_PAIRED]]))
    split_cases, splits = _widest_splits(best, frames.labelled) if len(names) > 1 else (0, ())
    warnings = [
        *([facts.cut_short] if facts.cut_short else []),
        *facts.warnings,
        *biases.same_family_warnings(judge_models, system_models),
        *_input_warnings(inputs, frames.ratings, frames.labelled),
    ]
    titles = {each.name: title_under(rules, each.name) for each in rules.criteria}
    return Audit(
        exit_code=EXIT_CODES["invalid"] if facts.cut_short or frames.rows.is_empty() else 0,
        headline=headline,
        recommended=recommended,
        judges=judges,
        raters=_raters(inputs, with_routed(as_given)) if has_routed else raters,
        between_judges=between_judges(best),
        split_cases=split_cases,
        splits=splits,
        warnings=tuple(dict.fromkeys(warnings)),
        usage=facts.usage,
        language=rules.language,
        titles={name: title for name, title in titles.items() if title.ja != name},
    )


def _frames(inputs: AuditInput) -> tuple[_Frames, _Frames]:
    """Return the frames without routed labels and with them: the same ones twice if none is routed."""
    rules, table = inputs.rules, first_trial(inputs.table)
    # Pairs that were settled without a judge, and calls that it never got, say nothing of it.
    unasked = pl.col("cause").is_in(_NEVER_ANSWERED).fill_null(False)
    rows = table.filter(pl.col("judge").is_not_null() & ~unasked & WAS_CALLED)
    # A pair whose other order never reached the judge is missing, so the ratings see every row.
    asked = table.join(rows, on=["judge", "id"], how="semi").filter(~NO_CALL)
    judged, ratings, listed = judged_rows(rows, rules), judge_ratings(asked, rules), listing_rows(rows)
    changes = biases.probe_changes(inputs.probed, rules)
    earlier = judge_ratings(first_trial(inputs.earlier), rules)

    def against(labels: Judgments) -> _Frames:
        labelled = against_people(ratings, labels, rules)
        checklists = rows.filter(has_items())["criterion"].unique().implode()
        _check_label_scale(labelled.filter(~pl.col("criterion").is_in(checklists) | (_TRUTH > 1)))
        replies = single_replies(judged, labelled)
        listings = paired_listings(listed, listing_rows(unrouted(labels)))
        return _Frames(rows, asked, judged, ratings, labelled, replies, listings, changes, earlier)

    frames = against(inputs.labels)
    return frames, against(with_routed(inputs.labels)) if "routed" in inputs.labels["sample"] else frames


def _check_label_scale(labelled: PairedRatings) -> None:
    for row in labelled.filter(~pl.col("true_worth").is_between(0, 1)).head(1).to_dicts():
        low, high = sorted((row["worst"], row["best"]))
        raise InputError(
            f"The label of case '{row['id']}' is {row['truth']:g}, but the judge scores '{row['criterion']}' "
            f"from {low:g} to {high:g}. Put the labels on the judge's scale, or state it with --scale."
        )


def _measured(name: str, own: _Frames, favouritism: Bias | None, earlier_name: str) -> JudgeAudit:
    """Return one judge's figures, with the verdict still to be reached."""
    cases = own.rows["id"].n_unique()
    answered = own.rows.filter(pl.col("score").is_not_null() | pl.col("winner").is_not_null())
    priced = len(answered) and not answered["cost"].has_nulls()
    judge = JudgeAudit(
        judge=name,
        verdict="unproven",
        summary=Text("", ""),
        findings=(),
        not_measured=(),
        cases=cases,
        missing=1 - len(answered) / len(own.rows) if cases else 1.0,
        cost_per_case=float(own.rows["cost"].sum()) / cases if priced else None,
        position=Position(judge=name, consistency=None, fairness=None, stability=None, pairs=0),
        agreement=_agreement(own),
        calibration=calibration(own.labelled),
        slices=biases.slices(own.labelled),
        biases=tuple(bias for bias in (biases.length_bias(own.ratings, own.labelled), favouritism) if bias),
        drift=drift_figures(own.ratings, own.earlier, own.labelled, earlier_name),
    )
    return biases.with_probes(biases.with_position(judge, own.rows, own.judged), own.changes)


def _agreement(own: _Frames) -> tuple[HumanAgreement, ...]:
    return *human_agreement(own.labelled, own.replies), *error_agreement(own.listings)


def _raters(inputs: AuditInput, labels: Judgments) -> tuple[HumanAgreement, ...]:
    """Compare the raters with each other."""
    if labels["judge"].n_unique() < 2:
        return ()
    listings = listing_rows(unrouted(labels))
    pairs = paired_listings(listings, listings).filter(pl.col("judge") < pl.col("rater"))
    rated = people_ratings(labels, inputs.table["criterion"].unique(), inputs.rules)
    return *rater_agreement(rated), *error_agreement(pairs)


def _input_warnings(inputs: AuditInput, ratings: JudgeRatings, labelled: PairedRatings) -> Iterator[Text]:
    unanswered = pl.concat([inputs.table["cause"], inputs.probed["cause"]])
    if len(causes := unanswered.filter(unanswered.is_in(_NEVER_ANSWERED))):
        each = [with_cause(cause) for cause in causes.unique().sort()]
        names = Text(", ".join(one.en for one in each), "、".join(one.ja for one in each))
        yield message("audit.warning.unanswered", judgments=len(causes), names=names)
    if routed := len(inputs.labels.filter(sample="routed")):
        yield message("audit.warning.routed", routed=routed)
    if len(inputs.labels) > routed and labelled.is_empty() and not len(inputs.labels.filter(has_items())):
        yield message("audit.warning.no_label_matches")
    cases = ratings.group_by("judge").agg(pl.col("id").n_unique())["id"]
    if cases.n_unique() > 1 and cases.sort()[0] < 0.9 * ratings["id"].n_unique():
        yield message("audit.warning.different_cases")
    if len(cases) > MOST_JUDGES_PAIRED:
        yield message("audit.warning.many_judges", most_judges_paired=MOST_JUDGES_PAIRED)


def differing_and_agreeing(
    table: Judgments, labels: Judgments, rules: Rules
) -> tuple[Sequence[Disagreement], Sequence[Disagreement]]:
    """Return where a judge differs from people, and where it agrees, with what each of them said.

    Routed labels count here: they are no fair sample, but each shows a fault.
    """
    labels = with_routed(labels)
    subjects = _subjects(_paired(table, labels, rules))
    differing, agreeing = (
        _described(subjects.filter(each), table, labels, rules)
        for each in (_differs(table), ~_differs(table))
    )
    return differing, agreeing


def _paired(table: Judgments, labels: Judgments, rules: Rules) -> PairedRatings:
    return against_people(judge_ratings(table, rules), labels, rules)


def _subjects(labelled: PairedRatings) -> pl.DataFrame:
    """Average each subject's raters, and sort by the judge's distance from them, the furthest first."""
    return (
        labelled.drop_nulls("value")
        .group_by(SUBJECT)
        .agg(pl.col("value", "truth", "worth", "true_worth").mean().round(DIGITS))
        .with_columns(distance=(pl.col("worth") - pl.col("true_worth")).abs().round(DIGITS))
        .sort(-pl.col("distance"), *SUBJECT)
    )


def _described(
    subjects: pl.DataFrame, table: Judgments, labels: Judgments, rules: Rules, cases: Sequence[Case] = ()
) -> tuple[Disagreement, ...]:
    """Add to each subject the judge's reason, the raters' notes, and the case's first words."""
    if subjects.is_empty():
        return ()
    criteria = table["criterion"].filter(table["judge"].is_not_null()).unique().to_list()
    meant = pl.col("criterion").replace(OVERALL, meaning_of_overall(criteria))
    reasons, notes = (_said(rows, subjects, rules) for rows in (table, labels.with_columns(criterion=meant)))
    by_id = {case.id: case for case in cases}
    found = []
    for row in subjects.iter_rows(named=True):
        subject, case = tuple(row[name] for name in SUBJECT), by_id.get(row["id"])
        reason, shown = next(iter(reasons.get(subject, {}).items()), (None, ()))
        found.append(
            Disagreement(
                id=row["id"],
                system=row["system"],
                rival=row["rival"] or None,
                criterion=row["criterion"],
                judge=row["value"],
                people=row["truth"],
                distance=row["distance"],
                reason=reason,
                shown=shown,
                note="\n".join(notes.get(subject, ())) or None,
                input=short(case.input, _EXCERPT) if case else None,
                output=short(case.text_of(row["system"]) or "", _EXCERPT) if case else None,
            )
        )
    return tuple(found)


def _said(table: Judgments, subjects: pl.DataFrame, rules: Rules) -> dict[tuple[str, ...], _Reasons]:
    """Collect each subject's different reasons. The first is that of the answer furthest from people's."""
    own = table.join(subjects, on="id", how="semi")
    rows = (
        with_subject(with_letters(judged_rows(own, rules), own))
        .join(subjects.select(*SUBJECT, "truth"), on=SUBJECT)
        .sort(-(pl.coalesce("score", WORTH_TO_B) - _TRUTH).abs(), "order", "reason", nulls_last=True)
    )
    said: dict[tuple[str, ...], _Reasons] = {}
    for *subject, reason, details, shown in rows.select(*SUBJECT, "reason", "details", "shown").iter_rows():
        if text := stated_reason(reason, details):
            said.setdefault(tuple(subject), {}).setdefault(text, tuple(shown or ()))
    return said


def _widest_splits(ratings: JudgeRatings, labelled: PairedRatings) -> tuple[int, tuple[Split, ...]]:
    """Count the cases on which the judges differ, and return those where they differ most."""
    subjects = _split_subjects(ratings)
    people = labelled.group_by(SUBJECT).agg(people=pl.col("truth").mean())
    shown = subjects.head(_MOST_SPLITS).join(people, on=SUBJECT, how="left", maintain_order="left")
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


def _split_subjects(ratings: JudgeRatings) -> pl.DataFrame:
    """Find opposite winners, and scores more than a step apart, the most evenly divided first."""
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
