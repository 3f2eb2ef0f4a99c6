"""What the user told `init`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from shinpan.api.init_systems import SystemsToRun
from shinpan.text import Language


@dataclass(frozen=True, kw_only=True)
class InitOptions:
    """The rest is guessed from the data."""

    template: str | None = None
    language: Language | None = None
    judge: Mapping[str, str | None] | None = None
    baseline: str | None = None
    input: str | None = None
    outputs: Sequence[str] = ()
    to_run: SystemsToRun = field(default_factory=SystemsToRun)
    encoding: str | None = None
    sheet: str | None = None
