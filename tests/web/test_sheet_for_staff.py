"""A sheet explains itself, and takes errors in columns of their own."""

import csv
import json
import random
import unicodedata

import openpyxl
import pytest

from shinpan.judgments import read_details
from shinpan.messages import entries
from shinpan.suite.load import load_suite
from shinpan.web.form import plan_to_review
from shinpan.web.labelling import says_unsure
from shinpan.web.sheet_reading import read_sheet
from tests.support.command import shinpan_command
from tests.support.suites import cases
from tests.web.raters import Header, blank_rows, error_in, import_rows, labels_of

ERRORS = {"method": "errors", "criteria": []}


def workbook_of(path, *arguments):
    (sheet := path.parent / "sheet.xlsx").unlink(missing_ok=True)
    ran = shinpan_command("review", path, "--export", sheet, *arguments)
    assert ran.code == 0, ran.err
    return openpyxl.load_workbook(sheet)


def lists_in(book):
    """Return each column's drop-down list, by the column's place."""
    lists = {}
    for rule in book.active.data_validations.dataValidation:
        assert len((rule.prompt or "").encode("utf-16-le")) <= 2 * 255 and len(rule.formula1) <= 255
        (cells,) = rule.sqref.ranges
        assert (cells.min_row, cells.max_row) == (2, book.active.max_row)
        if rule.type == "list":
            tab, source = rule.formula1.replace("'", "").split("!")
            found = book[tab][source] if ":" in source else [[book[tab][source]]]
            lists[cells.min_col - 1] = [cell.value for (cell,) in found]
    return lists


def errors_of(path):
    listed = ((label["system"], json.loads(label["details"])["errors"]) for label in labels_of(path))
    return {
        system: [(x["span"], x["issue_type"], x["severity"], x["start"]) for x in own]
        for system, own in listed
    }


def test_a_japanese_workbook_says_what_it_asks_and_names_no_system(write_suite):
    chat = [{"role": "system", "content": "丁寧に"}, {"role": "user", "content": "返金は？"}]
    data = [cases(1)[0] | {"input": json.dumps(chat), "v1": "<r>a & b</r>", "v2": "=1+1"}]
    criteria = [
        {"name": "失礼さ", "description": "長い説明。" * 99, "lower_is_better": True},
        {"name": "errors", "method": "errors"},
    ]
    book = workbook_of(write_suite(data, criteria=criteria, language="ja"))
    sheet, lists = book.active, lists_in(book)
    header, row = sheet.iter_rows()
    titles = [cell.value.split("\n")[0] for cell in header]
    assert titles[:9] == [
        *("ID", "評価者", "入力", "出力 A", "出力 A の点数: 失礼さ", "出力 A の誤りの有無"),
        *("誤り A1 該当箇所", "誤り A1 種類", "誤り A1 重大度"),
    ]
    assert titles[-3:] == ["出力 B のメモ", "抽出区分（変更不可）", "照合コード（変更不可）"]
    assert "1 が最も良く" in header[4].value
    assert (lists[4], lists[5], lists[8]) == (
        [*"12345", "判断できない"],
        ["誤りなし", "誤りあり", "誤りの続き", "判断できない"],
        ["致命的", "重大", "軽微"],
    )
    assert "抜け漏れ" in lists[7] and len(lists) == 16
    assert row[2].value == "[システム]\n丁寧に\n\n[ユーザー]\n返金は？"
    assert {(cell.value, cell.data_type) for cell in (row[3], row[16])} == {
        ("<r>a & b</r>", "s"),
        ("=1+1", "s"),
    }
    assert row[4].fill.fgColor != row[3].fill.fgColor and row[3].alignment.wrap_text
    assert (sheet.freeze_panes, sheet.print_title_rows, sheet.print_area) == (
        "D2",
        "$1:$1",
        "'回答'!$A$1:$AC$2",
    )
    assert [tab.title for tab in book if tab.sheet_state == "visible"] == ["回答", "記入のしかた"]
    assert not {"v1", "v2"} & {cell.value for tab in book for row in tab for cell in row}


def test_a_list_holds_long_names_with_commas_and_a_long_text_is_pointed_out(write_suite):
    types = {f'Kind {n}, "as the manual of the centre has it"': "😀" * 40 for n in range(9)}
    path = write_suite(cases(2, input=lambda n: "A line\n" * 40 * n or "Hello"), **ERRORS, error_types=types)
    path.write_text(json.dumps(json.loads(path.read_text()), ensure_ascii=False), encoding="utf-8")
    assert list(types) in lists_in(workbook_of(path)).values()
    assert "to show whole: 1." in shinpan_command("review", path, "--export", path.parent / "other.xlsx").out


