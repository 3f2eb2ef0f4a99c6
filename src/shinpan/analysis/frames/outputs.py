"""The outputs behind the judgments: which ones a system failed to make, and their measures."""

import polars as pl

from shinpan.analysis.frames.coding import CodedJudgments, coded
from shinpan.analysis.frames.schemas import columns
from shinpan.details import read_details
from shinpan.judgments import MEASURE, MEASURE_SIDES, OF_A_FAILURE, WAS_MADE, Judgments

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
