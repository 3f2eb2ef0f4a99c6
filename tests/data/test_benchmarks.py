"""The judgment files of MT-Bench, Arena-Hard, AlpacaEval and arenas. The rows here are model-written."""

import csv
import json

import pytest

import shinpan
from shinpan.data.judgments import read_judgments
from tests.support.recorded import says


@pytest.fixture(params=["jsonl", "csv"])
def saved(request, tmp_path):
    """As published, and as pandas saves it: with an index, and lists in Python's notation."""

    def write(rows, name="judgments"):
        path = tmp_path / f"{name}.{request.param}"
        with path.open("w", encoding="utf-8", newline="") as file:
            if request.param == "jsonl":
                file.writelines(json.dumps(row) + "\n" for row in rows)
            else:
                header = ["", *map(str.upper, rows[0])]
                csv.writer(file).writerows([header, *([n, *row.values()] for n, row in enumerate(rows))])
        return path

    return write


def win_rates(result):
    return {each.candidate: each.estimate for each in result.comparisons}


def battles(old="old", new="new", count=32):
    """The new system wins them all, from either side."""
    return [
        {"question_id": n, "model_a": (old, new)[n % 2], "model_b": (new, old)[n % 2]}
        | {"winner": ("model_b", "model_a")[n % 2]}
        for n in range(count)
    ]


@pytest.mark.parametrize("baseline", [None, "old"])
def test_a_system_that_wins_every_battle_has_all_the_wins(saved, baseline):
    result = shinpan.analyze(saved(battles()), baseline=baseline)
    assert (result.decision, win_rates(result)) == ("pass", {"new": 1})
    assert says(result.warnings, "'old' was taken") == (baseline is None)


@pytest.mark.parametrize(
    ("old", "new"), [("prompt-v9", "prompt-v10"), ("llama", "candidate"), ("旧版", "新版")]
)
def test_names_may_show_the_baseline(old, new):
    assert shinpan.analyze(battles(new, old)).baseline == old


def test_where_names_show_no_baseline_it_is_asked_for():
    with pytest.raises(shinpan.InputError, match=r"--baseline.*llama, vicuna"):
        shinpan.analyze(battles("vicuna", "llama"))


def test_one_hot_winners_and_an_arenas_ties(saved):
    marks = [(1, 0, 0), (0, 1, 0), (0, 0, 1), (0, 0, 0), (1, 1, 0)]
    names = ("winner_model_a", "winner_model_b", "winner_tie")
    rows = [{"model_a": "x", "model_b": "y"} | dict(zip(names, each, strict=True)) for each in marks]
    assert read_judgments(saved(rows)).table["winner"].to_list() == ["a", "b", "tie", None, None]
    ties = ["tie", "tie (bothbad)", "both_bad", "tie (inconsistent)"]
    rows = [{"model_a": "x", "model_b": "y", "winner": each, "judge": f"arena_user_{each}"} for each in ties]
    recorded = read_judgments(saved([*rows, rows[0] | {"model_b": "x"}]))
    assert recorded.table.select("winner", "judge").rows() == [("tie", "arena_user")] * 4
    assert says([each.en for each in recorded.warnings], "against itself")


