"""A spec and one entry in the registry make a method work everywhere."""

import json
from dataclasses import replace

import msgspec
import pytest

import shinpan
from shinpan.errors import InputError
from shinpan.methods.parsing import chosen, judged_texts, member, required_json
from shinpan.methods.prompting import QuestionBuilder
from shinpan.methods.registry import METHODS
from shinpan.methods.reply_schemas import one_of, record
from shinpan.methods.spec import Method, MethodSpec
from tests.support.suites import cases, qualities, suite

VERDICTS = ("no", "yes")
PROMPT = "Would you sign this off?\n{{ answer_format }}\n{# each case #}\n{{ material }}\n"


def bind(settings, judge, criteria):
    def read(question, reply):
        answer = required_json(reply.text, "verdict", judged_texts(question))
        score = VERDICTS.index(chosen(member(answer, "verdict"), VERDICTS))
        return [msgspec.structs.replace(blank, score=score) for blank in question.blanks]

    schema = record({"verdict": one_of(VERDICTS)})
    builder = QuestionBuilder(settings, judge, METHODS["approval"], criteria, schema)

    def ask(case):
        return [
            item for system in settings.systems_for(case) for item in builder.about_one_output(case, system)
        ]

    return [Method(ask, read)]


@pytest.fixture
def judge(judge_server, monkeypatch, tmp_path):
    (tmp_path / "en").mkdir()
    (tmp_path / "en" / "approval.jinja").write_text(PROMPT, encoding="utf-8")
    spec = MethodSpec(name="approval", kind="score", bind=bind, scale=(0, 1), prompts=tmp_path)
    monkeypatch.setitem(METHODS, spec.name, spec)
    judge_server.answer = lambda body: {
        "verdict": VERDICTS[qualities(body["messages"][-1]["content"])[0] > 3]
    }
    return judge_server.judge(price={"input": 1, "output": 1})


@pytest.mark.parametrize(("new", "decision"), [(5, "pass"), (2, "fail")])
def test_it_works_in_a_run_the_gate_and_the_reports(judge, judge_server, tmp_path, new, decision):
    settings = suite(cases(60, old=lambda number: 3 + number % 2, new=new), judge, method="approval")
    result = shinpan.run(settings, store=tmp_path / "store", out=tmp_path / "out")

    assert (result.decision, result.usage.calls) == (decision, 120)
    assert result.comparisons[0].estimate == pytest.approx(0.5 if new == 5 else -0.5)
    assert judge_server.bodies[0]["messages"][0]["content"].startswith("Would you sign this off?")
    assert json.loads((tmp_path / "out" / "result.json").read_bytes())["decision"] == decision
    assert "accuracy" in (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    assert ",approval," in (tmp_path / "out" / "judgments.csv").read_text(encoding="utf-8")
    assert shinpan.analyze(tmp_path / "out" / "judgments.csv").comparisons == result.comparisons


def test_it_stands_beside_another_method_and_under_a_minimum(judge, tmp_path):
    criteria = [{"name": "signed", "method": "approval"}, {"name": "short", "check": {"max_words": 9}}]
    settings = suite(cases(60, old=2, new=2), judge, criteria=criteria, gate={"min": {"signed": 0.5}})
    assert shinpan.run(settings, store=tmp_path / "store").decision == "fail"


def test_the_dry_run_counts_and_prices_its_calls(judge, judge_server, tmp_path):
    forecast = shinpan.dry_run(suite(cases(5), judge, method="approval"), store=tmp_path / "store")
    assert forecast.calls == 10 and forecast.cost > 0
    assert judge_server.bodies == []


def test_what_its_spec_refuses_is_refused_before_any_call(judge, judge_server, monkeypatch, tmp_path):
    strict = replace(METHODS["approval"], problems=lambda settings, cases: [f"{len(cases)} are too few."])
    monkeypatch.setitem(METHODS, "approval", strict)
    with pytest.raises(InputError, match="5 are too few"):
        shinpan.run(suite(cases(5), judge, method="approval"), store=tmp_path / "store")
    assert judge_server.bodies == []
