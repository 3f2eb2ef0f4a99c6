"""A system is sent the case as it was meant, or the suite is refused."""

import json

import polars as pl
import pytest

import shinpan
from shinpan.errors import InputError
from tests.support.agents import checks_suite

ROW = {"id": 7, "input": "?", "vip": False, "items": ["茶", "rice"], "code": "007", "n": 2.5, "limit": None}
ANY = {"min_characters": 1}


@pytest.fixture
def sent(tmp_path, model_server):
    """Return the messages that a model with this prompt is sent."""

    def run(data, prompt=None, **settings):
        keys = {}
        if prompt is not None:
            keys["prompt"] = str(tmp_path / "prompt.txt")
            (tmp_path / "prompt.txt").write_text(prompt, encoding="utf-8")
        suite = checks_suite(data, ANY, systems={"m": model_server.judge(**keys)}, **settings)
        run.result = shinpan.run(suite, store=tmp_path / "store")
        return [(each["role"], each["content"]) for each in model_server.bodies[-1]["messages"]]

    return run


def saved(rows, path):
    if path.suffix == ".parquet":
        pl.DataFrame(rows, schema_overrides={"limit": pl.Int64}).write_parquet(path)
    else:
        path.write_text(json.dumps(rows) if path.suffix == ".json" else json.dumps(rows[0]), encoding="utf-8")
    return path


@pytest.mark.parametrize("name", [None, "q.json", "q.jsonl", "q.parquet"])
def test_a_function_is_given_each_value_with_its_type(name, tmp_path):
    given = []
    data = saved([ROW], tmp_path / name) if name else [ROW]
    shinpan.run(
        checks_suite(data, ANY, systems={"f": lambda case: given.append(case) or "A"}), store=tmp_path / "s"
    )
    assert given == [ROW | {"id": "7"}] and given[0]["vip"] is False


def test_a_template_tests_loops_and_prints_values_as_a_file_writes_them(sent, tmp_path):
    prompt = "{% if vip %}VIP{% endif %}{% for each in items %}<{{ each }}>{% endfor %}"
    prompt += " {{ code }} {{ n }}{{ limit }}"
    assert sent([ROW], prompt + " {{ vip }} {{ items }} {{ n * 2 }}") == [
        ("user", '<茶><rice> 007 2.5 false ["茶","rice"] 5')
    ]
    (file := tmp_path / "q.csv").write_text(
        'input,vip,items,code,n,limit\n?,FALSE,"[""茶"", ""rice""]",007,2.5,\n', "utf-8"
    )
    assert sent(file, prompt) == [("user", "<茶><rice> 007 2.5")]


def test_a_loop_over_the_context_takes_its_passages(sent):
    prompt = "{% for each in context %}<{{ each }}>{% endfor %}|{{ context }}"
    assert sent([{"input": "?", "context": ["One", "Two"]}], prompt) == [("user", "<One><Two>|One\n\nTwo")]


@pytest.mark.parametrize(
    ("prompt", "said"),
    [
        ("Answer briefly: {input}", "uses no column"),
        ("Answer ${input} in {{ code }}", r"\$\{input\} would be sent as it stands"),
        ("{{ input }} for {code}", r"write \{\{ code \}\}"),
        ("{{ input }} Tag it {#topic#}.", "for a comment"),
        ("{{ input }}\n## One {#one}\nRules.\n## Two {#two#}", "for a comment"),
    ],
)
def test_a_prompt_that_would_lose_a_part_is_refused(prompt, said, sent):
    with pytest.raises(InputError, match=said):
        sent([ROW], prompt)


def test_braces_and_comments_that_are_meant_are_kept(sent):
    prompt = '{# A note. #}\n{{ input }} {% raw %}{code} {#a#}{% endraw %} /users/{id} {"a": {b}}'
    assert sent([ROW], prompt) == [("user", '? {code} {#a#} /users/{id} {"a": {b}}')]


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"url": "http://127.0.0.1:9/{{ id }}"}, r"url` is no template"),
        ({"headers": {"x-user": "{{ id }}"}}, r"x-user` is no template"),
        ({"body": {"q": "{input}"}}, "uses no column"),
    ],
)
def test_a_placeholder_that_an_endpoint_would_be_sent_is_refused(keys, said, tmp_path):
    with pytest.raises(InputError, match=said):
        shinpan.run(
            checks_suite([ROW], ANY, systems={"api": {"url": "http://127.0.0.1:9", **keys}}), store=tmp_path
        )


@pytest.mark.parametrize("columns", [{}, {"input": "turns"}])
def test_all_of_a_benchmarks_turns_are_sent(columns, sent, model_server):
    rows = [
        {"question_id": 1, "turns": ["Name a river.", "Now a longer one."], "reference": ["Nile", "None"]}
    ]
    sent(rows, columns=columns)
    last = model_server.bodies[-1]["messages"]
    assert [each["content"] for each in last if each["role"] == "user"] == rows[0]["turns"]
    assert sent.result.cases_frame()["reference"].to_list() == ["[turn 1]\nNile\n\n[turn 2]\nNone"]


def test_a_log_is_replayed_without_its_answer_and_its_frame_can_be_given_back(sent):
    turns = [("system", "Be brief."), ("user", "Hi"), ("assistant", "Hello"), ("user", "Why?")]
    log = [{"role": role, "content": text} for role, text in (*turns, ("assistant", "The old answer"))]
    assert sent([{"messages": log}]) == turns
    (asked,) = sent.result.cases_frame()["input"]
    assert json.loads(asked) == log[:-1]
    assert sent([{"id": "again", "input": asked}]) == turns


def test_a_conversation_in_langchains_shape_is_sent_as_messages(sent):
    log = [
        {"type": "human", "content": "Hi"},
        {"type": "ai", "content": "Yes?"},
        {"type": "human", "content": "Why?"},
    ]
    assert sent([{"input": log}]) == [("user", "Hi"), ("assistant", "Yes?"), ("user", "Why?")]
