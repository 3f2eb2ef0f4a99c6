import pytest

from shinpan.errors import InputError
from tests.support.methods import case_of, suite_of, vetted

SCORED = {"criteria": ["quality"]}


@pytest.mark.parametrize(
    ("settings", "case", "message"),
    [
        ({**SCORED, "checks": [{"max_words": 5}]}, case_of(), "Make each a criterion"),
        ({**SCORED, "must_include": ["a date"]}, case_of(), "must_include"),
        ({**SCORED, "prompts": {"errors": "own.jinja"}}, case_of(), "prompts.errors"),
        ({**SCORED, "prompts": {"score": "absent.jinja"}}, case_of(), "no such file"),
        ({**SCORED, "metrics": ["bleu"]}, case_of(), "need a reference"),
        ({**SCORED, "metrics": ["rouge"]}, case_of(reference="word " * 100_001), "100,000 words"),
        ({"criteria": ["tone", "Tone"]}, case_of(), "capitals"),
        ({"method": "facts"}, case_of(), "needs a context"),
        ({"method": "facts"}, case_of("はい。" * 301, context=("x",)), "300 sentences"),
        ({"method": "listwise"}, case_of(*map(str, range(27))), "26 systems"),
        (
            {"method": "listwise", "baseline": "v1", "criteria": [{"name": "a", "method": "pairwise"}]},
            case_of(),
            "one of the two",
        ),
        ({"method": "errors", "must_include": ["x"], "may_omit": ["x"]}, case_of(), "under both"),
        ({"method": "errors", "severity": "matrix", "error_weights": {"big": 2}}, case_of(), "error_weights"),
        ({"method": "errors", "severity": "matrix", "error_types": {"Typo": "x"}}, case_of(), "error_types"),
        ({"method": "errors", "error_weights": {"any": 0}}, case_of(), "no error would count"),
    ],
)
def test_settings_that_cannot_work_are_refused(settings, case, message):
    with pytest.raises(InputError, match=message):
        vetted(suite_of(**settings), [case])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"criteria": [{"name": "quality", "scale": [1, 10]}]}, "no level descriptions"),
        ({"criteria": ["clear and correct"]}, "more than one thing"),
        ({"criteria": ["正確さと簡潔さ"]}, "more than one thing"),
        ({"method": "facts"}, "1 of the cases have no context"),
    ],
)
def test_doubtful_settings_are_warned_of(settings, message):
    [warning] = vetted(suite_of(**settings), [case_of(), case_of(context=("x",))])
    assert message in warning.en


def test_a_sound_suite_has_no_warnings():
    criteria = ["understanding", "分かりやすさ", {"name": "depth", "scale": [1, 10], "rubric": {1: "None"}}]
    assert vetted(suite_of(criteria=criteria), [case_of()]) == []
