"""Join human labels to the gate's cases. Only a random sample of them can correct an estimate."""

from collections.abc import Collection, Sequence

import polars as pl
from msgspec import structs

from shinpan.analysis.quantities import Quantity, parts_of_overall
from shinpan.analysis.values import (
    CASE_KEY,
    CASE_SCHEMA,
    DIGITS,
    CaseTable,
    case_tables,
)
from shinpan.errors import InputError
from shinpan.judgments import (
    BACKWARDS,
    BY_A_MODEL,
    CHOSEN,
    HAS_VALUE,
    LEARNED,
    OVERALL,
    SETTLED,
    UNANSWERED,
    UNSURE,
    CodedJudgments,
    Judgments,
    baseline_first,
    coded,
    meaning_of_overall,
    read_details,
    turn_pairs,
)
from shinpan.methods.items import score_range
from shinpan.methods.registry import methods_with_items
from shinpan.suite.schema import USUAL_MARGIN, Rules, criteria_for_unnamed_labels

MIN_LABELS = 20
_NAME_THE_CRITERION = " If they are about one criterion, give them in a file with a `criterion` column."


def is_random(rules: Rules) -> pl.Expr:
    return (pl.col("sample") == "random").fill_null(rules.labels_are_random)


def counted_labels(labels: Judgments | None) -> Judgments | None:
    """Leave out the labels that a rubric learned from: the judge has been shown their answers."""
    counted = None if labels is None else answers_in(labels).filter(~LEARNED)
    return None if counted is None or counted.is_empty() else counted


def answers_in(labels: Judgments) -> Judgments:
    """Return the labels as they are settled, without those whose rater was unsure."""
    return as_settled(labels).filter(~UNSURE)


def as_settled(labels: Judgments) -> Judgments:
    """Give a settled answer to each rater who was asked its question, so that their scores still pair up."""
    if not labels.select(SETTLED.any()).item():
        return labels
    systems = pl.concat_list("system", "system_a", "system_b").list.sort().list.join("\n").alias("systems")
    keyed, key = labels.with_columns(systems), ["id", "kind", "criterion", "systems"]
    # An output's items stand in for the raters' only once all of them are settled.
    settled = keyed.filter(SETTLED, HAS_VALUE).unique(key, keep="last", maintain_order=True)
    asked, own = keyed.filter(~SETTLED & ~CHOSEN), ["judge", "sample", "repeat"]
    copies = asked.select(*key, *own).join(settled.drop(own), on=key, maintain_order="left")
    others = asked.join(settled, on=key, how="anti", maintain_order="left")
    return pl.concat(each.select(labels.columns) for each in (others, copies, keyed.filter(CHOSEN)))


def unanswered_in_sample(labels: CodedJudgments, rules: Rules) -> CodedJudgments:
    """Return the random sample's rows that are unsure or half answered, where no rater answered in full."""
    question = ["case", "kind", "criterion"]
    sample = labels.filter(is_random(rules) & ~LEARNED)
    rows = sample.with_columns(is_sure=~UNANSWERED.any().over(*question, "judge"))
    is_answered = pl.col("is_sure").any().over(*question, "system", "system_a", "system_b")
    return rows.filter(UNANSWERED & ~is_answered).drop("is_sure")


def identical_cases(table: CodedJudgments, baseline: str | None, system: str) -> list[int]:
    """Return the cases in which a system's output is surely the baseline's: the judge was sent the same."""
    rows = table.filter(BY_A_MODEL)
    old, new = (rows.filter(pl.col("system") == name, kind="score") for name in (baseline or "", system))
    is_same = pl.col("hash").is_in(old["hash"].implode()).fill_null(False)
    verdicts = rows.filter(system_b=system).select("case", same=pl.col("mode").eq_missing("identical"))
    found = pl.concat([new.select("case", same=is_same), verdicts])
    return found.group_by("case").agg(pl.col("same").all()).filter("same")["case"].to_list()


def unsure_at_worst(
    labels: CodedJudgments, rules: Rules, quantity: Quantity, system: str, harmless: Collection[int]
) -> CodedJudgments:
    """Answer one criterion's open questions in the worst way for a system, where they could hide a loss.

    Up to half of the margin, they cannot, as with cases that the judge left out. Nor can the `harmless` ones.
    """
    own = labels.filter(kind=quantity.kind, criterion=quantity.criterion)
    is_named = pl.any_horizontal(pl.col("system", "system_a", "system_b") == system)
    is_about = is_named | pl.col("system").eq_missing(rules.baseline or system)
    rows = unanswered_in_sample(own, rules).filter(is_about, ~pl.col("case").is_in(list(harmless)))
    sampled = own.filter(is_random(rules) & ~LEARNED)["case"].n_unique()
    if rows["case"].n_unique() <= round((quantity.margin or USUAL_MARGIN) / 2 * sampled, DIGITS):
        return rows.clear()
    if quantity.kind == "verdict":
        return rows.with_columns(winner=pl.when(system_a=system).then(pl.lit("b")).otherwise(pl.lit("a")))
    worst, best = quantity.worst_and_best
    rows = rows.with_columns(score=pl.when(system=system).then(float(worst)).otherwise(float(best)))
    if quantity.method not in methods_with_items():
        return rows
    listed = rows.select("score", "details", pl.col("system") == system).iter_rows()
    filled = [_open_items_filled(score, details, is_lost=is_own) for score, details, is_own in listed]
    return rows.with_columns(pl.DataFrame(filled, rows["score", "details"].schema, orient="row"))


