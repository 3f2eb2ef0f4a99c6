"""The steps from a table of text to judgments, which recorded judgments and human labels share."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import get_args

import polars as pl

from shinpan.data.cells import (
    as_id,
    as_numbers,
    as_winners,
    is_empty_word,
    must_pass_marks,
    pass_fail_scores,
    read_distinct,
    trimmed,
    with_one_spelling,
)
from shinpan.data.importers import PASS_RATE
from shinpan.data.table import (
    ROW,
    WRITTEN,
    TableError,
    TextTable,
    error_at,
    field_columns,
    first_column,
    has_values,
    headers,
    refuse,
    require_column,
    with_headers,
)
from shinpan.errors import InputError, choices_hint
from shinpan.judgments import METRIC, OVERALL, SCHEMA, Judgments, Kind
from shinpan.messages import message
from shinpan.methods.registry import METHODS, methods_with_items
from shinpan.text import Text, fold, short

DraftTable = pl.DataFrame  # on its way to being Judgments: it has ROW, and not every cell is typed or checked
Scale = tuple[float, float]
Where = Sequence[tuple[str, str]]

ORIGINAL_ID = "original_id"  # after --pair-by, the id that the file gave
IS_SCORE, IS_VERDICT = pl.col("kind") == "score", pl.col("kind") == "verdict"
IS_MISSING = pl.col("score").is_null() & pl.col("winner").is_null()
IS_UNREADABLE = IS_MISSING & pl.col(WRITTEN).is_not_null()
# A checklist's negative points may take its score below the scale.
_MAY_BE_NEGATIVE = pl.col("method").is_in(methods_with_items()).fill_null(False) & (pl.col("score") < 0)
OUT_OF_RANGE = IS_SCORE & ~pl.col("score").is_between("scale_min", "scale_max") & ~_MAY_BE_NEGATIVE

_REASONS = ("reason", "reasoning", "explanation", "justification", "rationale", "理由", "raw")
_NUMBERS = [name for name, kind in SCHEMA.items() if kind.is_numeric() and name != "score"]
_CHOICES = {
    "order": {"ab": "ab", "ba": "ba"},
    "sample": {"random": "random", "routed": "routed", "ランダム": "random", "無作為": "random"},
}
# What the cells must be, for a file's column of this name to mean what ours does.
_OUR_CELLS = {
    "kind": pl.col("kind").is_in(get_args(Kind)),
    "method": pl.col("method").is_in((*METHODS, METRIC)),
    **{
        name: pl.col(name).cast(pl.Float64, strict=False).is_finite().fill_null(False)
        for name in ("rotation", "position", "probability", "length", "length_a", "length_b", "cost")
    },
    "trial": pl.col("trial").str.contains(r"^\s*\d{1,9}(\.0*)?\s*$"),
    "details": pl.col("details").str.starts_with('{"') | (pl.col("details") == "{}"),
}

_SYSTEMS = ("system", "system_a", "system_b")
_SUBJECT = ("id", "trial", "kind", "criterion", *_SYSTEMS, "order", "rotation", "repeat")
_OUTCOMES = ("score", "winner", "confidence", "probability", "reason", "cause", "cost", "errors", "details")

_USUAL_SCALES: tuple[Scale, ...] = ((0, 1), (1, 5), (0, 5), (1, 10), (0, 10), (0, 100))
_RARER_TOPS = (2, 3, 4, 5, 6, 7, 10, 20, 25, 30, 40, 50, 100)
_STRAY_SHARE = 0.05  # when no more scores than this need the wider scale, they may be typing errors


def with_usual_names(table: TextTable, further: Iterable[str] = ()) -> TextTable:
    """Name the columns as the judgments table does. An alias is copied, so that --where can still name it."""
    columns, fields = headers(table), [*SCHEMA, *further]
    table = with_headers(table, fields)
    for field in fields:
        match field_columns(columns, field):
            case [alias] if field not in table:
                table = table.with_columns(pl.col(alias).alias(field))
            case [first, second, *_]:
                raise TableError(
                    f"both '{first}' and '{second}' could be the {field}. Rename one to '{field}'."
                )
    if reason := first_column(table.columns, _REASONS):
        table = table.with_columns(reason=pl.col(reason))
    return table.with_columns(as_id(pl.col("id"))) if "id" in table else table


def require_values(table: TextTable, *accepted: str) -> None:
    if not any(name in table for name in accepted):
        raise TableError(
            "no column is called `score` or `winner`. "
            "Give each score or verdict a row of its own, with `id`, "
            "`system`, `criterion` and `score`, or with `id` and `winner`. "
            f"{choices_hint('score', headers(table))}"
        )


def selected(table: TextTable, where: Where) -> TextTable:
    """Keep the rows that meet every column's condition. Several values for one column are alternatives."""
    wanted = defaultdict(list)
    for name, value in where:
        wanted[require_column(headers(table), name, "--where")].append(value)
    for column, values in wanted.items():
        present = table[column].unique()
        for value in (value for value in values if not is_any_of(present, [value]).any()):
            hint = choices_hint(str(value), map(short, present.drop_nulls().sort().head(1000)))
            raise TableError(f"no selected row has the {column} '{value}'. {hint}")
        table = table.filter(is_any_of(table[column], values))
    return table


