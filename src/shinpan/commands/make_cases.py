"""`cases`: have a model write cases from documents or examples, or keep those that failed in a run."""

import os
import shlex
import sys
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any, Final, Literal, TypedDict, Unpack

import msgspec
from msgspec import Struct, structs

from shinpan.analysis.advice import USUAL_COUNT
from shinpan.calls import remedy_for
from shinpan.commands.arguments import JudgeSource, Keys, wait_for
from shinpan.commands.history import past_run
from shinpan.data.documents import is_document, read_documents
from shinpan.data.out_file import OutFile, open_out
from shinpan.data.table import field_columns
from shinpan.errors import InputError
from shinpan.messages import joined, listed, message
from shinpan.messages.diagnostics import with_cause
from shinpan.methods.templates import MAX_TEMPLATE_BYTES
from shinpan.origins import CASE_ORIGIN
from shinpan.providers.secrets import masked_text
from shinpan.result import Usage
from shinpan.runner.failed_cases import failed_rows
from shinpan.runner.forecast import DryRun, is_over_budget
from shinpan.runner.live_systems import secrets_in
from shinpan.runner.plan import Plan, store_path
from shinpan.runner.planning import check_models, plan_of
from shinpan.runner.session import Session
from shinpan.store import Store
from shinpan.suite.load import SuiteSource, is_suite, load_suite
from shinpan.suite.models import Writer
from shinpan.suite.schema import CaseSource, Gate
from shinpan.text import Language, Text, in_language, printable
from shinpan.text_file import FilePath, Rows, decode, read_bytes
from shinpan.writing.attempts import Source, Writing, most_drops
from shinpan.writing.case_file import ASKING_COLUMNS, CaseFile, is_model_written
from shinpan.writing.examples import Examples, LikeExamples, read_examples
from shinpan.writing.questions import COLUMNS, DocumentQuestions, outdated

MOST_CASES = 5_000
LONGEST_ABOUT = 20_000  # characters

_SHORT: Final = 3  # exit codes
_STOPPED: Final = 4


class MadeCases(Struct, frozen=True, kw_only=True):
    """What `make_cases` did. Its sentences are in the language of the cases."""

    exit_code: Literal[
        0, 3, 4
    ]  # 3: the count is not to be had; 4: a rerun may get further, or none was usable
    headline: str
    added: int  # by the model, or from the run
    copied: int = 0  # examples
    written: int  # the model-written cases from such a source that the file now holds
    total: int  # all that it holds
    groups: int
    tasks: dict[str, int]  # the file's cases by their task
    dropped: dict[str, int] = {}  # attempts by cause, with those of earlier runs
    unread: tuple[str, ...] = ()  # documents
    warnings: tuple[str, ...] = ()
    advice: tuple[str, ...] = ()
    usage: Usage = Usage()
    language: Language = "en"

    def to_dict(self) -> dict[str, Any]:
        """Return the same data as `--json` prints."""
        return msgspec.json.decode(msgspec.json.encode(self), type=dict[str, Any])


class CaseOptions(TypedDict, total=False):
    model: JudgeSource | None
    count: int | None
    about: FilePath | None
    failed: bool
    run: int | str | None
    seed: int | None
    budget: Keys | None
    store: FilePath | None
    encoding: str | None
    language: Language | None
    progress: bool


@dataclass(frozen=True, repr=False)
class _Job:
    plan: Plan
    source: Source
    out: OutFile
    origin_column: str
    count: int
    language: Language
    examples: Examples | None
    unread: tuple[str, ...]
    outdated: tuple[str, ...]  # the ids of cases whose documents have changed
    copies: bool  # the examples are in another file

    def file(self, store: Store) -> CaseFile:
        return CaseFile(self.out, store, self.plan.store, self.source.asking, self.origin_column)


