"""Other tools' results keep their meaning. The files in other_tools are the tools' own."""

import gzip
import json
from pathlib import Path

import pytest

import shinpan
from shinpan.data.importers.inspect_ai import read_archive
from shinpan.data.judgments import read_judgments

TOOLS = Path(__file__).parent / "other_tools"


@pytest.fixture
def saved(tmp_path):
    def write(document, name="result.json"):
        (tmp_path / name).write_text(json.dumps(document), encoding="utf-8")
        return tmp_path / name

    return write


def means(result, system):
    return {each.criterion: each.mean for each in result.systems if each.system == system}


def gated(result):
    return {each.criterion for each in result.comparisons if each.gated}


def grade(score, type="llm-rubric", reason="Checked.", weight=1, **fields):
    return {"score": score, "reason": reason, "assertion": {"type": type, "weight": weight}} | fields


def promptfoo(count=1, **systems):
    """Each system is whether its tests passed, and their grades."""
    results = [
        {"testIdx": test, "promptIdx": place, "provider": {"id": name}, "prompt": {"label": "p"}}
        | {"testCase": {"vars": {"q": test}}, "success": passed, "gradingResult": {"componentResults": own}}
        for test in range(count)
        for place, (name, (passed, *own)) in enumerate(systems.items())
    ]
    return {"results": {"results": results}}


def deepeval(count=1, **metric):
    tests = [
        {"name": "test_case", "input": n, "metricsData": [{"name": "Bias"} | metric]} for n in range(count)
    ]
    return {"testCases": tests}


def inspect(reducers, *epochs):
    samples = [
        {"id": "s1", "epoch": epoch, "input": "q", "scores": value and {"s": {"value": value}}}
        for epoch, value in enumerate(epochs, 1)
    ]
    config = {"epochs": 3, "epochs_reducer": reducers}
    return {"eval": {"task": "t", "model": "m", "dataset": {}, "config": config}, "samples": samples}


def test_promptfoos_assertions_that_could_not_run_are_missing():
    table = read_judgments(TOOLS / "promptfoo/assertion_errors.json.gz").table
    missing = table.filter(cause="tool_error")
    assert missing["id"].n_unique() == 1 and len(missing) == table["criterion"].n_unique() == 7
    # This includes the rubric whose grader began its reason with "API error:".
    assert table["score"].drop_nulls().to_list() == [1] * 49


@pytest.mark.parametrize(
    ("given", "score"),
    [
        (grade(0, reason="API response error: unexpected end"), None),
        (grade(0, reason="Rate limit exceeded"), None),
        (grade(0, reason="Bedrock API invoke model error: ThrottlingException"), None),
        (grade(0, "factuality", "Error: timed out"), None),
        (grade(1, "not-classifier", "API call error: refused"), None),
        (grade(0, "ruby", "Ruby code execution failed: nil"), None),
        (grade(0, reason="The quota is used up.", metadata={"graderError": True}), None),
        (grade(0, reason="No output format was followed."), 0),
        (grade(0, reason="API error handling is not explained."), 0),
        (grade(0, reason="Error: it says Osaka.", tokensUsed={"completion": 9}), 0),
        (grade(0, "javascript", "Error: the total is missing"), 0),
        (grade(0, "contains", 'Expected output to contain "API error: 500"'), 0),
    ],
)
def test_an_error_is_told_from_a_failure(saved, given, score):
    table = read_judgments(saved(promptfoo(old=(True, grade(1)), new=(False, given)))).table
    assert table.filter(system="new")["score"].to_list() == [score, score]


@pytest.mark.parametrize("type", ["llm-rubric", "model-graded-closedqa", "context-faithfulness"])
@pytest.mark.parametrize(
    ("others", "own", "score"),
    [
        ({"completion": 9}, {"total": 0, "completion": 0}, None),
        ({"completion": 9}, None, None),
        ({"cached": 20}, {"total": 0}, None),
        ({"completion": 9}, {"completion": 9}, 0),
        ({"completion": 9}, {"cached": 20}, 0),
        ({"total": 0}, {"total": 0}, 0),  # this grader never counts its tokens
    ],
)
def test_a_grader_that_never_replied_is_known_by_its_tokens_whatever_it_says(saved, type, others, own, score):
    old, new = grade(1, type, tokensUsed=others), grade(0, type, "fetch failed", tokensUsed=own)
    table = read_judgments(saved(promptfoo(old=(True, old), new=(False, new)))).table
    assert table.filter(system="new")["score"].to_list() == [score, score]


