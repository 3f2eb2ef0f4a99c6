"""Importing a sheet loses, replaces and doubles nothing unasked."""

import json

import openpyxl
import pytest

from tests.support.command import shinpan_command
from tests.support.suites import cases
from tests.web import raters
from tests.web.raters import filled_rows, import_rows, labels_of

either_release = pytest.mark.parametrize(
    "tickets", [list, raters.with_first_released_tickets], ids=["today", "first release"]
)


@pytest.fixture
def path(write_suite):
    return write_suite(cases(10, lambda n: 1 + n % 5, lambda n: 1 + n % 3))


def changed(rows, count=10):
    return [row | {"accuracy A": str(1 + int(row["accuracy A"]) % 5)} for row in rows[:count]] + rows[count:]


def by_rater(path):
    names = [label["rater"] for label in labels_of(path)]
    return {name: names.count(name) for name in names}


def moved(rows, *columns):
    return [row | {name: rows[at - 1][name] for name in columns} for at, row in enumerate(rows)]


def renamed(rows, old, new):
    return [{new if key == old else key: cell for key, cell in row.items()} for row in rows]


def test_a_second_sheet_of_the_same_name_replaces_nothing_until_its_rater_is_named(path):
    rows = filled_rows(path)
    assert "Saved 20 labels of the rater 'sheet', named after the file" in import_rows(path, rows).out
    first = labels_of(path)
    ran = import_rows(path, changed(rows))
    assert (ran.code, labels_of(path)) == (2, first)
    assert "would replace 10 labels of the rater 'sheet'" in ran.err
    assert import_rows(path, changed(rows), "--rater", "rater-2").code == 0
    assert (
        "2 replace earlier answers of 'sheet'" in import_rows(path, changed(rows, 2), "--rater", "sheet").out
    )
    assert by_rater(path) == {"sheet": 20, "rater-2": 20}
    assert "Saved 0 labels" in import_rows(path, changed(rows, 2)).out


@pytest.mark.parametrize("first", [(), ("--rater", "rater-1")])
@pytest.mark.parametrize(
    ("name", "corrections"),
    [
        ("sheet (1).csv", 0),
        ("sheet (1).csv", 8),
        ("sheet - コピー.csv", 8),
        ("final.csv", 1),
        ("sheet.csv", 8),
    ],
)
def test_the_same_sheet_under_another_name_is_not_doubled(path, first, name, corrections):
    rows, rater = filled_rows(path), [*first, "sheet"][min(len(first), 1)]
    import_rows(path, rows, *first)
    ran = import_rows(path, changed(rows, corrections), name=name)
    assert (ran.code, by_rater(path)) == (2, {rater: 20})
    assert f"--rater {rater}" in ran.err


def test_sheets_named_after_their_raters_need_no_flag(path):
    rows = filled_rows(path)
    import_rows(path, rows, name="rater1.csv")
    import_rows(path, changed(rows), name="rater2.csv")
    assert by_rater(path) == {"rater1": 20, "rater2": 20}


def test_a_name_written_once_stands_for_the_sheet(path):
    rows = filled_rows(path)
    rows[0]["rater"] = "rater-1"
    assert "not clear who answered" in import_rows(path, rows, "--rater", "rater-2").err
    assert "not clear who answered" in import_rows(path, [*rows[:-1], rows[-1] | {"rater": "rater-2"}]).err
    assert "of the rater 'rater-1'" in import_rows(path, rows).out
    assert by_rater(path) == {"rater-1": 20}


def test_a_mistyped_rater_is_not_a_second_person(path, start_review):
    rows = filled_rows(path)
    assert (
        "'first.' may be a typo for 'first'"
        in import_rows(
            path, [row | {"rater": "first" if at else "first."} for at, row in enumerate(rows)]
        ).err
    )
    import_rows(path, rows, "--rater", "first")
    assert "'first.' may be a typo for 'first'" in import_rows(path, rows, "--rater", "first.").err
    assert "'Ｆirst' may be a typo for 'first'" in import_rows(path, changed(rows), "--rater", "Ｆirst").out
    assert by_rater(path) == {"first": 20}
    url = start_review(path)
    assert "'first.' may be a typo for 'first'" in raters.open_page(url, rater="first.")
    assert "labelled 10 of 10" in raters.open_page(url, rater="First")


