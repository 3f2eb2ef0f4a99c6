"""A judge of checklists. An item is true of an output that has the item's last word."""

import json
import re

import shinpan


def items_asked(case_text):
    """By id, the texts of the items."""
    return dict(re.findall(r"^(\d+[a-z]{2}): (.*)$", case_text.rpartition("</output")[2], re.M))


def output_in(case_text):
    return re.search(r"<output[^>]*>\n(.*)\n</output", case_text, re.S)[1]


def answers(case_text):
    said = re.findall(r"\w+", output_in(case_text))
    found = {id: text.split()[-1] for id, text in items_asked(case_text).items()}
    return {
        id: {"evidence": word, "verdict": "yes"} if word in said else {"evidence": "", "verdict": "no"}
        for id, word in found.items()
    }


def reply(case_text, schema):
    if "spoiled_output" in schema["properties"]:
        return {"spoiled_output": "Nothing to the point."}
    return {"items": answers(case_text)}


async def judge(request):
    return reply(request.case_text, json.loads(request.schema))


def hesitant_reply(case_text, schema):
    """It leaves the first item out, and when asked again answers only that one."""
    given = list(answers(case_text).items())
    return {"items": dict(given[:1] if "could not be read" in case_text else given[1:])}


def served(body):
    return reply(body["messages"][-1]["content"], body["response_format"]["json_schema"]["schema"])


def skipping(skips):
    """A judge that never answers an item for which `skips(item, output)` holds."""

    async def forgetful(request):
        texts, output = items_asked(request.case_text), output_in(request.case_text)
        given = answers(request.case_text)
        return {"items": {id: each for id, each in given.items() if not skips(texts[id], output)}}

    return forgetful


def cases(count, items, old, new):
    """`items`, `old` and `new` are values, or functions of the case's number."""

    def at(value, number):
        return value(number) if callable(value) else value

    return [
        {"id": f"c{n:03}", "input": f"Question {n}?", "rubrics": at(items, n)}
        | {"old": f"Old {n}: {at(old, n)}", "new": f"New {n}: {at(new, n)}"}
        for n in range(count)
    ]


def suite(data, items="rubrics", **keys):
    usual = {"data": data, "systems": ["old", "new"], "baseline": "old", "judge": judge}
    usual |= {"criteria": [{"name": "covers", "method": "checklist", "items": items}]}
    return {key: each for key, each in (usual | keys).items() if each is not None}


def run(folder, data, items="rubrics", *, limit=None, **keys):
    keys.setdefault("gate", {"test_judge": False})
    return shinpan.run(suite(data, items, **keys), store=folder / "store", limit=limit)
