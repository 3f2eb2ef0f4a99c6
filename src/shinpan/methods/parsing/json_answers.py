"""Finding the one answer in a reply. What is ambiguous is unreadable, never guessed."""

import json
import re
from collections.abc import Collection, Iterable, Iterator, Sequence

from shinpan.methods.parsing.loose_json import BrokenJson, JsonNode, parse
from shinpan.methods.parsing.quoted_verdicts import CaseTexts, is_cited
from shinpan.methods.parsing.thinking import thinking_in
from shinpan.methods.spec import Question, Unreadable

MAX_ANSWERS = 20  # a reply with more is not compared with the case, to keep reading linear
MORE_THAN_ONE = "the reply holds more than one answer"

_OBJECT_START = re.compile(r'\{\s*+"')
_ONLY_A_FENCE = re.compile(r"\s*+(?:```+(?:json)?)?\s*+", re.I)
_KEY = re.compile(r'"([^"\n]{1,200})"\s*+:')
_STRICT_QUOTES = json.JSONDecoder(strict=False, parse_int=str)  # raw line breaks pass, bare quotes do not
# The members that decide a judgment, at any depth, and those that only explain it.
_DECIDING = frozenset({"score", "winner", "ranking", "verdict", "issue_type", "severity"})
_EXPLAINING = re.compile(r'"(?:reason|reasoning|justification|explanation)"\s*+:\s*+"[^"]', re.I)


def json_answer(text: str, keys: Collection[str], case: CaseTexts) -> JsonNode | None:
    """The JSON object that answers, known by one of `keys` (case-folded); none if the reply has no such key.

    Amid prose it is the last such object. It may not be quoted from the case, and any other must be the same
    or be cited from the case.
    """
    objects = _objects(text, 0)
    if len(objects) == 1 and _stands_alone(objects[0], text, 0):
        _refuse_copy(objects[0], text, keys, case)
        return objects[0]
    start, answer_start = thinking_in(text, case)
    objects = _objects(text, start) if start else objects
    if any(key.casefold() in keys for gap in _gaps(text, start, objects) for key in _KEY.findall(gap)):
        raise Unreadable("the reply's JSON is broken")
    answers = [node for node in objects if any(key in keys for key in members(node))]
    if not answers:
        return None
    *earlier, answer = answers
    if _stands_alone(answer, text, start):
        _refuse_copy(answer, text, keys, case)
        return answer
    if len(answers) > MAX_ANSWERS or answer.start < answer_start:
        raise Unreadable(MORE_THAN_ONE)
    if any(_in_the_case(answer, keys, case)):
        raise Unreadable("the reply's last answer may be quoted from the case")
    spelling = squeezed(text[answer.start : answer.end])
    for other in earlier:
        cited = is_cited(text, other.start, other.end) and all(_in_the_case(other, keys, case))
        if not cited and squeezed(text[other.start : other.end]) != spelling:
            raise Unreadable(MORE_THAN_ONE)
    return answer


def required_json(text: str, key: str, judged: Sequence[str] = ()) -> JsonNode:
    """The answer of a method that has no plain-text form."""
    answer = json_answer(text, (key,), CaseTexts(judged))
    if answer is None or key not in members(answer):
        raise Unreadable(f"the reply has no JSON with '{key}'")
    return answer


def judged_texts(question: Question) -> list[str]:
    """What a verdict may be quoted from. A marking guide is left out: it names the very scores to give."""
    case = question.case
    passages = (passage for system in question.shown for passage in case.context_of(system))
    return [
        case.input,
        case.reference or "",
        *(case.outputs[system].text for system in question.shown),
        *passages,
    ]


def squeezed(text: str) -> str:
    return "".join(text.split())


def members(node: JsonNode | None) -> dict[str, JsonNode]:
    return node.value if node and isinstance(node.value, dict) else {}


def member(node: JsonNode | None, key: str) -> JsonNode:
    found = members(node).get(key.casefold())
    if found is None:
        raise Unreadable(f"the reply has no '{key}'")
    return found


def items(node: JsonNode, key: str) -> list[JsonNode]:
    found = member(node, key).value
    if not isinstance(found, list):
        raise Unreadable(f"the reply's '{key}' is not a list")
    return found


def text_at(node: JsonNode | None, *keys: str) -> str | None:
    """The first of these members that is text. Reasons are welcome, but a verdict stands without them."""
    found = members(node)
    return next((text for key in keys if key in found and isinstance(text := found[key].value, str)), None)


def texts_at(node: JsonNode | None, key: str) -> list[str]:
    found = members(node).get(key)
    nodes = [] if found is None else found.value if isinstance(found.value, list) else [found]
    return [text for item in nodes if isinstance(text := item.value, str) and text.strip()]


def chosen(node: JsonNode, choices: Iterable[str]) -> str:
    """The choice that a value names. Some providers let the capitals of an enum drift."""
    if isinstance(node.value, str):
        named = node.value.strip().casefold()
        for choice in choices:
            if choice.casefold() == named:
                return choice
    raise Unreadable(f"{shortened(node)} is not one of the choices offered")


def shortened(node: JsonNode) -> str:
    return "a list or an object" if isinstance(node.value, dict | list) else repr(node.value)[:40]


def _refuse_copy(answer: JsonNode, text: str, keys: Collection[str], case: CaseTexts) -> None:
    """An object that is the whole reply is the judge's, even if the case holds the same verdict.

    But the same reason too makes it a copy, and a bare quote mark may have let a quotation out of its string.
    """
    spelling = text[answer.start : answer.end]
    try:
        _STRICT_QUOTES.decode(spelling)
    except ValueError:
        if any(_in_the_case(answer, keys, case)):
            raise Unreadable(
                "the reply's JSON is broken, and its answer may be quoted from the case"
            ) from None
    case_has_json = any("{" in each or "｛" in each for each in case.texts)
    if case_has_json and _EXPLAINING.search(spelling) and case.hold_text(spelling):
        raise Unreadable("the reply is copied from the case")


def _in_the_case(node: JsonNode, keys: Collection[str], case: CaseTexts) -> Iterator[bool]:
    """For each member that decides something, whether the case holds it. A quotation may leave out others."""
    for key, values in dict.fromkeys(_deciding(node, keys)):
        yield any(case.hold(name, *values) for name in (keys if key in keys else [key]))


def _deciding(node: JsonNode, keys: Collection[str]) -> Iterator[tuple[str, tuple[str, ...]]]:
    for key, part in members(node).items():
        parts = part.value if isinstance(part.value, list) else [part]
        if any(isinstance(each.value, dict | list) for each in parts):
            for each in parts:
                yield from _deciding(each, keys)
        elif key in keys or key in _DECIDING:
            yield key, tuple(str(each.value) for each in parts[:MAX_ANSWERS])


def _objects(text: str, at: int) -> list[JsonNode]:
    found = []
    while opening := _OBJECT_START.search(text, at):
        try:
            found.append(parse(text, opening.start()))
            at = found[-1].end
        except BrokenJson as broken:
            at = max(broken.place, opening.end())
    return found


def _stands_alone(node: JsonNode, text: str, start: int) -> bool:
    return bool(_ONLY_A_FENCE.fullmatch(text, start, node.start) and _ONLY_A_FENCE.fullmatch(text, node.end))


def _gaps(text: str, start: int, objects: Sequence[JsonNode]) -> Iterable[str]:
    for node in objects:
        yield text[start : node.start]
        start = node.end
    yield text[start:]
