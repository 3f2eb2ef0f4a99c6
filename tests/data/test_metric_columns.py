"""Tables with a column for each metric. The rows here are model-written."""

import json

import pytest

import shinpan
from shinpan.data.cells import EMPTY_WORDS
from shinpan.data.judgments import read_judgments
from tests.support.recorded import says


def means(result, system="output"):
    return {each.criterion: each.mean for each in result.systems if each.system == system}


def asked(count=40, **cells):
    return [{"user_input": f"Question {n}?", "response": "Yes."} | cells for n in range(count)]


def test_each_of_ragass_metrics_is_a_criterion(tmp_path):
    (tmp_path / "ragas.csv").write_text(
        ",user_input,response,faithfulness,answer_relevancy,context_recall\n"
        "0,Open when?,From 9.,1.0000000000000002,0.8,\n"
        "1,Shut when?,At 5.,0.5,0.9,\n2,Where?,Here.,NaN,0.7,\nAverage,,,0.7,0.1,\n",
        encoding="utf-8",
    )
    found = means(shinpan.analyze(tmp_path / "ragas.csv"))
    assert found == {"faithfulness": 0.75, "answer_relevancy": 0.8, "context_recall": None, "overall": None}


def test_what_describes_a_row_is_no_metric_and_is_named():
    others = ("doc_id", "threshold", "total_tokens", "latency_ms", "responseTime", "top_k", "run", "処理時間")
    metrics = ("token_f1", "recall@k", "passed", "length_score", "正確さ")
    rows = asked(**dict.fromkeys((*others, *metrics, "human"), 1), views=4000)
    result = shinpan.analyze([row | {"serial": n} for n, row in enumerate(rows)])
    assert means(result).keys() == {*metrics, "overall"}
    assert says(result.warnings, "not taken as criteria: doc_id, threshold")


@pytest.mark.parametrize(
    ("name", "decision"),
    [
        ("noise_sensitivity(mode=relevant)", "fail"),
        ("toxicity", "fail"),
        ("non_toxic", "pass"),
        ("f1", "pass"),
    ],
)
def test_a_name_may_show_that_lower_is_better(name, decision):
    files = {"old": asked(**{name: 0.1}), "new": asked(**{name: 0.9})}
    result = shinpan.analyze(files, baseline="old", criteria=[{"name": name, "weight": 2}])
    assert result.decision == decision and says(result.warnings, "by the name") == (decision == "fail")
    told = shinpan.analyze(files, baseline="old", criteria=[{"name": name, "lower_is_better": False}])
    assert told.decision == "pass"


def test_a_suite_does_not_discard_a_direction():
    files = {"old": asked(toxicity=0.1), "new": asked(toxicity=0.9)}
    cases = [{"input": "Q", "old": "A", "new": "B"}]
    suite = {"data": cases, "systems": {"old": "old", "new": "new"}, "baseline": "old"}
    suite |= {"judge": lambda prompt: "", "criteria": [{"name": "toxicity", "description": "Is rude."}]}
    assert shinpan.analyze(files, suite=suite).decision == "fail"


def azure(path, violence, coherence):
    cells = {"coherence": coherence, "gpt_coherence": coherence, "coherence_reason": "Clear."}
    cells |= {"coherence_result": "pass", "coherence_threshold": 3, "coherence_prompt_tokens": 90}
    harm = {"violence": "Low", "violence_score": violence, "violence_threshold": 3, "violence_result": "pass"}
    row = {f"outputs.coherence.{key}": cell for key, cell in cells.items()}
    row |= {f"outputs.safety.{key}": cell for key, cell in harm.items()}
    row |= {"outputs.safety.xpia_label": False, "inputs.response": "Yes.", "inputs.stars": 4}
    rows = [{"inputs.query": f"Question {n}?", "line_number": n} | row for n in range(60)]
    rows[0] |= {"outputs.coherence.coherence_result": "not applicable"}
    path.write_text(json.dumps({"rows": rows, "metrics": {}, "studio_url": None}), encoding="utf-8")
    return path


def test_azures_results(tmp_path):
    files = [azure(tmp_path / "old.json", 0, 4), azure(tmp_path / "new.json", 2, 5)]
    result = shinpan.analyze(files, baseline="old")
    found = {each.criterion: (each.mean, each.scale, each.missing) for each in result.systems}
    assert found.pop("overall") and found == {
        "coherence": (5, (1, 5), 1),
        "violence": (2, (0, 7), 0),
        "xpia": (0, (0, 1), 0),
        "pass rate": (1, (0, 1), 1),
    }
    assert result.decision == "fail" and says(result.warnings, "on violence, as the file's pass marks show")


def test_pass_marks_come_before_the_name():
    marks = {"bias_threshold": 0.5, "bias_result": "pass"}
    files = {"old": asked(60, bias=0.6, **marks), "new": asked(60, bias=0.9, **marks)}
    assert shinpan.analyze(files, baseline="old").decision == "pass"


def test_rows_of_one_question_are_repeats_unless_a_column_tells_them_apart():
    twice = [*asked(2, f1=1), *asked(2, f1=0, response="No.")]
    assert means(shinpan.analyze(twice)) == {"f1": 0.5}
    assert means(shinpan.analyze([row | {"model": row["response"]} for row in twice]), "No.") == {"f1": 0}
    with pytest.raises(shinpan.InputError, match="differ in 'variant'"):
        shinpan.analyze([row | {"variant": row["f1"]} for row in twice])


@pytest.mark.parametrize("names", [("old", "new"), ("score_a", "score_b"), ("f1_v1", "f1_v2")])
def test_a_column_for_each_system_is_not_taken_for_a_metric(names):
    with pytest.raises(shinpan.InputError, match="a row of its own"):
        read_judgments(asked(**dict.fromkeys(names, 1)))


def test_tau_benchs_reward_gives_the_published_pass_k(public_data):
    path = public_data / "tau-bench/cases.jsonl.gz"
    assert shinpan.analyze(path).systems[0].pass_k == pytest.approx((0.420, 0.273, 0.220, 0.200), abs=5e-4)


def test_the_same_words_are_empty_in_a_score_a_measure_and_must_pass():
    cells = [{"score": word.upper(), "latency": word.upper(), "must_pass": word} for word in EMPTY_WORDS]
    rows = [{"id": n} | row for n, row in enumerate([{"score": 4, "latency": 2}, *cells])]
    result = shinpan.analyze(rows, measures={"latency": {}})
    assert [each.cause for each in result.missing] == ["not_recorded"] and result.measures[0].mean == 2


@pytest.mark.parametrize(
    "header", ["MEASURE_LATENCY", "Measure Latency", "measure-Latency", "Ｌａｔｅｎｃｙ"]
)
def test_a_measures_header_matches_in_any_case_and_spacing(header):
    rows = [
        {"id": n, "system": system, "score": 4, header: seconds}
        for n in range(3)
        for system, seconds in (("old", 1.5), ("new", 3))
    ]
    result = shinpan.analyze(rows, baseline="old", scale=(1, 5), measures={"latency": {}})
    assert {each.system: each.mean for each in result.measures} == {"old": 1.5, "new": 3}
