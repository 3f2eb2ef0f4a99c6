"""A model: an endpoint with its limits. A judge is a model in one role, and a system in another."""

from collections.abc import Callable
from typing import Any, ClassVar

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from pydantic.json_schema import SkipJsonSchema

from shinpan.calls import Cause
from shinpan.suite.base import Settings


class Price(Settings):
    """US dollars per million tokens."""

    input: NonNegativeFloat
    output: NonNegativeFloat
    cache_read: NonNegativeFloat | None = None
    cache_write: NonNegativeFloat | None = None


class Model(Settings):
    role: ClassVar[str] = "judge"
    own_faults: ClassVar[frozenset[Cause]] = frozenset()
    """The causes that are a system's own failure, and so a result. Others leave its output missing."""

    model: str
    """The provider and the model, as in `openai:gpt-oss-120b`. `local:` alone is the default embedded one."""
    name: str = ""
    """What results call this judge; the model string by default."""
    base_url: str | None = None
    api_key_env: str | None = None
    """The environment variable that holds the key, where it is not the provider's usual one."""
    region: str | None = None
    """Bedrock's region."""
    version: str | None = None
    """Change this when the model behind the name changes, so that it is asked afresh."""
    temperature: NonNegativeFloat | None = None
    """By default 0.7 with repeats and 0 without."""
    max_tokens: PositiveInt | None = None
    parameters: dict[str, Any] = Field(default_factory=dict)
    """Further fields for the request body, such as `reasoning_effort`."""
    concurrency: PositiveInt = Field(default=16, le=4096)
    timeout: PositiveFloat = 300
    """Seconds for one call."""
    retries: NonNegativeInt = Field(default=4, le=20)
    requests_per_minute: PositiveFloat | None = None
    tokens_per_minute: PositiveFloat | None = None
    price: Price | None = None
    """For a model whose price is not bundled."""
    function: SkipJsonSchema[Callable[..., Any] | None] = Field(default=None, exclude=True)
    function_id: SkipJsonSchema[str | None] = Field(default=None, exclude=True)
    """Set by shinpan, where another function goes by the same name."""

    @property
    def is_system(self) -> bool:
        return self.role == "system"

    @property
    def title(self) -> str:
        """What tells it from the other models of a run, as in: judge 'fast'."""
        return f"{self.role} '{self.name}'"

    @property
    def provider(self) -> str:
        return self.model.partition(":")[0]

    @property
    def model_name(self) -> str:
        return self.model.partition(":")[2]


class Judge(Model):
    logprobs: bool = True
    """Ask for token probabilities, and weight scores by them where they come."""
    reasons: bool | None = None
    """Overrides the suite's `reasons` for this judge."""
