"""Case files as they come. The rows are model-written, after the shapes that other tools write."""

import gzip
import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shinpan import InputError
from shinpan.data.cases import load_cases, passages_in
from shinpan.data.files import read_table
from shinpan.data.labels import read_labels
from shinpan.data.stale_labels import passages_fingerprint
from shinpan.reports.exports import write_table
from shinpan.suite.load import load_suite
from shinpan.suite.schema import CaseSource
from tests.support.command import shinpan_command
from tests.support.methods import texts_of

TRACES = Path(__file__).parent / "traces"


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(data, **keys):
    return load_cases(CaseSource(data=data, **keys))


def seen(data, **keys):
    return [(case.input, texts_of(case)) for case in read(data, **keys).cases]


def saved(name, rows):
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return name


def chat(*texts):
    return [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(texts)]


def week(name, count):
    return [{"messages": chat(f"Ask {name} {n}?", f"Reply {n}.")} for n in range(count)]


def test_an_empty_column_never_beats_a_filled_one():
    row = {"name": None, "input": "Q", "output": None, "answer": "A", "context": [], "contexts": ["P"]}
    [case] = read([row]).cases
    assert (case.context, texts_of(case)) == (("P",), {"output": "A"})


@given(
    st.lists(st.text(st.sampled_from("a '\"\\\n}{\u3000語"), min_size=1, max_size=8), min_size=1, max_size=4)
)
def test_lists_as_pandas_saves_them_are_passages_and_keep_their_labels(passages):
    assert passages_in(str(passages)) == passages_in(str(np.array(passages, dtype=object))) == tuple(passages)
    assert passages_fingerprint([str(passages)]) == passages_fingerprint(passages)


def test_with_no_usable_id_each_row_is_a_case_whatever_the_order():
    cells = [("P", "A"), ("P", "B"), ("R", "C")]
    rows = [{"name": "chat", "input": "Q", "context": context, "output": text} for context, text in cells]
    first, second, third = read(rows).cases
    assert second.id == f"{first.id}-2" and not third.id.startswith(first.id)
    assert read(rows[::-1]).cases == (third, second, first)


ANSWER = {"question_id": 1, "answer_id": "kQx7", "model_id": "m"}
BATTLE = {"model_a": "m", "model_b": "n", "conversation_a": chat("Q", "A"), "conversation_b": chat("Q", "B")}


@pytest.mark.parametrize(
    ("row", "outputs"),
    [
        ({"uid": "u", "model": "m", "messages": chat("Q", {"answer": "A"})}, {"m": "A"}),
        (BATTLE, {"m": "A", "n": "B"}),
        ({"prompt": "Q", "modelResponses": [{"response": "A", "modelIdentifier": "m"}]}, {"m": "A"}),
        ({"instruction": "Q", "output": "A", "generator": "m"}, {"output": "A"}),
        ({"messages": chat("Q", "A")}, {"output": "A"}),
    ],
)
def test_other_tools_files_need_no_mapping(row, outputs):
    assert seen([row]) == [("Q", outputs)]


@pytest.mark.parametrize("wrap", [str, lambda text: {"content": text}])
def test_a_benchmarks_answers_find_their_questions(wrap):
    saved("m.jsonl", [ANSWER | {"choices": [{"index": 0, "turns": [wrap("A"), wrap("B")]}]}])
    with pytest.raises(InputError, match="no questions in it"):
        read("m.jsonl")
    saved("question.jsonl", [{"question_id": 1, "turns": [wrap("Q"), wrap("R")]}])
    assert seen("m.jsonl") == [("Q", {"m": "[assistant]\nA\n\n[user]\nR\n\n[assistant]\nB"})]


