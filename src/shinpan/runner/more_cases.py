"""Whether a model could write more cases for a suite, and with which arguments."""

import os
import re
from collections import Counter
from contextlib import suppress
from pathlib import Path

from shinpan.data.cases import CasesRead
from shinpan.origins import FROM_DOCUMENTS
from shinpan.run_record import MoreCases
from shinpan.suite.models import Model, ModelSystem
from shinpan.suite.schema import Suite

_TABLES = (".csv", ".tsv")  # that cases can be added to
_ON_THIS_MACHINE = re.compile(r"https?://(localhost|127\.0\.0\.1|\[::1\])(:\d+)?(/v1)?/?")


def more_cases(suite: Suite, read: CasesRead) -> MoreCases | None:
    """Return None where new cases would lack some system's output, or the cases are a log or in no file."""
    if suite.recorded_systems or not suite.systems_to_run or read.is_log or not isinstance(suite.data, Path):
        return None
    file = _from_here(suite.data)
    # Only the suite says what its columns are.
    examples = _from_here(suite.own_file) if suite.own_file and (suite.columns or suite.sheet) else file
    origins = Counter(case.model_origin for case in read.cases)
    is_added_to = file.suffix.lower() == ".jsonl" or (
        set(origins) != {None} and file.suffix.lower() in _TABLES
    )
    systems = (each for each in suite.systems.values() if isinstance(each, ModelSystem))
    writer = next((each for each in (*suite.judges, *systems) if each.function is None), None)
    return MoreCases(
        # Cases cite their documents without the folder, which only the user can name.
        source="DOCUMENTS" if origins[FROM_DOCUMENTS] else _as_argument(examples),
        out=_as_argument(file if is_added_to else file.with_suffix(".jsonl")),
        written=origins[FROM_DOCUMENTS] or len(read.cases) - origins[None],
        is_new_file=not is_added_to,
        model=_options_for(writer),
    )


def _from_here(path: Path) -> Path:
    with suppress(ValueError):  # on Windows, it may be on another drive
        return Path(os.path.relpath(path))
    return path


def _as_argument(path: Path) -> str:
    return f"./{path.as_posix()}" if path.as_posix().startswith("-") else path.as_posix()


def _options_for(writer: Model | None) -> tuple[str, ...]:
    """Name a model of the suite's. Reports are posted, so another machine's address is left for the user."""
    if writer is None:
        return "--model", "openai:MODEL"
    if writer.base_url is None:
        return "--model", writer.model
    url = writer.base_url if _ON_THIS_MACHINE.fullmatch(writer.base_url) else "URL"
    return "--model", writer.model, "--base-url", url
