"""The deployed stack: where its parts are, and clients for them."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from yarl import URL

from shinpan.errors import InputError, ShinpanError
from shinpan.providers.bedrock import aws_session
from shinpan.providers.proxies import proxy_for

_PURPOSE = "The AWS gate"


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
    """What the submitter hands in: the replies it has already, or a waiting run once that is judged."""
    return f"runs/{run}/store.sqlite"


def result_key(run: str, file: str) -> str:
    return f"results/{run}/{file}"


def _client(service: str, region: str | None) -> Any:
    """AWS_ENDPOINT_URL may be plain http, where a proxy would read the session's token."""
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
    """The stack that this Lambda function is part of."""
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
