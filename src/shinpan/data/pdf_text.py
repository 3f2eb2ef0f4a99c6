"""A PDF as headings and paragraphs, and which of its pages have no text that can be read."""

import logging
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from shinpan.data.document_text import DocumentText, Unusable, from_paragraphs, is_contents, unwrapped

if TYPE_CHECKING:
    from pypdf import PageObject, PdfReader

MAX_STREAM_BYTES = 30 * 2**20  # one page's drawing, or one font, after unpacking
_MOST_INFLATION, _ALWAYS_ALLOWED_BYTES = 50, 2**20  # real files unpack to under ten times their size
_INFLATES = "it unpacks to far more than a document of its size would. Print it to a new PDF."
_FAULTS = {
    "scanned": "scanned or drawn, with no text. Run OCR on the file.",
    "garbled": "garbled, because a font has no Unicode map. Export the file again, or run OCR on it.",
    "damaged": "damaged. Copy or export the file again.",
}
_STAMP = 100  # the characters that a scanner may print on a page, such as a date and a number
_GARBLED = re.compile(
    r"[\x00-\x08\x0e-\x1f\x7f-\x9f\ue000-\uf8ff\ufffd]|/(?:uni[\dA-F]{4,8}|[a-zA-Z]{1,5}\d+)(?=/)"
)
# Fonts draw some kanji and their radicals with one glyph, and a PDF then gives the radical.
_LOOKALIKES = {
    code: unicodedata.normalize("NFKC", chr(code))
    for code in (*range(0x2E80, 0x2FD6), *range(0xFB00, 0xFB07))
} | dict(zip(map(ord, "⺠⻁⻄⻑⻘⻝⻣⻤⻨⻩⻫⻭⻯⻲"), "民虎西長青食骨鬼麦黄斉歯竜亀", strict=True))


class _Line(NamedTuple):
    text: str
    size: float
    height: float  # on the page


@contextmanager
def _opened(path: Path) -> Iterator[tuple["PdfReader", list[logging.LogRecord]]]:
    """Open a PDF within the limits. pypdf only logs a stream that it cannot unpack, so its log comes too."""
    import pypdf

    log: list[logging.LogRecord] = []
    handler = logging.Handler()
    handler.emit = log.append  # type: ignore[method-assign, assignment]
    logger = logging.getLogger("pypdf")
    logger.addHandler(handler)
    kinds = ("zlib", "lzw", "run_length", "brotli", "array_based_stream")
    limits: dict[str, Any] = {f"{kind}_maximum_output_length": MAX_STREAM_BYTES for kind in kinds}
    try:
        with path.open("rb") as file, pypdf.apply_configuration(**limits):
            reader = pypdf.PdfReader(file)
            if reader.is_encrypted and not reader.decrypt(""):
                raise Unusable("it is encrypted. Save a copy with no password.")
            yield reader, log
    except (Unusable, PermissionError):
        raise
    except pypdf.errors.LimitReachedError:
        raise Unusable(_INFLATES) from None
    except NotImplementedError:
        raise Unusable(
            "it is encrypted or packed in a way that shinpan cannot read. Export it again."
        ) from None
    except pypdf.errors.EmptyFileError:
        raise Unusable("it is empty.") from None
    except Exception:  # a damaged file can raise nearly any error inside pypdf
        raise Unusable(f"it is {_FAULTS['damaged']}") from None
    finally:
        logger.removeHandler(handler)


def page_count(path: Path) -> int:
    """Count a PDF's pages without reading them. A file that cannot be opened has none."""
    try:
        with _opened(path) as (reader, _):
            return len(reader.pages)
    except (Unusable, OSError):
        return 0


def read_pdf(path: Path) -> DocumentText:
    pages: list[list[_Line]] = []
    faults: dict[str, list[int]] = {}
    with _opened(path) as (reader, log):
        allowed = _ALWAYS_ALLOWED_BYTES + _MOST_INFLATION * path.stat().st_size
        for number, page in enumerate(reader.pages, 1):
            log.clear()
            seen = _Page(page, allowed)
            fault = seen.read()
            if any(record.name == "pypdf.filters" or not (fault or seen.lines) for record in log):
                fault = "damaged"
            if fault:
                faults.setdefault(fault, []).append(number)
            pages.append([] if fault else seen.lines)
            allowed = seen.allowed
        title = reader.metadata.title if reader.metadata else None
    lacking = " ".join(
        f"{_page_names(numbers, len(pages), is_first=not at)} {_FAULTS[fault]}"
        for at, (fault, numbers) in enumerate(faults.items())
    )
    document = from_paragraphs(_paragraphs(_without_margins(pages)), title if isinstance(title, str) else "")
    if (lacking or not pages) and not document.blocks:
        raise Unusable(lacking or f"it is {_FAULTS['damaged']}")
    return document._replace(lacking=lacking and f"{lacking} The other pages were read.")


def _page_names(numbers: Sequence[int], total: int, *, is_first: bool) -> str:
    if len(numbers) == total:
        return "it is"
    runs = [[number for _, number in run] for _, run in groupby(enumerate(numbers), lambda at: at[1] - at[0])]
    names = ", ".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)
    said = f"pages {names} are" if numbers[1:] else f"page {names} is"
    return said if is_first else said.capitalize()


