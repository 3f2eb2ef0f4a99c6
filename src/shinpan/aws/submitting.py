"""What is done on the user's machine: building the stack's package, submitting a run and fetching it."""

import asyncio
import hashlib
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Awaitable, Callable, Iterable, Iterator
from dataclasses import replace
from datetime import UTC, datetime
from importlib.metadata import PackageNotFoundError, distribution
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from shinpan.aws.deciding import OVERDUE, QueueExecutor, temporary_store, write_input
from shinpan.aws.stack import (
    ARCHIVE,
    EndedRun,
    OpenRun,
    Stack,
    ended_run,
    explaining_errors,
    find_stack,
    input_key,
    is_open,
    result_key,
    save_open_run,
    send_requests,
    spare_calls_of,
    store_key,
)
from shinpan.calls import digest
from shinpan.errors import InputError, ShinpanError, missing_extra
from shinpan.execution.scheduler import Executor
from shinpan.reports.github import commit_of
from shinpan.run_record import RunRecord
from shinpan.runner.controls import copy_controls
from shinpan.runner.outputs import open_maker, with_all_outputs
from shinpan.runner.overwriting import files_in, refuse_overwriting
from shinpan.runner.plan import Plan
from shinpan.runner.planning import check_judges, plan_of, resolve_to_run, store_path
from shinpan.runner.questions import case_exchanges, lacking_steps, next_requests
from shinpan.runner.rounds import open_judges
from shinpan.runner.session import cut_short
from shinpan.store import FILE_NAME, Store, load_run, save_run, save_ties
from shinpan.suite.schema import Suite
from shinpan.text_file import FilePath

# Building what is deployed: the Lambda package, the template and the dashboard.

PYTHON = "3.13"  # the template's runtime
MAX_UNZIPPED_BYTES = 250 * 2**20

_SOURCE = Path(__file__).parents[1]
_PLATFORMS = [f"manylinux{glibc}_x86_64" for glibc in ("2014", *(f"_2_{minor}" for minor in range(17, 35)))]
_FOR_CALLS = (
    "aiohttp",
    "boto3",
    "msgspec",
    "pydantic",
    "truststore",
)  # all that a handler imports before it analyses
_LAMBDA = {  # what requirements' markers are held against, in place of this machine
    "python_version": PYTHON,
    "python_full_version": f"{PYTHON}.0",
    "implementation_name": "cpython",
    "platform_python_implementation": "CPython",
    "os_name": "posix",
    "sys_platform": "linux",
    "platform_system": "Linux",
    "platform_machine": "x86_64",
    "extra": "",
}
_UNUSED = ("matplotlib", "typer")


def prompts_version() -> str:
    """Changes with anything that could change a request, or how its reply is read."""
    modules = ("calls.py", "cases.py", "details.py", "judgments.py", "segmenting.py")
    files = [*_files_in(_SOURCE / "methods"), *_files_in(_SOURCE / "suite"), *map(_SOURCE.joinpath, modules)]
    return digest(*(file.read_text(encoding="utf-8") for file in sorted(files, key=Path.as_posix)))[-12:]


def build_package(folder: Path) -> Path:
    """For Lambda's platform, whatever this one is, and with the versions that are installed here."""
    copied = ("dashboard.json", "template.yaml")
    refuse_overwriting(files_in(folder, copied), files_in(_SOURCE / "aws", copied))
    try:
        for_calls = _pins(map(Requirement, _FOR_CALLS))
    except PackageNotFoundError:
        raise missing_extra("The Lambda package", "aws") from None
    for_analysis = _pins(need for need in _needs_of("shinpan") if need.name not in _UNUSED) - for_calls
    with tempfile.TemporaryDirectory() as scratch:
        outer, inner, built = Path(scratch, "outer"), Path(scratch, "inner"), Path(scratch, "package.zip")
        _install(for_calls, outer)
        _install(for_analysis, inner)
        shutil.copytree(_SOURCE, outer / "shinpan")
        _zip(inner, outer / ARCHIVE)
        if (size := sum(file.stat().st_size for file in _files_in(outer))) > MAX_UNZIPPED_BYTES:
            raise ShinpanError(
                f"The package is {size // 2**20} MB, past Lambda's limit. "
                "Install shinpan with constraints.txt."
            )
        _zip(outer, built)
        # CloudFormation updates a function only when its package has a new name.
        content = hashlib.sha256(built.read_bytes()).hexdigest()[:8]
        package = Path(shutil.move(built, folder / f"shinpan-{prompts_version()}-{content}.zip"))
    shutil.copy(_SOURCE / "aws" / "dashboard.json", folder)
    template = (_SOURCE / "aws" / "template.yaml").read_text(encoding="utf-8")
    (folder / "template.yaml").write_text(
        template.replace("shinpan-package.zip", package.name), encoding="utf-8"
    )
    return package


