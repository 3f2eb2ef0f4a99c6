"""A system that is ready to run, whatever its kind, and the files and variables around it."""

import hashlib
import os
import re
import shutil
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from shinpan.calls import Reply, Request
from shinpan.cases import Case, Output
from shinpan.providers.secrets import secrets_among, secrets_in_environment
from shinpan.providers.spec import Provider
from shinpan.suite.models import Model, SystemKeys

SMALL = 2**20  # bytes. A larger file is not read as text, and its hash is remembered
# A variable counts where the code names it, or where a library may take its settings from it.
NAMED_VARIABLE = "[\"'${.][A-Z][A-Z0-9_]+"
_LIBRARY_SETTING = re.compile(
    "MODEL|PROMPT(?!_COMMAND)|TEMPERATURE|BASE_URL|API_BASE|API_VERSION|OLLAMA_HOST|^PYTHONPATH$|^NODE_(PATH|ENV)$"
)
_MACHINE_VARIABLE = re.compile(
    r"(GITHUB|RUNNER|ACTIONS|CI|GITLAB|CIRCLE|BUILDKITE|GIT|SSH|XDG|TERM|SHINPAN|PYTEST|CONDA|VIRTUAL_ENV)(_.*)?"
    r"|PATH|(OLD)?PWD|HOME|HOSTNAME|USER|SHELL|SHLVL|TMPDIR|TE?MP|COLUMNS|LINES|BUILD_(ID|NUMBER|URL|TAG)"
    r"|BASE|SUITE|ARGUMENTS|PYTHON"
)
_SETTING = re.compile(r"""(?m)^[^#=\n]*?(\w+) *= *(?:"(.*?)"|'(.*?)'|(\S*))""")
# A hook sets these. They would lead git to the user's repository and index, from any folder.
GIT_VARIABLES = frozenset(
    f"GIT_{name}"
    for name in (
        *("DIR", "WORK_TREE", "IMPLICIT_WORK_TREE", "INDEX_FILE", "PREFIX", "COMMON_DIR"),
        *("OBJECT_DIRECTORY", "SHALLOW_FILE", "GRAFT_FILE", "QUARANTINE_PATH"),
    )
)


@dataclass(frozen=True, kw_only=True)
class Workspace:
    """Where a system's files are: in the working tree, or in a checkout of shinpan's own."""

    suite: str  # the suite's name
    folder: Path
    commit: str | None = None
    environment: Mapping[str, str] = field(default_factory=dict)  # beside this process's own
    unset: frozenset[str] = GIT_VARIABLES
    relocated: Callable[[str], str] = lambda text: text  # from paths in the working tree to its own
    temporary: Path | None = None  # to be removed, even if this process is killed
    prepare: Callable[[], Awaitable["Workspace"]] | None = None  # gives the one that code is run in
    is_unbuilt: bool = False  # a file that is absent may be there once it is prepared
    version: str | None = None  # of its outputs, where one names all that they are made from
    # What else its outputs depend on. With None, they are looked up as release 0.2.0 stored them.
    circumstances: Mapping[str, object] | None = None

    def path(self, written: str | Path) -> Path:
        """Return where a file that the suite names is in this workspace."""
        return Path(self.relocated(str(self.folder / Path(written).expanduser())))

    def variables(self, environment: Mapping[str, str]) -> dict[str, str]:
        """Return an environment without the variables that must not reach a system."""
        return {name: value for name, value in environment.items() if name not in self.unset}

    def program(self, written: str) -> str | None:
        """Return a program's full path. Windows starts `npm` only by that of npm.cmd."""
        if Path(written).name != written:
            found = shutil.which(self.path(written))
        else:
            found = shutil.which(written, path=self.environment.get("PATH", os.environ.get("PATH")))
        return self.relocated(os.path.abspath(found)) if found else None  # noqa: PTH100

    async def ready(self) -> "Workspace":
        """Return the workspace in which code is run, after checking it out and building it if need be."""
        return await self.prepare() if self.prepare else self


@dataclass(frozen=True, kw_only=True)
class System:
    """A system under test: how to ask it about a case, and how to read its reply."""

    model: Model  # its name, its limits and its price
    request: Callable[[Case], Request]  # for the first trial. Its key names the output in the store
    output: Callable[[Reply], Output]
    turn_request: Callable[[Case], Request] | None = None  # what is sent in one turn of a conversation
    # Where its requests stay the same though it may have changed, the name under which its outputs are kept.
    series: str | None = None
    check_ready: Callable[[], None] = lambda: None  # raises InputError for what a run lacks, such as a key
    # Starts it, where it is code. A model has a provider instead.
    connect: Callable[[], AbstractAsyncContextManager[Provider]] | None = None
    is_current: Callable[[Reply], bool] = lambda reply: True  # false for an output that must be made again
    made_from: str = ""  # what its outputs depend on beyond their keys, which readers need not know
    variables: str = ""  # the same of the environment, which is hashed. A commit's keys cover it already
    is_timed_singly: bool = False  # under a gate on latency, since other calls would slow each one
    files: tuple[Path, ...] = ()  # its own code or prompts, as far as they are known
    keys: SystemKeys | None = None
    prompts: Mapping[str, str] = field(default_factory=dict)  # of a model. An included file joins on use
    workspace: Workspace | None = None  # a checkout lasts as long as this is held

    @property
    def name(self) -> str:
        return self.model.name

    def requests(self, case: Case, trials: int) -> list[Request]:
        """Return one request for each trial."""
        first = self.request(case)
        return [first, *(replace(first, repeat=trial) for trial in range(1, trials))]


def file_hash(file: Path) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


def small_text(path: Path) -> str | None:
    """Return the content of a small text file, in a form that is written back to the same bytes."""
    with suppress(OSError):
        if path.is_file() and path.stat().st_size <= SMALL and b"\0" not in (content := path.read_bytes()):
            return content.decode(errors="surrogateescape")
    return None


def folders_to_root(folder: Path) -> list[Path]:
    """Return a folder and those above it, up to its repository's root. Outside one, return it alone."""
    above = [folder.resolve(), *folder.resolve().parents]
    return above[: 1 + next((place for place, each in enumerate(above) if (each / ".git").exists()), 0)]


def is_settings(name: str) -> bool:
    """Say whether a file holds an application's settings, as .env and .npmrc do."""
    return bool(re.fullmatch(r"\.env.*|.*\.env|\.\w+rc(\..*)?", Path(name).name))


def secrets_in_settings(files: Iterable[Path]) -> list[str]:
    """Return the secrets in files such as .env, which an application reads for itself."""
    texts = (small_text(file) or "" for file in files if is_settings(file.name))
    settings = (found for text in texts for found in _SETTING.finditer(text))
    return secrets_among((found[1], found[2] or found[3] or found[4] or "") for found in settings)


def variables_in_use(named: Collection[str]) -> dict[str, str]:
    """Return the variables that may change what a system answers, given the names that its code holds.

    Secrets are left out, since a new key changes no answer.
    """
    prefixes, secrets = tuple(each for each in named if each.endswith("_")), secrets_in_environment()
    return {
        name: value
        for name, value in os.environ.items()
        if name in named or name.startswith(prefixes) or _LIBRARY_SETTING.search(name)
        if not _MACHINE_VARIABLE.fullmatch(name) and value.strip() not in secrets
    }
