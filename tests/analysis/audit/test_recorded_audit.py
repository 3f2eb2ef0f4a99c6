import json
import random

import pytest

import shinpan
from shinpan.analysis.audit.biases import family_of, same_family_warnings


def pair(id, ab, ba, **fields):
    return [
        {"id": id, "order": "ab", "winner": ab, **fields},
        {"id": id, "order": "ba", "winner": ba, **fields},
    ]


def preferences(count):
    return [{"id": id, "winner": "ab"[id % 2]} for id in range(count)]


def verdicts(count, right=1.0, seed=0, **fields):
    chance = random.Random(seed)
    winners = ["ab"[(id + (chance.random() > right)) % 2] for id in range(count)]
    return [row for id, winner in enumerate(winners) for row in pair(id, winner, winner, **fields)]


def scores(count, noise=0.3, bonus=0.0, gap=0.0, seed=0, systems=("old", "new"), **fields):
    """Of the same outputs whatever the seed. The second system is `gap` better, and gets `bonus` more."""
    quality, chance = random.Random("quality"), random.Random(seed)
    return [
        {
            "id": id,
            "system": system,
            "score": min(
                max(quality.uniform(1.5, 3.5) + place * (gap + bonus) + chance.gauss(0, noise), 1), 5
            ),
            **fields,
        }
        for id in range(count)
        for place, system in enumerate(systems)
    ]


def faults(judge):
    return [finding.fault for finding in judge.findings]


def only_judge(rows, **options):
    [judge] = shinpan.audit(rows, **options).judges
    return judge


def test_the_json_has_the_documented_shape():
    audit = shinpan.audit(verdicts(60, judge="j"), labels=preferences(60)).to_dict()
    [judge] = json.loads(json.dumps(audit, allow_nan=False))["judges"]
    assert (judge["judge"], judge["verdict"]) == ("j", "fit")
    assert judge["position"].items() >= {"consistency": 1, "fairness": 0, "stability": None}.items()
    expected = {"criterion": "overall", "n": 60, "accuracy": 1, "kappa": 1, "spearman": None, "kendall": None}
    assert judge["agreement"][0].items() >= expected.items()


@pytest.mark.parametrize(
    ("rows", "labels", "unmeasured"),
    [
        (verdicts(200), None, "give human labels"),
        (verdicts(200), preferences(8), "8 labels leave that open"),
        (verdicts(200)[::2], preferences(200), "both orders"),
        (verdicts(200, right=0.97), preferences(200)[::2], "good and bad"),
        (verdicts(200), [row | {"sample": "routed"} for row in preferences(200)], "give human labels"),
        (scores(1), None, "give human labels"),
    ],
)
def test_no_judge_is_fit_or_unfit_on_too_little_evidence(rows, labels, unmeasured):
    judge = only_judge(rows, labels=labels)
    assert judge.verdict == "unproven"
    assert any(unmeasured in text.en for text in judge.not_measured)


@pytest.mark.parametrize(("right", "verdict"), [(0.95, "fit"), (0.75, "fit_with_remedies"), (0.55, "unfit")])
def test_the_verdict_follows_agreement_with_people(right, verdict):
    assert only_judge(verdicts(600, right), labels=preferences(600)).verdict == verdict


def test_a_judge_that_gives_one_score_to_everything_is_unfit():
    judge = only_judge([row | {"score": 5} for row in scores(40)], labels=scores(40, noise=0))
    assert (judge.verdict, faults(judge)[0]) == ("unfit", "disagreement")


def test_a_judge_is_not_held_to_more_than_the_raters_reach_among_themselves():
    raters = [row for seed in (1, 2) for row in scores(300, 0.6, seed=seed, rater=f"rater {seed}")]
    audit = shinpan.audit(scores(300, 0.6), labels=raters)
    assert audit.raters[0].spearman == pytest.approx(audit.judges[0].agreement[0].spearman, abs=0.08)
    assert audit.judges[0].verdict == "fit"
    assert "disagreement" in faults(only_judge(scores(300, 0.6), labels=raters[:600]))


