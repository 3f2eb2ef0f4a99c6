"""Finding what the judge quoted in the text it was shown."""

import re
import unicodedata
from functools import cached_property

_QUOTE_MARKS = " \t\n\"'“”‘’「」『』"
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

    def span_of(self, quote: str, *, last: bool = False) -> tuple[int, int] | None:
        """The start and end of a quote, in code points. It may skip words with an ellipsis."""
        start = self.text.rfind(quote) if last else self.text.find(quote)
        if start >= 0 and quote.strip():
            return start, start + len(quote)
        span = self._folded_span(quote)
        return span and (self._places[span[0]], self._places[span[1] - 1] + 1)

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
