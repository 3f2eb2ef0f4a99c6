"""Traces of several calls, and the exports that were written from their documents. All are model-written."""

import cProfile
import json

import pytest

from shinpan import InputError
from shinpan.data.cases import load_cases
from shinpan.data.cells import sample_rank
from shinpan.data.judgments import read_judgments
from shinpan.data.table import FAULT, TableError
from shinpan.data.traces.rows import trace_rows
from shinpan.data.traces.spans import is_trace_record
from shinpan.suite.schema import CaseSource

QUESTION, ANSWER = "Can I return it?", "Yes."


def said(role, text):
    return {"role": role, "content": text}


def span(id, kind, given=None, made=None, parent=None, *, failed=False, name="", trace="t", **more):
    """As the Python SDK prints one. Spans begin in the order of their ids, and each lasts a second."""
    values = {"openinference.span.kind": kind, "input.value": given, "output.value": made, **more}
    return {
        "name": name,
        "context": {"trace_id": trace, "span_id": f"s{id}"},
        "parent_id": parent and f"s{parent}",
        "start_time": f"2025-01-01T00:00:{id:02}Z",
        "end_time": f"2025-01-01T00:00:{id + 1:02}Z",
        "status": {"status_code": "ERROR" if failed else "UNSET"},
        "attributes": {key: value if isinstance(value, str | int | float) else json.dumps(value)
                       for key, value in values.items() if value is not None},
    }  # fmt: skip


def call(id, given=QUESTION, made=ANSWER, parent=1, **more):
    return span(id, "LLM", [said("user", given)] if isinstance(given, str) else given, made, parent, **more)


def read(*records, **options):
    return trace_rows(enumerate(records, 1), "week.jsonl", **options)


def words(result):
    return " ".join(warning.en for warning in result.warnings)


BARE_ROOT, ROOT = span(1, None), span(1, "CHAIN", QUESTION, ANSWER)
LONGER = "A reply that is longer than the answer."
SETTLED = {
    "a title after the answer": [ROOT, call(2), call(3, f"Title for: {QUESTION}", LONGER)],
    "a title named so": [BARE_ROOT, call(2), call(3, "Name this.", LONGER, name="write_title")],
    "a guardrail's call": [BARE_ROOT, call(2), span(3, "GUARDRAIL", parent=1), call(4, "Safe?", LONGER, 3)],
    "a reply that the application replaced": [ROOT, call(2, made=LONGER)],
    "a chain whose last step lacks the question": [ROOT, call(2, made="Oui."), call(3, "Translate: Oui.")],
    "a retry": [BARE_ROOT, call(2, made=None, failed=True), call(3)],
    "a title that failed after the answer": [ROOT, call(2), call(3, "Name this.", None, failed=True)],
    "an object around the answer": [
        span(1, "CHAIN", {"question": QUESTION}, {"answer": ANSWER, "title": LONGER}),
        *(call(2), call(3, "Name this.", LONGER)),
    ],
    "a root that returned a stream": [span(1, "CHAIN", QUESTION, "<generator>"), call(2)],
    "a prompt's template beside the call": [BARE_ROOT, span(2, "CHAIN", "x", LONGER, 1), call(3)],
    "an agent inside a request": [BARE_ROOT, span(2, "AGENT", QUESTION, ANSWER, 1), call(3, "?", LONGER, 2)],
    "a graph's state": [span(1, "CHAIN", None, {"messages": [
        {"type": "human", "content": QUESTION}, {"type": "ai", "data": {"content": ANSWER}},
    ]})],
    "two choices": [call(2, made={"choices": [{"message": said("assistant", t)} for t in (ANSWER, LONGER)]})],
    "the Responses API": [span(2, "LLM", {"model": "m", "input": QUESTION}, {"model": "m", "output": [
        {"type": "reasoning", "summary": []},
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": ANSWER}]},
    ]})],
    "messages in span events": [span(2, "LLM") | {"events": [
        {"name": "gen_ai.user.message", "attributes": {"content": QUESTION}},
        {"name": "gen_ai.choice", "attributes": {"index": 0, "message": json.dumps({"content": ANSWER})}},
    ]}],
    "attributes that the SDK dropped": [call(2, **{"llm.input_messages.1.message.role": "user"})],
    "spans that are each other's parent": [span(1, None, parent=2), call(2)],
}  # fmt: skip


