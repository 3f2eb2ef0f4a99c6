"""Conversations in each provider's shape, built with that provider's own SDK."""

import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

import shinpan
from shinpan.cases import Case, Output, ToolCall, label_hash
from shinpan.conversations import UnknownShape
from shinpan.data.stale_labels import seen_of
from shinpan.data.transcripts import read_output
from tests.support.agents import call, checks_suite, conversation

TRANSCRIPT = """[user]
天気は？

[assistant]
Let me look.
(tool call) weather({"city":"東京"})
(tool call) clock()

[tool weather]
{"sky":"晴れ"}

[tool clock]
{"hour":9}

[assistant]
晴れです。"""
CITY, SKY, HOUR = {"city": "東京"}, {"sky": "晴れ"}, {"hour": 9}


def compact(value):
    return json.dumps(value, separators=(",", ":"))


def openai_chat():
    from openai.types.chat import ChatCompletionMessage

    calls = [("a", "weather", json.dumps(CITY)), ("b", "clock", "{}")]
    made = [
        {"id": id, "type": "function", "function": {"name": name, "arguments": text}}
        for id, name, text in calls
    ]
    return [
        {"role": "user", "content": "天気は？"},
        ChatCompletionMessage(role="assistant", content="Let me look.", tool_calls=made).model_dump(),
        {"role": "tool", "tool_call_id": "a", "content": compact(SKY)},
        {"role": "tool", "tool_call_id": "b", "content": compact(HOUR)},
        ChatCompletionMessage(role="assistant", content="晴れです。").model_dump(),
    ]


def openai_responses():
    from openai.types import responses

    def said(text):
        content = [{"type": "output_text", "text": text, "annotations": []}]
        message = responses.ResponseOutputMessage(
            id="m", type="message", role="assistant", status="completed", content=content
        )
        return message.model_dump()

    def made(id, name, arguments):
        item = responses.ResponseFunctionToolCall(
            type="function_call", call_id=id, name=name, arguments=json.dumps(arguments)
        )
        return item.model_dump()

    return [
        {"role": "user", "content": [{"type": "input_text", "text": "天気は？"}]},
        responses.ResponseReasoningItem(id="r", type="reasoning", summary=[]).model_dump(),
        said("Let me look."),
        made("a", "weather", CITY),
        made("b", "clock", {}),
        {"type": "function_call_output", "call_id": "a", "output": compact(SKY)},
        {"type": "function_call_output", "call_id": "b", "output": compact(HOUR)},
        said("晴れです。"),
    ]


def anthropic_messages():
    from anthropic.types import TextBlock, ToolUseBlock

    blocks = [
        TextBlock(type="text", text="Let me look."),
        ToolUseBlock(type="tool_use", id="a", name="weather", input=CITY),
        ToolUseBlock(type="tool_use", id="b", name="clock", input={}),
    ]
    results = [
        {"type": "tool_result", "tool_use_id": "a", "content": [{"type": "text", "text": compact(SKY)}]},
        {"type": "tool_result", "tool_use_id": "b", "content": compact(HOUR)},
    ]
    return [
        {"role": "user", "content": "天気は？"},
        {"role": "assistant", "content": [block.model_dump() for block in blocks]},
        {"role": "user", "content": results},
        {"role": "assistant", "content": "晴れです。"},
    ]


def gemini(**options):
    from google.genai.types import Content, Part

    calls = [
        Part.from_function_call(name="weather", args=CITY),
        Part.from_function_call(name="clock", args={}),
    ]
    results = [
        Part.from_function_response(name=name, response=got)
        for name, got in (("weather", SKY), ("clock", HOUR))
    ]
    contents = [
        Content(role="user", parts=[Part(text="天気は？")]),
        Content(role="model", parts=[Part(text="Let me look."), *calls]),
        Content(role="user", parts=results),
        Content(role="model", parts=[Part(text="晴れです。", thought_signature=b"x")]),
    ]
    return [content.model_dump(mode="json", **options) for content in contents]


def langchain():
    from langchain_core.messages import AIMessage, HumanMessage, ToolMessage

    calls = [{"id": "a", "name": "weather", "args": CITY}, {"id": "b", "name": "clock", "args": {}}]
    messages = [
        HumanMessage("天気は？"),
        AIMessage(anthropic_messages()[1]["content"], tool_calls=calls),
        ToolMessage(compact(SKY), tool_call_id="a"),
        ToolMessage(compact(HOUR), tool_call_id="b"),
        AIMessage("晴れです。"),
    ]
    return {"messages": [message.model_dump() for message in messages]}


SHAPES = [
    openai_chat,
    openai_responses,
    anthropic_messages,
    gemini,
    lambda: gemini(by_alias=True, exclude_none=True),
    langchain,
]


