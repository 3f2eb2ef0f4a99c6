"""The file of cases that `--out` names, which is only ever added to."""

import codecs
import csv
import io
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import polars as pl

from shinpan.data.cells import as_id, input_hash
from shinpan.data.columns import FIELDS
from shinpan.data.files import DELIMITED, JSON_LINES, Lines, ends_early, format_of, line_tables, tidied
from shinpan.data.origins import origin_column, with_formulas_restored
from shinpan.data.spreadsheets import escape_formulas, find_header, read_delimited
from shinpan.data.table import (
    MAX_FILE_BYTES,
    TextTable,
    cell_text,
    errors_located_in,
    field_columns,
    find_column,
    headers,
    json_text,
    usual_headers,
)
from shinpan.errors import InputError, ShinpanError
from shinpan.origins import CASE_ORIGIN
from shinpan.providers.secrets import masked_value, secrets_in_environment
from shinpan.text_file import decode, encoding_of, read_bytes

_SEPARATORS = {".csv": ",", ".tsv": "\t"}
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)
_LOCK_SECONDS = 120
_USE_JSON_LINES = "Give --out a file that ends in .jsonl."


class _Layout(NamedTuple):
    """How a file is written, so that what is added looks the same."""

    separator: str | None  # None for JSON Lines
    encoding: str
    newline: str
    header: tuple[str, ...]  # of a CSV file, with its unnamed columns
    is_line_open: bool  # its last line has no line end
    cut: bytes  # half a row at its end, which a crash left


def open_out(path: Path) -> "OutFile":
    """Read the file if there is one, and refuse it if cases cannot be added to it. Nothing is written."""
    if os.path.lexists(path) and not path.is_file():
        raise InputError(f"{path}: it is a folder, a device or a broken link. {_USE_JSON_LINES}")
    if path.suffix.lower() not in (*JSON_LINES, *_SEPARATORS):
        raise InputError(
            f"{path}: cases can be added only to JSON Lines, CSV and TSV, since any other file would have to "
            f"be written anew. {_USE_JSON_LINES}"
        )
    folder = next(each for each in path.absolute().parents if each.exists())
    if not (folder.is_dir() and all(os.access(each, os.W_OK) for each in (folder, path) if each.exists())):
        raise InputError(
            f"{path}: it cannot be written. Give --out a file in a folder that you may write to."
        )
    return OutFile(path)