def make_cases(source: Rows | SuiteSource, *, out: FilePath, **options: Unpack[CaseOptions]) -> MadeCases:
    """Add cases to `out`, a .jsonl, .csv or .tsv file. What it holds is never changed.

    Args:
        source: Documents or folders of them; a file or a list of examples; or a suite, whose cases are those.
        model: Who writes them: a name as in "openai:MODEL", a judge's keys, or a function.
        count: How many model-written cases from such a source `out` should hold in the end. By default 100.
        about: A sentence on the system and its users, or the file of its prompt.
        failed: Add the cases that failed in the suite's latest run, or in `run`. No model is called.
        seed: Another one chooses other sentences to ask about.
        budget: As in a suite, such as {"calls": 500}.
        store: By default .shinpan beside `out`, or beside the suite.

    Raises:
        InputError: An argument or a file is wrong. No call has been made.
    """
    return wait_for(amake_cases(source, out=out, **options))


async def amake_cases(
    source: Rows | SuiteSource, *, out: FilePath, **options: Unpack[CaseOptions]
) -> MadeCases:
    """Do as `make_cases` does, in an event loop. It takes the same arguments."""
    if options.get("failed"):
        return _add_failed(source, Path(out), options)
    job, progress = _job(source, Path(out), options, calling=True), options.get("progress", False)
    for sentence in job.unread if progress else ():
        print(printable(message("writing.unread", what=sentence)[job.language]), file=sys.stderr)
    async with Session.open(job.plan, progress=progress) as session:
        file = job.file(session.store)
        file.take_note()
        examples = job.examples if job.copies else None
        copied = file.copy(examples.rows, examples.id, examples.origin) if examples else 0
        writing = Writing(session, job.source, file, job.count)
        await writing.run()
    return _outcome(job, session, writing, copied, file.count(job.source.origin))


def cases_dry_run(source: Rows | SuiteSource, *, out: FilePath, **options: Unpack[CaseOptions]) -> DryRun:
    if options.get("failed"):
        raise InputError("--failed calls no model, so it has no cost to show. Leave out --dry-run.")
    job = _job(source, Path(out), options, calling=False)
    with Session.preview(job.plan) as session:
        cases = Writing(session, job.source, job.file(session.store), job.count).likely_requests()
        forecast = session.forecast([], [(session.judges[0], (each for case in cases for each in case))])
    notes = [message("writing.unread", what=each).en for each in job.unread]
    if cases:
        drops = most_drops(job.count)
        notes.append(f"Doubtful cases take another call, and up to {drops:,} dropped ones are made up for.")
    if is_over_budget(job.plan, forecast.calls, forecast.cost):
        notes.append("This is more than the budget. A rerun goes on from where it stopped.")
    return structs.replace(forecast, cases=len(cases), notes=tuple(notes))


def _job(source: Any, path: Path, options: CaseOptions, *, calling: bool) -> _Job:
    for name in options.keys() - CaseOptions.__annotations__.keys():
        raise InputError(f"make_cases has no argument '{name}'.")
    count = USUAL_COUNT if (asked := options.get("count")) is None else asked
    if not 1 <= count <= MOST_CASES:
        raise InputError(f"--count {count}: use a number from 1 to {MOST_CASES:,}.")
    if options.get("run") is not None:
        raise InputError("--run goes with --failed. Add that, or leave it out.")
    documents, table = _sources(source)
    if options.get("model") is None:
        raise InputError("No model is named to write the cases. Add one, as in --model openai:MODEL.")
    keys = {"name": "cases", "data": [], "criteria": ["cases"], "reasks": 0}
    suite = load_suite(
        keys, judge=options.get("model"), budget=options.get("budget"), seed=options.get("seed")
    )
    plan = plan_of(suite, store=options.get("store") or path.parent / ".shinpan")
    writers = tuple(Writer(**dict(each)) for each in plan.judges)
    plan = check_models(replace(plan, judges=writers), calling=calling)
    out, secrets = open_out(path), secrets_in(suite)
    about, examples, unread = masked_text(_about(options.get("about")), secrets), None, tuple[str, ...]()
    writer: Source
    stale: tuple[str, ...] = ()
    if documents:
        out.require([*COLUMNS, column := out.origin_column])
        read = read_documents(documents)
        writer, unread = DocumentQuestions(read.passages, about, suite.seed, secrets), read.unread
        stale = tuple(outdated(out.rows, read.passages))
    else:
        examples = read_examples(table.changed(encoding=options.get("encoding") or table.encoding), secrets)
        column = _origin_column(out, examples.origin)
        out.require([*(name for row in examples.rows for name in row if name != examples.origin), column])
        writer = LikeExamples(examples, about, suite.seed)
    language = options.get("language") or writer.language
    is_own_file = isinstance(table.data, Path) and path.exists() and path.samefile(table.data)
    return _Job(plan, writer, out, column, count, language, examples, unread, stale, not is_own_file)


