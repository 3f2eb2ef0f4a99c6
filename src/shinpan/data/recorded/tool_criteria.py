"""One weight, direction and scale for each criterion, from what all the result files say of it."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from statistics import fmean

import polars as pl

from shinpan.data.importers.imported import PASS_RATE, ToolCriterion
from shinpan.data.importers.metric_names import suggests_lower
from shinpan.data.recorded.columns import DraftTable
from shinpan.data.recorded.values import IS_SCORE, as_scores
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
    criteria, noted = [], defaultdict(list)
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
            raise TableError(
                f"the logs reduce the epochs of '{name}' in different ways: {listed(reducers).en}. "
                "A difference could come from that alone. Run both systems with the same epochs and reducer."
            )
        weight = fmean(each.weight for each in own)
        criteria.append(Criterion(name=name, weight=weight, lower_is_better=lower, gated=gated))
    warnings = [message(f"results.criteria.{note}", names=listed(own)) for note, own in noted.items() if note]
    return table, sorted(criteria, key=lambda each: (each.name == PASS_RATE, each.name)), warnings


def lower_by_name(table: DraftTable, known: Collection[str]) -> tuple[list[Criterion], list[Text]]:
    """Return the scored criteria, but for those `known`, whose names say that lower is better."""
    scored = table.filter(IS_SCORE)["criterion"].unique().sort()
    names = [name for name in scored if name not in known and suggests_lower(name)]
    said = [message("results.criteria.lower_by_name", names=listed(names))] if names else []
    return [Criterion(name=name, lower_is_better=True) for name in names], said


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
