"""A detached run as it travels, and the aggregator's decision on it."""

import asyncio
import io
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import msgspec
import polars as pl
from msgspec import Struct

from shinpan.aws.stack import (
    EndedRun,
    Metric,
    OpenRun,
    Stack,
    all_outcomes,
    await_calls,
    compressed,
    decompressed,
    input_key,
    metrics_of,
    result_key,
    send_requests,
    spare_calls_of,
    store_key,
)
from shinpan.calls import Failure, Outcome, Reply, Request
from shinpan.cases import Case
from shinpan.execution.scheduler import Deliver
from shinpan.messages import message
from shinpan.providers.spec import server_of
from shinpan.run_record import MoreCases, RunRecord, Unapplied
from shinpan.runner.plan import Plan
from shinpan.runner.planning import plan_of
from shinpan.runner.questions import next_requests
from shinpan.runner.rounds import Judged
from shinpan.runner.session import Session, cut_short
from shinpan.store import FILE_NAME, Store, load_run, save_run
from shinpan.suite.models import Model
from shinpan.suite.schema import Suite
from shinpan.text import Text

OVERDUE = message("calls.stopped.aws_timeout")


class _DetachedInput(Struct, frozen=True):
    """A detached run's suite, cases and labels, as they travel from the submitter to the aggregator."""

    suite: dict[str, Any]
    prompts: dict[str, bytes]
    cases: tuple[Case, ...]
    labels: bytes | None
    warnings: tuple[Text, ...]
    left_out: int = 0
    systems: tuple[str, ...] = ()  # in their order, which a failure in the first case would change
    must_pass_left_out: int = 0
    unshared: tuple[str, ...] = ()
    unapplied: Unapplied | None = None
    own_left_out: int = 0
    more_cases: MoreCases | None = None


def write_input(suite: Suite, plan: Plan, made: Judged) -> bytes:
    # A stack that was deployed before a key was added would refuse that key, even at its default.
    of_the_submitter = {"data", "labels", "prompts", "systems", "against", "trials"}
    suite = suite.changed(**dict(plan.rules))  # a pinned run may be the baseline
    keys = suite.model_dump(mode="json", exclude=of_the_submitter, exclude_defaults=True)
    for written, judge in zip(keys.get("judges", ()), plan.judges, strict=True):
        written["base_url"] = server_of(judge)  # part of each request's key; nothing is ever sent there
    given = _DetachedInput(
        suite=keys,
        prompts={method: path.read_bytes() for method, path in suite.prompts.items()},
        cases=made.cases,
        labels=None if made.labels is None else made.labels.write_ipc_stream(None).getvalue(),
        warnings=tuple(dict.fromkeys((*plan.warnings, *made.facts.label_warnings))),
        left_out=plan.left_out,
        systems=plan.judging.systems,
        must_pass_left_out=plan.must_pass_left_out,
        unshared=plan.unshared,
        unapplied=plan.unapplied,
        own_left_out=plan.own_left_out,
        more_cases=plan.more_cases,
    )
    return compressed(given)


def _read_input(content: bytes, store: Path) -> Plan:
    """Return the plan, with no re-asks, since it has one round. Its prompts are written beside the store."""
    given: _DetachedInput = decompressed(content, _DetachedInput)
    prompts = {method: store.with_name(f"{number}.jinja") for number, method in enumerate(given.prompts)}
    for method, path in prompts.items():
        path.write_bytes(given.prompts[method])
    suite = Suite.model_validate(given.suite | {"data": [], "prompts": prompts, "reasks": 0})
    labels = None if given.labels is None else pl.read_ipc_stream(io.BytesIO(given.labels))
    plan = plan_of(suite, given.cases, store)
    judging = replace(plan.judging, systems=given.systems or plan.judging.systems)
    return replace(
        plan,
        judging=judging,
        labels=labels,
        warnings=given.warnings,
        left_out=given.left_out,
        must_pass_left_out=given.must_pass_left_out,
        unshared=given.unshared,
        unapplied=given.unapplied,
        own_left_out=given.own_left_out,
        more_cases=given.more_cases,
    )


