import json

import polars as pl
import pytest

import shinpan
from shinpan.analysis.agreement import plain_agreement
from shinpan.data.judgments import read_judgments
from shinpan.data.labels import read_labels
from shinpan.suite.schema import Rules


def published(folder, figure):
    figures = json.loads((folder / "expected.json").read_text(encoding="utf-8"))["figures"]
    return [each for each in figures if each["figure"] == figure]


def without_replies(path):
    return pl.read_ndjson(path, infer_schema_length=None).drop("raw")


@pytest.fixture(scope="module")
def llmbar(public_data):
    folder = public_data / "llmbar"
    cases = pl.read_ndjson(folder / "cases.jsonl.gz").select("id", "subset", "human")
    return folder, without_replies(folder / "verdicts.jsonl.gz"), cases


@pytest.mark.parametrize(
    ("file", "figures"),
    [
        ("verdicts", {"position_consistency": "consistency", "preference_fairness": "fairness"}),
        (
            "repeats",
            {"repetition_stability": "stability", "position_consistency_on_repeat_sample": "consistency"},
        ),
    ],
)
def test_position_figures_are_those_of_shi_et_al(public_data, file, figures):
    folder = public_data / "position-bias"
    audit = shinpan.audit(without_replies(folder / f"mtbench_{file}.jsonl.gz")).to_dict()
    positions = {judge["judge"]: judge["position"] for judge in audit["judges"]}
    for figure, name in figures.items():
        expected = {each["judge"]: each["recomputed"] for each in published(folder, figure)}
        assert {judge: position[name] for judge, position in positions.items()} == pytest.approx(expected)


def test_mt_bench_judges_get_their_verdicts_and_a_point_per_task_and_pair(public_data):
    folder = public_data / "position-bias"
    cases = folder / "mtbench_cases.jsonl.gz"
    audit = shinpan.audit(without_replies(folder / "mtbench_verdicts.jsonl.gz"), cases=cases)
    gpt4, gpt35, gemini = audit.judges
    assert (audit.recommended, gpt4.verdict, gemini.verdict) == ("gpt-4-0613", "unproven", "unfit")
    assert [finding.fault for finding in gpt35.findings] == ["position", "position"]
    assert (len(gpt4.task_positions), len(gpt4.gaps)) == (8, 240)
    close, clear = (
        [p.consistency for p in gpt4.gaps if (p.quality_gap < 0.1) == near] for near in (True, False)
    )
    assert sum(close) / len(close) < sum(clear) / len(clear)


def test_every_llmbar_accuracy_is_reproduced(llmbar):
    folder, verdicts, cases = llmbar
    table = read_judgments(verdicts, cases=cases).table
    labels = read_labels("human", case_file=cases, systems=["a", "b"]).table
    # A judge for each subset and judge, so that all of them are measured in one pass.
    table = table.with_columns(judge=pl.concat_str("subset", "judge", separator=" "))
    found = {
        each.judge: each.accuracy
        for each in plain_agreement(table, Rules(), labels)
        if each.other == "people"
    }
    expected = {
        f"{each['subset']} {each['judge']}": each["published"] / 100 for each in published(folder, "accuracy")
    }
    assert len(expected) == 349
    assert {name: found[name] for name in expected} == pytest.approx(expected)


def test_llmbar_kappas_are_reproduced(llmbar):
    folder, verdicts, cases = llmbar
    with_people, between_orders = (
        published(folder, name) for name in ("kappa_ab_vs_human", "kappa_ab_vs_ba")
    )
    assert len(with_people) == 5
    for people, orders in zip(with_people, between_orders, strict=True):
        rows, where = verdicts.filter(judge=people["judge"]), {"subset": people["subset"]}
        [one_order] = shinpan.audit(rows, cases=cases, labels="human", where=where | {"order": "ab"}).judges
        [both] = shinpan.audit(rows, cases=cases, where=where).judges
        assert one_order.agreement[0].kappa == pytest.approx(people["recomputed"])
        assert both.order_kappa == pytest.approx(orders["recomputed"])


def test_an_unreadable_reply_counts_against_accuracy_but_not_after_the_swap(llmbar):
    _, verdicts, cases = llmbar
    rows = verdicts.filter(judge="PaLM2/Vanilla")
    [judge] = shinpan.audit(rows, cases=cases, labels="human", where={"subset": "Natural"}).judges
    [figures] = judge.agreement
    assert (figures.accuracy, figures.n, judge.missing) == pytest.approx((0.83, 98, 0.02))
    assert figures.after_swap == pytest.approx(0.83 / 0.98)


def test_a_judge_that_scores_each_output_is_held_to_preferences(llmbar):
    folder, _, cases = llmbar
    ratings = without_replies(folder / "ratings.jsonl.gz").filter(judge="GPT-4/Rating")
    [judge] = shinpan.audit(ratings, cases=cases, labels="human", where={"subset": "Natural"}).judges
    [expected] = (
        e for e in published(folder, "accuracy") if (e["subset"], e["judge"]) == ("Natural", "GPT-4/Rating")
    )
    assert judge.agreement[0].after_swap == pytest.approx(expected["published"] / 100)
