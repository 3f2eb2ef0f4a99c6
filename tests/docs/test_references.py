"""The generated references are current, and describe every key, option and public name."""

import re

import pytest

import shinpan
from scripts import references
from shinpan.cli.app import app
from shinpan.suite.load import suite_schema


@pytest.fixture(scope="module")
def pages():
    return references.pages()


def test_the_references_are_current(pages):
    written = {page.name: page.read_text(encoding="utf-8") for page in references.FOLDER.glob("*.md")}
    stale = [name for name, text in pages.items() if written.get(name) != text]
    assert not stale, "docs/reference is stale. Run `python scripts/references.py`, and commit the pages."


def test_everything_is_described(pages):
    remedy = "Give each a help text or a docstring in src, then run `python scripts/references.py`."
    assert references.undescribed(pages) == [], remedy


def test_every_suite_key_has_a_row(pages):
    whole = suite_schema()
    keys = {key for part in (whole, *whole["$defs"].values()) for key in part["properties"]}
    assert set(re.findall(r"^\| `(?:\S+\.)?(\w+)` \|", pages["suite.md"], re.MULTILINE)) == keys


def test_every_public_name_is_shown(pages):
    for name in (*shinpan.__all__, "assert_case", "assert_passes"):
        assert re.search(rf"shinpan\.(testing\.)?{name}\b|## The {name} class", pages["python.md"]), name


def test_what_is_added_appears_and_must_be_described(monkeypatch):
    def novel(depth: int = 3) -> None:
        pass

    monkeypatch.setattr(app, "registered_commands", list(app.registered_commands))
    app.command()(novel)
    monkeypatch.setattr(shinpan, "__all__", [*shinpan.__all__, "novel"])
    monkeypatch.setattr(shinpan, "novel", novel, raising=False)
    pages = references.pages()
    assert "`shinpan.novel(depth=3)`" in pages["python.md"]
    lacking = [line.split(":")[0] for line in references.undescribed(pages)]
    assert lacking == ["novel", "- `--depth`", "novel"]
