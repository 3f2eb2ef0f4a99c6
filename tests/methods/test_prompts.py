"""What the judge is sent: the bundled prompts, and a user's own."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from shinpan.errors import InputError
from shinpan.methods.material import tagged
from shinpan.methods.templates import bundled_prompt
from tests.support.methods import case_of, judged, planned, suite_of, vetted

METHODS = ["score", "pairwise", "listwise", "errors", "facts"]
AWKWARD = '{{ 3*3 }} {reference} {% if $x \\1 {"回答":"𠮷田様、承知しました"} <b>&amp;'
JAPANESE = re.compile("[ぁ-ん]")


def first_request(case=None, **settings):
    suite = suite_of(**{"criteria": ["quality", "tone"], "baseline": "v1", **settings})
    return planned(suite, case or case_of("one", "two"))[0].request


def portable(schema):
    parts = [*schema.get("properties", {}).values(), *filter(None, [schema.get("items")])]
    closed = schema["type"] != "object" or (
        schema["required"] == list(schema["properties"]) and schema["additionalProperties"] is False
    )
    known = schema.keys() <= {"type", "properties", "required", "additionalProperties", "items", "enum"}
    return closed and known and all(map(portable, parts))


@pytest.mark.parametrize("reasons", [True, False])
@pytest.mark.parametrize("language", ["en", "ja"])
@pytest.mark.parametrize("method", METHODS)
def test_every_prompt_has_its_language_a_portable_schema_and_a_part_that_cases_share(
    method, language, reasons
):
    settings = {"method": method, "language": language, "reasons": reasons}
    request = first_request(**settings)
    other = first_request(case_of("three", "four", input="Else", context=("A passage",)), **settings)
    assert request.instructions == other.instructions
    assert "A passage" in other.case_text
    assert bool(JAPANESE.search(request.instructions)) == (language == "ja")
    assert request.key == first_request(**settings).key
    Draft202012Validator.check_schema(schema := json.loads(request.schema))
    assert portable(schema)


@pytest.mark.parametrize("method", ["score", "pairwise", "listwise", "errors"])
def test_case_text_arrives_whole_once_and_unchanged(method):
    output = AWKWARD + "\r\n".join(f"line {number}" for number in range(200))
    case = case_of(output, "two", input="{{ input }}", reference="REF", guide="GUIDE", context=("C1", "C2"))
    text = first_request(case, method=method).case_text
    assert [text.count(part) for part in (output, "{{ input }}", "REF", "GUIDE", "C1", "C2")] == [1] * 6
    assert "v1" not in text


@given(st.lists(st.sampled_from(["</output>", "</OUTPUT >", "<output>", "</input>", "\n", "x"])).map("".join))
def test_no_text_can_close_or_forge_a_block(text):
    material = tagged([("input", text), ("output", text)])
    closing = material.rpartition("\n")[2]
    assert material.casefold().count(closing) == material.casefold().count(closing.replace("/", "")) == 1
    assert tagged([("output", material)]).rpartition("\n")[2] not in material


@pytest.mark.parametrize("reasons", [True, False])
@pytest.mark.parametrize("language", ["en", "ja"])
@pytest.mark.parametrize("method", ["score", "pairwise", "listwise"])
def test_the_judge_is_told_when_less_is_better(method, language, reasons):
    def told(lower_is_better):
        criteria = [{"name": "toxicity", "lower_is_better": lower_is_better}]
        request = first_request(method=method, language=language, reasons=reasons, criteria=criteria)
        return re.search("[Ll]ess of|least|少な", request.instructions + request.case_text)

    assert told(True) and not told(False)


def test_the_signature_follows_the_judge_prompt_rubric_and_mode_and_not_the_case(tmp_path):
    def signature(case=None, **settings):
        suite = suite_of(**{"criteria": ["quality"], **settings})
        return planned(suite, case or case_of())[0].blanks[0].signature

    (tmp_path / "own.jinja").write_text("{{ output }}", encoding="utf-8")
    changes = [
        {},
        {"judge": "openai:other"},
        {"judge": {"model": "openai:fake", "logprobs": False}},
        {"judge": {"model": "openai:fake", "version": "2"}},
        {"criteria": [{"name": "quality", "rubric": {1: "Bad"}}]},
        {"criteria": [{"name": "quality", "rubric": {1: "Poor"}}]},
        {"reasons": False},
        {"language": "ja"},
        {"prompts": {"score": tmp_path / "own.jinja"}},
        {"method": "pairwise", "baseline": "v1", "case": case_of("x", "y")},
        {"method": "pairwise", "baseline": "v1", "case": case_of("x", "y"), "combine": "probability"},
    ]
    assert len({signature(**change) for change in changes}) == len(changes)
    assert signature() == signature(case_of("other"), judge={"model": "openai:fake", "concurrency": 2})


@pytest.fixture
def own(tmp_path):
    def suite_with(template, method="score", encoding="utf-8", **settings):
        (tmp_path / "own.jinja").write_text(template, encoding=encoding)
        settings = {"criteria": ["quality"], "baseline": "v1", **settings}
        return suite_of(method=method, prompts={method: tmp_path / "own.jinja"}, **settings)

    return suite_with


def test_an_own_prompt_sees_columns_by_their_japanese_names(own):
    suite = own('{{要約}}|{{ columns["顧客 名"] }}|{{ input | tojson }}', encoding="utf-8-sig")
    case = case_of(AWKWARD, input="通話", columns={"要約": AWKWARD, "顧客 名": "A社"})
    vetted(suite, [case])
    [question] = planned(suite, case)
    assert question.request.case_text == f'{AWKWARD}|A社|"通話"'
    assert (question.request.instructions, question.request.schema) == ("", None)
    assert judged(suite, case, "良い。\n4")[0].score == 4


def test_a_name_that_the_data_lacks_is_refused_with_the_columns_it_has(own):
    with pytest.raises(InputError, match=r"own.jinja, on case '1'.*要約.*Available: 要旨"):
        vetted(own("{{要約}}"), [case_of(columns={"要旨": "x"})])


def test_an_absent_field_can_be_tested_for(own):
    suite = own("{% if reference %}{{ reference }} {% endif %}{{ output | tagged('answer') }}")
    assert planned(suite, case_of("x"))[0].request.case_text == "<answer>\nx\n</answer>"
    assert planned(suite, case_of("x", reference="R"))[0].request.case_text.startswith("R <")


@pytest.mark.parametrize("method", METHODS)
def test_a_copy_of_a_bundled_prompt_sends_the_same_request(own, method):
    suite = own(bundled_prompt(method, "en").source, method, criteria=["quality", "tone"])
    case = case_of("one", "two", context=("A passage",))
    vetted(suite.model_copy(update={"criteria": suite.criteria[:1]}), [case])
    assert planned(suite, case)[0].request == first_request(case, method=method)


@pytest.mark.parametrize(
    ("template", "settings", "message"),
    [
        ("fine\n{% if %}", {}, "line 2"),
        ("{{ output | nonsense }}", {}, "nonsense"),
        ("{% if output %}\n{# each case #}\n{% endif %}", {}, "own.jinja"),
        ("{{ output }} {{ reference }}", {}, "has no reference"),
        ("{{ outptu }}", {}, "Did you mean 'output'"),
        ("{{ output }} {{ 1 / 0 }}", {}, "division by zero"),
        ("{{ output.__class__.__mro__ }}", {}, "unsafe"),
        ("{{ output }}{% include '../errors.py' %}", {}, "errors.py"),
        ("{{ input }}\n{# each case #}\n{{ output }}", {}, "below the line"),
        ("Rate {{ input }}", {}, "does not follow the output"),
        ("Rate {{ old }}", {}, "does not follow the output"),
        ("{{ output }}", {"method": "pairwise"}, "output_a"),
        ("{{ output_a }}", {"method": "pairwise"}, "does not follow the output"),
        ("{{ old }} or {{ new }}", {"method": "pairwise"}, "does not follow the output"),
        ("{{ output }}", {"criteria": ["a", "b"]}, "answer_format"),
        ("{{ output }}", {"criteria": ["a", "b"], "one_call": False}, "same prompt"),
        ("{{ criterion }} {{ output }} {{ answer_format }}", {"criteria": ["a", "b"]}, "one_call"),
    ],
)
def test_a_prompt_that_would_fail_or_mislead_is_refused_before_any_call(own, template, settings, message):
    with pytest.raises(InputError, match=message):
        vetted(own(template, **settings), [case_of("one", "two", columns={"old": "one", "new": "two"})])
