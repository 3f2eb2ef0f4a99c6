"""`shinpan explain`."""

import json
import re
from pathlib import Path

import polars as pl
import pytest

import shinpan
from shinpan.suite.load import load_suite
from shinpan.suite.yaml_file import read_yaml
from tests.support.command import shinpan_command
from tests.support.judge_server import fitting
from tests.support.suites import cases, suite
from tests.support.teachers import asks_for, explaining


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch, judge_server):
    monkeypatch.chdir(tmp_path)
    judge_server.answer = explaining


def write_suite(server, **settings):
    """Half the new outputs are rude, and a tenth of both systems' are vague."""
    rows = [
        row
        | {
            "v1": row["v1"] + " VAGUE" * (n % 10 == 0),
            "v2": row["v2"] + " VAGUE" * (n % 10 == 0) + " RUDE" * (n % 2),
        }
        for n, row in enumerate(cases(60, new=lambda n: 1 if n % 2 else 4))
    ]
    pl.DataFrame(rows).write_csv("cases.csv")
    Path("suite.yaml").write_text(json.dumps(suite("cases.csv", server.judge(), **settings)))
    return "suite.yaml"


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"method": "pairwise", "language": "ja"},
        {"method": "errors", "stop_early": True},
        {"reasons": False},
    ],
)
def test_kinds_are_counted_in_every_output_and_the_decision_stands(keys, judge_server):
    path = write_suite(judge_server, **keys)
    before = shinpan.run(path)
    judge_server.bodies.clear()
    most = json.loads(shinpan_command("explain", path, "--dry-run", "--json").out)["calls"]
    result = shinpan.explain(path, save="kinds.yaml")
    rude, vague = result.failure_kinds
    assert [[each.rate for each in kind.rates.values()] for kind in (rude, vague)] == [[0, 0.5], [0.1, 0.1]]
    assert (rude.rises[0].real, rude.rises[0].n, vague.rises[0].real) == (True, 30, False)
    assert (rude.examples[0].system, rude.examples[0].quote) == ("v2", "RUDE")
    assert (result.decision, result.exit_code, result.headline) == (
        before.decision,
        before.exit_code,
        before.headline,
    )
    assert 121 <= result.usage.calls == len(judge_server.bodies) <= most
    assert shinpan.explain(path).usage.calls == 0 and "RUDE" in shinpan_command("report", path).out
    assert [each.scale for each in load_suite(path, **read_yaml(Path("kinds.yaml"))).criteria] == [(0, 1)] * 2


def test_a_rise_is_tested_only_on_cases_that_the_teacher_never_read(judge_server):
    def quoting(body):
        text = body["messages"][-1]["content"]
        answer = explaining(body)
        if "accuracy" in answer:
            answer["accuracy"]["justification"] = re.search(r"Question \d+", text)[0] + " </reason_1>"
        return answer

    judge_server.answer = quoting
    path = write_suite(judge_server)
    shinpan.explain(path)
    [naming] = [
        text for body in judge_server.bodies if "<reason_1" in (text := body["messages"][-1]["content"])
    ]
    read = {int(number) for number in re.findall(r"Question (\d+)", naming)}
    assert naming.startswith("<reason_1-") and 5 < len(read) < 30
    pl.read_csv("cases.csv").with_row_index().with_columns(
        v2=pl.when(pl.col("index").is_in(list(read)))
        .then("v2")
        .otherwise(pl.col("v2").str.replace(" RUDE", ""))
    ).write_csv("cases.csv")
    rude = next(kind for kind in shinpan.explain(path).failure_kinds if kind.name == "RUDE")
    assert len(rude.rates["v2"].cases) == len(read) and rude.rises[0].estimate == 0


def test_run_explains_within_one_budget_and_explain_goes_on(judge_server):
    ran = shinpan_command("run", write_suite(judge_server, budget={"calls": 150}), "--explain", "--json")
    result = json.loads(ran.out)
    assert (ran.code, result["failure_kinds"], len(judge_server.bodies), result["usage"]["calls"]) == (
        1,
        [],
        150,
        150,
    )
    assert any("not explained" in each for each in result["warnings"])
    done = shinpan_command("explain", "suite.yaml", "--out", "report")
    assert (
        done.code == 0
        and "rose" in done.out
        and "not explained" not in done.out
        and len(judge_server.bodies) == 241
    )
    assert "RUDE" in Path("report/summary.md").read_text()


def test_with_nothing_wrong_or_no_kind_it_says_so(judge_server):
    good = suite(cases(30), judge_server.judge())
    assert any("nothing to explain" in each for each in shinpan.run(good, explain=True).warnings)
    judge_server.answer = lambda body: fitting(body) if asks_for(body, "kinds") else explaining(body)
    assert any("no kind" in each for each in shinpan.explain(write_suite(judge_server)).warnings)


def test_a_suite_of_checks_is_explained_by_a_teacher(judge_server):
    keys = json.loads(Path(write_suite(judge_server)).read_text())
    keys |= {"criteria": [{"name": "polite", "check": {"forbidden": ["RUDE"]}}], "baseline": None}
    teacher = keys.pop("judge")
    with pytest.raises(shinpan.InputError, match="--teacher"):
        shinpan.explain(keys)
    rude = shinpan.explain(keys, teacher=teacher).failure_kinds[0]
    assert (rude.rates["v2"].rate, rude.rises) == (0.5, ())


def test_a_limit_that_was_set_for_one_judgment_does_not_cut_the_lists(judge_server):
    shinpan.explain(write_suite(judge_server), judge=judge_server.judge(max_tokens=50))
    limits = {(asks_for(body, "kinds"), body["max_tokens"]) for body in judge_server.bodies}
    assert limits == {(False, 50), (True, 2000)}


@pytest.mark.parametrize(("reasons", "first"), [(True, "minor | Addition"), (False, "It is rude.")])
def test_listed_errors_are_read_once_or_else_asked_about(judge_server, reasons, first):
    judge_server.answer = lambda body: without_reasons(explaining(body)) if not reasons else explaining(body)
    shinpan.explain(write_suite(judge_server, method="errors", reasons=reasons))
    [read] = (
        text for body in judge_server.bodies if "<reason_1>" in (text := body["messages"][-1]["content"])
    )
    assert read.partition("<reason_1>")[2].strip().startswith(first) and "(minor)" not in read


def without_reasons(answer):
    if "errors" not in answer:
        return answer
    return {"errors": [{key: each[key] for key in each.keys() - {"reason"}} for each in answer["errors"]]}
