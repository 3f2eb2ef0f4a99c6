"""Ids for rows that have no usable one, and whose inputs may come more than once."""

import re
from collections.abc import Callable, Mapping

import polars as pl

from shinpan.data.text_table import FAULT, ROW, TextTable, headers
from shinpan.text import fold

SYSTEM_WORDS = re.compile("model|version|variant|generator|モデル|バージョン|版")
REPEATED = "repeated"
_ID = pl.col("id")


def has_usable_id(table: TextTable, found: Mapping[str, str], *, is_named: bool) -> bool:
    """`name` is often that of an operation, or of a few cases only. A fault in any other id is an error."""
    if "id" not in found or is_named or fold(found["id"]) != "name" or "input" not in found:
        return "id" in found
    key = table[[found[field] for field in ("id", "system", "trial") if field in found]]
    return not (table[found["id"]].has_nulls() or key.is_duplicated().any())


def is_shared_by_cases(table: TextTable, found: Mapping[str, str]) -> bool:
    """Is the id column that of something which cases share, such as a passage or a ticket?

    One id that comes again in a file of many is more likely a slip, and stays an error.
    """
    if not {"id", "input"} <= found.keys() or fold(found["id"]) == "name":
        return False
    key = list(dict.fromkeys(found[field] for field in ("id", "system", "trial") if field in found))
    again = table.filter(table[key].is_duplicated() & table[found["id"]].is_not_null())
    if again.is_empty():
        return False
    free = (name for name in headers(table) if name not in found.values() and SYSTEM_WORDS.search(fold(name)))
    if any(not again[[*key, name]].is_duplicated().any() for name in free):
        return False  # the rows are several systems' answers to one case
    inputs = pl.selectors.by_name(found["input"]).n_unique().over(pl.selectors.by_name(key))
    shared = again.filter(inputs > 1)[found["id"]]
    is_most = table.height / 2 < len(shared) < table.height
    return shared.n_unique() > 1 or is_most or found.get("group") == found["id"]


def made_ids(
    table: TextTable, found: Mapping[str, str], outputs: Mapping[str, str], input_hash: Callable[[str], str]
) -> pl.DataFrame:
    """Each row's `id`, and as REPEATED the id that it shares with the rows of the same input and context.

    An input that comes once is named by its hash alone. None of this depends on the order of the rows.
    """
    hashes = pl.Series([text and input_hash(text) for text in table[found["input"]]], dtype=pl.String)
    named = {field: column for field, column in found.items() if field not in ("id", "input")}
    cells = {field: table[column] for field, column in named.items()}
    cells |= {f"output {name}": table[column] for name, column in outputs.items()}
    cells |= {FAULT: table[FAULT].is_not_null()} if FAULT in table else {}  # rows with an answer come first
    rows = pl.DataFrame({"id": hashes} | cells)
    key = ["id", *(field for field in ("system", "trial") if field in found)]
    comes_again = pl.struct(key).is_duplicated().any().over("id") & _ID.is_not_null()
    if not rows.select(comes_again.any()).item():
        return rows.select("id", pl.lit(None, pl.String).alias(REPEATED))
    if "context" in found:
        rows = rows.with_columns(differs=pl.col("context").n_unique().over(key) > 1)
        parts = rows.select("id", "context", pl.col("differs").any().over("id")).iter_rows()
        ids = [input_hash(f"{id}\n{context or ''}") if id and own else id for id, context, own in parts]
        rows = rows.with_columns(id=pl.Series(ids, dtype=pl.String))
    # What the systems share comes first, so that each file numbers the same case alike.
    order = sorted(cells, key=lambda name: (name.startswith(("output", "retrieved", FAULT)), name != FAULT))
    place = pl.int_range(1, pl.len() + 1).over(key, order_by=order or None)
    rows = rows.with_columns(place=place)
    return rows.select(
        pl.when(pl.col("place") > 1)
        .then(_ID + "-" + pl.col("place").cast(pl.String))
        .otherwise(_ID)
        .alias("id"),
        pl.when(pl.col("place").max().over("id") > 1).then(_ID).alias(REPEATED),
    )


def unnamed_system_column(table: TextTable, found: Mapping[str, str], ids: pl.DataFrame) -> str | None:
    """A column such as `model` that tells apart the rows of each input, where most inputs come again."""
    again = table.with_columns(ids[REPEATED].alias(ROW)).drop_nulls(ROW)
    if "system" in found or again.height <= table.height / 2:
        return None
    free = (name for name in headers(table) if name not in found.values() and SYSTEM_WORDS.search(fold(name)))
    return next(
        (name for name in free if not again.select(pl.selectors.by_name(ROW, name)).is_duplicated().any()),
        None,
    )
