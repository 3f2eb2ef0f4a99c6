"""The judge that `init` chooses when none is named."""

import json
from pathlib import Path
from typing import get_args

import pytest
from anthropic.types import Model as AnthropicModel
from genai_prices import Usage, calc_price
from openai.types import ChatModel

from shinpan.providers.local import DEFAULT_MODEL
from shinpan.providers.spec import provider_spec, providers_where
from shinpan.suite.load import load_suite
from tests.support.command import shinpan_command
from tests.support.judge_server import fitting

URL = "http://127.0.0.1:9/v1"  # written to the suite, and never called
DOWNLOAD = "downloads 5 GB"


@pytest.fixture(autouse=True)
def questions(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("q.csv").write_text("id,question\n1,Where is my parcel?\n2,Can I return this?\n")


def chosen(options):
    """Return the suite's judge, and what `init` said."""
    ran = shinpan_command("init", *options.split())
    assert ran.code == 0, ran.err
    (judge,) = load_suite("suite.yaml").judges
    assert f"  judge: {judge.model}\n" in ran.out
    return judge, ran.out


@pytest.mark.parametrize("provider", providers_where(lambda spec: not (spec.embedded or spec.takes_function)))
def test_a_served_model_gets_a_judge_from_its_provider(provider):
    judge, said = chosen(f"q.csv --model {provider}:mine")
    usual = provider_spec(provider).usual_judges
    assert (judge.model, judge.base_url) == (f"{provider}:{usual[0] if usual else 'mine'}", None)
    assert ("favour its own outputs" in said) == (not usual)
    assert "edit `judge`" in said and "download" not in said


@pytest.mark.parametrize("provider", providers_where(lambda spec: spec.usual_judges))
def test_the_usual_judges_are_current_and_priced(provider):
    spec = provider_spec(provider)
    in_sdk = {"openai": get_args(ChatModel), "anthropic": get_args(get_args(AnthropicModel)[0])}
    for name in spec.usual_judges:
        model = calc_price(Usage(input_tokens=1), name, provider_id=spec.priced_as).model
        assert model.id == name and not model.deprecated
        assert name in in_sdk.get(provider, [name])


@pytest.mark.parametrize(
    ("models", "expected"),
    [
        ("anthropic:claude-sonnet-5-5", "anthropic:claude-opus-5-5"),
        ("anthropic:claude-haiku-5-5 anthropic:claude-sonnet-5-5-20261001", "anthropic:claude-opus-5-5"),
        ("anthropic:claude-opus-5-5 anthropic:claude-sonnet-5-5", "anthropic:claude-opus-5-5"),
        ("gemini:one anthropic:two", "gemini:gemini-3.8-flash"),
        ("local: ollama:one gemini:two", "gemini:gemini-3.8-flash"),
        ("local: ollama:one ollama:two", "ollama:one"),
    ],
)
def test_a_model_under_test_judges_only_where_no_other_is_known(models, expected):
    judge, said = chosen("q.csv" + "".join(f" --model {each}" for each in models.split()))
    assert judge.model == expected
    assert ("tilts this comparison" in said) == (expected in models.split())


@pytest.mark.parametrize("flag", ["--model-url", "--base-url"])
def test_a_server_of_ones_own_judges_with_the_same_model(flag, judge_server):
    judge_server.answer = lambda body: fitting(body) if "response_format" in body else "It is on its way."
    judge, said = chosen(f"q.csv --model openai:mine {flag} {judge_server.base_url}")
    assert (judge.model, judge.base_url) == ("openai:mine", judge_server.base_url)
    assert "favour its own outputs" in said
    result = json.loads(shinpan_command("run", "suite.yaml", "--json").out)
    assert result["usage"]["system_calls"] == 2 and result["usage"]["calls"] and not result["missing"]


def test_a_server_in_the_environment_is_not_taken_for_the_providers_own(monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", URL)
    judge, _ = chosen("q.csv --model openai:mine")
    assert (judge.model, judge.base_url) == ("openai:mine", None)


def test_a_named_judge_is_kept_and_its_server_is_not_the_models():
    judge, said = chosen(f"q.csv --model gemini:mine --judge openai:strong --base-url {URL}")
    assert (judge.model, judge.base_url) == ("openai:strong", URL) and "No --judge" not in said
    assert load_suite("suite.yaml").systems["mine"].base_url is None


@pytest.mark.parametrize(
    ("options", "provider"),
    [
        ("", "local"),
        (f"q.csv --url {URL}", "local"),
        ("q.csv --model local:some/model", "local"),
        ("q.csv --model local-int8:", "local-int8"),
        ("q.csv --model openai:mine --judge local:", "local"),
    ],
)
def test_the_embedded_judges_download_is_said_beforehand(options, provider, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "a-key-is-no-leave-to-send-cases")
    judge, said = chosen(options)
    assert judge.model == f"{provider}:{DEFAULT_MODEL}" and DOWNLOAD in said


def test_the_download_is_said_where_a_column_is_left_open():
    Path("q.csv").write_text("alpha,beta,gamma\nSome words here,Other words here,More words here\n")
    said = shinpan_command("init", "q.csv").out
    assert "left open" in said and DOWNLOAD in said
