from itertools import permutations

import polars as pl
import pytest
from msgspec.structs import replace

import shinpan
from shinpan.analysis.ratings import rankings, ranks_as_verdicts
from shinpan.analysis.values import verdict_values
from shinpan.judgments import SCHEMA, judgments_table
from shinpan.methods.spec import Unreadable
from tests.support.methods import case_of, judged, outputs_of, planned, suite_of

SUITE = suite_of(method="listwise", baseline="v1")


def by_length(question):
    lengths = dict(
        zip("ABCD", (len(question.case.outputs[system].text) for system in question.shown), strict=False)
    )
    return {"ranking": sorted(lengths, key=lambda label: -lengths[label])}


def worth(rows):
    values = verdict_values(ranks_as_verdicts(judgments_table(rows), "v1"), SUITE)
    return dict(values.select("system_b", "value").iter_rows())


def test_each_system_stands_once_in_every_position():
    shown = [question.shown for question in planned(SUITE, case_of("a", "b", "c", "d"))]
    assert [sorted(position) for position in zip(*shown, strict=True)] == [["v1", "v2", "v3", "v4"]] * 4


@pytest.mark.parametrize(
    "habit", [*permutations("AB"), *permutations("ABC"), *permutations("ABCD")], ids="".join
)
def test_a_judge_that_goes_by_position_gives_no_winner(habit):
    rows = judged(SUITE, case_of(*"wxyz"[: len(habit)]), {"ranking": habit})
    assert set(worth(rows).values()) == {0.5}
    [ranking] = rankings(judgments_table(rows))
    assert set(ranking.mean_ranks.values()) == {(len(habit) + 1) / 2}
    assert (ranking.best_agreement, ranking.ranking_agreement) == (0, 0)


def test_a_steady_judge_gives_mean_ranks_and_verdicts_against_the_baseline():
    rows = judged(SUITE, case_of("xx", "xxx", "x"), by_length)
    assert worth(rows) == {"v2": 1, "v3": 0}
    [ranking] = rankings(judgments_table(rows))
    assert ranking.mean_ranks == {"v2": 1, "v1": 2, "v3": 3}
    assert (ranking.n, ranking.best_agreement, ranking.ranking_agreement) == (1, 1, 1)


def test_rotations_can_agree_on_the_best_and_not_on_the_rest():
    [ranking] = rankings(judgments_table(judged(SUITE, case_of("best", "y", "z"), by_length)))
    assert (ranking.best_agreement, ranking.ranking_agreement) == (1, 0)


def test_a_missing_rotation_makes_the_case_missing():
    rows = judged(SUITE, case_of("xx", "xxx", "x"), by_length)
    rows = [replace(row, score=None, cause="timeout") if row.rotation == 1 else row for row in rows]
    assert worth(rows) == {"v2": None, "v3": None}
    assert rankings(judgments_table(rows))[0].n == 0


def test_verdicts_keep_the_tables_columns_and_total_cost():
    table = judgments_table(
        [replace(row, cost=1.0) for row in judged(SUITE, case_of("a", "bb", "ccc"), by_length)]
    )
    verdicts = ranks_as_verdicts(table, "v1")
    assert verdicts.schema == SCHEMA
    assert verdicts["cost"].sum() == pytest.approx(9)


def test_identical_outputs_share_a_place_and_all_identical_need_no_call():
    rows = judged(SUITE, case_of("xx", "xx", "x"), by_length)
    assert {(row.system, row.score) for row in rows} == {("v1", 1.5), ("v2", 1.5), ("v3", 3)}
    assert worth(planned(SUITE, case_of("x", "x", "x"))) == {"v2": 0.5, "v3": 0.5}


def test_a_system_without_an_output_is_missing_and_the_rest_are_ranked():
    suite = suite_of(method="listwise", baseline="v1", systems=["v1", "v2", "v3"])
    assert worth(judged(suite, case_of("x", "xx"), by_length)) == {"v2": 1, "v3": None}
    rows = judged(suite, replace(case_of(), outputs=outputs_of(v2="x", v3="xx")), by_length)
    assert set(ranks_as_verdicts(judgments_table(rows), "v1")["cause"]) == {"no_output"}


def test_each_criterion_is_ranked():
    suite = suite_of(method="listwise", criteria=["a", "b"])
    answer = {"criteria": {"a": {"ranking": ["A", "B"]}, "b": {"ranking": ["B", "A"]}}, "ranking": ["b", "a"]}
    rows = judged(suite, case_of("x", "y"), answer)
    assert {row.criterion: row.score for row in rows[:3]} == {"a": 1, "b": 2, "overall": 2}


@pytest.mark.parametrize("ranking", [["A", "B"], ["A", "B", "B"], ["A", "B", "D"], "ABC", []])
def test_a_ranking_must_name_each_output_once(ranking):
    with pytest.raises(Unreadable):
        judged(SUITE, case_of("x", "y", "z"), {"ranking": ranking})


def ranked_in_a_run(folder, count=60, **keys):
    """Four equal systems, before a judge that ranks the first output shown best, and the last one second."""
    rows = [
        {"id": 100 + n, "input": f"Why {n}?"} | {name: f"{name} {n}" for name in "wxyz"} for n in range(count)
    ]
    judge = {"function": lambda request: {"reason": "So.", "ranking": list("ADBC")}, "version": "1"}
    suite = {"data": rows, "systems": list("wxyz"), "baseline": "w", "method": "listwise", "judge": judge}
    result = shinpan.run(suite | {"gate": {"test_judge": False}} | keys, store=folder, out=folder / "out")
    table = pl.read_ndjson(folder / "out/judgments.jsonl").filter(rotation=0).sort("id", "position")
    return result, table.group_by("id").agg(pl.col("system").str.join()).sort("id")["system"].to_list()


def test_each_case_draws_its_order_of_systems_from_its_id_and_the_seed(tmp_path):
    _, orders = ranked_in_a_run(tmp_path / "a")
    assert len(set(orders)) == 6  # every way for four systems to stand in a circle
    again, same = ranked_in_a_run(tmp_path / "a")
    assert (again.usage.calls, same) == (0, orders)
    assert ranked_in_a_run(tmp_path / "b", seed=1)[1] != orders


def test_a_case_that_was_ranked_in_the_listed_order_is_not_paid_for_again(tmp_path, monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setattr("shinpan.methods.listwise.blind_order", lambda case, seed: tuple(case.outputs))
        ranked_in_a_run(tmp_path, count=10)
    result, orders = ranked_in_a_run(tmp_path, count=30)
    assert result.usage.calls == 20 * 4 and orders[:10] == ["wxyz"] * 10 and len(set(orders[10:])) > 1
