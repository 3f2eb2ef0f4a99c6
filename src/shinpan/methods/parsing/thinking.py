"""Where a judge's thinking ends. Drafts in it are never the answer."""

import re
from typing import NamedTuple

from shinpan.methods.parsing.quoted_verdicts import CaseTexts
from shinpan.methods.spec import Unreadable

_START = re.compile(r"<think(?:ing)?>")
_END = re.compile(r"</think(?:ing)?>")
_LEADING_BLOCKS = re.compile(r"(?>(?:\s*+<think(?:ing)?>.*?</think(?:ing)?>)+)", re.S)
_TALKED_ABOUT = re.compile(r"""[`"'”」.,。、)]| ++[a-z]| *+(?:タグ|[がはをのと])""")
_IN_A_SENTENCE = re.compile(r"""(?:[\w:] |[`"'“「：にの])\Z""")


class Thinking(NamedTuple):
    surely_until: int  # a verdict after this may be the judge's last word, so it counts against another
    at_most_until: int  # the answer comes after this


def thinking_in(text: str, case: CaseTexts) -> Thinking:
    """Some servers send only the closing tag. But a reply may also quote such a tag, or talk about one."""
    ends = [tag.end() for tag in _END.finditer(text)]
    if _START.search(text, ends[-1] if ends else 0):
        raise Unreadable("the reply ends inside its thinking")
    if not ends:
        return Thinking(0, 0)
    if leading := _LEADING_BLOCKS.match(text):
        return Thinking(leading.end(), ends[-1])
    opening = text.rfind("<", 0, ends[0])
    talked_about = _TALKED_ABOUT.match(text, ends[0]) or _IN_A_SENTENCE.search(text[:opening][-2:])
    doubtful = talked_about or _START.search(text, 0, opening) or _quotable(case)
    return Thinking(0 if doubtful else ends[0], ends[-1])


def _quotable(case: CaseTexts) -> bool:
    return "/think" in "".join(case.text.split()).casefold()
