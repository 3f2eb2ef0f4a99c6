"""The deployed stack: its queue, its table, its bucket and its metrics."""

import base64
import os
import string
import sys
import tempfile
import time
import zipfile
import zlib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import msgspec
from msgspec import Struct
from yarl import URL

from shinpan.calls import Outcome, Request, digest
from shinpan.errors import InputError, ShinpanError
from shinpan.providers.bedrock import aws_session
from shinpan.providers.http import proxy_for
from shinpan.reports.github import Commit
from shinpan.result import Decision, Position, Result
from shinpan.suite.models import Model
from shinpan.suite.schema import Gate, PositionLimits

_PURPOSE = "The AWS gate"

# Ten such values fit in one SQS batch of 1 MiB, and one in a DynamoDB item. In Base64 a character is a byte,
# and SQS refuses none of them.
MAX_INLINE_BYTES = 100_000
_IN_S3 = "s3:"

_OPEN, _ENDED = "open", "ended"  # partition keys; the template lets submitters write only the first
_LEASE_SECONDS = 900  # the aggregator's timeout
_KEPT_SECONDS = 7 * 86_400
_MOST_KEYS = 100  # in one BatchGetItem

_MESSAGES_BATCH = 10
_SEND_ATTEMPTS = 3

# The template's alarms and the dashboard read the names of the metrics.
_NAMESPACE = "shinpan"
_ALL_TASKS = "(all)"

_FEWEST_PAIRS = 20  # under this, a task's figure is noise, and raises no alarm unless it has its own limit
_METRICS_BATCH = 500

# Polars, SciPy and the like are past Lambda's size limit together, so they travel in an inner archive.
ARCHIVE = "libraries.zip"

Record = Mapping[str, Any]  # a message as Lambda hands it over


@dataclass(frozen=True)
class Stack:
    name: str
    region: str | None
    queue: str
    bucket: str
    table: str
    package: str = ""  # the name of the deployed Lambda package
    _clients: dict[str, Any] = field(default_factory=dict, repr=False, compare=False)

    def client(self, service: str) -> Any:
        if service not in self._clients:
            self._clients[service] = _client(service, self.region)
        return self._clients[service]

    def put(self, key: str, content: bytes) -> None:
        self.client("s3").put_object(Bucket=self.bucket, Key=key, Body=content)

    def get(self, key: str) -> bytes:
        return bytes(self.client("s3").get_object(Bucket=self.bucket, Key=key)["Body"].read())

    def holds(self, key: str) -> bool:
        return bool(self.client("s3").list_objects_v2(Bucket=self.bucket, Prefix=key)["KeyCount"])


def input_key(run: str) -> str:
    return f"runs/{run}/order"


def store_key(run: str) -> str:
    """Name the file that the submitter hands in: its stored replies, or a waiting run once it is judged."""
    return f"runs/{run}/store.sqlite"


def result_key(run: str, file: str) -> str:
    return f"results/{run}/{file}"


def _client(service: str, region: str | None) -> Any:
    """Make a client. AWS_ENDPOINT_URL may be plain http, where a proxy would read the session's token."""
    session = aws_session(region, _PURPOSE)
    client = session.client(service)
    url = URL(client.meta.endpoint_url)
    if url.scheme == "https" or proxy_for(url, with_key=True):
        return client
    from botocore.config import Config

    return session.client(service, config=Config(proxies={}))


def find_stack(name: str, region: str | None) -> Stack:
    remedy = "Check the AWS credentials, `aws.stack` and `aws.region`. docs/aws.md says how to deploy it."
    with explaining_errors(f"The stack '{name}' cannot be found", remedy, InputError):
        [found] = _client("cloudformation", region).describe_stacks(StackName=name)["Stacks"]
    outputs = {each["OutputKey"]: each["OutputValue"] for each in found.get("Outputs", ())}
    if not outputs.keys() >= {"Queue", "Bucket", "Table", "Package"}:
        raise InputError(f"The stack '{name}' is not shinpan's, or is still being created. {remedy}")
    return Stack(name, region, outputs["Queue"], outputs["Bucket"], outputs["Table"], outputs["Package"])


