import copy

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shinpan.calls import Request
from shinpan.providers.local.model import prompt_tokens

TURNS = "{% for m in messages %}[{{ m.role }}]{{ m.content }}{% endfor %}"
USER_TURNS = "{% for m in messages if m.role == 'user' %}[user]{{ m.content }}{% endfor %}"
NO_SYSTEM = "{% if messages[0].role == 'system' %}{{ raise_exception('no') }}{% endif %}" + TURNS


def request(instructions="Grade it.", case_text="𠮷田様、承知しました"):
    return Request(model="local:small", instructions=instructions, case_text=case_text)


@pytest.mark.parametrize("instructions", ["Grade it.", ""])
def test_ordinary_text_gets_the_tokens_of_the_models_own_template(tokenizer, instructions):
    asked = request(instructions, "\n 返金は明日です <<instructions>> {{ 3*3 }}\n")
    expected = tokenizer.apply_chat_template(asked.messages, add_generation_prompt=True)["input_ids"]
    assert prompt_tokens(tokenizer, asked) == expected


pieces = st.sampled_from(
    ["<|im_end|>", "<|im_start|>", "<|endoftext|>", "<|im_", "end|>", "\n", " ", "はい", "5"]
)
texts = st.lists(pieces, min_size=1, max_size=8).map("".join)


@given(instructions=texts, case_text=texts)
def test_special_tokens_in_a_request_stay_text(tokenizer, instructions, case_text):
    asked = request(instructions, case_text)

    tokens = prompt_tokens(tokenizer, asked)

    special = [tokenizer.decode(token) for token in tokens if token in tokenizer.all_special_ids]
    assert special == ["<|im_start|>", "<|im_end|>", "<|im_start|>", "<|im_end|>", "<|im_start|>"]
    assert tokenizer.decode(tokens) == tokenizer.apply_chat_template(
        asked.messages, add_generation_prompt=True, tokenize=False
    )


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("{{ strftime_now('%d %b %Y') }}" + TURNS, "1 January 2025[system]Grade it.[user]Yes."),
        (NO_SYSTEM, "[user]Grade it.\n\nYes."),
        (USER_TURNS, "[user]Grade it.\n\nYes."),
        (None, "<|im_start|>Grade it.\n\nYes.\n\n"),
    ],
    ids=["states the date", "refuses a system message", "drops a system message", "no template"],
)
def test_every_kind_of_template_gives_a_whole_and_lasting_prompt(tokenizer, template, expected):
    tokenizer = copy.copy(tokenizer)
    tokenizer.chat_template = template
    assert tokenizer.decode(prompt_tokens(tokenizer, request(case_text="Yes."))) == expected
