"""The cases that a suite names: reading its files, drawing its sample, and joining each case's outputs."""

import heapq
import io
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from typing import Any

import msgspec
import polars as pl

from shinpan.calls import SYSTEM_FAILED, Failure
from shinpan.cases import Case, Message, Output, Trial
from shinpan.conversations import UnknownShape
from shinpan.data.case_files import QUESTIONS, Questions, case_table, named_questions
from shinpan.data.cells import sample_rank
from shinpan.data.layouts import (
    BY_MODEL,
    CELLS,
    CONVERSATION,
    MEASURES,
    NO_SYSTEM,
    TRIALS,
    UNUSED,
    CaseFile,
    CaseKeys,
    lay_out,
)
from shinpan.data.logs import CORRECT_THE_SHAPE
from shinpan.data.table import (
    FAULT,
    FILE,
    MISSING,
    ROW,
    TYPED,
    TableError,
    cell_text,
    error_at,
    errors_located_in,
    source_name,
)
from shinpan.data.transcripts import as_transcript, assistant_turns, messages_in, read_output, why_no_answer
from shinpan.errors import InputError
from shinpan.messages import message
from shinpan.nested_cells import names_in_cell, nested_in
from shinpan.providers.secrets import secrets_in_environment
from shinpan.suite.schema import CaseField, CaseSource
from shinpan.text import Language, Text, short
from shinpan.text_file import Rows

_SHARED: tuple[CaseField, ...] = ("input", "reference", "guide", "task", "group")
_UNPAIRED_HINT = "To compare samples of different cases, such as two weeks of logs, set `paired: false`."
_IS_LOG = "#is_log"  # so that the assistant's earlier turns are its system's own

_Entry = Mapping[str, Any]  # a row of Entries, with FILE and _IS_LOG


@dataclass(frozen=True)
class CasesRead:
    cases: tuple[Case, ...]
    warnings: tuple[Text, ...]
    left_out: int = 0  # by `sample`
    must_pass_left_out: int = 0
    given: tuple[str, ...] = ()  # further columns that a system may have been given
    own_left_out: int = 0  # the user's own cases that a saved run lacks
    is_log: bool = False


def load_cases(source: CaseSource, measures: Collection[str] = (), language: Language = "en") -> CasesRead:
    """Read the cases, in the order in which their ids first appear."""
    return build_cases(take_sample(read_case_files(source, measures), source), source, language)


def read_case_files(source: CaseSource, measures: Collection[str] = ()) -> list[CaseFile]:
    """Read each file, keeping the cases that its systems' own samples take. They hold any joint sample."""
    if isinstance(source.data, Mapping) and (source.recorded_systems or not source.data):
        raise InputError(
            "With one file per system, `data` names each system. Fill it in, and remove `systems`."
        )
    if not source.paired and source.systems_to_run:
        raise InputError(
            "A system that is run answers every case, so its cases pair. Remove `paired: false`."
        )
    questions = named_questions(source)
    by_system = source.data if isinstance(source.data, Mapping) else {None: source.data}
    return [
        _case_file(file, None if system is None else str(system), source, questions, measures)
        for system, file in by_system.items()
        if not (questions and system == QUESTIONS)
    ]


def _case_file(
    file: Rows, system: str | None, source: CaseSource, questions: Questions | None, measures: Collection[str]
) -> CaseFile:
    with errors_located_in(file):
        read = lay_out(case_table(file, source, questions), source_name(file), source, system, measures)
    if source.sample is None or read.keys.height <= source.sample:
        return read
    entries = read.entries.filter(pl.col("id").is_in(_sample_ids(read.keys, source, each_system=True)))
    # A few filtered rows would keep the whole file's text in memory, so they are copied.
    entries.write_ipc(content := io.BytesIO(), compat_level=pl.CompatLevel.oldest())
    return replace(read, entries=pl.read_ipc(content.getvalue()))


def take_sample(files: Sequence[CaseFile], source: CaseSource) -> list[CaseFile]:
    if source.sample is None:
        return list(files)
    keys = pl.concat(file.entries.select("system", "id", BY_MODEL) for file in files)
    ids = _sample_ids(keys, source, each_system=not source.paired)
    return [replace(file, entries=file.entries.filter(pl.col("id").is_in(ids))) for file in files]


def _sample_ids(keys: pl.DataFrame, source: CaseSource, *, each_system: bool) -> list[str]:
    """Draw the user's own cases first, since model-written ones could otherwise take their place."""
    written = set(keys["id"].filter(keys[BY_MODEL]))

    def rank(id: str) -> tuple[bool, bytes]:
        return id in written, sample_rank(source.seed, id)

    parts = keys.partition_by("system") if each_system else [keys]
    return [id for part in parts for id in heapq.nsmallest(source.sample or 0, part["id"].unique(), key=rank)]


