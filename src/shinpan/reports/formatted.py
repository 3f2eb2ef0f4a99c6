"""An output's Markdown as plain data, from which a page's script makes elements. No HTML is ever made."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING

from msgspec import Struct

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.token import Token

_LONGEST = 100_000  # characters
_DEEPEST = 20  # past which the parser drops text
_MAY_BE_MARKDOWN = re.compile(r"[`*_|]|~~|\]\(|^ {0,3}(?:[#>+-]|\d+[.)] |===)", re.MULTILINE)
_PRODUCT = re.compile(r"[0-9A-Za-z)]\*{1,2}[0-9A-Za-z(]")
_LETTER = re.compile(r"[^\W_]")
_SAFE_LINK = re.compile(r"https?://|mailto:", re.IGNORECASE)


class Tagged(Struct, omit_defaults=True):
    tag: str
    children: "list[Tagged | str]" = []
    href: str | None = None
    number: int | None = None  # of a list's item, as it was written


Node = Tagged | str


def markdown_nodes(text: str) -> list[Node] | None:
    """Return a text's Markdown, or None where it has none, or where some of its words would be lost."""
    if len(text) > _LONGEST or not _MAY_BE_MARKDOWN.search(text):
        return None
    blocks = _parser().parse(text)
    tokens = [each for block in blocks for each in block.children or [block] if each.type != "inline"]
    is_plain = all(each.tag in ("", "p", "br") for each in tokens)
    if is_plain or any(each.level >= _DEEPEST - 1 for each in tokens) or _would_mislead(text, tokens):
        return None
    path = [Tagged("", [])]
    for token in (each for each in tokens if not each.hidden):
        if token.nesting < 0:
            path.pop()
            continue
        path[-1].children.append(node := _node(token))
        if token.nesting > 0 and isinstance(node, Tagged):
            path.append(node)
        if len(path) > 2 * _DEEPEST:
            return None
    return path[0].children


def _would_mislead(text: str, tokens: Sequence["Token"]) -> bool:
    """Say whether formatting would join the figures of 2*3*4, or drop a cell that has no heading."""
    marks = (each.content.replace("*", " ") if each.type == "text" else each.markup or " " for each in tokens)
    if _PRODUCT.search("".join(marks)):
        return True
    has_table = any(each.tag == "table" for each in tokens)
    kept = " ".join(f"{each.content} {each.info} {each.attrs.get('href', '')}" for each in tokens)
    return has_table and bool(Counter(_LETTER.findall(text)) - Counter(_LETTER.findall(kept)))


def _node(token: "Token") -> Node:
    if not token.tag:
        return token.content
    if token.type in ("fence", "code_block"):
        return Tagged("pre", [token.content.removesuffix("\n")])
    href, number = token.attrs.get("href"), token.info if token.type == "list_item_open" else ""
    return Tagged(
        token.tag,
        [token.content] if token.content else [],
        href=None if href is None else str(href),
        number=int(number) if number else None,
    )


@cache
def _parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    parser = MarkdownIt("commonmark", {"html": False, "maxNesting": _DEEPEST})
    # A link's definition would vanish from the text, and an image would be fetched.
    parser.enable(["table", "strikethrough"]).disable(["image", "reference"])
    parser.validateLink = lambda url: bool(_SAFE_LINK.match(url))  # type: ignore[method-assign]
    return parser
