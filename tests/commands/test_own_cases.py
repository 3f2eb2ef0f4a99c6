"""Model-written cases in a run: their count, the guard on the user's own, and the advice to write more."""

import io
import json
import shlex

import polars as pl
import pytest
from rich.console import Console

import shinpan
from shinpan.reports.result import summary_report
from shinpan.reports.terminal import print_report
from tests.support.command import shinpan_command

CHECK = {"name": "right", "check": {"contains": "reference"}}
WRITTEN = "model:documents"


def cases(lost=0, own=12, written=100, **of_own):
    """The first `lost` of the own cases go wrong, and as many model-written ones come right."""

    def row(id, old, new, **cells):
        said = {"old": f"Old {id}: {'yes' if old else 'no'}", "new": f"New {id}: {'yes' if new else 'no'}"}
        return {"id": id, "input": f"Question {id}?", "reference": "yes", **said, **cells}

    return [
        *(row(f"w{n}", n >= lost, True, origin=WRITTEN) for n in range(written)),
        *(row(f"own{n}", True, n >= lost, **{"origin": "user"} | of_own) for n in range(own)),
    ]


@pytest.fixture
def run(tmp_path):
    def run(rows, **keys):
        suite = {"data": rows, "systems": ["old", "new"], "baseline": "old", "criteria": [CHECK]}
        options = {name: keys.pop(name) for name in ("limit", "out") if name in keys}
        suite = {key: value for key, value in (suite | keys).items() if value is not None}
        return shinpan.run(suite, store=tmp_path / "store", **options)

    return run


def test_a_loss_in_the_own_cases_fails_in_every_report_and_in_the_export(run, tmp_path):
    result = run(cases(lost=7), out=tmp_path / "report")
    assert result.decision == "fail" and result.comparisons[0].estimate == 0
    assert result.headline.startswith("In your 12 own cases, `new` is clearly worse than `old` on `right`.")
    assert result.wording("ja").headline.startswith("手持ちのケース 12 件では、")
    assert [(each.guard, each.of_own_cases) for each in result.guards] == [("own_cases", True)]
    assert (result.cases.model_written, result.own_cases.n) == (100, 12)
    assert result.own_cases.comparisons[0].estimate == pytest.approx(-7 / 12)
    for name in ("summary.md", "report.html"):
        text = (tmp_path / "report" / name).read_text(encoding="utf-8")
        assert "Model-written cases: 100, beside 12 of your own." in text and "right, your own cases" in text
    export = tmp_path / "report/judgments.csv"
    again = shinpan.analyze(export)
    assert (again.headline, again.cases, again.own_cases) == (result.headline, result.cases, result.own_cases)
    assert shinpan.analyze(export, gate={"guards": {"own_cases": False}}).decision == "pass"


def test_a_loss_that_is_too_small_to_prove_passes_and_is_named(run):
    assert "own" not in run(cases()).headline
    result = run(cases(lost=2))
    assert result.decision == "pass" and "too few to prove a loss" in result.headline


@pytest.mark.parametrize("cells", [{"origin": ""}, {"origin": "model:documents, checked"}, {"task": "ours"}])
def test_a_case_with_any_other_origin_is_the_users_own(run, cells):
    assert [each.guard for each in run(cases(lost=7, **cells)).guards] == ["own_cases"]


def test_an_origin_that_means_something_else_changes_nothing(run):
    flights = [row | {"origin": "Osaka" if row["origin"] == WRITTEN else "Oslo"} for row in cases(lost=7)]
    result = run(flights)
    assert (result.decision, result.cases.model_written, result.own_cases) == ("pass", 0, None)
    ours = [{"Case Origin": " Model:Examples" if row["origin"] == "Osaka" else ""} | row for row in flights]
    assert run(ours).decision == "fail"


def test_own_cases_in_one_group_withhold_a_pass(run):
    result = run(cases(lost=7, group="ours"))
    assert result.decision == "inconclusive" and "seems worse" in result.headline


def test_a_quarter_of_the_own_cases_unjudged_withholds_a_pass():
    scores = [
        {"id": row["id"], "origin": row["origin"], "system": system, "score": None if at >= 109 else at % 2}
        for at, row in enumerate(cases())
        for system in ("old", "new")
    ]
    result = shinpan.analyze(scores, baseline="old")
    assert result.decision == "inconclusive"
    assert result.headline.startswith("In your 12 own cases, missing judgments")


def test_a_result_says_when_every_case_is_model_written(run, tmp_path):
    result = run(cases(own=0), language="ja", out=tmp_path / "report")
    assert any("Every case is model-written" in each for each in result.warnings)
    assert "ケースはすべてモデルが作成" in (tmp_path / "report/summary.md").read_text(encoding="utf-8")


@pytest.mark.parametrize(("lost", "decision"), [(0, "pass"), (7, "fail")])
def test_an_early_stop_judges_the_own_cases_before_it_passes(run, tmp_path, lost, decision):
    result = run(cases(lost, written=300), stop_early=True, gate={"margin": 0.1}, out=tmp_path / "report")
    assert (result.decision, result.own_cases.n, result.early_stop.stopped) == (decision, 12, True)
    assert result.cases.judged == result.cases_frame()["id"].n_unique() < 200
    assert '"own0"' in (tmp_path / "report/report.html").read_text(encoding="utf-8")
    assert shinpan.analyze(tmp_path / "report/judgments.csv").headline == result.headline


@pytest.mark.parametrize("key", ["limit", "sample"])
def test_a_part_of_the_cases_takes_the_own_first(run, key):
    result = run(cases(lost=7), **{key: 40})
    assert (result.decision, result.own_cases.n, result.cases.model_written) == ("fail", 12, 28)


