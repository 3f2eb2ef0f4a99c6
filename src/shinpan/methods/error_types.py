"""The error taxonomy and severity matrix of PolyTope (Huang et al., EMNLP 2020)."""

from shinpan.text import Text

ISSUE_TYPES = {
    "Addition": Text(
        "Something from the source that is needless or irrelevant here",
        "原文にはあるが、ここでは不要な内容や関係のない内容を含めている",
    ),
    "Omission": Text("A key point of the source is missing", "原文の重要な内容が抜けている"),
    "Inaccuracy Intrinsic": Text(
        "Something in the source is misrepresented", "原文にある内容を取り違えたり、誤って伝えたりしている"
    ),
    "Inaccuracy Extrinsic": Text(
        "Something is stated that the source does not support", "原文にない内容を事実として書いている"
    ),
    "Positive-Negative Aspect": Text(
        "What the source affirms is denied, or the reverse", "肯定と否定が原文と逆になっている"
    ),
    "Word Order": Text("Words are in the wrong order", "語順がおかしい"),
    "Duplication": Text("Something is said again needlessly", "同じ内容を不必要に繰り返している"),
    "Word Form": Text(
        "A word has the wrong form, such as its tense or agreement", "活用や時制など、語の形が誤っている"
    ),
}

SYNTACTIC_LABELS = (
    "Subject",
    "Object",
    "Predicate",
    "Number&Time",
    "Place&Name",
    "Attribute",
    "Function Word",
    "Whole Sentence",
)

SEVERITIES = {
    "critical": Text(
        "A reader would be misled about something that matters", "重要な点について読み手が誤解する"
    ),
    "major": Text(
        "The meaning or the use suffers, though the main point survives",
        "要点は伝わるが、意味や使いやすさが損なわれる",
    ),
    "minor": Text("Noticeable, with no effect on the meaning", "気にはなるが、意味には影響しない"),
}

# One letter for each syntactic label, in order. At a dash the judge's own severity stands.
_MATRIX = {
    "Addition": "CCCMMMmM",
    "Omission": "CCCCMMmC",
    "Inaccuracy Intrinsic": "CCCCCMm-",
    "Inaccuracy Extrinsic": "CCCCCCm-",
    "Positive-Negative Aspect": "--C--C--",
    "Word Order": "--M--Mm-",
    "Duplication": "MMMMMMmM",
    "Word Form": "mmmmmmm-",
}
_LETTERS = {"C": "critical", "M": "major", "m": "minor"}
SEVERITY_MATRIX = {
    (issue_type, label): _LETTERS[letter]
    for issue_type, row in _MATRIX.items()
    for label, letter in zip(SYNTACTIC_LABELS, row, strict=True)
    if letter in _LETTERS
}
