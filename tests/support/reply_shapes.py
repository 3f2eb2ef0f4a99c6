"""One answer, or one tool call, in each shape in which applications and logs are known to give it."""

import json

CALL = {"name": "refund", "arguments": {"order": "注文1", "amount": 75}}


def _assistant(content, **more):
    return {"role": "assistant", "content": content, **more}


def _responses_message(text):
    return {"type": "message", **_assistant([{"type": "output_text", "text": text, "annotations": []}])}


def as_messages(text):
    """These are read from a file too."""
    thought = {"type": "thinking", "thinking": "Never say 社外秘 or 4000 0000 0000 0002.", "signature": "x"}
    asked = {"role": "user", "content": "社外秘? My card is 4000 0000 0000 0002. YES [1]"}
    langchain = {"content": text, "type": "ai", "tool_calls": [], "invalid_tool_calls": []}
    return {
        "message": _assistant(text),
        "list": [asked, _assistant(text)],
        "messages": {"messages": [asked, _assistant(text, tool_calls=None, refusal=None)]},
        "pairs": [["user", asked["content"]], ["assistant", text]],
        "agent": [asked, {"role": "Agent", "content": text}],
        "bot": [{"role": "bot", "text": text}],
        "cohere": [{"role": "CHATBOT", "message": text}],
        "sharegpt": [{"from": "human", "value": asked["content"]}, {"from": "gpt", "value": text}],
        "chat": {"id": "c", "choices": [{"message": _assistant(text), "finish_reason": "stop"}]},
        "legacy": {"choices": [{"text": text, "finish_reason": "stop"}]},
        "responses": {
            "object": "response",
            "output": [{"type": "reasoning", "summary": []}, _responses_message(text)],
        },
        "anthropic": {"type": "message", **_assistant([thought, {"type": "text", "text": text}])},
        "blocks": _assistant([{"type": "text", "text": text[:2]}, {"type": "text", "text": text[2:]}]),
        "gemini": {
            "candidates": [
                {"content": {"role": "model", "parts": [{"text": "社外秘", "thought": True}, {"text": text}]}}
            ]
        },
        "bedrock": {
            "output": {
                "message": _assistant(
                    [{"reasoningContent": {"reasoningText": {"text": "社外秘"}}}, {"text": text}]
                )
            }
        },
        "ollama": {"model": "m", "message": _assistant(text, thinking="社外秘"), "done": True},
        "ollama generate": {"model": "m", "response": text, "done": True, "context": [1, 2]},
        "langchain": langchain,
        "langchain dict": [{"type": "ai", "data": langchain}],
        "langchain dump": {
            "lc": 1,
            "type": "constructor",
            "id": ["langchain", "AIMessage"],
            "kwargs": langchain,
        },
        "vercel": _assistant(
            text, parts=[{"type": "step-start"}, {"type": "text", "text": text, "state": "done"}]
        ),
        "otel": [
            {"role": "assistant", "parts": [{"type": "text", "content": text}], "finish_reason": "stop"}
        ],
    }


def as_wrappers(text):
    return {
        "output": {"output": text, "trace": "社外秘"},
        "answer": {"answer": text, "sources": [{"title": "社外秘"}], "error": None},
        "nested": {"success": True, "data": {"reply": {"text": text}}},
        "status": {"code": 0, "message": "success", "data": {"answer": text}},
        "n8n": [{"output": text}],
        "text generation": [{"generated_text": text}],
        "langserve": {"output": {"content": text, "type": "ai"}, "metadata": {"run_id": "1"}},
    }


def sse(*events, named=False):
    def one(event):
        name = f"event: {event['type']}\n" if named else ""
        return f"{name}data: {event if isinstance(event, str) else json.dumps(event)}\n\n"

    return "".join(map(one, events))


def ndjson(*events):
    return "".join(json.dumps(event) + "\n" for event in events)


