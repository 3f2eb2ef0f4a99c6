"""The agents that `record.py` traces: a graph that calls a tool, and a model that reasons first."""

import sys

from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from openai import OpenAI
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

LIBRARY, URL = sys.argv[1:]
SERVER = {"base_url": f"{URL}/v1", "api_key": "unused", "max_retries": 0}


def track(order: int) -> str:
    """Say where an order is."""
    return "Shipped on Monday."


callbacks = []
if LIBRARY == "langfuse":
    from langfuse import Langfuse
    from langfuse.langchain import CallbackHandler

    Langfuse(public_key="unused", secret_key="unused", base_url=URL)
    callbacks.append(CallbackHandler())
else:
    from openinference.instrumentation.langchain import LangChainInstrumentor
    from openinference.instrumentation.openai import OpenAIInstrumentor

    spans = TracerProvider()
    spans.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter(f"{URL}/v1/traces")))
    LangChainInstrumentor().instrument(tracer_provider=spans)

for use_responses_api in (False, True):
    model = ChatOpenAI(model="gpt-4o-mini", use_responses_api=use_responses_api, **SERVER)
    agent = create_agent(model, [track], system_prompt="Be brief.")
    agent.invoke({"messages": [("user", "Where is order 41?")]}, {"callbacks": callbacks})

if LIBRARY == "openinference":
    OpenAIInstrumentor().instrument(tracer_provider=spans)
    OpenAI(**SERVER).responses.create(model="gpt-4o-mini", input="Capital of Japan?")
