"""The outputs behind the judgments: their trials, failures, incidents and cost."""

from collections import defaultdict
from dataclasses import dataclass
from math import comb, fsum

import polars as pl

from shinpan.analysis.quantities import Quantity
from shinpan.judgments import (
    BY_A_MODEL,
    CODED_SCHEMA,
    LISTS_ERRORS,
    MEASURE,
    MEASURE_SIDES,
    OF_A_FAILURE,
    WAS_CALLED,
    WAS_MADE,
    CodedJudgments,
    Judgments,
    coded,
    columns,
    count_calls,
    has_flag,
    read_details,
    total_cost,
    trial_from_zero,
)
from shinpan.result import ErrorCases, ErrorCount, SystemFailures
from shinpan.stats.inference import ALPHA, sign_test

# The outputs behind the judgments: which ones a system failed to make, and their measures.

SystemOutputs = pl.DataFrame  # a row for each, sorted, with a further column for each measure
OUTPUTS_SCHEMA = columns(number="case group", integer="trial", text="system error", flag="failed made")

_IS_LOSER = {
    "system": pl.lit(True),
    "system_a": pl.col("winner").ne_missing("a"),
    "system_b": pl.col("winner").ne_missing("b"),
}


def system_outputs(table: Judgments, ids: pl.Series) -> SystemOutputs:
    """Empty where no system failed and nothing was measured. Ranks and pairs must be as they were judged."""
    names = _measure_columns(table)
    if not (names or table.select(OF_A_FAILURE.any()).item()):
        return pl.DataFrame(schema=OUTPUTS_SCHEMA)
    table = coded(table, ids)
    sides = [_side(table, system, names) for system in MEASURE_SIDES]
    outputs = (
        pl.concat(sides)
        .group_by("case", "trial", "system")
        .agg(pl.col("group", "details", "reason", *names).max(), pl.col("failed", "made").any())
        .sort("case", "trial", "system")
    )
    failed = outputs.filter("failed").select("system", "details", "reason").iter_rows()
    errors = [(read_details(cell).errors_of_systems or {}).get(name, reason) for name, cell, reason in failed]
    error = pl.Series([None] * len(outputs), dtype=pl.String).scatter(outputs["failed"].arg_true(), errors)
    kept = (pl.when(~pl.col("failed") | _is_slow(name)).then(name).alias(name) for name in names)
    return outputs.with_columns(*kept, error=error, made=pl.col("made") & ~pl.col("failed")).select(
        *OUTPUTS_SCHEMA, *names
    )


def _is_slow(measure: str) -> pl.Expr:
    """A timeout counts as at least its duration. A quick crash has no latency, or it would look fast."""
    if measure != MEASURE + "latency":
        return pl.lit(False)
    return pl.col(measure) >= pl.col(measure).filter(~pl.col("failed")).mean().over("system").fill_null(0)


def measure_names(outputs: SystemOutputs) -> list[str]:
    return [name.removeprefix(MEASURE) for name in outputs.columns if name.startswith(MEASURE)]


def without_baseline_failures(table: CodedJudgments, baseline: str) -> CodedJudgments:
    """The rows to compare. Where the baseline has nothing to be compared with, a candidate earns nothing."""
    if not table.select(OF_A_FAILURE.any()).item():
        return table
    own_score = pl.col("system").eq_missing(baseline)
    own_pair = pl.col("system_a").eq_missing(baseline) & _IS_LOSER["system_a"]
    every_trial = (own_score & OF_A_FAILURE).any() & (OF_A_FAILURE | ~own_score).all()
    return table.filter(
        pl.when(kind="score")
        .then(~(own_score & OF_A_FAILURE) & ~every_trial.over("case"))
        .otherwise(~(own_pair & OF_A_FAILURE).any().over("case", "trial"))
    )


