import csv
import subprocess
import sys
from dataclasses import replace

import openpyxl
import polars as pl
import pytest

import shinpan
from shinpan.errors import InputError
from shinpan.judgments import SCHEMA
from shinpan.reports import exports as export
from shinpan.reports.exports import export_judgments, export_labels
from tests.reports import runs
from tests.reports.samples import HOSTILE, record_of, small_result

FORMATS = ["csv", "jsonl", "parquet", "xlsx"]
FORMULAS = ["=1+1", "+1", "-1", "@team", "\t=1", "'=1", "＝1+1"]
LABELS = [
    {"id": row["id"], "system": system, "criterion": "accuracy", "score": score, "sample": "random"}
    for number, row in enumerate(runs.rows()[:24])
    for system, score in (("v1", 4 + number % 2), ("v2", 2 if number % 3 == 0 else 5))
]
SUITES = {
    "score": {"repeats": 2, "gate": {"margin": 0.05, "min": {"accuracy": 4}}, "language": "ja"},
    "pairwise": {"method": "pairwise", "gate": {"criteria": ["accuracy"]}},
    "listwise": {"method": "listwise", "criteria": []},
    "errors": {"method": "errors", "criteria": []},
    "stopped early": {"stop_early": True, "data": runs.rows(200)},
}


@pytest.mark.parametrize("name", SUITES)
def test_analysing_an_export_gives_the_runs_own_result(name, tmp_path):
    ids = {0: "=1+1", 3: "NA", 6: "'=1", 9: "松|竹;梅", 12: 'a,"b"'}
    data = [{**row, "id": ids.get(number, row["id"])} for number, row in enumerate(runs.rows())]
    record = runs.run(tmp_path, **{"data": data, "reason": f"=1+1 _x000D_ {HOSTILE}\r\nend", **SUITES[name]})
    assert record.result.decision in ("fail", "inconclusive")
    for format in FORMATS:
        export_judgments(record, tmp_path / f"out.{format}")
        assert shinpan.analyze(tmp_path / f"out.{format}").to_dict() == record.result.to_dict(), format


def test_exported_labels_give_the_corrected_result_again(tmp_path):
    record = runs.run(tmp_path, labels=LABELS)
    assert record.result.comparisons[0].correction.labels == 24
    for format in FORMATS:
        judgments, labels = tmp_path / f"out.{format}", tmp_path / f"labels.{format}"
        export_judgments(record, judgments)
        export_labels(record.labels, labels)
        assert shinpan.analyze(judgments, labels=labels).to_dict() == record.result.to_dict(), format


@pytest.mark.parametrize("text", FORMULAS)
def test_no_cell_is_a_formula(text, tmp_path):
    record = record_of(small_result(), text)
    record = replace(record, judgments=record.judgments.with_columns(pl.lit("x").alias(f"{text} column")))
    export_judgments(record, tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(encoding="utf-8-sig", newline="") as file:
        header, first, _ = csv.reader(file)
    assert (first[0], header[-2]) == (f"'{text}", f"'{text} column")

    export_judgments(record, tmp_path / "out.xlsx")
    cell = openpyxl.load_workbook(tmp_path / "out.xlsx").active["A2"]
    assert (cell.value, cell.data_type) == (text, "s")


def test_csv_starts_with_the_mark_that_japanese_excel_needs(tmp_path):
    export_judgments(record_of(small_result(), "丁寧さ"), tmp_path / "out.csv")
    header, first, _ = (tmp_path / "out.csv").read_bytes().splitlines()
    assert header == b"\xef\xbb\xbf" + ",".join([*SCHEMA, "settings"]).encode()
    assert first.decode().startswith("丁寧さ,")


def test_what_a_sheet_cannot_hold_is_refused_and_not_cut(tmp_path, monkeypatch):
    record = record_of(small_result(), "c1")
    long = replace(record, judgments=record.judgments.with_columns(reason=pl.lit("あ" * 32_768)))
    with pytest.raises(InputError, match=r"`reason` of the case 'c1'.*32,767.*\.parquet"):
        export_judgments(long, tmp_path / "out.xlsx")
    monkeypatch.setattr(export, "MAX_SHEET_ROWS", 1)
    with pytest.raises(InputError, match="there are 2"):
        export_judgments(record, tmp_path / "out.xlsx")
    assert not (tmp_path / "out.xlsx").exists()


def test_an_unknown_format_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"\.csv, \.jsonl, \.parquet, \.xlsx"):
        export_judgments(record_of(small_result()), tmp_path / "out.xls")


LARGE_EXPORT = """
import pathlib, types, polars
from shinpan.reports.exports import export_judgments
from shinpan.suite.schema import Rules

judgments = polars.DataFrame({"id": map(str, range(10_000))})
record = types.SimpleNamespace(rules=Rules(), facts="x" * 100_000, judgments=judgments)
export_judgments(record, pathlib.Path("out.csv"))
print(pathlib.Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="It reads its peak memory from /proc.")
def test_an_export_does_not_hold_its_settings_once_for_each_row(tmp_path):
    kilobytes = subprocess.check_output([sys.executable, "-c", LARGE_EXPORT], cwd=tmp_path)
    assert int(kilobytes) < 500_000  # a copy for each row would take a gigabyte
