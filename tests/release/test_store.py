"""The stores of earlier releases open whole. Their suites' budgets allow no call to a model."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from tests.release.figures import (
    EXPECTED,
    LABELLED,
    SAVED,
    assert_holds,
    assert_same_figures,
    each,
    fields_in,
    released_result,
)
from tests.release.support import (
    KEY_FIELDS,
    LABEL_FIELDS,
    RELEASES,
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
STOPPED = [("format-2", "stopped-at-pass"), ("format-2", "stopped-at-fail")]
# What failed is never reused, so these reruns would ask for it again.
FAILED = [("format-2", "crashes"), ("format-2", "rejected"), ("format-2", "unjudged")]


def rerun(name, *arguments):
    """Run the working copy of a suite with no controls, which no release before them has stored."""
    path = Path(f"{name}.yaml")
    suite = YAML().load(path)
    suite.setdefault("gate", {})["test_judge"] = False
    YAML().dump(suite, path)
    return printed_json("run", path.name, *arguments)


def labels_of(name):
    return exported("labels.jsonl", f"{name}.yaml", "--what", "labels")


def by_rater(labels, rater, fields=LABEL_FIELDS):
    return picked([label for label in labels if label["rater"] == rater], fields)


def label_fields(release):
    return LABEL_FIELDS if release == "format-1" else (*LABEL_FIELDS, "note")


def a_judged_case(judgments):
    """The id of one that a judge answered, or of any where there are only checks."""
    return max(read_lines(judgments), key=lambda row: bool(row["judge"]) and not row["cause"])["id"]


def used(usage):
    """How many replies and outputs a run used, whether or not it paid for them."""
    return [sum(usage.get(prefix + kind, 0) for kind in ("calls", "cached")) for prefix in ("", "system_")]


@each([run for run in SAVED if run not in STOPPED + FAILED])
def test_a_suite_reruns_with_no_call_and_keeps_every_label(release, name, exports):
    """A rerun is decided by today's gate, so only its figures are held to the released ones."""
    released, result = released_result(exports, name), rerun(name)
    usage = result["usage"]
    assert (usage["calls"], usage["system_calls"]) == (0, 0)
    assert [usage["cached"], usage["system_cached"]] == used(released["usage"])
    assert result["missing"] == []
    assert_same_figures(result, released)
    rows = exported("judgments.jsonl", f"{name}.yaml")
    assert picked(rows, KEY_FIELDS) == picked(read_lines(exports / f"{name}.judgments.jsonl"), KEY_FIELDS)
    if (labels := exports / f"{name}.labels.jsonl").exists():
        fields = label_fields(release)
        assert picked(labels_of(name), fields) == picked(read_lines(labels), fields)


@each(STOPPED)
def test_a_suite_that_stopped_early_reruns_with_no_call_wherever_it_stops_today(name, exports):
    result = rerun(name)
    assert (result["usage"]["calls"], result["missing"]) == (0, [])
    fields = (*KEY_FIELDS, "system", "score")
    released = picked(read_lines(exports / f"{name}.judgments.jsonl"), fields)
    today = picked(exported("judgments.jsonl", f"{name}.yaml"), fields)
    shorter, longer = sorted([released, today], key=len)
    assert len(shorter) >= 60
    assert [row for row in shorter if row not in longer] == []


@each([("format-2", "unjudged")])
def test_a_rerun_finds_the_replies_beside_those_that_the_judge_refused(name):
    forecast = printed_json("run", f"{name}.yaml", "--dry-run")
    assert forecast["cached"] == 89


@each([("format-2", "crashes")])
def test_a_rerun_runs_a_system_only_where_it_crashed(name, exports):
    result = rerun(name, "--reuse-outputs")
    assert (result["usage"]["system_calls"], result["usage"]["system_cached"]) == (10, 470)
    assert_same_figures(result, released_result(exports, name))


@each([("format-2", "crashes")])
def test_a_system_that_was_given_a_number_as_text_runs_again_and_is_judged_for_free(name, exports):
    result = rerun(name)
    assert (result["usage"]["system_calls"], result["usage"]["calls"]) == (480, 0)
    untimed = {"measures": [], "measure_comparisons": []}  # its latency is today's
    assert_same_figures(result, released_result(exports, name) | untimed)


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
    rerun("score-en")
    assert replies() == released


@each(SAVED)
def test_a_saved_run_is_shown_and_exported_as_it_was(name, exports):
    assert_holds(released_result(exports, name), printed_json("report", f"{name}.yaml"))
    released = read_lines(exports / f"{name}.judgments.jsonl")
    columns = [column for column in released[0] if column != "settings"]
    assert picked(exported("judgments.jsonl", f"{name}.yaml"), columns) == picked(released, columns)


@each(SAVED)
def test_a_saved_run_is_reported_in_either_language(name, exports):
    released = released_result(exports, name)
    for language in ("en", "ja"):
        headline = released["translations"].get(language, released)["headline"]
        shown = printed("report", f"{name}.yaml", "--language", language)
        assert "".join(headline.split()) in "".join(shown.split())


