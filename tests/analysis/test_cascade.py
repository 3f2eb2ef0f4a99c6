import random

import pytest

import shinpan
from shinpan.analysis.cascade import SEND_ALL, apply_cascade, in_doubt
from shinpan.judgments import Judgment, judgments_table
from shinpan.suite.schema import Rules
from tests.support.biased_judges import fake_judge, fake_suite, summaries, true_labels


def pair(id, judge, ab, ba, **fields):
    fields |= {"id": str(id), "judge": judge, "kind": "verdict", "system_a": "a", "system_b": "b"}
    return [Judgment(order="ab", winner=ab, **fields), Judgment(order="ba", winner=ba, **fields)]


def scored(id, judge, system, score, **fields):
    return Judgment(
        id=id, judge=judge, kind="score", system=system, score=score, scale_min=1, scale_max=5, **fields
    )


def rules(**cascade):
    return Rules(baseline="a", cascade={"stages": [["cheap"], ["strong"]], **cascade})


def calibrated(count, strong_right=1.0, cheap_right=None):
    """Rows and labels, where the cheap judge is right as often as it says unless `cheap_right` is given."""
    chance, rows, labels = random.Random(0), [], []
    for id in range(count):
        confidence = round(chance.uniform(0.5, 1), 2)
        cheap, strong = (
            "ab"[(id + (chance.random() > p)) % 2] for p in (cheap_right or confidence, strong_right)
        )
        rows += pair(id, "cheap", cheap, cheap, confidence=confidence) + pair(id, "strong", strong, strong)
        labels.append(Judgment(id=str(id), kind="verdict", system_a="a", system_b="b", winner="ab"[id % 2]))
    return judgments_table(rows), judgments_table(labels)


def test_low_confidence_flips_and_failures_are_sent_on():
    rows = [
        *pair("sure", "cheap", "a", "a", confidence=0.8),
        *pair("sure", "cheap", "a", "b", confidence=0.5, criterion="only shown"),
        *pair("tie", "cheap", "tie", "tie", confidence=0.9),
        *pair("unsure", "cheap", "a", "a", confidence=0.79),
        *pair("flip", "cheap", "a", "b", confidence=1.0),
        *pair("failed", "cheap", "a", None, confidence=1.0),
    ]
    assert in_doubt(judgments_table(rows), rules(), ["cheap"], 0.8) == {"unsure", "flip", "failed"}
    assert in_doubt(judgments_table(rows), rules(), ["cheap"], 0.0) == {"flip", "failed"}


@pytest.mark.parametrize(
    ("confidence", "threshold", "sent"), [(1.0, 0.0, True), (None, 0.8, False), (None, 0.9, True)]
)
def test_a_dissenter_sends_a_case_on_unless_votes_stand_in_for_confidence(confidence, threshold, sent):
    votes = {"x": "aa", "y": "aa", "z": "ab"}
    rows = [row for judge, orders in votes.items() for row in pair(1, judge, *orders, confidence=confidence)]
    assert bool(in_doubt(judgments_table(rows), rules(), list(votes), threshold)) == sent


def test_a_panel_that_differs_by_a_point_is_in_doubt():
    rows = [
        scored(id, judge, "a", score)
        for id, both in {"same": (4, 4.2), "apart": (4, 5)}.items()
        for judge, score in zip("xy", both, strict=True)
    ]
    assert in_doubt(judgments_table(rows), rules(), ["x", "y"], 0.8) == {"apart"}


def test_both_systems_of_a_case_move_together_and_savings_are_counted():
    rows = []
    for id in "1234":
        rows += [scored(id, "cheap", "a", 3, confidence=0.9, cost=0.01)]
        rows += [scored(id, "cheap", "b", 3, confidence=0.4 if id == "1" else 0.9, cost=0.01)]
    rows += [scored("1", "strong", system, 5, confidence=0.5, cost=0.1) for system in "ab"]
    table, summary, warnings = apply_cascade(judgments_table(rows), rules(), None)
    assert table.filter(id="1")["judge"].to_list() == ["strong", "strong"]
    assert (len(table), summary.escalated, summary.still_in_doubt, warnings) == (8, 0.25, 1, [])
    assert summary.calls == {"cheap": 8, "strong": 2}
    assert (summary.cost, summary.cost_saved) == pytest.approx((0.28, 0.8 - 0.28))


