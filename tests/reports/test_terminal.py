import io
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len
from rich.console import Console

from shinpan.reports.blocks import Numeral, Report, Table
from shinpan.reports.result import run_report
from shinpan.reports.tables import comparison_tables
from shinpan.reports.terminal import print_report
from shinpan.reports.words import Words, report_words
from tests.reports.samples import comparison, full_result, hostile_result, record_of, small_result

JAPANESE = "新しいプロンプトは、正確さが 0.31 点悪化しています。丁寧さ✓ は変わりません。" * 2


def printed(result, language="en", width=80, encoding="utf-8"):
    stream = io.TextIOWrapper(io.BytesIO(), encoding=encoding)
    console = Console(file=stream, width=width, force_terminal=False)
    print_report(run_report(record_of(result, language=language)), console)
    stream.seek(0)
    return stream.read()


def bar(each):
    return comparison_tables(small_result(comparisons=(each,)), Words("en"))[0].rows[0]["gain_bar"]


def test_the_decision_leads_then_intervals_worst_cases_and_advice():
    text = printed(full_result(sentence="v2 is worse."), width=100)
    assert text.startswith("[FAIL] v2 is worse.")
    places = [text.index(part) for part in ("[-0.45, -0.17]", "●", "Worst cases", "What to do next")]
    assert places == sorted(places)


@pytest.mark.parametrize("language", ["en", "ja"])
def test_every_part_of_a_result_is_shown_within_80_columns(language):
    text = printed(full_result("正確さ", sentence=JAPANESE), language)
    figures = {
        "win rate": "77.5%",
        "Wilson": "[67.2%, 85.3%]",
        "length control": "-0.27",
        "judge alone": "-0.11",
        "corrected mean": "3.44",
        "task": "-0.42",
        "panel": "-0.38",
        "position": "0.967",
        "agreement": "72.5%",
        "cascade": "$3.75",
        "ranks": "1.37",
        "errors": "14.5",
        "modes": "391",
        "early stop": "1,200",
        "usage": "181,000",
        "signature": "sha256:0123",
    }
    assert [part for part, figure in figures.items() if figure not in text] == []
    assert max(map(cell_len, text.splitlines())) <= 80


def test_long_names_wrap_and_leave_the_figures_whole():
    text = printed(
        full_result("factual consistency with the transcript", judge="bedrock:" + "long-name." * 5)
    )
    assert "…" not in text
    assert re.search(r"-0\.31 +\[-0\.45, -0\.17\] .*●.* worse", text)


def test_japanese_fills_its_lines_and_starts_none_with_punctuation():
    lines = printed(full_result(sentence=JAPANESE), "ja").splitlines()
    assert cell_len(lines[0].rstrip()) > 74
    assert not [line for line in lines if line.lstrip().startswith(("、", "。"))]


@pytest.mark.parametrize("encoding", ["cp932", "cp1252", "ascii"])
def test_a_console_that_lacks_a_character_still_gets_the_result(encoding):
    text = printed(full_result("丁寧さ✓", sentence=JAPANESE), "ja", encoding=encoding)
    assert re.search(r"-0\.31 +\[-0\.45, -0\.17\] +\.+=:o==\.\|", text)
    assert ("丁寧さ?" in text) == (encoding == "cp932")


def test_hostile_text_is_neither_markup_nor_control_codes():
    text = printed(hostile_result(), width=2000)
    assert "</script><img src=x onerror=alert(1)> =1+1 ]]> | @team" in text
    assert "[/bold]" in text
    assert not set(text) & set("\x1b\x07\x00\u202e")


def test_a_single_system_gets_its_intervals_drawn():
    text = printed(small_result(decision=None, comparisons=(), candidates={}, baseline=None))
    assert text.startswith("[NO GATE]")
    assert re.search(r"3\.60 +\[3\.50, 3\.70\] .*●", text)


def test_unknown_figures_are_dashes():
    unknown = comparison(estimate=None, interval=None, p=None, p_adjusted=None, outcome="inconclusive")
    assert re.search(r"accuracy +198 +- +- +inconclusive", printed(small_result(comparisons=(unknown,))))


def test_worse_is_to_the_left_even_where_lower_is_better():
    rise = {"estimate": 0.6, "interval": (0.5, 0.7)}
    assert bar(comparison(**rise)).low > 0.5
    drawn = bar(comparison(**rise, lower_is_better=True))
    assert drawn.high < drawn.margin < drawn.zero


@given(st.lists(st.floats(-6, 6), min_size=3, max_size=3), st.none() | st.floats(0.01, 4), st.booleans())
def test_an_interval_is_drawn_at_one_width(values, margin, lower):
    low, point, high = sorted(values)
    drawn = bar(
        comparison(estimate=point, interval=(low, high), margin=margin, lower_is_better=lower)
    ).drawn()
    assert (len(drawn), drawn.count("●")) == (17, 1)


def test_both_languages_take_the_same_values():
    names = re.compile(r"\{\w+\}").findall
    assert [key for key, text in report_words().items() if set(names(text.en)) != set(names(text.ja))] == []


def test_a_table_too_wide_for_the_console_keeps_its_names():
    figures = {f"figure number {number}": Numeral(f"0.{number}5") for number in range(8)}
    row = {"judge": "small", **figures}
    console = Console(width=60, record=True)
    print_report(Report(Words("en"), [Table("Judges", {column: column for column in row}, (row,))]), console)
    lines = [line for line in console.export_text().splitlines() if "0." in line]
    assert all("small" in line for line in lines) and all(each in "".join(lines) for each in figures.values())


@pytest.mark.parametrize("width", range(50, 90, 4))
def test_a_table_is_split_before_a_name_is(width):
    row = {"judge": "ChatGPT/Vanilla", **{f"figure number {number}": Numeral("0.5") for number in range(4)}}
    console = Console(width=width, record=True)
    print_report(Report(Words("en"), [Table("Judges", {column: column for column in row}, (row,))]), console)
    assert all("ChatGPT/Vanilla" in line for line in console.export_text().splitlines() if "0.5" in line)
