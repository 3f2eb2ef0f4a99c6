"""Markdown, plain text and HTML as the headings and paragraphs that a reader sees."""

import codecs
import html
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

from shinpan.text_file import encoding_of

if TYPE_CHECKING:
    from markdown_it import MarkdownIt

UNSPACED = r"\u2e80-\u30ff\u3400-\u9fff\uf900-\ufaff\uff00-\uffef"  # scripts that put no space between words

_WRAP_IN_UNSPACED = re.compile(rf"(?<=[{UNSPACED}])[ \t]*\n\s*(?=[{UNSPACED}])")
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x19\x1c-\x1f]")
_FRONT_MATTER = re.compile(r"\s*(---|\+\+\+)[ \t]*\n(?=[\w\"'#-])(.*?)\n(?:\1|\.\.\.)[ \t]*(?:\n|\Z)", re.S)
_KEY = re.compile(r"^[\w\"'-]+[ \t]*[:=]", re.M)
_TITLE = re.compile(r"^title[ \t]*[:=](.+)", re.M)
_CONTENTS_LINE = re.compile(r"(?:[.·・] ?){4}\s*\d{1,4}\s*$|…\s*\d{1,4}\s*$")

_LINK = re.compile(r"\[([^\[\]]*)\](?:\([^()]*\)|\[[^\[\]]*\])")
_IMAGE = re.compile(rf"!{_LINK.pattern}")
_TAG = re.compile(r"</?[a-zA-Z][^<>]*>")
_CODE_OR_HIDDEN = re.compile(
    r"`[^`\n]*`|(<!--.*?(?:-->|\Z)|\{/\*.*?(?:\*/\}|\Z)"
    r"|<(script|style|nav|(?:div|span|p)(?=[^<>]*(?:\shidden[\s=>]|display: ?none)))\b.*?(?:</\2>|\Z))",
    re.S,
)
_OPENING_TAG = re.compile(r"\s*<([a-zA-Z]+)")
_NO_PROSE = re.compile(
    r"import\s[^\n]*['\"];?$|import \{|export (?:const|default|function) |\[+_?TOC_?\]+$", re.M
)

_PARAGRAPH = re.compile(r"^[^\S\n]*\S.*(?:\n[^\S\n]*\S.*)*", re.M)
_UNDERLINED = re.compile(r"(?:[=\-~^*#+]{3,}\n)?(\S.{0,150}| +\S.{0,150})\n([=\-~^*#+\"])\2{2,} *(?:\n|\Z)")
_MARKED_HEADING = re.compile(
    r"(?:(#{1,6}) |[■◆]|(?=【.*】$|第[\d一二三四五六七八九十百]+[章節条]))(.{1,60})(?<![。.])(?:\n|\Z)", re.M
)
# A comment, a link's target or a directive of reStructuredText that shows no prose.
_UNSHOWN_DIRECTIVE = re.compile(
    r"\.\.(?:\s*\n| (?:toctree|contents|meta|raw|index|include|image|highlight|\w*module|auto\w+)::"
    r"| (?![\w:-]+::|\[))"
)

_CHARSET = re.compile(rb"""<(?:meta|\?xml)[^<>]*?(?:charset|encoding)\s*=\s*["']?([\w-]+)""", re.I)
# Browsers read each of these as a larger encoding, and pages rely on it.
_AS_BROWSERS_READ = {"shift_jis": "cp932", "euc_jp": "euc_jis_2004", "iso8859-1": "cp1252", "gb2312": "gbk"}
_UNSEEN_TAGS = {
    *("head", "title", "script", "style", "template", "noscript", "nav", "footer", "button", "select"),
    *("textarea", "svg", "canvas", "iframe", "object", "audio", "video", "dialog", "rt", "rp"),
}
_UNSEEN_ROLES = {"navigation", "banner", "contentinfo", "search", "menu", "menubar", "dialog", "doc-toc"}
_UNSEEN_NAMES = re.compile(
    r"(?:site-?|page-?|global-?|main-?|top-?)?(?:nav|navbar|navigation|navheader|navfooter|footer|sidebar)"
    r"|toc|table-of-contents|breadcrumbs?|headerlink|skip-link|sr-only|visually-hidden|cookie-banner"
)
_HIDING_STYLE = re.compile(r"display\s*:\s*none|visibility\s*:\s*hidden|font-size\s*:\s*0(?![.\d])", re.I)
_CSS_RULE = re.compile(r"([^{}]*)([{}])")
_CSS_COMMENT = re.compile(r"/\*.*?(?:\*/|\Z)", re.S)
_BLOCK_TAGS = {
    *("address", "article", "aside", "blockquote", "body", "caption", "center", "dd", "details", "div"),
    *("dl", "dt", "fieldset", "figcaption", "figure", "form", "h1", "h2", "h3", "h4", "h5", "h6", "header"),
    *("hr", "li", "main", "ol", "p", "pre", "section", "summary", "table", "tr", "ul"),
}
_LINE_BREAK, _CELL = "\u2028", "\x1f"  # stand in for <br> and <td> while white space is collapsed