@either_release
@pytest.mark.parametrize(
    "columns", [["ticket"], ["ticket", "sample", "accuracy A", "accuracy B"], ["output A"], ["id", "input"]]
)
def test_columns_sorted_without_the_rest_are_refused(path, tickets, columns):
    ran = import_rows(path, moved(tickets(filled_rows(path)), *columns))
    assert (ran.code, labels_of(path)) == (2, [])
    assert "rows 2, 3, 4, 5, 6, 7, 8, 9, 10, 11: the texts are not those that the ticket names" in ran.err


def test_errors_sorted_apart_from_their_outputs_are_refused(write_suite):
    path = write_suite(cases(4, 2, 2), method="errors", criteria=[])
    ran = import_rows(path, moved(filled_rows(path), *raters.error_in("A1", ""), *raters.error_in("B1", "")))
    assert (ran.code, ran.err.count("is not in this output")) == (2, 8)


@pytest.mark.parametrize(
    ("header", "problem"),
    [
        ("accuracy A (1-5)", None),
        ("Accuracy A（1〜5）", None),
        ("accuracy A (1-10)", "another scale"),
        ("ＳＣＯＲＥ OF A: Accuracy (1-5)\nAnother hint", None),
        ("Score of A: accuracy (1-10)", "another scale"),
        ("Score of A: acuracy", "Did you mean 'Score of A: accuracy'"),
        ("正確さ", "holds answers"),
        ("", "holds answers"),
    ],
)
def test_an_edited_header_is_understood_or_refused(path, header, problem):
    rows = [row | {"notes": "Hard to say"} for row in filled_rows(path)]
    ran = import_rows(path, renamed(rows, "accuracy A", header))
    assert len(labels_of(path)) == (0 if problem else 20)
    assert (problem or "") in ran.err


def test_every_problem_is_listed_at_once_and_nothing_is_saved(path):
    rows = filled_rows(path)
    rows[0] |= {"accuracy A": "3.5", "accuracy B": "good"}
    rows[1]["ticket"] = rows[1]["ticket"][:-4]
    rows[2]["sample"] = "routed"
    ran = import_rows(path, [row | {"tone A": "3"} for row in [*rows, *changed(rows[3:4])]])
    assert (ran.code, labels_of(path)) == (2, [])
    for problem in (
        "the column 'tone A' holds answers",
        "row 2, column 'Score of A: accuracy': '3.5' is not a whole number",
        "row 2, column 'Score of B: accuracy': 'good' is not a number",
        "row 3: the ticket is missing or damaged",
        "row 4: the `sample` is not",
        "row 12: row 5 gives this case other answers",
    ):
        assert problem in ran.err


@either_release
def test_a_share_may_have_decimals_and_a_criterion_may_be_called_context(write_suite, tickets):
    path = write_suite(cases(1, context=str), criteria=[{"name": "true", "method": "facts"}, "context"])
    answers = {"true A": "0,5", "true B": "1", "context A": "２点", "context B": "3.0"}
    import_rows(path, tickets([row | answers for row in filled_rows(path)]))
    assert sorted(float(label["score"]) for label in labels_of(path)) == [0.5, 1, 2, 3]


@either_release
@pytest.mark.parametrize(
    ("save", "saving"),
    [
        (lambda cell: cell.replace("\n", "\r\n").strip(), {"delimiter": ";"}),
        (lambda cell: cell.lstrip("'"), {"encoding": "utf-16", "delimiter": "\t"}),
        (lambda cell: "#NAME?" if cell.startswith("'") else cell[:255], {}),
        (lambda cell: {"007": "7", "1-2": "2-Jan", "true": "TRUE", "1.50": "1.5"}.get(cell, cell), {}),
        (str, {"encoding": "cp932"}),
        (str, {"encoding": "cp1252"}),
    ],
    ids=["spacing", "escapes", "cut and run", "converted", "cp932", "cp1252"],
)
def test_a_sheet_that_a_spreadsheet_saved_is_not_refused(write_suite, tickets, save, saving):
    inputs = [" Two\nlines ", "=1+1", "- a list", "Long. " * 99, "Café — “déjà” 😀", "返金は来週です。" * 9]
    inputs += ["1-2", "true", "1.50"]
    data = [case | {"input": text} for case, text in zip(cases(9, 2, 4), inputs, strict=True)]
    data[0]["id"], data[1]["id"] = "007", "1-2"
    path = write_suite(data)
    rows = [{key: save(cell) for key, cell in row.items()} for row in tickets(filled_rows(path))]
    ran = import_rows(path, sorted(rows, key=lambda row: row["input"]), **saving)
    assert "Saved 18 labels" in ran.out, ran.err
    assert {(x["system"], x["score"]) for x in labels_of(path)} == {("v1", "2.0"), ("v2", "4.0")}


