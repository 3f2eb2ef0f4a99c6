"""Finding the one answer in a reply. What is ambiguous is unreadable, never guessed."""

import re
from collections.abc import Collection, Iterable, Sequence

from shinpan.methods.base import Question, Unreadable
from shinpan.methods.loose_json import BrokenJson, Node, parse

MAX_ANSWERS = 20  # a reply with more is not compared with the case, to keep reading linear

_OBJECT_START = re.compile(r'\{\s*+"')
_ONLY_A_FENCE = re.compile(r"\s*+(?:```+(?:json)?)?\s*+", re.I)
_KEY = re.compile(r'"([^"\n]{1,200})"\s*+:')
_THINKING_START = re.compile(r"<think(?:ing)?>")
_THINKING_END = re.compile(r"</think(?:ing)?>")


def after_thinking(text: str) -> int:
    """Where the reply proper starts. Some servers send only the closing tag."""
    start = max((tag.end() for tag in _THINKING_END.finditer(text)), default=0)
    if _THINKING_START.search(text, start):
        raise Unreadable("the reply ends inside its thinking")
    return start


def json_answer(text: str, keys: Collection[str], judged: Sequence[str] = ()) -> Node | None:
    """The JSON object that answers, known by one of `keys` (case-folded); none if the reply has no such key.

    Amid prose it is the last such object. `judged` are the case's texts: an object copied from them is a
    quotation, and never the answer.
    """
    objects = _objects(text, 0)
    if len(objects) == 1 and _stands_alone(objects[0], text, 0):
        return objects[0]
    start = after_thinking(text)
    objects = _objects(text, start) if start else objects
    if any(key.casefold() in keys for gap in _gaps(text, start, objects) for key in _KEY.findall(gap)):
        raise Unreadable("the reply's JSON is broken")
    answers = [node for node in objects if any(key in keys for key in members(node))]
    if not answers:
        return None
    # A closing tag that the case holds too may be part of a quotation.
    if _stands_alone(answers[-1], text, start) and not any(map(_THINKING_END.search, judged)):
        return answers[-1]
    if len(answers) > MAX_ANSWERS:
        raise Unreadable("the reply holds more than one answer")
    quotable = squeezed("".join(judged))
    spellings = [squeezed(text[node.start : node.end]) for node in answers]
    if spellings[-1] in quotable:
        raise Unreadable("the reply's last answer is quoted from the case")
    if len({spelling for spelling in spellings if spelling not in quotable}) > 1:
        raise Unreadable("the reply holds more than one answer")
    return answers[-1]


def required_json(text: str, key: str, judged: Sequence[str] = ()) -> Node:
    """The answer of a method that has no plain-text form."""
    answer = json_answer(text, (key,), judged)
    if answer is None or key not in members(answer):
        raise Unreadable(f"the reply has no JSON with '{key}'")
    return answer


def judged_texts(question: Question) -> list[str]:
    case = question.case
    passages = (passage for system in question.shown for passage in case.context_of(system))
    return [case.input, *(case.outputs[system] for system in question.shown), *passages]


def squeezed(text: str) -> str:
    return "".join(text.split())


def members(node: Node | None) -> dict[str, Node]:
    return node.value if node and isinstance(node.value, dict) else {}


def member(node: Node | None, key: str) -> Node:
    found = members(node).get(key.casefold())
    if found is None:
        raise Unreadable(f"the reply has no '{key}'")
    return found


def items(node: Node, key: str) -> list[Node]:
    found = member(node, key).value
    if not isinstance(found, list):
        raise Unreadable(f"the reply's '{key}' is not a list")
    return found


def text_at(node: Node | None, *keys: str) -> str | None:
    """The first of these members that is text. Reasons are welcome, but a verdict stands without them."""
    found = members(node)
    return next((text for key in keys if key in found and isinstance(text := found[key].value, str)), None)


def texts_at(node: Node | None, key: str) -> list[str]:
    found = members(node).get(key)
    nodes = [] if found is None else found.value if isinstance(found.value, list) else [found]
    return [text for item in nodes if isinstance(text := item.value, str) and text.strip()]


def chosen(node: Node, choices: Iterable[str]) -> str:
    """The choice that a value names. Some providers let the capitals of an enum drift."""
    if isinstance(node.value, str):
        named = node.value.strip().casefold()
        for choice in choices:
            if choice.casefold() == named:
                return choice
    raise Unreadable(f"{shortened(node)} is not one of the choices offered")


def shortened(node: Node) -> str:
    return "a list or an object" if isinstance(node.value, dict | list) else repr(node.value)[:40]


def _objects(text: str, at: int) -> list[Node]:
    found = []
    while opening := _OBJECT_START.search(text, at):
        try:
            found.append(parse(text, opening.start()))
            at = found[-1].end
        except BrokenJson as broken:
            at = max(broken.place, opening.end())
    return found


def _stands_alone(node: Node, text: str, start: int) -> bool:
    return bool(_ONLY_A_FENCE.fullmatch(text, start, node.start) and _ONLY_A_FENCE.fullmatch(text, node.end))


def _gaps(text: str, start: int, objects: Sequence[Node]) -> Iterable[str]:
    for node in objects:
        yield text[start : node.start]
        start = node.end
    yield text[start:]
