"""The file of cases that `--out` names, which is only ever added to."""

import codecs
import csv
import io
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import polars as pl

from shinpan.data.cells import as_id, input_hash
from shinpan.data.columns import FIELDS
from shinpan.data.files import DELIMITED, JSON_LINES, Lines, format_of, is_cut_off, line_tables, tidied
from shinpan.data.origins import origin_column, with_formulas_restored
from shinpan.data.spreadsheets import escape_formulas, find_header, read_delimited
from shinpan.data.table import (
    MAX_FILE_BYTES,
    ROW,
    TextTable,
    cell_text,
    errors_located_in,
    field_columns,
    find_column,
    json_text,
    usual_headers,
)
from shinpan.errors import InputError, ShinpanError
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
    encoding: str = "utf-8"
    newline: str = "\n"
    is_line_open: bool = False  # its last line has no line end
    cut: bytes = b""  # half a row at its end, which a crash left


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
        # Each row's filled cells, as text. `id` and `input` are there too, whatever the file calls them.
        self.rows: list[dict[str, str]] = []
        self.set_aside: Path | None = None  # where half a row that a crash had left was moved to
        self._columns: list[str] = []
        self._ids: set[str] = set()
        self._stamp: tuple[int, ...] | None = None
        self._layout = _Layout(None)
        self._read()

    @property
    def origin_column(self) -> str:
        """The name of the column that says where each case came from."""
        return origin_column(self._columns, self.rows)

    def require(self, names: Iterable[str]) -> None:
        """Refuse a CSV file that lacks one of these columns, since its rows would all have to change."""
        places = self._places(list(names)).values()
        lacking = [name for name in places if name not in self._columns]
        if lacking and self._layout.separator and self._columns:
            raise InputError(
                f"{self.path}: the new cases need columns that it lacks: {', '.join(lacking)}. "
                "Add them to its header, or give --out a new file."
            )

    def add(self, rows: Sequence[Mapping[str, object]]) -> None:
        """Add rows at the end, but none whose id the file holds by now."""
        if not rows:
            return
        with self._locked():
            if _stamp(self.path) != self._stamp:
                self._read()
            if not (new := self._new_rows(rows)):
                return
            self.require(name for row in new for name in row)
            columns = list(dict.fromkeys((*self._columns, *(name for row in new for name in row))))
            self._append(self._encoded(new, columns))
            self._columns = columns
            self._hold({name: cell_text(value) for name, value in row.items()} for row in new)

    def _read(self) -> None:
        stamp, self.rows, self._columns, self._ids = _stamp(self.path), [], [], set()
        content = read_bytes(self.path, MAX_FILE_BYTES) if stamp else b""
        with errors_located_in(self.path):
            self._layout, table = _parsed(self.path, content)
        self._columns = [name for name in table.columns if name != ROW]
        self._hold(table.drop(ROW, strict=False).iter_rows(named=True))
        self._stamp = stamp

    def _hold(self, rows: Iterable[Mapping[str, str | None]]) -> None:
        filled = [{name: cell for name, cell in row.items() if cell} for row in rows]
        named = self._with_fields(filled, self._columns)
        self.rows += named
        self._ids.update(row["id"] for row in named if "id" in row)

    @staticmethod
    def _with_fields(rows: Sequence[dict[str, str]], columns: Sequence[str]) -> Sequence[dict[str, str]]:
        """Give each row the `input` and the `id` that a run would."""
        id, input = (next(iter(field_columns(columns, field)), field) for field in ("id", "input"))
        ids = pl.select(as_id(pl.lit(pl.Series([row.get(id) for row in rows], dtype=pl.String)))).to_series()
        for row, own in zip(rows, ids, strict=True):
            if input in row:
                row["input"] = row[input]
            if own or input in row:
                row["id"] = own or input_hash(row[input])
        return rows

    def _places(self, names: Sequence[str]) -> dict[str, str]:
        """Return the column that each name is written under, so that the file has one for each field."""
        places = {name: find_column(self._columns, name) or name for name in names}
        for field in FIELDS:
            ours, theirs = field_columns(names, field), field_columns(self._columns, field)
            if len(ours) == 1 and theirs and places[ours[0]] not in theirs:
                places[ours[0]] = theirs[0]
            # Beside `question`, a new column `source` could be the input too.
            if theirs and not find_column(theirs, field):
                rivals = (name for name in names if name not in ours and field_columns([name], field))
                places |= {name: f"case_{name}" for name in rivals}
            # Ids in only some of the rows would make the file unreadable.
            if field == "id" and self._columns and not theirs:
                places = {name: column for name, column in places.items() if name not in ours}
        return places

    def _new_rows(self, rows: Sequence[Mapping[str, object]]) -> list[dict[str, object]]:
        places = self._places(list(dict.fromkeys(name for row in rows for name in row)))
        named = [{places[name]: value for name, value in row.items() if name in places} for row in rows]
        named = masked_value(named, secrets_in_environment())
        texts = [{name: text for name, value in row.items() if (text := cell_text(value))} for row in named]
        new: dict[object, dict[str, object]] = {}
        for row, cells in zip(named, self._with_fields(texts, list(places.values())), strict=True):
            if cells.get("id") not in self._ids:
                new.setdefault(cells.get("id", object()), row)
        return list(new.values())

    def _encoded(self, rows: Sequence[Mapping[str, object]], columns: Sequence[str]) -> bytes:
        separator, encoding, newline, is_line_open, _ = self._layout
        text = io.StringIO(newline="")
        text.write(newline * is_line_open)
        if separator is None:
            text.writelines(_json_line(row, encoding) + newline for row in rows)
        else:
            writer = csv.writer(text, delimiter=separator, lineterminator=newline, quoting=csv.QUOTE_ALL)
            lines = [[cell_text(row.get(name)) or "" for name in columns] for row in rows]
            writer.writerows(map(_without_formulas, lines if self._columns else [list(columns), *lines]))
        # Without the mark, Excel takes a new CSV file for the system's own encoding.
        mark = codecs.BOM_UTF8 if separator and not (self._stamp and self._stamp[0]) else b""
        return mark + text.getvalue().encode(encoding, "replace")

    def _append(self, content: bytes) -> None:
        """Add in one write. Replacing the file with a longer copy could lose an edit saved meanwhile."""
        cut = self._layout.cut
        with self.path.open("ab", buffering=0) as file:
            size = file.seek(0, os.SEEK_END)
            is_as_read = self._stamp is None or _stamp(self.path) == self._stamp
            if cut and is_as_read:
                self.set_aside = self.path.with_name(f"{self.path.name}.cut")
                with self.set_aside.open("ab") as aside:
                    aside.write(cut + b"\n")
                file.truncate(size := size - len(cut))
            written = 0
            try:
                while written < len(content):
                    written += file.write(content[written:])
                os.fsync(file.fileno())
            except OSError:  # such as a full disk
                file.truncate(size)
                raise
        stamp = _stamp(self.path)
        self._stamp = stamp if is_as_read and stamp and stamp[0] == size + len(content) else (1,)
        self._layout = self._layout._replace(is_line_open=False, cut=b"")

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """Keep other commands out. The lock is a file of its own, since editors replace the one they save."""
        from filelock import FileLock

        real = self.path.resolve()
        try:
            real.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(real.with_name(f".{real.name}.lock"), timeout=_LOCK_SECONDS):
                yield
        except OSError as error:
            raise ShinpanError(
                f"{self.path}: cases cannot be added ({error.strerror or error}). "
                "Close any program that holds it, and run the command again."
            ) from None


