"""The cases that a saved run's candidate failed, as rows that a system can be run on again."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from os import PathLike

from shinpan.analysis.poor_outputs import failures
from shinpan.cases import Case, cell_values, systems_of
from shinpan.conversations import UnknownShape, input_length, speakers_of
from shinpan.data.columns import FIELDS, is_path, keys_in, looks_like_output
from shinpan.data.files import JSON_LINES, as_table, format_of, json_lines, line_tables, read_content
from shinpan.data.groups import is_about_a_row
from shinpan.data.origins import origin_column
from shinpan.data.table import ALIASES, TYPED, field_columns, find_column, headers
from shinpan.data.transcripts import as_transcript, messages_in
from shinpan.errors import InputError
from shinpan.nested_cells import decoded, nested_in, texts_in
from shinpan.origins import MODEL_ORIGINS
from shinpan.run_record import RunRecord, own_systems
from shinpan.suite.schema import SCRIPT_FIELDS, Suite
from shinpan.text import fold, words_of

# Beside a system that is run, `answer` and `summary` may be what it should say or what it is given.
_OF_OLD_RUNS = (
    *("outputs", "actual_output", "response", "generated", "出力", "応答"),
    *("retrieved", *ALIASES["retrieved"], "latency", "output_tokens"),
)
_RETRIEVED = re.compile("(?i)retriev|検索")
_OF_AN_OUTPUT = re.compile(rf"{_RETRIEVED.pattern}|^(?:context|measure)_|^(?:cost|steps|tool_calls)$")
_PLACEHOLDER = re.compile(r"\{\s*(?:(?:columns|case|item|vars)\.)?([^{}\"]+?)\s*\}")
_TELLING = 20  # characters. A shorter answer may stand in another column by chance


def failed_rows(record: RunRecord, suite: Suite | None = None) -> list[dict[str, object]]:
    """Return the failed cases in the run's order, each with its `id`, its `input` and its origin.

    They come from the saved run alone, so what was masked there stays masked. The `suite` adds what a run
    does not keep: the columns that its checks read, and which cells of recorded outputs' files were numbers.
    """
    if not record.cases:
        raise InputError(
            f"Run {record.origin.number} was decided from recorded judgments, and has no inputs. "
            "Choose another with --run."
        )
    candidates = own_systems(record.result)
    failed = {id for id, system in failures(record) if system in candidates}
    cases = [case for case in record.cases if case.id in failed and case.input.strip()]
    names = list(dict.fromkeys(name for case in record.cases for name in case.columns))
    origin = origin_column(names, (case.columns for case in record.cases))
    is_run = _ran_its_systems(record, suite)
    kept = _kept_columns(record, suite, [name for name in names if name != origin], is_run=is_run)
    typed = set() if is_run or not (suite and cases) else set(_typed_columns(suite))
    rows = []
    for case in cases:
        values = cell_values(case) | {name: _as_json(case.columns[name]) for name in typed & {*case.columns}}
        row = _fields(case, values, suite, is_run=is_run)
        row |= {name: values[name] for name in kept if name in values and not find_column(list(row), name)}
        was = case.columns.get(origin, "").strip().lower()
        rows.append(row | {origin: was if was in MODEL_ORIGINS else f"run:{record.origin.number}"})
    return rows


def _ran_its_systems(record: RunRecord, suite: Suite | None) -> bool:
    """Say whether systems were run on the cases. Older runs do not say, so their suite or cases must."""
    is_in_suite = suite and suite.systems_to_run.keys() & own_systems(record.result)
    were_sent = any(case.typed or case.messages for case in record.cases)
    return bool(record.facts.samples or record.versions or is_in_suite or were_sent)


def _fields(
    case: Case, values: Mapping[str, object], suite: Suite | None, *, is_run: bool
) -> dict[str, object]:
    """Return a case's fields under their usual names, so that any suite reads them with no `columns`."""
    named, columns = suite.columns if suite else {}, list(case.columns)

    def column_of(field: str) -> str:
        own = next((name for key, name in named.items() if key == field), None)
        return (own and find_column(columns, own)) or next(iter(field_columns(columns, field)), "")

    def as_written(field: str, text: str | None) -> object:
        return values[column] if text and case.columns.get(column := column_of(field)) == text else text

    # Passages that two recorded systems share were given to them. One system's are what it retrieved.
    context = column_of("context")
    is_given = is_run or (len(case.trials[0].systems) > 1 and context and not _RETRIEVED.search(context))
    fields = {
        "id": case.id,
        "input": _input(case, values),
        "reference": as_written("reference", case.reference),
        "context": (values.get(context) or list(case.context)) if is_given and case.context else None,
        # A run may add words of its own to a guide.
        "guide": values.get(column_of("guide"), case.guide if case.guide in values.values() else None),
        "task": case.task,
        "group": case.group,
        "must_pass": case.must_pass or None,
    }
    return {field: value for field, value in fields.items() if value not in (None, "")}


