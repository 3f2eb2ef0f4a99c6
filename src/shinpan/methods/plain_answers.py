"""Answers outside JSON: a last line such as `Score: 4`, or a tag such as `[[A]]`."""

import re
from collections.abc import Collection, Sequence

from shinpan.methods.answers import after_thinking, json_answer, member, members, squeezed
from shinpan.methods.base import Unreadable
from shinpan.methods.loose_json import Node

# One character for one, so that places in the reply hold. Invisible characters become spaces.
_PLAIN = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)} | dict.fromkeys(
    [0xAD, 0x3000, 0xFEFF, *range(0x200B, 0x2010), *range(0x202A, 0x202F), *range(0x2060, 0x206A)], 0x20
)
_TRIM = r"[\s*_#`]*+"
_LABEL = (
    r"(?:(?:my |the )?(?:final |overall |total )?(?:score|rating|grade|winner|verdict|choice)"
    r"|(?:最終|総合)?(?:評価|評点|点数|得点|採点|スコア|判定|勝者)(?:結果)?)"
)
_LABELLED = re.compile(rf"{_TRIM}{_LABEL}{_TRIM}[:=]{_TRIM}", re.I)
_VALUE = re.compile(
    rf"{_TRIM}(-?[0-9]++(?:\.[0-9]++)?|[abc]|tie)(?:\s*+/\s*+([0-9]++))?\s*+点?{_TRIM}[.。]?{_TRIM}", re.I
)
_TAG = re.compile(r"\[\[ *+([^\[\]\n]{1,20}?) *+\]\]")
# What may follow a tag that is a verdict. Anything else, such as "[[A]] is wrong", only mentions it.
_AFTER_A_VERDICT = re.compile(
    r'[ \t\r*_`".。]*+(?:\n|$|[A-Z]|(?:is|provide[sd]) (?:a |the )?better|for a tie'
    r"|です(?!が)|と(?:し|なり|評価し|判断し)ます|が優れてい(?:ます(?!が)|ると))"
)
_DECORATION = " \t\r*_#`"
_SENTENCE_ENDS = ("\n", ".", "。", ":", "!")


def answer_in(
    text: str, key: str, other_keys: Collection[str], judged: Sequence[str], top: int | None = None
) -> Node:
    """The reply's JSON answer, or its plain one as if it were `{key: value}`. `top` is the highest score."""
    answer = json_answer(text, {key, *other_keys}, judged)
    if answer is None:
        value = _plain_answer(text, judged, top)
        return Node({key: value}, value.start, value.end)
    if key in members(answer) and text[answer.end :].strip("` \n"):
        _refuse_second_answer(text.translate(_PLAIN), answer.end, member(answer, key), top)
    return answer


def _refuse_second_answer(text: str, start: int, first: Node, top: int | None) -> None:
    second = _last_line(text, start, top) or _last_tag(text, start)
    if second and str(second.value).casefold() != str(first.value).casefold().removesuffix(".0"):
        raise Unreadable("the reply holds more than one answer")


def _plain_answer(reply: str, judged: Sequence[str], top: int | None) -> Node:
    text = reply.translate(_PLAIN)
    start = after_thinking(text)
    answer = _last_line(text, start, top) or _last_tag(text, start)
    if answer is None:
        raise Unreadable("the reply has no JSON answer, no answer on its last line and no [[tag]]")
    line = text[max(start, text.rfind("\n", 0, answer.start) + 1) :].partition("\n")[0]
    spelling = squeezed(f"[[{answer.value}]]" if _TAG.search(line) else line)
    # A bare number is in many a text, and a reply with nothing else in it quotes nothing.
    telling = spelling.strip(_DECORATION + ".。") != answer.value and spelling != squeezed(text)
    if telling and spelling in squeezed("".join(judged).translate(_PLAIN)):
        raise Unreadable("the reply's answer may be quoted from the case")
    return answer


def _last_line(text: str, start: int, top: int | None) -> Node | None:
    """A last line that is an answer and nothing else."""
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
    return Node(value[1], *value.span(1))


def _last_tag(text: str, start: int) -> Node | None:
    """A tag that closes the reply as a sentence of its own, or a verdict that no other tag contradicts."""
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
    return Node(last[1], *last.span(1))
