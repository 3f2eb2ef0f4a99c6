"""Two verdicts that differ leave a reply without an answer.

Whatever is shaped like a verdict counts, unless the reply shows that it is something else. Wording that these
patterns do not know therefore costs a judgment, and never changes one.
"""

import re
from collections.abc import Sequence

from shinpan.methods.parsing.json_answers import MORE_THAN_ONE, texts_at
from shinpan.methods.parsing.loose_json import JsonNode
from shinpan.methods.parsing.quoted_verdicts import CaseTexts, is_cited, sentence_before
from shinpan.methods.parsing.thinking import thinking_in
from shinpan.methods.parsing.verdict_marks import LABEL, VerdictMark, is_number, plain
from shinpan.methods.spec import Unreadable

# What may follow a tag that is a verdict. Anything else, such as "[[A]] is wrong", only mentions it.
AFTER_A_VERDICT = re.compile(
    r'[ \t*_`".。]*+(?:\n|$|[A-Z]|(?:is|provide[sd]) (?:a |the )?better|for a tie'
    r"|です(?!が)|と(?:し|なり|評価し|判断し)ます|が優れてい(?:ます(?!が)|ると))"
)
_LINE = 200  # characters looked at on either side of a mark
_FINAL = re.compile(r"(?:(?:final|overall|total)[ _]|最終|総合)$", re.I)
_FIRST_THOUGHT_BEFORE = re.compile(
    r"(?:initial|draft|tentative|provisional|at first(?: sight| glance)?,?|一見|当初の?|暫定|仮の)[ *_]*+$",
    re.I,
)
_FIRST_THOUGHT_AFTER = re.compile(r"(?:/[0-9]++)?[ *_(]*+(?:at first|initially|点?\(?(?:暫定|仮))", re.I)
# The tag is the subject of a sentence that goes on to turn it down: "[[A]] is fair, but ...".
_TURNED_DOWN = re.compile(
    r"[*_]*+(?:(?: (?:is|was|has|seem(?:s|ed)|look(?:s|ed)|would|might)|'s) [^.\n]*?"
    r"\b(?:but|however|though|wrong|too \w+)\b| ?(?:も|は|では)[^。\n]*?(?:が、|けれど|ものの))[^.。\n]*+"
)
# The prompt's own list of the tags, repeated by the judge.
_LEGEND = re.compile(r"\[\[A\]\]\W{0,2} if [^\n\[]*+\[\[B\]\]\W{0,2} if [^\n\[]*+(?:\[\[C\]\])?")
_A_SIDE = re.compile(r"(?<![A-Za-z])[AB](?![A-Za-z])|\bother\b|他方|もう一方")
_PART_NAME = re.compile(r"[\s*_#-]*+(?:[0-9]++[.)][\s*_]*+)?(\w[^.。,、!?]{0,29})")
_NO_PART = re.compile(
    r"\b(?:i|my|the|so|thus|hence|therefore|final|overall|total)\b|私|最終|総合|よって|したがって", re.I
)
_LEADS_ON = re.compile(
    r"(?:[:=→]|\b(?:is|are|was|be|been|equals)|[はが]|(?:次|以下)(?:の?(?:とおり|通り|よう)|です|は)[^。]*+。?|\b(?:follows|below)\.?)$",
    re.I,
)
_ASKS_FOR_A_VERDICT = re.compile(
    rf"(?:\b(?:my|final|overall) (?:{LABEL}|evaluation|assessment)(?: is)?|{LABEL} ?(?:is|は)|^{LABEL}"
    r"|\bI (?:would )?(?:give|rate|choose)\b[^.]*?):?$",
    re.I,
)
_RANKING = re.compile(
    r"(?i:ranking|順位|ランキング)[ *_'\"]{0,9}:[\s*_\['\"]{0,9}((?:[A-Z](?![A-Za-z])[ >,、→'\"]{0,9}){2,26})"
)


def refuse_rivals(
    text: str, marks: Sequence[VerdictMark], answer: JsonNode, value: str, case: CaseTexts, top: int | None
) -> None:
    """`value` is the answer's verdict, and `marks` are those of the `plain` reply outside the answer."""
    alike = [mark for mark in marks if is_number(mark.value) == (top is not None)]
    parts = {mark: name for mark in alike if (name := _part_name(text, mark))}
    own = next((mark for mark in marks if mark.value_start == answer.start), None)
    itemised = len(set(parts.values())) > 1 or bool(own and _FINAL.search(_line_before(text, own.start)))
    bare = own is not None and own.form == "bare"
    listed = _headings(text, alike) | _legend(text, alike)
    for mark in alike:
        if mark.value == value or _is_a_figure(mark, top):
            continue
        set_aside = mark in listed or (itemised and mark in parts) or _is_no_verdict(text, mark, case, bare)
        if mark.start > answer.start or not set_aside:
            raise Unreadable(MORE_THAN_ONE)


