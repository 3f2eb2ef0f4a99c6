import json
import re
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from shinpan.reports.exports import junit_xml, write_reports
from shinpan.reports.markdown import to_markdown
from shinpan.reports.result import run_report
from shinpan.run_record import RunOrigin
from tests.reports.samples import HOSTILE, comparison, full_result, hostile_result, record_of, small_result

GITHUB = MarkdownIt("commonmark").enable(["table", "strikethrough"])
SIX_FILES = {"result.json", "judgments.jsonl", "judgments.csv", "report.html", "summary.md", "junit.xml"}


def summary_markdown(record):
    return to_markdown(run_report(record))


def markdown_of(result, name=""):
    return summary_markdown(record_of(result, name))


def inline_tokens(markdown):
    return [child for token in GITHUB.parse(markdown) for child in token.children or ()]


def structure(markdown):
    """Everything but the text."""
    tokens = [*GITHUB.parse(markdown), *inline_tokens(markdown)]
    return [token.type for token in tokens if token.type not in ("text", "code_inline")]


def test_the_summary_leads_with_the_decision_and_the_figures():
    lines = markdown_of(small_result(), "support").splitlines()
    assert lines[0] == "## ❌ Fail · support"
    assert lines[2] == "**v2 is worse than v1 on accuracy.**"
    assert any(line.startswith("| accuracy |") and "| -0.31 | [-0.45, -0.17] |" in line for line in lines)
    assert "- Read the worst cases with `shinpan show`." in lines


def test_hostile_text_adds_no_link_cell_tag_or_mention():
    markdown = markdown_of(hostile_result(), HOSTILE)
    assert structure(markdown) == structure(markdown_of(full_result(), "plain"))
    text = "".join(token.content for token in inline_tokens(markdown) if token.type == "text")
    assert "</script><img src=x onerror=alert(1)> =1+1 ]]> | @\u200bteam" in text
    assert not re.search(r"@\w|://|[\x00-\x08\x1b]", text)


@given(st.text("ab1 .-+=*_`~[]()<>|\\#@&!:;\n\"'。", max_size=20))
def test_no_text_changes_the_summarys_structure(text):
    markdown = markdown_of(full_result(*[f"{text}x{text}"] * 5), f"{text}x{text}")
    assert structure(markdown) == structure(markdown_of(full_result(*["x"] * 5), "x"))


@pytest.mark.parametrize("text", ["#12", "owner/repo#12", "GH-12", "www.example.com", "a@example.com", ":x:"])
def test_references_and_addresses_are_broken_so_that_github_links_none(text):
    shown = "".join(each.content for each in inline_tokens(markdown_of(small_result(headline=text))))
    assert text not in shown
    assert text in shown.replace("\u200b", "")


def test_a_huge_result_fits_a_comment_and_keeps_its_decision():
    many = tuple(comparison("正確さ" * 20, candidate=f"system {number}") for number in range(500))
    markdown = markdown_of(small_result(comparisons=many, warnings=("注意" * 900,) * 40))
    assert len(markdown.encode()) <= 60_000
    assert "v2 is worse than v1" in markdown
    assert "Read the worst cases" in markdown
    assert markdown.endswith("The HTML report has the rest.\n")
    assert markdown.count("<details>") == markdown.count("</details>")


@pytest.mark.parametrize(
    ("decision", "exit_code", "outcome", "statuses"),
    [
        ("pass", 0, "within_margin", ["system-out", "system-out"]),
        ("pass", 0, "worse", ["system-out", "system-out"]),  # a proven loss within the margin
        ("fail", 1, "worse", ["failure", "failure"]),
        ("inconclusive", 3, "inconclusive", ["failure", "skipped"]),
        ("inconclusive", 0, "inconclusive", ["skipped", "skipped"]),
        ("invalid", 4, "better", ["error", "skipped"]),
    ],
)
def test_junit_fails_exactly_when_the_run_does(decision, exit_code, outcome, statuses):
    comparisons = (comparison(outcome=outcome), comparison("overall", gated=False))
    result = small_result(
        decision=decision, exit_code=exit_code, candidates={"v2": decision}, comparisons=comparisons
    )
    suite = ElementTree.fromstring(junit_xml(result, "support", RunOrigin()))[0]
    assert [test[0].tag for test in suite.iter("testcase")] == statuses
    assert (suite.get("tests"), suite.get("failures")) == ("2", str(statuses.count("failure")))
    assert (int(suite.get("failures")) + int(suite.get("errors")) > 0) == (exit_code != 0)


def test_junit_keeps_hostile_text_as_text():
    root = ElementTree.fromstring(junit_xml(hostile_result(), HOSTILE + "\uffff", RunOrigin()).encode())
    assert "</script><img src=x onerror=alert(1)> =1+1 ]]>" in root.find(".//failure").text
    assert root.find(".//img") is None


def test_out_writes_six_files(tmp_path):
    result = full_result("丁寧さ✓")
    write_reports(record_of(result), tmp_path / "new" / "folder")
    assert {file.name for file in (tmp_path / "new" / "folder").iterdir()} == SIX_FILES
    assert json.loads((tmp_path / "new/folder/result.json").read_bytes()) == result.to_dict()


def test_the_data_is_saved_before_anything_that_could_fail(tmp_path):
    (tmp_path / "judgments.csv").mkdir()
    with pytest.raises(OSError):
        write_reports(record_of(small_result()), tmp_path)
    assert json.loads((tmp_path / "result.json").read_bytes())["decision"] == "fail"
    assert len((tmp_path / "judgments.jsonl").read_bytes().splitlines()) == 2
