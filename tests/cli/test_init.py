import json
from pathlib import Path

import pytest

from shinpan.pipeline.resolve.loading import load_suite
from shinpan.suite.templates import TEMPLATES
from tests.support.command import shinpan_command


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("language", ["en", "ja"])
@pytest.mark.parametrize("template", TEMPLATES)
def test_every_template_gives_a_suite_that_runs(template, language, judge_server):
    judge = ("--judge", "openai:fake", "--base-url", judge_server.base_url)
    assert shinpan_command("init", "--template", template, "--language", language, *judge).code == 0
    result = json.loads(shinpan_command("run", "suite.yaml", "--json").out)
    assert result["comparisons"] and result["usage"]["calls"] and not result["missing"]
    assert load_suite("suite.yaml").language == language


@pytest.mark.parametrize(
    ("header", "systems", "baseline"),
    [
        ("id,transcript,summary_v1,summary_v2", {"v1": "summary_v1", "v2": "summary_v2"}, "v1"),
        ("No,question,new,old", {"new": "new", "old": "old"}, "old"),
        ("番号,通話内容,新版の要約,旧版の要約", {"新版": "新版の要約", "旧版": "旧版の要約"}, "旧版"),
    ],
)
def test_columns_and_the_baseline_are_guessed(header, systems, baseline):
    rows = "".join(f"\n{n},The whole of call number {n},One summary {n},Another {n}" for n in range(4))
    Path("calls.csv").write_text(header + rows, encoding="utf-8")
    assert shinpan_command("init", "calls.csv").code == 0
    suite = load_suite("suite.yaml")
    assert (suite.systems, suite.baseline) == (systems, baseline)
    assert "Judging 4 cases" in shinpan_command("run", "suite.yaml", "--dry-run").out


def test_a_suite_is_not_overwritten():
    Path("suite.yaml").write_text("mine")
    ran = shinpan_command("init")
    assert (ran.code, Path("suite.yaml").read_text()) == (2, "mine") and "--force" in ran.err
