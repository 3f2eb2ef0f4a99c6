"""The app's screens for a run, a comparison and a case, in a real browser."""

import json
import re
import shlex
import threading
from functools import partial

import pytest
from playwright.sync_api import expect

import shinpan
from shinpan.judgments import CHOSEN_FLAG
from shinpan.reports import case_list
from shinpan.reports.formatted import markdown_nodes
from shinpan.reports.words import count
from shinpan.store import Store, load_labels
from shinpan.web import shown_runs
from tests.release.support import unpack
from tests.reports.pages import case_ids, first_case
from tests.reports.samples import HOSTILE
from tests.support.afternoon import as_prompted, lowered, open_afternoon
from tests.support.agents import call, conversation
from tests.support.browser import PHONE, checked_page, english_words, fits_its_window
from tests.support.command import shinpan_command
from tests.support.suites import cases, suite

pytestmark = pytest.mark.usefixtures("blank_plots")

GRID = """() => Object.fromEntries([...document.querySelectorAll(".case td .score")].map((chip) => [
    [chip.closest("tr").dataset.id, chip.closest("td").dataset.system, chip.firstChild.textContent].join(" "),
    chip.lastChild.textContent,
]))"""


@pytest.fixture
def afternoon(tmp_path):
    with open_afternoon(tmp_path, cases=8) as made:
        yield made


def labels_in(folder):
    with Store(folder / ".shinpan") as store:
        return load_labels(store, "s" if (folder / "s.yaml").exists() else "suite")


def assert_figures_are_the_jsons(page, result):
    """Check the decision, its table and every score in the grid."""
    expect(page.locator("h1")).to_contain_text(result.headline.replace("`", ""))
    shown = page.locator("#decision td.numeral").all_inner_texts()
    figures = [
        (each.rstrip("%"), each.endswith("%")) for each in re.findall(r"[-+]?[\d.]+%?", " ".join(shown))
    ]
    is_ruled = {rule.criterion for rule in result.rules}
    estimates = [each for each in result.comparisons if each.criterion not in is_ruled]
    wanted = [value for each in estimates for value in (each.estimate, *each.interval)]
    wanted += [value for each in result.ranking for value in (each.mean, *each.interval)]
    for value in (*wanted, *(rule.failures for rule in result.rules)):
        digits = ((text, 100**is_percent, len(text.partition(".")[2])) for text, is_percent in figures)
        assert any(float(text) == round(value * scale, decimals) for text, scale, decimals in digits), value

    def written(row):
        if row["kind"] != "verdict":
            return count(row["score"])
        verdict = "loss" if row["score"] < 0.5 else "win" if row["score"] > 0.5 else "tie"
        return verdict if result.baseline else f"beats {row['score']:.0%}"

    rows = (row for row in result.cases_frame().iter_rows(named=True) if row["score"] is not None)
    titles = {name: title.en for name, title in result.titles.items()}
    scores = {
        f"{row['id']} {row['system']} {titles.get(row['criterion'], row['criterion'])}": written(row)
        for row in rows
        if row["kind"] != "verdict" or row["system"] != result.baseline
    }
    grid = {key: text.partition(" (")[0] for key, text in page.evaluate(GRID).items()}
    assert scores and {key: grid.get(key) for key in scores} == scores


