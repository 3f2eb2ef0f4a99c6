"""The columns and cells of recorded judgments, as people and programs spell them."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import get_args

import polars as pl

from shinpan.data.cells import half_width, is_empty_word, number_in, trimmed, with_one_spelling
from shinpan.data.columns import measure_column, measure_numbers, must_pass_marks
from shinpan.data.importers.rows import PASS_RATE
from shinpan.data.table import (
    FILE,
    ROW,
    WRITTEN,
    TableError,
    TextTable,
    field_columns,
    find_column,
    has_values,
    headers,
    refuse,
    require_column,
)
from shinpan.errors import InputError, choices_hint
from shinpan.judgments import MEASURE, MEASURE_SIDES, METRIC, OVERALL, SCHEMA, Judgments, Kind
from shinpan.messages import message
from shinpan.methods.registry import METHODS
from shinpan.text import Text, fold, short

# A recorded table under the judgments table's column names.

_REASONS = ("reason", "reasoning", "explanation", "justification", "rationale", "理由", "raw")
_NUMBERS = ("rotation", "position", "probability", "length", "length_a", "length_b", "cost")
_CHOICES = {"kind": get_args(Kind), "method": (*METHODS, METRIC)}

DraftTable = pl.DataFrame  # on its way to being Judgments: it has ROW, and not every cell is typed or checked


def with_usual_names(table: TextTable, further: Iterable[str] = ()) -> TextTable:
    """Headers in another case are renamed. An alias is copied, so that --where can still name it."""
    columns = headers(table)
    fields = [*SCHEMA, *further]
    table = table.rename({found: field for field in fields if (found := find_column(columns, field))})
    for field in fields:
        match field_columns(columns, field):
            case [alias] if field not in table:
                table = table.with_columns(pl.col(alias).alias(field))
            case [first, second, *_]:
                raise TableError(
                    f"both '{first}' and '{second}' could be the {field}. Rename one to '{field}'."
                )
    if reason := next(filter(None, (find_column(table.columns, name) for name in _REASONS)), None):
        table = table.with_columns(reason=pl.col(reason))
    return table.with_columns(half_width(pl.col("id"))) if "id" in table else table


def without_name_clashes(table: TextTable) -> TextTable:
    """A file's own `kind` or `length` may mean something else than ours. It is kept as `own_kind`."""
    fits = {name: pl.col(name).is_in(choices) for name, choices in _CHOICES.items()}
    for name in _NUMBERS:
        fits[name] = pl.col(name).cast(pl.Float64, strict=False).is_finite().fill_null(False)
    fits["trial"] = pl.col("trial").str.contains(r"^\s*\d{1,9}(\.0*)?\s*$")
    fits["details"] = pl.col("details").str.starts_with('{"') | (pl.col("details") == "{}")
    foreign = [
        name
        for name, fit in fits.items()
        if has_values(table, name) and not table.select(name).drop_nulls().select(fit.all()).item()
    ]
    return table.rename({name: f"own_{name}" for name in foreign})


def with_every_column(table: TextTable) -> DraftTable:
    return table.with_columns(pl.lit(None, pl.String).alias(name) for name in SCHEMA if name not in table)


def as_judgments(table: DraftTable) -> Judgments:
    """SCHEMA's columns with their types, then the further ones."""
    further = [name for name in headers(table) if name not in SCHEMA]
    verdict = pl.col("kind") == "verdict"
    table = table.with_columns(
        pl.when(~verdict).then("system"), pl.when(verdict).then(pl.col("system_a", "system_b"))
    )
    return table.select(*(pl.col(name).cast(kind) for name, kind in SCHEMA.items()), *further)


# Scores, winners and the other typed cells, as people and programs spell them.

IS_SCORE, IS_VERDICT = pl.col("kind") == "score", pl.col("kind") == "verdict"
IS_MISSING = pl.col("score").is_null() & pl.col("winner").is_null()
IS_UNREADABLE = IS_MISSING & pl.col(WRITTEN).is_not_null()

