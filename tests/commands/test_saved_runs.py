"""An afternoon of edits: runs with names, each shown against the last, compared and pinned."""

import json
import sqlite3

import pytest

import shinpan
from shinpan import InputError
from tests.support.afternoon import lowered, open_afternoon
from tests.support.command import shinpan_command

GOOD = "Good prompt.\nquality=4"
WORSE = "Worse prompt.\nquality=4 " + lowered(range(12), 2)
TRUSTING = {"test_judge": False}
NO_ONE = {"name": "no_one", "check": {"forbidden": ["quality=1"]}, "max_failures": 0}
ACCURACY = {"name": "accuracy", "description": "Is correct."}
APP = """
import pathlib, re

def answer(case):
    prompt = (pathlib.Path(__file__).parent / "prompt.txt").read_text()
    quality = re.search(case["id"] + r"=(\\d)", prompt) or re.search(r"quality=(\\d)", prompt)
    return f"{prompt.split()[0]} answer to {case['input']}, quality={quality[1]}"
"""


@pytest.fixture
def day(tmp_path):
    with open_afternoon(tmp_path) as made:
        made.suite(gate=TRUSTING)
        yield made


def with_code(day, **keys):
    day.edit(APP, "app.py")
    day.suite(**{"systems": {"bot": {"python": "app.py:answer"}}, "gate": TRUSTING, **keys})


def test_a_run_is_shown_against_the_last_and_that_decides_nothing(day):
    assert day.run(GOOD, "first").since_last_run is None
    day.edit(WORSE + " c020=5")
    ran = shinpan_command("run", day.path, "--name", "短い")
    assert ran.code == 0
    assert len(ran.out.splitlines()) <= 24
    said = " ".join(ran.out.split())
    for words in (
        "Compared with run 1 (`first`), it is worse on `accuracy`",
        "- Good prompt.",
        "+ Worse answer to",
    ):
        assert words in said

    result = json.loads(shinpan_command("report", day.path, "--run", "短い", "--json").out)
    since = result["since_last_run"]
    assert (result["decision"], since["run"], since["name"]) == (None, 1, "first")
    assert (since["worse"], since["better"], len(since["cases"])) == (12, 1, 13)
    assert since["edits"] == [
        {"kind": "prompt", "name": "system_prompt", "before": GOOD, "after": WORSE + " c020=5"}
    ]
    change = since["changes"][0]
    assert (change["run"], change["before"], change["after"], change["outcome"]) == (2, 4, 3.425, "worse")
    first = since["cases"][0]
    assert (first["output_before"], first["output_after"]) == (
        "Good answer to 0, quality=4",
        "Worse answer to 0, quality=2",
    )


def test_the_last_run_is_not_mixed_with_another_judges_or_an_invalid_one(day):
    day.run(GOOD)
    assert day.run("Cut short.\nquality=1", budget={"calls": 5}).decision == "invalid"
    day.suite(criteria=[{"name": "accuracy", "description": "Is right in every part."}])
    since = day.run(WORSE).since_last_run
    assert (since.run, since.changes[0].pairing, since.cases) == (1, "not_comparable", ())


@pytest.mark.parametrize("method", ["score", "pairwise", "listwise", "errors", "facts"])
def test_compare_gives_the_figures_of_one_run_of_both_systems(day, method):
    day.cases(range(32), context=lambda n: f"Passage {n}.", task=lambda n: "ab"[n % 2])
    criteria = {"criteria": [NO_ONE | {"max_failures": 3}]} if method in ("errors", "facts") else {}
    if criteria:
        criteria["criteria"].append({"name": method})
    day.suite(method=method, gate=TRUSTING, trials=2, **criteria)
    day.run(GOOD, "old")
    day.run(WORSE + " c030=5 c031=1", "new")
    made = len(day.model.bodies)
    compared = shinpan.compare(day.path, "old", "new")
    assert len(day.model.bodies) == made

    day.edit(GOOD, "old.txt")
    systems = {"old": day.system("old.txt"), "new": day.system()}
    day.suite(method=method, gate=TRUSTING, trials=2, systems=systems, baseline="old", **criteria)
    calls, together = day.calls, shinpan.run(day.path).to_dict()
    assert day.calls == calls
    differing = {key for key, value in compared.to_dict().items() if value != together[key]}
    assert (differing, compared.decision) == ({"usage", "compared_runs", "measure_comparisons"}, "fail")
    untimed = [each for each in together["measure_comparisons"] if each["measure"] != "latency"]
    assert compared.to_dict()["measure_comparisons"] == untimed != []


