"""Verdicts outside JSON, such as a last line `Score: 4` or a tag `[[A]]`, and replies that hold two.

Two verdicts that differ leave a reply without an answer. Whatever is shaped like a verdict counts, unless the
reply shows that it is something else. So wording that these patterns do not know costs a judgment, and never
changes one.
"""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from typing import Literal, NamedTuple

from shinpan.methods.spec import Unreadable

MORE_THAN_ONE = "the reply holds more than one answer"

_INVISIBLE = (0xAD, 0xFEFF, *range(0x200B, 0x2010), *range(0x202A, 0x202F), *range(0x2060, 0x206A))
_HALF_WIDTH = (
    {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
    | dict.fromkeys([0xA0, 0x3000, *_INVISIBLE], " ")
    | dict.fromkeys([0x0D, 0x85, 0x2028, 0x2029], "\n")
)

_LABEL = r"(?:score|rating|grade|winner|verdict|choice|評価|評点|点数|得点|採点|スコア|判定|勝者)"
NUMBER = r"-?[0-9]++(?:\.[0-9]++)?"
_TAG = re.compile(r"\[\[ *+([^\[\]\n]{1,20}?) *+\]\]")

_WRAPPING = r"""[ \t*_`"'“”‘’「」\\]{0,9}+"""
_SIDE = r"(?:(?:assistant|output|response|answer|model|アシスタント|出力|回答) ?)?"
# A small "a" before a word is the article.
_CHOICE = r"(?:(?-i:[ABC])|[bc]|a(?! ++\w)|tie)(?![a-z0-9])|引き分け|同程度"
_ALONE = rf"(?:[ ]*+/[ ]*+[0-9]++)?[ ]*+点?{_WRAPPING}[.。]?{_WRAPPING}$"
_AFTER_A_LABEL = (
    rf"(?:>\s*+|{_WRAPPING}(?:\([^()\n]{{1,20}}\){_WRAPPING})?(?:[:=\]】→|]|[-–—] |(?=\n))"
    # On a later line, the value must stand apart to belong to the label: "1. ..." starts a list.
    rf"{_WRAPPING}(?:\n\s*+(?={_WRAPPING}(?:{NUMBER}|{_CHOICE})(?:{_ALONE}| [-(])))?)"
    rf"{_WRAPPING}(?:\[(?!\[)|\()?{_SIDE}(?P<value>{NUMBER}|{_CHOICE})"
)
_DECLARED = re.compile(
    rf"(?:\b(?:I (?:give|rate) (?:it|this(?: \w++)?)|my (?:final )?{_LABEL} is) (?:an? )?(?:{_LABEL} of )?"
    rf"|{_LABEL}は(?= ?{NUMBER} ?点?(?:です(?!が)|とします))){_WRAPPING}(?P<value>{NUMBER})",
    re.I,
)
_BARE_MARK = re.compile(rf"^[ \t*_#`]*+(?P<value>{NUMBER}|{_CHOICE}){_ALONE}", re.I | re.M)
_IN_A_TAG = re.compile(rf"{_SIDE}({NUMBER}|{_CHOICE})[^,]*+", re.I)
_REST_OF_A_WORD = re.compile(r"\*{0,2}[a-z]{3}")  # as in "[[C]]orrect"
_IN_WORDS = re.compile(
    rf"(?:{_LABEL} ?(?:is|of|は|を)|\b(?:give|rate|score)s? (?:it|this)"
    r"|(?:better|best) \w++ is|prefer|\[result\]) ?(?:an? (?=[0-9]))?"
    rf"{_WRAPPING}{_SIDE}({NUMBER}|{_CHOICE})"
    rf"|(?<![0-9.])({NUMBER}) ?(?:点|/ ?[0-9]|out of|stars?\b)"
    rf"|(?<![a-z])((?-i:[AB]))(?: is (?:the )?(?:better|winner)| wins|の(?:方|ほう|勝)|が(?:優|良))"
    rf"|:{_WRAPPING}({NUMBER}|{_CHOICE}){_ALONE}"
    rf"|^{_WRAPPING}({NUMBER}|(?-i:[ABC])){_WRAPPING}(?:[-–—(,、]|because|です)",
    re.I | re.M,
)
_TIES = ("c", "引き分け", "同程度")


_TRIM = r"[\s*_#`]*+"
_FULL_LABEL = rf"(?:my |the )?(?:final |overall |total |最終|総合)?({_LABEL})(?:結果)?"
_LABELLED = re.compile(rf"{_TRIM}{_FULL_LABEL}{_TRIM}[:=]{_TRIM}", re.I)
_VALUE = re.compile(rf"{_TRIM}({NUMBER}|[abc]|tie)(?:\s*+/\s*+([0-9]++))?\s*+点?{_TRIM}[.。]?{_TRIM}", re.I)
_ELEMENT = re.compile(rf"<({_LABEL})>\s*+({NUMBER}|[abc]|tie)\s*+</\1>(?>(?:\s*+</\w++>)*)[\s`]*+\Z", re.I)
_BEFORE_A_TAG = re.compile(rf"({_LABEL})(?:結果)?[\s*_]*+:[\s*_]*+\[\[ *+$", re.I)
_UNREAD_VERDICT = re.compile(rf"^[ *_#]*+{_FULL_LABEL}[ *_]*+:[ *_]*+[^\s.。][^\n.。]{{0,11}}$", re.I | re.M)
_DECORATION = " \t*_#`"
_SENTENCE_ENDS = ("\n", ".", "。", ":", "!")


class VerdictMark(NamedTuple):
    """A place in a text that is shaped like a verdict, whether or not it turns out to be the judge's."""

    form: Literal["label", "tag", "bare"]  # `Score: 4` or `<score>4</score>`; `[[4]]`; a line with only `4`
    value: str  # as `canonical` gives it
    start: int
    end: int
    value_start: int
    label: str = ""


class ProseAnswer(NamedTuple):
    value: str
    start: int
    end: int


def half_width(text: str) -> str:
    """Narrow the text, and make invisible characters spaces. Every character keeps its place."""
    return text.translate(_HALF_WIDTH)


def canonical(value: object) -> str:
    """Return the one spelling of a verdict, so that `4.0` is `4` and `C` is `tie`."""
    text = half_width(str(value)).strip().casefold()
    return "tie" if text in _TIES else f"{float(text):g}" if re.fullmatch(NUMBER, text) else text


def _is_number(value: str) -> bool:
    return value[-1:].isdigit()


def marks_in(text: str, start: int = 0, name: str = "") -> list[VerdictMark]:
    """Return the marks of a `half_width` text, in order. A criterion's `name` is a label too."""
    labelled = [
        VerdictMark("label", canonical(found["value"]), *found.span(), found.start("value"), found["label"])
        for found in _labelled(name).finditer(text, start)
    ]
    labelled += [
        VerdictMark("label", canonical(found["value"]), *found.span(), found.start("value"), "score")
        for found in _DECLARED.finditer(text, start)
    ]
    taken = {mark.value_start for mark in labelled}
    bare = [mark for mark in _bare_lines(text, start) if mark.value_start not in taken]
    return sorted([*labelled, *_tags(text, start), *bare], key=lambda mark: mark.start)


def _values_in_words(text: str) -> set[str]:
    """Return the verdicts that sentences give, such as "I rate it 2". They are too loose to be answers."""
    return {canonical(found[found.lastindex or 0]) for found in _IN_WORDS.finditer(text)}


@lru_cache
def _labelled(name: str) -> re.Pattern[str]:
    label = f"{_LABEL}|{re.escape(half_width(name))}" if name else _LABEL
    return re.compile(rf"(?<![a-z])(?<!</)(?P<label>{label})(?:結果)?{_AFTER_A_LABEL}", re.I | re.M)


def _tags(text: str, start: int) -> Iterator[VerdictMark]:
    for tag in _TAG.finditer(text, start):
        value = _IN_A_TAG.fullmatch(tag[1])
        if value and not _REST_OF_A_WORD.match(text, tag.end()):
            yield VerdictMark("tag", canonical(value[1]), *tag.span(), tag.start(1))


def _bare_lines(text: str, start: int) -> Iterator[VerdictMark]:
    for line in _BARE_MARK.finditer(text[start:]):  # a slice, since a line may start right after the thinking
        opening, end = line.span("value")
        yield VerdictMark("bare", canonical(line["value"]), start + opening, start + end, start + opening)


_NEARBY = 200  # characters looked at around a verdict, which keeps reading linear
_DROPPED = dict.fromkeys(_INVISIBLE)
_SENTENCE_END = re.compile(r"[.!?](?=\s)|。|(?<![:\s])[ \t]*+\n")
_OPENING_FENCE = re.compile(r"```\w*+\s*+$")
# These words must lead right up to the verdict. Further back, they may cite something else.
_CITES = re.compile(
    r"(?:\b(?:says?|said|writes?|wrote|contains?|includes?|claims?|quotes?|ends? (?:in|with))"
    r"(?: [a-z]++){0,3}|(?:出力|回答|入力|本文)(?:に|の中|の末尾|の最後)[には]{0,2})[\s:：、,*]*+\Z"
    r"|(?:^ *+>[^\n]*+|[\"“「『`])\Z",
    re.I | re.M,
)
_CITED = re.compile(r"[」』\"”` ]*+(?:と書|とあ|という|と記)")


class CaseTexts:
    """The texts that the judge was shown. A verdict is in them whatever its spaces, width and quote marks."""

    def __init__(self, texts: Sequence[str]) -> None:
        self.texts = texts

    @cached_property
    def text(self) -> str:
        # The separator is a word, so that no verdict is put together from the ends of two texts.
        return _normalised("\nand\n".join(self.texts)).replace("\\n", "\n")

    def hold(self, label: str, *values: str, whole: bool = True) -> bool:
        """Say whether the label is there with these values. Unless `whole`, a longer number counts too."""
        given = r"[\W_]*+".join(_respaced(value.removesuffix(".0")) for value in values)
        given = rf"[\W_]*+{given}" + ("(?![0-9])" if whole else "") if values else r"\s*+\["
        return self._has(rf"{_respaced(label)}(?:結果)?(?>(?:[^\w:=>]|_)*)[:=>]{given}") or (
            len(values) == 1 and (label.casefold(), canonical(values[0])) in self._marks
        )

    def hold_tag(self, value: str) -> bool:
        return self._has(rf"\[[\s\\]{{0,9}}+\[\s*+{_respaced(value)}[\s\\]*+(?:\]|$)")

    def hold_in_any_form(self, value: str) -> bool:
        return any(held == value for _, held in self._marks)

    def hold_text(self, text: str) -> bool:
        return _letters(_normalised(text)) in _letters(self.text)

    @cached_property
    def _marks(self) -> set[tuple[str, str]]:
        return {(mark.label.casefold(), mark.value) for mark in marks_in(half_width(self.text))}

    def _has(self, pattern: str) -> bool:
        return re.search(pattern, self.text, re.I | re.M) is not None


def is_cited(reply: str, start: int, end: int) -> bool:
    """Say whether the reply presents this span as someone else's words."""
    return bool(_CITES.search(_sentence_before(reply, start)) or _CITED.match(reply, end, end + _NEARBY))


def _sentence_before(reply: str, place: int) -> str:
    """Return the sentence up to `place`. After a colon, it runs on over lines and into a code fence."""
    before = _OPENING_FENCE.sub("", reply[max(0, place - _NEARBY) : place])
    return _SENTENCE_END.split(before)[-1]


def _normalised(text: str) -> str:
    return unicodedata.normalize("NFKC", text).translate(_DROPPED)


def _respaced(word: str) -> str:
    return r"\s*+".join(map(re.escape, "".join(_normalised(word[:_NEARBY]).split())))


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, text)).casefold()


