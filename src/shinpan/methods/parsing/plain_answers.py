"""Answers outside JSON: a last line such as `Score: 4`, or a tag such as `[[A]]` or `<score>4</score>`."""

import re
from collections.abc import Collection, Sequence

from shinpan.methods.parsing.json_answers import MORE_THAN_ONE, json_answer, members
from shinpan.methods.parsing.loose_json import JsonNode
from shinpan.methods.parsing.quoted_verdicts import CaseTexts
from shinpan.methods.parsing.rival_verdicts import (
    AFTER_A_VERDICT,
    is_asked_for,
    is_in_the_case,
    is_led_into,
    line_above,
    refuse_rivals,
)
from shinpan.methods.parsing.thinking import thinking_in
from shinpan.methods.parsing.verdict_marks import (
    LABEL,
    NUMBER,
    TAG,
    VerdictMark,
    is_number,
    marks_in,
    plain,
    spelled,
    values_in_words,
)
from shinpan.methods.spec import Unreadable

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
