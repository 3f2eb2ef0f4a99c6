"""What goes to a model and what comes back: plain data that any executor can carry, and its token counts."""

import hashlib
import math
import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from shinpan.messages import message, section
from shinpan.text import Text


def digest(*parts: object) -> str:
    """Hash canonical JSON, and label the hash with its algorithm (the first 128 bits of SHA-256)."""
    return "sha256:" + hashlib.sha256(msgspec.json.encode(parts, order="deterministic")).hexdigest()[:32]


class Request(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One call to a model. A function judge is given it, and returns the reply as text or a dict.

    It holds no secret and nothing random, so its content can name it.
    The request states what is wanted. A provider may send less to a model that accepts less, and the
    key stays the same. A new field needs a default, which keeps the keys of stored replies valid.
    """

    model: str  # with its provider, as in "openai:gpt-oss-120b"
    base_url: str | None = None
    instructions: str  # the part that cases share; it comes first, for prefix caching. May be empty
    case_text: str
    schema: str | None = None  # not a dict, because the order of its properties matters
    """The JSON Schema that the reply should fit, as text."""
    temperature: float | None = None
    max_tokens: int | None = None
    top_logprobs: int = 0
    parameters: str | None = None  # a JSON object of the user's own, merged into the body
    version: str | None = None  # the user's name for a model that changes behind one name
    function_id: str | None = None  # tells apart Python functions that go by one name
    repeat: int = 0
    reask: int = 0
    turns: tuple[tuple[str, str], ...] = ()  # a conversation's roles and texts, sent before any `case_text`
    script: str | None = (
        None  # a hash of the user's part. The request then names a conversation, and is not sent
    )
    # The embedded judge answers this first, without seeing the output. Its answer then follows `turns`.
    first: "Request | None" = None

    @property
    def key(self) -> str:
        return digest(self)

    @property
    def dialogue(self) -> tuple[tuple[str, str], ...]:
        # The role and text of each message after the instructions.
        return self.turns if self.turns and not self.case_text else (*self.turns, ("user", self.case_text))

    def after(self, first_answer: str) -> "Request":
        # The request as it is sent, once the model has answered `first`.
        return replace(self, first=None, turns=(*self.turns, ("assistant", first_answer)))

    @property
    def messages(self) -> list[dict[str, str]]:
        """The chat to send, as dicts with `role` and `content`."""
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
    """Say whether to keep this token's alternatives. Keeping every token's would dwarf the reply."""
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
    failed_attempts: int = 0  # earlier attempts that the budget has yet to count. It is not stored
    seconds: float | None = None  # how long a system took
    masked: bool = False  # a system's stored text lacks a secret that it held
    made_from: str = ""  # the system's `made_from` at the time of storing
    cost: float | None = None  # US dollars, where the server or a system's own code says what was spent
    tier: str | None = None  # the service tier that the server named, such as "flex"
    edition: int = 0  # which rules turned the reply into a system's output; see OUTPUT_EDITION
    is_conversation: bool = False  # the text is the Output of all its turns, as JSON
    first_answer: str | None = None  # to the request's `first`


OUTPUT_EDITION = 1  # since edition 1, a system is sent nothing of ours, and its tool calls are kept

Cause = Literal[
    "unreadable",
    "out_of_range",
    "missing_items",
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
    "user_failed",
]

MISSING_ITEMS: Cause = "missing_items"  # the judge answered only a part of a checklist
SYSTEM_FAILED: Cause = "system_failed"  # the system under test is at fault, which is a result
USER_FAILED: Cause = "user_failed"  # the simulated user is, which leaves the output missing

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


def remedy(cause: str) -> Text:
    return section("calls.remedy").get(cause) or message("calls.rerun")


def remedy_for(role: str, cause: str) -> Text:
    """Return the remedy for a judge, a system, the simulated user or the writer of cases."""
    if role == "user":
        return message("calls.system_remedy.user_failed")
    return section(f"calls.{role}_remedy").get(cause) or remedy(cause)


class Failure(Struct, frozen=True, omit_defaults=True, tag="failure"):
    """A call that gave no usable text. It is never reused and never reaches a reader."""

    cause: Cause
    message: str = ""  # short, and free of secrets
    retry_after: float | None = None  # seconds
    tokens: Tokens = Tokens()  # a cut-off or refused reply is still billed
    failed_attempts: int = 0  # earlier attempts that the budget has yet to count
    text: str = ""  # what was written of such a reply. It is a system's output, and never a judge's answer
    seconds: float | None = None
    cost: float | None = None
    tier: str | None = None

    @property
    def described(self) -> str:
        return f"{self.cause}: {self.message}" if self.message else self.cause

    @property
    def is_forbidden(self) -> bool:
        """Say whether this is a 403, which servers give for a key, a parameter or what one case says."""
        return self.cause == "bad_key" and self.message.startswith("HTTP 403")

    @property
    def is_fatal(self) -> bool:
        """Say whether this failure alone shows that no other call can succeed."""
        if self.is_forbidden:
            return _ABOUT_THE_CALLER.search(self.message) is not None
        return self.cause in FATAL_CAUSES


Outcome = Reply | Failure


def after_failures(outcome: Outcome, count: int) -> Outcome:
    """Return the outcome with `count` more failed attempts on its record."""
    return msgspec.structs.replace(outcome, failed_attempts=outcome.failed_attempts + count)


# The readers below take a usage object, a whole reply that holds one, or a span's attributes, in the spelling
# of any provider, framework or tracing convention.

_Figures = dict[str, float]  # by their paths, in small letters and without separators

_MOST_TOKENS = 1e9
_DEEPEST = 3
_TIERS = ("flex", "priority", "fast", "ultrafast")
_TICKS_PER_DOLLAR = 1e10  # xAI's unit
# What a reply calls its usage, or the object around it.
_HOLDERS = re.compile(r"(token|total)?usage(metadata|details)?|responsemetadata")
_ANSWER_NAMES = ("input", "prompt", "output", "completion", "response", "candidates")
# A span may hold its figures in several conventions, which need not count alike. Each is read by itself.
_CONVENTIONS = (("gen_ai.usage.", "llm.usage."), ("llm.token_count.",), ("ai.usage.",))

_COUNT_NAMES = {
    "input": r"(input|prompt)(tokens(total)?|tokencount|evalcount)?",
    "output": r"(output|completion|candidates|response)(tokens(total)?|tokencount)?|evalcount",
    "total": r"total(tokens|tokencount)?",
    "cache_read": r".*cache(read|hit|d|dcontent|dinput)(input)?(tokens|tokencount)?",
    "cache_write": r".*cache(write|creation)(input)?(tokens)?",
    "reasoning": r".*(reasoning|thinking|thoughts)(output)?(tokens|tokencount)?",
}
# Langfuse's LangChain handler names these as it names the parts that it subtracts, and leaves them in.
_NOT_SUBTRACTED = re.compile(r"(input|output)(priority.*|tokens?details.*|tokens|cost)")


def tokens_in(usage: object, *, with_output: bool = False) -> Tokens | None:
    """Return the tokens that a call used. With `with_output`, a count of input alone gives None."""
    found = [_tokens(figures, is_span, with_output) for figures, is_span in _sources(usage)]
    return max(filter(None, found), key=_detail, default=None)


def cost_in(usage: object) -> float | None:
    """Return the US dollars that the call is said to have cost."""
    for figures, _ in _sources(usage):
        if "costinusdticks" in figures:
            return figures["costinusdticks"] / _TICKS_PER_DOLLAR
        for name in ("cost", "costtotalcost", "costtotal", "totalcost", "estimatedcost"):
            if name in figures:
                # With the user's own key, OpenRouter's `cost` is only its fee.
                upstream = figures.get("isbyok") and figures.get("costdetailsupstreaminferencecost")
                return figures[name] + (upstream or 0)
    return None


def tier_in(reply: object) -> str | None:
    """Return the service tier that a reply or a request names, unless it is the standard one."""
    if not isinstance(reply, Mapping):
        return None
    for name, value in reply.items():
        if _holds_usage(name) and (held := tier_in(value)):
            return held
        if _folded(name).endswith("servicetier") or name == "speed":
            tier = value.get("type") if isinstance(value, Mapping) else value  # as Bedrock has it
            if isinstance(tier, str) and tier.lower() in _TIERS:
                return tier.lower()
    return None


def _sources(usage: object, depth: int = 0) -> Iterator[tuple[_Figures, bool]]:
    """Yield each set of figures, and whether it is a span's."""
    if not isinstance(usage, Mapping) or depth > _DEEPEST:
        return
    plain: dict[str, object] = {}
    dotted: dict[str, object] = {}
    is_wrapper = False
    for name, value in usage.items():
        if isinstance(name, str):
            (dotted if "." in name else plain)[name] = value
            if _holds_usage(name) and isinstance(value, Mapping) and value:
                is_wrapper = True
                yield from _sources(value, depth + 1)
    for prefixes in _CONVENTIONS if dotted else ():
        if own := {n.removeprefix(p): v for p in prefixes for n, v in dotted.items() if n.startswith(p)}:
            yield _figures(own), True
    if not is_wrapper:
        figures = _figures(plain)
        if depth == 0 and not ("input" in figures and "output" in figures):  # an answer may be a number
            figures = {name: value for name, value in figures.items() if name not in _ANSWER_NAMES}
        yield figures, False


def _figures(values: Mapping[str, object], path: str = "", depth: int = 0) -> _Figures:
    figures = {}
    for name, value in values.items():
        if isinstance(value, (int, float, str)):
            try:
                number = float(value)  # OTLP writes a count as text
            except (ValueError, OverflowError):
                continue
            if 0 <= number < math.inf and (not isinstance(value, bool) or "byok" in _folded(name)):
                figures[path + _folded(name)] = number
        elif isinstance(value, Mapping) and depth < _DEEPEST and name != "raw":  # Vercel's copy of the reply
            figures |= _figures(value, path + _folded(name), depth + 1)
    return figures


# Every reply of a model has the same names, so each name is matched against the patterns only once.
@lru_cache(maxsize=4096)
def _folded(name: object) -> str:
    return re.sub(r"[\W_]", "", str(name)).lower()


@lru_cache(maxsize=4096)
def _holds_usage(name: object) -> bool:
    return _HOLDERS.fullmatch(_folded(name)) is not None


@lru_cache(maxsize=4096)
def _counted_as(name: str) -> tuple[str, ...]:
    return tuple(count for count, pattern in _COUNT_NAMES.items() if re.fullmatch(pattern, name))


def _tokens(figures: _Figures, is_span: bool, with_output: bool) -> Tokens | None:
    counts: dict[str, float] = {}
    for name, value in figures.items():
        for count in _counted_as(name):
            counts[count] = max(value, counts.get(count, 0))
    read, written, total = counts.get("input"), counts.get("output"), counts.get("total")
    if written is None and (read is None or (with_output and total is None)):
        return None
    cache_read, cache_write = counts.get("cache_read", 0), counts.get("cache_write", 0)
    reasoning = counts.get("reasoning", 0)
    cached = cache_read + cache_write
    written = written or 0
    read = max(0, (total or 0) - written) if read is None else read
    read += figures.get("tooluseprompttokencount", 0)

    if total != read + written and (parts := _langfuse_parts(figures)) != (0, 0):
        written += parts[1]
        read = read + parts[0] if total is None else max(read, min(read + parts[0], total - written))
    unexplained = (total or 0) - read - written
    shown_by_total = unexplained in (cached, cached + reasoning) and unexplained != reasoning
    if cached > read or shown_by_total or (not is_span and _counts_cache_apart(figures)):
        read += cached
    if total is not None and total > read + written:
        # xAI counts reasoning only in the total and the details, and Gemini's /openai only in the total.
        reasoning, written = reasoning or total - read - written, total - read
    elif reasoning > written or (total is None and "thoughtstokencount" in figures):
        written += reasoning
    if read + written > _MOST_TOKENS:
        return None
    return Tokens(*map(round, (read, written, cache_read, cache_write, reasoning)))


def _langfuse_parts(figures: _Figures) -> tuple[float, float]:
    """Add up the `input_…` and `output_…` figures, which Langfuse leaves out of `input` and `output`."""

    def parts(side: str) -> float:
        names = (name for name in figures if side in figures and name.startswith(side) and name != side)
        return sum(figures[name] for name in names if not _NOT_SUBTRACTED.fullmatch(name))

    return parts("input"), parts("output")


def _counts_cache_apart(figures: _Figures) -> bool:
    """Say whether the input count leaves out cached tokens, as Anthropic's and Bedrock's do.

    A gateway that adds their names to OpenAI's counts as OpenAI does.
    """
    theirs = {"cachereadinputtokens", "cachecreationinputtokens", "cachewriteinputtokens"}
    openais = {"prompttokens", "inputtokensdetailscachedtokens", "inputcachedtokens", "inputcacheread"}
    return bool(theirs & figures.keys()) and not openais & figures.keys()


def _detail(tokens: Tokens) -> tuple[bool, int]:
    return bool(tokens.cache_read or tokens.cache_write or tokens.reasoning), tokens.input + tokens.output