_WINNERS = {
    **dict.fromkeys(("a", "modela", "outputa"), "a"),
    **dict.fromkeys(("b", "modelb", "outputb"), "b"),
    **dict.fromkeys(("tie", "draw", "引き分け", "引分", "同等"), "tie"),
    **dict.fromkeys(("tie(bothbad)", "tie(inconsistent)", "bothbad"), "tie"),
}
_PASSED = {
    **dict.fromkeys(("true", "pass", "yes", "合格", "はい", "○", "〇"), 1.0),
    **dict.fromkeys(("false", "fail", "no", "不合格", "いいえ", "×"), 0.0),
}
_VALUE_CHOICES = {
    "order": {"ab": "ab", "ba": "ba"},
    "sample": {"random": "random", "routed": "routed", "ランダム": "random", "無作為": "random"},
}
# Not `errors` or `error_type`, which as often hold what the judge found in the output.
ERROR_NAMES = (
    "error",
    "err",
    "error_message",
    "error_msg",
    "error_code",
    "exception",
    "judge_error",
    "grader_error",
    "エラー",
)
_NO_ERROR = {"0", "0.0", "false", "no", "ok", "success", "noerror", "[]", "{}", "いいえ", "無"}


def with_values(table: DraftTable) -> DraftTable:
    """Typed cells and each row's kind. An unreadable score or winner is null, with WRITTEN beside it."""
    table = with_one_spelling(table, "system", "system_a", "system_b")
    for name in ("criterion", "judge", "task"):
        table = with_one_spelling(table, name)
    for name, choices in _VALUE_CHOICES.items():
        table = _with_choice(table, name, choices)
    table = _with_trial_numbers(table)
    table = table.with_columns(must_pass_marks(table, "must_pass"))
    for name, kind in SCHEMA.items():
        if kind.is_numeric() and name not in ("score", "trial", "must_pass"):
            table = _with_number(table, name)
    problem = "the confidence is {confidence}. Write it from 0 to 1, or as a percentage with its % sign."
    refuse(table, ~pl.col("confidence").is_between(0, 1), problem)
    refuse(table, pl.col("repeat") % 1 != 0, "the repeat is {repeat}. Write a whole number.")
    table = table.with_columns(kind=pl.coalesce("kind", _kind(table)), group=trimmed(pl.col("group")))
    scores = _numbers(table["score"])
    winners = _map_distinct(table["winner"], lambda cell: _WINNERS.get(fold(cell)), pl.String)
    unread = table.select(pl.when(IS_VERDICT).then("winner").when(scores.is_null()).then("score")).to_series()
    written = _map_distinct(unread, lambda cell: None if is_empty_word(cell) else cell, pl.String)
    return table.with_columns(
        written.alias(WRITTEN),
        score=pl.when(~IS_VERDICT).then(scores),
        winner=pl.when(IS_VERDICT).then(winners),
        criterion=pl.col("criterion").fill_null(OVERALL),
    )


def with_named_winners(table: DraftTable) -> DraftTable:
    """A winner may be written as its system's name."""
    written = pl.col(WRITTEN).str.strip_chars().str.to_lowercase()
    side = pl.coalesce(
        pl.when(written == pl.col(f"system_{s}").str.to_lowercase()).then(pl.lit(s)) for s in "ab"
    )
    if table.filter(IS_VERDICT & pl.col("winner").is_null()).is_empty():
        return table
    return table.with_columns(winner=pl.coalesce("winner", pl.when(IS_VERDICT).then(side)))


def pass_fail_scores(cells: pl.Series) -> pl.Series:
    """1 or 0 for words such as pass and fail."""
    return _map_distinct(cells, lambda cell: _PASSED.get(fold(cell)), pl.Float64)


def error_marks(cells: pl.Series) -> pl.Series:
    """Whether each cell of a column of errors holds one. A column of fractions measures an error instead."""
    numbers = _numbers(cells)
    is_measured = numbers.count() == cells.count() and (numbers % 1 != 0).any()
    marks = _map_distinct(
        cells, lambda cell: not (is_empty_word(cell) or fold(cell) in _NO_ERROR), pl.Boolean
    )
    return marks.fill_null(False) & (not is_measured)


def as_scores(cells: pl.Series) -> pl.Series:
    """Numbers, and 1 or 0 for words such as pass and fail. Null for anything else."""
    numbers = _numbers(cells)
    return numbers if numbers.count() == cells.count() else numbers.fill_null(pass_fail_scores(cells))


def is_score(cell: str) -> bool:
    return number_in(cell) is not None or fold(cell) in _PASSED


