"""What the page calls saved is in the store, and a reload shows exactly that."""

import json
from urllib.error import HTTPError

import pytest
from playwright.sync_api import expect

import shinpan
from tests.support.browser import PHONE, checked_page, fits_its_window, select_words
from tests.support.suites import cases
from tests.web.raters import filled_rows, import_rows, labels_of, open_page, post_page

SUMMARY = "𠮷田さんは東京から大阪へ行き、東京に戻った。"
ERRORS = {"method": "errors", "criteria": [], "systems": {"v1": "v1"}, "baseline": None}
ONE_SUMMARY = [{"id": "1", "input": "名古屋に戻った。", "v1": SUMMARY}]


@pytest.fixture
def review(page, write_suite, start_review):
    def opened(data, *arguments, **settings):
        path = write_suite(data, **settings)
        page.goto(start_review(path, "--rater", "rater-1", *arguments))
        return path

    return opened


def saved_and_reloaded(page):
    expect(page.locator("#status")).to_have_text("Saved")
    page.reload()
    return page.locator(".field").evaluate_all("fields => fields.map((field) => field.dataset.answer)")


def field_of(page, words):
    side = page.locator(".outputs section", has_text=words).get_attribute("data-side")
    return page.locator(f".field[data-side={side}]")


def stored_errors(path):
    return [(each["span"], each["start"]) for each in json.loads(labels_of(path)[0]["details"])["errors"]]


def add_error(page, words):
    page.locator("[name=span]").fill(words)
    page.keyboard.press("Enter")
    expect(page.locator("#status")).to_have_text("Saved")


def test_any_two_places_of_three_outlast_a_reload(page, review):
    data = cases(1, v3=lambda _: "A third answer")
    path = review(data, method="listwise", systems=["v1", "v2", "v3"])
    for words, place in (("Another", "2"), ("third", "1")):
        field_of(page, words).get_by_role("button", name=place, exact=True).click()
    assert sorted(saved_and_reloaded(page)) == ["", "1", "2"]

    page.keyboard.press("3")
    assert sorted(saved_and_reloaded(page)) == ["1", "2", "3"]
    assert [json.loads(each["details"])["places"] for each in labels_of(path)] == [
        {"v1": 3, "v2": 2, "v3": 1}
    ] * 2

    field_of(page, "One answer").get_by_role("button", name="Clear").click()
    assert sorted(saved_and_reloaded(page)) == ["", "1", "2"] and labels_of(path) == []


def test_the_selected_place_is_stored_and_marked(page, review):
    path = review(ONE_SUMMARY, **ERRORS)
    select_words(page.locator(".output"), "東京", occurrence=1)
    expect(page.locator("[name=span]")).to_have_value("東京")
    page.keyboard.press("Enter")
    saved_and_reloaded(page)
    assert stored_errors(path) == [("東京", SUMMARY.rindex("東京"))]
    assert page.locator(".output mark").evaluate("mark => mark.previousSibling.data") == SUMMARY[:15]

    select_words(page.locator("[data-text=input]"), "名古屋")
    expect(page.locator("[name=issue_type]")).to_have_value("Omission")
    page.get_by_role("button", name="Add").click()
    expect(page.locator("[data-text=input] mark")).to_have_text("名古屋")


def test_a_drag_that_ends_outside_the_box_selects_to_its_end(page, review):
    review(ONE_SUMMARY, **ERRORS)
    page.locator(".output").scroll_into_view_if_needed()
    box = page.locator(".output").bounding_box()
    page.mouse.move(box["x"] + 5, box["y"] + 20)
    page.mouse.down()
    page.mouse.move(box["x"] + 200, box["y"] + box["height"] + 25, steps=4)
    page.mouse.up()
    expect(page.locator("[name=span]")).to_have_value(SUMMARY)


def test_an_error_that_is_not_added_keeps_the_rater_on_the_case(page, review):
    review(ONE_SUMMARY, **ERRORS)
    page.locator("[name=span]").fill("大阪")
    page.locator("[name=span]").dispatch_event("keydown", {"key": "Enter", "keyCode": 229, "bubbles": True})
    page.locator("#next").click()
    expect(page.locator("#status")).to_contain_text("not added")
    expect(page.locator(".listed li")).to_have_count(0)
    page.get_by_role("button", name="Discard").click()
    page.locator("#next").click()
    expect(page.locator("main")).to_contain_text("0 of 1")


def test_a_double_click_removes_one_error_and_undo_brings_it_back(page, review):
    path = review(ONE_SUMMARY, **ERRORS)
    for words in ("大阪", "戻った"):
        add_error(page, words)
    page.get_by_role("button", name="Remove").first.dblclick()
    expect(page.locator("#status")).to_have_text("Saved")
    assert stored_errors(path) == [("戻った", 18)]
    page.get_by_role("button", name="Undo").click()
    saved_and_reloaded(page)
    assert stored_errors(path) == [("大阪", 9), ("戻った", 18)]