def test_a_case_that_the_last_stage_never_judged_is_missing():
    table, summary, _ = apply_cascade(judgments_table(pair(1, "cheap", "a", "b")), rules(), None)
    assert (len(table), summary.still_in_doubt, summary.cost) == (2, 1, None)
    assert table["winner"].count() == 0


def test_a_stricter_target_sends_more_on_and_is_met():
    table, labels = calibrated(600)
    shares = []
    for target in (0.8, 0.9, 0.95):
        kept, summary, _ = apply_cascade(table, rules(target_agreement=target), labels)
        checked = kept.join(labels, on="id")
        assert summary.target_met
        assert target < (checked["winner"] == checked["winner_right"]).mean() < target + 0.05
        shares.append(summary.escalated)
    assert 0 < shares[0] < shares[1] < shares[2] < 1


def test_a_confidently_wrong_first_stage_is_bypassed():
    table, labels = calibrated(300, cheap_right=0.2)
    assert apply_cascade(table, rules(target_agreement=0.95), labels)[1].escalated > 0.95


@pytest.mark.parametrize(("count", "strong_right"), [(300, 0.8), (10, 1.0)])
def test_a_target_out_of_reach_or_beyond_the_labels_is_said_to_be(count, strong_right):
    table, labels = calibrated(count, strong_right)
    _, summary, [warning] = apply_cascade(table, rules(target_agreement=0.9), labels)
    assert (summary.threshold, summary.escalated, summary.target_met) == (SEND_ALL, 1, False)
    assert "cannot be shown to agree with people on 90%" in warning.en


@pytest.mark.parametrize(
    ("cascade", "message"),
    [
        ({"target_agreement": 0.9}, "needs human labels"),
        ({"stages": []}, "Name the cascade's stages"),
        ({"stages": [["cheap"]]}, "two or more stages"),
        ({"stages": [["chaep"], ["strong"]]}, "Did you mean 'cheap'"),
    ],
)
def test_a_wrong_cascade_is_refused(cascade, message):
    with pytest.raises(shinpan.InputError, match=message):
        apply_cascade(calibrated(5)[0], rules(**cascade), None)


@pytest.mark.parametrize("method", ["pairwise", "listwise"])
@pytest.mark.parametrize("cascade", [True, {"target_agreement": 0.7}])
def test_a_live_cascade_keeps_the_listed_order_and_its_export_replays(tmp_path, method, cascade):
    rows = summaries(80)
    judges = [fake_judge(noise=0.6, name="small"), fake_judge(noise=0.05, name="big")]
    labels = true_labels(rows[:40], method)
    suite = fake_suite(rows, judges, method, cascade=cascade, labels=labels)
    live = shinpan.run(suite, store=tmp_path / "store", out=tmp_path)
    assert live.cascade.stages == (("small",), ("big",))
    assert 0 < live.cascade.escalated < 0.6
    assert shinpan.analyze(tmp_path / "judgments.jsonl", labels=labels).cascade == live.cascade


@pytest.mark.parametrize(("cheap", "sends_all"), [(4, False), (2, True)])
def test_a_cheap_judges_scores_are_kept_only_where_they_are_peoples(cheap, sends_all):
    cases = [(str(id), system) for id in range(100) for system in "ab"]
    rows = [scored(id, "cheap", system, cheap, confidence=0.9) for id, system in cases]
    rows += [scored(id, "strong", system, 4) for id, system in cases]
    labels = [scored(id, "rater", system, 4) for id, system in cases]
    _, summary, _ = apply_cascade(judgments_table(rows), rules(target_agreement=0.9), judgments_table(labels))
    assert (summary.threshold == SEND_ALL) == sends_all
