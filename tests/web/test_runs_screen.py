"""The app's list of runs, in a real browser."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

import shinpan
from shinpan.store import Store
from tests.release.support import RELEASES, unpack
from tests.support.afternoon import open_afternoon
from tests.support.browser import PHONE, checked_page, english_words, fits_its_window
from tests.support.command import shinpan_command
from tests.support.review_server import review_thread
from tests.support.suites import cases, judge, suite

HOSTILE = "<img src=x onerror=alert(1)> \"&amp;' {run} $& </script>"


def history_of(path):
    return json.loads(shinpan_command("history", path, "--json").out)


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def tick(page, run):
    return page.locator(f".pick input[value='{run}']")


def assert_figures_are_the_jsons(page, path):
    """Each row has its own system's figures, and no others, to the digits that it shows."""
    runs = history_of(path)["runs"]
    assert page.locator(".runs tbody").count() == len(runs)
    for run in runs:
        result, body = run["result"], page.locator(f"#run-{run['id']}")
        own = [each for each in result["systems"] if each["system"] != result["baseline"]]
        means = [(each["corrected"] or {"estimate": each["mean"]})["estimate"] for each in own]
        rates = [each["estimate"] for each in result["comparisons"] if each["kind"] == "verdict"]
        written = [text.lstrip("*") for text in body.locator(".figure b").all_text_contents()]
        shown = sorted((float(text.rstrip("%")) / (100 if "%" in text else 1), text) for text in written)
        for (value, text), exact in zip(shown, sorted([*means, *rates]), strict=True):
            decimals = len(text.rstrip("%").partition(".")[2]) + 2 * ("%" in text)
            assert value == pytest.approx(exact, abs=0.501 * 10**-decimals)
        expect(body.locator(".cases").first).to_have_text(
            str(result["cases"]["judged"] - result["cases"]["unanswered"])
        )
        if (cost := result["usage"]["cost"]) is not None:
            assert float(body.locator(".cost").first.inner_text()[1:]) == pytest.approx(cost, abs=5e-5)


def test_an_afternoon_with_the_screen_open_and_a_server_that_is_killed(page, tmp_path, start_review_process):
    with open_afternoon(tmp_path, cases=12) as afternoon, ThreadPoolExecutor(1) as terminal:

        def run(prompt, name=None):
            terminal.submit(afternoon.run, prompt, name).result()

        afternoon.edit("Answer.")
        server, url = start_review_process(afternoon.path, verb="view")
        page.goto(url)
        expect(page.locator("#no-runs")).to_contain_text(f"shinpan run {afternoon.path}")
        with page.expect_response(lambda response: response.status == 204):  # a poll that has no news
            page.evaluate("window.isTheSamePage = true")
        assert not (tmp_path / ".shinpan").exists()

        run("Answer.\nquality=3", "first")
        expect(page.locator("#run-1")).to_contain_text("#1 first")
        expect(page.locator("#no-runs")).to_have_count(0)
        run("Answer. Be brief.\nquality=5")
        expect(page.locator("#run-2 ins").first).to_have_text("Be brief.")
        expect(page.locator("#run-2 .figure small")).to_have_text("better than #1")

        # A run ends while one is ticked and a name is half typed.
        tick(page, 2).press("Space")
        button(page, "Rename #2").press("Enter")
        page.keyboard.type("sher")
        page.keyboard.press("ArrowLeft")
        page.keyboard.press("ArrowLeft")
        run("Answer. Be kind.\nquality=4", HOSTILE)
        expect(page.locator("#run-3 .title")).to_have_text(f"#3 {HOSTILE}")
        page.keyboard.type("ort\n")
        expect(page.locator("#run-2 .title")).to_have_text("#2 shorter")
        expect(button(page, "Rename #2")).to_be_focused()
        expect(tick(page, 2)).to_be_checked()

        button(page, "Rename #1").click()
        page.keyboard.type("12\n")
        expect(page.locator("#run-1 #refusal")).to_contain_text("would read as a run's number")
        page.keyboard.press("Escape")
        expect(page.locator("#rename")).to_have_count(0)

        # The older run is the baseline, unless the other is pinned.
        tick(page, 3).check()
        expect(page.locator("#chosen")).to_have_text(f"#3 {HOSTILE} against the baseline #2 shorter")
        button(page, "Clear").click()
        button(page, "Pin #2").press("Enter")
        expect(button(page, "Unpin #2")).to_be_focused()
        tick(page, 1).check()
        tick(page, 2).check()
        expect(page.locator("#compare")).to_have_attribute("href", "/compare/2/1")
        button(page, "Swap").click()

        server.kill()
        server.wait()
        expect(page.locator("#trouble")).to_contain_text("may be out of date")
        button(page, "Pin #3").click()
        expect(page.locator("#run-3 #pin-refusal")).to_contain_text("Nothing was saved")
        button(page, "Rename #1").click()
        page.keyboard.type("plain\n")
        expect(page.locator("#refusal")).to_contain_text("Nothing was saved")
        run("Answer. Be rude.\nquality=1")
        run("Answer. Be rude.\nUse no verbs. quality=1")
        start_review_process(afternoon.path, verb="view", port=urlsplit(url).port)
        expect(page.locator("#run-4 .decision")).to_have_text("Fail")
        expect(page.locator("#trouble")).to_be_hidden()
        page.keyboard.press("Enter")
        expect(page.locator("#run-1 .title")).to_have_text("#1 plain")
        assert page.evaluate("window.isTheSamePage")

        expect(page.locator("#run-4 .hints")).to_contain_text("since #2:")
        expect(page.locator("#run-5 :is(ins, del)")).to_have_text([re.compile("^Use no verbs")])
        assert page.locator(".trend").first.locator("polyline").count() == 1  # the pinned run is no series
        assert_figures_are_the_jsons(page, afternoon.path)
        found = history_of(afternoon.path)
        assert [each["run_name"] for each in found["runs"]] == ["plain", "shorter", HOSTILE, None, None]
        assert found["pinned"]["run"] == 2

        calls = afternoon.calls
        for leave, address in [
            (lambda: tick(page, 1).press("Enter"), "compare/1/2"),
            (page.get_by_role("link", name="Compare #4 with the previous run, #3").click, "compare/3/4"),
            (page.get_by_role("link", name="Compare #5 with the pinned run, #2").click, "compare/2/5"),
            (page.locator("#run-3 .title").click, "runs/3"),
        ]:
            with page.expect_navigation(url=url + address) as went:
                leave()
            assert went.value.ok
            page.go_back()
            expect(page.locator("#chosen")).to_have_text("#2 shorter against the baseline #1 plain")
            expect(page.locator(".pick :checked")).to_have_count(2)
        assert afternoon.calls == calls

        button(page, "Unpin #2").click()
        expect(page.locator(".pinned")).to_have_count(0)
        assert history_of(afternoon.path)["pinned"] is None
        afternoon.path.write_text("data: [")
        expect(page.locator("#trouble")).to_contain_text("cannot be brought up to date")