_START = re.compile(r"<think(?:ing)?>")
_END = re.compile(r"</think(?:ing)?>")
_LEADING_BLOCKS = re.compile(r"(?>(?:\s*+<think(?:ing)?>.*?</think(?:ing)?>)+)", re.S)
_TALKED_ABOUT = re.compile(r"""[`"'”」.,。、)]| ++[a-z]| *+(?:タグ|[がはをのと])""")
_IN_A_SENTENCE = re.compile(r"""(?:[\w:] |[`"'“「：にの])\Z""")


class Thinking(NamedTuple):
    surely_until: int  # a verdict after this may be the judge's last word, so it counts against another
    at_most_until: int  # the answer comes after this


def thinking_in(text: str, case: CaseTexts) -> Thinking:
    """Find where the judge's thinking ends. Drafts in it are never the answer.

    Some servers send only the closing tag. But a reply may also quote such a tag, or talk about one.
    """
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


# What may follow a tag that is a verdict. Anything else, such as "[[A]] is wrong", only mentions it.
_AFTER_A_VERDICT = re.compile(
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
    rf"(?:\b(?:my|final|overall) (?:{_LABEL}|evaluation|assessment)(?: is)?|{_LABEL} ?(?:is|は)|^{_LABEL}"
    r"|\bI (?:would )?(?:give|rate|choose)\b[^.]*?):?$",
    re.I,
)


