"""Any supported file, list of rows or data frame, as a table of text."""

import gzip
import io
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path

import polars as pl

from shinpan.data.column_names import usual_headers
from shinpan.data.formats import size_limits as limits
from shinpan.data.formats.cells import from_records, from_typed
from shinpan.data.formats.delimited import read_delimited
from shinpan.data.formats.documents import from_document, parse_documents, read_json_lines, table_of_lines
from shinpan.data.formats.file_kinds import DELIMITED, FORMATS, OLD_WORKBOOK, WORKBOOKS, YAML, format_of
from shinpan.data.formats.json_lines import Lines, damaged_gzip, line_batches
from shinpan.data.formats.parquet import read_parquet
from shinpan.data.formats.workbook import read_workbook
from shinpan.data.table_errors import TableError, errors_located_in, source_name
from shinpan.data.text_table import ROW, TYPED, TextTable, has_values
from shinpan.messages import message
from shinpan.sources import Rows
from shinpan.suite.yaml_file import parse_yaml
from shinpan.text import Text
from shinpan.text_file import decode, read_bytes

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
