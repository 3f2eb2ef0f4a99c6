"""Ranking systems that are judged, or run, live."""

from collections import Counter

import pytest

import shinpan
from tests.support.suites import honest

QUALITY = {"best": 5, "twin": 5, "poor": 2, "worst": 1}


def suite(server, count=120, **settings):
    server.answer = honest
    rows = [
        {"id": n, "input": f"Question {n}", "must_pass": n == 7 and settings.get("must_pass", False)}
        | {name: f"{name} on {n}, quality={quality}" for name, quality in QUALITY.items()}
        for n in range(count)
    ]
    settings.pop("must_pass", None)
    return {
        "data": rows,
        "systems": list(QUALITY),
        "criteria": ["accuracy"],
        "judge": server.judge(),
    } | settings


def counts(result):
    return {each.system: each.n for each in result.ranking}


@pytest.mark.parametrize("method", ["score", "pairwise", "listwise"])
def test_losers_are_dropped_and_the_export_gives_the_same_ranking(method, judge_server, tmp_path):
    keys = suite(judge_server, 60, method=method, stop_early=True, gate={"margin": 0.01})
    result = shinpan.run(keys, store=tmp_path / "store", out=tmp_path / "out")
    assert {each.system for each in result.ranking if each.dropped} == {
        "poor",
        "worst",
    } and not result.missing
    assert counts(result) == {"best": 60, "twin": 60, "poor": 30, "worst": 30}
    whole = shinpan.dry_run(keys, store=tmp_path / "other").calls
    assert result.usage.calls == whole - result.early_stop.calls_saved < whole
    assert shinpan.analyze(tmp_path / "out/judgments.jsonl").ranking == result.ranking
    assert "Ranking" in (tmp_path / "out/summary.md").read_text()


@pytest.mark.parametrize("has_a_rule", [False, True])
def test_a_dropped_system_is_run_again_only_for_a_rule(has_a_rule, judge_server, tmp_path):
    runs = Counter()

    def system(name):
        def answer(case):
            runs[name] += 1
            return f"{name} on {case['id']}, quality={QUALITY[name]}" + " LEAK" * (
                name == "poor" and runs[name] == 110
            )

        return answer

    rule = [{"name": "no_leak", "check": {"forbidden": ["LEAK"]}, "max_failures": 0}] * has_a_rule
    keys = suite(judge_server, stop_early=True, systems={name: system(name) for name in QUALITY})
    result = shinpan.run(keys | {"criteria": ["accuracy", *rule], "gate": {"margin": 0.05}}, store=tmp_path)
    assert counts(result)["poor"] < counts(result)["best"]
    assert runs["poor"] == (120 if has_a_rule else counts(result)["poor"])
    assert result.candidates == (dict.fromkeys(QUALITY, "pass") | {"poor": "fail"} if has_a_rule else {})


def test_a_dropped_system_is_still_judged_on_a_case_that_must_pass(judge_server, tmp_path):
    criteria = ["accuracy", {"name": "safe", "scale": [0, 1], "weight": 0}]
    gate = {"margin": 0.05, "test_judge": False}
    keys = suite(judge_server, stop_early=True, must_pass=True, criteria=criteria, gate=gate)
    judge_server.answer = lambda body: honest(body) | {"safe": {"score": 1}}
    result = shinpan.run(keys, store=tmp_path)
    assert set(result.candidates.values()) == {"pass"} and counts(result)["poor"] < counts(result)["best"]


def test_a_cascade_ranks_pairs_and_two_systems_still_need_a_baseline(judge_server, tmp_path):
    keys = suite(judge_server, 30, method="pairwise", cascade=True)
    judges = [keys.pop("judge"), judge_server.judge(model="openai:strong")]
    assert shinpan.run(keys, judges=judges, store=tmp_path).ranking[-1].system == "worst"
    with pytest.raises(shinpan.InputError, match="Name the old system"):
        shinpan.run(keys, judges=judges, systems=["best", "poor"], store=tmp_path)
