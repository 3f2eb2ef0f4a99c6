"""The keys of a judge and of the four kinds of system, and what all settings share."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self, TypeVar

from pydantic import (
    BaseModel,
    ConfigDict,
    Discriminator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    Tag,
)
from pydantic.json_schema import SkipJsonSchema

from shinpan.calls import SYSTEM_FAILED, Cause

BASE = "base"  # the name of a system as it stands at the git ref of `against`
MOST_TURNS = 100  # of a user, in one conversation

Part = TypeVar("Part", bound=BaseModel)


class Settings(BaseModel):
    """A frozen part of a suite that refuses unknown keys. Its docstrings are shown in the JSON Schema."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        coerce_numbers_to_str=True,
        allow_inf_nan=False,
        hide_input_in_errors=True,
    )

    def part(self, kind: type[Part]) -> Part:
        """Return only the keys that one of its base classes has."""
        return kind(**{name: getattr(self, name) for name in kind.model_fields})

    def changed(self, **keys: object) -> Self:
        """Return a copy with other values, which are checked."""
        return self.model_validate(dict(self) | keys)


class Design(Settings):
    """What both reading the cases and analysing them depend on."""

    paired: bool = True
    """With false, the systems have different cases, as two weeks of logs do."""
    seed: NonNegativeInt = 0
    """Seeds the bootstrap, `sample`, the order of early stopping and the review sample."""


class SignedSettings(Settings):
    """Settings that signatures are made of, and that a user's prompt can print.

    Adding a key must change no signature and no request, so a new key counts only where it is set.
    """

    last_original_key: ClassVar[str | None] = None
    """The first release's keys end with this one, and count even at their defaults. Add new keys below it."""
    unsigned_keys: ClassVar[tuple[str, ...]] = ()
    """Keys that bear only on the analysis, and on no judgment."""

    def __repr_args__(self) -> Iterator[tuple[str, Any]]:
        # `{{ criterion.rubric }}` in a prompt puts this text in the request, and so in its key.
        hidden = set(self.unsigned_keys) - set(_original_keys(self))
        return ((key, value) for key, value in _keys_that_count(self) if key not in hidden)


def signed(value: Any) -> Any:
    """Return settings as plain data to hash. At any depth, a later key is left out unless it is set."""
    match value:
        case BaseModel():
            unsigned = value.unsigned_keys if isinstance(value, SignedSettings) else ()
            return {key: signed(part) for key, part in _keys_that_count(value) if key not in unsigned}
        case dict():
            return {key: signed(part) for key, part in value.items()}
        case list() | tuple():
            return type(value)(map(signed, value))
    return getattr(value, "__qualname__", type(value).__qualname__) if callable(value) else value


def _keys_that_count(settings: BaseModel) -> Iterator[tuple[str, Any]]:
    original = _original_keys(settings)
    for key, field in type(settings).model_fields.items():
        value = getattr(settings, key)
        if key in original or signed(value) != signed(field.get_default(call_default_factory=True)):
            yield key, value


def _original_keys(settings: BaseModel) -> list[str]:
    keys, last = list(type(settings).model_fields), getattr(settings, "last_original_key", None)
    return keys[: keys.index(last) + 1] if last else []


class Price(Settings):
    """US dollars per million tokens."""

    input: NonNegativeFloat
    """The price of input tokens."""
    output: NonNegativeFloat
    """The price of output tokens."""
    cache_read: NonNegativeFloat | None = None
    """The price of tokens read from the provider's cache."""
    cache_write: NonNegativeFloat | None = None
    """The price of tokens written to it."""


class Model(Settings):
    """How a model is reached, whatever its role."""

    role: ClassVar[str] = "judge"
    own_faults: ClassVar[frozenset[Cause]] = frozenset()
    """The causes that are a system's own failure, and so a result. Others leave its output missing."""

    model: str
    """`provider:model`, as in `openai:gpt-oss-120b`. `"local:"` alone is the embedded model."""
    name: str = ""
    """What results call a judge. By default its `model`."""
    base_url: str | None = None
    """The server's address. By default the provider's. A server of your own needs no key."""
    api_key_env: str | None = None
    """The environment variable that holds the key. By default the provider's."""
    region: str | None = None
    """The region, for `bedrock:`. By default boto3's."""
    version: str | None = None
    """Change this when the model behind the name changes, so that it is asked afresh."""
    temperature: NonNegativeFloat | None = None
    """The sampling temperature. By default a judge has 0, or 0.7 with `repeats`."""
    max_tokens: PositiveInt | None = None
    """The longest reply, reasoning included. By default the provider's limit."""
    parameters: dict[str, Any] = Field(default_factory=dict)
    """Further fields for the request body, such as `reasoning_effort`. An API key among them is refused."""
    concurrency: PositiveInt = Field(default=16, le=4096)
    """The most calls in flight. A server that takes one at a time gets one."""
    timeout: PositiveFloat = 300
    """Seconds for one call."""
    retries: NonNegativeInt = Field(default=4, le=20)
    """Further attempts after a fault."""
    requests_per_minute: PositiveFloat | None = None
    """Your account's limit on requests."""
    tokens_per_minute: PositiveFloat | None = None
    """Your account's limit on tokens."""
    price: Price | None = None
    """US dollars per million tokens. By default the bundled price."""
    function: SkipJsonSchema[Callable[..., Any] | None] = Field(default=None, exclude=True)
    function_id: SkipJsonSchema[str | None] = Field(default=None, exclude=True)
    """Set by shinpan, where another function goes by the same name."""

    @property
    def is_system(self) -> bool:
        return self.role == "system"

    @property
    def title(self) -> str:
        """Its role and name, as messages give them: judge 'fast'."""
        return f"{self.role} '{self.name}'"

    @property
    def provider(self) -> str:
        return self.model.partition(":")[0]

    @property
    def model_name(self) -> str:
        return self.model.partition(":")[2]


