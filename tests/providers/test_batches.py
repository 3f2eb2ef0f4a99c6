import asyncio
import json
import re

import pytest

import shinpan
from shinpan.calls import Reply
from shinpan.execution import batch
from shinpan.execution.scheduler import always_retry
from shinpan.providers.anthropic import AnthropicBatches
from shinpan.providers.openai import OpenAIBatches
from shinpan.store import Store
from tests.providers.batch_server import BatchApis, form_fields, scored
from tests.providers.sending import judge_at, request_to, send
from tests.support import checklists, suites
from tests.support import wire_replies as replies
from tests.support.wire_replies import error

both = pytest.mark.parametrize("provider", ["openai", "anthropic"])
CASES = [f"事例 {number}" for number in range(5)]


@pytest.fixture
def apis(server, monkeypatch):
    monkeypatch.setattr(batch, "FIRST_PAUSE", 0.001)
    server.answer = BatchApis()
    return server.answer


@pytest.fixture
def store(tmp_path):
    with Store(tmp_path / "store") as opened:
        yield opened


@pytest.fixture
def run(server, store, apis):
    """Gives each case's text or cause. With `until`, the run is cancelled once that holds."""

    async def running(judge, cases, until):
        outcomes = []

        def deliver(request, outcome):
            outcomes.append((request.case_text, outcome))
            if isinstance(outcome, Reply):
                store.save_reply(request, outcome)

        executor = batch.BatchExecutor(store, always_retry)
        requests = (request_to(judge, case_text=text) for text in cases)
        task = asyncio.create_task(executor.execute(judge, requests, deliver))
        while until and not until():
            await asyncio.sleep(0.001)
        if until:
            return task.cancel()
        await task
        assert sorted(text for text, _ in outcomes) == sorted(cases)
        return [dict(outcomes)[text] for text in cases]

    def run(provider, cases=CASES, until=None, **settings):
        judge = judge_at(server, provider, base_url=f"{server.url}/v1", **settings)
        return asyncio.run(running(judge, cases, until))

    return run


def shown(outcomes):
    return [outcome.text if isinstance(outcome, Reply) else outcome.cause for outcome in outcomes]


def sizes(apis):
    return [len(bodies) for bodies in apis.batches]


@both
def test_replies_are_matched_by_id_and_bodies_are_those_of_single_calls(run, apis, server, store, provider):
    outcomes = run(provider)
    assert shown(outcomes) == CASES and all(outcome.batched for outcome in outcomes)
    assert store.recall_all("batch:") == {}
    assert all(re.fullmatch(r"[\w-]{1,64}", custom_id) for custom_id in apis.batches[0])
    send(judge_at(server, provider, base_url=f"{server.url}/v1"), case_text=CASES[0])
    assert server.received[-1].body in apis.batches[0].values()


def test_openais_sdk_makes_the_same_calls(run, server):
    import openai

    run("openai")
    ours, server.received = server.received, []
    client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="a-key")
    client.files.create(file=("shinpan.jsonl", form_fields(ours[0])["file"]), purpose="batch")
    client.batches.create(input_file_id="0", endpoint="/v1/chat/completions", completion_window="24h")
    ended = client.batches.retrieve("0")
    client.files.content(ended.output_file_id), client.files.content(ended.error_file_id)
    theirs = server.received
    assert [(one.method, one.path) for one in ours] == [(one.method, one.path) for one in theirs]
    assert (form_fields(ours[0]), ours[1].body) == (form_fields(theirs[0]), theirs[1].body)


def test_anthropics_sdk_makes_the_same_calls(run, apis, server):
    import anthropic

    run("anthropic")
    ours, server.received = server.received, []
    batches = anthropic.Anthropic(base_url=server.url, api_key="a-key").messages.batches
    batches.create(requests=[{"custom_id": name, "params": body} for name, body in apis.batches[0].items()])
    batches.retrieve("0")
    assert [(one.method, one.path) for one in ours[:2]] == [(one.method, one.path) for one in server.received]
    assert ours[0].body == server.received[0].body


@pytest.mark.parametrize(("provider", "api"), [("openai", OpenAIBatches), ("anthropic", AnthropicBatches)])
def test_batches_are_split_by_count_and_by_bytes(run, apis, monkeypatch, provider, api):
    monkeypatch.setattr(api, "max_requests", 2)
    assert shown(run(provider)) == CASES
    assert sorted(sizes(apis)) == [1, 2, 2]
    monkeypatch.setattr(api, "max_bytes", 10_000)
    run(provider, ["あ" * 2000, "い" * 2000])
    assert sizes(apis)[3:] == [1, 1]


def test_a_batch_too_large_for_the_accounts_queue_is_halved(run, apis):
    apis.queue_limit = 2
    assert shown(run("openai")) == CASES
    assert sizes(apis) == [5, 3, 2, 2, 1]


def test_a_queue_that_other_work_fills_is_given_up_after_a_few_uploads(run, apis):
    apis.queue_limit = 0.5
    assert set(shown(run("openai", [f"Case {number}" for number in range(200)]))) == {"queue_full"}
    assert sizes(apis) == [200, 100, 50, 25, 13, 7, 4]


@both
def test_a_partial_batch_keeps_its_replies_and_only_faults_are_sent_again(run, apis, provider):
    def judge(body):
        flaky = (500, error("Oops")) if len(apis.batches) == 1 else scored(body)
        answers = [scored(body), None, (400, error("invalid value\n5")), flaky, (500, error("Oops"))]
        return answers[CASES.index(body["messages"][-1]["content"])]

    apis.judge = judge
    assert shown(run(provider, retries=2)) == [CASES[0], "expired", "bad_request", CASES[3], "server_error"]
    assert sizes(apis) == [5, 2, 1]


