"""A store of the first release opens whole. Its suites' budgets allow no call."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from tests.release.figures import (
    EXPECTED,
    SUITES,
    assert_holds,
    assert_same_figures,
    fields_in,
    released_result,
)
from tests.release.support import (
    KEY_FIELDS,
    LABEL_FIELDS,
    attributes,
    exported,
    get,
    picked,
    post,
    printed,
    printed_json,
    read_lines,
    review_server,
)

pytestmark = pytest.mark.usefixtures("project")
each_suite = pytest.mark.parametrize("name", SUITES)


def labels_of(name):
    return exported("labels.jsonl", f"{name}.yaml", "--what", "labels")


def by_rater(labels, rater):
    return picked([label for label in labels if label["rater"] == rater], LABEL_FIELDS)


@each_suite
def test_a_suite_reruns_with_no_call_and_keeps_every_label(name, exports):
    released, result = released_result(exports, name), printed_json("run", f"{name}.yaml")
    assert (result["usage"]["calls"], result["usage"]["cached"]) == (0, released["usage"]["cached"])
    assert result["missing"] == []
    assert_same_figures(result, released)
    rows = exported("judgments.jsonl", f"{name}.yaml")
    assert picked(rows, KEY_FIELDS) == picked(read_lines(exports / f"{name}.judgments.jsonl"), KEY_FIELDS)
    labels = read_lines(exports / f"{name}.labels.jsonl")
    assert picked(labels_of(name), LABEL_FIELDS) == picked(labels, LABEL_FIELDS)


@pytest.mark.parametrize("name", ["score-en", "pairwise-en", "listwise-en"])
def test_a_label_still_goes_stale_when_its_text_changes(name, exports):
    labels = read_lines(exports / f"{name}.labels.jsonl")
    changed = labels[0]["id"]
    cases = [
        case | {"input": "Another question."} if case["id"] == changed else case
        for case in read_lines("cases-en.jsonl")
    ]
    Path("cases-en.jsonl").write_text("".join(json.dumps(case) + "\n" for case in cases))
    kept = [label for label in labels if label["id"] != changed]
    assert picked(labels_of(name), LABEL_FIELDS) == picked(kept, LABEL_FIELDS)


def test_a_rerun_leaves_the_stored_replies_as_they_were():
    def replies():
        with closing(sqlite3.connect(".shinpan/store.sqlite")) as store:
            return dict(store.execute("SELECT key, reply FROM replies"))

    released = replies()
    printed_json("run", "score-en.yaml")
    assert replies() == released


@each_suite
def test_a_saved_run_is_shown_and_exported_as_it_was(name, exports):
    assert_holds(released_result(exports, name), printed_json("report", f"{name}.yaml"))
    released = read_lines(exports / f"{name}.judgments.jsonl")
    columns = [column for column in released[0] if column != "settings"]
    assert picked(exported("judgments.jsonl", f"{name}.yaml"), columns) == picked(released, columns)


@pytest.mark.parametrize("language", ["en", "ja"])
@each_suite
def test_a_saved_run_is_reported_in_either_language(name, language, exports):
    released = released_result(exports, name)
    headline = released["translations"].get(language, released)["headline"]
    shown = printed("report", f"{name}.yaml", "--language", language)
    assert "".join(headline.split()) in "".join(shown.split())


@pytest.mark.parametrize(
    ("name", "language"), [("errors-ja", "en"), ("pairwise-en", "ja"), ("listwise-en", "en")]
)
def test_a_saved_run_gives_every_report_file(name, language):
    printed("report", f"{name}.yaml", "--language", language, "--out", "report")
    files = {"result.json", "judgments.jsonl", "judgments.csv", "summary.md", "junit.xml", "report.html"}
    assert files <= {path.name for path in Path("report").iterdir()}
    assert f"{name[-2:]}-07" in Path("report/report.html").read_text(encoding="utf-8")


def test_history_lists_every_run():
    released = next(each["json"] for each in EXPECTED["printed"] if each["arguments"] == ["history"])
    assert_holds(released, printed_json("history"))
    assert len(printed_json("history", "facts-en.yaml", "--out", "report")["runs"]) == 2
    assert "facts" in Path("report/history.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "released",
    [each for each in EXPECTED["printed"] if each["arguments"] != ["history"]],
    ids=lambda each: " ".join(each["arguments"][:4]),
)
def test_other_commands_find_their_replies_and_print_the_same_fields(released):
    old, new = released["json"], printed_json(*released["arguments"])
    # Which findings an audit has may change, so only what every audit holds is looked for.
    assert {path for path in fields_in(old) if "findings[]" not in path} <= fields_in(new)
    if "rubric" in old:
        assert_holds(old["rubric"], new["rubric"])
    else:
        spent, spent_before = new.get("usage", new), old.get("usage", old)
        assert (spent["calls"], spent["cached"]) == (0, spent_before["cached"])


@each_suite
def test_show_finds_the_replies(name):
    shown = printed("show", f"{name}.yaml", f"{name[-2:]}-00")
    assert "----- reply" in shown
    assert "no reply is stored" not in shown


def test_labelled_cases_are_exported_for_training(exports):
    chats = exported("training.jsonl", "panel-ja.yaml", "--what", "training")
    assert sorted(chats, key=repr) == sorted(read_lines(exports / "panel-ja.training.jsonl"), key=repr)


@each_suite
def test_a_sheet_filled_under_the_release_is_imported(name):
    sheet, before = EXPECTED["sheets"][name], labels_of(name)
    printed("review", f"{name}.yaml", "--import", sheet["file"], "--rater", "rater-3")
    after = labels_of(name)
    assert by_rater(after, "rater-3") == sheet["labels"]
    assert len(after) == len(before) + len(sheet["labels"])


def test_review_routes_show_saved_answers_and_take_new_ones():
    with review_server("score-en.yaml") as address:
        page = get(f"{address}/?rater=rater-1&case=1")
        answers = dict(zip(attributes(page, "data-key"), attributes(page, "data-answer"), strict=True))
        assert answers == EXPECTED["saved_answers"]
        label = {"rater": "rater-4", "ticket": attributes(page, "data-ticket")[0], "answers": answers}
        assert post(f"{address}/label", label) == 204
        assert "en-07" in get(f"{address}/report")
    labels = labels_of("score-en")
    saved = by_rater(labels, "rater-4")
    assert len(saved) == len(answers)
    assert all(["rater-1", *row[1:]] in by_rater(labels, "rater-1") for row in saved)
