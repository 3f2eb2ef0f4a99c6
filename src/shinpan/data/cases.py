"""Reading the cases that a suite names."""

import heapq
import io
import sys
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby

import msgspec
import polars as pl

from shinpan.calls import SYSTEM_FAILED, Failure
from shinpan.cases import Case, Message, Output, Trial
from shinpan.conversations import UnknownShape
from shinpan.data.case_files import QUESTIONS, Questions, case_table, named_questions
from shinpan.data.cells import sample_rank
from shinpan.data.columns import FIELDS
from shinpan.data.layouts import CELLS, CONVERSATION, NO_SYSTEM, TRIALS, UNUSED, CaseKeys, Entries, entries_of
from shinpan.data.logs import CORRECT_THE_SHAPE
from shinpan.data.table import (
    FAULT,
    MISSING,
    ROW,
    TYPED,
    TableError,
    cell_text,
    errors_located_in,
    source_name,
)
from shinpan.data.transcripts import (
    as_transcript,
    assistant_turns,
    messages_in,
    read_judged_output,
    read_output,
    why_no_answer,
)
from shinpan.errors import InputError
from shinpan.judgments import MEASURE
from shinpan.messages import message
from shinpan.nested_cells import names_in_cell, nested_in
from shinpan.providers.secrets import secrets_in_environment
from shinpan.suite.schema import CaseField, CaseSource
from shinpan.text import Language, Text, short
from shinpan.text_file import Rows

# Every file of a suite's data as entries, cut down to its `sample`.


@dataclass(frozen=True)
class CaseFile:
    name: str
    entries: Entries  # those in the sample
    keys: CaseKeys  # of all its cases
    warnings: tuple[Text, ...]
    unread: int = 0  # cases that `sample` left out before they were given keys
    given: tuple[str, ...] = ()  # further columns that a system may have been given
    is_cut_off: bool = False
    is_log: bool = False

    def unpaired(self) -> "CaseFile":
        return replace(self, entries=with_own_ids(self.entries), keys=with_own_ids(self.keys))


def sampled_files(source: CaseSource, measures: Collection[str] = ()) -> list[CaseFile]:
    return take_sample(read_case_files(source, measures), source)


def read_case_files(source: CaseSource, measures: Collection[str] = ()) -> list[CaseFile]:
    """Each has the cases that its systems' own samples would take, which hold any sample of them all."""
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


def take_sample(files: Sequence[CaseFile], source: CaseSource) -> list[CaseFile]:
    if source.sample is None:
        return list(files)
    ids = _sample_ids(
        pl.concat(file.entries.select("system", "id") for file in files),
        source,
        each_system=not source.paired,
    )
    return [replace(file, entries=file.entries.filter(pl.col("id").is_in(ids))) for file in files]


def left_out_of(files: Sequence[CaseFile]) -> tuple[int, int]:
    """How many cases `sample` left out, and how many of those are marked `must_pass`."""
    taken = pl.concat(file.entries["id"] for file in files).implode()
    rest = pl.concat(file.keys for file in files).filter(~pl.col("id").is_in(taken))
    unread = sum(file.unread for file in files)
    return rest["id"].n_unique() + unread, rest.filter("must_pass")["id"].n_unique()


def _case_file(
    file: Rows, system: str | None, source: CaseSource, questions: Questions | None, measures: Collection[str]
) -> CaseFile:
    name, read = source_name(file), case_table(file, source, questions)
    implied = dict(read.columns)
    if "system" in implied and read.table[implied["system"]].n_unique() == 1:
        del implied["system"]
    with errors_located_in(file):
        mapped = source.model_copy(update={"columns": implied | source.columns})
        measured = dict.fromkeys((*measures, *read.measures))
        laid = entries_of(read.table, mapped, name, system, measured, read.paths)
    entries = laid.entries if source.paired else with_own_ids(laid.entries)
    keys = case_keys(entries, name, is_made=laid.has_made_ids)
    if source.sample is not None and keys.height > source.sample:
        entries = _copied(entries.filter(pl.col("id").is_in(_sample_ids(keys, source, each_system=True))))
    given = tuple(each for each in laid.given if each not in read.consumed)
    return CaseFile(
        name,
        entries,
        keys,
        (*read.warnings, *laid.warnings),
        read.left_out,
        given,
        read.is_cut_off,
        read.is_log,
    )


def _sample_ids(keys: pl.DataFrame, source: CaseSource, *, each_system: bool) -> list[str]:
    rank = partial(sample_rank, source.seed)
    parts = keys.partition_by("system") if each_system else [keys]
    return [id for part in parts for id in heapq.nsmallest(source.sample or 0, part["id"].unique(), key=rank)]


