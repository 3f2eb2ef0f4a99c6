"""The keys with which `init` says where the cases are: guessed from each file's first rows, then checked."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import polars as pl

from shinpan.api.init_options import InitOptions
from shinpan.api.init_systems import system_entries
from shinpan.data.cases.case_files import CaseFile, sampled, thinned_files
from shinpan.data.cases.case_reader import CasesRead, cases_in
from shinpan.data.cases.case_tables import TRACES, ShapedTable, case_table
from shinpan.data.cases.column_guessing import Guess, guess_columns, looks_like_output
from shinpan.data.cases.fields import filled_columns
from shinpan.data.cases.layouts import CELLS
from shinpan.data.cases.pairing import poor_overlaps
from shinpan.data.cases.paths import is_path
from shinpan.data.cases.questions import QUESTIONS, Questions, named_questions
from shinpan.data.recorded.judgment_files import file_names
from shinpan.data.table_errors import errors_located_in
from shinpan.data.text_table import ROW, TextTable, headers
from shinpan.errors import InputError
from shinpan.sources import Rows
from shinpan.suite.keys import CaseSource
from shinpan.text import fold

LOG_SAMPLE = 500
_MOST_READ = 5_000  # cases, to choose a template and its checks


@dataclass(frozen=True)
class GuessedSource:
    keys: Mapping[str, Any]
    head: ShapedTable  # of the first file with outputs
    guess: Guess


@dataclass(frozen=True)
class CheckedSource:
    keys: Mapping[str, Any]
    read: CasesRead
    rows: Any  # `data` for those cases alone, so that a large file need not be read again
    shares_inputs: bool  # the systems were given the same inputs, whatever their ids say


def guessed_source(data: Sequence[Rows], choices: InitOptions, folder: Path) -> GuessedSource:
    if choices.to_run and len(data) > 1:
        raise InputError("A system is run on one file of cases. Name only that file.")
    reading = {key: value for key in ("encoding", "sheet") if (value := getattr(choices, key))}
    asked: dict[str, Any] = {
        "columns": {"input": choices.input} if choices.input else {},
        "systems": {name: name for name in choices.outputs},
    }
    if choices.to_run and not choices.outputs:
        asked["systems"] = system_entries(choices.to_run, "input", folder)
    probe = CaseSource(data=None, **asked, **reading)
    files = _by_system(data, probe) if len(data) > 1 else data[0]
    probe = probe.model_copy(update={"data": files})
    questions = named_questions(probe)
    first = next(file for name, file in files.items() if name != QUESTIONS) if len(data) > 1 else data[0]  # type: ignore[union-attr]
    head = _head(first, probe, questions)
    if not filled_columns(head.table, "input") and {"score", "winner"} & set(map(fold, headers(head.table))):
        raise InputError(f"{first}: it holds judgments, which need no suite. Run: shinpan analyze {first}")
    with errors_located_in(first):
        guess = guess_columns(
            head.table, choices.input, choices.outputs, head.columns, to_run=bool(choices.to_run)
        )
    if len(data) > 1 or head.shape == TRACES:
        guess = replace(guess, columns={key: name for key, name in guess.columns.items() if key != "system"})
    input_column = guess.columns.get("input") or next(iter(filled_columns(head.table, "input")), "input")
    if len(data) > 1 and not filled_columns(head.table, "id") and (id := guess.columns.get("id")):
        heads = [_head(file, probe, None).table for file in data]
        if not _name_the_same_cases(heads, id, input_column):
            columns = {key: name for key, name in guess.columns.items() if key != "id"}
            guess = replace(guess, columns=columns, no_ids=[id])
    systems = guess.systems | system_entries(choices.to_run, input_column, folder)
    keys = {"columns": guess.columns, "systems": systems}
    return GuessedSource(
        {"data": files} | {key: value for key, value in keys.items() if value} | reading, head, guess
    )


def checked_source(keys: Mapping[str, Any]) -> CheckedSource:
    """With `paired` and `sample` where the systems have different cases. Each file is read once."""
    source = CaseSource(**keys, sample=_MOST_READ)
    files = thinned_files(source)
    all_keys = pl.concat(file.keys for file in files)
    if next(poor_overlaps(all_keys), None):
        counts = all_keys["system"].value_counts()["count"]
        is_large = any(file.unread for file in files) or bool((counts > LOG_SAMPLE).any())
        keys = {**keys, "paired": False} | ({"sample": LOG_SAMPLE} if is_large else {})
        source = CaseSource(**keys)
        files = [file.unpaired() for file in files]
    files = sampled(files, source)
    read = cases_in(files, source)
    by_input = all_keys.with_columns(id="input").unique(["system", "id"], maintain_order=True)
    return CheckedSource(
        keys,
        read,
        _rows(files, keys["data"]) if read.left_out else keys["data"],
        not any(poor_overlaps(by_input)),
    )


def _name_the_same_cases(tables: Sequence[TextTable], id: str, input: str) -> bool:
    """Each file may count its rows from 1, or give each request an id of its own."""
    if not all({id, input} <= {*each.columns} and not each[id].has_nulls() for each in tables):
        return False
    pairs = pl.concat(each[[id, input]] for each in tables).unique()
    most_repeats = max(each.height - each[input].n_unique() for each in tables)
    is_once = all(each[id].is_unique().all() for each in tables)
    return is_once and pairs.height == pairs[id].n_unique() <= pairs[input].n_unique() + most_repeats


def _rows(files: Sequence[CaseFile], data: Any) -> Any:
    tables = [file.entries.unique(ROW, maintain_order=True)[CELLS].struct.unnest() for file in files]
    if not isinstance(data, Mapping):
        return tables[0]
    return dict(
        zip((name for name in data if name != QUESTIONS or len(data) == len(files)), tables, strict=True)
    )


def _head(file: Rows, probe: CaseSource, questions: Questions | None) -> ShapedTable:
    """An error about a name from the command line names its option."""
    try:
        return case_table(file, probe, questions, head_only=True)
    except InputError as error:
        problem = str(error).replace("`columns.input`", "--input")
        for name in filter(is_path, probe.recorded_systems):
            problem = problem.replace(f"`systems.{name}`", "--output")
        raise InputError(problem) from None


def _by_system(files: Sequence[Any], probe: CaseSource) -> dict[str, Rows]:
    """A file of inputs alone, beside files of outputs, holds their questions."""
    asking = [file for file in files if _holds_only_questions(file, probe)]
    answers = [file for file in files if len(asking) != 1 or file not in asking]
    return ({QUESTIONS: asking[0]} if len(asking) == 1 else {}) | dict(
        zip(file_names(answers), answers, strict=True)
    )


def _holds_only_questions(file: Rows, probe: CaseSource) -> bool:
    try:
        head = case_table(file, probe.model_copy(update={"columns": {}, "systems": {}}), head_only=True)
    except InputError:
        return False  # it is said when the file is read as a system's
    columns = headers(head.table)
    has_outputs = any(looks_like_output(name) for name in columns) or "choices" in columns
    has_inputs = bool(filled_columns(head.table, "input")) or "turns" in columns
    return has_inputs and not has_outputs