def test_compare_is_free_until_the_judge_changes_and_then_judges_both_anew(day):
    day.run(GOOD)
    day.run(WORSE, "shorter")
    calls = day.calls
    ran = shinpan_command("compare", day.path, "1", "ＳＨＯＲＴＥＲ", "--out", day.folder / "out")
    assert (ran.code, day.calls) == (1, calls)
    assert "+ Worse prompt." in (day.folder / "out/summary.md").read_text()
    assert "Worse answer to 3, quality=2" in (day.folder / "out/report.html").read_text()
    assert shinpan.analyze(day.folder / "out/judgments.csv").decision == "fail"

    day.suite(criteria=[{"name": "accuracy", "description": "Is right in every part."}], gate=TRUSTING)
    forecast = json.loads(shinpan_command("compare", day.path, 1, 2, "--dry-run", "--json").out)
    result = shinpan.compare(day.path, 1, 2)
    assert (forecast["calls"], result.usage.calls, result.usage.cached) == (80, 80, 0)
    assert [run.run_name for run in shinpan.history(day.path).runs] == [None, "shorter"]


def test_cases_whose_input_differs_are_left_out_and_counted(day):
    day.run(GOOD)
    rows = (day.folder / "cases.jsonl").read_text().splitlines()[2:]
    rows[0] = rows[0].replace("Question 2", "Another question 2")
    day.edit("\n".join([*rows, '{"id": "new", "input": "Question 99"}']), "cases.jsonl")
    day.run("Other prompt.\nquality=4 c002=1 c099=1")
    result = shinpan.compare(day.path, 1, 2)
    assert (result.decision, result.comparisons[0].n, result.compared_runs.left_out) == ("pass", 37, 4)
    assert "c002 and new" in " ".join(result.warnings)


def test_two_small_losses_in_a_row_do_not_both_pass_against_a_pin(day):
    day.cases(range(100))
    day.suite(gate={"margin": 0.1, **TRUSTING})
    day.run("First.\nquality=5", "best")
    assert shinpan.pin(day.path, "best").run == 1
    assert day.run("Second.\nquality=5 " + lowered(range(25), 4)).decision == "pass"
    third = day.run("Third.\nquality=5 " + lowered(range(50), 4))
    assert (third.decision, third.baseline, third.compared_runs.baseline.run) == ("fail", "best", 1)
    assert shinpan.compare(day.path, 2, 3).decision == "pass"

    assert "No run is pinned" in shinpan_command("pin", day.path, "--clear").out
    assert shinpan.run(day.path).baseline is None


def test_a_pinned_model_answers_added_cases_with_the_prompt_of_its_day(day):
    day.edit("quality=5", "part.txt")
    day.run('Old {% include "part.txt" %}', "best")
    shinpan.pin(day.path, 1)
    day.edit("quality=3", "part.txt")
    day.cases(range(45))
    made, result = len(day.model.bodies), day.run('New {% include "part.txt" %}')
    prompts = [body["messages"][0]["content"] for body in day.model.bodies[made:]]
    assert (prompts.count("Old quality=5"), prompts.count("New quality=3")) == (5, 45)
    assert (result.decision, result.comparisons[0].n, result.comparisons[0].estimate) == ("fail", 45, -2)
    assert [edit.name for edit in result.compared_runs.edits] == ["system_prompt", "./part.txt"]
    assert "Old answer to 44" in shinpan_command("show", day.path, "c044").out


@pytest.mark.parametrize(
    ("keys", "added", "decision"),
    [
        ({"criteria": [ACCURACY, NO_ONE], "stop_early": True}, 4, "pass"),
        ({"criteria": [ACCURACY, NO_ONE], "stop_early": True}, 1, "fail"),
        ({"gate": {"min": {"accuracy": 3.7}, **TRUSTING}}, 4, "pass"),
        ({"gate": {"min": {"accuracy": 3.7}, **TRUSTING}}, 1, "fail"),
        ({"method": "pairwise", "criteria": [ACCURACY, NO_ONE]}, 1, "fail"),
    ],
)
def test_cases_that_pinned_code_never_saw_are_still_held_to_rules_and_floors(day, keys, added, decision):
    with_code(day, **keys)
    day.run(GOOD, "best")
    shinpan.pin(day.path, "best")
    day.cases(range(60))
    result = day.run(f"{GOOD} {lowered(range(40, 60), added)}", out=day.folder / "out")
    assert (result.decision, result.comparisons[0].n, result.compared_runs.left_out) == (decision, 40, 20)
    assert shinpan.analyze(day.folder / "out/judgments.jsonl").decision == decision
    assert [(edit.kind, edit.name) for edit in result.compared_runs.edits] == [("prompt", "./prompt.txt")]
    shinpan.pin(day.path, 2)
    assert shinpan.run(day.path).compared_runs.left_out == 0


