"""Replies in each provider's form. Each counts 100 input tokens (60 cached) and 30 output (10 thought)."""

TEXT = '{"score": 4}'


def openai(ending="stop", text=TEXT, logprobs=None, **message):
    choice = {"index": 0, "finish_reason": ending, "logprobs": logprobs and {"content": logprobs}}
    return {
        "id": "chatcmpl-1",
        "object": "chat.completion",
        "created": 1,
        "model": "m-1",
        "choices": [choice | {"message": {"role": "assistant", "content": text, **message}}],
        "usage": {
            "prompt_tokens": 100,
            "completion_tokens": 30,
            "total_tokens": 130,
            "prompt_tokens_details": {"cached_tokens": 60, "cache_write_tokens": 15},
            "completion_tokens_details": {"reasoning_tokens": 10},
        },
    }


def anthropic(ending="end_turn", text=TEXT):
    thinking = {"type": "thinking", "thinking": '{"score": 1}?', "signature": "s"}
    return {
        "id": "msg_1",
        "type": "message",
        "role": "assistant",
        "model": "m-1",
        "content": [thinking, {"type": "text", "text": text}],
        "stop_reason": ending,
        "usage": {
            "input_tokens": 25,
            "cache_read_input_tokens": 60,
            "cache_creation_input_tokens": 15,
            "output_tokens": 30,
            "output_tokens_details": {"thinking_tokens": 10},
        },
    }


def gemini(ending="STOP", text=TEXT, **candidate):
    parts = [{"text": '{"score": 1}?', "thought": True}, {"text": text}]
    return {
        "candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": ending, **candidate}],
        "modelVersion": "m-1",
        "usageMetadata": {
            "promptTokenCount": 100,
            "cachedContentTokenCount": 60,
            "candidatesTokenCount": 20,
            "thoughtsTokenCount": 10,
        },
    }


def ollama(ending="stop", text=TEXT, **fields):
    message = {"role": "assistant", "content": text, "thinking": '{"score": 1}?'}
    counts = {"prompt_eval_count": 100, "eval_count": 30}
    return {"model": "m-1", "message": message, "done": True, "done_reason": ending, **counts, **fields}


def bedrock(ending="end_turn", text=TEXT):
    thinking = {"reasoningContent": {"reasoningText": {"text": '{"score": 1}?'}}}
    return {
        "output": {"message": {"role": "assistant", "content": [thinking, {"text": text}]}},
        "stopReason": ending,
        "usage": {
            "inputTokens": 25,
            "cacheReadInputTokens": 60,
            "cacheWriteInputTokens": 15,
            "outputTokens": 30,
            "totalTokens": 130,
        },
        "metrics": {"latencyMs": 1},
    }


azure = openai


def error(message, **fields):
    return {"error": {"message": message, **fields}}


def responses(status="completed", text=TEXT, items=(), logprobs=None, **fields):
    thinking = {"type": "reasoning", "id": "rs_1", "summary": [{"type": "summary_text", "text": "Hm."}]}
    part = {"type": "output_text", "text": text, "annotations": [], "logprobs": logprobs}
    said = [{"type": "message", "id": "msg_1", "role": "assistant", "content": [part]}] if text else []
    return {
        "id": "resp_1",
        "object": "response",
        "model": "m-1",
        "status": status,
        "error": None,
        "output": [thinking, *said, *items],
        "usage": {
            "input_tokens": 100,
            "output_tokens": 30,
            "total_tokens": 130,
            "input_tokens_details": {"cached_tokens": 60, "cache_write_tokens": 15},
            "output_tokens_details": {"reasoning_tokens": 10},
        },
        **fields,
    }
