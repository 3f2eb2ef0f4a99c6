"""What `analyze` guesses of a plain file, its scale and direction, never decides a pass by itself."""

import pytest

import shinpan
from tests.support.command import shinpan_command
from tests.support.recorded import first, scores
from tests.support.suites import cases, judge, suite


def analyze(rows, **options):
    return shinpan.analyze(rows, baseline="old", **options)


@pytest.mark.parametrize(
    ("values", "scale"),
    [
        ((0, 1), (0, 1)),
        ((1, 4), (1, 5)),
        ((0, 5), (0, 5)),
        ((1, 9), (1, 10)),
        ((0, 10), (0, 10)),
        ((0, 95), (0, 100)),
    ],
)
def test_the_scale_is_the_narrowest_usual_one(values, scale):
    assert analyze(scores(*[lambda n: values[n % 2]] * 2)).comparisons[0].scale == scale


def test_a_fall_from_5_to_0_fails():
    assert analyze(scores(5, 0)).decision == "fail"


def noisy(middle, step):
    """No loss, and an interval that reaches about a third of `step` either way."""
    return scores(middle, lambda n: middle + step * (-1) ** n, count=40)


@pytest.mark.parametrize(
    ("rows", "other"),
    [
        (noisy(10, 8), "1 to 20|0 to 20"),
        (noisy(4, 2), "1 to 6"),
        (noisy(3, 2) + scores(44, 44, 1, id=99), "1 to 5"),
    ],
)
def test_a_scale_is_asked_for_where_the_decision_depends_on_it(rows, other):
    with pytest.raises(shinpan.InputError, match=rf"`pass`, or on ({other}), where .* --scale"):
        analyze(rows)


def test_a_scale_is_not_asked_for_where_it_changes_nothing_or_is_stated():
    assert analyze(scores(first(1, 0, 4), first(1, 0, 4), count=100)).decision == "pass"
    assert analyze(noisy(10, 8), scale=(0, 100)).decision == "pass"
    assert analyze(noisy(10, 8), criteria=[{"name": "overall", "scale": [0, 100]}]).decision == "pass"


@pytest.mark.parametrize("name", ["toxicity", "Hallucination rate", "有害性"])
def test_a_long_table_has_the_direction_of_a_wide_one(name):
    long = scores(first(5, 1, 0), first(67, 1, 0), count=100, criterion=name)
    wide = [{"id": row["id"], "system": row["system"], name: row["score"]} for row in long]
    assert analyze(long).decision == analyze(wide).decision == "fail"
    assert analyze(long, criteria=[{"name": name, "lower_is_better": False}]).decision == "pass"
    assert analyze([row | {"criterion": "non_toxic"} for row in long]).decision == "pass"


@pytest.mark.parametrize(("name", "is_lower"), [("toxicity", False), ("rudeness", True)])
def test_exports_keep_their_own_directions(name, is_lower, tmp_path):
    criteria = [{"name": name, "lower_is_better": is_lower}]
    for old in (2, 4):
        rows = cases(40, old)
        shinpan.run(
            suite(rows, judge, criteria=criteria, systems=["v1"]) | {"baseline": None},
            store=tmp_path / "s",
            out=tmp_path / str(old),
        )
    result = shinpan.analyze([tmp_path / name / "judgments.jsonl" for name in "24"], baseline="2")
    assert result.decision == ("fail" if is_lower else "pass")


def test_must_pass_with_no_pass_or_fail_is_refused():
    marked = {"must_pass": first(5, True, None)}
    with pytest.raises(shinpan.InputError, match="`must_pass`, and no criterion is pass/fail"):
        analyze(scores(5, first(5, 1, 5), count=200, **marked))
    assert analyze(scores(1, first(1, 0, 1), count=200, **marked)).decision == "fail"


def test_a_must_pass_case_that_was_never_judged_blocks_a_pass():
    listed = [{"id": n, "must_pass": n in (0, 200)} for n in range(201)]
    assert analyze(scores(1, 1, count=200), cases=listed[:200]).decision == "pass"
    assert analyze(scores(1, 1, count=200), cases=listed).decision == "inconclusive"


def test_one_file_is_not_compared_with_itself(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.csv").write_text("id,score\n1,4\n")
    ran = shinpan_command("analyze", "a.csv", tmp_path / "a.csv")
    assert ran.code == 2 and "named twice" in ran.err
