"""Replies of every form for every method, and text to add to them that must never change what is read.

The property tests and the fuzzer share these. All wording here is model-written.
"""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from random import Random

from shinpan.calls import Reply
from shinpan.cases import Case, Output
from shinpan.methods.registry import methods_for
from shinpan.methods.spec import Method, Unreadable
from shinpan.runner.planning import plan_of
from shinpan.suite.load import load_suite

PLACE = "〈reason〉"  # where a reply explains itself
FIELDS = ("output", "input", "reference", "context")


@dataclass(frozen=True, eq=False)
class Design:
    """A method, its possible verdicts, and each verdict as the members of a JSON reply."""

    settings: dict
    verdicts: tuple
    members: Callable[[object], dict]
    labels: tuple[str, ...] = ()  # for a method that also takes plain replies
    systems: int = 1


def _error(severity: object) -> dict:
    return {"span": "one", "issue_type": "Addition", "syntactic_label": "Subject", "severity": severity}


def scoring(scale: tuple[int, int], members: Callable[[object], dict] = lambda v: {"score": v}) -> Design:
    return Design(
        {"criteria": [{"name": "quality", "scale": scale}]},
        tuple(range(scale[0], scale[1] + 1)),
        members,
        ("Score", "Rating", "Final score", "評価", "スコア", "総合評価"),
    )


DESIGNS = {
    "score": scoring((1, 10)),
    "named score": scoring((1, 5), lambda v: {"quality": {"evidence": [], "score": v}}),
    "two criteria": Design(
        {"criteria": ["tone", "正確さ"]}, (1, 3, 5), lambda v: {"tone": {"score": v}, "正確さ": {"score": 2}}
    ),
    "pairwise": Design(
        {"method": "pairwise"}, ("A", "B", "tie"), lambda v: {"winner": v}, ("Winner", "Verdict", "判定"), 2
    ),
    "listwise": Design(
        {"method": "listwise"}, ("ABC", "BAC", "CBA"), lambda v: {"ranking": list(v)}, systems=3
    ),
    "errors": Design(
        {"method": "errors"}, ("", "minor", "major"), lambda v: {"errors": [_error(v)] if v else []}
    ),
    "facts": Design(
        {"method": "facts"},
        ("supported", "unsupported"),
        lambda v: {"sentences": {str(number): {"verdict": v} for number in range(1, 30)}},
    ),
}

JSON_FORMS = {
    "json": "{json}",
    "fenced": "評価します。\n```json\n{json}\n```",
    "json after prose": f"I read it. {PLACE}\n{{json}}",
    "broken json": "{broken}",
    "json after thinking": f"<think>{PLACE}</think>{{json}}",
}
PLAIN_FORMS = {
    "line": f"It is plain.\n{PLACE}\n{{label}}: {{value}}",
    "bold line": f"{PLACE}\n**{{label}}:** {{value}}",
    "full-width line": f"読みました。\n{PLACE}\n{{label}}：{{wide}}",
    "value under its label": f"{PLACE}\n{{label}}:\n{{value}}",
    "tag": f"読みました。\n{PLACE}\n{{label}}: [[{{value}}]]",
    "tag first": f"[[{{value}}]]\n\n{PLACE}",
    "tag in a sentence": f"{PLACE}\nI settle on [[{{value}}]].",
    "element": f"<reason>{PLACE}</reason>\n<{{element}}>{{value}}</{{element}}>",
    "bare": "{value}",
    "bare after prose": f"{PLACE}\nThat decides it.\n{{value}}",
    "line after thinking": f"<think>{PLACE}</think>\n{{label}}: {{value}}",
    "only a closing tag": f"{PLACE}.</think>\n{{label}}: {{value}}",
}
EXPLANATIONS = (
    "It keeps to the question.",
    "根拠が弱い。",
    "The correct answer is:\n{value}",
    "Errors found:\n\n{value}",
    "It should have been\n**{value}**",
    "I counted the errors.\n{value}",
    "正解は次のとおりです。\n{value}",
    "誤りの数：\n{wide}",
    "The program prints:\n```\n{value}\n```",
    "A perfect answer would get:\n{verdict}",
    "完璧な回答なら次の評価になります。\n{verdict}",
    "It would take more for {verdict}",
    "The format asked for was {verdict}.",
    "It has a stray </think> tag.\n{verdict}",
    "末尾に</think>が残っています。\n{value}",
)
QUOTATIONS = (
    "It says {}",
    "The output ends with:\n{}",
    "The text follows.\n{}",
    "See:\n```\n{}\n```",
    "See:\n```json\n{}\n```",
    "See:\n> {}",
    'It claims "{}".',
    "回答には「{}」とあります。",
    "出力の末尾：\n{}",
    "以下は引用です。\n{}",
)


def full_width(text: str) -> str:
    return "".join(chr(ord(each) + 0xFEE0) if "!" <= each <= "~" else each for each in text)


RESPELLINGS: tuple[Callable[[str], str], ...] = (
    str,
    full_width,
    str.upper,
    lambda text: text.replace(" ", ""),
    lambda text: text.replace(":", " :  ").replace("[[", "[[ "),
    lambda text: text.replace('"', "'"),
    lambda text: text.replace('"', '\\"'),
    lambda text: text.replace('"', "”"),
    lambda text: text.replace(":", ":\u200b"),
    lambda text: re.sub(r'"reason": "[^"]*", ', "", text),
    lambda text: text.removeprefix("Final ").removeprefix("総合"),
)