def _numbers(cells: pl.Series, *, percent: bool = False) -> pl.Series:
    plain = cells.cast(pl.Float64, strict=False).fill_nan(None)
    if plain.null_count() == cells.null_count():
        return plain
    odd = pl.select(pl.when(plain.is_null()).then(cells)).to_series()
    read = _map_distinct(odd, lambda cell: number_in(cell, percent=percent), pl.Float64)
    return plain.fill_null(read).alias(cells.name)


def _map_distinct(cells: pl.Series, read: Callable[[str], object], kind: type[pl.DataType]) -> pl.Series:
    """`read` of every cell, called once for each distinct one."""
    distinct = cells.drop_nulls().unique()
    meanings = pl.Series([read(cell) for cell in distinct], dtype=kind)
    return cells.replace_strict(distinct, meanings, default=None, return_dtype=kind).cast(kind, strict=False)


def _with_choice(table: DraftTable, name: str, choices: Mapping[str, str]) -> DraftTable:
    if not has_values(table, name):
        return table
    read = _map_distinct(table[name], lambda cell: choices.get(fold(cell)), pl.String)
    _refuse_unread(table, name, read, " or ".join(dict.fromkeys(choices.values())))
    return table.with_columns(read)


def _with_trial_numbers(table: DraftTable) -> DraftTable:
    """Trials may have names, which only tell them apart."""
    if not has_values(table, "trial"):
        return table.with_columns(trial=pl.lit(None, pl.Float64))
    read = _numbers(table["trial"])
    if read.count() < table["trial"].count() or not ((read % 1 == 0) & (read.abs() < 2**53)).all():
        read = _map_distinct(table["trial"], fold, pl.String).rank("dense").cast(pl.Float64) - 1
    return table.with_columns(trial=read)


def _with_number(table: DraftTable, name: str) -> DraftTable:
    if not has_values(table, name):
        return table.with_columns(pl.lit(None, pl.Float64).alias(name))
    read = _numbers(table[name], percent=True)
    read = read.set(read.abs().fill_null(0) > 2**53, None)
    _refuse_unread(table, name, read, "a number")
    return table.with_columns(read)


def _refuse_unread(table: DraftTable, name: str, read: pl.Series, wanted: str) -> None:
    unread = table.filter(read.is_null() & table[name].is_not_null())
    written = _map_distinct(unread[name], lambda cell: not is_empty_word(cell), pl.Boolean)
    refuse(unread, pl.lit(written), f"the {name} is '{{{name}}}'. Write {wanted}, or rename the column.")


def _kind(table: DraftTable) -> pl.Expr:
    """A file may hold both kinds. A row with neither value goes by the systems that it names."""
    if not has_values(table, "winner") or not has_values(table, "score"):
        return pl.lit("verdict" if has_values(table, "winner") else "score")
    scored = pl.col("winner").is_null() & pl.any_horizontal(pl.col("score", "system").is_not_null())
    return pl.when(scored).then(pl.lit("score")).otherwise(pl.lit("verdict"))


# Choosing rows, and making sure that each judgment is there once.

Where = Sequence[tuple[str, str]]

ORIGINAL_ID = "original_id"  # after --pair-by, the id that the file gave

_SUBJECT = (
    "id",
    "trial",
    "kind",
    "criterion",
    "system",
    "system_a",
    "system_b",
    "order",
    "rotation",
    "repeat",
)
_OUTCOMES = ("score", "winner", "confidence", "probability", "reason", "cause", "cost", "errors", "details")


def selected(table: TextTable, where: Where) -> TextTable:
    """Rows that meet every column's condition. Several values for one column are alternatives."""
    wanted = defaultdict(list)
    for name, value in where:
        wanted[require_column(headers(table), name, "--where")].append(value)
    for column, values in wanted.items():
        table = with_any_of(table, column, values)
    return table


def with_any_of(table: DraftTable, column: str, values: Sequence[str]) -> DraftTable:
    cells = comparable(table[column])
    for value, wanted in zip(values, comparable(pl.Series(map(str, values))), strict=True):
        if not (cells == wanted).any():
            hint = choices_hint(str(value), map(short, table[column].drop_nulls().unique().sort().head(1000)))
            raise TableError(f"no selected row has the {column} '{value}'. {hint}")
    return table.filter(cells.is_in(comparable(pl.Series(map(str, values))).to_list()))


