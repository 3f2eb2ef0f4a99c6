"""Recorded judgments, human labels and other tools' results."""

from pathlib import Path

import pytest

import shinpan
from shinpan.cases import Case, label_hash
from shinpan.data.judgments import read_judgments
from shinpan.data.labels import read_labels
from tests.support.methods import outputs_of, texts_of

TOOLS = Path(__file__).parent / "other_tools"


@pytest.fixture
def file(tmp_path):
    def write(text, name="scores.csv", encoding="utf-8"):
        (tmp_path / name).write_text(text, encoding=encoding)
        return tmp_path / name

    return write


def test_scores_as_people_type_them(file):
    text = "評価の結果\n\nID;システム;点数\n１;V1;4,5\n2;v1;４点\n3;v1;N/A\n4;v1;よい\n5; v1 ;85\n"
    recorded = read_judgments(file(text, encoding="cp932"), scale=(1, 5))
    assert recorded.table.select("id", "system", "score", "cause").rows() == [
        ("1", "v1", 4.5, None),
        ("2", "v1", 4, None),
        ("3", "v1", None, "not_recorded"),
        ("4", "v1", None, "unreadable"),
        ("5", "v1", None, "out_of_range"),
    ]
    said = ["' v1 ' may be a typo", "'V1' may be a typo", "row 7", "row 8"]
    assert [sum(words in each.en for each in recorded.warnings) for words in said] == [1, 1, 1, 1]
    assert len(recorded.warnings) == 4


def test_winners_as_people_type_them(file):
    rows = "".join(
        f"{id},v1,v2,{winner}\n" for id, winner in enumerate(["A", "Model B", "引き分け", "V2", "AB", ""])
    )
    table = read_judgments(file("id,system_a,system_b,Winner\n" + rows)).table
    assert table["winner"].to_list() == ["a", "b", "tie", "b", None, None]


@pytest.mark.parametrize(
    ("scores", "scale"), [(["pass", "fail"], (0, 1)), ([1, 4], (1, 5)), ([1, 6], (1, 10)), ([0, 4], (0, 5))]
)
def test_with_no_scale_the_narrowest_is_taken_and_said(scores, scale):
    result = shinpan.analyze([{"id": id, "score": score} for id, score in enumerate(scores)])
    assert result.systems[0].scale == scale and any("No scale was given" in each for each in result.warnings)


def test_a_case_file_gives_systems_and_texts_but_never_the_criterion(file):
    cases = file(
        "id,question,system,criterion,input,output\nx,1,v1,A guide,Q,abc\ny,1,v2,A guide,Q,de", "cases.csv"
    )
    recorded = read_judgments(file("id,score\nx,4\ny,2"), cases=cases, pair_by="question")
    rows = recorded.table.select("id", "system", "criterion", "length").rows()
    assert rows == [("1", "v1", "overall", 3), ("1", "v2", "overall", 2)]
    assert texts_of(recorded.cases[0]) == {"v1": "abc", "v2": "de"}


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("case,score\n1,4", {}, "no column is called `id`"),
        ("id,latency\n1,4", {}, "no column is called `score` or `winner`"),
        ("id,model,score\n1,x,4\n1,y,3\n2,x,4\n2,y,3", {}, "row 3.*differ in 'model'"),
        ("id,repeat,score\n1,0,4\n1,0,3", {}, "row 2 judges the case '1' already"),
        ("id,system,score\n1,v1,4\n1,,3", {}, "row 3.*has no system"),
        ("id,order,winner\n1,first,a", {}, "row 2.*ab or ba"),
        ("id,score\n1,400", {}, "fits no usual scale"),
        ("id,score\n1,40", {"scale": (1, 5)}, "outside the scale"),
        ("id,judge,score\n1,gpt,4", {"judges": ["gtp"]}, "Available: gpt"),
        ("id,score\n1,4", {"where": [("subset", "x")]}, "no column is called 'subset'"),
    ],
)
def test_an_ambiguous_table_is_refused(file, text, options, message):
    with pytest.raises(shinpan.InputError, match=f"scores.csv.*{message}"):
        read_judgments(file(text), **options)


def test_a_label_of_a_changed_output_is_stale():
    before, after = (
        Case(id="1", input="Q", outputs=outputs_of(v1="same", v2=text)) for text in ("then", "now")
    )
    rows = [{"id": 1, "system": each, "score": 4, "hash": label_hash(before, each)} for each in ("v1", "v2")]
    labels = read_labels(rows, cases=[after], systems=["v1", "v2"])
    assert (labels.table["system"].to_list(), len(labels.stale)) == (["v1"], 1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,system,score\n1,v1,44", "row 2.*outside the scale"),
        ("id,system,score\n1,v1,4\n2,v1,good", "row 3.*the label is 'good'"),
        ("id,score\n1,4", "names no system"),
        ("id,winner,sample\n1,a,randon", "random or routed"),
    ],
)
def test_a_persons_slip_is_refused_not_dropped(file, text, message):
    with pytest.raises(shinpan.InputError, match=message):
        read_labels(file(text), systems=["v1", "v2"], scales={"accuracy": (1, 5)})


@pytest.mark.parametrize(
    ("files", "criterion", "old", "new"),
    [
        (["deepeval/old.json", "deepeval/new.json"], "Correctness [GEval]", 0.9, 1.3 / 3),
        (["inspect/old.eval", "inspect/new.json.gz"], "model_graded_qa", 1, 1 / 3),
        (["promptfoo/both.json.gz"], "correctness", 0.9, 1.3 / 3),
    ],
)
def test_another_tools_results_are_paired_and_its_error_is_missing(files, criterion, old, new):
    paths = [TOOLS / name for name in files]
    baseline = read_judgments(paths).table["system"][0]
    result = shinpan.analyze(paths, baseline=baseline)
    found = [(each.mean, each.n, each.missing) for each in result.systems if each.criterion == criterion]
    assert found == [(old, 4, 0), (pytest.approx(new), 3, 1)]
    assert result.decision == "invalid" and {each.cause for each in result.missing} == {"tool_error"}
    assert shinpan.audit(paths).judges


def test_deepevals_hidden_latest_run_and_promptfoos_provider_errors():
    latest = read_judgments(TOOLS / "deepeval/latest_test_run.json").table
    assert latest.filter(criterion="Exact Match")["score"].to_list() == [1, 0, 0, 0]
    failed = read_judgments(TOOLS / "promptfoo/provider_error.jsonl.gz").table.filter(system="absent")
    assert (len(failed), failed["score"].count()) == (12, 0)


def test_a_large_case_file_needs_no_origin_column():
    cases = [{"id": number, "input": "Hello."} for number in range(20_000)]  # polars splits it among threads
    recorded = read_judgments([{"id": 0, "score": 4}, {"id": 1, "score": 2}], cases=cases)
    assert (len(recorded.table), recorded.own_cases) == (2, 0)
