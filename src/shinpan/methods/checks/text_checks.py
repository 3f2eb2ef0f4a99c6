"""Checks that need no model. They settle a pair before any call, or are criteria of their own."""

import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence

from shinpan.errors import InputError
from shinpan.segmenting import words
from shinpan.suite.criteria import Check

_CITATION = re.compile(
    r"[\[【][\^]?\s?(?:(?:source|doc|document|ref|passage|出典|資料|文書|参考)[\s:_-]{0,2})?[1-9]\d{0,3}"
    r"(?:\s?[,、–-]\s?\d{1,4}){0,20}\s?[\]】]"  # [1], [2, 3], [doc 4], 【資料5】
    r"|https?://\S|\bdoi:\s?10\."
    r"|\((?-i:[A-Z])[^()\n]{1,60}(?:,|et al\.)\s?(?:19|20)\d\d[a-z]?\)"  # (Author, 2020)
    r"|(?:\bsources?|\breferences?|出典|出所|参考文献|引用元|参照元?)\s?:\s{0,9}\S",
    re.I,
)


def compile_checks(checks: Sequence[Check]) -> Callable[[str], list[str]]:
    """A function from an output to what it fails, in words. A check that cannot be run is refused here."""
    for check in checks:
        _validate(check)
    return lambda output: [failure for check in checks for failure in failures(check, output)]


def failures(check: Check, output: str) -> list[str]:
    found = [*_form_failures(check, output), *_text_failures(check, output), *_length_failures(check, output)]
    return [f"{check.name}: {failure}" for failure in found] if check.name else found


def _form_failures(check: Check, output: str) -> Iterator[str]:
    if check.json_schema is not None:
        from shinpan.methods.checks.json_check import json_failure

        if failure := json_failure(check.json_schema, output):
            yield failure
    if check.pattern is not None and not re.search(check.pattern, output):
        yield f"does not match {check.pattern}"


def _text_failures(check: Check, output: str) -> Iterator[str]:
    text = _same_width(output)
    yield from (f"lacks '{part}'" for part in check.required if _same_width(part) not in text)
    yield from (f"holds '{part}'" for part in check.forbidden if _same_width(part) in text)
    if check.citations and not _CITATION.search(text):
        yield "cites no source"


def _length_failures(check: Check, output: str) -> Iterator[str]:
    for unit, least, most in _length_limits(check):
        if least is None and most is None:
            continue
        count = len(words(output) if unit == "words" else output)
        if least is not None and count < least:
            yield f"has {count} {unit}, under {least}"
        if most is not None and count > most:
            yield f"has {count} {unit}, over {most}"


def _length_limits(check: Check) -> list[tuple[str, int | None, int | None]]:
    return [
        ("characters", check.min_characters, check.max_characters),
        ("words", check.min_words, check.max_words),
    ]


def _same_width(text: str) -> str:
    return unicodedata.normalize("NFKC", text)


def _validate(check: Check) -> None:
    place = f"The check '{check.name}'" if check.name else "A check"
    if not check.model_dump(exclude_defaults=True, exclude={"name"}):
        keys = ", ".join(key for key in Check.model_fields if key != "name")
        raise InputError(f"{place} tests nothing. Set one of: {keys}.")
    if "" in check.required + check.forbidden:
        raise InputError(f"{place} has an empty text under `required` or `forbidden`. Remove it.")
    for unit, least, most in _length_limits(check):
        if least is not None and most is not None and least > most:
            raise InputError(f"{place} has `min_{unit}` above `max_{unit}`, so nothing can pass. Swap them.")
    try:
        re.compile(check.pattern or "")
    except (re.error, OverflowError, RecursionError) as error:
        raise InputError(f"{place} has a `pattern` that is not a regular expression: {error}.") from None
    if check.json_schema is not None:
        from shinpan.methods.checks.json_check import schema_fault

        if fault := schema_fault(check.json_schema):
            raise InputError(f"{place} has a `json_schema` that cannot be used: {fault}.")
