"""JSON, JSON Lines and YAML."""

import io
import json
import re
from collections.abc import Iterator
from contextlib import suppress

import msgspec
import polars as pl

from shinpan.data.formats.cells import from_records, full_match
from shinpan.data.formats.json_lines import BATCH_BYTES
from shinpan.data.formats.size_limits import MAX_COLUMNS, check_shape, too_deep
from shinpan.data.table_errors import TableError
from shinpan.data.text_table import ROW, TextTable
from shinpan.nested_cells import MAX_DEPTH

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