def _pins(needs: Iterable[Requirement]) -> set[str]:
    """`name==version` for these distributions and all that they need."""
    pins, wanted = set(), list(needs)
    while wanted:
        need = wanted.pop()
        name = canonicalize_name(need.name)
        try:
            pin = f"{name}=={distribution(name).version}"
        except PackageNotFoundError:
            if not need.marker:
                raise
            pins.add(f"{name}{need.specifier}")  # Lambda needs it and this machine does not
            continue
        if pin not in pins:
            pins.add(pin)
            wanted += _needs_of(name)
    return pins


def _needs_of(name: str) -> list[Requirement]:
    needs = map(Requirement, distribution(name).requires or ())
    return [need for need in needs if not need.marker or need.marker.evaluate(_LAMBDA)]


def _install(pins: Iterable[str], target: Path) -> None:
    command = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile"]
    command += ["--target", str(target), "--python-version", PYTHON]
    command += [f"--platform={each}" for each in _PLATFORMS]
    done = subprocess.run([*command, *sorted(pins)], capture_output=True, text=True, check=False)
    if done.returncode:
        raise ShinpanError(f"pip could not fetch the libraries for Lambda. It said:\n{done.stderr[-2000:]}")


def _files_in(folder: Path) -> Iterator[Path]:
    for file in sorted(folder.rglob("*")):
        if file.is_file() and not {"__pycache__", "tests"} & set(file.relative_to(folder).parts):
            yield file


def _zip(folder: Path, archive: Path) -> None:
    with zipfile.ZipFile(archive, "w") as zipped:
        for file in _files_in(folder):
            entry = zipfile.ZipInfo(file.relative_to(folder).as_posix())
            entry.external_attr = 0o100644 << 16  # Lambda runs as another user, who must be able to read it
            method = zipfile.ZIP_STORED if file.name == ARCHIVE else zipfile.ZIP_DEFLATED
            zipped.writestr(entry, file.read_bytes(), method)


# Handing a suite to the stack, and either waiting for its replies or leaving it there.


async def run_waiting(plan: Plan, judge_with: Callable[[Executor], Awaitable[RunRecord]]) -> RunRecord:
    """Every round goes through the queue. The finished run is handed in, for its status and metrics."""
    stack, opened = find_stack(plan.execution.aws.stack, plan.execution.aws.region), _new_run(plan)
    with explaining_errors():
        save_open_run(stack, opened)
        record = await judge_with(QueueExecutor(stack, opened, plan.execution.budget.calls))
        record = cut_short(record, OVERDUE) if opened.is_overdue else record
        with temporary_store(stack, target=store_key(opened.run)) as handed_in:
            save_run(handed_in, record)
    return record