def test_what_a_sheet_is_read_by_survives_cp932():
    read_by = ("sheet.title.", "sheet.finding.", "sheet.tag.", "sheet.no_words", "sheet.clear")
    for name, text in entries("review").items():
        assert not name.startswith(read_by) or text.ja.encode("cp932").decode("cp932") == text.ja


@pytest.mark.parametrize(
    ("cells", "problem"),
    [
        ({"words A2": "answer"}, "column 'Error A2: type': this error is half filled in"),
        (error_in("A1", ""), "column 'Error A1: words': this error is half filled in"),
        (error_in("A1", "[clear]"), "column 'Error A1: words': this error is half filled in"),
        (error_in("A1", "answer", severity="Bad"), "column 'Error A1: severity': 'Bad' is not a choice"),
        (
            {"errors A": "No errors", "severity A3": "Minor"},
            "column 'Errors in A?': it says 'No errors', but",
        ),
        (
            {"errors A": "問題なし"} | error_in("A1", "answer"),
            "column 'Errors in A?': '問題なし' is not a choice",
        ),
        ({"errors A": "Has errors"}, "column 'Errors in A?': it says 'Has errors', but no error"),
        ({"errors A": "B"}, "column 'Errors in A?': 'B' is not a choice. Write 'No errors'"),
        ({"errors A": "More errors"} | error_in("A1", "answer"), "column 'Errors in A?': this row continues"),
    ],
)
def test_an_error_that_is_not_whole_is_refused_by_its_cell(write_suite, cells, problem):
    path = write_suite(cases(2), **ERRORS)
    first, second = blank_rows(path)
    ran = import_rows(path, [first | {"errors B": "No errors"}, second | cells])
    assert (ran.code, labels_of(path)) == (2, [])
    assert f"row 3, {problem}" in " ".join(ran.err.split())


def test_an_error_under_headers_that_were_edited_is_not_dropped(write_suite):
    path = write_suite(cases(1), **ERRORS)
    (row,) = blank_rows(path)
    row |= error_in("A1", "answer") | {
        "errors B": "No errors",
        "what": "to",
        "kind": "Addition",
        "how bad": "Minor",
    }
    assert "the column 'kind' holds answers" in import_rows(path, [row]).err


def test_a_copied_row_takes_more_errors_and_a_raters_sheet_carries_them_all(write_suite):
    chat = [{"role": "user", "content": "いつ？"}]
    path = write_suite(
        [cases(1)[0] | {"input": json.dumps(chat), "v2": "返金と返金 | =来週\nです"}], **ERRORS, language="ja"
    )
    (row,) = blank_rows(path)
    x, y = "AB" if row["output A"].startswith("返金") else "BA"
    row |= (
        {f"errors {y}": "誤りなし"}
        | error_in(f"{x}1", "返金 @output:3-5")
        | error_in(f"{x}2", "| =来週\nて\u3099す")
    )
    row |= error_in(f"{x}3", "（該当箇所なし）", "語順", "重大")
    copy = row | error_in(f"{x}1", "[ユーザー]\nいつ？", "抜け漏れ", "致命的")
    assert "「誤りの続き」を選んで" in import_rows(path, [row, copy]).err
    assert import_rows(path, [copy | {f"errors {x}": "誤りの続き"}, row], "--rater", "r").code == 0
    listed = [
        ("返金", "Addition", "minor", 3),
        ("| =来週 です", "Addition", "minor", 6),
        ("", "Word Order", "major", None),
    ]
    assert errors_of(path) == {"v1": [], "v2": [*listed, ("[user] いつ？", "Omission", "critical", 0)]}

    before, (carried,) = labels_of(path), blank_rows(path, "--rater", "r")
    assert [carried[f"words {x}{n}"] for n in "123"] == [
        "返金 @output:3-5",
        "| =来週 です",
        "（該当箇所なし）",
    ]
    assert (carried[f"type {x}4"], carried[f"errors {y}"]) == ("抜け漏れ", "誤りなし")
    assert import_rows(path, [carried]).code == 0 and labels_of(path) == before
    assert import_rows(path, [carried | {f"errors {x}": "[消去]"}]).code == 0
    assert errors_of(path) == {"v1": []}


def test_errors_are_not_taken_for_those_of_a_criterion_with_another_name(write_suite):
    (row,) = blank_rows(write_suite(cases(1), **ERRORS))
    path = write_suite(cases(1), criteria=[{"name": "slips", "method": "errors"}])
    assert "asks no such question" in import_rows(path, [row | {"errors A": "No errors"}]).err


