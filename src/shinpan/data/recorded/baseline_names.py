"""Which system a benchmark's file, or the systems' own names, show to be the baseline."""

import re
from collections.abc import Sequence

import polars as pl

from shinpan.data.importers.imported import BaselineSign
from shinpan.judgments import Judgments
from shinpan.messages import listed, message
from shinpan.text import Text

_OLD = re.compile(
    r"(?i)(^|[\W_])(old|baseline|before|control|previous)([\W_]|$)|^(base|current|prod|旧.*|現行.*)$"
)
_NEW = re.compile(r"(?i)(^|[\W_])(new|candidate|after|treatment)([\W_]|$)|^新")
_VERSION = re.compile(r"(?i)((?:.*[\W_])?)v(\d{1,6})([\W_]\D*|)")
_SIDE = re.compile(r"(?i)(?:(.*)[\W_])?[ab]")


def likely_baseline(table: Judgments, sign: BaselineSign | None) -> tuple[str, Text] | None:
    """With the sentence that says why."""
    if sign is None:
        return None
    firsts = table["system_a"].drop_nulls().value_counts().sort("count", "system_a", descending=True)
    if sign == "system_a" and not firsts.is_empty():
        name, *others = firsts["system_a"]
        if others:
            return name, message("results.baseline.commonest", name=name, others=listed(others))
        return name, message("results.baseline.in_file", name=name)
    name = _by_name(pl.concat([table["system_a"], table["system_b"]]).drop_nulls().unique().to_list())
    return None if name is None else (name, message("results.baseline.by_name", name=name))


def look_like_systems(names: Sequence[str]) -> bool:
    """As the columns `old` and `new`, or `score_a` and `score_b`, do."""
    sides = [found[1] for name in names if (found := _SIDE.fullmatch(name))]
    versions = [found[1] + found[3] for name in names if (found := _VERSION.fullmatch(name))]
    old_and_new = any(map(_OLD.search, names)) and any(map(_NEW.search, names))
    return old_and_new or any(len(set(stems)) < len(stems) for stems in (sides, versions))


def _by_name(names: Sequence[str]) -> str | None:
    old = [name for name in names if _OLD.search(name)]
    if len(old) == 1:
        return old[0]
    if len(names) != 2:
        return None
    if len(not_new := [name for name in names if not _NEW.search(name)]) == 1:
        return not_new[0]
    first, second = map(_VERSION.fullmatch, names)
    if first and second and (first[1], first[3]) == (second[1], second[3]):
        return min(first, second, key=lambda found: int(found[2]))[0]
    return None
