"""An output's Markdown as plain data, from which a page's script makes elements. No HTML is ever made."""

import re
from functools import cache
from typing import TYPE_CHECKING

from msgspec import Struct

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.token import Token

_LONGEST = 100_000  # characters
_DEEPEST = 20  # past which the parser drops text
_MAY_BE_MARKDOWN = re.compile(r"[`*_|]|~~|\]\(|^ {0,3}(?:[#>+-]|\d+[.)] |===)", re.MULTILINE)
_SAFE_LINK = re.compile(r"https?://|mailto:", re.IGNORECASE)


class Tagged(Struct, omit_defaults=True):
    tag: str
    children: "list[Tagged | str]" = []
    href: str | None = None
    start: int | None = None  # of a numbered list


Node = Tagged | str


def markdown_nodes(text: str) -> list[Node] | None:
    """Return a text's Markdown, or None where it has none, or where some of its words would be lost."""
    if len(text) > _LONGEST or not _MAY_BE_MARKDOWN.search(text):
        return None
    blocks = _parser().parse(text)
    tokens = [each for block in blocks for each in block.children or [block] if each.type != "inline"]
    is_plain = all(each.tag in ("", "p", "br") for each in tokens)
    if is_plain or any(each.level >= _DEEPEST - 1 for each in tokens):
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


def _node(token: "Token") -> Node:
    if not token.tag:
        return token.content
    if token.type in ("fence", "code_block"):
        return Tagged("pre", [token.content.removesuffix("\n")])
    href, start = token.attrs.get("href"), token.attrs.get("start")
    return Tagged(
        token.tag,
        [token.content] if token.content else [],
        href=None if href is None else str(href),
        start=None if start is None else int(start),
    )


@cache
def _parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    parser = MarkdownIt("commonmark", {"html": False, "maxNesting": _DEEPEST})
    # A link's definition would vanish from the text, and an image would be fetched.
    parser.enable(["table", "strikethrough"]).disable(["image", "reference"])
    parser.validateLink = lambda url: bool(_SAFE_LINK.match(url))  # type: ignore[method-assign]
    return parser