class _Page:
    """Collects what pypdf meets as it goes through one page."""

    def __init__(self, page: "PageObject", allowed: int) -> None:
        self.page, self.allowed = page, allowed  # the bytes that the rest of the file may unpack to
        self.lines: list[_Line] = []
        self._pieces: list[_Line] = []  # of the line that is not yet ended
        self._unmapped = self._shapes = 0
        self._pictured = 0.0  # the area under images

    def read(self) -> str | None:
        """Read the lines, and return the key of the page's fault if it has one."""
        contents = self.page.get_contents()
        if contents is None:
            return "damaged" if "/Contents" in self.page else None
        self._spend(len(contents.get_data()))
        self.page.extract_text(visitor_operand_before=self._on_operator, visitor_text=self._on_text)
        self._end_line()
        text = "".join(line.text for line in self.lines)
        if self._unmapped + sum(map(len, _GARBLED.findall(text))) > len(text) / 5:
            return "garbled"
        is_a_picture = self._pictured > abs(self.page.mediabox.width * self.page.mediabox.height) / 3
        is_drawn = not text and (self._pictured > 0 or self._shapes > 100)
        return "scanned" if is_drawn or (is_a_picture and len(text) < _STAMP) else None

    def _spend(self, size: int) -> None:
        self.allowed -= size
        if self.allowed < 0:
            raise Unusable(_INFLATES)

    def _on_operator(self, operator: bytes, _: object, matrix: Sequence[float], __: object) -> None:
        self._spend(4)  # a form is unpacked once, and may be drawn thousands of times
        if operator in (b"Do", b"INLINE IMAGE"):
            self._pictured += abs(matrix[0] * matrix[3] - matrix[1] * matrix[2])
        self._shapes += operator in (b"c", b"l")

    def _on_text(
        self, text: str, outer: Sequence[float], inner: Sequence[float], font: Any, size: float
    ) -> None:
        self._spend(len(text))
        if font and "/ToUnicode" not in font and font.get("/Encoding") in ("/Identity-H", "/Identity-V"):
            self._unmapped += len(text.strip())
        size = round(size * math.hypot(*outer[2:4]) * math.hypot(*inner[2:4]), 1)
        height = inner[4] * outer[1] + inner[5] * outer[3] + outer[5]
        for at, piece in enumerate(text.split("\n")):
            if at:
                self._end_line()
            self._pieces.append(_Line(piece, size, height))

    def _end_line(self) -> None:
        if text := " ".join("".join(piece.text for piece in self._pieces).translate(_LOOKALIKES).split()):
            whole = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
            self.lines.append(max(self._pieces, key=lambda piece: len(piece.text))._replace(text=whole))
        self._pieces = []


def _without_margins(pages: Sequence[Sequence[_Line]]) -> list[_Line]:
    """Join the pages, without their numbers, their running headers and footers, and a table of contents."""

    def edges(page: Sequence[_Line]) -> dict[int, tuple[str, float]]:
        places = (at for at in range(len(page)) if min(at, len(page) - 1 - at) < 2)
        return {at: (_without_page_number(page[at].text), page[at].size) for at in places}

    counts = Counter(key for page in pages for key in set(edges(page).values()))
    least = max(2, sum(map(bool, pages)) / 2)
    lines = []
    for page in pages:
        alike = {at for at, key in edges(page).items() if counts[key] >= least or not key[0]}
        body = [line.height for at, line in enumerate(page) if at not in alike]
        # A line that touches the text is part of it, however often it comes.
        gaps = {at: min((abs(page[at].height - each) for each in body), default=0) for at in alike}
        margins = {
            at
            for at, gap in gaps.items()
            if gap > 2 * page[at].size or (not body and page[at].text.isdigit())
        }
        lines += [line for at, line in enumerate(page) if at not in margins and not is_contents(line.text)]
    return lines


def _without_page_number(line: str) -> str:
    return re.sub(r"(?i)^[-– ]*\d{1,4}\b[-– ]*|(?:page )?\b\d{1,4}(?: ?(?:/|of) ?\d{1,4})?$", "", line)


def _paragraphs(lines: Sequence[_Line]) -> Iterator[tuple[str, int]]:
    """Join wrapped lines. A PDF marks neither paragraphs nor headings, so lengths and sizes must tell."""
    sizes = Counter[float]()
    for line in lines:
        sizes[line.size] += len(line.text)
    usual = max(sizes, key=lambda size: sizes[size], default=0)
    larger = sorted((size for size in sizes if size > usual * 1.12), reverse=True)
    for size, same in groupby(lines, lambda line: line.size):
        texts = [line.text for line in same]
        if size in larger and sum(map(len, texts)) < 150:
            yield unwrapped("\n".join(texts)), larger.index(size) + 1
            continue
        widths = [len(text.encode("cp932", "replace")) for text in texts]  # a kanji is as wide as two letters
        full, start = sorted(widths)[len(widths) * 9 // 10], 0
        for end, width in enumerate(widths, 1):
            if width < 0.75 * full or end == len(texts):
                yield unwrapped(re.sub(r"(?<=\w-)\n", "", "\n".join(texts[start:end]))), 0
                start = end
