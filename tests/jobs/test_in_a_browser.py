"""A rater labels every case and then reads the report: by keyboard on a desktop, and by touch on a phone."""

import json
import re

import pytest
from playwright.sync_api import expect

import shinpan
from tests.support.browser import PHONE, checked_page, english_words, fits_its_window, select_words
from tests.support.judge_server import fitting
from tests.support.suites import cases, suite
from tests.support.teachers import asks_for

TEXTS = {
    "en": (
        "When is order {} refunded?",
        "It is refunded on Friday.",
        "It is never refunded.",
        "Soon, I think.",
    ),
    "ja": (
        "注文 {} の返金はいつですか。",
        "金曜日に返金します。",
        "返金は決してしません。",
        "たぶん近いうちです。",
    ),
}
NAMES = {"en": ("old", "new", "other", "accuracy", "never"), "ja": ("旧", "新", "別案", "正確さ", "決して")}
REASON_KEYS = ("justification", "reason", "improvement", "analysis_a", "analysis_b", "evidence")
IS_BAD = re.compile("never|決して")


def judge(language):
    reason, span = {"en": "It is wrong.", "ja": "誤っています。"}[language], NAMES[language][-1]

    def answer(body):
        text = body["messages"][-1]["content"]
        bad = [each == TEXTS[language][2] for each in re.findall("|".join(TEXTS[language][1:]), text)]
        bad = bad[1:] if "<context" in text else bad
        error = {"span": span, "reason": reason, "issue_type": "Word Form", "syntactic_label": "Predicate"}
        return fitting(
            body,
            score=1 if bad[0] else 5,
            winner="B" if bad[0] else "A",
            ranking=sorted("ABC"[: len(bad)], key=lambda side: bad["ABC".index(side)]),
            errors=[error | {"severity": "major"}] * bad[0],
            verdict="unsupported" if bad[0] else "supported",
            **dict.fromkeys(REASON_KEYS, reason) | ({"evidence": []} if asks_for(body, "score") else {}),
        )

    return answer


def written_suite(folder, method, language, judge_server):
    (question, *outputs), (*systems, criterion, _) = TEXTS[language], NAMES[language]
    systems = systems[: 3 if method == "listwise" else 2]
    rows = [
        {"id": str(number), "input": question.format(number), **dict(zip(systems, outputs, strict=False))}
        | ({"context": outputs[0]} if method == "facts" else {})
        for number in range(32)
    ]
    (folder / "cases.json").write_text(json.dumps(rows))
    criteria = [] if method in ("errors", "facts") else [{"name": criterion, "description": question[:2]}]
    own = {"name": criterion, "systems": systems, "baseline": systems[0], "criteria": criteria}
    settings = suite("cases.json", judge_server.judge(), method=method, language=language, **own)
    (folder / "suite.yaml").write_text(json.dumps(settings))
    return folder / "suite.yaml"


def wanted_answers(page, method):
    bad = [bool(IS_BAD.search(text)) for text in page.locator(".output").all_inner_texts()]
    if method == "pairwise":
        return ["B" if bad[0] else "A"]
    good, wrong = {"score": "51", "listwise": "13", "facts": ("1", "0.25"), "errors": ("none", None)}[method]
    return [wrong if each else good for each in bad]


def answer_by_keyboard(page, field, answer, words):
    if answer is None:
        page.keyboard.press("e")
        page.keyboard.insert_text(words)
        page.keyboard.press("Enter")
    page.keyboard.type("0" if answer in (None, "none") else answer)
    if field.locator("[name=number]").count():
        page.keyboard.press("Enter")


def answer_by_touch(page, field, answer, words):
    if page.locator(".tabs").count():  # a phone shows one question at a time
        page.locator(".tabs button", has_text=field.get_attribute("data-side")).last.tap()
    if answer is None:
        select_words(page.locator(".output", has_text=words), words)
        expect(field.locator("[name=span]")).to_have_value(words)
        field.locator("[name=add]").tap()
    elif field.locator("[name=number]").count():
        field.locator("[name=number]").tap()
        page.keyboard.insert_text(answer)
        page.locator("h1").tap()
    else:
        field.locator(f"button[value='{answer}']").tap()


