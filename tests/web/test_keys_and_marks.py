"""A quick rater's keys reach the question that was meant, and an error stays on the chosen words."""

import json

from playwright.sync_api import expect

from tests.support.browser import select_words
from tests.support.suites import cases
from tests.web.raters import labels_of, open_page, post_page
from tests.web.test_saving import ERRORS, ONE_SUMMARY, SUMMARY, saved_and_reloaded


def test_backspace_corrects_the_answer_just_given(page, write_suite, start_review):
    criteria = [{"name": "accuracy"}, {"name": "share", "scale": [0, 100]}]
    page.goto(start_review(write_suite(cases(1), criteria=criteria), "--rater", "rater-1"))
    for keys in ("2", "4", "85\n", "70\n", "3"):
        page.keyboard.type(keys)
        if keys in ("2", "85\n"):
            page.keyboard.press("Backspace")
    assert saved_and_reloaded(page) == ["4", "70", "3", ""]


def test_a_digit_right_after_n_changes_nothing(page, write_suite, start_review):
    path = write_suite(cases(2))
    page.goto(start_review(path, "--rater", "rater-1"))
    held = []
    page.route("**/label", lambda route: route.continue_() if held == [None] else held.append(route))
    page.keyboard.type("44n1")  # the server has not answered yet
    while not held:
        page.wait_for_timeout(10)
    route, held[:] = held[0], [None]
    route.continue_()
    expect(page.locator("h1")).to_have_text("Case 2 of 2")
    assert [label["score"] for label in labels_of(path)] == ["4.0", "4.0"]


def test_the_type_goes_back_after_words_of_the_source(page, write_suite, start_review):
    page.goto(start_review(write_suite(ONE_SUMMARY, **ERRORS), "--rater", "rater-1"))
    kind = page.locator("[name=issue_type]")
    kind.select_option("Duplication")
    for ending in ("Enter", "Escape", None):
        select_words(page.locator("[data-text=input]"), "名古屋")
        expect(kind).to_have_value("Omission")
        page.keyboard.press(ending) if ending else select_words(page.locator(".output"), "大阪")
        expect(kind).to_have_value("Duplication")


def test_shortened_words_stay_where_they_were_selected(page, write_suite, start_review):
    path = write_suite(ONE_SUMMARY, **ERRORS)
    page.goto(start_review(path, "--rater", "rater-1"))
    select_words(page.locator(".output"), "、東京に戻った")
    expect(page.locator("[name=span]")).to_have_value("、東京に戻った")
    page.locator("[name=span]").fill("東京")
    page.keyboard.press("Enter")
    saved_and_reloaded(page)
    (error,) = json.loads(labels_of(path)[0]["details"])["errors"]
    assert (error["span"], error["start"]) == ("東京", SUMMARY.rindex("東京"))


def test_words_that_are_in_no_text_are_not_added(page, write_suite, start_review):
    path = write_suite(ONE_SUMMARY, **ERRORS)
    page.goto(start_review(path, "--rater", "rater-1"))
    page.locator("[name=span]").fill("京都")
    page.keyboard.press("Enter")
    expect(page.locator("#status")).to_contain_text("not in the output")
    url = page.url.split("label")[0]
    assert post_page(url, open_page(url), {"errors A": "major | Omission | 京都"}) == 400
    assert labels_of(path) == []
