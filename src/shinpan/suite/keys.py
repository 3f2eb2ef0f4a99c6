"""The keys of a suite file: what the user wrote, before it is resolved into a plan."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from shinpan.suite.base import Design, Settings
from shinpan.suite.criteria import Check
from shinpan.suite.models import Judge
from shinpan.suite.rules import Rules
from shinpan.suite.systems import BASE, SystemEntry, SystemKeys, UrlSystem

CaseField = Literal[
    "id",
    "input",
    "output",
    "system",
    "reference",
    "context",
    "guide",
    "task",
    "group",
    "trial",
    "retrieved",
    "must_pass",
]
ExecutorName = Literal["local", "batch", "ray", "aws"]

MOST_TRIALS = 100
_USUAL_WEIGHTS = {"critical": 10.0, "major": 5.0, "minor": 1.0}


class Budget(Settings):
    """The most that one run may spend. Cached replies are free."""

    cost: PositiveFloat | None = None
    """US dollars."""
    calls: NonNegativeInt | None = None


class RaySettings(Settings):
    address: str | None = None
    """A cluster to join. By default a local Ray is started."""
    workers: PositiveInt | None = None


class AwsSettings(Settings):
    stack: str = "shinpan"
    region: str | None = None
    timeout: PositiveFloat = Field(default=7200, le=3 * 86_400)
    """Seconds, after which a run that is not complete ends as invalid."""


class CaseSource(Design):
    """Where the cases are, and which column holds what."""

    data: Any
    """A file, or one file per system; relative to the suite file. In Python, also rows or a data frame."""
    columns: dict[CaseField, str] = Field(default_factory=dict)
    """Field to column, where the usual names do not apply."""
    systems: dict[str, SystemEntry] = Field(default_factory=dict)
    """By name, a system's column, its value in a `system` column, or how to run it."""
    encoding: str | None = None
    """Of the data file, where it is not detected rightly."""
    sheet: str | None = None
    sample: PositiveInt | None = None
    """Judge only so many cases, drawn at random by `seed`. With `paired: false`, so many of each system."""
    strip_thinking: bool = False
    """Remove <think> blocks from the outputs before judging."""

    @property
    def recorded_systems(self) -> dict[str, str]:
        return {name: entry for name, entry in self.systems.items() if isinstance(entry, str)}

    @property
    def systems_to_run(self) -> dict[str, SystemKeys]:
        return {name: entry for name, entry in self.systems.items() if not isinstance(entry, str)}


class ExecutionSettings(Settings):
    """Where calls are made, and how many."""

    budget: Budget = Budget()
    executor: ExecutorName = "local"
    ray: RaySettings = RaySettings()
    aws: AwsSettings = AwsSettings()


class ErrorSettings(Settings):
    """For the `errors` method."""

    must_include: tuple[str, ...] = ()
    """`errors`: what a summary has to mention."""
    may_omit: tuple[str, ...] = ()
    """`errors`: what a summary may leave out."""
    severity: Literal["judge", "matrix"] = "judge"
    """`errors`: who decides an error's severity."""
    error_types: dict[str, str] = Field(default_factory=dict)
    """`errors`: issue type to description, in place of the usual eight."""
    error_weights: dict[str, NonNegativeFloat] = Field(default_factory=_USUAL_WEIGHTS.copy)
    """`errors`: severity to deduction."""

    @property
    def severity_weights(self) -> dict[str, float]:
        """Weights for some of the usual severities leave the rest as they are. Other names replace all."""
        is_partial = self.error_weights.keys() <= _USUAL_WEIGHTS.keys()
        return _USUAL_WEIGHTS | self.error_weights if is_partial else self.error_weights


class Suite(ExecutionSettings, ErrorSettings, Rules, CaseSource):
    name: str = "suite"
    """What `history` calls these runs; the file's name by default."""
    method: str = "score"
    judges: tuple[Judge, ...] = ()
    """A panel, or the judges of a cascade. `judge` gives a single one."""
    trials: PositiveInt = Field(default=1, le=MOST_TRIALS)
    """How often each system is run on each case."""
    against: str | None = None
    """A git ref. The suite's one system is compared with itself as it stands there, under the name `base`."""
    repeats: PositiveInt = Field(default=1, le=100)
    reasks: NonNegativeInt = Field(default=2, le=10)
    """How often a reply that cannot be read is asked for again."""
    reasons: bool | None = None
    """Ask for evidence and reasons before the verdict. True by default, but for `local:` judges."""
    one_call: bool = True
    """One call covers all of a case's criteria. With false, each criterion has its own."""
    text_only: bool = False
    """Judge cases that hold images or other files by their text alone. Otherwise they are refused."""
    prompts: dict[str, Path] = Field(default_factory=dict)
    """By method, a template file that replaces the bundled one."""
    checks: tuple[Check, ...] = ()
    """Tests that settle a pair before any call."""
    metrics: tuple[Literal["bleu", "rouge"], ...] = ()
    """Reference metrics, shown beside the judge's scores and not gated."""
    models: dict[str, str] = Field(default_factory=dict)
    """System name to the model that wrote its outputs, to warn when a judge is of the same family."""
    labels: Any = None
    """Human labels: a file, or a column of the data. In Python, also rows or a data frame."""
    notes: str | None = None
    """The column of raters' notes beside the labels, where it is not `note`."""
    folder: Path = Field(default=Path(), exclude=True)
    files: tuple[Path, ...] = Field(default=(), exclude=True)
    """Its rubrics' files, which loading has read."""
    own_file: Path | None = Field(default=None, exclude=True)

    @property
    def needs_a_ref(self) -> bool:
        """Its only system is one that can be run at a git ref, and none is named."""
        can_run = [keys for keys in self.systems_to_run.values() if not isinstance(keys, UrlSystem)]
        is_alone = len(can_run) == len(self.systems) == 1 and not isinstance(self.data, Mapping)
        return is_alone and BASE not in self.systems and self.against is None
