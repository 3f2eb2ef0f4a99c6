"""A label is tied to what its rater saw and was asked."""

import json
import shutil

import pytest

import shinpan
from shinpan.data.transcripts import as_transcript
from tests.support.suites import cases, qualities
from tests.web import raters
from tests.web.raters import label_all, labels_of, stale_warnings

THREE = {"systems": {"v1": "v1", "v2": "v2", "v3": "v3"}, "method": "listwise"}
SWAPPED = {"v1": "v2", "v2": "v1"}
either_release = pytest.mark.parametrize("released", [False, True], ids=["today", "first release"])


def varied(count=6, **columns):
    return cases(count, 2, 4, v3=lambda n: f"A third answer to {n}, quality={1 + n % 5}", **columns)


def accuracy(**settings):
    return {"criteria": [{"name": "accuracy", "description": "Is correct.", **settings}]}


def labelled(write_suite, data, released=False, **settings):
    path = write_suite(data, **settings)
    label_all(path)
    if released:
        raters.as_first_released(path)
    return path


def assert_true_to_the_texts(labels, data, columns, count):
    by_id = {case["id"]: case for case in data}
    for label in labels:
        quality = {name: qualities(by_id[label["id"]][column])[0] for name, column in columns.items()}
        if label["kind"] == "score":
            assert float(label["score"]) == quality[label["system"]]
        else:
            a, b = quality[label["system_a"]], quality[label["system_b"]]
            assert label["winner"] == ("a" if a > b else "b" if b > a else "tie")
    assert len(labels) == count


@either_release
def test_swapped_outputs_do_not_turn_a_loss_into_a_pass(write_suite, released):
    path = labelled(write_suite, cases(40, 2, 4), released, method="pairwise")
    assert shinpan.run(path).decision == "pass"
    result = shinpan.run(write_suite(cases(40, 2, 4), method="pairwise", systems=SWAPPED))
    (comparison,) = [each for each in result.comparisons if each.criterion == "overall"]
    assert (result.decision, comparison.correction.labels) == ("fail", 40)
    assert comparison.estimate == pytest.approx(0)


@pytest.fixture(scope="module")
def filled_sheets():
    """Rows by the settings that they were exported under, so that each sheet is exported once."""
    return {}


@pytest.mark.parametrize("kept_in", ["store", "file", "sheet"])
@either_release
@pytest.mark.parametrize(
    ("before", "after", "count"),
    [
        ({"method": "pairwise"}, {"systems": SWAPPED}, 6),
        ({"method": "pairwise"}, {"systems": {"new": "v1", "old": "v2"}, "baseline": "old"}, 6),
        ({"method": "pairwise"}, {"baseline": "v2"}, 6),
        ({"method": "pairwise"}, {"seed": 5}, 6),
        ({"method": "pairwise"}, THREE, 6),
        ({}, {"systems": SWAPPED}, 12),
        ({}, {"systems": {"old": "v1", "new": "v2"}, "baseline": "old"}, 12),
        (THREE, {"systems": SWAPPED | {"v3": "v3"}}, 12),
        (THREE, {"systems": {"v1": "v3", "v2": "v1", "v3": "v2"}}, 12),
        (THREE, {"baseline": "v3"}, 12),
    ],
)
def test_a_label_follows_its_text(write_suite, filled_sheets, before, after, count, released, kept_in):
    data, after = varied(), before | after
    path = write_suite(data, **before)
    if (rows := filled_sheets.get(str(before))) is None:
        rows = filled_sheets[str(before)] = raters.filled_rows(path)
    if kept_in == "sheet":
        rows = raters.with_first_released_tickets(rows) if released else rows
        assert raters.import_rows(write_suite(data, **after), rows).code == 0
    else:
        assert raters.import_rows(path, rows, "--rater", "rater-1").code == 0
        if released:
            raters.as_first_released(path)
    if kept_in == "file":
        after["labels"] = raters.write_rows(path.parent / "labels.csv", labels_of(path)).name
        shutil.rmtree(path.parent / ".shinpan")
    labels = labels_of(write_suite(data, **after))
    assert_true_to_the_texts(labels, data, after.get("systems", {"v1": "v1", "v2": "v2"}), count)
    assert all(after.get("baseline", "v1") in (x["system_a"], x["system_b"]) for x in labels if x["winner"])