def is_any_of(cells: pl.Series, values: Iterable[object]) -> pl.Series:
    """Compare cells with values, whatever their case, their width or the spaces around them."""
    written, wanted = (
        as_id(pl.lit(each)).str.to_lowercase().fill_null("") for each in (cells, pl.Series(map(str, values)))
    )
    return pl.select(written.is_in(wanted.implode())).to_series()


def as_draft(table: TextTable) -> DraftTable:
    """Add the columns that the table lacks. A `kind` or `length` that is not ours is kept as `own_kind`."""
    foreign = [
        name
        for name, is_ours in _OUR_CELLS.items()
        if has_values(table, name) and not table[[name]].drop_nulls().select(is_ours.all()).item()
    ]
    table = table.rename({name: f"own_{name}" for name in foreign})
    empty = table[ROW].cast(pl.String).clear(table.height)
    return table.hstack([empty.alias(name) for name in SCHEMA if name not in table])


def with_values(table: DraftTable) -> DraftTable:
    """Type the cells and give each row its kind. An unreadable score or winner is null, beside WRITTEN."""
    for columns in (_SYSTEMS, ["criterion"], ["judge"], ["task"]):
        table = with_one_spelling(table, *columns)
    filled = [name for name in (*_CHOICES, *_NUMBERS) if has_values(table, name)]
    table = table.with_columns(_typed_column(table, name) for name in filled)
    table = table.cast({name: pl.Int64 if name == "must_pass" else pl.Float64 for name in _NUMBERS})
    problem = "the confidence is {confidence}. Write it from 0 to 1, or as a percentage with its % sign."
    refuse(table, ~pl.col("confidence").is_between(0, 1), problem)
    refuse(table, pl.col("repeat") % 1 != 0, "the repeat is {repeat}. Write a whole number.")
    table = table.with_columns(kind=pl.coalesce("kind", _kind(table)), group=trimmed(pl.col("group")))
    scores = as_numbers(table["score"])
    unread = table.select(pl.when(IS_VERDICT).then("winner").when(scores.is_null()).then("score")).to_series()
    return table.with_columns(
        read_distinct(unread, lambda cell: None if is_empty_word(cell) else cell, pl.String).alias(WRITTEN),
        score=pl.when(~IS_VERDICT).then(scores),
        winner=pl.when(IS_VERDICT).then(as_winners(table["winner"])),
        criterion=pl.col("criterion").fill_null(OVERALL),
    )


def _typed_column(table: DraftTable, name: str) -> pl.Series:
    cells = table[name]
    if name == "must_pass":
        return must_pass_marks(table, name)
    if name == "trial":
        return _trial_numbers(cells)
    if choices := _CHOICES.get(name):
        read = read_distinct(cells, lambda cell: choices.get(fold(cell)), pl.String)
        wanted = " or ".join(dict.fromkeys(choices.values()))
    else:
        read, wanted = as_numbers(cells, percent=True), "a number"
        read = read.set(read.abs().fill_null(0) > 2**53, None)
    if read.count() < cells.count():
        is_unread = read.is_null() & ~read_distinct(cells, is_empty_word, pl.Boolean)
        refuse(table, is_unread, f"the {name} is '{{{name}}}'. Write {wanted}, or rename the column.")
    return read