@pytest.mark.parametrize("release", RELEASES)
def test_released_stores_open_and_their_runs_can_be_named_and_pinned(page, tmp_path, release):
    folder = unpack("project", tmp_path, release)
    (folder / "store").rename(folder / ".shinpan")
    for name in ("score-en", "pairwise-ja", "errors-ja", "facts-en", "listwise-en"):
        with review_thread(folder / f"{name}.yaml", "--language", "en", verb="view") as url:
            page.goto(url)
            assert_figures_are_the_jsons(page, folder / f"{name}.yaml")
            if name != "listwise-en":
                continue
            button(page, "Rename #5").click()
            page.keyboard.type("released\n")
            button(page, "Pin #5:other").click()
            expect(page.locator(".pinned")).to_contain_text("other")
            expect(page.locator("#run-5 .title")).to_have_text("#5 released")
            tick(page, "5:new").check()
            tick(page, "5:other").check()
            expect(page.locator("#compare")).to_have_attribute("href", "/compare/5:other/5:new")
    pinned = history_of(folder / "listwise-en.yaml")["pinned"]
    assert (pinned["run"], pinned["name"], pinned["system"]) == (5, "released", "other")


def test_300_runs_on_a_phone_in_japanese_with_a_secret_that_is_known_only_today(
    browser, tmp_path, monkeypatch
):
    secret, path = "zk-0a1b2c3d4e5f6a7b8c9d", tmp_path / "窓口.yaml"
    keys = {
        "systems": {"旧": "v1", "新": "v2"},
        "baseline": "旧",
        "criteria": [{"name": "正確さ"}],
        "name": "窓口",
    }
    (tmp_path / "cases.json").write_text(json.dumps(cases(6)))
    path.write_text(json.dumps(suite("cases.json", "openai:fake", language="ja", **keys)), encoding="utf-8")
    with ThreadPoolExecutor(1) as terminal:
        terminal.submit(shinpan.run, path, judge=judge, run_name=f"鍵 {secret}").result()
    with Store(tmp_path / ".shinpan") as store:
        columns = "name, created, result, rules, facts, judgments, by_case, labels, cases"
        for _ in range(299):
            store.query(f"INSERT INTO runs SELECT NULL, {columns} FROM runs WHERE id = 1")
    monkeypatch.setenv("SHOP_API_KEY", secret)
    assert secret not in shinpan_command("history", path, "--last", "1", "--json").out
    with review_thread(path, verb="view") as url, checked_page(browser, **PHONE) as page:
        page.goto(url)
        assert secret not in page.content()
        expect(page.locator("#run-1")).to_be_hidden()
        page.emulate_media(media="print")
        expect(page.locator("#run-1")).to_be_visible()
        page.emulate_media(media="screen")
        page.locator("#all-runs").tap()
        page.reload()
        page.locator("#run-1 .rename").tap()
        page.keyboard.insert_text("１２")
        page.keyboard.press("Enter")
        expect(page.locator("#refusal")).to_contain_text("実行の番号と区別できません")
        page.locator("#rename input").fill("最初の版")
        page.keyboard.press("Enter")
        expect(page.locator("#run-1 .title")).to_have_text("#1 最初の版")
        expect(page.locator("#run-1")).to_be_in_viewport()
        assert fits_its_window(page) and not english_words(page)
