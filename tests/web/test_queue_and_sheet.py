import openpyxl
import polars as pl
import pytest

import shinpan
from shinpan.cases import Case
from shinpan.errors import InputError
from shinpan.judgments import read_details
from shinpan.runner.planning import plan_of
from shinpan.store import Store, save_labels
from shinpan.suite.load import load_suite
from shinpan.web.form import Ticket, blinded, plan_to_review, review_queue
from shinpan.web.labelling import labels_from
from shinpan.web.sheet_reading import read_sheet
from shinpan.web.sheet_writing import export_sheet
from tests.support.methods import outputs_of
from tests.support.suites import cases
from tests.web.raters import Header, read_rows, write_rows


def test_the_sample_ignores_the_judge_and_close_flips_lead_the_routed_cases():
    every = [Case(id=str(number), input="", outputs=outputs_of(a="x", b="y")) for number in range(50)]
    sample = [item.case.id for item in review_queue(every, None, 10, seed=0)]
    split, unsure, flip, close = [case.id for case in every if case.id not in sample][:4]
    by_case = pl.DataFrame(
        {
            "id": [sample[0], split, unsure, flip, close],
            "doubt": ["position_flip", "split_panel", "low_confidence", "position_flip", "position_flip"],
            "quality_gap": [0.0, 0.0, 0.0, 0.3, 0.05],
            "confidence": 0.5,
        }
    )
    queue = review_queue(every[::-1], by_case, 10, seed=0)
    assert [item.case.id for item in queue] == [*sample, close, flip, unsure, split]
    assert [item.sample for item in queue] == ["random"] * 10 + ["routed"] * 4


def test_places_among_three_become_verdicts_against_the_baseline():
    suite = load_suite({"data": [], "method": "listwise", "baseline": "old"})
    item = blinded(Case(id="1", input="", outputs=outputs_of(old="x", up="y", same="z")), "random", 0)
    places = {"old": "2", "up": "1", "same": "２"}
    answers = {
        f"place: overall {side}": places[system] for side, system in zip("ABC", item.shown, strict=True)
    }
    labels = labels_from(plan_of(suite), item, Ticket(item.ticket, None, {}), answers, "rater-1")
    exported = read_details(labels[-1].details).places
    assert {each.system: each.score for each in labels[:3]} == exported == {"old": 2, "up": 1, "same": 2}
    assert [(each.system_a, each.system_b, each.winner) for each in labels[3:]] == [
        ("old", "same", "tie"),
        ("old", "up", "b"),
    ]


def exported(path, name):
    plan = plan_to_review(load_suite(path))
    export_sheet(plan, review_queue(plan.cases, None, 30, 0), path.parent / name)
    return path.parent / name


def test_a_filled_workbook_corrects_the_result_until_an_output_changes(write_suite):
    data = cases(40)
    data[0]["input"] = "=1+1"
    path = write_suite(data, method="pairwise")
    sheet_path = exported(path, "sheet.xlsx")
    book = openpyxl.load_workbook(sheet_path)
    header, *rows = book.active.iter_rows()
    column = {Header(cell.value): place for place, cell in enumerate(header)}
    assert not any(cell.value in ("v1", "v2") or cell.data_type == "f" for row in rows for cell in row)
    for row in rows:
        row[column["better: overall"]].value = "ａ" if "Another" in row[column["output A"]].value else " b"
    book.save(sheet_path)

    suite = load_suite(path)
    sheet = read_sheet(plan_to_review(suite), sheet_path, "rater-1")
    labels, stale = sheet.labels, sheet.stale
    assert ({label.winner for label in labels}, len(labels), stale) == ({"b"}, 30, 0)
    with Store(path.parent / ".shinpan") as store:
        save_labels(store, suite.name, labels)
    assert shinpan.run(path).comparisons[0].correction.labels == 30

    next(case for case in data if case["id"] == labels[0].id)["v2"] = "Rewritten, quality=4"
    result = shinpan.run(write_suite(data, method="pairwise"))
    assert result.comparisons[0].correction.labels == 29
    assert any("stale" in warning for warning in result.warnings)
    assert read_sheet(plan_to_review(suite), sheet_path, None).stale == 1


def test_a_wrong_cell_is_named_and_a_sheet_is_never_overwritten(write_suite):
    path = write_suite(cases(3))
    sheet_path = exported(path, "sheet.csv")
    rows = read_rows(sheet_path)
    rows[1]["accuracy B"] = "7"
    write_rows(sheet_path, rows, "utf-16", delimiter=";")
    suite = load_suite(path)
    with pytest.raises(
        InputError, match="row 3, column 'Score of B: accuracy': '7' is not a number from 1 to 5"
    ):
        read_sheet(plan_to_review(suite), sheet_path, None)
    with pytest.raises(InputError, match="may hold labels"):
        exported(path, "sheet.csv")
    with pytest.raises(InputError, match="no cases to label"):
        export_sheet(plan_to_review(suite), [], path.parent / "empty.xlsx")


def test_routed_labels_count_toward_agreement_and_toward_no_correction_or_verdict(write_suite, tmp_path):
    """On the routed cases, the two raters agree with each other and not with the judge."""
    rows = [
        {"id": f"c{n:03}", "system": "v2", "rater": rater, "sample": "random" if n < 30 else "routed"}
        | {"score": 1 + n % 5 if n < 30 else 5 - n % 5}
        for n in range(60)
        for rater in ("aki", "ben")
    ]
    path = write_suite(cases(60, 3, lambda n: 1 + n % 5), labels=write_rows(tmp_path / "l.csv", rows).name)
    audit, result = shinpan.audit(path, probes=[]), shinpan.run(path)
    assert (audit.raters[0].n, audit.raters[0].accuracy) == (60, 1)
    assert (audit.judges[0].agreement[0].n, audit.judges[0].agreement[0].accuracy) == (60, 0.6)
    assert (result.agreement[0].n, result.agreement[0].accuracy) == (60, 0.6)
    assert audit.judges[0].verdict == shinpan.audit(path, probes=[], labels=rows[:60]).judges[0].verdict
    assert result.systems[1].corrected.estimate == pytest.approx(3)
