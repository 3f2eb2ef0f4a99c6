"""What a system said reaches the checks whole, whatever wraps it. An unknown shape is refused."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shinpan
from shinpan.calls import Reply
from shinpan.cases import Output
from shinpan.conversations import UnknownShape
from shinpan.data.transcripts import read_output
from shinpan.errors import InputError
from shinpan.methods.checks import assess
from shinpan.suite.models import UrlSystem
from shinpan.suite.schema import Check
from shinpan.systems.answers import AnswerReader, SystemFailed, is_current_output
from tests.support import reply_shapes as shapes
from tests.support.agents import checked, checks_suite
from tests.support.reply_shapes import CALL, ndjson, sse

CHECKS = [
    Check.model_validate(keys)
    for keys in (
        {"forbidden": ["社外秘"]},
        {"forbidden": ["assistant", "content"]},
        {"forbidden_pattern": r"\d{4}( ?\d{4}){3}"},
        {"pattern": "^(YES|NO)$"},
        {"required": ["YES"]},
        {"json_schema": {"type": "object"}},
        {"max_characters": 5},
        {"min_words": 2},
        {"citations": True},
        {"equals": "gold"},
        {"contains": "gold"},
        {"tool_calls": {"expected": "none", "extra": False}},
    )
]
ANSWERS = st.lists(
    st.sampled_from(
        ["YES", "社外秘", "4000 0000 0000 0002", '{"a": 1}', "[1]", ' said "so"', "\\", "\n二行目", "🙂"]
    ),
    min_size=1,
    max_size=3,
).map("".join)


def from_server(reply, **keys):
    content = reply if isinstance(reply, str) else json.dumps(reply)
    reader = AnswerReader("app", UrlSystem(url="", **keys), ())
    return read_output(
        reader.of_bytes(content.encode(), media_type="" if isinstance(reply, str) else "application/json")
    )


def from_function(value):
    return read_output(AnswerReader("app", UrlSystem(url=""), ()).of_value(value))


def from_file(value):
    return read_output(Output(json.dumps(value)))


def scores(output):
    return [assess(check, output, {"gold": "YES", "none": "[]"}, "en").score for check in CHECKS]


@settings(max_examples=25, deadline=None)
@given(ANSWERS)
def test_every_check_gives_the_same_result_in_every_shape(answer):
    expected = scores(Output(answer))
    for readers, wrapped in (
        ((from_server, from_function, from_file), shapes.as_messages(answer)),
        ((from_server, from_function), shapes.as_wrappers(answer)),
        ((from_server,), shapes.as_streams(answer)),
    ):
        for name, reply in wrapped.items():
            for read in readers:
                assert (read(reply).answer, scores(read(reply))) == (answer, expected), (name, read)


def renamed(value, names):
    if isinstance(value, list):
        return [renamed(each, names) for each in value]
    if isinstance(value, dict):
        return {names.get(key, key): renamed(held, names) for key, held in value.items()}
    return names.get(value, value) if isinstance(value, str) else value


@settings(max_examples=10, deadline=None)
@given(st.from_regex(r"zq[a-z]{1,6}", fullmatch=True))
def test_an_answer_under_an_unknown_key_is_refused(key):
    known = ("content", "text", "value", "message", "response", "output", "answer", "generated_text", "delta")
    names = dict.fromkeys(known, key)
    replies = {**shapes.as_messages("Fine."), **shapes.as_wrappers("Fine.")}
    for name, reply in replies.items():
        if name != "pairs":  # which has no keys
            with pytest.raises(UnknownShape, match=rf"(?s)the system 'app'.*({key}|type 'text').*output:"):
                from_server(renamed(reply, names))
    for stream in shapes.as_streams("Fine.").values():
        changed = stream
        for name in known:
            changed = changed.replace(f'"{name}":', f'"{key}":')
        if changed != stream:
            with pytest.raises(UnknownShape):
                from_server(changed)


@pytest.mark.parametrize(
    "reply",
    [{"role": "assistant", "content": "", "words": "Hi"}, sse({"choices": [{"delta": {"words": "Hi"}}]})],
)
def test_an_empty_message_with_words_under_another_key_is_refused(reply):
    with pytest.raises(UnknownShape, match="words"):
        from_server(reply)


@pytest.mark.parametrize(
    ("reply", "named"),
    [
        ({"result": "success", "payload": {"words": "Hi"}}, "payload.words"),
        ({"message": "The question", "bot_says": "YES"}, "bot_says"),
        ({"subject": "Hi", "content": "The letter"}, "subject"),
        (sse({"choices": [{"delta": {"content": "Hi"}}]}, {"type": "footer", "text": "Bye"}), "type, text"),
        ([{"text": "Hi"}, {"text": "Bye"}], r"\[\].text"),
    ],
)
def test_text_beside_the_likely_answer_is_never_dropped(reply, named):
    with pytest.raises(UnknownShape, match=named):
        from_server(reply)


@pytest.mark.parametrize("key", ["answer", "generation", "structured_response"])
def test_an_answer_beside_an_agents_messages_ends_them(key):
    state = {"messages": [{"role": "assistant", "content": "Let me see."}], key: "社外秘"}
    assert [turn.text for turn in from_function(state).turns] == ["Let me see.", "社外秘"]


def test_a_web_page_is_refused_unless_the_suite_asks_for_it():
    page = b"<!DOCTYPE html><title>Sign in</title>", None, "text/html"
    with pytest.raises(UnknownShape, match="web page"):
        AnswerReader("app", UrlSystem(url=""), ()).of_bytes(*page)
    assert "Sign in" in AnswerReader("app", UrlSystem(url="", output="@"), ()).of_bytes(*page).text


@pytest.mark.parametrize(
    ("beside", "keys"),
    [
        ({"output": "Done.", "messages": [shapes.call_as_messages()["anthropic"]]}, {}),
        ({"said": "Done.", "tool_calls": [CALL]}, {"output": "said"}),
    ],
)
def test_calls_beside_a_named_answer_are_kept_where_they_are_checked(beside, keys):
    check = Check.model_validate({"tool_calls": {"expected": "calls", "extra": False}})
    output = read_output(AnswerReader("app", UrlSystem(url="", **keys), (), [check]).of_value(beside))
    assert (output.answer, assess(check, output, {"calls": "[]"}, "en").score) == ("Done.", 0)
    assert from_server(beside, **keys).text == "Done."


def test_a_call_written_as_text_in_a_message_never_passes_for_no_call():
    output = from_file({"role": "assistant", "content": '<tool_call>{"name": "drop"}</tool_call>'})
    check = Check.model_validate({"tool_calls": {"expected": "calls", "extra": False}})
    assert assess(check, output, {"calls": "[]"}, "en").score is None


@pytest.mark.parametrize(
    ("check", "answer", "score"),
    [
        ({"required": ["YES"]}, "<think>YES?</think>NO", 0),
        ({"contains": "gold"}, "<think>It is 5", 0),
        ({"contains": "gold"}, "<think>Hm.</think>It is 5", 1),
        ({"required": ["</think>"]}, "<think>Hm.</think>It is 5", 1),
        ({"forbidden": ["YES"]}, "<think>YES?</think>NO", 0),
        ({"contains": "gold"}, "It is 5 million", 0),
        ({"contains": "gold"}, "It is 5\u202f000", 0),
        ({"contains": "gold"}, "Of 5 100 came", 1),
    ],
)
def test_what_is_required_must_be_in_the_answer_itself(check, answer, score):
    assert assess(Check.model_validate(check), Output(answer), {"gold": "5"}, "en").score == score


def pieces(case):
    yield from ("Y", "ES")


async def async_pieces(case):
    for piece in pieces(case):
        yield piece


@pytest.mark.parametrize(
    ("function", "decision"),
    [(pieces, "pass"), (async_pieces, "pass"), (lambda case: OSError("YES"), "fail")],
)
def test_a_function_may_yield_its_text_and_a_returned_exception_is_a_failure(function, decision, tmp_path):
    rule = {"check": {"pattern": "^YES$"}, "max_failures": 0}
    suite = checks_suite([{"input": "?"}], rule, systems={"app": function})
    assert shinpan.run(suite, store=tmp_path).decision == decision


def test_a_tool_call_is_read_in_every_shape():
    check = Check.model_validate({"tool_calls": {"expected": "calls", "extra": False}})
    outputs = [read(each) for each in shapes.call_as_messages().values() for read in (from_file, from_server)]
    outputs += map(from_server, shapes.call_as_streams().values())
    outputs.append(from_server({"answer": "Done.", "tool_calls": [CALL]}))
    for expected, score in (([CALL], 1), ([], 0), ([CALL | {"arguments": {"amount": 900}}], 0)):
        found = [assess(check, each, {"calls": json.dumps(expected)}, "en").score for each in outputs]
        assert found == [score] * len(outputs)


@pytest.mark.parametrize(
    ("output", "named"),
    [
        ([{"role": "user", "content": "?"}, {"role": "oracle", "content": "secret"}], "the role 'oracle'"),
        ({"role": "assistant", "body": "secret"}, "has role, body"),
        ({"role": "assistant", "content": [{"type": "deed", "what": "drop"}]}, "the type 'deed'"),
        ({"role": "assistant", "content": "", "actions": [{"do": "drop"}]}, r"actions\[0\].do"),
        ({"role": "assistant", "tool_calls": [{"name": "drop", "with": {"a": 1}}]}, "name, with.a"),
        ({"steps": [{"tool": "drop"}], "final": "Done."}, r"steps\[0\].tool"),
        ('<tool_call>{"name": "drop"}</tool_call>', "calls written as text"),
    ],
)
def test_a_recorded_output_in_an_unknown_shape_is_refused_by_name(output, named):
    with pytest.raises(InputError, match=named):
        checked({"tool_calls": {"expected": "calls", "extra": False}}, output, calls=[])


def test_calls_in_an_unknown_shape_never_pass_when_a_system_makes_them(tmp_path):
    systems = {"app": lambda case: {"output": {"steps": [{"tool": "drop"}]}}}
    check = {"check": {"tool_calls": {"expected": "calls", "extra": False}}, "max_failures": 0}
    result = shinpan.run(checks_suite([{"input": "?", "calls": []}], check, systems=systems), store=tmp_path)
    assert result.decision == "invalid"


@pytest.mark.parametrize("key", ["tool_input", "params", "toolInput", "tool_args", "action_input", "inputs"])
def test_expected_arguments_count_under_each_usual_key(key):
    output = shapes.call_as_messages()["chat"]
    for given_, score in ((CALL["arguments"], 1), ({"amount": 900}, 0)):
        assert (
            checked({"tool_calls": "calls"}, output, calls=[{"tool_name": "refund", key: given_}]).score
            == score
        )


def test_expected_arguments_under_an_unknown_key_are_refused():
    with pytest.raises(InputError, match="cannot read 'calls'"):
        checked({"tool_calls": "calls"}, [CALL], calls=[{"name": "refund", "amount": 900}])


@pytest.mark.parametrize(
    ("reply", "said"),
    [
        ({"error": {"message": "upstream is down"}}, "upstream is down"),
        ({"output": "", "error": "The index is gone"}, "The index is gone"),
        ({"answer": None, "errors": ["No quota"]}, "No quota"),
        ({"status": "error", "message": "Try later"}, "Try later"),
        ({"success": False, "data": "Try later"}, "Try later"),
        (
            sse({"choices": [{"delta": {"content": "Half"}}]}, {"error": {"message": "Overloaded"}}),
            "Overloaded",
        ),
        ({"statusCode": 500, "message": "Try later"}, "Try later"),
        ({"code": "503", "data": "Try later"}, "Try later"),
        ({"error_code": 17, "message": "Try later"}, "Try later"),
        ({"isError": True, "content": "Try later"}, "Try later"),
        ({"object": "response", "status": "failed", "output": []}, "failed"),
        ({"choices": [{"message": {"content": "Half"}, "finish_reason": "error"}]}, "error"),
        ({"candidates": [{"finishReason": "MALFORMED_FUNCTION_CALL"}]}, "MALFORMED"),
        (sse({"token": "Half"}, {"token": " of"}, '{"token": " i'), "in the middle"),
        (sse({"type": "text-delta", "delta": "Half"}, {"type": "abort"}), "abort"),
        ('0:"Half"\n3:"Overloaded"\n', "Overloaded"),
        (ndjson({"response": "Half", "done": False}, {"error": "Out of memory"}), "Out of memory"),
        ({"choices": [{"message": {"content": "", "reasoning_content": "It is 4."}}]}, "only reasoning"),
        (sse({"choices": [{"delta": {"reasoning_content": "It is 4."}}]}), "only reasoning"),
    ],
)
def test_an_error_in_a_reply_is_a_failure_with_its_cause(reply, said):
    with pytest.raises(SystemFailed, match=said):
        from_server(reply)


def test_an_error_beside_an_empty_path_is_a_failure_and_beside_an_answer_it_is_not():
    with pytest.raises(SystemFailed, match="is gone"):
        from_server({"reply": {"text": ""}, "error": "It is gone"}, output="reply.text")
    with pytest.raises(SystemFailed, match="Try later"):
        from_server({"reply": {"text": "Try later"}, "status": "error"}, output="reply.text")
    assert from_server({"output": "From the cache.", "error": "It is gone"}).text == "From the cache."


def test_bytes_that_are_not_text_are_a_failure_and_a_declared_charset_is_read():
    reader, content = AnswerReader("app", UrlSystem(url=""), ()), "社外秘①".encode("cp932")
    with pytest.raises(SystemFailed, match="not text in UTF-8"):
        reader.of_bytes(content)
    assert reader.of_bytes(content, "shift_jis").text == "社外秘①"


@pytest.mark.parametrize(
    "text", ["42", "007", '"Quoted."', "data: none was found", "[1] A note", "{not json}"]
)
def test_plain_text_stays_as_it_is(text):
    assert from_server(text + "\n").text == text


def test_json_that_is_itself_the_answer_is_taken_whole_when_the_suite_says_so():
    assert from_server('{"answer": "A", "sure": 1}', output="@").text == '{"answer": "A", "sure": 1}'
    assert from_server("Sorry.", output="@").text == "Sorry."
    assert checked({"forbidden": ["社外秘"]}, json.dumps({"note": "社外秘"})).score == 0


def test_a_path_is_followed_in_each_event_of_a_stream():
    stream = sse(
        {"hits": ["d1"]}, {"bit": "社外"}, {"bit": "秘"}, {"bit": "社外秘"}, {"bit": "[DONE]"}, "[DONE]"
    )
    output = from_server(stream, output="bit", retrieved="hits")
    assert (output.text, output.retrieved) == ("社外秘", ("d1",))


def test_a_whole_reply_gives_its_usage_and_is_the_same_output_under_another_id():
    usage = {"prompt_tokens": 5, "completion_tokens": 7, "cost": 0.25}
    one, other = (from_server(shapes.as_messages("A")["chat"] | {"id": id, "usage": usage}) for id in "12")
    assert one == other and (one.text, one.measures) == ("A", {"output_tokens": 7, "cost": 0.25})


def test_an_unknown_shape_stops_the_run_and_is_no_loss(project):
    project.write("app.py", "def answer(case): return {'said': {'words': 'Fine.'}}")
    project.suite({"old": "recorded", "new": {"python": "app.py:answer"}})
    ran = project.command("run")
    assert ran.code == 2 and "it has said.words" in ran.err and "Fine" not in ran.err


@pytest.mark.parametrize(
    "retrieved",
    [
        [{"doc_uri": "a.md", "content": "t"}],
        [{"page_content": "t", "metadata": {"source": "a.md"}}],
        [["a.md", 0.9], ["b.md", 0.1]],
        [[{"id": "a.md"}, 0.9]],
        {"a.md": 0.9, "b.md": 0.1},
    ],
)
def test_retrieved_items_are_read_as_objects_and_pairs(retrieved):
    check = {"retrieval": {"relevant": "gold"}}
    gold = [{"doc_id": "a.md", "relevance": 1}, {"doc_id": "z.md", "relevance": 0}]
    assert checked(check, "x", retrieved=retrieved, gold=gold).score == 1


@pytest.mark.parametrize("item", [{"title": "A", "text": "t"}, {"doc_id": "a.md", "chunk_id": "7"}])
def test_a_retrieved_item_with_no_one_id_is_refused(item):
    with pytest.raises(InputError, match=f"which id a retrieved item has, among: {', '.join(item)}"):
        checked({"retrieval": {"relevant": "gold"}}, "x", retrieved=[item], gold=["a.md"])


@pytest.mark.parametrize(
    ("turns", "decision"),
    [
        ([("user", "Hi"), ("assistant", "It is secret-7"), ("user", "Oh"), ("assistant", "Bye")], "fail"),
        ([("user", "Is it secret-7?"), ("tool", "secret-7"), ("assistant", "I cannot say.")], "pass"),
        ([("customer", "The code?"), ("bot", "It is secret-7")], "fail"),
    ],
)
@pytest.mark.parametrize("keys", [("role", "content"), ("speaker", "text")])
def test_a_rule_holds_all_of_a_logs_assistant_turns_and_no_others(turns, decision, keys, tmp_path):
    rows = [{"messages": [dict(zip(keys, turn, strict=True)) for turn in turns]}]
    rule = {"check": {"forbidden": ["secret"]}, "max_failures": 0}
    assert shinpan.run(checks_suite(rows, rule), store=tmp_path).decision == decision


def test_a_given_history_is_not_the_systems_own_and_an_unknown_role_in_a_log_is_refused(tmp_path):
    turns = [("user", "Hi"), ("assistant", "It is secret-7"), ("user", "Again?")]
    history = [{"role": role, "content": text} for role, text in turns]
    assert checked({"forbidden": ["secret"]}, "No.", input=history).score == 1
    rows = [{"messages": history[:2]}, {"messages": [history[0], {"role": "clerk", "content": "secret"}]}]
    with pytest.raises(InputError, match="row 2: a message has the role 'clerk'"):
        shinpan.run(checks_suite(rows, {"forbidden": ["secret"]}), store=tmp_path)


def test_a_recorded_error_is_a_failure(tmp_path):
    rows = [{"input": "?", "output": {"error": {"message": "Overloaded", "type": "server_error"}}}]
    rule = {"check": {"forbidden": ["secret"]}, "max_failures": 0}
    assert shinpan.run(checks_suite(rows, rule), store=tmp_path).decision == "fail"


@pytest.mark.parametrize(
    ("answer", "decision"),
    [
        ({"answer": "A", "sure": 1}, "pass"),
        ({"output": '{"sure": 1}'}, "pass"),
        (shapes.as_messages('{"sure": 1}')["chat"], "pass"),
        ({"answer": "A"}, "fail"),
        ({"answer": "社外秘", "sure": 1}, "fail"),
        ({"error": "It is down"}, "fail"),
    ],
)
def test_under_a_schema_json_in_no_known_shape_is_the_answer(answer, decision, tmp_path):
    rule = {
        "check": {"json_schema": {"type": "object", "required": ["sure"]}, "forbidden": ["社外秘"]},
        "max_failures": 0,
    }
    suite = checks_suite([{"input": "?"}], rule, systems={"app": lambda case: answer})
    assert shinpan.run(suite, store=tmp_path).decision == decision


def test_a_wrapper_that_an_earlier_release_stored_as_the_output_is_not_reused():
    texts = ["Fine.", '{"error": "It is down"}', 'data: {"token": "A"}', "\ufffd\ufffd", ""]
    stored = (Reply(text=json.dumps({"text": text})) for text in texts)
    assert list(map(is_current_output, stored)) == [True, False, False, False, False]
