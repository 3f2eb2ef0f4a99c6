"""Which commit a change is compared with, on GitHub and on GitLab, in clones as their runners make them."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from shinpan.suite.yaml_file import parse_yaml
from tests.reports.github.runner import ROOT, Job
from tests.support.github_api import GIT_CREDENTIALS
from tests.support.suites import cases, honest, suite

SUITE = "evals/suite.yaml"
APP = "def answer(case): print('made by {name}'); return f\"{{case['id']}} quality={quality}\""


def git(folder, *arguments, **variables):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    done = subprocess.run(
        ["git", *identity, *arguments], cwd=folder, env=os.environ | variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


class Server:
    """A repository whose `main` has lost quality by another's commit since a change of the README left it."""

    def __init__(self, folder, github, judge):
        self.folder, self.url, self.clones = folder / "origin", github.url, 0
        github.repository = self.folder / ".git"
        (self.folder / "evals").mkdir(parents=True)
        git(self.folder, "init", "-q", "-b", "main")
        git(self.folder, "config", "uploadpack.allowFilter", "true")
        self.before_the_suite = self.commit({"evals/app.py": APP.format(name="old", quality=5)})
        rows = [{"id": each["id"], "input": f"Question {each['id']}"} for each in cases(30)]
        keys = suite("cases.json", judge) | {
            "systems": {"app": {"python": "app.py:answer"}},
            "baseline": None,
        }
        self.fork = self.commit({SUITE: json.dumps(keys), "evals/cases.json": json.dumps(rows)})
        self.moved = self.commit({"evals/app.py": APP.format(name="main", quality=4)})
        self.head, self.merge = self.propose(self.fork, {"README.md": "Harmless"})
        git(self.folder, "checkout", "-q", "main")
        self.commit({"later.txt": "After the merge commit was made"})

    def commit(self, files):
        for name, text in files.items():
            (self.folder / name).write_text(text)
        git(self.folder, "add", "-A")
        git(self.folder, "commit", "-qm", f"Change {', '.join(files)}\n\nparent of no commit")
        return git(self.folder, "rev-parse", "HEAD")

    def propose(self, start, files):
        git(self.folder, "checkout", "-q", "--detach", start)
        head = self.commit(files)
        return head, self.merged(head, self.moved)

    def merged(self, head, into):
        git(self.folder, "checkout", "-q", "--detach", into)
        git(self.folder, "merge", "-q", "--no-ff", "--no-edit", head)
        git(self.folder, "update-ref", f"refs/pull/{head}/merge", "HEAD")
        return git(self.folder, "rev-parse", "HEAD")

    def clone(self, commit, options=("--depth=1",), *, persist=True):
        """Do as actions/checkout does."""
        self.clones += 1
        folder, header = self.folder.with_name(f"clone{self.clones}"), f"http.{self.url}/.extraheader"
        git(folder.parent, "init", "-q", folder)
        git(folder, "remote", "add", "origin", f"{self.url}/team/app")
        git(folder, "config", header, f"AUTHORIZATION: {GIT_CREDENTIALS}")
        git(folder, "fetch", "-q", "--no-tags", *options, "origin", commit)
        git(folder, "checkout", "-q", commit)
        if not persist:
            git(folder, "config", "--unset", header)
        return folder

    def pull_request(self, head=None, base=None):
        ends = {"head": {"sha": head or self.head}, "base": {"sha": base or self.fork, "ref": "main"}}
        return {"pull_request": {"number": 5, **ends}}

    def job(self, folder, event, inputs=None, **variables):
        return Job(
            folder, self.folder.parent, self.url, event, {"suite": SUITE, **(inputs or {})}, **variables
        )


@pytest.fixture
def server(tmp_path, github, judge_server):
    judge_server.answer = honest
    return Server(tmp_path, github, judge_server.judge())


@pytest.mark.parametrize("options", [["--depth=1"], [], ["--depth=1", "--filter=blob:none"]], ids=str)
@pytest.mark.parametrize("persist", [True, False])
def test_the_base_is_what_the_checkout_was_built_on(server, options, persist):
    queue = {"merge_group": {"base_sha": server.moved}}
    for commit, event, base in [
        (server.merge, server.pull_request(), server.moved),
        (server.head, server.pull_request(base=server.moved), server.fork),
        (server.merge, queue, server.moved),
    ]:
        folder = server.clone(commit, options, persist=persist)
        job = server.job(folder, event)
        assert job.step("base") == {"commit": base}, job.log
        assert "def answer" in git(folder, "show", f"{base}:evals/app.py", GIT_TERMINAL_PROMPT="0")
        assert GIT_CREDENTIALS not in job.log + ("" if persist else (folder / ".git/config").read_text())


