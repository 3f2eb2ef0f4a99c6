"""Running the network: from a request to tokens, and from tokens to a reply."""

import contextlib
import json
import math
import re
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import cast

import llguidance.hf
import torch
from jinja2 import TemplateError
from llguidance import LLMatcher, LLTokenizer
from msgspec.structs import replace
from transformers import Cache, DynamicCache, PreTrainedModel, PreTrainedTokenizerFast
from transformers.cache_utils import DynamicLayer, DynamicSlidingWindowLayer

from shinpan.calls import Choice, Failure, Outcome, Reply, Request, Tokens, may_be_answer

_DEFAULT_MAX_TOKENS = 1024

_CHUNK_TOKENS = 1024  # a long prompt is read in pieces, to bound the memory that attention takes
_BATCH_TOKENS = 32_768  # rows times the longest prompt, in 16 bits; 2.7 GB of cache for the default model
_KEPT_FIRSTS = 10_000

# Some templates state today's date, which would change a model's answers from one day to the next.
_FIXED_DATE = "{% macro strftime_now(format) %}1 January 2025{% endmacro %}"
_SLOT = re.compile(r"<<(\d+)>>")  # 0 for the instructions, then one for each message


class Draft:
    """One reply as it is written. Text that the schema fixes is appended without asking the model."""

    def __init__(self, request: Request, prompt: list[int], vocabulary: LLTokenizer, window: int) -> None:
        self.tokens = list(prompt)
        self.reused = 0  # tokens of the prompt that came from the cache
        self._request = request
        self._vocabulary = vocabulary
        self._window = window
        self._prompt_length = len(prompt)
        self._max_tokens = request.max_tokens or _DEFAULT_MAX_TOKENS
        self._matcher = LLMatcher(vocabulary, _grammar(request.schema), log_level=0)
        self._random = torch.Generator().manual_seed(int(request.key[-15:], 16))
        self._choices: list[Choice] = []
        self._append_fixed_text()

    def write(self, logits: torch.Tensor) -> None:
        """Choose the next token, given the model's logits after `tokens`."""
        logprobs = logits.float().log_softmax(-1).cpu()
        if logprobs.isnan().any():
            raise FloatingPointError("The model's output is not a number.")
        token = self._choose(logprobs)
        self._matcher.consume_token(token)
        if token in self._vocabulary.eos_tokens:
            return
        if self._request.top_logprobs and may_be_answer(self._text_of(token)):
            self._choices.append(self._choice(token, logprobs))
        self.tokens.append(token)
        self._append_fixed_text()

    def outcome(self) -> Outcome | None:
        """Return the reply or the failure, or None while there is more to write."""
        written = len(self.tokens) - self._prompt_length
        used = Tokens(self._prompt_length, written, cache_read=min(self.reused, self._prompt_length))
        if self._matcher.is_error():
            return Failure("bad_request", f"The schema cannot be followed: {self._matcher.get_error()[:200]}")
        if self._matcher.is_stopped() and written <= self._max_tokens:
            return self._reply(used)
        if len(self.tokens) >= self._window:
            message = f"A prompt of {used.input} tokens leaves no room in a window of {self._window}."
            return Failure("context_overflow", message)
        if written >= self._max_tokens:
            message = f"The reply was cut off at {self._max_tokens} tokens."
            return Failure("truncated", message, tokens=used, text=self._spelled().decode(errors="ignore"))
        return None

    def _append_fixed_text(self) -> None:
        fixed = self._matcher.compute_ff_tokens()
        self._matcher.consume_tokens(fixed)
        self.tokens += fixed

    def _choose(self, logprobs: torch.Tensor) -> int:
        allowed = torch.frombuffer(bytearray(self._matcher.compute_logit_bias()), dtype=torch.uint8)
        weights = logprobs.masked_fill(allowed[: len(logprobs)] == 0, -math.inf)
        if not self._request.temperature:
            return int(weights.argmax())
        return int((weights / self._request.temperature).softmax(-1).multinomial(1, generator=self._random))

    def _choice(self, token: int, logprobs: torch.Tensor) -> Choice:
        """Record the model's own probabilities, before the schema and the temperature, as servers do."""
        likeliest = logprobs.topk(self._request.top_logprobs).indices.tolist()
        # Least likely first, so that of two tokens with one spelling the likelier is kept.
        weighed = {self._text_of(other): float(logprobs[other]) for other in [*reversed(likeliest), token]}
        alternatives = sorted(weighed.items(), key=lambda pair: -pair[1])
        return Choice(len(self._spelled()), self._text_of(token), tuple(alternatives))

    def _reply(self, used: Tokens) -> Reply:
        spelled = self._spelled()
        return Reply(
            text=spelled.decode("utf-8"),
            tokens=used,
            spelled=spelled if self._request.top_logprobs else None,
            choices=tuple(self._choices),
        )

    def _spelled(self) -> bytes:
        return self._vocabulary.decode_bytes(self.tokens[self._prompt_length :])

    def _text_of(self, token: int) -> str:
        return self._vocabulary.decode_str([token])