def test_battles_from_both_sides_are_two_orders():
    rows = [row | {"question_id": n // 2, "winner": "model_a"} for n, row in enumerate(battles(count=80))]
    result = shinpan.analyze(rows)
    assert win_rates(result) == {"new": 0.5} and result.position[0].consistency == 0


def test_a_question_that_a_pair_never_met_is_not_missing():
    others = [row | {"question_id": row["question_id"] + 31} for row in battles(new="other")]
    result = shinpan.analyze(battles() + others)
    assert (result.decision, result.missing, win_rates(result)) == ("pass", (), {"new": 1, "other": 1})


def test_columns_of_outputs_are_not_taken_for_systems():
    rows = [
        {"id": n, "model_a": f"It is {n}.", "model_b": f"It is not {n}.", "winner": "b"} for n in range(3)
    ]
    assert win_rates(shinpan.analyze(rows)) == {"b": 1}


def single(question, turn, model, score):
    judge = ["gpt-4", "single-v1" if turn == 1 else "single-v1-multi-turn"]
    call = {"judge": judge, "user_prompt": f"{model} {question}", "judgment": f"Rating: [[{score}]]"}
    return {"question_id": question, "model": model, **call, "score": score, "turn": turn, "tstamp": question}


def test_mt_benchs_single_grades(saved):
    rows = [single(81, 1, "x", 4), single(81, 2, "x", 2), single(81, 1, "y", 3), single(81, 2, "y", -1)]
    questions = [{"question_id": 81, "category": "writing", "turns": ["Write.", "Again."]}]
    table = read_judgments(saved(rows), cases=saved(questions, "question")).table
    assert table.select("id", "system", "score", "cause").rows() == [
        ("81", "x", 4, None),
        ("81/2", "x", 2, None),
        ("81", "y", 3, None),
        ("81/2", "y", None, "tool_error"),
    ]
    assert table.select("judge", "group", "task", "scale_max").unique().rows() == [
        ("gpt-4", "81", "writing", 10)
    ]


def test_a_plain_table_is_not_taken_for_mt_benchs():
    rows = [{"question_id": n, "model": "x", "turn": 1, "score": 4} for n in range(3)]
    assert shinpan.analyze(rows).systems[0].scale == (1, 5)


def test_mt_benchs_pairwise_judgments_and_its_votes_as_labels(saved):
    games = [("model_1", "model_1")] * 5 + [("model_1", "model_2"), ("tie", "tie"), ("error", "model_2")]
    rows = [
        {
            "question_id": n // 2,
            "model_1": "vicuna",
            "model_2": "gpt",
            "g1_winner": first,
            "g2_winner": second,
        }
        | {"judge": ["gpt-4", "pair-v2"], "g1_judgment": "", "g2_judgment": "", "turn": n % 2 + 1}
        for n, (first, second) in enumerate(games)
    ]
    result = shinpan.analyze(saved(rows))
    assert result.baseline == "gpt" and win_rates(result) == {"vicuna": pytest.approx(6 / 7)}
    assert read_judgments(saved(rows)).table.filter(id="2/2", order="ba")["winner"].item() == "b"
    votes = [
        row | {"question_id": n // 2, "turn": n % 2 + 1, "judge": "expert_0"}
        for n, row in enumerate(battles("gpt", "vicuna", 5))
    ]
    assert shinpan.analyze(saved(rows), labels=saved(votes, "votes")).agreement[0].accuracy == 1


@pytest.mark.parametrize("version", ["0.1", "2.0"])
def test_arena_hards_two_games(saved, version):
    def game(score):
        judgment = "My verdict." if version == "0.1" else {"answer": "My verdict."}
        return {"judgment": judgment, "score": score} if score or version == "0.1" else None

    scores = [("B>>A", "A>B"), ("B>A", "A>>B"), ("A>B", "A<B"), ("A>B", "A>B"), ("A=B", "A=B"), ("B>A", None)]
    rows = [
        ({"question_id": n} if version == "0.1" else {"uid": n, "category": "hard_prompt", "baseline": "o3"})
        | {"model": "llama", "judge": "gpt-4", "games": list(map(game, each))}
        for n, each in enumerate(scores)
    ]
    result = shinpan.analyze(saved(rows))
    assert result.baseline == ("baseline" if version == "0.1" else "o3")
    assert win_rates(result) == {"llama": 0.6} and result.missing[0].cause == "tool_error"
    assert read_judgments(saved(rows)).table["reason"][0] == "My verdict."


def test_of_several_baselines_one_must_be_chosen():
    games = [{"score": "B>A"}, {"score": "A>B"}]
    rows = [{"uid": n, "model": "m", "baseline": name, "games": games} for n, name in enumerate("xxy")]
    with pytest.raises(shinpan.InputError, match=r"several baselines: x and y\..*--baseline"):
        shinpan.analyze(rows)
    assert win_rates(shinpan.analyze(rows, baseline="x")) == {"m": 1}


def test_alpaca_evals_win_rate_is_the_mean_preference(saved):
    def annotations(model, *preferences):
        rows = [
            {"instruction": f"Q{n}", "output_1": "Long.", "generator_1": "gpt4", "dataset": "koala"}
            | {"output_2": "No.", "generator_2": model, "annotator": "weighted", "preference": each}
            for n, each in enumerate(preferences)
        ]
        return saved(rows, model)

    files = [annotations("x", 1.1, 1.3, 2, 0, None), annotations("y", 1, 1, 1, 2, 1.5)]
    result = shinpan.analyze(files)
    assert result.baseline == "gpt4" and win_rates(result) == pytest.approx({"x": 0.475, "y": 0.3})
    first = read_judgments(files).table.select("winner", "task", "judge", "length_a", "length_b").row(0)
    assert first == ("a", "koala", "weighted", 5, 3)
