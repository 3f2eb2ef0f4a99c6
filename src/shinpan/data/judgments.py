"""Reading recorded judgments."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
import polars as pl

from shinpan.cases import Case
from shinpan.data.layouts import ONLY_SYSTEM, SIDES
from shinpan.data.names import filled, headers, require_column
from shinpan.data.problems import ROW, WRITTEN, TableError, naming, refuse, short, source_name
from shinpan.data.recorded.case_file import joined, read_case_file
from shinpan.data.recorded.columns import finished, with_every_column, without_namesakes
from shinpan.data.recorded.files import read_files
from shinpan.data.recorded.scales import OUT_OF_RANGE, Scale, choose_scales, with_scales
from shinpan.data.recorded.selection import Where, paired, selected, with_any_of, with_repeats
from shinpan.data.recorded.texts import with_texts
from shinpan.data.recorded.values import IS_VERDICT, with_named_winners, with_values
from shinpan.data.spellings import typo_warnings
from shinpan.errors import choices_hint
from shinpan.run_record import RunFacts
from shinpan.text import Text

_MISSING = pl.col("score").is_null() & pl.col("winner").is_null()


class Exported(msgspec.Struct, frozen=True):
    """What an export says of the run that it came from."""

    rules: dict[str, Any] = msgspec.field(default_factory=dict)
    facts: RunFacts = msgspec.field(default_factory=RunFacts)


@dataclass(frozen=True)
class Recorded:
    table: pl.DataFrame
    cases: tuple[Case, ...]  # where the texts were there
    exported: Exported
    warnings: tuple[Text, ...]


def read_judgments(
    source: object,
    *,
    cases: object = None,
    where: Where = (),
    pair_by: str | None = None,
    judges: Sequence[str] = (),
    scale: Scale | Mapping[str, Scale] | None = None,
    encoding: str | None = None,
) -> Recorded:
    """`source` is a path, rows or a data frame; or several paths; or a mapping of systems to any of these."""
    with naming(source):
        table, of_files = read_files(source, encoding)
        exported = _exported(table)
        table = _with_ids(table.drop("settings", strict=False), pair_by)
        typos = typo_warnings(table, dict.fromkeys(("system", "criterion", "judge"), ()))
        own_columns = set(table.columns)
        table, of_cases = (table, []) if cases is None else _with_cases(table, cases, encoding)
        joined_systems = table.select(pl.exclude(own_columns))
        typos += typo_warnings(joined_systems, {"system": ()})
        table = with_every_column(without_namesakes(selected(table, where)))
        table = with_any_of(table, "judge", judges) if judges else table
        table = with_named_winners(_with_systems(with_values(table)))
        scales, of_scales = choose_scales(table, scale)
        table, of_values = _with_causes(with_scales(table, scales))
        table, of_pairs = paired(table, pair_by) if pair_by else (table, [])
        table, of_repeats = with_repeats(table)
        table, texts, text_columns = with_texts(table)
    return Recorded(
        finished(table.drop(text_columns - own_columns)),
        texts,
        exported,
        (*of_files, *typos, *of_cases, *of_scales, *of_values, *of_pairs, *of_repeats),
    )


def systems_in(table: pl.DataFrame, baseline: str | None) -> list[str]:
    """With the baseline first."""
    names = pl.concat([table["system"], table["system_a"], table["system_b"]])
    return sorted(names.drop_nulls().unique(maintain_order=True), key=lambda name: name != baseline)


def _exported(table: pl.DataFrame) -> Exported:
    if not filled(table, "settings"):
        return Exported()
    try:
        return msgspec.json.decode(table["settings"].drop_nulls()[0], type=Exported)
    except msgspec.DecodeError:
        raise TableError(
            "the `settings` column is not one that shinpan exported. Rename or remove it."
        ) from None


def _with_ids(table: pl.DataFrame, pair_by: str | None) -> pl.DataFrame:
    if "id" not in table and pair_by:
        table = table.with_columns(id=require_column(headers(table), pair_by, "--pair-by"))
    if "id" not in table:
        raise TableError(
            "no column is called `id`. Rename the one that says which case a row is of, or name it with "
            f"--pair-by. {choices_hint('id', headers(table))}"
        )
    refuse(table, pl.col("id").is_null(), "this row has no id. Give it one, or delete the row.")
    return table


def _with_cases(table: pl.DataFrame, source: object, encoding: str | None) -> tuple[pl.DataFrame, list[Text]]:
    cases, name = read_case_file(source, encoding), source_name(source)
    absent = table.select("id").join(cases, on="id", how="anti", maintain_order="left")["id"]
    if absent.is_empty():
        return joined(table, cases), []
    count, first = absent.n_unique(), short(absent[0])
    if len(absent) == table.height:
        raise TableError(
            f"none of its ids, such as '{first}', is in {name}. Name the case file that goes with it."
        )
    return joined(table, cases), [
        Text(
            f"Some judged ids are not in {name} ({count}, such as '{first}').",
            f"評価済みの ID のうち {count} 件（例: '{first}'）が {name} にありません。",
        )
    ]


def _with_systems(table: pl.DataFrame) -> pl.DataFrame:
    """Every row with its system, or with both. Defaults apply only where no row of that kind names one."""
    if not filled(table, "system") and filled(table, "output") and table["output"].is_in(list(SIDES)).all():
        # Each side of a pair was scored alone.
        sides = (
            pl.when(pl.col("output") == side).then(pl.col(f"system_{side}").fill_null(side)) for side in SIDES
        )
        table = table.with_columns(system=pl.coalesce(sides)).drop("output")
    defaults = {"system": ONLY_SYSTEM, "system_a": "a", "system_b": "b"}
    for column, default in defaults.items():
        needs = ~IS_VERDICT if column == "system" else IS_VERDICT
        if table.select((needs & pl.col(column).is_not_null()).any()).item():
            refuse(
                table,
                needs & pl.col(column).is_null(),
                f"the id '{{id}}' has no {column}, and others do. Fill it in.",
            )
        elif table.select(needs.any()).item():
            table = table.with_columns(pl.when(needs).then(pl.lit(default)).otherwise(column).alias(column))
    return table


def _with_causes(table: pl.DataFrame) -> tuple[pl.DataFrame, list[Text]]:
    """A value that cannot be used is missing, and says why. It is never moved into the scale."""
    unreadable = _MISSING & pl.col(WRITTEN).is_not_null()
    if table.select((_MISSING | OUT_OF_RANGE).all()).item():
        refuse(table, OUT_OF_RANGE, "every score, such as {score}, is outside the scale. Check --scale.")
        refuse(
            table,
            unreadable,
            f"'{{{WRITTEN}}}' cannot be read, nor can any other row. "
            "Write a score as a number, and a winner as a, b or tie.",
        )
    warnings = []
    if not (rows := table.select(ROW, WRITTEN, wrong=unreadable).filter("wrong")).is_empty():
        row, cell = rows[ROW][0], short(rows[WRITTEN][0])
        warnings.append(
            Text(
                f"Values that are neither a score nor a winner count as missing ({rows.height}, "
                f"such as '{cell}' in row {row}).",
                f"スコアとも勝者とも読めない値 {rows.height} 件（例: {row} 行目の '{cell}'）"
                "を欠測として扱いました。",
            )
        )
    if not (rows := table.select(ROW, "score", wrong=OUT_OF_RANGE).filter("wrong")).is_empty():
        row, score = rows[ROW][0], rows["score"][0]
        warnings.append(
            Text(
                f"Scores outside the scale count as missing ({rows.height}, such as {score:g} in row {row}).",
                f"尺度の範囲外のスコア {rows.height} 件（例: {row} 行目の {score:g}）"
                "を欠測として扱いました。",
            )
        )
    cause = (
        pl.when(OUT_OF_RANGE)
        .then(pl.lit("out_of_range"))
        .when(unreadable)
        .then(pl.col("cause").fill_null("unreadable"))
        .when(_MISSING)
        .then(pl.col("cause").fill_null("not_recorded"))
    )
    return table.with_columns(
        cause=cause, score=pl.when(OUT_OF_RANGE).then(None).otherwise("score")
    ), warnings
