"""The judgment files of MT-Bench, Arena-Hard, AlpacaEval and arenas."""

from dataclasses import dataclass, field

import polars as pl

from shinpan.data.cells import as_scores
from shinpan.data.importers import TOOL_ERROR, BaselineSign, Imported
from shinpan.data.table import (
    ROW,
    TextTable,
    field_columns,
    find_column,
    find_columns,
    has_values,
    headers,
    with_headers,
)
from shinpan.judgments import BATTLE, GRADED
from shinpan.messages import message
from shinpan.nested_cells import nested_in
from shinpan.text import Text

_FIRST_WINS = ("A>B", "A>>B", "B<A", "B<<A")
_SECOND_WINS = ("B>A", "B>>A", "A<B", "A<<B")
_LONGEST_NAME = 100
_A, _B = pl.col("system_a"), pl.col("system_b")
# They differ in every row, and would make a judgment that was run again look like another system's.
_OF_THE_CALL = (
    *("tstamp", "user_prompt", "judgment", "games", "raw_completion"),
    *("price_per_example", "time_per_example"),
    *("g1_user_prompt", "g2_user_prompt", "g1_judgment", "g2_judgment", "g1_winner", "g2_winner"),
    *("preference", "output_1", "output_2", "winner_model_a", "winner_model_b", "winner_tie"),
)

_Columns = dict[str, str | pl.Expr]  # by the judgments table's column, the file's column or a rule


@dataclass(frozen=True)
class _Benchmark:
    """How one benchmark lays out its judgments. A rule gives text, or null for a failure."""

    key: str  # of its sentence in messages/results.toml
    signature: tuple[str, ...]  # the columns that it always has
    columns: _Columns
    optional: tuple[str, ...] = ()  # read as empty where they are absent
    games: tuple[_Columns, ...] = field(default_factory=lambda: ({},))  # each makes a row of every row
    unless: tuple[str, ...] = ("system", "system_a", "system_b")  # these make it a plain table
    fits: pl.Expr = field(default_factory=lambda: pl.lit(True))  # what its cells must bear out
    baseline_sign: BaselineSign | None = None


def from_benchmark(table: TextTable) -> Imported:
    """Name a benchmark's columns as the judgments table does. Any other table stays as it is."""
    for shape in _BENCHMARKS:
        if (named := _detect(table, shape)) is not None:
            return _rows(named, shape)
    return Imported(table)


def _detect(table: TextTable, shape: _Benchmark) -> TextTable | None:
    """Return the table in the shape's own spelling of its columns, if it has that shape."""
    columns = headers(table)
    if not all(find_column(columns, name) for name in shape.signature):
        return None
    if any(has_values(table, column) for column in find_columns(columns, shape.unless).values()):
        return None
    wanted = (*shape.signature, *shape.optional, *shape.columns, *_OF_THE_CALL, "id", "turn", "order")
    table = with_headers(table, wanted)
    table = table.with_columns(pl.lit(None, pl.String).alias(n) for n in shape.optional if n not in table)
    return table if table.select(shape.fits).item() else None


def _rows(table: TextTable, shape: _Benchmark) -> Imported:
    rows = pl.concat(table.with_columns(**{**shape.columns, **game}) for game in shape.games)
    # An empty column must not stand in the way of one that has another name for the same thing.
    empty = [name for name in (*shape.optional, "task", "judge") if not has_values(rows, name)]
    rows, warnings = rows.drop({*_OF_THE_CALL, *empty}, strict=False), list[Text]()
    if shape.key == "battles":
        rows, warnings = _as_battles(rows)
    else:
        value = pl.col("winner" if "winner" in rows else "score")
        rows = rows.with_columns(cause=pl.when(value.is_null()).then(pl.lit(TOOL_ERROR)))
    return Imported(rows, (), (message(f"results.shape.{shape.key}"), *warnings), shape.baseline_sign)


def _as_battles(table: TextTable) -> tuple[TextTable, list[Text]]:
    """Give each battle an id, and leave out those of a system against itself."""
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
    return table.with_columns(id=_turn_id(ids[0]), group=pl.col("group") if "group" in table else question)


