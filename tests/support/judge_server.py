"""An OpenAI-compatible server on loopback whose answers a test decides."""

import asyncio
import inspect
import json
import threading

from aiohttp import web


def fill(schema, name=None, **answers):
    """A value that fits `schema`. Properties named in `answers` take those values, at any depth."""
    if name in answers:
        return answers[name]
    if "enum" in schema:
        return schema["enum"][0]
    if schema["type"] == "object":
        return {key: fill(part, key, **answers) for key, part in schema["properties"].items()}
    return {"array": [], "string": "A reason.", "integer": 1, "number": 0.8, "boolean": True}[schema["type"]]


def fitting(body, **answers):
    """A reply that fits the schema of the request `body`."""
    return fill(body["response_format"]["json_schema"]["schema"], **answers)


def completion(content, finish_reason="stop", logprobs=None):
    text = content if isinstance(content, str | None) else json.dumps(content, ensure_ascii=False)
    message = {"role": "assistant", "content": text}
    choice = {"index": 0, "message": message, "finish_reason": finish_reason, "logprobs": logprobs}
    usage = {"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 120}
    return web.json_response({"id": "1", "model": "fake-1", "choices": [choice], "usage": usage})


class JudgeServer:
    """Set `answer` to a function, plain or async, from a request body to text, JSON or a web.Response."""

    def __init__(self, answer=fitting):
        self.answer = answer
        self.bodies = []

    async def handle(self, request):
        body = await request.json()
        self.bodies.append(body)
        reply = self.answer(body)
        if inspect.isawaitable(reply):
            reply = await reply
        return reply if isinstance(reply, web.StreamResponse) else completion(reply)

    def judge(self, **settings):
        return {"model": "openai:fake", "base_url": self.base_url, **settings}

    def __enter__(self):
        app = web.Application(client_max_size=2**26)
        app.router.add_post("/v1/chat/completions", self.handle)
        self.loop = asyncio.new_event_loop()
        self.thread = threading.Thread(target=self.loop.run_forever, daemon=True)
        self.thread.start()
        self.runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1, handler_cancellation=True)
        self.wait_for(self.runner.setup())
        self.wait_for(web.TCPSite(self.runner, "127.0.0.1", 0).start())
        self.base_url = f"http://127.0.0.1:{self.runner.addresses[0][1]}/v1"
        return self

    def __exit__(self, *_):
        self.wait_for(self.runner.cleanup())
        self.loop.call_soon_threadsafe(self.loop.stop)
        self.thread.join()
        self.loop.close()

    def wait_for(self, work):
        return asyncio.run_coroutine_threadsafe(work, self.loop).result()
