"""Deciding between two saved runs: from the store alone, or with the calls that it lacks."""

from dataclasses import dataclass, replace

from msgspec import structs

from shinpan.errors import ShinpanError, StoreError
from shinpan.messages import message
from shinpan.run_record import RunRecord
from shinpan.runner.plan import Plan
from shinpan.runner.planning import check_models
from shinpan.runner.session import CommandLine, Session, analysed_again
from shinpan.suite.schema import Budget


@dataclass(frozen=True, repr=False)
class StoredComparison:
    """A comparison as far as the store can make it."""

    record: RunRecord | None  # none where the judge has yet to write its steps
    needs_calls: bool


async def compare_from_store(plan: Plan, command_line: CommandLine | None = None) -> StoredComparison:
    """Compare with no call. If a judgment is lacking it is invalid, and if a control is, inconclusive."""
    free = replace(plan, execution=plan.execution.changed(budget=Budget(calls=0)))
    async with Session.open(free, command_line=command_line, local=True) as session:
        try:
            judged = await session.judge()
        except ShinpanError as error:
            if session.calls.stopped and not isinstance(error, StoreError):
                return StoredComparison(None, needs_calls=True)
            raise
        if is_unjudged := session.calls.stopped is not None:
            judged = replace(
                judged, facts=structs.replace(judged.facts, cut_short=message("runs.needs_calls"))
            )
        record = await session.decide(judged)
        if session.calls.stopped and not is_unjudged:
            record = analysed_again(record, facts=structs.replace(judged.facts, controls=()))
        return StoredComparison(record, needs_calls=session.calls.stopped is not None)


async def compare_runs(plan: Plan, progress: bool, command_line: CommandLine | None) -> RunRecord:
    """Compare, and ask the judges for whatever the store lacks. Only then is a key needed."""
    stored = await compare_from_store(plan, command_line)
    if stored.record and not stored.needs_calls:
        return stored.record
    is_on_aws = plan.execution.executor == "aws"  # whose runs set a commit's status
    plan = check_models(
        replace(plan, execution=plan.execution.changed(executor="local")) if is_on_aws else plan
    )
    async with Session.open(plan, progress=progress, command_line=command_line) as session:
        return await session.decide(await session.judge())
