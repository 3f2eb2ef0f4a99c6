"""Reading any supported file, list of rows or data frame as a table."""

import codecs
import gzip
import io
import json
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import msgspec
import polars as pl

from shinpan.data import table as limits
from shinpan.data.spreadsheets import read_delimited, read_parquet, read_workbook
from shinpan.data.table import (
    MAX_COLUMNS,
    ROW,
    TYPED,
    TableError,
    TextTable,
    check_shape,
    errors_located_in,
    from_records,
    from_typed,
    full_match,
    has_values,
    source_name,
    too_deep,
    usual_headers,
)
from shinpan.messages import message
from shinpan.nested_cells import MAX_DEPTH
from shinpan.suite.yaml_file import parse_yaml
from shinpan.text import Text
from shinpan.text_file import Rows, decode, read_bytes

# A JSON Lines file in batches of whole lines, for logs that are large or still being written.

BATCH_BYTES = 2**23


@dataclass(frozen=True)
class Lines:
    content: bytes  # in UTF-8
    first: int  # the first line's number
    cut_at: int | None = None  # the number of a last line that is cut off, and is not in `content`
    cut_gzip: bool = False


def line_batches(path: Path, encoding: str | None) -> Iterator[Lines]:
    first, pending = 1, b""
    try:
        for batch in _utf8_batches(path, encoding):
            if pending.strip() and batch.strip():
                yield Lines(pending, first)
                first, pending = first + pending.count(b"\n"), b""
            pending += batch
    except EOFError:
        if not pending.strip():
            raise damaged_gzip("it ends early") from None
        yield Lines(pending, first, first + pending.count(b"\n"), cut_gzip=True)
        return
    whole, newline, last = pending.rstrip().rpartition(b"\n")
    if (whole.strip() or first > 1) and _is_cut_off(last):
        yield Lines(whole, first, first + whole.count(b"\n") + len(newline))
    else:
        yield Lines(pending, first)


def damaged_gzip(error: object) -> TableError:
    return TableError(f"its gzip data is damaged ({error}). Copy or compress it again.")


def _utf8_batches(path: Path, encoding: str | None) -> Iterator[bytes]:
    """Where gzip data ends early, EOFError follows the whole lines."""
    if path.is_file() and path.stat().st_size > BATCH_BYTES / 8 and encoding is None and _is_utf8(path):
        with path.open("rb") as file:
            yield from (batch.removeprefix(codecs.BOM_UTF8) for batch in _unpacked_batches(file))
        return
    batches, ended = [], None
    try:
        for batch in _unpacked_batches(
            io.BufferedReader(io.BytesIO(read_bytes(path, limits.MAX_FILE_BYTES)))
        ):
            batches.append(batch)
    except EOFError as error:
        ended = error
    text = io.BytesIO(_in_utf8(b"".join(batches), str(path), encoding))
    del batches
    while batch := text.read(BATCH_BYTES) + text.readline():
        yield batch
    if ended:
        raise ended


def _unpacked_batches(file: io.BufferedReader) -> Iterator[bytes]:
    lines = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
    batch, size = bytearray(), 0
    try:
        while part := lines.read1(2**20):
            size += len(part)
            limits.check_size(size, limits.MAX_FILE_BYTES)
            batch += part
            if len(batch) >= BATCH_BYTES and (end := part.rfind(b"\n") + 1):
                yield bytes(batch[: len(batch) - len(part) + end])
                batch = bytearray(part[end:])
    except EOFError:
        yield bytes(batch[: batch.rfind(b"\n") + 1])
        raise
    except (OSError, zlib.error) as error:
        raise damaged_gzip(error) from None
    yield bytes(batch)


def _is_utf8(path: Path) -> bool:
    """Its last character may be cut in two. A file that cannot be read is left to `read_bytes` to explain."""
    try:
        with path.open("rb") as file:
            for batch in _unpacked_batches(file) if path.stat().st_size <= limits.MAX_FILE_BYTES else [b"\0"]:
                if b"\0" in batch[:100]:
                    return False
                codecs.getincrementaldecoder("utf-8")().decode(batch)
    except EOFError:
        return True
    except (OSError, UnicodeError):
        return False
    return True


