"""Answers that hold no questions, joined to the file that does."""

from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import polars as pl

from shinpan.data.cases.fields import filled_columns
from shinpan.data.cases.shapes import Shape
from shinpan.data.column_names import find_column
from shinpan.data.formats.tables import read_table
from shinpan.data.spellings import half_width
from shinpan.data.table_errors import TableError, errors_located_in, refuse, refuse_repeated, source_name
from shinpan.data.text_table import FAULT, MISSING, ROW, TextTable, headers
from shinpan.messages import message
from shinpan.sources import Rows
from shinpan.suite.keys import CaseField, CaseSource
from shinpan.text import Text, short

QUESTIONS = "questions"  # the entry of `data` that holds them
KEY = "#key"


@dataclass(frozen=True)
class Questions:
    file: str
    table: TextTable  # with KEY, and without ROW or an id


def named_questions(source: CaseSource) -> Questions | None:
    """None also where `questions` is a system, as it is when its file holds outputs."""
    if not (isinstance(source.data, Mapping) and QUESTIONS in source.data and len(source.data) > 1):
        return None
    return read_questions(source.data[QUESTIONS], source)


def questions_beside(answers: Rows, shape: Shape) -> Path | None:
    """MT-Bench and Arena-Hard keep them one folder above the answers."""
    if not (shape.beside and isinstance(answers, str | PathLike)):
        return None
    places = (folder / shape.beside for folder in Path(answers).absolute().parents[:2])
    return next((place for place in places if place.is_file()), None)


def read_questions(file: Rows, source: CaseSource) -> Questions | None:
    table = read_table(file, encoding=source.encoding)
    if filled_columns(table, "output") or find_column(headers(table), source.columns.get("output", KEY)):
        return None
    with errors_located_in(file):
        column = _id_column(table, source.columns)
        table = table.with_columns(half_width(pl.col(column)).alias(KEY)).drop(column)
        refuse_repeated(table, [KEY], "row {first} has the same id. Give each question its own.")
    return Questions(source_name(file), table.drop(ROW))


def with_questions(table: TextTable, questions: Questions, source: CaseSource) -> TextTable:
    """`table` with KEY and the columns that it lacks."""
    table = table.with_columns(half_width(pl.col(_id_column(table, source.columns))).alias(KEY))
    file = questions.file.replace("{", "{{").replace("}", "}}")
    refuse(
        table.select(ROW, id=KEY),
        ~pl.col("id").is_in(questions.table[KEY].implode()),
        f"{file} has no question with the id '{{id}}'. Name the questions that these are the answers to.",
    )
    lacking = [name for name in questions.table.columns if name == KEY or name not in table]
    return table.join(
        questions.table.select(pl.selectors.by_name(lacking)), KEY, "left", maintain_order="left"
    )


def with_unanswered(
    table: TextTable, file: str, questions: Questions, columns: Mapping[CaseField, str]
) -> tuple[TextTable, list[Text]]:
    """Add a row with a missing output for each system and each question that has no answer in `table`."""
    lost = questions.table.join(table.select(KEY), KEY, "anti", maintain_order="left")
    if lost.is_empty():
        return table, []
    values = {"questions": questions.file, "count": lost.height, "id": short(lost[KEY][0])}
    system, trial = (
        [found] if (found := find_column(headers(table), columns.get(field, field))) else []
        for field in ("system", "trial")
    )
    if system or trial:
        owners = table.unique(system, keep="first", maintain_order=True) if system else table.head(1)
        lost = lost.drop(*system, *trial, strict=False).join(owners.select(*system, *trial), how="cross")
    ids = {_id_column(table, columns), *filled_columns(table, "id")}
    lost = lost.with_columns(*(pl.col(KEY).alias(name) for name in ids), pl.lit(MISSING).alias(FAULT))
    table = pl.concat([table, lost.with_row_index(ROW, offset=table[ROW][-1] + 1)], how="diagonal_relaxed")
    return table, [message("cases.questions_unanswered", file=file, **values)]


def absent_questions(shape: Shape) -> TableError:
    return TableError(
        f"it is {shape.name}, with no questions in it. Name {shape.questions} too: in the suite as "
        f"`data: {{{QUESTIONS}: FILE, old: ANSWERS, new: ANSWERS}}`, or as a further file for `shinpan init`."
    )


def _id_column(table: TextTable, columns: Mapping[CaseField, str]) -> str:
    named = (find_column(headers(table), name) for name in (columns.get("id", "custom_id"), "custom_id"))
    if column := next(filter(None, (*named, *filled_columns(table, "id"))), None):
        return column
    raise TableError("it has no `id` column, by which to match answers with questions. Add one.")