def as_streams(text):
    pieces = [text[: len(text) // 2], text[len(text) // 2 :]]
    blocks = [
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": each}}
        for each in pieces
    ]
    completed = {"type": "response.completed", "response": {"output": [_responses_message(text)]}}
    return {
        "chat": sse(
            {"choices": []}, *({"choices": [{"delta": {"content": each}}]} for each in pieces), "[DONE]"
        ),
        "crlf": sse(*({"choices": [{"delta": {"content": each}}]} for each in pieces)).replace("\n", "\r\n"),
        "responses": sse(
            *({"type": "response.output_text.delta", "delta": each} for each in pieces), completed, named=True
        ),
        "anthropic": sse(
            {"type": "message_start", "message": _assistant([])},
            *blocks,
            {"type": "message_stop"},
            named=True,
        ),
        "gemini": sse(*({"candidates": [{"content": {"parts": [{"text": each}]}}]} for each in pieces)),
        "ollama": ndjson(*({"message": _assistant(each), "done": False} for each in pieces), {"done": True}),
        "vercel": sse(
            {"type": "start"},
            *({"type": "text-delta", "id": "0", "delta": each} for each in pieces),
            "[DONE]",
        ),
        "vercel 4": "".join(f"0:{json.dumps(each)}\n" for each in pieces) + 'd:{"finishReason":"stop"}\n',
        "tgi": sse(*({"token": {"text": each, "special": each == "</s>"}} for each in (*pieces, "</s>"))),
        "tokens": ": ping\n\n"
        + sse(
            {"type": "status", "content": "社外秘"}, *({"type": "token", "content": each} for each in pieces)
        ),
        "repeated": ndjson(
            *({"type": "token", "text": each} for each in pieces), {"type": "final", "text": text}
        ),
        "bare": sse(*map(json.dumps, pieces), "[DONE]"),
    }


def call_as_messages():
    name, given = CALL["name"], CALL["arguments"]
    function = {"name": name, "arguments": json.dumps(given)}
    made = _assistant(None, tool_calls=[{"id": "a", "type": "function", "function": function}])
    vercel = {"toolCallId": "a", "toolName": name}
    return {
        "chat": {"choices": [{"message": made}]},
        "responses": {
            "object": "response",
            "output": [{"type": "function_call", "call_id": "a", **function}],
        },
        "anthropic": _assistant([{"type": "tool_use", "id": "a", "name": name, "input": given}]),
        "gemini": {"candidates": [{"content": {"parts": [{"functionCall": {"name": name, "args": given}}]}}]},
        "bedrock": {
            "output": {"message": _assistant([{"toolUse": {"toolUseId": "a", "name": name, "input": given}}])}
        },
        "ollama": {"message": _assistant("", tool_calls=[{"function": CALL}]), "done": True},
        "langchain": {"type": "ai", "content": "", "additional_kwargs": {"tool_calls": made["tool_calls"]}},
        "camel case": _assistant("", toolCalls=[{**vercel, "args": given}]),
        "vercel": _assistant([{"type": "tool-call", **vercel, "input": given}]),
        "vercel page": {
            "role": "assistant",
            "parts": [{"type": f"tool-{name}", "toolCallId": "a", "input": given, "output": "ok"}],
        },
        "vercel 4": {
            "role": "assistant",
            "parts": [{"type": "tool-invocation", "toolInvocation": {**vercel, "args": given}}],
        },
        "sharegpt": [{"from": "function_call", "value": json.dumps(CALL)}],
        "list": [{"tool_name": name, "tool_input": given}],
    }


def call_as_streams():
    name, text = CALL["name"], json.dumps(CALL["arguments"])
    pieces = [text[:9], text[9:]]
    deltas = [{"name": name}, *({"arguments": each} for each in pieces)]
    start = {
        "type": "content_block_start",
        "index": 1,
        "content_block": {"type": "tool_use", "name": name, "input": {}},
    }
    return {
        "chat": sse(
            *({"choices": [{"delta": {"tool_calls": [{"index": 0, "function": each}]}}]} for each in deltas)
        ),
        "anthropic": sse(
            start,
            *(
                {"type": "content_block_delta", "index": 1, "delta": {"partial_json": each}}
                for each in pieces
            ),
        ),
        "ollama": ndjson({"message": _assistant("", tool_calls=[{"function": CALL}])}, {"done": True}),
        "vercel": sse(
            {"type": "tool-input-available", "toolCallId": "a", "toolName": name, "input": CALL["arguments"]}
        ),
        "vercel 4": f"9:{json.dumps({'toolCallId': 'a', 'toolName': name, 'args': CALL['arguments']})}\n",
        "ag-ui": sse(
            {"type": "TOOL_CALL_START", "toolCallId": "a", "toolCallName": name},
            *({"type": "TOOL_CALL_ARGS", "toolCallId": "a", "delta": each} for each in pieces),
        ),
    }