def _in_utf8(content: bytes, name: str, encoding: str | None) -> bytes:
    """Half a character in a cut-off line must not make the whole file look like another encoding."""
    whole, newline, last = content.rstrip().rpartition(b"\n")
    if not newline or last.endswith(b"}") or b"\0" in content:
        return decode(content, name, encoding).encode()
    return decode(whole + newline, name, encoding).encode() + last.decode("ascii", "ignore").encode()


def _is_cut_off(line: bytes) -> bool:
    """The start of an object, as against a whole line with a fault in it."""
    if not line.lstrip().startswith(b"{"):
        return False
    try:
        json.JSONDecoder().raw_decode(line.decode(errors="ignore").lstrip())
    except RecursionError:
        return False
    except ValueError:
        return not line.endswith(b"}") or _ends_early(line)
    return False


def _ends_early(line: bytes) -> bool:
    try:
        msgspec.json.decode(line, type=msgspec.Raw)
    except msgspec.DecodeError as error:
        return "truncated" in str(error)
    return False


# JSON, JSON Lines and YAML.

_OBJECT = re.compile(r"\s*(?=\{)")
_SCALAR = r'(?:"(?:[^"\\\n]|\\.)*"|[\w.+-]+)'


def read_json_lines(content: bytes) -> TextTable:
    file, first_line = io.BytesIO(content), 1
    batches, columns = [from_records([])], {ROW}
    while batch := file.read(BATCH_BYTES) + file.readline():
        batches.append(table_of_lines(batch, first_line))
        first_line += batch.count(b"\n")
        columns.update(batches[-1].columns)
        check_shape(first_line, len(columns) - 1)
    return pl.concat(batches, how="diagonal")


def table_of_lines(batch: bytes, first_line: int, *, typed: bool = False) -> TextTable:
    if typed:
        lines = dict(numbered_lines(batch, first_line))
        return from_records([parse_json(line, row) for row, line in lines.items()], lines, typed=True)
    if keys := _flat_keys(batch):
        with suppress(pl.exceptions.PolarsError):
            table = pl.read_ndjson(batch, schema=dict.fromkeys(keys, pl.String))
            return table.with_row_index(ROW, first_line)
    lines = dict(numbered_lines(batch, first_line))
    return from_records([_record(line, row) for row, line in lines.items()], lines)


def numbered_lines(batch: bytes, first_line: int) -> Iterator[tuple[int, bytes]]:
    return ((row, line) for row, line in enumerate(batch.split(b"\n"), first_line) if line.strip())


def _record(line: bytes, row: int) -> object:
    """With its lists and objects already as text, where so few brackets spare measuring their depth."""
    record = parse_json(line, row)
    if not isinstance(record, dict) or line.count(b"[") + line.count(b"{") > MAX_DEPTH:
        return record
    return {
        key: msgspec.json.encode(value).decode() if isinstance(value, list | dict) else value
        for key, value in record.items()
    }


def _flat_keys(batch: bytes) -> list[str]:
    """The first line's keys, if no line has others or nests. Polars reads such lines five times as fast."""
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


def parse_documents(content: bytes) -> object:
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


def from_document(document: object, *, typed: bool = False) -> TextTable:
    """The rows of a list, which may stand under a key, as in {"cases": [...]}."""
    if isinstance(document, dict):
        lists = [value for value in document.values() if _holds_rows(value)]
        document = lists[0] if len(lists) == 1 else None
    if not isinstance(document, list):
        raise TableError("it holds no single list of rows. Write it as a list, with one object for each row.")
    return from_records(document, typed=typed)


def _holds_rows(value: object) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)


# Which format a file is in: the one that its first bytes show, or else the one that its name gives.

