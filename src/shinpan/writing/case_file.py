"""The file of cases with what the store remembers of it, so that nothing is added to it twice."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from shinpan.calls import digest
from shinpan.data.out_file import NearDuplicates, OutFile
from shinpan.data.table import cell_text
from shinpan.data.transcripts import as_transcript, turns_in
from shinpan.nested_cells import decoded, texts_in
from shinpan.store import Store, store_file

Row = dict[str, Any]

USER = "user"
ASKING_COLUMNS = ("input", "turns", "goal")


def short_hash(*parts: object) -> str:
    return digest(*parts)[-10:]


def wording(row: Mapping[str, Any], columns: Iterable[str]) -> str:
    """Return what the user says in these columns, without a system prompt or the assistant's turns."""
    texts: list[str] = []
    for cell in filter(None, (cell_text(row.get(name)) for name in columns)):
        said = [text for role, text in turns_in(as_transcript(cell)) if role == USER]
        texts += said or texts_in(decoded(cell))
    return " ".join(" ".join(dict.fromkeys(texts)).split())


class CaseFile:
    """`written` has the first wording of each case that was ever added, though it was edited or deleted.

    A file that no longer exists starts afresh. `asking` are the columns in which two cases must differ.
    """

    def __init__(self, out: OutFile, store: Store, home: Path, asking: Sequence[str]) -> None:
        self.out, self._store, self._asking = out, store, asking
        self.is_new = not out.path.exists()
        self.note = f"cases:{short_hash(_place(out.path, home))}:"
        self._prefix = f"{self.note}written:"
        noted = {} if self.is_new else store.recall_all(self._prefix)
        self._noted = {name.removeprefix(self._prefix): text for name, text in noted.items()}
        held = {row["id"]: wording(row, asking) for row in out.rows if "id" in row}
        self.written = held | self._noted
        self._seen = NearDuplicates()
        for text in filter(None, {*self._noted.values(), *(wording(row, asking) for row in out.rows)}):
            self._seen.add(text)

    def take_note(self) -> None:
        """Bring the store up to date with a file that is new, or that came from another machine."""
        with self._store.transaction():
            for name in self._store.recall_all(self.note) if self.is_new else ():
                self._store.remember(name, None)
            for row in self.out.rows:
                if "id" in row and row["id"] not in self._noted and self._origin(row).startswith("model:"):
                    self._keep(row["id"], self.written[row["id"]])

    def count(self, origin: str) -> int:
        return self.origins().count(origin)

    def origins(self) -> list[str]:
        column = self.out.origin_column
        return [row.get(column, "").strip() for row in self.out.rows]

    def add_written(self, id: str, row: Row, origin: str, column: str) -> bool:
        """Add a model's case, unless it nearly repeats one that the file holds or has held."""
        text = wording(row, self._asking)
        if self._seen.has(text):
            return False
        self.out.add([row | {column: origin}])
        self._keep(id, text)
        return True

    def lacking(self, rows: Sequence[Row]) -> list[Row]:
        """Return those of the user's own cases that the file has never held."""
        held = {wording(row, self._asking) for row in self.out.rows}
        return [row for row in rows if self._key(row) not in self.written and wording(row, self._asking) not in held]

    def _origin(self, row: Mapping[str, str]) -> str:
        return row.get(self.out.origin_column, "")

    def _keep(self, id: str, text: str) -> None:
        self._store.remember(self._prefix + id, text)
        self.written[id] = text
        self._seen.add(text)


def _place(out: Path, store: Path) -> str:
    """Name the file from the store's folder, so that a project can be moved."""
    try:
        return Path(os.path.relpath(out.resolve(), store_file(store).resolve().parent)).as_posix()
    except ValueError:  # another drive
        return str(out.resolve())
