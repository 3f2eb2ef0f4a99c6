"""What raters are told, their own words for an answer, and a sheet that is corrected."""

import openpyxl
import pytest

import shinpan
from tests.support.command import shinpan_command
from tests.support.suites import cases, honest
from tests.web.raters import filled_rows, import_rows, labels_of, open_page, read_rows

THREE = {"systems": {"v1": "v1", "v2": "v2", "v3": "v3"}, "method": "listwise"}
RUBRIC = {
    "levels": [
        {"score": 1, "label": "Calm", "description": "No insult.", "characteristics": ["Says please."]}
    ],
    "edge_cases": [{"situation": "A quoted insult.", "guidance": "Ignore it."}],
    "guidelines": ["Sarcasm counts."],
    "examples": [{"input": "Hello", "output": "Go away", "score": 5, "note": "Curt."}],
}
RUDENESS = {"name": "rudeness", "lower_is_better": True, "rubric": RUBRIC, "steps": "auto"}
TOLD = {
    "score": (
        {"criteria": [RUDENESS]},
        ["1 is the best", "No insult.", "Says please.", "Ignore it.", "Sarcasm", "Curt.", "Read it aloud."],
    ),
    "pairwise": ({"criteria": [RUDENESS]}, ["Less of this is better", "Sarcasm", "Read it aloud."]),
    "errors": (
        {"criteria": [], "must_include": ["The order number"], "may_omit": ["Greetings"]},
        ["The order number", "Greetings", "A key point of the source is missing", "A reader would be misled"],
    ),
}


@pytest.mark.parametrize("method", TOLD)
def test_raters_are_told_all_that_the_judge_is(method, write_suite, start_review, judge_server):
    settings, told = TOLD[method]
    path = write_suite(cases(2), method=method, **settings)
    judge_server.answer = lambda body: (
        honest(body) if "quality=" in str(body["messages"]) else {"steps": ["Read it aloud."]}
    )
    shinpan.run(path)
    shinpan_command("review", path, "--export", path.parent / "sheet.xlsx")
    book = openpyxl.load_workbook(path.parent / "sheet.xlsx")
    workbook = " ".join(str(cell.value) for row in book["Guide"] for cell in row)
    for shown in (open_page(start_review(path), rater="rater-1"), str(filled_rows(path)[-1]), workbook):
        assert [each for each in told if each not in shown] == []


def test_raters_read_a_criterion_as_it_is_worded_for_the_case(write_suite, start_review):
    criteria = [{"name": "accuracy", "description": "Meets: {{ wanted }}"}]
    path = write_suite(cases(2, wanted=lambda number: f"Names order {number}."), criteria=criteria)
    assert "Meets: Names order" in open_page(start_review(path), rater="rater-1")
    rows = filled_rows(path)
    assert all(f"Meets: Names order {int(row['id'][1:])}." in row["instructions"] for row in rows)
    shinpan_command("review", path, "--export", path.parent / "sheet.xlsx")
    workbook = str([list(tab.values) for tab in openpyxl.load_workbook(path.parent / "sheet.xlsx")])
    assert workbook.count("Meets: Names order") == 2 and "{{" not in workbook
    assert "Saved 4 labels" in import_rows(path, rows, "--rater", "rater-1").out


@pytest.mark.parametrize(
    ("method", "key", "words", "column", "value"),
    [
        ("pairwise", "better: overall", "同程度", "winner", "tie"),
        *(
            ("errors", "errors A", words, "score", "100.0")
            for words in ("誤りなし", "問題なし", "特に無し。")
        ),
    ],
)
def test_a_sheet_takes_the_pages_own_words(method, key, words, column, value, write_suite):
    path = write_suite(cases(2), method=method, language="ja", criteria=[])
    rows = filled_rows(path)
    assert "2 行目" in import_rows(path, [rows[0] | {key: "どちらか"}], "--rater", "担当").err
    assert "保存しました" in import_rows(path, [row | {key: words} for row in rows], "--rater", "担当").out
    assert {each[column] for each in labels_of(path)} == {value}


