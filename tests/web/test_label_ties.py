"""Labels that do not say what they are about are tied to what a run first met them with."""

import json
import shutil

import pytest

import shinpan
from shinpan.store import Store, load_run
from tests.support.command import shinpan_command
from tests.support.suites import cases
from tests.web import raters
from tests.web.raters import label_all, labels_of, write_rows

PLAIN = {"labels": "human", "labels_are_random": True}


def labelled(new=5, said=5, count=40):
    """People gave the baseline 5, and the candidate `said`."""
    return cases(count, 5, new, human_v1=lambda _: 5, human_v2=said if callable(said) else lambda _: said)


def described(description="Is correct.", **keys):
    return {"criteria": [{"name": "accuracy", "description": description, **keys}]}


def used(result):
    correction = result.comparisons[0].correction
    return correction.labels if correction else 0


def flags_of(path):
    return {label["flags"] for label in labels_of(path)}


def confirm(path, what):
    return shinpan_command("review", path, "--confirm", what).out


@pytest.fixture(params=["column", "file"])
def write_plain(request, write_suite, tmp_path):
    def write(data, **settings):
        if request.param == "column":
            return write_suite(data, **PLAIN | settings)
        rows = [{"id": x["id"], "system": v, "score": x[f"human_{v}"]} for x in data for v in ("v1", "v2")]
        write_rows(tmp_path / "labels.csv", rows)
        data = [{key: cell for key, cell in case.items() if "human" not in key} for case in data]
        return write_suite(data, **PLAIN | {"labels": "labels.csv"} | settings)

    return write


def test_labels_of_earlier_outputs_cancel_no_loss_and_count_again_when_those_return(write_plain):
    assert used(shinpan.run(write_plain(labelled()))) == 40
    for _ in range(2):
        result = shinpan.run(write_plain(labelled(new=2)))
        assert (result.decision, result.comparisons[0].estimate, used(result)) == ("fail", -3, 0)
        assert any("stale (40): the input or output has changed" in each for each in result.warnings)
    assert used(shinpan.run(write_plain(labelled()))) == 40


def test_an_edited_label_is_a_new_one_and_revives_no_other(write_plain):
    shinpan.run(write_plain(labelled()))
    one_edited = write_plain(labelled(new=2, said=lambda n: 5 if n else 4))
    assert [x["id"] for x in labels_of(one_edited) if x["system"] == "v2"] == ["c000"]
    assert shinpan.run(one_edited).decision == "fail"
    result = shinpan.run(write_plain(labelled(new=2, said=3)))
    assert (used(result), result.comparisons[0].estimate) == (40, pytest.approx(-2))


def test_labels_given_again_with_the_same_values_can_be_confirmed(write_plain):
    shinpan.run(write_plain(labelled()))
    path = write_plain(labelled(new=4))
    assert "No label was waiting" in confirm(path, "wording")
    assert "Confirmed 40 labels" in confirm(path, "outputs")
    assert used(shinpan.run(path)) == 40
    assert used(shinpan.run(write_plain(labelled(new=2)))) == 0


def test_a_preference_in_a_column_is_stale_under_a_new_system(write_suite):
    data = cases(40, 5, 5, v3=lambda n: f"A third answer to {n}, quality=2", human=lambda _: "tie")
    assert used(shinpan.run(write_suite(data, method="pairwise", **PLAIN))) == 40
    result = shinpan.run(write_suite(data, method="pairwise", systems={"v1": "v1", "v3": "v3"}, **PLAIN))
    assert (result.decision, used(result)) == ("fail", 0)


def test_adding_a_check_does_not_revive_stale_labels(write_plain):
    shinpan.run(write_plain(labelled()))
    criteria = [*described()["criteria"], {"name": "short", "check": {"max_words": 50}}]
    assert shinpan.run(write_plain(labelled(new=2), criteria=criteria)).decision == "fail"


def test_another_scale_makes_them_stale(write_plain):
    shinpan.run(write_plain(labelled()))
    assert labels_of(write_plain(labelled(), **described(scale=[1, 10]))) == []


@pytest.mark.parametrize("looking", [("run", "--dry-run"), ("doctor",), ("show",), ("audit",)])
def test_only_a_run_ties_labels(write_plain, looking):
    assert shinpan_command(looking[0], write_plain(labelled(new=3)), *looking[1:]).code == 0
    assert used(shinpan.run(write_plain(labelled()))) == 40


