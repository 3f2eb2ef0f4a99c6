"""Gemini's generateContent."""

import os
import re

import msgspec
from msgspec import Raw, Struct, field
from msgspec.structs import replace

from shinpan.calls import Cause, Failure, Outcome, Reply, Request, Tokens, may_be_answer, tokens_in
from shinpan.providers.http import Endpoint, find_endpoint, path_part
from shinpan.providers.spec import Steps
from shinpan.providers.wire import Body, WireSpec, make_choice, unfinished, without_unset
from shinpan.suite.models import Model

_KEYS = dict.fromkeys(["GOOGLE_API_KEY", "GEMINI_API_KEY"], ("x-goog-api-key", ""))
_FILTERS = ("SAFETY", "RECITATION", "LANGUAGE", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII", "MODEL_ARMOR")
_STOP_CAUSES: dict[str, Cause] = {
    **dict.fromkeys(_FILTERS, "filtered"),
    "ESCALATION": "filtered",
    "MAX_TOKENS": "truncated",
    "CONTINUATION": "truncated",
}


def endpoint(model: Model, base_url: str | None) -> Endpoint:
    found = find_endpoint(model, base_url, "https://generativelanguage.googleapis.com", _KEYS)
    if re.search(r"/v1(alpha|beta)?\d*/?$", found.base.path):
        return found
    usual = "v1beta" if model.model_name.endswith("-latest") else "v1"  # which lacks those names
    version = os.environ.get("GOOGLE_GENAI_API_VERSION", "").strip() or usual
    return found.below(f"/{path_part('v1beta' if version == 'beta' else version)}")


def path(model: Model) -> str:
    return f"/models/{path_part(model.model_name.removeprefix('models/'))}:generateContent"


def body(request: Request, steps: Steps) -> Body:
    config = without_unset(temperature=request.temperature, maxOutputTokens=request.max_tokens)
    if request.top_logprobs:
        config |= {"responseLogprobs": True, "logprobs": request.top_logprobs}
    if request.schema:
        config |= {"responseMimeType": "application/json", "responseJsonSchema": Raw(request.schema)}
    return without_unset(
        contents=[_content(text, role) for role, text in request.dialogue],
        systemInstruction=_content(request.instructions) if request.instructions else None,
        generationConfig=config,
    )


def _content(text: str, role: str = "user") -> Body:
    return {"role": "user" if role == "user" else "model", "parts": [{"text": text}]}


class _ContentPart(Struct):
    text: str = ""
    thought: bool = False


class _Content(Struct):
    parts: tuple[_ContentPart, ...] = ()


class _LogprobsCandidate(Struct, rename="camel"):
    token: str = ""
    log_probability: float = 0.0  # protobuf leaves out a zero


class _TopCandidates(Struct):
    candidates: tuple[_LogprobsCandidate, ...] = ()


class _LogprobsResult(Struct, rename="camel"):
    chosen_candidates: tuple[_LogprobsCandidate, ...] = ()
    top_candidates: tuple[Raw, ...] = ()


class _Candidate(Struct, rename="camel"):
    content: _Content = field(default_factory=_Content)
    finish_reason: str | None = None
    logprobs_result: _LogprobsResult | None = None


class _PromptFeedback(Struct, rename="camel"):
    block_reason: str | None = None


class _GenerateResponse(Struct, rename="camel"):
    candidates: tuple[_Candidate, ...] = ()
    prompt_feedback: _PromptFeedback = field(default_factory=_PromptFeedback)
    usage_metadata: object = None
    model_version: str | None = None


def read(content: bytes) -> Outcome:
    response = msgspec.json.decode(content, type=_GenerateResponse)
    tokens = tokens_in(response.usage_metadata) or Tokens()
    if blocked := response.prompt_feedback.block_reason:
        return Failure("filtered", f"The prompt was blocked for {blocked!r:.80}.", tokens=tokens)
    candidate = next(iter(response.candidates), _Candidate())
    text = "".join(part.text for part in candidate.content.parts if not part.thought)
    if candidate.finish_reason != "STOP":
        return unfinished(candidate.finish_reason, _STOP_CAUSES, tokens, text)
    reply = Reply(text=text, tokens=tokens, served_by=response.model_version)
    return _with_logprobs(reply, candidate.logprobs_result) if candidate.logprobs_result else reply


def _with_logprobs(reply: Reply, logprobs: _LogprobsResult) -> Reply:
    spelled = bytearray()
    choices = []
    for chosen, top in zip(logprobs.chosen_candidates, logprobs.top_candidates, strict=False):
        if may_be_answer(chosen.token):
            weighed = (chosen, *msgspec.json.decode(top, type=_TopCandidates).candidates)
            choices.append(make_choice(len(spelled), ((one.token, one.log_probability) for one in weighed)))
        spelled.extend(chosen.token.encode())
    return replace(reply, spelled=bytes(spelled) or None, choices=tuple(choices))


SPEC = WireSpec(
    endpoint,
    path,
    body,
    read,
    url_variable="GOOGLE_GEMINI_BASE_URL",
    priced_as="google",
    usual_judges=("gemini-3.8-flash", "gemini-3.7-flash"),
    tier_multiples={"flex": 0.5, "priority": 1.8},
)
