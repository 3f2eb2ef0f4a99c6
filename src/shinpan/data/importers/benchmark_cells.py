"""How the cells of benchmarks' judgment files are read. Each rule gives text, or null for a failure."""

import polars as pl

from shinpan.data.recorded.values import as_scores
from shinpan.nested_cells import nested_in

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
