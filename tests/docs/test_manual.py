"""The manual against the product: its suites load, its commands exist and its links lead somewhere."""

import json
import re
from pathlib import Path

import pytest
import typer.main

from shinpan.cli.app import app
from shinpan.suite.load import load_suite
from shinpan.suite.yaml_file import parse_yaml
from tests.support.command import commands_in, shinpan_command
from tests.support.suites import cases, honest, suite

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("README*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*/README.md")])
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def verbs(group=None, path=()):
    for name, command in (group or typer.main.get_command(app)).commands.items():
        if hasattr(command, "commands"):
            yield from verbs(command, (*path, name))
        else:
            yield (*path, name), command


VERBS = dict(verbs())


@each_page
def test_suites_load(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for block in blocks(page, "yaml"):
        for rubric in re.findall(r"rubric: (\S+\.yaml)", block):
            Path(rubric).parent.mkdir(exist_ok=True)
            Path(rubric).write_text("guidelines: [Be strict.]")
        written = parse_yaml(block, page.name)
        if "data" in written:
            assert load_suite(written).name == "suite"


@each_page
def test_commands_use_real_verbs_and_options(page):
    for _, *words in (words for words in commands_in(page) if words[0] == "shinpan"):
        command = VERBS.get(tuple(words[:2])) or VERBS[(words[0],)]
        known = {name for each in command.params for name in (*each.opts, *each.secondary_opts)}
        assert {word.split("=")[0] for word in words if word.startswith("--")} <= known


@each_page
def test_links_lead_to_files_and_headings(page):
    prose = re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w\- ]", "", each).lower().replace(" ", "-") for each in headings]


@pytest.mark.parametrize("name", ["suite.md", "ci.md", "providers.md"])
def test_python_examples_run(name, tmp_path, monkeypatch, judge_server):
    monkeypatch.chdir(tmp_path)
    judge_server.answer = honest
    Path("cases.json").write_text(json.dumps(cases(30)))
    Path("suite.yaml").write_text(json.dumps(suite("cases.json", judge_server.judge())))
    defined = {}
    for block in blocks(ROOT / "docs" / name, "python"):
        exec(block, defined)
        for test in (value for key, value in defined.items() if key.startswith("test_")):
            test()
    # The manual's function judge is a stub that gives every output 3, so it judges all and passes nothing.
    assert judge_server.bodies or defined["result"].judge_skill[0].controls.usual_score == 3


@pytest.mark.parametrize("verb", VERBS, ids=" ".join)
def test_every_help_has_an_example(verb):
    assert re.search(
        rf"Examples?:\n.*shinpan {' '.join(verb)}", shinpan_command(*verb, "--help").out, re.DOTALL
    )