def build_cases(files: Sequence[CaseFile], source: CaseSource, language: Language = "en") -> CasesRead:
    warnings = [warning for file in files for warning in file.warnings]
    keys = pl.concat(file.keys for file in files)
    if source.paired:
        for name in (file.name for file in files if file.is_cut_off):
            raise InputError(
                f"{name}: it is cut off in the middle of a line, so cases may be lost. Copy it again. "
                "To judge only what is there, save its whole lines in a new file."
            )
        warnings += _check_pairing(keys, file_per_system=len(files) > 1)
    order: dict[str, int] = {}
    by_file = []
    for file in files:
        places = pl.Series([order.setdefault(id, len(order)) for id in file.entries["id"]], dtype=pl.Int64)
        entries = file.entries.with_columns(pl.lit(file.name).alias(FILE), pl.lit(file.is_log).alias(_IS_LOG))
        by_file.append(entries.sort(pl.lit(places), maintain_order=True).iter_rows(named=True))
    # One case at a time, because all the entries together take far more memory than the cases.
    by_id = groupby(
        heapq.merge(*by_file, key=lambda entry: order[entry["id"]]), key=lambda entry: entry["id"]
    )
    secrets = frozenset(secrets_in_environment())
    with errors_located_in(None):
        cases = tuple(_case(list(own), source, secrets, language) for _, own in by_id)
    rest = [(id, must) for id, must in zip(keys["id"], keys["must_pass"], strict=True) if id not in order]
    return CasesRead(
        cases,
        tuple(warnings),
        left_out=len(dict(rest)) + sum(file.unread for file in files),
        must_pass_left_out=len({id for id, must in rest if must}),
        given=tuple(dict.fromkeys(name for file in files for name in file.given)),
        is_log=any(file.is_log for file in files),
    )


def _case(
    entries: Sequence[_Entry], source: CaseSource, secrets: Collection[str], language: Language
) -> Case:
    first, shared = entries[0], {field: _shared(entries, field) for field in _SHARED}
    if shared["input"] is None and not all(entry[FAULT] for entry in entries):
        raise error_at(first, f"the case '{short(first['id'])}' has no input. Fill it in, or delete the row.")
    try:
        input, messages = as_transcript(shared["input"] or ""), messages_in(shared["input"] or "")
        passages = [passages_in(entry["context"]) for entry in entries]
    except TableError as error:
        raise error_at(first, str(error)) from None
    agreed = len(set(passages)) == 1
    cells = _agreed_cells([entry[CELLS] for entry in entries])
    read = partial(read_output, given=messages, strip_thinking=source.strip_thinking, secrets=secrets)
    outputs = []
    for entry, own in zip(entries, passages, strict=True):
        try:
            outputs.append(read(_output(entry, None if agreed else own, cells, messages)))
        except UnknownShape as error:
            raise error_at(entry, f"in its output, {error}. {CORRECT_THE_SHAPE}") from None
    context = passages[0] if agreed else ()
    texts = (first["id"], input, *(output.text for output in outputs), *context)
    held = {text: text for text in texts}  # each is kept once
    columns = {sys.intern(name): held.get(cell, cell) for name, cell in cells.items()}
    return Case(
        id=first["id"],
        input=input,
        outputs={},
        messages=messages if source.systems_to_run else (),
        reference=shared["reference"],
        context=context,
        guide=shared["guide"],
        task=shared["task"],
        group=shared["group"] or next(filter(None, (entry[CONVERSATION] for entry in entries)), None),
        must_pass=any(entry["must_pass"] for entry in entries),
        columns=columns,
        typed=tuple(
            name for name in nested_in(first[CELLS].get(TYPED) or "") or () if _is_json(columns.get(name))
        ),
    ).with_trials(_trials(entries, outputs, language))


def _shared(entries: Sequence[_Entry], field: CaseField) -> str | None:
    """Return a field that belongs to the case. It may be written once, or the same for every system."""
    filled = [entry for entry in entries if entry[field] and entry[field].strip()]
    for other in filled[1:]:
        if other[field].strip() != filled[0][field].strip():
            place = f"{filled[0][FILE]}, row {filled[0][ROW]}"
            raise error_at(
                other,
                f"the case '{short(other['id'])}' has another {field} in {place}. "
                f"Check that the ids match, or set `columns.{field}` to a column that the systems share.",
            )
    return filled[0][field] if filled else None


def _agreed_cells(rows: Sequence[Mapping[str, str | None]]) -> dict[str, str]:
    """Leave out the cells that differ between systems, so that no prompt shows one system's for another."""
    names = dict.fromkeys(name for row in rows for name in row if name != TYPED)
    filled = {name: {cell for row in rows if (cell := row.get(name))} for name in names}
    return {name: "".join(cells) for name, cells in filled.items() if len(cells) <= 1}


def _is_json(cell: str | None) -> bool:
    """Say whether a typed cell is JSON. A date is not, nor is a cell that a file's shape wrote over."""
    try:
        msgspec.json.decode(cell or "null")
    except msgspec.DecodeError:
        return False
    return cell is not None


