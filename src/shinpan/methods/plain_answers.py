"""Answers outside JSON, such as a last line `Score: 4`, and replies that hold two verdicts."""

import re
from collections.abc import Collection, Sequence

from shinpan.methods.json_answers import (
    LABEL,
    MORE_THAN_ONE,
    NUMBER,
    TAG,
    CaseTexts,
    JsonNode,
    VerdictMark,
    is_cited,
    is_number,
    json_answer,
    marks_in,
    members,
    plain,
    sentence_before,
    spelled,
    texts_at,
    thinking_in,
    values_in_words,
)
from shinpan.methods.spec import Unreadable

# Two verdicts that differ leave a reply without an answer.
#
# Whatever is shaped like a verdict counts, unless the reply shows that it is something else. Wording that
# these patterns do not know therefore costs a judgment, and never changes one.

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


# Answers outside JSON: a last line such as `Score: 4`, or a tag such as `[[A]]` or `<score>4</score>`.

_TRIM = r"[\s*_#`]*+"
_LABEL = rf"(?:my |the )?(?:final |overall |total |最終|総合)?({LABEL})(?:結果)?"
_LABELLED = re.compile(rf"{_TRIM}{_LABEL}{_TRIM}[:=]{_TRIM}", re.I)
_VALUE = re.compile(rf"{_TRIM}({NUMBER}|[abc]|tie)(?:\s*+/\s*+([0-9]++))?\s*+点?{_TRIM}[.。]?{_TRIM}", re.I)
_ELEMENT = re.compile(rf"<({LABEL})>\s*+({NUMBER}|[abc]|tie)\s*+</\1>(?>(?:\s*+</\w++>)*)[\s`]*+\Z", re.I)
_BEFORE_A_TAG = re.compile(rf"({LABEL})(?:結果)?[\s*_]*+:[\s*_]*+\[\[ *+$", re.I)
_UNREAD_VERDICT = re.compile(rf"^[ *_#]*+{_LABEL}[ *_]*+:[ *_]*+[^\s.。][^\n.。]{{0,11}}$", re.I | re.M)
_NUMBER = re.compile(NUMBER)
_DECORATION = " \t*_#`"
_SENTENCE_ENDS = ("\n", ".", "。", ":", "!")


def answer_in(
    reply: str, key: str, other_keys: Collection[str], judged: Sequence[str], top: int | None = None
) -> JsonNode:
    """The reply's JSON answer, or its plain one as if it were `{key: value}`.

    `other_keys` are the criteria's names, and `top` is the highest score, or none for a choice of outputs.
    """
    case = CaseTexts(judged)
    answer = json_answer(reply, {key, *other_keys}, case)
    if answer is None:
        value = _plain_answer(reply, next(iter(other_keys), ""), case, top)
        return JsonNode({key: value}, value.start, value.end)
    amid_prose = answer.end - answer.start < len(reply.strip())
    if amid_prose or (other_keys and key in members(answer)):
        _refuse_rivals_of_json(reply, answer, key, other_keys, case, top)
    return answer


def _refuse_rivals_of_json(
    reply: str, answer: JsonNode, key: str, names: Collection[str], case: CaseTexts, top: int | None
) -> None:
    # Blanked, since the answer's own strings may hold anything.
    outside = reply[: answer.start] + "~" * (answer.end - answer.start) + reply[answer.end :]
    text, start, alone = plain(outside), thinking_in(outside, case).surely_until, len(names) <= 1
    if alone:
        _last_line(text, answer.end, top)  # one that cannot be read may be a correction
    for name in names or [""]:
        values = _values_given(answer, key, name, alone)
        if len(values) > 1:
            raise Unreadable(MORE_THAN_ONE)
        for value in values:
            marks = [
                mark for mark in marks_in(text, start, name) if alone or mark.label.casefold() == plain(name)
            ]
            refuse_rivals(text, marks, answer, value, case, top)


def _values_given(answer: JsonNode, key: str, name: str, alone: bool) -> set[str]:
    """What the object gives for a criterion: under its name, and under `key` if it is the only one."""
    given = [members(answer).get(name), members(answer).get(key) if alone else None]
    given += [members(part).get(key) for part in given]
    values = {spelled(part.value) for part in given if part and isinstance(part.value, str | float)}
    return set(filter(_NUMBER.fullmatch, values)) if name else values


