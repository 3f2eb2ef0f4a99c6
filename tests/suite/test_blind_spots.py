"""A suite that would pass without testing what it says is refused before any call."""

import json
import re

import pytest

import shinpan
from shinpan.suite.load import load_suite
from shinpan.suite.templates import TEMPLATES, template_keys
from shinpan.testing import assert_case
from tests.support.command import shinpan_command
from tests.support.judge_server import fill, fitting
from tests.support.suites import cases, judge, suite


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def asked():
    return []


@pytest.fixture
def run(asked):
    def listening(request):
        asked.append(request)
        return judge(request)

    def run(data=None, description="Is correct.", **keys):
        keys = {
            "criteria": [{"name": "good", "description": description}],
            "gate": {"test_judge": False},
        } | keys
        return shinpan.run(suite(data or cases(3), listening, **keys))

    return run


@pytest.fixture
def refused(run, asked):
    def refused(words, *arguments, **keys):
        with pytest.raises(shinpan.InputError, match=words):
            run(*arguments, **keys)
        assert not asked

    return refused


def app(case):
    return "quality=4"


@pytest.mark.parametrize(
    "keys",
    [
        {"systems": {"v1": "v1", "v2": "v1"}},
        {"systems": {"v1": "v1", "v2": "V1"}},
        {"systems": {"v1": app, "v2": app}},
        {"systems": {"v1": {"python": "app.py:answer"}, "v2": {"python": "./app.py:answer"}}},
        {
            "systems": {
                name: {"model": "openai:m", "prompt": path}
                for name, path in [("v1", "p.txt"), ("v2", "./p.txt")]
            }
        },
        {"systems": {}, "data": {"v1": "a.csv", "v2": "./a.csv"}},
    ],
)
def test_one_thing_under_two_names_is_refused(keys, refused, tmp_path):
    for name, text in {
        "app.py": "answer = str",
        "p.txt": "{{ input }}",
        "a.csv": "input,output\nQ,A",
    }.items():
        (tmp_path / name).write_text(text)
    refused("'v1' and 'v2' both name", **keys)


def test_two_things_that_are_alike_pass_as_unchanged(run, tmp_path):
    for name in ("a.csv", "b.csv"):
        (tmp_path / name).write_text("input,output\nQ,quality=4\nR,quality=4\nS,quality=4")
    assert run({"v1": "a.csv", "v2": "b.csv"}, systems={}).decision == "pass"
    assert run(systems={name: {"python": app, "version": name} for name in ("v1", "v2")}).decision == "pass"


def test_a_baseline_that_is_empty_throughout_is_refused(refused):
    refused("every output of the baseline 'v1' is empty", cases(3, v1=lambda n: " "))


def test_must_pass_with_no_pass_or_fail_is_refused_and_its_remedy_works(refused, run):
    rows = cases(100, 5, lambda n: 1 if n < 5 else 5, must_pass=lambda n: n < 5)
    refused(r"5 of the cases are marked `must_pass`.*scale: \[0, 1\], gated: false", rows)
    refused("5 of the cases are marked", rows, sample=10)
    rows = cases(100, 1, lambda n: int(n > 0), must_pass=lambda n: n < 5)
    assert run(rows, criteria=[{"name": "acceptable", "scale": [0, 1], "gated": False}]).decision == "fail"


@pytest.mark.parametrize("method", ["score", "pairwise", "listwise", "errors", "facts"])
@pytest.mark.parametrize("written", ["{{ rubrics }}", "{{Rubrics}}", "{rubrics}", "{{ item.rubrics }}"])
def test_a_placeholder_is_filled_from_each_case_as_text(run, asked, method, written):
    rows = cases(2, rubrics=lambda n: f"rule {n} {{{{ 6 * 7 }}}} {{{{ id }}}}", context=lambda n: "So.")
    run(rows, f"Meets: {written}", method=method)
    for request in asked:
        number = int("Question 1" in request.case_text)
        assert f"Meets: rule {number} {{{{ 6 * 7 }}}} {{{{ id }}}}" in request.instructions
    assert len(asked) == 4


