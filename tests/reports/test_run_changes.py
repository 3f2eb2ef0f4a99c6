"""`history`: each change between runs with its interval, and the errors by type."""

import json
from pathlib import Path

import pytest
from scipy import stats

import shinpan
from tests.support.afternoon import open_afternoon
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


def said(*options):
    return " ".join(shinpan_command("history", *options).out.split())


def test_a_mean_that_falls_beside_a_gain_is_explained_by_the_tasks(judge_server):
    for week, (easy, gain) in enumerate([(32, 0), (8, 1)]):
        rows = cases(
            40,
            new=lambda n: (4 if n < easy else 1) + gain,  # noqa: B023
            task=lambda n: "easy" if n < easy else "hard",  # noqa: B023
            latency=lambda n: (1 + n % 3) * (1 + week),  # noqa: B023
        )
        rows = [row | {"input": f"Week {week}, {row['id']}"} for row in rows]
        keys = {"systems": {"app": "v2"}, "baseline": None, "measures": ["latency"]}
        result = shinpan.run(suite(rows, judge_server.judge(), **keys))
    assert "the change is taken task by task" in result._repr_html_()
    score, latency = changes()
    found = [score[key] for key in ("before", "after", "estimate", "mix", "outcome")]
    assert found == [3.4, 2.6, 1, -1.8, "better"]
    assert (latency["outcome"], latency["timed_apart"]) == ("worse", False)  # a log's is what users met
    assert "went from 3.40 to 2.60, yet the change is +1.00" in said("--out", "report")
    assert "The shift in tasks accounts for the other -1.80." in Path("report/history.html").read_text()
    assert "残りの-1.80は" in said("--language", "ja").replace(" ", "")


def test_a_lower_mean_that_beats_a_pinned_week_says_on_what_basis(judge_server):
    for week, (easy, gain) in enumerate([(60, 0), (25, 1)]):
        rows = cases(80, new=lambda n: (4 if n < easy else 1) + gain, task=lambda n: str(n < easy))  # noqa: B023
        rows = [row | {"input": f"Week {week}, {row['id']}"} for row in rows]
        keys = {"systems": {"app": "v2"}, "baseline": None, "paired": not week}
        shinpan.run(written := suite(rows, judge_server.judge(), **keys))
        shinpan.pin(written, 1)
    shinpan.history(out="report")
    assert "better than #1, task by task" in Path("report/history.html").read_text()


def test_a_mean_that_only_new_cases_lowered_is_explained_by_them(judge_server):
    for count in (20, 30):
        rows = cases(count, new=lambda n: 4 if n < 20 else 1)
        shinpan.run(suite(rows, judge_server.judge(), systems={"app": "v2"}, baseline=None))
    assert "4.00 to 3.00, yet the change is +0.00. The change is taken on the 20 cases that both" in said()


def test_a_pinned_baseline_is_no_series_and_a_runs_own_timing_has_no_outcome(tmp_path):
    with open_afternoon(tmp_path, cases=12) as afternoon:
        afternoon.run("Plain quality=3", "plain")
        afternoon.run("Short quality=4", "short")
        shinpan.pin(afternoon.path, "short")
        afternoon.run("Long quality=2")
        afternoon.run("Rude quality=1")
    found = json.loads(shinpan_command("history", afternoon.path, "--json").out)
    assert [(run["name"], run["run_name"]) for run in found["runs"][1:3]] == [
        ("suite", "short"),
        ("suite", None),
    ]
    assert {each["system"] for each in found["changes"]} == {"bot"}
    by_name = {(each["run"], each["name"]): each for each in found["changes"]}
    assert [by_name[run, "accuracy"]["estimate"] for run in (2, 3, 4)] == [1, -2, -1]
    for run in (2, 3, 4):
        timed = by_name[run, "latency"]
        assert timed["timed_apart"] and timed["estimate"] == pytest.approx(timed["after"] / timed["before"])
        assert (timed["outcome"], timed["interval"], timed["p_adjusted"]) == (None, None, None)
        assert by_name[run, "output_tokens"]["outcome"] == "no_clear_change"
    shown = said(afternoon.path)
    assert "2 short (pinned) No gate 4.00" in shown and "Each run timed latency under its own load" in shown
    assert "short" not in shown.partition("over time")[2]
