"""The site's settings, on a small manual of their own. `.ci/run` builds the real one."""

import re
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.fixture
def built(tmp_path):
    pytest.importorskip("mkdocs", reason="it needs the dev extra")
    from mkdocs.commands.build import build
    from mkdocs.config import load_config

    for folder in ("docs", "scripts", "examples"):
        (tmp_path / folder).mkdir()
    shutil.copy(ROOT / "mkdocs.yml", tmp_path)
    shutil.copy(ROOT / "scripts/site_hooks.py", tmp_path / "scripts")

    def page(markdown, **settings):
        (tmp_path / "docs/index.md").write_text(markdown, encoding="utf-8")
        build(load_config(str(tmp_path / "mkdocs.yml"), nav=["index.md"], **settings))
        return (tmp_path / "site/index.html").read_text(encoding="utf-8")

    return page


def test_anchors_are_githubs_and_nothing_is_fetched(built):
    page = built("# Top\n## The `--out` flag\n## 判定の読み方\n## CI & tools\n## json_schema\n## Top\n")
    anchors = ["the---out-flag", "判定の読み方", "ci--tools", "json_schema", "top-1"]
    assert re.findall(r'<h2 id="(.*?)"', page) == anchors
    assert not re.search(r'<(script|link|img)[^>]*="(https?:)?//', page)


def test_a_link_out_of_the_manual_gives_the_path_or_the_address(built):
    markdown = "See [the suites](../examples), and not `[this](../code)`.\n\n```\n[or](../this)\n```\n"
    assert "the suites (<code>examples</code> in the repository)" in built(markdown)
    assert 'href="https://example.org/x/blob/HEAD/examples"' in built(
        markdown, repo_url="https://example.org/x"
    )


@pytest.mark.parametrize("target", ["absent.md", "#absent", "../absent", "/examples"])
def test_a_broken_link_fails_the_build(built, target):
    from mkdocs.exceptions import Abort

    with pytest.raises(Abort):
        built(f"# Top\n[There]({target})\n")