def blanked(row, *keys, cell=""):
    return row | dict.fromkeys(keys or ("accuracy A", "accuracy B"), cell)


@pytest.mark.parametrize("cell", ["[clear]", "［消去］"])
def test_only_a_named_rater_who_asks_for_it_removes_a_label(write_suite, cell):
    path = write_suite(cases(6))
    first, second, *rest = rows = filled_rows(path)
    import_rows(path, rows)
    corrected = [blanked(first, cell=cell), blanked(second, "accuracy B", cell=cell), *rest]
    assert "would replace 3 labels" in import_rows(path, corrected).err
    assert len(labels_of(path)) == 12
    assert "Removed 3 labels" in import_rows(path, corrected, "--rater", "sheet").out
    assert len(labels_of(path)) == 9
    assert "Removed 2 labels" in import_rows(path, [blanked(rest[0], cell=cell)], "--rater", "sheet").out
    assert len(labels_of(path)) == 7


@pytest.mark.parametrize("filled", [0, 1, 3, 5])
def test_an_empty_cell_removes_nothing(write_suite, filled):
    path = write_suite(cases(6))
    rows = filled_rows(path)
    import_rows(path, rows, "--rater", "rater-1")
    assert import_rows(path, [*rows[:filled], *map(blanked, rows[filled:])], "--rater", "rater-1").code == 0
    assert len(labels_of(path)) == 12


def exported_for(path, rater, suffix="csv"):
    sheet = path.parent / f"{rater}.{suffix}"
    sheet.unlink(missing_ok=True)
    return sheet, shinpan_command("review", path, "--sample", 60, "--export", sheet, "--rater", rater)


def test_a_sheet_with_only_the_changed_cases_filled_in_keeps_the_other_labels(write_suite):
    path = write_suite(cases(60))
    sheet, _ = exported_for(path, "hana")
    answers = {"accuracy A": "4", "accuracy B": "4", "note A": "Fine."}
    import_rows(path, [row | answers for row in read_rows(sheet)])
    write_suite(cases(60, new=lambda n: 1 if n < 20 else 4))
    sheet, ran = exported_for(path, "Hana")
    assert "Cases left to do: 20." in ran.out
    rows = read_rows(sheet)
    assert {(row["status"], row["accuracy A"], row["note A"], row["id"] < "c020") for row in rows} == {
        ("to do", "", "", True),
        ("done", "4", "Fine.", False),
    }
    for row in rows:
        row |= {f"accuracy {x}": row[f"output {x}"][-1] if row["status"] == "to do" else "" for x in "AB"}
    assert "Saved 20 labels of the rater 'hana'" in import_rows(path, rows).out
    assert sorted(label["score"] for label in labels_of(path)) == ["1.0"] * 20 + ["4.0"] * 100
    assert {row["accuracy A"] for row in read_rows(exported_for(path, "taro")[0])} == {""}


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
@pytest.mark.parametrize(
    "settings",
    [{}, {"method": "pairwise"}, {"method": "errors", "criteria": []}, THREE],
    ids=["score", "pairwise", "errors", "listwise"],
)
def test_a_sheet_that_carries_answers_comes_back_as_it_was(write_suite, settings, suffix):
    path = write_suite(cases(4, 2, 4, v3=lambda n: f"A third answer to {n}, quality=3"), **settings)
    import_rows(path, [row | {"note": "=Why"} for row in filled_rows(path)], "--rater", "hana")
    before = labels_of(path)
    sheet, ran = exported_for(path, "hana", suffix)
    assert "Cases left to do: 0." in ran.out
    ran = shinpan_command("review", path, "--import", sheet)
    assert f"Saved 0 labels of the rater 'hana'.\nAnother {len(before)} were saved already." in ran.out
    assert labels_of(path) == before
