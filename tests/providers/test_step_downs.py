"""What a model accepts is learned from its refusals."""

import json

import pytest

from shinpan.calls import Reply
from shinpan.providers.step_downs import describe_step_down
from tests.providers.sending import INSTRUCTIONS, SCHEMA, judge_at, request_to, send, send_each
from tests.support import wire_replies as replies
from tests.support.wire_replies import error


def refusing(rules, reply=replies.openai, status=400):
    """Refuses a body that holds any of the rules' keys, with that rule's message."""

    def answer(received):
        found = [message for word, message in rules.items() if word.encode() in received.content]
        return (status, error(found[0])) if found else reply()

    return answer


def in_turn(judge, count, **options):
    return send_each(judge, *[[request_to(judge)]] * count, **options)


@pytest.mark.parametrize(
    ("provider", "status", "word", "message", "step"),
    [
        ("azure", 400, '"top_logprobs":20', "'top_logprobs' must be at most 5.", "fewer_logprobs"),
        ("openai", 400, "logprobs", "'logprobs' is not supported with this model.", "no_logprobs"),
        ("openai", 403, "logprobs", "You are not allowed to request logprobs.", "no_logprobs"),
        ("openai", 403, "logprobs", "Forbidden", "no_logprobs"),
        ("openai", 400, "temperature", "'temperature' does not support 0.5.", "no_temperature"),
        ("openai", 422, "response_format", "response_format: extra field", "no_schema"),
        ("openai", 400, '"max_tokens"', "Use 'max_completion_tokens' instead.", "other_max_tokens"),
        ("azure", 400, "max_completion_tokens", "Unknown: max_completion_tokens", "other_max_tokens"),
        ("openai", 400, '"system"', "System role not supported", "no_system"),
        ("gemini", 400, "Logprobs", "Logprobs is not enabled for this model", "no_logprobs"),
        ("gemini", 400, "systemInstruction", "Developer instruction is not enabled", "no_system"),
        ("anthropic", 400, "output_config", "This model does not support output format.", "no_schema"),
        ("bedrock", 403, "cachePoint", "Your request did not allow prompt caching.", "no_prompt_cache"),
        ("bedrock", 400, "outputConfig", "This model doesn't support the outputConfig field.", "no_schema"),
        ("bedrock", 400, "temperature", "`temperature` is deprecated for this model.", "no_temperature"),
    ],
)
def test_a_refusal_is_met_once_remembered_and_reported(server, provider, status, word, message, step):
    server.answer = refusing({word: message}, getattr(replies, provider), status)
    outcomes = in_turn(judge_at(server, provider), 3)
    assert [outcome.step_downs for outcome in outcomes] == [(step,)] * 3
    assert [word.encode() in received.content for received in server.received[-3:]] == [False] * 3
    assert describe_step_down(step).en != describe_step_down(step).ja

    server.received.clear()
    in_turn(judge_at(server, provider), 1, known=frozenset({step, "from_a_newer_version"}))
    assert len(server.received) == 1


def test_a_reasoning_model_needs_no_settings_under_concurrency(server):
    words = ["max_tokens", "temperature", "logprobs"]
    server.answer = refusing({f'"{word}"': f"Unsupported parameter: '{word}'" for word in words})
    judge = judge_at(server)
    wave = [request_to(judge)] * 8
    outcomes = send_each(judge, wave, wave)
    assert {outcome.step_downs for outcome in outcomes} == {
        ("no_logprobs", "no_temperature", "other_max_tokens")
    }
    assert len(server.received) <= 8 * 5 + 8
    assert server.received[-1].body.keys() == {
        "model",
        "messages",
        "max_completion_tokens",
        "response_format",
    }


def test_one_message_for_two_faults(server):
    server.answer = refusing(dict.fromkeys(["logprobs", "temperature"], "No logprobs or temperature here."))
    assert in_turn(judge_at(server), 2)[-1].step_downs == ("no_logprobs", "no_temperature")


def test_a_step_that_changed_nothing_is_not_kept(server):
    server.answer = refusing(
        {"response_format": "In {temperature: 0.5, response_format: ...}: not supported"}
    )
    assert in_turn(judge_at(server), 2)[-1].step_downs == ("no_schema",)
    assert server.received[-1].body["temperature"] == 0.5


def test_without_a_schema_the_prompt_gives_the_shape(server):
    server.answer = refusing({"response_format": "response_format is unavailable"})
    send(judge_at(server))
    instructions = server.received[-1].body["messages"][0]["content"]
    assert instructions.startswith(INSTRUCTIONS) and instructions.endswith(json.dumps(SCHEMA))


def test_a_refusal_of_one_case_teaches_nothing(server):
    server.answer = refusing({"fever": "Not allowed: 'my temperature is high, a fever' (logprobs, schema)"})
    judge = judge_at(server)
    refused, answered = send_each(judge, [request_to(judge, case_text="a fever")], [request_to(judge)])
    assert (refused.cause, answered.step_downs) == ("bad_request", ())
    assert server.received[-1].body.keys() >= {"temperature", "logprobs", "response_format"}


def test_what_was_once_accepted_is_not_given_up_for_one_request(server):
    answers = iter(
        [replies.openai(), (400, error("Output did not match the schema")), *[replies.openai()] * 2]
    )
    server.answer = lambda received: next(answers)
    assert [outcome.step_downs for outcome in in_turn(judge_at(server), 3)] == [()] * 3
    assert "response_format" in server.received[-1].body


def test_a_forbidden_key_is_still_a_bad_key(server):
    server.answer = 403, error("Forbidden")
    assert send(judge_at(server)).cause == "bad_key"
    assert len(server.received) == 2


def test_an_older_claude_gets_a_lower_limit(server):
    server.answer = refusing({"16000": "max_tokens: 16000 > 8192"}, replies.anthropic)
    assert isinstance(send(judge_at(server, "anthropic"), max_tokens=None), Reply)


def test_a_temperature_set_for_claude_is_reported_as_unused(server):
    server.answer = replies.anthropic()
    assert send(judge_at(server, "anthropic", temperature=0.5)).step_downs == ("no_temperature",)
    assert send(judge_at(server, "anthropic")).step_downs == ()


@pytest.mark.parametrize(
    ("model", "written", "sent"),
    [
        ("gemini:gemini-3.1-pro-preview", None, False),
        ("gemini:gemini-flash-latest", None, False),
        ("openai:google/gemini-3-flash-preview", None, False),
        ("gemini:gemini-3.1-pro-preview", 0, True),
        ("gemini:gemini-2.5-flash", None, True),
    ],
)
def test_gemini_3_is_sent_a_temperature_only_where_the_suite_has_one(server, model, written, sent):
    server.answer = getattr(replies, model.partition(":")[0])()
    reply = send(judge_at(server, model=model, temperature=written), temperature=0)
    assert (b"temperature" in server.received[0].content, reply.step_downs) == (sent, ())
