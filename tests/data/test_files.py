"""The table reader: files that come in several batches, and files past a limit."""

import gzip
import json

import polars as pl
import pytest

from shinpan.data import files
from shinpan.data import table as table_module
from shinpan.data.files import read_table
from shinpan.errors import InputError

# In UTF-16, one byte of 上 is a line feed's.
INPUTS = [
    *(f"Question {number}" for number in range(12)),
    *["以上の返金はいつになりますか。教えてください。" * 3] * 6,
]
TEXT = "a" * 100_000


@pytest.fixture
def small_limits(monkeypatch):
    monkeypatch.setattr(table_module, "MAX_FILE_BYTES", 2**20)
    monkeypatch.setattr(table_module, "MAX_CELLS", 100_000)


@pytest.mark.parametrize(
    "column", [[f"{number}{TEXT}" for number in range(30)], [[0] * 200_000]], ids=["text", "items"]
)
def test_a_parquet_footer_tells_of_more_than_the_limit(tmp_path, monkeypatch, small_limits, column):
    pl.DataFrame({"input": column}).write_parquet(tmp_path / "cases.parquet")
    collect = pl.LazyFrame.collect

    def only_counting(frame):
        assert "input" not in frame.collect_schema()
        return collect(frame)

    monkeypatch.setattr(pl.LazyFrame, "collect", only_counting)
    with pytest.raises(InputError, match=r"cases\.parquet.*limit"):
        read_table(tmp_path / "cases.parquet")


@pytest.mark.parametrize("cell", [TEXT, TEXT.encode(), [TEXT], {"turns": [{"text": TEXT}]}], ids=range(4))
def test_a_parquet_value_counts_each_time_it_repeats(tmp_path, monkeypatch, small_limits, cell):
    pl.DataFrame({"input": [cell] * 30}).write_parquet(tmp_path / "cases.parquet")
    monkeypatch.setattr("shinpan.data.spreadsheets.from_typed", None)
    with pytest.raises(InputError, match="unpacks to more"):
        read_table(tmp_path / "cases.parquet")


def test_a_parquet_file_of_many_groups_and_types_is_read(tmp_path, small_limits):
    columns = {f"c{number}": [number / 2, None] * 20 for number in range(20)}
    table = pl.DataFrame(
        columns | {"input": ["東京", None] * 20, "tags": [["a"], []] * 20, "ok": [True] * 40}
    )
    table.write_parquet(tmp_path / "cases.parquet", row_group_size=2, metadata={"by": "test"})
    assert read_table(tmp_path / "cases.parquet")["input"].to_list() == ["東京", None] * 20


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(files, "_BATCH_BYTES", 300)
    monkeypatch.setattr(files, "_HEAD_BYTES", 128)


def as_lines():
    return "".join(json.dumps({"input": text}, ensure_ascii=False) + "\n" for text in INPUTS)


def as_csv():
    return "id,input\n" + "".join(f"{number},{text}\n" for number, text in enumerate(INPUTS))


@pytest.mark.parametrize("pack", [bytes, gzip.compress], ids=["plain", "gzip"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "cp932", "utf-16"])
@pytest.mark.parametrize(("name", "text"), [("a.jsonl", as_lines), ("a.csv", as_csv)])
def test_batches_may_begin_in_ascii_and_lose_no_character(
    tmp_path, small_batches, name, text, encoding, pack
):
    (tmp_path / name).write_bytes(pack(text().encode(encoding)))
    assert read_table(tmp_path / name)["input"].to_list() == INPUTS


def test_an_error_in_a_later_batch_names_its_row(tmp_path, small_batches):
    (tmp_path / "a.jsonl").write_bytes(as_lines().encode() + b"\n{oops}\n")
    with pytest.raises(InputError, match=r"a.jsonl, row 20: not valid JSON"):
        read_table(tmp_path / "a.jsonl")


@pytest.mark.parametrize(("name", "text"), [("a.jsonl.gz", as_lines), ("a.csv.gz", as_csv)])
def test_gzip_data_that_ends_early_is_refused(tmp_path, name, text):
    (tmp_path / name).write_bytes(gzip.compress(text().encode())[:-12])
    with pytest.raises(InputError, match="gzip data is damaged"):
        read_table(tmp_path / name)


def test_gzip_data_past_the_limit_is_refused_before_any_of_it_is_read(tmp_path, small_batches):
    (tmp_path / "a.jsonl.gz").write_bytes(gzip.compress(as_lines().encode()))
    with pytest.raises(InputError, match="unpacks to more"):
        next(files.open_text(tmp_path / "a.jsonl.gz", None, limit=1000))