def test_promptfoos_weights_give_its_own_score():
    path = TOOLS / "promptfoo/weights.json.gz"
    result, own = shinpan.analyze(path, baseline="old"), json.loads(gzip.decompress(path.read_bytes()))
    assert means(result, "old")["overall"] == pytest.approx(own["results"]["results"][0]["score"])
    assert gated(result) == {"contains", "llm-rubric", "regex", "pass rate"}
    assert (means(result, "new")["size"], means(result, "new")["not-contains"]) == (130, 0.5)


@pytest.mark.parametrize("type", ["javascript", "llm-rubric"])
def test_a_counter_of_weight_0_is_shown_and_not_gated(saved, type):
    old, new = ((True, grade(1), grade(count, type, weight=0)) for count in (1, 0))
    result = shinpan.analyze(saved(promptfoo(60, old=old, new=new)), baseline="old")
    assert result.decision == "pass" and gated(result) == {"llm-rubric", "pass rate"}
    assert sorted(means(result, "new").values()) == [0, 1, 1]


def test_the_tools_own_pass_rate_is_a_criterion(saved):
    recorded = shinpan.analyze(TOOLS / "promptfoo/pass_mark.jsonl.gz", baseline="old")
    assert means(recorded, "new") == {"javascript": 0.5, "pass rate": 0.5}
    flipped = promptfoo(40, old=(True, grade(0.75)), new=(False, grade(0.75)))
    assert shinpan.analyze(saved(flipped), baseline="old").decision == "fail"
    files = {
        name: saved(deepeval(40, score=score, threshold=0.5, success=score > 0.5), f"{name}.json")
        for name, score in (("old", 0.51), ("new", 0.49))
    }
    assert shinpan.analyze(files, baseline="old").decision == "fail"


def test_a_users_criteria_change_only_the_keys_that_they_name(saved):
    old, new = ((True, grade(1), grade(count, "python", weight=0)) for count in (1, 0))
    path = saved(promptfoo(60, old=old, new=new))
    keys = ({"description": "A count."}, {"gated": True})
    results = [shinpan.analyze(path, baseline="old", criteria=[{"name": "python"} | each]) for each in keys]
    assert [each.decision for each in results] == ["pass", "fail"]


@pytest.mark.parametrize("threshold", [{"threshold": 0, "strictMode": True}, {"threshold": 0.5}])
def test_one_direction_holds_for_all_of_deepevals_files(saved, threshold):
    old = saved(deepeval(40, score=threshold["threshold"], success=True, **threshold), "old.json")
    new = saved(deepeval(40, score=1, success=False, **threshold), "new.json")
    result = shinpan.analyze([old, new], baseline="old")
    assert result.decision == "fail" and means(result, "new") == {"1 - Bias": 0, "pass rate": 0}
    assert means(result, "old")["1 - Bias"] == 1 - threshold["threshold"]


def test_files_that_score_in_opposite_directions_are_refused(saved):
    files = [saved(deepeval(score=n, threshold=0.5, success=True), f"{n}.json") for n in (0, 1)]
    with pytest.raises(shinpan.InputError, match=r"1\.json: low scores pass 'Bias' in one file"):
        read_judgments(files)


def test_one_scale_holds_for_all_files(saved):
    files = [saved(inspect(None, top, top, top), f"{top}.json") for top in (1, 4)]
    assert read_judgments(files).table.select("score", "scale_max").unique().sort("score").rows() == [
        (1, 5),
        (4, 5),
    ]


def test_inspects_reducers_give_its_own_figures(saved):
    log = read_archive(TOOLS / "inspect/reducers.eval")
    figures = {each["reducer"]: each["metrics"]["accuracy"]["value"] for each in log["results"]["scores"]}
    own = {"planned" if name == "max" else f"planned ({name})": value for name, value in figures.items()}
    system = "openai-api/local/old"
    assert means(shinpan.analyze(TOOLS / "inspect/reducers.eval"), system) == pytest.approx(own)
    with pytest.raises(shinpan.InputError, match="reduced by 'last'"):
        read_judgments(saved(log | {"reductions": None}))
    log["eval"]["config"]["epochs_reducer"].remove("last")
    del own["planned (last)"]
    assert means(shinpan.analyze(saved(log | {"reductions": None})), system) == pytest.approx(own)


@pytest.mark.parametrize(
    ("reducer", "epochs", "scores"),
    [
        ("max", "CII", [1]),
        ("mean", "CII", [1, 0, 0]),
        ("majority", "CIP", [None]),
        ("max", ["I", None, "C"], [1]),
        ("max", ["I", None, "I"], [None]),
        ("at_least_2", "C", [None]),
        ("mean", ["C", float("nan"), "no"], [1, None, 0]),
    ],
)
def test_an_epoch_with_no_score_counts_only_where_it_could_matter(saved, reducer, epochs, scores):
    document = inspect([reducer], *epochs)
    document["samples"] += [each | {"id": "s2"} for each in inspect([], *"CCC")["samples"]]
    assert read_judgments(saved(document)).table.filter(id="s1")["score"].to_list() == scores


