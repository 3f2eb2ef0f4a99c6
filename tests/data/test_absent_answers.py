"""What is absent or failed is never dropped: it is the system's failure, or a missing judgment."""

import json
from collections import Counter

import pytest

import shinpan
from tests.data.traces.test_trace_shapes import call, span
from tests.support.recorded import says, scores
from tests.support.suites import judge


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(data, **keys):
    suite = {"data": data, "baseline": "old", "criteria": ["accuracy"], "judge": judge}
    return shinpan.run(suite | {"gate": {"test_judge": False}} | keys)


def failures(result):
    return {each.system: each.failed for each in result.failures}


def missing(result):
    return sum((Counter({each.cause: each.judgments}) for each in result.missing), Counter())


def log(week, unanswered, ending=(), count=100):
    def messages(n):
        answer = [{"role": "assistant", "content": f"In {week}, quality={3 + n % 3}"}]
        return [{"role": "user", "content": f"Why {n}{week}?"}, *(ending if n < unanswered else answer)]

    return [{"messages": messages(n)} for n in range(count)]


@pytest.mark.parametrize("paired", [False, True])
@pytest.mark.parametrize(
    "ending", [[], [{"role": "assistant", "content": None}], [{"role": "tool", "content": "Shipped."}]]
)
def test_logged_conversations_with_no_answer_are_failures(ending, paired):
    result = run({"old": log("a", 0), "new": log("a" if paired else "b", 41, ending)}, paired=paired)
    assert (result.decision, failures(result)) == ("fail", {"new": 41})


def test_two_weeks_that_fail_alike_show_no_loss():
    result = run({"old": log("a", 36, count=300), "new": log("b", 36, count=300)}, paired=False)
    assert (result.decision, result.comparisons[0].estimate) == ("pass", 0)


def test_failing_less_does_not_make_up_for_worse_answers():
    worse = json.loads(json.dumps(log("b", 0, count=300)).replace("quality=5", "quality=3"))
    result = run({"old": log("a", 54, count=300), "new": worse}, paired=False)
    assert result.decision == "fail" and result.comparisons[0].estimate == pytest.approx(-2 / 3)


def test_a_failure_is_worded_in_the_suites_language():
    result = run({"old": log("a", 0), "new": log("b", 41)}, paired=False, language="ja")
    assert result.failures[0].errors[0].error == "ログに応答がありません。"


def test_logged_requests_that_ended_in_an_error_are_failures():
    def requests(week, errors):
        return [
            {
                "request": {"messages": row["messages"][:1]},
                "response": {"error": "500"}
                if n < errors
                else {"choices": [{"message": row["messages"][1]}]},
            }
            for n, row in enumerate(log(week, 0))
        ]

    result = run({"old": requests("a", 0), "new": requests("b", 15)}, paired=False)
    assert (result.decision, failures(result)) == ("fail", {"new": 15})


def test_a_logs_rows_that_cannot_be_read_are_missing():
    unreadable = [{"messages": f"[truncated {n}"} for n in range(30)]
    result = run({"old": log("a", 0), "new": log("b", 0, count=70) + unreadable}, paired=False)
    assert (result.decision, missing(result)) == ("invalid", {"no_output": 30})


def traces(week, odd=0, make=None):
    return [
        make(f"{week}{n}")
        if n < odd
        else call(2, f"Why {n}{week}?", f"quality={3 + n % 3}", trace=f"{week}{n}")
        for n in range(100)
    ]


@pytest.mark.parametrize(
    "make",
    [
        lambda id: call(2, f"Why {id}?", made=None, failed=True, trace=id),
        lambda id: call(2, f"Why {id}?", made=None, trace=id),
        lambda id: span(1, None, failed=True, trace=id),
    ],
    ids=["a failed call", "no reply", "no input either"],
)
def test_traces_with_no_answer_are_failures(make):
    result = run({"old": traces("a"), "new": traces("b", 41, make)}, paired=False)
    assert (result.decision, failures(result)) == ("fail", {"new": 41})