def test_an_export_carries_the_ties_to_an_empty_store(write_plain, write_suite, tmp_path):
    path = write_plain(labelled())
    shinpan.run(path)
    write_rows(tmp_path / "kept.csv", labels_of(path))

    def in_a_fresh_checkout(new, **settings):
        shutil.rmtree(tmp_path / ".shinpan")
        return write_suite(cases(40, 5, new), **PLAIN | {"labels": "kept.csv"} | settings)

    assert used(shinpan.run(in_a_fresh_checkout(5))) == 40
    assert shinpan.run(in_a_fresh_checkout(2)).decision == "fail"
    assert flags_of(in_a_fresh_checkout(5, **described("Is polite."))) == {"reworded"}


def test_analyze_takes_labels_as_given(write_suite, tmp_path):
    shinpan.run(write_suite(labelled(), **PLAIN))
    shinpan.run(write_suite(labelled(new=2), **PLAIN), out=tmp_path / "out")
    given = {"labels": "human", "cases": tmp_path / "cases.json", "labels_are_random": True}
    assert used(shinpan.analyze(tmp_path / "out/judgments.csv", **given)) == 40


def as_before_ties(path):
    """Make the store as a release before ties left it, whose runs kept plain labels as they were read."""
    with Store(path.parent / ".shinpan") as store:
        labels = load_run(store).labels.with_columns(hash=None, details=None)
        labels.write_parquet(path.parent / "labels.parquet")
        store.query("UPDATE runs SET labels = ?", (path.parent / "labels.parquet").read_bytes())
        store.query("DELETE FROM label_ties")


def test_the_runs_of_an_earlier_release_show_what_their_labels_met(write_plain):
    path = write_plain(labelled())
    shinpan.run(path)
    as_before_ties(path)
    assert flags_of(write_plain(labelled(), **described("Is polite."))) == {"reworded"}
    assert shinpan.run(write_plain(labelled(new=2))).decision == "fail"