def test_every_method_shows_the_figures_of_its_json(page, write_suite, start_view, judge_server, tmp_path):
    rows = cases(6, 4, lambda n: 2 + n % 4, v3=lambda n: f"Third answer to {n}, quality=3", context=str)
    agents = [
        row | {name: conversation(call("pay", amount=8 + (name == "v2" and n == 2))) for name in ("v1", "v2")}
        for n, row in enumerate(cases(6, tools=lambda _: [call("pay", amount=8)]))
    ]
    weeks = [
        {"id": name + row["id"], "system": name, "input": name + row["input"], "output": row[name]}
        for row in rows
        for name in ("v1", "v2")
    ]
    three, tool_calls = {name: name for name in ("v1", "v2", "v3")}, {"tool_calls": {"expected": "tools"}}
    panel = [judge_server.judge(name=name, model=f"openai:{name}") for name in ("one", "two")]
    suites = {  # by words that its worst case shows
        "accuracy: 2 / 5": (rows, {}),
        "A = v2, B = v1": (rows, {"method": "pairwise"}),
        "v1 > v3 > v2": (rows, {"method": "listwise", "systems": three}),
        "A = v1, B = v": (rows, {"method": "listwise", "systems": three, "baseline": None}),
        "Invented.": (rows, {"method": "errors", "criteria": []}),
        "Unsupported": (rows, {"method": "facts", "criteria": []}),
        "good: 0 / 1": (rows, {"criteria": [{"name": "good", "check": {"required": ["=4"]}}]}),
        "First wrong call": (agents, {"criteria": [{"name": "it", "check": tool_calls, "max_failures": 0}]}),
        "2 / 5 · two": (rows, {"judges": panel}),
        "Third answer": (rows, {"systems": three, "baseline": None}),
        "Another answer": (weeks, {"systems": ["v1", "v2"], "paired": False}),
    }
    url = start_view(write_suite(rows))
    for number, (words, (data, keys)) in enumerate(suites.items(), 1):
        judges = keys.pop("judges", None) or judge_server.judge()
        path = write_suite(data)
        path.write_text(json.dumps(suite("cases.json", judges, **keys)))
        result = shinpan.run(path)
        page.goto(f"{url}runs/{number}")
        assert_figures_are_the_jsons(page, result)
        expect(first_case(page)).to_contain_text(words)
        assert not re.search(r"undefined|null|NaN|\[object", page.inner_text("main"))


def test_an_afternoon_of_edits(page, afternoon, start_view, monkeypatch):
    monkeypatch.setattr("shinpan.analysis.since_last_run.since_last_run.__defaults__", (1,))
    monkeypatch.setattr(case_list, "FIRST_CASES", 3)
    monkeypatch.setattr(shown_runs, "CASES_AT_ONCE", 3)
    afternoon.suite(systems={"bot": afternoon.system(price={"input": 1, "output": 4})})
    afternoon.run(f"Long. quality=4 {lowered([7], 3)}", "first")
    url = start_view(afternoon.path)
    since = afternoon.run(f"Short. quality=4 {lowered([2, 5], 2)}", "second").since_last_run
    calls = afternoon.calls

    page.set_viewport_size({"width": 1440, "height": 900})
    page.goto(f"{url}runs/second")
    expect(page.locator("#decision ins")).to_contain_text("Short.")
    expect(page.locator(".case").first).to_be_in_viewport(ratio=1)
    expect(page.locator("[aria-current]")).to_have_text("Runs")
    expect(page.locator("#found")).to_have_text("8 of 8 cases")
    expect(page.locator(".case td").nth(1)).to_contain_text(re.compile(r"Short\. answer.* s\$0\.000180"))
    assert (since.worse, since.better, len(since.cases)) == (2, 1, 2)
    for name, ids in (
        ("Worse 2", ["c002", "c005"]),
        ("Better 1", ["c007"]),
        ("Changed 3", ["c002", "c005", "c007"]),
    ):
        page.get_by_role("radio", name=name).check()
        assert case_ids(page) == ids
    case = first_case(page)
    expect(case.locator(".sides .text")).to_have_text([re.compile("^Long"), re.compile("^Short")])
    expect(case.locator(".sent .text")).to_have_text(["Short. quality=4 c002=2 c005=2", "Question 2"])
    expect(case.locator(".earlier li")).to_have_text(
        re.compile(r"run 1 \(first\)botaccuracy 4Long\. answer to 2")
    )
    page.keyboard.press("Escape")

    page.get_by_role("link", name="Compare with run 1").click()
    expect(page.locator("#found")).to_have_text("8 of 8 cases")
    assert afternoon.calls == calls
    assert_figures_are_the_jsons(page, shinpan.compare(afternoon.path, 1, 2))

    # Another criterion needs calls. The screen says so, shows what it can, and fills in once they are made.
    afternoon.suite(criteria=[{"name": "tone", "description": "Is kind."}])
    calls = afternoon.calls
    page.reload()
    expect(page.locator("#decision ins")).to_contain_text("Short.")
    expect(page.locator(".case").first.locator(".output")).to_have_text(
        [re.compile("^Long"), re.compile("^Short")]
    )
    assert (page.locator(".score").count(), afternoon.calls) == (0, calls)
    assert shinpan_command(*shlex.split(page.inner_text(".needs-calls code"))[1:]).code in (1, 3)
    expect(page.locator(".score").first).to_have_text("tone 4")

    afternoon.cases(range(8), task=lambda _: "billing")
    page.reload()
    expect(page.locator(".case-task").first).to_have_text("billing")