def passages_in(cell: str | None) -> tuple[str, ...]:
    """Read a context, which is one passage or a list of them: in JSON, or as pandas saves one."""
    if cell is None or not cell.strip():
        return ()
    try:
        return tuple(filter(None, map(cell_text, msgspec.json.decode(cell, type=list[object]))))
    except (msgspec.DecodeError, RecursionError):
        items = nested_in(cell)
    is_a_list = isinstance(items, list) and all(isinstance(item, str | dict | None) for item in items)
    return tuple(filter(None, map(cell_text, items or ()))) if is_a_list else (cell,)


def _output(
    entry: _Entry, passages: tuple[str, ...] | None, agreed: Collection[str], given: Sequence[Message]
) -> Output:
    measures = {
        sys.intern(name): value for name, value in entry.get(MEASURES, {}).items() if value is not None
    }
    own = {sys.intern(name): cell or "" for name, cell in entry.get(UNUSED, {}).items() if name not in agreed}
    return Output(
        entry["output"] or "",
        passages,
        measures=measures or None,
        retrieved=None if entry["retrieved"] is None else tuple(names_in_cell(entry["retrieved"])),
        columns=own or None,
        earlier=assistant_turns(given) if entry[_IS_LOG] else (),
    )


def _trials(entries: Sequence[_Entry], outputs: Iterable[Output], language: Language) -> Iterator[Trial]:
    """Yield a case's trials. A system that has a trial only in other cases lacks an output here."""
    recorded = [entry for entry in entries if entry["system"] != NO_SYSTEM]
    by_trial: dict[int, dict[str, Output]] = {entry["trial"]: {} for entry in recorded}
    faults = {}
    for entry, output in zip(recorded, outputs, strict=False):
        system, fault = sys.intern(entry["system"]), entry[FAULT] or why_no_answer(output)
        if not fault:
            by_trial[entry["trial"]][system] = output
        elif fault != MISSING:
            seconds = entry.get(MEASURES, {}).get("latency") if entry[FAULT] else None
            said = message(f"cases.fault.{fault}")[language]
            faults[entry["trial"], system] = Failure(SYSTEM_FAILED, said, seconds=seconds)
    counts = {entry["system"]: entry[TRIALS] for entry in recorded}
    for number, made in sorted(by_trial.items()) or [(0, {})]:
        lacking = [name for name, count in counts.items() if number < count and name not in made]
        yield Trial(
            made, {name: faults.get((number, name)) or Failure("no_output") for name in lacking} or None
        )


@dataclass(frozen=True)
class _Overlap:
    """A system that has too few cases in common with the others."""

    file: str
    system: str
    cases: int
    shared: int  # ids
    differing: int  # of those, the ids under which the inputs differ
    is_made: bool  # the ids are hashes of the inputs
    examples: tuple[str, str]  # an id of its own, and one of the others


def poor_overlaps(keys: CaseKeys) -> Iterator[_Overlap]:
    """Yield the systems that share under half of their cases with the rest, as the rest do with them."""
    systems = keys["system"].unique(maintain_order=True)
    if keys[["id", "input"]].n_unique() * len(systems) == keys.height:  # every system has every case
        return
    for system in systems[1:]:
        own, others = keys.filter(system=system), keys.filter(pl.col("system") != system)
        inputs = others.group_by("id").agg(other=pl.col("input").max())
        shared = own.join(inputs, "id")
        differing = int((shared["input"] != shared["other"]).sum())
        if differing > shared.height / 2 or shared.height < min(own.height, inputs.height) / 2:
            examples = short(own["id"][0]), short(others["id"][0])
            yield _Overlap(
                own["file"][0], system, own.height, shared.height, differing, own["is_made"][0], examples
            )


def _check_pairing(keys: CaseKeys, *, file_per_system: bool) -> list[Text]:
    """Refuse files that are not of the same cases. Where the user's own ids say that a few are, warn."""
    overlaps = list(poor_overlaps(keys))
    for each in overlaps:
        if each.differing > max(each.shared / 2, 1):
            raise InputError(
                f"{each.file}: '{each.system}' has another input than the other systems under "
                f"{each.differing:,} of the {each.shared:,} ids that they share, so the ids may be only "
                f"row numbers. {_UNPAIRED_HINT} "
                "Otherwise set `columns.input` to a column that the systems share."
            )
        if file_per_system and not each.shared:
            raise InputError(
                f"{each.file}: none of its ids is in the other files: it has '{each.examples[0]}', and they "
                f"have '{each.examples[1]}'. Give a case the same `id` in every file. {_UNPAIRED_HINT}"
            )
        if file_per_system and each.is_made:
            raise InputError(
                f"{each.file}: only {each.shared:,} of its {each.cases:,} inputs are in the other files. "
                f"{_UNPAIRED_HINT} To compare only those that they share, give each case an `id`."
            )
    return [
        message("cases.few_shared", system=short(each.system), shared=each.shared, count=each.cases)
        for each in overlaps[:1]
    ]