@pytest.mark.parametrize("name", SETTLED)
def test_the_case_is_what_the_user_asked_and_got(name):
    result = read(*SETTLED[name])
    assert [(row["input"], row["output"]) for row in result.rows] == [(QUESTION, ANSWER)]
    assert result.warnings == []


def test_where_nothing_says_which_reply_the_user_got_the_guess_is_named():
    result = read(BARE_ROOT, call(2, "Route this.", "faq"), call(3, made=LONGER), call(4, "Safe?", "ok"))
    assert (result.rows[0]["output"], result.rows[0]["latency"]) == (LONGER, 4)
    assert "in 1 of 1 case, the trace has several model calls" in words(result)


UNUSABLE = {
    "ended in an error": [
        [span(1, "CHAIN", QUESTION, failed=True), call(2)],
        [BARE_ROOT, call(2, "Safe?", "ok"), call(3, made=None, failed=True)],
        [call(2, made="Yes, if you", failed=True)],
        [span(1, "CHAIN", QUESTION), span(2, "RETRIEVER", parent=1, failed=True)],
    ],
    "had no answer": [[call(2, made=None)], [BARE_ROOT, call(2, "Safe?", "ok"), call(3, made=None)]],
    "count as missing because the messages": [
        [span(2, "LLM")],
        [span(2, "LLM", '[{"role": "user", "content": "Can I re', ANSWER)],
        [call(2, "__REDACTED__")],
    ],
    "broken characters": [[call(2, made="Yes \ud83d")]],
    "asked no model": [[BARE_ROOT], [span(2, "EMBEDDING", QUESTION, [0.5])]],
}


@pytest.mark.parametrize(("why", "spans"), [(why, each) for why in UNUSABLE for each in UNUSABLE[why]])
def test_a_trace_that_cannot_be_judged_is_counted_and_named_and_the_rest_is_read(why, spans):
    result = read(call(2, trace="good"), *spans)
    faults = {"ended in an error": ["error"], "had no answer": ["no_answer"], "asked no model": []}
    assert [row.get(FAULT) for row in result.rows] == [None, *faults.get(why, ["missing"])]
    (warning,) = result.warnings
    assert why in warning.en and "1 of 2 traces" in warning.en and "t in row 2" in warning.en
    with pytest.raises(TableError, match=why):
        read(*spans)


def test_an_empty_reply_is_judged_and_a_record_that_is_no_span_is_missing():
    result = read(
        call(2, made=said("assistant", ""), trace="empty"), ROOT, span(2, "LLM", parent=1), {"x": 1}
    )
    assert [row.get(FAULT) or row["output"] for row in result.rows] == ["", ANSWER, "missing"]
    assert "1 record could not be read as a span of a trace, such as in row 4" in words(result)


USE = {"type": "tool_use", "id": "toolu_1", "name": "policy", "input": {"item": 7}}
ANTHROPIC = [said("assistant", [USE]), said("user", [{"type": "tool_result", "content": "30 days"}])]
RESPONSES = {"type": "function_call", "call_id": "x", "name": "policy", "arguments": '{"item": 7}'}
FUNCTION = {"id": "x", "type": "function", "function": {"name": "policy", "arguments": '{"item": 7}'}}
ASKED, RESULT = said("user", QUESTION), said("tool", "30 days")
LANGCHAIN = said("assistant", "") | {"additional_kwargs": {"tool_calls": [FUNCTION]}}
DEFINITIONS = [
    said("tool", {"type": "function", "function": {"name": "policy", "parameters": {}}}),
    said("tool", {"name": "policy", "input_schema": {}}),
    said("tool", {"type": "web_search"}),
]
VERCEL = [{"toolCallId": "x", "toolName": "policy", "input": '{"item": 7}'}]


