"""Human labels, kept under the name of the suite that they belong to."""

from collections.abc import Collection, Iterable, Sequence

import msgspec

from shinpan.calls import digest
from shinpan.details import Seen, Wording
from shinpan.judgments import Judgment, Judgments, judgments_table
from shinpan.store.database import Store


class Tie(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What a label is about, where the label does not say so itself. Confirming it adds a further tie."""

    wording: Wording
    seen: Seen | None = None  # none for a label that has a hash
    scale: tuple[float | None, float | None] = (None, None)
    assumed: bool = False  # the outputs were made after the label was written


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


def replace_labels(store: Store, name: str, rows: Sequence[Judgment]) -> None:
    """Put these in the place of all the suite's labels."""
    with store.transaction():
        store.query("DELETE FROM labels WHERE name = ?", name)
        save_labels(store, name, rows)


def load_labels(store: Store, name: str) -> Judgments:
    """A suite's labels in the order they were saved, with those that are stale or were answered again."""
    rows = store.query("SELECT judgment FROM labels WHERE name = ? ORDER BY rowid", name)
    with store.explaining_errors():
        return judgments_table([msgspec.json.decode(row, type=Judgment) for (row,) in rows])


def save_ties(store: Store, name: str, ties: Iterable[tuple[str, Tie]]) -> None:
    with store.transaction():
        for label, tie in ties:
            store.query(
                "INSERT OR IGNORE INTO label_ties VALUES (?, ?, ?)", name, label, msgspec.json.encode(tie)
            )


def load_ties(store: Store, name: str) -> dict[str, list[Tie]]:
    """Return each label's ties, the oldest first."""
    ties: dict[str, list[Tie]] = {}
    with store.explaining_errors():
        for label, tie in store.query(
            "SELECT label, tie FROM label_ties WHERE name = ? ORDER BY rowid", name
        ):
            ties.setdefault(label, []).append(msgspec.json.decode(tie, type=Tie))
    return ties


def _subject(row: Judgment) -> str:
    systems = sorted(filter(None, (row.system, row.system_a, row.system_b)))
    details = msgspec.json.decode(row.details or "{}")  # as written, since stored subjects hash it
    basis = digest(row.hash, row.sample, [details.get(key) for key in ("ticket", "seen", "asked")])
    return msgspec.json.encode((row.judge, row.id, systems, row.criterion, basis)).decode()
