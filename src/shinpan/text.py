"""Text in both languages: sentences, safe printing, comparing, and splitting into words."""

import os
import re
import shlex
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from typing import Literal

from msgspec import Struct

Language = Literal["en", "ja"]

TOKENIZER = "ICU"  # whose rules need no spaces in Japanese, Chinese or Thai
# ICU picks its rules by script. The locale only adds the abbreviations, such as "Mr.", that end no sentence.
_LOCALE = "en@ss=standard"
# With the overrides of text direction, and what XML cannot hold.
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_KANA = re.compile("[ぁ-ヿ]")
_GAPS = re.compile(r"[\s_\-\u200b\ufeff]+")


class Text(Struct, frozen=True):
    """One message in both languages."""

    en: str
    ja: str

    def __getitem__(self, language: Language) -> str:
        return self.ja if language == "ja" else self.en


def in_language(texts: Iterable[Text], language: Language) -> tuple[str, ...]:
    return tuple(dict.fromkeys(text[language] for text in texts))


def language_of(texts: Sequence[str]) -> Language:
    return "ja" if sum(bool(_KANA.search(text)) for text in texts) > len(texts) / 2 else "en"


def printable(text: str) -> str:
    """Replace control characters, which a terminal would obey, with a visible mark."""
    return _CONTROL.sub("\ufffd", text)


def fold(name: str) -> str:
    """Return a header or a word without its case, width and spacing."""
    return _GAPS.sub("", unicodedata.normalize("NFKC", name).casefold())


def words_of(name: str) -> list[str]:
    """Return the words of a header, in lower case, however they are joined."""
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


def words(text: str) -> list[str]:
    """Return the words that hold a letter or a digit."""
    from icu4py.breakers import WordBreaker  # the Lambda function that makes calls has no ICU

    return [word for word in WordBreaker(text, _LOCALE) if _has_content(word)]


def sentences(text: str) -> list[str]:
    """Return the sentences that hold a letter or a digit. A line break ends one too."""
    from icu4py.breakers import SentenceBreaker

    return [sentence.strip() for sentence in SentenceBreaker(text, _LOCALE) if _has_content(sentence)]


def _has_content(text: str) -> bool:
    return any(map(str.isalnum, text))


def is_longer_than(text: str, limit: int, split: Callable[[str], list[str]]) -> bool:
    """Return whether the text has more words or sentences than `limit`, without splitting a short one."""
    return len(text) > limit and len(split(text)) > limit
