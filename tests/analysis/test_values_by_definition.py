"""The frames' values on random tables, against the manual's definitions written out in plain Python."""

import random
from collections import Counter, defaultdict
from statistics import fmean, median_low, variance

import polars as pl
import pytest
from msgspec.structs import replace

from shinpan.analysis.gate_input import gate_input
from shinpan.analysis.position import position_counts, positions
from shinpan.analysis.ratings import ranks_as_verdicts
from shinpan.analysis.values import score_values, verdict_values
from shinpan.judgments import Judgment, judgments_table
from shinpan.run_record import RunFacts
from shinpan.stats.inference import Look
from shinpan.suite.schema import Rules

WORTH = {"a": 0.0, "tie": 0.5, "b": 1.0}
RULES = Rules(baseline="old")


def score_rows(judges, repeats, scale=(1, 9), missing=0.15):
    chance = random.Random(0)
    return [
        Judgment(
            id=f"{case:03}",
            kind="score",
            criterion="quality",
            judge=judge,
            system=system,
            repeat=repeat,
            score=None if chance.random() < missing else float(chance.randint(*scale)),
            scale_min=scale[0],
            scale_max=scale[1],
            length=chance.choice([10, 11]),
            flags="unverified_quote" if chance.random() < 0.2 else None,
        )
        for case in range(150)
        for judge in judges
        for system in ("old", "new")
        for repeat in range(repeats)
    ]


def verdict_rows(judges, repeats, missing=0.1):
    chance = random.Random(1)
    return [
        Judgment(
            id=f"{case:03}",
            kind="verdict",
            criterion="overall",
            judge=judge,
            system_a="old",
            system_b="new",
            order=order,
            repeat=repeat,
            winner=None if chance.random() < missing else chance.choice(["a", "b", "b", "tie"]),
            probability=chance.choice([0.1, 0.4, 0.45, 0.5, 0.55, 0.6, 0.9]),
            confidence=chance.choice([0.6, 0.8, 1.0]),
        )
        for case in range(200)
        for judge in judges
        for repeat in range(repeats)
        for order in ("ab", "ba")
    ]


def grouped(rows, *names):
    groups = defaultdict(list)
    for row in rows:
        groups[tuple(getattr(row, name) for name in names)].append(row)
    return groups


def mean(values):
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def noise(values):
    return variance(values) / len(values) if len(values) > 1 else None


def expect(row, **values):
    assert {name: row[name] for name in values} == pytest.approx(values), row


def pairs_of(rows, rules=RULES):
    inputs = gate_input(judgments_table(rows), rules, RunFacts(), Look())
    return {inputs.ids[row["case"]]: row for row in inputs.pairs.iter_rows(named=True)}


@pytest.mark.parametrize("count", [2, 3])
def test_repeated_scores_give_a_mean_its_noise_and_the_share_near_their_median(count):
    rows = score_rows(["j"], repeats=count, missing=0.3)
    repeats = grouped(rows, "id", "system")
    for found in score_values(judgments_table(rows)).iter_rows(named=True):
        read = [row for row in repeats[found["id"], found["system"]] if row.score is not None]
        scores = [row.score for row in read]
        near = [(abs(row.score - median_low(scores)) <= 1) * (0.5 if row.flags else 1) for row in read]
        expect(found, value=mean(scores), noise=noise(scores), confidence=mean(near) if read[1:] else None)


@pytest.mark.parametrize("judges", ["j", "jk", "jkl"])
def test_a_difference_of_scores_is_the_mean_of_the_judges_who_scored_both(judges):
    rows = score_rows(judges, repeats=1)
    found = pairs_of(rows)
    for (case,), of_case in grouped(rows, "id").items():
        scores = [(old.score, new.score) for old, new in grouped(of_case, "judge").values()]
        value = mean(new - old for old, new in scores if old and new)
        worst = mean((new or 1) - (old or 9) for old, new in scores if old or new)
        lengths = [max(row.length for row in side) for side in grouped(of_case, "system").values()]
        if value is not None:
            sides = [[score for score in side if score] for side in zip(*scores, strict=True)]
            split = any(max(side) - min(side) >= 4 for side in sides) if judges[1:] else None
            expect(found[case], value=value, split=split, identical=value == 0 and lengths[0] == lengths[1])
        expect(found[case], worst=worst)


def test_the_noise_of_a_panels_difference_adds_the_sides_and_shrinks_with_the_judges():
    rows = score_rows("jk", repeats=2, missing=0)
    found = pairs_of(rows)
    for (case,), of_case in grouped(rows, "id").items():
        parts = [noise([row.score for row in each]) for each in grouped(of_case, "judge", "system").values()]
        expect(found[case], noise=sum(parts) / 4)
    [test] = gate_input(judgments_table(rows), RULES, RunFacts(), Look()).compared
    assert test.sample.noise == pytest.approx(mean(row["noise"] for row in found.values()) / 150)


def by_agreement(first, second):
    """A pair of orders' worth, confidence and whether it flipped."""
    if first.winner != second.winner:
        return 0.5, 0.5, True
    return WORTH[first.winner], fmean([first.confidence, second.confidence]), False


def by_probability(first, second):
    lean = round(fmean([first.probability, second.probability]) - 0.5, 6)
    worth = 0.5 if abs(lean) <= 0.05 else float(lean > 0)
    agreed_tie = first.winner == second.winner == "tie" and worth == 0.5
    confidence = fmean([first.confidence, second.confidence]) if agreed_tie else 0.5 + abs(lean)
    return worth, confidence, first.winner != second.winner


