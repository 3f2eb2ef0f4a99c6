"""What the providers' batch APIs have in common. Bodies and replies are those of single calls."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import msgspec
from msgspec import Struct
from yarl import URL

from shinpan.calls import Failure, Outcome
from shinpan.providers.faults import http_failure
from shinpan.providers.step_downs import Steps

if TYPE_CHECKING:
    from shinpan.providers.connection import Connection

EXPIRED = Failure("expired", "The batch expired or was cancelled before this request's turn.")


class BatchEnd(Struct, frozen=True):
    results: tuple[URL, ...]
    unanswered: Failure = EXPIRED  # the outcome of requests that the results lack


@dataclass(frozen=True)
class BatchApi(ABC):
    connection: "Connection"
    max_requests: ClassVar[int]
    max_bytes: ClassVar[int]

    @abstractmethod
    def entry(self, custom_id: str, body: bytes, steps: Steps) -> bytes: ...

    @abstractmethod
    async def submit(self, entries: list[bytes]) -> str | Failure:
        """The new batch's id."""

    @abstractmethod
    async def poll(self, batch_id: str) -> BatchEnd | Failure | None:
        """None while the batch is running."""

    @abstractmethod
    def result(self, line: bytes, read: Callable[[bytes], Outcome]) -> tuple[str, Outcome]:
        """A custom id, with its outcome."""

    def _failure(self, status: int, error: object) -> Failure:
        return http_failure(status, msgspec.json.encode(error), {}, self.connection.endpoint.secrets)

    def _url(self, path: str) -> URL:
        return self.connection.endpoint.url(path)


class _Created(Struct):
    id: str


def read_id(content: bytes) -> str:
    return msgspec.json.decode(content, type=_Created).id


class BatchError(Struct):
    type: str | None = None
    code: str | None = None
    message: str | None = None
