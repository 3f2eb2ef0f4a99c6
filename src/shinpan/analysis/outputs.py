"""The outputs behind the judgments: their failures, their trials, and the incidents that guards count."""

from functools import cache
from math import comb, fsum

import polars as pl

from shinpan.analysis.quantities import Quantity
from shinpan.judgments import (
    CODED_SCHEMA,
    MEASURE,
    MEASURE_SIDES,
    OF_A_FAILURE,
    WAS_CALLED,
    WAS_MADE,
    CodedJudgments,
    Judgments,
    coded,
    columns,
    has_flag,
    read_details,
    trial_from_zero,
)
from shinpan.result import ErrorCases, SystemFailures
from shinpan.stats.inference import sign_test

FLAGGED = "verdict_in_output"

SystemOutputs = pl.DataFrame  # a row for each, sorted, with a further column for each measure
_OUTPUTS_SCHEMA = columns(number="case group", integer="trial", text="system error", flag="failed made")
TrialOutcomes = pl.DataFrame  # `case`, `system`, `trial` and `met`
# Score rows whose `method` names the guard. Their `criterion` is the guard's name too or, for what a judge
# listed, GUARD:share:CRITERION or GUARD:count:CRITERION.
Incidents = CodedJudgments

_IS_LOSER = {
    "system": pl.lit(True),
    "system_a": pl.col("winner").ne_missing("a"),
    "system_b": pl.col("winner").ne_missing("b"),
}
_SIDES = {"system": "length", "system_a": "length_a", "system_b": "length_b"}
_KEY = ("case", "trial", "system")
# By guard: the list in a judgment's `details`, and what marks one of its items.
_IN_DETAILS = {
    "critical_errors": ('"errors"', r'"severity"\s*:\s*"(?i:critical)"'),
    "unsupported_claims": ('"claims"', r'"supported"\s*:\s*false'),
}


def system_outputs(table: Judgments, ids: pl.Series) -> SystemOutputs:
    """List the outputs, if any failed or was measured. Ranks and pairs must be as they were judged."""
    names = _measure_columns(table)
    if not (names or table.select(OF_A_FAILURE.any()).item()):
        return pl.DataFrame(schema=_OUTPUTS_SCHEMA)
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
    outputs = outputs.with_columns(*kept, error=error, made=pl.col("made") & ~pl.col("failed"))
    return outputs.select(*_OUTPUTS_SCHEMA, *names)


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


def _measure_columns(table: Judgments) -> list[str]:
    """Return the names of the measures' columns, without the endings that name a side of a pair."""
    own = [name for name in table.columns if name.startswith(MEASURE) and table[name].dtype.is_numeric()]
    of_pairs = {name[:-2] for name in own if name.endswith(("_a", "_b")) and _is_of_pairs(table, name)}
    return sorted({*of_pairs, *(name for name in own if name[:-2] not in of_pairs)})


def _is_of_pairs(table: Judgments, column: str) -> bool:
    """Say whether a column is only in verdicts' rows. A measure's own name may end in `_a` or `_b`."""
    return not table.filter(pl.col("system").is_not_null())[column].count()


def _is_slow(measure: str) -> pl.Expr:
    """Say whether a failure's latency counts. A timeout's does, but a quick crash would look fast."""
    if measure != MEASURE + "latency":
        return pl.lit(False)
    return pl.col(measure) >= pl.col(measure).filter(~pl.col("failed")).mean().over("system").fill_null(0)


def measure_names(outputs: SystemOutputs) -> list[str]:
    return [name.removeprefix(MEASURE) for name in outputs.columns if name.startswith(MEASURE)]


def system_failures(outputs: SystemOutputs, ids: pl.Series) -> dict[str, SystemFailures]:
    failing = sorted(outputs["system"].filter(outputs["failed"]).unique())
    return {system: _failures(outputs.filter(system=system), ids) for system in failing}


def _failures(outputs: SystemOutputs, ids: pl.Series) -> SystemFailures:
    failed = outputs.filter("failed")
    grouped = failed.group_by(pl.col("error").fill_null(""), maintain_order=True)
    by_error = grouped.agg(pl.col("case").unique(maintain_order=True))
    errors = (ErrorCases(error=error, cases=tuple(ids.gather(cases))) for error, cases in by_error.rows())
    return SystemFailures(
        system=outputs["system"][0],
        cases=failed["case"].n_unique(),
        failed=len(failed),
        outputs=len(outputs),
        errors=tuple(sorted(errors, key=lambda each: -len(each.cases))),
    )


def fail_more_often(outputs: SystemOutputs, baseline: str | None, alpha: float) -> set[str]:
    """Return the systems that a sign test shows to fail in more cases than the baseline."""
    shares = outputs.group_by("case", "system").agg(pl.col("failed").mean())
    theirs = shares.filter(pl.col("system").eq_missing(baseline)).select("case", baseline="failed")
    gap = pl.col("failed") - pl.col("baseline")
    counts = shares.join(theirs, on="case").group_by("system").agg(more=(gap > 0).sum(), less=(gap < 0).sum())
    return {name for name, more, less in counts.rows() if more > less and sign_test(more, less) < alpha}


