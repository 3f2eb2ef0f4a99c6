"""The Action's own steps, run by bash against a stand-in for GitHub's API."""

import json
import shutil
import subprocess

import pytest

from shinpan.reports.github import GitHub
from shinpan.suite.yaml_file import read_yaml
from tests.reports.github.runner import ACTION, ROOT, Job
from tests.support.suites import CONTROL_CALLS, cases, honest, suite


@pytest.fixture
def run_action(tmp_path, github, judge_server):
    judge_server.answer = honest
    event = {"pull_request": {"number": 5, "head": {"sha": "head"}}}

    def run(data, **inputs):
        (tmp_path / "cases.json").write_text(json.dumps(data))
        (tmp_path / "my suite.yaml").write_text(json.dumps(suite("cases.json", judge_server.judge())))
        return Job(tmp_path, tmp_path, github.url, event, {"suite": "my suite.yaml", **inputs}).run()

    return run


def test_each_run_sets_the_status_and_rewrites_one_comment(run_action, github, judge_server):
    assert run_action(cases(30, new=2))[:2] == (1, "fail")
    failing = github.comments[-1]["body"]
    assert run_action(cases(30), against="absent")[:2] == (0, "pass"), "recorded outputs need no commit"
    assert [(each["path"], each["state"]) for each in github.statuses] == [
        ("/repos/team/app/statuses/head", "failure"),
        ("/repos/team/app/statuses/head", "success"),
    ]
    assert len(github.comments) == 151
    assert "worse" in failing != github.comments[-1]["body"]
    assert len(judge_server.bodies) == 90 + CONTROL_CALLS, "the baseline's replies come from the kept store"


def test_a_forks_token_still_gives_the_summary_and_the_gate(run_action, github, tmp_path):
    code, decision, log = run_action(cases(30, new=2), token="read-only", arguments="--repeat 2")
    assert (code, decision, github.statuses) == (1, "fail", [])
    assert log.count("::warning") == 2
    assert "read-only" not in log
    assert "accuracy" in (tmp_path / "summary").read_text()


def test_a_broken_suite_is_published_as_an_error(run_action, github):
    assert run_action([{"id": "1"}])[:2] == (2, "invalid")
    assert github.statuses[0]["state"] == "error"


def test_a_long_status_with_emoji_is_made_acceptable(github):
    GitHub(github.url, "can-write", "team/app").set_state(
        "head", "failure", "𠮷田😀\n" * 99, context="shinpan"
    )
    assert github.statuses[0]["description"].startswith("?田? ?田?")


@pytest.mark.skipif(not shutil.which("actionlint"), reason="actionlint is not installed")
def test_the_workflows_pass_actionlint_and_name_real_inputs():
    workflow = ROOT / "examples/rag-gate/workflow.yml"
    own = ROOT / ".github/workflows/tests.yml"
    linted = subprocess.run(["actionlint", workflow, own], capture_output=True, text=True)
    assert linted.returncode == 0, linted.stdout
    step = read_yaml(workflow)["jobs"]["judge"]["steps"][-1]
    assert step["with"].keys() <= ACTION["inputs"].keys()


@pytest.mark.parametrize(
    ("context", "artifact", "name"),
    [
        ("shinpan", "shinpan-report", "shinpan-report"),
        ("evals/要約: v2", "shinpan-report", "shinpan-report-evals_要約_ v2"),
        ("evals", "mine", "mine"),
    ],
)
def test_each_context_has_its_own_artifact(tmp_path, context, artifact, name):
    job = Job(tmp_path, tmp_path, "", {}, {"context": context, "artifact": artifact})
    assert job.step("artifact") == {"name": name}


def test_a_context_restores_its_own_store_and_no_other(tmp_path):
    restore, save = (step["with"] for step in ACTION["runs"]["steps"] if "key" in step.get("with", {}))
    jobs = [
        Job(tmp_path, tmp_path, "", {}, {"context": each}) for each in ("rag", "rag-ja", "rag:ja", "rag,ja")
    ]
    for job in jobs:
        job.step("cache")
    for job in jobs:
        start = job.filled(restore["restore-keys"])
        assert [each for each in jobs if each.filled(save["key"]).startswith(start)] == [job]
        assert "," not in start, "the cache refuses a comma"


def test_neither_the_cache_nor_the_upload_decides_the_gate():
    keeping = [step for step in ACTION["runs"]["steps"] if "path" in step.get("with", {})]
    assert len(keeping) == 3 and all(step["continue-on-error"] for step in keeping)
