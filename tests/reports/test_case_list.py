"""The page's list of cases: what it marks, how it shows text, and how it is searched and ordered."""

import csv
import json

import polars as pl
import pytest
from playwright.sync_api import expect

import shinpan
from shinpan.data.spreadsheets import escape_formulas
from shinpan.reports import case_list
from shinpan.reports.exports import record_of
from tests.reports import runs
from tests.reports.pages import case_ids, first_case, report_html
from tests.support.browser import PHONE, checked_page
from tests.support.judge_server import fill
from tests.support.suites import cases, judge, suite

pytestmark = pytest.mark.usefixtures("blank_plots")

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
    record = runs.run(folder, data=data, method="errors", criteria=[], judge=listing(*errors))
    return first_case(show(report_html(record))).page


def test_an_omission_that_quotes_the_output_is_marked_there(show, tmp_path):
    page = marked(show, tmp_path, ("Omission", "major", "in full"))
    expect(page.locator(".text mark.major")).to_have_text("in full")
    assert "not found" not in page.inner_text("#case")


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


def test_the_worst_cases_are_in_the_order_of_the_json(show, listed):
    worst = [case.id for case in listed.result.worst_cases]
    assert worst and case_ids(show(report_html(listed)))[: len(worst)] == worst


def test_order_and_filters_are_in_the_address_and_follow_back(show, listed):
    page = show(report_html(listed))
    page.locator("#sort").select_option("id")
    by_id = case_ids(page)
    assert by_id == sorted(by_id) and len(by_id) == 30
    page.locator("#severity").select_option("critical")
    expect(page.locator(".case")).to_have_count(10)
    page.reload()
    expect(page.locator(".case")).to_have_count(10)
    page.go_back()
    expect(page.locator("#severity")).to_have_value("")
    expect(page.locator("#sort")).to_have_value("id")
    assert case_ids(page) == by_id


def test_the_users_own_cases_can_be_listed_apart(show, tmp_path):
    data = [row | {"origin": "user" if at < 3 else "model:examples"} for at, row in enumerate(runs.rows(8))]
    page = show(report_html(runs.run(tmp_path, data=data)))
    page.get_by_role("link", name="your own cases").first.click()
    expect(page.locator(".case")).to_have_count(3)
    page.locator("#origin").select_option("model")
    expect(page.locator(".case")).to_have_count(5)


def test_what_is_shown_is_what_is_searched(show, listed):
    page = show(report_html(listed, "ja"))
    for words, found in (("致命的", 10), ("critical", 0), ("肯定・否定", 10), ("span", 0)):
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
    case = first_case(show(report_html(runs.run(tmp_path, data=data))))
    assert case.locator(".text").first.evaluate("text => getComputedStyle(text).direction") == "rtl"
    sides = case.locator(".sides").inner_text()
    assert "on Friday" in sides and '"role"' not in sides and "empty" in sides.lower()


def test_outputs_are_formatted_and_a_chat_shows_its_last_question(show, tmp_path, monkeypatch):
    roles = ["system", *["user", "assistant"] * 8, "user"]
    chat = json.dumps([{"role": role, "content": f"発言 {at}\n" * 9} for at, role in enumerate(roles)])
    markdown = "# Order 1 is refunded\n\n- **on** `Friday`\n\n| a |\n|---|\n| [b](https://example.com/) |"
    as_json = '{"Order 1 is refunded": 12345678901234567890, "a": "\\u91d1", "a": []}'
    data = [{"id": id, "input": chat, "old": markdown, "new": as_json} for id in "12"]
    monkeypatch.setattr(case_list, "MOST_FORMATTED", 1)
    case = first_case(show(report_html(runs.run(tmp_path, data=data), "ja")))
    last = case.locator(".turn").last
    expect(last).to_contain_text("ユーザー発言 17")
    expect(last).to_be_in_viewport()
    assert "[user]" not in case.inner_text()
    expect(case.locator(".markdown li strong")).to_have_text("on")
    expect(case.locator(".markdown td a")).to_have_attribute("href", "https://example.com/")
    assert case.locator(".json").inner_text().split("\n") == [
        *("{", '  "Order 1 is refunded": 12345678901234567890,', '  "a": "金",', '  "a": []', "}")
    ]
    case.page.keyboard.press("r")
    case.page.reload()
    expect(case.locator(".sides .text")).to_have_text([markdown, as_json])
    case.page.keyboard.press("r")
    case.page.keyboard.press("j")
    expect(case).to_contain_text("先頭のケースだけを整形します")
    expect(case.locator(".sides .text").first).to_have_text(markdown)


