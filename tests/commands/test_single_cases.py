"""`Result.cases_frame` and `assert_case`."""

import pickle

import pytest
from aiohttp import web

import shinpan
from shinpan.testing import assert_case
from tests.support.agents import call, conversation
from tests.support.judge_server import fitting
from tests.support.recorded import analyze, scores
from tests.support.suites import CONTROL_CALLS, cases, honest, suite


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch, judge_server):
    monkeypatch.chdir(tmp_path)
    judge_server.answer = honest


def test_the_frame_has_each_case_system_and_criterion_with_its_texts_and_columns(judge_server):
    rows = cases(
        3, new=lambda n: n + 1, shop=lambda n: f"shop {n}", score=lambda n: "mine", gold=lambda n: n or None
    )
    criteria = ["accuracy", {"name": "right", "check": {"contains": "gold"}}]
    frame = shinpan.run(suite(rows[::-1], judge_server.judge(), criteria=criteria, repeats=2)).cases_frame()
    assert frame.height == 12 and frame["id"].unique(maintain_order=True).to_list() == [
        "c002",
        "c001",
        "c000",
    ]
    row = frame.filter(id="c001", system="v2", criterion="accuracy").row(0, named=True)
    wanted = {
        "input": "Question 1",
        "output": rows[1]["v2"],
        "score": 2,
        "reason": "A reason.",
        "shop": "shop 1",
    }
    assert row.items() >= (wanted | {"own_score": "mine"}).items()
    assert (
        frame.filter(id="c000", criterion="right")["score", "cause"].rows() == [(None, "not_applicable")] * 2
    )


def test_a_verdicts_row_is_its_worth_to_the_candidate(judge_server):
    keys = suite(cases(3, old=2, new=lambda n: n + 1), judge_server.judge())
    for method in ("pairwise", "listwise"):
        frame = shinpan.run(keys, method=method).cases_frame().filter(criterion="overall")
        assert frame["system", "score"].rows()[::2] == [("v2", 0), ("v2", 1)]


def test_trials_are_averaged_and_the_worst_is_shown():
    rows = [
        {"id": 1, "trial": n, "input": "?", "output": text, "gold": "a", "seed": n}
        for n, text in enumerate("aba")
    ]
    frame = shinpan.run(
        {"data": rows, "criteria": [{"name": "it", "check": {"equals": "gold"}}]}
    ).cases_frame()
    assert frame["score", "output", "trial", "seed"].rows() == [(pytest.approx(2 / 3), "b", 1, "1")]


def test_recorded_judgments_keep_their_own_columns_and_a_copy_says_that_it_has_none():
    result = analyze(scores(4, 3, 2, shop=lambda n: f"shop {n}", output="Text."))
    assert result.cases_frame()["system", "score", "shop", "output"].row(0) == ("new", 3, "shop 0", "Text.")
    copy = pickle.loads(pickle.dumps(result))
    assert copy == result
    with pytest.raises(shinpan.ShinpanError, match="this is a copy"):
        copy.cases_frame()


def test_one_output_is_held_to_a_minimum_and_judged_once(judge_server):
    keys = {"input": "Why?", "judge": judge_server.judge(), "reference": "Because."}
    assert assert_case("quality=4", "The answer is correct.", min=4, **keys) == {"criterion": 4}
    with pytest.raises(AssertionError, match=r"criterion scores 4, under the minimum of 4\.5: A reason\."):
        assert_case("quality=4", "The answer is correct.", min=4.5, **keys)
    assert (
        len(judge_server.bodies) == 1 + CONTROL_CALLS
        and "Because." in judge_server.bodies[0]["messages"][-1]["content"]
    )
    with pytest.raises(AssertionError, match="over the limit of 2"):
        assert_case("quality=4", {"name": "rudeness", "lower_is_better": True}, min=2, **keys)


def test_checks_need_no_judge_no_minimum_and_no_store(tmp_path):
    check, output = {"check": {"tool_calls": "tools"}}, conversation(call("pay", amount=8))
    assert assert_case(output, check, columns={"tools": ["pay"]}) == {"criterion": 1}
    with pytest.raises(AssertionError, match="criterion fails: call 1, pay: amount is 8, and 9 is expected"):
        assert_case(output, check, columns={"tools": [call("pay", amount=9)]})
    with pytest.raises(AssertionError, match="criterion_2 fails"):
        assert_case("", [{"check": {"max_words": 1}}, {"check": {"equals": "reference"}}], reference=4)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("status", [400, 401])
def test_an_output_that_could_not_be_judged_does_not_pass(judge_server, status):
    judge_server.answer = lambda body: web.json_response({"error": {"message": "Not today."}}, status=status)
    with pytest.raises(AssertionError, match=r"could not be assessed.*Not today"):
        assert_case("Hello.", "polite", min=1, judge=judge_server.judge())


def test_a_split_panel_does_not_pass(judge_server):
    judge_server.answer = lambda body: fitting(body, score=int(body["model"] == "yes"))
    judges = [judge_server.judge(model=f"openai:{name}") for name in ("yes", "no")]
    with pytest.raises(AssertionError, match="could not be assessed"):
        assert_case("Hello.", {"name": "polite", "scale": [0, 1]}, judge=judges)


@pytest.mark.parametrize(
    ("keys", "message"),
    [({}, "Give a `min`"), ({"min": 0.5}, "from 1 to 5"), ({"min": {"polit": 3}}, "Did you mean 'polite'")],
)
def test_a_minimum_that_cannot_work_is_refused_before_any_call(judge_server, keys, message):
    with pytest.raises(shinpan.InputError, match=message):
        assert_case("Hello.", "polite", judge=judge_server.judge(), **keys)
    assert not judge_server.bodies
