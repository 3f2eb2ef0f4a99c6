"""A run as DynamoDB knows it: a ticket while it is open, and an ending once it is decided."""

import time
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec
from msgspec import Struct

from shinpan.aws.stack import Stack
from shinpan.github.client import Commit
from shinpan.result import Decision, Position

OPEN, ENDED = "open", "ended"  # partition keys; the template lets submitters write only the first
_LEASE_SECONDS = 900  # the aggregator's timeout
_KEPT_SECONDS = 7 * 86_400


class Ticket(Struct, frozen=True, kw_only=True):
    run: str
    name: str
    deadline: float  # seconds since the epoch
    calls: int | None = None  # of a detached run. A waiting one is complete when its submitter hands it in
    commit: Commit | None = None

    @property
    def is_overdue(self) -> bool:
        return time.time() > self.deadline


class Ending(Struct, frozen=True, kw_only=True):
    decision: Decision | None
    exit_code: int
    headline: str
    has_result: bool = False  # in S3. A run that could not even be analysed has none
    position: tuple[Position, ...] = ()


def order_key(run: str) -> str:
    return f"runs/{run}/order"


def store_key(run: str) -> str:
    """What the submitter hands in: the replies it has already, or a waiting run once that is judged."""
    return f"runs/{run}/store.sqlite"


def result_key(run: str, file: str) -> str:
    return f"results/{run}/{file}"


def item_key(partition: str, name: str) -> dict[str, dict[str, str]]:
    return {"pk": {"S": partition}, "sk": {"S": name}}


def expiry() -> dict[str, dict[str, str]]:
    return {"expires": {"N": str(int(time.time()) + _KEPT_SECONDS)}}


def put_once(stack: Stack, item: Mapping[str, Any]) -> bool:
    """False where the item is there already. The first one stays."""
    dynamodb = stack.client("dynamodb")
    try:
        dynamodb.put_item(TableName=stack.table, Item=item, ConditionExpression="attribute_not_exists(pk)")
    except dynamodb.exceptions.ConditionalCheckFailedException:
        return False
    return True


def pages_of(stack: Stack, partition: str, **options: str) -> Iterator[dict[str, Any]]:
    query = stack.client("dynamodb").get_paginator("query")
    yield from query.paginate(
        TableName=stack.table,
        KeyConditionExpression="pk = :pk",
        ExpressionAttributeValues={":pk": {"S": partition}},
        ConsistentRead=True,
        **options,
    )


def open_run(stack: Stack, ticket: Ticket) -> None:
    put_once(stack, item_key(OPEN, ticket.run) | _body(ticket) | expiry())


def open_runs(stack: Stack) -> list[str]:
    return [item["sk"]["S"] for page in pages_of(stack, OPEN) for item in page["Items"]]


def is_open(stack: Stack, run: str) -> bool:
    return _read(stack, OPEN, run) is not None


def claim(stack: Stack, run: str) -> Ticket | None:
    """The ticket, unless it is closed or another aggregator holds it."""
    dynamodb, now = stack.client("dynamodb"), int(time.time())
    try:
        item = dynamodb.update_item(
            TableName=stack.table,
            Key=item_key(OPEN, run),
            UpdateExpression="SET held = :until",
            ConditionExpression="attribute_exists(pk) AND (attribute_not_exists(held) OR held < :now)",
            ExpressionAttributeValues={":now": {"N": str(now)}, ":until": {"N": str(now + _LEASE_SECONDS)}},
            ReturnValues="ALL_NEW",
        )["Attributes"]
    except dynamodb.exceptions.ConditionalCheckFailedException:
        return None
    return msgspec.json.decode(item["body"]["S"], type=Ticket)


def release(stack: Stack, run: str) -> None:
    stack.client("dynamodb").update_item(
        TableName=stack.table, Key=item_key(OPEN, run), UpdateExpression="REMOVE held"
    )


def tally(stack: Stack, run: str, counter: str) -> int:
    """Add one to a counter on the ticket, and return it."""
    updated = stack.client("dynamodb").update_item(
        TableName=stack.table,
        Key=item_key(OPEN, run),
        UpdateExpression="ADD #counter :one",
        ExpressionAttributeNames={"#counter": counter},
        ExpressionAttributeValues={":one": {"N": "1"}},
        ReturnValues="UPDATED_NEW",
    )
    return int(updated["Attributes"][counter]["N"])


def close_run(stack: Stack, run: str) -> None:
    stack.client("dynamodb").delete_item(TableName=stack.table, Key=item_key(OPEN, run))


def save_ending(stack: Stack, run: str, ending: Ending) -> bool:
    return put_once(stack, item_key(ENDED, run) | _body(ending))


def ending_of(stack: Stack, run: str) -> Ending | None:
    body = _read(stack, ENDED, run)
    return None if body is None else msgspec.json.decode(body, type=Ending)


def _body(value: Struct) -> dict[str, dict[str, str]]:
    return {"body": {"S": msgspec.json.encode(value).decode()}}


def _read(stack: Stack, partition: str, run: str) -> str | None:
    found = stack.client("dynamodb").get_item(
        TableName=stack.table, Key=item_key(partition, run), ConsistentRead=True
    )
    return found["Item"]["body"]["S"] if "Item" in found else None
