"""Numbers inside a text, so that 5 is not found in 25, -5, 2.5 or 5万, and 2³ is not 23."""

import re
import unicodedata
from decimal import Decimal

import regex

_RAISED = "²³¹¼-¾⁰-₟⅐-⅟↉"  # superscripts, subscripts and fractions
_ENCLOSED = "①-⒛⓪㉑-㉟㊱-㋋㍘-㍰㏠-㏾🄀-🄊"
# NFKC would make digits of these. A ③ that stands alone is 3, but ①25 is not 125.
_UNFOLDED = re.compile(rf"([{_RAISED}]+|(?<=[\d{_ENCLOSED}])[{_ENCLOSED}]|[{_ENCLOSED}](?=[\d{_ENCLOSED}]))")
_POWERS_OF_UNITS = {
    ord(unit): "".join(chr(int(code, 16)) for code in unicodedata.decomposition(unit).split()[1:])
    for unit in "㎟㎠㎡㎢㎣㎤㎥㎦㎨㎯"
}

# With no leading zero, since 007 is a code. A comma marks thousands only.
_VALUE = re.compile(
    r"[+-]?(?:(?:0|[1-9]\d*|[1-9]\d{0,2}(?:,\d{3})+)(?:\.\d+)?|\.\d+)(?:e[+-]?\d{1,3})?", re.ASCII | re.I
)
_LONGEST_VALUE = 1000

_KANJI = "[〇一二三四五六七八九十百千万億兆]"
# A dash is no minus in 3-5, A-5 or 9時-17時.
_MINUS = r"(?:(?<![\d\p{Latin}%)-]|\d\p{Han}{1,2})[-−–]|[▲△]|マイナス)\p{Sc}?"
_DIGITS = r"(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+|(?<![\w.)])(?=\.\d))(?:\.\d+)*(?:e[+-]?\d{1,3}\b)?"
_NUMBER = regex.compile(
    rf"(?P<minus>{_MINUS})?"
    rf"(?P<size>{_DIGITS}(?:[十百千万億兆]+(?:{_DIGITS})?)*[{_RAISED}]*|{_KANJI}+)",
    regex.I,
)
# As in A5 or H2O, but not in USD5 or 2026-05-01T10:00.
_AFTER_A_LETTER = r"(?<=(?<!\p{Latin})\p{Latin}{1,2})(?<!\dT)(?=\d)"
_TOKEN = regex.compile(
    rf"(?P<code>{_AFTER_A_LETTER})?(?:\d{{1,2}}(?::\d\d|/\d{{1,3}})(?!\d)|{_NUMBER.pattern})", regex.I
)
# Numerals in kanji begin ordinary words too, such as 千葉 and 一般.
_HOLDS_A_NUMBER = re.compile(rf"\d|^{_KANJI}+(?:$|[日月年円人名個回件時分秒歳倍割週本枚階点度つかヶ%])")


def same_width(text: str) -> str:
    """Fold full-width and half-width forms, as NFKC does, without making a number of what was none."""
    if text.isascii():
        return text
    parts = _UNFOLDED.split(text.translate(_POWERS_OF_UNITS))
    return "".join(
        part if place % 2 else unicodedata.normalize("NFKC", part) for place, part in enumerate(parts)
    )


def number_in(text: str) -> Decimal | None:
    """Return the value of a text that is one number and nothing else."""
    plain = re.sub("^(?:[−–▲△]|マイナス)", "-", text)
    is_a_number = len(plain) <= _LONGEST_VALUE and _VALUE.fullmatch(plain)
    return Decimal(plain.replace(",", "")) if is_a_number else None


def absent_from(text: str, parts: list[str]) -> list[bool]:
    """Say of each part whether the text lacks it. A number must be there whole, in any spelling."""
    with_numbers = [bool(_HOLDS_A_NUMBER.search(part)) for part in parts]
    marked = _marked(text) if any(with_numbers) else text
    return [
        _marked(part) not in marked if has_number else part not in text
        for part, has_number in zip(parts, with_numbers, strict=True)
    ]


def whole_span(text: str, start: int, end: int) -> tuple[int, int]:
    """Widen a span over the sign, separators and decimals of a number that it begins or ends in."""
    for number in _NUMBER.finditer(text):
        if number.start() >= end:
            break
        if number.start() < start < number.end() and not text[start - 1 : start + 1].isdecimal():
            start = number.start()
        if number.start() < end < number.end() and not text[end - 1 : end + 1].isdecimal():
            end = number.end()
    return start, end


def _marked(text: str) -> str:
    """Put each number between marks and in one spelling, so that only the same number matches it."""
    return _TOKEN.sub(_mark, text)


def _mark(token: regex.Match[str]) -> str:
    size = token["size"] or token[0]
    if token["code"] is not None:
        return f"\ud800{token[0]}\ud802"
    if (value := number_in(size)) is not None:
        size = f"{value:f}".rstrip("0").rstrip(".") if "." in f"{value:f}" else f"{value:f}"
    currency = "".join(each for each in token["minus"] or "" if unicodedata.category(each) == "Sc")
    return f"{currency}\ud801{'-' if token['minus'] else ''}{size}\ud802"