def observed(id, type, given, made, **more):
    """As Langfuse's page downloads one, with its content as text."""
    own = {"id": f"o{id}", "traceId": "t", "type": type, "startTime": f"2025-01-01T00:00:0{id}Z"}
    texts = {"input": json.dumps(given), "output": json.dumps(made)}
    return own | texts | {"parentObservationId": "o1" if id > 1 else None} | more


def download(*observations):
    trace = {"id": "t", "timestamp": "2025-01-01T00:00:00Z", "input": QUESTION, "output": ANSWER}
    return [{"trace": trace, "observations": [observed(1, "SPAN", None, None), *observations]}]


def tool_named_in(type, name, attribute):
    metadata = json.dumps({"attributes": {attribute: "policy"}})
    tool = observed(2, type, {"item": 7}, "30 days", name=name, metadata=metadata)
    return download(tool, observed(3, "GENERATION", [ASKED], ANSWER))


LOOPS = {
    "LangChain's calls beside the message, and its tools' definitions": download(
        observed(2, "GENERATION", [ASKED, *DEFINITIONS], LANGCHAIN),
        observed(3, "GENERATION", [ASKED, LANGCHAIN, RESULT, *DEFINITIONS], said("assistant", ANSWER)),
    ),
    "a result whose role is the tool's name": [call(2, [ASKED, LANGCHAIN, said("policy", "30 days")])],
    "Koog's calls, as the text of a tool's message": [
        call(2, [ASKED], [said("tool", json.dumps([FUNCTION]))]),
        call(3, [ASKED, said("tool", json.dumps([FUNCTION])), RESULT]),
    ],
    "Koog's tool, which is a plain span": tool_named_in("SPAN", "tool.policy", "gen_ai.tool.name"),
    "the Vercel AI SDK's tool": tool_named_in("TOOL", "ai.toolCall", "ai.toolCall.name"),
    "a tool's span that holds LangChain's message": [
        *(BARE_ROOT, span(2, "TOOL", {"item": 7}, {"type": "tool", "content": "30 days"}, 1, name="policy")),
        call(3),
    ],
    "Anthropic's blocks": [
        BARE_ROOT,
        call(2, made=ANTHROPIC[0]),
        call(3, [said("user", QUESTION), *ANTHROPIC]),
    ],
    "a conversation that the provider holds": [
        *(BARE_ROOT, call(2, made={"output": [RESPONSES]})),
        call(3, {"input": [{"type": "function_call_output", "call_id": "x", "output": "30 days"}]}),
    ],
    "a tool's span with a model inside": [
        *(BARE_ROOT, span(2, "TOOL", {"item": 7}, "30 days", 1, name="policy")),
        *(call(3, "Look it up.", LONGER, 2), call(4)),
    ],
}


@pytest.mark.parametrize("name", LOOPS)
def test_an_agents_work_is_its_output(name):
    (row,) = read(*LOOPS[name]).rows
    function = {"name": "policy", "arguments": '{"item":7}'}
    assert row["input"] == QUESTION
    assert row["output"] == [
        said("assistant", "") | {"tool_calls": [{"id": "call_1", "type": "function", "function": function}]},
        said("tool", "30 days") | {"tool_call_id": "call_1", "name": "policy"},
        said("assistant", ANSWER),
    ]


@pytest.mark.parametrize("made", [VERCEL, [FUNCTION], {"text": "", "toolCalls": VERCEL}, [USE]])
def test_calls_that_were_recorded_with_no_role_are_calls(made):
    for spans in ([call(2, made=made)], [span(1, "CHAIN", QUESTION, VERCEL), call(2, made=made)]):
        (reply,) = read(*spans).rows[0]["output"]
        assert [each["function"] for each in reply["tool_calls"]] == [
            {"name": "policy", "arguments": '{"item":7}'}
        ]


@pytest.mark.parametrize("calls", [[], [call(2)]])
def test_calls_that_only_the_application_lists_are_kept(calls):
    root = span(1, "CHAIN", QUESTION, {"answer": ANSWER, "tool_calls": [FUNCTION]})
    called, reply = read(root, *calls).rows[0]["output"]
    assert (called["tool_calls"][0]["function"]["name"], reply["content"]) == ("policy", ANSWER)