def _copied(entries: Entries) -> Entries:
    """A few filtered rows would keep the whole file's text in memory."""
    entries.write_ipc(content := io.BytesIO(), compat_level=pl.CompatLevel.oldest())
    return pl.read_ipc(content.getvalue())


_SHARED: tuple[CaseField, ...] = ("input", "reference", "guide", "task", "group")


@dataclass(frozen=True, slots=True)
class Entry:
    """What one row says of one case and one system."""

    place: str
    cells: Mapping[str, str | None]
    unused: Mapping[str, str | None]  # of those, what no field takes, where the row is one system's
    fields: Mapping[CaseField, str]  # those that are filled
    trial: int
    trials: int  # that its system has
    measures: Mapping[str, float] | None
    fault: Failure | None  # why it holds no output
    conversation: str | None
    is_logged: bool  # so that the assistant's earlier turns are its system's own


@dataclass(frozen=True)
class CasesRead:
    cases: tuple[Case, ...]
    warnings: tuple[Text, ...]
    left_out: int = 0  # by `sample`
    must_pass_left_out: int = 0
    given: tuple[str, ...] = ()  # further columns that a system may have been given


def load_cases(source: CaseSource, measures: Collection[str] = (), language: Language = "en") -> CasesRead:
    return build_cases(sampled_files(source, measures), source, language)


def build_cases(files: Sequence[CaseFile], source: CaseSource, language: Language = "en") -> CasesRead:
    warnings = [warning for file in files for warning in file.warnings]
    if source.paired:
        for name in (file.name for file in files if file.is_cut_off):
            raise InputError(
                f"{name}: it is cut off in the middle of a line, so cases may be lost. Copy it again. "
                "To judge only what is there, save its whole lines in a new file."
            )
        warnings += pairing_warnings(pl.concat(file.keys for file in files), file_per_system=len(files) > 1)
    order: dict[str, int] = {}
    by_file = []
    for file in files:
        places = pl.Series([order.setdefault(id, len(order)) for id in file.entries["id"]], dtype=pl.Int64)
        by_file.append(_entries(file, file.entries.sort(pl.lit(places), maintain_order=True), language))
    # One case at a time, because all the entries together take far more memory than the cases.
    merged = heapq.merge(*by_file, key=lambda entry: order[entry.fields["id"]])
    by_id = groupby(merged, key=lambda entry: entry.fields["id"])
    secrets = frozenset(secrets_in_environment())
    cases = tuple(_case(list(entries), source, secrets, language) for _, entries in by_id)
    given = tuple(dict.fromkeys(name for file in files for name in file.given))
    return CasesRead(cases, tuple(warnings), *left_out_of(files), given)


def passages_in(cell: str | None) -> tuple[str, ...]:
    """A context is one passage, or a list of them: in JSON, or as pandas saves one."""
    if cell is None or not cell.strip():
        return ()
    try:
        return tuple(filter(None, map(cell_text, msgspec.json.decode(cell, type=list[object]))))
    except (msgspec.DecodeError, RecursionError):
        items = nested_in(cell)
    is_a_list = isinstance(items, list) and all(isinstance(item, str | dict | None) for item in items)
    return tuple(filter(None, map(cell_text, items or ()))) if is_a_list else (cell,)


def case_of(
    id: str, shared: Mapping[str, str | None], outputs: Mapping[str, str], contexts: Mapping[str, str | None]
) -> Case:
    """A case from its cells. `contexts` holds each system's context cell."""
    own = {system: passages_in(cell) for system, cell in contexts.items()}
    agreed = len(set(own.values())) <= 1
    return Case(
        id=id,
        input=as_transcript(shared.get("input") or ""),
        outputs={
            name: read_judged_output(Output(text, None if agreed else own.get(name)))
            for name, text in outputs.items()
        },
        reference=shared.get("reference"),
        guide=shared.get("guide"),
        task=shared.get("task"),
        group=shared.get("group"),
        context=next(iter(own.values()), ()) if agreed else (),
    )


