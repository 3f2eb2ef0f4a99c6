"""Finding the words that a model quotes in the text that it was shown."""

import re
import unicodedata
from typing import NamedTuple

import regex

from shinpan.data.document_text import UNSPACED

_SAME = str.maketrans(dict.fromkeys('"‘’‚“”„«»「」『』', "'") | dict.fromkeys("‐‑‒–—―−", "-") | {"〜": "~"})
# What a reader does not see: a link's target, tags, emphasis, escapes, and the marks that start a line.
# An asterisk between digits multiplies, and an underscore inside a word is part of a name.
_MARKUP = re.compile(
    r"!?\[(?=[^\[\]]*\][(\[])|\](?:\([^()]*\)|\[[^\[\]]*\])|</?(?:b|i|em|strong|code|kbd|br ?/?)>"
    r"|^[ \t]*(?:>[ \t]*|#{1,6} |[-*+] )+|\\(?=[^\w\s])|[`\xad\u200b-\u200d\u2060\ufeff]"
    r"|(?P<kept>(?<=\d) ?\* ?(?=\d)|(?<=[a-zA-Z\d])_+(?=[a-zA-Z\d]))|[*_]|(?<=\D )-(?= )|(?<= )-(?= \D)",
    re.M,
)
_SPACED_LETTER = rf"[^\W{UNSPACED}]"
_NUMERAL = "[\\d〇一二三四五六七八九十百千万億]"
# A place inside a word or a number, where a quote may neither start nor end.
_INSIDE = re.compile(
    rf"(?<={_SPACED_LETTER})(?={_SPACED_LETTER})|(?<={_NUMERAL})(?={_NUMERAL}|[.,:]\d)|(?<=\d[.,:])(?=\d)"
    rf"|(?<={_SPACED_LETTER})(?=['-]{_SPACED_LETTER})|(?<={_SPACED_LETTER}['-])(?={_SPACED_LETTER})"
    r"|(?<=-)(?=\d)"
)
_NEEDLESS_SPACE = re.compile(rf"(?<!{_SPACED_LETTER}) | (?!{_SPACED_LETTER})")


class _Plain(NamedTuple):
    """A text without what a quote may differ in."""

    text: str
    spans: list[tuple[int, int]]  # where each character came from
    inside: set[int]  # the places inside a word or a number


def quoted_words(quote: str, text: str) -> str | None:
    """Return the slice of `text` that says what `quote` does, letter for letter."""
    whole, own = _plain(text), _plain(quote).text
    # A model often adds quotation marks, or ends half a sentence with a full stop.
    for wanted in dict.fromkeys((own, own.strip("'"), own.strip("'").strip(".。").strip("'"))):
        if not any(map(str.isalnum, wanted)):
            continue
        at = -1
        while (at := whole.text.find(wanted, at + 1)) >= 0:
            if whole.inside.isdisjoint((at, at + len(wanted))):
                return _with_its_emphasis(text, whole.spans[at][0], whole.spans[at + len(wanted) - 1][1])
    return None


def _plain(text: str) -> _Plain:
    unseen = {at for each in _MARKUP.finditer(text) if not each["kept"] for at in range(*each.span())}
    letters, spans = [" "], [(0, 0)]
    for cluster in regex.finditer(r"\X", text):
        if cluster.start() in unseen:
            continue
        # NFKC would also turn 10² into 102.
        is_raised = unicodedata.decomposition(cluster[0][0]).startswith(("<super>", "<sub>"))
        same = cluster[0] if is_raised else unicodedata.normalize("NFKC", cluster[0])
        for letter in " " if same.isspace() else same.casefold().translate(_SAME):
            if letter != " " or letters[-1] != " ":
                letters.append(letter)
                spans.append(cluster.span())
    spaced = "".join(letters)
    needless = {each.start() for each in _NEEDLESS_SPACE.finditer(spaced)}
    inside = {each.start() for each in _INSIDE.finditer(spaced)}
    kept = [at for at in range(len(spaced)) if at not in needless]
    return _Plain(
        "".join(spaced[at] for at in kept),
        [spans[at] for at in kept],
        {place for place, at in enumerate(kept) if at in inside},
    )


def _with_its_emphasis(text: str, start: int, end: int) -> str:
    """Take in the marks at either end, so that `**30 days** at most` is not cut to `30 days** at most`."""
    wider = text[len(text[:start].rstrip("*_`")) : len(text) - len(text[end:].lstrip("*_`"))]
    return wider if any(mark in text[start:end] for mark in "*_`") else text[start:end]