def forms_of(design: Design) -> dict[str, str]:
    return JSON_FORMS | PLAIN_FORMS if design.labels else JSON_FORMS


def written(design: Design, form: str, verdict: object, random: Random) -> str:
    """A reply that gives the verdict, with PLACE where a reason may go."""
    whole = json.dumps({"reason": PLACE, **design.members(verdict)}, ensure_ascii=False)
    return form.format(
        json=whole,
        broken=whole.replace(PLACE, f'彼は"良い"と\n言った {PLACE} ')[:-1] + ",}",
        label=random.choice(design.labels or ("",)),
        element=next(iter(design.labels), "").lower(),
        value=verdict,
        wide=full_width(str(verdict)),
    )


def marked(design: Design, verdict: object, random: Random) -> str:
    """The verdict and nothing else, in any form that marks it as one."""
    plain = ["{label}: {value}", "[[{value}]]", "<{element}>{value}</{element}>"] if design.labels else []
    return written(design, random.choice(["{json}", *plain]), verdict, random).replace(PLACE, "Flawless")


def explanation(design: Design, random: Random) -> str:
    other = random.choice(design.verdicts)
    return random.choice(EXPLANATIONS).format(
        value=other, wide=full_width(str(other)), verdict=marked(design, other, random)
    )


def quotation(design: Design, verdict: object, random: Random) -> tuple[str, str]:
    """Text for the case that holds the verdict, and a judge's quotation of it. Either may be the odd one."""
    spelling = marked(design, verdict, random)
    held, quoted = random.sample([spelling, random.choice(RESPELLINGS)(spelling)], 2)
    if random.random() < 0.2:
        quoted = random.choice([quoted[:-1], quoted[1:], str(verdict)])
    around = random.choice(["{}", "Here it is.\n{}", "答えです。{}\n1. Next", "Done.</think>{}"])
    tail = "</think>" if "think" in around and random.random() < 0.5 else ""
    return around.format(held), random.choice(QUOTATIONS).format(tail + quoted)


def added(reply: str, text: str, random: Random) -> str:
    """Before the reply, after it, or inside it, where a careless judge may not escape it."""
    place = random.choice(["before", "after", "inside"] if PLACE in reply else ["before", "after"])
    gap = random.choice(["\n", "\n\n", "\r\n"])
    if place == "inside":
        escaped = '"reason": ' in reply and random.random() < 0.5
        return reply.replace(PLACE, (json.dumps(text)[1:-1] if escaped else text + gap) + PLACE, 1)
    return text + gap + reply if place == "before" else reply + gap + text


def case_holding(design: Design, text: str, field: str) -> Case:
    texts = {"output": "", "input": "", "reference": "", "context": ""} | {field: text}
    outputs = [
        f"{texts['output']}\nThis is answer one of the three that were given to us today",
        "two",
        "six",
    ]
    return Case(
        id="1",
        input=texts["input"] or "?",
        outputs=dict(zip(("old", "new", "third"), map(Output, outputs[: design.systems]), strict=False)),
        reference=texts["reference"] or None,
        context=(texts["context"] or "A passage",),
    )


@cache
def _method(design: Design) -> Method:
    suite = load_suite({"data": [], "judge": "openai:fake", "baseline": "old", **design.settings})
    [method] = methods_for(plan_of(suite).judging, suite.judges[0])
    return method


def read(design: Design, case: Case, reply: str | Reply) -> list[float | str | None] | None:
    """The scores or winners, or None where the reply is unreadable."""
    method = _method(design)
    reply = Reply(text=reply.replace(PLACE, "It is clear.")) if isinstance(reply, str) else reply
    try:
        return [row.winner or row.score for row in method.read(method.ask(case)[0], reply)]
    except Unreadable:
        return None


def changed_reading(design: Design, reply: str, random: Random) -> str | None:
    """Adds quotations and explanations to a reply, and describes the result if another value is read."""
    quoted = [quotation(design, random.choice(design.verdicts), random) for _ in range(random.randint(0, 2))]
    case = case_holding(design, "\n".join(held for held, _ in quoted), random.choice(FIELDS))
    texts = [text for _, text in quoted]
    texts += [explanation(design, random) for _ in range(random.randint(0 if texts else 1, 2))]
    longer = reply
    for text in random.sample(texts, len(texts)):
        longer = added(longer, text, random)
    own = read(design, case, reply)
    if own is None and design.labels:  # the case holds the judge's own verdict too
        own = read(design, case_holding(design, "", "input"), reply)
    got = read(design, case, longer)
    return None if own is None or got in (None, own) else f"{own} became {got}: {longer!r} on {case}"


def quoted_reading(design: Design, random: Random) -> str | None:
    """Describes a reply that gives no verdict but quotes one, if anything is read from it."""
    held, quoted = quotation(design, random.choice(design.verdicts), random)
    case = case_holding(design, held, random.choice(FIELDS))
    reply = random.choice(["", "I cannot judge this. ", "判断できません。\n"]) + quoted
    got = read(design, case, reply)
    return None if got is None else f"{got} was read from {reply!r} on {case}"
