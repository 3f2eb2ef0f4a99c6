"""A user's regular expressions, searched with a time limit."""

from collections.abc import Iterator
from contextlib import contextmanager

import regex

from shinpan.errors import InputError
from shinpan.methods.checks.numbers import same_width

SECONDS = 2  # for one text


def pattern_fault(pattern: str) -> str | None:
    try:
        regex.compile(pattern)
    except (regex.error, OverflowError, RecursionError, ValueError) as error:
        return str(error)
    return None


def first_match(pattern: str, text: str) -> regex.Match[str] | None:
    with _naming(pattern):
        return regex.search(pattern, text, timeout=SECONDS)


def last_match(pattern: str, text: str) -> regex.Match[str] | None:
    with _naming(pattern):
        for form in widths(text):
            if found := [each for each in regex.finditer(pattern, form, timeout=SECONDS) if each[0]]:
                return found[-1]
    return None


def widths(text: str) -> list[str]:
    """With full-width digits and letters as plain ones, then as it is. A pattern may be for either."""
    return list(dict.fromkeys((same_width(text), text)))


@contextmanager
def _naming(pattern: str) -> Iterator[None]:
    try:
        yield
    except (TimeoutError, MemoryError):
        raise InputError(
            f"The pattern '{pattern}' took over {SECONDS} seconds on one output. A repeat inside a repeat, "
            r"as in (\w+\s?)+, can take for ever. Write it without one."
        ) from None
