import asyncio
from collections import Counter

import pytest

from shinpan.calls import Failure, Reply
from shinpan.errors import InputError
from shinpan.execution.calls import check_execution
from shinpan.suite.models import Model
from shinpan.suite.schema import ExecutionSettings
from tests.support.simulation import GOOD, always_good, numbered, trial

PRICE = {"input": 0, "output": 500}  # a cent for GOOD's 20 tokens


class AllAtOnce:
    """Takes every request before it answers any, as the batch and AWS executors do."""

    def __init__(self):
        self.batches = []

    async def execute(self, judge, requests, deliver):
        self.batches.append(list(requests))
        for request in self.batches[-1]:
            deliver(request, GOOD)


@pytest.fixture(params=[lambda: None, AllAtOnce], ids=["one by one", "all at once"])
def executor(request):
    return request.param()


@pytest.mark.parametrize("budget", [{"calls": 25}, {"cost": 0.245}])
def test_a_budget_holds_and_the_next_run_goes_on(store, executor, budget):
    for done in (25, 50):
        result = trial(store, always_good, numbered(200), budget=budget, executor=executor, price=PRICE)
        assert result.calls.usage.calls == 25
        assert Counter(result.causes) == {None: done, "budget": 200 - done}
        assert "ran out" in result.calls.stopped.en


@pytest.mark.parametrize("budget", [{"calls": 40}, {"cost": 0.4}])
def test_a_run_that_just_fits_is_not_cut_short(store, executor, budget):
    result = trial(store, always_good, numbered(40), budget=budget, executor=executor, price=PRICE)
    assert (result.failures, result.calls.stopped) == ([], None)


def failing(cause):
    async def answer(request):
        await asyncio.sleep(1)
        return Failure(cause)

    return answer


@pytest.mark.parametrize("cause", ["timeout", "server_error", "connection", "bad_response"])
@pytest.mark.parametrize(("requests", "concurrency"), [(1, 1), (4, 16), (30, 1), (30, 16)])
def test_failed_attempts_use_up_a_budget_of_calls(store, cause, requests, concurrency):
    result = trial(store, failing(cause), numbered(requests), budget={"calls": 4}, concurrency=concurrency)
    assert (len(result.attempts), result.calls.usage.calls, result.calls.usage.failed) == (4, 0, 4)
    assert "budget of 4 calls ran out" in result.calls.stopped.en


@pytest.mark.parametrize(("cause", "budget", "failed"), [("rate_limited", 10, 0), ("server_error", 20, 10)])
def test_a_budget_that_just_fits_the_attempts_but_for_429s(store, cause, budget, failed):
    seen = set()

    async def second_time(request):
        outcome = GOOD if request in seen else Failure(cause)
        seen.add(request)
        return outcome

    result = trial(store, second_time, numbered(10), budget={"calls": budget})
    assert (len(result.attempts), result.calls.usage.calls, result.calls.usage.failed) == (20, 10, failed)
    assert (result.failures, result.calls.stopped) == ([], None)


def test_a_request_given_up_after_429s_leaves_its_place_to_another(store):
    async def answer(request):
        return Failure("rate_limited") if request.case_text == "0" else GOOD

    result = trial(store, answer, numbered(5), budget={"calls": 4}, retries=0)
    assert (result.causes, result.calls.stopped) == (["rate_limited", None, None, None, None], None)


def test_timeouts_use_up_a_budget_of_money_and_other_faults_do_not(store):
    settings = {"budget": {"cost": 0.045}, "price": PRICE, "concurrency": 1}
    result = trial(store, failing("timeout"), numbered(1, max_tokens=20), retries=20, **settings)
    assert (len(result.attempts), result.calls.usage.cost) == (5, 0)
    assert "timed out" in result.calls.stopped.en
    result = trial(store, failing("server_error"), numbered(3, max_tokens=20), **settings)
    assert (len(result.attempts), result.calls.stopped) == (15, None)


def test_a_roomy_budget_does_not_split_a_batch(store):
    executor = AllAtOnce()
    trial(
        store, always_good, numbered(40, max_tokens=100), budget={"cost": 5}, executor=executor, price=PRICE
    )
    assert [len(batch) for batch in executor.batches] == [40]


def test_stored_replies_are_free_even_after_the_budget_ran_out(store):
    trial(store, always_good, numbered(10)[5:])
    assert trial(store, always_good, numbered(10), budget={"calls": 0}).causes == ["budget"] * 5 + [None] * 5


def test_a_server_that_counts_no_tokens_does_not_make_the_budget_endless(store):
    async def answer(request):
        return Reply(text="4")

    result = trial(store, answer, numbered(200, max_tokens=20), budget={"cost": 0.095}, price=PRICE)
    assert len(result.attempts) == 10


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"budget": {"cost": 1}}, "price of the judge 'mine' is unknown"),
        ({"executor": "batch"}, "takes only openai: and anthropic: models"),
        ({"executor": "aws"}, "takes only bedrock: models"),
    ],
)
def test_settings_that_cannot_work_are_refused(settings, message):
    judge = {"model": "gemini:mine", "name": "mine", "base_url": "http://127.0.0.1:1"}
    with pytest.raises(InputError, match=message):
        check_execution(ExecutionSettings(**settings), [Model.model_validate(judge)])
