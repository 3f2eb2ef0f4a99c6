"""Guessing the keys that say where a suite's cases are, for `shinpan init`, and trying them on the files."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import polars as pl

from shinpan.data.case_files import QUESTIONS, TRACES, Questions, ShapedTable, case_table, named_questions
from shinpan.data.cases import CasesRead, build_cases, poor_overlaps, read_case_files, take_sample
from shinpan.data.columns import (
    FIELDS,
    OPEN,
    Guess,
    case_fields,
    filled_columns,
    guess_columns,
    is_of_one_system,
    is_path,
    is_prose,
    keys_in,
    likely_field,
    looks_like_output,
    other_uses,
    provenance_columns,
)
from shinpan.data.judgment_files import file_names
from shinpan.data.layouts import CELLS
from shinpan.data.table import ROW, TextTable, errors_located_in, headers
from shinpan.errors import InputError
from shinpan.methods.items import items_in
from shinpan.methods.typed_items import BadItems
from shinpan.suite.schema import CaseSource
from shinpan.text import fold, words
from shinpan.text_file import Rows

_LOG_SAMPLE = 500  # cases of each system, where large logs are compared
_MOST_READ = 5_000  # cases, to choose a template and its checks
_CHECKLIST = re.compile("checklist|チェックリスト|(チェック|確認|採点|評価)項目")
# These may as well hold a scale's levels, or the things that a customer ordered.
_MAY_BE_A_CHECKLIST = re.compile(
    "rubrics?|criteria|items|requirements|assertions|ルーブリック|(評価)?観点|要件"
)
_HAS_POINTS = re.compile(r"""["'](points|must_pass)["']\s*:|["']criterion["']\s*:""")
_LIKE_A_LEVEL = re.compile(r"(?im)^\W*(score|level)?\s*\d+\s*([:：=]|点|points?\b)")


@dataclass(frozen=True)
class GuessedSource:
    keys: Mapping[str, Any]  # of a suite: `data`, `columns`, `systems` and so on
    head: ShapedTable  # the first rows of the first file that has outputs
    guess: Guess
    items: str | None = None  # the column of checklists

    @cached_property
    def fields(self) -> dict[str, str]:
        """The column of each field, whether the suite names it or not."""
        given = [*self.head.columns.items(), *self.guess.columns.items()]
        named = {field: name for field in FIELDS for key, name in given if key == field and name != OPEN}
        has_own_outputs = "systems" in self.keys or "output" in self.guess.open
        return case_fields(self.head.table, named, self.guess.systems.values(), wide=has_own_outputs)

    @property
    def unused(self) -> dict[str, str | None]:
        """The columns of text that never reach the judge, each with the free field that its name suggests."""
        table, guess = self.head.table, self.guess
        used = {*self.fields.values(), *guess.systems.values(), *self.head.consumed, *self.head.measures}
        used |= {*provenance_columns(table), *([self.items] if self.items else [])}
        used |= {key for name in used for key in keys_in(name)}
        used |= {name for names in guess.open.values() for name in names}
        used |= {name for use, name in other_uses(headers(table)).items() if use != "policy"}
        return {
            name: likely if (likely := likely_field(name)) not in self.fields else None
            for name in headers(table)
            if not (name in used or name.startswith("#") or is_of_one_system(name, guess.systems))
            if is_prose(table[name])
        }


@dataclass(frozen=True)
class TriedSource:
    keys: Mapping[str, Any]  # with `paired` and `sample`, where the systems have different cases
    read: CasesRead
    data: Any  # only the rows that were read, so that a large file need not be read again
    shares_inputs: bool  # the systems were given the same inputs, whatever their ids say


def guess_source(
    files: Sequence[Rows],
    input: str | None,
    outputs: Sequence[str],
    reading: Mapping[str, Any],
    to_run: Callable[[str], dict[str, Any]],
) -> GuessedSource:
    """Guess from the files' first rows whatever the user's `input` and `outputs` leave open.

    `reading` has the `encoding` and the `sheet`. `to_run` gives the systems to run on a column of inputs.
    """
    running = to_run("input")
    systems: dict[str, Any] = {name: name for name in outputs} or running
    probe = CaseSource(data=None, columns={"input": input} if input else {}, systems=systems, **reading)
    by_system = _by_system(files, probe) if len(files) > 1 else {}
    probe = probe.model_copy(update={"data": by_system or files[0]})
    first = next((file for name, file in by_system.items() if name != QUESTIONS), files[0])
    head = _head(first, probe, named_questions(probe))
    inputs = filled_columns(head.table, "input")
    if not inputs and {"score", "winner"} & set(map(fold, headers(head.table))):
        raise InputError(f"{first}: it holds judgments, which need no suite. Run: shinpan analyze {first}")
    items = _checklist_column(head.table, [input, *outputs, *inputs, *head.columns.values()])
    with errors_located_in(first):
        guess = guess_columns(
            head.table.drop(pl.selectors.by_name(items or ())),
            input,
            outputs,
            head.columns,
            to_run=bool(running),
        )
    columns = dict(guess.columns)
    input_column = columns.get("input") or next(iter(inputs), "input")
    if by_system or head.shape == TRACES:
        columns.pop("system", None)
    if by_system and "id" in columns and not filled_columns(head.table, "id"):
        heads = [_head(file, probe, None).table for file in files]
        if not _name_the_same_cases(heads, columns["id"], input_column):
            guess = replace(guess, no_ids=[columns.pop("id")])
    guessed = {"columns": columns, "systems": guess.systems | to_run(input_column)}
    keys = {"data": probe.data, **{key: value for key, value in guessed.items() if value}, **reading}
    return GuessedSource(keys, head, replace(guess, columns=columns), items)