def own_stack() -> Stack:
    """Return the stack that this Lambda function is part of."""
    name, queue, bucket, table = (
        os.environ[f"SHINPAN_{part}"] for part in ("STACK", "QUEUE", "BUCKET", "TABLE")
    )
    return Stack(name, None, queue, bucket, table)


@contextmanager
def explaining_errors(
    what: str = "AWS refused a call",
    remedy: str = "Check that the credentials are current, and are those of the stack's submitter role.",
    kind: type[ShinpanError] = ShinpanError,
) -> Iterator[None]:
    from botocore.exceptions import BotoCoreError, ClientError

    try:
        yield
    except (BotoCoreError, ClientError) as error:
        raise kind(f"{what} ({error}). {remedy}") from None


def compressed(value: object) -> bytes:
    return zlib.compress(msgspec.msgpack.encode(value))


def decompressed(content: bytes, kind: Any) -> Any:
    return msgspec.msgpack.decode(zlib.decompress(content), type=kind)


def pack(stack: Stack, value: object, key_if_large: str) -> str:
    """Return a value as ASCII text that fits a message or an item, or else a pointer to it in S3."""
    content = compressed(value)
    if len(text := base64.b64encode(content).decode()) <= MAX_INLINE_BYTES:
        return text
    stack.put(key_if_large, content)
    return _IN_S3 + key_if_large


def unpack(stack: Stack, text: str, kind: Any) -> Any:
    in_s3 = text.startswith(_IN_S3)
    return decompressed(stack.get(text.removeprefix(_IN_S3)) if in_s3 else base64.b64decode(text), kind)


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
    """Write an item, or return False where it is there already. The first one stays."""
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
    _put_once(stack, _item_key(_OPEN, opened.run) | _body(opened) | _expiry())


def open_runs(stack: Stack) -> list[str]:
    return [item["sk"]["S"] for page in _pages_of(stack, _OPEN) for item in page["Items"]]


def is_open(stack: Stack, run: str) -> bool:
    return _read(stack, _OPEN, run) is not None


def claim_run(stack: Stack, run: str) -> OpenRun | None:
    """Take the lease on a run and return it, unless it is closed or another aggregator holds it."""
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


def release_run(stack: Stack, run: str) -> None:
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
    return stack.client("dynamodb").update_item(TableName=stack.table, Key=_item_key(_OPEN, run), **update)


def close_run(stack: Stack, run: str) -> None:
    stack.client("dynamodb").delete_item(TableName=stack.table, Key=_item_key(_OPEN, run))


def save_ended_run(stack: Stack, run: str, ended: EndedRun) -> bool:
    return _put_once(stack, _item_key(_ENDED, run) | _body(ended))


def ended_run(stack: Stack, run: str) -> EndedRun | None:
    body = _read(stack, _ENDED, run)
    return None if body is None else msgspec.json.decode(body, type=EndedRun)


def _body(value: Struct) -> dict[str, dict[str, str]]:
    return {"body": {"S": msgspec.json.encode(value).decode()}}


def _read(stack: Stack, partition: str, run: str) -> str | None:
    found = stack.client("dynamodb").get_item(
        TableName=stack.table, Key=_item_key(partition, run), ConsistentRead=True
    )
    return found["Item"]["body"]["S"] if "Item" in found else None


def save_outcome(stack: Stack, run: str, key: str, outcome: Outcome) -> None:
    """Keep a request's first outcome, so that a message that is delivered twice changes nothing."""
    payload = pack(stack, outcome, f"outcomes/{run}/{digest(outcome)}")
    _put_once(stack, _item_key(_partition(run), key) | {"body": {"S": payload}} | _expiry())


def outcomes_of(stack: Stack, run: str, keys: Sequence[str]) -> dict[str, Outcome]:
    """Return the outcomes that have arrived. A key that DynamoDB had no time for reads as not yet there."""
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


class CallSettings(Struct, frozen=True):
    """All that a submitter may say of how a model is called. An address or a key's name is not among it."""

    model: str
    region: str | None
    timeout: float
    retries: int


