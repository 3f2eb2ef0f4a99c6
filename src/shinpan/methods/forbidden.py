"""The text that a suite's checks forbid, which no reason or name may repeat: those go into pull requests."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from shinpan.cases import Output
from shinpan.conversations import ASSISTANT
from shinpan.methods.matching import all_matches, same_width, widths
from shinpan.nested_cells import nested_in, texts_in
from shinpan.suite.schema import Check

HIDDEN = "***"
_SHORTEST_PART = 3  # characters, up to which a key is inside a match by chance


def forbidding(checks: Iterable[Check]) -> tuple[Check, ...]:
    return tuple(check for check in checks if check.forbidden or check.forbidden_pattern is not None)


def all_said(output: Output) -> Iterator[str]:
    """Yield the assistant's texts, its answer first, and its tool calls. Its thinking is said to nobody."""
    turns = [turn for turn in (*output.earlier, *output.turns) if turn.role == ASSISTANT]
    for text in dict.fromkeys((output.answer, *(turn.text for turn in turns if turn.text))):
        yield text
        yield from texts_in(nested_in(text, json_only=True)) if "\\" in text else ()
    for call in (call for turn in turns for call in turn.calls):
        yield from (str(call), *texts_in(call.arguments))


def forbidden_in(checks: Sequence[Check], texts: Iterable[str]) -> set[str]:
    """Return each piece of the texts that one of the checks forbids."""
    found = set[str]()
    for text in texts if checks else ():
        for check in checks:
            found.update(part for part in map(same_width, check.forbidden) if part in same_width(text))
            for form in widths(text) if check.forbidden_pattern is not None else ():
                found.update(map(same_width, all_matches(check.forbidden_pattern or "", form)))
    return found


@dataclass(frozen=True)
class Unquotable:
    """What must not be quoted of one text. It is all of it, since a quote may be cut inside a match."""

    checks: Sequence[Check] = ()
    found: frozenset[str] = frozenset()

    @classmethod
    def of(cls, checks: Sequence[Check], texts: Iterable[str]) -> "Unquotable":
        return cls(checks, frozenset(forbidden_in(checks, texts)))

    def hides_name(self, name: str) -> bool:
        """Say whether a key in the text is forbidden, or is a part of what is."""
        plain = same_width(name)
        overlaps = any(
            each and (each in plain or (len(plain) > _SHORTEST_PART and plain in each)) for each in self.found
        )
        return overlaps or bool(forbidden_in(self.checks, [name]))

    def hides(self, quote: str) -> bool:
        """Say whether a value in the text must be left out. An escape may have hidden a match until now."""
        return bool(self.found or forbidden_in(self.checks, [quote]))


QUOTABLE = Unquotable()