class OutFile:
    """The cases that a file holds, and the way to add more."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.set_aside: Path | None = None  # where half a row that a crash had left was moved to
        self._read()

    def _read(self) -> None:
        stamp = _stamp(self.path)
        with errors_located_in(self.path):
            self._layout, table = _parsed(self.path, read_bytes(self.path, MAX_FILE_BYTES) if stamp else b"")
        self._stamp: tuple[int, ...] | None = stamp
        self._columns = headers(table)
        # Each row's filled cells, as text. `id` and `input` are there too, whatever the file calls them.
        self.rows = _with_fields(table.select(self._columns).iter_rows(named=True), self._columns)
        self._ids = {row.get("id") for row in self.rows} - {None}
        # The column that says where each case came from.
        self.origin_column = origin_column(self._columns, self.rows)

    def require(self, names: Iterable[str]) -> None:
        """Refuse a file that cannot take rows with these columns. Call it before paying for the rows."""
        places = self.places(list(dict.fromkeys(names))).values()
        lacking = [name for name in places if name not in self._columns]
        if lacking and self._layout.header:
            raise InputError(
                f"{self.path}: the new cases need columns that it lacks: {', '.join(lacking)}. "
                "Add them to its header, or give --out a new file."
            )
        own = set(self._columns) - {self.origin_column, *field_columns(self._columns, *FIELDS)}
        if self.rows and "input" in lacking and own.isdisjoint(places):
            raise InputError(
                f"{self.path}: no column holds the input. Call one 'input', or give --out a new file."
            )

    def add(self, rows: Sequence[Mapping[str, object]]) -> None:
        """Add rows at the end, but none whose id the file holds by now."""
        if not rows:
            return
        with self._locked():
            is_added = False
            while not is_added:  # again if the user has just saved the file
                if _stamp(self.path) != self._stamp:
                    self._read()
                is_added = self._add_if_unchanged(rows)

    def _add_if_unchanged(self, rows: Sequence[Mapping[str, object]]) -> bool:
        names = list(dict.fromkeys(name for row in rows for name in row))
        if self.rows and self.origin_column not in names:
            renamed = {origin_column(names, rows): self.origin_column}
            rows = [{renamed.get(name, name): value for name, value in row.items()} for row in rows]
            names = [renamed.get(name, name) for name in names]
        self.require(names)
        places = self.places(names)
        columns = list(dict.fromkeys((*self._columns, *places.values())))
        named = [{places[name]: value for name, value in row.items() if name in places} for row in rows]
        new, held = self._unheld(masked_value(named, secrets_in_environment()), columns)
        if new and not self._append(self._encoded(new, columns)):
            return False
        if new:
            self._columns = columns
            self.rows += held
            self._ids |= {row.get("id") for row in held} - {None}
            self.origin_column = find_column(columns, CASE_ORIGIN) or self.origin_column
            if self._layout.separator and not self._layout.header:
                self._layout = self._layout._replace(header=tuple(columns))
        return True

    def places(self, names: Sequence[str]) -> dict[str, str]:
        """Return the column that each name is written under, so that the file has one for each field."""
        places = {name: find_column(self._columns, name) or name for name in names}
        for field in FIELDS:
            ours, theirs = field_columns(names, field), field_columns(self._columns, field)
            if theirs and not find_column(theirs, field):
                # Beside `question`, a column `source` could be the input too.
                rivals = (name for name in names if name not in ours and field_columns([name], field))
                places |= {name: f"case_{name}" for name in rivals if name == "source" or name not in theirs}
            if len(ours) != 1 or places.get(ours[0]) in theirs:
                continue
            if theirs and theirs[0] not in places.values():
                places[ours[0]] = theirs[0]
            # Ids in only some of the rows would make the file unreadable.
            elif theirs or (field == "id" and self._columns):
                del places[ours[0]]
        return places

    def _unheld(
        self, rows: Sequence[dict[str, object]], columns: Sequence[str]
    ) -> tuple[list[dict[str, object]], list[dict[str, str]]]:
        """Return the rows whose ids are new, as they are to be written and as they will be read."""
        texts = _with_fields(
            ({name: cell_text(value) for name, value in row.items()} for row in rows), columns
        )
        new: dict[object, tuple[dict[str, object], dict[str, str]]] = {}
        for at, (row, cells) in enumerate(zip(rows, texts, strict=True)):
            if (id := cells.get("id")) not in self._ids:
                made = {name: id for name in field_columns(columns, "id")[:1] if id and not row.get(name)}
                new.setdefault(id or at, (row | made, cells))
        return [row for row, _ in new.values()], [cells for _, cells in new.values()]

    def _encoded(self, rows: Sequence[Mapping[str, object]], columns: Sequence[str]) -> bytes:
        separator, encoding, newline, header, is_line_open, _ = self._layout
        text = io.StringIO(newline="")
        text.write(newline * is_line_open)
        if separator is None:
            text.writelines(_json_line(row, encoding) + newline for row in rows)
        else:
            # Without the mark, Excel takes a new file for the system's own encoding.
            text.write("" if self._stamp and self._stamp[0] else "\ufeff")
            lines = [[cell_text(row.get(name)) or "" for name in header or columns] for row in rows]
            cells = pl.DataFrame(lines if header else [list(columns), *lines], orient="row")
            writer = csv.writer(text, delimiter=separator, lineterminator=newline, quoting=csv.QUOTE_ALL)
            writer.writerows(cells.select(escape_formulas(pl.all())).iter_rows())
        try:
            return text.getvalue().encode(encoding)
        except UnicodeEncodeError as error:
            raise InputError(
                f"{self.path}: it is saved as {encoding}, which has no '{error.object[error.start]}'. "
                "Save it as UTF-8, and run the command again."
            ) from None

    def _append(self, content: bytes) -> bool:
        """Add in one write. Replacing the file with a longer copy could lose an edit saved meanwhile."""
        if _stamp(self.path) != self._stamp:
            return False
        with self.path.open("ab", buffering=0) as file:
            size = self._stamp[0] if self._stamp else 0
            if cut := self._layout.cut:
                self.set_aside = self.path.with_name(f"{self.path.name}.cut")
                with self.set_aside.open("ab") as aside:
                    aside.write(cut + b"\n")
                file.truncate(size := size - len(cut))
            written = 0
            try:
                while written < len(content):
                    written += file.write(content[written:])
            except OSError:  # such as a full disk
                file.truncate(file.seek(0, os.SEEK_END) - written)
                raise
            stamp = _stamp(self.path)
            os.fsync(file.fileno())
        self._stamp = stamp if stamp[:1] == (size + len(content),) else None
        self._layout = self._layout._replace(is_line_open=False, cut=b"")
        return True

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """Keep other commands out. The lock is a file of its own, since editors replace the one they save."""
        import portalocker

        real = self.path.resolve()
        lock = real.with_name(f".{real.name}.lock")
        try:
            real.parent.mkdir(parents=True, exist_ok=True)
            with portalocker.TemporaryFileLock(lock, _LOCK_SECONDS, 0.01, fail_when_locked=False):
                yield
        except (OSError, portalocker.LockException) as error:
            why = getattr(error, "strerror", None) or "another command holds it"
            raise ShinpanError(
                f"{self.path}: cases cannot be added ({why}). "
                "Close any program that has it open, and run the command again."
            ) from None


def _stamp(path: Path) -> tuple[int, ...]:
    """Return a file's size, and what else changes when it is saved. It is empty where there is no file."""
    try:
        status = path.stat()
    except FileNotFoundError:
        return ()
    return status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns


