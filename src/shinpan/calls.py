"""What goes to a model and what comes back: plain data that any executor can carry."""

import hashlib
import re
from typing import Literal

import msgspec
from msgspec import Struct

from shinpan.messages import message, section
from shinpan.text import Text


def digest(*parts: object) -> str:
    """A hash of canonical JSON, labelled with its algorithm (the first 128 bits of SHA-256)."""
    return "sha256:" + hashlib.sha256(msgspec.json.encode(parts, order="deterministic")).hexdigest()[:32]


class Request(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One call. It holds no secret and nothing random, so its content can name it.

    The request states what is wanted. A provider may send less to a model that accepts less, and the
    key stays the same. A new field needs a default, which keeps the keys of stored replies valid.
    """

    model: str  # with its provider, as in "openai:gpt-oss-120b"
    base_url: str | None = None
    instructions: str  # the part that cases share; it comes first, for prefix caching. May be empty
    case_text: str
    schema: str | None = None  # JSON text, because the order of its properties matters
    temperature: float | None = None
    max_tokens: int | None = None
    top_logprobs: int = 0
    parameters: str | None = None  # a JSON object of the user's own, merged into the body
    version: str | None = None  # the user's name for a model that changes behind one name
    function_id: str | None = None  # tells apart Python functions that go by one name
    repeat: int = 0
    reask: int = 0
    turns: tuple[tuple[str, str], ...] = ()  # a conversation's roles and texts, sent in place of `case_text`

    @property
    def key(self) -> str:
        return digest(self)

    @property
    def dialogue(self) -> tuple[tuple[str, str], ...]:
        """The role and text of each message after the instructions."""
        return self.turns or (("user", self.case_text),)

    @property
    def messages(self) -> list[dict[str, str]]:
        system = [{"role": "system", "content": self.instructions}] if self.instructions else []
        return [*system, *({"role": role, "content": text} for role, text in self.dialogue)]


class Tokens(Struct, frozen=True, omit_defaults=True):
    """Tokens of one call. `input` includes cache reads and writes; `output` includes reasoning."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    reasoning: int = 0


class Choice(Struct, frozen=True, array_like=True):
    """A token that may be part of a score or a verdict, and what the model weighed in its place."""

    start: int  # byte offset in Reply.spelled
    token: str
    alternatives: tuple[tuple[str, float], ...]  # (token, logprob), each once, the chosen one included


_ANSWER_TOKEN = re.compile(r"""[\s"':\[]*(\d{1,3}|[ABC]|[Tt]ie|TIE)[\s"',.}\]]*""")


def may_be_answer(token: str) -> bool:
    """Whether a provider should keep this token's alternatives. Keeping them all would dwarf the reply."""
    return _ANSWER_TOKEN.fullmatch(token) is not None


class Reply(Struct, frozen=True, kw_only=True, omit_defaults=True, tag="reply"):
    """Text that the model wrote and finished. Errors and cut-off text are never a Reply."""

    text: str
    tokens: Tokens = Tokens()
    spelled: bytes | None = None  # what the logprob tokens spell; it may hold reasoning that `text` lacks
    choices: tuple[Choice, ...] = ()
    served_by: str | None = None  # the model version that the server named
    step_downs: tuple[str, ...] = ()  # what this model does not accept, by the provider's names
    batched: bool = False  # billed at the batch price
    failed_attempts: int = 0  # before this one, that the budget has yet to count. It is not stored
    seconds: float | None = None  # that a system took over it
    masked: bool = False  # a system's stored text lacks a secret that it held
    made_from: str = ""  # that of its system, when it was stored
    cost: float | None = None  # US dollars, where the server or a system's own code says what was spent
    tier: str | None = None  # the service tier that the server named, such as "flex"
    edition: int = 0  # of the rules by which a reply became a system's output


OUTPUT_EDITION = 1  # from then on, a system is sent nothing of ours, and its tool calls are kept


Cause = Literal[
    "unreadable",
    "out_of_range",
    "refused",
    "filtered",
    "truncated",
    "context_overflow",
    "bad_request",
    "rate_limited",
    "server_error",
    "timeout",
    "connection",
    "bad_response",
    "expired",
    "dead_letter",
    "bad_key",
    "unknown_model",
    "quota",
    "budget",
    "not_judged",
    "no_output",
    "system_failed",
    "certificate",
    "proxy_refused",
    "proxy_unreachable",
    "schema_failed",
    "queue_full",
    "account",
    "error_reply",
    "queued",
]

SYSTEM_FAILED: Cause = "system_failed"  # the system under test is at fault, which is a result

RETRIED_CAUSES: frozenset[Cause] = frozenset(
    {
        "rate_limited",
        "server_error",
        "timeout",
        "connection",
        "proxy_unreachable",
        "bad_response",
        "error_reply",
        "queued",
    }
)
FATAL_CAUSES: frozenset[Cause] = frozenset(
    {"bad_key", "unknown_model", "quota", "certificate", "proxy_refused", "queue_full", "account"}
)
_ABOUT_THE_CALLER = re.compile(r"api.?key|security token|credential|signature|not authorized", re.IGNORECASE)

REMEDIES: dict[str, Text] = section("calls.remedy")


def remedy(cause: str) -> Text:
    return REMEDIES.get(cause) or message("calls.rerun")


def system_remedy(cause: str) -> Text:
    return section("calls.system_remedy").get(cause) or remedy(cause)


class Failure(Struct, frozen=True, omit_defaults=True, tag="failure"):
    """A call that gave no usable text. It is never reused and never reaches a reader."""

    cause: Cause
    message: str = ""  # short, and free of secrets
    retry_after: float | None = None  # seconds
    tokens: Tokens = Tokens()  # a cut-off or refused reply is still billed
    failed_attempts: int = 0  # before this one, that the budget has yet to count
    text: str = ""  # what was written of such a reply. It is a system's output, and never a judge's answer
    seconds: float | None = None
    cost: float | None = None
    tier: str | None = None

    @property
    def described(self) -> str:
        return f"{self.cause}: {self.message}" if self.message else self.cause

    @property
    def is_forbidden(self) -> bool:
        """A 403, which servers give for a key, for a parameter, and for what one case says."""
        return self.cause == "bad_key" and self.message.startswith("HTTP 403")

    @property
    def is_fatal(self) -> bool:
        """Whether it shows by itself that no other call can succeed."""
        if self.is_forbidden:
            return _ABOUT_THE_CALLER.search(self.message) is not None
        return self.cause in FATAL_CAUSES


Outcome = Reply | Failure


def after_failures(outcome: Outcome, count: int) -> Outcome:
    """The outcome, with `count` more failed attempts behind it."""
    return msgspec.structs.replace(outcome, failed_attempts=outcome.failed_attempts + count)
