"""Every command and snippet in the READMEs and the manual is run, or is listed here with the reason why not.

A new page with a block fails until PAGES names the files that its reader starts with.
"""

import json
import os
import re
import shlex
import sys
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

import pytest

from shinpan.execution import batch
from shinpan.suite.load import load_suite
from shinpan.suite.yaml_file import parse_yaml
from tests.docs import folders
from tests.docs.folders import ROOT
from tests.docs.reader import Reader, steps_in
from tests.docs.test_manual import VERBS
from tests.providers.batch_server import BatchApis
from tests.support.wire_server import WireServer


@dataclass(frozen=True)
class Page:
    files: Callable = lambda: None  # writes what the reader has before they begin
    decisions: str = ""  # of the page's runs, in order
    before: dict = field(default_factory=dict)  # by the start of a step, what the reader does just before it
    json_file: str = ""  # where the page's JSON blocks go, if it does not say


def start_again():
    Path("suite.yaml").unlink(missing_ok=True)


PAGES = {
    "README.md": Page(folders.everything, "fail " * 5, {"shinpan init": start_again}),
    "docs/tutorial.md": Page(folders.quiz, "fail fail"),
    "docs/cases.md": Page(folders.sources_of_cases),
    "docs/conversations.md": Page(
        folders.a_chatbot, "inconclusive", {'{"input"': folders.run_the_script_alone}, "cases.jsonl"
    ),
    "docs/edits.md": Page(folders.prompts, "none none fail fail"),
    "docs/spreadsheets.md": Page(folders.summaries, "fail fail"),
    "docs/systems.md": Page(
        folders.application, "fail fail fail fail", {"shinpan run": folders.worsen_the_application}
    ),
    "docs/agent-and-rag.md": Page(folders.worsened_code, "fail fail fail"),
    "docs/rules.md": Page(folders.outputs_to_check, "fail fail fail"),
    "docs/logs.md": Page(folders.logs, "fail"),
    "docs/ranking.md": Page(folders.prompts, "none none"),
    "docs/judgments.md": Page(folders.recorded_scores, "fail inconclusive inconclusive"),
    "docs/trust.md": Page(folders.a_judged_run),
    "docs/review.md": Page(folders.a_judged_run, "fail"),
    "docs/improving.md": Page(folders.a_judge_that_misses_dates, "fail"),
    "docs/ci.md": Page(folders.a_harmless_change),
    "docs/scale.md": Page(folders.a_harmless_change, "pass pass", {"shinpan run": folders.forget_replies}),
    "docs/reference/methods.md": Page(folders.a_harmless_change, "pass"),
    "docs/reference/providers.md": Page(folders.a_harmless_change, "pass"),
}

# By page and by the start of a step. `check_without_running` does what can be done with each.
NOT_RUN = {
    "README.md": {"python3 -m venv": "installs packages"},
    "docs/tutorial.md": {"on:": "needs GitHub; tests/reports/github runs the Action's steps"},
    "docs/ci.md": {"shinpan:": "needs GitLab; tests/reports/github/test_base.py runs its script"},
    "docs/judgments.md": {
        "prompts:": "is promptfoo's config",
        "PROMPTFOO_": "needs Node.js; the next command reads a file that promptfoo wrote",
    },
    "docs/scale.md": {'judge: "local:"': "joins a Ray cluster; tests/execution/test_ray.py starts one"},
    "docs/aws.md": {
        "shinpan aws": "downloads wheels, or needs the stack; tests/aws runs these on moto",
        "aws ": "deploys to AWS",
        "permissions:": "needs GitHub and AWS",
    },
    "docs/reference/files.md": {"export OTEL_": "sets up the user's own application"},
    "docs/reference/methods.md": {'["Gives': "is one cell of a file; tests/methods reads such cells"},
}

# The first is for contributors, and its one block is a diagram. The others are generated from the code.
NO_INSTRUCTIONS = {"architecture.md", "reference/commands.md", "reference/python.md", "reference/suite.md"}
WITH_BLOCKS = [
    page.relative_to(ROOT).as_posix()
    for page in sorted([ROOT / "README.md", *ROOT.glob("docs/**/*.md")])
    if any(steps_in(page)) and page not in {ROOT / "docs" / name for name in NO_INSTRUCTIONS}
]