def prose_answer(reply: str, name: str, case: CaseTexts, top: int | None) -> ProseAnswer:
    """Return the one answer of a reply that has no JSON, or raise Unreadable."""
    text = half_width(reply)
    start, answer_start = thinking_in(reply, case)
    answer = last_line_answer(text, answer_start, top) or _last_element(text, answer_start)
    answer = answer or _last_tag(text, answer_start)
    if answer is None:
        raise Unreadable("the reply has no JSON answer, no answer on its last line and no [[tag]]")
    marks = marks_in(text, start, name)
    own = next((mark for mark in marks if mark.value_start == answer.start), None)
    if own is None:
        raise Unreadable(f"{answer.value!r:.40} is not a verdict")
    refuse_rivals(text, marks, answer.start, own.value, case, top)
    if own.form == "bare":
        _refuse_doubtful_bare_line(text, start, own, marks, case)
        if marked := [mark for mark in marks if mark.form != "bare" and mark.value == own.value]:
            # The line only repeats a marked verdict, whose token is the one that the judge weighed.
            own = marked[-1]
            answer = ProseAnswer(answer.value, own.value_start, own.end)
    if _is_quoted(text, start, own, case):
        raise Unreadable("the reply's answer may be quoted from the case")
    return answer


def _is_quoted(text: str, start: int, own: VerdictMark, case: CaseTexts) -> bool:
    """Say whether the answer may be copied from the case. A reply that is only a verdict quotes nothing."""
    before, after = text[start : own.value_start], text[own.end :]
    opening = before.strip().removesuffix("[[").removesuffix(f"<{own.label}>")
    if (not opening.strip("*_ ") or _LABELLED.fullmatch(opening)) and "`" not in before:
        rest = after.strip().removesuffix(f"</{own.label}>")
        if not rest.strip("*_.。点/0123456789 "):
            return False
    label = _BEFORE_A_TAG.search(before[-50:])
    return _is_in_the_case(text, own, case) or bool(
        label and case.hold(label[1], text[own.value_start : own.end - 2])
    )


