import json

import pytest

from benchmarks.validation.recorded import STRONG, cross_fitted, hits, llmbar
from tests.support.command import shinpan_command


def analyzed(folder, *options):
    ran = shinpan_command(
        "analyze", folder / "verdicts.jsonl.gz", "--cases", folder / "cases.jsonl.gz", "--json", *options
    )
    return json.loads(ran.out), json.loads((folder / "expected.json").read_text(encoding="utf-8"))["figures"]


def test_japanese_vicuna_win_rates(public_data):
    result, figures = analyzed(public_data / "ja-vicuna", "--baseline", "openai--text-davinci-003")
    found = {each["candidate"]: each for each in result["comparisons"]}
    expected = {
        each["system"]: each["recomputed"] for each in figures if each["figure"] == "adjusted_win_rate"
    }
    assert {name: 100 * each["estimate"] for name, each in found.items()} == pytest.approx(expected)
    assert [found["cyberagent--calm2-7b-chat"][key] for key in ("wins", "ties", "losses")] == [56, 12, 12]


def test_elyza_means_and_a_decision(public_data):
    old, new, judge = "175-llama3.3-70b-v2.1-dpo", "LiquidAI/LFM2-2.6B", "gpt-5.1-2025-11-13"
    result, figures = analyzed(
        public_data / "elyza-tasks-100",
        *("--pair-by", "question", "--judge", judge, "--where", "run=0", "--baseline", old),
        *("--where", f"system={old}", "--where", f"system={new}"),
    )
    expected = {each["system"]: each["recomputed"] for each in figures if each["judge"] == judge}
    assert [2 * each["mean"] for each in result["systems"]] == pytest.approx([expected[old], expected[new]])
    assert (result["decision"], result["comparisons"][0]["n"]) == ("fail", 100)


def test_on_natural_cases_a_cascade_nears_gpt_4_with_under_half_its_calls(public_data):
    table, labels = llmbar("Natural")
    cascade = cross_fitted(table, labels, target=0.85)
    assert hits(table.filter(judge=STRONG), labels).mean() - cascade["agreement"] <= 0.01
    assert cascade["GPT-4 calls"] <= 100


def test_on_adversarial_cases_the_fit_sends_everything_on(public_data):
    table, labels = llmbar("Adversarial")
    assert cross_fitted(table, labels, target=0.7)["GPT-4 calls"] == 2 * len(labels)
