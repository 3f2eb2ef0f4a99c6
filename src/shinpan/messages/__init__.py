"""The catalogue: every sentence of a result, an audit or a page, in English and Japanese.

`message("gate.too_few", cases=12)` is the entry `too_few` of gate.toml. An entry is [English, Japanese], and
its braces are filled as `str.format` does. `{cases:#case}` also counts: "1 case", "1,200 cases".
"""

import tomllib
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from importlib.resources import files
from string import Formatter
from typing import Any

from shinpan.text import Language, Text

_MOST_LISTED = 5


def message(key: str, /, **values: object) -> Text:
    """A value that is itself a Text is filled in in the sentence's own language."""
    file, _, name = key.partition(".")
    entry = entries(file)[name]
    return Text(filled(entry, "en", values), filled(entry, "ja", values))


@cache
def entries(file: str) -> Mapping[str, Text]:
    """A file's entries as they are written, by their dotted names."""
    return dict(_flattened(tomllib.loads((files(__name__) / f"{file}.toml").read_text(encoding="utf-8"))))


def section(key: str) -> dict[str, Text]:
    """The entries under one heading, such as a remedy for each cause."""
    file, _, heading = key.partition(".")
    named = ((name.rpartition("."), text) for name, text in entries(file).items())
    return {name: text for (own, _, name), text in named if own == heading}


def joined(*sentences: Text) -> Text:
    return Text(" ".join(each.en for each in sentences), "".join(each.ja for each in sentences))


def listed(names: Iterable[str]) -> Text:
    """As in "a, b and c". Past five, the rest are counted."""
    unique = list(dict.fromkeys(names))
    shown, more = unique[:_MOST_LISTED], len(unique) - _MOST_LISTED
    *first, last = [*shown, f"{more} more"] if more > 0 else shown
    return Text(
        f"{', '.join(first)} and {last}" if first else last,
        "、".join(shown) + (f" ほか {more} 件" if more > 0 else ""),
    )


class _Counting(Formatter):
    def format_field(self, value: Any, format_spec: str) -> str:
        if format_spec.startswith("#"):
            return f"{value:,} {format_spec[1:]}{'' if value == 1 else 's'}"
        return format(value, format_spec)


def filled(entry: Text, language: Language, values: Mapping[str, object]) -> str:
    own = {name: value[language] if isinstance(value, Text) else value for name, value in values.items()}
    return _Counting().format(entry[language], **own)


def _flattened(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Text]]:
    for name, value in table.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{name}.")
        else:
            yield prefix + name, Text(*value)
