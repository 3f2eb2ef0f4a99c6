"""`history`: each change between runs with its interval, and the errors by type."""

import json
from pathlib import Path

import pytest
from scipy import stats

import shinpan
from tests.support.command import shinpan_command
from tests.support.suites import cases, honest, suite


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch, judge_server):
    monkeypatch.chdir(tmp_path)
    judge_server.answer = honest


def changes():
    return json.loads(shinpan_command("history", "--json").out)["changes"]


def varied(shift):
    return lambda number: 2 + number % 4 - shift


def test_the_same_cases_are_paired_and_others_under_the_same_ids_are_not(judge_server):
    def run(rows, **keys):
        shinpan.run(suite(rows, judge_server.judge(), systems={"app": "v2"}, baseline=None, **keys))

    run(cases(24, new=varied(0), seconds=lambda n: 1 + n), measures=["seconds"])
    run(cases(24, new=varied(1), seconds=lambda n: 2 + 2 * n), measures=["seconds"])
    run([row | {"input": f"Another {row['id']}"} for row in cases(20, new=varied(0))])
    run(cases(5), criteria=[{"name": "accuracy", "description": "Is right."}])
    paired, measure, unpaired, rejudged = changes()
    assert (paired["pairing"], paired["estimate"], paired["outcome"]) == ("paired", -1, "worse")
    assert paired["interval"][0] > -1.2 and (measure["name"], measure["estimate"]) == ("seconds", 2)
    welch = stats.ttest_ind([*map(varied(0), range(20))], [*map(varied(1), range(24))], equal_var=False)
    assert unpaired["pairing"] == "unpaired" and unpaired["interval"] == pytest.approx(
        welch.confidence_interval(), abs=0.03
    )
    assert (rejudged["run"], rejudged["pairing"], rejudged["interval"]) == (4, "not_comparable", None)
    shown = shinpan_command("history", "--out", "report").out
    assert "1 -> 2" in shown and "judged differently" in Path("report/history.html").read_text()


def test_a_win_rate_changes_too_and_an_invalid_run_is_passed_over(judge_server):
    keys = {"judge": judge_server.judge(), "method": "pairwise"}
    shinpan.run(suite(cases(12, new=5), **keys))
    shinpan.run(suite(cases(12, new=1), **keys), budget={"calls": 2})
    shinpan.run(suite(cases(12, new=4), **keys))
    found = {(each["earlier_run"], each["run"], each["kind"], each["estimate"]) for each in changes()}
    assert found == {(1, 3, "verdict", -0.5)}


def test_errors_are_counted_by_type_for_each_run(judge_server):
    for quality in (4, 2):
        shinpan.run(suite(cases(3, new=quality), judge_server.judge(), method="errors", criteria=None))
    assert ["Addition", "v2", "3", "9"] in map(str.split, shinpan_command("history").out.splitlines())