def test_a_workbook_with_numbers_for_answers_is_read(path):
    sheet = path.parent / "sheet.xlsx"
    shinpan_command("review", path, "--export", sheet)
    book = openpyxl.load_workbook(sheet)
    header, *rows = book.active.iter_rows()
    for row in rows:
        row[[raters.Header(cell.value) for cell in header].index("accuracy A")].value = 4.0
    book.save(sheet)
    assert "Saved 10 labels" in shinpan_command("review", path, "--import", sheet).out


@pytest.mark.parametrize("encoding", ["cp932", "euc_jp"])
@pytest.mark.parametrize("wide", [1, 10])
def test_an_english_sheet_with_full_width_digits_is_read(write_suite, encoding, wide):
    path = write_suite(cases(10, 1, 4))
    rows = filled_rows(path)
    for row in rows[:wide]:
        row |= {key: {"1": "１", "4": "４"}[row[key]] for key in ("accuracy A", "accuracy B")}
    ran = import_rows(path, rows, encoding=encoding)
    assert "Saved 20 labels" in ran.out, ran.err
    assert {(each["system"], each["score"]) for each in labels_of(path)} == {("v1", "1.0"), ("v2", "4.0")}


def test_a_wrong_answer_among_full_width_digits_is_quoted_as_it_was_typed(path):
    rows = [row | {"accuracy A": "１"} for row in filled_rows(path)]
    rows[0]["accuracy A"] = "９"
    ran = import_rows(path, rows, encoding="cp932")
    assert (ran.code, labels_of(path)) == (2, [])
    assert "row 2, column 'Score of A: accuracy': '９' is not a number" in ran.err
    assert ran.err.count("is not a number") == 1


def test_the_encoding_option_settles_what_the_answers_cannot(path):
    rows = filled_rows(path)
    rows[0]["rater"] = "甲"
    assert "of the rater '甲'" in import_rows(path, rows, "--encoding", "cp932", encoding="cp932").out
    assert "cannot be read as utf-8" in import_rows(path, rows, "--encoding", "utf-8", encoding="cp932").err
    assert "Add --import FILE" in shinpan_command("review", path, "--encoding", "cp932").err


def import_files(path, sheets, *arguments):
    files = [raters.write_rows(path.parent / f"{name}.csv", rows) for name, rows in sheets.items()]
    return shinpan_command(
        "review", path, *(word for file in files for word in ("--import", file)), *arguments
    )


def test_several_sheets_are_all_saved_or_none(path):
    rows = filled_rows(path)
    sheets = {"aki": rows, "ben": changed(rows), "cho": changed(changed(rows))}
    ran = import_files(path, sheets | {"dee": [rows[0] | {"accuracy A": "9"}]})
    assert (ran.code, "dee.csv" in ran.err, by_rater(path)) == (2, True, {})
    ran = import_files(path, sheets | {"aki (1)": rows})
    assert (ran.code, "may be the sheet of the rater 'aki'" in ran.err, by_rater(path)) == (2, True, {})
    ran = import_files(path, sheets, "--rater", "aki")
    assert (ran.code, "give different answers" in ran.err, by_rater(path)) == (2, True, {})
    assert import_files(path, sheets).code == 0
    assert by_rater(path) == {"aki": 20, "ben": 20, "cho": 20}


def test_one_raters_sheet_may_come_in_parts(path):
    rows = filled_rows(path)
    assert import_files(path, {"one": rows[:4], "two": rows[4:]}, "--rater", "aki").code == 0
    assert by_rater(path) == {"aki": 20}


