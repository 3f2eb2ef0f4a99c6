"""A suite with its cases and labels, checked as far as it can be before a call is paid for."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from os import PathLike
from pathlib import Path

import polars as pl

from shinpan.analysis.audit.families import same_family_warnings
from shinpan.analysis.frames.human_labels import check_labels_fit
from shinpan.analysis.frames.quantities import check_task_names
from shinpan.cases import Case
from shinpan.data.cases import cases_and_warnings
from shinpan.data.labels import Labels, read_labels, without_copies
from shinpan.data.names import one_spelling
from shinpan.data.spellings import typo_warnings
from shinpan.errors import InputError, choices_hint
from shinpan.execution.session import check_execution
from shinpan.pipeline.function_judges.identity import same_requests_warnings
from shinpan.pipeline.resolve.label_questions import rescored, today_of
from shinpan.pipeline.resolve.vetting import check_methods
from shinpan.providers.registry import check_ready
from shinpan.store.database import Store
from shinpan.store.labels import load_labels
from shinpan.suite.keys import Suite
from shinpan.text import Text

AnyPath = str | PathLike[str]

_LABELS_UNUSED = Text(
    "Labels from `shinpan review` were not used, because `stop_early` is on.",
    "`stop_early` が有効なため、`shinpan review` で付けたラベルは使っていません。",
)


@dataclass(frozen=True)
class Job:
    suite: Suite
    cases: tuple[Case, ...]
    labels: pl.DataFrame | None
    warnings: tuple[Text, ...]
    left_out: int = 0  # cases beyond the limit


def store_path(suite: Suite, chosen: AnyPath | None = None) -> Path:
    return Path(chosen) if chosen else suite.folder / ".shinpan"


def store_if_any(path: Path) -> AbstractContextManager[Store | None]:
    """For commands that only look, and should leave no store behind."""
    return Store(path) if path.exists() else nullcontext()


def checked_job(suite: Suite, store: AnyPath | None, limit: int | None, *, calling: bool = True) -> Job:
    with store_if_any(store_path(suite, store)) as opened:
        job = prepare(suite, opened, limit)
    check_judges(suite, calling=calling)
    return job


def prepare(suite: Suite, store: Store | None = None, limit: int | None = None) -> Job:
    if limit is not None and limit < 1:
        raise InputError(f"The limit is {limit}. Use 1 or more.")
    cases, of_cases = cases_and_warnings(suite)
    labels, of_labels = labels_for(suite, cases, store)
    check_labels_fit(labels, suite)
    check_task_names({case.task for case in cases}, suite.gate)
    warnings = (
        *of_cases,
        *check_methods(suite, cases[:limit]),
        *same_family_warnings({judge.name: judge.model for judge in suite.judges}, suite.models),
        *same_requests_warnings(suite),
        *of_labels,
    )
    return Job(suite, cases[:limit], labels, warnings, left_out=len(cases) - len(cases[:limit]))


def labels_for(
    suite: Suite, cases: Sequence[Case], store: Store | None
) -> tuple[pl.DataFrame | None, list[Text]]:
    """The suite's own labels and those from `shinpan review`, without the stale ones; and warnings."""
    read = list(_read_labels(suite, cases, systems_of(suite, cases), store))
    if not read or suite.stop_early:
        return None, [_LABELS_UNUSED] if read else []
    warnings = [warning for each in read for warning in each.warnings]
    table = pl.concat([each.table for each in read], how="diagonal")
    if len(read) > 1:
        warnings += typo_warnings(table, {"rater": ()})
        table, of_copies = without_copies(one_spelling(table, "judge"))
        warnings += of_copies
    return rescored(table, suite, cases), list(dict.fromkeys(warnings))


def systems_of(suite: Suite, cases: Sequence[Case]) -> list[str]:
    """The systems in the data, with the baseline first."""
    systems = list(dict.fromkeys(system for case in cases for system in case.outputs))
    where = f"The suite '{suite.name}'"
    for key, name in [("baseline", suite.baseline), *(("models", name) for name in suite.models)]:
        if name is not None and name not in systems:
            raise InputError(f"{where}: {key}: no system is called '{name}'. {choices_hint(name, systems)}")
    if len(systems) < 2 and (suite.baseline or "listwise" in suite.methods):
        raise InputError(
            f"{where}: the data holds one system, '{systems[0]}', so there is nothing to compare. "
            "Name the other under `systems`, or remove `baseline` and gate with `min`."
        )
    return sorted(systems, key=lambda system: system != suite.baseline)


def check_judges(suite: Suite, *, calling: bool = True) -> None:
    """Refuse judges that cannot do the work. A dry run needs no keys, so it is not `calling`."""
    if not suite.judges and suite.methods != {"check"}:
        raise InputError(
            f"The suite '{suite.name}' has no judge. Add one, such as `judge: openai:MODEL`, "
            'or `judge: "local:"` for the embedded one.'
        )
    check_execution(suite)
    for judge in suite.judges if calling and suite.executor != "aws" else ():
        check_ready(judge)


def _read_labels(
    suite: Suite, cases: Sequence[Case], systems: Sequence[str], store: Store | None
) -> Iterator[Labels]:
    today = today_of(suite, store)
    read = partial(read_labels, cases=cases, systems=systems, scales=today.scales)
    if suite.labels is not None:
        yield read(suite.labels, case_file=suite, today=today)
    if store is not None and not (reviewed := load_labels(store, suite.name)).is_empty():
        yield read(reviewed, today=replace(today, from_store=True))
