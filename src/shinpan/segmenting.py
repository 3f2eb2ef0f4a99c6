"""Words and sentences in any language, by ICU's rules. Japanese, Chinese and Thai need no spaces."""

from collections.abc import Callable

from icu4py.breakers import SentenceBreaker, WordBreaker

TOKENIZER = "ICU"
# ICU picks its rules by script. The locale only adds the abbreviations, such as "Mr.", that end no sentence.
_LOCALE = "en@ss=standard"


def words(text: str) -> list[str]:
    """The words that hold a letter or a digit."""
    return [word for word in WordBreaker(text, _LOCALE) if _has_content(word)]


def sentences(text: str) -> list[str]:
    """The sentences that hold a letter or a digit. A line break ends one too."""
    return [sentence.strip() for sentence in SentenceBreaker(text, _LOCALE) if _has_content(sentence)]


def _has_content(text: str) -> bool:
    return any(map(str.isalnum, text))


def is_longer_than(text: str, limit: int, split: Callable[[str], list[str]]) -> bool:
    """Whether it has more words or sentences than `limit`. A short text need not be split to know."""
    return len(text) > limit and len(split(text)) > limit
