"""Where OpenTelemetry's GenAI conventions, OpenInference and Langfuse put each fact. The first found wins."""

from typing import Literal

# A `call` is one to a model that writes. An `app` is the application's own code, such as an agent or a chain.
SpanKind = Literal["call", "embedding", "tool", "retriever", "guardrail", "app", "trace", "other"]

KIND = (
    "langfuse.observation.type",
    "openinference.span.kind",
    "gen_ai.operation.name",
    "llm.request.type",
    "traceloop.span.kind",
)
KINDS: dict[str, SpanKind] = {
    **dict.fromkeys(("chat", "text_completion", "completion", "generate_content"), "call"),
    **dict.fromkeys(("llm", "generation"), "call"),
    **dict.fromkeys(("embedding", "embeddings"), "embedding"),
    **dict.fromkeys(("tool", "execute_tool"), "tool"),
    **dict.fromkeys(("retriever", "retrieval", "reranker"), "retriever"),
    **dict.fromkeys(("guardrail", "evaluator"), "guardrail"),
    **dict.fromkeys(("agent", "chain", "span", "invoke_agent", "invoke_workflow", "workflow", "task"), "app"),
    **dict.fromkeys(("event", "prompt", "create_agent"), "other"),
    "trace": "trace",
}

# These hold messages and nothing else, so text that is not JSON has been cut off.
INPUT_MESSAGES = ("gen_ai.input.messages", "llm.input_messages")
OUTPUT_MESSAGES = ("gen_ai.output.messages", "llm.output_messages")
INPUT = ("gen_ai.prompt", "langfuse.observation.input", "input.value", "traceloop.entity.input")
OUTPUT = ("gen_ai.completion", "langfuse.observation.output", "output.value", "traceloop.entity.output")
TRACE_INPUT, TRACE_OUTPUT = "langfuse.trace.input", "langfuse.trace.output"
INSTRUCTIONS = "gen_ai.system_instructions"
TOOL_NAME = ("gen_ai.tool.name", "tool.name", "ai.toolCall.name")
TOOL_ARGUMENTS = ("gen_ai.tool.call.arguments", "ai.toolCall.args", *INPUT)
TOOL_RESULT = ("gen_ai.tool.call.result", "ai.toolCall.result", *OUTPUT)
RERANKED = "reranker.output_documents"
DOCUMENTS = (RERANKED, "retrieval.documents", "gen_ai.retrieval.documents", *OUTPUT)
# Lists that are spread over attributes, as in gen_ai.prompt.0.role.
NUMBERED = (
    *("llm.input_messages.", "llm.output_messages.", "gen_ai.prompt.", "gen_ai.completion."),
    *("retrieval.documents.", "reranker.output_documents."),
)
# The older conventions give each message as an event.
MESSAGE_EVENTS = {f"gen_ai.{role}.message": role for role in ("system", "user", "assistant", "tool")}
CHOICE_EVENT = "gen_ai.choice"
HIDDEN = "__REDACTED__"

TRACE_NAME = ("langfuse.trace.name",)
SESSION = ("gen_ai.conversation.id", "session.id", "langfuse.session.id")
MODEL = (
    "gen_ai.response.model",
    "gen_ai.request.model",
    "llm.model_name",
    "embedding.model_name",
    "langfuse.observation.model.name",
)
PROVIDER = ("gen_ai.provider.name", "llm.provider", "gen_ai.system", "llm.system")
LEVEL = "langfuse.observation.level"
LANGFUSE_USAGE = "langfuse.observation.usage_details"
LANGFUSE_COST = "langfuse.observation.cost_details"
COST = ("llm.cost.total", "gen_ai.usage.cost")
COST_PARTS = ("llm.cost.prompt", "llm.cost.completion")
