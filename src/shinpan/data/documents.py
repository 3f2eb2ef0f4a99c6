"""A user's documents as passages that a question can be written from."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from shinpan.data.document_text import (
    UNSPACED,
    Block,
    DocumentText,
    Unusable,
    read_html,
    read_markdown,
    read_plain,
)
from shinpan.data.pdf_text import page_count, read_pdf
from shinpan.data.quotes import quoted_words
from shinpan.errors import InputError
from shinpan.text import printable, short
from shinpan.text_file import read_bytes

# The most that one command reads.
MAX_DOCUMENTS = 20_000
MAX_TEXT_BYTES = 20 * 2**20  # one file that is no PDF
MAX_PDF_BYTES = 100 * 2**20
MAX_TOTAL_TEXT_BYTES = 200 * 2**20
MAX_TOTAL_PDF_BYTES = 2**30
MAX_PAGES = 10_000  # of all the PDFs together

_PDF = ".pdf"
_READERS: dict[str, Callable[[bytes], DocumentText]] = {
    **dict.fromkeys((".md", ".markdown", ".mdx"), read_markdown),
    **dict.fromkeys((".txt", ".text", ".rst"), read_plain),
    **dict.fromkeys((".html", ".htm", ".xhtml"), read_html),
}
_OTHER_DOCUMENTS = (
    *(".doc", ".docx", ".ppt", ".pptx", ".odt", ".odp", ".rtf", ".pages", ".epub", ".xps", ".one"),
    *(".adoc", ".asciidoc", ".tex", ".org", ".ipynb", ".mht", ".mhtml", ".eml", ".msg", ".chm"),
)
_SPREADSHEETS = (".xls", ".xlsx", ".ods")  # documents in a folder, and examples where they are named
_TOOL_FOLDERS = ("node_modules", "bower_components", "__pycache__", "site-packages", "__MACOSX", "_sources")

# Sizes of a passage, in which a Japanese character counts twice. A scrap is too short to ask about.
_SCRAP, _LEAST, _MOST = 40, 300, 1_000
_UNSPACED = re.compile(f"[{UNSPACED}]+")
# Where a long paragraph is cut, best first: at an item or a row, a sentence, a line, a clause, a word.
_CUTS = tuple(
    re.compile(each)
    for each in (
        r"\n(?=\s*\n|[-*+|・] ?|\d+[.)] )",
        r"[。！？][」』）]*|(?<!\b[A-Z])(?<!\b[DM]r)(?<!\bMrs)[.!?][\"'”’)]*\s+(?![a-z\d])",
        r"\n",
        r"[、，]|[,;] ",
        r"\s",
    )
)


@dataclass(frozen=True)
class Passage:
    source: str  # the document's path, as a user would cite it
    number: int  # its place in the document, from 1
    text: str  # of Markdown and plain text, a slice of the file
    heading: str  # the document's title and the section, as in "Billing > Refunds"


@dataclass(frozen=True)
class Documents:
    passages: tuple[Passage, ...]
    count: int  # the documents that gave a passage
    unread: tuple[str, ...]  # a sentence for each file that could not be used, or not all of it


def is_document(path: Path) -> bool:
    """Say whether a path is for `read_documents`: a folder, or a document even of a type that it refuses."""
    return path.is_dir() or path.suffix.lower() in (*_READERS, _PDF, *_OTHER_DOCUMENTS)


def find_quote(quote: str, passage: Passage) -> str | None:
    """Return the passage's own words for a quote, or None if the quote changes a word or a number."""
    return quoted_words(quote, passage.text)


def read_documents(paths: Sequence[Path]) -> Documents:
    """Read files and folders. A file that cannot be used is an error only if it is one of `paths`."""
    unread: list[str] = []
    sources = _sources(paths, unread)
    _check_limits(list(sources))
    named, texts = set(paths), {}
    for path, source in sources.items():
        try:
            texts[source] = _read(path)
        except Unusable as cause:
            if path in named:
                raise InputError(f"{path}: {cause}") from None
            unread.append(f"{source}: {cause}")
    passages: dict[str, Passage] = {}
    for source, document in _without_boilerplate(texts):
        before = len(passages)
        for passage in _passages(source, document):
            passages.setdefault(passage.text, passage)
        if document.lacking:
            unread.append(f"{source}: {document.lacking}")
        elif len(passages) == before:
            unread.append(f"{source}: it only repeats what other documents say.")
    if not passages:
        causes = " ".join(unread[:5]) + (f" There are {len(unread) - 5:,} more." if unread[5:] else "")
        raise InputError(
            f"{', '.join(map(str, paths))}: no document can be read. "
            + (causes or f"Name files that end in {', '.join((*_READERS, _PDF))}, or a folder of them.")
        )
    return Documents(
        tuple(passages.values()), len({each.source for each in passages.values()}), tuple(unread)
    )


