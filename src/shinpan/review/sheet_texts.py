"""A case's texts in a sheet, and knowing them again after a spreadsheet has saved them."""

import re
import unicodedata
from string import ascii_uppercase

from shinpan.data.recorded.values import number_in
from shinpan.review.queue import ReviewItem

_SHORTEST_CUT = 255  # old spreadsheet formats keep so many characters of a cell
_UNSEEN = re.compile(r"_x[0-9A-F]{4}_|[\s\x00-\x1f\x7f\u200b\ufeff]")
_NOT_PLAIN = re.compile(r"[^0-9a-z]")
_MONTH = r"(?:jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec)[a-z]*+"
_NUMBER_OR_DATE = re.compile(rf"(?=.*\d)(?:[\W\d年月日時分秒]|{_MONTH}|[ap]m|[et])+")
_LONGEST_NUMBER = 40


def texts_of(item: ReviewItem) -> dict[str, str]:
    case = item.case
    shared = {"context": "\n\n".join(case.context), "reference": case.reference, "guide": case.guide}
    texts = {"id": case.id, "input": case.input} | {name: text for name, text in shared.items() if text}
    for side, system in zip(ascii_uppercase, item.shown, strict=False):
        texts[f"output {side}"] = case.outputs[system].text
        if (passages := case.outputs[system].passages) is not None:
            texts[f"context {side}"] = "\n\n".join(passages)
    return texts


def plain(text: str) -> str:
    """Without what any saving may change: spacing, width, case, a formula's escape, a number's zeros."""
    text = _UNSEEN.sub("", unicodedata.normalize("NFKC", text)).casefold().lstrip("'")
    number = number_in(text) if len(text) <= _LONGEST_NUMBER else None
    return text if number is None else repr(number)


def may_have_become(text: str, cell: str) -> bool:
    """Whether a spreadsheet can have made `cell` of `text`, by cutting, converting or re-encoding it."""
    own, saved = plain(text), plain(cell)
    if len(cell) >= _SHORTEST_CUT and len(saved) < len(own) and _is_recoded(own[: len(saved)], saved):
        return True
    was_run = own.startswith(("=", "+", "-", "@")) and (saved.startswith(("#", "err:")) or _is_number(saved))
    return was_run or (_is_number(own) and _is_number(saved)) or _is_recoded(own, saved)


def _is_number(text: str) -> bool:
    return len(text) <= _LONGEST_NUMBER and bool(_NUMBER_OR_DATE.fullmatch(text))


def _is_recoded(own: str, saved: str) -> bool:
    """A narrower encoding keeps plain letters, and makes question marks or look-alikes of others."""
    if [*filter(str.isalnum, own)] == [*filter(str.isalnum, saved)] and not own.isascii():
        return True
    letters, kept = _NOT_PLAIN.sub("", own), _NOT_PLAIN.sub("", saved)
    others = len(own) - len(own.encode("ascii", "ignore"))
    is_lossy = others > 0 and (others < len(letters) or "?" in saved or "\ufffd" in saved)
    rest = iter(kept)
    return own == saved or (
        is_lossy and len(kept) - len(letters) <= others and all(letter in rest for letter in letters)
    )
