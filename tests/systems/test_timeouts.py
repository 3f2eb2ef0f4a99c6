"""A call that is given up counts in the latency, as at least the time that it was waited for."""

import asyncio

import pytest

import shinpan
from tests.support.recorded import analyze, scores


def limit_of(system, folder, most=0.5, count=200):
    data = [{"id": n, "input": f"Why {n}?"} for n in range(count)]
    criteria = [{"name": "short", "check": {"max_words": 99}}]
    suite = {"data": data, "systems": {"app": system}, "criteria": criteria}
    result = shinpan.run(suite, measures={"latency": {"max": most, "quantile": 0.95}}, store=folder)
    return result.decision, result.measure_limits[0]


def app(fault, timeout):
    async def answer(case):
        if int(case["id"]) % 40 >= 37:
            await fault()
        return "So."

    return {"python": answer, "timeout": timeout, "concurrency": 50}


async def hang():
    await asyncio.Event().wait()


async def crash():
    raise RuntimeError("No.")


def test_timeouts_count_as_their_duration(tmp_path):
    decision, limit = limit_of(app(hang, 1), tmp_path)
    assert limit.estimate == 1 and limit.outcome != "met" and decision != "pass"


def test_a_timeout_that_is_under_the_limit_does_not_meet_it(tmp_path):
    decision, limit = limit_of(app(hang, 1), tmp_path, most=60)
    assert (decision, limit.estimate) == ("inconclusive", 1)


def test_a_crash_has_no_latency(tmp_path):
    decision, limit = limit_of(app(crash, 300), tmp_path, most=60)
    assert (decision, limit.outcome) == ("pass", "met")


def test_a_models_timeouts_count_too(tmp_path, judge_server):
    judge_server.answer = lambda body: hang() if "7?" in body["messages"][-1]["content"] else "So."
    assert limit_of(judge_server.judge(timeout=2, retries=0), tmp_path, count=40)[1].estimate >= 2


@pytest.mark.parametrize(("seconds", "mean"), [(31, 4), (0.001, 1)])
def test_a_recorded_failure_counts_only_where_it_was_slow(seconds, mean):
    rows = scores(4, 4, count=100, latency=1)
    for row in rows[1:20:2]:
        row |= {"mode": "system_failed", "score": 1, "latency": seconds}
    result = analyze(rows, measures={"latency": {}})
    assert {each.system: each.mean for each in result.measures} == {"old": 1, "new": mean}
