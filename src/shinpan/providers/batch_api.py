"""OpenAI's and Anthropic's batch APIs. Bodies and replies are those of single calls."""

import io
from dataclasses import dataclass
from typing import ClassVar, Protocol

import aiohttp
import msgspec
from msgspec import Raw, Struct
from yarl import URL

from shinpan.calls import Failure, Outcome
from shinpan.providers import anthropic, openai
from shinpan.providers.connection import Connection
from shinpan.providers.endpoint import path_part
from shinpan.providers.faults import http_failure
from shinpan.providers.logprobs import ABSENT

EXPIRED = Failure("expired", "The batch expired or was cancelled before this request's turn.")

_ANTHROPIC_STATUSES = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
}


class Ending(Struct, frozen=True):
    results: tuple[URL, ...]
    unanswered: Failure = EXPIRED  # the outcome of requests that the results lack
    too_large: bool = False  # for this account's queue


class BatchApi(Protocol):
    max_requests: ClassVar[int]
    max_bytes: ClassVar[int]

    @property
    def connection(self) -> Connection: ...

    def entry(self, custom_id: str, body: bytes) -> bytes: ...

    async def submit(self, entries: list[bytes]) -> str | Failure:
        """The new batch's id."""

    async def ending(self, batch_id: str) -> Ending | Failure | None:
        """None while the batch is running."""

    def result(self, line: bytes) -> tuple[str, Outcome]:
        """A custom id, with its outcome."""


class _Created(Struct):
    id: str


def _read_id(content: bytes) -> str:
    return msgspec.json.decode(content, type=_Created).id


class _Error(Struct):
    type: str | None = None
    code: str | None = None
    message: str | None = None


class _Errors(Struct):
    data: list[_Error] | None = None


class _OpenAIBatch(Struct):
    status: str
    output_file_id: str | None = None
    error_file_id: str | None = None
    errors: _Errors | None = None


class _Response(Struct):
    status_code: int
    body: Raw = ABSENT


class _OpenAILine(Struct):
    custom_id: str
    response: _Response | None = None
    error: _Error | None = None


@dataclass(frozen=True)
class OpenAIBatches:
    connection: Connection
    max_requests: ClassVar[int] = 50_000
    max_bytes: ClassVar[int] = 199_000_000
    _ENDPOINT: ClassVar[str] = "/v1/chat/completions"

    def entry(self, custom_id: str, body: bytes) -> bytes:
        fields = {"custom_id": custom_id, "method": "POST", "url": self._ENDPOINT, "body": Raw(body)}
        return msgspec.json.encode(fields).replace(b"\n", b" ") + b"\n"

    async def submit(self, entries: list[bytes]) -> str | Failure:
        form = aiohttp.FormData({"purpose": "batch"})
        form.add_field("file", io.BytesIO(b"".join(entries)), filename="shinpan.jsonl")
        file_id = await self.connection.call(self._url("/files"), _read_id, form)
        if isinstance(file_id, Failure):
            return file_id
        batch = {"input_file_id": file_id, "endpoint": self._ENDPOINT, "completion_window": "24h"}
        return await self.connection.call(self._url("/batches"), _read_id, msgspec.json.encode(batch))

    async def ending(self, batch_id: str) -> Ending | Failure | None:
        return await self.connection.call(self._url(f"/batches/{path_part(batch_id)}"), self._read_ending)

    def _read_ending(self, content: bytes) -> Ending | None:
        batch = msgspec.json.decode(content, type=_OpenAIBatch)
        if batch.status == "failed":
            error = batch.errors.data[0] if batch.errors and batch.errors.data else _Error()
            return Ending((), self._failure(400, error), too_large=error.code == "token_limit_exceeded")
        if batch.status not in ("completed", "expired", "cancelled"):
            return None
        files = filter(None, [batch.output_file_id, batch.error_file_id])
        return Ending(tuple(self._url(f"/files/{path_part(file)}/content") for file in files))

    def result(self, line: bytes) -> tuple[str, Outcome]:
        item = msgspec.json.decode(line, type=_OpenAILine)
        if item.response is None:
            expired = item.error is None or item.error.code in ("batch_expired", "batch_cancelled")
            return item.custom_id, EXPIRED if expired else self._failure(500, item.error)
        if item.response.status_code != 200:
            return item.custom_id, self._failure(item.response.status_code, item.response.body)
        return item.custom_id, self.connection.outcome(openai.read, bytes(item.response.body))

    def _failure(self, status: int, error: object) -> Failure:
        return http_failure(status, msgspec.json.encode(error), {}, self.connection.endpoint.secrets)

    def _url(self, path: str) -> URL:
        return self.connection.endpoint.url(path)


class _AnthropicBatch(Struct):
    processing_status: str


class _ErrorResponse(Struct):
    error: _Error


class _Result(Struct):
    type: str
    message: Raw = ABSENT
    error: _ErrorResponse | None = None


class _AnthropicLine(Struct):
    custom_id: str
    result: _Result


@dataclass(frozen=True)
class AnthropicBatches:
    connection: Connection
    max_requests: ClassVar[int] = 100_000
    max_bytes: ClassVar[int] = 255_000_000

    def entry(self, custom_id: str, body: bytes) -> bytes:
        return msgspec.json.encode({"custom_id": custom_id, "params": Raw(body)})

    async def submit(self, entries: list[bytes]) -> str | Failure:
        batch = msgspec.json.encode({"requests": [Raw(entry) for entry in entries]})
        return await self.connection.call(self._url(""), _read_id, batch)

    async def ending(self, batch_id: str) -> Ending | Failure | None:
        def read(content: bytes) -> Ending | None:
            ended = msgspec.json.decode(content, type=_AnthropicBatch).processing_status == "ended"
            # The batch also names a `results_url`, but the key goes to no address that a reply chose.
            return Ending((self._url(f"/{path_part(batch_id)}/results"),)) if ended else None

        return await self.connection.call(self._url(f"/{path_part(batch_id)}"), read)

    def result(self, line: bytes) -> tuple[str, Outcome]:
        item = msgspec.json.decode(line, type=_AnthropicLine)
        if item.result.type == "succeeded":
            return item.custom_id, self.connection.outcome(anthropic.read, bytes(item.result.message))
        if item.result.error is None:
            return item.custom_id, EXPIRED
        error = item.result.error.error
        status = _ANTHROPIC_STATUSES.get(error.type or "", 500)
        secrets = self.connection.endpoint.secrets
        return item.custom_id, http_failure(status, msgspec.json.encode(error), {}, secrets)

    def _url(self, path: str) -> URL:
        return self.connection.endpoint.url(f"/v1/messages/batches{path}")