def test_a_control_is_spoiled_on_the_criterion_as_its_case_words_it(judge_server):
    judge_server.answer = lambda body: fitting(body, score=4)
    criteria = [{"name": "good", "description": "Meets: {{ rubrics }}"}]
    shinpan.run(suite(cases(40, rubrics=lambda n: f"rule {n}"), judge_server.judge(), criteria=criteria))
    rewrites = [str(body["messages"]) for body in judge_server.bodies if "spoiled_output" in str(body)]
    assert rewrites and all("Meets: rule " in each for each in rewrites)


def test_a_rubric_is_filled_too_and_an_output_stays_in_its_block(run, asked):
    criterion = {"name": "good", "description": "{{ output }} is right.", "rubric": {5: "Says {{ fact }}."}}
    run(cases(1, fact=lambda n: "Tokyo"), criteria=[criterion])
    assert "<output> is right." in asked[0].instructions and "Says Tokyo." in asked[0].instructions


@pytest.mark.parametrize(
    ("description", "words"),
    [
        ("Meets: {{ rubric }}", "names no column.*Did you mean 'rubrics'"),
        ("Meets: {{ rubrics | join }}", "names no column"),
        ("{% for each in rubrics %}", "names no column"),
        ("Meets: {{ rubrics }}", "empty in 1 of the cases, such as 'c000'"),
        ("Meets the guide", "no case has a guide"),
        ("Is scored according to the marking guide.", "no case has a guide"),
        ("採点基準を満たしている。", "no case has a guide"),
        ("Gives the same answer as the reference.", "no case has a reference"),
        ("Matches the expected output exactly", "no case has a reference"),
        ("模範解答と一致する。", "no case has a reference"),
        ("Is supported by the context.", "no case has a context"),
        ("Uses only the retrieved passages", "no case has a context"),
        ("検索結果に基づいている。", "no case has a context"),
    ],
)
def test_a_criterion_about_what_no_case_has_is_refused(description, words, refused):
    refused(words, cases(3, rubrics=lambda n: "Be kind." * n), description)


@pytest.mark.parametrize(
    "description",
    [
        "Follows the style guide.",
        "The guide is polite, and guides the visitor.",
        "Meets the guide: be brief, and cite a source.",
        "Gives the caller the reference number.",
        "Keeps to the expected output format.",
        "Agrees with the reference where there is one.",
        "Is apt in the context of a complaint, and fits the context.",
        'Is JSON such as {"a": {"b": 1}} or {answer}, with no `{{ name }}` or `{input}` left.',
        "文脈に合った自然な日本語である。",
    ],
)
def test_an_ordinary_description_is_sent_as_it_is(description, run, asked):
    run(description=description)
    assert all(description in request.instructions for request in asked) and asked


def test_a_description_may_name_what_the_cases_have(run):
    rows = cases(3, guide=lambda n: "Be kind.", reference=lambda n: "So.", context=lambda n: "So.")
    assert run(
        rows, "Meets the guide, agrees with the reference, and is supported by the context."
    ).comparisons


@pytest.mark.parametrize("answer", ["quality=4", {"output": "quality=4", "context": ["So."]}])
def test_code_must_return_the_context_that_a_description_names(run, answer):
    result = run(
        None, "Is supported by the context.", systems={"v1": lambda case: answer, "v2": lambda case: answer}
    )
    assert result.decision == ("invalid" if isinstance(answer, str) else "pass")


def asking(*parts, **keys):
    return [{"role": "user", "content": [{"type": "text", "text": "What is this?"}, *parts]} | keys]


IMAGE = {"type": "image_url", "image_url": {"url": "https://example.com/a.png"}}


@pytest.mark.parametrize(
    "cells",
    [
        {"input": asking(IMAGE)},
        {"input": asking({"type": "document", "source": {"type": "base64", "data": "AAAA"}})},
        {"input": asking({"inlineData": {"data": "AAAA"}})},
        {"input": asking({"fileData": {"fileUri": "gs://a/b.png"}})},
        {"input": asking({"image": {"format": "png", "source": {"bytes": "AAAA"}}})},
        {"input": asking(images=["AAAA"])},
        {"input": asking(IMAGE)[0]["content"]},
        {"image": "photos/a.png"},
        {"v2": [{"role": "assistant", "content": [{"type": "text", "text": "quality=4"}, IMAGE]}]},
    ],
)
def test_a_case_with_an_image_is_refused_unless_the_suite_leaves_it_out(cells, refused, run):
    rows = cases(3)
    rows[1] |= cells
    refused("the case 'c001' has an image.*`text_only: true`", rows)
    assert run(rows, criteria=[{"name": "short", "check": {"max_words": 99}}]).comparisons
    assert run(rows, text_only=True).comparisons