@either_release
def test_a_promoted_output_keeps_its_score_and_equal_outputs_are_not_counted_twice(write_suite, released):
    data = varied()
    data[0]["v1"] = data[0]["v2"]
    labelled(write_suite, data, released)
    systems = {"v1": "v2", "v2": "v3"}
    path = write_suite(data, systems=systems)
    if released:  # its ticket names an output that has gone, and no run was saved
        assert_true_to_the_texts(labels_of(path), data, systems, 1)
        shinpan.run(write_suite(data))
    assert_true_to_the_texts(labels_of(write_suite(data, systems=systems)), data, systems, 6)


def test_a_saved_run_reveals_a_swap_in_an_old_ranking_whose_third_output_changed(write_suite):
    data = varied()
    shinpan.run(labelled(write_suite, data, True, **THREE))
    data = [case | {"v3": "Rewritten, quality=3"} for case in data]
    systems = SWAPPED | {"v3": "v3"}
    assert_true_to_the_texts(labels_of(write_suite(data, **THREE | {"systems": systems})), data, systems, 6)


def test_a_preference_with_only_a_hash_is_stale_when_a_saved_run_had_the_other_order(write_suite):
    path = labelled(write_suite, varied(), method="pairwise")
    bare = [{key: row[key] for key in ("id", "winner", "hash", "sample")} for row in labels_of(path)]
    raters.write_rows(path.parent / "labels.csv", bare)
    shutil.rmtree(path.parent / ".shinpan")
    assert not stale_warnings(write_suite(varied(), method="pairwise", labels="labels.csv"))
    (warning,) = stale_warnings(
        write_suite(varied(), method="pairwise", labels="labels.csv", systems=SWAPPED)
    )
    assert "(6): the two outputs have changed places" in warning


@either_release
def test_a_winner_corrected_in_an_exported_file_stands(write_suite, released):
    path = labelled(write_suite, varied(), released, method="pairwise")
    raters.write_rows(path.parent / "labels.csv", [row | {"winner": "a"} for row in labels_of(path)])
    shutil.rmtree(path.parent / ".shinpan")
    labels = labels_of(write_suite(varied(), method="pairwise", labels="labels.csv"))
    assert [label["winner"] for label in labels] == ["a"] * 6


def test_an_export_beside_its_store_counts_once(write_suite):
    path = labelled(write_suite, varied())
    raters.write_rows(path.parent / "labels.csv", labels_of(path))
    assert len(labels_of(write_suite(varied(), labels="labels.csv"))) == 12


@either_release
def test_a_changed_scale_does_not_correct_the_mean_and_loses_no_label(write_suite, released):
    data = cases(30, 3, 3)
    path = labelled(write_suite, data, released)
    exported = raters.write_rows(path.parent / "labels.csv", labels_of(path))
    result = shinpan.run(write_suite(data, **accuracy(scale=[1, 10])))
    assert result.comparisons[0].correction is None
    assert any("stale (60): the scale has changed" in warning for warning in result.warnings)
    scores = [{"id": case["id"], "system": name, "score": 6} for case in data for name in ("v1", "v2")]
    recorded = shinpan.analyze(
        [row | {"criterion": "accuracy"} for row in scores], baseline="v1", scale=(1, 10), labels=exported
    )
    assert any("stale (60): the scale has changed" in warning for warning in recorded.warnings)

    rows = [row | {"accuracy A": "9", "accuracy B": "9"} for row in raters.filled_rows(path)]
    assert raters.import_rows(path, rows, "--rater", "rater-1").code == 0
    assert not stale_warnings(path)
    assert [label["score"] for label in labels_of(path)] == ["9.0"] * 60
    assert [label["score"] for label in labels_of(write_suite(data))] == ["3.0"] * 60


ERRORS = {"method": "errors", "criteria": []}


@pytest.mark.parametrize(
    ("before", "after", "reason"),
    [
        ({}, accuracy(lower_is_better=True), "`lower_is_better` has changed"),
        ({}, accuracy(method="errors"), "the method has changed"),
        ({}, {"method": "pairwise"}, "the method has changed"),
        ({}, {"criteria": ["tone"]}, "no longer asked"),
        ({"method": "pairwise"}, {"method": "pairwise", "criteria": ["tone"]}, "no longer asked"),
        (ERRORS, ERRORS | {"error_types": {"Addition": "Extra", "Tone": "Rude"}}, "types or severities"),
        (ERRORS | {"must_include": ["price"]}, ERRORS | {"must_include": ["date"]}, "`must_include`"),
        *(({"columns": {x: "one"}}, {"columns": {x: "other"}}, x) for x in ("context", "reference", "guide")),
    ],
)
def test_another_question_makes_labels_and_sheets_stale_and_says_why(write_suite, before, after, reason):
    data = varied(one=lambda n: f"One text {n}", other=lambda n: f"Another text {n}")
    path = labelled(write_suite, data, **before)
    rows = raters.filled_rows(path)
    (warning,) = stale_warnings(write_suite(data, **after))
    assert reason in warning
    ran = raters.import_rows(path, rows, "--rater", "rater-2")
    assert "Left out answers in 6 rows" in ran.out or "asks no such question" in ran.err
    assert labels_of(path) == []


