"""The catalogue of sentences in English and Japanese, and how figures and names are written in them."""

import math
import tomllib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from importlib.resources import files
from string import Formatter
from typing import Any

from shinpan.text import Language, Text

_MOST_LISTED = 5
_UNITS = {"latency": "{} s", "cost": "${}"}
_MOST_FURTHER_DECIMALS = 4


def message(key: str, /, **values: object) -> Text:
    """Return the entry `FILE.NAME` with its values filled in. A `Text` value follows each language."""
    file, _, name = key.partition(".")
    entry = entries(file)[name]
    return Text(filled(entry, "en", values), filled(entry, "ja", values))


@cache
def entries(file: str) -> Mapping[str, Text]:
    """Return a file's entries as they are written, by their dotted names."""
    return dict(_flattened(tomllib.loads((files(__name__) / f"{file}.toml").read_text(encoding="utf-8"))))


def section(key: str) -> dict[str, Text]:
    """Return the entries under one heading, such as a remedy for each cause."""
    file, _, heading = key.partition(".")
    named = ((name.rpartition("."), text) for name, text in entries(file).items())
    return {name: text for (own, _, name), text in named if own == heading}


def joined(*sentences: Text) -> Text:
    return Text(" ".join(each.en for each in sentences), "".join(each.ja for each in sentences))


def listed(names: Iterable[str], *, as_code: bool = False) -> Text:
    """Join names as in "a, b and c", and count those past the fifth. `as_code` sets them apart in English."""
    unique = list(dict.fromkeys(names))
    shown, more = unique[:_MOST_LISTED], len(unique) - _MOST_LISTED
    english = [f"`{name}`" for name in shown] if as_code else shown
    *first, last = [*english, f"{more} more"] if more > 0 else english
    return Text(
        f"{', '.join(first)} and {last}" if first else last,
        "、".join(shown) + (f" ほか {more} 件" if more > 0 else ""),
    )


class _PluralFormatter(Formatter):
    """Writes `{cases:#case}` as "1 case" or "1,200 cases"."""

    def format_field(self, value: Any, format_spec: str) -> str:
        if format_spec.startswith("#"):
            return f"{value:,} {format_spec[1:]}{'' if value == 1 else 's'}"
        return format(value, format_spec)


def filled(entry: Text, language: Language, values: Mapping[str, object]) -> str:
    own = {name: value[language] if isinstance(value, Text) else value for name, value in values.items()}
    return _PluralFormatter().format(entry[language], **own)


def _flattened(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Text]]:
    for name, value in table.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{name}.")
        else:
            yield prefix + name, Text(*value)


def amount(measure: str, value: float | None) -> str:
    """Write a measure's value with its unit, in about three digits and never with an exponent."""
    if value is None or math.isinf(value):
        return times(value)
    decimals = min(max(2 - math.floor(math.log10(value)), 0), 9) if value > 1e-12 else 0
    return _UNITS.get(measure, "{}").format(f"{value:,.{decimals}f}")


def times(ratio: float | None, decimals: int = 2) -> str:
    return "-" if ratio is None else "∞" if math.isinf(ratio) else f"{ratio:,.{decimals}f}"


def decimals_of(scale: Sequence[float]) -> int:
    """Return the decimals that give about three digits of the scale."""
    span = scale[1] - scale[0]
    return 1 if span >= 50 else 2 if span >= 2 else 3


def decimals_apart(least: int, values: Iterable[float | None], marks: Iterable[float]) -> int:
    """Return enough decimals that no value is rounded onto a mark, such as zero or the margin."""
    lines = list(marks)
    pairs = [
        (value, mark) for value in values if value is not None for mark in lines if abs(value - mark) > 1e-9
    ]
    enough = (
        decimals
        for decimals in range(least, least + _MOST_FURTHER_DECIMALS)
        if all(round(value, decimals) != round(mark, decimals) for value, mark in pairs)
    )
    return next(enough, least + _MOST_FURTHER_DECIMALS)


def criterion_title(name: str, method: str | None) -> Text:
    """Give a title to a criterion named after its method, since "errors: 100" would read as a count."""
    return (section("reports.criterion").get(name) if name == method else None) or Text(name, name)


def measure_title(name: str) -> Text:
    """Return what a measure is called. In English that is the suite's own key."""
    return Text(name, section("reports.measure").get(name, Text(name, name)).ja)