def check_command(line):
    program, *words = shlex.split(line, comments=True)
    if program == "shinpan":
        verb = next(verb for verb in VERBS if tuple(words[: len(verb)]) == verb)
        VERBS[verb].make_context(verb[-1], words[len(verb) :])
    if "--parameter-overrides" in words:
        template = (ROOT / "src/shinpan/aws/template.yaml").read_text(encoding="utf-8")
        assert all(f"\n  {name}:" in template for name in re.findall(r" (\w+)=", line))
    for extra in re.findall(r"\[([a-z]+)\]", line):
        assert f"\n{extra} = [" in (ROOT / "pyproject.toml").read_text(encoding="utf-8")


def check_without_running(step):
    if step.language == "sh":
        check_command(step.text)
        return
    keys = json.loads(step.text) if step.language == "json" else parse_yaml(step.text, "the page")
    if "executor" in keys:
        load_suite({"data": "cases.csv", "criteria": ["accuracy"], **keys})
    inputs = parse_yaml((ROOT / "action.yml").read_text(encoding="utf-8"), "action.yml")["inputs"]
    for job in keys["jobs"].values() if "jobs" in keys else ():
        for each in job["steps"]:
            if "run" in each:
                check_command(each["run"])
            elif "/shinpan@" in each["uses"]:
                assert each["with"].keys() <= inputs.keys()


@pytest.fixture
def server():
    apis = BatchApis(folders.model)

    def answer(received):
        if received.path == "/chat":  # an application's own endpoint
            return {"reply": {"text": folders.answer("careful", received.body["question"])}}
        return apis(received)

    with WireServer(answer) as serving:
        yield serving


@pytest.fixture
def reader(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
    monkeypatch.setenv("OPENAI_API_KEY", "a-key-for-the-fake-server")
    monkeypatch.setenv("APP_TOKEN", "a-token-for-the-fake-server")
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setattr(batch, "FIRST_PAUSE", 0.001)
    return Reader(server.url, folders.peoples_score)


def follow(name, reader, **before):
    page, not_run = PAGES.get(name, Page()), NOT_RUN.get(name, {})
    steps = list(steps_in(ROOT / name))
    for start in (*not_run, *page.before):
        assert any(step.text.startswith(start) for step in steps), f"No step starts with {start}"
    page.files()
    for step in steps:
        if step.text.startswith(tuple(not_run)):
            check_without_running(step)
            continue
        for start, action in (page.before | before).items():
            if step.text.startswith(start):
                action()
        reader.take(replace(step, file=step.file or page.json_file) if step.language == "json" else step)
    assert reader.decisions == page.decisions.split()


TESTED_BELOW = ("docs/tutorial.md", "docs/reference/providers.md")


def test_only_pages_with_blocks_are_listed():
    assert PAGES.keys() | NOT_RUN.keys() == set(WITH_BLOCKS)


@pytest.mark.parametrize("name", [name for name in WITH_BLOCKS if name not in TESTED_BELOW])
def test_a_reader_can_follow_the_page(name, reader):
    follow(name, reader)


def test_the_japanese_readme_has_the_same_commands():
    japanese = [step.text.removesuffix(" --language ja") for step in steps_in(ROOT / "README.ja.md")]
    assert japanese == [step.text for step in steps_in(ROOT / "README.md")]


def test_the_tutorial_ends_in_a_corrected_result_that_cost_no_more_calls(reader, server):
    follow("docs/tutorial.md", reader, **{"shinpan review": server.received.clear})
    [first, *_] = json.loads(Path("report/result.json").read_text())["comparisons"]
    assert first["estimate"] == pytest.approx(-4, abs=0.05) and first["judge_only"] and not server.received


def test_the_function_judge_of_the_manual_is_asked_and_found_blind(reader):
    follow("docs/reference/providers.md", reader)
    assert reader.names["result"].judge_skill[0].controls.usual_score == 3


@pytest.mark.parametrize("block", ["sh\nmake all", "toml\nkey = 1", "\nplain", "sh\nshinpan run absent.yaml"])
def test_a_block_that_does_not_run_is_noticed(block, reader):
    Path("page.md").write_text(f"```{block}\n```\n")
    [step] = steps_in(Path("page.md"))
    with pytest.raises(AssertionError):
        reader.take(step)
