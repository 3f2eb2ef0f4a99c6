"""One reply as it is written: which token comes next, and what the finished reply holds."""

import math

import torch
from llguidance import LLMatcher, LLTokenizer

from shinpan.calls import Choice, Failure, Outcome, Reply, Request, Tokens, may_be_answer

DEFAULT_MAX_TOKENS = 1024


class Draft:
    """Text that the schema fixes is appended without asking the model."""

    def __init__(self, request: Request, prompt: list[int], vocabulary: LLTokenizer, window: int) -> None:
        self.tokens = list(prompt)
        self.reused = 0  # tokens of the prompt that came from the cache
        self._request = request
        self._vocabulary = vocabulary
        self._window = window
        self._prompt_length = len(prompt)
        self._max_tokens = request.max_tokens or DEFAULT_MAX_TOKENS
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
        """None while there is more to write."""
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
        """The model's own probabilities, before the schema and the temperature, as servers give them."""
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