def _sources(source: Any) -> tuple[list[Path], CaseSource]:
    """Return the documents, or else the one table of examples. A suite says what its columns are."""
    named = [source] if isinstance(source, str | PathLike) else source
    if isinstance(named, list | tuple) and named and all(isinstance(each, str | PathLike) for each in named):
        paths = list(map(Path, named))
        if all(map(is_document, paths)):
            return paths, CaseSource(data=[])
        for absent in (each for each in paths if not each.exists()):
            read_bytes(absent, 0)  # for its error, which suggests a name
        if len(paths) > 1:
            table = next(each for each in paths if not is_document(each))
            raise InputError(f"{table}: give a file of examples alone. Several commands can share one --out.")
        source = paths[0]
    if not is_suite(source):
        return [], CaseSource(data=source)
    if isinstance((suite := load_suite(source)).data, Mapping):
        raise InputError("That suite has several files of cases. Name one of them, or add --failed.")
    return [], suite.part(CaseSource)


def _about(about: FilePath | None) -> str:
    """Return the sentence, or the text of the file that it names. One word with a suffix is a file's name."""
    text = os.fspath(about or "").strip()
    is_a_name = text.isascii() and " " not in text and Path(text).suffix[1:].isalnum()
    if isinstance(about, PathLike) or is_a_name or os.path.isfile(text):  # noqa: PTH113, which raises nothing
        text = decode(read_bytes(Path(text), MAX_TEMPLATE_BYTES), text).strip()
    if len(text) > LONGEST_ABOUT:
        raise InputError(
            f"--about is over the limit of {LONGEST_ABOUT:,} characters. Say it in a few sentences."
        )
    return text


def _origin_column(out: OutFile, of_rows: str) -> str:
    """Return the column for origins, which cannot be `origin` where the new rows have one of their own."""
    column = out.origin_column
    if of_rows != CASE_ORIGIN or column == CASE_ORIGIN:
        return column
    if any(column in row for row in out.rows):
        raise InputError(
            f"{out.path}: its `{column}` says where each case came from, and the new cases have a column of "
            f"that name too. Rename it to {CASE_ORIGIN}, or give --out a new file."
        )
    return CASE_ORIGIN


def _add_failed(source: Any, path: Path, options: CaseOptions) -> MadeCases:
    for name in ("model", "count", "about", "seed", "budget"):
        if options.get(name) is not None:
            raise InputError(f"--failed adds cases as they were, and calls no model. Leave out its {name}.")
    source = source[0] if isinstance(source, list | tuple) and len(source) == 1 else source
    if not is_suite(source):
        raise InputError("--failed takes one suite, as in: shinpan cases suite.yaml --failed --out FILE")
    suite, out = load_suite(source), open_out(path)
    record, home = (
        past_run(suite, options.get("store"), options.get("run")),
        store_path(suite, options.get("store")),
    )
    rows = failed_rows(record, suite)
    own = CASE_ORIGIN if any(CASE_ORIGIN in row for row in rows) else "origin"
    column = _origin_column(out, own)
    with Store(home) as store:
        file = CaseFile(out, store, home, ASKING_COLUMNS, column)
        file.take_note()
        added = file.copy(rows, "id", own)
    language = options.get("language") or suite.language
    key = "writing.failed.added" if rows else "writing.failed.none"
    headline = message(key, added=added, failed=len(rows), run=record.origin.number, file=str(path))
    advice = [message("writing.next.failed", file=str(path))] if added else []
    return MadeCases(
        exit_code=0,
        headline=headline[language],
        added=added,
        written=sum(is_model_written(row.get(column)) for row in out.rows),
        **_contents(out),
        advice=in_language(advice, language),
        language=language,
    )