UNKNOWN = {
    "hologram": call(2, made=said("assistant", [{"type": "hologram", "says": "Yes."}])),
    "narrator": call(2, [ASKED, said("narrator", "Later.")]),
    "requests": call(2, made=said("assistant", "") | {"tool_requests": [{"name": "policy"}]}),
    "finish_reason": call(2, made={"results": [{"words": ANSWER, "finish_reason": "stop"}]}),
    "who": call(2, made=None, **{"gen_ai.output.messages": [{"who": "bot", "words": ANSWER}]}),
    "verb": span(1, "CHAIN", QUESTION, [ASKED, said("assistant", "") | {"tool_calls": [{"verb": "policy"}]}]),
}


@pytest.mark.parametrize("named", UNKNOWN)
def test_an_answer_in_an_unknown_shape_is_refused_by_name(named):
    with pytest.raises(
        TableError, match=f"in the trace t, the span 's.' cannot be read: .*{named}"
    ) as raised:
        read(call(2, trace="good"), UNKNOWN[named])
    assert raised.value.row == 2


def test_a_structured_answer_is_text_and_an_inner_steps_shape_does_not_matter():
    answer = {"action": "refund", "choices": ["a", "b"], "people": [{"role": "manager"}]}
    inner = span(2, "CHAIN", None, [ASKED, said("narrator", "Later.")], 1)
    (row,) = read(BARE_ROOT, inner, call(3, made=answer)).rows
    assert json.loads(row["output"]) == answer


def test_figures_count_each_call_once_and_are_not_given_in_part():
    billed = {"llm.cost.total": 0.25, "llm.token_count.completion": 10}
    (row,) = read(ROOT, call(2, **billed), call(3, parent=2, **billed), call(4, "Name.", "x", **billed)).rows
    assert (row["cost"], row["output_tokens"]) == (0.5, 20)
    (row,) = read(ROOT, call(2, **billed), call(4, "Name.", "x", **{"llm.model_name": "our-own"})).rows
    assert not row.keys() & {"cost", "output_tokens"}


def test_a_call_costs_the_same_however_its_reasoning_and_its_cache_are_counted():
    def figures(usage):
        (row,) = read(ROOT, call(2, **{"llm.model_name": "gpt-5.5", **usage})).rows
        return row["cost"], row["output_tokens"]

    def otel(**counts):
        return {f"gen_ai.usage.{name}_tokens": count for name, count in counts.items()}

    whole = otel(input=10_000, cache_read=9000, output=1060, reasoning=1000)
    subtracted = {"input": 1000, "input_cache_read": 9000, "output": 60, "output_reasoning": 1000}
    cost, written = figures(whole)
    assert written == 1060 and cost < figures(otel(input=10_000, output=1060))[0]
    assert figures(whole | otel(output=60, total=11_060)) == (cost, 1060)
    assert figures({"langfuse.observation.usage_details": subtracted}) == (cost, 1060)
    assert figures(whole | {"openai.response.service_tier": "flex"})[0] == pytest.approx(cost / 2)


def test_a_reranker_gives_the_context():
    found = span(2, "RETRIEVER", made=[{"page_content": "a"}, {"page_content": "b"}], parent=1)
    kept = span(3, "RERANKER", parent=1, **{"reranker.output_documents.0.document.content": "b"})
    assert [read(ROOT, *spans).rows[0]["context"] for spans in ([found], [found, kept])] == [
        ["a", "b"],
        ["b"],
    ]


def test_a_sample_is_the_lowest_ranks_among_all_traces_and_errors_are_counted_in_the_whole_file(
    monkeypatch,
):
    monkeypatch.setattr("shinpan.data.traces.rows._IN_MEMORY", 100)
    spans = [call(2, f"Question {n}", trace=f"t{n}", failed=n % 4 == 0) for n in range(40)]
    result = read(*spans, sample=5, seed=3)
    lowest = sorted(range(40), key=lambda n: sample_rank(3, f"t{n}"))[:5]
    assert [row["input"] for row in result.rows] == [f"Question {n}" for n in sorted(lowest)]
    assert (result.numbers, result.left_out) == ([n + 1 for n in sorted(lowest)], 35)
    assert "10 of 40 traces (25.0%) ended in an error" in words(result)


