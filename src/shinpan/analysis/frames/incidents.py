"""What the guards count in each output: a failure, no text, a critical error, and the like."""

import polars as pl

from shinpan.analysis.frames.coding import CODED_SCHEMA, CodedJudgments, coded
from shinpan.analysis.frames.outputs import SystemOutputs
from shinpan.analysis.frames.spending import WAS_CALLED
from shinpan.judgments import OF_A_FAILURE, WAS_MADE, Judgments, has_flag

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
    each = pl.concat(_side(table, system) for system in _SIDES).group_by(_KEY).agg(pl.all().max())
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


def _side(table: CodedJudgments, system: str) -> pl.DataFrame:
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