def test_a_slow_comparison_shows_a_screen_and_holds_up_no_other(page, afternoon, start_view, monkeypatch):
    for quality in (4, 2):
        afternoon.run(f"Answer. quality={quality}")
    url, may_end, compare = start_view(afternoon.path), threading.Event(), shown_runs.comparison_plan
    monkeypatch.setattr(shown_runs, "comparison_plan", lambda *given: may_end.wait(60) and compare(*given))
    page.goto(f"{url}compare/1/2#cases?search=c003", wait_until="commit")
    expect(page.locator(".waiting")).to_contain_text("run 1 → run 2")
    assert "Answer. answer to 3" in page.request.get(f"{url}runs/1").text()
    may_end.set()
    expect(page.locator(".case-id")).to_have_text(["c003"])
    expect(page.locator(".waiting")).to_be_hidden()


def test_the_failing_trial_comes_first_with_its_own_reasons(page, afternoon, start_view):
    asked = []

    def answer(body):
        asked.append(body["messages"][-1]["content"])
        return (
            "Sorry, quality=1"
            if asked.count("Question 1") == 2 and asked[-1] == "Question 1"
            else as_prompted(body)
        )

    afternoon.model.answer = answer
    criteria = [
        {"name": "accuracy", "description": "Is correct."},
        {"name": "says", "check": {"required": ["answer"]}},
    ]
    afternoon.suite(trials=3, criteria=criteria, systems={"bot": afternoon.system(concurrency=1)})
    result = afternoon.run("An quality=4")
    page.goto(f"{start_view(afternoon.path)}runs/1")
    assert_figures_are_the_jsons(page, result)
    expect(page.locator(".case").first).to_contain_text(re.compile("Sorry.*Trial 2 of 3: fails"))
    trials = first_case(page).locator(".trial")
    expect(trials.locator(".trial-name")).to_have_text(
        ["Trial 2 of 3: fails", "Trial 1 of 3", "Trial 3 of 3"]
    )
    expect(trials.first.locator(".remark b")).to_have_text(["accuracy: 1 / 5", "says: 0 / 1"])
    expect(trials.last.locator(".remark b")).to_have_text(["accuracy: 4 / 5", "says: 1 / 1"])


