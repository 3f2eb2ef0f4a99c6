"""`history`, `report` and `export`, as a user types them."""

import json
import re

import polars as pl
import pytest
from playwright.sync_api import expect
from rich.cells import cell_len
from typer.testing import CliRunner

import shinpan
from shinpan.cli.app import app
from shinpan.errors import InputError
from shinpan.result import score_style
from tests.reports import runs


def typed(*words):
    result = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Runs 1 and 2 are of the suite `support`, and run 3 is of `duel`."""
    folder = tmp_path_factory.mktemp("project")
    pl.DataFrame(runs.rows()).write_csv(folder / "cases.csv")
    for name, changes in {"support": {}, "duel": {"method": "pairwise", "criteria": []}, "unrun": {}}.items():
        suite = runs.settings(data="cases.csv", **changes)
        (folder / f"{name}.yaml").write_text(json.dumps(suite), encoding="utf-8")
    for name, limit in (("support", 10), ("support", None), ("duel", None)):
        shinpan.run(folder / f"{name}.yaml", judge=runs.judge_saying("A reason."), limit=limit)
    return folder


def test_the_store_is_found_by_suite_by_option_or_here(folder, monkeypatch):
    def ids(*words):
        return [run["id"] for run in json.loads(typed("history", "--json", *words))["runs"]]

    assert ids(folder / "support.yaml") == [1, 2]
    assert ids("--store", folder / ".shinpan", "--last", 2) == [2, 3]
    monkeypatch.chdir(folder)
    assert ids() == [1, 2, 3]


def test_history_lists_runs_and_each_criterions_course(folder):
    text = typed("history", folder / "support.yaml")
    assert "support over time" in text
    assert "accuracy: mean score" in text
    assert text.index("Fail") < text.index("over time")


@pytest.mark.parametrize("language", ["en", "ja"])
def test_each_runs_name_and_figures_fit_80_columns_however_many_criteria(tmp_path, monkeypatch, language):
    monkeypatch.setenv("COLUMNS", "80")
    criteria = [{"name": f"{name}_{place}"} for place in range(5) for name in ("faithfulness", "丁寧さ")]
    suite = {"data": runs.rows(6), "judge": runs.judge_saying("So."), **runs.settings(criteria=criteria)}
    result = shinpan.run(suite, store=tmp_path, run_name="短くした版")
    lines = typed("history", "--store", tmp_path, "--language", language).splitlines()
    assert max(map(cell_len, lines)) <= 80 and "…" not in "".join(lines)
    rows = [line.split() for line in lines if "短くした版" in line]
    assert len(rows) > 1 and {row[0] for row in rows} == {"1"}
    means = [score_style(each.scale)(each.mean) for each in result.systems if each.system == "v2"]
    assert [cell for row in rows for cell in row if re.fullmatch(r"\d\.\d+", cell)] == means


def test_history_plots_the_criteria_and_the_judges_bias(folder, show, tmp_path):
    typed("history", "--store", folder / ".shinpan", "--out", tmp_path)
    page = show((tmp_path / "history.html").read_text(encoding="utf-8"))
    for name in ("丁寧さ: mean score", "overall: win rate", "Position consistency", "Preference fairness"):
        expect(page.get_by_role("img", name=name)).to_be_visible()
    expect(page.get_by_role("img", name="accuracy: mean score")).to_contain_text("#2")
    assert page.locator(".runs tbody").count() == 3
    assert not page.locator("main :is(a[href], button, input)").count()  # those need the app's server


def test_report_rebuilds_any_run_in_either_language(folder, tmp_path):
    assert json.loads(typed("report", folder / "support.yaml", "--json"))["cases"]["judged"] == 36
    typed("report", folder / "support.yaml", "--run", 1, "--language", "ja", "--out", tmp_path)
    assert json.loads((tmp_path / "result.json").read_bytes())["cases"]["judged"] == 10
    assert '<html lang="ja">' in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_an_export_from_the_store_analyses_to_that_runs_result(folder, tmp_path):
    typed("export", folder / "duel.yaml", "--out", tmp_path / "duel.xlsx")
    stored = json.loads(typed("report", folder / "duel.yaml", "--json"))
    assert shinpan.analyze(tmp_path / "duel.xlsx").to_dict() == stored


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["history", "--store", "elsewhere"], "no store at elsewhere"),
        (["history", "unrun.yaml"], "no run of 'unrun'.*support, duel"),
        (["report", "--run", "9"], "no run 9"),
        (["export", "--what", "labels", "--out", "x.csv"], "no human labels"),
        (["export", "--what", "training", "--out", "x.jsonl"], "from a suite"),
    ],
)
def test_mistakes_name_their_remedy_and_leave_nothing_behind(folder, monkeypatch, words, message):
    monkeypatch.chdir(folder)
    before = set(folder.iterdir())
    with pytest.raises(InputError, match=message):
        typed(*words)
    assert set(folder.iterdir()) == before
