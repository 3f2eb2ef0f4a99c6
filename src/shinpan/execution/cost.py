"""What a call cost, and what calls that are still to be made will probably cost.

Prices come from the suite or from genai-prices' bundled data.
"""

from collections.abc import Callable, Iterable
from functools import cache, lru_cache, partial

from msgspec import Struct

from shinpan.calls import Outcome, Reply, Request, Tokens
from shinpan.providers.registry import provider_spec, server_of
from shinpan.suite.models import Model, Price
from shinpan.usage import tier_in

_FREE = Price(input=0, output=0)
_BATCH_SHARE = 0.5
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


def price_of(model: Model, reply: Outcome) -> float | None:
    """US dollars. A cut-off or refused reply is billed too."""
    batched = isinstance(reply, Reply) and reply.batched
    # A gateway says 0 for a model whose price it does not know.
    listed = None if reply.cost else price_of_tokens(model, reply.tokens, batched=batched, tier=reply.tier)
    return reply.cost if listed is None else listed


def price_of_tokens(
    model: Model, tokens: Tokens, *, batched: bool = False, tier: str | None = None
) -> float | None:
    """US dollars for one call, or None where the price is unknown."""
    price = model.price or _usual_price(model, tokens.input, None if batched else tier)
    if price is None:
        return None
    per_million = (
        max(0, tokens.input - tokens.cache_read - tokens.cache_write) * price.input
        + tokens.cache_read * (price.input if price.cache_read is None else price.cache_read)
        + tokens.cache_write * (price.input if price.cache_write is None else price.cache_write)
        + tokens.output * price.output
    )
    return per_million / 1e6 * (_BATCH_SHARE if batched else 1)


def _usual_price(model: Model, input_tokens: int, tier: str | None) -> Price | None:
    spec, base_url = provider_spec(model.provider), server_of(model)
    if spec.is_free(model.model_name, base_url):
        return _FREE
    # No hosted service speaks plain HTTP; a server that does is the user's own, whatever its model's name.
    if spec.priced_as is None or (base_url and not base_url.startswith("https://")):
        return None
    # Long prompts have their own rates, which start at round thousands of tokens.
    listed = partial(
        _bundled_price, model.model_name, spec.priced_as, base_url, -(-input_tokens // 1000) * 1000
    )
    standard, price = listed(None), listed(tier)
    if standard is None or price != standard or tier is None or tier not in spec.tier_multiples:
        return price
    rates = standard.model_dump(exclude_none=True)
    return Price(**{part: rate * spec.tier_multiples[tier] for part, rate in rates.items()})


@cache
def _bundled_price(
    name: str, provider: str, base_url: str | None, input_tokens: int, tier: str | None
) -> Price | None:
    from genai_prices import Usage, calc_price
    from genai_prices.types import calc_unit_price

    context = {"service_tier": tier, "speed": tier} if tier else None
    try:
        found = (
            calc_price(Usage(), name, provider_api_url=base_url, price_context=context)
            if base_url
            else calc_price(Usage(), name, provider_id=provider, price_context=context)
        )
    except LookupError:
        return None
    rates = {
        part: float(calc_unit_price(rate, 1, input_tokens, 1))
        for part in Price.model_fields
        if (rate := getattr(found.model_price, f"{part}_mtok")) is not None
    }
    return Price(**rates) if rates.keys() >= {"input", "output"} else None


def is_cacheable(model: Model) -> bool:
    return provider_spec(model.provider).stored_without_version or model.version is not None


def forecast(
    model: Model,
    requests: Iterable[Request],
    stored_reply: Callable[[str], Reply | None] | None,
    *,
    batched: bool = False,
) -> Forecast:
    """Calls nothing. Where some replies are stored, their length stands in for that of the rest."""
    guesses: dict[str, Tokens] = {}
    stored: dict[str, int] = {}
    for request in requests:
        key = request.key
        reply = stored_reply(key) if stored_reply else None
        if reply is None:
            guesses[key] = likely_tokens(request)
        else:
            stored[key] = reply.tokens.output
    usual_output = sum(stored.values()) // max(1, len(stored))
    calls = [Tokens(guess.input, usual_output or guess.output) for guess in guesses.values()]
    tier = tier_in(model.parameters)
    prices = [price_of_tokens(model, tokens, batched=batched, tier=tier) for tokens in calls]
    return Forecast(
        judge=model.name,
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
    return Tokens(shared.input + sum(_text_tokens(text) for _, text in request.dialogue), output)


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
