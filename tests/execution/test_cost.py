import genai_prices
import pytest
from msgspec.structs import replace

from shinpan.calls import Reply, Request, Tokens
from shinpan.execution.budget import BudgetTracker, likely_tokens, price_of
from shinpan.execution.calls import Calls
from shinpan.runner.forecast import estimate
from shinpan.suite.models import Judge
from shinpan.suite.schema import ExecutionSettings
from tests.support.simulation import numbered

REPLY = Reply(text="4", tokens=Tokens(3000, 500, cache_read=1000, cache_write=200, reasoning=100))


@pytest.mark.parametrize("input_tokens", [3000, 200_000, 200_001])
@pytest.mark.parametrize(
    ("model", "provider_id"),
    [
        ("openai:gpt-4o-mini", "openai"),
        ("azure:gpt-4o", "azure"),
        ("anthropic:claude-sonnet-4-5", "anthropic"),
        ("gemini:gemini-2.5-pro", "google"),
        ("bedrock:us.anthropic.claude-sonnet-4-5-20250929-v1:0", "aws"),
    ],
)
def test_prices_agree_with_the_price_library(model, provider_id, input_tokens):
    usage = genai_prices.Usage(
        input_tokens=input_tokens, output_tokens=500, cache_read_tokens=1000, cache_write_tokens=200
    )
    expected = genai_prices.calc_price(usage, model.partition(":")[2], provider_id=provider_id).total_price
    reply = replace(REPLY, tokens=replace(REPLY.tokens, input=input_tokens))
    assert price_of(Judge(model=model), reply) == pytest.approx(float(expected))


@pytest.mark.parametrize(
    "settings",
    [
        {"model": "openai:no-such-model"},
        {"model": "azure:our-deployment"},
        {"model": "python:gpt-4o"},
        {"model": "openai:gpt-4o", "base_url": "http://127.0.0.1:8000/v1"},
        {"model": "openai:gpt-4o", "base_url": "https://llm.example.com/v1"},
    ],
)
def test_an_unknown_or_self_hosted_model_has_no_price(settings):
    assert price_of(Judge(**settings), REPLY) is None


def test_a_server_named_by_the_environment_does_not_get_the_hosted_price(monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1:8000/v1")
    assert price_of(Judge(model="openai:gpt-4o"), REPLY) is None


def test_a_hosted_base_url_has_its_host_s_price():
    named = Judge(model="openai:gpt-4o", base_url="https://api.openai.com/v1")
    assert price_of(named, REPLY) == price_of(Judge(model="openai:gpt-4o"), REPLY) > 0


@pytest.mark.parametrize("model", ["local:any", "ollama:llama3"])
def test_a_model_on_this_machine_is_free(model):
    assert price_of(Judge(model=model), REPLY) == 0


def test_the_suite_s_price_wins_and_a_batch_costs_half():
    judge = Judge(model="openai:gpt-4o", price={"input": 1, "output": 2})
    assert price_of(judge, REPLY) == pytest.approx(0.004)
    assert price_of(judge, replace(REPLY, batched=True)) == pytest.approx(0.002)


def test_japanese_is_about_a_token_for_each_character():
    def guess(text):
        return likely_tokens(Request(model="m", instructions="", case_text=text)).input

    assert guess("返金は明日です。" * 100) == 800
    assert guess("The refund is tomorrow. " * 100) == 600


def forecast(judge, requests, store, *, batched=False, fresh=False):
    calls = Calls(None, store, BudgetTracker(ExecutionSettings()), fresh=fresh)
    return estimate(judge, requests, calls, batched=batched)


def test_a_forecast_counts_what_is_stored_and_learns_from_it(store):
    judge = Judge(model="openai:any", name="any", price={"input": 0, "output": 100})
    requests = numbered(10)
    for request in requests[:4]:
        store.save_reply(request, REPLY)
    ahead = forecast(judge, requests + requests, store)
    assert (ahead.calls, ahead.cached, ahead.output_tokens) == (6, 4, 3000)
    assert ahead.cost == pytest.approx(0.3)
    assert forecast(judge, requests, store, batched=True).cost == pytest.approx(0.15)
    assert forecast(judge, requests, store, fresh=True).calls == 10


def test_a_forecast_keeps_to_max_tokens_and_admits_an_unknown_price(store):
    ahead = forecast(Judge(model="python:any"), numbered(3, max_tokens=10), store)
    assert (ahead.output_tokens, ahead.cost) == (30, None)
