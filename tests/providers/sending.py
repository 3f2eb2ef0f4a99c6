import asyncio
import json

from shinpan.calls import Request
from shinpan.providers.spec import connect
from shinpan.suite.models import Judge

SCHEMA = {
    "type": "object",
    "properties": {"reason": {"type": "string"}, "score": {"type": "integer", "enum": [1, 2, 3, 4, 5]}},
    "required": ["reason", "score"],
    "additionalProperties": False,
}
INSTRUCTIONS, CASE = "Judge the answer.", "𠮷田様、承知しました"


def judge_at(server, provider="openai", **settings):
    return Judge(**{"model": f"{provider}:m", "base_url": server.url, "timeout": 20, **settings})


def request_to(judge, **fields):
    usual = {"instructions": INSTRUCTIONS, "case_text": CASE, "schema": json.dumps(SCHEMA)}
    usual |= {"temperature": 0.5, "max_tokens": 500, "top_logprobs": 20}
    return Request(model=judge.model, base_url=judge.base_url, **usual | fields)


def send_each(judge, *waves, known=frozenset()):
    """Send each wave's requests at once, over one connection."""

    async def sending():
        async with connect(judge, known) as provider:
            return [one for wave in waves for one in await asyncio.gather(*map(provider.send, wave))]

    return asyncio.run(sending())


def send(judge, **fields):
    return send_each(judge, [request_to(judge, **fields)])[0]
