"""A case's text as a sheet shows it, and recognising it after a spreadsheet has cut or converted it."""

import re
import unicodedata
from collections.abc import Iterable, Mapping

from shinpan.data.cells import number_in
from shinpan.data.transcripts import turns_in
from shinpan.messages import section
from shinpan.reports.words import Words

_SHORTEST_CUT = 255  # old spreadsheet formats keep so many characters of a cell
_UNSEEN = re.compile(r"_x[0-9A-F]{4}_|[\s\x00-\x1f\x7f\u200b\ufeff]")
_NOT_PLAIN = re.compile(r"[^0-9a-z]")
_CJK = re.compile("[ぁ-ゖァ-ヺ一-鿿]")
_MONTH = r"(?:jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec)[a-z]*+"
_NUMBER_OR_DATE = re.compile(rf"(?=.*\d)(?:[\W\d年月日時分秒]|{_MONTH}|[ap]m|[et])+")
_LONGEST_NUMBER = 40
_TAG = re.compile(r"^(?:\[\w+(?=(?: [^\n\]]+)?\]\r?$)|\([\w ]+\)(?= ))", re.MULTILINE)


def with_tags_in(text: str, say: Words) -> str:
    """Return a chat with its tags, such as `[user]`, in a language. Any other text stays as it is."""
    tags = {tag.en: tag[say.language] for tag in section("review.sheet.tag").values()}
    return _with_tags(text, tags) if turns_in(text) else text


def with_stored_tags(words: str) -> str:
    """Return words that were copied from a sheet, with their tags as the case has them."""
    return _with_tags(words, {tag.ja: tag.en for tag in section("review.sheet.tag").values()})


def _with_tags(text: str, tags: Mapping[str, str]) -> str:
    return _TAG.sub(lambda found: tags.get(found[0], found[0]), text)


def as_shown(text: str) -> set[str]:
    """Return a text as a sheet in any language may hold it."""
    return {text, with_tags_in(text, Words("ja"))}


def may_have_become(text: str, cell: str) -> bool:
    """Return whether a spreadsheet can have made `cell` out of `text`."""
    # A sign such as ² or ™ reads as plain letters, and yet a narrower encoding may have lost it.
    as_lost = "".join(map(_lost_if_a_sign, text))
    return any(_has_become(plain(each), cell) for each in {text, as_lost})


def plain(text: str) -> str:
    """Remove what any saving may change: spacing, width, case, a formula's escape, a number's zeros."""
    text = _UNSEEN.sub("", unicodedata.normalize("NFKC", text)).casefold().lstrip("'")
    number = number_in(text) if len(text) <= _LONGEST_NUMBER else None
    return text if number is None else repr(number)


def _lost_if_a_sign(char: str) -> str:
    usual = unicodedata.normalize("NFKC", char)
    return char if usual == char or not _NOT_PLAIN.sub("", usual.lower()) else "\ufffd" * len(usual)


def _has_become(own: str, cell: str) -> bool:
    saved = plain(cell)
    if len(cell) >= _SHORTEST_CUT and len(saved) < len(own) and _is_recoded(own[: len(saved)], saved):
        return True
    was_run = own.startswith(("=", "+", "-", "@")) and (saved.startswith(("#", "err:")) or _is_number(saved))
    return was_run or (_is_number(own) and _is_number(saved)) or _is_recoded(own, saved)


def _is_number(text: str) -> bool:
    return len(text) <= _LONGEST_NUMBER and bool(_NUMBER_OR_DATE.fullmatch(text))


def _is_recoded(own: str, saved: str) -> bool:
    """Allow for a narrower encoding, which turns all but plain letters into `?` or look-alikes."""
    if [*filter(str.isalnum, own)] == [*filter(str.isalnum, saved)] and not own.isascii():
        return True
    letters, kept = _NOT_PLAIN.sub("", own), _NOT_PLAIN.sub("", saved)
    others = len(own) - len(own.encode("ascii", "ignore"))
    is_lossy = others > 0 and (others < len(letters) or "?" in saved or "\ufffd" in saved)
    # Kanji and kana may be lost, but never turn into others.
    is_another = bool(_CJK.search(own)) and not _is_within(_CJK.findall(saved), own)
    return own == saved or (
        is_lossy and not is_another and len(kept) - len(letters) <= others and _is_within(letters, kept)
    )


def _is_within(chars: Iterable[str], text: str) -> bool:
    """Return whether the text holds these characters in this order."""
    rest = iter(text)
    return all(char in rest for char in chars)
