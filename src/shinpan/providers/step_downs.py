"""Learning what a model accepts from its refusals of real requests."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from msgspec.structs import replace

from shinpan.calls import Failure, Outcome, Reply, Request, after_failures
from shinpan.text import Text

Steps = frozenset[str]
FEWER_LOGPROBS = 5


@dataclass(frozen=True)
class StepDown:
    refusal: str  # a pattern for the messages that call for this step
    description: Text


STEP_DOWNS = {
    "fewer_logprobs": StepDown(
        r"(top_?)?logprob",
        Text(
            "The model allows few token probabilities, so 5 are asked for.",
            "モデルが返せるトークン確率の数が少ないため、上位 5 件だけを求めています。",
        ),
    ),
    "no_logprobs": StepDown(
        r"(top_?)?logprob|^HTTP 403",  # some servers refuse logprobs just as they refuse a key
        Text(
            "The model gives no token probabilities, so scores are whole numbers and are not weighted.",
            "モデルがトークン確率を返さないため、スコアは重み付けなしの整数です。",
        ),
    ),
    "no_schema": StepDown(
        r"response_?format|schema|structured.output|output_?config|grammar|\bformat\b",
        Text(
            "The model takes no JSON schema, so the prompt describes the reply's shape.",
            "モデルが JSON スキーマに対応していないため、応答の形式をプロンプトで指示しています。",
        ),
    ),
    "no_temperature": StepDown(
        r"temperature",
        Text(
            "The model takes no temperature, so it uses its own.",
            "モデルが temperature を受け付けないため、モデルの既定値を使っています。",
        ),
    ),
    "other_max_tokens": StepDown(
        r"max_(completion_)?tokens",
        Text(
            "The model refused the usual output limit, so it is given in another form.",
            "モデルが通常の出力上限の指定を受け付けないため、別の形で指定しています。",
        ),
    ),
    "no_system": StepDown(
        r"(system|developer)\W{1,2}(role|message|prompt|instruction)|support 'system'|roles must alternate",
        Text(
            "The model takes no system message, so the instructions open the user message.",
            "モデルがシステムメッセージに対応していないため、指示をユーザーメッセージの先頭に置いています。",
        ),
    ),
    "no_prompt_cache": StepDown(
        r"cache_?(point|control)|prompt caching",
        Text(
            "The model has no prompt caching, so none is asked for.",
            "モデルがプロンプトキャッシュに対応していないため、使用していません。",
        ),
    ),
}


def lowered(request: Request, steps: Steps) -> Request:
    """The request after the steps that mean the same to every provider."""
    if "fewer_logprobs" in steps:
        request = replace(request, top_logprobs=min(request.top_logprobs, FEWER_LOGPROBS))
    if "no_logprobs" in steps:
        request = replace(request, top_logprobs=0)
    if "no_temperature" in steps:
        request = replace(request, temperature=None)
    if "no_schema" in steps and request.schema:
        shape = f"Reply with one JSON object that fits this JSON Schema, and nothing else:\n{request.schema}"
        request = replace(request, schema=None, instructions=f"{request.instructions}\n\n{shape}".lstrip())
    if "no_system" in steps and request.instructions:
        request = replace(
            request, instructions="", case_text=f"{request.instructions}\n\n{request.case_text}"
        )
    return request


Encode = Callable[[Request, Steps], bytes]


def is_refusal(failure: Failure) -> bool:
    return failure.cause == "bad_request" or (failure.cause == "bad_key" and "HTTP 403" in failure.message)


def step_for(outcome: Outcome, request: Request, taken: Steps, encode: Encode) -> str | None:
    """The step that a refusal names first, among those that would change what was sent."""
    if isinstance(outcome, Reply) or not is_refusal(outcome):
        return None
    named = {
        name: match.start()
        for name, step in STEP_DOWNS.items()
        if (match := re.search(step.refusal, outcome.message, re.IGNORECASE))
        and encode(request, taken | {name}) != encode(request, taken)
    }
    return min(named, key=named.__getitem__, default=None)


def reporting(outcome: Outcome, steps: Steps) -> Outcome:
    if isinstance(outcome, Failure) or not steps:
        return outcome
    superseded = {"fewer_logprobs"} if "no_logprobs" in steps else set()
    return replace(outcome, step_downs=tuple(sorted(steps - superseded)))


@dataclass
class SteppingDown:
    """A provider that sends less when it is refused.

    Each call tries steps by itself. They are shared only once they have led to a reply, so a refusal
    that has another cause teaches nothing.
    """

    encode: Encode
    post: Callable[[bytes], Awaitable[Outcome]]
    known: Steps
    accepted: tuple[Request, Steps] | None = None  # the first that the server answered

    async def send(self, request: Request) -> Outcome:
        taken, helped, refusals = self.known, set(), 0
        outcome = await self.post(self.encode(request, taken))
        while step := step_for(outcome, request, taken, self.encode):
            taken |= {step}
            refusals += 1
            refusal, outcome = outcome, await self.post(self.encode(request, taken))
            if outcome != refusal:
                helped.add(step)
        if isinstance(outcome, Reply):
            self.known |= {step for step in helped if not self._has_done_without(step)}
            self.accepted = self.accepted or (request, taken)
        return after_failures(reporting(outcome, self.known), refusals)

    def _has_done_without(self, step: str) -> bool:
        """Whether the server has accepted what this step removes. Then only one request was at fault."""
        if self.accepted is None:
            return False
        request, taken = self.accepted
        return self.encode(request, taken | {step}) != self.encode(request, taken)