class Unusable(Exception):
    """Why a file cannot be used, as the rest of a sentence that starts with its name."""


class Block(NamedTuple):
    """A paragraph or a heading, by its place in the document's text."""

    start: int
    end: int
    level: int = 0  # of a heading, from 1
    title: str = ""  # a heading's words


class DocumentText(NamedTuple):
    text: str
    blocks: list[Block]  # what lies between them is white space, or is of no use
    title: str = ""
    lacking: str = ""  # the part that could not be read, worded as `Unusable` is


def from_paragraphs(paragraphs: Iterable[tuple[str, int]], title: str) -> DocumentText:
    """Join paragraphs, each of which comes with its level as a heading, or 0."""
    texts, blocks, start = [], [], 0
    for text, level in paragraphs:
        texts.append(text)
        blocks.append(Block(start, start + len(text), level, unwrapped(text) if level else ""))
        start += len(text) + 2
    return DocumentText("\n\n".join(texts), blocks, unwrapped(title))


def unwrapped(text: str) -> str:
    """Put a text on one line. A line break between Japanese characters stands for no space."""
    return " ".join(_WRAP_IN_UNSPACED.sub("", text).split())


def is_contents(text: str) -> bool:
    """Say whether most lines lead by dots to a page's number."""
    lines = text.splitlines()
    return 2 * sum(bool(_CONTENTS_LINE.search(line[-40:])) for line in lines) > len(lines)


def _decoded(content: bytes, declared: str | None = None) -> str:
    """Decode a file, with the line breaks that Python's `read_text` gives."""
    text = None
    # Valid UTF-8 is UTF-8, whatever a page declares. ISO-2022-JP is the exception, since it is all ASCII.
    first = "iso2022_jp_ext" if b"\x1b$B" in content else "utf-8"
    for encoding in filter(None, () if b"\0" in content else (first, declared)):
        with suppress(UnicodeError, LookupError):
            text = content.decode(encoding)
            break
    if text is None:
        with suppress(UnicodeError):
            text = content.decode(encoding_of(content))
    if text is None or len(_CONTROL.findall(text)) > len(text) / 100:
        raise Unusable("it is not text in any encoding that shinpan knows. Save it as UTF-8.")
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def _front_matter(text: str) -> tuple[int, str]:
    """Return where the text starts after any front matter, and the title that it gives."""
    if not ((found := _FRONT_MATTER.match(text)) and _KEY.search(found[2])):
        return 0, ""
    title = _TITLE.search(found[2])
    return found.end(), title[1].strip().strip("\"'") if title else ""


@cache
def _markdown_parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    return MarkdownIt().enable("table").disable(["inline", "text_join"])


def read_markdown(content: bytes) -> DocumentText:
    text = _decoded(content)
    first, title = _front_matter(text)
    lines = [first, *(first + each.end() for each in re.finditer("\n", text[first:])), len(text)]
    tokens, blocks, hidden_until = _markdown_parser().parse(text[first:]), [], 0
    for at, token in enumerate(tokens):
        if token.level or not token.map or (start := lines[token.map[0]]) < hidden_until:
            continue
        end = lines[token.map[1]]
        if token.type == "heading_open":
            blocks.append(Block(start, end, int(token.tag[1]), _heading_words(tokens[at + 1].content)))
        elif token.type in ("fence", "code_block"):
            blocks.append(Block(start, end))
        elif token.type == "html_block" and not _visible_paragraphs(_html_tree(token.content)):
            hidden_until = _end_of_hidden(text, start, token.content)
        else:
            blocks += (each for each in _shown_parts(text, start, end) if _is_prose(text, each))
    return DocumentText(text, blocks, title)