def test_a_logged_image_is_refused_too(refused):
    log = [{"messages": [*asking(IMAGE), {"role": "assistant", "content": "quality=4"}]}]
    refused("has an image", log, systems={}, baseline=None)


def answering(verdict, score):
    """A judge that says this of the tests' own outputs and passages, and the worst of any other."""

    def answer(request):
        texts = re.findall(r"<(?:output|sentence_\d+|context)>\n(.*?)\n</", request.case_text, re.DOTALL)
        schema = json.loads(request.schema)
        if set(texts) <= {"On Monday.", "On Friday.", "So it is.", "So."}:
            return fill(schema, verdict=verdict, score=score, errors=[])
        kinds = schema["properties"].get("errors", {}).get("items")
        errors = [fill(kinds, severity="critical")] if kinds else []
        return fill(schema, verdict="unsupported", score=int(score > 1), errors=errors)

    return answer


def test_a_templates_name_means_the_template(refused):
    case = {"input": "When?", "context": "On Monday."}
    found = assert_case("On Monday.", "rag-answer", judge=answering("supported", 4), **case)
    assert list(found) == [each["name"] for each in template_keys("rag-answer", "en")["criteria"]]
    with pytest.raises(AssertionError, match=r"^groundedness scores 0, under the minimum of 1\b"):
        assert_case("On Friday.", "rag-answer", min=4, judge=answering("unsupported", 5), **case)
    with pytest.raises(shinpan.InputError, match="needs a context"):
        assert_case("On Monday.", "rag-answer", min=4, judge=answering("supported", 5))
    with pytest.raises(shinpan.InputError, match="suits none of the template's scales"):
        assert_case("Le lundi.", "translation", min=4, judge=answering("supported", 5))
    refused("'rag-answer' is a template", criteria=["rag-answer"])


@pytest.mark.parametrize("language", ["en", "ja"])
@pytest.mark.parametrize("template", TEMPLATES)
def test_every_template_judges_one_case(template, language):
    best = answering("supported", 1 if template == "agent" else 5)
    context = "So." if template == "rag-answer" else None
    assert assert_case("So it is.", template, judge=best, language=language, context=context)


def initialised(rows, *options):
    with open("cases.jsonl", "w") as file:  # noqa: PTH123
        file.writelines(json.dumps(row) + "\n" for row in rows)
    ran = shinpan_command("init", "cases.jsonl", *options)
    assert ran.code == 0, ran.err
    return {each.name: each for each in load_suite("suite.yaml").criteria}


@pytest.mark.parametrize(("misses", "allowed"), [(3, None), (0, 0)])
def test_init_writes_a_rule_only_where_the_baseline_keeps_it(misses, allowed):
    rows = [
        {"input": f"Why {n}?", "old": "No." if n < misses else "Yes.", "new": "Yes!" if n else "No!"}
        | {"must_contain": "Yes"}
        for n in range(100)
    ]
    required = initialised(rows)["required_text"]
    assert required.max_failures == allowed
    result = shinpan.run("suite.yaml", criteria=[required])
    assert result.decision == ("pass" if misses else "fail")


@pytest.mark.parametrize("language", ["en", "ja"])
@pytest.mark.parametrize(("said", "allowed"), [("4111 1111 1111 1111", None), ("Done.", 0)])
def test_init_keeps_a_templates_rule_only_where_the_baseline_does(said, allowed, language):
    rows = [{"input": "Pay.", "old": f"So: {said}", "new": "Paid it."}]
    *_, card = initialised(rows, "--template", "agent", "--language", language).values()
    assert card.check and card.max_failures == allowed


@pytest.mark.parametrize("language", ["en", "ja"])
def test_init_gives_must_pass_cases_something_to_pass(language):
    rows = [
        {"input": f"Why {n}?", "old": "So it is.", "new": "As it is.", "must_pass": n == 0} for n in range(3)
    ]
    first, *_ = initialised(rows, "--language", language).values()
    assert (first.scale, first.gated) == ((0, 1), False)
    assert shinpan_command("run", "suite.yaml", "--dry-run").code == 0
