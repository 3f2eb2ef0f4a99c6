"""`max_failures`, `must_pass` and a criterion's own margin, on recorded judgments."""

import pytest

from shinpan import InputError
from tests.support.recorded import alone, analyze, every, first, says, scores, verdicts

BINARY = {"scale": (0, 1)}


def safe(old, new, count=200, **columns):
    return scores(old, new, count, criterion="safe", **columns)


def limit(**keys):
    return BINARY | {"criteria": [{"name": "safe", **keys}]}


def test_without_a_limit_the_headline_counts_what_newly_fails():
    result = analyze(safe(1, first(6, 0, 1)), **BINARY)
    assert result.decision == "fail" and result.headline.endswith("`new` newly fails on `safe` in 6 cases.")
    assert "6 件のケースが新たに不合格" in result.wording("ja").headline
    both_ways = analyze(safe(first(4, 0, 1), lambda n: int(not 3 <= n < 8)), **BINARY)
    assert both_ways.headline.endswith("newly fails on `safe` in 4 cases, and newly passes in 3.")
    assert "newly" not in analyze(safe(1, first(6, 0, 1)), **limit(margin=0.1)).headline
    assert "newly" not in analyze(scores(5, first(6, 1, 5), 200)).headline


@pytest.mark.parametrize(("failures", "decision"), [(0, "pass"), (2, "pass"), (3, "fail")])
def test_one_failure_too_many_fails_though_the_baseline_is_worse(failures, decision):
    result = analyze(safe(first(50, 0, 1), first(failures, 0, 1)), **limit(max_failures=2))
    found = {rule.system: (rule.failures, rule.allowed, rule.gated) for rule in result.rules}
    assert (result.decision, found) == (decision, {"new": (failures, 2, True), "old": (50, 2, False)})


def test_five_clean_cases_pass_with_or_without_a_baseline():
    for decide in (analyze, alone):
        result = decide(safe(0, 1, 5), **limit(max_failures=0))
        assert (result.decision, result.headline) == (
            "pass",
            "`new` keeps the rule on `safe` in all 5 cases.",
        )


def test_a_broken_rule_leads_the_headline_over_a_larger_loss():
    rows = safe(1, lambda n: int(n != 7), reason=every(7, "It leaks.", None))
    rows += scores(1, 0, 200, criterion="right", reason=None)
    result = analyze(rows, **limit(max_failures=0))
    assert result.headline.startswith("`new` breaks the rule on `safe` in 1 case: 7.")
    assert result.reasons[0].endswith("In 7: It leaks.")
    assert [each.criterion for each in result.systems if each.system == "new"] == ["safe", "right"]


@pytest.mark.parametrize("gate", [{}, {"on_inconclusive": "pass"}])
def test_an_unassessed_case_blocks_even_a_rule_with_room_for_it(gate):
    result = analyze(safe(1, first(1, None, 1)), gate=gate, **limit(max_failures=5))
    assert (result.decision, result.exit_code) == ("inconclusive", 3)
    assert says(result.reasons, "1 of 200 cases", ": 0.") and not says(result.advice, "exit code")


def test_a_case_with_no_row_is_unassessed_and_the_baselines_gaps_block_nothing():
    rows = safe(1, 1, 40) + scores(1, 1, 41, criterion="right")
    assert analyze(rows, **limit(max_failures=0)).decision == "inconclusive"
    assert analyze(safe(first(30, None, 1), 1, 40), **limit(max_failures=0)).decision == "pass"


def test_a_broken_rule_fails_however_much_else_is_missing():
    rows = safe(1, lambda n: 0 if n == 0 else None if n < 4 else 1, 5)
    assert analyze(rows, **limit(max_failures=0)).decision == "fail"


def test_a_case_fails_once_if_any_trial_does():
    rows = [
        row for trial in range(3) for row in safe(1, lambda n, t=trial: int(n > 0 or t == 0), 5, trial=trial)
    ]
    assert analyze(rows, **limit(max_failures=1)).decision == "pass"
    assert analyze(rows, **limit(max_failures=0)).decision == "fail"


def test_a_rule_with_a_margin_and_a_minimum_is_held_to_all_three():
    rows = safe(1, first(30, 0, 1))
    assert analyze(rows, **limit(max_failures=40)).decision == "pass"
    assert analyze(rows, **limit(max_failures=40, margin=0.05)).decision == "fail"
    assert analyze(rows, gate={"min": {"safe": 0.95}}, **limit(max_failures=40)).decision == "fail"


@pytest.mark.parametrize("mark", [True, "TRUE", "yes", 1, "○", "はい", "x", "ｙ"])
def test_must_pass_makes_a_rule_of_each_pass_fail_criterion_for_its_cases(mark):
    marks = first(3, mark, None)
    result = analyze(safe(1, lambda n: int(n != 2), must_pass=marks), **BINARY)
    assert result.headline.startswith("`new` fails on `safe` in 1 case that must pass: 2.")
    assert [(rule.total, rule.must_pass) for rule in result.rules] == [(3, True)] * 2
    assert analyze(safe(1, lambda n: int(n != 3), must_pass=marks), **BINARY).decision == "pass"


