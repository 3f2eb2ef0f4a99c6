"""The judgment files of MT-Bench, Arena-Hard, AlpacaEval and arenas."""

from dataclasses import dataclass, field

import polars as pl

from shinpan.data.importers.rows import TOOL_ERROR, BaselineSign, Imported
from shinpan.data.judgment_rows import as_scores
from shinpan.data.table import ROW, TextTable, field_columns, find_column, has_values, headers
from shinpan.judgments import BATTLE, GRADED
from shinpan.messages import message
from shinpan.nested_cells import nested_in
from shinpan.text import Text

# How the cells of benchmarks' judgment files are read. Each rule gives text, or null for a failure.

_FIRST_WINS = ("A>B", "A>>B", "B<A", "B<<A")
_SECOND_WINS = ("B>A", "B>>A", "A<B", "A<<B")
_LONGEST_NAME = 100


def _number(column: str) -> pl.Expr:
    return pl.col(column).map_batches(as_scores, return_dtype=pl.Float64)


def turn_id(question: str) -> pl.Expr:
    """A question's first turn keeps its id, and its second is `81/2`."""
    turn, id = _number("turn").cast(pl.Int64, strict=False), pl.col(question).str.strip_chars()
    return pl.when(turn > 1).then(pl.format("{}/{}", id, turn)).otherwise(id)


def judge_name(column: str) -> pl.Expr:
    """Of FastChat's ["gpt-4", "single-v1"], the model: its prompt changes with the category and the turn.

    An arena's thousands of voters count as one judge.
    """
    model = pl.col(column).str.extract(r"""^\s*[\[(]\s*["']([^"']+)["']""")
    return pl.coalesce(model, pl.col(column).str.replace(r"^arena_user_.*", "arena_user"))


def is_from_fastchat() -> pl.Expr:
    """Anyone's table may have a question, a model and a score, and on another scale."""
    names_its_prompt = pl.col("judge").str.contains(r"""^\s*[\[(]\s*["']""").any()
    has_rating = pl.col("judgment").str.contains(r"\[\[\d").any()
    in_turns = pl.col("turn").is_not_null() & (pl.col("judgment").is_not_null() | (_number("score") == -1))
    return names_its_prompt | (has_rating & (_number("score").max() > 5)) | in_turns.any()


def graded(column: str) -> pl.Expr:
    """FastChat writes -1 where it read no grade."""
    return _number(column).ne_missing(-1)


def side(column: str) -> pl.Expr:
    cell = pl.col(column).str.strip_chars().str.to_lowercase()
    return pl.when(cell != "error").then(cell.replace({"model_1": "b", "model_2": "a"}))


def _of_game(index: int, key: str) -> pl.Expr:
    def read(cell: str | None) -> str | None:
        games = nested_in(cell or "")
        game = games[index] if isinstance(games, list) and index < len(games) else None
        value = game.get(key) if isinstance(game, dict) else None
        value = value.get("answer") if isinstance(value, dict) else value
        return None if value is None else str(value)

    return pl.col("games").map_batches(
        lambda cells: pl.Series(list(map(read, cells)), dtype=pl.String), return_dtype=pl.String
    )


def game_winner(index: int) -> pl.Expr:
    """Arena-Hard's A is whoever was shown first: the baseline in the first game, then the model."""
    first, second = "ba" if index else "ab"
    sides = dict.fromkeys(_FIRST_WINS, first) | dict.fromkeys(_SECOND_WINS, second)
    label = _of_game(index, "score").str.replace_all(r"[\s\[\]]", "").str.to_uppercase()
    return label.replace(sides | dict.fromkeys(("A=B", "B=A"), "tie"))


def game_reason(index: int) -> pl.Expr:
    return _of_game(index, "judgment")


def _second_wins() -> pl.Expr:
    """AlpacaEval's preference is 1 plus this probability. Its older files have 0 for a tie."""
    written = _number("preference").replace(0, 1.5)
    return pl.when(written.is_between(1, 2)).then((written - 1).round(12))


def preference() -> pl.Expr:
    return _second_wins().cast(pl.String)


def preferred() -> pl.Expr:
    return (_second_wins() - 0.5).sign().replace_strict({-1: "a", 0: "tie", 1: "b"}, default=None)


def one_hot_winner() -> pl.Expr:
    """Where not exactly one is marked, the marks are given as they stand, to be counted as unreadable."""
    names = ("winner_model_a", "winner_model_b", "winner_tie")
    marks = pl.concat_str([_number(name).fill_null(0).cast(pl.String) for name in names], separator=" ")
    winner = marks.replace({"1.0 0.0 0.0": "a", "0.0 1.0 0.0": "b", "0.0 0.0 1.0": "tie"})
    unmarked = marks == "0.0 0.0 0.0"
    only_two_columns = pl.col("winner_tie").is_null().all() & pl.col("winner_model_a").is_not_null()
    return pl.when(~unmarked).then(winner).when(only_two_columns).then(pl.lit("tie"))


