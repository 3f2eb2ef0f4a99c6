"""One call, as each service and library counts it."""

import pytest

from shinpan.calls import Tokens, cost_in, tokens_in

# 1,000 tokens are read, 600 of them from the cache. 500 are written, 200 of them as reasoning.
WHOLE = Tokens(input=1000, output=500, cache_read=600, reasoning=200)
UNSPLIT = Tokens(input=1000, output=500, cache_read=600)
CHAT = {
    "prompt_tokens": 1000,
    "completion_tokens": 500,
    "total_tokens": 1500,
    "prompt_tokens_details": {"cached_tokens": 600, "audio_tokens": 0},
    "completion_tokens_details": {"reasoning_tokens": 200},
}
LANGCHAIN = {
    "input_tokens": 1000,
    "output_tokens": 500,
    "total_tokens": 1500,
    "input_token_details": {"cache_read": 600},
    "output_token_details": {"reasoning": 200},
}
GEMINI = {
    "promptTokenCount": 1000,
    "cachedContentTokenCount": 600,
    "candidatesTokenCount": 300,
    "thoughtsTokenCount": 200,
}
LANGFUSE = {"input": 400, "input_cache_read": 600, "output": 300, "output_reasoning": 200}


def under(prefix, figures):
    return {prefix + name: value for name, value in figures.items()}


SPELLINGS = {
    "OpenAI chat": (CHAT, WHOLE),
    "a whole completion": ({"created": 17, "choices": [], "usage": CHAT}, WHOLE),
    "Responses": (
        {"input_tokens": 1000, "output_tokens": 500, "input_tokens_details": {"cached_tokens": 600}}
        | {"output_tokens_details": {"reasoning_tokens": 200}},
        WHOLE,
    ),
    "xAI": (CHAT | {"completion_tokens": 300}, WHOLE),
    "Gemini's /openai": (
        {"prompt_tokens": 1000, "completion_tokens": 300, "total_tokens": 1500},
        Tokens(1000, 500, reasoning=200),
    ),
    "DeepSeek": (
        {"prompt_tokens": 1000, "completion_tokens": 500}
        | {"prompt_cache_hit_tokens": 600, "prompt_cache_miss_tokens": 400},
        UNSPLIT,
    ),
    "Anthropic": (
        {"input_tokens": 900, "output_tokens": 500, "cache_read_input_tokens": 60}
        | {"cache_creation_input_tokens": 40, "cache_creation": {"ephemeral_5m_input_tokens": 40}},
        Tokens(1000, 500, 60, 40),
    ),
    "Claude through LiteLLM": (CHAT | {"cache_read_input_tokens": 600}, WHOLE),
    "Bedrock": (
        {"inputTokens": 400, "outputTokens": 500, "cacheReadInputTokens": 600, "totalTokens": 1500},
        UNSPLIT,
    ),
    "Gemini": ({"usageMetadata": GEMINI}, WHOLE),
    "Gemini with a total": (GEMINI | {"totalTokenCount": 1500}, WHOLE),
    "Gemini with a search": (
        GEMINI | {"promptTokenCount": 900, "toolUsePromptTokenCount": 100, "totalTokenCount": 1500},
        WHOLE,
    ),
    "Ollama": ({"prompt_eval_count": 1000, "eval_count": 500, "total_duration": 9e9}, Tokens(1000, 500)),
    "LangChain": ({"usage_metadata": LANGCHAIN, "response_metadata": {"token_usage": CHAT}}, WHOLE),
    "Vercel 5": (
        {"inputTokens": 1000, "outputTokens": 500, "cachedInputTokens": 600, "reasoningTokens": 200},
        WHOLE,
    ),
    "Vercel 6": (
        {"inputTokens": 1000, "inputTokenDetails": {"noCacheTokens": 400, "cacheReadTokens": 600}}
        | {"outputTokens": 500, "outputTokenDetails": {"textTokens": 300, "reasoningTokens": 200}}
        | {"raw": {"input_tokens": 400, "cache_read_input_tokens": 600}},
        WHOLE,
    ),
    "Langfuse": (LANGFUSE, WHOLE),
    "Langfuse with a total": (LANGFUSE | {"total": 1500}, WHOLE),
    "Langfuse before it subtracted": (LANGFUSE | {"input": 1000, "output": 500, "total": 1500}, WHOLE),
    "Langfuse at a priority tier": (
        {"input": 1000, "input_priority": 400, "input_priority_cache_read": 600, "output": 500},
        UNSPLIT,
    ),
    "Langfuse for Claude": ({"input": 400, "cache_read_input_tokens": 600, "output": 500}, UNSPLIT),
    "OpenTelemetry": (
        under("gen_ai.usage.", {"input_tokens": "1000", "cache_read.input_tokens": 600})
        | under("gen_ai.usage.", {"output_tokens": 500, "reasoning.output_tokens": 200}),
        WHOLE,
    ),
    "OpenLLMetry for xAI": (
        under("gen_ai.usage.", {"prompt_tokens": 1000, "completion_tokens": 300, "cache_read_tokens": 600})
        | under("llm.usage.", {"reasoning_tokens": 200, "total_tokens": 1500}),
        WHOLE,
    ),
    "OpenInference": (
        under("llm.token_count.", {"prompt": 1000, "prompt_details.cache_read": 600})
        | under("llm.token_count.", {"completion": 500, "completion_details.reasoning": 200}),
        WHOLE,
    ),
    "two conventions in a span": (
        under("llm.token_count.", {"prompt": 400, "completion": 300}) | {"usage": LANGFUSE},
        WHOLE,
    ),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_each_spelling_gives_the_tokens_that_are_billed(name):
    usage, tokens = SPELLINGS[name]
    assert tokens_in(usage) == tokens


def test_what_counts_no_tokens_is_unknown():
    unknown = [None, 5, [], {}, {"total_tokens": 9}, {"output": "yes"}, {"input_tokens": -1}, {1: 2}]
    unknown += [{"output_tokens": float("nan")}, {"output_tokens": 10**400}, {"usage": None}]
    unknown += [{"output": 42}, {"output": "42", "cost": 1}, {"response": 42}, {"output_tokens": True}]
    assert [tokens_in(usage) for usage in unknown] == [None] * len(unknown)
    assert tokens_in({"prompt_tokens": 4}) == Tokens(4)
    assert tokens_in({"prompt_tokens": 4}, with_output=True) is None


def test_a_stated_cost_is_read():
    fee = {"cost": 0.25, "cost_details": {"upstream_inference_cost": 5}}
    assert cost_in({"usage": CHAT | fee | {"is_byok": False}}) == 0.25
    assert cost_in(fee | {"is_byok": True}) == 5.25
    assert cost_in({"cost_in_usd_ticks": 232_856_000}) == 0.0232856
    assert cost_in({"cost": {"request_cost": 0.005, "total_cost": 0.006}}) == 0.006
    assert (cost_in({"cost": 0}), cost_in(CHAT), cost_in({"cost": -1})) == (0, None, None)