def with_matched_failures(table: CodedJudgments, baseline: str, candidate: str) -> CodedJudgments:
    """Return the baseline's rows for a comparison of different cases, failing no more often than `candidate`.

    Without its failures, two weeks that fail alike would show a loss. With all of them, failing less would
    make up for worse answers.
    """
    outputs = table.group_by("system", "case", "trial").agg(failed=OF_A_FAILURE.any())
    own, theirs = (outputs.filter(system=name) for name in (baseline, candidate))
    failed, their_failed = own.filter("failed"), int(theirs["failed"].sum())
    matched = round((len(own) - len(failed)) * their_failed / max(len(theirs) - their_failed, 1))
    # Those that go are spread evenly over the cases, and so over the tasks.
    share = min(matched / max(len(failed), 1), 1)
    place = pl.int_range(pl.len())
    spare = failed.sort("case", "trial").filter(((place + 1) * share).round() == (place * share).round())
    return table.filter(system=baseline).join(spare, on=["case", "trial"], how="anti", nulls_equal=True)


def _measure_columns(table: Judgments) -> list[str]:
    """Without the endings that say which side of a pair they are about."""
    own = [name for name, kind in table.schema.items() if name.startswith(MEASURE) and kind.is_numeric()]
    of_pairs = {name[:-2] for name in own if name.endswith(("_a", "_b")) and _is_of_pairs(table, name)}
    return sorted({*of_pairs, *(name for name in own if name[:-2] not in of_pairs)})


def _is_of_pairs(table: Judgments, column: str) -> bool:
    """A measure's own name may end as a side does."""
    return not table.filter(pl.col("system").is_not_null())[column].count()


def _side(table: CodedJudgments, system: str, names: list[str]) -> pl.DataFrame:
    ending, failed = MEASURE_SIDES[system], OF_A_FAILURE & _IS_LOSER[system]
    return table.filter(pl.col(system).is_not_null()).select(
        "case",
        "trial",
        "group",
        pl.col(system).cast(pl.String).alias("system"),
        pl.when(failed).then(pl.col("details", "reason")),
        *(
            (pl.col(name + ending) if name + ending in table else pl.lit(None)).cast(pl.Float64).alias(name)
            for name in names
        ),
        failed=failed,
        made=WAS_MADE,
    )


# Trials: the outputs that a system made for one case. They are averaged, and never count as cases.

TrialOutcomes = pl.DataFrame
TRIAL_OUTCOMES_SCHEMA = columns(number="case", name="system", integer="trial", flag="met")


def trial_outcomes(table: CodedJudgments, quantity: Quantity) -> TrialOutcomes:
    """Whether each output has the best score, by the word of over half of the judgments asked for."""
    shortfall = (pl.col("score") - quantity.worst_and_best[1]).abs()
    # A score that is weighted by probabilities is never quite whole.
    met = (shortfall == 0) | (pl.col("mode").eq_missing("weighted") & (shortfall < 0.5))
    return (
        table.filter(kind="score", criterion=quantity.criterion)
        .with_columns(trial=trial_from_zero(table))
        .group_by("case", "system", "trial")
        .agg(met=pl.when(2 * met.sum() > pl.len()).then(True).when(2 * (~met).sum() > pl.len()).then(False))
    )


# Which rows took a call to a judge, how many calls that was, and what they cost.


@dataclass(frozen=True)
class Spending:
    cases: int
    trials: int
    repeats: int
    calls: int
    cost: float | None


def spending(table: Judgments) -> Spending:
    asked = table.filter(BY_A_MODEL)
    return Spending(
        cases=table["id"].n_unique(),
        trials=max(table["trial"].drop_nulls().n_unique(), 1),
        repeats=table["repeat"].n_unique(),
        calls=sum(count_calls(rows) for rows in asked.partition_by("judge")),
        cost=total_cost(asked),
    )


# What the guards count in each output: a failure, no text, a critical error, and the like.

FLAGGED = "verdict_in_output"
# Score rows whose `method` names the guard. Their `criterion` is the guard's name too or, for what a judge
# listed, GUARD:share:CRITERION or GUARD:count:CRITERION.
Incidents = CodedJudgments