class QueuedRequest(Struct, frozen=True):
    request: Request
    settings: CallSettings = msgspec.field(name="driving")  # as deployed stacks read it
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
    while batch := list(islice(entries, _MESSAGES_BATCH)):
        _send(stack, [entry | {"Id": str(number)} for number, entry in enumerate(batch)])


def spare_calls_of(requests: Collection[Request], spare: int | None) -> dict[Request, int]:
    """Share out what the first attempts leave of the budget, since nobody waits to grant retries."""
    if spare is None or not requests:
        return {}
    each, rest = divmod(max(spare, 0), len(requests))
    return {request: each + (place < rest) for place, request in enumerate(requests)}


def address_of(record: Record) -> tuple[str, str]:
    """Return the run and the request's key. They stand outside the body, so a broken one is still counted."""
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
    for _ in range(_SEND_ATTEMPTS):
        answer = stack.client("sqs").send_message_batch(QueueUrl=stack.queue, Entries=entries)
        refused = {each["Id"]: each["Code"] for each in answer.get("Failed", ())}
        if not (entries := [entry for entry in entries if entry["Id"] in refused]):
            return
    raise ShinpanError(f"SQS refused a request ({refused[entries[0]['Id']]}). Submit the suite again.")


class Metric(NamedTuple):
    name: str
    value: float
    dimensions: Mapping[str, str]  # beside Stack, which every metric has


DEAD_LETTER = Metric("DeadLetters", 1, {})


def decision_metric(decision: Decision | None) -> Metric:
    return Metric("Decisions", 1, {"Decision": decision or "none"})


def metrics_of(name: str, result: Result, gate: Gate, missing_share: float) -> Iterator[Metric]:
    yield decision_metric(result.decision)
    yield Metric("MissingShare", missing_share, {"Suite": name})
    if result.usage.cost is not None:
        yield Metric("Cost", result.usage.cost, {"Suite": name})
    for position in result.position:
        yield from _position_metrics(position, gate)


def publish(stack: Stack, metrics: Sequence[Metric]) -> None:
    data = [
        {
            "MetricName": metric.name,
            "Value": metric.value,
            "Dimensions": [
                {"Name": name, "Value": _ascii(value)}
                for name, value in {"Stack": stack.name, **metric.dimensions}.items()
            ],
        }
        for metric in metrics
    ]
    for start in range(0, len(data), _METRICS_BATCH):
        stack.client("cloudwatch").put_metric_data(
            Namespace=_NAMESPACE, MetricData=data[start : start + _METRICS_BATCH]
        )


def _position_metrics(position: Position, gate: Gate) -> Iterator[Metric]:
    """Yield position bias and its distance to the limit: an alarm has one threshold, but tasks differ."""
    if position.consistency is None or position.fairness is None:
        return
    where = {"Judge": position.judge or "judge", "Task": position.task or _ALL_TASKS}
    yield Metric("PositionConsistency", position.consistency, where)
    yield Metric("PreferenceFairness", position.fairness, where)
    own = gate.tasks.get(position.task or "")
    if position.task is None or own or position.pairs >= _FEWEST_PAIRS:
        own = own or PositionLimits()
        least = gate.min_consistency if own.min_consistency is None else own.min_consistency
        most = gate.max_fairness if own.max_fairness is None else own.max_fairness
        yield Metric("ConsistencyHeadroom", round(position.consistency - least, 10), {})
        yield Metric("FairnessHeadroom", round(most - abs(position.fairness), 10), {})


def _ascii(value: str) -> str:
    """Percent-encode Japanese and the like, since CloudWatch takes only ASCII in a dimension."""
    return quote(value.strip(), safe=string.punctuation + " ")[:1024] or "-"


@cache
def unpack_libraries() -> None:
    """Unpack the inner archive. Outside the Lambda package there is none, and the libraries are installed."""
    archive = Path(__file__).parents[2] / ARCHIVE
    if not archive.exists():
        return
    # Lambda keeps its temporary folder when it restarts a crashed function, so the place is always the same.
    folder = Path(tempfile.gettempdir(), "shinpan-libraries")
    with zipfile.ZipFile(archive) as libraries:
        libraries.extractall(folder)
    sys.path.append(str(folder))
