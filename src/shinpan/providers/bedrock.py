"""Amazon Bedrock's Converse API. boto3 finds the credentials and signs; the call itself is plain HTTP."""

import dataclasses
import functools
import os
from typing import TYPE_CHECKING

import msgspec
from msgspec import Struct, field
from yarl import URL

from shinpan.calls import Cause, Outcome, Reply, Request, Tokens, tokens_in
from shinpan.errors import InputError, missing_extra
from shinpan.providers.anthropic import MAX_TOKENS, without_bounds
from shinpan.providers.http import BEARER, Endpoint, Headers, NoCredentials, find_endpoint, path_part
from shinpan.providers.secrets import secrets_in_environment
from shinpan.providers.spec import Steps
from shinpan.providers.step_downs import AS_WRITTEN
from shinpan.providers.wire import Body, TextPart, WireSpec, unfinished, without_unset
from shinpan.suite.models import Model

if TYPE_CHECKING:
    from boto3 import Session

_STOP_CAUSES: dict[str, Cause] = {
    "max_tokens": "truncated",
    "refusal": "refused",
    "schema_enforcement_failed": "schema_failed",
    "guardrail_intervened": "filtered",
    "content_filtered": "filtered",
    "model_context_window_exceeded": "context_overflow",
}


def aws_session(region: str | None, purpose: str) -> "Session":
    try:
        import boto3
        from botocore.exceptions import BotoCoreError
    except ImportError as error:
        raise missing_extra(purpose, "aws") from error
    try:
        session = boto3.Session(region_name=region or os.environ.get("AWS_REGION"))
    except BotoCoreError as error:
        raise InputError(f"{purpose} cannot read the AWS settings: {error}") from error
    if not session.region_name:
        raise InputError(f"{purpose} needs a region. Set AWS_REGION, or `region` in the suite.")
    return session


def endpoint(model: Model, base_url: str | None) -> Endpoint:
    session = aws_session(model.region, f"The {model.role} {model.model}")
    url = f"https://bedrock-runtime.{session.region_name}.amazonaws.com"
    found = find_endpoint(model, base_url, url, {"AWS_BEARER_TOKEN_BEDROCK": BEARER}, needs_key=False)
    if found.headers:
        return found
    secrets = (*found.secrets, *secrets_in_environment())
    return dataclasses.replace(found, sign=functools.partial(_signature, session), secrets=secrets)


def _signature(session: "Session", url: URL, content: bytes) -> Headers:
    from botocore.auth import SigV4Auth
    from botocore.awsrequest import AWSRequest
    from botocore.exceptions import BotoCoreError, ClientError

    request = AWSRequest("POST", str(url), {"Content-Type": "application/json"}, content)
    try:
        credentials = session.get_credentials()
        frozen = credentials and credentials.get_frozen_credentials()
        SigV4Auth(frozen, "bedrock", session.region_name).add_auth(request)
    except (BotoCoreError, ClientError) as error:
        raise NoCredentials(f"AWS credentials: {error}") from error
    return dict(request.headers)


def path(model: Model) -> str:
    return f"/model/{path_part(model.model_name)}/converse"


def body(request: Request, steps: Steps) -> Body:
    # With none, Claude stops at 4,096 tokens, whatever its own limit.
    limit = request.max_tokens or (None if steps & {"other_max_tokens", AS_WRITTEN} else MAX_TOKENS)
    fields = without_unset(
        messages=[{"role": role, "content": [{"text": text}]} for role, text in request.dialogue],
        inferenceConfig=without_unset(temperature=request.temperature, maxTokens=limit),
    )
    if request.instructions:
        cached = [] if "no_prompt_cache" in steps else [{"cachePoint": {"type": "default"}}]
        fields["system"] = [{"text": request.instructions}, *cached]
    if request.schema:
        structure = {"jsonSchema": {"name": "judgment", "schema": without_bounds(request.schema)}}
        fields["outputConfig"] = {"textFormat": {"type": "json_schema", "structure": structure}}
    return fields


class _ConverseMessage(Struct):
    content: tuple[TextPart, ...] = ()


class _ConverseOutput(Struct):
    message: _ConverseMessage = field(default_factory=_ConverseMessage)


class _ConverseResponse(Struct, rename="camel"):
    stop_reason: str
    output: _ConverseOutput = field(default_factory=_ConverseOutput)
    usage: object = None


def read(content: bytes) -> Outcome:
    response = msgspec.json.decode(content, type=_ConverseResponse)
    tokens = tokens_in(response.usage) or Tokens()
    text = "".join(block.text for block in response.output.message.content)
    if response.stop_reason not in ("end_turn", "stop_sequence"):
        return unfinished(response.stop_reason, _STOP_CAUSES, tokens, text)
    return Reply(text=text, tokens=tokens)


SPEC = WireSpec(
    endpoint,
    path,
    body,
    read,
    url_variable="AWS_ENDPOINT_URL_BEDROCK_RUNTIME",
    priced_as="aws",
    tier_multiples={"flex": 0.5, "priority": 1.75},
    marks_cache=lambda model: True,
    runs_on_aws=True,
)
