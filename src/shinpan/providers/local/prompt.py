"""Turns a request into tokens, through the model's chat template."""

import re

from jinja2 import TemplateError
from transformers import PreTrainedTokenizerFast

from shinpan.calls import Request

# Some templates state today's date, which would change a model's answers from one day to the next.
_FIXED_DATE = "{% macro strftime_now(format) %}1 January 2025{% endmacro %}"
_SLOT = re.compile(r"<<(\d+)>>")  # 0 for the instructions, then one for each message


def prompt_tokens(tokenizer: PreTrainedTokenizerFast, request: Request) -> list[int]:
    """Only the template can write a special token. One spelled in the request stays text."""
    text = ""
    filled: list[range] = []
    texts = [request.instructions, *(text for _, text in request.dialogue)]
    for index, part in enumerate(_SLOT.split(_frame(tokenizer, request))):
        if index % 2:
            part = texts[int(part)]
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


def _frame(tokenizer: PreTrainedTokenizerFast, request: Request) -> str:
    """The prompt, with slots where the request's texts go."""
    turns = [(role, f"<<{number}>>") for number, (role, _) in enumerate(request.dialogue, 1)]
    joined = [(turns[0][0], "<<0>>\n\n<<1>>"), *turns[1:]] if request.instructions else turns
    if not tokenizer.chat_template:
        return (tokenizer.bos_token or "") + "".join(f"{slot}\n\n" for _, slot in joined)
    if request.instructions and (frame := _frame_with_system_role(tokenizer, turns)):
        return frame
    return _render(tokenizer, joined)


def _frame_with_system_role(tokenizer: PreTrainedTokenizerFast, turns: list[tuple[str, str]]) -> str | None:
    """None where the template refuses a system message, or drops it."""
    try:
        frame = _render(tokenizer, [("system", "<<0>>"), *turns])
    except TemplateError:
        return None
    return frame if "<<0>>" in frame else None


def _render(tokenizer: PreTrainedTokenizerFast, turns: list[tuple[str, str]]) -> str:
    frame = tokenizer.apply_chat_template(
        [{"role": role, "content": content} for role, content in turns],
        chat_template=_FIXED_DATE + tokenizer.get_chat_template(),
        tokenize=False,
        add_generation_prompt=True,
        enable_thinking=False,
    )
    return str(frame)
