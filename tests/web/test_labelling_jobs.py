"""Whole jobs on the Labelling and Raters screens, while files change, runs end and the server is killed."""

import json
import subprocess

import pytest
from playwright.sync_api import expect

import shinpan
from shinpan.store import Store, load_run
from shinpan.suite.load import load_suite
from shinpan.web.disagreeing import Disagreement, save_disagreement
from tests.support.afternoon import open_afternoon
from tests.support.agents import call, conversation
from tests.support.browser import PHONE, checked_page, english_words, fits_its_window, select_words
from tests.support.command import shinpan_command
from tests.support.suites import cases
from tests.web.raters import filled_rows, import_rows, labels_of, open_page, post_page, status_of, write_rows


def answer(page, number, keys):
    expect(page.locator("h1")).to_contain_text(f"Case {number} of")
    page.wait_for_load_state()
    page.keyboard.type(keys)


def test_labels_outlast_a_kill_and_none_is_saved_against_an_output_that_a_run_replaced(
    page, tmp_path, start_review_process, start_view
):
    with open_afternoon(tmp_path, cases=3) as afternoon:
        afternoon.edit("First quality=4")
        server, url = start_review_process(afternoon.path, verb="view")
        page.goto(f"{url}label?rater=rater-1")
        expect(page.locator("h1")).to_have_text("There is nothing to label now")
        assert shinpan_command("review", afternoon.path, "--rater", "rater-1").code == 2
        afternoon.run("First quality=4")
        page.reload()
        answer(page, 1, "4n")
        answer(page, 2, "u")
        expect(page.locator("#status")).to_have_text("Saved")
        server.kill()
        server.wait()
        page.keyboard.type("n")
        expect(page.locator("#status")).to_contain_text("Not saved")

        url = start_view(afternoon.path)
        page.goto(f"{url}?rater=rater-1&case=2")
        expect(page.locator("[aria-pressed=true]")).to_have_text("Unsure")
        page.goto(f"{url}runs/1#case?id=c001")
        expect(page.locator("h1")).to_have_text("You are in the middle of a sample")
        page.get_by_role("button", name="Show it anyway").click()
        expect(page.locator("body")).to_contain_text("bot")
        assert page.url.endswith("#case?id=c001")

        page.goto(f"{url}label?rater=rater-1")
        answer(page, 3, "")
        afternoon.run("Second quality=2")
        page.keyboard.type("5")
        expect(page.locator("#status")).to_contain_text(
            "Not saved: this case's texts or question have changed"
        )
        expect(page.locator(".output")).to_be_hidden()
        page.keyboard.type("n")
        expect(page.locator(".output")).to_contain_text("Second answer")
        assert labels_of(afternoon.path) == []

        afternoon.edit("First quality=4")
        assert sorted((each["score"], each["cause"]) for each in labels_of(afternoon.path)) == [
            ("", "unsure"),
            ("4.0", ""),
        ]
        page.reload()
        expect(page.locator(".output")).to_contain_text("First answer")


def test_an_edit_shows_on_the_next_screen_and_only_an_edit_makes_a_new_plan(
    write_suite, start_view, monkeypatch
):
    from shinpan.web import form

    plans, make = [], form.plan_to_review
    monkeypatch.setattr(form, "plan_to_review", lambda *given: plans.append(1) or make(*given))
    url = start_view(path := write_suite(cases(1)), "--language", "ja")
    opened = open_page(url, rater="rater-1")
    assert post_page(url, opened) == 204 and "ケース 1 / 1" in open_page(url, rater="rater-1", case=1)
    assert len(plans) == 1
    (path.parent / "cases.json").write_text(json.dumps(cases(1, new=2)))
    assert post_page(url, opened) == 409 and "quality=2" in open_page(url, rater="rater-1")
    path.write_text("data: [")
    assert post_page(url, opened) == 409 and "ケースがありません" in open_page(url, rater="rater-1")


def test_the_advice_repeats_the_last_runs_baseline(tmp_path, start_review):
    def git(*arguments):
        named = ["git", "-C", tmp_path, "-c", "user.name=t", "-c", "user.email=t@example.com", *arguments]
        return subprocess.run(named, check=True, capture_output=True, text=True).stdout

    with open_afternoon(tmp_path, cases=1) as afternoon:
        afternoon.edit("First quality=4")
        for arguments in (["init"], ["add", "."], ["commit", "-m", "First"]):
            git(*arguments)
        afternoon.run("Second quality=2", against="HEAD")
        wanted = f"suite.yaml --against {git('rev-parse', 'HEAD')[:12]}"
        assert wanted in import_rows(afternoon.path, filled_rows(afternoon.path), "--rater", "rater-1").out
        url = start_review(afternoon.path, "--rater", "rater-1")
        assert wanted in open_page(url)
        afternoon.run("Second quality=2")
        assert "--against" not in open_page(url, case=2) + open_page(f"{url}raters")


