"""Keeping text as text in a CSV file that a spreadsheet will open."""

import polars as pl

# Apostrophes already there count as part of the formula, so that `'=1` comes back as it went in.
_FORMULA = r"'*(?:[\t\r\n]|\s*[=+\-@＝＋－＠])"


def escape(text: pl.Expr) -> pl.Expr:
    """Put an apostrophe before each cell that a spreadsheet would take for a formula."""
    return text.str.replace(f"^({_FORMULA})", "'${1}")


def unescape(text: pl.Expr) -> pl.Expr:
    """The exact inverse of `escape`."""
    return text.str.replace(f"^'({_FORMULA})", "${1}")
