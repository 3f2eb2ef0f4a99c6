"""The table reader: any supported file, list of rows or data frame as a table of text."""

import gzip
import io
import json
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import msgspec
import polars as pl

from shinpan.data.spreadsheets import read_delimited, read_parquet, read_workbook, unescape_formulas
from shinpan.data.table import (
    MAX_CELL_BYTES,
    MAX_COLUMNS,
    MAX_FILE_BYTES,
    MAX_YAML_BYTES,
    ROW,
    TYPED,
    TableError,
    TextTable,
    check_shape,
    check_size,
    errors_located_in,
    from_records,
    from_typed,
    full_match,
    has_values,
    too_deep,
    too_long,
    usual_headers,
)
from shinpan.messages import message
from shinpan.nested_cells import MAX_DEPTH
from shinpan.suite.yaml_file import parse_yaml
from shinpan.text import Text
from shinpan.text_file import FilePath, Rows, decode, encoding_of, open_file

DELIMITED = (".csv", ".tsv", ".txt")
JSON_LINES = (".jsonl", ".ndjson")
_YAML = (".yaml", ".yml")
_WORKBOOKS = (".xlsx", ".xlsm")
_OLD_WORKBOOK = ".xls"
FORMATS = (*DELIMITED, ".json", *JSON_LINES, *_YAML, *_WORKBOOKS, ".parquet")

_BATCH_BYTES = 2**23
_HEAD_BYTES = 2**20
_NOT_ASCII = bytes(range(128, 256))
_NO_ROWS = "it has no rows. Add at least one."
_JSON = re.compile(rb'(\[\s*)*\{\s*["}]')
_TWO_RECORDS = re.compile(rb"\{.*\}\s*\n\{|\[.*\]\s*\n\[")
_SPREAD_OVER_LINES = re.compile(rb"\[|\{\s*\n|.*[\[{,]\s*\n[ \t]")
_HEADER = re.compile(rb"[^\x00-\x08\n<{\[]*[,;\t]")
_OBJECT = re.compile(r"\s*(?=\{)")
_SCALAR = r'(?:"(?:[^"\\\n]|\\.)*"|[\w.+-]+)'


def read_table(source: Rows, fields: Iterable[str] = (), *, encoding: str | None = None) -> TextTable:
    """Read cells of text, null where empty, with each row's number in ROW. Empty rows are left out.

    `fields` are the names to expect beyond the usual ones. They tell the header from a title above it.
    """
    with errors_located_in(source):
        return as_table(read_content(source, fields, encoding=encoding))


def read_content(
    source: Rows,
    fields: Iterable[str] = (),
    *,
    encoding: str | None = None,
    sheet: str | None = None,
    typed: bool = False,
) -> object:
    """Read a table, but leave a JSON document or a list of rows as it is, since it may be a tool's own.

    With `typed`, the column TYPED says which cells were no text in the file.
    """
    if not isinstance(source, str | PathLike):
        return source if isinstance(source, list) else tidied(_from_memory(source, typed))
    path, suffix, usual = Path(source), format_of(source), usual_headers(fields)
    if suffix in JSON_LINES:
        return pl.concat(line_tables(json_lines(path, encoding), typed=typed), how="diagonal")
    if suffix == ".json":
        return _parse_documents(b"".join(open_text(path, encoding)))
    if suffix in _YAML:
        text = b"".join(open_text(path, encoding, MAX_YAML_BYTES)).decode()
        return as_table(parse_yaml(text, str(path), as_text=True), typed=typed)
    if suffix in DELIMITED:
        return tidied(read_delimited(b"".join(open_text(path, encoding)), usual))
    content = b"".join(_batches(path, MAX_FILE_BYTES))
    if suffix in _WORKBOOKS:
        return tidied(read_workbook(content, sheet, usual))
    if suffix == ".parquet":
        return tidied(read_parquet(content, typed=typed))
    if suffix == _OLD_WORKBOOK:
        raise TableError("it is an old Excel workbook, or has a password. Save it as .xlsx with no password.")
    raise TableError(f"its format is not one that shinpan reads. Save it as one of {', '.join(FORMATS)}.")