def _sources(paths: Sequence[Path], unread: list[str]) -> dict[Path, str]:
    """Return each file's name. Where two would have the same, the names of their folders come first."""
    found: dict[str, tuple[Path, Path]] = {}  # by the real path, a file and the folder that it is cited from
    for given in paths:
        if not given.exists():
            read_bytes(given, 0)  # for its error, which suggests a name
        for file in _files_in(given, unread) if given.is_dir() else [given]:
            folder = given if given.is_dir() else given.parent
            found.setdefault(os.path.realpath(file), (file, folder))
            if len(found) > MAX_DOCUMENTS:
                raise InputError(
                    f"{given}: more than the limit of {MAX_DOCUMENTS:,} documents. Name a part of them."
                )
    folders = {folder: folder.resolve().parts[1:] for _, folder in found.values()}
    for depth in range(max(map(len, folders.values()), default=0) + 1):
        names = {
            file: printable("/".join((*folders[folder][::-1][:depth][::-1], *file.relative_to(folder).parts)))
            for file, folder in found.values()
        }
        if len(set(names.values())) == len(names):
            return names
    return {file: ascii(str(file))[1:-1] for file in names}  # they differ only in what cannot be printed


def _files_in(folder: Path, unread: list[str]) -> Iterator[Path]:
    def note(error: OSError) -> None:
        unread.append(f"{error.filename}: it cannot be read ({error.strerror}).")

    top = folder.resolve()
    for parent, folders, files in os.walk(folder, onerror=note):
        kept = (name for name in folders if not name.startswith(".") and name not in _TOOL_FOLDERS)
        folders[:] = sorted(name for name in kept if not os.path.lexists(Path(parent, name, "pyvenv.cfg")))
        # A link may lead in a circle, or to a whole disk.
        for link in (path for name in folders if (path := Path(parent, name)).is_symlink()):
            if not (link.resolve().is_relative_to(top) or top.is_relative_to(link.resolve())):
                name = link.relative_to(folder).as_posix()
                unread.append(f"{name}: it is a link to a folder elsewhere. Name that folder too.")
        for path in (Path(parent, name) for name in sorted(files) if not name.startswith((".", "~$"))):
            if path.suffix.lower() in (*_READERS, _PDF, *_OTHER_DOCUMENTS, *_SPREADSHEETS):
                yield path


def _check_limits(files: Sequence[Path]) -> None:
    regular = [path for path in files if os.path.isfile(path)]  # noqa: PTH113 (it raises nothing)
    pdfs = [path for path in regular if path.suffix.lower() == _PDF]
    texts = [path for path in regular if path.suffix.lower() in _READERS]
    for paths, kind, most, most_in_all in (
        (texts, "text", MAX_TEXT_BYTES, MAX_TOTAL_TEXT_BYTES),
        (pdfs, "PDF", MAX_PDF_BYTES, MAX_TOTAL_PDF_BYTES),
    ):
        sizes = {path: path.stat().st_size for path in paths}
        for path in (path for path, size in sizes.items() if size > most):
            raise InputError(
                f"{path}: larger than the limit of {most // 2**20} MB. Split it into smaller files."
            )
        if sum(sizes.values()) > most_in_all:
            raise InputError(
                f"The {kind} files are larger than the limit of {most_in_all // 2**20:,} MB in all. "
                "Name a part of them."
            )
    pages = 0
    for path in pdfs:
        if (pages := pages + page_count(path)) > MAX_PAGES:
            raise InputError(
                f"{path}: with it, the PDFs have more than the limit of {MAX_PAGES:,} pages. "
                "Name a part of them."
            )


def _read(path: Path) -> DocumentText:
    suffix = path.suffix.lower()
    if suffix not in (*_READERS, _PDF):
        raise Unusable(
            f"shinpan does not read {suffix or 'such'} files. Save it as PDF, HTML, Markdown or text."
        )
    try:
        if not path.is_file():
            raise Unusable("it is a broken link, a pipe or a device, and no ordinary file.")
        document = read_pdf(path) if suffix == _PDF else _READERS[suffix](path.read_bytes())
    except OSError as error:
        raise Unusable(f"it cannot be read ({error.strerror}).") from None
    if all(block.level for block in document.blocks):
        raise Unusable("it is empty, or has only headings, links and markup.")
    return document