@both
def test_a_restart_collects_the_batch_without_submitting_again(run, apis, store, provider):
    apis.running = True
    run(provider, until=lambda: store.recall_all("batch:"))
    apis.running = False
    assert shown(run(provider, CASES[:2])) == CASES[:2]
    assert shown(run(provider, [*CASES[2:], "new"])) == [*CASES[2:], "new"]
    assert sizes(apis) == [5, 1]
    assert store.recall_all("batch:") == {}


@pytest.mark.parametrize(
    ("status", "cause", "batches"), [(503, "server_error", [5]), (404, "expired", [5, 5])]
)
def test_results_that_cannot_be_fetched_are_submitted_again_only_if_gone(
    run, apis, server, status, cause, batches
):
    server.answer = lambda received: (status, b"") if "content" in received.path else apis(received)
    assert shown(run("openai")) == [cause] * 5
    server.answer = apis
    assert shown(run("openai")) == CASES
    assert sizes(apis) == batches


def test_a_submission_that_may_have_arrived_is_not_repeated(run, apis, server):
    server.answer = lambda received: apis(received) and None
    assert shown(run("anthropic")) == ["connection"] * 5
    assert sizes(apis) == [5]


def test_step_downs_are_learned_from_one_single_call(run, apis):
    def judge(body):
        refused = body.keys() & {"logprobs", "temperature"}
        return (400, error(f"Unsupported: {min(refused)}")) if refused else scored(body)

    apis.judge = judge
    outcomes = run("openai", retries=0)
    assert shown(outcomes) == CASES and sizes(apis) == [5, 4]
    assert {outcome.step_downs for outcome in outcomes} == {("no_logprobs", "no_temperature")}


def test_a_batch_run_gives_the_in_process_result_at_half_the_price(apis, server, tmp_path):
    apis.judge = lambda body: (200, replies.openai(text=json.dumps(suites.honest(body))))
    judge = {"model": "openai:m", "base_url": f"{server.url}/v1", "price": {"input": 2, "output": 8}}
    suite = suites.suite(suites.cases(30, old=4, new=lambda number: 1 + number % 3), judge)
    live, batched = (shinpan.run(suite, executor=name, store=tmp_path / name) for name in ("local", "batch"))
    assert batched.decision == "fail" and batched.comparisons == live.comparisons
    assert batched.usage.cost == pytest.approx(live.usage.cost / 2)
    assert shinpan.run(suite, executor="batch", store=tmp_path / "batch").usage.calls == 0
    assert sizes(apis) == [60]


@both
def test_a_batchs_retries_keep_to_the_budget(server, apis, tmp_path, provider):
    apis.judge = lambda body: (500, error("Down."))
    judge = {"model": f"{provider}:m", "base_url": f"{server.url}/v1"}
    settings = suites.suite(suites.cases(2), judge, executor="batch", budget={"calls": 7})
    result = shinpan.run(settings, store=tmp_path)
    assert [len(each) for each in apis.batches] == [4, 3]
    assert (result.usage.calls, result.usage.failed, result.decision) == (0, 7, "invalid")


@both
def test_a_key_in_a_batchs_results_is_masked(run, monkeypatch, provider):
    monkeypatch.setenv("TEAM_JUDGE", "made-up-7Hq2xV9")
    [reply] = run(provider, ["Got made-up-7Hq2xV9."], api_key_env="TEAM_JUDGE")
    assert reply.text == "Got [redacted]."


def test_a_model_systems_outputs_are_one_batch_and_their_judging_another(apis, server, tmp_path):
    def app_or_judge(body):
        if "response_format" in body:
            return 200, replies.openai(text=json.dumps(suites.honest(body)))
        return 200, replies.openai(text=f"{body['messages'][0]['content']} quality=2")

    apis.judge = app_or_judge
    model = {"model": "openai:any", "base_url": f"{server.url}/v1"}
    settings = suites.suite(suites.cases(40), model, systems={"v1": "v1", "v2": model}, executor="batch")
    result = shinpan.run(settings, store=tmp_path)
    assert (result.decision, sizes(apis), result.usage.system_calls) == ("fail", [40, 80], 40)
    assert "latency" not in {each.measure for each in result.measures}


def test_controls_are_two_further_batches(apis, server, tmp_path):
    apis.judge = lambda body: (200, replies.openai(text=json.dumps(suites.honest(body))))
    settings = suites.suite(suites.cases(30), {"model": "openai:m", "base_url": f"{server.url}/v1"})
    result = shinpan.run(settings, executor="batch", store=tmp_path)
    assert (result.decision, result.judge_skill[0].shown_by, sizes(apis)) == ("pass", "controls", [60, 8, 8])


def test_a_checklists_skipped_items_are_a_further_batch(apis, server, tmp_path):
    def judge(body):
        reply = checklists.hesitant_reply(body["messages"][-1]["content"], None)
        return 200, replies.openai(text=json.dumps(reply))

    apis.judge, data = judge, checklists.cases(3, "Says a\nSays b", "a b", "a")
    keys = {"model": "openai:m", "base_url": f"{server.url}/v1"}
    result = checklists.run(tmp_path, data, judge=keys, executor="batch")
    assert ([each.mean for each in result.systems], sizes(apis)) == ([1, 0.5], [6, 6])