@pytest.mark.parametrize("written", [json.dumps, str])
@pytest.mark.parametrize("shape", SHAPES)
def test_every_shape_gives_the_same_turns(shape, written):
    output = read_output(Output(written(shape())))
    assert (output.text, output.measures) == (TRANSCRIPT, {"steps": 2, "tool_calls": 2})
    assert output.turns[1].calls == (ToolCall("weather", CITY), ToolCall("clock", {}))


@pytest.mark.parametrize(
    "value",
    [
        [{"name": "A", "role": "CEO"}],
        [{"name": "A", "role": "assistant"}],
        [{"role": "user", "content": "Hello"}],
        [{"type": "model", "year": 2020}],
        {"messages": 3},
        [],
        [1, 2],
    ],
)
def test_other_json_stays_as_it_is(value):
    assert read_output(Output(json.dumps(value))) == Output(json.dumps(value))


WORDS = st.sampled_from(
    [
        "role",
        "assistant",
        "user",
        "tool",
        "model",
        "content",
        "parts",
        "text",
        "type",
        "tool_use",
        "tool_result",
        "functionCall",
        "function_call",
        "tool_calls",
        "function",
        "name",
        "arguments",
        "input",
        "id",
        "thought",
        "reasoning",
        "summary",
        "{}",
        "[",
    ]
)
PARTS = st.recursive(
    st.none() | st.booleans() | st.integers(0, 3) | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=4),
)


@given(st.lists(st.dictionaries(WORDS, PARTS, max_size=4), max_size=3), PARTS)
def test_a_malformed_message_is_read_or_refused_and_never_crashes(others, content):
    messages = [{"role": "assistant", "content": content} | other for other in [{}, *others]]
    with suppress(UnknownShape):
        assert read_output(Output(json.dumps(messages))).as_written == json.dumps(messages)


def test_thinking_is_no_part_of_the_reply_and_can_be_stripped():
    parts = [{"type": "thinking", "thinking": "Hmm."}, {"type": "text", "text": "<think>Well.</think>Yes."}]
    written = json.dumps([{"role": "user", "content": "Is it?"}, {"role": "assistant", "content": parts}])
    assert "(thinking) Hmm." in read_output(Output(written)).text
    assert read_output(Output(written), strip_thinking=True).text == "[user]\nIs it?\n\n[assistant]\nYes."


def test_labels_given_on_a_conversations_json_still_hold():
    raw = Output(json.dumps(openai_chat()))
    before, now = (Case(id="1", input="?", outputs={"a": output}) for output in (raw, read_output(raw)))
    assert (label_hash(now, "a"), seen_of(now, ["a"])) == (label_hash(before, "a"), seen_of(before, ["a"]))


def test_history_that_an_agent_hands_back_is_not_its_work(tmp_path):
    history = [*conversation(call("pay", amount=1)), {"role": "user", "content": "Thanks."}]
    check = {"tool_calls": {"expected": "tools", "extra": False}}
    systems = {"agent": lambda case: [*case["input"], {"role": "assistant", "content": "Bye."}]}
    result = shinpan.run(
        checks_suite([{"input": history, "tools": []}], check, systems=systems), store=tmp_path
    )
    assert result.cases_frame()["score", "output"].rows() == [(1, "[assistant]\nBye.")]


def test_a_judge_sees_a_transcript_and_pays_nothing_for_new_call_ids(judge_server, tmp_path):
    def calls_for(output):
        keys = {
            "data": [{"input": "?", "output": output}],
            "criteria": ["done"],
            "judge": judge_server.judge(),
        }
        return shinpan.run(keys, store=tmp_path).usage.calls

    assert [calls_for(openai_chat()), calls_for(anthropic_messages())] == [1, 0]
    assert TRANSCRIPT in judge_server.bodies[0]["messages"][-1]["content"]


def test_more_tool_calls_fail_their_measure_and_a_plain_reply_counts_as_none(tmp_path):
    def rows(extra):
        made = [call("find")] * 2
        return [
            {
                "id": n,
                "input": "?",
                "old": conversation(*made),
                "new": conversation(*made, *extra) if n % 4 else "No.",
            }
            for n in range(60)
        ]

    keys = {"systems": ["old", "new"], "baseline": "old", "measures": {"tool_calls": {"margin": 0.2}}}
    results = [
        shinpan.run(checks_suite(rows(extra), {"min_words": 1}, **keys), store=tmp_path)
        for extra in ([], [call("find")] * 3)
    ]
    assert [each.decision for each in results] == ["pass", "fail"]
    means = {(each.measure, each.system): each.mean for each in results[0].measures}
    assert (means["tool_calls", "new"], means["steps", "new"], means["steps", "old"]) == (1.5, 2.5, 3)
