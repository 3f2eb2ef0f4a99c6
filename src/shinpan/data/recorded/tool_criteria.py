"""One weight, direction and scale for each criterion, from what all the result files say of it."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

import polars as pl

from shinpan.data.importers.imported import PASS_RATE, ToolCriterion
from shinpan.data.recorded.values import as_scores
from shinpan.data.table_errors import TableError
from shinpan.data.text_table import TextTable
from shinpan.messages import listed, message
from shinpan.suite.criteria import Criterion
from shinpan.text import Text


def with_tool_criteria(
    table: TextTable, said: Sequence[ToolCriterion]
) -> tuple[TextTable, list[Criterion], list[Text]]:
    """The table with its scales, and the settings of its criteria."""
    by_name = defaultdict(list)
    for each in said:
        by_name[each.name].append(each)
    criteria, warnings, noted = [], [], defaultdict(list)
    for name, own in by_name.items():
        rows = pl.col("criterion") == name
        scores = as_scores(table.select(pl.when(rows).then("score")).to_series())
        if not table.select(rows.any()).item():
            continue
        lower, source = _direction(own)
        gated, scale = any(each.gated for each in own), _scale(own, scores.drop_nulls())
        if scale:
            table = _filled(table, rows, scale_min=pl.lit(scale[0]), scale_max=pl.lit(scale[1]))
        if lower and scale == (0, 1) and all(each.complemented for each in own):
            name, lower, source = f"1 - {name}", False, "complemented"
            table = _filled(table, rows, score=pl.lit(1 - scores), criterion=pl.lit(name))
        for note in (source, None if gated else "not_gated", "pass_rate" if name == PASS_RATE else None):
            noted[note].append(name)
        if len(reducers := dict.fromkeys(each.reducer for each in own if each.reducer)) > 1:
            warnings.append(message("results.reducers_differ", name=name, reducers=listed(reducers)))
        weight = fmean(each.weight for each in own)
        criteria.append(Criterion(name=name, weight=weight, lower_is_better=lower, gated=gated))
    warnings += [
        message(f"results.criteria.{note}", names=listed(own)) for note, own in noted.items() if note
    ]
    return table, sorted(criteria, key=lambda each: (each.name == PASS_RATE, each.name)), warnings


def _direction(own: Sequence[ToolCriterion]) -> tuple[bool, str | None]:
    """Whether lower is better, and the key of the sentence that says how that is known."""
    shown = {each.marks_show_lower for each in own} - {None}
    if len(shown) > 1:
        raise TableError(
            f"low scores pass '{own[0].name}' in one file and high scores in another, so they cannot be "
            "compared. Score both systems with the same version of the tool."
        )
    if shown:
        return (True, "lower_by_marks") if shown == {True} else (False, None)
    return (True, "lower_by_name") if any(each.name_suggests_lower for each in own) else (False, None)


def _scale(own: Sequence[ToolCriterion], scores: pl.Series) -> tuple[float, float] | None:
    usual = next((each.scale for each in own if each.scale), None)
    if usual and scores.is_between(*usual).all():
        return usual
    if any(each.gated for each in own):
        return None
    # A counter has no ends, and needs no margin.
    return min(0, *scores.bottom_k(1)), max(1, *scores.top_k(1))


def _filled(table: TextTable, rows: pl.Expr, **cells: pl.Expr) -> TextTable:
    return table.with_columns(
        pl.when(rows).then(cell.cast(pl.String)).otherwise(name if name in table else None).alias(name)
        for name, cell in cells.items()
    )