def _grammar(schema: str | None) -> str:
    if schema is None:
        return LLMatcher.grammar_from_regex("(?s:.*)")
    # With one way to space the JSON, everything between two values is fixed text.
    return LLMatcher.grammar_from_json_schema(
        schema, defaults={"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
    )


@dataclass
class _BatchRow:
    """A draft, and how much of it the network has read."""

    index: int
    draft: Draft
    read: int


class LocalModel:
    """Reads prompts in an order that shares their prefixes, and writes their replies together."""

    def __init__(self, network: PreTrainedModel, tokenizer: PreTrainedTokenizerFast) -> None:
        self.network = network
        self.tokenizer = tokenizer
        config = network.config.get_text_config()
        self._window: int = getattr(config, "max_position_embeddings", sys.maxsize)
        self._vocabulary = llguidance.hf.from_tokenizer(
            tokenizer, max(config.vocab_size, len(tokenizer)), self._end_tokens()
        )
        # The state of a recurrent layer can be neither cut back to a prefix nor padded into a batch.
        self._keeps_every_token = all(
            type(layer) in (DynamicLayer, DynamicSlidingWindowLayer)
            for layer in DynamicCache(config=config).layers
        )
        self._last_read: tuple[list[int], Cache] = ([], DynamicCache())
        self._firsts: dict[str, Outcome] = {}  # by the key of a request's `first`
        self._busy = threading.Lock()

    def answer(self, requests: Sequence[Request], stop: threading.Event) -> Iterator[tuple[int, Outcome]]:
        """Yield each request's index and outcome as it is ready. Setting `stop` raises InterruptedError."""
        with self._busy, torch.inference_mode(), _interrupted_by(stop, self.network):
            self._answer_firsts([request.first for request in requests if request.first])
            ready, own_answers = {}, {}
            for index, request in enumerate(requests):
                if not request.first:
                    ready[index] = request
                elif isinstance(first := self._firsts[request.first.key], Reply):
                    [own_answers[index]] = json.loads(first.text).values()
                    ready[index] = request.after(own_answers[index])
                else:
                    yield index, first
            for index, outcome in self._answer_each(ready):
                is_reply = isinstance(outcome, Reply)
                yield index, replace(outcome, first_answer=own_answers.get(index)) if is_reply else outcome

    def _answer_firsts(self, firsts: Sequence[Request]) -> None:
        """Answer each once, since all of a case's outputs and criteria ask the same."""
        if len(self._firsts) > _KEPT_FIRSTS:
            self._firsts.clear()
        new = list({each.key: each for each in firsts if each.key not in self._firsts}.values())
        for index, outcome in self._answer_each(dict(enumerate(new))):
            self._firsts[new[index].key] = outcome

    def _answer_each(self, requests: Mapping[int, Request]) -> Iterator[tuple[int, Outcome]]:
        unfinished = []
        for index, request in requests.items():
            draft = Draft(request, prompt_tokens(self.tokenizer, request), self._vocabulary, self._window)
            if outcome := draft.outcome():
                yield index, outcome
            else:
                unfinished.append(_BatchRow(index, draft, read=len(draft.tokens)))
        # Sorted, each prompt follows the one with which it shares the most.
        for rows in self._batches(sorted(unfinished, key=lambda row: row.draft.tokens)):
            yield from self._answer_batch(rows)

    def _end_tokens(self) -> list[int]:
        stated = self.network.generation_config.eos_token_id
        ends = [self.tokenizer.eos_token_id, *(stated if isinstance(stated, list) else [stated])]
        return [token for token in dict.fromkeys(ends) if token is not None]

    def _batches(self, rows: list[_BatchRow]) -> Iterator[list[_BatchRow]]:
        longest = max((row.read for row in rows), default=1)
        room = _BATCH_TOKENS * 2 // self.network.dtype.itemsize
        size = max(1, room // longest) if self._keeps_every_token else 1
        return (rows[start : start + size] for start in range(0, len(rows), size))

    def _answer_batch(self, rows: list[_BatchRow]) -> Iterator[tuple[int, Outcome]]:
        writing, caches = [], []
        for row in rows:
            logits, cache = self._read_prompt(row.draft)
            row.draft.write(logits)
            if outcome := row.draft.outcome():
                yield row.index, outcome
            else:
                writing.append(row)
                caches.append(cache)
        if writing:
            cache = _stacked(caches) if self._keeps_every_token else caches[0]
            caches.clear()
            yield from self._write_together(writing, cache)

    def _read_prompt(self, draft: Draft) -> tuple[torch.Tensor, Cache]:
        """Read only what differs from the prompt before. The last token is always read, for its logits."""
        if self._keeps_every_token:
            last_tokens, last_cache = self._last_read
            draft.reused = _shared_length(last_tokens, draft.tokens[:-1])
            cache = _prefix(last_cache, draft.reused)
        else:
            cache = DynamicCache(config=self.network.config)
        unread = torch.tensor([draft.tokens[draft.reused :]], device=self.network.device)
        for chunk in torch.split(unread, _CHUNK_TOKENS, dim=1):
            logits = self.network(chunk, cache=cache, use_cache=True, logits_to_keep=1).logits
        self._last_read = (list(draft.tokens), cache)
        return logits[0, -1], cache

    def _write_together(self, rows: list[_BatchRow], cache: Cache) -> Iterator[tuple[int, Outcome]]:
        """Finish the drafts. Rows are padded on the left and advance together, so that none has a gap."""
        device = self.network.device
        while rows:
            step = min(len(row.draft.tokens) - row.read for row in rows)
            read = torch.tensor([[row.read] for row in rows], device=device)
            width = cache.get_seq_length()
            logits = self.network(
                torch.tensor([row.draft.tokens[row.read : row.read + step] for row in rows], device=device),
                attention_mask=torch.arange(width + step, device=device) >= width - read,
                position_ids=read + torch.arange(step, device=device),
                cache=cache,
                use_cache=True,
                logits_to_keep=1,
            ).logits
            going_on = []
            for place, row in enumerate(rows):
                row.read += step
                if row.read == len(row.draft.tokens):
                    row.draft.write(logits[place, -1])
                if outcome := row.draft.outcome():
                    yield row.index, outcome
                else:
                    going_on.append(place)
            if 0 < len(going_on) < len(rows):
                cache.batch_select_indices(torch.tensor(going_on, device=device))
            rows = [rows[place] for place in going_on]


def _shared_length(first: list[int], second: list[int]) -> int:
    return sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], zip(first, second, strict=False)))