def _heading_words(source: str) -> str:
    shown = _TAG.sub("", _LINK.sub(r"\1", _IMAGE.sub("", source)))
    return unwrapped(html.unescape(re.sub(r"[*`]|\{:? ?#[^{}]*\}|<!--[^<>]*-->", "", shown)))


def _end_of_hidden(text: str, start: int, block: str) -> int:
    """Return where a hidden element ends. In Markdown it may go on past a blank line."""
    if not (tag := _OPENING_TAG.match(block)):
        return 0
    if not any(map(_is_unseen, _html_tree(block).iter(tag[1].lower()))):
        return 0
    return text.find(f"</{tag[1]}>", start, start + 20_000)


def _shown_parts(text: str, start: int, end: int) -> Iterator[Block]:
    hidden = (each.span() for each in _CODE_OR_HIDDEN.finditer(text, start, end) if each[1])
    for (_, after), (before, _) in pairwise([(start, start), *hidden, (end, end)]):
        yield Block(after, before)


def _is_prose(text: str, block: Block) -> bool:
    """Tell prose from a rule, badges, a list of links and MDX's imports."""
    source = text[block.start : block.end]
    shown = _TAG.sub("", _IMAGE.sub("", source))
    return not _NO_PROSE.match(source) and not _is_mostly_links(_LINK.sub("", shown), _LINK.sub(r"\1", shown))


def _is_mostly_links(outside_links: str, whole: str) -> bool:
    own = sum(map(str.isalpha, outside_links))
    return (
        own < sum(map(str.isalpha, whole)) / 5 if outside_links != whole else not any(map(str.isalnum, whole))
    )


def read_plain(content: bytes) -> DocumentText:
    """Read plain text or reStructuredText."""
    text = _decoded(content)
    first, title = _front_matter(text)
    blocks: list[Block] = []
    underlines: dict[str, int] = {}
    is_unshown = False
    for paragraph in _PARAGRAPH.finditer(text, first):
        start, end = paragraph.span()
        is_unshown = bool(_UNSHOWN_DIRECTIVE.match(text, start)) or (is_unshown and text[start] in " \t")
        if is_unshown or is_contents(paragraph[0]):
            continue
        if found := _UNDERLINED.match(text, start, end):
            level = underlines.setdefault(
                found[0][0] * (found.start(1) > start) + found[2], len(underlines) + 1
            )
            blocks.append(Block(start, start := found.end(), level, found[1].strip()))
        elif found := _MARKED_HEADING.match(text, start, end):
            blocks.append(Block(start, start := found.end(), len(found[1] or "##"), found[2].strip()))
        if any(map(str.isalnum, text[start:end])):
            blocks.append(Block(start, end))
    return DocumentText(text, blocks, title)


def read_html(content: bytes) -> DocumentText:
    declared = None
    if found := _CHARSET.search(content[:4096]):
        with suppress(LookupError):
            name = codecs.lookup(found[1].decode()).name
            declared = None if name.startswith("utf") else _AS_BROWSERS_READ.get(name, name)
    page = _html_tree(_decoded(content, declared))
    _mark_hidden_by_style(page)
    main = page.xpath("//main | //*[@role='main']")
    paragraphs = (_visible_paragraphs(main[0]) if len(main) == 1 else []) or _visible_paragraphs(page)
    if not paragraphs and page.find(".//script") is not None:
        raise Unusable("it shows no text until its scripts run. Save the page from a browser.")
    return from_paragraphs(paragraphs, page.findtext("head/title") or "")