def are_names(first: str, second: str) -> pl.Expr:
    """Columns of these names may hold the two outputs instead."""
    names = pl.col(first).append(pl.col(second)).drop_nulls()
    recur = 2 * names.n_unique() <= names.len()
    are_words = ~names.str.strip_chars().str.contains(r"[\s。、]").any()
    return (names.str.len_chars().max() <= _LONGEST_NAME) & (recur | are_words)


# Arena battles, in which a system may stand on either side.

_A, _B = pl.col("system_a"), pl.col("system_b")


def as_battles(table: TextTable) -> tuple[TextTable, list[Text]]:
    """With an id for each battle, and without those of a system against itself."""
    table = table if "mode" in table else table.with_columns(mode=pl.lit(BATTLE))
    kept = _with_ids(table).remove(_A == _B)
    same = table.height - kept.height
    if kept.is_empty():  # one system under both names: the sides are all that tell them apart
        return _with_ids(table).drop("system_a", "system_b"), []
    return _with_orders(kept), [message("results.against_itself", count=same)] if same else []


def _with_ids(table: TextTable) -> TextTable:
    ids = field_columns(headers(table), "id")
    if not ids and not field_columns(headers(table), "input"):
        return table.with_columns(id=pl.col(ROW).cast(pl.String))
    if len(ids) != 1 or "turn" not in table:
        return table
    # In MT-Bench's votes each turn is judged. In an arena's, `turn` only counts a conversation's turns.
    if not table.select((pl.col("turn").n_unique().over(ids) > 1).any()).item():
        return table
    question = pl.col(ids[0])
    return table.with_columns(id=turn_id(ids[0]), group=pl.col("group") if "group" in table else question)


def _with_orders(table: TextTable) -> TextTable:
    """Where most pairs were judged from both sides, those are their two orders."""
    case = (field_columns(headers(table), "id") or field_columns(headers(table), "input"))[:1]
    if has_values(table, "order") or not table[case[0]].is_duplicated().any():
        return table
    same = (name for name in ("judge", "criterion") if name in table)
    pair = [*case, *same, pl.min_horizontal(_A, _B).alias("#first"), pl.max_horizontal(_A, _B).alias("#last")]
    mirrored = table.select(((_A < _B).mean().over(pair) == 0.5).fill_null(False)).to_series()
    if 2 * mirrored.sum() < table.height:
        return table
    return table.with_columns(order=pl.when(mirrored).then(pl.lit("ab")))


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
    "id": turn_id("question_id"),
    "group": "question_id",
    "judge": judge_name("judge"),
}
# FastChat's baseline is `model_2`, and its first game shows `model_1` first.
_MT_BENCH_PAIR: _Columns = {**_MT_BENCH, "system_a": "model_2", "system_b": "model_1"}
_BATTLE: _Columns = {"system_a": "model_a", "system_b": "model_b", "judge": judge_name("judge")}

SHAPES = (
    JudgmentShape(
        "mt_bench_pair",  # made from two single grades, so that no order was shown
        ("question_id", "model_1", "model_2", "g1_winner", "m1_score", "m2_score"),
        {
            **_MT_BENCH_PAIR,
            "winner": pl.when(graded("m1_score") & graded("m2_score")).then(side("g1_winner")),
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
            {"order": _BA, "winner": side("g1_winner"), "reason": "g1_judgment"},
            {"order": _AB, "winner": side("g2_winner"), "reason": "g2_judgment"},
        ),
        baseline_sign="name",
    ),
    JudgmentShape(
        "mt_bench_single",
        ("question_id", "model", "score"),
        {
            **_MT_BENCH,
            "system": "model",
            "score": pl.when(graded("score")).then("score"),
            "reason": "judgment",
            "scale_min": pl.lit("1"),
            "scale_max": pl.lit("10"),
        },
        optional=("turn", "judge", "judgment"),
        unless=("system", "id", "scale_max"),
        fits=is_from_fastchat(),
    ),
    JudgmentShape(
        "arena_hard",
        ("model", "games"),
        {"system_a": pl.col("baseline").fill_null("baseline"), "system_b": "model"},
        optional=("baseline",),
        games=(
            {"order": _AB, "winner": game_winner(0), "reason": game_reason(0)},
            {"order": _BA, "winner": game_winner(1), "reason": game_reason(1)},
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
            "winner": preferred(),
            "probability": preference(),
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
        fits=are_names("model_a", "model_b"),
        baseline_sign="name",
    ),
    JudgmentShape(
        "battles",
        ("model_a", "model_b", "winner_model_a", "winner_model_b"),
        {**_BATTLE, "winner": one_hot_winner()},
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