@pytest.mark.parametrize("name", ["sheet.csv", "sheet (1).csv"])
def test_a_sheet_that_is_imported_again_with_its_raters_name_is_one_rater(path, name):
    rows = filled_rows(path)
    import_rows(path, rows)
    ran = import_rows(path, changed(rows, 1), "--rater", "hana", name=name)
    assert (ran.code, "--rename-rater sheet hana" in ran.err, by_rater(path)) == (2, True, {"sheet": 20})
    assert "'sheet' is now called 'hana'" in import_rows(path, rows, "--rater", "hana", name=name).out
    assert by_rater(path) == {"hana": 20}


def test_two_named_people_who_agree_on_everything_stay_two(path):
    rows = filled_rows(path)
    import_rows(path, rows, "--rater", "aki")
    assert "--rename-rater aki ben" in import_rows(path, rows, "--rater", "ben").out
    assert by_rater(path) == {"aki": 20, "ben": 20}


def test_a_rater_can_be_renamed_merged_and_removed(path):
    def review(*arguments):
        return shinpan_command("review", path, *arguments)

    def scores(rater):
        return sorted((x["id"], x["system"], x["score"]) for x in labels_of(path) if x["rater"] == rater)

    rows = filled_rows(path)
    for name, own in {"aki": rows, "ben": changed(rows), "cho": rows[:3]}.items():
        import_rows(path, own, "--rater", name)
    later = scores("ben")
    assert review("--rename-rater", "CHO", "佐藤").code == 0
    assert "are now one" in review("--rename-rater", "ben", "Aki").out
    assert (by_rater(path), scores("aki")) == ({"aki": 20, "佐藤": 6}, later)
    assert "Did you mean 'aki'" in review("--remove-rater", "akii").err
    assert "with 6 labels" in review("--remove-rater", "佐藤").out
    assert by_rater(path) == {"aki": 20}


SIGNS = ["x²", "½ cup", "Acme™", "面積は 5m² です。", "①砂糖を½杯、②塩™を㍉で。", "３½ ｶｯﾌﾟ ﬁne"]


@either_release
@pytest.mark.parametrize("best_fit", [{}, {"²": "2", "™": "TM"}], ids=["question marks", "look-alikes"])
def test_signs_that_cp932_lacks_do_not_make_a_sheet_missorted(write_suite, tickets, best_fit):
    path = write_suite([case | {"input": text} for case, text in zip(cases(6), SIGNS, strict=True)])
    rows = [
        {key: cell.translate(str.maketrans(best_fit)) for key, cell in row.items()}
        for row in tickets(filled_rows(path))
    ]
    ran = import_rows(path, rows, encoding="cp932")
    assert "Saved 12 labels" in ran.out, ran.err


def test_a_missorted_sheet_is_refused_though_its_encoding_lost_signs(write_suite):
    inputs = ["面積は ½ です。", "返金は ½ です。"]
    path = write_suite([case | {"input": text} for case, text in zip(cases(2), inputs, strict=True)])
    ran = import_rows(path, moved(filled_rows(path), "input"), encoding="cp932")
    assert "rows 2, 3: the texts are not those that the ticket names" in ran.err


@pytest.mark.parametrize(
    "place", [" @output:3-5", "＠output:３-５", "　＠ｏｕｔｐｕｔ：３－５", " @Output:3〜5"]
)
@pytest.mark.parametrize("in_one_cell", [False, True])
def test_an_errors_place_is_read_in_any_width(write_suite, place, in_one_cell):
    path = write_suite([cases(1)[0] | {"v2": "返金と返金 quality=4"}], method="errors", criteria=[])
    (row,) = filled_rows(path)
    side = "A" if row["output A"].startswith("返金") else "B"
    rows = [row | raters.error_in(f"{side}1", f"返金{place}") | {f"errors {side}": ""}]
    if in_one_cell:
        rows = raters.with_earlier_headers([row | {f"errors {side}": f"major｜Addition｜返金{place}"}])
    import_rows(path, rows)
    (label,) = [each for each in labels_of(path) if each["system"] == "v2"]
    (error,) = json.loads(label["details"])["errors"]
    assert (error["span"], error["start"], error["end"]) == ("返金", 3, 5)
