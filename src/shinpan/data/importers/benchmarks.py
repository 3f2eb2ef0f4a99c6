"""The judgment files of MT-Bench, Arena-Hard, AlpacaEval and arenas, each described by its columns."""

from dataclasses import dataclass, field

import polars as pl

from shinpan.data.column_names import find_column
from shinpan.data.importers import benchmark_cells as cells
from shinpan.data.importers.battles import as_battles
from shinpan.data.importers.imported import TOOL_ERROR, BaselineSign, Imported
from shinpan.data.text_table import TextTable, has_values, headers
from shinpan.judgments import GRADED
from shinpan.messages import message

_Columns = dict[str, str | pl.Expr]  # by the judgments table's column, the file's column or a rule


@dataclass(frozen=True)
class JudgmentShape:
    key: str  # of its sentence in messages/results.toml
    signature: tuple[str, ...]  # the columns that it always has
    columns: _Columns
    optional: tuple[str, ...] = ()  # read as empty where they are absent
    games: tuple[_Columns, ...] = field(default_factory=lambda: ({},))  # each makes a row of every row
    unless: tuple[str, ...] = ("system", "system_a", "system_b")  # these make it a plain table
    fits: pl.Expr = field(default_factory=lambda: pl.lit(True))  # what its cells must bear out
    baseline_sign: BaselineSign | None = None


_AB, _BA = pl.lit("ab"), pl.lit("ba")
_MT_BENCH: _Columns = {
    "id": cells.turn_id("question_id"),
    "group": "question_id",
    "judge": cells.judge_name("judge"),
}
# FastChat's baseline is `model_2`, and its first game shows `model_1` first.
_MT_BENCH_PAIR: _Columns = {**_MT_BENCH, "system_a": "model_2", "system_b": "model_1"}
_BATTLE: _Columns = {"system_a": "model_a", "system_b": "model_b", "judge": cells.judge_name("judge")}

SHAPES = (
    JudgmentShape(
        "mt_bench_pair",  # made from two single grades, so that no order was shown
        ("question_id", "model_1", "model_2", "g1_winner", "m1_score", "m2_score"),
        {
            **_MT_BENCH_PAIR,
            "winner": pl.when(cells.graded("m1_score") & cells.graded("m2_score")).then(
                cells.side("g1_winner")
            ),
        },
        optional=("turn", "judge"),
        baseline_sign="name",
    ),
    JudgmentShape(
        "mt_bench_pair",
        ("question_id", "model_1", "model_2", "g1_winner", "g2_winner"),
        _MT_BENCH_PAIR,
        optional=("turn", "judge", "g1_judgment", "g2_judgment"),
        games=(
            {"order": _BA, "winner": cells.side("g1_winner"), "reason": "g1_judgment"},
            {"order": _AB, "winner": cells.side("g2_winner"), "reason": "g2_judgment"},
        ),
        baseline_sign="name",
    ),
    JudgmentShape(
        "mt_bench_single",
        ("question_id", "model", "score"),
        {
            **_MT_BENCH,
            "system": "model",
            "score": pl.when(cells.graded("score")).then("score"),
            "reason": "judgment",
            "scale_min": pl.lit("1"),
            "scale_max": pl.lit("10"),
        },
        optional=("turn", "judge", "judgment"),
        unless=("system", "id", "scale_max"),
        fits=cells.is_from_fastchat(),
    ),
    JudgmentShape(
        "arena_hard",
        ("model", "games"),
        {"system_a": pl.col("baseline").fill_null("baseline"), "system_b": "model"},
        optional=("baseline",),
        games=(
            {"order": _AB, "winner": cells.game_winner(0), "reason": cells.game_reason(0)},
            {"order": _BA, "winner": cells.game_winner(1), "reason": cells.game_reason(1)},
        ),
        fits=pl.col("games").str.contains("score", literal=True).any(),
        baseline_sign="system_a",
    ),
    JudgmentShape(
        "alpaca_eval",
        ("instruction", "preference"),
        {
            "system_a": "generator_1",
            "system_b": "generator_2",
            "judge": "annotator",
            "task": "dataset",
            "output_a": "output_1",
            "output_b": "output_2",
            "mode": pl.lit(GRADED),
            "winner": cells.preferred(),
            "probability": cells.preference(),
        },
        optional=("generator_1", "generator_2", "annotator", "dataset", "output_1", "output_2"),
        unless=("system", "system_a", "system_b", "score", "winner"),
        fits=pl.any_horizontal(pl.col("annotator", "generator_2").is_not_null()).any(),
        baseline_sign="system_a",
    ),
    JudgmentShape(
        "battles",
        ("model_a", "model_b", "winner"),
        _BATTLE,
        optional=("judge",),
        unless=("system_a", "system_b"),
        fits=cells.are_names("model_a", "model_b"),
        baseline_sign="name",
    ),
    JudgmentShape(
        "battles",
        ("model_a", "model_b", "winner_model_a", "winner_model_b"),
        {**_BATTLE, "winner": cells.one_hot_winner()},
        optional=("judge", "winner_tie"),
        unless=("system_a", "system_b", "winner"),
        baseline_sign="name",
    ),
)
BENCHMARK_COLUMNS = frozenset(name for shape in SHAPES for name in shape.signature)

# They differ in every row, and would make a judgment that was run again look like another system's.
_OF_THE_CALL = (
    *(
        "tstamp",
        "user_prompt",
        "judgment",
        "games",
        "raw_completion",
        "price_per_example",
        "time_per_example",
    ),
    *("g1_user_prompt", "g2_user_prompt", "g1_judgment", "g2_judgment", "g1_winner", "g2_winner"),
    *("preference", "output_1", "output_2", "winner_model_a", "winner_model_b", "winner_tie"),
)


def from_benchmark(table: TextTable) -> Imported:
    """The table under the judgments table's column names, or as it is if it has none of the shapes."""
    for shape in SHAPES:
        if (named := _in_shape(table, shape)) is not None:
            return _mapped(named, shape)
    return Imported(table)


def _in_shape(table: TextTable, shape: JudgmentShape) -> TextTable | None:
    """With the shape's own spelling of its columns."""
    columns = headers(table)
    if not all(find_column(columns, name) for name in shape.signature):
        return None
    if any(has_values(table, find_column(columns, name) or name) for name in shape.unless):
        return None
    wanted = {*shape.signature, *shape.optional, *shape.columns, *_OF_THE_CALL, "id", "turn", "order"}
    table = table.rename({found: name for name in wanted if (found := find_column(columns, name))})
    table = table.with_columns(pl.lit(None, pl.String).alias(n) for n in shape.optional if n not in table)
    return table if table.select(shape.fits).item() else None


def _mapped(table: TextTable, shape: JudgmentShape) -> Imported:
    rows = pl.concat(table.with_columns(**{**shape.columns, **game}) for game in shape.games)
    rows, warnings = rows.drop(_OF_THE_CALL, strict=False), [message(f"results.shape.{shape.key}")]
    # An empty column must not stand in the way of one that has another name for the same thing.
    absent = [
        name for name in (*shape.optional, "task", "judge") if name in rows and not has_values(rows, name)
    ]
    rows = rows.drop(set(absent))
    if shape.key == "battles":
        rows, of_battles = as_battles(rows)
        warnings += of_battles
    else:
        value = pl.col("winner" if "winner" in rows else "score")
        rows = rows.with_columns(cause=pl.when(value.is_null()).then(pl.lit(TOOL_ERROR)))
    return Imported(rows, warnings=tuple(warnings), baseline_sign=shape.baseline_sign)