def refuse_other_ranking(reply: str, answer: JsonNode, judged: Sequence[str]) -> None:
    """A ranking in prose, such as `Ranking: B > A`, must be that of the JSON."""
    start = thinking_in(reply[: answer.start], CaseTexts(judged)).surely_until
    ranking = [label.strip().upper() for label in texts_at(answer, "ranking")]
    for prose in (reply[start : answer.start], reply[answer.end :]):
        if any(re.findall("[A-Z]", found) != ranking for found in _RANKING.findall(plain(prose))):
            raise Unreadable(MORE_THAN_ONE)


def is_led_into(text: str, mark: VerdictMark) -> bool:
    """Whether a bare line finishes a sentence, as after "The correct answer is:"."""
    return bool(_LEADS_ON.search(line_above(text, mark))) and not is_asked_for(text, mark)


def is_asked_for(text: str, mark: VerdictMark) -> bool:
    """Whether a bare line follows words such as "My rating is:"."""
    return _ASKS_FOR_A_VERDICT.search(line_above(text, mark)) is not None


def line_above(text: str, mark: VerdictMark) -> str:
    lines = text[max(0, mark.start - _LINE) : mark.start].split("\n")[:-1]
    written = [line.strip(" \t*_") for line in lines if line.strip() and not line.lstrip().startswith("```")]
    return written[-1] if written else ""


def is_in_the_case(text: str, mark: VerdictMark, case: CaseTexts) -> bool:
    if mark.form == "label":  # a quotation that is cut short may end within the number
        return case.hold(mark.label, text[mark.value_start : mark.end], whole=False)
    if mark.form == "tag":
        return case.hold_tag(text[mark.value_start : mark.end - 2])
    return case.hold_in_any_form(mark.value)


def _is_no_verdict(text: str, mark: VerdictMark, case: CaseTexts, answer_is_bare: bool) -> bool:
    """Whether a mark before the answer is shown to be a first thought, a quotation or part of a sentence."""
    if mark.form == "bare":
        return is_led_into(text, mark) and not answer_is_bare
    after = text[mark.end : mark.end + _LINE]
    if _FIRST_THOUGHT_BEFORE.search(sentence_before(text, mark.start)) or _FIRST_THOUGHT_AFTER.match(after):
        return True
    sentence = _TURNED_DOWN.match(after) if mark.form == "tag" else None
    if sentence and not _A_SIDE.search(sentence[0]) and not AFTER_A_VERDICT.match(after):
        return True
    if text.endswith("`", 0, mark.start) and " = " in text[mark.start : mark.end]:  # an assignment in code
        return True
    return is_cited(text, mark.start, mark.end) and is_in_the_case(text, mark, case)


def _headings(text: str, marks: Sequence[VerdictMark]) -> set[VerdictMark]:
    """Bare lines that head the parts of an explanation: `### A` and `### B`, or `1.`, `2.` and so on."""
    styled = [
        mark
        for mark in marks
        if mark.form == "bare"
        and (_line_before(text, mark.start).strip() or text.startswith(".", mark.end))
        and not is_led_into(text, mark)
    ]
    values = [mark.value for mark in styled]
    counted = len(values) > 1 and values in (["a", "b"], [str(n) for n in range(1, len(values) + 1)])
    return set(styled) if counted else set()


def _legend(text: str, marks: Sequence[VerdictMark]) -> set[VerdictMark]:
    legend = _LEGEND.search(text)
    return {mark for mark in marks if legend and legend.start() <= mark.start < legend.end()}


def _is_a_figure(mark: VerdictMark, top: int | None) -> bool:
    """A number on a line of its own that is no score, such as the result of a sum."""
    return mark.form == "bare" and top is not None and (float(mark.value) > top or "." in mark.value)


def _part_name(text: str, mark: VerdictMark) -> str | None:
    """The name before a label, in a breakdown such as "- Clarity score: 3"."""
    name = _PART_NAME.fullmatch(_line_before(text, mark.start)) if mark.form == "label" else None
    return name[1] if name and not _NO_PART.search(name[1]) else None


def _line_before(text: str, place: int) -> str:
    return text[max(0, place - _LINE) : place].rpartition("\n")[2]
