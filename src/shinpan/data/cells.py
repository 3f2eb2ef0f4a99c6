"""How a cell is read as an id, a number, a yes or no, a winner or a name."""

import hashlib
import re
import string
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterator, Mapping

import polars as pl

from shinpan.data.table import TextTable
from shinpan.messages import message
from shinpan.text import Text, fold, short

EMPTY_WORDS = ("", "-", "—", "ー", "na", "n/a", "#na", "#n/a", "nan", "null", "none", "<na>", "なし", "欠測")


def is_empty_word(cell: str) -> bool:
    return fold(cell) in EMPTY_WORDS


def sample_rank(seed: int, id: str) -> bytes:
    """A sample of N is the N lowest. So files agree on their ids, and a larger sample holds a smaller one."""
    return hashlib.blake2b(f"sample:{seed}:{id}".encode(), digest_size=8).digest()


_COLUMNS = {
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


_PLAIN = string.digits + string.ascii_letters + ".,+-%"


_FULL_WIDTH = [chr(ord(char) + 0xFEE0) for char in _PLAIN]


KnownNames = Mapping[str, Collection[str]]  # by role, such as system: the names that are certainly right


def trimmed(cell: pl.Expr) -> pl.Expr:
    """Without the spaces around it, and null if nothing else is there."""
    text = cell.str.strip_chars()
    return pl.when(text != "").then(text)


def half_width(cell: pl.Expr) -> pl.Expr:
    """Trimmed, with full-width digits and letters as plain ones."""
    return trimmed(cell.str.replace_many(_FULL_WIDTH, list(_PLAIN)))


def with_one_spelling(table: TextTable, *columns: str) -> TextTable:
    """Names that differ only in case or width, such as v2 and Ｖ２, take their commonest spelling."""
    table = table.with_columns(trimmed(pl.col(name)).alias(name) for name in columns)
    cells = pl.concat([table[name].alias("name") for name in columns]).drop_nulls()
    usual = pl.col("name").first().over(pl.col("name").str.normalize("NFKC").str.to_lowercase())
    commonest_first = cells.value_counts().sort("count", "name", descending=True)
    respelled = commonest_first.with_columns(usual=usual).filter(pl.col("name") != pl.col("usual"))
    if respelled.is_empty():
        return table
    return table.with_columns(pl.col(*columns).replace(respelled["name"], respelled["usual"]))


def name_key(name: str) -> str:
    """Equal for names that differ only in case, width or the spaces around them. These are read as one."""
    return unicodedata.normalize("NFKC", name).strip().lower()


def typos(counts: Mapping[str, int], known: Collection[str] = ()) -> Iterator[tuple[str, str]]:
    """Each doubtful name, with the known or commoner one that it resembles."""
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


def typo_warning(role: str, name: str, usual: str) -> Text:
    key = "data.typo.read_as_one" if name_key(name) == name_key(usual) else "data.typo.kept_apart"
    return message(key, role=message(f"data.role.{role}"), name=short(name), usual=short(usual))


def typo_warnings(table: TextTable, known: KnownNames) -> list[Text]:
    """For each role in `known`, from the columns that the table has."""
    found = {role: list(typos(_counts(table, role), names)) for role, names in known.items()}
    return [typo_warning(role, *pair) for role, pairs in found.items() for pair in pairs[:_MOST_WARNINGS]]


def with_known_spellings(table: TextTable, known: KnownNames) -> TextTable:
    """A known name in another case or width takes its known spelling."""
    for role, names in known.items():
        usual = {name_key(name): name for name in names}
        written = _counts(table, role).keys() - set(names)
        if respelled := {name: usual[name_key(name)] for name in written if name_key(name) in usual}:
            table = table.with_columns(pl.col(*_COLUMNS[role]).replace(respelled))
    return table


def _counts(table: TextTable, role: str) -> Counter[str]:
    counts: Counter[str] = Counter()
    for column in (table[name] for name in _COLUMNS[role] if name in table):
        counts.update({name: count for name, count in column.value_counts().rows() if name and name.strip()})
    return counts


def _less_a_letter(key: str) -> list[str]:
    """A letter after a digit marks a version, as in gpt-4o. Very short names all look alike."""
    if not 3 < len(key) <= _LONGEST:
        return []
    letters = (at for at, char in enumerate(key) if char.isalpha() and not key[at - 1 : at].isdigit())
    return [key[:at] + key[at + 1 :] for at in letters]


# No scale goes past 100, so a comma is a decimal mark.
_NUMBER = re.compile(r"([+-]?(?:\d+[.,]?\d*|[.,]\d+)(?:e[+-]?\d+)?)\s*(点|%)?", re.ASCII)


def number_in(cell: str, *, percent: bool = False) -> float | None:
    text = unicodedata.normalize("NFKC", cell).strip().lower().replace("−", "-")
    found = _NUMBER.fullmatch(text) if len(text) < 50 else None
    if found is None or (found[2] == "%" and not percent):
        return None
    return float(found[1].replace(",", ".")) / (100 if found[2] == "%" else 1)