def shown_answers(page):
    return page.locator(".field").evaluate_all("fields => fields.map((field) => field.dataset.answer)")


def check_page(page, language):
    assert fits_its_window(page)
    assert language == "en" or not english_words(page)


@pytest.mark.parametrize(
    ("method", "language", "by_touch"),
    [
        (method, language, (place + own) % 2)
        for place, method in enumerate(["score", "pairwise", "errors", "listwise", "facts"])
        for own, language in enumerate(["en", "ja"])
    ],
)
def test_label_then_read(method, language, by_touch, browser, start_review, judge_server, tmp_path):
    judge_server.answer = judge(language)
    path = written_suite(tmp_path, method, language, judge_server)
    assert shinpan.run(path).decision == "fail"
    url = start_review(path, "--sample", "2", "--rater", "1")
    with checked_page(browser, **(PHONE if by_touch else {})) as page:

        def press(control):
            control.tap() if by_touch else control.press("Enter")

        page.goto(url)
        for number in (1, 2):
            expect(page).to_have_url(re.compile(f"case={number}"))
            page.wait_for_load_state()
            for field, answer in zip(page.locator(".field").all(), wanted_answers(page, method), strict=True):
                (answer_by_touch if by_touch else answer_by_keyboard)(
                    page, field, answer, NAMES[language][-1]
                )
            expect(page.locator("#status")).to_have_text(re.compile("^(Saved|保存しました)$"))
            given = shown_answers(page)
            page.reload()
            assert all(given) and shown_answers(page) == given
            check_page(page, language)
            expect(page.locator("#next")).to_be_in_viewport()
            page.locator("#next").tap() if by_touch else page.keyboard.press("N")

        expect(page).to_have_url(re.compile("case=3"))
        page.goto(f"{url}?case=99")  # past any routed cases
        press(page.locator("a[href^='/report']"))
        expect(page.locator("h1")).to_contain_text(NAMES[language][1])
        expect(page.locator("#decision table").first.locator(".badge").first).to_be_visible()
        page.locator("#search").fill(TEXTS[language][0].format(31))
        expect(page.locator(".case")).to_have_count(1)
        expect(page.locator(".case")).to_contain_text(TEXTS[language][2])
        page.locator("#search").fill("")
        check_page(page, language)
        press(page.locator(".case-id").nth(1))
        expect(page.locator("#case .sides")).to_contain_text(TEXTS[language][2])
        check_page(page, language)


@pytest.mark.parametrize("method", ["score", "pairwise", "errors"])
def test_a_real_small_models_untidy_replies_make_a_true_page(method, browser, llama_server, tmp_path):
    judge = {"model": "openai:small", "base_url": llama_server, "max_tokens": 80, "reasons": True}
    criteria = {"criteria": []} if method == "errors" else {}
    result = shinpan.run(
        suite(cases(1, 5, 2), judge, method=method, reasks=0, **criteria), store=tmp_path, out=tmp_path
    )
    with checked_page(browser, **PHONE) as page:
        page.goto((tmp_path / "report.html").as_uri())
        expect(page.locator("h1")).to_have_text(result.headline.replace("`", ""))
        ours = " ".join(page.locator(".verdict, .case th, .case .scores").all_inner_texts())
        page.locator(".case-id").tap()
        expect(page.locator(".sides .text")).to_have_count(2)
        assert fits_its_window(page) and not re.search(r"undefined|null|NaN|\[object", ours)
        for text in page.locator(".sides .text").all_inner_texts():
            assert re.fullmatch(r"(One|Another) answer to \d, quality=\d", text)
        assert ("1 of 1 cases judged." in ours) == (not result.missing)
