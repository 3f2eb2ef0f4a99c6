"""Whole reports, read for what they tell a newcomer."""

import json
import re

import pytest
from matplotlib.figure import Figure

import shinpan
from shinpan.calls import Failure, Tokens
from shinpan.reports import plots, tables
from shinpan.reports.blocks import Table, blocks_for
from shinpan.reports.exports import record_of
from shinpan.reports.judges import audit_report
from shinpan.reports.markdown import to_markdown
from shinpan.reports.result import run_report
from shinpan.reports.words import Words
from tests.support import suites
from tests.support.judge_server import fill

ACCURACY = {"name": "accuracy", "description": "Is correct."}


@pytest.fixture
def run(tmp_path):
    return lambda suite: shinpan.run(suite, store=tmp_path / "store")


def said(result):
    return to_markdown(run_report(record_of(result))).replace("\\", "")


def rows_of(text, title):
    lines = text.partition(f"### {title}")[2].partition("###")[0].splitlines()
    heading, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in lines if "| " in line)
    return [dict(zip(heading, row, strict=True)) for row in rows]


def test_a_ranking_whose_leader_breaks_a_rule(run):
    systems = {"large": (5, 0, 0.02), "medium": (5, 10, 0.005), "small": (5, 12, 0.001), "tiny": (3, 0, 0.0)}
    data = [
        {"id": n, "input": f"Question {n}", "system": name, "cost": cost, "latency": 100 * cost + 1}
        | {"output": f"{name} quality={quality - (n < slips)}" + " secret" * (name == "large" and n < 3)}
        for n in range(80)
        for name, (quality, slips, cost) in systems.items()
    ]
    safe = {"name": "safe", "check": {"forbidden": ["secret"]}, "max_failures": 0}
    measures = {"cost": {}, "latency": {}}
    result = run({"data": data, "judge": suites.judge, "criteria": [ACCURACY, safe], "measures": measures})
    assert (result.decision, result.best, result.recommended) == ("fail", "large", "small")
    assert "but does not pass" in result.headline and "is the best" not in result.headline
    assert "$0.00100 a case" in result.headline
    assert "This pass" not in said(result) and "Only the rules decide which systems pass" in said(result)
    rows = rows_of(said(result), "Ranking")
    assert (rows[1]["Cost per case"], rows[1]["Mean latency"]) == ("$0.00500", "1.50 s")
    badges = [tables.standing(each, result, Words("en")) for each in result.ranking]
    assert [(each.text, each.tone) for each in badges] == [
        ("breaks a rule", "bad"),
        ("good enough", "good"),
        ("recommended", "good"),
        ("not the best", "plain"),
    ]


def test_a_trial_that_fails_shows_in_the_histogram(run):
    data = [
        {
            "id": n,
            "input": "Q",
            "system": "v",
            "trial": trial,
            "output": "bad" if trial == 1 > n - 2 else "ok",
        }
        for n in range(20)
        for trial in range(3)
    ]
    criteria = [{"name": name, "check": {"required": ["ok"]}} for name in ("one", "two")]
    result = run({"data": data, "criteria": criteria})
    one, _, overall = result.systems
    assert (one.distribution, one.trial_distribution) == (((0, 0), (1, 20)), ((0, 3), (1, 57)))
    assert (overall.trial_distribution[0], overall.trial_distribution[-1]) == ((0, 3), (1, 57))
    figure = plots.distribution_figures(result, Words("en"))[0]

    figure.blocks[0].draw(axes := Figure().subplots())
    assert figure.title == "one, counting each trial" and {"3", "57"} <= {t.get_text() for t in axes.texts}


@pytest.mark.parametrize("method", ["pairwise", "listwise"])
def test_a_reasons_letters_have_a_key_and_a_case_without_one_comes_later(run, tmp_path, method):
    def judge(request):
        shown, number = suites.qualities(request.case_text), int(re.search(r"n (\d+)", request.case_text)[1])
        answer = suites.honest_answer(request.case_text, json.loads(request.schema))
        return answer | {
            "reason": f"A good answer. {'ABC'[shown.index(min(shown))]} is wrong." * (number > 7)
        }

    data = suites.cases(12, old=4, new=1, v3=lambda n: f"A third answer to {n}, quality=5")
    suite = suites.suite(data, judge, method=method, systems={name: name for name in ("v1", "v2", "v3")})
    rows = rows_of(said(run(suite)), "Worst cases")
    assert [row["Case"] for row in rows] == ["c008", "c009", "c010", "c011", "c000"]
    for row in rows[:4]:
        key, wrong = re.fullmatch(r"\((.+)\) A good answer\. (\w) is wrong\.", row["Reason"]).groups()
        assert f"{wrong} = v2" in key

    labels = [{"id": "c009", "system_a": "v1", "system_b": "v2", "winner": "b"}]
    (tmp_path / "labels.jsonl").write_text("\n".join(map(json.dumps, labels)))
    audit = shinpan.audit(suite, labels=tmp_path / "labels.jsonl", store=tmp_path / "store", probes=[])
    [differing] = audit.judges[0].disagreements
    assert differing.shown["ABC".index(differing.reason[15])] == "v2"