def _entries(file: CaseFile, table: Entries, language: Language) -> Iterator[Entry]:
    measures = {name.removeprefix(MEASURE): name for name in table.columns if name.startswith(MEASURE)}
    for row in table.iter_rows(named=True):
        fields: dict[CaseField, str] = {
            field: row[field] for field in FIELDS if field != "trial" and row[field] is not None
        }
        measured = {name: row[column] for name, column in measures.items() if row[column] is not None}
        yield Entry(
            f"{file.name}, row {row[ROW]}",
            row[CELLS],
            row.get(UNUSED) or {},
            fields,
            row["trial"],
            row[TRIALS],
            measured or None,
            _failure(row[FAULT], measured.get("latency"), language) if row[FAULT] else None,
            row[CONVERSATION],
            file.is_log,
        )


def _failure(fault: str, seconds: float | None, language: Language) -> Failure:
    if fault == MISSING:
        return Failure("no_output")
    return Failure(SYSTEM_FAILED, message(f"cases.fault.{fault}")[language], seconds=seconds)


def _case(entries: Sequence[Entry], source: CaseSource, secrets: Collection[str], language: Language) -> Case:
    id = entries[0].fields["id"]
    shared = {str(field): _shared(entries, field) for field in _SHARED}
    shared["group"] = shared["group"] or next(filter(None, (entry.conversation for entry in entries)), None)
    if shared["input"] is None and not all(entry.fault for entry in entries):
        raise InputError(
            f"{entries[0].place}: the case '{short(id)}' has no input. Fill it in, or delete the row."
        )
    passages = [passages_in(entry.fields.get("context")) for entry in entries]
    agreed = len(set(passages)) == 1
    try:
        case = case_of(id, shared, {}, {})
        messages = messages_in(shared["input"] or "")
    except TableError as error:
        raise InputError(f"{entries[0].place}: {error}") from None
    cells = _agreed_cells(entry.cells for entry in entries)
    cells.pop(TYPED, None)
    read = partial(read_output, given=messages, strip_thinking=source.strip_thinking, secrets=secrets)
    outputs = []
    for entry, own in zip(entries, passages, strict=True):
        try:
            outputs.append(read(_output(entry, None if agreed else own, cells, messages)))
        except UnknownShape as error:
            raise InputError(f"{entry.place}: in its output, {error}. {CORRECT_THE_SHAPE}") from None
    case = case.with_trials(_trials(entries, outputs, language))
    context = passages[0] if agreed else ()
    texts = (id, case.input, *(output.text for output in case.outputs.values()), *context)
    held = {text: text for text in texts}  # each is kept once
    columns = {sys.intern(name): held.get(cell, cell) for name, cell in cells.items()}
    return msgspec.structs.replace(
        case,
        context=context,
        columns=columns,
        typed=tuple(
            name
            for name in nested_in(entries[0].cells.get(TYPED) or "[]") or ()
            if _is_json(columns.get(name))
        ),
        messages=messages if source.systems_to_run else (),
        must_pass=any("must_pass" in entry.fields for entry in entries),
    )


def _is_json(cell: str | None) -> bool:
    """A date is no text in its file, and no JSON either. Nor is a cell that a file's shape wrote over."""
    try:
        msgspec.json.decode(cell or "null")
    except msgspec.DecodeError:
        return False
    return cell is not None


def _output(
    entry: Entry, passages: tuple[str, ...] | None, agreed: Collection[str], given: Sequence[Message]
) -> Output:
    retrieved = entry.fields.get("retrieved")
    return Output(
        entry.fields.get("output", ""),
        passages,
        measures=entry.measures,
        retrieved=None if retrieved is None else tuple(names_in_cell(retrieved)),
        columns={sys.intern(name): cell or "" for name, cell in entry.unused.items() if name not in agreed}
        or None,
        earlier=assistant_turns(given) if entry.is_logged else (),
    )


def _trials(entries: Sequence[Entry], outputs: Iterable[Output], language: Language) -> Iterator[Trial]:
    """A system that has a trial in other cases, and not in this one, lacks an output."""
    recorded = [entry for entry in entries if entry.fields["system"] != NO_SYSTEM]
    by_trial: dict[int, dict[str, Output]] = defaultdict(dict)
    faults = {}
    for entry, output in zip(recorded, outputs, strict=False):
        system, unanswered = sys.intern(entry.fields["system"]), why_no_answer(output)
        fault = faults[entry.trial, system] = entry.fault or (
            _failure(unanswered, None, language) if unanswered else None
        )
        by_trial[entry.trial] |= {} if fault else {system: output}
    counts = {entry.fields["system"]: entry.trials for entry in recorded}
    for number in sorted(by_trial) or [0]:
        lacking = [name for name, count in counts.items() if number < count and name not in by_trial[number]]
        why = {name: faults.get((number, name)) or Failure("no_output") for name in lacking}
        yield Trial(by_trial[number], why or None)


