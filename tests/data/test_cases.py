import csv
import gzip
import io
import json
import tracemalloc

import openpyxl
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from shinpan import InputError
from shinpan.data import table as limits
from shinpan.suite.schema import CaseSource
from tests.support.methods import outputs_of, texts_of
from tests.support.suites import read_cases

HEADER = ["id", "input", "old", "new"]
ROWS = [
    ["007", "返金はいつですか？", "五営業日以内に返金します。", 'はい; "すぐ", です。\n以上'],
    ["8", "送料を教えてください。", "NA", ""],
    ["9", "営業時間は何時までですか", "no", "午後六時までです。"],
]
RECORDS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]
EXPECTED = [(id, text, {"old": old, "new": new}) for id, text, old, new in ROWS]


def read(data, **settings):
    return read_cases(CaseSource(data=data, **{"systems": {"old": "old", "new": "new"}} | settings))


def essentials(cases):
    return [(case.id, case.input, texts_of(case)) for case in cases]


def delimited(rows, separator=",", ending="\r\n"):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator=ending).writerows(rows)
    return text.getvalue()


def workbook(*sheets):
    book, content = openpyxl.Workbook(), io.BytesIO()
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    book.save(content)
    return content.getvalue()


def parquet():
    pl.DataFrame(RECORDS).write_parquet(content := io.BytesIO())
    return content.getvalue()


CLEAN = delimited([HEADER, *ROWS])
TITLED = [
    ["2026年12月の評価"],
    [],
    [" ID ", "Input", "OLD", "Ｎｅｗ"],
    ROWS[0],
    ["", "", "", ""],
    *ROWS[1:],
    [],
]
LINES = "".join(json.dumps(record) + "\n" for record in RECORDS)
FILES = {
    "clean.csv": CLEAN.encode(),
    "bom.csv": CLEAN.encode("utf-8-sig"),
    "cp932.csv": CLEAN.encode("cp932"),
    "euc.csv": CLEAN.encode("euc_jp"),
    "unicode-text.txt": delimited([HEADER, *ROWS], "\t").encode("utf-16"),
    "semicolons.CSV": delimited([HEADER, *ROWS], ";").encode(),
    "excel-hint.csv": ("sep=;\r\n" + delimited([HEADER, *ROWS], ";")).encode(),
    "tabs.tsv": delimited([HEADER, *ROWS], "\t", "\n").encode(),
    "windows-breaks.csv": CLEAN.replace("\n以上", "\r\n以上").encode(),
    "titled.csv": delimited(TITLED).encode("cp932"),
    "titled.xlsx": workbook(TITLED, [["メモ"]]),
    "japanese.csv": delimited([["番号", "質問", "old", "new"], *ROWS]).encode(),
    "aliases.csv": delimited([["Question ID", "user input", "old", "new", "", ""], *ROWS]).encode(),
    "list.json": json.dumps(RECORDS).encode(),
    "wrapped.json": json.dumps({"version": 1, "cases": RECORDS}, ensure_ascii=False).encode("utf-16"),
    "lines.jsonl": LINES.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
    "lines.jsonl.gz": gzip.compress(LINES.encode()),
    "rows.yaml": json.dumps(RECORDS, ensure_ascii=False)
    .replace('"007"', "007")
    .replace('"no"', "no")
    .encode(),
    "rows.parquet": parquet(),
}


@pytest.mark.parametrize("name", FILES)
def test_a_file_as_people_save_it_reads_as_the_clean_one(name, tmp_path):
    (tmp_path / name).write_bytes(FILES[name])
    assert essentials(read(tmp_path / name)) == EXPECTED


@pytest.mark.parametrize("kind", [list, pl.DataFrame, pd.DataFrame])
def test_rows_in_memory(kind):
    assert essentials(read(kind(RECORDS))) == EXPECTED


def test_the_three_layouts_give_the_same_cases():
    by_system = {
        system: [{"id": row["id"], "input": row["input"], "output": row[system]} for row in RECORDS]
        for system in ("old", "new")
    }
    long = [row | {"system": system} for system, rows in by_system.items() for row in rows]
    assert essentials(read(long, systems={})) == essentials(read(by_system, systems={})) == EXPECTED


cells = st.text(st.characters(codec="utf-8", exclude_characters="\r\0\ufeff"), max_size=20)


@given(st.lists(st.tuples(cells, cells), min_size=1, max_size=5), st.sampled_from(",;\t"))
def test_any_text_survives_a_delimited_file(tmp_path, outputs, separator):
    rows = [[number, "質問です", *pair] for number, pair in enumerate(outputs)]
    (tmp_path / "any.csv").write_bytes(delimited([HEADER, *rows], separator).encode("utf-8-sig"))
    assert [tuple(texts_of(case).values()) for case in read(tmp_path / "any.csv")] == outputs


@given(st.sampled_from(sorted(FILES)), st.data())
def test_a_damaged_file_is_read_or_refused_and_never_crashes(tmp_path, name, data):
    content = FILES[name]
    cut = data.draw(st.integers(0, len(content)))
    (tmp_path / name).write_bytes(content[:cut] + data.draw(st.binary(max_size=4)) + content[cut + 3 :])
    try:
        assert read(tmp_path / name)
    except InputError as error:
        assert name in str(error)


def test_pitfall_30_lists_survive_a_csv_round_trip(tmp_path):
    contexts = ["松|竹;梅", 'a,"b"\nc']
    [direct] = read([RECORDS[0] | {"retrieved_contexts": contexts}])
    cell = direct.columns["retrieved_contexts"]
    (tmp_path / "c.csv").write_bytes(
        delimited([[*HEADER, "retrieved_contexts"], [*ROWS[0], cell]]).encode("cp932")
    )
    assert read(tmp_path / "c.csv") == (direct,) and direct.context == tuple(contexts)