def test_criteria_that_are_named_like_headers_keep_their_own_columns(write_suite):
    names = ["Output", "rater", "note", "出力", "context", "=ticket", "tone (1-3)", "tone", "事実との整合性"]
    criteria = [*names, {"name": "facts", "method": "facts"}]
    path = write_suite(cases(1, context=lambda n: "A passage"), criteria=criteria, language="ja")
    book = workbook_of(path)
    for header, cell in zip(*book.active.iter_rows(), strict=True):
        name = header.value.split("\n")[0].partition(": ")[2]
        cell.value = cell.value or (name and (1 + names.index(name) % 5 if name in names else 0.5)) or None
    book.save(sheet := path.parent / "sheet.xlsx")
    assert shinpan_command("review", path, "--import", sheet).code == 0
    wanted = {(name, 1 + at % 5, "") for at, name in enumerate(names)} | {("facts", 0.5, "")}
    assert {(x["criterion"].lstrip("'"), float(x["score"]), x["note"]) for x in labels_of(path)} == wanted


def saved_as_people_do(grid, path, chance):
    """Move the columns, sort the rows, add a title and empty rows, and type in another case and width."""
    header, *rows = grid
    retyped = chance.choice([str, str.upper, lambda text: unicodedata.normalize("NFKC", text).lower()])
    wide = str.maketrans("12345AB", "１２３４５ＡＢ")
    rows = [[cell.translate(wide) if len(cell) == 1 else cell for cell in row] for row in rows]
    rows = [*rows, [""] * len(header)]
    chance.shuffle(rows)
    order = chance.sample(range(len(header)), len(header))
    grid = [["要約の評価"], [], *([row[at] for at in order] for row in [list(map(retyped, header)), *rows])]
    if path.suffix == ".csv":
        with path.open("w", encoding=chance.choice(["cp932", "utf-8"]), errors="replace", newline="") as file:
            csv.writer(file).writerows(grid)
        return
    book = openpyxl.Workbook()
    for row in grid:
        book.active.append(row)
    book.save(path)


@pytest.mark.parametrize("seed", range(16))
def test_whatever_is_chosen_in_a_workbook_comes_back_however_it_is_saved(write_suite, seed):
    chance, method = random.Random(seed), ["score", "pairwise", "listwise", "errors"][seed % 4]
    systems = ["v1", "v2", "v3"][: 3 if method == "listwise" else 2]
    chat = [[{"role": "user", "content": f"注文 {n} は？"}] for n in range(5)]
    texts = {
        name: lambda n, at=at: f"回答{at}、注文{n}は\n「来週」届きます, quality"
        for at, name in enumerate(systems)
    }
    data = [
        case | {key: text(n) for key, text in texts.items()}
        for n, case in enumerate(cases(5, input=lambda n: json.dumps(chat[n])))
    ]
    settings = {"method": method, "systems": {name: name for name in systems}} | (
        ERRORS if method == "errors" else {}
    )
    book = workbook_of(write_suite(data, **settings, language=["en", "ja"][seed // 4 % 2]))
    lists, grid = lists_in(book), [[cell.value or "" for cell in row] for row in book.active]
    at, wanted = {Header(header): place for place, header in enumerate(grid[0])}, {}
    for row in grid[2:]:  # the first case stays untouched
        id, shown = row[at["id"]], {x: systems[int(row[at[f"output {x}"]][2])] for x in "ABC"[: len(systems)]}

        def choose(key, index=None, row=row):
            answers = [each for each in lists[at[key]] if not says_unsure(each)]
            index = chance.randrange(len(answers)) if index is None else index
            row[at[key]] = lists[at[key]][index]
            return index

        if method == "pairwise":
            wanted[id, None] = [shown["A"], None, shown["B"]][choose("better: overall")]
        for x, system in shown.items() if method != "pairwise" else ():
            if method != "errors":
                wanted[id, system] = 1 + choose(
                    f"accuracy {x}" if method == "score" else f"place: overall {x}"
                )
                continue
            slots, wanted[id, system] = sorted(chance.sample("123", chance.randrange(4))), []
            choose(f"errors {x}", int(bool(slots)))
            for slot in slots:
                row[at[f"words {x}{slot}"]] = words = chance.choice(["「来週」", "ます, quality", "注文"])
                kind = ["Addition", "Omission", "Inaccuracy Intrinsic"][
                    choose(f"type {x}{slot}", chance.randrange(3))
                ]
                wanted[id, system].append(
                    (words, kind, ["critical", "major", "minor"][choose(f"severity {x}{slot}")])
                )

    path = write_suite(data, **settings, language=chance.choice(["en", "ja"]))
    saved_as_people_do(grid, sheet := path.parent / ("filled.csv" if seed < 8 else "filled.xlsx"), chance)
    got = {}
    for label in read_sheet(plan_to_review(load_suite(path)), sheet, "r").labels:
        if method == "errors":
            got[label.id, label.system] = [
                (x.span, x.issue_type, x.severity) for x in read_details(label.details).errors
            ]
        elif method == "pairwise":
            got[label.id, None] = {"a": label.system_a, "b": label.system_b}.get(label.winner)
        elif label.kind != "verdict":
            got[label.id, label.system] = label.score
    assert got == wanted