def _refuse_doubtful_bare_line(
    text: str, start: int, own: VerdictMark, marks: Sequence[VerdictMark], case: CaseTexts
) -> None:
    """Refuse a value with no label, unless nothing else could be the verdict and no sentence leads to it."""
    if not text[start : own.start].strip(_DECORATION + "\n"):
        return
    before = text[start : own.start]
    marked = {mark.value for mark in marks if mark.form != "bare"}
    marked, in_words = (
        {value for value in values if _is_number(value) == _is_number(own.value)}
        for values in (marked, _values_in_words(before))
    )
    agreed = marked == {own.value} if marked else own.value in in_words
    if not agreed and (marked or in_words or _UNREAD_VERDICT.search(before)):
        raise Unreadable(MORE_THAN_ONE)
    if _is_asked_for(text, own):
        return
    above = _line_above(text, own)
    unfinished = not above.endswith((".", "。", "!", ">")) or text[own.end :].rstrip().endswith("`")
    named = re.search(rf"(?<![0-9A-Za-z]){re.escape(text[own.start : own.end])}(?![0-9A-Za-z])", case.text)
    if _is_led_into(text, own) or (unfinished and named):
        raise Unreadable("the reply's last line may be part of its explanation")


def last_line_answer(text: str, start: int, top: int | None) -> ProseAnswer | None:
    """Return a last line that is an answer and nothing else."""
    end = len(text.rstrip().rstrip("`").rstrip())
    line_start = max(start, text.rfind("\n", 0, end) + 1)
    label = _LABELLED.match(text, line_start, end)
    value = _VALUE.fullmatch(text, label.end() if label else line_start, end)
    if value is None:
        if label and not _TAG.search(text, line_start):
            raise Unreadable("the reply's last line holds no single answer")
        return None
    if value[2] and value[2] != str(top):
        raise Unreadable(f"the score is out of {value[2][:9]}, which is not the scale", "out_of_range")
    return ProseAnswer(value[1], *value.span(1))


def _last_element(text: str, start: int) -> ProseAnswer | None:
    element = _ELEMENT.search(text, start)
    return element and ProseAnswer(element[2], *element.span(2))


def _last_tag(text: str, start: int) -> ProseAnswer | None:
    """Return a tag that closes the reply as a sentence of its own, or one that no other tag contradicts."""
    tags = list(_TAG.finditer(text, start))
    if not tags:
        return None
    last = tags[-1]
    before, after = text[start : last.start()].rstrip(_DECORATION), text[last.end() :]
    own_sentence = not before or before.endswith(_SENTENCE_ENDS)
    closes = own_sentence and not after.strip(_DECORATION + ".。\n")
    if not closes and len({tag[1].casefold() for tag in tags}) > 1:
        raise Unreadable("the reply's tags contradict each other")
    placed = own_sentence or "\n" not in after.strip()
    if not placed or before.endswith("than") or not _AFTER_A_VERDICT.match(after):
        raise Unreadable("the reply mentions a tag, but does not give it as the answer")
    return ProseAnswer(last[1], *last.span(1))