def test_labels_may_name_the_systems_the_other_way_round():
    rows = verdicts(40, system_a="old", system_b="new")
    labels = [{"id": id, "system_a": "new", "system_b": "old", "winner": "ba"[id % 2]} for id in range(40)]
    assert only_judge(rows, labels=labels).agreement[0].accuracy == 1


def test_row_order_changes_nothing():
    rows = [*scores(40, judge="one"), *scores(40, 0.8, seed=1, judge="two")]
    audits = [shinpan.audit(each, labels=scores(40, 0)).to_dict() for each in (rows, rows[::-1])]
    assert audits[0] == audits[1]


def test_position_limits_can_be_set_per_task():
    rows = verdicts(400, task="maths") + [
        row for id in range(400, 460) for row in pair(id, "a", "ab"[id % 2], task="poems")
    ]
    [finding] = only_judge(rows).findings
    assert "poems (0.50, -0.50)" in finding.message.en
    assert not only_judge(
        rows, gate={"tasks": {"poems": {"min_consistency": 0.4, "max_fairness": 0.6}}}
    ).findings


def test_averaging_probabilities_rescues_a_position_habit():
    rows = [row for id in range(60) for row in pair(id, "a", "b")]
    assert only_judge(rows).verdict == "unfit"
    assert faults(rescued := only_judge(rows, combine="probability")) == ["position"]
    assert rescued.verdict == "unproven"


def test_unstable_repeats_are_named():
    rows = [row for repeat in range(4) for row in verdicts(100, 0.5, seed=repeat, repeat=repeat)]
    assert faults(only_judge(rows)) == ["instability"]


def test_unreadable_replies_count_against_a_judge_but_a_server_fault_does_not():
    def failing(cause):
        return [row | {"winner": None, "cause": cause} if row["id"] % 5 < 2 else row for row in verdicts(100)]

    assert only_judge(failing("unreadable"), labels=preferences(100)).verdict == "unfit"
    audit = shinpan.audit(failing("timeout"), labels=preferences(100))
    assert (audit.judges[0].verdict, audit.judges[0].agreement[0].accuracy) == ("fit", 1)
    assert "80 judgments never got an answer (timeout)" in audit.warnings[0].en


def test_overconfidence_is_measured_in_bins_and_named():
    rows = verdicts(200, 0.7, confidence=0.99)[:200] + verdicts(200, confidence=0.85)[200:]
    judge = only_judge(rows, labels=preferences(200))
    low, high = judge.calibration.bins
    assert (low.confidence, low.accuracy, low.n, high.confidence) == pytest.approx((0.85, 1, 100, 0.99))
    assert judge.calibration.error == pytest.approx((0.15 + 0.99 - high.accuracy) / 2)
    assert "overconfidence" in faults(
        only_judge(verdicts(200, 0.7, confidence=0.99), labels=preferences(200))
    )


def test_disagreement_on_one_task_is_pointed_out():
    rows = verdicts(200, task="chat")[:320] + verdicts(200, 0.4, task="code")[320:]
    judge = only_judge(rows, labels=preferences(200))
    assert [(part.by, part.value) for part in judge.slices if part.systematic] == [("task", "code")]


@pytest.mark.parametrize(("bonus", "named"), [(0.3, True), (0.1, False)])
def test_favouring_a_system_is_named_only_when_it_is_large_enough_to_matter(bonus, named):
    judge = only_judge(scores(400, bonus=bonus), labels=scores(400, noise=0))
    assert ("systematic_disagreement" in faults(judge)) == named


@pytest.mark.parametrize("against", ["people", "judges"])
@pytest.mark.parametrize(("bonus", "gap", "named"), [(0.6, 0, True), (0, 1.0, False)])
def test_self_enhancement_is_told_from_being_better(against, bonus, gap, named):
    systems = ("claude-3", "gpt-4o")
    rows = scores(300, 0.1, bonus, gap, systems=systems, judge="gpt-5")
    # These see only half of each difference, so that a sharp judge is kinder to the better system.
    others = [
        row | {"score": row["score"] / 2 + 1} for row in scores(300, 0.3, gap=gap, seed=1, systems=systems)
    ]
    if against == "people":
        audit = shinpan.audit(rows, labels=others)
    else:
        audit = shinpan.audit(rows + [row | {"judge": "qwen3"} for row in others])
    [judge] = (each for each in audit.judges if each.judge == "gpt-5")
    assert [(bias.name, bias.against) for bias in judge.biases] == [("self_enhancement", against)]
    assert ("self_enhancement" in faults(judge)) == named


