"""Learning what a model accepts from its refusals of real requests, and sending less."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from msgspec.structs import replace

from shinpan.calls import Failure, Outcome, Reply, Request, after_failures
from shinpan.messages import section
from shinpan.providers.spec import Steps
from shinpan.text import Text

Encode = Callable[[Request, Steps], bytes]
_FEWER_LOGPROBS = 5
RESPONSES = "responses_api"
# A system is sent what the suite says or it fails, so it takes only the steps that say the same another way.
SYSTEM_STEPS = frozenset({RESPONSES, "other_max_tokens"})
AS_WRITTEN = "as_written"  # stands among a system's steps: add nothing that the API does not require
_SCHEMA_KEY = re.compile(r'"((?:[^"\\]|\\.)*)": ?\{')
_PLAIN_KEY = re.compile(r"[a-zA-Z0-9_.-]{1,64}")

# Each step, with a pattern for the refusals that call for it.
STEP_DOWNS = {
    "fewer_logprobs": r"(top_?)?logprob",
    "no_logprobs": r"(top_?)?logprob|^HTTP 403",  # some servers refuse logprobs just as they refuse a key
    "plain_keys": r"^.*property (key|name)s? (should|must)",
    "no_schema": r"response_?format|schema|structured.output|output_?config|grammar|\bformat\b",
    "no_temperature": r"temperature",
    "other_max_tokens": r"max_?(completion_|new_)?token|max_gen_len|maximum tokens",
    "no_system": (
        r"(system|developer)\W{1,2}(role|message|prompt|instruction)|support 'system'|roles must alternate"
    ),
    "no_prompt_cache": r"cache_?(point|control)|prompt.cach",
    RESPONSES: (
        r"v1/responses|responses (api|endpoint)|not a chat model|chatCompletion operation does not work"
        r"|requested operation is unsupported|unsupported_api_for_model|not supported by the Batch API"
    ),
}


@dataclass
class StepDownProvider:
    """A provider that sends less when it is refused.

    Each call tries steps by itself. They are shared only once they have led to a reply, so a refusal
    that has another cause teaches nothing.
    """

    encode: Encode
    post: Callable[[bytes, Steps], Awaitable[Outcome]]
    known: Steps
    accepted: tuple[Request, Steps] | None = None  # the first that the server answered

    async def send(self, request: Request) -> Outcome:
        taken, helped, refusals = self.known, set(), 0
        outcome = await self.post(self.encode(request, taken), taken)
        while step := step_for(outcome, request, taken, self.encode):
            taken |= {step}
            refusals += 1
            refusal, outcome = outcome, await self.post(self.encode(request, taken), taken)
            if outcome != refusal:
                helped.add(step)
        if isinstance(outcome, Reply):
            self.known |= {step for step in helped if not self._has_done_without(step)}
            self.accepted = self.accepted or (request, taken)
        return after_failures(with_step_downs(outcome, self.known), refusals)

    def _has_done_without(self, step: str) -> bool:
        """Say whether the server once accepted what this step removes, so only one request is at fault."""
        if self.accepted is None:
            return False
        request, taken = self.accepted
        return self.encode(request, taken | {step}) != self.encode(request, taken)


def describe_step_down(name: str) -> Text:
    return section("calls.step_down").get(name, Text(name, name))


def stepped_down_request(request: Request, steps: Steps) -> Request:
    """Apply the steps that mean the same to every provider. A provider's `body` applies the others."""
    if "fewer_logprobs" in steps:
        request = replace(request, top_logprobs=min(request.top_logprobs, _FEWER_LOGPROBS))
    if "no_logprobs" in steps:
        request = replace(request, top_logprobs=0)
    if "no_temperature" in steps:
        request = replace(request, temperature=None)
    if request.schema and ("no_schema" in steps or ("plain_keys" in steps and _has_odd_keys(request.schema))):
        shape = f"Reply with one JSON object that fits this JSON Schema, and nothing else:\n{request.schema}"
        request = replace(request, schema=None, instructions=f"{request.instructions}\n\n{shape}".lstrip())
    if "no_system" in steps and request.instructions:
        (role, first), *others = request.dialogue
        turns = ((role, f"{request.instructions}\n\n{first}"), *others)
        request = replace(request, instructions="", case_text="", turns=turns)
    return request


def _has_odd_keys(schema: str) -> bool:
    """Look for names that Claude refuses in a tool's schema, and so may refuse in a reply's."""
    return not all(_PLAIN_KEY.fullmatch(key) for key in _SCHEMA_KEY.findall(schema))


def is_refusal(failure: Failure) -> bool:
    if failure.cause == "unknown_model":
        return re.search(STEP_DOWNS[RESPONSES], failure.message, re.IGNORECASE) is not None
    return failure.cause == "bad_request" or failure.is_forbidden


def step_for(outcome: Outcome, request: Request, taken: Steps, encode: Encode) -> str | None:
    """Return the step that a refusal names first, among those that would change what was sent."""
    if isinstance(outcome, Reply):
        return None
    named = {
        name: match.start()
        for name, refusal in STEP_DOWNS.items()
        if is_refusal(outcome) and (match := re.search(refusal, outcome.message, re.IGNORECASE))
    }
    if outcome.cause == "context_overflow" and request.max_tokens is None:
        named["other_max_tokens"] = 0  # a limit that the provider chose may be what does not fit
    if RESPONSES in named:
        named[RESPONSES] = -1
    changing = (name for name in named if encode(request, taken | {name}) != encode(request, taken))
    return min(changing, key=named.__getitem__, default=None)


def with_step_downs(outcome: Outcome, steps: Steps) -> Outcome:
    if isinstance(outcome, Failure) or not steps:
        return outcome
    superseded = {"fewer_logprobs"} if "no_logprobs" in steps else set()
    return replace(outcome, step_downs=tuple(sorted(steps - superseded)))