def _stamp(path: Path) -> tuple[int, ...] | None:
    """Return a file's size, and what else changes when it is saved."""
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    return status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns


def _parsed(path: Path, content: bytes) -> tuple[_Layout, TextTable]:
    separator = _SEPARATORS.get(path.suffix.lower())
    encoding = next((name for mark, name in _MARKS if content.startswith(mark)), None)
    whole, encoding = _whole_characters(content, encoding)
    text = decode(whole, str(path), encoding)
    newline = found[0] if (found := re.search(r"\r\n|\n|\r", text)) else "\n"
    if text.strip() and (
        content.startswith(b"\x1f\x8b") or format_of(path) not in (DELIMITED if separator else JSON_LINES)
    ):
        raise InputError(f"{path}: what it holds is not what its name says. Give --out a new file.")
    usual = usual_headers(())
    if separator and text.strip():
        separator, _, header = find_header(text.encode(), usual)
    kept = text.removesuffix(_cut_row(text, separator))
    cut = content[len(whole) - len(text[len(kept) :].encode(encoding)) :]
    layout = _Layout(separator, encoding, newline, bool(kept) and not kept.endswith(("\n", "\r")), cut)
    if not kept.strip():
        return layout, TextTable()
    if separator is None:
        return layout, pl.concat(line_tables([Lines(kept.encode(), 1)]), how="diagonal")
    return layout, with_formulas_restored(tidied(read_delimited(kept.encode(), usual), may_be_empty=True))


def _whole_characters(content: bytes, encoding: str | None) -> tuple[bytes, str]:
    """Return the content without half a character at its end, and its encoding."""
    if encoding in (None, "utf-8") and b"\0" not in content:
        try:
            return content[: codecs.utf_8_decode(content, "strict", False)[1]], "utf-8"
        except UnicodeDecodeError:
            pass
    return content, encoding or encoding_of(content)


def _cut_row(text: str, separator: str | None) -> str:
    """Return the last row if it stops half way."""
    if separator is None:
        last = text[text.rfind("\n") + 1 :]
        return last if is_cut_off(last.encode()) else ""
    return ""


def _json_line(row: Mapping[str, object], encoding: str) -> str:
    return json_text(row)


def _without_formulas(cells: list[str]) -> list[str]:
    return pl.select(escape_formulas(pl.lit(pl.Series(cells, dtype=pl.String)))).to_series().to_list()