def refuse_rivals(
    text: str, marks: Sequence[VerdictMark], answer_start: int, value: str, case: CaseTexts, top: int | None
) -> None:
    """Refuse a reply in which one of the `marks` gives another verdict than `value`, the answer's."""
    alike = [mark for mark in marks if _is_number(mark.value) == (top is not None)]
    parts = {mark: name for mark in alike if (name := _part_name(text, mark))}
    own = next((mark for mark in marks if mark.value_start == answer_start), None)
    itemised = len(set(parts.values())) > 1 or bool(own and _FINAL.search(_line_before(text, own.start)))
    bare = own is not None and own.form == "bare"
    listed = _headings(text, alike) | _legend(text, alike)
    for mark in alike:
        if mark.value == value or _is_a_figure(mark, top):
            continue
        set_aside = mark in listed or (itemised and mark in parts) or _is_no_verdict(text, mark, case, bare)
        if mark.start > answer_start or not set_aside:
            raise Unreadable(MORE_THAN_ONE)


def _is_led_into(text: str, mark: VerdictMark) -> bool:
    """Say whether a bare line finishes a sentence, as after "The correct answer is:"."""
    return bool(_LEADS_ON.search(_line_above(text, mark))) and not _is_asked_for(text, mark)


def _is_asked_for(text: str, mark: VerdictMark) -> bool:
    """Say whether a bare line follows words such as "My rating is:"."""
    return _ASKS_FOR_A_VERDICT.search(_line_above(text, mark)) is not None


def _line_above(text: str, mark: VerdictMark) -> str:
    lines = text[max(0, mark.start - _LINE) : mark.start].split("\n")[:-1]
    written = [line.strip(" \t*_") for line in lines if line.strip() and not line.lstrip().startswith("```")]
    return written[-1] if written else ""


def _is_in_the_case(text: str, mark: VerdictMark, case: CaseTexts) -> bool:
    if mark.form == "label":  # a quotation that is cut short may end within the number
        return case.hold(mark.label, text[mark.value_start : mark.end], whole=False)
    if mark.form == "tag":
        return case.hold_tag(text[mark.value_start : mark.end - 2])
    return case.hold_in_any_form(mark.value)


def _is_no_verdict(text: str, mark: VerdictMark, case: CaseTexts, answer_is_bare: bool) -> bool:
    """Say whether a mark before the answer is a first thought, a quotation or part of a sentence."""
    if mark.form == "bare":
        return _is_led_into(text, mark) and not answer_is_bare
    after = text[mark.end : mark.end + _LINE]
    if _FIRST_THOUGHT_BEFORE.search(_sentence_before(text, mark.start)) or _FIRST_THOUGHT_AFTER.match(after):
        return True
    sentence = _TURNED_DOWN.match(after) if mark.form == "tag" else None
    if sentence and not _A_SIDE.search(sentence[0]) and not _AFTER_A_VERDICT.match(after):
        return True
    if text.endswith("`", 0, mark.start) and " = " in text[mark.start : mark.end]:  # an assignment in code
        return True
    return is_cited(text, mark.start, mark.end) and _is_in_the_case(text, mark, case)


def _headings(text: str, marks: Sequence[VerdictMark]) -> set[VerdictMark]:
    """Return the bare lines that head parts of an explanation: `### A` and `### B`, or `1.` and `2.`."""
    styled = [
        mark
        for mark in marks
        if mark.form == "bare"
        and (_line_before(text, mark.start).strip() or text.startswith(".", mark.end))
        and not _is_led_into(text, mark)
    ]
    values = [mark.value for mark in styled]
    counted = len(values) > 1 and values in (["a", "b"], [str(n) for n in range(1, len(values) + 1)])
    return set(styled) if counted else set()


def _legend(text: str, marks: Sequence[VerdictMark]) -> set[VerdictMark]:
    legend = _LEGEND.search(text)
    return {mark for mark in marks if legend and legend.start() <= mark.start < legend.end()}


def _is_a_figure(mark: VerdictMark, top: int | None) -> bool:
    """Say whether a number on a line of its own is no score, such as the result of a sum."""
    return mark.form == "bare" and top is not None and (float(mark.value) > top or "." in mark.value)


def _part_name(text: str, mark: VerdictMark) -> str | None:
    """Return the name before a label, in a breakdown such as "- Clarity score: 3"."""
    name = _PART_NAME.fullmatch(_line_before(text, mark.start)) if mark.form == "label" else None
    return name[1] if name and not _NO_PART.search(name[1]) else None


def _line_before(text: str, place: int) -> str:
    return text[max(0, place - _LINE) : place].rpartition("\n")[2]
