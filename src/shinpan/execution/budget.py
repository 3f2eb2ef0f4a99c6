"""What calls cost, and whether a run's budget has room for another.

Prices come from the suite, or from the data that is bundled with genai-prices.
"""

from collections import Counter
from functools import cache, lru_cache, partial

from shinpan.calls import Failure, Outcome, Reply, Request, Tokens, tier_in
from shinpan.messages import message
from shinpan.providers.spec import provider_spec, server_of
from shinpan.result import Usage
from shinpan.suite.models import Model, Price, User
from shinpan.suite.schema import ExecutionSettings
from shinpan.text import Text

_FREE = Price(input=0, output=0)
_BATCH_SHARE = 0.5
_CHARACTERS_PER_TOKEN = 4  # in ASCII; a character of Japanese is about one token
_FREE_TEXT_TOKENS = 300  # of a reply that has no schema
_SENTENCE_TOKENS = 50  # of each text in a schema
_FIELD_TOKENS = 6
_LONG_REPLY = 4096  # tokens reserved for a reply, until the model has shown how long its replies are


class PriceList:
    """One model's prices, each looked up once."""

    def __init__(self, model: Model) -> None:
        self._rates = cache(partial(_rates_of, model))

    def of_tokens(self, tokens: Tokens, *, batched: bool = False, tier: str | None = None) -> float | None:
        """Return the US dollars for one call, or None where the price is unknown."""
        # Long prompts have their own rates, which start at round thousands of tokens.
        price = self._rates(-(-tokens.input // 1000) * 1000, None if batched else tier)
        if price is None:
            return None
        per_million = (
            max(0, tokens.input - tokens.cache_read - tokens.cache_write) * price.input
            + tokens.cache_read * (price.input if price.cache_read is None else price.cache_read)
            + tokens.cache_write * (price.input if price.cache_write is None else price.cache_write)
            + tokens.output * price.output
        )
        return per_million / 1e6 * (_BATCH_SHARE if batched else 1)

    def of_outcome(self, outcome: Outcome) -> float | None:
        """Return the US dollars that a call cost. A cut-off or refused reply is billed too."""
        if outcome.cost:  # a gateway says 0 for a model whose price it does not know
            return outcome.cost
        batched = isinstance(outcome, Reply) and outcome.batched
        listed = self.of_tokens(outcome.tokens, batched=batched, tier=outcome.tier)
        return outcome.cost if listed is None else listed


def price_of(model: Model, outcome: Outcome) -> float | None:
    return PriceList(model).of_outcome(outcome)


def has_price(model: Model) -> bool:
    return _rates_of(model, 0, None) is not None


def _rates_of(model: Model, input_tokens: int, tier: str | None) -> Price | None:
    if model.price:
        return model.price
    spec, base_url = provider_spec(model.provider), server_of(model)
    if spec.is_free(model.model_name, base_url):
        return _FREE
    # No hosted service speaks plain HTTP; a server that does is the user's own, whatever its model's name.
    if spec.priced_as is None or (base_url and not base_url.startswith("https://")):
        return None
    listed = partial(_bundled_price, model.model_name, spec.priced_as, base_url, input_tokens)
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


def likely_tokens(request: Request) -> Tokens:
    """Guess a call's tokens with no tokenizer. This cannot know how long a reasoning model will think."""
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


class BudgetTracker:
    """What a run has spent, and whether there is room for another call.

    A call reserves a high estimate of its price before it is sent, and settles when it is answered.
    So the budget also holds on executors that send thousands of calls before the first one is billed.
    Every attempt counts toward `budget.calls`, answered or not, except one that was rate limited.
    """

    def __init__(self, settings: ExecutionSettings) -> None:
        self.retry_refused: Text | None = None  # why, once a failed call could not be tried again
        self.cached = 0  # judges' replies that an earlier run paid for
        self.system_cached = 0  # and systems' outputs
        self._budget = settings.budget
        self._batched = settings.executor == "batch"
        self._paid = 0
        self._system_calls = 0  # among those paid for
        self._user_calls = 0  # likewise
        self._failed_by_cause: Counter[str] = Counter()
        self._tokens: list[Tokens] = []  # of each call
        self._cost = 0.0
        self._timeouts_cost = 0.0  # an estimate: a server may finish, and bill, a call that was given up
        self._cost_is_known = True
        self._reserved: dict[str, float] = {}  # by the key of each request in flight
        self._reserved_cost = 0.0
        self._longest_reply: Counter[str] = Counter()  # by model
        self._dearest_reply: dict[str, float] = {}  # of those that said what they cost
        self._prices: dict[int, PriceList] = {}  # by the model's id, which stays taken while its list lives

    def prices(self, model: Model) -> PriceList:
        return self._prices.get(id(model)) or self._prices.setdefault(id(model), PriceList(model))

    @property
    def _failed(self) -> int:
        return self._failed_by_cause.total() - self._failed_by_cause["rate_limited"]

    def exhausted(self) -> Text | None:
        """Return the reason why no further call may be made, if there is one."""
        calls, cost = self._budget.calls, self._budget.cost
        if calls is not None and self._paid + self._failed >= calls:
            return message("calls.stopped.out_of_calls", calls=calls)
        if cost is not None and self._cost + self._timeouts_cost >= cost:
            return _out_of_money(cost, self._timeouts_cost)
        return None

    def reserve(self, model: Model, request: Request, key: str) -> bool:
        """Reserve a call's price, or return False where it has to wait for those in flight to settle."""
        if self._budget.calls is not None and self._attempts() >= self._budget.calls:
            return False
        price = 0.0
        if self._budget.cost is not None:
            price = self._high_price(model, request)
            committed = self._cost + self._timeouts_cost + self._reserved_cost
            if self._reserved and committed + price > self._budget.cost:
                return False
        self._reserved[key] = price
        self._reserved_cost += price
        return True

    def retry(self, model: Model, request: Request, failure: Failure) -> bool:
        """Count a failed attempt if there is room for another. Otherwise it is left to be settled."""
        calls, cost = self._budget.calls, self._budget.cost
        reserved = self._reserved[request.key]
        if failure.cause != "rate_limited":
            timeouts_cost = self._timeouts_cost + _timeout_cost(failure, reserved)
            if calls is not None and self._attempts() + failure.failed_attempts >= calls:
                self.retry_refused = message("calls.stopped.out_of_calls", calls=calls)
                return False
            if cost is not None and self._cost + timeouts_cost >= cost:
                self.retry_refused = _out_of_money(cost, timeouts_cost)
                return False
        self._count(model, failure, reserved)
        return True

    def settle(self, model: Model, key: str, outcome: Outcome) -> None:
        reserved = self._reserved.pop(key, 0.0)
        self._reserved_cost -= reserved
        self._count(model, outcome, reserved)
        if isinstance(outcome, Failure) and outcome.cause in model.own_faults and not _is_billed(outcome):
            # A system's failure is its answer.
            self._failed_by_cause[outcome.cause] -= 1
            self._paid += 1
            self._system_calls += 1

    def _attempts(self) -> int:
        return self._paid + self._failed + len(self._reserved)

    def _count(self, model: Model, outcome: Outcome, reserved: float) -> None:
        if outcome.failed_attempts:  # a worker elsewhere says how many attempts it lost, and not why
            self._failed_by_cause["retried"] += outcome.failed_attempts
        is_billed = _is_billed(outcome)
        if not is_billed and not isinstance(outcome, Reply):
            self._failed_by_cause[outcome.cause] += 1
            self._timeouts_cost += _timeout_cost(outcome, reserved)
            return
        self._paid += 1
        self._system_calls += model.is_system
        self._user_calls += isinstance(model, User)
        self._tokens.append(outcome.tokens)
        price = self.prices(model).of_outcome(outcome)
        self._cost_is_known &= price is not None
        # A server that counts no tokens must not make the budget endless.
        self._cost += (price or 0.0) if is_billed else reserved
        if self._budget.cost is not None:
            title = model.title
            self._longest_reply[title] = max(self._longest_reply[title], outcome.tokens.output)
            self._dearest_reply[title] = max(self._dearest_reply.get(title, 0.0), outcome.cost or 0.0)

    @property
    def usage(self) -> Usage:
        return Usage(
            calls=self._paid - self._system_calls - self._user_calls,
            user_calls=self._user_calls,
            system_calls=self._system_calls,
            cached=self.cached,
            system_cached=self.system_cached,
            failed=self._failed,
            failed_by_cause=dict((+self._failed_by_cause).most_common()),
            input_tokens=sum(each.input for each in self._tokens),
            output_tokens=sum(each.output for each in self._tokens),
            cache_read_tokens=sum(each.cache_read for each in self._tokens),
            cache_write_tokens=sum(each.cache_write for each in self._tokens),
            reasoning_tokens=sum(each.reasoning for each in self._tokens),
            cost=round(self._cost, 10) if self._cost_is_known else None,
        )

    def _high_price(self, model: Model, request: Request) -> float:
        output = self._longest_reply[model.title] or request.max_tokens or _LONG_REPLY
        tokens = Tokens(likely_tokens(request).input, output)
        price = self.prices(model).of_tokens(tokens, batched=self._batched, tier=tier_in(model.parameters))
        return max(price or 0.0, self._dearest_reply.get(model.title, 0.0))


def _is_billed(outcome: Outcome) -> bool:
    return outcome.cost is not None or bool(outcome.tokens.input or outcome.tokens.output)


def _timeout_cost(failure: Failure, reserved: float) -> float:
    return reserved * (1 + failure.failed_attempts) if failure.cause in ("timeout", "queued") else 0.0


def _out_of_money(cost: float, timeouts_cost: float) -> Text:
    if timeouts_cost:
        return message("calls.stopped.out_of_money_with_timeouts", cost=cost)
    return message("calls.stopped.out_of_money", cost=cost)