def _with_fields(rows: Iterable[Mapping[str, str | None]], columns: Sequence[str]) -> list[dict[str, str]]:
    """Return each row's filled cells, with the `input` and the `id` that a run would give it."""
    filled = [{name: cell for name, cell in row.items() if cell} for row in rows]
    id, input = (next(iter(field_columns(columns, field)), field) for field in ("id", "input"))
    ids = pl.select(as_id(pl.lit(pl.Series([row.get(id) for row in filled], dtype=pl.String)))).to_series()
    for row, own in zip(filled, ids, strict=True):
        if input in row:
            row["input"] = row[input]
        if own or input in row:
            row["id"] = own or input_hash(row[input])
    return filled


def _parsed(path: Path, content: bytes) -> tuple[_Layout, TextTable]:
    separator, usual = _SEPARATORS.get(path.suffix.lower()), usual_headers(())
    text, encoding, half = _decoded(path, content)
    is_misnamed = (
        format_of(path) not in (DELIMITED if separator else JSON_LINES) or content[:2] == b"\x1f\x8b"
    )
    header: list[str] = []
    if separator and text.strip() and not is_misnamed:
        separator, _, header = find_header(text.encode(), usual)
    cut = _cut_row(text, separator, len(header))
    if half and not cut:  # it was no half of a character, but a whole one in another encoding
        encoding = encoding_of(content)
        text = decode(content, str(path), encoding)
    kept = text.removesuffix(cut)
    if is_misnamed and kept.strip():
        raise InputError(f"{path}: what it holds is not what its name says. Give --out a new file.")
    layout = _Layout(
        separator,
        encoding,
        found[0] if (found := re.search(r"\r\n|\n|\r", kept)) else "\n",
        tuple(name.replace("\ufeff", "").strip() for name in header) if kept.strip() else (),
        is_line_open=bool(kept) and not kept.endswith(("\n", "\r")),
        cut=content[-len(cut.encode(encoding)) - half :] if cut else b"",
    )
    if not kept.strip():
        return layout, TextTable()
    if separator is None:
        return layout, pl.concat(line_tables([Lines(kept.encode(), 1)]), how="diagonal")
    return layout, with_formulas_restored(tidied(read_delimited(kept.encode(), usual), may_be_empty=True))


def _decoded(path: Path, content: bytes) -> tuple[str, str, int]:
    """Return a file's text, its encoding, and the bytes of any half character at its end."""
    encoding = next((name for mark, name in _MARKS if content.startswith(mark)), None)
    if encoding in (None, "utf-8") and b"\0" not in content:
        with suppress(UnicodeDecodeError):
            text, length = codecs.utf_8_decode(content, "strict", False)
            return text.removeprefix("\ufeff"), "utf-8", len(content) - length
    encoding = encoding or encoding_of(content)
    return decode(content, str(path), encoding), encoding, 0


def _cut_row(text: str, separator: str | None, width: int) -> str:
    """Return the last row if it stops half way. One that has its line end is left for the user to correct."""
    last = text[text.rfind("\n") + 1 :]
    if separator is None or not last:
        return last if last.startswith("{") and ends_early(last.encode()) else ""
    lines = io.StringIO(text, newline="").readlines()
    reader = csv.reader(lines, delimiter=separator)
    ends = [0, *(reader.line_num for _ in reader)]
    row = "".join(lines[ends[-2] :])
    # Rows that were added here have every cell in quotes.
    cell, mark = '"(?:[^"]|"")*', re.escape(separator)
    found = re.fullmatch(rf'(?:{cell}"{mark})*(?:{cell}"?)?', row)
    if not found:
        return ""
    count = len(next(csv.reader(lines[ends[-2] :], delimiter=separator)))
    is_open = row.count('"') % 2 == 1
    lacks_last_cell = row.endswith(separator) and '"model:' in text
    # A quote that the user never closed swallows the rows after it, and is no row of ours.
    return row if (is_open or count < width or lacks_last_cell) and (count > 1 or row == last) else ""


def _json_line(row: Mapping[str, object], encoding: str) -> str:
    text = json_text(row)
    if encoding.startswith("utf"):  # some programs take these for line ends
        return re.sub("[\x85\u2028\u2029]", lambda found: f"\\u{ord(found[0]):04x}", text)
    return json.dumps(json.loads(text))