OBSERVATION = {
    "id": "o1",
    "traceId": "t",
    "projectId": "p",
    "parentObservationId": None,
    "type": "GENERATION",
    "startTime": "2025-01-01T00:00:00.000Z",
    "endTime": "2025-01-01T00:00:01.500Z",
    "sessionId": "s",
    "input": [said("user", QUESTION)],
    "output": said("assistant", ANSWER),
    "totalCost": 0.25,
}
SCHEDULED = {
    "id": "o1",
    "trace_id": "t",
    "parent_observation_id": "",
    "type": "GENERATION",
    "session_id": "s",
    "start_time": "2025-01-01 00:00:00.000000",
    "end_time": "2025-01-01 00:00:01.500000",
    "input": json.dumps([said("user", QUESTION)]),
    "output": '"Yes."',
    "cost_details": '{"total": 0.25}',
}
TRACE = {
    "id": "t",
    "timestamp": "2025-01-01T00:00:00.000Z",
    "sessionId": "s",
    "htmlPath": "/traces/t",
    "input": {"args": [QUESTION], "kwargs": {}},
    "output": ANSWER,
    "latency": 1.5,
    "totalCost": 0.25,
}


@pytest.mark.parametrize(
    "record",
    [
        *(OBSERVATION, SCHEDULED, TRACE, [TRACE], {"data": [OBSERVATION], "meta": {}}),
        *(TRACE | {"observations": [OBSERVATION]}, {"trace": TRACE, "observations": [OBSERVATION]}),
        TRACE | {"observations": ["o1"]},
    ],
)
def test_langfuses_exports(record):
    assert is_trace_record(record)
    row = {"id": "t", "input": QUESTION, "output": ANSWER, "group": "s", "latency": 1.5, "cost": 0.25}
    assert read(record).rows == [row]


CASE = {"id": "1", "input": QUESTION, "output": ANSWER}


@pytest.mark.parametrize(
    "record",
    [
        *(None, "text", [], {}, [[]], {"data": []}, CASE, [CASE], {"data": [CASE]}),
        CASE | {"trace_id": "t", "span_id": "s", "name": "chat", "start_time": "1", "attributes": {}},
        CASE | {"trace_id": "t", "type": "GENERATION", "start_time": "1"},
        CASE | {"timestamp": "1", "session_id": "s", "user_id": "u", "tags": [], "project_id": "p"},
        *(CASE | {"trace": TRACE}, CASE | {"resourceSpans": []}, CASE | ROOT),
        *(TRACE | {"reference": "Yes."}, OBSERVATION | {"human": 4}),
    ],
)
def test_a_case_file_is_never_taken_for_traces(record):
    assert not is_trace_record(record)


TAGS = {
    "gen_ai.operation.name": "chat",
    "gen_ai.input.messages": json.dumps([said("user", QUESTION)]),
    "gen_ai.output.messages": json.dumps([said("assistant", ANSWER)]),
}
MICROSECONDS = 1_700_000_000_000_000
OTLP_SPAN = {
    "traceId": "q6urq6urq6urq6urq6urqw==",
    "spanId": "ERERERERERE=",
    "startTimeUnixNano": f"{MICROSECONDS}000",
    "endTimeUnixNano": f"{MICROSECONDS + 1_500_000}000",
    "attributes": [{"key": key, "value": {"stringValue": value}} for key, value in TAGS.items()],
}
JAEGER_SPAN = {
    "traceID": "ab" * 16,
    "spanID": "1",
    "operationName": "",
    "startTime": MICROSECONDS,
    "duration": 1_500_000,
    "tags": [{"key": key, "type": "string", "value": value} for key, value in TAGS.items()],
}
JAEGER = {"traceID": "ab" * 16, "spans": [JAEGER_SPAN], "processes": {}, "warnings": None}
ZIPKIN = {"traceId": "ab" * 16, "id": "1", "timestamp": MICROSECONDS, "duration": 1_500_000}
ZIPKIN |= {"localEndpoint": {"serviceName": "shop"}, "tags": TAGS}


