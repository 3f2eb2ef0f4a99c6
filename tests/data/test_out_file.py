"""The file that `--out` names is only ever added to."""

import codecs
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from shinpan.data.out_file import open_out
from shinpan.errors import InputError
from shinpan.suite.schema import CaseSource
from tests.support.suites import read_cases

BOTH = pytest.mark.parametrize("name", ["cases.jsonl", "cases.csv"])


def row(id, input=None, **cells):
    return {"id": id, "input": input or f"Question {id}", "origin": "model:documents", **cells}


def as_a_run_reads(path):
    cases = read_cases(CaseSource(data=str(path), systems={"app": {"python": "app.py:answer"}}))
    return {case.id: case.input for case in cases}


@pytest.mark.parametrize("name", ["new/cases.jsonl", "cases.csv", "CASES.TSV"])
def test_any_text_reads_back_the_same_and_none_is_a_formula(tmp_path, name):
    texts = ["=1+1", "'=1", "-5 degrees?", "＠名前", 'a "b", c;\td', "two\nlines\u2028", "返品は？", "007"]
    out = open_out(path := tmp_path / name)
    assert not path.exists()
    for number, text in enumerate(texts):
        out.add([row(f"q{number}", text)])
    assert list(as_a_run_reads(path).values()) == texts
    assert out.rows == open_out(path).rows
    assert list(path.parent.iterdir()) == [path]
    if path.suffix != ".jsonl":
        assert '"\'=1+1"' in path.read_text("utf-8")


def test_the_users_own_apostrophe_stays(tmp_path):
    (path := tmp_path / "cases.csv").write_text("id,input,origin\nmine,'=1,\n")
    open_out(path).add([row("new", "=2")])
    assert as_a_run_reads(path) == {"mine": "'=1", "new": "=2"}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp932"])
@pytest.mark.parametrize(("newline", "end"), [("\n", ""), ("\r\n", "\r\n")])
@pytest.mark.parametrize("separator", [",", ";", None])
def test_a_file_keeps_its_bytes_and_its_form(tmp_path, encoding, newline, end, separator):
    asked = "返品の期限はいつまでですか。送料についても教えてください。"
    if separator:
        lines = [
            "質問の一覧",
            *(separator.join(each) for each in (["Origin", "", "質問", "ID"], ["", "", asked, "a"])),
        ]
    else:
        lines = ["", json.dumps({"質問": asked, "ID": "a"}, ensure_ascii=False)]
    path = tmp_path / ("cases.csv" if separator else "cases.jsonl")
    path.write_bytes(before := (newline.join(lines) + end).encode(encoding))
    open_out(path).add([row("a"), row("b", "交換はできますか")])
    assert path.read_bytes().startswith(before)
    assert as_a_run_reads(path) == {"a": asked, "b": "交換はできますか"}
    assert path.read_bytes().decode(encoding).count(newline) == len(lines) + 1


@BOTH
def test_a_row_cut_at_any_byte_is_set_aside_and_added_again(tmp_path, name):
    rows = [row("a"), row("b", '"返品"は, 可?')]
    out = open_out(path := tmp_path / name)
    out.add(rows[:1])
    start = path.stat().st_size
    out.add(rows[1:])
    whole, aside = path.read_bytes(), tmp_path / f"{name}.cut"
    for end in range(start + 1, len(whole) - 1):
        path.write_bytes(whole[:end])
        aside.unlink(missing_ok=True)
        open_out(path).add(rows)
        assert (path.read_bytes(), aside.read_bytes()) == (whole, whole[start:end] + b"\n"), whole[start:end]


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("cases.xlsx", None, "only to JSON Lines, CSV and TSV"),
        ("cases.jsonl.gz", None, "only to JSON Lines, CSV and TSV"),
        ("cases.json", b'[{"input": "a"}]', "only to JSON Lines, CSV and TSV"),
        ("cases.jsonl", b'[\n {"input": "a"}\n]', "not what its name says"),
        ("cases.csv", b"PK\x03\x04\x14\x00", "not what its name says"),
        ("cases.jsonl", b'{"input": "a"}\n{"input": "b"\n', "row 2: not valid JSON"),
        ("cases.jsonl", b'{"input": "a"}\n{"input": b', "row 2: not valid JSON"),
        ("cases.csv", b'id,input,origin\n"a,b,\nc,d,', "row 2: a cell starts with a quote"),
        ("cases.csv", b"id,question\na,b\n", "columns that it lacks: origin"),
        ("cases.jsonl", b'{"ticket": "a"}\n', "no column holds the input"),
    ],
)
def test_what_cannot_be_added_to_is_refused_by_name(tmp_path, name, content, said):
    path = tmp_path / name
    if content:
        path.write_bytes(content)
    with pytest.raises(InputError, match=f"{name}.*{said}"):
        open_out(path).require(row("a"))
    assert (path.read_bytes() if path.exists() else None) == content


def test_a_character_that_the_encoding_lacks_is_refused_and_never_replaced(tmp_path):
    before = "id,origin,input\na,,Où est le café? Un thé glacé".encode("cp1252")
    (path := tmp_path / "cases.csv").write_bytes(before)
    with pytest.raises(InputError, match="Save it as UTF-8"):
        open_out(path).add([row("b", "返品")])
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    "content", [b"", codecs.BOM_UTF8, b"\n", b"id,input,origin", b"id,input,origin\r\n,,\r\n"]
)
def test_a_file_with_no_rows_takes_the_first(tmp_path, content):
    (path := tmp_path / "cases.csv").write_bytes(content)
    open_out(path).add([row("a")])
    assert as_a_run_reads(path) == {"a": "Question a"}


def test_a_file_with_other_names_and_no_ids_stays_readable(tmp_path):
    (path := tmp_path / "cases.jsonl").write_text('{"question": "Mine?", "origin": "Tokyo"}\n')
    out = open_out(path)
    assert out.origin_column == "case_origin"
    for _ in range(2):
        out.add([row("a", source="faq.md")])
    added = {"question": "Question a", "case_origin": "model:documents", "case_source": "faq.md"}
    assert [json.loads(line) for line in path.read_text().splitlines()[1:]] == [added]
    assert as_a_run_reads(path) == {each["id"]: each["input"] for each in out.rows}


@BOTH
def test_an_edit_that_is_saved_meanwhile_is_kept(tmp_path, name):
    out = open_out(path := tmp_path / name)
    out.add([row("a"), row("b")])
    (saved := tmp_path / "saved").write_bytes(path.read_bytes().replace(b"Question a", b"Edited").rstrip())
    saved.replace(path)
    out.add([row("a"), row("c")])
    assert as_a_run_reads(path) == {"a": "Edited", "b": "Question b", "c": "Question c"}


@BOTH
def test_commands_at_once_repeat_no_id(tmp_path, name):
    def add_all(out):
        for number in range(15):
            out.add([row(f"q{number}")])

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(add_all, [open_out(tmp_path / name) for _ in range(3)]))
    assert list(as_a_run_reads(tmp_path / name)) == [f"q{number}" for number in range(15)]


def test_a_secret_is_never_written(tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", secret := "k7Qp2Zx9Lm4Vb8Nc1Rt5")
    open_out(path := tmp_path / "cases.jsonl").add([row("a", f"Is {secret} valid?")])
    assert as_a_run_reads(path) == {"a": "Is [redacted] valid?"}