def test_a_floor_holds_for_the_own_cases_of_each_ranked_system(run):
    result = run(cases(lost=8, written=300), baseline=None, gate={"min": {"right": 0.85}}, stop_early=True)
    assert result.candidates == {"new": "fail", "old": "pass"}
    assert result.headline.startswith("In your 12 own cases, `new` misses the minimum")


def test_saved_runs_are_guarded_and_must_have_the_own_cases(run, tmp_path):
    def alone(rows, side):
        return {"data": [row | {"bot": row[side]} for row in rows], "systems": ["bot"], "criteria": [CHECK]}

    store, rows = tmp_path / "store", cases(lost=7)
    for suite in (alone(rows, "old"), alone(rows, "new"), alone(rows[:100], "old"), alone(rows[:100], "new")):
        shinpan.run(suite, store=store)
    today = alone(rows, "new")
    assert shinpan.compare(today, 1, 2, store=store).decision == "fail"
    assert "without your own cases" in shinpan.compare(today, 1, 4, store=store).headline
    for pinned, words in ((1, "In your 12 own cases"), (3, "without your own cases")):
        shinpan.pin(today, pinned, store=store)
        assert words in shinpan.run(today, store=store).headline


def test_recorded_judgments_take_their_origins_from_the_case_file():
    rows = cases(lost=7)
    scores = [
        {"id": row["id"], "system": system, "score": int(row[system].endswith("yes"))}
        for row in rows
        for system in ("old", "new")
    ]
    known = [{"id": row["id"], "origin": row["origin"]} for row in rows]
    assert shinpan.analyze(scores, baseline="old").decision == "pass"
    assert shinpan.analyze(scores, baseline="old", cases=known).decision == "fail"
    for kept in (scores[:200], [*scores[:200], *scores[200:214:2], *scores[214:]]):
        assert shinpan.analyze(kept, baseline="old", cases=known).decision != "pass"


def commands_in(advice):
    return [shlex.split(each.split("`")[-2]) for each in advice if "shinpan cases" in each]


@pytest.fixture
def in_a_file(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run_file(rows, name="my cases.csv", **keys):
        table = pl.DataFrame(rows)
        table.write_csv(name) if name.endswith("csv") else table.write_ndjson(name)
        systems = {"old": {"python": lambda case: case["old"]}, "new": {"python": lambda case: case["new"]}}
        return run(name, **{"systems": systems} | keys)

    return run_file


def test_advice_for_more_cases_gives_the_command_that_writes_them(in_a_file):
    result = in_a_file(cases(written=0))
    count = str(result.needs[0].count)
    [command] = commands_in(result.advice)
    assert command[:5] == ["shinpan", "cases", "my cases.csv", "--count", count]
    assert command[-2:] == ["--out", "my cases.jsonl"]
    assert commands_in(result.wording("ja").advice) == [command]

    judge = {"model": "openai:large", "base_url": "https://private.example/v1"}
    result = in_a_file(cases(written=5), "cases.jsonl", judge=judge)
    options = f"--count {5 + result.needs[0].count} --model openai:large --base-url URL --out cases.jsonl"
    assert commands_in(result.advice) == [f"shinpan cases DOCUMENTS {options}".split()]


def test_the_terminal_never_breaks_the_command(in_a_file):
    result, screen = in_a_file(cases(written=0)), io.StringIO()
    print_report(summary_report(result), Console(file=screen, width=60))
    assert commands_in(screen.getvalue().splitlines()) == commands_in(result.advice)


def test_no_command_is_given_where_new_cases_would_not_help(in_a_file):
    assert not commands_in(in_a_file(cases(written=0), systems=["old", "new"]).advice)
    advice = in_a_file(cases(), limit=20).advice
    assert not commands_in(advice) and not any("Add about" in each for each in advice)
    assert any("`--limit`" in each for each in advice)


def generated(count):
    return [
        {"id": f"q{n}", "input": f"Question {n}?", "reference": f"Answer {n % 3}.", "task": "plain"}
        | ({"quote": ["One quote.", "Two."], "source": ["a.md", "b.md"]} if n % 2 else {})
        | ({} if n % 2 else {"quote": f"A much longer quote than the question, {n}.", "source": "a.md"})
        | {"quote_2": f"A second quote, {n}.", "source_2": "b.md", "group": f"g{n}", "origin": WRITTEN}
        for n in range(count)
    ]


def test_init_reads_generated_cases(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "cases.jsonl").write_text("".join(json.dumps(row) + "\n" for row in generated(12)))
    ran = shinpan_command("init", "cases.jsonl")
    assert ran.code == 2 and "say what to run on them" in " ".join(ran.err.split())
    ran = shinpan_command("init", "cases.jsonl", "--model", "openai:bot", "--judge", "openai:large")
    assert "shinpan cases DOCUMENTS --count 100 --model openai:large --out cases.jsonl" in ran.out
    suite = (tmp_path / "suite.yaml").read_text()
    assert "same answer to the question as the reference" in suite
    assert not any(f'"{name}"' in suite + ran.out for name in ("quote", "source", "quote_2", "origin"))


def test_init_on_documents_says_to_write_cases_first(tmp_path):
    (tmp_path / "docs/a").mkdir(parents=True)
    (tmp_path / "docs/a/Help.MD").write_text("# Help")
    ran = shinpan_command("init", tmp_path / "docs", "--out", tmp_path / "suite.yaml")
    assert ran.code == 2 and "shinpan cases" in ran.err and not (tmp_path / "suite.yaml").exists()
