"""The page's list of cases: what it marks, how it shows text, and how it is searched and ordered."""

import json

import pytest
from playwright.sync_api import expect

from tests.reports import runs
from tests.reports.pages import report_html
from tests.support.browser import PHONE, checked_page
from tests.support.judge_server import fill

OUTPUT = "Tokyo, and then Tokyo again, is never refunded in full."


def listing(*errors):
    """A judge that lists these errors, each a type, a severity and its words, in the new output."""

    def judge(request):
        keys = ("issue_type", "severity", "span")
        listed = [dict(zip(keys, each, strict=True)) | {"syntactic_label": "Subject"} for each in errors]
        return fill(json.loads(request.schema), errors=listed if OUTPUT in request.case_text else [])

    return judge


def marked(show, folder, *errors, output=OUTPUT):
    data = [{"id": "1", "input": "Where?", "old": "Osaka.", "new": output}]
    return show(
        report_html(runs.run(folder, data=data, method="errors", criteria=[], judge=listing(*errors)))
    )


def test_an_omission_that_quotes_the_output_is_marked_there(show, tmp_path):
    page = marked(show, tmp_path, ("Omission", "major", "in full"))
    expect(page.locator(".text mark.major")).to_have_text("in full")
    assert "not found" not in page.inner_text(".case")


def test_an_error_inside_another_has_its_own_mark(show, tmp_path):
    page = marked(
        show, tmp_path, ("Addition", "critical", "is never refunded"), ("Word Form", "minor", "never")
    )
    expect(page.locator(".text mark.minor")).to_have_text("never")
    expect(page.locator(".text mark.critical")).to_have_text(["is", "refunded"])


def test_a_duplication_is_marked_where_it_repeats(show, tmp_path):
    page = marked(show, tmp_path, ("Duplication", "minor", "Tokyo"))
    before = page.locator(".text mark.minor").evaluate(
        "mark => { const range = new Range(); range.setStart(mark.parentNode, 0); range.setEndBefore(mark);"
        "return range.toString() }"
    )
    assert before == "Tokyo, and then "


def test_a_mark_at_the_end_of_a_long_text_is_not_hidden_in_a_scroll_box(show, tmp_path):
    page = marked(show, tmp_path, ("Addition", "major", "in full"), output="A line.\n" * 200 + OUTPUT)
    assert page.locator(".text:has(mark.major)").evaluate("box => box.scrollHeight - box.clientHeight") < 2


@pytest.fixture(scope="module")
def listed(tmp_path_factory):
    data = [row | {"id": f"{row['id']}-{'long-' * 12}end"} for row in runs.rows(30)]
    return runs.run(tmp_path_factory.mktemp("listed"), data=data, method="errors", criteria=[])


def case_ids(page):
    return page.locator(".case-id").all_inner_texts()


def test_the_worst_cases_are_in_the_order_of_the_json(show, listed):
    worst = [case.id for case in listed.result.worst_cases]
    assert worst and case_ids(show(report_html(listed)))[: len(worst)] == worst


def test_order_and_filters_are_in_the_address_and_follow_back(show, listed):
    page = show(report_html(listed))
    page.locator("#sort").select_option("id")
    by_id = case_ids(page)
    assert by_id == sorted(by_id) and len(by_id) == 20
    page.locator("#severity").select_option("critical")
    expect(page.locator(".case")).to_have_count(10)
    page.reload()
    expect(page.locator(".case")).to_have_count(10)
    page.go_back()
    expect(page.locator("#severity")).to_have_value("")
    expect(page.locator("#sort")).to_have_value("id")
    assert case_ids(page) == by_id


@pytest.mark.parametrize(
    ("words", "found"), [("致命的", 10), ("肯定・否定", 10), ("critical", 0), ("span", 0)]
)
def test_what_is_shown_is_what_is_searched(show, listed, words, found):
    page = show(report_html(listed, "ja"))
    page.locator("#search").fill(words)
    expect(page.locator(".case")).to_have_count(found)


def test_a_phone_shows_the_outcome_and_whole_ids(browser, listed, tmp_path):
    (tmp_path / "page.html").write_text(report_html(listed), encoding="utf-8")
    with checked_page(browser, **PHONE) as page:
        page.goto((tmp_path / "page.html").as_uri())
        for part in (page.locator("#decision table .badge").first, page.locator(".case-id").first):
            box = part.bounding_box()
            assert box["x"] + box["width"] <= 375
            assert part.evaluate("part => part.scrollWidth <= part.clientWidth + 1")


def test_text_reads_as_its_author_would_read_it(show, tmp_path):
    chat = json.dumps([{"role": "assistant", "content": "Order 1 is refunded on Friday."}])
    data = [{"id": "1", "input": "متى يُرد المبلغ؟", "old": chat, "new": " "}]
    page = show(report_html(runs.run(tmp_path, data=data)))
    assert page.locator(".case .text").first.evaluate("text => getComputedStyle(text).direction") == "rtl"
    sides = page.inner_text(".case .sides")
    assert "on Friday" in sides and '"role"' not in sides and "empty" in sides.lower()
