"""A table of finished text, which the terminal, Markdown and HTML each draw in their own way."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Self, TypeVar

from shinpan.reports.interface_words import Words
from shinpan.reports.tables.cell_types import Cell, Row


@dataclass(frozen=True)
class Table:
    title: str
    headings: Mapping[str, str]  # by column
    rows: tuple[Row, ...]
    notes: tuple[str, ...] = ()

    def cells(self) -> list[list[Cell]]:
        return [[row.get(column) or "" for column in self.headings] for row in self.rows]

    def holds(self, column: str, kind: type) -> bool:
        return any(isinstance(row.get(column), kind) for row in self.rows)

    def without(self, *columns: str) -> Self:
        kept = {column: heading for column, heading in self.headings.items() if column not in columns}
        return replace(self, headings=kept)

    def first(self, limit: int, say: Words, note_key: str = "note.more_rows") -> Self:
        if len(self.rows) <= limit:
            return self
        note = say(note_key, count=len(self.rows) - limit)
        return replace(self, rows=self.rows[:limit], notes=(*self.notes, note))


def tabulate(say: Words, title: str, rows: Iterable[Row], *notes: str) -> list[Table]:
    """One table, or none when there are no rows. Columns are headed from the `column` words."""
    kept = tuple(rows)
    columns = dict.fromkeys(column for row in kept for column in row)
    used = [column for column in columns if any(row.get(column) is not None for row in kept)]
    headings = {column: say.name("column", column) for column in used}
    return [Table(title, headings, kept, notes)] if kept else []


Item = TypeVar("Item")
Key = TypeVar("Key")


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups: dict[Key, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups
