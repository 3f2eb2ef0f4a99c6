"""Finding what the judge quoted in the text it was shown."""

import re
import unicodedata
from functools import cached_property
from itertools import islice

_QUOTE_MARKS = " \t\n\"'“”‘’「」『』"
_MOST_PLACES = 100
_ELLIPSIS = re.compile(r"\.{3,}|…+")


class QuotedSource:
    """A text in which quotes are found whatever their spaces, capitals, character width and quote marks."""

    def __init__(self, text: str) -> None:
        self.text = text

    @cached_property
    def _folded(self) -> str:
        return _folded(self.text)

    @cached_property
    def _places(self) -> list[int]:
        """For each character of the folded text, its place in the text."""
        lengths = {character: len(_folded(character)) for character in set(self.text)}
        return [place for place, character in enumerate(self.text) for _ in range(lengths[character])]

    def holds(self, quote: str) -> bool:
        return quote in self.text or self._folded_span(quote) is not None

    def spans_of(self, quote: str) -> list[tuple[int, int]]:
        """The start and end of each place of a quote, in code points. It may skip words with an ellipsis.

        A place inside a longer word, as of "is" in "this", counts only where there is no other.
        """
        exact = re.escape(quote.strip())
        for pattern in (rf"(?<![A-Za-z0-9]){exact}(?![A-Za-z0-9])", exact) if exact else ():
            if spans := [found.span() for found in islice(re.finditer(pattern, self.text), _MOST_PLACES)]:
                return spans
        span = self._folded_span(quote)
        return [(self._places[span[0]], self._places[span[1] - 1] + 1)] if span else []

    def _folded_span(self, quote: str) -> tuple[int, int] | None:
        parts = [part for part in map(_folded, _ELLIPSIS.split(quote.strip(_QUOTE_MARKS))) if part]
        starts, end = [], 0
        for part in parts:
            starts.append(self._folded.find(part, end))
            if starts[-1] < 0:
                return None
            end = starts[-1] + len(part)
        return (starts[0], end) if parts else None


def _folded(text: str) -> str:
    return "".join(unicodedata.normalize("NFKD", text).casefold().replace("’", "'").split())
