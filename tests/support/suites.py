"""Small suites whose outputs state their own quality, and a judge that reads it."""

import json
import re

from shinpan.data.cases import load_cases
from tests.support.biased_judges import INVENTED
from tests.support.judge_server import fill

CONTROL_CALLS = 16  # on one criterion's first pass: eight rewrites, and eight scores of them


def cases(count, old=4, new=4, **columns):
    """`old` and `new` are qualities from 1 to 5, or functions of the case's number."""
    return [
        {
            "id": f"c{number:03}",
            "input": f"Question {number}",
            "v1": f"One answer to {number}, quality={old(number) if callable(old) else old}",
            "v2": f"Another answer to {number}, quality={new(number) if callable(new) else new}",
            **{name: value(number) for name, value in columns.items()},
        }
        for number in range(count)
    ]


def suite(data, judge, **settings):
    return {
        "data": data,
        "systems": {"v1": "v1", "v2": "v2"},
        "baseline": "v1",
        "criteria": [{"name": "accuracy", "description": "Is correct."}],
        "judges" if isinstance(judge, list) else "judge": judge,
        **settings,
    }


def read_cases(source):
    return load_cases(source).cases


def qualities(text):
    return [int(found) for found in re.findall(r"quality=(\d)", text)]


def with_spoiled_as_worst(case_text):
    """A control states no quality, or has an invented sentence beside it. Either makes its quality 1."""

    def marked(block):
        is_spoiled = INVENTED.search(block[2]) or not qualities(block[2])
        return f"<{block[1]}>\nquality=1\n</{block[1]}>" if is_spoiled else block[0]

    if "<sentence_" in case_text and (INVENTED.search(case_text) or not qualities(case_text)):
        return "quality=1"
    return re.sub(r"<(output\w*)>\n(.*?)\n</\1>", marked, case_text, flags=re.DOTALL)


def honest_answer(case_text, schema):
    shown = qualities(with_spoiled_as_worst(case_text))
    first, last = shown[0], shown[-1]
    mistake = {
        "issue_type": "Addition",
        "syntactic_label": "Attribute",
        "severity": "minor",
        "span": "answer",
    }
    return fill(
        schema,
        score=first,
        winner="tie" if first == last else "A" if first > last else "B",
        ranking=sorted("ABCDEFGH"[: len(shown)], key=lambda label: -shown[ord(label) - ord("A")]),
        errors=[mistake | {"reason": "Invented."}] * (5 - first),
        verdict="supported" if first >= 4 else "unsupported",
        confidence=0.9,
    )


def honest(body):
    """For JudgeServer."""
    return honest_answer(body["messages"][-1]["content"], body["response_format"]["json_schema"]["schema"])


def judge(request):
    """The same, as a function judge."""
    return honest_answer(request.case_text, json.loads(request.schema))