def test_what_is_filtered_is_exported_for_a_spreadsheet(show, tmp_path):
    starts = ["=1+1", " +1", "'@a", "＝1", "\t1", "-2", '返金, "a"\nb', "1-2"]
    data = [row | {"input": start} for row, start in zip(runs.rows(8), starts, strict=True)]
    record = runs.run(tmp_path, data=[*data, runs.rows(9)[8] | {"task": None, "new": "Order 8 is refunded"}])
    page = show(report_html(record, "ja"))
    page.locator("#search").fill("Friday")
    page.locator("#sort").select_option("id")
    exported = []
    for task in ("billing", "配送"):
        page.locator("#task").select_option(task)
        with page.expect_download() as download:
            page.get_by_role("button", name="CSV").click()
        assert download.value.path().read_bytes().startswith(b"\xef\xbb\xbf")
        with download.value.path().open(encoding="utf-8-sig", newline="") as file:
            exported += csv.DictReader(file)
    inputs = {case.id: case.input for case in record.cases}
    assert [row["id"] for row in exported] == [f"00{number}" for number in (0, 2, 4, 6, 1, 3, 5, 7)]
    escaped = pl.select(escape_formulas(pl.lit(pl.Series([inputs[row["id"]] for row in exported]))))
    assert [row["入力"] for row in exported] == escaped.to_series().to_list()
    assert exported[0]["入力"] == "'=1+1" and exported[0]["v2: accuracy"] == "1"
    assert runs.WRONG in exported[0]["v2: 出力"] and "contradicts" in exported[0]["v2: 理由"]


def test_unpaired_cases_come_in_the_order_of_their_scores(show, tmp_path):
    weeks = {"v1": cases(6, lambda number: 1 + number % 5), "v2": cases(6, lambda number: 2 + number % 3)}
    rows = [
        {"id": name + row["id"], "system": name, "input": name + row["input"], "output": row["v1"]}
        for name, own in weeks.items()
        for row in own
    ]
    keys = suite(rows, judge, systems=list(weeks), paired=False)
    page = show(report_html(record_of(shinpan.run(keys, store=tmp_path))))
    scores = page.locator(".case .score b").all_inner_texts()
    assert len(scores) == 12 and scores == sorted(scores)


def test_a_page_prints_whole(show, tmp_path):
    record = runs.run(tmp_path, data=runs.rows(80, "Long. " * 200 + "The end."))
    page = show(report_html(record))
    page.evaluate("""() => addEventListener("beforeprint", () => (window.printed = {
        ends: document.getElementById("case-list").textContent.split("The end.").length - 1,
        folded: document.querySelectorAll("details:not([open])").length,
    }))""")
    assert page.pdf().count(b"/Type /Page\n") > 10
    assert page.evaluate("printed") == {"ends": 3 * 80, "folded": 0}
    expect(page.locator(".case")).to_have_count(case_list.FIRST_CASES)
    page.emulate_media(media="print")
    page.set_viewport_size({"width": 700, "height": 1000})
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    cut = """() => [...document.querySelectorAll("main, .scroll, .output")]
        .filter((box) => box.scrollWidth > box.clientWidth + 1 || box.scrollHeight > box.clientHeight + 1)
        .length"""
    assert page.evaluate(cut) == 0
    expect(page.locator("#decision")).to_have_css("break-inside", "auto")
    expect(page.locator(".verdict strong")).to_have_css("color", "rgb(190, 47, 56)")