def test_a_disagreement_outlives_a_killed_server(page, write_suite, start_review_process, tmp_path):
    criteria = [
        {"name": name, "description": "Is so.", "method": name} for name in ("score", "errors", "pairwise")
    ]
    path = write_suite(cases(3, 4, 2), criteria=criteria)
    shinpan.run(path)
    server, url = start_review_process(path, verb="view")
    page.goto(f"{url}runs/1#case?id=c001")
    side = page.locator(".side").last

    def disagree(question):
        side.get_by_role("button", name="I disagree").click()
        side.get_by_label("Criterion").select_option(label=question)

    def save(status):
        side.get_by_role("button", name="Save").click()
        expect(side.get_by_role("status").filter(has_text=status)).to_be_visible()

    def stamp():
        return page.request.get(f"{url}compare/1:v1/1:v2/stamp").json()

    unlabelled = stamp()
    disagree("overall")
    side.get_by_role("radio", name="v2 is better").check()
    side.get_by_label("Your name").fill("rater-1")
    save("Saved")
    assert stamp() == stamp() != unlabelled  # so a comparison that was kept is made again
    disagree("freedom from errors")
    side.get_by_role("button", name="Add an error").click()
    side.get_by_label("The words at fault").fill("Another")
    save("Saved")
    page.reload()
    expect(side.locator(".own")).to_contain_text(["v2 is better", "Critical · Addition · Another"])
    side.get_by_role("button", name="Take back").last.click()
    expect(side.locator(".own")).to_have_count(1)

    label = {"id": "c001", "criterion": "score", "system": "v2", "answer": "1", "rater": "rater-1"}
    refused = page.request.post(f"{url}runs/1/disagree", data={"seen": "other outputs", "label": label})
    assert (refused.status, len(labels_in(tmp_path))) == (400, 1)

    disagree("score")
    side.get_by_role("radio", name="5").check()
    side.get_by_label("Why").press_sequentially("j k r / <b>fine</b>")
    page.route("**/disagree?*", lambda route: route.abort(), times=1)
    save("Not saved")
    save(re.compile("^Saved"))
    expect(side.locator(".own").last).to_contain_text("score: 5 · rater-1 Take backj k r / <b>fine</b>")

    disagree("score")
    side.get_by_role("radio", name="1").check()
    side.get_by_label("Why").fill("On second")
    server.kill()
    server.wait()
    side.get_by_label("Why").press_sequentially(" thoughts")
    save("Not saved")
    for name, id in (("Next", "c002"), ("Previous", "c001")):
        page.get_by_role("button", name=name).click()
        expect(page.locator("#case h2")).to_have_text(id)
    expect(side.get_by_label("Why")).to_have_value("On second thoughts")
    assert labels_in(tmp_path).select("id", "winner", "score", "flags", "reason").rows() == [
        ("c001", "b", None, CHOSEN_FLAG, None),
        ("c001", None, 5, CHOSEN_FLAG, "j k r / <b>fine</b>"),
    ]


def test_hostile_text_stays_text_and_secrets_stay_out(page, afternoon, start_view, monkeypatch):
    secret = "sk-proj-4f9Qm2Lx7Vb1Nc8Zr5Tk3Wy6"
    markdown = f"**bold** ![i](http://127.0.0.1/i.png) [a](javascript:alert(1)) {HOSTILE} {secret}"
    afternoon.model.answer = lambda body: f"{markdown} {as_prompted(body)}"
    rows = [
        {"id": f"a&id=b#<i>/{n} %", "input": f"Question {n} {HOSTILE}", "task": "<i>&?"} for n in range(3)
    ]
    (afternoon.folder / "cases.jsonl").write_text("\n".join(map(json.dumps, rows)))
    for quality in (4, 2):
        afternoon.run(f"<script>alert(1)</script> {secret} quality={quality}", f"<i>{quality} & /?#")
    monkeypatch.setenv("OPENAI_API_KEY", secret)
    url = start_view(afternoon.path)
    for path in ("runs/2", "compare/1/2"):
        page.goto(url + path)
        page.locator(".case-task").first.click()
        expect(page.locator("#found")).to_have_text("3 of 3 cases")
        case = first_case(page)
        expect(case.locator("h2")).to_have_text(rows[0]["id"])
        expect(case.locator(".markdown").last).to_contain_text("[a](javascript:alert(1)) </script><img src=x")
        expect(case.locator(".earlier")).to_contain_text("run 1 (<i>4 & /?#)")
        expect(case.locator(".sent")).to_contain_text("<script>alert(1)</script>")
        assert page.locator("img, i, a[href^=javascript]").count() == 0
        assert secret not in page.content() + page.request.get(url + path).text()