def submit_detached(
    suite: Suite, *, store: FilePath | None = None, limit: int | None = None, reuse_outputs: bool = False
) -> str:
    """Queue what the store lacks, and return the run's name at once."""
    if problem := next(_further_rounds(suite), None):
        raise InputError(
            f"A detached run has one round, so it cannot {problem}. Remove that, or wait for it."
        )
    if any(each.check and each.check.python for each in suite.criteria):
        raise InputError(
            "The stack runs nobody's code, so a detached run cannot have a `python` check. Wait for it."
        )
    path = store_path(suite, store)
    plan = check_judges(resolve_to_run(suite, path, limit, reuse_outputs=reuse_outputs))
    stack = find_stack(suite.aws.stack, suite.aws.region)
    if prompts_version() not in stack.package:
        raise InputError(
            f"The stack '{stack.name}' has another version of shinpan's prompts, and could not read this "
            "run's replies. Deploy a new `shinpan aws package`, or leave out --detach."
        )
    with Store(path) as own, explaining_errors():
        save_ties(own, plan.name, plan.label_ties)
        plan, made = asyncio.run(_with_outputs(plan, own)) if plan.making else (plan, 0)
        budget = suite.budget.calls and suite.budget.calls - made
        asked = [(judge, set(next_requests(plan.judging, judge, plan.cases, own))) for judge in plan.judges]
        distinct = {request for _, requests in asked for request in requests}
        if budget is not None and len(distinct) > budget:
            raise InputError(
                f"The run needs {len(distinct):,} calls, and `budget.calls` is {budget:,}. "
                "Raise it, or use --limit."
            )
        opened = _new_run(plan, calls=len(distinct))
        spare_calls = spare_calls_of(distinct, budget and budget - len(distinct))
        left = suite.changed(budget=suite.budget.changed(calls=budget))  # controls must fit in it too
        stack.put(input_key(opened.run), write_input(left, plan))
        with temporary_store(stack, target=store_key(opened.run)) as handed_in:
            _copy_known_replies(plan, own, handed_in)
        save_open_run(stack, opened)
        for judge, requests in asked:
            send_requests(stack, opened, judge, requests, spare_calls)
    return opened.run


async def _with_outputs(plan: Plan, store: Store) -> tuple[Plan, int]:
    """The submitter makes the outputs, since the stack runs nobody's code. Also the calls that they took."""
    here = replace(plan, judges=(), execution=plan.execution.changed(executor="local"))
    async with open_judges(here, store) as (here, calls), open_maker(here, calls, lambda *_: None) as maker:
        assert maker
        made = await with_all_outputs(plan, maker)
    if calls.stopped:
        raise ShinpanError(f"Nothing was submitted. {calls.stopped.en}")
    for system in maker.broken:
        error = (next(iter(maker.made.values())).faults or {})[system].message
        raise ShinpanError(f"Nothing was submitted: {system} failed on all of its first cases. {error}")
    return made, calls.usage.system_calls + calls.usage.failed


def _new_run(plan: Plan, calls: int | None = None) -> OpenRun:
    return OpenRun(
        run=f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(4)}",
        name=plan.name,
        deadline=time.time() + plan.execution.aws.timeout,
        calls=calls,
        commit=commit_of(os.environ) if os.environ.get("GITHUB_ACTIONS") else None,
    )


def _further_rounds(suite: Suite) -> Iterator[str]:
    wanted = {
        "follow a `cascade`": suite.cascade,
        "`stop_early`": suite.stop_early,
        "write `steps: auto` first": lacking_steps(plan_of(suite).judging),
        "stop at `budget.cost`": suite.budget.cost,
    }
    return (what for what, is_set in wanted.items() if is_set)


def _copy_known_replies(plan: Plan, own: Store, handed_in: Store) -> None:
    for judge in plan.judges:
        for _, history in case_exchanges(plan.judging, judge, plan.cases, own):
            for exchange in history:
                if exchange.reply:
                    handed_in.save_reply(exchange.request, exchange.reply)
    copy_controls(own, handed_in)


# Bringing a finished run into the local store.

POLL_SECONDS = 10


def fetch_run(stack: Stack, run: str, store: Store, *, wait: bool = False) -> RunRecord:
    """Its replies come too, so the next submission pays only for what has changed."""
    with explaining_errors():
        ended = _await_end(stack, run, wait)
        if not ended.has_result:
            raise ShinpanError(f"{ended.headline} Submit it again.")
        with temporary_store(stack, source=result_key(run, FILE_NAME)) as fetched:
            record = load_run(fetched)
            for request, reply in fetched.exchanges():
                store.save_reply(request, reply)
            copy_controls(fetched, store)
    if number := store.recall(f"fetched:{run}"):
        return load_run(store, int(number))
    record = save_run(store, record)
    store.remember(f"fetched:{run}", str(record.origin.number))
    return record


def _await_end(stack: Stack, run: str, wait: bool) -> EndedRun:
    while True:
        # In this order, since a run is closed only after its end is saved.
        still_open, ended = is_open(stack, run), ended_run(stack, run)
        if ended:
            return ended
        if not still_open:
            raise InputError(
                f"The stack '{stack.name}' has no run '{run}'. Use the name that `submit` printed."
            )
        if not wait:
            raise InputError(f"The run {run} is still being judged. Fetch it later, or add --wait.")
        time.sleep(POLL_SECONDS)
