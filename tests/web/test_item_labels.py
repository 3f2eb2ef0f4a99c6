"""People answer a checklist's items on the page and in a sheet, which gives the labels that a file does."""

import json
import re
import zipfile
from functools import partial

import pytest
from msgspec.structs import replace
from playwright.sync_api import expect

import shinpan
from shinpan.errors import InputError
from shinpan.store import Store, load_labels, load_run
from shinpan.suite.load import load_suite
from shinpan.web.disagreeing import Disagreement, disagreements_in, save_disagreement
from tests.commands.test_checklists import fitting, on_disk
from tests.support import checklists
from tests.support.browser import PHONE, checked_page, english_words, fits_its_window
from tests.support.checklists import cases
from tests.support.command import shinpan_command
from tests.web.raters import (
    blank_rows,
    import_rows,
    labels_of,
    open_page,
    post_page,
    shown_answers,
    write_rows,
)

ITEMS = ["Says a", {"contains": "a"}, {"text": "Says b", "points": 2}, {"text": "Says rude", "points": -7}]


@pytest.fixture
def suite_of(tmp_path, judge_server):
    judge_server.answer = checklists.served
    return partial(on_disk, tmp_path, judge=judge_server.judge(), gate={"test_judge": False})


def filled(rows, rude="No"):
    """People agree with the judge, but give their own answer to whether the new system is rude."""
    for row in rows:
        for side in "AB":
            word, output = row[f"item {side}"].split()[-1], row[f"output {side}"]
            said = "Yes" if word in output.split() else "No"
            row[f"covers {side}"] = rude if word == "rude" and output.startswith("New") else said
    return rows


def imported(path, rows, rater="lead"):
    ran = import_rows(path, rows, "--rater", rater)
    assert ran.code == 0, ran.err
    return ran.out


def scores(path):
    return sorted(row["score"] for row in labels_of(path))


def test_a_sheet_gives_what_a_file_does_and_so_does_its_export(suite_of, tmp_path):
    path = suite_of(data := cases(40, ITEMS, "a b", "a b"))
    rows = filled(blank_rows(path), rude="Yes")
    assert len(rows) == 120 and rows[2]["item A"] == "(3/3) Says rude" and "-7" not in str(rows[2].values())
    imported(path, rows[::-1])
    [comparison] = shinpan.run(path).comparisons
    assert (comparison.estimate, comparison.correction.labels) == (-1.75, 40)
    [audited] = shinpan.audit(path, probes=[]).judges
    assert (audited.items[1].text, audited.items[1].only_people) == ("Says rude", 40)

    plain = [
        {"id": row["id"], "system": row[f"output {side}"][:3].lower(), "sample": "random", "rater": "lead"}
        | {"item": row[f"item {side}"][6:], "met": row[f"covers {side}"]}
        for row in rows
        for side in "AB"
    ]
    for name, own in {"plain": plain, "kept": labels_of(path)}.items():
        write_rows(tmp_path / f"{name}.csv", own)
    for name in ("plain", "kept"):
        result = shinpan.run(suite_of(data, labels=f"{name}.csv"), store=tmp_path / name)
        assert result.comparisons == (comparison,)


@pytest.mark.parametrize("rude", ["Unsure", "", None])
def test_an_open_item_hides_no_loss(suite_of, rude):
    path = suite_of(cases(60, [*ITEMS[:3], {"text": "Says rude", "points": -2}], "a b", "a b"))
    rows = blank_rows(path)
    hard = filled(rows[:30], rude)
    if rude is None:  # the new system's output is left out whole
        hard = [
            row | {f"covers {side}": "" for side in "AB" if "New" in row[f"output {side}"]} for row in hard
        ]
    said = imported(path, hard + filled(rows[30:]))
    assert ("not answered yet: 10" in said) == (not rude)
    result = shinpan.run(path)
    assert (result.decision, result.comparisons[0].correction.labels) == ("inconclusive", 30)
    assert any("unanswered, in 10 cases" in each for each in result.warnings)
    # The cells that are left empty keep their saved answers.
    imported(path, [row for row in filled(rows[:30]) if "rude" in row["item A"] or rude is None])
    assert shinpan.run(path).decision == "pass"


def test_cases_of_checks_alone_stay_in_the_sample_unasked(suite_of, tmp_path):
    data = cases(60, lambda n: ITEMS if n % 2 else [{"contains": "a"}], "a b", "a b")
    rows = blank_rows(path := suite_of(data))
    assert len(rows) == 90
    imported(path, filled(rows, rude="Yes"))
    [comparison] = shinpan.run(path).comparisons
    assert comparison.estimate == pytest.approx(-1.75 / 2, abs=0.05)
    assert shinpan.audit(path, probes=[]).judges[0].items[0].n == 180
    assert shinpan_command("export", path, "--what", "training", "--out", tmp_path / "t.jsonl").code == 0
    write_rows(tmp_path / "kept.csv", labels_of(path))
    for store in (None, tmp_path / "fresh"):
        assert shinpan.run(suite_of(data, labels="kept.csv"), store=store).comparisons == (comparison,)


