"""Every file of a suite's data as entries, cut down to its `sample`."""

import heapq
import io
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import polars as pl

from shinpan.data.cases.case_tables import case_table
from shinpan.data.cases.layouts import Entries, entries_of
from shinpan.data.cases.pairing import CaseKeys, case_keys, with_own_ids
from shinpan.data.cases.questions import QUESTIONS, Questions, named_questions
from shinpan.data.sampling import sample_rank
from shinpan.data.table_errors import errors_located_in, source_name
from shinpan.errors import InputError
from shinpan.sources import Rows
from shinpan.suite.keys import CaseSource
from shinpan.text import Text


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


def read_case_files(source: CaseSource, measures: Collection[str] = ()) -> list[CaseFile]:
    return sampled(thinned_files(source, measures), source)


def thinned_files(source: CaseSource, measures: Collection[str] = ()) -> list[CaseFile]:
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


def sampled(files: Sequence[CaseFile], source: CaseSource) -> list[CaseFile]:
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
