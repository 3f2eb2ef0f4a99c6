import re
from dataclasses import replace

import pytest
from playwright.sync_api import expect

from shinpan.reports import case_list
from shinpan.reports.html import to_page
from shinpan.reports.result import run_report
from tests.reports import runs
from tests.reports.pages import case_ids, first_case, report_html
from tests.reports.samples import HOSTILE, full_result, hostile_result, record_of

pytestmark = pytest.mark.filterwarnings("error::UserWarning")  # Matplotlib's, about Japanese glyphs


@pytest.fixture(scope="module")
def scored(tmp_path_factory):
    return runs.run(tmp_path_factory.mktemp("scored"))


@pytest.fixture(scope="module")
def scored_html(scored):
    return report_html(scored)


def test_the_decision_comes_first_and_the_plot_says_the_same(show, scored, scored_html):
    page = show(scored_html)
    expect(page.locator(".verdict strong")).to_have_text("Fail")
    expect(page.locator("h1")).to_have_text(scored.result.headline.replace("`", ""))
    expect(page.locator("h1")).to_be_in_viewport()
    forest = page.get_by_role("img", name=re.compile("accuracy: worse; 丁寧さ: worse"))
    expect(forest).to_contain_text(f"{scored.result.comparisons[0].estimate:+.2f}")


def test_cases_come_worst_first_and_can_be_filtered(show, scored_html):
    page = show(scored_html)
    assert all(int(id) % 3 == 0 for id in case_ids(page)[:12])
    assert len(set(case_ids(page))) == 36

    page.get_by_role("searchbox").fill("ＮＥＶＥＲ refunded")
    expect(page.get_by_role("status")).to_have_text("12 of 36 cases")
    page.locator("#task").select_option("配送")
    assert sorted(case_ids(page)) == ["003", "009", "015", "021", "027", "033"]
    page.get_by_role("radio", name="Better").check()
    assert case_ids(page) == []


def test_a_case_shows_outputs_side_by_side_with_differences_evidence_and_reasons(show, scored_html):
    case = first_case(show(scored_html))
    old, new = case.locator(".sides > div").all()
    expect(new.locator(".text mark").first).to_contain_text("never")
    expect(old.locator(".text mark").last).to_contain_text("on Friday")
    assert old.bounding_box()["y"] == new.bounding_box()["y"]
    expect(new).to_contain_text("accuracy: 1 / 5")
    expect(new).to_contain_text("It contradicts the policy.")
    expect(new.locator("p", has=case.page.locator("q", has_text="not in the case")).first).to_contain_text(
        "not found in the case"
    )


def test_the_keyboard_goes_through_the_filtered_cases_and_back_to_the_same_place(show, scored_html):
    page = show(scored_html)
    page.keyboard.press("/")
    page.keyboard.type("never")
    page.keyboard.press("Enter")
    ids = case_ids(page)
    page.keyboard.type("j" * 9)
    top = page.evaluate("scrollY")
    for key, id in (("Enter", ids[9]), ("ArrowRight", ids[10]), ("k", ids[9])):
        page.keyboard.press(key)
        expect(page.locator("#case h2")).to_have_text(id)
    expect(page).to_have_url(re.compile(rf"#case\?id={ids[9]}&search=never$"))
    expect(page.locator(".case-moves")).to_contain_text("10 of 12")
    page.keyboard.press("Escape")
    expect(page.locator(".case-id").nth(9)).to_be_focused()
    assert page.evaluate("scrollY") == top > 0
    page.go_back()
    expect(page.locator("#case h2")).to_have_text(ids[9])
    page.goto(page.url.replace(ids[9] + "&", "none&"))
    expect(page.locator("#case")).to_contain_text("no case with that id")


def test_bars_and_tasks_lead_to_their_cases(show, scored, scored_html):
    page = show(scored_html)
    page.locator("#decision .drawn a").first.click()
    expect(page.locator("#criterion")).to_have_value("accuracy")
    page.locator("#results").get_by_role("link", name="配送").first.click()
    expect(page.get_by_role("status")).to_have_text("18 of 36 cases")
    for summary in (each for each in scored.result.systems if each.criterion == "accuracy"):
        score, count = summary.distribution[-1]
        page.locator(f".plot a[href$='accuracy&of={summary.system}&score={score:g}'] path").click()
        expect(page.locator(".case")).to_have_count(count)
        expect(page.locator(".case").first).to_be_in_viewport()


