"""How a cell is read, as people and programs write it: an id, a number, a yes or no, a winner or a name."""

import hashlib
import re
import string
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from itertools import islice

import polars as pl

from shinpan.calls import digest
from shinpan.data.table import TextTable, has_values, refuse
from shinpan.messages import message
from shinpan.origins import MODEL_ORIGINS, names_an_origin
from shinpan.text import Text, fold, short

EMPTY_WORDS = ("", "-", "—", "ー", "na", "n/a", "#na", "#n/a", "nan", "null", "none", "<na>", "なし", "欠測")

_YES = ("true", "yes", "はい", "○", "〇")
_NO = ("false", "no", "いいえ", "×")
_PASSED = dict.fromkeys((*_YES, "pass", "合格"), 1.0) | dict.fromkeys((*_NO, "fail", "不合格"), 0.0)
_TICKED = {*_YES, "y", "1", "1.0", "✓", "✔", "◯", "必須"}
_UNTICKED = {*_NO, *EMPTY_WORDS, "n", "0", "0.0", "任意"}
_NO_ERROR = {*EMPTY_WORDS, "0", "0.0", "false", "no", "ok", "success", "noerror", "[]", "{}", "いいえ", "無"}
_WINNERS = {
    **dict.fromkeys(("a", "modela", "outputa"), "a"),
    **dict.fromkeys(("b", "modelb", "outputb"), "b"),
    **dict.fromkeys(("tie", "draw", "引き分け", "引分", "同等"), "tie"),
    **dict.fromkeys(("tie(bothbad)", "tie(inconsistent)", "bothbad"), "tie"),
}

_PLAIN = string.digits + string.ascii_letters + ".,+-%"
_FULL_WIDTH = [chr(ord(char) + 0xFEE0) for char in _PLAIN]
# No scale goes past 100, so a comma is a decimal mark.
_NUMBER = re.compile(r"([+-]?(?:\d+[.,]?\d*|[.,]\d+)(?:e[+-]?\d+)?)\s*(点|%)?", re.ASCII)
_THOUSANDS = r"^[1-9]\d{0,2}(,\d{3})+(\.\d+)?$"
_POINTS_AS_THOUSANDS = r"^[1-9]\d{0,2}(\.\d{3})+(,\d+)?$"
_SPACES_AS_THOUSANDS = r"^[1-9]\d{0,2}( \d{3})+([.,]\d+)?$"

_COLUMNS_BY_ROLE = {
    "system": ("system", "system_a", "system_b"),
    "criterion": ("criterion",),
    "judge": ("judge",),
    "rater": ("judge",),
}
# Punctuation tells names apart between digits, as in 4.1 and 41. So do the signs of command-r+ and C#.
_STRAY = re.compile(r"(?<!\d)(?:[^\w+#]|_)+|(?:[^\w+#]|_)(?!\d)")
_RARE = 0.1  # a name with one letter more or less is a typo only beside a far commoner one
_MOST_WARNINGS = 5
_LONGEST = 100

_KnownNames = Mapping[str, Collection[str]]  # by role, such as system: the names that are certainly right


def read_distinct(cells: pl.Series, read: Callable[[str], object], kind: type[pl.DataType]) -> pl.Series:
    """Apply `read` to a column, calling it once for each distinct cell."""
    if not cells.count():
        return pl.Series(cells.name, dtype=kind).clear(len(cells))
    distinct = cells.drop_nulls().unique()
    meanings = pl.Series([read(cell) for cell in distinct], dtype=kind)
    return cells.replace_strict(distinct, meanings, default=None, return_dtype=kind)


def is_empty_word(cell: str) -> bool:
    return fold(cell) in EMPTY_WORDS


def trimmed(cell: pl.Expr) -> pl.Expr:
    """Strip the spaces around a cell, and make it null if nothing else is there."""
    text = cell.str.strip_chars()
    return pl.when(text != "").then(text)


def as_id(cell: pl.Expr) -> pl.Expr:
    """Trim a cell, and make its full-width digits and letters plain ones."""
    return trimmed(cell.str.replace_many(_FULL_WIDTH, list(_PLAIN)))


def input_hash(text: str) -> str:
    """Return the id of a case that has none, from its input."""
    return digest(text.replace("\r\n", "\n")).partition(":")[2][:12]


def input_ids(inputs: pl.Series) -> pl.Series:
    # Row by row, since finding the distinct inputs would copy a large log's text.
    return pl.Series("id", [text and input_hash(text) for text in inputs], dtype=pl.String)