_SIDES = {"system": "length", "system_a": "length_a", "system_b": "length_b"}
_KEY = ("case", "trial", "system")
# By guard: the list in a judgment's `details`, and what marks one of its items.
_IN_DETAILS = {
    "critical_errors": ('"errors"', r'"severity"\s*:\s*"(?i:critical)"'),
    "unsupported_claims": ('"claims"', r'"supported"\s*:\s*false'),
}


def output_incidents(table: Judgments, ids: pl.Series, outputs: SystemOutputs) -> Incidents:
    """Return rows for each guard that has anything to count. Ranks and pairs must be as they were judged."""
    is_empty = pl.any_horizontal(pl.col(_SIDES.values()) == 0)
    if not table.select((OF_A_FAILURE | is_empty | has_flag(FLAGGED)).any()).item():
        return pl.DataFrame(schema=CODED_SCHEMA)
    table = coded(table, ids)
    each = pl.concat(_incident_side(table, system) for system in _SIDES).group_by(_KEY).agg(pl.all().max())
    failed = outputs.select(*_KEY, "failed", "made")
    each = each.join(failed, on=_KEY, how="left", nulls_equal=True).with_columns(
        pl.col("failed").fill_null(False)
    )
    ran = ~pl.col("failed")
    counted = {
        "failures": pl.when(pl.col("failed") | pl.col("made")).then("failed"),
        "empty_outputs": pl.when(ran).then("empty"),
        FLAGGED: pl.when(ran).then("flagged"),
    }
    return _rows(
        [
            each.with_columns(criterion=pl.lit(name), method=pl.lit(name), score=score)
            for name, score in counted.items()
        ]
    )


def judged_incidents(table: CodedJudgments, *, keep_all: bool = False) -> Incidents:
    """Return rows for whether an output has a fault that the judge listed, and for how many it has.

    Without `keep_all`, those that no output has are left out, and so are counts that never pass one.
    """
    parts = []
    for name, (listed, item) in _IN_DETAILS.items():
        rows = table.filter(
            pl.col("details").str.contains(listed, literal=True), pl.col("score").is_not_null(), kind="score"
        ).with_columns(score=pl.col("details").str.count_matches(item), method=pl.lit(name))
        judged = pl.col("criterion").cast(pl.String)
        parts += [
            rows.with_columns(criterion=f"{name}:share:" + judged, score=pl.col("score") > 0),
            rows.filter((pl.col("score").max().over("criterion") > 1) | keep_all).with_columns(
                criterion=f"{name}:count:" + judged
            ),
        ]
    return _rows(parts, keep_all)


def judged_criterion(name: str) -> str:
    """Return the criterion that incidents of this name were listed under, or nothing."""
    return "".join(name.split(":", 2)[2:])


def is_count(name: str) -> bool:
    return name.split(":")[1:2] == ["count"]


def _rows(parts: list[pl.DataFrame], keep_all: bool = False) -> Incidents:
    kept = (*_KEY, "task", "group", "judge", "repeat", "sample", "flags", "criterion", "method", "score")
    typed = (
        part.select(pl.col(name).cast(CODED_SCHEMA[name]) for name in kept if name in part) for part in parts
    )
    rows = pl.concat([pl.DataFrame(schema=CODED_SCHEMA), *typed], how="diagonal").drop_nulls("score")
    return rows.filter((pl.col("score").max().over("criterion") > 0) | keep_all).with_columns(
        pl.col("repeat").fill_null(0),
        kind=pl.lit("score", pl.Categorical),
        scale_min=0.0,
        scale_max=pl.col("score").max().over("criterion").clip(lower_bound=1),
    )


def _incident_side(table: CodedJudgments, system: str) -> pl.DataFrame:
    """A flagged pair that does not say whose output it was counts against the second system."""
    in_a, in_b = has_flag("verdict_in_a"), has_flag("verdict_in_b")
    own = {"system": has_flag(FLAGGED), "system_a": in_a, "system_b": in_b | (has_flag(FLAGGED) & ~in_a)}
    return table.filter(pl.col(system).is_not_null()).select(
        "case",
        "trial",
        "group",
        pl.col("task").cast(pl.String),
        system=pl.col(system).cast(pl.String),
        empty=pl.when(WAS_MADE).then(pl.col(_SIDES[system]) == 0),
        flagged=pl.when(WAS_CALLED).then(own[system]),
    )