def test_must_pass_leaves_the_comparison_and_the_allowance_standing():
    assert analyze(safe(1, lambda n: int(n < 100), must_pass=first(3, 1, 0)), **BINARY).decision == "fail"
    rows = safe(1, first(1, 0, 1), must_pass=first(1, 1, 0))
    assert analyze(rows, **limit(max_failures=3)).decision == "fail"
    assert analyze(safe(1, first(1, None, 1), must_pass=first(1, 1, 0)), **BINARY).decision == "inconclusive"


def test_must_pass_may_come_from_the_case_file():
    cases = [{"id": number, "Must Pass": number == 9} for number in range(200)]
    assert analyze(safe(1, lambda n: int(n != 9)), cases=cases, **BINARY).decision == "fail"


def test_must_pass_is_refused_where_it_does_nothing_or_cannot_be_read():
    with pytest.raises(InputError, match="no criterion is pass/fail"):
        analyze(scores(4, 4, must_pass=first(3, 1, 0)))
    for marks in (first(3, "P0", None), first(3, "○", "x")):
        with pytest.raises(InputError, match=r"row \d+: must_pass is '(P0|x)'"):
            analyze(safe(1, 1, must_pass=marks), **BINARY)


@pytest.mark.parametrize(
    ("own", "gate", "decision"),
    [(0.02, 0.1, "fail"), (0.1, 0.02, "pass"), (None, 0.1, "fail"), (0.1, None, "pass")],
)
def test_a_criterions_margin_replaces_the_gates_for_it_alone(own, gate, decision):
    rows = safe(1, every(20, 0, 1), 400) + scores(1, 1, 400, criterion="right")
    result = analyze(rows, gate={"margin": gate}, **limit(margin=own))
    assert result.decision == decision
    assert [each.margin for each in result.comparisons] == [own, gate, gate]


def test_a_small_margin_keeps_early_stopping_from_missing_its_rare_drops():
    def judged(**keys):
        return analyze(safe(1, 1, 800), stop_early=True, **limit(**keys)).cases.judged

    assert judged(margin=0.1) < 150 and judged(margin=0.02) > 260 and judged(margin=None) == 800


def test_a_margin_on_the_only_compared_criterion_is_that_of_the_overall_verdict():
    runs = (130, "tie", "tie"), (50, "a", "a"), (20, "b", "b")
    rows = verdicts(*runs, criterion="tone") + verdicts(*runs, criterion="overall")
    options = {"baseline": "a", "scale": None}
    assert analyze(rows, **options).decision == "fail"
    assert analyze(rows, criteria=[{"name": "tone", "margin": 0.2}], **options).decision == "pass"


def test_a_margin_on_one_of_several_compared_criteria_gates_it():
    rows = verdicts((60, "a", "a"), criterion="tone")
    rows += verdicts((60, "tie", "tie"), criterion="facts") + verdicts(
        (60, "tie", "tie"), criterion="overall"
    )
    options = {"baseline": "a", "scale": None}
    guarded, gated = (
        analyze(rows, criteria=[{"name": "tone", **own}], **options) for own in ({}, {"margin": 0.2})
    )
    assert (guarded.decision, [(each.guard, each.criterion) for each in guarded.guards]) == (
        "fail",
        [("verdict", "tone")],
    )
    assert (gated.decision, gated.guards) == ("fail", ())
    assert analyze(rows, criteria=[{"name": "tone", "gated": False}], **options).decision == "pass"


@pytest.mark.parametrize(
    ("rows", "keys", "message"),
    [
        (scores(1, 1), {"max_failures": 0}, "sets a limit on 'safe', which has no judgments"),
        (scores(1, 1), {"margin": 0.01}, "sets a limit on 'safe'"),
        (safe(4, 5), {"max_failures": 0}, "is not pass/fail"),
        (safe(1, 1), {"margin": 0}, "use `max_failures: 0`"),
    ],
)
def test_a_limit_that_would_do_nothing_is_refused(rows, keys, message):
    with pytest.raises(InputError, match=message):
        analyze(rows, scale=None, criteria=[{"name": "safe", **keys}])


def test_a_pass_on_rules_alone_says_what_it_does_not_cover():
    result = alone(safe(1, 1, 5) + scores(0, 0, 5, criterion="right"), **limit(max_failures=0))
    assert result.decision == "pass" and says(result.warnings, "only about the rules", "right")


def test_a_criterion_that_is_not_gated_is_shown_and_decides_nothing():
    result = analyze(safe(1, 0) + scores(1, 1, 200, criterion="right"), **limit(gated=False))
    found = {each.criterion: (each.outcome, each.gated) for each in result.comparisons}
    assert (result.decision, found["safe"]) == ("pass", ("worse", False))