def _shared(entries: Sequence[Entry], field: CaseField) -> str | None:
    """A field that belongs to the case. It may be written once, or the same for every system."""
    filled = [entry for entry in entries if entry.fields.get(field, "").strip()]
    for other in filled[1:]:
        if other.fields[field].strip() != filled[0].fields[field].strip():
            raise InputError(
                f"{other.place}: "
                f"the case '{short(other.fields['id'])}' has another {field} in {filled[0].place}. "
                f"Check that the ids match, or set `columns.{field}` to a column that the systems share."
            )
    return filled[0].fields[field] if filled else None


def _agreed_cells(rows: Iterable[Mapping[str, str | None]]) -> dict[str, str]:
    """Cells that differ between systems are left out, so that no prompt shows one system's for another."""
    values: dict[str, set[str | None]] = defaultdict(set)
    for row in rows:
        for name, cell in row.items():
            values[name].add(cell)
    filled = {name: [cell for cell in cells if cell] for name, cells in values.items()}
    return {name: "".join(cells) for name, cells in filled.items() if len(cells) <= 1}


_UNPAIRED = "To compare samples of different cases, such as two weeks of logs, set `paired: false`."


_SLICE_ROWS = 10_000


@dataclass(frozen=True)
class Overlap:
    """Of a system that has too few cases in common with those before it."""

    file: str
    system: str
    cases: int
    shared: int  # ids
    differing: int  # of those, the ids under which the inputs differ
    is_made: bool  # the ids are hashes of the inputs
    examples: tuple[str, str]  # an id of its own, and one of the others


def case_keys(entries: pl.DataFrame, file: str, *, is_made: bool) -> CaseKeys:
    text = pl.col("input").str.strip_chars()
    keys = pl.concat(
        part.select(
            "system", "id", pl.col("must_pass").is_not_null(), input=pl.when(text != "").then(text.hash())
        )
        for part in entries.select("system", "id", "must_pass", "input").iter_slices(_SLICE_ROWS)
    )
    keys = keys.group_by("system", "id", maintain_order=True).agg(
        pl.col("must_pass").any(), pl.col("input").max()
    )
    return keys.with_columns(file=pl.lit(file), is_made=is_made)


def poor_overlaps(keys: CaseKeys) -> Iterator[Overlap]:
    """Systems that share under half of their cases with the rest, and the rest under half with them."""
    systems = keys["system"].unique(maintain_order=True)
    for system in systems[1:]:
        own, others = keys.filter(system=system), keys.filter(pl.col("system") != system)
        inputs = others.group_by("id").agg(other=pl.col("input").max())
        shared = own.join(inputs, "id")
        differing = int((shared["input"] != shared["other"]).sum())
        if differing > shared.height / 2 or shared.height < min(own.height, inputs.height) / 2:
            examples = short(own["id"][0]), short(others["id"][0])
            yield Overlap(
                own["file"][0], system, own.height, shared.height, differing, own["is_made"][0], examples
            )


def pairing_warnings(keys: CaseKeys, *, file_per_system: bool) -> list[Text]:
    """Refuses files that are not of the same cases. Where the user's own ids say that a few are, it warns."""
    overlaps = list(poor_overlaps(keys))
    for each in overlaps:
        if each.differing > max(each.shared / 2, 1):
            raise InputError(
                f"{each.file}: '{each.system}' has another input than the other systems under "
                f"{each.differing:,} of the {each.shared:,} ids that they share, so the ids may be only "
                f"row numbers. {_UNPAIRED} "
                "Otherwise set `columns.input` to a column that the systems share."
            )
        if file_per_system and not each.shared:
            raise InputError(
                f"{each.file}: none of its ids is in the other files: it has '{each.examples[0]}', and they "
                f"have '{each.examples[1]}'. Give a case the same `id` in every file. {_UNPAIRED}"
            )
        if file_per_system and each.is_made:
            raise InputError(
                f"{each.file}: only {each.shared:,} of its {each.cases:,} inputs are in the other files. "
                f"{_UNPAIRED} To compare only those that they share, give each case an `id`."
            )
    return [
        message("cases.few_shared", system=short(each.system), shared=each.shared, count=each.cases)
        for each in overlaps[:1]
    ]


def with_own_ids(entries: pl.DataFrame) -> pl.DataFrame:
    """For `paired: false`: no two systems have a case or a group in common."""
    return entries.with_columns(
        (pl.col("system") + "/" + pl.col(name)).alias(name)
        for name in ("id", "group", CONVERSATION)
        if name in entries
    )
