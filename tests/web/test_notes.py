"""Raters' notes, from the page, a sheet and a file."""

import pytest
from playwright.sync_api import expect

import shinpan
from tests.support.suites import cases
from tests.web.raters import filled_rows, import_rows, labels_of, write_rows
from tests.web.test_saving import field_of

NOTE = "=1+1 </textarea><b>約束</b>\nno dates"


def test_a_note_on_the_page_is_saved_with_its_output_and_shown_again(page, write_suite, start_review):
    path = write_suite(cases(3, old=2))
    page.goto(start_review(path, "--rater", "rater-1"))
    field = field_of(page, "Another answer")
    note = page.locator(f"textarea[name='{field.get_attribute('data-note')}']")
    note.press_sequentially("no 1")  # its letters and digits are no shortcuts
    expect(page.locator("#status")).to_contain_text("not saved yet")
    note.fill(NOTE)
    field.get_by_role("button", name="1").click()
    expect(page.locator("#status")).to_have_text("Saved")
    page.reload()
    expect(note).to_have_value(NOTE)
    [found] = shinpan.audit(path, probes=[]).judges[0].disagreements
    assert (found.system, found.judge, found.people, found.note) == ("v2", 4, 1, NOTE)


@pytest.mark.parametrize(("method", "column"), [("score", "note A"), ("score", "メモ"), ("pairwise", "note")])
def test_a_note_in_a_sheet_is_kept_corrected_and_exported(method, column, write_suite):
    path = write_suite(cases(3, old=2), method=method)
    for note in ("first", "second"):
        assert (
            import_rows(path, [row | {column: note} for row in filled_rows(path)], "--rater", "r").code == 0
        )
        assert [row["note"] for row in labels_of(path)].count(note) == (6 if column == "メモ" else 3)


@pytest.mark.parametrize("method", ["score", "pairwise"])
def test_a_note_stays_until_its_rater_takes_it_back(method, write_suite):
    path = write_suite(cases(1, old=2), method=method)
    (row,) = filled_rows(path)
    import_rows(path, [row | {"note": "Curt."}], "--rater", "r")
    assert "Saved 0 labels" in import_rows(path, [row], "--rater", "r").out
    assert {label["note"] for label in labels_of(path)} == {"Curt."}
    other = {"accuracy A": "3"} if method == "score" else {"better: overall": "tie"}
    assert "Saved 1 labels" in import_rows(path, [row | other], "--rater", "r").out
    assert {label["note"] for label in labels_of(path)} == {"Curt."}
    unanswered = {key: "" if key.startswith(("accuracy", "better")) else cell for key, cell in row.items()}
    import_rows(path, [unanswered | {"note": "Rude."}], "--rater", "r")
    assert [label["note"] for label in labels_of(path)] == ["Rude."] * (2 if method == "score" else 1)
    import_rows(path, [row | {"note": "[clear]"}], "--rater", "r")
    assert {label["note"] for label in labels_of(path)} == {""}


def test_notes_in_files_follow_their_systems(write_suite, tmp_path):
    rows = cases(
        2, human_v1=lambda _: 1, human_v2=lambda _: 2, Note_v1=lambda _: "own", note=lambda _: "shared"
    )
    path = write_suite(rows, labels="human")
    assert {(row["system"], row["note"]) for row in labels_of(path)} == {("v1", "own"), ("v2", "shared")}
    labels = write_rows(tmp_path / "l.csv", [{"id": "c000", "system": "v1", "score": 1, "why": "Wrong."}])
    shinpan.run(path, out=tmp_path / "out")
    for source in (path, tmp_path / "out/judgments.csv"):
        keys = {"probes": []} if source == path else {}
        [found] = shinpan.audit(source, labels=labels, notes="why", **keys).judges[0].disagreements
        assert found.note == "Wrong."
