"""The manual against the product: its suites load, its commands exist and its links lead somewhere."""

import re
from pathlib import Path

import pytest
import typer.main

from shinpan.cli.app import app
from shinpan.suite.load import load_suite
from shinpan.suite.yaml_file import parse_yaml
from tests.support.command import commands_in

ROOT = Path(__file__).parents[2]
PATTERNS = ("README*.md", "docs/**/*.md", "examples/*/README.md", "benchmarks/**/README.md")
PAGES = sorted(page for pattern in PATTERNS for page in ROOT.glob(pattern))
TEXT_FILES = {".py", ".toml", ".jinja", ".yaml", ".yml", ".html", ".js"}


def name_of(page):
    return str(page.relative_to(ROOT))


each_page = pytest.mark.parametrize("page", PAGES, ids=name_of)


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


def assert_exists(target, anchor):
    assert target.exists(), target
    if anchor:
        headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
        assert anchor in [re.sub(r"[^\w\- ]", "", each).lower().replace(" ", "-") for each in headings]


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=name_of)
def test_links_lead_to_files_and_headings(page):
    prose = re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        assert_exists(page.parent / path if path else page, anchor)


def test_pages_that_the_code_names_exist():
    """Messages, comments and templates name a page by its path from the repository's root."""
    files = [ROOT / "action.yml", ROOT / "CHANGELOG.md", ROOT / "pyproject.toml"]
    for folder in ("src", "benchmarks", "examples", "scripts"):
        files += (file for file in (ROOT / folder).rglob("*") if file.suffix in TEXT_FILES)
    named = [
        found
        for file in files
        for found in re.findall(
            r"(?<![\w/])((?:docs|benchmarks)/[\w/-]+\.md)#?([\w-]*)", file.read_text(encoding="utf-8")
        )
    ]
    assert named
    for path, anchor in named:
        assert_exists(ROOT / path, anchor)


def test_the_index_links_to_every_page():
    linked = re.findall(r"\]\(([^)#]+)", (ROOT / "docs/README.md").read_text(encoding="utf-8"))
    pages = {page.relative_to(ROOT / "docs").as_posix() for page in ROOT.glob("docs/**/*.md")}
    assert pages - set(linked) == {"README.md"}