def _trial_numbers(cells: pl.Series) -> pl.Series:
    """Read trials' numbers. They may have names instead, which only tell them apart."""
    read = as_numbers(cells)
    if read.count() < cells.count() or not ((read % 1 == 0) & (read.abs() < 2**53)).all():
        return read_distinct(cells, fold, pl.String).rank("dense").cast(pl.Float64) - 1
    return read


def _kind(table: DraftTable) -> pl.Expr:
    """Tell scores from verdicts. In a file of both, a row with neither value goes by its systems."""
    if not has_values(table, "winner") or not has_values(table, "score"):
        return pl.lit("verdict" if has_values(table, "winner") else "score")
    scored = pl.col("winner").is_null() & pl.any_horizontal(pl.col("score", "system").is_not_null())
    return pl.when(scored).then(pl.lit("score")).otherwise(pl.lit("verdict"))


def with_named_winners(table: DraftTable) -> DraftTable:
    """Read a winner that is written as its system's name."""
    if not has_values(table, "system_a"):
        return table
    written = pl.col(WRITTEN).str.strip_chars().str.to_lowercase()
    named = (
        pl.when(written == pl.col(f"system_{side}").str.to_lowercase()).then(pl.lit(side)) for side in "ab"
    )
    return table.with_columns(winner=pl.coalesce("winner", pl.when(IS_VERDICT).then(pl.coalesce(named))))


def systems_in(table: Judgments, baseline: str | None = None) -> list[str]:
    """Return the systems that a table names, with the baseline first."""
    named = (table[column].unique(maintain_order=True) for column in _SYSTEMS if has_values(table, column))
    names = dict.fromkeys(name for each in named for name in each if name is not None)
    return sorted(names, key=lambda name: name != baseline)


def scales_of(table: DraftTable) -> dict[str, Scale]:
    """Return, by criterion, the scales that a table carries."""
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


