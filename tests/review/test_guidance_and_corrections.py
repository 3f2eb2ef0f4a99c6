"""What raters are told, their own words for an answer, and a sheet that is corrected."""

import openpyxl
import pytest

import shinpan
from tests.review.raters import filled_rows, import_rows, labels_of, open_page
from tests.support.command import shinpan_command
from tests.support.suites import cases, honest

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
    cells = [cell for row in openpyxl.load_workbook(path.parent / "sheet.xlsx").active for cell in row]
    workbook = " ".join(f"{cell.value} {cell.comment and cell.comment.text}" for cell in cells)
    for shown in (open_page(start_review(path)[1], rater="rater-1"), str(filled_rows(path)[-1]), workbook):
        assert [each for each in told if each not in shown] == []


@pytest.mark.parametrize(
    ("method", "key", "words", "column", "value"),
    [
        ("pairwise", "better: overall", "同程度", "winner", "tie"),
        ("errors", "errors A", "誤りなし", "score", "100.0"),
    ],
)
def test_a_sheet_takes_the_pages_own_words(method, key, words, column, value, write_suite):
    path = write_suite(cases(2), method=method, language="ja", criteria=[])
    rows = filled_rows(path)
    assert "2 行目" in import_rows(path, [rows[0] | {key: "どちらか"}], "--rater", "担当").err
    assert "保存しました" in import_rows(path, [row | {key: words} for row in rows], "--rater", "担当").out
    assert {each[column] for each in labels_of(path)} == {value}


def blanked(row, *keys):
    return row | dict.fromkeys(keys or ("accuracy A", "accuracy B"), "")


def test_a_cell_that_is_emptied_in_a_corrected_sheet_clears_its_label(write_suite):
    path = write_suite(cases(6))
    first, second, *rest = rows = filled_rows(path)
    import_rows(path, rows)
    corrected = [blanked(first), blanked(second, "accuracy B"), *rest]
    assert "would replace 3 labels" in import_rows(path, corrected).err
    assert len(labels_of(path)) == 12
    assert "Removed 3 labels" in import_rows(path, corrected, "--rater", "sheet").out
    assert len(labels_of(path)) == 9


def test_a_second_sheet_with_other_cases_clears_nothing(write_suite):
    path = write_suite(cases(6))
    rows = filled_rows(path)
    import_rows(path, [*rows[:3], *map(blanked, rows[3:])], "--rater", "rater-1")
    assert (
        "Kept 6 labels" in import_rows(path, [*map(blanked, rows[:3]), *rows[3:]], "--rater", "rater-1").out
    )
    assert len(labels_of(path)) == 12
