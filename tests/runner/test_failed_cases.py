"""The cases that failed in a saved run, as rows for `shinpan cases --failed`."""

import json
from pathlib import Path

import pytest

import shinpan
from shinpan.commands.history import past_run
from shinpan.data.cases import load_cases
from shinpan.data.out_file import open_out
from shinpan.runner.failed_cases import failed_rows
from shinpan.suite.load import load_suite
from shinpan.suite.schema import CaseSource
from tests.release.support import RELEASES, unpack
from tests.support.suites import cases, honest, suite

POLITE = [{"name": "polite", "check": {"forbidden": ["RUDE"]}}]
CHAT = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "Hello"},
    {"role": "assistant", "content": "Hello. How can I help?"},
    {"role": "user", "content": "Where is my order?"},
]


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def failed(rows, **keys):
    """Run a suite on these rows, and return those that failed. They must be usable as a suite's cases."""
    Path("cases.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    Path("suite.yaml").write_text(json.dumps({"criteria": POLITE} | keys | {"data": "cases.jsonl"}))
    shinpan.run("suite.yaml")
    return usable("suite.yaml")


def usable(path, number=None):
    loaded = load_suite(path)
    record = past_run(loaded, None, number)
    rows = failed_rows(record, loaded)
    if rows:
        open_out(out := Path(f"failed-{Path(path).stem}.jsonl")).add(rows)
        again = load_cases(CaseSource(data=str(out), systems={"app": {"python": "app.py:answer"}})).cases
        inputs = {case.id: case.input for case in record.cases}
        assert [(case.id, case.input) for case in again] == [(row["id"], inputs[row["id"]]) for row in rows]
    return rows


@pytest.mark.parametrize("method", ["score", "pairwise", "listwise"])
def test_the_candidates_losses_are_taken_and_not_the_baselines_or_the_judges(method, judge_server):
    judge_server.answer = lambda body: "No idea." if "Question 3" in json.dumps(body) else honest(body)
    rows = cases(6, old=lambda n: 1 if n == 2 else 4, new=lambda n: 1 if n in (1, 3) else 4)
    found = failed(rows, **suite(None, judge_server.judge(), method=method, gate={"test_judge": False}))
    assert found == [{"id": "c001", "input": "Question 1", "origin": "run:1"}]


def test_recorded_outputs_leave_their_answers_scores_and_measures_behind():
    said = "RUDE words that the system once said"
    kept = {"id": "a", "context": ["The policy."], "task": "billing", "group": "g", "seats": 3, "zip": "007"}
    kept |= {"customer": {"tier": "gold"}, "label": "refund", "goal": "Get a refund"}
    old = {"x": "refund", "y": said, "human_score": 1, "latency_y": 2.5, "polite": 0, "raw": {"body": [said]}}
    criteria = [*POLITE, {"name": "right", "check": {"contains": "label"}}]
    row = kept | old | {"ticket": "Refund me", "expected": "Yes."}
    found = failed(
        [row],
        systems={"old": "x", "new": "y"},
        baseline="old",
        columns={"input": "ticket"},
        criteria=criteria,
    )
    assert found == [kept | {"input": "Refund me", "reference": "Yes.", "origin": "run:1"}]


def test_a_logged_conversation_comes_whole_without_its_answer_or_what_was_retrieved():
    rows = [
        {"id": id, "messages": [*CHAT, {"role": "assistant", "content": answer}], "context": ["Found."]}
        for id, answer in (("a", "RUDE"), ("b", "Soon."), ("c", None))
    ]
    assert failed(rows) == [{"id": id, "input": CHAT, "group": "a", "origin": "run:1"} for id in "ac"]


def test_a_system_that_is_run_gets_back_all_that_it_was_given(monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", secret := "k7Qp2Zx9Lm4Vb8Nc1Rt5")
    Path("app.py").write_text(
        "seen = []\n"
        "def answer(case):\n"
        "    seen.append(case['id'])\n"
        "    if case['id'] == 'crash':\n"
        "        raise ValueError\n"
        "    is_rude = case['id'] == 'flaky' and seen.count('flaky') == 2\n"
        "    return {'output': 'RUDE' if is_rude else 'Fine.', 'context': ['Found.']}\n"
    )
    given = {"model": "T5", "seats": 3, "answer": "Fine.", "origin": "Tokyo", "must_pass": True}
    rows = [
        {"id": "fine", "input": "Hi", **given, "case_origin": "user"},
        {"id": "flaky", "input": {"sum": [1, 2]}, **given, "case_origin": "model:examples"},
        {"id": "crash", "input": f"Is {secret} valid?", **given, "case_origin": "user"},
    ]
    found = failed(
        [row | {"output": "Old."} for row in rows], systems={"app": {"python": "app.py:answer"}}, trials=3
    )
    assert found == [rows[1], rows[2] | {"input": "Is [redacted] valid?", "case_origin": "run:1"}]


@pytest.mark.parametrize("release", RELEASES)
def test_runs_of_earlier_releases_give_their_failed_cases(release, tmp_path):
    (unpack("project", tmp_path, release) / "store").rename(".shinpan")
    names = ["score-en", "pairwise-ja", "listwise-en", "errors-ja", "facts-en"]
    if release == "format-2":
        names += ["crashes", "rules", "unpaired"]
        assert len(usable("critical-errors.yaml")) == 40  # though each scores over 90
    for name in names:
        rows = usable(f"{name}.yaml")
        record = past_run(load_suite(f"{name}.yaml"), None, None)
        answers = {each.text for case in record.cases for each in case.outputs.values()}
        assert not any(key.startswith(("context", "steps")) for row in rows for key in row), name
        assert name != "crashes" or "days" in rows[0]  # which its system reads
        assert 0 < len(rows) < len(record.cases), name
        assert answers.isdisjoint(
            str(cell) for row in rows for key, cell in row.items() if key != "reference"
        )
