"""An unsure answer is in no figure and hides no loss, and the gate follows a settled one."""

import pytest

import shinpan
from tests.support.command import shinpan_command
from tests.support.suites import cases
from tests.web.raters import (
    filled_rows,
    import_rows,
    labels_of,
    open_page,
    post_page,
    right_answers,
    write_rows,
)
from tests.web.test_label_ties import used
from tests.web.test_labels_and_the_gate import analysis_of_the_export

THREE = {"systems": ["v1", "v2", "v3"], "method": "listwise"}


def quality(number):
    return 3 + number % 3


def label(path, rater="rater-1", unsure=()):
    rows = filled_rows(path)
    for row in (rows[at] for at in unsure):
        row |= {key: "unsure" for key in row if key.startswith(("accuracy", "better", "place", "errors"))}
        row |= {key: "" for key in row if key.startswith(("words", "type", "severity"))}
    ran = import_rows(path, rows, "--rater", rater)
    assert ran.code == 0, ran.err


@pytest.mark.parametrize("method", ["score", "pairwise"])
@pytest.mark.parametrize(("unsure", "decision"), [(2, "pass"), (12, "inconclusive"), (40, "inconclusive")])
def test_a_few_unsure_answers_let_a_pass_stand_and_many_do_not(write_suite, method, unsure, decision):
    # The judge sees no loss. People would see one in the very cases that they find hard.
    path = write_suite(cases(60, quality, quality), method=method)
    label(path, unsure=range(unsure))
    result = shinpan.run(path)
    assert (result.decision, used(result)) == (decision, 40 - unsure)
    assert ("unsure" in result.headline) == (decision != "pass")
    assert any(f"unsure of {unsure} cases" in warning for warning in result.warnings)


@pytest.mark.parametrize("method", ["score", "pairwise"])
@pytest.mark.parametrize(("word", "decision"), [("One", "pass"), ("Two", "inconclusive")])
def test_identical_outputs_hide_no_loss_and_those_that_only_look_alike_may(
    write_suite, method, word, decision
):
    data = cases(60, quality, quality)
    data[3:] = [case | {"v2": case["v1"].replace("One", word)} for case in data[3:]]
    label(path := write_suite(data, method=method), unsure=range(12))
    assert shinpan.run(path).decision == decision


def test_unsure_answers_go_with_an_export_and_another_rater_can_answer_them(write_suite, tmp_path):
    path = write_suite(data := cases(60, quality, quality))
    label(path, unsure=range(12))
    assert shinpan.run(path).decision == analysis_of_the_export(path).decision == "inconclusive"
    assert shinpan.audit(path, probes=[]).judges[0].disagreements == ()
    write_rows(tmp_path / "kept.csv", labels_of(path))
    again = shinpan.run(write_suite(data, labels="kept.csv"), store=tmp_path / "fresh")
    assert (again.decision, used(again)) == ("inconclusive", 28)
    label(write_suite(data), "second")
    assert (shinpan.run(path).decision, used(shinpan.run(path))) == ("pass", 40)


@pytest.mark.parametrize(
    ("settings", "columns"),
    [
        ({"method": "pairwise"}, {}),
        (THREE, {"v3": lambda _: "quality=1"}),
        ({"method": "errors", "criteria": []}, {}),
    ],
)
def test_what_nobody_was_sure_of_can_be_settled(write_suite, start_view, settings, columns):
    path = write_suite(cases(1, 2, 4, **columns), **settings)
    label(path, unsure=[0])
    url = start_view(path)
    assert set(right_answers(page := open_page(f"{url}raters/settle")))
    assert "1 to settle" in open_page(f"{url}raters")
    assert post_page(url, page, dict.fromkeys(right_answers(page), "unsure"), "", "raters/settle") == 400
    assert post_page(url, page, rater="", to="raters/settle") == 204
    assert "to settle" not in open_page(f"{url}raters")
    assert 'data-answer="unsure"' in open_page(f"{url}label", rater="rater-1", case=1)
    settled = [each for each in labels_of(path) if each["flags"] == "settled"]
    assert settled and all(each["score"] or each["winner"] for each in settled)
    assert shinpan.run(path).agreement


@pytest.mark.parametrize("settings", [{"language": "ja"}, {"method": "errors", "criteria": []}])
def test_a_raters_sheet_carries_unsure_and_gives_it_back(write_suite, settings):
    path = write_suite(cases(2, 2, 4), **settings)
    label(path, unsure=[0])
    saved, sheet = labels_of(path), path.parent / "again.csv"
    assert shinpan_command("review", path, "--export", sheet, "--rater", "rater-1").code == 0
    assert f",{'判断できない' if 'language' in settings else 'Unsure'}," in sheet.read_text(encoding="utf-8")
    assert shinpan_command("review", path, "--import", sheet).code == 0
    assert labels_of(path) == saved
