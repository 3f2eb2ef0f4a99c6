import pytest
from playwright.sync_api import expect

import shinpan
from tests.reports.pages import first_case
from tests.reports.samples import HOSTILE
from tests.support.agents import call, checks_suite, conversation


@pytest.fixture
def agent_page(show, tmp_path):
    def opened(language):
        steps = [call("look", page=number) for number in range(12)]
        right, wrong = (
            conversation(*steps, call("pay", to=HOSTILE, amount=n), reply=HOSTILE) for n in (8, 9)
        )
        rows = [
            {
                "id": f"c{n}",
                "input": "Pay.",
                "old": wrong if n == 2 else right,
                "new": wrong if n == 2 else right,
            }
            | {"tools": [call("pay", amount=8)]}
            for n in range(4)
        ]
        rule = {"check": {"tool_calls": {"expected": "tools", "arguments": "subset"}}, "max_failures": 0}
        keys = checks_suite(rows, rule, systems=["old", "new"], baseline="old", language=language)
        shinpan.run(keys, out=tmp_path / "report", store=tmp_path / "store")
        return show((tmp_path / "report/report.html").read_text())

    return opened


def test_a_case_that_both_fail_comes_first_with_its_wrong_call_in_sight(agent_page):
    page = agent_page("en")
    expect(page.locator("h1")).to_have_text("new breaks the rule on it in 1 case: c2.")
    expect(page.locator(".case-id").first).to_have_text("c2")
    page.get_by_role("radio", name="Fails a rule").check()
    expect(page.get_by_role("status")).to_have_text("1 of 4 cases")
    page.locator("h1").get_by_role("link", name="c2").click()
    turns = page.locator(".agent").last
    expect(turns.locator(".turn")).to_have_count(27)
    expect(turns.locator(".wrong")).to_contain_text(
        "First wrong call: call 13, pay: amount is 9, and 8 is expected"
    )
    expect(turns.locator(".wrong")).to_be_in_viewport()
    assert turns.locator(".turn p").last.text_content() == HOSTILE
    expect(turns.locator(".call").first).to_be_hidden()
    turns.get_by_text("Tool calls: 12").click()
    expect(turns.locator(".call").first).to_have_text('1 look({"page":0})')
    expect(turns.locator(".call").first).to_be_visible()


def test_turns_fit_a_phone_in_japanese(agent_page):
    page = agent_page("ja")
    page.set_viewport_size({"width": 375, "height": 700})
    expect(first_case(page).locator(".wrong").last).to_contain_text("最初の誤った呼び出し: 13 回目の呼び出し")
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
