"""One request as an SQS message."""

from collections.abc import Collection, Iterable, Mapping
from itertools import islice
from typing import Any

from msgspec import Struct, field

from shinpan.aws.dynamodb import OpenRun
from shinpan.aws.payloads import pack
from shinpan.aws.stack import Stack
from shinpan.calls import Request
from shinpan.errors import ShinpanError
from shinpan.suite.models import Model

Record = Mapping[str, Any]  # a message as Lambda hands it over

_BATCH = 10
_ATTEMPTS = 3


class CallSettings(Struct, frozen=True):
    """All that a submitter may say of how a model is called. An address or a key's name is not among it."""

    model: str
    region: str | None
    timeout: float
    retries: int


class QueuedRequest(Struct, frozen=True):
    request: Request
    settings: CallSettings = field(name="driving")  # as deployed stacks read it
    deadline: float
    spare_calls: int | None = None  # the retries that `budget.calls` has room for


def send_requests(
    stack: Stack,
    opened: OpenRun,
    model: Model,
    requests: Iterable[Request],
    spare_calls: Mapping[Request, int] | None = None,
) -> None:
    settings = CallSettings(model.model, model.region, model.timeout, model.retries)
    messages = (
        QueuedRequest(each, settings, opened.deadline, (spare_calls or {}).get(each)) for each in requests
    )
    entries = (_entry(stack, opened.run, message) for message in messages)
    while batch := list(islice(entries, _BATCH)):
        _send(stack, [entry | {"Id": str(number)} for number, entry in enumerate(batch)])


def spare_calls_of(requests: Collection[Request], spare: int | None) -> dict[Request, int]:
    """Nobody waits to grant retries, so what the first attempts leave of the budget is shared out."""
    if spare is None or not requests:
        return {}
    each, rest = divmod(max(spare, 0), len(requests))
    return {request: each + (place < rest) for place, request in enumerate(requests)}


def address_of(record: Record) -> tuple[str, str]:
    """The run and the request's key. They stand outside the body, so a broken one is still accounted for."""
    run, key = (record["messageAttributes"][name]["stringValue"] for name in ("run", "key"))
    return run, key


def _entry(stack: Stack, run: str, message: QueuedRequest) -> dict[str, Any]:
    address = {"run": run, "key": message.request.key}
    return {
        "MessageBody": pack(stack, message, f"runs/{run}/requests/{address['key']}"),
        "MessageAttributes": {
            name: {"DataType": "String", "StringValue": value} for name, value in address.items()
        },
    }


def _send(stack: Stack, entries: list[dict[str, Any]]) -> None:
    for _ in range(_ATTEMPTS):
        answer = stack.client("sqs").send_message_batch(QueueUrl=stack.queue, Entries=entries)
        refused = {each["Id"]: each["Code"] for each in answer.get("Failed", ())}
        if not (entries := [entry for entry in entries if entry["Id"] in refused]):
            return
    raise ShinpanError(f"SQS refused a request ({refused[entries[0]['Id']]}). Submit the suite again.")
