"""Every method with every way of running it: a loss fails, a harmless change passes, and exports agree."""

import pytest

import shinpan
from tests.support.suites import cases, honest, suite

METHODS = {
    "score": {},
    "pairwise": {"method": "pairwise"},
    "listwise": {"method": "listwise"},
    "errors": {"method": "errors", "criteria": []},
    "facts": {"method": "facts", "criteria": []},
    "mixed": {
        "criteria": [
            {"name": "accuracy", "description": "Is correct."},
            {"name": "style", "description": "Reads well.", "method": "pairwise"},
            {"name": "short", "check": {"max_words": 50}},
        ],
        "metrics": ["rouge"],
    },
}
FILES = ("result.json", "judgments.jsonl", "judgments.csv", "report.html", "summary.md", "junit.xml")
FEATURES = [
    "",
    "panel repeats",
    "cascade stop_early",
    "panel labels",
    "cascade labels repeats",
    "stop_early groups",
]


def people(method, data, harmful):
    if method in ("pairwise", "listwise"):
        return [
            {"id": case["id"], "winner": "a" if harmful else "tie", "sample": "random"} for case in data[:40]
        ]
    criterion, old, new = {"errors": ("errors", 100, 40), "facts": ("facts", 1, 0.4)}.get(
        method, ("accuracy", 5, 2)
    )
    return [
        {"id": case["id"], "system": system, "criterion": criterion, "score": score, "sample": "random"}
        for case in data[:40]
        for system, score in (("v1", old), ("v2", new if harmful else old))
    ]


@pytest.mark.parametrize("harmful", [True, False])
@pytest.mark.parametrize(
    "features", [pytest.param(each, marks=[pytest.mark.simulation] if each else []) for each in FEATURES]
)
@pytest.mark.parametrize("method", METHODS)
def test_the_decision_is_right(method, features, harmful, judge_server, tmp_path):
    judge_server.answer = honest
    columns = {
        "context": lambda n: f"Passage {n}",
        "reference": lambda n: "One answer",
        "task": lambda n: n % 2,
    }
    if "groups" in features:
        columns["group"] = lambda n: n // 2
    count = (2 if "groups" in features else 1) * (44 if harmful or "stop_early" not in features else 120)
    # A ranking has no ties, so between equal outputs this judge would go by position alone.
    old = 4 if method == "listwise" and not harmful else 5
    data = cases(count, old=old, new=(lambda n: 1 + n % 3) if harmful else 5, **columns)
    several = "panel" in features or "cascade" in features
    judges = [judge_server.judge(model=f"openai:{name}") for name in ("cheap", "strong")[: 1 + several]]
    labels = people(method, data, harmful) if "labels" in features else None
    result = shinpan.run(
        suite(data, judges, **METHODS[method]),
        cascade="cascade" in features,
        stop_early="stop_early" in features,
        repeats=2 if "repeats" in features else 1,
        labels=labels,
        store=tmp_path / "store",
        out=tmp_path if harmful else None,
    )
    assert (result.decision, result.missing) == ("fail" if harmful else "pass", ())
    assert (result.cases.judged < result.cases.total) == ("stop_early" in features)
    assert any(each.correction for each in result.comparisons) == ("labels" in features)
    if harmful:
        assert all((tmp_path / name).stat().st_size for name in FILES)
        assert shinpan.analyze(tmp_path / "judgments.csv", labels=labels) == result