def without_baseline_failures(table: CodedJudgments, baseline: str) -> CodedJudgments:
    """Leave out the comparisons in which the baseline failed, so that a candidate earns nothing by them."""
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


def trial_outcomes(table: CodedJudgments, quantity: Quantity) -> TrialOutcomes:
    """Say whether each output has the best score, by the word of over half of the judgments asked for."""
    shortfall = (pl.col("score") - quantity.worst_and_best[1]).abs()
    # A score that is weighted by probabilities is never quite whole.
    met = (shortfall == 0) | (pl.col("mode").eq_missing("weighted") & (shortfall < 0.5))
    return (
        table.filter(kind="score", criterion=quantity.criterion)
        .with_columns(trial=trial_from_zero(table))
        .group_by("case", "system", "trial")
        .agg(met=pl.when(2 * met.sum() > pl.len()).then(True).when(2 * (~met).sum() > pl.len()).then(False))
    )


def pass_k(outcomes: TrialOutcomes) -> tuple[float, ...] | None:
    """Return, for k from 1, the chance that k trials of one system's case all pass (Yao et al., τ-bench).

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


def output_incidents(table: Judgments, ids: pl.Series, outputs: SystemOutputs) -> Incidents:
    """Return rows for each guard that has anything to count. Ranks and pairs must be as they were judged."""
    is_empty = pl.any_horizontal(pl.col(_SIDES.values()) == 0)
    if not table.select((OF_A_FAILURE | is_empty | has_flag(FLAGGED)).any()).item():
        return _no_incidents()
    table = coded(table, ids)
    each = pl.concat(_incident_side(table, system) for system in _SIDES).group_by(_KEY).agg(pl.all().max())
    failed = outputs.select(*_KEY, "failed", "made")
    each = each.join(failed, on=_KEY, how="left", nulls_equal=True)
    each = each.with_columns(pl.col("failed").fill_null(False))
    ran = ~pl.col("failed")
    counted = {
        "failures": pl.when(pl.col("failed") | pl.col("made")).then("failed"),
        "empty_outputs": pl.when(ran).then("empty"),
        FLAGGED: pl.when(ran).then("flagged"),
    }
    parts = (each.with_columns(method=pl.lit(name), score=score) for name, score in counted.items())
    return _rows([part.with_columns(criterion="method") for part in parts])


def _incident_side(table: CodedJudgments, system: str) -> pl.DataFrame:
    """Return one side's outputs. A flagged pair that names no side counts against the second system."""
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


def judged_incidents(table: CodedJudgments, *, keep_all: bool = False) -> Incidents:
    """Return rows for whether an output has a fault that the judge listed, and for how many it has.

    Without `keep_all`, those that no output has are left out, and so are counts that never pass one.
    """
    parts, details, judged = [], pl.col("details").str, pl.col("criterion").cast(pl.String)
    for name, (listed, item) in _IN_DETAILS.items():
        rows = table.filter(
            details.contains(listed, literal=True), pl.col("score").is_not_null(), kind="score"
        )
        if len(rows):
            rows = rows.with_columns(score=details.count_matches(item), method=pl.lit(name))
            several = rows.filter((pl.col("score").max().over("criterion") > 1) | keep_all)
            parts.append(rows.with_columns(criterion=f"{name}:share:" + judged, score=pl.col("score") > 0))
            parts.append(several.with_columns(criterion=f"{name}:count:" + judged))
    return _rows(parts, keep_all) if parts else _no_incidents()


@cache
def _no_incidents() -> Incidents:
    return pl.DataFrame(schema=CODED_SCHEMA)


def _rows(parts: list[pl.DataFrame], keep_all: bool = False) -> Incidents:
    kept = (*_KEY, "task", "group", "judge", "repeat", "sample", "flags", "criterion", "method", "score")
    typed = (
        part.select(pl.col(name).cast(CODED_SCHEMA[name]) for name in kept if name in part) for part in parts
    )
    rows = pl.concat([_no_incidents(), *typed], how="diagonal").drop_nulls("score")
    return rows.filter((pl.col("score").max().over("criterion") > 0) | keep_all).with_columns(
        pl.col("repeat").fill_null(0),
        kind=pl.lit("score", pl.Categorical),
        scale_min=0.0,
        scale_max=pl.col("score").max().over("criterion").clip(lower_bound=1),
    )


def judged_criterion(name: str) -> str:
    """Return the criterion that incidents of this name were listed under, or nothing."""
    return "".join(name.split(":", 2)[2:])


def is_count(name: str) -> bool:
    return name.split(":")[1:2] == ["count"]
