"""From orders, rotations and a panel's votes to a win rate, and the rules on position."""

import random

import pytest

import shinpan
from tests.support.recorded import (
    first,
    identical_pairs,
    says,
    verdicts,
)


def rankings(count, quality, systems="abcd", taste=0.5, seed=0):
    chance, rows = random.Random(seed), []
    for id in range(count):
        worth = {system: quality(system, chance) for system in systems}
        for rotation in range(len(systems)):
            shown = systems[rotation:] + systems[:rotation]
            ranked = sorted(
                shown, key=lambda each: taste * shown.index(each) - worth[each] + chance.gauss(0, 0.5)
            )
            rows += [
                {
                    "id": id,
                    "kind": "rank",
                    "system": system,
                    "score": ranked.index(system) + 1,
                    "length": 100,
                }
                | {"rotation": rotation, "position": position, "scale_min": 1, "scale_max": len(systems)}
                for position, system in enumerate(shown, 1)
            ]
    return rows


def win_rates(rows, **options):
    return [each.estimate for each in shinpan.analyze(rows, baseline="a", **options).comparisons]


@pytest.mark.parametrize("combine", ["verdict", "probability"])
def test_a_taste_for_early_positions_cancels_in_listwise_ranks(combine):
    rows = rankings(1000, lambda system, chance: chance.gauss(0, 0.3))
    assert win_rates(rows, combine=combine) == pytest.approx([0.5] * 3, abs=0.025)


def test_listwise_ranks_find_the_worse_system():
    rows = rankings(100, lambda system, chance: -5 * (system == "c") + 5 * (system == "d"))
    assert win_rates(rows)[1:] == [0, 1]


def test_a_case_that_lacks_a_rotation_is_missing():
    rows = [row for row in rankings(40, lambda *_: 0) if row["id"] >= 3 or row["rotation"] != 2]
    assert [each.n for each in shinpan.analyze(rows, baseline="a").comparisons] == [37] * 3


def test_identical_outputs_in_a_ranking_do_not_count_as_a_consistent_judge():
    rows = rankings(40, lambda *_: 0, systems="abc", taste=9)
    rows = [row | {"score": 3 if row["system"] == "c" else 1.5} if row["id"] >= 20 else row for row in rows]
    position = shinpan.analyze(rows, baseline="a").comparisons[0].position
    assert (position.pairs, position.consistency) == (20, 0)


def test_a_panel_does_not_shrink_a_loss():
    one = verdicts((42, "a", "a"), (158, "tie", "tie"), judge="one")
    two = verdicts((158, "tie", "tie"), (42, "a", "a"), judge="two")
    result = shinpan.analyze(one + two)
    [found] = result.comparisons
    assert [member.comparisons[0].estimate for member in result.panel] == [0.395, 0.395]
    assert (result.decision, found.estimate, found.losses, found.ties) == ("fail", 0.395, 84, 116)


def test_a_case_goes_to_the_side_with_more_of_the_panels_votes():
    votes = {"one": "bbaa", "two": "baab", "three": "aaaa"}
    rows = [
        row for judge, sides in votes.items() for row in verdicts(*((1, s, s) for s in sides), judge=judge)
    ]
    [found] = shinpan.analyze(rows).comparisons
    assert (found.wins, found.ties, found.losses) == (1, 0, 3)
    assert found.estimate == pytest.approx(1 / 3)


def test_so_few_changed_pairs_that_losing_them_all_is_tolerable_pass():
    changed = verdicts((5, "a", "b"), (3, "a", "a"), (2, "b", "b"))
    result = shinpan.analyze(changed + identical_pairs(90))
    assert (result.decision, result.comparisons[0].margin) == ("pass", 0.1)
    assert says(result.reasons, "only 10 of 100 cases") and says(result.warnings, "position consistency")
    assert shinpan.analyze(changed + identical_pairs(70)).decision == "inconclusive"
    assert shinpan.analyze(changed + identical_pairs(90), gate={"margin": 0.08}).decision == "inconclusive"


def test_few_changed_pairs_pass_even_when_all_are_lost_or_missing():
    rows = verdicts((11, "a", "a")) + identical_pairs(89)
    lost = shinpan.analyze(rows, gate={"margin": 0.1})
    assert shinpan.analyze(rows).decision == "fail"
    assert (lost.decision, lost.comparisons[0].outcome) == ("pass", "worse")
    assert shinpan.analyze(verdicts((11, None, None)) + identical_pairs(89)).decision == "pass"


def test_few_changed_pairs_in_few_groups_prove_less():
    rows = verdicts((10, "a", "b")) + identical_pairs(90)
    assert shinpan.analyze([row | {"group": row["id"] // 3} for row in rows]).decision == "inconclusive"


def test_only_the_overall_verdict_is_gated_unless_the_gate_names_a_criterion():
    rows = verdicts((60, "tie", "tie"), criterion="overall") + verdicts((60, "a", "a"), criterion="tone")
    plain, named = shinpan.analyze(rows), shinpan.analyze(rows, gate={"criteria": ["tone"]})
    assert (plain.decision, [each.gated for each in plain.comparisons]) == ("pass", [True, False])
    assert (named.decision, [each.gated for each in named.comparisons]) == ("fail", [True, True])
    assert shinpan.analyze(rows[120:]).decision == "fail"


@pytest.mark.parametrize(("limit", "decision"), [(None, "pass"), (0.5, "pass"), (0.51, "inconclusive")])
def test_a_task_is_held_to_its_own_limit_on_consistency(limit, decision):
    rows = verdicts((10, "a", "b"), (90, "b", "b"), task=first(20, "poems", "sums"))
    assert shinpan.analyze(rows, gate={"tasks": {"poems": {"min_consistency": limit}}}).decision == decision


def test_a_task_with_its_own_limit_does_not_count_against_the_others():
    rows = verdicts((50, "a", "b"), (50, "b", "b"), task=first(50, "poems", "sums"))
    assert shinpan.analyze(rows).decision == "inconclusive"
    assert shinpan.analyze(rows, gate={"tasks": {"poems": {"min_consistency": 0}}}).decision == "pass"


@pytest.mark.parametrize(("band", "estimate"), [(0.02, 1), (0.049, 1), (0.05, 0.5)])
def test_a_mean_probability_inside_the_tie_band_is_a_tie(band, estimate):
    rows = [row | {"probability": 0.3 if row["winner"] == "a" else 0.8} for row in verdicts((40, "a", "b"))]
    assert win_rates(rows, combine="probability", tie_band=band) == [estimate]


def test_flips_do_not_lift_a_win_rate_over_its_floor():
    gate = {"require": "nothing", "min": {"overall": 0.4}}
    rows = verdicts((1000, "a", "b"), (620, "a", "a"), (380, "b", "b"))
    result = shinpan.analyze(rows, gate=gate)
    assert (result.comparisons[0].estimate, result.decision) == (0.44, "inconclusive")
    assert says(result.reasons, "minimum of 45%")
    assert shinpan.analyze(rows, gate=gate, combine="probability").decision == "pass"
    assert says(shinpan.analyze(rows, gate={"require": "nothing", "min": {"overall": 0.6}}).reasons, "of 60%")