def _contents(out: OutFile) -> dict[str, Any]:
    names = list(dict.fromkeys(name for row in out.rows for name in row))
    task, group = (next(iter(field_columns(names, field)), field) for field in ("task", "group"))
    return {
        "total": len(out.rows),
        "groups": len({row.get(group, place) for place, row in enumerate(out.rows)}),
        "tasks": dict(Counter(row[task] for row in out.rows if task in row).most_common()),
    }


def _outcome(job: _Job, session: Session, writing: Writing, copied: int, written: int) -> MadeCases:
    contents, language, path = _contents(job.out), job.language, job.out.path
    is_short = written < job.count
    is_stopped = is_short and (session.calls.stopped or writing.failure is not None or not written)
    counts = {"added": writing.added, "written": written, "count": job.count, "file": str(path)}
    key = ("short" if is_short else "added") if writing.added else ("none" if is_short else "enough")
    return MadeCases(
        exit_code=_STOPPED if is_stopped else _SHORT if is_short else 0,
        headline=message(f"writing.headline.{key}", **counts)[language],
        added=writing.added,
        copied=copied,
        written=written,
        **contents,
        dropped=dict(writing.dropped.most_common()),
        unread=job.unread,
        warnings=in_language([*_warnings(job, contents), *session.calls.warnings], language),
        advice=in_language(
            [*(_why_short(job, session, writing) if is_short else ()), *_next_steps(job, written)], language
        ),
        usage=session.budget.usage,
        language=language,
    )


def _warnings(job: _Job, contents: Mapping[str, Any]) -> Iterator[Text]:
    yield from (message("writing.unread", what=each) for each in job.unread)
    if job.outdated:
        yield message("writing.outdated", count=len(job.outdated), ids=listed(job.outdated))
    if job.examples and job.examples.recorded:
        yield message("writing.left_empty", columns=listed(job.examples.recorded, as_code=True))
    if job.out.set_aside:
        yield message("writing.set_aside", file=str(job.out.set_aside))
    if 0 < contents["groups"] < (least := Gate().min_cases):
        key = "few_groups" if contents["groups"] < contents["total"] else "few_cases"
        yield message(f"writing.{key}", groups=contents["groups"], least=least)


def _why_short(job: _Job, session: Session, writing: Writing) -> Iterator[Text]:
    if session.calls.stopped:
        yield session.calls.stopped
    elif failure := writing.failure:
        advice = remedy_for(Writer.role, failure.cause)
        yield joined(message("writing.short.failed", cause=with_cause(failure.described)), advice)
    elif writing.gave_up:
        gave_up = message("writing.short.examples" if job.examples else "writing.short.drops")
        yield joined(gave_up, message("writing.short.stored"))
    else:
        yield message("writing.short.sources")


def _next_steps(job: _Job, written: int) -> Sequence[Text]:
    path = job.out.path
    suite = path.with_name("suite.yaml")
    if not written:
        return []
    if suite.is_file() and path.name.encode() in suite.read_bytes():
        return [message("writing.next.run", suite=shlex.quote(str(suite)))]
    return [message("writing.next.init", file=shlex.quote(str(path)))]
