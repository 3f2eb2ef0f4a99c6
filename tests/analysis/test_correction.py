"""People's labels correcting a judge."""

import random

import numpy as np
import pytest

import shinpan
from tests.support.recorded import (
    analyze,
    every,
    pass_rate,
    says,
    scores,
    verdicts,
)
from tests.support.suites import cases, suite


def sample_of(rows, count, seed=0):
    ids = random.Random(seed).sample(sorted({row["id"] for row in rows}), count)
    return [row | {"sample": "random", "rater": "rater"} for row in rows if row["id"] in ids]


def test_a_label_counts_where_the_judge_gave_no_answer():
    unjudged = every(7, None, 5)
    judged = scores(unjudged, unjudged, 210)
    people = [row | {"sample": "random"} for row in scores(5, every(7, 1, 5), 70)]
    result = analyze(judged, labels=people)
    [found] = result.comparisons
    assert (result.decision, found.n, found.correction.labels) == ("fail", 180, 70)
    assert found.estimate == pytest.approx(-4 / 7)
    assert analyze(judged, labels=sample_of(scores(5, 5, 210), 70)).decision == "pass"


@pytest.mark.parametrize("count", [20, 40, 60])
def test_a_sample_that_misses_the_drops_does_not_overrule_the_judge_that_sees_them(count):
    rows = scores(5, every(10, 1, 5), 200)
    result = analyze(rows, labels=sample_of([row for row in rows if row["id"] % 10], count))
    assert result.decision != "pass" and result.comparisons[0].estimate == pytest.approx(-0.4)


def test_sixty_labels_overrule_a_judge_that_is_too_harsh():
    def run(seed):
        chance = np.random.default_rng(seed)
        truth = 3 + np.rint(chance.normal(0, 0.7, 200)).clip(-1, 2)
        harsh = truth - chance.integers(0, 2, 200)
        judged = scores(3, harsh.__getitem__, 200)
        assert seed or analyze(judged).decision == "fail"
        return analyze(judged, labels=sample_of(scores(3, truth.__getitem__, 200), 60, seed))

    assert pass_rate(run, 10) == 1


def test_the_headline_says_when_the_labels_did_not_correct_the_judge():
    rows = scores(3, 4, 100)
    people = sample_of(scores(4, 3, 100), 40)
    result = analyze(rows, labels=[row for row in people if row["system"] == "new"])
    assert result.headline == "`new` is better than `old`. The judge was not corrected by the labels."
    assert "補正されていません" in result.wording("ja").headline
    assert "not corrected" not in analyze(rows, labels=people).headline + analyze(rows).headline


def test_the_headline_names_the_criteria_that_the_labels_left_out():
    rows = scores(4, 4, criterion="accuracy") + scores(4, 4, criterion="style")
    checks = scores(1, 1, criterion="valid", method="check")
    result = analyze(rows + checks, labels=sample_of(rows[:120], 40))
    assert result.headline.endswith("not corrected by the labels for new (style).")


def test_a_pass_on_few_labels_warns_of_drops_that_the_judge_misses_too():
    rows = scores(4, 4, 200)
    assert says(analyze(rows, labels=sample_of(rows, 20)).warnings, "20 labels", "12% of the time")
    assert analyze(rows, labels=sample_of(rows, 30)).warnings == ()


def test_labels_correct_a_floor():
    rows, gate = scores(4, 5, 100), {"require": "nothing", "min": {"overall": 4}}
    assert analyze(rows, gate=gate).decision == "pass"
    assert analyze(rows, gate=gate, labels=sample_of(scores(4, 3, 100), 40)).decision == "fail"


def test_labels_undo_the_rules_on_position():
    rows = verdicts((30, "b", "b"), (70, "a", "b"))
    people = [{"id": id, "winner": "b", "sample": "random"} for id in range(0, 100, 2)]
    result = shinpan.analyze(rows, labels=people)
    assert (result.decision, result.comparisons[0].margin) == ("pass", 0.1)
    assert says(result.warnings, "position consistency")


def test_labels_with_length_control_are_refused_before_any_call(judge_server, tmp_path):
    people = [{"id": "c000", "system": "v1", "score": 3, "sample": "random"}]
    with pytest.raises(shinpan.InputError, match="but not both"):
        job = suite(cases(2), judge_server.judge(), labels=people, gate={"length_controlled": True})
        shinpan.run(job, store=tmp_path)
    assert not judge_server.bodies
