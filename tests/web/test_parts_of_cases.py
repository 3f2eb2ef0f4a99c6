"""Checklists, fields and classes in the grid and on a case, in a real browser."""

import csv
import json
import re

import pytest
from playwright.sync_api import expect

import shinpan
from shinpan.judgments import read_details
from shinpan.reports import case_list
from shinpan.store import Store, load_labels
from shinpan.web import shown_runs
from tests.reports.samples import HOSTILE
from tests.support import checklists
from tests.support.browser import PHONE, checked_page, english_words, fits_its_window
from tests.support.command import shinpan_command

pytestmark = pytest.mark.usefixtures("blank_plots")

# Follows each link, and gives its text, its filters and the ids that the grid then has.
FOLLOW = """(links) => links.map((link) => {
  link.click();
  const filters = Object.fromEntries(new URLSearchParams(link.hash.slice(7)));
  return [link.textContent, filters, found.map((view) => view.id).sort()];
})"""


def written(folder, rows, **keys):
    (folder / "cases.jsonl").write_text("\n".join(map(json.dumps, rows)))
    usual = {"data": "cases.jsonl", "systems": ["old", "new"], "baseline": "old"}
    (folder / "s.yaml").write_text(json.dumps(usual | keys))
    return folder / "s.yaml"


def report_of(path):
    shinpan_command("run", path, "--out", path.parent / "out")
    return (path.parent / "out" / "report.html").as_uri()


def followed(page, total, selector):
    expect(page.locator("#found")).to_contain_text(re.compile(rf"of {total} cases|^{total} 件中"))
    return page.locator(selector).evaluate_all(FOLLOW)


def exported(page):
    with page.expect_download() as coming:
        page.click("#export")
    return list(csv.DictReader(coming.value.path().read_text("utf-8-sig").splitlines(keepends=True)))


def table_on(page, id):
    page.evaluate("(id) => go(caseAddress(id))", id)
    expect(page.locator("#case h2")).to_have_text(id)
    rows = page.locator(".part-table tbody tr").all_inner_texts()
    assert not re.search(r"undefined|null|NaN|\[object", page.inner_text("#case"))
    return [" ".join(row.split()) for row in rows]


def checklist_suite(folder, judge_server, **keys):
    """The second judge skips the item `Says w7`. The new system loses `w40`, and in four cases is rude."""

    def answer(body):
        given = checklists.served(body)
        asked = checklists.items_asked(body["messages"][-1]["content"])
        skipped = [id for id, text in asked.items() if text == "Says w7" and body["model"] == "two"]
        return {"items": {id: each for id, each in given["items"].items() if id not in skipped}}

    judge_server.answer = answer
    items = [{"contains": "w0"}, *(f"Says w{n}" for n in range(1, 48))]
    items += [{"text": f"{HOSTILE}\nw48", "must_pass": True}, {"text": "Is rude", "points": -5}]

    def words(*without):
        return " ".join(f"w{n}" for n in range(49) if n not in without)

    rows = checklists.cases(
        6, items, words(2, 3), lambda n: words(3, 40, 48 if n == 5 else 3) + " rude" * (n < 4)
    )
    panel = [judge_server.judge(name=name, model=f"openai:{name}") for name in ("one", "two")]
    criteria = [{"name": "covers", "method": "checklist", "items": "rubrics"}]
    return written(folder, rows, criteria=criteria, judges=panel, gate={"test_judge": False}, **keys)


def test_a_checklist(page, browser, start_view, judge_server, tmp_path):
    path = checklist_suite(tmp_path, judge_server)
    lost = shinpan.run(path).lost_items
    url = start_view(path)
    page.goto(f"{url}runs/1")
    links = followed(page, 6, "a[href*='item=']")
    guards = {text: len(ids) for text, _, ids in links if text.startswith("covers")}
    assert guards['covers: does well on "Says w40"'] == 6
    links = links[len(guards) :]
    assert [ids for *_, ids in links] == [list(each.cases) for each in lost]
    assert [len(ids) for *_, ids in links] == [6, 4, 1]
    expect(page.locator(".case [data-system=new] .reason")).to_contain_text("Items lost (2)")
    [row] = exported(page)
    assert row["new: covers (Items lost)"].endswith("w48\nSays w40")
    assert 'Met: Says w2 (1) "w2"' in row["new: covers (items)"]
    assert "must pass" in table_on(page, "c005")[0]

    rows = table_on(page, "c000")
    assert len(rows) == 50 and rows[:4] == [
        "41. Says w40 1 pt Met w40 ×2 Lost Not met ×2",
        "50. Is rude -5 pt Not met ×2 Lost Met rude ×2",
        "4. Says w3 1 pt Not met ×2 Not met ×2",
        "3. Says w2 1 pt Not met ×2 Gained Met w2 ×2",
    ]
    assert "8. Says w7 1 pt Unanswered two Met w7 one Unanswered two Met w7 one" in rows

    page.emulate_media(media="print")
    expect(page.locator(".part-table tbody tr:visible")).to_have_count(50)
    page.emulate_media(media="screen")

    page.get_by_role("button", name="I disagree").last.click()
    page.get_by_role("radiogroup", name="Says w40", exact=True).get_by_label("Met", exact=True).check()
    page.fill("[name=rater]", "rater")
    page.get_by_role("button", name="Save").click()
    expect(page.locator(".remark.own b")).to_have_text("covers: 41. Says w40: Met")
    with Store(path.parent / ".shinpan") as store:
        ((system, details),) = load_labels(store, path.stem)["system", "details"].rows()
    answers = [item.met for item in read_details(details).items if not item.check]
    assert (system, answers) == ("new", [True, True, False, *[True] * 46])
    page.get_by_role("button", name="Take back").click()
    expect(page.locator(".remark.own")).to_have_count(0)

    with checked_page(browser, **PHONE) as phone:
        phone.goto(f"{url}runs/1#case?id=c000")
        phone.get_by_role("button", name="I disagree").last.click()
        assert fits_its_window(phone)


