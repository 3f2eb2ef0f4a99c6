"""Model families. A judge tends to prefer what its own family wrote."""

import re
from collections.abc import Mapping

from shinpan.messages import message
from shinpan.text import Text

_FAMILIES = {
    # Makers of models that carry their base model's name come first.
    "DeepSeek": r"deepseek",
    "Claude": r"claude|sonnet|opus|haiku",
    "Gemini": r"gemini|gemma|palm|bard|bison",
    "Llama": r"(?:code|tiny)?llama|vicuna|alpaca",
    "Mistral": r"mistral|mixtral|ministral|codestral|magistral|devstral",
    "Qwen": r"qwen|qwq",
    "Granite": r"granite",
    "Phi": r"phi(?=[-_ ]?\d)",
    "Grok": r"grok",
    "Command": r"command(?=[-_ ][ar]\b)",
    "Nova": r"nova(?=[-_ ](?:micro|lite|pro|premier|\d))",
    "SmolLM": r"smollm",
    "GPT": r"chatgpt|gpt(?=[-_ ]?(?:[3-9](?!all)|oss))|davinci|o[134](?![\d.])",
}


def family_of(model: str) -> str | None:
    """From the model's name alone: `openai:` says how a server is spoken to, not who made its model."""
    names = (
        name
        for name, words in _FAMILIES.items()
        if re.search(f"(?<![a-z])(?:{words})(?![a-z])", model.lower())
    )
    return next(names, None)


def same_family(one: str, other: str) -> bool:
    """Models of no known family are related when they are the same model."""
    return (family_of(one) or one.partition(":")[2] or one) == (
        family_of(other) or other.partition(":")[2] or other
    )


def same_family_warnings(judges: Mapping[str, str], models: Mapping[str, str]) -> list[Text]:
    """`judges` and `models` give the model of each judge and of each system, by name."""
    warnings = []
    for judge, judge_model in judges.items():
        if related := ", ".join(
            system for system, model in models.items() if same_family(judge_model, model)
        ):
            warnings.append(message("audit.warning.same_family", judge=judge, related=related))
    return warnings
