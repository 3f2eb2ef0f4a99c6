"""Human labels, kept under the name of the suite that they belong to."""

from collections.abc import Sequence

import msgspec
import polars as pl

from shinpan.judgments import Judgment, judgments_table
from shinpan.store.database import Store


def save_labels(store: Store, name: str, rows: Sequence[Judgment]) -> None:
    """Each row replaces the same rater's label of the same case, systems and criterion."""
    with store.transaction():
        for row in rows:
            store.query(
                "INSERT OR REPLACE INTO labels VALUES (?, ?, ?)",
                name,
                _subject(row),
                msgspec.json.encode(row),
            )


def load_labels(store: Store, name: str) -> pl.DataFrame:
    """In the order they were saved."""
    rows = store.query("SELECT judgment FROM labels WHERE name = ? ORDER BY rowid", name)
    with store.explaining_errors():
        return judgments_table([msgspec.json.decode(row, type=Judgment) for (row,) in rows])


def _subject(row: Judgment) -> str:
    systems = sorted(filter(None, (row.system, row.system_a, row.system_b)))
    return msgspec.json.encode((row.judge, row.id, systems, row.criterion)).decode()
