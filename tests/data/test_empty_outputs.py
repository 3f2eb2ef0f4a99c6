"""An empty output reaches the judgments table with a length of 0, wherever it comes from."""

import json

import polars as pl
import pytest

import shinpan
from shinpan.data.judgments import read_judgments
from tests.support.judge_server import fill

SILENT = [{"role": "assistant", "content": " "}]
CALLING = [{"role": "assistant", "content": None, "tool_calls": [{"name": "track", "arguments": {}}]}]
NEW = ["", " \n\u3000", "\u200b", SILENT, CALLING, "Yes."]
EMPTY = [True, True, True, True, False, False]


def judge(request):
    return fill(json.loads(request.schema), score=3, winner="A", ranking=["A", "B"], errors=[])


def lengths(folder):
    table = pl.read_ndjson(folder / "judgments.jsonl", infer_schema_length=None)
    own = table.filter(pl.coalesce("system", "system_b") == "new")
    by_case = own.group_by("id").agg(length=pl.coalesce("length", "length_b").max()).sort("id")
    return [length == 0 for length in by_case["length"]]


@pytest.mark.parametrize("is_run", [False, True])
@pytest.mark.parametrize("method", ["score", "pairwise", "listwise", "errors", "facts", "check"])
def test_every_method_marks_empty_outputs(method, is_run, tmp_path):
    data = [
        {"id": n, "input": f"Question {n}", "context": "Yes.", "old": "No.", "recorded": text}
        for n, text in enumerate(NEW)
    ]
    new = (lambda case: NEW[int(case["id"])]) if is_run else "recorded"
    criterion = {"name": "good"} | (
        {"check": {"forbidden": ["x"]}} if method == "check" else {"method": method}
    )
    suite = {"data": data, "systems": {"old": "old", "new": new}, "baseline": "old", "criteria": [criterion]}
    shinpan.run(suite, judge=judge, store=tmp_path / "store", out=tmp_path)
    assert lengths(tmp_path) == EMPTY


def test_recorded_scores_mark_empty_outputs_whatever_length_they_give():
    rows = [{"id": n, "system": "new", "score": 1, "output": text, "length": 7} for n, text in enumerate(NEW)]
    assert (read_judgments(rows).table["length"] == 0).to_list() == EMPTY


@pytest.mark.parametrize("columns", [("output_a", "output_b"), ("old", "new"), ("old_answer", "new_answer")])
def test_a_column_that_is_empty_throughout_holds_empty_outputs(columns):
    texts = [{"id": n, columns[0]: "Yes.", columns[1]: None} for n in range(2)]
    verdicts = [{"id": n, "system_a": "old", "system_b": "new", "winner": "a"} for n in range(3)]
    beside = read_judgments([row | text for row, text in zip(verdicts, texts, strict=False)]).table
    assert beside.select("length_a", "length_b").rows() == [(4, 0), (4, 0)]
    joined = read_judgments(verdicts, cases=texts).table
    assert joined.select("length_a", "length_b").rows() == [(4, 0), (4, 0), (None, None)]


@pytest.mark.parametrize(("cells", "length"), [({"output": None}, 0), ({}, None)])
def test_a_file_with_no_column_of_outputs_says_nothing_of_them(cells, length):
    row = {"id": 1, "input": "Why?", "score": 1}
    table = read_judgments({"old": [row | {"output": "So."}], "new": [row | cells]}).table
    assert table["length"].to_list() == [3, length]


def test_empty_outputs_fail_under_a_check_that_only_forbids(tmp_path):
    data = [{"input": f"Question {n}", "old": "Yes.", "new": "So." if n % 2 else None} for n in range(60)]
    criteria = [{"name": "polite", "check": {"forbidden": ["idiot"]}}]
    suite = {"data": data, "systems": ["old", "new"], "baseline": "old", "criteria": criteria}
    assert shinpan.run(suite, store=tmp_path).decision == "fail"
    recorded = [
        {"id": n, "system": name, "score": 1, "output": row[name]}
        for n, row in enumerate(data)
        for name in ("old", "new")
    ]
    assert shinpan.analyze(recorded, baseline="old").decision == "fail"