@pytest.mark.parametrize(("release", "name"), [("format-1", "errors-ja"), ("format-2", "trials")])
def test_runs_of_earlier_releases_open(release, name, page, start_view, tmp_path):
    folder = unpack("project", tmp_path, release)
    (folder / "store").rename(folder / ".shinpan")
    run = shinpan.history(folder / f"{name}.yaml").runs[-1]
    url = start_view(folder / f"{name}.yaml", "--language", "en")
    page.goto(f"{url}runs/{run.id}")
    expect(page.locator("h1")).to_have_text(run.result.headline.replace("`", ""))
    expect(first_case(page).locator(".side .remark").first).to_be_visible()
    sides = (f"{run.id}:{system}" for system in (run.result.baseline, *run.result.candidates))
    page.goto(f"{url}compare/{'/'.join(sides)}")
    expect(first_case(page).locator(".side .text").first).to_be_visible()


def test_a_phone_in_japanese_reaches_every_screen_and_errors_are_pages(browser, write_suite, start_view):
    rows = [{"id": str(n), "input": f"質問 {n}", "旧": "はい。", "新": "**いいえ**。"} for n in range(3)]
    criteria = [{"name": "肯定", "check": {"required": ["はい"]}}]
    path = write_suite(
        rows, systems=["旧", "新"], baseline="旧", criteria=criteria, language="ja", name="試験"
    )
    for _ in range(2):
        shinpan.run(path)
    url = start_view(path)
    with checked_page(browser, **PHONE) as page:
        for address, status, drawn in (
            ("runs/2", 200, ".case"),
            ("runs/2#case?id=1", None, ".earlier li"),
            ("runs/9", 404, "text=「9」という実行はありません"),
            ("nowhere", 404, "text=このアドレスの画面はありません"),
        ):
            response = page.goto(url + address)
            expect(page.locator(drawn).first).to_be_visible()
            assert (response and response.status, english_words(page)) == (status, set())
            assert fits_its_window(page)
            for link in page.locator(".top .screens a").all():
                expect(link).to_be_in_viewport(ratio=1)
        assert page.request.get(f"{url}favicon.ico").ok
        path.write_text("data: [")
        assert page.goto(f"{url}runs/2").status == 400
        expect(page.locator(".problem")).to_contain_text("s.yaml")


def test_other_hosts_origins_and_sites_are_refused(page, write_suite, start_view):
    path = write_suite(cases(2))
    shinpan.run(path)
    url = start_view(path)

    def from_elsewhere(mode, destination):
        return {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Mode": mode, "Sec-Fetch-Dest": destination}

    foreign = [{"Host": "example.com"}, {"Origin": "http://example.com"}, {"Sec-Fetch-Site": "same-site"}]
    foreign += [from_elsewhere("no-cors", "script"), from_elsewhere("navigate", "iframe")]
    followed_link = from_elsewhere("navigate", "document")
    for screen in ("runs/1", "compare/1:v1/1:v2"):
        post = partial(page.request.post, f"{url}{screen}/disagree", data={})
        gets = [
            partial(page.request.get, url + screen + end)
            for end in ("", "/cases", "/case", "/earlier", "/stamp")
        ]
        assert {send(headers=headers).status for send in (*gets, post) for headers in foreign} == {403}
        assert (gets[0](headers=followed_link).status, post(headers=followed_link).status) == (200, 403)


def test_a_judgment_that_always_fails_does_not_block_a_comparison(page, afternoon, start_view):
    answer = afternoon.judge.answer
    afternoon.judge.answer = lambda body: "No idea." if "answer to 7," in str(body) else answer(body)
    afternoon.run("Good. quality=4")
    afternoon.run("Bad. quality=2")
    calls = afternoon.calls
    page.goto(f"{start_view(afternoon.path)}compare/1/2")
    expect(page.locator(".verdict strong")).to_have_text("Fail")
    assert afternoon.calls == calls


@pytest.mark.parametrize("text", ["It is 2*3*4.", "| a |\n|---|\n| b | lost |"])
def test_markdown_that_would_change_an_output_is_shown_as_written(text):
    assert markdown_nodes(text) is None
    (numbered,) = markdown_nodes("3. **three** and `2*3*4`\n7. seven")
    assert [item.number for item in numbered.children] == [3, 7]
