"""The scale of each criterion's scores: given, carried by the file, or inferred."""

from collections.abc import Mapping

import polars as pl

from shinpan.data.importers.imported import PASS_RATE
from shinpan.data.recorded.columns import DraftTable
from shinpan.data.recorded.values import IS_SCORE, pass_fail_scores
from shinpan.data.table_errors import TableError, refuse
from shinpan.data.text_table import WRITTEN
from shinpan.errors import InputError
from shinpan.judgments import Judgments
from shinpan.messages import message
from shinpan.text import Text

Scale = tuple[float, float]

USUAL_SCALES: tuple[Scale, ...] = ((0, 1), (1, 5), (0, 5), (1, 10), (0, 10), (0, 100))
OUT_OF_RANGE = IS_SCORE & ~pl.col("score").is_between("scale_min", "scale_max")

_RARER_TOPS = (2, 3, 4, 5, 6, 7, 10, 20, 25, 30, 40, 50, 100)
_STRAY_SHARE = 0.05  # when no more scores than this need the wider scale, they may be typing errors


def scales_of(table: DraftTable) -> dict[str, Scale]:
    """By criterion, the scales that a table carries."""
    ends = table.select("criterion", "scale_min", "scale_max", IS_SCORE)
    carried = ends.drop_nulls().filter("kind").unique()
    mixed = carried.filter(pl.col("criterion").is_duplicated()).sort(pl.all())
    if not mixed.is_empty():
        raise TableError(
            f"the criterion '{mixed['criterion'][0]}' has more than one scale. "
            "Keep one with --where scale_max=VALUE, or give each its own criterion."
        )
    return {criterion: (low, high) for criterion, low, high, _ in carried.rows()}


def choose_scales(
    table: DraftTable,
    given: Scale | Mapping[str, Scale] | None,
    stated: Mapping[str, Scale] | None = None,
    *,
    of_a_tool: bool = False,
) -> tuple[dict[str, Scale], dict[str, Scale], list[Text]]:
    """Return each criterion's scale, a narrower one that an inferred scale might be instead, and a note."""
    scores = table.select("criterion", "score", IS_SCORE).filter("kind")
    by_criterion = {str(name): part["score"].drop_nulls() for (name,), part in scores.group_by("criterion")}
    if given is None or isinstance(given, Mapping):
        scales = scales_of(table) | dict(given or {})
    elif of_a_tool:
        # A tool's metrics have several scales. The given one is for those whose scale is unknown, if any.
        scales = scales_of(table)
        scales |= dict.fromkeys(by_criterion.keys() - scales.keys() or scales.keys() - {PASS_RATE}, given)
    else:
        scales = dict.fromkeys(by_criterion, given)
    scales = dict(stated or {}) | scales
    for low, high in scales.values():
        if not -float("inf") < low < high < float("inf"):
            raise InputError(
                f"The scale is {low:g} to {high:g}. Give the lowest score first, as in --scale 1 5."
            )
    unknown = {name: by_criterion[name] for name in sorted(by_criterion.keys() - scales.keys())}
    inferred = {name: _narrowest(table, name, values) for name, values in unknown.items()}
    doubts = {name: other for name in inferred if (other := _narrower(unknown[name], inferred[name]))}
    return scales | inferred, doubts, [_inferred_note(inferred)] if inferred else []


def on_scales(table: Judgments, scales: Mapping[str, Scale]) -> Judgments:
    """Return the judgments as they would have been read on these scales."""
    table = _with_ends(table, scales)
    return table.with_columns(
        cause=pl.when(OUT_OF_RANGE).then(pl.lit("out_of_range")).otherwise("cause"),
        score=pl.when(OUT_OF_RANGE).then(None).otherwise("score"),
    )


def _with_ends(table: DraftTable, scales: Mapping[str, Scale]) -> DraftTable:
    def end(index: int, column: str) -> pl.Expr:
        ends = {name: float(scale[index]) for name, scale in scales.items()}
        known = pl.col("criterion").replace_strict(ends, default=None, return_dtype=pl.Float64)
        return pl.coalesce(pl.when(IS_SCORE).then(known), column).alias(column)

    return table.with_columns(end(0, "scale_min"), end(1, "scale_max")) if scales else table


def with_scales(table: DraftTable, scales: Mapping[str, Scale]) -> DraftTable:
    """Each score's scale. Words such as pass and fail are scores on 0 to 1 only."""
    table = _with_ends(table, scales)
    binary = IS_SCORE & (pl.col("scale_min").fill_null(0) == 0) & (pl.col("scale_max").fill_null(1) == 1)
    from_words = pl.when(binary).then(pass_fail_scores(table[WRITTEN]))
    return table.with_columns(score=pl.coalesce("score", from_words))


def _narrowest(table: DraftTable, criterion: str, scores: pl.Series) -> Scale:
    fitting = [scale for scale in USUAL_SCALES if scores.is_between(*scale).all()]
    if not fitting:
        refuse(
            table,
            IS_SCORE & (pl.col("criterion") == criterion) & ~pl.col("score").is_between(*USUAL_SCALES[-1]),
            "the score {score} fits no usual scale. Give the scale with --scale LO HI; "
            "scores outside it then count as missing.",
        )
    return fitting[0]


def _inferred_note(inferred: Mapping[str, Scale]) -> Text:
    spans = {name: f"{low:g}–{high:g}" for name, (low, high) in inferred.items()}
    distinct = set(spans.values())
    listed = distinct if len(distinct) == 1 else (f"{span} ({name})" for name, span in spans.items())
    return message("data.scale.inferred", scales=", ".join(listed))


def _narrower(scores: pl.Series, scale: Scale) -> Scale | None:
    """The margin is a share of the scale, so a scale that is too wide lets a real loss pass.

    The scores may be on a usual scale but for a few strays, or on a rarer one, such as 1 to 7.
    """
    for usual in USUAL_SCALES[: USUAL_SCALES.index(scale)]:
        kept = scores.filter(scores.is_between(*usual))
        if len(kept) >= (1 - _STRAY_SHARE) * len(scores) and kept.n_unique() > 1:
            return usual
    # Scores that stop one short of a usual top, as 4 on 1 to 5 does, are no sign of another scale.
    top = next((top for top in _RARER_TOPS if (scores <= top).all()), scale[1])
    return (scale[0], top) if top < scale[1] - 1 else None
