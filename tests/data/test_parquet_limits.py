"""A small Parquet file that stands for far more is refused before it is unpacked."""

import polars as pl
import pytest

from shinpan.data import table as size_limits
from shinpan.data.files import read_table
from shinpan.errors import InputError

TEXT = "a" * 100_000


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    monkeypatch.setattr(size_limits, "MAX_FILE_BYTES", 2**20)
    monkeypatch.setattr(size_limits, "MAX_CELLS", 100_000)


@pytest.mark.parametrize(
    "column", [[f"{number}{TEXT}" for number in range(30)], [[0] * 200_000]], ids=["text", "items"]
)
def test_the_footer_tells(tmp_path, monkeypatch, column):
    pl.DataFrame({"input": column}).write_parquet(tmp_path / "cases.parquet")
    collect = pl.LazyFrame.collect

    def only_counting(frame):
        assert "input" not in frame.collect_schema()
        return collect(frame)

    monkeypatch.setattr(pl.LazyFrame, "collect", only_counting)
    with pytest.raises(InputError, match=r"cases\.parquet.*limit"):
        read_table(tmp_path / "cases.parquet")


@pytest.mark.parametrize("cell", [TEXT, TEXT.encode(), [TEXT], {"turns": [{"text": TEXT}]}], ids=range(4))
def test_one_value_many_times_over(tmp_path, monkeypatch, cell):
    pl.DataFrame({"input": [cell] * 30}).write_parquet(tmp_path / "cases.parquet")
    monkeypatch.setattr("shinpan.data.spreadsheets.from_typed", None)
    with pytest.raises(InputError, match="unpacks to more"):
        read_table(tmp_path / "cases.parquet")


def test_a_file_of_many_groups_and_types_is_read(tmp_path):
    columns = {f"c{number}": [number / 2, None] * 20 for number in range(20)}
    table = pl.DataFrame(
        columns | {"input": ["東京", None] * 20, "tags": [["a"], []] * 20, "ok": [True] * 40}
    )
    table.write_parquet(tmp_path / "cases.parquet", row_group_size=2, metadata={"by": "test"})
    assert read_table(tmp_path / "cases.parquet")["input"].to_list() == ["東京", None] * 20
