import json
import re
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import pytest
from playwright.sync_api import expect

import shinpan
from shinpan.store import Store, load_labels
from tests.support.suites import cases

HOSTILE = "</script><img src=x onerror=alert(1)>"


def saved(path):
    with Store(path.parent / ".shinpan") as store:
        return load_labels(store, "s")


def test_labels_typed_by_keyboard_survive_a_kill_and_correct_the_result(
    page, write_suite, start_review_process
):
    # The judge sees no difference; people give the new outputs two points less.
    path = write_suite(cases(60))
    assert shinpan.run(path).decision == "pass"
    server, url = start_review_process(path, "--sample", "24")
    page.goto(url)
    expect(page.locator("[name=rater]")).to_be_focused()
    page.keyboard.type("rater-1\n")
    new_came_first = []
    for number in range(1, 25):
        expect(page.locator("h1")).to_have_text(f"Case {number} of 24")
        expect(page.locator(".field").first).to_be_focused()
        assert not re.search(r"\bv[12]\b", page.content())
        is_new = ["Another" in text for text in page.locator(".output").all_inner_texts()]
        new_came_first.append(is_new[0])
        page.keyboard.type("".join("2" if new else "4" for new in is_new))
        if number == 1:
            page.wait_for_load_state("networkidle")
            expect(page.locator("#status")).to_have_text("Saved")
            page.keyboard.press("n")
            page.locator("#previous").wait_for()
            page.goto(f"{url}?rater=rater-1&case=1")
            expect(page.locator("[aria-pressed=true]")).to_have_count(2)
        page.keyboard.press("n")
    assert 0 < sum(new_came_first) < 24
    page.get_by_role("link", name="See the result").click()
    expect(page.locator("h1")).to_contain_text("worse")

    server.kill()
    server.wait()
    result = shinpan.run(path)
    (comparison,) = result.comparisons
    assert (result.decision, result.usage.calls, comparison.correction.labels) == ("fail", 0, 24)
    assert (comparison.estimate, comparison.judge_only.estimate) == (pytest.approx(-2), 0)


def test_error_spans_are_located_and_scored_and_hostile_text_stays_text(page, write_suite, start_review):
    output = f"返金は明日です。在庫は三箱あります。{HOSTILE}"
    path = write_suite(
        [{"id": "1", "input": "返金は来週です。", "v1": output, "v2": output}],
        method="errors",
        criteria=[],
        language="ja",
    )
    page.goto(start_review(path, "--rater", "担当1"))
    expect(page.locator(".output").first).to_have_text(output)
    page.keyboard.press("e")
    page.keyboard.insert_text("明日")
    page.keyboard.press("Enter")
    expect(page.locator(".listed li")).to_contain_text("明日")
    page.keyboard.type("00n")
    expect(page.locator("main")).to_contain_text("1 件中 1 件")

    faulty, clean = saved(path).sort("score").to_dicts()
    (error,) = json.loads(faulty["details"])["errors"]
    assert (error["start"], error["end"], error["severity"]) == (3, 5, "critical")
    assert faulty["score"] < clean["score"] == 100
    assert (faulty["judge"], faulty["sample"]) == ("担当1", "random")


def test_requests_from_other_origins_and_hosts_are_refused(write_suite, start_review):
    path = write_suite(cases(3), method="pairwise")
    url = start_review(path, "--rater", "rater-1")
    assert url.startswith("http://127.0.0.1:")
    with urlopen(url) as response:
        ticket = re.search(r'data-ticket="(.+?)"', response.read().decode())[1]

    def post(answer="A", **headers):
        body = json.dumps({"rater": "rater-1", "ticket": ticket, "answers": {"better: overall": answer}})
        request = Request(f"{url}label", body.encode(), {"Content-Type": "application/json", **headers})
        try:
            with urlopen(request) as response:
                return response.status
        except HTTPError as error:
            return error.code

    assert post(Origin="http://other.example") == post(Origin="null") == post(Host="other.example") == 403
    assert post(**{"Content-Type": "text/plain"}) == 415
    assert post(answer="C") == 400
    assert saved(path).is_empty()
    assert post(Origin=url.rstrip("/")) == 204
    assert saved(path).height == 1
