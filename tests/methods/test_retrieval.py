import random

import ir_measures
import pytest

import shinpan
from tests.support.agents import checked, checked_rows, checks_suite
from tests.support.recorded import says

THEIRS = {
    "recall": ir_measures.R,
    "precision": ir_measures.P,
    "mrr": ir_measures.RR,
    "ndcg": ir_measures.nDCG,
}


def metric(name="recall", k=None):
    return {"retrieval": {"metric": name, "k": k, "relevant": "gold"}}


@pytest.mark.parametrize("k", [1, 3, 10])
@pytest.mark.parametrize("name", THEIRS)
def test_each_figure_agrees_with_ir_measures(name, k):
    chance, ids = random.Random(k), [f"d{number}" for number in range(12)]
    rows = [
        {
            "output": "An answer.",
            "retrieved": chance.sample(ids, chance.randint(1, 8)),
            "gold": {
                id: chance.randint(int(place == 0), 3)
                for place, id in enumerate(chance.sample(ids, chance.randint(1, 6)))
            },
        }
        for _ in range(60)
    ]
    qrels = {str(number): row["gold"] for number, row in enumerate(rows)}
    run = {
        str(n): {id: -float(place) for place, id in enumerate(row["retrieved"])} for n, row in enumerate(rows)
    }
    known = {each.query_id: each.value for each in ir_measures.iter_calc([THEIRS[name] @ k], qrels, run)}
    assert {row.id: row.score for row in checked_rows(metric(name, k), rows)} == pytest.approx(known)


@pytest.mark.parametrize(
    ("name", "k", "retrieved", "score"),
    [
        ("recall", 3, ["a", "a", "a", "b"], 0.5),  # a repeated id takes up its place, and earns nothing
        ("precision", 3, ["a", "a", "a", "b"], 1 / 3),
        ("ndcg", 2, ["a", "a"], 1 / (1 + 0.6309297536)),
        ("precision", 4, ["a"], 0.25),
        ("precision", None, ["a", "x"], 0.5),
        ("mrr", None, ["x", "x", "b"], 1 / 3),
        *((name, 3, [], 0) for name in THEIRS),
        ("recall", 3, "", 0),
    ],
)
def test_repeated_ids_and_short_lists(name, k, retrieved, score):
    assert checked(
        metric(name, k), "An answer.", retrieved=retrieved, gold=["a", "b", "a"]
    ).score == pytest.approx(score)


@pytest.mark.parametrize(
    "gold", [[7, 12], "7, 12", "７、１２", "7\n12", "[7 12]", "['7' '12']", "['7', '12']", [7.0, "12"]]
)
def test_ids_are_read_as_people_write_them(gold):
    row = checked(metric(), "An answer.", gold=gold, retrieved=[{"id": 7, "score": 0.9}, {"id": 1}])
    assert (row.score, row.reason) == (0.5, "did not retrieve 12")


def same_answers(count, **columns):
    return [
        {"id": n, "input": "?", "old": "Yes.", "new": "Yes.", "gold": ["a"]} | columns for n in range(count)
    ]


BOTH = {"systems": ["old", "new"], "baseline": "old"}


def test_a_worse_retriever_fails_though_its_answers_are_the_same(tmp_path):
    rows = same_answers(40, retrieved_old=["a"], retrieved_new=None)
    assert shinpan.run(checks_suite(rows, metric(), **BOTH), store=tmp_path).decision == "fail"


@pytest.mark.parametrize("nothing", [[], None, {"a": 0}])
def test_cases_with_nothing_relevant_are_left_out_and_counted(tmp_path, nothing):
    rows = same_answers(80, retrieved_old=["x", "a"], retrieved_new=["a"])
    rows = [row | {"gold": nothing} if row["id"] % 2 else row for row in rows]
    result = shinpan.run(checks_suite(rows, metric("mrr"), **BOTH), store=tmp_path)
    assert (result.decision, result.comparisons[0].n, result.comparisons[0].estimate) == ("pass", 40, 0.5)
    assert says(result.warnings, "leaves out 40 cases")


def test_a_retrieval_score_is_no_pass_or_fail(tmp_path):
    rows = same_answers(3, retrieved=["x"], must_pass=True)
    with pytest.raises(shinpan.InputError, match="no criterion is pass/fail"):
        shinpan.run(checks_suite(rows, metric(), **BOTH), store=tmp_path)
    with pytest.raises(shinpan.InputError, match="needs a check that passes or fails"):
        shinpan.run(checks_suite(rows, {"check": metric(), "max_failures": 0}, **BOTH), store=tmp_path)


def test_code_returns_its_ids_and_a_system_that_gives_none_cannot_pass(tmp_path, judge_server):
    def run(new):
        systems = {"old": lambda case: {"output": "Yes.", "retrieved": ["a"]}, "new": new}
        return shinpan.run(
            checks_suite(same_answers(12), metric(), systems=systems, baseline="old"), store=tmp_path
        )

    assert run(lambda case: {"output": "Yes.", "retrieved": []}).decision == "fail"
    silent = run(lambda case: "Yes.")
    assert silent.decision == "invalid" and says(silent.warnings, "gave no `retrieved`")
    with pytest.raises(shinpan.InputError, match="needs the ids that 'new' retrieved"):
        run(judge_server.judge())
