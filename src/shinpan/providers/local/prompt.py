"""Turns a request into tokens, through the model's chat template."""

import re

from jinja2 import TemplateError
from transformers import PreTrainedTokenizerFast

from shinpan.calls import Request

# Some templates state today's date, which would change a model's answers from one day to the next.
_FIXED_DATE = "{% macro strftime_now(format) %}1 January 2025{% endmacro %}"
_SLOT = re.compile("<<(instructions|case_text)>>")


def prompt_tokens(tokenizer: PreTrainedTokenizerFast, request: Request) -> list[int]:
    """Only the template can write a special token. One spelled in the request stays text."""
    text = ""
    filled: list[range] = []
    for index, part in enumerate(_SLOT.split(_frame(tokenizer, bool(request.instructions)))):
        if index % 2:
            part = getattr(request, part)
            filled.append(range(len(text), len(text) + len(part)))
        text += part

    special = {number for number, token in tokenizer.added_tokens_decoder.items() if token.special}
    encoded = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
    tokens: list[int] = []
    for token, (start, end) in zip(encoded["input_ids"], encoded["offset_mapping"], strict=True):
        # The middle, because a token's span may take in the whitespace beside it.
        if token in special and any((start + end) // 2 in span for span in filled):
            tokens += tokenizer.encode(text[start:end], add_special_tokens=False, split_special_tokens=True)
        else:
            tokens.append(token)
    return tokens


def _frame(tokenizer: PreTrainedTokenizerFast, has_instructions: bool) -> str:
    """The prompt, with slots where the request's texts go."""
    joined = "<<instructions>>\n\n<<case_text>>" if has_instructions else "<<case_text>>"
    if not tokenizer.chat_template:
        return f"{tokenizer.bos_token or ''}{joined}\n\n"
    if has_instructions and (frame := _frame_with_system_role(tokenizer)):
        return frame
    return _render(tokenizer, user=joined)


def _frame_with_system_role(tokenizer: PreTrainedTokenizerFast) -> str | None:
    """None where the template refuses a system message, or drops it."""
    try:
        frame = _render(tokenizer, system="<<instructions>>", user="<<case_text>>")
    except TemplateError:
        return None
    return frame if "<<instructions>>" in frame else None


def _render(tokenizer: PreTrainedTokenizerFast, **content_by_role: str) -> str:
    frame = tokenizer.apply_chat_template(
        [{"role": role, "content": content} for role, content in content_by_role.items()],
        chat_template=_FIXED_DATE + tokenizer.get_chat_template(),
        tokenize=False,
        add_generation_prompt=True,
        enable_thinking=False,
    )
    return str(frame)