def _prefix(cache: Cache, length: int) -> Cache:
    if not length:
        return DynamicCache()
    layers = cast(DynamicCache, cache)
    return DynamicCache([(keys[:, :, :length], values[:, :, :length]) for keys, values, _ in layers])


def _stacked(caches: list[Cache]) -> Cache:
    """Join the caches into one for a batch, with each row padded on the left."""
    width = max(cache.get_seq_length() for cache in caches)

    def stack(states: Iterator[torch.Tensor]) -> torch.Tensor:
        return torch.cat([torch.nn.functional.pad(one, (0, 0, width - one.shape[2], 0)) for one in states])

    return DynamicCache(
        (stack(layer.keys for layer in layers), stack(layer.values for layer in layers))
        for layers in zip(*(cache.layers for cache in caches), strict=True)
    )


@contextlib.contextmanager
def _interrupted_by(stop: threading.Event, network: PreTrainedModel) -> Iterator[None]:
    """Look at `stop` inside the forward pass, which can take many seconds on a CPU."""

    def check(*_: object) -> None:
        if stop.is_set():
            raise InterruptedError

    with contextlib.ExitStack() as hooks:
        for module in network.modules():
            if isinstance(module, torch.nn.Linear):
                hooks.enter_context(module.register_forward_pre_hook(check))
        yield


def prompt_tokens(tokenizer: PreTrainedTokenizerFast, request: Request) -> list[int]:
    """Tokenise a request through the chat template. A special token spelled in the request stays text."""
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
    """Return the prompt, with slots where the request's texts go."""
    turns = [(role, f"<<{number}>>") for number, (role, _) in enumerate(request.dialogue, 1)]
    joined = [(turns[0][0], "<<0>>\n\n<<1>>"), *turns[1:]] if request.instructions else turns
    if not tokenizer.chat_template:
        return (tokenizer.bos_token or "") + "".join(f"{slot}\n\n" for _, slot in joined)
    if request.instructions and (frame := _frame_with_system_role(tokenizer, turns)):
        return frame
    return _render(tokenizer, joined)


def _frame_with_system_role(tokenizer: PreTrainedTokenizerFast, turns: list[tuple[str, str]]) -> str | None:
    """Return None where the template refuses a system message, or drops it."""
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