def test_align_learns_from_a_sheet(suite_of, judge_server):
    def teachable(body):
        whole, wanted = json.dumps(body["messages"]), body["response_format"]["json_schema"]["schema"]
        if "guidelines" in wanted["properties"]:
            return {"guidelines": ["New outputs are rude."] if "yes: Says rude" in whole else []}
        if "items" not in wanted["properties"]:
            return fitting(body)
        text = body["messages"][-1]["content"]
        return {
            "items": checklists.answers(
                text.replace("\nNew ", "\nNew rude ") if "are rude" in whole else text
            )
        }

    judge_server.answer = teachable
    path = suite_of(cases(50, lambda n: ITEMS if n % 5 else [{"contains": "a"}], "a b", "a b"))
    rows = filled(blank_rows(path), rude="Yes")
    imported(path, [rows[0] | {"covers B": ""}, *rows[3:]])
    assert shinpan.align(path).rubric.guidelines == ("New outputs are rude.",)


def test_a_sheet_carries_answers_and_notes_beside_other_criteria(suite_of, tmp_path):
    criteria = [{"name": "covers", "items": "guide"}, {"name": "accuracy"}]
    data = [row | {"guide": json.dumps(row.pop("rubrics"))} for row in cases(1, ITEMS, "a b", "a b")]
    path = suite_of(data, criteria=criteria, language="ja")
    rows = blank_rows(path)
    assert "guide" not in rows[0] and "はい / いいえ / 判断できない" in "".join(
        each.written for each in rows[0]
    )
    rows[0] |= {"covers A": "はい", "accuracy A": "4"}
    rows[1] |= {"covers A": "×", "note A": "why"}
    imported(path, rows)
    carried = blank_rows(path, "--rater", "lead")
    assert [(row["covers A"], row["accuracy A"], row["note A"]) for row in carried] == [
        ("はい", "4", "why"),
        ("いいえ", "", ""),
        ("", "", ""),
    ]
    assert "0 件保存" in imported(path, carried)
    for changed, said in [
        ([rows[0], rows[1] | {"covers B": "maybe"}], "3 行目、「出力 B に当てはまるか: covers」列"),
        ([rows[0] | {"item A": rows[1]["item A"]}], "一致しません"),
        ([rows[0], rows[0] | {"covers A": "no"}], "同じ項目への別の回答"),
    ]:
        assert said in import_rows(path, changed, "--rater", "lead").err
    imported(path, [rows[1] | {"covers A": "[clear]"}])
    assert [row["covers A"] for row in blank_rows(path, "--rater", "lead")] == ["はい", "", ""]
    imported(path, [rows[0] | {"covers A": "[clear]"}])
    assert [row["covers A"] for row in blank_rows(path, "--rater", "lead")] == ["", "", ""]
    with Store(tmp_path / ".shinpan") as store:
        assert load_labels(store, "suite")["criterion"].to_list() == ["accuracy"]

    assert shinpan_command("review", path, "--export", tmp_path / "staff.xlsx").code == 0
    with zipfile.ZipFile(tmp_path / "staff.xlsx") as book:
        assert book.read("xl/worksheets/sheet1.xml").count(b'<dataValidation type="list"') == 4


@pytest.mark.parametrize("in_suite", [False, True])
def test_answers_follow_the_points_and_go_stale_with_the_texts(suite_of, start_review, in_suite):
    def with_items(items):
        return suite_of(cases(1, items, "a", "a"), items=items if in_suite else "rubrics")

    path = with_items(["Says a", "Says b", "Says b"])
    shinpan.run(path)
    rows, url = filled(blank_rows(path)), start_review(path, "--rater", "lead")
    rows[2]["covers A"] = "Yes"  # a text that is there twice has its own answer
    imported(path, rows)
    shinpan.run(with_items([{"text": "Says a", "points": 2}, "Says b", "Says b"]))
    page = open_page(url, case=1)
    assert scores(path) == ["0.5", "0.75"] and all(shown_answers(page).values())

    result = shinpan.run(with_items(["Says b", "Says a", "Says b"]))
    assert any("checklist has changed" in each for each in result.warnings)
    assert post_page(url, page, {"covers A #1": "no"}) == 409
    assert "Left out answers in 3 rows" in imported(path, rows)
    assert not any(shown_answers(page := open_page(url, case=1)).values())
    assert post_page(url, page, {"covers A #1": "no"}, "lead") == 204
    shinpan.run(with_items(["Says a", "Says b", "Says b"]))
    assert [score[:4] for score in scores(path)] == ["0.33", "0.66"]


