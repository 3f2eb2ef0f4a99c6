import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shinpan.errors import InputError
from shinpan.suite.load import load_suite, suite_schema
from shinpan.suite.schema import Suite
from shinpan.suite.yaml_file import parse_yaml

SUITE = """\
data: calls.csv
systems: {v1: summary_v1, v2: summary_v2}
baseline: v1
language: ja
criteria:
  - {name: accuracy, description: 通話にある内容だけを丁寧な言葉で述べている。, weight: 0.7}
  - {name: no, description: Has no needless words., rubric: {1: Wordy., 5: Tight.}}
judge:
  model: openai:gpt-oss-120b
  base_url: http://127.0.0.1:8000/v1
"""


def load(folder, text, encoding="utf-8"):
    (folder / "s.yaml").write_bytes(text.encode(encoding))
    return load_suite(folder / "s.yaml")


def test_defaults_are_filled_in_and_paths_are_beside_the_suite(tmp_path):
    suite = load(tmp_path, SUITE)
    assert (suite.name, suite.data) == ("s", tmp_path / "calls.csv")
    assert [(each.name, each.method, each.scale) for each in suite.criteria] == [
        ("accuracy", "score", (1, 5)),
        ("no", "score", (1, 5)),
    ]
    assert [level.score for level in suite.criteria[1].rubric.levels] == [1, 5]
    assert suite.judges[0].name == "openai:gpt-oss-120b"
    assert load_suite(suite) == suite


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp932"])
def test_the_encoding_of_the_file_does_not_matter(tmp_path, encoding):
    assert load(tmp_path, SUITE.replace("\n", "\r\n"), encoding) == load(tmp_path, SUITE)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("repeat: 2", "line 11: repeat: unknown key. Did you mean 'repeats'?"),
        ("  concurency: 3", "line 11: judge.concurency: unknown key. Did you mean 'concurrency'?"),
        ("  api_key: sk-secret", "`api_key_env`"),
        ("repeats: 0", "line 11: repeats: should be greater than 0"),
        ("gate: {min: {acuracy: 4}}", "Did you mean 'accuracy'?"),
        ("gate: {min: {accuracy: 80}}", "within its scale"),
        ("gate: {margin: .nan}", "gate.margin"),
        ("cascade: true", "two stages"),
        ("stop_early: true\nlabels: human.csv", "cannot go with `labels`"),
        ("judges: [local]", "Keep one of the two"),
        ("baseline: v2", "line 11: not valid YAML"),
        ("\tseed: 1", "not valid YAML"),
        ("name: " + "[" * 100 + "]" * 100, "nested deeper"),
        ("name: &self [*self]", "aliases expand"),
    ],
)
def test_a_mistake_is_named_with_its_place_and_remedy(tmp_path, change, message):
    with pytest.raises(InputError) as raised:
        load(tmp_path, SUITE + change + "\n")
    assert str(raised.value).startswith(str(tmp_path / "s.yaml"))
    assert message in str(raised.value)
    assert "sk-secret" not in str(raised.value)


def test_an_alias_bomb_is_refused_without_being_expanded():
    lines = ["a0: &a0 [x, x]"] + [f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]" for n in range(1, 60)]
    with pytest.raises(InputError, match="aliases expand"):
        parse_yaml("\n".join(lines), "bomb.yaml")


def test_a_model_without_its_provider_is_refused():
    with pytest.raises(InputError, match=r"judge\.model: 'gpt-oss' names no provider"):
        load_suite({"data": "a.csv", "method": "errors", "judge": "gpt-oss"})


def test_a_mistake_in_a_rubric_file_names_that_file(tmp_path):
    (tmp_path / "r.yaml").write_text("levels:\n  - {score: 1, descripton: Bad.}\n")
    with pytest.raises(InputError, match=r"r\.yaml, line 2: levels\[1\]\.descripton: unknown key"):
        load(tmp_path, SUITE.replace("{1: Wordy., 5: Tight.}", "r.yaml"))


def test_the_schema_accepts_the_short_forms_and_rejects_unknown_keys():
    validator = jsonschema.Draft202012Validator(suite_schema())
    short = {"data": "a.csv", "judge": "local:", "systems": ["a", "b"], "criteria": ["tone"], "cascade": True}
    assert validator.is_valid(short)
    assert not validator.is_valid(short | {"critera": []})
    assert not validator.is_valid(short | {"judge": {"model": "local:", "concurency": 2}})


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 9) | st.sampled_from(["a", "local:", "errors", ""]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["name", "model", "method", "rubric", "stages", 1]), inner)
    ),
    max_leaves=6,
)


@given(st.dictionaries(st.sampled_from(["judge", *Suite.model_fields]), VALUES, max_size=4))
def test_any_value_gives_a_suite_or_an_input_error(written):
    try:
        assert isinstance(load_suite({"data": "a.csv", "criteria": ["tone"]} | written), Suite)
    except InputError as error:
        assert str(error).startswith("The suite")
