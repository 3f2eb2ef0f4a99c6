"""Scores that name no criterion are about the one that a judge scores, whatever stands beside it."""

import pytest

import shinpan
from shinpan.errors import InputError
from tests.support.command import shinpan_command
from tests.support.judge_server import fill
from tests.support.suites import cases, qualities, suite

ACCURACY = {"name": "accuracy", "description": "Is correct."}
CHECK = {"name": "on_topic", "check": {"required": ["answer"]}}
JUDGED_RULE = {"name": "safe", "description": "Is safe.", "scale": [0, 1], "max_failures": 0}
BESIDE = {
    "checks, a rule and a metric": {
        "criteria": [ACCURACY, CHECK, CHECK | {"name": "rule", "max_failures": 0}],
        "metrics": ["rouge"],
    },
    "a judged rule": {"criteria": [JUDGED_RULE, ACCURACY]},
    "checks that alone decide": {"criteria": [ACCURACY | {"gated": False}, CHECK, CHECK | {"name": "other"}]},
}


def quality(number):
    return 2 + number % 4


def answer(body):
    """One point above people. Every output is safe."""
    schema = body["response_format"]["json_schema"]["schema"]
    reply = fill(schema, score=qualities(body["messages"][-1]["content"])[0])
    return reply | {"safe": fill(schema["properties"]["safe"], score=1)} if "safe" in reply else reply


def labelled_cases():
    human = dict.fromkeys(("human_v1", "human_v2"), lambda number: quality(number) - 1)
    return cases(24, quality, quality, reference=lambda number: f"An answer to {number}", **human)


def label_rows():
    return [
        {"id": case["id"], "system": system, "score": case[f"human_{system}"]}
        for case in labelled_cases()
        for system in ("v1", "v2")
    ]


def corrected_means(result):
    means = (each for each in result.systems if each.corrected)
    return {(each.criterion, each.system): round(each.corrected.estimate, 6) for each in means}


def biases(audit):
    return {each.criterion: (each.n, round(each.bias, 6)) for each in audit.judges[0].agreement}


@pytest.mark.parametrize("beside", BESIDE)
def test_they_label_the_one_judged_criterion(judge_server, tmp_path, beside):
    judge_server.answer = answer
    keys = {"labels": "human", "labels_are_random": True, **BESIDE[beside]}
    settings, store = suite(labelled_cases(), judge_server.judge(), **keys), tmp_path / "store.db"
    means = {("accuracy", "v1"): 2.5, ("accuracy", "v2"): 2.5}
    agreement = {"accuracy": (48, 1.0)}
    assert corrected_means(shinpan.run(settings, store=store)) == means
    assert biases(shinpan.audit(settings | {"labels": label_rows()}, store=store, probes=[])) == agreement
    exported = tmp_path / "judgments.csv"
    assert shinpan_command("export", "--store", store, "--out", exported).code == 0
    assert corrected_means(shinpan.analyze(exported, labels=label_rows())) == means
    assert biases(shinpan.audit(exported, labels="human", cases=labelled_cases())) == agreement


def test_a_label_off_that_criterions_scale_is_refused_by_its_row_before_any_call(judge_server):
    labels = [*label_rows()[:2], {"id": "c001", "system": "v1", "score": 7}]
    with pytest.raises(InputError, match=r"row 3: the label 7(\.0)? is outside the scale, 1(\.0)? to 5"):
        shinpan.run(suite(labelled_cases(), judge_server.judge(), labels=labels, criteria=[CHECK, ACCURACY]))
    assert not judge_server.bodies


def test_among_several_judged_criteria_none_is_guessed(judge_server):
    judge_server.answer = answer
    criteria = [ACCURACY, {"name": "clarity", "description": "Is clear."}, CHECK]
    keys = {"labels": "human", "labels_are_random": True, "criteria": criteria}
    with pytest.raises(InputError, match="a file with a `criterion` column"):
        shinpan.run(suite(labelled_cases(), judge_server.judge(), **keys))