@pytest.mark.parametrize(
    ("model", "family"),
    [
        ("openai:gpt-oss-120b", "GPT"),
        ("openai:o3-mini", "GPT"),
        ("openai:Qwen2.5-7B", "Qwen"),
        ("bedrock:us.anthropic.claude-sonnet-4", "Claude"),
        ("ollama:deepseek-r1-distill-llama-8b", "DeepSeek"),
        ("ollama:mine", None),
        ("gpt4all-13b-snoozy", None),
        ("dolphin-2", None),
    ],
)
def test_a_family_comes_from_the_model_and_not_its_provider(model, family):
    assert family_of(model) == family


def test_only_related_judges_and_systems_are_warned_about():
    models = {"v1": "claude-haiku", "v2": "gpt-4o", "v3": "house-model"}
    first, second = same_family_warnings(
        {"a": "azure:gpt-5", "b": "openai:house-model", "c": "openai:x"}, models
    )
    assert "a is of the same model family as v2," in first.en
    assert "b is of the same model family as v3," in second.en


def test_the_cheapest_of_the_best_judges_is_recommended_and_splits_are_listed():
    rows = [
        *verdicts(200, 0.97, judge="dear", cost=0.01),
        *verdicts(200, 0.96, judge="cheap", cost=0.001),
        *verdicts(200, 0.5, judge="cheapest", cost=0.0001),
    ]
    audit = shinpan.audit(rows, labels=preferences(200))
    assert [judge.judge for judge in audit.judges] == ["dear", "cheap", "cheapest"]
    assert audit.recommended == "cheap"
    assert audit.judges[1].cost_per_case == pytest.approx(0.002)
    assert len(audit.between_judges) == 3
    assert 80 < audit.split_cases < 120
    assert all(set(split.values.values()) == {0, 1} and split.people in (0, 1) for split in audit.splits)


def test_listed_errors_are_matched_by_span_and_type():
    def listing(id, *errors):
        keys = ("issue_type", "start", "end", "found_in")
        details = {
            "errors": [dict(zip(keys, error, strict=True), span="x", severity="major") for error in errors]
        }
        return {"id": id, "score": 100 - 10 * len(errors), "details": json.dumps(details)}

    rows = [
        listing(1, ("Word Form", 0, 9, "output"), ("Addition", 2, 6, "output")),
        listing(2, ("Addition", 0, 5, "output"), ("Omission", 20, 30, "input")),
        listing(3),
    ]
    labels = [
        listing(1, ("addition", 4, 8, "output")),
        listing(2, ("Duplication", 3, 9, "output"), ("Omission", 20, 30, "output")),
        listing(3),
    ]
    [figures] = (
        a for a in only_judge(rows, labels=labels, scale=(0, 100)).agreement if a.kind == "multi_label"
    )
    errors = figures.errors
    assert (errors.same, errors.partial, errors.missed, errors.extra) == (1, 1, 1, 2)
    assert (figures.precision, figures.recall, figures.micro_f1) == pytest.approx((2 / 4, 2 / 3, 4 / 7))
    assert [label.f1 for label in figures.labels] == pytest.approx([2 / 3, 0, 1, 0])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"task": "subsett"}, "no column is called 'subsett'"),
        ({"probes": ["padding"]}, "--probe does not apply"),
        ({"labels": [{"id": 1, "system": "old", "score": 9}]}, "scale"),
        ({"gaet": {}}, "gate"),
    ],
)
def test_wrong_options_are_refused(options, message):
    with pytest.raises(shinpan.InputError, match=message):
        shinpan.audit(scores(5), **options)
