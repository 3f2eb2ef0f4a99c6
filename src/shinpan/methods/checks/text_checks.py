"""Checks of an output against constants: a schema, patterns, texts, lengths and citations."""

import re
from collections.abc import Iterator, Sequence

from shinpan.cases import Output
from shinpan.messages import message
from shinpan.methods.checks.numbers import absent_from, same_width
from shinpan.methods.checks.patterns import first_match, widths
from shinpan.nested_cells import as_text, nested_in, texts_in
from shinpan.segmenting import words
from shinpan.suite.criteria import Check
from shinpan.text import Text
from shinpan.trajectory import ASSISTANT

_CITATION = re.compile(
    r"\[[¹²³⁴-⁹][⁰¹²³⁴-⁹]{0,3}\]|"
    r"[\[【][\^]?\s?(?:(?:source|doc|document|ref|passage|出典|資料|文書|参考)[\s:_-]{0,2})?[1-9]\d{0,3}"
    r"(?:\s?[,、–-]\s?\d{1,4}){0,20}\s?[\]】]"  # [1], [2, 3], [doc 4], 【資料5】
    r"|https?://\S|\bdoi:\s?10\."
    r"|\((?-i:[A-Z])[^()\n]{1,60}(?:,|et al\.)\s?(?:19|20)\d\d[a-z]?\)"  # (Author, 2020)
    r"|(?:\bsources?|\breferences?|出典|出所|参考文献|引用元|参照元?)\s?:\s{0,9}\S",
    re.I,
)


def text_failures(check: Check, output: Output) -> Iterator[Text]:
    """What is forbidden is looked for in all that the assistant said. The other keys go by its answer."""
    answer = output.answer
    if check.json_schema is not None:
        from shinpan.methods.checks.json_check import json_failure

        if failure := json_failure(check.json_schema, answer):
            yield failure
    if check.pattern is not None and not any(first_match(check.pattern, form) for form in _forms(answer)):
        yield message("checks.text.no_match", pattern=check.pattern)
    if check.forbidden or check.forbidden_pattern is not None:
        yield from _forbidden_failures(check, list(_all_said(output)))
    if check.required or check.citations:
        yield from _part_failures(check, [same_width(form) for form in _forms(answer)])
    yield from _length_failures(check, answer)


def length_limits(check: Check) -> list[tuple[str, int | None, int | None]]:
    return [
        ("characters", check.min_characters, check.max_characters),
        ("words", check.min_words, check.max_words),
    ]


def _all_said(output: Output) -> Iterator[str]:
    """Yield the assistant's texts, its answer first, and its tool calls. Its thinking is said to nobody."""
    turns = [turn for turn in (*output.earlier, *output.turns) if turn.role == ASSISTANT]
    for text in dict.fromkeys((output.answer, *(turn.text for turn in turns if turn.text))):
        yield text
        yield from texts_in(nested_in(text, json_only=True)) if "\\" in text else ()
    for call in (call for turn in turns for call in turn.calls):
        yield from (str(call), *texts_in(call.arguments))


def _forms(text: str) -> list[str]:
    """Return a text and, if it is JSON that hides letters in escapes, the same without them."""
    nested = nested_in(text, json_only=True) if "\\" in text else None
    return [text, as_text(nested)] if nested else [text]


def _forbidden_failures(check: Check, said: Sequence[str]) -> Iterator[Text]:
    """A pattern's reason gives only the place: it goes into pull requests, and the match may be a secret."""
    if (pattern := check.forbidden_pattern) is not None:
        matches = ((text, first_match(pattern, form)) for text in said for form in widths(text)[::-1])
        for text, found in matches:
            if found:
                key = "forbidden_match" if text == said[0] else "forbidden_match_elsewhere"
                yield message(f"checks.text.{key}", pattern=pattern, place=found.start() + 1)
                break
    # A forbidden text counts inside a longer number too, since it may be the start of a card's.
    forms = list(map(same_width, said))
    for part in check.forbidden:
        if any(same_width(part) in form for form in forms):
            yield message("checks.text.holds", part=part)


def _part_failures(check: Check, forms: Sequence[str]) -> Iterator[Text]:
    absent = [absent_from(form, list(map(same_width, check.required))) for form in forms]
    for part, *in_each in zip(check.required, *absent, strict=True):
        if all(in_each):
            yield message("checks.text.lacks", part=part)
    if check.citations and not _CITATION.search(forms[0]):
        yield message("checks.text.no_citation")


def _length_failures(check: Check, text: str) -> Iterator[Text]:
    for unit, least, most in length_limits(check):
        if least is None and most is None:
            continue
        count = len(words(text) if unit == "words" else text)
        if least is not None and count < least:
            yield message(f"checks.text.few_{unit}", count=count, limit=least)
        if most is not None and count > most:
            yield message(f"checks.text.many_{unit}", count=count, limit=most)
