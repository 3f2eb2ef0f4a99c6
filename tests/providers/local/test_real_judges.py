"""Whole runs against real models. The small model judges badly, so these check the plumbing."""

import json
from importlib.resources import files

import pytest

import shinpan
from shinpan.suite.models import Judge
from tests.providers.sending import send

ONE_TRY = {"timeout": 90, "retries": 0}
CASES = [
    {"id": "1", "input": "What is 2 + 2?", "old": "4", "new": "5"},
    {"id": "2", "input": "日本の首都は？", "old": "東京です。", "new": "大阪です。"},
]


@pytest.fixture(params=["embedded", "embedded in 8 bits", "llama-server", "ollama"])
def judge(request, small_model):
    if request.param.startswith("embedded"):
        provider = "local" if request.param == "embedded" else "local-int8"
        return {"model": f"{provider}:{small_model}"}
    if request.param == "ollama":
        return {"model": "ollama:small", "base_url": request.getfixturevalue("ollama_server"), **ONE_TRY}
    return {"model": "openai:small", "base_url": request.getfixturevalue("llama_server"), "concurrency": 2}


def suite_for(judge, **settings):
    systems = {"old": "old", "new": "new"}
    return {"data": CASES, "systems": systems, "baseline": "old", "judge": judge, "reasons": False} | settings


def rows_in(folder):
    return [json.loads(line) for line in (folder / "judgments.jsonl").read_text("utf-8").splitlines()]


def test_scores_are_weighted_by_real_probabilities_and_a_rerun_is_free(judge, tmp_path):
    suite = suite_for(judge, criteria=[{"name": "accuracy", "description": "The answer is right."}])

    first = shinpan.run(suite, store=tmp_path / "store", out=tmp_path)
    again = shinpan.run(suite, store=tmp_path / "store")

    rows = rows_in(tmp_path)
    assert [row["mode"] for row in rows] == ["weighted"] * 4
    assert all(1 < row["score"] < 5 and row["score"] % 1 for row in rows)
    assert (first.usage.calls, again.usage.calls) == (4, 0)
    assert again.comparisons == first.comparisons


def test_a_pair_is_judged_in_both_orders(judge, tmp_path):
    result = shinpan.run(
        suite_for(judge, method="pairwise", combine="probability"), store=tmp_path, out=tmp_path
    )

    assert sorted(row["order"] for row in rows_in(tmp_path)) == ["ab", "ab", "ba", "ba"]
    assert (result.comparisons[0].n, result.missing) == (2, ())


def test_doctor_finds_a_schema_probabilities_and_token_counts(judge, tmp_path):
    [found] = shinpan.doctor(suite_for(judge, criteria=["accuracy"]), store=tmp_path).checkups
    assert (found.ok, found.schema, found.probabilities) == (True, True, True)
    assert found.input_tokens > 50 and found.latency > 0


@pytest.mark.parametrize(
    ("keys", "text", "cause"),
    [
        ({"model": "ollama:absent"}, "Hello", "unknown_model"),
        ({}, "Hello there. " * 400, "context_overflow"),
        ({}, "Write a very long story.", "context_overflow"),
        ({"max_tokens": 3}, "Write a very long story.", "truncated"),
    ],
    ids=["no such model", "a long prompt", "a long reply", "a limit"],
)
def test_ollamas_own_faults(ollama_server, keys, text, cause):
    judge = Judge(**{"model": "ollama:small", "base_url": ollama_server, **ONE_TRY} | keys)
    endless = json.dumps({"type": "array", "items": {"type": "integer"}, "minItems": 500})
    small_window = json.dumps({"options": {"num_ctx": 64}})
    failure = send(
        judge, case_text=text, schema=endless, parameters=small_window, max_tokens=judge.max_tokens
    )
    assert failure.cause == cause, failure


def test_the_demo_has_enough_cases_for_a_decision_in_both_languages():
    from shinpan.suite.load import load_suite
    from tests.support.suites import read_cases

    suite = load_suite(files("shinpan") / "demo" / "suite.yaml")
    cases = read_cases(suite)

    assert len(cases) >= suite.gate.min_cases
    assert {case.input.isascii() for case in cases} == {True, False}