def test_a_pin_takes_the_place_of_the_suites_baseline_unless_a_command_names_one(day):
    day.edit("Old.\nquality=3", "old.txt")
    day.suite(systems={"old": day.system("old.txt"), "new": day.system()}, baseline="old", gate=TRUSTING)
    day.run("Best.\nquality=5")
    assert "in place of the suite's baseline `old`" in shinpan_command("pin", day.path, "1").out
    result = day.run(GOOD)
    assert (result.baseline, result.candidates) == ("run-1", {"new": "fail"})
    assert shinpan_command("run", day.path, "--baseline", "old").code == 0
    assert shinpan.compare(day.path, "1:old", 2).comparisons[0].estimate == 1


def test_latency_from_two_runs_never_passes_a_margin(day):
    with_code(day, measures={"latency": {"margin": 5}}, gate={"on_inconclusive": "pass", **TRUSTING})
    with pytest.raises(InputError, match="add --name"):
        day.run(GOOD)
    alone = day.run(GOOD, "first")
    assert (alone.decision, alone.exit_code) == ("inconclusive", 3)
    shinpan.pin(day.path, "first")
    result = day.run("Same.\nquality=4")
    assert (result.exit_code, result.headline) == (3, "The latency of `bot` could not be gated.")
    assert day.run(WORSE).decision == "fail"


def test_a_pinned_model_is_timed_again_beside_the_candidate(day):
    day.run(GOOD)
    shinpan.pin(day.path, 1)
    day.suite(measures={"latency": {"margin": 50}}, gate=TRUSTING)
    result = day.run("Same.\nquality=4")
    assert (result.usage.system_calls, result.measure_comparisons[0].gated) == (80, True)


def test_no_secret_is_kept_with_a_version_and_a_masked_leak_never_passes(day, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", secret := "tok-51f0c2a9e7b34d")
    no_token = {"name": "no_token", "check": {"forbidden_pattern": "tok-"}, "max_failures": 0}
    with_code(day, criteria=[ACCURACY, no_token])
    day.edit(APP + "KEY = 'unknown-4c1d9e77aa20'\n", "app.py")
    day.run(GOOD)
    assert day.run(f"{secret} quality=4", out=day.folder / "out").decision == "fail"
    assert shinpan.compare(day.path, 1, 2, out=day.folder / "compared").exit_code != 0
    with sqlite3.connect(day.folder / ".shinpan/store.sqlite") as store:
        kept = str(store.execute("SELECT versions, result FROM run_details, runs").fetchall())
    kept += "".join(
        file.read_text() for each in ("out", "compared") for file in (day.folder / each).iterdir()
    )
    assert "[redacted] quality=4" in kept
    assert secret not in kept
    assert "unknown-4c1d" not in kept


def test_weeks_of_different_cases_are_compared_unpaired(day):
    def week(start, quality):
        rows = (f"{n},Question {start + n},Answer {start + n} quality={quality - n % 2}" for n in range(60))
        day.edit("id,input,output\n" + "\n".join(rows), "log.csv")
        return shinpan.run(day.path)

    day.suite(data="log.csv", systems={}, gate=TRUSTING)
    week(0, 5)
    assert week(100, 3).since_last_run.changes[0].pairing == "unpaired"
    with pytest.raises(InputError, match="paired: false"):
        shinpan.compare(day.path, 1, 2)
    day.suite(data="log.csv", systems={}, gate=TRUSTING, paired=False)
    assert shinpan.compare(day.path, 1, 2).comparisons[0].estimate == -2
    shinpan.pin(day.path, 1)
    assert (week(200, 3).decision, week(300, 5).decision) == ("fail", "pass")


def test_peoples_labels_on_both_runs_correct_their_comparison(day):
    def labelled(version, human):
        rows = (f"c{n},Question {n},{version} answer {n} quality=4,{human - n % 2}" for n in range(40))
        day.edit("id,input,output,human\n" + "\n".join(rows), "log.csv")
        shinpan.run(day.path)

    day.suite(data="log.csv", systems={}, labels="human", gate=TRUSTING)
    labelled("Old", 5)
    labelled("New", 3)
    result = shinpan.compare(day.path, 1, 2)
    assert (result.decision, result.comparisons[0].judge_only.estimate) == ("fail", 0)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["run", "--name", "１２"], "would read as a run's number"),
        (["run", "--name", " "], "1 to 60 characters"),
        (["run", "--name", "a:b"], "colon"),
        (["compare", "1", "frist"], "first"),
        (["compare", "1", "9" * 30], "holds no run"),
        (["compare", "first", "#1"], "Both sides are run 1"),
        (["pin", "1:nobody"], "bot"),
        (["pin", "1", "--clear"], "not both"),
    ],
)
def test_what_names_no_run_is_refused_before_any_call(day, arguments, words):
    day.cases(range(2))
    day.run(GOOD, "first")
    calls, ran = day.calls, shinpan_command(arguments[0], day.path, *arguments[1:])
    assert (ran.code, day.calls) == (2, calls)
    assert words in " ".join(ran.err.split())