def test_a_batchs_errors_are_not_outputs():
    body = {"choices": [{"message": {"role": "assistant", "content": "A"}}]}
    replies = {"a": {"status_code": 200, "body": body}, "b": {"status_code": 500, "body": {"error": "Oops"}}}
    saved("in.jsonl", [{"custom_id": id, "url": "/", "body": {"messages": chat(id)}} for id in replies])
    saved("m.jsonl", [{"id": f"r{id}", "custom_id": id, "response": each} for id, each in replies.items()])
    assert shinpan_command("init", "in.jsonl", "m.jsonl").code == 0
    assert seen(load_suite("suite.yaml").data) == [("a", {"m": "A"}), ("b", {})]


def test_a_path_reaches_into_a_cell_and_one_that_matches_nothing_shows_the_keys():
    rows = [{"input": "Q", "result": '{"texts": ["A", "B"]}'}]
    assert seen(rows, systems={"m": "result.texts[-1]"}) == [("Q", {"m": "B"})]
    with pytest.raises(InputError, match=r"matches nothing.*input, result.texts\[-1\]"):
        read(rows, columns={"output": "result.text"})


@given(st.integers(1, 70))
def test_a_cut_off_last_line_is_named_for_cases_and_refused_for_judgments(cut):
    lines = [json.dumps({"messages": chat("質問です", "はい")}, ensure_ascii=False).encode()] * 2
    Path("log.jsonl").write_bytes(lines[0] + b"\n" + lines[1][:-cut])
    found = read("log.jsonl")
    assert [case.input for case in found.cases] == ["質問です"] and "row 2, is cut off" in found.warnings[
        0
    ].en
    with pytest.raises(InputError):
        read_table("log.jsonl")


def test_cut_gzip_data_and_conversations_with_no_answer_are_named():
    content = Path(saved("log.jsonl", [{"messages": chat("Hello?")}, *week("a", 50)])).read_bytes()
    Path("log.jsonl.gz").write_bytes(gzip.compress(content)[:-30])
    cut, unanswered = read("log.jsonl.gz").warnings
    assert "ends early" in cut.en and "(1 row: 1)" in unanswered.en


@pytest.mark.parametrize("numbered", [True, False])
def test_logs_that_share_little_are_refused_unless_unpaired(numbered):
    logs = {"old": week("a", 6), "new": week("b", 5) + week("a", 1)}
    logs = {
        name: [row | {"id": n} if numbered else row for n, row in enumerate(rows)]
        for name, rows in logs.items()
    }
    with pytest.raises(InputError, match="paired: false"):
        read(logs)
    found = read(logs, paired=False, sample=4)
    assert [(case.id[:4], *case.outputs) for case in found.cases] == [("old/", "old")] * 4 + [
        ("new/", "new")
    ] * 4
    assert found.left_out == 4


def test_a_sample_has_the_same_ids_in_any_order_and_keeps_its_labels():
    rows = [{"id": n, "input": f"Q{n}", "output": "A", "must_pass": True, "human": 3} for n in range(20)]
    source = CaseSource(data={"old": rows, "new": rows[::-1]}, sample=5)
    found = load_cases(source)
    ids = {case.id for case in found.cases if len(case.outputs) == 2}
    assert (len(ids), found.left_out, found.must_pass_left_out) == (5, 15, 15)
    assert set(read_labels("human", case_file=source, systems=["old", "new"]).table["id"]) == ids


def test_a_trace_is_a_case_with_its_latency():
    cases = read(TRACES / "openinference.jsonl.gz").cases
    *answered, failed = cases
    assert answered and all("latency" in case.outputs["output"].measures for case in answered)
    assert failed.faults["output"].cause == "system_failed" and failed.faults["output"].seconds
    assert "read as: traces" in shinpan_command("init", TRACES / "langfuse.jsonl.gz").out


def test_init_takes_no_id_or_model_for_an_output_and_lists_what_it_left():
    rows = [
        {"question": f"Why {n}?", "answer_id": f"k{n}", "response_model": "m-large", "truth": f"So {n}."}
        | {"response_A": f"As {n}.", "response_B": f"By {n}."}
        for n in range(3)
    ]
    said = shinpan_command("init", saved("a.jsonl", rows)).out
    assert list(load_suite("suite.yaml").systems) == ["A", "B"] and 'add `reference: "truth"`' in said


