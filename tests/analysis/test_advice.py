"""What an inconclusive result says would settle it."""

import shinpan
from shinpan.analysis.analyse import analyse
from shinpan.run_record import RunFacts
from shinpan.suite.schema import Rules
from tests.support.recorded import analyze, first, says, scores, table_of, verdicts

UNCLEAR = scores(3, lambda n: (2, 4, 2, 4, 3)[n % 5] - (n in (4, 9, 14)), 30)


def test_gaps_alone_are_settled_by_judging_them():
    result = analyze(scores(5, first(6, None, 5), 60))
    assert [(need.add, need.count) for need in result.needs] == [("missing", 6)]
    assert result.advice[0] == "Judge what is missing in 6 cases (12 calls). That would probably settle it."


def test_where_judging_the_gaps_is_not_enough_the_advice_adds_cases():
    result = shinpan.analyze(verdicts((68, "b", "b"), (88, "a", "a"), (36, "tie", "tie"), (8, None, None)))
    (need,) = result.needs
    assert (need.add, need.missing) == ("cases", 8) and 50 < need.count < 400
    assert result.advice[0].startswith("Judge what is missing in 8 cases, and add about")


def test_trials_are_advised_only_where_systems_sample():
    def ways(**facts):
        return {
            need.add
            for need in analyse(table_of(UNCLEAR), Rules(baseline="old"), RunFacts(**facts)).result.needs
        }

    assert (ways(), ways(samples=True)) == ({"cases"}, {"cases", "trials"})


def test_trials_that_never_differ_are_not_advised():
    steady = [row | {"trial": trial} for row in UNCLEAR for trial in range(2)]
    varied = [
        row | {"score": row["score"] + (2 * row["trial"] - 1) * (row["system"] == "old")} for row in steady
    ]
    assert [need.add for need in analyze(steady).needs] == ["cases"]
    assert "trials" in {need.add for need in analyze(varied).needs}


def test_a_small_set_leads_with_the_cases_that_got_worse_and_names_rules():
    result = analyze(scores(4, lambda n: {3: 3, 5: 1}.get(n, 4), 12))
    assert (
        result.headline
        == "`new` scored below `old` in 2 cases (5 and 3), but there are too few cases to decide."
    )
    assert says(result.advice, "A rule can gate a set of any size")