def require_ids(table: TextTable) -> None:
    refuse(table, pl.col("id").is_null(), "this row has no id. Give it one, or delete the row.")


def model_origins(table: TextTable) -> pl.Series:
    """Return what a model wrote each row's case from, or null where the case is the user's own."""
    columns = (table[name] for name in table.columns if names_an_origin(name))
    cells = (pl.lit(each.str.strip_chars().str.to_lowercase()) for each in columns)
    found = (pl.when(each.is_in(MODEL_ORIGINS)).then(each) for each in cells)
    return pl.select(pl.coalesce(*found, pl.repeat(None, table.height, dtype=pl.String))).to_series()


def sample_rank(seed: int, id: str) -> bytes:
    """Rank an id. A sample of N is the N lowest, so files agree, and a larger sample holds a smaller one."""
    return hashlib.blake2b(f"sample:{seed}:{id}".encode(), digest_size=8).digest()


def number_in(cell: str, *, percent: bool = False) -> float | None:
    text = unicodedata.normalize("NFKC", cell).strip().lower().replace("−", "-")
    found = _NUMBER.fullmatch(text) if len(text) < 50 else None
    if found is None or (found[2] == "%" and not percent):
        return None
    return float(found[1].replace(",", ".")) / (100 if found[2] == "%" else 1)


def as_numbers(cells: pl.Series, *, percent: bool = False) -> pl.Series:
    """Read a column as `number_in` reads a cell."""
    plain = cells.cast(pl.Float64, strict=False).fill_nan(None)
    if plain.null_count() == cells.null_count():
        return plain
    odd = cells.set(plain.is_not_null(), None)
    return plain.fill_null(read_distinct(odd, lambda cell: number_in(cell, percent=percent), pl.Float64))


def as_measures(table: TextTable, column: str) -> pl.Series:
    """Read a column such as a latency or a cost. Unlike a score, it may have separators of thousands."""
    text = table[column].cast(pl.String).str.normalize("NFKC").str.strip_chars().str.strip_chars_start("$ ")
    cells = text.set(text.str.to_lowercase().is_in(EMPTY_WORDS).fill_null(False), None)
    table, has_comma = table.with_columns(cell=cells), cells.str.contains(",", literal=True)
    plain = _without(" ", _SPACES_AS_THOUSANDS, cells)
    if has_decimal_commas := (has_comma & ~cells.str.contains(_THOUSANDS)).any():  # one 1,5 settles it
        if not (cells.str.contains(".", literal=True) & ~cells.str.contains(_POINTS_AS_THOUSANDS)).any():
            plain = _without(".", _POINTS_AS_THOUSANDS, plain)
    elif not cells.str.contains(r"\.|,.*,|^\d{3}$").any():
        problem = "the {column} is '{cell}', whose comma may mark thousands or decimals. Write it with none."
        refuse(table, has_comma, problem, column=short(column))
    numbers = plain.str.replace_all(",", "." if has_decimal_commas else "").cast(pl.Float64, strict=False)
    is_wrong = cells.is_not_null() & ~(numbers.is_finite() & (numbers >= 0)).fill_null(False)
    problem = "the {column} is '{cell}'. Write a measure as a number from 0 up, with no unit."
    refuse(table, is_wrong, problem, column=short(column))
    return numbers


def _without(separator: str, pattern: str, cells: pl.Series) -> pl.Series:
    stripped = cells.str.replace_all(separator, "", literal=True)
    return stripped.zip_with(cells.str.contains(pattern).fill_null(False), cells)


def as_scores(cells: pl.Series) -> pl.Series:
    """Read numbers, and words such as pass and fail as 1 and 0. Anything else is null."""
    numbers = as_numbers(cells)
    return numbers if numbers.count() == cells.count() else numbers.fill_null(pass_fail_scores(cells))


def is_score(cell: str) -> bool:
    return number_in(cell) is not None or fold(cell) in _PASSED


def pass_fail_scores(cells: pl.Series) -> pl.Series:
    return read_distinct(cells, lambda cell: _PASSED.get(fold(cell)), pl.Float64)


