"""Amazon Bedrock's Converse API. boto3 finds the credentials and signs; the call itself is plain HTTP."""

import dataclasses
import functools
import os
from typing import TYPE_CHECKING

import msgspec
from msgspec import Struct, field
from yarl import URL

from shinpan.calls import Cause, Outcome, Reply, Request, Tokens
from shinpan.errors import InputError, missing_extra
from shinpan.providers.anthropic import without_bounds
from shinpan.providers.endpoint import BEARER, Endpoint, Headers, NoCredentials, find_endpoint, path_part
from shinpan.providers.secrets import secrets_in_environment
from shinpan.providers.step_downs import Steps
from shinpan.providers.wire import Body, Wire, given, unfinished
from shinpan.suite.models import Judge

if TYPE_CHECKING:
    from boto3 import Session

_ENDINGS: dict[str, Cause] = {
    "max_tokens": "truncated",
    "refusal": "refused",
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


def endpoint(judge: Judge) -> Endpoint:
    session = aws_session(judge.region, f"The judge {judge.model}")
    url = f"https://bedrock-runtime.{session.region_name}.amazonaws.com"
    found = find_endpoint(judge, url, {"AWS_BEARER_TOKEN_BEDROCK": BEARER}, needs_key=False)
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


def path(judge: Judge) -> str:
    return f"/model/{path_part(judge.model_name)}/converse"


def body(request: Request, steps: Steps) -> Body:
    fields = given(
        messages=[{"role": "user", "content": [{"text": request.case_text}]}],
        inferenceConfig=given(temperature=request.temperature, maxTokens=request.max_tokens),
    )
    if request.instructions:
        cached = [] if "no_prompt_cache" in steps else [{"cachePoint": {"type": "default"}}]
        fields["system"] = [{"text": request.instructions}, *cached]
    if request.schema:
        structure = {"jsonSchema": {"name": "judgment", "schema": without_bounds(request.schema)}}
        fields["outputConfig"] = {"textFormat": {"type": "json_schema", "structure": structure}}
    return fields


class _Block(Struct):
    text: str = ""  # reasoning blocks have none


class _Message(Struct):
    content: tuple[_Block, ...] = ()


class _Output(Struct):
    message: _Message = field(default_factory=_Message)


class _Usage(Struct, rename="camel"):
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_input_tokens: int = 0
    cache_write_input_tokens: int = 0


class _Response(Struct, rename="camel"):
    stop_reason: str
    output: _Output = field(default_factory=_Output)
    usage: _Usage = field(default_factory=_Usage)


def read(content: bytes) -> Outcome:
    response = msgspec.json.decode(content, type=_Response)
    usage = response.usage
    tokens = Tokens(
        input=usage.input_tokens + usage.cache_read_input_tokens + usage.cache_write_input_tokens,
        output=usage.output_tokens,
        cache_read=usage.cache_read_input_tokens,
        cache_write=usage.cache_write_input_tokens,
    )
    if response.stop_reason not in ("end_turn", "stop_sequence"):
        return unfinished(response.stop_reason, _ENDINGS, tokens)
    return Reply(text="".join(block.text for block in response.output.message.content), tokens=tokens)


WIRE = Wire(endpoint, path, body, read, "AWS_ENDPOINT_URL_BEDROCK_RUNTIME")