def test_a_leak_is_not_quoted_among_the_cases_that_changed(day):
    day.suite(criteria=[ACCURACY, NO_ONE])
    day.run(GOOD)
    for prompt in (f"{GOOD} c003=1 c004=2", GOOD):  # it appears, and is mended
        day.edit(prompt)
        said = shinpan_command("run", day.path, "--verbose", "--out", day.folder / "out").out
        kept, comment = ((day.folder / "out" / each).read_text() for each in ("result.json", "summary.md"))
        assert "to 3, quality=1" not in said + kept
        assert "to 4, quality=2" in kept
        assert "answer to" not in comment


def test_crashes_on_cases_that_a_pin_never_saw_are_named(day):
    with_code(day)
    day.run(GOOD)
    shinpan.pin(day.path, 1)
    day.cases(range(42))
    day.edit(APP.replace("    prompt =", "    assert case['id'] < 'c040'\n    prompt ="), "app.py")
    result = shinpan.run(day.path)
    assert (result.failures[0].errors[0].cases, "2 cases" in result.headline) == (("c040", "c041"), True)


def test_a_few_shared_cases_pass_nothing(day):
    with_code(day)
    day.run(GOOD, limit=3)
    broken = day.run(f"{GOOD} {lowered(range(3, 40), 1)}")
    assert "the 3 cases that both runs have" in " ".join(shinpan_command("report", day.path).out.split())
    assert "no output for 37 cases" in shinpan_command("pin", day.path, 1).out
    assert (broken.decision, shinpan.run(day.path).exit_code, shinpan.compare(day.path, 1, 2).exit_code) == (
        None,
        3,
        3,
    )


def test_a_run_that_was_cut_short_never_passes_a_comparison(day):
    day.cases(range(80))
    day.suite(systems={"bot": day.system(concurrency=1)}, gate=TRUSTING)
    day.run(GOOD)
    cut = day.run(f"Other. quality=4 {lowered(range(70, 80), 1)}", budget={"calls": 100})
    result = shinpan.compare(day.path, 1, 2)
    assert (cut.decision, result.decision, result.comparisons[0].n > 40) == ("invalid", "inconclusive", True)


def test_renumbered_cases_are_still_the_same_and_take_todays_reference(day):
    def write(start, gold):
        rows = (f'{start + n},Question {n},"Good answer to {n}, quality={gold(n)}"' for n in range(40))
        day.edit("id,input,reference\n" + "\n".join(rows), "c.csv")

    day.suite(data="c.csv", criteria=[{"name": "right", "check": {"equals": "reference"}}])
    write(0, lambda n: 4)
    day.run(GOOD)
    write(1, lambda n: 4)
    since = day.run(f"{GOOD} {lowered(range(20), 5)}").since_last_run
    assert (since.worse, since.changes[0].pairing, since.other_references) == (20, "paired", 0)
    assert shinpan.compare(day.path, 1, 2).decision == "fail"
    write(2, lambda n: 5 if n < 20 else 4)
    assert shinpan.compare(day.path, 1, 2).decision == "pass"
    assert shinpan.run(day.path).since_last_run.other_references == 20


def test_suites_of_one_name_that_share_a_store_keep_their_own_runs(day, tmp_path_factory):
    store = tmp_path_factory.mktemp("shared")
    day.run(GOOD, "x", store=store)
    with open_afternoon(tmp_path_factory.mktemp("other")) as other:
        assert other.run("Poor.\nquality=2", "x", store=store).since_last_run is None
    assert shinpan.pin(day.path, "x", store=store).run == 1
    assert day.run("Less.\nquality=3", store=store).decision == "fail"


def test_a_rule_that_is_written_after_a_leak_withholds_the_earlier_output(day):
    day.run(f"{GOOD} c003=1")
    day.suite(criteria=[ACCURACY, NO_ONE])
    (case,) = day.run(GOOD).since_last_run.cases
    assert (case.id, case.withheld, case.output_before) == ("c003", True, None)


def test_a_pinned_prompt_whose_column_is_gone_keeps_its_outputs(day):
    day.cases(range(40), lang=lambda n: "en")
    day.run("Old {{ lang }} quality=4")
    shinpan.pin(day.path, 1)
    day.cases(range(41), language=lambda n: "en")
    result = day.run("New {{ language }} quality=2")
    assert (result.decision, result.compared_runs.left_out) == ("fail", 1)


def test_with_trials_the_worst_of_each_run_is_quoted(day):
    day.cases(range(1))
    day.suite(trials=2, systems={"bot": day.system(concurrency=1)})
    answers = iter([5, 4, 5, 1])
    day.model.answer = lambda body: f"quality={next(answers)}"
    day.run("First.")
    (case,) = day.run("Second.").since_last_run.cases
    assert (case.output_before, case.output_after) == ("quality=4", "quality=1")
