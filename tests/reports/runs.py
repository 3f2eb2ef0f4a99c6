"""Real runs of a small suite, judged by a function. Every third case's new output is wrong."""

import json
import random
import re

import shinpan
from shinpan.reports.exports import record_of
from shinpan.suite.load import load_suite
from tests.support.judge_server import fill

WRONG = "is never refunded"
CRITERIA = [{"name": "accuracy", "weight": 0.7}, {"name": "丁寧さ", "weight": 0.3}]


def rows(count=36, extra=""):
    return [
        {
            "id": f"{number:03}",
            "task": ("billing", "配送")[number % 2],
            "input": f"When is order {number} refunded? {extra}",
            "old": f"𠮷 Order {number} is refunded on Friday. {extra}",
            "new": f"𠮷 Order {number} {WRONG if number % 3 == 0 else 'is refunded this Friday'}. {extra}",
        }
        for number in range(count)
    ]


def judge_saying(reason):
    def judge(request):
        text = request.case_text
        first, *rest = (found == WRONG for found in re.findall(rf"Order \d+ ({WRONG}|is refunded)", text))
        chance = random.Random(f"{text}{request.repeat}")
        error = {"span": WRONG, "reason": reason, "issue_type": "Positive-Negative Aspect"}
        return fill(
            json.loads(request.schema),
            score=1 if first else chance.choice([4, 5]),
            winner="B" if first else "A" if any(rest) else chance.choice(["A", "B", "tie"]),
            ranking=["B", "A"] if first or (not any(rest) and chance.random() < 0.5) else ["A", "B"],
            errors=[{**error, "syntactic_label": "Predicate", "severity": "critical"}] if first else [],
            evidence=["Order", "not in the case"],
            justification=reason,
            reason=reason,
            confidence=chance.random(),
        )

    return judge


def settings(**changes):
    return {"systems": {"v1": "old", "v2": "new"}, "baseline": "v1", "criteria": CRITERIA, **changes}


def run(folder, *, data=None, reason="It contradicts the policy.", **changes):
    suite = load_suite({"data": data or rows(), "judge": judge_saying(reason), **settings(**changes)})
    return record_of(shinpan.run(suite, store=folder / ".shinpan"))
