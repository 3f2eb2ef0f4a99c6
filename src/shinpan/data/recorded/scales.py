"""The scale of each criterion's scores: given, carried by the file, or inferred."""

from collections.abc import Mapping

import polars as pl

from shinpan.data.problems import WRITTEN, TableError, refuse
from shinpan.data.recorded.values import IS_SCORE, passes
from shinpan.errors import InputError
from shinpan.judgments import OVERALL
from shinpan.text import Text

Scale = tuple[float, float]

USUAL_SCALES: tuple[Scale, ...] = ((0, 1), (1, 5), (1, 10), (0, 100))
OUT_OF_RANGE = IS_SCORE & ~pl.col("score").is_between("scale_min", "scale_max")

_STRAY_SHARE = 0.02  # when no more scores than this need the wider scale, they may be typing errors


def scales_of(table: pl.DataFrame) -> dict[str, Scale]:
    """By criterion, the scales that a table carries."""
    carried = (
        table.select("criterion", "scale_min", "scale_max", IS_SCORE).drop_nulls().filter("kind").unique()
    )
    mixed = carried.filter(pl.col("criterion").is_duplicated()).sort(pl.all())
    if not mixed.is_empty():
        raise TableError(
            f"the criterion '{mixed['criterion'][0]}' has more than one scale. "
            "Keep one with --where scale_max=VALUE, or give each its own criterion."
        )
    return {criterion: (low, high) for criterion, low, high, _ in carried.rows()}


def choose_scales(
    table: pl.DataFrame, given: Scale | Mapping[str, Scale] | None
) -> tuple[dict[str, Scale], list[Text]]:
    scores = table.select("criterion", "score", IS_SCORE).filter("kind")
    by_criterion = {str(name): part["score"].drop_nulls() for (name,), part in scores.group_by("criterion")}
    if given is None or isinstance(given, Mapping):
        scales = scales_of(table) | dict(given or {})
    else:
        scales = dict.fromkeys(by_criterion, given)
    for low, high in scales.values():
        if not -float("inf") < low < high < float("inf"):
            raise InputError(
                f"The scale is {low:g} to {high:g}. Give the lowest score first, as in --scale 1 5."
            )
    unknown = {name: by_criterion[name] for name in sorted(by_criterion.keys() - scales.keys())}
    inferred = {name: _narrowest(table, name, values) for name, values in unknown.items()}
    doubts = [_doubt(name, unknown[name], scale) for name, scale in inferred.items()]
    return scales | inferred, [*filter(None, doubts), *([_taken(inferred)] if inferred else [])]


def with_scales(table: pl.DataFrame, scales: Mapping[str, Scale]) -> pl.DataFrame:
    """Each score's scale. Words such as pass and fail are scores on 0 to 1 only."""

    def end(index: int, column: str) -> pl.Expr:
        ends = {name: float(scale[index]) for name, scale in scales.items()}
        known = pl.col("criterion").replace_strict(ends, default=None, return_dtype=pl.Float64)
        return pl.coalesce(pl.when(IS_SCORE).then(known), column).alias(column)

    if scales:
        table = table.with_columns(end(0, "scale_min"), end(1, "scale_max"))
    binary = IS_SCORE & (pl.col("scale_min").fill_null(0) == 0) & (pl.col("scale_max").fill_null(1) == 1)
    return table.with_columns(score=pl.coalesce("score", pl.when(binary).then(passes(table[WRITTEN]))))


def _narrowest(table: pl.DataFrame, criterion: str, scores: pl.Series) -> Scale:
    fitting = [scale for scale in USUAL_SCALES if scores.is_between(*scale).all()]
    if not fitting:
        refuse(
            table,
            IS_SCORE & (pl.col("criterion") == criterion) & ~pl.col("score").is_between(*USUAL_SCALES[-1]),
            "the score {score} fits no usual scale. Give the scale with --scale LO HI; "
            "scores outside it then count as missing.",
        )
    return fitting[0]


def _taken(inferred: Mapping[str, Scale]) -> Text:
    spans = {name: f"{low:g}–{high:g}" for name, (low, high) in inferred.items()}
    same = len(set(spans.values())) == 1
    listed = (
        next(iter(spans.values())) if same else ", ".join(f"{span} ({name})" for name, span in spans.items())
    )
    return Text(
        f"No scale was given, so the scale was taken as {listed}, the narrowest that fits. "
        "Set it with --scale.",
        f"尺度の指定がないため、スコアが収まる最も狭い尺度 {listed} とみなしました。--scale で指定できます。",
    )


def _doubt(criterion: str, scores: pl.Series, scale: Scale) -> Text | None:
    """The margin is a share of the scale, so a scale that is too wide lets a real loss pass."""
    top = next(
        (high for _, high in USUAL_SCALES if (scores > high).sum() <= _STRAY_SHARE * len(scores)), scale[1]
    )
    if top >= scale[1]:
        return None
    en, ja = ("", "") if criterion == OVERALL else (f" on {criterion}", f"{criterion} の")
    return Text(
        f"Nearly every score{en} is {top:g} or less, "
        f"so the scale {scale[0]:g}–{scale[1]:g} is probably too wide, "
        "and so is the margin. Do not rely on a pass until you give the true scale with --scale.",
        f"{ja}スコアはほぼすべて {top:g} 以下のため、"
        f"尺度 {scale[0]:g}–{scale[1]:g} と許容幅は広すぎる可能性があります。"
        "合格と判断する前に --scale で正しい尺度を指定してください。",
    )
