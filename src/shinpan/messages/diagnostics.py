"""Why a call, a reply or a system failed, in the reader's language.

These messages are written and stored in English, because runs in either language share one store. So each is
recognised by its words when it is shown. What a server or the user's code said is left as it is.
"""

import re
from collections.abc import Iterable
from functools import cache
from string import Formatter

from shinpan.messages import section
from shinpan.text import Text

_SECTIONS = ("cases.fault", "diagnostics.reply", "diagnostics.call", "diagnostics.system")
_OF_CHECKS = (
    "checks.text",
    "checks.equals",
    "checks.tool_calls",
    "checks.retrieval",
    "checks.masked",
    "checks.python",
)
_NESTED = {
    "within": (*_SECTIONS, *_OF_CHECKS),
    "inner": ("diagnostics.call",),
    "shape": ("diagnostics.shape",),
}
_LONGEST = 4000  # characters. None of ours is longer, and matching takes more than linear time


def diagnostic(said: str) -> Text:
    """Return a stored message in both languages. One that is not shinpan's is the same in both."""
    return Text(said, _in_japanese(said, _SECTIONS))


def with_cause(described: str) -> Text:
    """Do the same for a message that may start with its cause, as in "timeout: No reply"."""
    cause, _, said = described.partition(": ")
    if (name := section("reports.cause").get(cause)) is None:
        return diagnostic(described)
    return Text(described, f"{name.ja}：{diagnostic(said).ja}" if said else name.ja)


def check_reason(said: str) -> Text:
    """Do the same for a check's reasons, each of which may follow the check's name.

    They are in the language of their run, which a later report may not be in.
    """

    def in_japanese(one: str) -> str:
        name, colon, rest = one.partition(": ")
        whole = _in_japanese(one, _OF_CHECKS)
        return whole if whole != one else name + colon + _in_japanese(rest, _OF_CHECKS)

    failure = diagnostic(said)
    return failure if failure.ja != said else Text(said, "; ".join(map(in_japanese, said.split("; "))))


def _in_japanese(said: str, sections: Iterable[str]) -> str:
    for pattern, japanese in (each for name in sections for each in _patterns(name)):
        if len(said) <= _LONGEST and (found := pattern.fullmatch(said)):
            values = found.groupdict().items()
            return japanese.format(
                **{name: _in_japanese(each, _NESTED.get(name, ())) for name, each in values}
            )
    return said


@cache
def _patterns(name: str) -> list[tuple[re.Pattern[str], str]]:
    def pattern(english: str) -> re.Pattern[str]:
        parts = Formatter().parse(english.removesuffix("."))
        written = (re.escape(text) + (f"(?P<{field}>.+?)" if field else "") for text, field, *_ in parts)
        return re.compile("".join(written) + r"\.?" * english.endswith("."), re.DOTALL)

    return [(pattern(each.en), each.ja.replace(":,}", "}")) for each in section(name).values()]
