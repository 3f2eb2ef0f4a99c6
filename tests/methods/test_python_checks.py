from pathlib import Path

import numpy as np
import pytest

import shinpan
from tests.support.agents import call, checks_suite, conversation
from tests.support.command import shinpan_command
from tests.support.recorded import says
from tests.support.suites import cases, suite


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def rows_of(function, outputs=("An answer.",), **keys):
    data = [{"id": number, "input": "A question.", "output": output} for number, output in enumerate(outputs)]
    result = shinpan.run(checks_suite(data, {"python": function, **keys}))
    return result.cases_frame()["score", "reason"].rows()


@pytest.mark.parametrize(
    ("returned", "score", "reason"),
    [
        (True, 1, None),
        (np.bool_(False), 0, None),
        (0.25, 0.25, None),
        ((False, "No such table."), 0, "No such table."),
        ({"score": 0.5, "reason": "Half."}, 0.5, "Half."),
        ({"pass": True}, 1, None),
        *((wrong, None, "It returned") for wrong in (None, "yes", 2, float("nan"), [1, 0], ("a", "b"))),
    ],
)
def test_what_a_function_may_return(returned, score, reason):
    [(found, said)] = rows_of(lambda output, case: returned)
    assert found == score and (said and said[: len(reason)]) == reason


def test_it_is_given_the_last_reply_and_the_case_and_not_the_systems_name():
    given = []

    async def check(output, case):
        given.append((output, case))
        return True

    row = {
        "id": 7,
        "input": "Pay.",
        "expected_output": "Paid.",
        "system": "v2",
        "retrieved": ["d1"],
        "context": ["A"],
    }
    shinpan.run(checks_suite([row | {"output": conversation(call("pay", amount=8))}], {"python": check}))
    [(output, case)] = given
    assert (output, case["id"], case["input"], case["reference"]) == ("Done.", "7", "Pay.", "Paid.")
    assert case["output_tool_calls"] == case["output_turns"][0]["calls"] == [call("pay", amount=8)]
    assert (case["output_retrieved"], case["output_context"]) == (["d1"], ["A"])


def test_it_is_not_called_where_another_key_has_failed():
    assert rows_of(lambda output, case: 1 / 0, max_words=1) == [(0, "has 2 words, over 1")]


CHECKS = """
import os, time
from helper import GOOD

def check(output, case):
    print("chatter")
    if output == "exit": os._exit(3)
    if output == "hang": time.sleep(60)
    if output == "raise": raise KeyError(os.environ["OPENAI_API_KEY"])
    return output == GOOD
"""


def test_a_files_function_that_raises_exits_or_hangs_is_missing_with_its_message(monkeypatch, capfd):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-secret-secret-secret")
    Path("checks.py").write_text(CHECKS)
    Path("helper.py").write_text("GOOD = 'good'")
    found = rows_of("checks.py:check", ["raise", "exit", "hang", "good", "bad"], timeout=1)
    assert [score for score, _ in found] == [None, None, None, 1, 0]
    assert (
        found[0][1].startswith("KeyError") and "secret-secret" not in found[0][1] and "line 9" in found[0][1]
    )
    assert "timeout" in found[2][1] and "chatter" not in capfd.readouterr().out


def test_an_exception_blocks_a_rule_and_is_named():
    rule = {"check": {"python": lambda output, case: 1 / (case["id"] != "c003")}, "max_failures": 0}
    result = shinpan.run(suite(cases(10), None, criteria=[{"name": "runs", **rule}]))
    assert result.decision == "inconclusive" and says(result.warnings, "'c003': ZeroDivisionError")


def test_an_edited_function_is_run_afresh_and_its_old_rows_are_stale():
    keys = suite(
        cases(3), None, criteria=[{"name": "it", "check": {"python": "checks.py:check"}, "max_failures": 0}]
    )
    Path("checks.py").write_text("def check(output, case): return 1")
    assert shinpan.run(keys).decision == "pass" and shinpan_command("export", "--out", "rows.csv").code == 0
    assert shinpan.analyze("rows.csv", suite=keys).decision == "pass"
    Path("checks.py").write_text("def check(output, case): return 0")
    assert shinpan.analyze("rows.csv", suite=keys).cases.stale == 6
    assert shinpan.run(keys).decision == "fail"


@pytest.mark.parametrize(
    ("source", "written", "message"),
    [
        ("", "absent.py:check", "absent.py"),
        ("def check(output, case): ...", "checks.py:chek", "has no function 'chek'. Did you mean 'check'"),
        ("def check(:", "checks.py:check", "not valid Python"),
        (
            "import no_such_module\ndef check(output, case): ...",
            "checks.py:check",
            "cannot be imported.*no_such_module",
        ),
        ("def check(output): ...", "checks.py:check", r"must take \(output, case\)"),
        ("", "checks.py", "Write it as FILE:FUNCTION"),
        ("", lambda output: True, r"must take \(output, case\)"),
    ],
)
def test_a_function_that_cannot_be_used_is_refused_before_any_call(judge_server, source, written, message):
    Path("checks.py").write_text(source)
    criteria = ["accuracy", {"name": "it", "check": {"python": written}}]
    with pytest.raises(shinpan.InputError, match=message):
        shinpan.run(
            suite(cases(2), judge_server.judge(), criteria=criteria),
            systems={"v1": "v1", "v2": judge_server.judge()},
        )
    assert not judge_server.bodies
