"""A system that is ready to run, whatever its kind."""

from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from shinpan.calls import Reply, Request
from shinpan.cases import Case, Output
from shinpan.providers.spec import Provider
from shinpan.suite.models import Model


@dataclass(frozen=True, kw_only=True)
class Workspace:
    """Where a system's files are: in the working tree, or in a copy of it at a git ref."""

    suite: str  # its name
    folder: Path
    commit: str | None = None
    environment: Mapping[str, str] = field(default_factory=dict)  # beside this process's own
    relocated: Callable[[str], str] = lambda path: path  # from a path in the working tree to its own
    temporary: Path | None = None  # to be removed, even if this process is killed

    def path(self, written: str | Path) -> Path:
        return Path(self.relocated(str(self.folder / Path(written).expanduser())))


@dataclass(frozen=True, kw_only=True)
class System:
    model: Model  # its name, its limits and its price
    request: Callable[[Case], Request]  # for the first trial. Its key names the output in the store
    output: Callable[[Reply], Output]
    # Where its requests stay the same though it may have changed, the name under which its outputs are kept.
    series: str | None = None
    check_ready: Callable[[], None]  # raises InputError for what a run would need, such as a key
    # How to start it, where no provider does.
    connect: Callable[[], AbstractAsyncContextManager[Provider]] | None = None
    files: tuple[Path, ...] = ()  # that it is known to be made of

    @property
    def name(self) -> str:
        return self.model.name

    def requests(self, case: Case, trials: int) -> list[Request]:
        first = self.request(case)
        return [first, *(replace(first, repeat=trial) for trial in range(1, trials))]
