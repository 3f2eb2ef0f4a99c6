"""Two logs of different cases, through every verb."""

import json

import pytest

import shinpan
from tests.support.command import shinpan_command
from tests.support.teachers import explaining
from tests.web.raters import label_all


@pytest.fixture
def suite(tmp_path, monkeypatch, judge_server):
    """This week's traffic is easier, and each task has lost a point."""
    monkeypatch.chdir(tmp_path)
    judge_server.answer = explaining
    for week, easy, loss in (("last_week", 2, 0), ("this_week", 8, 1)):
        with (tmp_path / f"{week}.jsonl").open("w") as file:
            for number in range(150):
                is_easy = number % 10 < easy
                reply = f"quality={(5 if is_easy else 2) - loss}" + " RUDE" * loss
                turns = [("user", f"Question {number} of {week}?"), ("assistant", reply)]
                messages = [{"role": role, "content": text} for role, text in turns]
                print(json.dumps({"messages": messages, "task": "easy" if is_easy else "hard"}), file=file)
    files = "last_week.jsonl", "this_week.jsonl"
    assert (
        shinpan_command("init", *files, "--judge", "openai:fake", "--base-url", judge_server.base_url).code
        == 0
    )
    return tmp_path / "suite.yaml"


def test_a_loss_behind_easier_traffic_fails_and_its_export_says_the_same(suite):
    result = shinpan.run(suite, out="report", explain=True)
    assert result.decision == "fail" and not result.missing
    assert (result.comparisons[0].estimate, result.comparisons[0].unpaired.raw) == pytest.approx((-1, 0.8))
    assert shinpan.analyze("report/judgments.csv").comparisons == result.comparisons
    assert result.failure_kinds[0].rises[0].real


@pytest.mark.parametrize("part", [{"limit": 40}, {"sample": 20}])
def test_a_part_takes_as_many_of_each_week(suite, part):
    assert {each.n for each in shinpan.run(suite, **part).systems} == {20}


def test_people_label_single_outputs_and_the_audit_reads_them(suite):
    label_all(suite)
    [judge] = shinpan.audit(suite, probes=[]).judges
    assert {(each.n, each.accuracy) for each in judge.agreement} == {(40, 1)}
