"""A result in a notebook, and as a data frame."""

import msgspec
import polars as pl

from shinpan.reports.interface_words import Words
from shinpan.reports.renderers.html_page import templates
from shinpan.reports.tables.detail_tables import worst_case_tables
from shinpan.reports.tables.estimate_tables import comparison_tables, score_tables
from shinpan.result import Result

_BOUNDS = {"low": pl.Float64, "high": pl.Float64}
_COMPARISONS = pl.Schema(
    dict.fromkeys(("baseline", "candidate", "criterion", "task", "kind"), pl.String)
    | {"n": pl.Int64, "estimate": pl.Float64, **_BOUNDS, "p": pl.Float64, "p_adjusted": pl.Float64}
    | {"margin": pl.Float64, "outcome": pl.String, "gated": pl.Boolean}
    | dict.fromkeys(("wins", "ties", "losses"), pl.Int64)
)
_SYSTEMS = pl.Schema(
    dict.fromkeys(("system", "criterion", "task"), pl.String)
    | {"n": pl.Int64, "missing": pl.Int64, "mean": pl.Float64, **_BOUNDS}
)


def result_frame(result: Result, *, systems: bool, by_task: bool) -> pl.DataFrame:
    summaries = result.task_systems if by_task else result.systems
    comparisons = result.task_comparisons if by_task else result.comparisons
    of_systems = systems or not result.comparisons
    rows = [
        msgspec.structs.asdict(each) | dict(zip(_BOUNDS, each.interval or (None, None), strict=True))
        for each in (summaries if of_systems else comparisons)
    ]
    return pl.DataFrame(rows, schema=_SYSTEMS if of_systems else _COMPARISONS)


def result_fragment(result: Result) -> str:
    """With no stylesheet, so that it takes the notebook's own theme and changes nothing around it."""
    say = Words("en")
    tables = [*comparison_tables(result, say), *score_tables(result, say), *worst_case_tables(result, say)]
    return templates().get_template("notebook.html").render(say=say, result=result, tables=tables)