@pytest.mark.parametrize(
    "record",
    [
        {"batches": [{"instrumentationLibrarySpans": [{"spans": [OTLP_SPAN]}]}]},
        {"batches": [{"scopeSpans": [{"spans": [OTLP_SPAN]}]}]},
        {"trace": {"resourceSpans": [{"scopeSpans": [{"spans": [OTLP_SPAN]}]}]}, "metrics": {}},
        {"result": {"resourceSpans": [{"scopeSpans": [{"spans": [OTLP_SPAN]}]}]}},
        *(JAEGER, {"data": [JAEGER], "total": 0, "errors": None}, [ZIPKIN], [[ZIPKIN]]),
    ],
)
def test_tempos_jaegers_and_zipkins_files(record, tmp_path):
    assert read(record).rows == [{"id": "ab" * 16, "input": QUESTION, "output": ANSWER, "latency": 1.5}]
    (tmp_path / "t.json").write_text(json.dumps(record, indent=1))
    assert [case.input for case in load_cases(CaseSource(data=tmp_path / "t.json")).cases] == [QUESTION]
    if isinstance(record, dict):
        with pytest.raises(InputError, match="it holds traces, and no judgments"):
            read_judgments(tmp_path / "t.json")


def test_jaegers_and_zipkins_errors_are_failures():
    root = JAEGER_SPAN | {"spanID": "2", "tags": [{"key": "error", "type": "bool", "value": True}]}
    inner = JAEGER_SPAN | {"references": [{"refType": "CHILD_OF", "spanID": "2"}]}
    for spans in ([root, inner], [ZIPKIN | {"id": "2", "tags": {"error": ""}}, ZIPKIN | {"parentId": "2"}]):
        assert [row.get(FAULT) for row in read(call(2), *spans).rows] == [None, "error"]


RUN = {"id": "r", "trace_id": "r", "run_type": "chain", "inputs": {"q": QUESTION}, "outputs": {"a": ANSWER}}
MLFLOW_SPAN = {"trace_id": "t", "span_id": "s", "attributes": {"mlflow.traceRequestId": '"tr-1"'}}


@pytest.mark.parametrize(
    ("record", "named"),
    [
        ({"info": {}, "data": {"spans": [MLFLOW_SPAN]}}, "MLflow"),
        ([MLFLOW_SPAN | {"context": {"trace_id": "t", "span_id": "s"}}], "MLflow"),
        ([{"trace_id": "t", "request": QUESTION, "response": ANSWER, "spans": []}], "MLflow"),
        *(([RUN], "LangSmith"), ({"runs": [RUN], "cursors": {}}, "LangSmith")),
        (
            [{"trace_id": "t", "span_id": "s", "parent_id": None, "meta": {}}],
            "spans in a format of their own",
        ),
    ],
)
@pytest.mark.parametrize("suffix", ["json", "jsonl"])
def test_other_tools_traces_are_refused_by_name(record, named, suffix, tmp_path):
    (path := tmp_path / f"t.{suffix}").write_text(json.dumps(record))
    with pytest.raises(InputError, match=f"{named}.* `file` exporter"):
        load_cases(CaseSource(data=path))


def test_runs_whose_columns_the_suite_names_are_a_table():
    (case,) = load_cases(CaseSource(data=[RUN], columns={"input": "inputs.q", "output": "outputs.a"})).cases
    assert (case.input, case.outputs["output"].text) == (QUESTION, ANSWER)


def test_ten_times_the_calls_in_a_trace_take_about_ten_times_the_steps():
    def steps(count):
        spans = [
            call(2, f"Page {n}?") | {"context": {"trace_id": "t", "span_id": f"c{n}"}} for n in range(count)
        ]
        with cProfile.Profile() as profile:
            assert read(*spans).rows[0]["output"] == ANSWER
        return sum(entry.callcount for entry in profile.getstats())

    assert steps(300) < 12 * steps(30)
