"""Which format a file is in: the one that its first bytes show, or else the one that its name gives."""

import gzip
import re
import zlib
from os import PathLike
from pathlib import Path

from shinpan.sources import Rows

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
