"""Finding what the judge quoted in the text it was shown."""

import re
import unicodedata
from collections.abc import Sequence

_QUOTE_MARKS = " \t\n\"'“”‘’「」『』"
_ELLIPSIS = re.compile(r"\.{3,}|…+")


def span_of(quote: str, text: str, after: int = 0) -> tuple[int, int] | None:
    """Where a quote stands, in code points, but for spaces, capitals, character width and quotation marks."""
    start = text.find(quote, after) if quote.strip() else -1
    if start >= 0:
        return start, start + len(quote)
    wanted = _folded(quote.strip(_QUOTE_MARKS))
    characters = [_folded(character) for character in text[after:]]
    start = "".join(characters).find(wanted) if wanted else -1
    if start < 0:
        return None
    places = [place for place, folded in enumerate(characters, after) for _ in folded]
    return places[start], places[start + len(wanted) - 1] + 1


def verified(quotes: Sequence[str], texts: Sequence[str]) -> list[bool]:
    """Whether each quote is in one of the texts. It may skip words with an ellipsis."""
    exact = [any(quote in text for text in texts) for quote in quotes]
    if all(exact):
        return exact
    folded = [_folded(text) for text in texts]
    return [
        found or any(_holds_in_order(text, quote) for text in folded)
        for quote, found in zip(quotes, exact, strict=True)
    ]


def discounted(confidence: float | None, checked: Sequence[bool]) -> float | None:
    """Confidence after unverified quotes: halved when none of them is in the case."""
    if all(checked):
        return confidence
    return (1.0 if confidence is None else confidence) * (1 + sum(checked) / len(checked)) / 2


def _holds_in_order(folded_text: str, quote: str) -> bool:
    place = 0
    for part in _ELLIPSIS.split(quote.strip(_QUOTE_MARKS)):
        wanted = _folded(part)
        place = folded_text.find(wanted, place)
        if place < 0:
            return False
        place += len(wanted)
    return place > 0


def _folded(text: str) -> str:
    return "".join(unicodedata.normalize("NFKD", text).casefold().replace("’", "'").split())