@contextmanager
def temporary_store(stack: Stack, *, source: str | None = None, target: str | None = None) -> Iterator[Store]:
    """Open a temporary store that starts as the object `source`, and ends as the object `target`.

    Runs and replies travel through S3 as such stores, so that they have the store's own versioned format.
    """
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, FILE_NAME)
        if source:
            stack.client("s3").download_file(stack.bucket, source, str(file))
        with Store(file) as store:
            yield store
        if target:
            stack.client("s3").upload_file(str(file), stack.bucket, target)


@dataclass(frozen=True)
class _ReplayExecutor:
    outcomes: Mapping[str, Outcome]
    unsent: dict[Request, Model] = field(default_factory=dict)

    async def execute(self, model: Model, requests: Iterator[Request], deliver: Deliver) -> None:
        for request in requests:
            if request.key not in self.outcomes:
                self.unsent[request] = model
            deliver(request, self.outcomes.get(request.key) or Failure("expired"))


def decide(stack: Stack, opened: OpenRun, *, complete: bool) -> tuple[EndedRun, list[Metric]] | None:
    """Store the result in S3, or return None where controls have been queued and must come first.

    A waiting run comes with its result, since its rounds depended on it.
    """
    target = result_key(opened.run, FILE_NAME)
    with temporary_store(stack, source=store_key(opened.run), target=target) as store:
        record = load_run(store) if opened.calls is None else _replayed(stack, opened, store, complete)
    if record is None:
        return None
    result = record.result
    stack.put(result_key(opened.run, "result.json"), msgspec.json.encode(result))
    ended = EndedRun(
        decision=result.decision,
        exit_code=result.exit_code,
        headline=result.wording(record.rules.language).headline,
        has_result=True,
        position=tuple(each for each in result.position if each.task is None),
    )
    missing_share = record.judgments["cause"].count() / max(record.judgments.height, 1)
    return ended, list(metrics_of(opened.name, result, record.rules.gate, missing_share))


def _replayed(stack: Stack, opened: OpenRun, store: Store, complete: bool) -> RunRecord | None:
    """Replay a detached run from its outcomes, by the code that any run uses."""
    plan = _read_input(stack.get(input_key(opened.run)), store.file)
    outcomes = all_outcomes(stack, opened.run)
    asked = [
        request for judge in plan.judges for request in next_requests(plan.judging, judge, plan.cases, store)
    ]
    executor = _ReplayExecutor(outcomes)
    record = asyncio.run(_run(plan, executor))
    if complete and executor.unsent and not opened.is_overdue:
        _queue_controls(stack, opened, executor, plan.execution.budget.calls, record)
        return None
    # A replay that stops at a fatal failure has not come to every reply, and all were paid for.
    for request in asked:
        if isinstance(reply := outcomes.get(request.key), Reply):
            store.save_reply(request, msgspec.structs.replace(reply, failed_attempts=0))
    record = record if complete and not executor.unsent else cut_short(record, OVERDUE)
    save_run(store, record)
    return record


async def _run(plan: Plan, executor: _ReplayExecutor) -> RunRecord:
    async with Session.open(plan, executor=executor) as session:
        return await session.decide(await session.judge())


def _queue_controls(
    stack: Stack, opened: OpenRun, replay: _ReplayExecutor, budget: int | None, record: RunRecord
) -> None:
    """Queue the controls that a replay asked for. Only a replay can tell that a run would pass."""
    usage, unsent = record.facts.usage, replay.unsent
    spare = spare_calls_of(unsent, budget and budget - usage.calls - usage.failed)
    for request, model in unsent.items():
        send_requests(stack, opened, model, [request], spare)
    await_calls(stack, opened, len(replay.outcomes) + len(unsent))