def settled(rows, settle=by_agreement):
    pairs = grouped(rows, "judge", "repeat").values()
    return [settle(first, second) for first, second in pairs if first.winner and second.winner]


@pytest.mark.parametrize("repeats", [1, 2, 3])
@pytest.mark.parametrize(
    ("combine", "settle", "flip"),
    [("verdict", by_agreement, "position_flip"), ("probability", by_probability, "tie_band")],
)
def test_a_verdict_needs_both_orders_and_is_the_mean_of_its_repeats(repeats, combine, settle, flip):
    rows = verdict_rows("j", repeats)
    by_case, rules = grouped(rows, "id"), RULES.changed(combine=combine, tie_band=0.05)
    for found in verdict_values(judgments_table(rows), rules).iter_rows(named=True):
        read = settled(by_case[found["id"],], settle)
        worth, confidence, flips = (mean(each[part] for each in read) for part in range(3))
        flipped = (flips or 0) >= 0.5
        reason = None if worth != 0.5 else flip if flipped else "judged"
        expect(found, value=worth, confidence=confidence, flipped=flipped, tie_reason=reason, identical=False)


@pytest.mark.parametrize("judges", ["jk", "jkl", "jklm"])
def test_a_panels_verdict_is_its_mean_and_is_split_without_a_majority(judges):
    rows = verdict_rows(judges, repeats=1)
    found = pairs_of(rows)
    for (case,), of_case in grouped(rows, "id").items():
        votes = settled(of_case)
        worths = [worth for worth, _, _ in votes]
        expect(found[case], value=mean(worths), worst=sum(worths) / len(judges), identical=False)
        if votes:
            largest = max(Counter(worths).values()) / len(votes)
            confidence = min(largest, fmean(confidence for _, confidence, _ in votes))
            flips = sum(flipped for _, _, flipped in votes)
            expect(found[case], split=largest <= 0.5, confidence=confidence, flipped=2 * flips >= len(judges))
            assert (found[case]["tie_reason"] == "split_panel") == (largest <= 0.5 and mean(worths) == 0.5)


@pytest.mark.parametrize("repeats", [1, 2, 3])
def test_position_figures_count_pairs_of_orders_and_repeats_of_one(repeats):
    rows = verdict_rows("j", repeats, missing=0.3)
    pairs = list(grouped(rows, "id", "repeat").values())
    leans = [WORTH[ab.winner] - WORTH[ba.winner] for ab, ba in pairs if ab.winner and ba.winner]
    answers = [
        Counter(row.winner for row in each if row.winner) for each in grouped(rows, "id", "order").values()
    ]
    [found] = positions(position_counts(judgments_table(rows), ["judge"]), ["judge"]).values()

    assert found.pairs == len(pairs)
    assert found.consistency == pytest.approx(leans.count(0) / len(leans))
    assert found.fairness == pytest.approx(sum((lean > 0) - (lean < 0) for lean in leans) / len(pairs))
    steady = fmean(max(each.values()) / repeats for each in answers if each)
    assert found.stability == (pytest.approx(steady) if repeats > 1 else None)


def test_wins_ties_and_losses_are_the_cases_above_at_and_below_a_half():
    rows = verdict_rows("jk", repeats=2)
    inputs = gate_input(judgments_table(rows), RULES, RunFacts(), Look())
    worths = inputs.pairs.select(side=(pl.col("value") - 0.5).sign())["side"].to_list()
    [found] = [test.comparison for test in inputs.compared]
    assert (found.wins, found.ties, found.losses) == tuple(worths.count(side) for side in (1, 0, -1))


@pytest.mark.parametrize("judge", ["j", None])
def test_ranks_become_verdicts_that_keep_their_causes_costs_and_lengths(judge):
    def rank(case, system, rotation, score, **fields):
        position = ("old", "x", "y").index(system)
        where = {"rotation": rotation, "position": (position - rotation) % 3 + 1}
        return Judgment(
            id=case,
            kind="rank",
            criterion="overall",
            judge=judge,
            system=system,
            score=score,
            **where,
            **fields,
        )

    places = {"old": 1.5, "x": 1.5, "y": 3.0}
    rows = [
        row
        for turn in range(3)
        for system, place in places.items()
        for row in (
            rank("same", system, turn, place, length=7, cost=2.0),
            rank("tied", system, turn, place, cost=None if system == "old" else 2.0),
            rank("lost", system, turn, None if system == "old" else place),
        )
    ]
    rows = [replace(row, cause="refused") if row.score is None else row for row in rows]
    found = ranks_as_verdicts(judgments_table(rows), "old")

    def of(case, system, column):
        return found.filter(id=case, system_b=system)[column].to_list()

    assert (of("same", "x", "mode"), of("same", "x", "order")) == (["identical"], [None])
    assert (of("same", "x", "length_a"), of("same", "y", "length_b")) == ([7], [7, 7])
    assert (of("same", "y", "winner"), of("same", "y", "probability")) == (["a", "a"], [0, 0])
    assert (of("tied", "x", "winner"), sorted(of("tied", "x", "order"))) == (["tie", "tie"], ["ab", "ba"])
    assert (of("lost", "y", "winner"), of("lost", "y", "cause")) == ([None] * 2, ["refused"] * 2)
    assert [found.filter(id=case)["cost"].sum() for case in ("same", "tied", "lost")] == [18, 12, 0]


def test_verdicts_asked_once_in_one_order_have_no_position_figures():
    rows = [row for row in verdict_rows("j", repeats=1) if row.order == "ab"]
    assert positions(position_counts(judgments_table(rows), ["judge"]), ["judge"]) == {}