@pytest.mark.parametrize(
    ("release", "name", "language"),
    [
        ("format-1", "errors-ja", "en"),
        ("format-1", "pairwise-en", "ja"),
        ("format-1", "listwise-en", "en"),
        *(("format-2", name, "en") for name in ("score-en", "crashes", "ranking", "cascade")),
        *(("format-2", name, "ja") for name in ("rules", "trials", "unpaired", "stopped-at-pass")),
    ],
)
def test_a_saved_run_gives_every_report_file(name, language, blank_plots):
    printed("report", f"{name}.yaml", "--language", language, "--out", "report", "--json")
    files = {"result.json", "judgments.jsonl", "judgments.csv", "summary.md", "junit.xml", "report.html"}
    assert files <= {path.name for path in Path("report").iterdir()}
    assert a_judged_case("report/judgments.jsonl") in Path("report/report.html").read_text(encoding="utf-8")


def test_history_lists_every_run(release, blank_plots):
    released = next(ran["json"] for ran in EXPECTED[release]["printed"] if ran["arguments"] == ["history"])
    assert_holds(released, printed_json("history"))
    assert len(printed_json("history", "facts-en.yaml", "--out", "report")["runs"]) == 2
    assert "facts" in Path("report/history.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("release", "released"),
    [
        pytest.param(release, ran, id=" ".join([release, *ran["arguments"][:4]]))
        for release in RELEASES
        for ran in EXPECTED[release]["printed"]
        if ran["arguments"] != ["history"]
    ],
)
def test_other_commands_find_their_replies_and_print_the_same_fields(released):
    old, new = released["json"], printed_json(*released["arguments"])
    # Which findings an audit has may change, so only what every audit holds is looked for.
    assert {path for path in fields_in(old) if "findings[]" not in path} <= fields_in(new)
    if "rubric" in old:
        assert_holds(old["rubric"], new["rubric"])
    else:
        spent, spent_before = new.get("usage", new), old.get("usage", old)
        calls = spent["calls"] - spent.get("control_calls", 0)  # which a dry run allows for
        assert (calls, spent["cached"]) == (0, spent_before["cached"])


@each([run for run in SAVED if run != ("format-2", "crashes")])
def test_show_finds_the_replies(name, exports):
    shown = printed("show", f"{name}.yaml", a_judged_case(exports / f"{name}.judgments.jsonl"))
    assert "----- reply" in shown
    assert name == "cascade" or "no reply is stored" not in shown  # its strong judge saw only some cases


@pytest.mark.parametrize("release", ["format-2"])
@pytest.mark.parametrize(
    ("name", "case", "words"),
    [
        ("crashes", "en-04", "Expect 6 days."),
        ("crashes", "en-05", "KeyError: 'stock'"),
        ("rejected", "en-07", "maximum context length"),
        ("trials", "en-00", "The delivery of your kettle takes 2 days."),
    ],
)
def test_show_finds_what_a_system_made_or_failed_with(name, case, words):
    assert words in " ".join(printed("show", f"{name}.yaml", case).split())


def test_labelled_cases_are_exported_for_training(exports):
    chats = exported("training.jsonl", "panel-ja.yaml", "--what", "training")
    assert sorted(chats, key=repr) == sorted(read_lines(exports / "panel-ja.training.jsonl"), key=repr)


@each(LABELLED)
def test_a_sheet_filled_under_the_release_is_imported(release, name):
    sheet, before = EXPECTED[release]["sheets"][name], labels_of(name)
    printed("review", f"{name}.yaml", "--import", sheet["file"], "--rater", "rater-3")
    after = labels_of(name)
    assert by_rater(after, "rater-3", label_fields(release)) == sheet["labels"]
    assert len(after) == len(before) + len(sheet["labels"])


def test_review_routes_show_saved_answers_and_take_new_ones(release):
    with review_server("score-en.yaml", "--sample", "22") as address:
        page = get(f"{address}/?rater=rater-1&case=1")
        answers = dict(zip(attributes(page, "data-key"), attributes(page, "data-answer"), strict=True))
        assert answers == EXPECTED[release]["saved_answers"]
        label = {"rater": "rater-4", "ticket": attributes(page, "data-ticket")[0], "answers": answers}
        assert post(f"{address}/label", label) == 204
        assert "en-07" in get(f"{address}/report?rater=rater-1")
    labels = labels_of("score-en")
    saved = by_rater(labels, "rater-4")
    assert len(saved) == len(answers)
    assert all(["rater-1", *row[1:]] in by_rater(labels, "rater-1") for row in saved)


@each([pair for pair in SAVED if pair[1].endswith(("-en", "-ja", "rules", "trials", "unpaired", "cascade"))])
def test_a_released_run_can_be_compared_and_pinned_with_no_call(release, name):
    def figures(result):
        # The first release's labels on two equal outputs cannot be told apart once a system is renamed.
        own = "judge_only" if release == "format-1" else None
        return [
            (each["criterion"], each["n"], (each.get(own) or each)["estimate"])
            for each in result["comparisons"]
        ]

    number = printed_json("history", f"{name}.yaml")["runs"][-1]["id"]
    today = rerun(name)
    old, new, *others = (f"{number}:{each}" for each in [today["baseline"], *today["candidates"]])
    if not others:  # a ranking of two is another question than one of three
        assert figures(printed_json("compare", f"{name}.yaml", old, new)) == figures(today)
    printed("pin", f"{name}.yaml", old)
    pinned = rerun(name)
    assert (pinned["decision"], figures(pinned)) == (today["decision"], figures(today))
    assert pinned["compared_runs"]["baseline"]["run"] == number
