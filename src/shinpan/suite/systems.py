"""The four kinds of system that shinpan can run, as a suite writes them."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar

from pydantic import Discriminator, Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, Tag
from pydantic.json_schema import SkipJsonSchema

from shinpan.calls import SYSTEM_FAILED, Cause
from shinpan.suite.base import Settings
from shinpan.suite.models import Model

BASE = "base"  # the name of a system as it stands at the git ref of `against`


class ModelSystem(Model):
    """A prompt on a model."""

    role: ClassVar[str] = "system"
    own_faults: ClassVar[frozenset[Cause]] = frozenset(
        {SYSTEM_FAILED, "timeout", "bad_request", "context_overflow", "error_reply"}
    )

    name: SkipJsonSchema[str] = Field(default="", exclude=True)
    system_prompt: Path | None = None
    """A template file over the case's columns."""
    prompt: Path | None = None
    """A template file for the user's message. By default the input is sent."""
    temperature: NonNegativeFloat | None = None
    """By default the provider's own."""


class CodeSystem(Settings):
    """A system whose changes shinpan cannot see. It runs afresh, unless it has `version` or `files`."""

    version: str | None = None
    """Outputs are reused until this changes."""
    files: tuple[str, ...] = ()
    """Globs. Outputs are reused until one of these files changes."""
    output: str | None = None
    """A JMESPath expression that finds the output in a JSON answer."""
    context: str | None = None
    """The same, for the passages that it retrieved."""
    retrieved: str | None = None
    """The same, for their ids."""
    concurrency: int = Field(default=1, ge=1, le=256)
    timeout: PositiveFloat = 300
    """Seconds for one case."""
    requests_per_minute: PositiveFloat | None = None


class LocalCode(CodeSystem):
    """Code that runs on this machine, and so can be run at a git ref."""

    setup: tuple[str, ...] = ()
    """A command that builds a fresh checkout, such as [uv, sync]. It never runs in your own."""
    ignored_files: tuple[str, ...] | None = None
    """Globs. The files that git ignores and a fresh checkout needs. By default, those that look like data."""


class PythonSystem(LocalCode):
    python: str | SkipJsonSchema[Callable[..., Any]]
    """FILE:FUNCTION or MODULE:FUNCTION. It is given the case as a mapping."""


class CommandSystem(LocalCode):
    command: tuple[str, ...] = Field(min_length=1)
    """A program and its arguments, run with no shell. It reads the case as JSON on standard input."""


class UrlSystem(CodeSystem):
    url: str = Field(repr=False)
    """Where each case is posted. It may name ${VARIABLES}."""
    body: Any = None
    """JSON whose strings are templates over the case's columns. By default the case itself."""
    headers: dict[str, str] = Field(default_factory=dict, repr=False)
    """Values may name ${VARIABLES}."""
    retries: NonNegativeInt = Field(default=2, le=20)


SystemKeys = ModelSystem | PythonSystem | CommandSystem | UrlSystem
# Each kind, by the key that marks it.
KINDS: dict[str, type[SystemKeys]] = {
    "model": ModelSystem,
    "python": PythonSystem,
    "command": CommandSystem,
    "url": UrlSystem,
}


def _kind_of(written: object) -> str | None:
    """In brackets, as pydantic names a union's other branches, so that errors leave it out."""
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