def _open_items_filled(score: float, cell: str | None, *, is_lost: bool) -> tuple[float, str | None]:
    """Let all of a label's open items go against its output, or all go its way. The answered ones stay."""
    details = read_details(cell)
    items = tuple(
        structs.replace(each, met=is_lost == (each.points < 0)) if each.met is None else each
        for each in details.items or ()
    )
    return (
        (score_range(items)[0], structs.replace(details, items=items).as_cell()) if items else (score, cell)
    )


def check_labels_fit(labels: Judgments | None, rules: Rules) -> None:
    if labels is None:
        return
    if rules.stop_early:
        raise InputError(
            "Early stopping cannot go with labels, which are a sample of all the cases. Drop one."
        )
    if rules.gate.length_controlled and len(labels.filter(is_random(rules))):
        raise InputError(
            "The gate can follow human labels or hold length equal, but not both: people's labels already "
            "correct the judge's taste for length. Drop the labels or `gate.length_controlled`."
        )


def coded_labels(
    labels: Judgments, ids: pl.Series, rules: Rules, quantities: Sequence[Quantity]
) -> CodedJudgments:
    """Code the labels of these cases as the judgments are, each on the criterion that it is about."""
    labels = as_settled(labels)
    labels = baseline_first(labels, rules.baseline) if rules.baseline else turn_pairs(labels, BACKWARDS)
    for kind in ("score", "verdict"):
        judged = [
            each.criterion for each in quantities if each.kind == kind and each.decides and each.is_judged
        ]
        meant = pl.col("criterion").replace(
            OVERALL, meaning_of_overall(criteria_for_unnamed_labels(judged, rules.criteria))
        )
        labels = labels.with_columns(criterion=pl.when(kind=kind).then(meant).otherwise("criterion"))
    _check_scales(labels.filter(is_random(rules) | rules.gate.guards.labels), quantities)
    return coded(labels, ids).drop_nulls("case")


def with_census(
    labels: CodedJudgments, judged: Sequence[CaseTable], rules: Rules, quantities: Sequence[Quantity]
) -> CodedJudgments:
    """Mark a criterion's labels as random where every case has one, since nobody chose among them."""
    gate = rules.gate
    if gate.edition == 1 or gate.length_controlled or labels.select(is_random(rules).all()).item():
        return labels
    key, labelled = ["kind", "criterion"], labels_for_correction(labels.filter(~CHOSEN), quantities)
    found = map(with_labels, judged, case_tables(labelled, rules, quantities))
    is_covered = pl.col("label").is_not_null() | pl.col("failed").eq_missing(1)
    whole = pl.concat(each.cases for each in found).group_by(key).agg(census=is_covered.all())
    marked = labels.join(whole, on=key, how="left", maintain_order="left")
    sample = pl.when("census", ~CHOSEN).then(pl.lit("random")).otherwise("sample")
    return marked.with_columns(sample=sample).drop("census")


def labels_for_correction(labels: CodedJudgments, quantities: Sequence[Quantity]) -> CodedJudgments:
    """Leave out labels on a weighted overall, which is corrected through its parts."""
    is_overall = (pl.col("kind") == "score") & (pl.col("criterion") == OVERALL)
    return labels.filter(~is_overall) if parts_of_overall(quantities) else labels


def with_labels(judged: CaseTable, labelled: CaseTable) -> CaseTable:
    """Fill `label`, what people made of the case. Raters are combined as a panel is."""
    values = labelled.cases.select(*CASE_KEY, label="value").drop_nulls()
    cases = judged.cases.drop("label").join(values, on=CASE_KEY, how="left", maintain_order="left")
    return CaseTable(cases.select(CASE_SCHEMA.names()), judged.missing)


def _check_scales(labels: Judgments, quantities: Sequence[Quantity]) -> None:
    for quantity in quantities:
        scores = labels.filter(kind=quantity.kind, criterion=quantity.criterion)["score"]
        low, high = quantity.scale
        scores = scores.clip(low) if quantity.method in methods_with_items() else scores
        for score in scores.filter(~scores.is_between(low, high)).sort().head(1):
            may_be_unnamed = quantity.criterion == OVERALL and parts_of_overall(quantities)
            raise InputError(
                f"A human label for '{quantity.criterion}' is {score:g}, outside the judge's scale of "
                f"{low:g} to {high:g}. Labels must be on the judge's scale."
                + (_NAME_THE_CRITERION if may_be_unnamed else "")
            )
