"""Sentences in both languages, and text made safe to print or to compare."""

import os
import re
import shlex
import unicodedata
from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

Language = Literal["en", "ja"]

# With the overrides of text direction, and what XML cannot hold.
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_GAPS = re.compile(r"[\s_\-\u200b\ufeff]+")


class Text(Struct, frozen=True):
    """One message in both languages."""

    en: str
    ja: str

    def __getitem__(self, language: Language) -> str:
        return self.ja if language == "ja" else self.en


def in_language(texts: Iterable[Text], language: Language) -> tuple[str, ...]:
    return tuple(dict.fromkeys(text[language] for text in texts))


def printable(text: str) -> str:
    """The text with its control characters, which a terminal would obey, shown as a replacement mark."""
    return _CONTROL.sub("\ufffd", text)


def fold(name: str) -> str:
    """A header or a word without its case, width and spacing."""
    return _GAPS.sub("", unicodedata.normalize("NFKC", name).casefold())


def words_of(name: str) -> list[str]:
    """The words of a header, in lower case, however they are joined."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", name))
    return re.findall(r"[^\W_]+", spaced.lower())


def command_words(command: str) -> list[str]:
    """Split a command as a shell does. On Windows a backslash is part of a path, and escapes nothing."""
    if os.path.sep == "/":
        return shlex.split(command)
    words = shlex.shlex(command, posix=True)
    words.whitespace_split, words.commenters, words.escape = True, "", ""
    if not re.search(r"(?:^|[\s=])'", command):  # an apostrophe in a name, as in C:\Users\O'Neil
        words.quotes = '"'
    return list(words)


def short(cell: object, most: int = 80) -> str:
    text = str(cell)
    return text if len(text) <= most else text[: most - 1] + "…"
