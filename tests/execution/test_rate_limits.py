"""Limits that a judge states or reveals, on a simulated clock."""

import asyncio
import math
from collections import Counter

import pytest

from shinpan.calls import Failure, Reply, Tokens
from tests.support.simulation import GOOD, always_good, now, numbered, trial


def token_bucket(per_second, burst, latency, retry_after):
    level, filled_at = burst, 0.0

    async def answer(request):
        nonlocal level, filled_at
        level, filled_at = min(burst, level + (now() - filled_at) * per_second), now()
        if level < 1:
            await asyncio.sleep(0.002)
            return Failure("rate_limited", retry_after=retry_after)
        level -= 1
        await asyncio.sleep(latency)
        return GOOD

    return answer


def per_minute(limit, tells_when):
    used = Counter()

    async def answer(request):
        used[now() // 60] += 1
        if used[now() // 60] > limit:
            await asyncio.sleep(0.002)
            return Failure("rate_limited", retry_after=math.ceil(60 - now() % 60) if tells_when else None)
        await asyncio.sleep(2)
        return GOOD

    return answer


def at_once(limit, latency):
    async def answer(request):
        if answer.busy >= limit:
            await asyncio.sleep(0.002)
            return Failure("rate_limited", retry_after=2)
        answer.busy += 1
        answer.peak = max(answer.peak, answer.busy)
        await asyncio.sleep(latency)
        answer.busy -= 1
        return GOOD

    answer.busy = answer.peak = 0
    return answer


def test_concurrency_is_reached_and_not_passed(store):
    server = at_once(1000, latency=0.5)
    result = trial(store, server, numbered(640), concurrency=64)
    assert server.peak == 64
    assert result.seconds == pytest.approx(5, abs=0.01)


@pytest.mark.parametrize(
    ("burst", "latency", "retry_after"), [(100, 0.05, 1), (10, 0.2, 1), (100, 0.05, None)]
)
def test_a_hidden_rate_is_nearly_reached_with_few_429s(store, burst, latency, retry_after):
    result = trial(store, token_bucket(100, burst, latency, retry_after), numbered(2000), concurrency=64)
    assert result.failures == []
    assert (2000 - burst) / result.seconds > 85
    assert len(result.attempts) < 2000 * 1.25


def test_concurrency_adapts_to_a_hidden_cap(store):
    result = trial(store, at_once(3, latency=0.1), numbered(1000), concurrency=16)
    assert result.failures == []
    assert 1000 / result.seconds > 0.85 * 30
    assert len(result.attempts) < 1200


@pytest.mark.parametrize("tells_when", [True, False])
def test_a_limit_that_resets_each_minute_loses_nothing(store, tells_when):
    result = trial(store, per_minute(100, tells_when), numbered(500), concurrency=32)
    assert result.failures == []
    assert result.seconds < 5 * 60


def test_concurrency_returns_when_the_429s_end(store):
    async def answer(request):
        return Failure("rate_limited", retry_after=1) if 5 < now() < 8 else await always_good(request)

    result = trial(store, answer, numbered(2000), concurrency=32)
    assert result.failures == []
    assert sum(40 <= when < 50 for when, _ in result.attempts) == 320


@pytest.mark.parametrize(("retry_after", "seconds"), [(0, 15), (2, 20), (None, 130)])
def test_endless_429s_end_the_run(store, retry_after, seconds):
    async def answer(request):
        await asyncio.sleep(0.01)
        return Failure("rate_limited", "slow down", retry_after)

    result = trial(store, answer, numbered(5000))
    assert "rate_limited: slow down" in result.calls.stopped.en
    assert result.seconds < seconds
    assert len(result.attempts) < 400


def test_one_case_that_is_always_throttled_ends_missing(store):
    async def answer(request):
        return (
            Failure("rate_limited", retry_after=1) if request.case_text == "7" else await always_good(request)
        )

    result = trial(store, answer, numbered(300))
    assert Counter(result.causes) == {None: 299, "rate_limited": 1}
    assert result.calls.stopped is None


def test_requests_per_minute_counts_retries_too(store):
    async def answer(request):
        return Failure("server_error") if int(request.case_text) % 10 == 0 else GOOD

    result = trial(store, answer, numbered(500), requests_per_minute=120)
    minutes = Counter(when // 60 for when, _ in result.attempts)
    assert max(minutes.values()) <= 121
    assert all(minutes[minute] >= 119 for minute in range(5))


def test_tokens_per_minute_follows_the_tokens_that_were_billed(store):
    async def answer(request):
        await asyncio.sleep(0.1)
        return Reply(text="4", tokens=Tokens(400, 600))  # three times the guess

    result = trial(store, answer, numbered(200), tokens_per_minute=60_000)
    minutes = Counter(when // 60 for when, _ in result.attempts)
    assert [minutes[minute] for minute in range(3)] == pytest.approx([60] * 3, abs=1)