def _with_orders(table: TextTable) -> TextTable:
    """Mark the two orders of each pair, where most pairs were judged from both sides."""
    case = (field_columns(headers(table), "id") or field_columns(headers(table), "input"))[:1]
    if has_values(table, "order") or not table[case[0]].is_duplicated().any():
        return table
    same = (name for name in ("judge", "criterion") if name in table)
    pair = [*case, *same, pl.min_horizontal(_A, _B).alias("#first"), pl.max_horizontal(_A, _B).alias("#last")]
    mirrored = table.select(((_A < _B).mean().over(pair) == 0.5).fill_null(False)).to_series()
    if 2 * mirrored.sum() < table.height:
        return table
    return table.with_columns(order=pl.when(mirrored).then(pl.lit("ab")))


def _number(column: str) -> pl.Expr:
    return pl.col(column).map_batches(as_scores, return_dtype=pl.Float64)


def _turn_id(question: str) -> pl.Expr:
    """Return a turn's id. A question's first turn keeps its own, and its second is `81/2`."""
    turn, id = _number("turn").cast(pl.Int64, strict=False), pl.col(question).str.strip_chars()
    return pl.when(turn > 1).then(pl.format("{}/{}", id, turn)).otherwise(id)


def _judge_name(column: str) -> pl.Expr:
    """Take the model from FastChat's ["gpt-4", "single-v1"], whose prompt changes with category and turn.

    An arena's thousands of voters count as one judge.
    """
    model = pl.col(column).str.extract(r"""^\s*[\[(]\s*["']([^"']+)["']""")
    return pl.coalesce(model, pl.col(column).str.replace(r"^arena_user_.*", "arena_user"))


def _is_from_fastchat() -> pl.Expr:
    """Look for FastChat's marks: anyone's table may have a question, a model and a score."""
    names_its_prompt = pl.col("judge").str.contains(r"""^\s*[\[(]\s*["']""").any()
    has_rating = pl.col("judgment").str.contains(r"\[\[\d").any()
    in_turns = pl.col("turn").is_not_null() & (pl.col("judgment").is_not_null() | (_number("score") == -1))
    return names_its_prompt | (has_rating & (_number("score").max() > 5)) | in_turns.any()


def _is_graded(column: str) -> pl.Expr:
    return _number(column).ne_missing(-1)  # FastChat writes -1 where it read no grade


def _fastchat_winner(column: str) -> pl.Expr:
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


def _game_winner(index: int) -> pl.Expr:
    """Read Arena-Hard's verdict. Its A was shown first: the baseline in the first game, then the model."""
    first, second = "ba" if index else "ab"
    sides = dict.fromkeys(_FIRST_WINS, first) | dict.fromkeys(_SECOND_WINS, second)
    label = _of_game(index, "score").str.replace_all(r"[\s\[\]]", "").str.to_uppercase()
    return label.replace(sides | dict.fromkeys(("A=B", "B=A"), "tie"))


def _second_wins() -> pl.Expr:
    """Return the chance that the second output wins. AlpacaEval adds 1, and once wrote 0 for a tie."""
    written = _number("preference").replace(0, 1.5)
    return pl.when(written.is_between(1, 2)).then((written - 1).round(12))


def _one_hot_winner() -> pl.Expr:
    """Read the marked side. Where not exactly one is, give the marks, to be counted as unreadable."""
    names = ("winner_model_a", "winner_model_b", "winner_tie")
    marks = pl.concat_str([_number(name).fill_null(0).cast(pl.String) for name in names], separator=" ")
    winner = marks.replace({"1.0 0.0 0.0": "a", "0.0 1.0 0.0": "b", "0.0 0.0 1.0": "tie"})
    unmarked = marks == "0.0 0.0 0.0"
    only_two_columns = pl.col("winner_tie").is_null().all() & pl.col("winner_model_a").is_not_null()
    return pl.when(~unmarked).then(winner).when(only_two_columns).then(pl.lit("tie"))


