"""Where in a case the words of a listed error are."""

from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from shinpan.cases import Case
from shinpan.details import ListedError
from shinpan.methods.error_types import ISSUE_TYPES
from shinpan.methods.parsing.quotes import QuotedSource

Span = tuple[int, int]


def quotable_texts(case: Case, system: str) -> dict[str, str]:
    """By the name that an error's `found_in` gives each."""
    context = "\n\n".join(case.context_of(system))
    return {"output": case.text_of(system) or "", "input": case.input, "context": context}


def located(errors: Sequence[ListedError], case: Case, system: str) -> list[ListedError]:
    """Words that are listed twice take their first and second places. An error that has a place keeps it."""
    texts = {name: QuotedSource(text) for name, text in quotable_texts(case, system).items()}
    listed: Counter[tuple[str, str]] = Counter()

    def locate(error: ListedError) -> ListedError:
        earlier = listed[error.span, error.issue_type]
        listed[error.span, error.issue_type] += 1
        for name in () if error.found_in else _likely_texts(error):
            if spans := texts[name].spans_of(error.span):
                start, end = spans[-1 if error.issue_type == "Duplication" else min(earlier, len(spans) - 1)]
                return replace(error, found_in=name, start=start, end=end)
        return error

    return [locate(error) for error in errors]


def possible_spans(error: ListedError, errors: Sequence[ListedError], text: str) -> list[Span]:
    """A judge only quotes words, so where they come more often than it lists them, it may mean any place."""
    if error.start is None or error.end is None:
        return []
    listed = sum((each.span, each.issue_type) == (error.span, error.issue_type) for each in errors)
    spans = [] if error.issue_type == "Duplication" else QuotedSource(text).spans_of(error.span)
    return spans if len(spans) > listed else [(error.start, error.end)]


def is_of_the_output(error: ListedError) -> bool:
    """Whether its words can only be the output's."""
    return _likely_texts(error) == ("output",)


def _likely_texts(error: ListedError) -> tuple[str, ...]:
    """Judges quote an omission from the source, or else from the output, where something is lacking."""
    if error.issue_type == "Omission":
        return "input", "context", "output"
    return ("output",) if error.issue_type in ISSUE_TYPES else ("output", "input", "context")
