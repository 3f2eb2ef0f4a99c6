"""JSON, JSON Lines and YAML."""

import io
import json
from itertools import islice

import msgspec
import polars as pl

from shinpan.data.cells import from_records
from shinpan.data.limits import check_shape, too_deep
from shinpan.data.problems import ROW, TableError

_BATCH_ROWS = 20_000


def read_json_lines(content: bytes) -> pl.DataFrame:
    lines = ((row, line) for row, line in enumerate(io.BytesIO(content), 1) if not line.isspace())
    batches, columns = [from_records([])], {ROW}
    while batch := dict(islice(lines, _BATCH_ROWS)):
        batches.append(from_records([parse_json(line, row) for row, line in batch.items()], batch))
        columns.update(batches[-1].columns)
        check_shape(len(batches) * _BATCH_ROWS, len(columns) - 1)
    return pl.concat(batches, how="diagonal")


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


def from_document(document: object) -> pl.DataFrame:
    """The rows of a list, which may stand under a key, as in {"cases": [...]}."""
    if isinstance(document, dict):
        lists = [value for value in document.values() if _holds_rows(value)]
        document = lists[0] if len(lists) == 1 else None
    if not isinstance(document, list):
        raise TableError("it holds no single list of rows. Write it as a list, with one object for each row.")
    return from_records(document)


def _holds_rows(value: object) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)