def _plain_answer(reply: str, name: str, case: CaseTexts, top: int | None) -> JsonNode:
    text = plain(reply)
    start, answer_start = thinking_in(reply, case)
    answer = _last_line(text, answer_start, top) or _last_element(text, answer_start)
    answer = answer or _last_tag(text, answer_start)
    if answer is None:
        raise Unreadable("the reply has no JSON answer, no answer on its last line and no [[tag]]")
    marks = marks_in(text, start, name)
    own = next((mark for mark in marks if mark.value_start == answer.start), None)
    if own is None:
        raise Unreadable(f"{answer.value!r:.40} is not a verdict")
    refuse_rivals(text, marks, answer, own.value, case, top)
    if own.form == "bare":
        _refuse_doubtful_bare_line(text, start, own, marks, case)
        if marked := [mark for mark in marks if mark.form != "bare" and mark.value == own.value]:
            # The line only repeats a marked verdict, whose token is the one that the judge weighed.
            own = marked[-1]
            answer = JsonNode(answer.value, own.value_start, own.end)
    if _is_quoted(text, start, own, case):
        raise Unreadable("the reply's answer may be quoted from the case")
    return answer


def _is_quoted(text: str, start: int, own: VerdictMark, case: CaseTexts) -> bool:
    """A reply with nothing in it but its verdict quotes nothing."""
    before, after = text[start : own.value_start], text[own.end :]
    opening = before.strip().removesuffix("[[").removesuffix(f"<{own.label}>")
    if (not opening.strip("*_ ") or _LABELLED.fullmatch(opening)) and "`" not in before:
        rest = after.strip().removesuffix(f"</{own.label}>")
        if not rest.strip("*_.。点/0123456789 "):
            return False
    label = _BEFORE_A_TAG.search(before[-50:])
    return is_in_the_case(text, own, case) or bool(
        label and case.hold(label[1], text[own.value_start : own.end - 2])
    )


def _refuse_doubtful_bare_line(
    text: str, start: int, own: VerdictMark, marks: Sequence[VerdictMark], case: CaseTexts
) -> None:
    """A value with no label is the verdict only if nothing else could be, and no sentence leads into it."""
    if not text[start : own.start].strip(_DECORATION + "\n"):
        return
    before = text[start : own.start]
    marked = {mark.value for mark in marks if mark.form != "bare"}
    marked, in_words = (
        {value for value in values if is_number(value) == is_number(own.value)}
        for values in (marked, values_in_words(before))
    )
    agreed = marked == {own.value} if marked else own.value in in_words
    if not agreed and (marked or in_words or _UNREAD_VERDICT.search(before)):
        raise Unreadable(MORE_THAN_ONE)
    if is_asked_for(text, own):
        return
    above = line_above(text, own)
    unfinished = not above.endswith((".", "。", "!", ">")) or text[own.end :].rstrip().endswith("`")
    named = re.search(rf"(?<![0-9A-Za-z]){re.escape(text[own.start : own.end])}(?![0-9A-Za-z])", case.text)
    if is_led_into(text, own) or (unfinished and named):
        raise Unreadable("the reply's last line may be part of its explanation")


def _last_line(text: str, start: int, top: int | None) -> JsonNode | None:
    """A last line that is an answer and nothing else."""
    end = len(text.rstrip().rstrip("`").rstrip())
    line_start = max(start, text.rfind("\n", 0, end) + 1)
    label = _LABELLED.match(text, line_start, end)
    value = _VALUE.fullmatch(text, label.end() if label else line_start, end)
    if value is None:
        if label and not TAG.search(text, line_start):
            raise Unreadable("the reply's last line holds no single answer")
        return None
    if value[2] and value[2] != str(top):
        raise Unreadable(f"the score is out of {value[2][:9]}, which is not the scale", "out_of_range")
    return JsonNode(value[1], *value.span(1))


def _last_element(text: str, start: int) -> JsonNode | None:
    element = _ELEMENT.search(text, start)
    return element and JsonNode(element[2], *element.span(2))


def _last_tag(text: str, start: int) -> JsonNode | None:
    """A tag that closes the reply as a sentence of its own, or a verdict that no other tag contradicts."""
    tags = list(TAG.finditer(text, start))
    if not tags:
        return None
    last = tags[-1]
    before, after = text[start : last.start()].rstrip(_DECORATION), text[last.end() :]
    own_sentence = not before or before.endswith(_SENTENCE_ENDS)
    closes = own_sentence and not after.strip(_DECORATION + ".。\n")
    if not closes and len({tag[1].casefold() for tag in tags}) > 1:
        raise Unreadable("the reply's tags contradict each other")
    placed = own_sentence or "\n" not in after.strip()
    if not placed or before.endswith("than") or not AFTER_A_VERDICT.match(after):
        raise Unreadable("the reply mentions a tag, but does not give it as the answer")
    return JsonNode(last[1], *last.span(1))
