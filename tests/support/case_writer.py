"""Documents whose every sentence is about another thing, and a fake model that writes cases from them."""

import hashlib
import json
import re
from string import ascii_lowercase

from tests.support.judge_server import fill


def made_up_word(*parts):
    letters = hashlib.sha256(repr(parts).encode()).digest()
    return "".join(ascii_lowercase[each % 26] for each in letters[:7]) + "a"


def write_documents(folder, count, sections=2, sentences=6):
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(count):
        parts = [f"# Guide {made_up_word(number)}"]
        for section in range(sections):
            things = [made_up_word(number, section, each) for each in range(sentences)]
            facts = (
                f"The {each} permit is sold at the {made_up_word(each)} desk for 12 coins." for each in things
            )
            parts += [f"## Permits {made_up_word(number, section)}", " ".join(facts)]
        (folder / f"guide-{number}.md").write_text("\n\n".join(parts) + "\n", encoding="utf-8")
    return folder


def blocks(body, tag):
    return re.findall(
        rf"<{tag}(-\w+)?>\n(?P<text>.*?)\n</{tag}(?(1)\1)>", body["messages"][-1]["content"], re.S
    )


def shown(body, tag):
    return [text for _, text in blocks(body, tag)]


def asked_for(body):
    return body["response_format"]["json_schema"]["schema"]["properties"]


def good_writer(body):
    keys = list(asked_for(body))
    if keys == ["situations"]:
        return {"situations": [made_up_word(body["messages"], each) for each in range(10)]}
    if situation := shown(body, "situation"):
        example = json.loads(shown(body, "example")[-1])
        return {name: _about(situation[0], example[name], part) for name, part in asked_for(body).items()}
    if "stated" in keys:
        return {"found": "nothing", "stated": "no"}
    if questions := shown(body, "question"):
        return {"question": f"{questions[0].rstrip('?')}, and {questions[1].lower()}"}
    if belief := shown(body, "belief"):
        return {"question": f"Why is it that {belief[0].lower().rstrip('.')}?"}
    thing, desk = re.search(r"(\w+) permit is sold at the (\w+)", body["messages"][-1]["content"]).groups()
    if "missing" in keys:
        return {"missing": "refund", "question": f"Is a {thing} permit refundable?"}
    return {"answer": f"the {desk} desk", "question": f"Where is a {thing} permit sold?"}


def _about(situation, value, schema):
    if "enum" in schema:
        return schema["enum"][-1] if value not in schema["enum"] else value
    match value:
        case {"role": role}:
            return {"role": role, "content": _about(situation, value["content"], {})}
        case dict():
            return {key: _about(situation, value[key], part) for key, part in schema["properties"].items()}
        case list():
            return [_about(f"{situation} {at}", each, schema["items"]) for at, each in enumerate(value)]
        case str():
            return value if value.isdigit() else f"Help me with my {situation}"
    return fill(schema)
