import json

import pytest

import shinpan
from shinpan.commands.history import export
from shinpan.errors import InputError
from shinpan.suite.load import load_suite
from tests.reports import runs


def suite_with(labels, **changes):
    return {"data": runs.rows(4), "labels": labels, **runs.settings(**changes)}


def exported(suite, folder):
    training = export(load_suite(suite), folder / ".shinpan", None, "training", folder / "train.jsonl")
    lines = (folder / "train.jsonl").read_bytes().splitlines()
    return [json.loads(line)["messages"] for line in lines], training


def answers(chats):
    return [json.loads(chat[-1]["content"]) for chat in chats]


def score(criterion, value, rater="lead", id="000"):
    return {"id": id, "system": "v2", "criterion": criterion, "score": value, "rater": rater}


def test_the_prompts_are_those_that_a_run_sends(tmp_path):
    suite = suite_with([score("accuracy", 1), score("丁寧さ", 4)])
    chats, training = exported(suite, tmp_path)
    assert answers(chats) == [{"accuracy": {"score": 1}, "丁寧さ": {"score": 4}}]
    assert training.one_call

    sent = []

    def judge(request):
        sent.append(request.messages)
        return chats[0][-1]["content"]

    result = shinpan.run(suite, judge=judge, reasons=False, store=tmp_path / ".shinpan")
    assert chats[0][:-1] in sent
    assert result.systems[0].mean == 1


def test_labels_of_one_criterion_get_that_criterions_own_prompt(tmp_path):
    chats, training = exported(suite_with([score("accuracy", 2)]), tmp_path)
    assert answers(chats) == [{"accuracy": {"score": 2}}]
    assert not training.one_call


def test_raters_who_agree_give_one_chat_and_those_who_differ_give_two(tmp_path):
    labels = [score("accuracy", value, rater) for rater, value in (("a", 2), ("b", 2), ("c", 3))]
    chats, _ = exported(suite_with(labels), tmp_path)
    assert [each["accuracy"]["score"] for each in answers(chats)] == [2, 3]


@pytest.mark.parametrize("sides", [("v1", "v2", "a"), ("v2", "v1", "b")])
def test_a_preference_is_taught_in_both_orders_by_position(sides, tmp_path):
    label = {"id": "000", **dict(zip(("system_a", "system_b", "winner"), sides, strict=True))}
    chats, _ = exported(suite_with([label], method="pairwise"), tmp_path)
    assert answers(chats) == [{"winner": "A"}, {"winner": "B"}]
    good_first = [
        chat[1]["content"].index("on Friday") < chat[1]["content"].index(runs.WRONG) for chat in chats
    ]
    assert good_first == [True, False]


def test_listed_errors_are_taught_and_so_is_a_clean_output(tmp_path):
    error = {"span": "never", "issue_type": "Addition", "syntactic_label": "Predicate", "severity": "major"}
    labels = [{"id": "000", "system": "v1", "errors": []}, {"id": "000", "system": "v2", "errors": [error]}]
    chats, _ = exported(suite_with(labels, method="errors", criteria=[]), tmp_path)
    assert answers(chats) == [{"errors": []}, {"errors": [error]}]


def test_a_label_that_no_reply_could_hold_is_not_taught(tmp_path):
    with pytest.raises(InputError, match="whole-number"):
        exported(suite_with([score("accuracy", 3.5)]), tmp_path)