def _mark_hidden_by_style(page: Any) -> None:
    """Hide the classes and ids that the page's own styles hide on every screen."""
    css = _CSS_COMMENT.sub("", "".join(page.xpath("//style[not(@media)]/text()")))
    around: list[str] = []
    hidden = set[str]()
    for text, brace in _CSS_RULE.findall(css[: css.rfind("}") + 1]):
        if brace == "{":
            around.append(text)
        elif around and (selectors := around.pop()) and not around and _HIDING_STYLE.search(text):
            hidden.update(map(str.strip, selectors.split(",")))
    for element in page.xpath("//body//*[@class or @id]"):
        own = {f"#{element.get('id')}", *(f".{name}" for name in element.get("class", "").split())}
        if own & hidden or element.get("class") in ("hidden", "d-none"):
            element.set("hidden", "")


def _html_tree(text: str) -> Any:
    from lxml import etree

    parser = etree.HTMLParser(encoding="utf-8", remove_comments=True, remove_pis=True, huge_tree=True)
    # The parser would lose whatever follows these, which a browser shows.
    page = etree.fromstring(re.sub(r"(?i)</(?:body|html)\s*>", "", text).encode(errors="replace"), parser)
    if parser.error_log.filter_from_fatals():
        raise Unusable("its tags are nested too deeply to be read. Close them.")
    return etree.Element("html") if page is None else page


def _is_unseen(element: Any) -> bool:
    """Say whether an element is hidden, or belongs to the site and not to the page."""
    tag, get = element.tag, element.get
    if tag in _UNSEEN_TAGS:
        # The question of a folded answer is often a button.
        return tag != "button" or get("aria-expanded") is None
    if tag == "header" and element.getparent().tag == "body" and element.find(".//h1") is None:
        return True
    if tag in ("html", "body", "main") or not element.attrib:
        return False
    # A section's id is made from its heading, which may well be "Navigation".
    is_section = tag == "section" or tag[1:].isdigit() or get("class") == "section"
    names = f"{get('class', '')} {'' if is_section else get('id', '')}".lower().split()
    return (
        get("hidden") not in (None, "until-found")
        or get("aria-hidden") == "true"
        or get("role") in _UNSEEN_ROLES
        or bool(_HIDING_STYLE.search(get("style", "")))
        or any(map(_UNSEEN_NAMES.fullmatch, names))
    )


def _visible_paragraphs(root: Any) -> list[tuple[str, int]]:
    """Return each paragraph with its level as a heading. One that is nearly all links is navigation."""
    from lxml import etree

    paragraphs: list[tuple[str, int]] = []
    pieces: list[tuple[str, bool]] = []  # each with whether it is in a link
    around, links = ["body"], 0  # the open blocks, and the number of open links
    walk = etree.iterwalk(root, events=("start", "end"))
    for event, element in walk:
        tag, is_start = element.tag, event == "start"
        if _is_unseen(element):
            walk.skip_subtree() if is_start else pieces.append((element.tail or "", links > 0))
            continue
        if tag in _BLOCK_TAGS or element is root:
            paragraphs += _paragraph(pieces, around[-1])
            pieces = []
            around.append(tag) if is_start else around.pop()
        if tag == "a" and element.get("href") is not None:
            links += 1 if is_start else -1
        mark = {"br": _LINE_BREAK, "td": _CELL, "th": _CELL}.get(tag, "") if is_start else ""
        pieces.append((mark + ((element.text if is_start else element.tail) or ""), links > 0))
    return paragraphs


def _paragraph(pieces: list[tuple[str, bool]], tag: str) -> Iterator[tuple[str, int]]:
    whole = "".join(text for text, _ in pieces)
    level = int(tag[1]) if tag[1:].isdigit() else 0
    own = whole if level or tag == "pre" else "".join(text for text, is_link in pieces if not is_link)
    if _is_mostly_links(own, whole):
        return
    lines = whole.replace("\xad", "").split(_LINE_BREAK)
    if tag != "pre":
        lines = [" | ".join(map(unwrapped, line.strip().split(_CELL))) for line in lines]
    text = "\n".join(lines).strip()
    yield re.sub(r"(?<!\b[CF])[#¶]$", "", text).rstrip() if level else text, level  # without a link to itself