def test_a_choice_that_init_leaves_open_stops_the_run():
    rows = [{"question": f"Why {n}?", "left": f"So {n}.", "right": f"As {n}."} for n in range(3)]
    assert '"left" or "right"' in shinpan_command("init", saved("a.jsonl", rows)).out
    ran = shinpan_command("run", "suite.yaml", "--dry-run")
    assert ran.code == 2 and "`columns.output` is still '?'" in ran.err


def test_two_weeks_of_logs_reach_a_decision_in_two_commands(judge_server):
    files = saved("this_week.jsonl", week("b", 5)), saved("last_week.jsonl", week("a", 6))
    shinpan_command("init", *files, "--judge", "openai:fake", "--base-url", judge_server.base_url)
    suite = load_suite("suite.yaml")
    assert (suite.paired, suite.baseline) == (False, "last_week")
    result = json.loads(shinpan_command("run", "suite.yaml", "--json").out)
    assert result["comparisons"] and not result["missing"]


ROWS = [{"id": "a", "input": "何時？", "output": "9時。"}, {"id": "b", "input": "Where?", "output": "Here."}]
CONTENTS = {
    "a list": json.dumps(ROWS).encode(),
    "an indented list in UTF-16": json.dumps(ROWS, indent=1, ensure_ascii=False).encode("utf-16"),
    "a list under a key": json.dumps({"cases": ROWS}, indent=1).encode(),
    "gzipped lines": gzip.compress("\r\n".join(map(json.dumps, ROWS)).encode("utf-8-sig")),
    "indented objects": "\n".join(json.dumps(row, indent=1) for row in ROWS).encode(),
    "CSV": "id,input,output\na,何時？,9時。\nb,Where?,Here.".encode(),
    ".xlsx": None,
    ".parquet": None,
}


@pytest.mark.parametrize("content", CONTENTS)
def test_a_file_is_read_by_its_content_whatever_its_suffix(content):
    if not CONTENTS[content]:
        write_table(pl.DataFrame(ROWS), Path(f"own{content}"))
    for suffix in ("json", "jsonl", "csv", "xlsx", "xls"):
        Path(f"cases.{suffix}").write_bytes(CONTENTS[content] or Path(f"own{content}").read_bytes())
        assert seen(f"cases.{suffix}") == seen(ROWS)


def test_an_old_workbook_is_named():
    Path("cases.xlsx").write_bytes(b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(600))
    with pytest.raises(InputError, match="old Excel workbook"):
        read("cases.xlsx")


def with_ids(ids):
    return [{"ID": id, "input": f"Question {n}?", "output": "Yes."} for n, id in enumerate(ids)]


@pytest.mark.parametrize("ids", ["AAB", "AABBCDEFGHIJ"])
def test_an_id_that_cases_share_is_their_group(ids):
    result = read(with_ids(ids))
    assert len({case.id for case in result.cases}) == len(ids)
    assert "".join(case.group for case in result.cases) == ids
    assert any("the same `ID`" in warning.en for warning in result.warnings)


def test_an_id_that_repeats_by_a_slip_or_for_each_system_is_an_error():
    by_model = [row | {"model": "xy"[n % 2]} for n, row in enumerate(with_ids("AABB"))]
    for rows in (with_ids("AABCDE"), by_model, with_ids("AB") * 2):
        with pytest.raises(InputError, match="the same id"):
            read(rows)
    assert len(read(with_ids("AABCDE"), columns={"group": "ID"}).cases) == 6


def test_init_names_the_task_column_of_a_log(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for week in ("old", "new"):
        said = [
            {"role": "user", "content": f"Is the {week} plan free?"},
            {"role": "assistant", "content": "No."},
        ]
        rows = ({"id": f"{week}{n}", "task": ("billing", "sales")[n % 2], "messages": said} for n in range(8))
        Path(f"{week}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert "task: the column 'task'" in shinpan_command("init", "old.jsonl", "new.jsonl").out
