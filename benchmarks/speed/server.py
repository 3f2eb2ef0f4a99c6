"""A loopback judge in a process of its own. A request's path names its tool and its scenario."""

import asyncio
import functools
import json
import re
import socket
import time
from collections import Counter, defaultdict

from aiohttp import web

SLOW_SECONDS = 0.5
LIMIT = 100  # requests a second; the bucket holds a fifth of a second's worth
LIMITED_SECONDS = 0.05
SLOTS, SLOT_SECONDS = 8, 0.1  # in the `prompts` scenario, which serves so many calls at once
WORSE_PROMPT = "Keep the customer guessing."

# In the `faults` scenario, by the case's number modulo 20.
PASSING_FAULTS = {1: "429", 3: "500", 5: "hang", 7: "drop"}  # on the first attempt
LASTING_FAULTS = {9: "500", 11: "junk", 13: "prose", 15: "cut off", 17: "out of range"}

REASON = (
    "The answer gives the right delivery date and the right refund amount, and it repeats the customer's "
    "order number. It leaves out the condition on unopened packaging, which the policy states clearly, "
    "so a customer could act on it and be refused. The tone is polite and the length is appropriate."
)


def true_score(case: int) -> float:
    """As a share of the scale."""
    return (0.0, 0.5, 1.0, 1.0, 0.5, 1.0, 0.0)[case % 7]


def answer_for(tool: str, share: float) -> str:
    """What this tool asks its judge to write."""
    if tool == "inspect":
        return f"{REASON}\n\nGRADE: { {0: 'I', 0.5: 'P', 1: 'C'}.get(share, 'X') }"
    if tool in ("pydantic_evals", "promptfoo"):
        return json.dumps({"reason": REASON, "pass": share > 0, "score": share})
    if tool == "deepeval":
        return json.dumps({"reason": REASON, "score": round(share * 10)})
    parts = {"evidence": ["within five working days"], "justification": REASON, "score": round(1 + share * 4)}
    return json.dumps({"accuracy": parts | {"improvement": "State the condition."}})


def logprobs_of(text: str) -> dict:
    def entry(token, logprob):
        return {"token": token, "logprob": logprob, "bytes": list(token.encode())}

    others = [*"12345", *(f" {word}" for word in dict.fromkeys(REASON.split()))]
    content = []
    for token in re.findall(r" ?[A-Za-z]+|\d|\W{1,3}", text):
        rest = [entry(other, -9.123456 - rank) for rank, other in enumerate(others) if other != token]
        content.append(entry(token, -0.001234) | {"top_logprobs": [entry(token, -0.001234), *rest[:19]]})
    return {"content": content}


@functools.cache
def completion(text: str, *, ending="stop", logprobs=False, as_call=False) -> bytes:
    message = {"role": "assistant", "content": text}
    if as_call:
        call = {"id": "1", "type": "function", "function": {"name": "final_result", "arguments": text}}
        message = {"role": "assistant", "content": None, "tool_calls": [call]}
    choice = {"index": 0, "message": message, "finish_reason": ending}
    choice["logprobs"] = logprobs_of(text) if logprobs else None
    usage = {"prompt_tokens": 400, "completion_tokens": 100, "total_tokens": 500}
    body = {"id": "1", "object": "chat.completion", "created": 1, "model": "judge", "usage": usage}
    return json.dumps(body | {"choices": [choice]}).encode()


def answered(tool: str, share: float, **options) -> web.Response:
    body = completion(answer_for(tool, share), as_call=tool == "pydantic_evals", **options)
    return web.Response(body=body, content_type="application/json")


def refusal(status: int) -> web.Response:
    headers = {"Retry-After": "1"} if status == 429 else {}
    return web.json_response({"error": {"message": "Try again later."}}, status=status, headers=headers)


async def faulty(request: web.Request, tool: str, fault: str) -> web.Response:
    if fault == "hang":
        await asyncio.sleep(3600)
    if fault == "drop":
        request.transport.abort()
    if fault == "junk":
        return web.Response(text="<html>Bad gateway</html>", content_type="text/html")
    if fault == "prose":
        return web.Response(body=completion("I cannot decide."), content_type="application/json")
    if fault == "cut off":  # a whole draft verdict, which the judge had no room to take back
        return answered(tool, 1.0, ending="length")
    if fault == "out of range":
        return answered(tool, 8.5)
    return refusal(429 if fault == "429" else 500)


def app_or_judge(tool: str, body: dict, case: int) -> web.Response:
    """The model `app` answers as its prompt says, and the judge marks down a vague answer."""
    first, shown = body["messages"][0]["content"], json.dumps(body["messages"])
    if body["model"] != "app":
        return answered(tool, max(true_score(case) - 0.5 * ("Who can say" in shown), 0))
    text = "Who can say?" if first == WORSE_PROMPT else f"Within five working days. {first}"
    return web.Response(body=completion(f"About order no. {case}: {text}"), content_type="application/json")


class Job:
    """What the server saw of one job."""

    def __init__(self):
        self.attempts = Counter()
        self.first = self.last = self.filled_at = time.monotonic()
        self.bucket = 0.0
        self.slots = asyncio.Semaphore(SLOTS)

    def admits(self) -> bool:
        now = time.monotonic()
        self.bucket, self.filled_at = min(LIMIT / 5, self.bucket + (now - self.filled_at) * LIMIT), now
        admitted = self.bucket >= 1
        self.bucket -= admitted
        return admitted


JOBS = defaultdict(Job)


async def complete(request: web.Request) -> web.Response:
    tool, scenario, job = (request.match_info[part] for part in ("tool", "scenario", "job"))
    case = int(re.search(rb"order no\. (\d+)", await request.read())[1])
    seen = JOBS[job]
    seen.attempts[case] += 1
    if scenario == "prompts":
        async with seen.slots:
            await asyncio.sleep(SLOT_SECONDS)
        return app_or_judge(tool, await request.json(), case)
    if scenario == "faults":
        faults = LASTING_FAULTS | (PASSING_FAULTS if seen.attempts[case] == 1 else {})
        if case % 20 in faults:
            return await faulty(request, tool, faults[case % 20])
    if scenario == "limited" and not seen.admits():
        return refusal(429)
    if seconds := {"slow": SLOW_SECONDS, "limited": LIMITED_SECONDS}.get(scenario):
        await asyncio.sleep(seconds)
    seen.last = time.monotonic()
    return answered(tool, true_score(case), logprobs=scenario == "logprobs")


async def report(request: web.Request) -> web.Response:
    seen = JOBS.pop(request.match_info["job"], Job())
    return web.json_response({"requests": seen.attempts.total(), "calling_seconds": seen.last - seen.first})


def serve(listener: socket.socket) -> None:
    app = web.Application()
    app.router.add_post("/{tool}/{scenario}/{job}/chat/completions", complete)
    app.router.add_get("/{tool}/{scenario}/{job}", report)
    web.run_app(app, sock=listener, backlog=4096, print=None, access_log=None, handler_cancellation=True)