def fields_suite(folder, **keys):
    def row(n):
        expected = {"名前": f"品{n}", "宛先": {"市": "大阪"}, "明細": [{"額": n}, {"額": 99}]}
        new = (
            expected
            | ({"宛先": {"市": "京都"}} if n < 25 else {})
            | ({"備考": "至急"} if n % 10 == 0 else {})
        )
        old = expected | ({"明細": [{"額": n}]} if n < 3 else {})
        texts = {"正": expected, "旧": old, "新": new if n != 2 else "ありません"}
        return {"id": f"c{n:02}", "input": f"請求 {n}"} | {
            name: json.dumps(each, ensure_ascii=False) for name, each in texts.items()
        }

    keys = {"systems": ["旧", "新"], "baseline": "旧", "language": "ja"} | keys
    return written(
        folder, map(row, range(30)), criteria=[{"name": "抽出", "check": {"fields": "正"}}], **keys
    )


def test_fields_in_a_file_in_japanese(page, tmp_path):
    page.goto(report_of(fields_suite(tmp_path)))
    links = followed(page, 30, "#results a:is([href*='field='], [href*='invented='])")
    counts = {(own["of"], own.get("field") or own["invented"]): len(ids) for _, own, ids in links}
    assert counts == {
        ("新", "宛先.市"): 25,
        ("新", "名前"): 1,
        ("新", "明細[].額"): 1,
        ("旧", "明細[].額"): 3,
        ("新", "備考"): 3,
    }
    guards = followed(page, 30, "#decision a[href*='field=']")
    assert {(own["field"], len(ids)) for _, own, ids in guards} == {("宛先.市", 25)}
    assert table_on(page, "c00") == [
        '宛先.市 正解: "大阪" 一致 悪化 不一致 "京都"',
        '備考 正解にはない 出力なし 悪化 想定外 "至急"',
        "明細[1].額 正解: 99 出力なし 改善 一致",
    ]
    assert not [text for text in english_words(page) if "JSON" not in text]
    assert table_on(page, "c02") == ["明細[1].額 正解: 99 出力なし JSON なし"]

    page.keyboard.press("Escape")
    page.click("#clear")
    page.select_option("[name=field]", "宛先.市")
    page.fill("#search", "至急")
    rows = exported(page)
    assert [row["id"] for row in rows] == ["c10", "c20", "c00"]
    assert rows[2]["新: 抽出 (誤ったフィールド)"].startswith('宛先.市: "京都" (正解は "大阪")\n備考')
    page.emulate_media(media="print")
    expect(page.locator(".reason.parts").last).to_be_visible()


def classes_suite(folder, names, **keys):
    """The first class has 30 cases and the others 2. The new system confuses 25, and has no class for one."""

    def row(n, name):
        new = names[1] if n < 25 else "Who knows" if n == 25 else f"**{name.upper()}**"
        return {"id": f"c{n:03}", "input": f"Ticket {n}", "expected": name, "old": name, "new": new}

    rows = [row(*each) for each in enumerate([names[0]] * 30 + names[1:] * 2)]
    return written(folder, rows, criteria=[{"name": "right", "check": {"label": "expected"}}], **keys)


@pytest.mark.parametrize("classes", [3, 50])
def test_each_class_and_cell_leads_to_all_its_cases(classes, page, start_view, tmp_path, monkeypatch):
    monkeypatch.setattr(case_list, "FIRST_CASES", 3)
    monkeypatch.setattr(shown_runs, "CASES_AT_ONCE", 50)
    names = ["fraud", "a&b=<i>c", *(f"class {n}" for n in range(classes - 2))]
    path = classes_suite(tmp_path, names)
    shinpan.run(path)
    page.goto(f"{start_view(path)}runs/1")
    links = followed(page, 28 + 2 * classes, "#results a:is([href*='expected='], [href*='given='])")
    cells = {(own["of"], own.get("expected"), own.get("given")): (text, ids) for text, own, ids in links}
    for (_, expected, given), (text, ids) in cells.items():
        assert len(ids) == (int(text) if given else 30 if expected == "fraud" else 2)
    assert {expected for system, expected, given in cells if not given} == set(names)
    assert len(cells["new", "fraud", names[1]][1]) == 25
    assert [ids for *_, ids in page.locator("#decision a[href*='expected=']").evaluate_all(FOLLOW)] == [
        cells["new", "fraud", None][1]
    ]
    assert cells["new", "fraud", "(none)"][1] == cells["new", None, "(none)"][1] == ["c025"]

    page.evaluate("go('#cases?of=new&expected=fraud&given=fraud')")  # a cell that is not listed among 50
    assert [row["new: right (Given)"] for row in exported(page)] == ["fraud"] * 4
    page.select_option("[name=given]", "(none)")
    expect(page.locator(".case")).to_contain_text(
        re.compile(r"Expected: fraud.*Given: No class \(Who knows\)")
    )
    assert table_on(page, "c000") == [f"fraud Right fraud Lost Wrong {names[1]}"]
