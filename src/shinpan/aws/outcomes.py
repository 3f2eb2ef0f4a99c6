"""What came of each request of a run, in DynamoDB under the request's key."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from shinpan.aws.payloads import pack
from shinpan.aws.payloads import unpack
from shinpan.aws.stack import Stack
from shinpan.aws.dynamodb import expiry
from shinpan.aws.dynamodb import item_key
from shinpan.aws.dynamodb import pages_of
from shinpan.aws.dynamodb import put_once
from shinpan.calls import Outcome, digest

_MOST_KEYS = 100  # in one BatchGetItem


def save_outcome(stack: Stack, run: str, key: str, outcome: Outcome) -> None:
    """The first outcome stays, so a message that is delivered twice changes nothing."""
    parcel = pack(stack, outcome, f"outcomes/{run}/{digest(outcome)}")
    put_once(stack, item_key(_partition(run), key) | {"body": {"S": parcel}} | expiry())


def outcomes_of(stack: Stack, run: str, keys: Sequence[str]) -> dict[str, Outcome]:
    """Those that have arrived. A key that DynamoDB had no time for reads as not yet there."""
    items = []
    for start in range(0, len(keys), _MOST_KEYS):
        wanted = [item_key(_partition(run), key) for key in keys[start : start + _MOST_KEYS]]
        found = stack.client("dynamodb").batch_get_item(
            RequestItems={stack.table: {"Keys": wanted, "ConsistentRead": True}}
        )
        items += found["Responses"].get(stack.table, ())
    return _by_key(stack, items)


def all_outcomes(stack: Stack, run: str) -> dict[str, Outcome]:
    return _by_key(stack, (item for page in pages_of(stack, _partition(run)) for item in page["Items"]))


def count_outcomes(stack: Stack, run: str) -> int:
    return sum(page["Count"] for page in pages_of(stack, _partition(run), Select="COUNT"))


def _partition(run: str) -> str:
    return f"run#{run}"


def _by_key(stack: Stack, items: Iterable[Mapping[str, Any]]) -> dict[str, Outcome]:
    return {item["sk"]["S"]: unpack(stack, item["body"]["S"], Outcome) for item in items}
