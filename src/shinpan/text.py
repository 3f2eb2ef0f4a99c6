"""Sentences that a report can show in either language."""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

Language = Literal["en", "ja"]


class Text(Struct, frozen=True):
    """One message in both languages."""

    en: str
    ja: str

    def __getitem__(self, language: Language) -> str:
        return self.ja if language == "ja" else self.en


def in_language(texts: Iterable[Text], language: Language) -> tuple[str, ...]:
    return tuple(dict.fromkeys(text[language] for text in texts))
