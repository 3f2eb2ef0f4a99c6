"""The Action's own steps, run by bash against a stand-in for GitHub's API."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from shinpan.github.client import GitHub
from shinpan.suite.yaml_file import read_yaml
from tests.support.suites import CONTROL_CALLS, cases, honest, suite
from tests.systems.conftest import Project

ROOT = Path(__file__).parents[2]
ACTION = read_yaml(ROOT / "action.yml")


@pytest.fixture
def run_action(tmp_path, github, judge_server):
    judge_server.answer = honest
    (tmp_path / "event.json").write_text(json.dumps({"pull_request": {"number": 5, "head": {"sha": "head"}}}))
    runner = {
        "RUNNER_TEMP": str(tmp_path),
        "GITHUB_API_URL": github.url,
        "GITHUB_REPOSITORY": "team/app",
        "GITHUB_SHA": "merge",
        "GITHUB_EVENT_PATH": str(tmp_path / "event.json"),
        "GITHUB_STEP_SUMMARY": str(tmp_path / "summary"),
        "GITHUB_OUTPUT": str(tmp_path / "outputs"),
    }

    def run(data, folder=tmp_path, **inputs):
        (tmp_path / "cases.json").write_text(json.dumps(data))
        (tmp_path / "my suite.yaml").write_text(json.dumps(suite("cases.json", judge_server.judge())))
        inputs = {"suite": "my suite.yaml", "token": "can-write", "against": "", **inputs}
        inputs["python"] = sys.executable  # it has shinpan, so the install step fetches nothing
        known = {
            f"inputs.{name}": inputs.get(name, each.get("default")) for name, each in ACTION["inputs"].items()
        }
        known["steps.python.outputs.python-path"], log = "", ""
        for step in ACTION["runs"]["steps"]:
            if "run" not in step:
                continue
            (tmp_path / "outputs").write_text("")
            variables = {name: known.get(value.strip("${} "), "") for name, value in step["env"].items()}
            done = subprocess.run(
                ["bash", "-eo", "pipefail", "-c", step["run"]],
                env=os.environ | runner | variables,
                cwd=folder,
                capture_output=True,
                text=True,
            )
            log += done.stdout + done.stderr
            assert done.returncode == 0 or step["id"] == "gate", log
            for line in (tmp_path / "outputs").read_text().splitlines():
                name, value = line.split("=", 1)
                known[f"steps.{step['id']}.outputs.{name}"] = value
        return done.returncode, known["steps.publish.outputs.decision"], log

    return run


def test_each_run_sets_the_status_and_rewrites_one_comment(run_action, github, judge_server):
    assert run_action(cases(30, new=2))[:2] == (1, "fail")
    failing = github.comments[-1]["body"]
    assert run_action(cases(30))[:2] == (0, "pass")
    assert [(each["path"], each["state"]) for each in github.statuses] == [
        ("/repos/team/app/statuses/head", "failure"),
        ("/repos/team/app/statuses/head", "success"),
    ]
    assert len(github.comments) == 151
    assert "worse" in failing != github.comments[-1]["body"]
    assert len(judge_server.bodies) == 90 + CONTROL_CALLS, "the baseline's replies come from the kept store"


def test_a_pull_request_is_compared_with_its_base_in_a_shallow_clone(run_action, judge_server, tmp_path):
    project = Project(tmp_path / "origin", judge_server)
    project.questions(30)
    project.suite({"app": {"python": "app.py:answer"}})
    for quality in (5, 2):
        project.write("app.py", f"def answer(case): return 'quality={quality}'")
        project.commit()
    project.git("clone", "-q", "--depth=1", project.folder.as_uri(), tmp_path / "clone")
    base = project.git("rev-parse", "HEAD~").strip()
    assert run_action([], tmp_path / "clone", suite="suite.yaml", against=base)[:2] == (1, "fail")
    assert "app is worse than base" in (tmp_path / "summary").read_text()
    assert run_action(cases(30), against=base)[:2] == (0, "pass"), "recorded outputs need no commit"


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
def test_the_example_workflow_passes_actionlint_and_names_real_inputs():
    workflow = ROOT / "examples/rag-gate/workflow.yml"
    linted = subprocess.run(["actionlint", workflow], capture_output=True, text=True)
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
    [step] = (step for step in ACTION["runs"]["steps"] if step.get("id") == "artifact")
    variables = {"CONTEXT": context, "ARTIFACT": artifact, "GITHUB_OUTPUT": str(tmp_path / "outputs")}
    subprocess.run(["bash", "-eo", "pipefail", "-c", step["run"]], env=os.environ | variables, check=True)
    assert (tmp_path / "outputs").read_text() == f"name={name}\n"


def test_neither_the_cache_nor_the_upload_decides_the_gate():
    keeping = [step for step in ACTION["runs"]["steps"] if "path" in step.get("with", {})]
    assert len(keeping) == 3 and all(step["continue-on-error"] for step in keeping)
