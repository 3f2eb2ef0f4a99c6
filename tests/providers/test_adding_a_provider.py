"""A spec and one line in the registry make a provider work everywhere."""

import json
import subprocess
import sys

import pytest

import shinpan
from shinpan.errors import InputError
from shinpan.providers.spec import PROVIDERS
from tests.support.suites import cases, honest_answer, suite


@pytest.fixture
def acme(server, monkeypatch):
    def answer(received):
        said = honest_answer(received.body["prompt"], received.body["shape"])
        return {"said": json.dumps(said), "billed": [1000, 100]}

    monkeypatch.setitem(PROVIDERS, "acme", "tests.providers.added_provider:SPEC")
    monkeypatch.setenv("ACME_URL", server.url)
    server.answer = answer
    return server


@pytest.mark.parametrize(("new", "decision"), [(5, "pass"), (2, "fail")])
def test_it_works_in_a_run_the_gate_and_the_reports(acme, tmp_path, new, decision):
    judge = {"model": "acme", "price": {"input": 2, "output": 10}}
    settings = suite(cases(40, old=lambda number: 3 + number % 2, new=new), judge)
    result = shinpan.run(settings, store=tmp_path / "store", out=tmp_path / "out")

    assert (result.decision, result.usage.calls) == (decision, 80)
    assert result.usage.cost == pytest.approx(80 * 0.003)
    assert {(each.path, each.body["engine"]) for each in acme.received} == {("/ask", "gpt-4o")}
    assert "reason" not in json.dumps(acme.received[0].body["shape"])
    assert json.loads((tmp_path / "out" / "result.json").read_bytes())["decision"] == decision
    for report in ("report.html", "judgments.csv"):
        assert "acme:gpt-4o" in (tmp_path / "out" / report).read_text(encoding="utf-8")
    again = shinpan.dry_run(settings, store=tmp_path / "store")
    assert (again.calls, again.cached) == (0, 80)


def test_the_dry_run_prices_it_as_its_spec_says(acme, monkeypatch, tmp_path):
    monkeypatch.delenv("ACME_URL")
    added, known = (
        shinpan.dry_run(suite(cases(5), judge), store=tmp_path)
        for judge in ("acme:", {"model": "openai:gpt-4o", "reasons": False})
    )
    assert added.calls == 10 and added.cost == known.cost > 0
    assert acme.received == []


@pytest.mark.parametrize(
    ("settings", "refusal"),
    [
        ({"executor": "batch"}, "only openai: and anthropic: models"),
        ({"executor": "aws"}, "only bedrock: models"),
        ({}, "Set ACME_API_KEY"),
    ],
)
def test_what_it_cannot_do_is_refused_before_any_call(acme, monkeypatch, tmp_path, settings, refusal):
    monkeypatch.delenv("ACME_URL")
    with pytest.raises(InputError, match=refusal):
        shinpan.run(suite(cases(5), "acme:m", **settings), store=tmp_path)


def test_reading_the_specs_imports_no_heavy_library():
    program = (
        "import sys; from shinpan.providers.spec import providers_where;"
        "providers_where(lambda spec: spec.embedded);"
        "print({'aiohttp', 'boto3', 'torch', 'polars', 'genai_prices'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "set()"