def _size(text: str) -> int:
    return len(text) if text.isascii() else len(text) + sum(map(len, _UNSPACED.findall(text)))


def _without_boilerplate(texts: Mapping[str, DocumentText]) -> Iterator[tuple[str, DocumentText]]:
    """Drop the paragraphs that half of the documents have, or ten of them, such as a copyright notice."""

    def keys(document: DocumentText) -> list[str]:
        return [
            "" if level else " ".join(document.text[start:end].split())
            for start, end, level, _ in document.blocks
        ]

    distinct = {document.text: document for document in texts.values()}.values()
    counts = Counter(key for document in distinct for key in set(keys(document)) if key)
    least = max(3, min(10, len(distinct) / 2))
    repeated, kept = {key for key, count in counts.items() if count >= least}, set[str]()
    for source, document in texts.items():
        own = keys(document)
        dropped = repeated.intersection(own)
        # Editions of one document share most of their text, and the first of them keeps it.
        if sum(map(_size, dropped - kept)) > max(_MOST, sum(map(_size, own)) / 2):
            dropped, kept = dropped & kept, kept | dropped
        # In the middle of a page, a scrap such as "For example:" belongs to its neighbours.
        body = [at for at, key in enumerate(own) if key and key not in dropped] or [0]
        blocks = [
            block
            for at, (block, key) in enumerate(zip(document.blocks, own, strict=True))
            if key not in dropped or (body[0] < at < body[-1] and _size(key) < _SCRAP)
        ]
        yield source, document._replace(blocks=blocks)


@dataclass
class _Span:
    """A passage as it grows."""

    start: int
    end: int
    size: int
    section: tuple[str, ...]


def _passages(source: str, document: DocumentText) -> Iterator[Passage]:
    text, spans = document.text, list[_Span]()
    for piece, opens_section in _pieces(document):
        last = spans[-1] if spans and not text[spans[-1].end : piece.start].strip() else None
        # A passage may run a little over, so that a section's last words are not left alone.
        most = _MOST + _LEAST if last and min(last.size, piece.size) < _LEAST / 2 else _MOST
        if not last or last.size + piece.size > most or (opens_section and last.size >= _LEAST):
            spans.append(piece)
            continue
        last.end, last.size = piece.end, last.size + piece.size
        last.section = tuple(
            own for own, other in zip(last.section, piece.section, strict=False) if own == other
        )
    first = document.blocks[0] if document.blocks else Block(0, 0)
    title = document.title or first.title or Path(source).stem
    for number, span in enumerate([each for each in spans if each.size >= _SCRAP] or spans, 1):
        names = (title, *(name for name in span.section if not title.startswith(name)))
        yield Passage(source, number, text[span.start : span.end].strip(), " > ".join(map(short, names)))


def _pieces(document: DocumentText) -> Iterator[tuple[_Span, bool]]:
    """Yield the paragraphs, cut to size, and whether each opens a section. It then starts at its heading."""
    text, headings, start, opens = document.text, list[Block](), 0, False
    for before, block in pairwise([Block(0, 0), *document.blocks]):
        if not before.level or text[before.end : block.start].strip():
            start = block.start
        if block.level:
            headings, opens = [*(each for each in headings if each.level < block.level), block], True
            start = block.start if block.end - start > _LEAST else start
            continue
        section = tuple(each.title for each in headings if each.title)
        start = block.start if block.start - start > _LEAST else start
        for end in _cuts(text, start, block.start, block.end):
            if own := text[start:end].strip():
                yield _Span(start, end, _size(own) + 2, section), opens
            start, opens = end, False


def _cuts(text: str, start: int, body: int, end: int) -> Iterator[int]:
    """Yield the ends of a paragraph's parts. Its heading, which lies before `body`, is never cut off."""
    while True:
        window = text[start : min(end, start + 2 * _MOST)]
        if (size := _size(window)) <= _MOST:
            break
        # The last two parts are made alike, so that neither is a scrap.
        reach = len(window) * min(_MOST, size * 2 // 3) // size
        first = max(reach // 3, body - start + 1)
        places = (
            [each.end() for each in cut.finditer(window, first) if each.end() <= reach] for cut in _CUTS
        )
        start += next((found[-1] for found in places if found), reach)
        yield start
    yield end
