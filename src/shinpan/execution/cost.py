"""What a call cost, and what calls that are still to be made will probably cost."""

from collections.abc import Iterable
from functools import lru_cache

from msgspec import Struct

from shinpan.calls import Outcome, Reply, Request, Tokens
from shinpan.execution.prices import price_of_tokens
from shinpan.store.database import Store
from shinpan.suite.models import Judge

_CHARACTERS_PER_TOKEN = 4  # in ASCII; a character of Japanese is about one token
_FREE_TEXT_TOKENS = 300  # of a reply that has no schema
_SENTENCE_TOKENS = 50  # of each text in a schema
_FIELD_TOKENS = 6


class Forecast(Struct, frozen=True):
    """Tokens and cost are estimates, and cover the `calls` only."""

    judge: str
    calls: int
    cached: int
    input_tokens: int
    output_tokens: int
    cost: float | None  # US dollars


def price_of(judge: Judge, reply: Outcome) -> float | None:
    """US dollars. A cut-off or refused reply is billed too."""
    return price_of_tokens(judge, reply.tokens, batched=isinstance(reply, Reply) and reply.batched)


def is_cacheable(judge: Judge) -> bool:
    """A function can change under its name, so only a `version` makes its replies reusable."""
    return judge.provider != "python" or judge.version is not None


def forecast(
    judge: Judge, requests: Iterable[Request], store: Store | None, *, batched: bool = False
) -> Forecast:
    """Calls nothing. Where some replies are stored, their length stands in for that of the rest."""
    guesses: dict[str, Tokens] = {}
    stored: dict[str, int] = {}
    for request in requests:
        key = request.key
        reply = store.reply(key) if store and is_cacheable(judge) else None
        if reply is None:
            guesses[key] = likely_tokens(request)
        else:
            stored[key] = reply.tokens.output
    usual_output = sum(stored.values()) // max(1, len(stored))
    calls = [Tokens(guess.input, usual_output or guess.output) for guess in guesses.values()]
    prices = [price_of_tokens(judge, tokens, batched=batched) for tokens in calls]
    return Forecast(
        judge=judge.name,
        calls=len(calls),
        cached=len(stored),
        input_tokens=sum(tokens.input for tokens in calls),
        output_tokens=sum(tokens.output for tokens in calls),
        cost=None if None in prices else sum(filter(None, prices), 0.0),
    )


def likely_tokens(request: Request) -> Tokens:
    """A guess that needs no tokenizer. It cannot know how long a reasoning model will think."""
    shared = _shared_tokens(request.instructions, request.schema)
    output = min(shared.output, request.max_tokens or shared.output)
    return Tokens(shared.input + _text_tokens(request.case_text), output)


@lru_cache(maxsize=256)
def _shared_tokens(instructions: str, schema: str | None) -> Tokens:
    prompt = _text_tokens(instructions)
    if schema is None:
        return Tokens(prompt, _FREE_TEXT_TOKENS)
    texts = max(0, schema.count('"string"') - schema.count('"tie"'))
    output = texts * _SENTENCE_TOKENS + schema.count('"type"') * _FIELD_TOKENS
    return Tokens(prompt + _text_tokens(schema), output)


def _text_tokens(text: str) -> int:
    further_bytes = len(text.encode()) - len(text)
    wide = further_bytes / 2  # kana and kanji take three bytes
    return round(wide + max(0, len(text) - wide) / _CHARACTERS_PER_TOKEN)