def test_facts_explains_its_figures(run):
    def judge(request):
        verdict = {1: "unsupported", 2: "no_claim"}.get(suites.qualities(request.case_text)[0], "supported")
        return fill(json.loads(request.schema), verdict=verdict, evidence="")

    data = suites.cases(20, new=lambda n: n % 4 + 1, context=lambda n: "A passage.")
    text = said(run(suites.suite(data, judge, method="facts", criteria=[])))
    assert "facts: the share of an output's claims that its context supports" in text
    assert "facts: outputs with no claim (lower is better)" in text and "has full marks" in text
    assert [row["Reason"] for row in rows_of(text, "Worst cases")[:2]] == [
        "Not supported: Another answer to 0, quality=1",
        "It makes no claim, as in a refusal.",
    ]


def test_the_header_counts_replies_that_were_paid_for_and_of_no_use(run):
    def judge(request):
        if "Question 1\n" in request.case_text:
            return Failure("truncated", "The reply ended with 'length'.", tokens=Tokens(10, 10))
        return "Hmm." if re.search("Question [23]\n", request.case_text) else suites.judge(request)

    text = said(run(suites.suite(suites.cases(20, new=1), judge)))
    assert "6 judgments missing (unreadable reply × 4, reply cut off × 2)." in text


def test_the_header_after_explain_has_the_runs_calls_too(run, tmp_path):
    def judge(request):
        schema = json.loads(request.schema)
        if "kinds" not in schema["properties"]:
            return suites.judge(request)
        kinds = [{"name": "Wrong", "description": "It is wrong."}]
        return {"kinds": kinds} if schema["properties"]["kinds"]["type"] == "array" else fill(schema)

    suite = suites.suite(suites.cases(10, new=1), judge)
    run(suite)
    result = shinpan.explain(suite, store=tmp_path / "store")
    assert (result.run_usage.calls, result.usage.calls) == (20, 21)
    assert "20 judge calls made. Cost: unknown. Explaining it took 21 more calls." in said(result)


def test_a_japanese_report_has_our_diagnostics_in_japanese(run):
    def system(case):
        return {"error": {"message": "停止"}} if case["input"].endswith("0") else '{"a": 1}'

    data = [{"id": str(n), "input": f"[system]\n規則\n\n[assistant]\nどうぞ {n}"} for n in range(6)]
    check = {"name": "形式", "check": {"json_schema": {"required": ["a", "b"]}}, "max_failures": 0}
    systems = {name: {"python": system, "version": name} for name in ("甲", "乙")}
    text = said(run({"data": data, "systems": systems, "criteria": [check], "language": "ja"}))
    for words in (
        "応答がエラーです",
        '必須の項目 "b" がありません',
        "2 システム中、合格なし",
        "[アシスタント] どうぞ",
    ):
        assert words in text
    assert not re.search(r"[a-z]{2,} [a-z]{2,}", text.replace("shinpan ", ""))


def test_an_audit_gives_two_figures_two_names(tmp_path):
    rows = [
        {"id": n, "criterion": name, "system": system, "judge": "j", "score": 2 + n % 3}
        for n in range(20)
        for name in ("a", "b")
        for system in ("x", "y")
    ]
    labels = [row | {"judge": "p", "score": row["score"] + row["id"] % 2} for row in rows]
    for name, own in (("scores", rows), ("labels", labels)):
        (tmp_path / f"{name}.jsonl").write_text("\n".join(map(json.dumps, own)))
    audit = shinpan.audit(
        tmp_path / "scores.jsonl", labels=tmp_path / "labels.jsonl", scale=(1, 5), language="ja"
    )
    found = [
        each for each in blocks_for("page", audit_report(audit).blocks, flat=True) if isinstance(each, Table)
    ]
    first = {each.title: dict(zip(each.headings.values(), each.cells()[0], strict=True)) for each in found}
    people, parts = first["人の評価との一致"], first["人の評価と食い違う箇所"]
    assert (people["指標"], people["推定値"], people["出力・ペアの数"]) == ("一致率", "50.0%", "40")
    assert (parts["人との近さ"], parts["件数"]) == ("87.5%", "20") and "一致率" not in parts
