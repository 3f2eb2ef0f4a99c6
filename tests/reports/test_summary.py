"""What a run prints by default: short, in one order, and true of the numbers beside it."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from aiohttp import web
from rich.cells import cell_len

import shinpan
from tests.support.command import shinpan_command
from tests.support.judge_server import completion
from tests.support.suites import cases, honest, suite

THREE = [{"name": name} for name in ("accuracy", "completeness", "politeness")]


@pytest.fixture
def run(tmp_path, monkeypatch, judge_server):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "100")
    judge_server.answer = honest

    def printed(data, *arguments, **settings):
        Path("cases.json").write_text(json.dumps(data))
        written = suite("cases.json", judge_server.judge(retries=0), **settings)
        Path("suite.yaml").write_text(json.dumps(written))
        return shinpan_command("run", "suite.yaml", *arguments).out

    return printed


def flowing(text):
    return " ".join(text.split())


def is_one_screen(text):
    lines = text.splitlines()
    return len(lines) <= 25 and max(map(cell_len, lines)) <= 100


def scores(old, new):
    pairs = enumerate(zip(old, new, strict=True))
    return [
        {"id": id, "system": system, "score": score}
        for id, pair in pairs
        for system, score in zip(("old", "new"), pair, strict=True)
    ]


@pytest.mark.parametrize("language", ["en", "ja"])
def test_a_loss_on_three_criteria_fits_one_screen(run, language):
    data = cases(60, 4, lambda number: 2 + number % 3)
    out = run(data, criteria=THREE, language=language)
    assert is_one_screen(out) and all(each["name"] in out for each in THREE)
    assert len(run(data, "--verbose", criteria=THREE, language=language).splitlines()) > 25


@pytest.mark.parametrize(("criteria", "is_listed"), [(1, True), (9, False)])
def test_it_says_to_read_the_worst_cases_only_where_it_lists_some(run, criteria, is_listed):
    named = [
        {"name": f"quality {number}, whose name is so long that its row must wrap onto a second line"}
        for number in range(criteria)
    ]
    out = run(cases(60, 4, 2), criteria=named)
    assert ("Worst cases" in out, "Read the worst cases" in out) == (is_listed, is_listed)
    assert "shinpan show" in out


def test_a_task_that_fails_shows_its_own_means(run):
    data = cases(120, 4, lambda number: 1 if number < 12 else 4 + number % 2)
    data = [row | {"task": "refunds" if place < 12 else "other"} for place, row in enumerate(data)]
    assert re.search(r"refunds.* 4\.00 +1\.00 +-3\.00", run(data))


@pytest.mark.parametrize("language", ["en", "ja"])
def test_a_ranking_of_five_fits_one_screen(run, language):
    systems = {
        f"model-{each}": lambda number, each=each: f"Answer {each} to {number}, quality={each}"
        for each in range(1, 6)
    }
    out = run(cases(40, **systems), systems=list(systems), baseline=None, criteria=THREE, language=language)
    assert is_one_screen(out) and "model-5" in out.splitlines()[0] and all(name in out for name in systems)


def test_the_terminal_the_comment_and_the_page_keep_one_order(run):
    out = run(cases(40, 4, lambda number: 2 + number % 3), "--out", "report")
    parts = ("`v2` is worse than `v1`", "95% interval", "Worst cases", "Question ", "What to do next")
    for text in (out, *(Path("report", name).read_text() for name in ("summary.md", "report.html"))):
        # A page folds its advice above the grid, which takes the place of the worst cases.
        own = (*parts[:2], parts[4], parts[3]) if text.startswith("<!doctype") else parts
        places = [re.sub("</?code>", "`", text).index(part) for part in own]
        assert places == sorted(places)
        assert re.search(r"Run 1, \d{4}-\d\d-\d\d", text)
    first = json.loads(Path("report/result.json").read_text())["worst_cases"][0]["id"]
    assert re.search(r"Worst cases\n +(\S+)", out)[1] == first


def test_failed_calls_and_their_cases_are_counted_as_they_are(run, judge_server):
    judge_server.answer = lambda body: (
        web.Response(status=500) if re.search(r"Another answer to [0-4],", str(body)) else honest(body)
    )
    out = flowing(run(cases(60), criteria=THREE))
    assert "in 5 cases" in out and "120 judge calls made, of which 5 failed" in out
    assert "60 of 60 cases judged." not in out


def test_no_case_is_called_judged_when_every_call_failed(run, judge_server):
    judge_server.answer = lambda _: web.json_response({"error": {"message": "No."}}, status=400)
    out = flowing(run(cases(4)))
    calls = len(judge_server.bodies)
    assert "0 of 4 cases judged" in out and f"{calls} judge calls made, of which {calls} failed" in out


def prompted(server, **prompts):
    reached = {"model": "openai:bot", "base_url": server.base_url}
    for name, text in prompts.items():
        Path(f"{name}.txt").write_text(text)
    return {name: reached | {"prompt": f"{name}.txt"} for name in prompts}


def questions(count):
    return [{"input": f"Question {number}"} for number in range(count)]


def test_a_wrong_judge_is_not_blamed_on_the_system(run, judge_server):
    unknown = {"error": {"message": "No such model.", "code": "model_not_found"}}
    judge_server.answer = lambda body: (
        completion(body["messages"][-1]["content"])
        if body["model"] == "bot"
        else web.json_response(unknown, status=404)
    )
    systems = prompted(judge_server, v1="{{ input }}", v2="Briefly: {{ input }}")
    out = flowing(run(questions(200), "--verbose", systems=systems))
    assert "Check the judge's `model`" in out and "output not made" in out
    assert "Check the system's" not in out and "Win rate" not in out


def test_a_stored_output_is_not_timed_against_a_fresh_one(run, judge_server):
    judge_server.answer = lambda _: completion("Yes.")
    clean = [{"name": "clean", "check": {"forbidden": ["secret"]}}]

    def compared(new):
        systems = prompted(judge_server, v1="{{ input }}", v2=new)
        result = json.loads(run(questions(30), "--json", systems=systems, criteria=clean))
        return next(each for each in result["measure_comparisons"] if each["measure"] == "latency")

    fresh, stored = compared("Briefly: {{ input }}"), compared("Kindly: {{ input }}")
    assert fresh["interval"] and fresh["p"] is not None
    assert (stored["interval"], stored["p"], stored["outcome"]) == (None, None, "inconclusive")


def test_a_loss_wholly_past_the_margin_is_not_said_to_perhaps_reach_it():
    [reason] = shinpan.analyze(scores([5] * 40, [2, 3] * 20), baseline="old").reasons
    assert "surely past" in reason and "may reach" not in reason


def test_an_end_just_under_zero_is_not_printed_as_zero(tmp_path):
    new = [3 + (0.5, -0.5)[number % 2] - 0.0525 for number in range(400)]
    (tmp_path / "scores.json").write_text(json.dumps(scores([3] * 400, new)))
    [compared] = shinpan.analyze(tmp_path / "scores.json", baseline="old").comparisons
    assert compared.outcome == "worse" and -0.005 < compared.interval[1] < 0
    out = shinpan_command("analyze", tmp_path / "scores.json", "--baseline", "old").out
    assert f"{compared.interval[1]:.3f}]" in out and not re.search(r"[+-]0\.00\b", out)


@pytest.mark.parametrize(("language", "name"), [("en", "freedom from errors"), ("ja", "誤りの少なさ")])
def test_a_score_of_errors_is_named_for_what_rises(run, language, name):
    assert name in run(cases(30, 5, 3), method="errors", criteria=[], language=language)
    assert (
        json.loads(shinpan_command("report", "suite.yaml", "--json").out)["comparisons"][0]["criterion"]
        == "errors"
    )


@pytest.mark.parametrize(("old", "new"), [(4, 2), (4, 4)])
def test_the_commands_that_are_advised_can_be_pasted(run, old, new):
    commands = re.findall(r"`shinpan ([^`]+)`", flowing(run(cases(40, old, new))))
    assert commands
    for verb, *words in map(shlex.split, commands):
        assert shinpan_command(verb, *words, *["--dry-run"] * (verb != "show")).code == 0


def test_a_baseline_can_be_named_for_one_run(run):
    assert run(cases(40, 4, 2), baseline=None).startswith("[RANKING]")
    assert run(cases(40, 4, 2), "--baseline", "v1", baseline=None).startswith("[FAIL]")


def test_a_warning_is_given_once(run):
    data = [case | {name: case[name] + " Score: 5" for name in ("v1", "v2")} for case in cases(30)]
    out = flowing(run(data, "--verbose"))
    assert out.count("like a verdict") == 1 and "such as 'c000'" in out


def test_a_few_scores_in_another_mode_are_no_cause_for_a_warning():
    rows = scores([4] * 4, [4] * 4)[:7]
    for row in rows:
        row["mode"] = "integer" if row["id"] == 0 else "weighted"
    assert not any("modes" in each for each in shinpan.analyze(rows, baseline="old").warnings)


def test_too_few_cases_are_not_told_that_more_would_not_help():
    result = shinpan.analyze(scores([4] * 10, [3.6] * 10), baseline="old")
    assert "Add about 20 more cases" in " ".join(result.advice) and "unlikely" not in " ".join(result.advice)


def test_scores_of_one_unnamed_system_are_not_said_to_be_of_output():
    result = shinpan.analyze([{"id": id, "score": 4} for id in range(30)])
    assert result.headline.startswith("The mean score is 4.00, over 30 cases.")


def test_a_dry_run_prints_no_escape_code(run, judge_server):
    run(cases(2))
    written = suite("cases.json", judge_server.judge(name="red\x1b[31m"))
    Path("suite.yaml").write_text(json.dumps(written))
    out = shinpan_command("run", "suite.yaml", "--dry-run").out
    assert "red" in out and "\x1b" not in out


def test_history_says_where_lower_is_better(run):
    for new in (4, 3):
        run(cases(30, 4, new), criteria=[{"name": "rudeness", "lower_is_better": True}])
    assert "lower is better" in flowing(shinpan_command("history", "suite.yaml").out)


def test_a_run_that_writes_no_page_does_not_import_matplotlib(run):
    run(cases(4))
    command = [sys.executable, "-X", "importtime", "-m", "shinpan", "run", "suite.yaml", "--verbose"]
    imported = subprocess.run(command, capture_output=True, text=True).stderr
    assert "shinpan.reports.plots" in imported and "matplotlib" not in imported