DELIMITED = (".csv", ".tsv", ".txt")
JSON_LINES = (".jsonl", ".ndjson")
YAML = (".yaml", ".yml")
WORKBOOKS = (".xlsx", ".xlsm")
FORMATS = (*DELIMITED, ".json", *JSON_LINES, *YAML, *WORKBOOKS, ".parquet")
OLD_WORKBOOK = ".xls"

_HEAD_BYTES = 2**20
_JSON = re.compile(rb'(\[\s*)*\{\s*["}]')
_TWO_RECORDS = re.compile(rb"\{.*\}\s*\n\{|\[.*\]\s*\n\[")
_SPREAD_OVER_LINES = re.compile(rb"\[|\{\s*\n|.*[\[{,]\s*\n[ \t]")
_HEADER = re.compile(rb"[^\x00-\x08\n<{\[]*[,;\t]")


def format_of(source: Rows) -> str | None:
    """Return the usual suffix of a file's format, looking past gzip. Files are often saved under another."""
    if not isinstance(source, str | PathLike):
        return None
    named = Path(Path(source).name.lower().removesuffix(".gz")).suffix
    head = _head(Path(source))
    if head.startswith(b"PK\x03\x04"):
        return named if named in (*WORKBOOKS, ".eval", ".zip", ".ods", ".numbers") else ".xlsx"
    if head.startswith(b"\xd0\xcf\x11\xe0"):
        return OLD_WORKBOOK
    if head.startswith(b"PAR1\x15"):
        return ".parquet"
    # Without byte order marks and UTF-16's zeros, the marks that matter are the same in every encoding.
    text = head.lstrip(b"\xef\xbb\xbf\xff\xfe").replace(b"\0", b"").lstrip()
    if not _JSON.match(text):
        is_misnamed = named in (".json", *JSON_LINES, *WORKBOOKS, OLD_WORKBOOK, ".parquet")
        return ".csv" if is_misnamed and _HEADER.match(text) else named
    if _TWO_RECORDS.match(text):
        return ".jsonl"
    return named if named in YAML or (named in JSON_LINES and not _SPREAD_OVER_LINES.match(text)) else ".json"


def _head(path: Path) -> bytes:
    """A pipe can be read only once. What is wrong with a file is said when it is read in full."""
    try:
        if not path.is_file():
            return b""
        with path.open("rb") as file:
            return (gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file).read(
                _HEAD_BYTES
            )
    except (OSError, ValueError, EOFError, zlib.error):
        return b""


# Any supported file, list of rows or data frame, as a table of text.

RowFinder = Callable[[object], TextTable]  # finds the rows in a JSON document


def read_table(
    source: Rows,
    *,
    encoding: str | None = None,
    sheet: str | None = None,
    expected: Iterable[str] = (),
    rows_of: RowFinder = from_document,
    typed: bool = False,
) -> TextTable:
    """Cells of text, null where empty, and each row's number in the column ROW. Empty rows are left out.

    `expected` names columns beyond the usual ones, which helps to tell the header from a title above it.
    With `typed`, the column TYPED says which cells were no text in the file.
    """
    with errors_located_in(source), _whole_characters():
        if isinstance(source, str | PathLike):
            table = _tidied(
                _read_file(Path(source), encoding, sheet, usual_headers(expected), rows_of, typed)
            )
        else:
            table = _tidied(_from_memory(source, typed))
        if table.is_empty():
            raise _no_rows()
        return table


def whole_lines(source: Rows, encoding: str | None, warn: Callable[[Text], None]) -> Iterator[Lines]:
    """For cases alone: a last line that is cut off is left out. Judgments and labels may lose no line."""
    for lines in line_batches(Path(str(source)), encoding):
        if lines.cut_at:
            key = "cases.cut_gzip" if lines.cut_gzip else "cases.cut_line"
            warn(message(key, file=source_name(source), row=lines.cut_at))
        yield lines