def test_a_fields_own_name_wins_and_a_systems_column_is_no_alias():
    row = {"input": "own", "prompt": "alias", "expected": "x", "target": "y"}
    [case] = read([row], systems={"one": "target"})
    assert (case.input, case.reference, texts_of(case)) == ("own", "x", {"one": "y"})


def test_with_no_id_a_case_is_named_by_its_input():
    rows = [{key: row[key] for key in HEADER[1:]} for row in RECORDS]
    assert read(rows[::-1]) == read(rows)[::-1]


def test_each_system_may_have_its_own_context():
    [case] = read([RECORDS[0] | {"context_old": "甲", "context_new": ["乙", "丙"]}])
    assert (case.context_of("old"), case.context_of("new")) == (("甲",), ("乙", "丙"))


def test_a_conversation_is_a_transcript_with_its_tool_calls():
    call = {"id": "c1", "function": {"name": "lookup", "arguments": json.dumps({"名前": "𠮷田"})}}
    messages = [
        {"role": "user", "content": [{"type": "text", "text": "注文は？"}, {"type": "image_url"}]},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c1", "content": "発送済み"},
    ]
    assert read([RECORDS[0] | {"input": messages}])[0].input == (
        "[user]\n注文は？\n(image_url, not shown)\n\n"
        '[assistant]\n(tool call c1) lookup({"名前":"𠮷田"})\n\n[tool c1]\n発送済み'
    )


def test_thinking_is_stripped_only_when_asked():
    rows = [RECORDS[0] | {"old": "<think>下書き</think> 答え", "new": "<think>終わらない"}]
    [kept], [stripped] = read(rows), read(rows, strip_thinking=True)
    assert "下書き" in kept.text_of("old") and stripped == replace(
        kept, outputs=outputs_of(old="答え", new="")
    )


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "id,input,old,new\n1,q,a,b\n\n1,r,a,b", r"a.csv, row 4: row 2 has the same id"),
        ("a.csv", "id,input,old,nwe\n1,q,a,b", r"a.csv: no column is called 'new'.*'nwe'"),
        ("a.csv", "id,question,prompt,old,new\n1,q,p,a,b", r"both 'question' and 'prompt'.*columns:"),
        ("a.csv", "id,text,old,new\n1,q,a,b", r"no column holds the input"),
        ("a.csv", "id,input,old,new\n1,,a,b", r"row 2: the case '1' has no input"),
        ("a.csv", "id,input,old,new\n1,q,a,b\n2,q,a,b,c\n3,q,a,b", r"row 3: it has 5 cells"),
        ("a.csv", 'id,input,old,new\n1,"q,a,b\n2,q,a,b', r"row 2: a cell starts with a quote"),
        ("a.csv", "id,input,old,new\n", r"no rows"),
        ("a.csv", "", r"empty"),
        ("a.jsonl", LINES + "{oops}", r"a.jsonl, row 4: not valid JSON"),
        ("a.docx", "", r"Save it as one of"),
        ("a.xlsx", "not a workbook", r"not a readable workbook"),
        ("a.xlsx", workbook([HEADER, *ROWS], [HEADER, *ROWS]), r"a.xlsx: several sheets.*`sheet:`"),
        ("a.json", '[{"input": ' + "[" * 60 + "]" * 60 + "}]", r"limit of 50 levels"),
        ("a.json", "[" * 100_000, r"limit of 50 levels"),
        ("a.csv", ",".join(map(str, range(1001))) + "\n1", r"limit of 1,000 columns"),
        ("a.csv", "id,input,old,new\n1,q,a," + "b" * (limits.MAX_CELL_BYTES + 1), r"row 2.*limit of 10 MB"),
        ("a.yaml.gz", gzip.compress(b" " * (limits.MAX_YAML_BYTES + 1)), r"unpacks to more"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "bytes",
)
def test_a_wrong_file_is_refused_with_its_place_and_remedy(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(InputError, match=message):
        read(tmp_path / name)


def test_neither_a_small_file_nor_one_past_the_limit_reserves_the_limit(tmp_path):
    (tmp_path / "small.csv").write_bytes(CLEAN.encode())
    with (tmp_path / "large.csv").open("wb") as file:
        file.truncate(limits.MAX_FILE_BYTES + 1)
    tracemalloc.start()
    try:
        assert essentials(read(tmp_path / "small.csv")) == EXPECTED
        with pytest.raises(InputError, match=r"large.csv: larger than the limit"):
            read(tmp_path / "large.csv")
        assert tracemalloc.get_traced_memory()[1] < limits.MAX_FILE_BYTES / 4
    finally:
        tracemalloc.stop()


@given(st.permutations("abcd"), st.permutations("cdef"), st.randoms())
def test_a_cases_rows_may_stand_anywhere(old_ids, new_ids, chance):
    files = {
        system: [{"id": id, "input": id, "system": system, "output": system + id} for id in ids]
        for system, ids in (("old", old_ids), ("new", new_ids))
    }
    rows = files["old"] + files["new"]
    for data, seen in ((files, rows), (mixed := chance.sample(rows, len(rows)), mixed)):
        expected = {}
        for row in seen:
            expected.setdefault(row["id"], {})[row["system"]] = row["output"]
        assert [(case.id, texts_of(case)) for case in read(data, systems={})] == list(expected.items())
