"""What test_ray.py runs inside its network namespace."""

import asyncio
import json
import os
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import pytest
import ray
from aiohttp import web
from msgspec.structs import replace
from ray.cluster_utils import Cluster

import shinpan
from shinpan.errors import ShinpanError
from shinpan.execution.ray import this_machine_only
from tests.support import checklists, wire_replies
from tests.support.judge_server import JudgeServer
from tests.support.suites import cases, honest, suite


def run(settings, **changes):
    with tempfile.TemporaryDirectory() as store:
        return shinpan.run(settings, store=store, **changes)


def same_result():
    """With re-asks, a cascade and an early stop."""

    def answer(body):
        text = body["messages"][-1]["content"]
        if "Question 1" in text and "could not be read" not in text:
            return "Let me think."
        reply = honest(body)
        if body["model"] == "small" and "Question 2" in text:
            reply["winner"] = "A"
        return reply

    with JudgeServer(answer) as server:
        judges = [server.judge(model="openai:small"), server.judge(model="openai:large")]
        rows = cases(200, old=4, new=lambda number: 2 + number % 7 // 3)
        settings = suite(rows, judges, method="pairwise", cascade={}, stop_early=True)
        here, there = run(settings), run(settings, executor="ray")
    assert here.early_stop.stopped and 0 < here.cascade.escalated < 1
    assert any("could not be read" in str(body) for body in server.bodies)
    assert there == here
    assert not ray.is_initialized()


def systems():
    def app(body):
        said = f"{body['messages'][0]['content']} quality={body['model']}"
        calls = [
            {"type": "function", "function": {"name": "answer", "arguments": json.dumps({"text": said})}}
        ]
        is_a_call = body["model"] == "2"
        return (
            web.json_response(wire_replies.openai("tool_calls", None, tool_calls=calls))
            if is_a_call
            else said
        )

    with JudgeServer(honest) as judge, JudgeServer(app) as models:
        to_run = {name: models.judge(model=f"openai:{quality}") for name, quality in (("v1", 4), ("v2", 2))}
        to_run["code"] = lambda case: f"{case['id']} quality=1"
        settings = suite(cases(100), judge.judge(), systems=to_run, stop_early=True)
        here, there = run(settings), run(settings, executor="ray")
    assert (there.decision, there.usage.system_calls, len(models.bodies)) == ("fail", 90, 120)
    assert (there.comparisons, there.usage) == (here.comparisons, here.usage)
    assert {each.system: each.mean for each in there.systems}["v2"] == 2, "the judge read the call"


def controls():
    with JudgeServer(honest) as server:
        settings = suite(cases(30), server.judge())
        here, there = run(settings), run(settings, executor="ray")
    assert there == here and (there.decision, there.usage.calls) == ("pass", 76)


def checklist():
    with JudgeServer(lambda body: checklists.hesitant_reply(body["messages"][-1]["content"], None)) as server:
        settings = checklists.suite(checklists.cases(3, "Says a\nSays b", "a b", "a"), judge=server.judge())
        here, there = run(settings), run(settings, executor="ray")
    assert there == here and (there.missing, there.usage.calls) == ((), 12)


def two_nodes():
    in_flight, lost = threading.Event(), []

    class HangingForOneNode(JudgeServer):
        async def handle(self, request):
            if request.headers.get("Authorization") == "Bearer doomed-node":
                lost.append(await request.json())
                in_flight.set()
                await asyncio.Event().wait()
            await asyncio.sleep(0 if in_flight.is_set() else 2)  # until that node's worker has started
            return await super().handle(request)

    with this_machine_only(), HangingForOneNode(honest) as server, ThreadPoolExecutor(1) as thread:
        os.environ["NODE_KEY"] = "head-node"
        cluster = Cluster(initialize_head=True)
        with patch.dict(os.environ, NODE_KEY="doomed-node"):
            doomed = cluster.add_node()

        def kill_a_node():
            in_flight.wait(300)
            cluster.remove_node(doomed, allow_graceful=False)

        killing = thread.submit(kill_a_node)
        rows = cases(150, new=lambda number: 1 + number % 5)
        settings = suite(rows, server.judge(concurrency=8, retries=0, api_key_env="NODE_KEY"))
        on_ray = {"executor": "ray", "ray": {"address": cluster.address}}
        there = run(settings, **on_ray)
        killing.result()
        assert 1 <= len(lost) <= 8 and all(body in server.bodies for body in lost)
        assert len(server.bodies) == len({str(body) for body in server.bodies}) == 300
        assert there.usage.failed >= len(lost)  # a call may be lost before it reaches the server
        assert replace(there, usage=replace(there.usage, failed=0, failed_by_cause={})) == run(settings)

        os.environ["ONLY_ON_THE_DRIVER"] = "sk-test"
        with pytest.raises(ShinpanError, match=r"(?s)Every node needs.*names no environment variable"):
            run(settings, judge=server.judge(api_key_env="ONLY_ON_THE_DRIVER"), **on_ray)
        cluster.shutdown()


def embedded(model):
    result = run(suite(cases(2), f"local:{model}"), executor="ray")
    assert "torch" not in sys.modules
    assert result.missing == ()
    assert result.modes == {"v1": {"weighted": 2}, "v2": {"weighted": 2}}, result.modes


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