def test_a_named_branch_is_fetched_and_a_push_has_no_base(server):
    folder, tip = server.clone(server.merge), git(server.folder, "rev-parse", "main")
    for against in ("main", "origin/main"):
        assert server.job(folder, server.pull_request(), {"against": against}).step("base") == {"commit": tip}
    assert server.job(folder, {"ref": "refs/heads/main"}).step("base") == {}


def test_a_checkout_of_another_user_in_a_subfolder_is_read(server):
    folder = server.clone(server.merge)
    inputs = {"suite": f"{folder.name}/{SUITE}"}
    job = server.job(folder.parent, server.pull_request(), inputs, GIT_TEST_ASSUME_DIFFERENT_OWNER="1")
    assert job.step("base") == {"commit": server.moved}
    assert git(folder, "rev-parse", "HEAD", **job.variables) == server.merge, "later steps can read it too"


def test_a_checkout_that_lacks_the_pull_request_is_given_no_commit(server):
    job = server.job(server.clone(server.moved), server.pull_request())
    assert job.step("base") == {"commit": "the-pull-requests-base"} and "::warning::" in job.log


def test_a_pull_request_reuses_mains_run_and_a_queue_stops_a_loss(server, github, tmp_path):
    code, decision, log = server.job(server.clone(server.moved), {}).run()
    assert (code, decision, log.count("made by main")) == (0, "none", 30)

    files = {"evals/app.py": APP.format(name="harmful", quality=2)}
    _, queued = server.propose(server.moved, files)
    event = {"merge_group": {"base_sha": server.moved}}
    partial = server.clone(queued, ["--depth=1", "--filter=blob:none"], persist=False)
    job = server.job(partial, event, GITHUB_SHA=queued)
    code, decision, log = job.run()
    assert (code, decision, log.count("made by harmful"), log.count("made by main")) == (1, "fail", 30, 0)
    assert github.statuses[-1]["path"].endswith(queued)
    assert "`app` is worse than `base`" in (tmp_path / "summary").read_text()

    code, decision, log = server.job(server.clone(server.merge), server.pull_request()).run()
    assert (code, decision) == (0, "pass") and "made by old" not in log, "main's loss is not the README's"


def test_the_pull_request_that_adds_the_suite_is_compared_too(server):
    merge = server.merged(server.fork, server.before_the_suite)
    event = server.pull_request(server.fork, server.before_the_suite)
    code, decision, log = server.job(server.clone(merge, persist=False), event).run()
    assert (code, decision, log.count("made by old")) == (0, "pass", 60), log


def test_the_manuals_gitlab_job(server):
    blocks = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/ci.md").read_text(encoding="utf-8"), re.DOTALL)
    job = parse_yaml(blocks[0], "ci.md")["shinpan"]
    [store] = job["cache"]["paths"]
    cache = server.folder.parent / "cache"

    def pipeline(commit, **bases):
        folder = server.clone(commit)
        variables = {f"CI_MERGE_REQUEST_{name}_SHA": each for name, each in bases.items()}
        variables["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        if cache.exists():
            cache.rename(folder / store)
        script = ["bash", "-eo", "pipefail", "-c", "\n".join(job["script"])]
        done = subprocess.run(script, cwd=folder, env=os.environ | variables, capture_output=True, text=True)
        (folder / store).rename(cache)
        failures = ElementTree.parse(folder / job["artifacts"]["reports"]["junit"]).findall(".//failure")
        return done.returncode, bool(failures), set(re.findall(r"made by (\w+)", done.stderr))

    assert pipeline(server.moved) == (0, False, {"main"})
    _, harmful = server.propose(server.moved, {"evals/app.py": APP.format(name="harmful", quality=2)})
    # Merged results and a merge train set both. The baseline is the run on `main`.
    assert pipeline(harmful, TARGET_BRANCH=server.moved, DIFF_BASE=server.fork) == (1, True, {"harmful"})
    assert pipeline(server.head, TARGET_BRANCH="", DIFF_BASE=server.fork) == (0, False, {"old"})
