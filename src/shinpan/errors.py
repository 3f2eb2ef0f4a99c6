"""Errors meant for the user: shown without a traceback, each with its remedy."""

import difflib
from collections.abc import Iterable


class ShinpanError(Exception):
    """A fault that you can put right, such as a spent budget. The base of shinpan's errors."""

    exit_code = 4


class InputError(ShinpanError, ValueError):
    """A wrong command, suite or file. The message names the file, the place and the remedy."""

    exit_code = 2


class StoreError(ShinpanError):
    """The store cannot be read or written."""


def choices_hint(wrong: str, known: Iterable[str], shown: int = 20) -> str:
    """Return the remedy for a wrong name: the nearest known one, and what else there is."""
    names = list(known)
    by_folded = {name.casefold(): name for name in names}
    nearest = difflib.get_close_matches(wrong.casefold()[:100], by_folded, n=1)
    guess = f"Did you mean '{by_folded[nearest[0]]}'? " if nearest else ""
    more = f" and {len(names) - shown} more" if len(names) > shown else ""
    return f"{guess}Available: {', '.join(names[:shown]) or 'none'}{more}."


def missing_extra(purpose: str, extra: str) -> InputError:
    return InputError(
        f"{purpose} needs the '{extra}' extra. In a clone of shinpan, run: pip install \".[{extra}]\""
    )
