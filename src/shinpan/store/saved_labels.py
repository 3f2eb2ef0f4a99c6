"""Human labels, kept under the name of the suite that they belong to."""

from collections.abc import Collection, Sequence

import msgspec

from shinpan.calls import digest
from shinpan.judgments import Judgment, Judgments, judgments_table
from shinpan.store.database import Store


def save_labels(store: Store, name: str, rows: Sequence[Judgment]) -> None:
    """Each row replaces only the same rater's answer to the same question about the same texts."""
    with store.transaction():
        for row in rows:
            values = name, _subject(row), msgspec.json.encode(row)
            store.query("INSERT OR REPLACE INTO labels VALUES (?, ?, ?)", *values)


def delete_labels(store: Store, name: str, indexes: Collection[int]) -> None:
    """By their places in `load_labels`, which must have been read in the same transaction."""
    rows = store.query("SELECT rowid FROM labels WHERE name = ? ORDER BY rowid", name)
    for index in indexes:
        store.query("DELETE FROM labels WHERE rowid = ?", *rows[index])


def load_labels(store: Store, name: str) -> Judgments:
    """A suite's labels in the order they were saved, with those that are stale or were answered again."""
    rows = store.query("SELECT judgment FROM labels WHERE name = ? ORDER BY rowid", name)
    with store.explaining_errors():
        return judgments_table([msgspec.json.decode(row, type=Judgment) for (row,) in rows])


def _subject(row: Judgment) -> str:
    systems = sorted(filter(None, (row.system, row.system_a, row.system_b)))
    details = msgspec.json.decode(row.details or "{}")  # as written, since stored subjects hash it
    basis = digest(row.hash, row.sample, [details.get(key) for key in ("ticket", "seen", "asked")])
    return msgspec.json.encode((row.judge, row.id, systems, row.criterion, basis)).decode()