def test_the_labels_that_a_change_spares_are_no_random_sample(write_suite):
    """The judge is noisy, so the correction trusts the labels, and those that are left show no loss."""

    def data(broken):
        return cases(120, lambda n: 4 + n % 2, lambda n: 1 if n % 3 < broken else 4 + n // 2 % 2)

    path = write_suite(data(0))
    label = {"accuracy A": "5", "accuracy B": "5"}
    raters.import_rows(path, [row | label for row in raters.filled_rows(path)], "--rater", "r")
    assert used(shinpan.run(path)) == 40
    result = shinpan.run(write_suite(data(1)))
    assert (result.decision, used(result)) == ("fail", 0)
    assert any("alone they are no random sample" in each for each in result.warnings)
    label_all(path, "r")
    assert used(shinpan.run(path)) == 40


def test_a_rater_who_starts_again_may_still_stop_anywhere(write_suite):
    path = write_suite(cases(40, 5, 5))
    label_all(path)
    raters.import_rows(path, raters.filled_rows(write_suite(cases(40, 5, 4)))[:25], "--rater", "rater-1")
    assert used(shinpan.run(path)) == 25


LEVELS = {"levels": [{"score": 1, "description": "Wrong."}, {"score": 5, "description": "Right."}]}
ALIGNED = {"guidelines": ["Dates count."], "learned_from": {"other": "0123456789"}}
POLITE = {"levels": [{"score": 1, "description": "Rude."}, {"score": 5, "description": "Polite."}]}


@pytest.mark.parametrize("kind", ["plain", "reviewed", "first release"])
@pytest.mark.parametrize(
    ("before", "after", "flag"),
    [
        (described(), described("Is polite."), "reworded"),
        (described(), described(" is  Correct", weight=2), ""),
        (described(rubric=LEVELS), described(rubric=POLITE), "reworded"),
        (described(), described(rubric={"guidelines": ["Only tone counts."]}), "reworded"),
        (described(), described(rubric=LEVELS | ALIGNED), ""),
        (described(rubric=LEVELS), described(rubric=POLITE | ALIGNED), "reworded"),
        (described(), described("Is polite.", rubric=ALIGNED), "reworded"),
    ],
)
def test_labels_given_under_other_words_count_and_are_flagged(write_suite, kind, before, after, flag):
    settings = PLAIN if kind == "plain" else {}
    path = write_suite(labelled(count=2), **before | settings)
    if kind != "plain":
        label_all(path)
    if kind == "first release":
        raters.as_first_released(path)
    if kind != "reviewed":
        shinpan.run(path)
    write_suite(labelled(count=2), **after | settings)
    assert [label["flags"] for label in labels_of(path)] == [flag] * 4
    assert ("Confirmed 4 labels" in confirm(path, "wording")) == bool(flag)
    assert flags_of(path) == {""}
    assert flags_of(write_suite(labelled(count=2), **before | settings)) == {""}


@pytest.mark.parametrize("method", ["score", "pairwise"])
def test_a_sheet_answers_the_words_that_it_went_out_with_and_labelling_again_confirms(write_suite, method):
    earlier = raters.filled_rows(write_suite(cases(2), method=method))
    path = write_suite(cases(2), method=method, **described("Is polite."))
    raters.import_rows(path, earlier, "--rater", "rater-1")
    assert flags_of(path) == {"reworded"}
    label_all(path)
    assert flags_of(path) == {""}
    raters.import_rows(path, earlier, "--rater", "rater-1")
    assert flags_of(path) == {""}


def test_the_page_asks_a_reworded_question_again_with_the_earlier_answers(write_suite, start_review):
    label_all(write_suite(cases(1, 2, 4)))
    path = write_suite(cases(1, 2, 4), **described("Is polite."))
    url = start_review(path, "--rater", "rater-1")
    page = raters.open_page(url)
    assert raters.shown_answers(page) == raters.right_answers(page) != {}
    assert raters.post_page(url, page) == 204
    assert (flags_of(path), "labelled 1 of 1" in raters.open_page(url)) == ({""}, True)


def write_app(write_suite, quality, said=5, **settings):
    """The candidate is code. With no quality, it fails on a quarter of the cases."""
    path = write_suite(
        labelled(said=said), **PLAIN | {"systems": {"v1": "v1", "v2": {"python": "app.py:answer"}}} | settings
    )
    broken = "    assert int(case['id'][1:]) % 4 != 3\n" * (not quality)
    (path.parent / "app.py").write_text(f"def answer(case):\n{broken}    return 'quality={quality or 5}'\n")
    return path


def test_labels_of_a_system_that_is_run_are_about_the_run_before(write_suite):
    shinpan.run(write_app(write_suite, 5, labels=None))
    assert shinpan.run(write_app(write_suite, 2)).decision == "fail"
    path = write_app(write_suite, 5)
    assert (used(shinpan.run(path)), flags_of(path)) == (40, {""})
    shinpan.run(write_app(write_suite, None))
    assert sum(label["system"] == "v2" for label in labels_of(path)) == 30


def test_labels_that_are_older_than_the_first_outputs_are_only_assumed_until_confirmed(write_suite):
    path = write_app(write_suite, 2)
    for _ in range(2):
        shinpan.run(path)
        assert {(x["system"], x["flags"]) for x in labels_of(path)} == {("v1", ""), ("v2", "assumed")}
    assert "Confirmed 40 labels" in confirm(path, "outputs")
    assert (used(shinpan.run(path)), flags_of(path)) == (40, {""})


@pytest.mark.parametrize(
    ("wrong", "problem"),
    [
        ({"id": "x1"}, "no label has the id of a case"),
        ({"system": "new"}, "name the system 'new', which is not judged"),
        ({"criterion": "tone"}, "no such criterion is judged"),
    ],
)
def test_labels_that_a_wrong_name_leaves_unheard_are_refused(write_suite, tmp_path, wrong, problem):
    (tmp_path / "l.json").write_text(json.dumps([{"id": "c000", "system": "v2", "score": 1} | wrong]))
    with pytest.raises(shinpan.InputError, match=problem):
        shinpan.run(write_suite(cases(2), labels="l.json"))


def test_a_run_with_labels_does_not_stop_early_and_leave_them_unheard(write_suite):
    path = write_suite(cases(60, 5, 5), stop_early=True)
    rows = raters.filled_rows(path)
    for row in rows:
        row |= {f"accuracy {x}": "1" if row[f"output {x}"].startswith("Another") else "5" for x in "AB"}
    raters.import_rows(path, rows, "--rater", "r")
    result = shinpan.run(path)
    assert (result.decision, used(result), result.early_stop) == ("fail", 40, None)