def _narrowest(table: DraftTable, criterion: str, scores: pl.Series) -> Scale:
    fitting = [scale for scale in _USUAL_SCALES if scores.is_between(*scale).all()]
    if not fitting:
        refuse(
            table,
            IS_SCORE & (pl.col("criterion") == criterion) & ~pl.col("score").is_between(*_USUAL_SCALES[-1]),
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
    """Return a narrower scale that the scores may be on: a usual one but for a few strays, or a rarer one.

    The margin is a share of the scale, so a scale that is too wide lets a real loss pass.
    """
    for usual in _USUAL_SCALES[: _USUAL_SCALES.index(scale)]:
        kept = scores.filter(scores.is_between(*usual))
        if len(kept) >= (1 - _STRAY_SHARE) * len(scores) and kept.n_unique() > 1:
            return usual
    # Scores that stop one short of a usual top, as 4 on 1 to 5 does, are no sign of another scale.
    top = next((top for top in _RARER_TOPS if (scores <= top).all()), scale[1])
    return (scale[0], top) if top < scale[1] - 1 else None


def with_scales(table: DraftTable, scales: Mapping[str, Scale]) -> DraftTable:
    """Give each score its scale. Words such as pass and fail are scores on 0 to 1 only."""
    table = _with_ends(table, scales)
    binary = IS_SCORE & (pl.col("scale_min").fill_null(0) == 0) & (pl.col("scale_max").fill_null(1) == 1)
    return table.with_columns(
        score=pl.coalesce("score", pl.when(binary).then(pass_fail_scores(table[WRITTEN])))
    )


def on_scales(table: Judgments, scales: Mapping[str, Scale]) -> Judgments:
    """Put judgments on these scales. A score outside its own becomes missing, and is never moved into it."""
    return _with_ends(table, scales).with_columns(
        cause=pl.when(OUT_OF_RANGE).then(pl.lit("out_of_range")).otherwise("cause"),
        score=pl.when(OUT_OF_RANGE).then(None).otherwise("score"),
    )


def _with_ends(table: DraftTable, scales: Mapping[str, Scale]) -> DraftTable:
    def end(index: int, column: str) -> pl.Expr:
        ends = {name: float(scale[index]) for name, scale in scales.items()}
        known = pl.col("criterion").replace_strict(ends, default=None, return_dtype=pl.Float64)
        return pl.coalesce(pl.when(IS_SCORE).then(known), column).alias(column)

    return table.with_columns(end(0, "scale_min"), end(1, "scale_max")) if scales else table


def with_paired_ids(table: DraftTable, pair_by: str) -> tuple[DraftTable, list[Text]]:
    """Take `id` from another column. Two outputs of one system must not become one case."""
    column = require_column(headers(table), pair_by, "--pair-by")
    table = table.with_columns(pl.col("id").alias(ORIGINAL_ID), id=as_id(pl.col(column)))
    refuse(table, pl.col("id").is_null(), "this row is empty in the --pair-by column. Fill it in.")
    ids = pl.col(ORIGINAL_ID).n_unique()
    of_one_judge = _first_clash(table, [*_SUBJECT, "judge"], ids)
    if (merged := _first_clash(table, _SUBJECT, ids) if of_one_judge is None else of_one_judge) is None:
        return table, []
    first, second = merged[ORIGINAL_ID].unique(maintain_order=True)[:2]
    if of_one_judge is not None:
        what = f"--pair-by {pair_by} makes one case of '{first}' and '{second}'"
        raise _clash(merged, what, "Pair on another column.")
    return table, [message("data.judgments.merged_rows", first=first, second=second)]


def with_repeats(table: DraftTable) -> tuple[DraftTable, list[Text]]:
    """Number as repeats the rows that nothing tells apart. Refuse those that differ in an unknown column."""
    key = [name for name in (*_SUBJECT, "judge") if has_values(table, name)]
    twins = _first_clash(table, key, pl.len())
    if twins is None:
        return table.with_columns(pl.col("repeat").fill_null(0)), []
    if has_values(table, "repeat") or _distinguishing_column(twins, table):
        what = f"row {twins[ROW][0]} judges the case '{short(twins['id'][0])}' already"
        raise _clash(twins, what, "Delete one of the two, or number them in a `repeat` column.")
    table = table.with_columns(repeat=pl.int_range(pl.len()).over(key))
    count, rows = (table["repeat"] > 0).sum(), twins[ROW]
    return table, [message("data.judgments.repeats", count=count, first=rows[0], second=rows[1])]


def _first_clash(table: DraftTable, key: Sequence[str], count: pl.Expr) -> DraftTable | None:
    """Return the first rows that share `key` and whose `count` is over one."""
    key = [name for name in key if has_values(table, name)]
    if not (is_shared := table[key].hash_rows().is_duplicated()).any():
        return None
    clashes = table.filter(is_shared).filter(count.over(key) > 1)
    return None if clashes.is_empty() else clashes.join(clashes.head(1), on=key, how="semi", nulls_equal=True)


def _distinguishing_column(twins: DraftTable, table: DraftTable) -> str | None:
    """Find a column that differs between twins and has few values, as a model's or a run's name would."""
    differing = [name for name in headers(twins) if name not in _OUTCOMES and twins[name].n_unique() > 1]
    differing.sort(key=lambda name: bool(field_columns([name], "output")))  # outputs differ in any case
    few = (name for name in differing if name != ORIGINAL_ID and table[name].n_unique() <= 2 * twins.height)
    return next((name for name in few if not twins[name].equals(twins["reason"])), None)


def _clash(twins: DraftTable, what: str, remedy: str) -> TableError:
    if column := _distinguishing_column(twins, twins):
        remedy = (
            f"They differ in '{column}'. Keep one with --where {column}={short(twins[column][0] or '')}, "
            "or rename that column to `system`, `criterion`, `judge` or `repeat`."
        )
    return error_at(twins.row(1, named=True), f"{what}. {remedy}")


def as_judgments(table: DraftTable) -> Judgments:
    """Return SCHEMA's columns with their types, and then the further ones."""
    further = [name for name in headers(table) if name not in SCHEMA]
    table = table.with_columns(
        pl.when(~IS_VERDICT).then("system"), pl.when(IS_VERDICT).then(pl.col(_SYSTEMS[1:]))
    )
    return table.select(*(pl.col(name).cast(kind) for name, kind in SCHEMA.items()), *further)