def as_table(content: object, *, typed: bool = False) -> TextTable:
    """Return what `read_content` gave as a table. A list may stand under a key, as in {"cases": [...]}."""
    if isinstance(content, TextTable):
        return content
    if isinstance(content, dict):
        lists = [value for value in content.values() if _holds_rows(value)]
        content = lists[0] if len(lists) == 1 else None
    if not isinstance(content, list):
        raise TableError("it holds no single list of rows. Write it as a list, with one object for each row.")
    return tidied(from_records(content, typed=typed))


def _holds_rows(value: object) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)


def _from_memory(source: object, typed: bool) -> TextTable:
    if isinstance(source, pl.DataFrame | pl.LazyFrame):
        return from_typed(source.lazy().collect(), typed=typed)
    if hasattr(source, "reset_index"):  # pandas, which is not imported for this
        frame = source.reset_index(drop=not any(source.index.names))  # type: ignore[attr-defined]
        source = frame.astype(object).where(frame.notna(), None).to_dict("records")
    if isinstance(source, Iterable) and not isinstance(source, dict | bytes):
        return from_records(list(source), typed=typed)
    raise TableError(f"this is a {type(source).__name__}. Pass a path, a list of dicts or a data frame.")


def tidied(table: TextTable, *, may_be_empty: bool = False) -> TextTable:
    """Check the cells' sizes, make empty cells null, and drop the rows that are blank."""
    used = [name for name in table.columns if name not in (ROW, TYPED) and has_values(table, name)]
    sizes = table.select(pl.selectors.by_name(used).as_expr().str.len_bytes())
    for size in sizes:
        if (is_long := size > MAX_CELL_BYTES).any():
            raise too_long(table[ROW].filter(is_long)[0])
    check_size(sum(int(size.cast(pl.Int64).sum()) for size in sizes))
    if nulled := [pl.when(size > 0).then(table[size.name]) for size in sizes if size.min() == 0]:
        table = table.with_columns(nulled)
    blank = table
    for name in used:
        if (blank := blank.remove(blank[name].str.contains(r"\S"))).is_empty():
            return table
    if blank.height == table.height and not may_be_empty:
        raise TableError(_NO_ROWS)
    return table.remove(pl.col(ROW).is_in(blank[ROW].implode()))


def format_of(source: Rows) -> str | None:
    """Return the usual suffix of a file's format, looking past gzip. Files are often saved under another."""
    if not isinstance(source, str | PathLike):
        return None
    named = Path(Path(source).name.lower().removesuffix(".gz")).suffix
    head = _head(Path(source))
    if head.startswith(b"PK\x03\x04"):
        return named if named in (*_WORKBOOKS, ".eval", ".zip", ".ods", ".numbers") else ".xlsx"
    if head.startswith(b"\xd0\xcf\x11\xe0"):
        return _OLD_WORKBOOK
    if head.startswith(b"PAR1\x15"):
        return ".parquet"
    # Without byte order marks and UTF-16's zeros, the marks that matter are the same in every encoding.
    text = head.lstrip(b"\xef\xbb\xbf\xff\xfe").replace(b"\0", b"").lstrip()
    if not _JSON.match(text):
        is_misnamed = named in (".json", *JSON_LINES, *_WORKBOOKS, _OLD_WORKBOOK, ".parquet")
        return ".csv" if is_misnamed and _HEADER.match(text) else named
    if _TWO_RECORDS.match(text):
        return ".jsonl"
    is_lines = named in JSON_LINES and not _SPREAD_OVER_LINES.match(text)
    return named if is_lines or named in _YAML else ".json"