def test_logs_with_different_reducers_are_refused(saved):
    files = [saved(inspect([name], *"CII"), f"{name}.json") for name in ("mean", "max")]
    with pytest.raises(shinpan.InputError, match=r"in different ways: mean and max \(3 epochs\)"):
        read_judgments(files)


def test_deepevals_components_are_criteria_of_their_own():
    files = [TOOLS / f"deepeval/components_{name}.json.gz" for name in ("old", "new")]
    result = shinpan.analyze(dict(zip(("old", "new"), files, strict=True)), baseline="old")
    assert set(means(result, "old").values()) == {1}
    # Each test searches twice, and three of new's eight searches go wrong.
    right = {"Exact Match": 1, "Exact Match (search)": 5 / 8, "overall": 13 / 16, "pass rate": 0.25}
    assert means(result, "new") == right
    assert "Exact Match (search)" in gated(result)


def test_deepevals_expectations_and_a_components_error(saved):
    runs = [
        {"name": "llm", "metricsData": [{"name": "Tone"} | own]} for own in ({"score": 1}, {"error": "x"})
    ]
    trace = {"llmSpans": runs, "toolSpans": None, "metricsData": [{"name": "Done", "score": 0.25}]}
    test = {"name": "a", "input": "q", "expectationsData": {"score": 0.5}, "trace": trace}
    table = read_judgments(saved({"testCases": [test]})).table
    scores = dict(table.select("criterion", "score").rows())
    assert scores == {"Expectations": 0.5, "Done": 0.25, "Tone (llm)": None, "pass rate": None}


def test_promptfoos_tests_with_the_same_vars_are_cases_and_its_repeats_are_not(saved):
    path = TOOLS / "promptfoo/same_vars.json.gz"
    table = read_judgments(path).table.filter(criterion="contains")
    assert (table["id"].n_unique(), table.height) == (4, 8)
    assert means(shinpan.analyze(path), "old")["pass rate"] == 0.25
    # A test keeps its id when the others move.
    document = json.loads(gzip.decompress(path.read_bytes()))
    for each in document["results"]["results"]:
        each["testIdx"] *= -1
    moved = read_judgments(saved(document)).table.filter(criterion="contains")
    assert {*moved.select("id", "score").rows()} == {*table.select("id", "score").rows()}


def lm_eval_file(path, order, **metrics):
    """Each document has a line for each of two filters. The lenient one finds twice as many right."""
    lines = [
        {"doc_id": n, "doc": {"question": f"q{n}"}, "target": "1", "resps": [[f"So {n}."]], "filter": name}
        | {"metrics": ["exact_match", *metrics], "exact_match": float(n % every == 0), **metrics}
        for name, every in (("strict", 4), ("lenient", 2))
        for n in order
    ]
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    return path


def test_lm_evals_samples_pair_by_document_and_each_filter_is_a_criterion(tmp_path):
    old = lm_eval_file(tmp_path / "old.jsonl", range(100))
    new = lm_eval_file(tmp_path / "new.jsonl", range(99, -1, -1))
    result = shinpan.analyze([old, new], baseline="old")
    assert means(result, "new") == {"exact_match,strict": 0.25, "exact_match,lenient": 0.5, "overall": 0.375}
    assert {each.n for each in result.comparisons} == {100} and not result.worst_cases
    assert result.decision == "pass"


def test_lm_evals_corpus_metrics_are_named_and_left_out(tmp_path):
    metrics = {"bleu": ["a", "b"], "perplexity": -3.5, "inst_level_acc": [True, False, True, True]}
    result = shinpan.analyze(lm_eval_file(tmp_path / "a.jsonl", range(4), **metrics))
    scores = {each.criterion: each.mean for each in result.systems if each.criterion.endswith("strict")}
    assert scores == {"exact_match,strict": 0.25, "inst_level_acc,strict": 0.75}
    assert any("bleu,strict, perplexity,strict" in warning for warning in result.warnings)


def test_lm_evals_own_file_gives_the_figures_that_it_printed():
    result = shinpan.analyze({"dummy": TOOLS / "lm_eval/samples.jsonl.gz"})
    assert means(result, "dummy") == {
        "exact_match,whole": 0,
        "exact_match,first-letter": 0.5,
        "overall": 0.25,
    }
