"""A model for JudgeServer that also plays the teacher, and follows what it is taught."""

import re

from tests.support.judge_server import fitting
from tests.support.suites import honest

RULE = "Mark down any reply that names a DATE."
KINDS = [{"name": word, "description": f"The output is {word}."} for word in ("RUDE", "VAGUE")]


def asks_for(body, key):
    return key in body["response_format"]["json_schema"]["schema"]["properties"]


def teachable(body):
    """It cannot see the house rule on dates until a guideline states it. Only a note gives it away."""
    instructions, case_text = (message["content"] for message in body["messages"])
    if asks_for(body, "guidelines"):
        return {"guidelines": [RULE if "no dates" in case_text else "Be careful."]}
    if RULE in instructions:
        body = body | {"messages": [{"content": re.sub(r"DATE quality=\d", "quality=1", case_text)}]}
    if "'enum': [0, 1]" in str(body["response_format"]):
        return fitting(body, score=int("quality=1" not in body["messages"][-1]["content"]))
    return honest(body)


def explaining(body):
    text = body["messages"][-1]["content"]
    if asks_for(body, "fault"):
        return {"fault": "It is rude."}
    if not asks_for(body, "kinds"):
        return honest(body)
    if "<reason_1" in text:
        return {"kinds": KINDS}
    found = [{"quote": kind["name"], "present": "yes" if kind["name"] in text else "no"} for kind in KINDS]
    return {"kinds": {f"kind_{number}": each for number, each in enumerate(found, 1)}}
