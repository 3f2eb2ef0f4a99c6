"""Links from a run's tables and plots to its cases. `case_address.js` reads these addresses."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from urllib.parse import urlencode

from msgspec.structs import replace

from shinpan.reports.blocks import Block, Cell, Group, Link, Numeral, Only, Row, Table

NO_CLASS = "(none)"  # in an address. No class has this name, since its brackets are taken off


class Links(str):
    """A cell that lists several cases."""

    links: list[Link]


class LinkedNumeral(Link, Numeral):
    """A figure that leads to the cases behind it."""


def cases_address(**filters: str | float | None) -> str:
    return "#cases?" + urlencode({name: value for name, value in filters.items() if value is not None})


def case_link(text: str, id: str) -> Link:
    return Link(text, "#case?" + urlencode({"id": id}))


def with_links(
    blocks: Iterable[Block], ids: Collection[str], choices: Mapping[str, Mapping[str, str]]
) -> Iterator[Block]:
    """Make a link of each cell that names one of these cases, or one of the filters' `choices`."""
    for block in blocks:
        if isinstance(block, Group | Only):
            yield replace(block, blocks=list(with_links(block.blocks, ids, choices)))
        elif isinstance(block, Table):
            yield replace(block, rows=tuple(_linked(row, ids, choices) for row in block.rows))
        else:
            yield block


def _linked(row: Row, ids: Collection[str], choices: Mapping[str, Mapping[str, str]]) -> Row:
    texts = {column: cell for column, cell in row.items() if type(cell) is str and cell}
    subject = texts.get("subject", "")
    kind = texts.get("kind") if texts.get("kind") in choices["kind"] else _named_in(subject, choices["kind"])
    criterion = None if kind else _named_in(texts.get("criterion", subject), choices["criterion"])
    task = texts.get("task") if texts.get("task") in choices["task"] else None
    if subject and criterion:  # a guard's row names its task too
        task = _named_in(subject.replace(choices["criterion"][criterion], " ", 1), choices["task"])
    system = texts.get("system") or texts.get("candidate")
    candidate = system if system in choices["candidate"] and len(choices["candidate"]) > 1 else None
    cells: dict[str, Cell] = {}
    if "case" in texts:  # the example of a kind has its system in brackets
        named = (texts["case"], texts["case"].rpartition(" (")[0])
        if id := next((each for each in named if each in ids), None):
            cells["case"] = case_link(texts["case"], id)
    elif kind or criterion or task:
        column = next(each for each in ("kind", "task", "criterion", "subject") if each in texts)
        address = cases_address(criterion=criterion, candidate=candidate, task=task, kind=kind)
        cells[column] = Link(texts[column], address)
    elif candidate and "standing" in row:
        cells["system"] = Link(candidate, cases_address(candidate=candidate))
    if "such_as" in texts and all(id in ids for id in texts["such_as"].split(", ")):
        cells["such_as"] = listed = Links(texts["such_as"])
        listed.links = [case_link(id, id) for id in listed.split(", ")]
    return {**row, **cells}


def _named_in(text: str, titles: Mapping[str, str]) -> str | None:
    """Return the name whose title is the longest that a cell's text holds as whole words."""
    held = (
        name
        for name, title in titles.items()
        if title in text and re.search(rf"(?<![\w-]){re.escape(title)}(?![\w-])", text, re.ASCII)
    )
    return max(held, key=lambda name: len(titles[name]), default=None)
