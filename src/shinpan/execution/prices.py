"""What a judge's tokens cost. Prices come from the suite or from genai-prices' bundled data."""

from functools import cache

from shinpan.calls import Tokens
from shinpan.providers.registry import server_of
from shinpan.suite.models import Judge, Price

_FREE = Price(input=0, output=0)
_BATCH_SHARE = 0.5
_PRICED_AS = {
    "openai": "openai",
    "azure": "azure",
    "anthropic": "anthropic",
    "bedrock": "aws",
    "gemini": "google",
}


def price_of_tokens(judge: Judge, tokens: Tokens, *, batched: bool = False) -> float | None:
    """US dollars for one call, or None where the price is unknown."""
    # Long prompts have their own rates, which start at round thousands of tokens.
    price = judge.price or _usual_price(judge.model, server_of(judge), -(-tokens.input // 1000))
    if price is None:
        return None
    per_million = (
        max(0, tokens.input - tokens.cache_read - tokens.cache_write) * price.input
        + tokens.cache_read * (price.input if price.cache_read is None else price.cache_read)
        + tokens.cache_write * (price.input if price.cache_write is None else price.cache_write)
        + tokens.output * price.output
    )
    return per_million / 1e6 * (_BATCH_SHARE if batched else 1)


@cache
def _usual_price(model: str, base_url: str | None, thousands: int) -> Price | None:
    provider, _, name = model.partition(":")
    if provider == "local" or (provider == "ollama" and not name.endswith("cloud")):
        return _FREE
    # No hosted service speaks plain HTTP; a server that does is the user's own, whatever its model's name.
    if provider not in _PRICED_AS or (base_url and not base_url.startswith("https://")):
        return None
    return _bundled_price(name, _PRICED_AS[provider], base_url, thousands * 1000)


def _bundled_price(name: str, provider: str, base_url: str | None, input_tokens: int) -> Price | None:
    from genai_prices import Usage, calc_price
    from genai_prices.types import calc_unit_price

    try:
        found = (
            calc_price(Usage(), name, provider_api_url=base_url)
            if base_url
            else calc_price(Usage(), name, provider_id=provider)
        )
    except LookupError:
        return None
    rates = {
        part: float(calc_unit_price(rate, 1, input_tokens, 1))
        for part in Price.model_fields
        if (rate := getattr(found.model_price, f"{part}_mtok")) is not None
    }
    return Price(**rates) if rates.keys() >= {"input", "output"} else None