def must_pass_marks(table: TextTable, column: str) -> pl.Series:
    """Read ticks as 1, and the rest as null. An x is a tick, but beside other ticks it may mean no."""
    cells = table[column].alias("must_pass")
    words = {cell: fold(cell) for cell in cells.drop_nulls().unique()}
    ticks = {"x"} if _TICKED.isdisjoint(words.values()) else _TICKED
    if unknown := [cell for cell, word in words.items() if word not in ticks and word not in _UNTICKED]:
        problem = "must_pass is '{must_pass}'. Write true, or false or nothing."
        refuse(
            table.with_columns(cells),
            cells.is_in(unknown),
            f"{problem} If it means something else, rename it.",
        )
    return read_distinct(cells, lambda cell: 1 if words[cell] in ticks else None, pl.Int64)


def error_marks(cells: pl.Series) -> pl.Series:
    """Say whether each cell of a column of errors holds one. A column of fractions measures one instead."""
    numbers = as_numbers(cells)
    is_measured = numbers.count() == cells.count() and (numbers % 1 != 0).any()
    marks = read_distinct(cells, lambda cell: fold(cell) not in _NO_ERROR, pl.Boolean)
    return marks.fill_null(False) & (not is_measured)


def as_winners(cells: pl.Series) -> pl.Series:
    return read_distinct(cells, lambda cell: _WINNERS.get(fold(cell)), pl.String)


def name_key(name: str) -> str:
    """Return what is equal for names that differ only in case, width or the spaces around them."""
    return unicodedata.normalize("NFKC", name).strip().lower()


def with_one_spelling(table: TextTable, *columns: str) -> TextTable:
    """Give names that differ only in case or width, such as v2 and Ｖ２, their commonest spelling."""
    written, counts = _name_counts(table, columns), Counter[str]()
    for name, count in written.items():
        counts[name.strip()] += count
    return _respelled(table, columns, written, sorted(counts, key=lambda name: (counts[name], name)))


def with_known_spellings(table: TextTable, known: _KnownNames) -> TextTable:
    """Give a known name in another case or width its known spelling."""
    for role, names in known.items():
        columns = _COLUMNS_BY_ROLE[role]
        table = _respelled(table, columns, _name_counts(table, columns).keys() - set(names), names)
    return table


def _respelled(
    table: TextTable, columns: Sequence[str], written: Iterable[str], spellings: Iterable[str]
) -> TextTable:
    """Replace each written name by the last of the spellings that reads as it does. A blank one is null."""
    usual = {name_key(name): name for name in spellings}
    changes = {name: new for name in written if (new := usual.get(name_key(name), name) or None) != name}
    return table.with_columns(pl.col(columns).replace(changes)) if changes else table


def _name_counts(table: TextTable, columns: Iterable[str]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for column in (table[name] for name in columns if has_values(table, name)):
        counts.update({name: count for name, count in column.value_counts().rows() if name is not None})
    return counts


def typo_warnings(table: TextTable, known: _KnownNames) -> list[Text]:
    """Warn of the names that may be mistyped, for each role in `known` that the table has columns for."""
    warnings = []
    for role, names in known.items():
        written = _name_counts(table, _COLUMNS_BY_ROLE[role])
        found = typos({name: count for name, count in written.items() if name.strip()}, names)
        warnings += [typo_warning(role, *pair) for pair in islice(found, _MOST_WARNINGS)]
    return warnings


def typo_warning(role: str, name: str, usual: str) -> Text:
    key = "data.typo.read_as_one" if name_key(name) == name_key(usual) else "data.typo.kept_apart"
    return message(key, role=message(f"data.role.{role}"), name=short(name), usual=short(usual))


def typos(counts: Mapping[str, int], known: Collection[str] = ()) -> Iterator[tuple[str, str]]:
    """Yield each doubtful name, with the known or commoner one that it resembles."""
    names = [*{*counts, *known}]
    names.sort(key=lambda name: (name not in known, -counts.get(name, 0), len(name), name))
    first: dict[str, str] = {}
    shortened: dict[str, str] = {}
    for name in names:
        key = _STRAY.sub("", name_key(name)) or name
        shorter = _less_a_letter(key)
        near = shortened.get(key) or next((first[each] for each in shorter if each in first), None)
        if name not in known and key in first:
            yield name, first[key]
        elif name not in known and near and counts[name] <= _RARE * counts.get(near, 0):
            yield name, near
        first.setdefault(key, name)
        for each in shorter:
            shortened.setdefault(each, name)


def _less_a_letter(key: str) -> list[str]:
    """Return the key without each of its letters. One after a digit marks a version, as in gpt-4o."""
    if not 3 < len(key) <= _LONGEST:
        return []
    letters = (at for at, char in enumerate(key) if char.isalpha() and not key[at - 1 : at].isdigit())
    return [key[:at] + key[at + 1 :] for at in letters]