def _checklist_column(table: TextTable, taken: Sequence[str | None]) -> str | None:
    """Find a column whose name says that it holds checklists, or whose cells do."""

    def holds_items(name: str, cell: str) -> bool:
        try:
            items = items_in(cell)
        except BadItems:  # the suite's check will name the case
            is_a_list = "\n" in cell and _MAY_BE_A_CHECKLIST.fullmatch(fold(name)) is not None
            return bool(_CHECKLIST.search(fold(name)) or (is_a_list and not _LIKE_A_LEVEL.search(cell)))
        if _CHECKLIST.search(fold(name)) or _HAS_POINTS.search(cell):
            return True
        is_a_list = len(items) > 1 or cell.lstrip().startswith("[")
        has_sentences = any(item.check or len(words(item.text)) > 2 for item in items)
        is_named_so = _MAY_BE_A_CHECKLIST.fullmatch(fold(name))
        return bool(is_named_so and is_a_list and has_sentences and not _LIKE_A_LEVEL.search(cell))

    for name in (name for name in headers(table) if name not in taken and is_prose(table[name])):
        cells = table[name].drop_nulls().head(50)
        is_named = _CHECKLIST.search(fold(name)) or _MAY_BE_A_CHECKLIST.fullmatch(fold(name))
        if (is_named or not looks_like_output(name)) and 2 * sum(
            holds_items(name, cell) for cell in cells
        ) >= len(cells):
            return name
    return None


def try_source(keys: Mapping[str, Any]) -> TriedSource:
    """Read the cases as a suite with these keys would, each file once, and see whether they pair."""
    source = CaseSource(**keys, sample=_MOST_READ)
    files = read_case_files(source)
    all_keys = pl.concat(file.keys for file in files)
    if any(poor_overlaps(all_keys)):
        counts = all_keys["system"].value_counts()["count"]
        is_large = any(file.unread for file in files) or bool((counts > _LOG_SAMPLE).any())
        keys = {**keys, "paired": False} | ({"sample": _LOG_SAMPLE} if is_large else {})
        source, files = CaseSource(**keys), [file.unpaired() for file in files]
    files = take_sample(files, source)
    read, data = build_cases(files, source), keys["data"]
    if read.left_out:
        tables = [file.entries.unique(ROW, maintain_order=True)[CELLS].struct.unnest() for file in files]
        if isinstance(data, Mapping):
            names = (name for name in data if name != QUESTIONS or len(data) == len(files))
            data = dict(zip(names, tables, strict=True))
        else:
            data = tables[0]
    by_input = all_keys.with_columns(id="input").unique(["system", "id"], maintain_order=True)
    return TriedSource(keys, read, data, shares_inputs=not any(poor_overlaps(by_input)))


def _head(file: Rows, probe: CaseSource, questions: Questions | None) -> ShapedTable:
    """Read a file's first rows. An error about a name from the command line names its option."""
    try:
        return case_table(file, probe, questions, head_only=True)
    except InputError as error:
        problem = str(error).replace("`columns.input`", "--input")
        for name in filter(is_path, probe.recorded_systems):
            problem = problem.replace(f"`systems.{name}`", "--output")
        raise InputError(problem) from None


def _by_system(files: Sequence[Any], probe: CaseSource) -> dict[str, Rows]:
    """Name each file's system. One file of inputs alone, beside files of outputs, holds their questions."""
    asking = [file for file in files if _holds_only_questions(file, probe)]
    questions = {QUESTIONS: asking[0]} if len(asking) == 1 else {}
    answers = [file for file in files if file not in questions.values()]
    return questions | dict(zip(file_names(answers), answers, strict=True))


def _holds_only_questions(file: Rows, probe: CaseSource) -> bool:
    try:
        head = case_table(file, probe.model_copy(update={"columns": {}, "systems": {}}), head_only=True)
    except InputError:
        return False  # it is reported when the file is read as a system's
    columns = headers(head.table)
    has_outputs = any(map(looks_like_output, columns)) or "choices" in columns
    has_inputs = bool(filled_columns(head.table, "input")) or "turns" in columns
    return has_inputs and not has_outputs


def _name_the_same_cases(tables: Sequence[TextTable], id: str, input: str) -> bool:
    """Say whether the files agree on their ids. Each may count from 1, or have an id for each request."""
    if not all({id, input} <= {*each.columns} and not each[id].has_nulls() for each in tables):
        return False
    pairs = pl.concat(each[[id, input]] for each in tables).unique()
    most_repeats = max(each.height - each[input].n_unique() for each in tables)
    is_once = all(each[id].is_unique().all() for each in tables)
    return is_once and pairs.height == pairs[id].n_unique() <= pairs[input].n_unique() + most_repeats