def _input(case: Case, values: Mapping[str, object]) -> object:
    """Return the input with its type. A conversation is its messages, up to the user's last."""
    column = next((name for name, cell in case.columns.items() if as_transcript(cell) == case.input), "")
    if not (messages := case.messages or messages_in(case.columns.get(column, ""))):
        return values.get(column, case.input)
    with suppress(UnknownShape):
        messages = messages[: input_length(speakers_of(messages)) or None]
    return list(messages)


def _kept_columns(record: RunRecord, suite: Suite | None, names: Sequence[str], *, is_run: bool) -> list[str]:
    """Return the further columns that a system may be given, or that a check or a criterion reads."""
    named, recorded = (suite.columns, suite.recorded_systems) if suite else ({}, {})
    systems = set(map(fold, systems_of(record.cases)))
    outputs = set(map(fold, ("output", named.get("output", ""), *recorded.values())))
    of_fields = set(map(fold, (*named.values(), *field_columns(names, *FIELDS))))
    needed = _needed_columns(record, suite)

    def is_kept(name: str) -> bool:
        is_from_a_path = is_path(name) and keys_in(name) & ({*names} - {name})
        if is_from_a_path or (fold(name) in systems and _holds_answers(name, record.cases)):
            return False
        if is_run:  # its code and its prompt may read any column, by the name that the file gave it
            return fold(name) in needed or fold(name) not in {*outputs, *map(fold, _OF_OLD_RUNS)}
        if fold(name) in (*outputs, *systems, "context"):
            return False
        return fold(name) in needed or not (
            fold(name) in of_fields or _is_about_an_output(name, record, systems)
        )

    return list(filter(is_kept, names))


def _needed_columns(record: RunRecord, suite: Suite | None) -> set[str]:
    """Return the folded names of the columns that judging reads, and of those that make a conversation."""
    rules = record.rules
    checks = [*(suite.checks if suite else ()), *(each.check for each in rules.criteria if each.check)]
    read = (column for check in checks for column in check.columns.values())
    filled = _PLACEHOLDER.findall(rules.model_dump_json(include={"criteria"}))
    return {*map(fold, (*read, *filled, *SCRIPT_FIELDS)), *rules.items_columns}


def _is_about_an_output(name: str, record: RunRecord, systems: Collection[str]) -> bool:
    """Say whether a column beside recorded outputs holds an answer, or a score or a measure of one."""
    words, criteria = words_of(name), record.judgments["criterion"].unique().drop_nulls()
    return (
        is_about_a_row(name)
        or looks_like_output(name)
        or bool(_OF_AN_OUTPUT.search(name))
        or fold(name) in map(fold, (*_OF_OLD_RUNS, *record.rules.measures, *criteria))
        or any(each in systems for each in (*words[:1], *words[-1:]))  # as in `steps_new`
        or f"context_{name}" in record.cases[0].columns  # a system that the suite left out
        or _holds_answers(name, record.cases)
    )


def _holds_answers(column: str, cases: Sequence[Case]) -> bool:
    """Say whether a column repeats outputs, as a whole logged response or conversation does."""
    for case in cases:
        cell = case.columns.get(column, "")
        answers = (output.answer for trial in case.trials for output in trial.outputs.values())
        telling = [each for each in answers if len(cell) >= len(each) >= _TELLING and each not in case.input]
        texts = texts_in(decoded(cell)) if telling and cell != case.reference else ()
        if any(answer in text for text in texts for answer in telling):
            return True
    return False


def _typed_columns(suite: Suite) -> Iterator[str]:
    """Yield the columns that hold no text in the first rows of the suite's files, if those still exist."""
    for file in suite.data.values() if isinstance(suite.data, Mapping) else [suite.data]:
        with suppress(InputError):
            if isinstance(file, str | PathLike) and format_of(file) in JSON_LINES:
                table = next(line_tables(json_lines(file, suite.encoding), typed=True))
            else:
                content = read_content(file, encoding=suite.encoding, sheet=suite.sheet, typed=True)
                table = as_table(content, typed=True)
            for name in headers(table) if TYPED in table else ():
                rows = table[TYPED].filter(table[name].is_not_null()).unique()
                if all(name in decoded(each) for each in rows):
                    yield name


def _as_json(cell: str) -> object:
    """Return the value that a typed cell stands for. A date is no JSON, and stays text."""
    return (nested_in(f"[{cell or 'null'}]", json_only=True) or [cell])[0]
