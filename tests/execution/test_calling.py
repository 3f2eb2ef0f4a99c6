"""The cache, duplicates and interruptions."""

import asyncio

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from shinpan.calls import Failure, Reply, Tokens
from shinpan.errors import InputError
from shinpan.execution.calls import open_calls
from shinpan.execution.scheduler import recall_step_downs
from shinpan.result import Usage
from shinpan.store import Store
from shinpan.suite.schema import ExecutionSettings
from tests.support.simulation import GOOD, always_good, function_judge, now, numbered, simulate, trial

SETTINGS = ExecutionSettings()


def test_a_rerun_is_free_and_says_so(store):
    first, second = (trial(store, always_good, numbered(count)) for count in (10, 15))
    assert (first.calls.usage.calls, first.calls.usage.cached) == (10, 0)
    assert (second.calls.usage.calls, second.calls.usage.cached, len(second.attempts)) == (5, 10, 5)
    assert [second.calls.was_cached(request.key) for request in numbered(15)] == [True] * 10 + [False] * 5


@pytest.mark.parametrize("settings", [{"fresh": True}, {"version": None}])
def test_fresh_calls_and_unversioned_functions_neither_read_nor_write(store, settings):
    trial(store, always_good, numbered(3))
    assert len(trial(store, always_good, numbered(6), **settings).attempts) == 6
    assert len(trial(store, always_good, numbered(6)).attempts) == 3


@given(st.lists(st.integers(0, 12), max_size=40), st.integers(1, 8), st.booleans())
def test_equal_requests_are_asked_once_and_each_delivered(tmp_path_factory, numbers, concurrency, fresh):
    async def answer(request):
        number = int(request.case_text)
        await asyncio.sleep(number % 3)
        return Reply(text=request.case_text) if number else Failure("refused")

    requests = [numbered(13)[number] for number in numbers]
    with Store(tmp_path_factory.mktemp("store")) as store:
        result = trial(store, answer, requests, concurrency=concurrency, fresh=fresh)
    assert len(result.attempts) == len(set(numbers))
    assert [result.outcomes[place] for place in range(len(numbers))] == [
        Reply(text=str(number)) if number else Failure("refused") for number in numbers
    ]
    assert result.calls.usage.cached == 0


def test_two_callers_at_once_share_an_equal_request(store):
    async def work():
        async with open_calls(SETTINGS, [], store) as calls:

            async def ask(name):
                got = []
                judge = function_judge(always_good, name=name)
                await calls.answer(judge, [(numbered(1)[0], name)], lambda *delivery: got.append(delivery[2]))
                return list(got)

            return await asyncio.gather(ask("one"), ask("two")), calls.usage.calls

    assert simulate(work()) == ([[GOOD], [GOOD]], 1)


def test_requests_are_taken_only_as_there_is_room(store):
    taken_at = []

    def items():
        for request in numbered(12):
            taken_at.append(round(now()))
            yield request, None

    async def work():
        async with open_calls(SETTINGS, [], store) as calls:
            await calls.answer(function_judge(always_good, concurrency=4), items(), lambda *_: None)

    simulate(work())
    assert taken_at == [0] * 4 + [1] * 4 + [2] * 4


def test_cancelling_ends_at_once_and_keeps_what_arrived(store):
    async def work():
        async with open_calls(SETTINGS, [], store) as calls:
            items = [(request, None) for request in numbered(100)]
            with pytest.raises(TimeoutError):
                async with asyncio.timeout(3.5):
                    await calls.answer(function_judge(always_good, concurrency=4), items, lambda *_: None)
        return now(), len(asyncio.all_tasks())

    assert simulate(work()) == (pytest.approx(3.5), 1)
    assert len(trial(store, always_good, numbered(100)).attempts) == 88


def test_an_error_in_the_caller_comes_out_as_itself(store):
    def deliver(*_):
        raise InputError("the caller's own")

    async def work():
        async with open_calls(SETTINGS, [], store) as calls:
            await calls.answer(function_judge(always_good), [(each, None) for each in numbered(40)], deliver)

    with pytest.raises(InputError, match="the caller's own"):
        simulate(work())


def test_usage_counts_every_kind_of_token_and_billed_failures(store):
    async def answer(request):
        tokens = Tokens(1000, 300, cache_read=600, cache_write=100, reasoning=200)
        outcomes = [
            Reply(text="4", tokens=tokens),
            Failure("truncated", tokens=tokens),
            Failure("bad_request"),
        ]
        return outcomes[int(request.case_text)]

    price = {"input": 2, "output": 10, "cache_read": 0.5, "cache_write": 4}
    assert trial(store, answer, numbered(3), price=price).calls.usage == Usage(
        calls=2,
        failed=1,
        failed_by_cause={"bad_request": 1},
        input_tokens=2000,
        output_tokens=600,
        cache_read_tokens=1200,
        cache_write_tokens=200,
        reasoning_tokens=400,
        cost=2 * (300 * 2 + 600 * 0.5 + 100 * 4 + 300 * 10) / 1e6,
    )


def test_an_unknown_price_is_none(store):
    assert trial(store, always_good, numbered(1)).calls.usage.cost is None


def test_step_downs_are_remembered_per_endpoint_and_reported_on_reruns(store):
    async def answer(request):
        return replace(GOOD, step_downs=("no_logprobs",))

    for _ in range(2):
        (warning,) = trial(store, answer, numbered(5)).calls.warnings
        assert warning.en.startswith("judge: The model gives no token probabilities")
    assert recall_step_downs(store, function_judge(answer)) == {"no_logprobs"}
    for change in [{"base_url": "http://127.0.0.1:1"}, {"version": "2"}, {"parameters": {"effort": "none"}}]:
        assert recall_step_downs(store, function_judge(answer, **change)) == frozenset()


def test_a_full_disk_stops_the_run_and_loses_nothing_saved(store):
    async def answer(request):
        return Reply(text="長い理由。" * 200)

    [(pages,)] = store.query("PRAGMA page_count")
    store.query(f"PRAGMA max_page_count = {pages + 30}")
    full = trial(store, answer, numbered(500), concurrency=4)
    assert "disk is full" in full.calls.stopped.en
    assert len(full.attempts) < 40
    [(saved,)] = store.query("SELECT count(*) FROM replies")
    assert saved >= len(full.attempts) - 4
    with Store(store.file) as reopened:
        assert len(trial(reopened, answer, numbered(500)).attempts) == 500 - saved
