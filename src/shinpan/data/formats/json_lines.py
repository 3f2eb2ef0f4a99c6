"""A JSON Lines file in batches of whole lines, for logs that are large or still being written."""

import codecs
import gzip
import io
import json
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import msgspec

from shinpan.data.formats import size_limits as limits
from shinpan.data.table_errors import TableError
from shinpan.text_file import decode, read_bytes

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