def test_every_other_screen_is_closed_until_that_rater_has_finished(page, write_suite, start_review):
    path = write_suite(cases(1, 2, 4))
    shinpan.run(path)
    import_rows(path, [row | {"note": "A secret remark."} for row in filled_rows(path)], "--rater", "first")
    import_rows(path, [row | {"accuracy A": "3"} for row in filled_rows(path)], "--rater", "second")
    url = start_review(path)
    for address in (
        "runs",
        "runs/1",
        "compare/1:v1/1:v2",
        "report",
        "raters/settle",
        "raters/settled",
        "later",
    ):
        assert status_of(url + address) == status_of(f"{url}{address}?rater=third") == 403
    assert status_of(f"{url}raters/remove", {"rater": "first"}) == 403
    page.goto(f"{url}?rater=third")
    page.goto(f"{url}raters")
    expect(page.locator(".raters li")).to_have_count(2)
    assert "secret remark" not in page.content()
    page.goto(f"{url}runs/1")
    page.get_by_role("link", name="Go to labelling").click()
    answer(page, 1, "u4n")
    page.get_by_role("link", name="Raters").click()
    expect(page.locator("main")).to_contain_text("A secret remark.")
    assert page.goto(f"{url}runs/1").ok
    page.goto(f"{url}?rater=fourth")
    assert page.goto(f"{url}runs/1").status == 403


def test_the_gate_follows_what_is_settled_and_raters_are_renamed_and_removed(
    page, write_suite, start_view, tmp_path
):
    path, hostile = write_suite(data := cases(20)), "<i>'二番\"</i>"
    rows = filled_rows(path)
    import_rows(path, rows, "--rater", "first")
    new = next(side for side in "AB" if "Another" in rows[0][f"output {side}"])
    import_rows(path, [rows[0] | {f"accuracy {new}": "2"}, *rows[1:]], "--rater", hostile)

    def estimate(**options):
        return shinpan.run(path, **options).comparisons[0].estimate

    assert estimate() == pytest.approx(-1 / 20)
    with Store(tmp_path / ".shinpan") as store:
        chosen = Disagreement(id="c001", criterion="accuracy", system="v2", answer="1", rater="owner")
        save_disagreement(load_suite(path), store, load_run(store), chosen)
    page.goto(start_view(path) + "raters")
    assert [each.split() for each in page.locator(".raters dd").all_inner_texts()[-3:]] == [
        ["0", "/", "20"],
        ["0"],
        ["1"],
    ]
    expect(page.locator(".dispute")).to_have_count(1)
    page.get_by_role("link", name="Settle").click()
    expect(page.locator(".field")).to_have_count(1)
    assert not {"v1", "v2"} & set(page.inner_text("body").split())
    page.locator(".given li", has_text=hostile).get_by_role("button").click()
    page.locator("#next").click()
    expect(page.locator(".dispute .badge.good")).to_have_text("Settled")
    assert estimate() == pytest.approx(-2 / 20)
    write_rows(tmp_path / "kept.csv", labels_of(path))
    assert estimate(labels=tmp_path / "kept.csv", store=tmp_path / "fresh") == pytest.approx(-2 / 20)
    assert shinpan.audit(write_suite(data), probes=[]).judges[0].disagreements[0].people == 2

    page.get_by_role("link", name="Change").click()
    page.wait_for_load_state()
    page.keyboard.press("Backspace")
    page.locator("#previous").click()
    expect(page.locator(".disputes")).to_contain_text("1 to settle")
    page.locator(".raters li", has_text=hostile).get_by_role("button", name="Rename").click()
    page.keyboard.type("second\n")
    expect(page.locator("#status")).to_contain_text("is now called 'second'")
    for button, raters in (("Cancel", 3), ("Remove", 2)):
        page.locator(".raters li", has_text="second").get_by_role("button", name="Remove").click()
        page.locator("#remove").get_by_role("button", name=button).click()
        expect(page.locator(".raters li")).to_have_count(raters)
    assert {each["rater"] for each in labels_of(path)} == {"first", "owner"}


def test_an_agents_case_is_short_blind_and_marked_in_place_on_a_phone(browser, write_suite, start_review):
    def agent(prompt):
        messages = conversation(
            *(call("検索", 語=f"在庫 {at}") for at in range(12)), reply="𠮷田さん、在庫はあります。"
        )
        for each in (each for each in messages if each["role"] == "tool"):
            each["content"] = json.dumps([{"在庫": at} for at in range(100)], ensure_ascii=False)
        return json.dumps([{"role": "system", "content": prompt}, *messages])

    chat = [
        {"role": "user", "content": "在庫は"},
        *conversation(call("確認"), reply="何の"),
        {"role": "user", "content": "傘の在庫"},
    ]
    data = [{"id": "1", "input": json.dumps(chat), "v1": agent("古い指示"), "v2": agent("新しい指示")}]
    path = write_suite(data, method="errors", criteria=[], language="ja")
    with checked_page(browser, **PHONE) as page:
        page.goto(start_review(path, "--rater", "一"))
        assert "い指示" not in page.content() and "tool_call" not in page.content()
        assert page.evaluate("document.body.scrollHeight") < 2000 and fits_its_window(page)
        assert english_words(page) <= {"s · 一"}
        for box, words in (
            (".outputs section:first-child .said >> nth=-1", "在庫"),
            (".sources .said >> nth=-1", "在庫"),
        ):
            select_words(page.locator(box), words)
            expect(page.locator(".current [name=span]")).to_have_value(words)
            expect(page.locator(".current [name=add]")).to_be_in_viewport(ratio=1)
            page.locator(".current [name=add]").tap()
            expect(page.locator("#status")).to_have_text("保存しました")
        page.reload()
        assert page.locator("mark").evaluate_all(
            "marks => marks.map((each) => each.parentNode.textContent)"
        ) == [
            "傘の在庫",
            "𠮷田さん、在庫はあります。",
        ]