def _are_names(first: str, second: str) -> pl.Expr:
    """Say whether two columns hold systems' names. They may hold the two outputs instead."""
    names = pl.col(first).append(pl.col(second)).drop_nulls()
    recur = 2 * names.n_unique() <= names.len()
    are_words = ~names.str.strip_chars().str.contains(r"[\s。、]").any()
    return (names.str.len_chars().max() <= _LONGEST_NAME) & (recur | are_words)


_AB, _BA = pl.lit("ab"), pl.lit("ba")
_MT_BENCH: _Columns = {
    "id": _turn_id("question_id"),
    "group": "question_id",
    "judge": _judge_name("judge"),
}
# FastChat's baseline is `model_2`, and its first game shows `model_1` first.
_MT_BENCH_PAIR: _Columns = {**_MT_BENCH, "system_a": "model_2", "system_b": "model_1"}
_BATTLE: _Columns = {"system_a": "model_a", "system_b": "model_b", "judge": _judge_name("judge")}

_BENCHMARKS = (
    _Benchmark(
        "mt_bench_pair",  # made from two single grades, so that no order was shown
        ("question_id", "model_1", "model_2", "g1_winner", "m1_score", "m2_score"),
        {
            **_MT_BENCH_PAIR,
            "winner": pl.when(_is_graded("m1_score") & _is_graded("m2_score")).then(
                _fastchat_winner("g1_winner")
            ),
        },
        optional=("turn", "judge"),
        baseline_sign="name",
    ),
    _Benchmark(
        "mt_bench_pair",
        ("question_id", "model_1", "model_2", "g1_winner", "g2_winner"),
        _MT_BENCH_PAIR,
        optional=("turn", "judge", "g1_judgment", "g2_judgment"),
        games=(
            {"order": _BA, "winner": _fastchat_winner("g1_winner"), "reason": "g1_judgment"},
            {"order": _AB, "winner": _fastchat_winner("g2_winner"), "reason": "g2_judgment"},
        ),
        baseline_sign="name",
    ),
    _Benchmark(
        "mt_bench_single",
        ("question_id", "model", "score"),
        {
            **_MT_BENCH,
            "system": "model",
            "score": pl.when(_is_graded("score")).then("score"),
            "reason": "judgment",
            "scale_min": pl.lit("1"),
            "scale_max": pl.lit("10"),
        },
        optional=("turn", "judge", "judgment"),
        unless=("system", "id", "scale_max"),
        fits=_is_from_fastchat(),
    ),
    _Benchmark(
        "arena_hard",
        ("model", "games"),
        {"system_a": pl.col("baseline").fill_null("baseline"), "system_b": "model"},
        optional=("baseline",),
        games=(
            {"order": _AB, "winner": _game_winner(0), "reason": _of_game(0, "judgment")},
            {"order": _BA, "winner": _game_winner(1), "reason": _of_game(1, "judgment")},
        ),
        fits=pl.col("games").str.contains("score", literal=True).any(),
        baseline_sign="system_a",
    ),
    _Benchmark(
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
            "winner": (_second_wins() - 0.5).sign().replace_strict({-1: "a", 0: "tie", 1: "b"}, default=None),
            "probability": _second_wins().cast(pl.String),
        },
        optional=("generator_1", "generator_2", "annotator", "dataset", "output_1", "output_2"),
        unless=("system", "system_a", "system_b", "score", "winner"),
        fits=pl.any_horizontal(pl.col("annotator", "generator_2").is_not_null()).any(),
        baseline_sign="system_a",
    ),
    _Benchmark(
        "battles",
        ("model_a", "model_b", "winner"),
        _BATTLE,
        optional=("judge",),
        unless=("system_a", "system_b"),
        fits=_are_names("model_a", "model_b"),
        baseline_sign="name",
    ),
    _Benchmark(
        "battles",
        ("model_a", "model_b", "winner_model_a", "winner_model_b"),
        {**_BATTLE, "winner": _one_hot_winner()},
        optional=("judge", "winner_tie"),
        unless=("system_a", "system_b", "winner"),
        baseline_sign="name",
    ),
)
BENCHMARK_COLUMNS = frozenset(name for shape in _BENCHMARKS for name in shape.signature)