@either_release
@pytest.mark.parametrize(
    ("before", "after"),
    [
        (
            {},
            accuracy(
                description="Is right.", rubric={"1": "Wrong", "5": "Right"}, steps=["Check."], weight=2
            ),
        ),
        ({"method": "pairwise"}, {"method": "listwise", "criteria": ["accuracy", "tone"]}),
        ({"method": "pairwise"}, {"method": "score"}),
        ({}, {"columns": {"context": "passages", "reference": "passages"}}),
        ({"columns": {"context": "as_python"}}, {"columns": {"context": "passages"}}),
        ({"systems": {"v1": "v1", "v2": "chat"}}, {"systems": {"v1": "v1", "v2": "transcript"}}),
    ],
    ids=["wording", "listwise", "scoring judge", "passages found", "list unpacked", "chat read"],
)
def test_labels_and_sheets_survive_a_better_prompt_or_reading(write_suite, before, after, released):
    passages, chat = (
        ["Hours:\n9\u30005", 'Bo\'s shop is "shut"'],
        [{"role": "assistant", "content": "quality=4"}],
    )
    texts = {
        "passages": json.dumps(passages),
        "as_python": repr(passages),
        "chat": json.dumps(chat),
        "transcript": as_transcript(json.dumps(chat)),
    }
    data = [case | texts for case in varied()]
    path = labelled(write_suite, data, released, **before)
    shinpan.run(path)
    rows, count = raters.filled_rows(path), len(labels_of(path))
    assert len(labels_of(write_suite(data, **after))) == count > 0
    if after != {"method": "score"}:
        rows = raters.with_first_released_tickets(rows) if released else rows
        # A sheet from before conversations were read holds their JSON.
        rows = [
            {key: {texts["transcript"]: texts["chat"]}.get(x, x) for key, x in row.items()} for row in rows
        ]
        assert f"Saved {count} labels" in raters.import_rows(path, rows, "--rater", "rater-2").out


@either_release
def test_listed_errors_are_scored_by_todays_weights(write_suite, released):
    def scores(path):
        return {round(100 - float(label["score"]), 6) for label in labels_of(path) if label["system"] == "v1"}

    (loss,) = scores(labelled(write_suite, varied(), released, **ERRORS))
    (doubled,) = scores(write_suite(varied(), **ERRORS, error_weights={"minor": 2}))
    assert doubled == pytest.approx(2 * loss)
    assert loss > 0
    (warning,) = stale_warnings(write_suite(varied(), **ERRORS, error_weights={"slight": 1, "grave": 5}))
    assert "types or severities" in warning


@pytest.mark.parametrize(
    ("before", "after", "is_asked_again"),
    [
        ({"method": "pairwise"}, {"systems": SWAPPED}, False),
        (THREE, {"systems": {"v1": "v3", "v2": "v1", "v3": "v2"}}, False),
        ({}, {"systems": SWAPPED}, False),
        ({}, {"systems": {"v1": "v1", "v2": "v3"}}, True),
        ({}, accuracy(scale=[1, 10]), True),
    ],
)
def test_an_open_page_is_refused_after_a_change_and_only_stale_cases_are_asked_again(
    write_suite, start_review, before, after, is_asked_again
):
    url = start_review(write_suite(varied(1), **before), "--rater", "rater-1")
    opened = raters.open_page(url)
    assert raters.post_page(url, opened) == 204

    url = start_review(write_suite(varied(1), **before | after), "--rater", "rater-1")
    assert raters.post_page(url, opened) == 409
    assert ("Case 1 of 1" in raters.open_page(url)) == is_asked_again
    page = raters.open_page(url, case=1)
    right = raters.right_answers(page)
    assert raters.shown_answers(page) == (dict.fromkeys(right, "") if is_asked_again else right)
