"""Agents' conversations in few words, and the result of one check on one output."""

import json
from pathlib import Path

from shinpan.methods.registry import computed_judgments
from shinpan.runner.planning import plan_from_store
from shinpan.suite.load import load_suite


def call(name, **arguments):
    return {"name": name, "arguments": arguments}


def conversation(*steps, reply="Done."):
    """As OpenAI's messages. A step is a call, or a list of calls that are made at once."""
    messages = []
    for step in steps:
        calls = [
            {
                "id": f"id{len(messages)}_{place}",
                "type": "function",
                "function": each | {"arguments": _text(each)},
            }
            for place, each in enumerate(step if isinstance(step, list) else [step])
        ]
        messages.append({"role": "assistant", "content": None, "tool_calls": calls})
        messages += [{"role": "tool", "tool_call_id": each["id"], "content": "ok"} for each in calls]
    return [*messages, {"role": "assistant", "content": reply}]


def _text(made):
    return made["arguments"] if isinstance(made["arguments"], str) else json.dumps(made["arguments"])


def checks_suite(data, *checks, **settings):
    """Each check is a criterion, or the keys of one under `check`. The first is called `it`."""
    names = ["it", *(f"it{number}" for number in range(2, len(checks) + 1))]
    criteria = [
        {"name": name, **(each if "check" in each else {"check": each})}
        for name, each in zip(names, checks, strict=True)
    ]
    return {"data": str(data) if isinstance(data, Path) else data, "criteria": criteria, **settings}


def checked_rows(check, rows, **settings):
    data = [{"id": number, "input": "A question."} | row for number, row in enumerate(rows)]
    plan = plan_from_store(load_suite(checks_suite(data, check, **settings)))
    return [row for case in plan.cases for row in computed_judgments(plan.judging, case)]


def checked(check, output, language="en", **cells):
    (row,) = checked_rows(check, [{"output": output, **cells}], language=language)
    return row
