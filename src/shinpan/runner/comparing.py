"""Deciding between two saved runs: from the store alone, or with the calls that it lacks."""

from dataclasses import dataclass, replace

from shinpan.errors import ShinpanError, StoreError
from shinpan.run_record import RunRecord
from shinpan.runner.plan import Plan
from shinpan.runner.planning import check_models
from shinpan.runner.session import CommandLine, Session


@dataclass(frozen=True, repr=False)
class StoredComparison:
    """A comparison as far as the store can make it."""

    record: RunRecord | None  # none where the judge has yet to write its steps
    needs_calls: bool


async def compare_from_store(plan: Plan, command_line: CommandLine | None = None) -> StoredComparison:
    """Compare with no call. What the store lacks is missing, and so can never help a pass."""
    with Session.preview(plan) as opened:
        session = replace(opened, command_line=command_line)
        try:
            record = await session.decide(await session.judge())
        except ShinpanError as error:
            if not session.calls.lacking or isinstance(error, StoreError):
                raise
            record = None
        return StoredComparison(record, needs_calls=bool(session.calls.lacking))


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