def test_a_cleared_answer_is_gone_and_another_tabs_answer_stays(page, review):
    path = review(cases(1))
    other = page.context.new_page()
    other.goto(page.url)
    page.keyboard.press("2")
    expect(page.locator("#status")).to_have_text("Saved")
    other.locator(".field").last.get_by_role("button", name="5").click()
    assert saved_and_reloaded(other) == saved_and_reloaded(page) == ["2", "5"]

    page.keyboard.press("Backspace")
    assert saved_and_reloaded(page) == ["", "5"]
    assert [each["score"] for each in labels_of(path)] == ["5.0"]


def test_nothing_is_called_saved_while_the_server_is_gone(page, write_suite, start_review_process):
    server, url = start_review_process(write_suite(cases(2)), "--rater", "rater-1")
    page.goto(url)
    server.kill()
    server.wait()
    page.keyboard.type("44n")
    expect(page.locator("#status")).to_contain_text("Not saved")
    expect(page.locator("h1")).to_have_text("Case 1 of 2")


@pytest.mark.parametrize(
    ("scale", "keys", "answers"),
    [
        ([1, 10], "104", ["10", "4"]),
        ([1, 10], "14", ["1", "4"]),
        ([0, 10], "010", ["0", "10"]),
        ([0, 10], "1\n0", ["1", "0"]),
        ([0, 100], "85\n100\n", ["85", "100"]),
    ],
)
def test_numbers_are_typed_as_they_are_written(page, review, scale, keys, answers):
    review(cases(1), criteria=[{"name": "accuracy", "scale": scale}])
    page.keyboard.type(keys)
    assert saved_and_reloaded(page) == answers


def test_keys_work_as_capitals_and_after_going_back(page, review):
    review(cases(2), method="pairwise")
    page.keyboard.type("TN")
    expect(page.locator("h1")).to_have_text("Case 2 of 2")
    page.wait_for_load_state()
    page.keyboard.press("P")
    expect(page.locator("[aria-pressed=true]")).to_have_text("Tie")
    page.keyboard.press("b")
    assert saved_and_reloaded(page) == ["B"]


def test_a_wrong_number_is_refused_in_the_raters_language(page, review):
    review(cases(1), criteria=[{"name": "正確さ", "scale": [0, 100]}], language="ja")
    page.keyboard.type("120\n")
    expect(page.locator("#status")).to_have_text(
        "「120」は 0〜100 の数値ではありません。入力し直してください。"
    )


def test_next_goes_to_what_is_left_and_the_report_forgets_old_warnings(page, write_suite, start_review):
    data = cases(6)
    path = write_suite(data)
    import_rows(path, rows := filled_rows(path), "--rater", "rater-1")
    for row in (rows[1], rows[4]):
        next(case for case in data if case["id"] == row["id"])["v2"] = "Rewritten, quality=4"
    assert any("stale" in each for each in shinpan.run(write_suite(data)).warnings)
    page.goto(start_review(path, "--rater", "Rater-1"))
    for number in (2, 5):
        expect(page.locator("h1")).to_have_text(f"Case {number} of 6")
        page.wait_for_load_state()
        page.keyboard.type("44n")
    page.get_by_role("link", name="See the result").click()
    expect(page.locator(".verdict")).to_be_visible()
    assert "stale" not in page.inner_text("main")
    assert {each["rater"] for each in labels_of(path)} == {"rater-1"}


def test_the_report_is_closed_until_the_sample_is_done(write_suite, start_review):
    path = write_suite(cases(3))
    shinpan.run(path)
    url = start_review(path, "--sample", "2")
    for _ in range(2):
        assert "/report" not in open_page(url, rater="rater-1", case=9)
        with pytest.raises(HTTPError) as refused:
            open_page(f"{url}report", rater="rater-1")
        refused.value.close()
        assert post_page(url, open_page(url, rater="rater-1")) == 204
    assert "/report" in open_page(url, rater="rater-1", case=9)
    assert "v2" in open_page(f"{url}report", rater="rater-1")
    assert "/report" not in open_page(url, rater="rater-2", case=9)


def test_a_long_chat_shows_its_end_and_a_phone_shows_every_control(browser, write_suite, start_review):
    chat = [{"role": ("user", "assistant")[at % 2], "content": f"Turn {at}"} for at in range(41)]
    path = write_suite([{"id": id, "input": json.dumps(chat), "v1": SUMMARY} for id in "12"], **ERRORS)
    with checked_page(browser, **PHONE) as page:
        page.goto(start_review(path, "--rater", "rater-1"))
        expect(page.get_by_text("Turn 0", exact=True)).to_be_hidden()
        page.get_by_text("Turn 40").scroll_into_view_if_needed()
        expect(page.get_by_role("button", name="No errors")).to_be_in_viewport(ratio=1)
        page.locator("[name=span]").fill("大阪")
        assert page.locator("[name=issue_type]").bounding_box()["width"] > 200 and fits_its_window(page)
        page.get_by_role("button", name="Discard").tap()
        page.locator("#theme").tap()
        page.get_by_role("button", name="No errors").tap()
        expect(page.locator("#next")).to_be_in_viewport()
        page.locator("#next").tap()
        expect(page.locator("h1")).to_have_text("Case 2 of 2")
        expect(page.locator("html")).to_have_attribute("data-theme", "dark")
