"""What `init` says of the columns: those that it read, those that it left, and the choices left open."""

import json
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from shinpan.api.init_source import GuessedSource
from shinpan.data.cases.cell_kinds import is_prose
from shinpan.data.cases.column_guessing import is_of_one_system, likely_field, other_uses
from shinpan.data.cases.fields import FIELDS, OPEN, case_fields
from shinpan.data.cases.paths import keys_in
from shinpan.data.text_table import headers

_MOST_UNUSED = 10


@dataclass(frozen=True)
class UnusedColumn:
    name: str  # quoted for YAML, so that it cannot end a comment
    field: str | None  # that its name suggests


def quoted(name: str) -> str:
    return json.dumps(name, ensure_ascii=not name.isprintable())


def read_columns(source: GuessedSource) -> dict[str, str]:
    """By field, whether the suite names it or not."""
    given = [*source.head.columns.items(), *source.guess.columns.items()]
    named = {field: name for field in FIELDS for key, name in given if key == field and name != OPEN}
    has_own_outputs = bool(source.keys.get("systems")) or "output" in source.guess.open
    return case_fields(source.head.table, named, source.guess.systems.values(), wide=has_own_outputs)


def unused_columns(source: GuessedSource, also_used: Collection[str] = ()) -> list[UnusedColumn]:
    """The text that never reaches the judge."""
    table, read = source.head.table, read_columns(source)
    used = {*read.values(), *source.guess.systems.values(), *source.head.consumed, *also_used}
    used |= set(source.head.measures)
    used |= {key for name in used for key in keys_in(name)}
    used |= {name for names in source.guess.open.values() for name in names}
    used |= {name for use, name in other_uses(headers(table)).items() if use != "policy"}
    names = [
        name
        for name in headers(table)
        if name not in used and not is_of_one_system(name, source.guess.systems)
    ]
    names = [name for name in names if not name.startswith("#") and is_prose(table[name])]
    return [
        UnusedColumn(quoted(name), field if (field := likely_field(name)) not in read else None)
        for name in names
    ]


def column_lines(source: GuessedSource, also_used: Collection[str] = ()) -> Iterator[str]:
    if source.head.shape:
        yield f"  read as: {source.head.shape}"
    for field, column in read_columns(source).items():
        if not (source.head.shape and column == field):
            yield f"  {field}: the column '{column}'"
    for column, holds in source.guess.refused.items():
        yield f"  not an output: '{column}', which holds {holds}"
    for column in source.guess.no_ids:
        yield f"  not the id: '{column}', which does not name each case once. The input does instead"
    unused = unused_columns(source, also_used)
    for each in unused[:_MOST_UNUSED]:
        how = f"`{each.field}: {each.name}`" if each.field else "it as `reference`, `context` or `guide`"
        yield f"  not used: {each.name}. To show it to the judge, add {how} under `columns`"
    if len(unused) > _MOST_UNUSED:
        yield f"  not used: {len(unused) - _MOST_UNUSED} more, which the suite lists"


def open_choice_lines(source: GuessedSource) -> Iterator[str]:
    for field, names in source.guess.open.items():
        yield f"Cannot tell which column holds the {field}. It may be {' or '.join(map(quoted, names))}."
    yield (
        f"In the suite, replace each '{OPEN}' under `columns`. Or write it again with --force, naming the "
        "columns as in --input COLUMN --output OLD --output NEW."
    )
