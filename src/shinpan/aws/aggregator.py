"""The Lambda function that ends runs. It is called every minute, and for each dead letter.

Nothing here imports the analysis until a run is ready for it, so a run ends even where that crashes.
"""

import logging
import os
import time
from collections.abc import Mapping
from functools import cache
from typing import Any

from shinpan.aws.stack import (
    DEAD_LETTER,
    EndedRun,
    Metric,
    OpenRun,
    Record,
    Stack,
    address_of,
    claim_run,
    close_run,
    count_outcomes,
    decision_metric,
    ended_run,
    increment,
    open_runs,
    own_stack,
    publish,
    release_run,
    save_ended_run,
    save_outcome,
    store_key,
    unpack_libraries,
)
from shinpan.calls import Failure
from shinpan.errors import ShinpanError
from shinpan.reports.github import PENDING, STATES, GitHub
from shinpan.result import EXIT_CODES

_MOST_ATTEMPTS = 3
_STATUS_RETRY_SECONDS = 86_400  # past the deadline in which GitHub is tried again

_log = logging.getLogger(__name__)
_stack = cache(own_stack)


def handle(event: Mapping[str, Any], context: Any) -> None:
    stack = _stack()
    if "Records" in event:
        for record in event["Records"]:
            _count_as_missing(stack, record)
        return
    troubled = []
    for run in open_runs(stack):
        try:
            _advance(stack, run)
        except Exception:  # one run must not hold up the others
            _log.exception("Run %s could not be moved on.", run)
            troubled.append(run)
    if troubled:
        raise ShinpanError(f"These runs could not be moved on: {', '.join(troubled)}")


def _count_as_missing(stack: Stack, record: Record) -> None:
    kept = f"dead-letters/{record['messageId']}"
    stack.put(kept, record["body"].encode())
    if record["messageAttributes"].keys() >= {"run", "key"}:
        save_outcome(stack, *address_of(record), Failure("dead_letter", f"The message is in {kept}."))
    publish(stack, [DEAD_LETTER])


def _advance(stack: Stack, run: str) -> None:
    if (opened := claim_run(stack, run)) is None:
        return
    is_over = time.time() > opened.deadline + _STATUS_RETRY_SECONDS
    try:
        if ended := ended_run(stack, run) or _end_if_due(stack, opened):
            _set_status(stack, opened, STATES[ended.exit_code], ended.headline)
            is_over = True
        elif increment(stack, run, "visits") == 1:
            _set_status(stack, opened, "pending", PENDING)
    finally:
        (close_run if is_over else release_run)(stack, run)


def _end_if_due(stack: Stack, opened: OpenRun) -> EndedRun | None:
    complete = (
        stack.holds(store_key(opened.run))
        if opened.calls is None
        else count_outcomes(stack, opened.run) >= opened.calls
    )
    if not complete and not opened.is_overdue:
        return None
    if not complete and opened.calls is None:
        ended, measured = _invalid(opened, "Its submitter stopped before it was complete.")
    elif increment(stack, opened.run, "attempts") > _MOST_ATTEMPTS:
        ended, measured = _invalid(opened, "It could not be analysed: see the aggregator's log.")
    else:
        unpack_libraries()
        from shinpan.aws.deciding import decide

        if (decided := decide(stack, opened, complete=complete)) is None:
            return None
        ended, measured = decided
    if not save_ended_run(stack, opened.run, ended):
        return ended_run(stack, opened.run)
    publish(stack, measured)
    return ended


def _invalid(opened: OpenRun, why: str) -> tuple[EndedRun, list[Metric]]:
    headline = f"The run {opened.run} is invalid. {why}"
    ended = EndedRun(decision="invalid", exit_code=EXIT_CODES["invalid"], headline=headline)
    return ended, [decision_metric("invalid")]


def _set_status(stack: Stack, opened: OpenRun, state: str, description: str) -> None:
    if commit := opened.commit:
        secret = stack.client("secretsmanager").get_secret_value(SecretId=os.environ["SHINPAN_GITHUB_TOKEN"])
        # The address is the stack's own, so that no submitter can have the token sent elsewhere.
        github = GitHub(os.environ["SHINPAN_GITHUB_API"], secret["SecretString"], commit.repository)
        context = f"shinpan/{opened.name}"
        github.set_state(commit.sha, state, description, context=context, target_url=commit.job_url)