def test_only_the_items_in_doubt_are_settled(suite_of, start_view):
    path = suite_of(cases(20, ITEMS, "a b", "a b"))
    rows = blank_rows(path)
    imported(path, filled(rows[:3], "Yes") + filled(rows[3:]), "first")
    filled(rows)
    side = "A" if rows[0]["output A"].startswith("New") else "B"
    imported(path, [rows[0] | {f"covers {side}": "No"}, *rows[1:]], "second")
    url = start_view(path)
    assert re.findall(r'class="item-text" dir="auto">(.*?)<', open_page(url + "raters")) == [
        "Says a",
        "Says rude",
    ]

    def settled(**answers):
        page = open_page(url + "raters/settle", case=1)
        assert list(shown_answers(page)) == [f"covers {side} #1", f"covers {side} #3"]
        given = {f"covers {side} #{key[1]}": answer for key, answer in answers.items()}
        assert post_page(url, page, given, "", "raters/settle") == 204
        return shinpan.run(path).comparisons[0].estimate

    averaged = pytest.approx((-1.75 - 0.25) / 2 / 20)
    assert settled(n1="yes") == averaged
    assert settled(n3="yes") == pytest.approx(-1.75 / 20)
    assert settled(n1="", n3="") == averaged
    assert not any(row["flags"] for row in labels_of(path))


def test_a_disagreement_is_a_letter_for_each_item(suite_of, tmp_path):
    shinpan.run(path := suite_of(cases(2, ITEMS, "a b", "a b")))
    given = Disagreement(id="c001", criterion="covers", system="new", answer="ynn", rater="lead", note="why")
    with Store(tmp_path / ".shinpan") as store:
        run = load_suite(path), store, load_run(store)
        save_disagreement(*run, replace(given, answer="nnn"))
        save_disagreement(*run, given)
        assert disagreements_in(*run, "c001") == [given]
        for wrong in ("yn", "ynu", "0.5"):
            with pytest.raises(InputError, match="has 3 items"):
                save_disagreement(*run, replace(given, answer=wrong))
        shinpan.run(path)
        assert scores(path) == ["0.5"]
        save_disagreement(*run, replace(given, answer=""))
        assert disagreements_in(*run, "c001") == []


def test_fifty_items_are_answered_by_keys_and_by_touch(suite_of, start_review, browser, page):
    items = [{"text": f"<b>項目 {number}", "points": 77} for number in range(50)]
    data = [row | {"input": "質問", "old": "旧", "new": "新"} for row in cases(2, items, "", "")]
    path = suite_of(data, criteria=[{"name": "網羅", "items": "rubrics"}], language="ja", name="点検")
    page.goto(start_review(path, "--rater", "担当"))
    assert "77" not in page.locator(".labelling").inner_text() and not english_words(page)
    page.keyboard.type("y" * 30 + "u")
    page.keyboard.press("Backspace")
    page.keyboard.type("n" * 20 + "10")
    expect(page.locator("#status")).to_have_text("保存しました")

    url = start_review(path, "--rater", "担当")  # another server knows only the store
    with checked_page(browser, **PHONE) as phone:
        phone.goto(url)
        expect(phone.locator(".field:visible")).to_contain_text("<b>項目 2")
        output, questions = (phone.locator(each).bounding_box() for each in (".current .output", ".dock"))
        assert 0 < output["y"] < questions["y"] - output["height"]
        phone.get_by_role("button", name="はい").tap()
        expect(phone.locator(".field:visible")).to_contain_text("4 / 50")
        expect(phone.locator("#status")).to_have_text("保存しました")
        assert fits_its_window(phone)

    page.goto(url)
    page.keyboard.press("ArrowUp")
    page.keyboard.type("n" * 48 + "y")  # a key past the last item changes nothing
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text("ケース 2 / 2")
    page.keyboard.press("p")
    expect(page.locator(".all-cases .done")).to_have_count(1)
    expect(page.locator("h1")).to_have_text("ケース 1 / 2")
    page.keyboard.press("n")
    expect(page.locator("h1")).to_have_text("ケース 2 / 2")
    with Store(path.parent / ".shinpan") as store:
        saved = [json.loads(each)["score"] for (each,) in store.query("SELECT judgment FROM labels")]
    assert sorted(saved) == [0.02, 0.6]
