"""Runs the network: prompts are read in an order that shares prefixes, and replies are written together."""

import contextlib
import sys
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import cast

import llguidance.hf
import torch
from transformers import Cache, DynamicCache, PreTrainedModel, PreTrainedTokenizerFast
from transformers.cache_utils import DynamicLayer, DynamicSlidingWindowLayer

from shinpan.calls import Outcome, Request
from shinpan.providers.local.draft import Draft
from shinpan.providers.local.prompt import prompt_tokens

_CHUNK_TOKENS = 1024  # a long prompt is read in pieces, to bound the memory that attention takes
_BATCH_TOKENS = 32_768  # rows times the longest prompt, in 16 bits; 2.7 GB of cache for the default model


@dataclass
class _BatchRow:
    """A draft, and how much of it the network has read."""

    index: int
    draft: Draft
    read: int


class LocalModel:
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
        self._busy = threading.Lock()

    def answer(self, requests: Sequence[Request], stop: threading.Event) -> Iterator[tuple[int, Outcome]]:
        """Yield each request's index and outcome as it is ready. Setting `stop` raises InterruptedError."""
        with self._busy, torch.inference_mode(), _interrupted_by(stop, self.network):
            unfinished = []
            for index, request in enumerate(requests):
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
        """Rows are padded on the left, and all advance by the same number of tokens, so none has a gap."""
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
    """One cache for a batch, with each row padded on the left."""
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