# What a judge or a rater said for a value, as one text.


# The outputs that systems failed to make, and how reliably a system passes over its trials.


def system_failures(outputs: SystemOutputs, ids: pl.Series) -> tuple[SystemFailures, ...]:
    failing = outputs.filter(pl.col("failed").any().over("system")).sort("system", maintain_order=True)
    return tuple(_failures(rows, ids) for rows in failing.partition_by("system"))


def _failures(outputs: SystemOutputs, ids: pl.Series) -> SystemFailures:
    failed = outputs.filter("failed")
    by_error = failed.group_by(pl.col("error").fill_null(""), maintain_order=True).agg(
        pl.col("case").unique(maintain_order=True)
    )
    errors = (ErrorCases(error=error, cases=tuple(ids.gather(cases))) for error, cases in by_error.rows())
    return SystemFailures(
        system=outputs["system"][0],
        cases=failed["case"].n_unique(),
        failed=len(failed),
        outputs=len(outputs),
        errors=tuple(sorted(errors, key=lambda each: -len(each.cases))),
    )


def fail_as_often(outputs: SystemOutputs, baseline: str | None) -> set[str]:
    """The systems that are not shown to fail more often than a baseline that fails too."""
    if not outputs.filter(pl.col("system").eq_missing(baseline))["failed"].any():
        return set()
    return set(outputs["system"]) - fail_more_often(outputs, baseline, ALPHA)


def fail_more_often(outputs: SystemOutputs, baseline: str | None, alpha: float) -> set[str]:
    """Return the systems that a sign test shows to fail in more cases than the baseline."""
    shares = outputs.group_by("case", "system").agg(pl.col("failed").mean())
    theirs = shares.filter(pl.col("system").eq_missing(baseline)).select("case", baseline="failed")
    gap = pl.col("failed") - pl.col("baseline")
    counts = shares.join(theirs, on="case").group_by("system").agg(more=(gap > 0).sum(), less=(gap < 0).sum())
    return {name for name, more, less in counts.rows() if more > less and sign_test(more, less) < alpha}


def pass_k(outcomes: TrialOutcomes) -> tuple[float, ...] | None:
    """Of one system: for k from 1, the chance that k trials of a case all pass (Yao et al., τ-bench).

    Each k is over the cases that have as many trials with an outcome.
    """
    counts = outcomes.group_by("case").agg(known=pl.col("met").count(), passed=pl.col("met").sum())
    tallies = counts.group_by("known", "passed").len().rows()
    most = max((known for known, _, _ in tallies), default=0)

    def chance(k: int) -> float:
        able = [(known, passed, cases) for known, passed, cases in tallies if known >= k]
        total = fsum(cases * comb(passed, k) / comb(known, k) for known, passed, cases in able)
        return round(total / sum(cases for _, _, cases in able), 10)

    return tuple(map(chance, range(1, most + 1))) if most > 1 else None


# How many errors of each type and severity each system made.


def error_counts(table: Judgments) -> tuple[ErrorCount, ...]:
    """Totals over the cases, commonest first. Within a case, trials, repeats and judges are averaged."""
    read = table.lazy().filter(pl.col("score").is_not_null(), LISTS_ERRORS, kind="score")
    shares = read.select("system", "details", share=1 / pl.len().over("id", "criterion", "system")).collect()
    totals: dict[tuple[str, str, str], list[float]] = defaultdict(list)
    for system, details, share in shares.iter_rows():
        for error in read_details(details).errors or ():
            if error.issue_type and error.severity:
                totals[system, error.issue_type, error.severity].append(share)
    counts = (
        ErrorCount(system=system, issue_type=issue_type, severity=severity, count=round(fsum(parts), 10))
        for (system, issue_type, severity), parts in sorted(totals.items())
    )
    return tuple(sorted(counts, key=lambda each: (each.system, -each.count)))
