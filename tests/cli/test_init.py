import json
from pathlib import Path

import pytest

from shinpan.suite.load import load_suite
from shinpan.suite.templates import TEMPLATES
from tests.support.agents import call, conversation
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


def suite_for(rows, *options):
    Path("cases.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    ran = shinpan_command("init", "cases.jsonl", *options)
    assert ran.code == 0, ran.err
    suite = load_suite("suite.yaml")
    return suite, {each.name: each for each in suite.criteria}, ran.out


@pytest.mark.parametrize(("old_calls", "max_failures"), [("pay", 0), ("wait", None)])
def test_an_agents_columns_are_recognised_and_what_the_baseline_always_passes_is_a_rule(
    old_calls, max_failures
):
    row = {"input": "Pay it.", "policy": "Ask first.", "Expected Tools": ["pay"], "must_pass": True}
    outputs = {"old": conversation(call(old_calls)), "new": conversation(call("pay"))}
    suite, criteria, said = suite_for([{"id": n} | row | outputs for n in range(3)])
    assert (list(suite.systems), suite.columns) == (["old", "new"], {"context": "policy"})
    assert list(criteria) == ["tool_calls", "task_done", "policy_kept", "no_card_number"]
    assert (criteria["tool_calls"].max_failures, criteria["no_card_number"].max_failures) == (max_failures, 0)
    assert "tool_calls, from the column 'Expected Tools'" in said and "must_pass: 3 of the cases" in said


def test_a_retrievers_columns_are_recognised_and_are_not_taken_for_outputs():
    rows = [
        {"question": f"Why {n}?", "answer_old": f"So {n}.", "answer_new": f"Thus {n}.", "gold_ids": [f"d{n}"]}
        | {
            f"{field}_{name}": [f"d{n}", "x", "y"]
            for field in ("context", "retrieved")
            for name in ("old", "new")
        }
        for n in range(3)
    ]
    suite, criteria, _ = suite_for(rows)
    assert (list(suite.systems), suite.columns, criteria["ndcg"].check.retrieval.k) == (["old", "new"], {}, 3)
    assert {"recall", "groundedness", "retrieval_relevance", "retrieval_sufficiency"} < criteria.keys()


@pytest.mark.parametrize(
    ("cells", "max_failures"), [(["30 days"] * 2, [0]), (["30 days", ""], [None]), (["A deadline"] * 2, [])]
)
def test_required_text_is_a_rule_where_every_case_has_some_and_it_is_meant_word_for_word(cells, max_failures):
    rows = [
        {"id": n, "input": "How long?", "output": "30 days.", "must_contain": cell}
        for n, cell in enumerate(cells)
    ]
    suite, _, said = suite_for(rows)
    assert [each.max_failures for each in suite.criteria if each.check] == max_failures
    assert ("no check reads 'must_contain'" in said) == (not max_failures)


def test_an_agent_that_is_yet_to_be_run_gets_its_check_too():
    Path("app.py").write_text("def answer(case): ...")
    _, criteria, _ = suite_for([{"input": "Pay it.", "expected_tools": ["pay"]}], "--python", "app.py:answer")
    assert criteria["tool_calls"].max_failures is None


def numbered(header, numbers):
    return [
        {header: id, "質問": f"{n} 番の件はいつですか", "回答": f"{n} 日です。"}
        for n, id in enumerate(numbers)
    ]


@pytest.mark.parametrize(
    "header", ["受付No.", "受付Ｎｏ", "問い合わせ番号", "案件ID", "№", "#", "Ticket ID", "caseId"]
)
def test_a_column_that_numbers_the_cases_is_their_id(header):
    suite, _, said = suite_for(numbered(header, ["R-1", "R-2", "R-3"]))
    assert suite.columns == {"id": header} and f"id: the column '{header}'" in said


def test_a_number_that_repeats_or_names_a_person_is_no_id():
    suite, _, said = suite_for(numbered("受付No.", "112"))
    assert not suite.columns and "not the id: '受付No.'" in said
    assert not suite_for(numbered("電話番号", "123"), "--force")[0].columns


@pytest.mark.parametrize(("numbers", "columns"), [("123", {"id": "受付No."}), ("321", {}), ("456", {})])
def test_two_files_share_an_id_only_if_it_names_the_same_cases(numbers, columns):
    for name, own in (("old", "123"), ("new", numbers)):
        Path(f"{name}.json").write_text(json.dumps(numbered("受付No.", own)))
    assert shinpan_command("init", "old.json", "new.json").code == 0
    suite = load_suite("suite.yaml")
    assert (suite.columns, suite.paired) == (columns, True)