def test_error_spans_are_marked_by_severity_at_their_code_points(show, tmp_path):
    page = show(report_html(runs.run(tmp_path, method="errors", criteria=[]), "ja"))
    expect(page.get_by_role("region", name="誤りの種類別件数")).to_contain_text("肯定・否定の誤り")
    expect(page.locator(".case").first.locator("mark.critical")).to_have_text(runs.WRONG)
    expect(first_case(page).locator(".text mark.critical")).to_have_text(runs.WRONG)


def test_a_pair_shows_both_orders_and_why_it_is_a_tie(show, tmp_path):
    reason = "A good answer is short. Output A names Plan B. B is long."
    record = runs.run(tmp_path, method="pairwise", criteria=[], reason=reason)
    page = show(report_html(record))
    expect(page.get_by_role("img", name="Wins, ties and losses")).to_contain_text(
        str(record.result.comparisons[0].losses)
    )
    page.locator(".wide .plot a[href*='show=worse'] path").click()
    expect(page.locator(".case")).to_have_count(record.result.comparisons[0].losses)
    page.get_by_role("radio", name="In doubt").check()
    page.get_by_role("searchbox").fill("flips")
    case = first_case(page)
    for text in ("flips with the order", "overall tie", "A = v1, B = v2", "A = v2, B = v1"):
        expect(case).to_contain_text(text)
    swapped = case.locator(".remark", has_text="A = v2").locator("p", has_text=reason).first
    named = swapped.locator(".named").evaluate_all(
        "all => all.map((each) => [each.innerText, each.dataset.system])"
    )
    assert named == [["Output A", "v2"], ["B", "v1"]]


def test_hostile_text_stays_text_everywhere(show):
    page = show(report_html(record_of(hostile_result(), HOSTILE)))
    expect(first_case(page).locator(".text").first).to_have_text(HOSTILE)
    for place in ("h1", ".subject", ".case .output", "#case .remark", "#judge table", "figcaption"):
        expect(page.locator(place).first).to_contain_text("</script><img src=x onerror=alert(1)> =1+1 ]]>")
    assert page.locator("img, main a:not([href^='#'], .markdown a)").count() == 0
    assert page.locator("script").count() == 3


def test_backticks_in_a_table_are_the_users_own(show):
    page = show(report_html(record_of(full_result(task="`ls` or `dir`"), "`ls` or `dir`")))
    expect(page.locator("#results td", has_text="dir")).to_have_text(["`ls` or `dir`"] * 2)


def test_the_page_is_written_a_few_cases_at_a_time(scored, monkeypatch):
    monkeypatch.setattr(case_list, "FIRST_CASES", 2)
    monkeypatch.setattr(case_list, "CASES_AT_ONCE", 5)
    cases_in_each_part = [part.count('"remarks":') for part in to_page(run_report(scored))]
    assert (sum(cases_in_each_part), max(cases_in_each_part)) == (36, 5)


def test_the_page_may_load_nothing(scored_html):
    assert "default-src &#39;none&#39;" in scored_html
    assert not re.search(r"unsafe-|https?:|\bsrc=|@import", scored_html)


@pytest.mark.parametrize("language", ["en", "ja"])
def test_nothing_overflows_a_phone(show, page, language):
    page.set_viewport_size({"width": 360, "height": 700})
    long = "very_long_name_" * 8
    show(report_html(record_of(full_result(long, long, long, long, long), long), language))
    expect(page.locator(".case")).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    expect(page.locator(".narrow").first).to_be_visible()
    expect(page.locator("html")).to_have_attribute("lang", language)
    first_case(page)
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_page_and_plots_follow_the_theme(show, page, scored_html):
    page.emulate_media(color_scheme="dark")
    text = show(scored_html).locator(".plot text", has_text="accuracy").first
    expect(text).to_have_css("fill", "rgb(231, 234, 240)")
    page.get_by_role("button", name="Light or dark").click()
    expect(text).to_have_css("fill", "rgb(26, 32, 43)")


def test_judgments_without_their_texts_still_list_their_cases(show, scored):
    case = first_case(show(report_html(replace(scored, cases=()))))
    expect(case).to_contain_text("It contradicts the policy.")
    expect(case.locator(".text")).to_have_count(0)


def test_past_the_limit_the_worst_cases_are_kept_and_the_page_says_so(show, scored, monkeypatch):
    monkeypatch.setattr(case_list, "MAX_CASES", 12)
    page = show(report_html(scored))
    expect(page.locator("#cases")).to_contain_text("the worst 12 of 36 cases")
    assert sorted(map(int, case_ids(page))) == list(range(0, 36, 3))