class Judge(Model):
    """A model that judges. Its model string alone is short for `{model: STRING}`."""

    logprobs: bool = True
    """Weights scores by token probabilities, where the model gives them."""
    reasons: bool | None = None
    """Overrides the suite's `reasons` for this judge."""


class Writer(Judge):
    """The model that writes cases. It is called as a judge is, under its own name in messages."""

    role: ClassVar[str] = "writer"


class User(Model):
    """The model that plays the user in each case that has a `goal`."""

    role: ClassVar[str] = "user"

    name: SkipJsonSchema[str] = Field(default="", exclude=True)
    temperature: NonNegativeFloat | None = None
    """By default 0 in the first trial, and 0.7 in further ones."""
    max_turns: int = Field(default=6, ge=2, le=MOST_TURNS)
    """The most messages that the user sends, the case's input included."""


class ModelSystem(Model):
    """A system that is a prompt on a model."""

    role: ClassVar[str] = "system"
    own_faults: ClassVar[frozenset[Cause]] = frozenset(
        {SYSTEM_FAILED, "timeout", "bad_request", "context_overflow", "error_reply"}
    )

    name: SkipJsonSchema[str] = Field(default="", exclude=True)
    system_prompt: Path | None = None
    """A template file over the case's columns, for the system message."""
    prompt: Path | None = None
    """A template file for the user's message. By default the input is sent."""
    temperature: NonNegativeFloat | None = None
    """The sampling temperature. By default the provider's."""


class CodeSystem(Settings):
    """A system that is a function, a command or a URL. It runs afresh, unless it has `version` or `files`."""

    version: str | None = None
    """Outputs are reused until this changes."""
    files: tuple[str, ...] = ()
    """Globs. Outputs are reused until one of these files changes."""
    output: str | None = None
    """A JMESPath expression that finds the output in a JSON answer."""
    context: str | None = None
    """The same, for the passages that the system retrieved."""
    retrieved: str | None = None
    """The same, for their ids."""
    concurrency: int = Field(default=1, ge=1, le=256)
    """The most cases at once."""
    timeout: PositiveFloat = 300
    """Seconds for one case."""
    requests_per_minute: PositiveFloat | None = None
    """The most cases started in a minute."""


class LocalCode(CodeSystem):
    """Code that runs on this machine, and so can be run at a git ref."""

    setup: tuple[str, ...] = ()
    """A command that builds a fresh checkout, such as `[uv, sync]`. It never runs in your own."""
    ignored_files: tuple[str, ...] | None = None
    """Globs of git-ignored files to copy into a fresh checkout. By default those that look like data."""


class PythonSystem(LocalCode):
    python: str | SkipJsonSchema[Callable[..., Any]]
    """`FILE:FUNCTION` or `MODULE:FUNCTION`. It is given the case as a mapping."""


class CommandSystem(LocalCode):
    command: tuple[str, ...] = Field(min_length=1)
    """A program and its arguments, run with no shell. It reads the case as JSON on standard input."""


class UrlSystem(CodeSystem):
    url: str = Field(repr=False)
    """Where each case is posted. It may name `${VARIABLES}`."""
    body: Any = None
    """JSON whose strings are templates over the case's columns. By default the case itself."""
    headers: dict[str, str] = Field(default_factory=dict, repr=False)
    """HTTP headers. Their values may name `${VARIABLES}`."""
    retries: NonNegativeInt = Field(default=2, le=20)
    """Further attempts after a fault."""


SystemKeys = ModelSystem | PythonSystem | CommandSystem | UrlSystem
# Each kind, by the key that marks it.
KINDS: dict[str, type[SystemKeys]] = {
    "model": ModelSystem,
    "python": PythonSystem,
    "command": CommandSystem,
    "url": UrlSystem,
}


def _kind_of(written: object) -> str | None:
    """Return a system's kind. It is in brackets, like any branch of a union, so that errors omit it."""
    if isinstance(written, str | int | float):
        return "[column]"
    keys = dict(written) if isinstance(written, Mapping | Settings) else {}
    kinds = [kind for kind in KINDS if kind in keys]
    return f"[{kinds[0]}]" if len(kinds) == 1 else None


SystemEntry = Annotated[
    Annotated[str, Tag("[column]")]
    | Annotated[ModelSystem, Tag("[model]")]
    | Annotated[PythonSystem, Tag("[python]")]
    | Annotated[CommandSystem, Tag("[command]")]
    | Annotated[UrlSystem, Tag("[url]")],
    Discriminator(
        _kind_of,
        custom_error_type="system_kind",
        custom_error_message="name a column, or say how to run it with one of: model, python, command, url",
    ),
]
