import pytest
import sacrebleu
from hypothesis import given
from hypothesis import strategies as st
from rouge_score.rouge_scorer import RougeScorer

from shinpan.errors import InputError
from shinpan.methods.metrics import reference_metrics
from tests.support.methods import case_of, computed, suite_of, vetted

ORDER = {
    "type": "object",
    "required": ["n"],
    "properties": {"n": {"$ref": "#/$defs/n"}},
    "$defs": {"n": {"type": "integer"}},
}


def checked(check):
    return suite_of(criteria=[{"name": "form", "check": check}])


@pytest.mark.parametrize(
    ("check", "passing", "failing"),
    [
        (
            {"json_schema": ORDER},
            ['{"n": 1}'],
            ['{"n": "1"}', "{}", "n is 1", "", '{"n": NaN}', "[" * 100_000],
        ),
        ({"json_schema": {}}, ["[1]"], ["nope"]),
        ({"pattern": r"^\d{3}-"}, ["123-4567"], ["x123-"]),
        ({"required": ["返金", "ID"]}, ["ＩＤ 1 に返金"], ["返金"]),
        ({"forbidden": ["100%"]}, ["almost"], ["１００％です"]),
        ({"min_characters": 2, "max_characters": 3}, ["𠮷田", "abc"], ["a", "abcd"]),
        ({"min_words": 2, "max_words": 4}, ["返金は明日です。"], ["返金", "one two three four five"]),
        ({"max_words": 0}, [""], ["one"]),
        (
            {"citations": True},
            [
                "Yes [1].",
                "Yes [2, 3]",
                "はい【資料1】",
                "出典：規約",
                "See https://example.com/a",
                "Yes (Smith et al., 2020).",
            ],
            ["Yes.", "In 2020 (probably).", "[note]", "items[0] is first"],
        ),
    ],
)
def test_a_check_is_a_pass_or_fail_criterion(check, passing, failing):
    suite, case = checked(check), case_of(*passing, *failing)
    vetted(suite, [case])
    rows = computed(suite, case)
    assert [row.score for row in rows] == [1] * len(passing) + [0] * len(failing)
    assert all(row.reason for row in rows[len(passing) :])
    assert {(row.method, row.judge, row.scale_max) for row in rows} == {("check", None, 1)}


@pytest.mark.parametrize(
    ("check", "message"),
    [
        ({"name": "nothing"}, "tests nothing"),
        ({"pattern": "("}, "not a regular expression"),
        ({"forbidden": [""]}, "empty text"),
        ({"min_words": 5, "max_words": 2}, "min_words"),
        ({"json_schema": {"type": "objet"}}, "objet"),
        ({"json_schema": {"pattern": "("}}, "regex"),
        ({"json_schema": {"$schema": 5}}, "json_schema"),
        ({"json_schema": {"items": {"$ref": "#/$defs/absent"}}}, "absent"),
    ],
)
def test_a_check_that_cannot_work_is_refused_up_front(check, message):
    with pytest.raises(InputError, match=message):
        vetted(checked(check), [case_of()])


def test_a_remote_reference_is_refused_and_never_fetched(judge_server):
    fetched = []
    judge_server.runner.server.connection_made = lambda *_: fetched.append(True)
    with pytest.raises(InputError, match="nothing is fetched"):
        vetted(checked({"json_schema": {"items": {"$ref": f"{judge_server.base_url}/s.json"}}}), [case_of()])
    assert not fetched


def test_a_rows_hash_follows_the_output_and_the_check():
    def hash_of(limit, output):
        return computed(checked({"max_words": limit}), case_of(output))[0].hash

    assert len({hash_of(5, "x"), hash_of(5, "x"), hash_of(5, "y"), hash_of(6, "x")}) == 3


def test_japanese_is_compared_by_its_words():
    assert set(reference_metrics(["bleu", "rouge"], "返金は明日です", "返金は明日です").values()) == {1}
    assert reference_metrics(["rouge"], "AIは安全", "AIは危険")["ROUGE-1"] == pytest.approx(2 / 3)
    assert set(reference_metrics(["bleu", "rouge"], "", "返金").values()) == {0}


def test_plain_english_gives_the_libraries_own_figures():
    output, reference = "the cat sat on the red mat all day", "the cat sat on the mat for a day"
    found = reference_metrics(["bleu", "rouge"], output, reference)
    assert found["BLEU"] == pytest.approx(sacrebleu.sentence_bleu(output, [reference]).score / 100)
    assert found["ROUGE-L"] == RougeScorer(["rougeL"]).score(reference, output)["rougeL"].fmeasure


def test_metrics_name_their_tokenizer_and_need_a_reference():
    suite = suite_of(criteria=["quality"], metrics=["bleu"])
    [row] = computed(suite, case_of("a b", reference="a b"))
    assert (row.criterion, row.method, row.score) == ("BLEU (ICU words)", "metric", 1)
    assert computed(suite, case_of("a b")) == []


SENTENCES = st.lists(st.sampled_from(["a", "b", "cat", "the", "42"]), max_size=12).map(" ".join)


@given(SENTENCES, SENTENCES)
def test_rouge_agrees_with_rouge_score(output, reference):
    expected = RougeScorer(["rouge1", "rouge2", "rougeL"]).score(reference, output)
    found = reference_metrics(["rouge"], output, reference)
    assert list(found.values()) == pytest.approx([each.fmeasure for each in expected.values()])
