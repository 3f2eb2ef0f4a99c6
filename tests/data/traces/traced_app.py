"""The program that `record.py` traces: seven requests, under the library that its first argument names."""

import os
import sys
from contextlib import suppress

import openai
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http._log_exporter import OTLPLogExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk._logs import LoggerProvider
from opentelemetry.sdk._logs.export import SimpleLogRecordProcessor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor

LIBRARY, URL = sys.argv[1:]
PASSAGES = ["Returns are accepted for 30 days.", "Sale items are final."]
TOOLS = [{"type": "function", "function": {"name": "track", "parameters": {"type": "object"}}}]


def chat(*messages, **settings):
    return client.chat.completions.create(model="gpt-4o-mini", messages=list(messages), **settings)


def user(text):
    return {"role": "user", "content": text}


def track(order):
    return "Shipped on Monday."


def agent(question):
    reply = chat(user(question), tools=TOOLS).choices[0].message
    result = {"role": "tool", "tool_call_id": reply.tool_calls[0].id, "content": track(order=41)}
    return (
        chat(user(question), reply.model_dump(exclude_none=True), result, tools=TOOLS)
        .choices[0]
        .message.content
    )


def retrieve(question):
    client.embeddings.create(model="text-embedding-3-small", input=question, encoding_format="float")
    if LIBRARY == "openinference":
        documents = {f"retrieval.documents.{n}.document.content": text for n, text in enumerate(PASSAGES)}
        trace.get_current_span().set_attributes(documents)
    return PASSAGES


def rag(question):
    """The answer is followed by a call that writes a title."""
    answer = chat({"role": "system", "content": " ".join(retrieve(question))}, user(question))
    text = answer.choices[0].message.content
    chat(user(f"Write a title for: {question} {text}"))
    return text


if LIBRARY == "langfuse":
    from langfuse import Langfuse, observe, propagate_attributes
    from langfuse.openai import OpenAI

    shown = os.environ.get("CONTENT") != "off"
    mask = None if shown else lambda **_: None
    Langfuse(public_key="unused", secret_key="unused", base_url=URL, mask=mask, flush_at=3)
    track, retrieve = observe(track, as_type="tool"), observe(retrieve, as_type="retriever")
    agent, rag = observe(agent, as_type="agent"), observe(rag)
    session = propagate_attributes(session_id="s1")
else:
    from openai import OpenAI

    spans, logs = TracerProvider(), LoggerProvider()
    exporter = ConsoleSpanExporter() if LIBRARY == "console" else OTLPSpanExporter(f"{URL}/v1/traces")
    spans.add_span_processor(SimpleSpanProcessor(exporter))
    logs.add_log_record_processor(SimpleLogRecordProcessor(OTLPLogExporter(f"{URL}/v1/logs")))
    if LIBRARY == "openinference":
        from openinference.instrumentation import OITracer, TraceConfig, using_session
        from openinference.instrumentation.openai import OpenAIInstrumentor

        OpenAIInstrumentor().instrument(tracer_provider=spans)
        tracer = OITracer(spans.get_tracer("app"), TraceConfig())
        track, agent, rag = tracer.tool(track), tracer.agent(agent), tracer.chain(rag)
        retrieve = tracer.start_as_current_span("retrieve", openinference_span_kind="retriever")(retrieve)
        session = using_session("s1")
    else:
        if LIBRARY == "openllmetry":
            from opentelemetry.instrumentation.openai import OpenAIInstrumentor
        else:
            from opentelemetry.instrumentation.openai_v2 import OpenAIInstrumentor

        OpenAIInstrumentor().instrument(tracer_provider=spans, logger_provider=logs)
        span = spans.get_tracer("app").start_as_current_span
        agent, rag = span("agent")(agent), span("rag")(rag)
        session = span("turn", attributes={"gen_ai.conversation.id": "s1"})

client = OpenAI(base_url=f"{URL}/v1", api_key="unused", max_retries=0)
chat(user("Capital of Japan?"))
with session:
    earlier = [user("Capital of Japan?"), {"role": "assistant", "content": "Tokyo."}]
    chat({"role": "system", "content": "Be brief."}, *earlier, user("And of France?"))
chat(user("富士山の高さは？"))
list(chat(user("Count to three."), stream=True, stream_options={"include_usage": True}))
agent("Where is order 41?")
rag("Can I return it?")
with suppress(openai.BadRequestError):
    chat(user("Break."))
