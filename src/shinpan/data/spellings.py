"""Names of systems, raters, judges and criteria that may be one name, mistyped."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterator, Mapping

import polars as pl

from shinpan.data.problems import short
from shinpan.text import Text

_COLUMNS = {
    "system": ("system", "system_a", "system_b"),
    "criterion": ("criterion",),
    "judge": ("judge",),
    "rater": ("judge",),
}
_JAPANESE = {"system": "システム", "criterion": "評価基準", "judge": "評価モデル", "rater": "評価者"}
# Punctuation tells names apart between digits, as in 4.1 and 41. So do the signs of command-r+ and C#.
_STRAY = re.compile(r"(?<!\d)(?:[^\w+#]|_)+|(?:[^\w+#]|_)(?!\d)")
_RARE = 0.1  # a name with one letter more or less is a typo only beside a far commoner one
_MOST_WARNINGS = 5
_LONGEST = 100

Known = Mapping[str, Collection[str]]  # by role, such as system: the names that are certainly right


def same_name(name: str) -> str:
    """Equal for names that differ only in case, width or the spaces around them. These are read as one."""
    return unicodedata.normalize("NFKC", name).strip().lower()


def typos(counts: Mapping[str, int], known: Collection[str] = ()) -> Iterator[tuple[str, str]]:
    """Each doubtful name, with the known or commoner one that it resembles."""
    names = sorted(
        {*counts, *known}, key=lambda name: (name not in known, -counts.get(name, 0), len(name), name)
    )
    first: dict[str, str] = {}
    shortened: dict[str, str] = {}
    for name in names:
        key = _STRAY.sub("", same_name(name)) or name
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
    en = f"The {role} '{short(name)}' may be a typo for '{short(usual)}'"
    ja = f"{_JAPANESE[role]}名 '{short(name)}' は '{short(usual)}' の入力ミスの可能性があ"
    if same_name(name) == same_name(usual):
        return Text(f"{en}, and the two were read as one.", f"{ja}るため、同じものとして扱いました。")
    return Text(
        f"{en}. It was taken as another {role}; if they are the same, correct the name.",
        f"{ja}ります。別の{_JAPANESE[role]}として扱いました。同じであれば名前を直してください。",
    )


def typo_warnings(table: pl.DataFrame, known: Known) -> list[Text]:
    """For each role in `known`, from the columns that the table has."""
    warnings = []
    for role, names in known.items():
        found = list(typos(_counts(table, role), names))
        warnings += [typo_warning(role, *pair) for pair in found[:_MOST_WARNINGS]]
    return warnings


def known_spellings(table: pl.DataFrame, known: Known) -> pl.DataFrame:
    """A known name in another case or width takes its known spelling."""
    for role, names in known.items():
        usual = {same_name(name): name for name in names}
        written = _counts(table, role).keys() - set(names)
        if respelled := {name: usual[same_name(name)] for name in written if same_name(name) in usual}:
            table = table.with_columns(pl.col(*_COLUMNS[role]).replace(respelled))
    return table


def _counts(table: pl.DataFrame, role: str) -> Counter[str]:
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
