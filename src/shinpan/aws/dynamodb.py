"""The stack's table: open runs, the outcome of each of their requests, and the runs that have ended."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import msgspec
from msgspec import Struct

from shinpan.aws.payloads import pack, unpack
from shinpan.aws.stack import Stack
from shinpan.calls import Outcome, digest
from shinpan.github.client import Commit
from shinpan.result import Decision, Position

OPEN, ENDED = "open", "ended"  # partition keys; the template lets submitters write only the first
_LEASE_SECONDS = 900  # the aggregator's timeout
_KEPT_SECONDS = 7 * 86_400
_MOST_KEYS = 100  # in one BatchGetItem


class OpenRun(Struct, frozen=True, kw_only=True):
    run: str
    name: str
    deadline: float  # seconds since the epoch
    calls: int | None = None  # of a detached run. A waiting one is complete when its submitter hands it in
    commit: Commit | None = None

    @property
    def is_overdue(self) -> bool:
        return time.time() > self.deadline


class EndedRun(Struct, frozen=True, kw_only=True):
    decision: Decision | None
    exit_code: int
    headline: str
    has_result: bool = False  # in S3. A run that could not even be analysed has none
    position: tuple[Position, ...] = ()


def _item_key(partition: str, name: str) -> dict[str, dict[str, str]]:
    return {"pk": {"S": partition}, "sk": {"S": name}}


def _expiry() -> dict[str, dict[str, str]]:
    return {"expires": {"N": str(int(time.time()) + _KEPT_SECONDS)}}


def _put_once(stack: Stack, item: Mapping[str, Any]) -> bool:
    """False where the item is there already. The first one stays."""
    dynamodb = stack.client("dynamodb")
    try:
        dynamodb.put_item(TableName=stack.table, Item=item, ConditionExpression="attribute_not_exists(pk)")
    except dynamodb.exceptions.ConditionalCheckFailedException:
        return False
    return True


def _pages_of(stack: Stack, partition: str, **options: str) -> Iterator[dict[str, Any]]:
    query = stack.client("dynamodb").get_paginator("query")
    yield from query.paginate(
        TableName=stack.table,
        KeyConditionExpression="pk = :pk",
        ExpressionAttributeValues={":pk": {"S": partition}},
        ConsistentRead=True,
        **options,
    )


def save_open_run(stack: Stack, opened: OpenRun) -> None:
    _put_once(stack, _item_key(OPEN, opened.run) | _body(opened) | _expiry())


def open_runs(stack: Stack) -> list[str]:
    return [item["sk"]["S"] for page in _pages_of(stack, OPEN) for item in page["Items"]]


def is_open(stack: Stack, run: str) -> bool:
    return _read(stack, OPEN, run) is not None


def claim(stack: Stack, run: str) -> OpenRun | None:
    """The run, unless it is closed or another aggregator holds it."""
    now = int(time.time())
    try:
        item = _update(
            stack,
            run,
            UpdateExpression="SET held = :until",
            ConditionExpression="attribute_exists(pk) AND (attribute_not_exists(held) OR held < :now)",
            ExpressionAttributeValues={":now": {"N": str(now)}, ":until": {"N": str(now + _LEASE_SECONDS)}},
            ReturnValues="ALL_NEW",
        )["Attributes"]
    except stack.client("dynamodb").exceptions.ConditionalCheckFailedException:
        return None
    return msgspec.json.decode(item["body"]["S"], type=OpenRun)


def release(stack: Stack, run: str) -> None:
    _update(stack, run, UpdateExpression="REMOVE held")


def await_calls(stack: Stack, opened: OpenRun, calls: int) -> None:
    """Begin a further round, which is complete once the run has so many outcomes."""
    _update(
        stack,
        opened.run,
        UpdateExpression="SET body = :body REMOVE attempts",
        ExpressionAttributeValues={":body": _body(msgspec.structs.replace(opened, calls=calls))["body"]},
    )


def increment(stack: Stack, run: str, counter: str) -> int:
    """Add one to a counter of the open run, and return it."""
    updated = _update(
        stack,
        run,
        UpdateExpression="ADD #counter :one",
        ExpressionAttributeNames={"#counter": counter},
        ExpressionAttributeValues={":one": {"N": "1"}},
        ReturnValues="UPDATED_NEW",
    )
    return int(updated["Attributes"][counter]["N"])


def _update(stack: Stack, run: str, **update: object) -> Any:
    return stack.client("dynamodb").update_item(TableName=stack.table, Key=_item_key(OPEN, run), **update)


def close_run(stack: Stack, run: str) -> None:
    stack.client("dynamodb").delete_item(TableName=stack.table, Key=_item_key(OPEN, run))


def save_ended_run(stack: Stack, run: str, ended: EndedRun) -> bool:
    return _put_once(stack, _item_key(ENDED, run) | _body(ended))


def ended_run(stack: Stack, run: str) -> EndedRun | None:
    body = _read(stack, ENDED, run)
    return None if body is None else msgspec.json.decode(body, type=EndedRun)


def _body(value: Struct) -> dict[str, dict[str, str]]:
    return {"body": {"S": msgspec.json.encode(value).decode()}}


def _read(stack: Stack, partition: str, run: str) -> str | None:
    found = stack.client("dynamodb").get_item(
        TableName=stack.table, Key=_item_key(partition, run), ConsistentRead=True
    )
    return found["Item"]["body"]["S"] if "Item" in found else None


def save_outcome(stack: Stack, run: str, key: str, outcome: Outcome) -> None:
    """The first outcome stays, so a message that is delivered twice changes nothing."""
    payload = pack(stack, outcome, f"outcomes/{run}/{digest(outcome)}")
    _put_once(stack, _item_key(_partition(run), key) | {"body": {"S": payload}} | _expiry())


def outcomes_of(stack: Stack, run: str, keys: Sequence[str]) -> dict[str, Outcome]:
    """Those that have arrived. A key that DynamoDB had no time for reads as not yet there."""
    items = []
    for start in range(0, len(keys), _MOST_KEYS):
        wanted = [_item_key(_partition(run), key) for key in keys[start : start + _MOST_KEYS]]
        found = stack.client("dynamodb").batch_get_item(
            RequestItems={stack.table: {"Keys": wanted, "ConsistentRead": True}}
        )
        items += found["Responses"].get(stack.table, ())
    return _by_key(stack, items)


def all_outcomes(stack: Stack, run: str) -> dict[str, Outcome]:
    return _by_key(stack, (item for page in _pages_of(stack, _partition(run)) for item in page["Items"]))


def count_outcomes(stack: Stack, run: str) -> int:
    return sum(page["Count"] for page in _pages_of(stack, _partition(run), Select="COUNT"))


def _partition(run: str) -> str:
    return f"run#{run}"


def _by_key(stack: Stack, items: Iterable[Mapping[str, Any]]) -> dict[str, Outcome]:
    return {item["sk"]["S"]: unpack(stack, item["body"]["S"], Outcome) for item in items}