def line_tables(batches: Iterable[Lines], *, typed: bool = False) -> Iterator[TextTable]:
    """As `read_table`, in parts."""
    columns: set[str] = set()
    with _whole_characters():
        for lines in batches:
            if not (table := _tidied(table_of_lines(lines.content, lines.first, typed=typed))).is_empty():
                columns.update(table.columns)
                limits.check_shape(table[ROW][-1], len(columns) - 1)
                yield table
    if not columns:
        raise _no_rows()


@contextmanager
def _whole_characters() -> Iterator[None]:
    try:
        yield
    except UnicodeEncodeError as error:
        broken = ascii(error.object[max(error.start - 20, 0) : error.end])
        raise TableError(f"the text {broken} ends in half a character. Remove that half.") from None


def _no_rows() -> TableError:
    return TableError("it has no rows. Add at least one.")


def _read_file(
    path: Path,
    encoding: str | None,
    sheet: str | None,
    usual: frozenset[str],
    rows_of: RowFinder,
    typed: bool,
) -> TextTable:
    suffix = format_of(path)
    content = _unpacked(path, limits.MAX_YAML_BYTES if suffix in YAML else limits.MAX_FILE_BYTES)
    if suffix == OLD_WORKBOOK:
        raise TableError("it is an old Excel workbook, or has a password. Save it as .xlsx with no password.")
    if suffix not in FORMATS:
        raise TableError(f"its format is not one that shinpan reads. Save it as one of {', '.join(FORMATS)}.")
    if suffix in WORKBOOKS:
        return read_workbook(content, sheet, usual)
    if suffix == ".parquet":
        return read_parquet(content, typed=typed)
    if suffix in YAML:
        return from_document(
            parse_yaml(decode(content, str(path), encoding), str(path), as_text=True), typed=typed
        )
    content = decode(content, str(path), encoding).encode()
    if suffix in DELIMITED:
        return read_delimited(content, usual)
    return rows_of(parse_documents(content)) if suffix == ".json" else read_json_lines(content)


def _unpacked(path: Path, limit: int) -> bytes:
    content = read_bytes(path, limit)
    if not content.startswith(b"\x1f\x8b"):
        return content
    try:
        # Seeking measures the content without keeping it.
        limits.check_size(gzip.GzipFile(fileobj=io.BytesIO(content)).seek(limit + 1), limit)
        return gzip.decompress(content)
    except (OSError, EOFError, zlib.error) as error:
        raise damaged_gzip(error) from None


def _from_memory(source: object, typed: bool) -> TextTable:
    if isinstance(source, pl.DataFrame | pl.LazyFrame):
        return from_typed(source.lazy().collect(), typed=typed)
    if hasattr(source, "reset_index"):  # pandas, which is not imported for this
        frame = source.reset_index(drop=not any(source.index.names))  # type: ignore[attr-defined]
        return from_records(frame.astype(object).where(frame.notna(), None).to_dict("records"), typed=typed)
    if isinstance(source, Iterable) and not isinstance(source, dict | bytes):
        return from_records(list(source), typed=typed)
    raise TableError(f"this is a {type(source).__name__}. Pass a path, a list of dicts or a data frame.")


def _tidied(table: TextTable) -> TextTable:
    used = [name for name in table.columns if name not in (ROW, TYPED) and has_values(table, name)]
    sizes = {name: table[name].str.len_bytes() for name in used}
    for size in sizes.values():
        if (size > limits.MAX_CELL_BYTES).any():
            raise limits.too_long(table[ROW].filter(size > limits.MAX_CELL_BYTES)[0])
    limits.check_size(sum(int(size.cast(pl.Int64).sum()) for size in sizes.values()), limits.MAX_FILE_BYTES)
    table = table.with_columns(
        pl.when(size > 0).then(name) for name, size in sizes.items() if size.min() == 0
    )
    empty = table
    for name in used:
        empty = empty.remove(pl.col(name).str.contains(r"\S"))
    return table if empty.is_empty() else table.remove(pl.col(ROW).is_in(empty[ROW].implode()))