def unescaped(table: TextTable, source: Rows) -> TextTable:
    """Undo what shinpan did to a CSV file to keep formulas out of it."""
    return table.with_columns(unescape_formulas(pl.exclude(ROW))) if format_of(source) in DELIMITED else table


def _head(path: Path) -> bytes:
    # A pipe can be read only once. What is wrong with a file is said when it is read in full.
    with suppress(OSError, ValueError, EOFError, zlib.error):
        if path.is_file():
            with path.open("rb") as file:
                return _unpacked(file).read(_HEAD_BYTES)
    return b""


def open_text(
    path: Path, encoding: str | None, limit: int = MAX_FILE_BYTES, *, may_be_cut: bool = False
) -> Iterator[bytes]:
    """Yield a file's text as UTF-8, in batches of whole lines, so that a large one is never held twice.

    A file that `may_be_cut` may end in half a character, and loses the characters after its last ASCII one.
    """
    for batch in _batches(path, limit):
        is_wide = b"\0" in batch  # UTF-16 or UTF-32
        if may_be_cut and not is_wide:
            batch = batch.rstrip(_NOT_ASCII)
        if encoding or is_wide or not batch.isascii():  # ASCII says nothing of the batches to come
            encoding = encoding or encoding_of(batch)
            batch = decode(batch, str(path), encoding).encode()
        yield batch


class _GzipEndsEarly(TableError):
    """It is raised after the whole lines, which are still of use in a log."""


def _batches(path: Path, limit: int) -> Iterator[bytes]:
    damaged, batch = "its gzip data is damaged ({}). Copy or compress it again.", bytearray()
    with open_file(path, limit) as file:
        try:
            if (content := _unpacked(file)) is not file:
                with suppress(EOFError):  # seeking measures the content without keeping it
                    check_size(content.seek(limit + 1), limit)
                content.seek(0)
            while part := content.read1(_HEAD_BYTES):
                batch += part
                # In UTF-16, whose zeros show it, a line feed's byte may be half of another character.
                if len(batch) >= _BATCH_BYTES and b"\n" in part and b"\0" not in batch:
                    end = batch.rindex(b"\n") + 1
                    yield bytes(batch[:end])
                    del batch[:end]
        except EOFError as error:
            yield bytes(batch[: batch.rfind(b"\n") + 1])
            raise _GzipEndsEarly(damaged.format(error)) from None
        except (gzip.BadGzipFile, zlib.error) as error:
            raise TableError(damaged.format(error)) from None
    yield bytes(batch)


def _unpacked(file: io.BufferedReader) -> io.BufferedIOBase:
    return gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file


class Lines(NamedTuple):
    """A batch of JSON Lines."""

    content: bytes  # in UTF-8
    first: int  # the first line's number

    def numbered(self) -> Iterator[tuple[int, bytes]]:
        return ((row, line) for row, line in enumerate(self.content.split(b"\n"), self.first) if line.strip())

    def records(self) -> Iterator[tuple[int, object]]:
        return ((row, parse_json(line, row)) for row, line in self.numbered())


def json_lines(
    file: FilePath, encoding: str | None, warn: Callable[[Text], None] | None = None
) -> Iterator[Lines]:
    """Yield a file's batches. With `warn`, a last line that is cut off is left out, and is no error."""
    first, pending = 1, b""
    try:
        for batch in open_text(Path(file), encoding, may_be_cut=True):
            if pending.strip() and batch.strip():
                yield Lines(pending, first)
                first, pending = first + pending.count(b"\n"), b""
            pending += batch
    except _GzipEndsEarly:
        if not (warn and pending.strip()):
            raise
        warn(message("cases.cut_gzip", file=str(file), row=first + pending.count(b"\n")))
    else:
        whole, newline, last = pending.rstrip().rpartition(b"\n")
        if warn and (whole.strip() or first > 1) and _is_cut_off(last):
            warn(message("cases.cut_line", file=str(file), row=first + whole.count(b"\n") + len(newline)))
            pending = whole
    yield Lines(pending, first)