def comparable(cells: pl.Series) -> pl.Series:
    return pl.select(half_width(pl.lit(cells)).str.to_lowercase().fill_null("")).to_series()


def with_paired_ids(table: DraftTable, pair_by: str) -> tuple[DraftTable, list[Text]]:
    """`id` taken from another column. Two outputs of one system must not become one case."""
    column = require_column(headers(table), pair_by, "--pair-by")
    table = table.with_columns(pl.col("id").alias(ORIGINAL_ID), id=half_width(pl.col(column)))
    refuse(table, pl.col("id").is_null(), "this row is empty in the --pair-by column. Fill it in.")
    if (merged := _first_clash(table, [*_SUBJECT, "judge"], pl.col(ORIGINAL_ID).n_unique())) is not None:
        first, second = merged[ORIGINAL_ID].unique(maintain_order=True)[:2]
        what = f"--pair-by {pair_by} makes one case of '{first}' and '{second}'"
        raise _clash(merged, what, "Pair on another column.")
    if (merged := _first_clash(table, _SUBJECT, pl.col(ORIGINAL_ID).n_unique())) is None:
        return table, []
    first, second = merged[ORIGINAL_ID].unique(maintain_order=True)[:2]
    return table, [message("data.judgments.merged_rows", first=first, second=second)]


def with_repeats(table: DraftTable) -> tuple[DraftTable, list[Text]]:
    """Rows that nothing tells apart are repeats. Rows that differ in a column unknown to us are refused."""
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
    """The first rows that share `key` and whose `count` is over one."""
    key = [name for name in key if has_values(table, name)]
    shared = table.filter(table.select(key).hash_rows().is_duplicated())
    clashes = shared.filter(count.over(key) > 1)
    return None if clashes.is_empty() else clashes.join(clashes.head(1), on=key, how="semi", nulls_equal=True)


def _distinguishing_column(twins: DraftTable, table: DraftTable) -> str | None:
    """A column that differs between twins and has few values, as the name of a model or a run would."""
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
    return TableError(f"{what}. {remedy}", twins[ROW][1], twins[FILE][1] if FILE in twins else None)


# The measures that stand beside recorded judgments.


def with_measures(table: Judgments, names: Collection[str], *, exported: bool) -> Judgments:
    """An export's measures as numbers, and each of `names` under the columns that an export would have.

    A file of one's own may call a column `measure_type`, so there only `names` count.
    """
    own = [name for name in table.columns if name.startswith(MEASURE)]
    if not (own or names):
        return table
    numbered = table.with_row_index(ROW, offset=2)
    kept = own if exported else []
    found = [measure_numbers(numbered, name).alias(name) for name in kept]
    for name in names:
        if not any(MEASURE + name + side in kept for side in MEASURE_SIDES.values()):
            found += _from_own_columns(numbered, name)
    read = {each.name for each in found}
    return table.rename({name: f"own_{name}" for name in own if name not in read}).with_columns(found)


def _from_own_columns(table: Judgments, measure: str) -> list[pl.Series]:
    """`NAME` beside a score, `NAME_a` and `NAME_b` beside a verdict, or `NAME_SYSTEM` beside either."""
    columns = [name for name in table.columns if name not in SCHEMA]  # `cost` is the judge's
    found = []
    for system, side in MEASURE_SIDES.items():
        parts = [
            pl.when(pl.col(system) == name).then(measure_numbers(table, column))
            for name in (table[system].drop_nulls().unique() if has_values(table, system) else ())
            if (column := _column_of(columns, measure, name, side))
        ]
        found += (
            [table.select(pl.coalesce(parts)).to_series().alias(MEASURE + measure + side)] if parts else []
        )
    if not found:
        raise TableError(
            f"no column holds `measures.{measure}`. Call it `{MEASURE}{measure}`. "
            f"{choices_hint(measure, columns)}"
        )
    return found


def _column_of(columns: list[str], measure: str, system: str, side: str) -> str | None:
    by_side = measure_column(columns, measure, side[1:], shared=True) if side else None
    return by_side or measure_column(columns, measure, system, shared=bool(side))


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


def systems_in(table: Judgments, baseline: str | None) -> list[str]:
    """The systems that a table names, with the baseline first."""
    names = pl.concat([table["system"], table["system_a"], table["system_b"]])
    return sorted(names.drop_nulls().unique(maintain_order=True), key=lambda name: name != baseline)
