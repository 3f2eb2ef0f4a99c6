"""The Lambda function that ends runs. It is called every minute, and for each dead letter.

Nothing here imports the analysis until a run is ready for it, so a run ends even where that crashes.
"""

import logging
import os
import time
from collections.abc import Mapping
from functools import cache
from typing import Any

from shinpan.aws import metrics
from shinpan.aws import dynamodb as tickets
from shinpan.aws.libraries import unpack_libraries
from shinpan.aws.sqs import Record
from shinpan.aws.sqs import address_of
from shinpan.aws.outcomes import count_outcomes, save_outcome
from shinpan.aws.stack import Stack, own_stack
from shinpan.aws.dynamodb import Ending
from shinpan.aws.dynamodb import Ticket
from shinpan.calls import Failure
from shinpan.errors import ShinpanError
from shinpan.github.client import PENDING, STATES, GitHub
from shinpan.result import EXIT_CODES

_MOST_ATTEMPTS = 3
_STATUS_PATIENCE = 86_400  # seconds past the deadline in which GitHub is tried again

_log = logging.getLogger(__name__)
_stack = cache(own_stack)


def handle(event: Mapping[str, Any], context: Any) -> None:
    stack = _stack()
    if "Records" in event:
        for record in event["Records"]:
            _count_as_missing(stack, record)
        return
    troubled = []
    for run in tickets.open_runs(stack):
        try:
            _tend(stack, run)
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
    metrics.publish(stack, [metrics.DEAD_LETTER])


def _tend(stack: Stack, run: str) -> None:
    if (ticket := tickets.claim(stack, run)) is None:
        return
    is_over = time.time() > ticket.deadline + _STATUS_PATIENCE
    try:
        if ending := tickets.ending_of(stack, run) or _end_if_due(stack, ticket):
            _set_status(stack, ticket, STATES[ending.exit_code], ending.headline)
            is_over = True
        elif tickets.tally(stack, run, "visits") == 1:
            _set_status(stack, ticket, "pending", PENDING)
    finally:
        (tickets.close_run if is_over else tickets.release)(stack, run)


def _end_if_due(stack: Stack, ticket: Ticket) -> Ending | None:
    waiting = ticket.calls is None
    complete = (
        stack.holds(tickets.store_key(ticket.run))
        if ticket.calls is None
        else count_outcomes(stack, ticket.run) >= ticket.calls
    )
    if not complete and not ticket.is_overdue:
        return None
    if not complete and waiting:
        ending, measured = _invalid(ticket, "Its submitter stopped before it was complete.")
    elif tickets.tally(stack, ticket.run, "attempts") > _MOST_ATTEMPTS:
        ending, measured = _invalid(ticket, "It could not be analysed: see the aggregator's log.")
    else:
        unpack_libraries()
        from shinpan.aws.deciding import decide

        ending, measured = decide(stack, ticket, complete=complete)
    if not tickets.save_ending(stack, ticket.run, ending):
        return tickets.ending_of(stack, ticket.run)
    metrics.publish(stack, measured)
    return ending


def _invalid(ticket: Ticket, why: str) -> tuple[Ending, list[metrics.Metric]]:
    headline = f"The run {ticket.run} is invalid. {why}"
    ending = Ending(decision="invalid", exit_code=EXIT_CODES["invalid"], headline=headline)
    return ending, [metrics.decided("invalid")]


def _set_status(stack: Stack, ticket: Ticket, state: str, description: str) -> None:
    if commit := ticket.commit:
        secret = stack.client("secretsmanager").get_secret_value(SecretId=os.environ["SHINPAN_GITHUB_TOKEN"])
        # The address is the stack's own, so that no submitter can have the token sent elsewhere.
        github = GitHub(os.environ["SHINPAN_GITHUB_API"], secret["SecretString"], commit.repository)
        context = f"shinpan/{ticket.name}"
        github.set_state(commit.sha, state, description, context=context, target_url=commit.job_url)