def _is_cut_off(line: bytes) -> bool:
    """Tell the start of an object from a whole line that has a fault in it."""
    if not line.lstrip().startswith(b"{"):
        return False
    try:
        json.JSONDecoder().raw_decode(line.decode(errors="ignore").lstrip())
    except RecursionError:
        return False
    except ValueError:
        return not line.endswith(b"}") or ends_early(line)
    return False


def ends_early(line: bytes) -> bool:
    """Say whether a line is valid JSON as far as it goes, and stops before its end."""
    try:
        msgspec.json.decode(line, type=msgspec.Raw)
    except msgspec.DecodeError as error:
        return "truncated" in str(error)
    return False


def line_tables(batches: Iterable[Lines], *, typed: bool = False) -> Iterator[TextTable]:
    """Yield a table for each batch that has rows."""
    columns: set[str] = set()
    for lines in batches:
        if not (table := tidied(_from_lines(lines, typed), may_be_empty=True)).is_empty():
            columns.update(table.columns)
            check_shape(table[ROW][-1], len(columns) - 1)
            yield table
    if not columns:
        raise TableError(_NO_ROWS)


def _from_lines(lines: Lines, typed: bool) -> TextTable:
    if not typed and (keys := _flat_keys(lines.content)):
        with suppress(pl.exceptions.PolarsError):
            table = pl.read_ndjson(lines.content, schema=dict.fromkeys(keys, pl.String))
            return table.with_row_index(ROW, lines.first)
    parse = parse_json if typed else _flat_record
    records = {row: parse(line, row) for row, line in lines.numbered()}
    return from_records(list(records.values()), records, typed=typed)


def _flat_keys(batch: bytes) -> list[str]:
    """Return the first line's keys, if no line has others or nests. Polars reads those five times as fast."""
    try:
        keys = list(
            msgspec.json.decode(batch[: batch.find(b"\n")], type=dict[str, str | float | bool | None])
        )
    except (msgspec.DecodeError, RecursionError):
        return []
    if len(keys) > MAX_COLUMNS / 10 or not all(key.isidentifier() for key in keys):
        return []
    member = f'"(?:{"|".join(keys)})": ?{_SCALAR}'
    return keys if full_match(batch, rf"(?:\{{{member}(?:, ?{member})*\}}\r?(?:\n|$))*") else []


def _flat_record(line: bytes, row: int) -> object:
    """Parse a line, with its lists and objects as text where so few brackets spare measuring their depth."""
    record = parse_json(line, row)
    if not isinstance(record, dict) or line.count(b"[") + line.count(b"{") > MAX_DEPTH:
        return record
    return {
        key: msgspec.json.encode(value).decode() if isinstance(value, list | dict) else value
        for key, value in record.items()
    }


def _parse_documents(content: bytes) -> object:
    """Parse JSON. Several objects in a row, as `jq` and console exporters print them, become a list."""
    try:
        return parse_json(content)
    except TableError:
        text, decoder, place, documents = content.decode(), json.JSONDecoder(), 0, []
        with suppress(ValueError, RecursionError):
            while start := _OBJECT.match(text, place):
                document, place = decoder.raw_decode(text, start.end())
                documents.append(document)
        if text[place:].strip() or not documents:
            raise
        return documents


def parse_json(content: bytes, first_line: int = 1) -> object:
    try:
        try:
            return msgspec.json.decode(content)
        except msgspec.DecodeError:
            # The slower parser says where the fault is, and accepts the NaN that Python programs write.
            return json.loads(content)
    except RecursionError:
        raise too_deep(first_line) from None
    except ValueError as error:
        line, problem = getattr(error, "lineno", 1), getattr(error, "msg", error)
        line = min(line, content.rstrip().count(b"\n") + 1)
        raise TableError(
            f"not valid JSON ({problem}). Correct it there. "
            "A .json file holds one list of objects, and a .jsonl file one object on each line.",
            first_line + line - 1,
        ) from None
