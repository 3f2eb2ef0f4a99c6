"""What people and programs write in a cell that has no value."""

from shinpan.text import fold

EMPTY_WORDS = ("", "-", "—", "ー", "na", "n/a", "#na", "#n/a", "nan", "null", "none", "<na>", "なし", "欠測")


def is_empty_word(cell: str) -> bool:
    return fold(cell) in EMPTY_WORDS
