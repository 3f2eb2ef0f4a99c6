"""Faults, on a simulated clock: the seconds here are exact, and no test waits for them."""

import asyncio
import random
from collections import Counter
from itertools import pairwise

import pytest

from shinpan.calls import FATAL_CAUSES, RETRIED_CAUSES, Failure
from tests.support.simulation import GOOD, JumpingLoop, always_good, now, numbered, trial

BROKEN = Failure("server_error", "HTTP 500: oops")


def failing(is_bad, failure=BROKEN):
    async def answer(request):
        await asyncio.sleep(0.1)
        return failure if is_bad(int(request.case_text)) else GOOD

    return answer


@pytest.mark.parametrize("cause", sorted(RETRIED_CAUSES))
def test_a_passing_fault_is_retried(store, cause):
    outcomes = iter([Failure(cause), Failure(cause), GOOD])

    async def answer(request):
        return next(outcomes)

    result = trial(store, answer, numbered(1))
    assert result.outcomes == {0: GOOD}
    assert result.calls.usage.calls == 1


@pytest.mark.parametrize("cause", ["refused", "filtered", "truncated", "context_overflow", "bad_request"])
def test_a_final_failure_is_not_retried_or_stored(store, cause):
    for _ in range(2):
        result = trial(store, failing(lambda _: True, Failure(cause)), numbered(1))
        assert (len(result.attempts), result.causes, result.calls.stopped) == (1, [cause], None)


def test_waits_double_and_differ_between_calls(store):
    result = trial(store, failing(lambda _: True), numbered(8))
    waits = [
        [b - a - 0.1 for a, b in pairwise(when for when, asked in result.attempts if asked == request)]
        for request in numbered(8)
    ]
    for each in waits:
        assert each == pytest.approx([0.5, 1, 2, 4], rel=0.26)
    assert len({round(each[0], 4) for each in waits}) == 8


@pytest.mark.parametrize("retries", [4, 0], ids=["retry", "pace"])
def test_a_wait_that_ends_between_two_readings_of_the_clock_hangs_nothing(store, monkeypatch, retries):
    def time(loop):
        loop.clock.now += random.uniform(0, 0.3)
        return loop.clock.now

    monkeypatch.setattr(JumpingLoop, "time", time)
    for limit in range(10, 60):
        pace = None if retries else limit
        result = trial(store, failing(lambda _: True), numbered(5), retries=retries, requests_per_minute=pace)
        assert result.causes == ["server_error"] * 5
        assert len(result.attempts) == 5 * (1 + retries)


def test_retry_after_is_honoured(store):
    result = trial(store, failing(lambda _: True, Failure("server_error", retry_after=20)), numbered(1))
    assert all(20 < b - a < 23 for (a, _), (b, _) in pairwise(result.attempts))
    assert len(result.attempts) == 5


def test_a_call_told_to_wait_for_hours_is_given_up(store):
    result = trial(store, failing(lambda _: True, Failure("rate_limited", retry_after=86400)), numbered(1))
    assert (result.causes, len(result.attempts)) == (["rate_limited"], 1)


def test_cases_that_always_fail_hold_up_nobody(store):
    result = trial(store, failing(lambda number: number % 10 == 0), numbered(1000), concurrency=8)
    assert Counter(result.causes) == {None: 900, "server_error": 100}
    assert len(result.attempts) == 900 + 100 * 5
    assert result.calls.stopped is None
    last_reply = max(result.delivered_at[place] for place in range(1000) if place % 10)
    assert last_reply <= len(result.attempts) * 0.1 / 8


def test_a_rerun_of_only_failing_cases_is_no_outage(store):
    first, second = (trial(store, failing(lambda n: n % 10 == 0), numbered(1500)) for _ in range(2))
    assert second.calls.stopped is None
    assert second.outcomes == first.outcomes


@pytest.mark.parametrize("cause", ["connection", "server_error", "bad_request", "truncated"])
def test_a_judge_that_fails_everything_stops_the_run(store, cause):
    result = trial(store, failing(lambda _: True, Failure(cause, "the reason")), numbered(5000))
    assert len({request for _, request in result.attempts}) < 70
    assert result.seconds < 12
    assert f"failed 50 calls in a row ({cause}: the reason)" in result.calls.stopped.en
    assert set(result.causes) == {cause, "not_judged"}


def test_an_outage_midway_keeps_what_was_judged_and_resumes(store):
    down = trial(store, failing(lambda number: number >= 300), numbered(2000))
    assert down.calls.stopped is not None
    assert down.causes[:300] == [None] * 300
    up = trial(store, always_good, numbered(2000))
    assert (up.failures, len(up.attempts), up.calls.stopped) == ([], 1700, None)
    assert store.recall_all("failed:") == {}


def test_a_short_outage_loses_nothing(store):
    async def answer(request):
        await asyncio.sleep(0.1)
        return Failure("connection") if 1 < now() < 4 else GOOD

    result = trial(store, answer, numbered(1000))
    assert (result.failures, result.calls.stopped) == ([], None)


def test_reruns_get_past_a_long_block_of_failing_cases(store):
    runs = [trial(store, failing(lambda number: number < 90), numbered(300)) for _ in range(2)]
    assert runs[0].calls.stopped is not None
    assert Counter(runs[1].causes) == {"server_error": 90, None: 210}


@pytest.mark.parametrize("cause", sorted(FATAL_CAUSES))
def test_a_fatal_failure_stops_at_once(store, cause):
    result = trial(store, failing(lambda n: n >= 30, Failure(cause, "no")), numbered(500), concurrency=4)
    assert len(result.attempts) <= 34
    assert Counter(result.causes) == {None: 30, cause: 470}
    assert f"cannot be used ({cause}: no)" in result.calls.stopped.en


def test_a_fatal_failure_waits_for_neither_backoffs_nor_hung_calls(store):
    async def answer(request):
        number = int(request.case_text)
        await asyncio.sleep([0, 200, 2, 1][number])
        return [Failure("server_error", retry_after=100), GOOD, GOOD, Failure("quota")][number]

    result = trial(store, answer, numbered(4))
    assert result.causes == ["quota", "quota", None, "quota"]
    assert result.seconds < 5
