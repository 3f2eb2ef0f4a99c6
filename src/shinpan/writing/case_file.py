"""The file of cases with what the store remembers of it, so that nothing is added to it twice."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from shinpan.calls import digest
from shinpan.data.near_duplicates import NearDuplicates
from shinpan.data.out_file import OutFile
from shinpan.data.table import cell_text
from shinpan.data.transcripts import as_transcript, turns_in
from shinpan.nested_cells import decoded, texts_in
from shinpan.origins import MODEL_ORIGINS
from shinpan.store import Store, store_file

Row = dict[str, Any]

USER = "user"
ASKING_COLUMNS = ("input", "turns", "goal")


def short_hash(*parts: object) -> str:
    return digest(*parts)[-10:]


def is_model_written(origin: str | None) -> bool:
    return (origin or "").strip().lower() in MODEL_ORIGINS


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

    def __init__(self, out: OutFile, store: Store, home: Path, asking: Sequence[str], origin: str) -> None:
        self.out, self._store, self._asking, self._origin = out, store, asking, origin
        self.note = f"cases:{short_hash(_place(out.path, home))}:"
        self._prefix = f"{self.note}written:"
        noted = store.recall_all(self._prefix)
        self.was_deleted = bool(noted) and not out.path.exists()
        noted = {} if self.was_deleted else noted
        self._noted = {name.removeprefix(self._prefix): text for name, text in noted.items()}
        held = {row["id"]: wording(row, asking) for row in out.rows if "id" in row}
        self.written = held | self._noted
        self._seen = NearDuplicates()
        for text in filter(None, {*self._noted.values(), *(wording(row, asking) for row in out.rows)}):
            self._seen.add(text)

    def take_note(self) -> None:
        """Bring the store up to date with a file that was deleted, or that came from another machine."""
        with self._store.transaction():
            for name in self._store.recall_all(self.note) if self.was_deleted else ():
                self._store.remember(name, None)
            for row in self.out.rows:
                if "id" in row and row["id"] not in self._noted and is_model_written(row.get(self._origin)):
                    self._keep(row["id"], self.written[row["id"]])

    def count(self, origin: str) -> int:
        return sum(row.get(self._origin, "").strip().lower() == origin for row in self.out.rows)

    def add_written(self, id: str, row: Row, origin: str) -> bool:
        """Add a model's case, unless it nearly repeats one that the file holds or has held."""
        text = wording(row, self._asking)
        if self._seen.has(text):
            return False
        self.out.add([row | {self._origin: origin}])
        self._keep(id, text)
        return True

    def copy(self, rows: Sequence[Row], id: str, origin: str) -> int:
        """Add those of the user's cases that the file has never held, and return how many they are.

        Cases differ if any cell does. One that the file holds under its id, in like words, has been edited.
        """
        names = list(dict.fromkeys(name for row in rows for name in row if name not in (id, origin)))
        places = self.out.places(names)

        def content(row: Mapping[str, Any], columns: Iterable[str]) -> str:
            return short_hash([" ".join((cell_text(row.get(name)) or "").split()) for name in columns])

        held = {content(row, (places.get(name, name) for name in names)) for row in self.out.rows}
        ids = {row.get("id") for row in self.out.rows}
        earlier, new, keys = set(ids), [], {}
        for row in rows:
            own, text = cell_text(row.get(id)), wording(row, self._asking)
            key = f"own-{short_hash(own, text)}"
            is_edited = own in earlier and self._seen.has(text)
            if not (key in self.written or content(row, names) in held or is_edited):
                # Another case has its id, as when two files both count from 1.
                new.append(row | {id: f"{own}-{short_hash(row)[:4]}"} if own and own in ids else row)
                ids.add(own)
            keys[key] = text
        before = len(self.out.rows)
        self.out.add(
            [
                {name: cell for name, cell in row.items() if name != origin}
                | {self._origin: row.get(origin) or USER}
                for row in new
            ]
        )
        with self._store.transaction():
            for key, text in keys.items():
                self._keep(key, text)
        return len(self.out.rows) - before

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