def test_traces_with_no_content_are_missing_and_health_checks_are_no_cases():
    def week(name, other):
        named = [each | {"name": "chat"} for each in traces(name)]
        return named + [span(1, None, trace=f"{name}x{n}") | {"name": other} for n in range(50)]

    assert run({"old": week("a", "health"), "new": week("b", "health")}, paired=False).decision == "pass"
    bypassed = run({"old": week("a", "health"), "new": week("b", "chat")}, paired=False)
    assert (bypassed.decision, missing(bypassed)) == ("invalid", {"no_output": 50})
    hidden = traces("b", 41, lambda id: span(2, "LLM", trace=id))
    assert missing(run({"old": traces("a"), "new": hidden}, paired=False)) == {"no_output": 41}


def test_a_failure_that_names_no_system_is_missing_for_each():
    rows = [row | {"system": name} for name in ("old", "new") for row in log(name, 0)]
    result = run([*rows, *log("c", 2, count=2)], paired=False)
    assert (missing(result), failures(result)) == ({"no_output": 4}, {})


def test_a_path_that_matches_nothing_in_a_row_is_a_failure():
    rows = [
        {"input": f"Why {n}?", "a": {"text": "quality=4"}, "b": {"text": "So, quality=4"} if n >= 15 else {}}
        for n in range(100)
    ]
    result = run(rows, systems={"old": "a.text", "new": "b.text"})
    assert (result.decision, failures(result)) == ("fail", {"new": 15})


def test_questions_that_no_system_answered_are_missing():
    questions = [{"id": n, "question": f"Why {n}?"} for n in range(100)]
    old, new = ([{"id": n, "output": f"{name} quality=4"} for n in range(60)] for name in "ab")
    result = run({"questions": questions, "old": old, "new": new})
    assert (result.decision, missing(result)) == ("invalid", {"no_output": 80})


def test_a_test_set_that_is_cut_off_is_refused(tmp_path):
    lines = "".join(json.dumps({"input": f"Why {n}?", "old": "A", "new": "B"}) + "\n" for n in range(40))
    (tmp_path / "cases.jsonl").write_text(lines[:-10])
    with pytest.raises(shinpan.InputError, match=r"cases\.jsonl: it is cut off"):
        run("cases.jsonl", systems=["old", "new"])


@pytest.mark.parametrize(
    ("column", "error", "fine"),
    [
        ("error", "fetch failed", None),
        ("Error Message", "応答なし", "N/A"),
        ("error", True, False),
        ("error", 503, 0),
        ("status", "ERROR", "failed"),
    ],
)
def test_a_score_beside_an_error_is_missing(column, error, fine):
    def analyzed(erring, new):
        rows = scores(lambda n: n % 20 > 0, new, count=200)
        for row in rows:
            has_erred = row["system"] == erring and row["id"] % 8 == 1
            row |= {column: error, "score": 0} if has_erred else {column: fine, "score": int(row["score"])}
        return shinpan.analyze(rows, baseline="old")

    harmless, loss = analyzed("new", lambda n: n % 20 > 0), analyzed("old", lambda n: n % 20 > 2)
    assert missing(harmless) == missing(loss) == {"tool_error": 25}
    assert harmless.comparisons[0].estimate == 0 and harmless.decision != "fail"
    assert loss.comparisons[0].estimate < -0.05 and loss.decision != "pass"


def test_an_error_beside_one_metric_leaves_the_others():
    rows = [
        {"id": n, "fluency": 0 if n else 4, "fluency_error": "timed out" if n else None, "accuracy": 3 + n}
        for n in range(2)
    ]
    result = shinpan.analyze(rows)
    assert {each.criterion: each.mean for each in result.systems}.items() >= {
        ("fluency", 4),
        ("accuracy", 3.5),
    }


def test_a_column_that_measures_an_error_marks_none():
    result = shinpan.analyze(scores(4, 4, error=0.25), baseline="old")
    assert not result.missing and not says(result.warnings, "missing")
