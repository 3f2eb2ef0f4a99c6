"""What every file is read as: a table of text cells, whose rows know where they came from."""

import polars as pl

ROW = "#row"  # the column of each row's number, as a spreadsheet or an editor shows it
FILE = "#file"  # where a table joins several files, the column of each row's file
WRITTEN = "#written"  # a score or winner as it stood in the file, where it is no plain number
TYPED = "#typed"  # where it was asked for, a JSON list of the row's columns whose values were no text
FAULT = "#fault"  # why a row of cases holds no output: MISSING, or a key of [fault] in messages/cases.toml
MISSING = "missing"  # the one fault that is not the system's: its output was not recorded, or cannot be read

TextTable = pl.DataFrame  # a file's own columns as text, null where empty, and ROW


def headers(table: TextTable) -> list[str]:
    return [name for name in table.columns if name not in (ROW, FILE, WRITTEN, TYPED)]


def has_values(table: TextTable, column: str) -> bool:
    return column in table and table[column].null_count() < table.height
