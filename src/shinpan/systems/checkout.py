"""Checking the baseline out of git, into a folder with no way back into the user's checkout."""

import asyncio
import glob
import json
import os
import re
import shlex
import shutil
import sqlite3
import stat
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePath

from shinpan.errors import InputError
from shinpan.providers.secrets import masked_text, safe_message, secrets_in_environment
from shinpan.systems import git
from shinpan.systems.answers import SystemFailed
from shinpan.systems.ignored_files import IgnoredFiles, is_named, target_within
from shinpan.systems.processes import INTERPRETER, SCRIPTS, open_processes
from shinpan.systems.scripts.at_ref.sitecustomize import PLACES, relocated
from shinpan.systems.system import (
    GIT_VARIABLES,
    Workspace,
    folders_to_root,
    is_settings,
    secrets_in_settings,
    small_text,
)

_PREFIX = "shinpan-checkout-"
_HOOK = str(SCRIPTS / "at_ref")
_PROGRAMS = "Scripts" if os.name == "nt" else "bin"
_DATA_TIME = 946_684_800  # long ago, so that an incremental build takes no copied data for current
_SETUP_SECONDS = 3600
_SHOWN_LINES = 60
# One stream keeps the order of what `setup` wrote, and lets all of it be masked.
_WITH_STDERR_MERGED = "import subprocess, sys; sys.exit(subprocess.call(sys.argv[1:], stderr=1))"
# These would have an installer change the user's environment.
_NAMES_AN_ENVIRONMENT = {"UV_PROJECT_ENVIRONMENT", "UV_SYSTEM_PYTHON", "UV_PYTHON", "PDM_PYTHON", "PIP_USER"}
_ACTIVE_ENVIRONMENT = {
    "VIRTUAL_ENV",
    "CONDA_PREFIX",
    "PIPENV_ACTIVE",
    "POETRY_ACTIVE",
    "PIP_TARGET",
    "PIP_PREFIX",
}
_IN_THE_PROJECT = {
    "POETRY_VIRTUALENVS_CREATE": "true",
    "POETRY_VIRTUALENVS_IN_PROJECT": "true",
    "PIPENV_VENV_IN_PROJECT": "1",
    "PDM_VENV_IN_PROJECT": "true",
    "PIP_REQUIRE_VIRTUALENV": "1",
}
_BUILD_FILES = ("Makefile", "justfile", "package.json", "tsconfig.json")
# The `setup` that each lock file suggests.
_FOR_PYTHON = {
    "uv.lock": ["uv", "sync"],
    "poetry.lock": ["poetry", "install"],
    "pdm.lock": ["pdm", "sync"],
    "Pipfile.lock": ["pipenv", "sync"],
}
_FOR_NODE = {
    "pnpm-lock.yaml": ["pnpm", "install", "--frozen-lockfile"],
    "yarn.lock": ["yarn", "install", "--frozen-lockfile"],
    "bun.lock": ["bun", "install", "--frozen-lockfile"],
    "bun.lockb": ["bun", "install", "--frozen-lockfile"],
    "package-lock.json": ["npm", "ci"],
    "npm-shrinkwrap.json": ["npm", "ci"],
}
_FOR_OTHERS = {
    "Cargo.lock": ["cargo", "build"],
    "Gemfile.lock": ["bundle", "install"],
    "composer.lock": ["composer", "install"],
}
_RUNS_PYTHON = re.compile(r"(python[\d.]*|py|uv|poetry|pdm|pipenv|hatch)(\.exe)?|.*\.py")
_RUNS_NODE = re.compile(r"(node|np[mx]|pnpm|yarn|bunx?|tsx|ts-node)(\.exe|\.cmd)?|.*\.[cm]?[jt]s")


class Checkout:
    """A copy of a commit, or of the working tree. It is removed once nothing refers to it."""

    def __init__(self, ignored: IgnoredFiles, working: Workspace, commit: str | None) -> None:
        self._ignored, self._working, self.commit, self._root = ignored, working, commit, ignored.root
        self._temporary = _temporary_folder(self, self._root)
        self.copy = self._temporary / "tree" / self._root.name
        self.folder = self.copy / working.folder.resolve().relative_to(self._root)  # where the system runs
        shared = [str(self._root / name) for name in ignored.condas]
        self._moved_path = partial(relocated, str(self._root), str(self.copy), shared)
        self._moved = path_mover(self._root, Path.home(), self._moved_path)
        self._check_out()

    @property
    def workspace(self) -> Workspace:
        """The workspace of its files, in which nothing is built yet."""
        return replace(
            self._working,
            folder=self.folder,
            commit=self.commit,
            relocated=self._relocated,
            temporary=self._temporary,
        )

    def copy_ignored(self, names: Iterable[str]) -> None:
        """Copy these ignored files, but never over what the commit has."""
        links = []
        for name in (name for name in names if self._is_free(self.copy / name)):
            if target_within(self._root, self._root / name):
                links.append(name)
            else:
                self._copy_file(name)
                os.utime(self.copy / name, (_DATA_TIME, _DATA_TIME))
        for name in links:
            self._link(self.copy / name, Path(self._moved_path(os.path.realpath(self._root / name))))

    async def build(
        self, setup: Sequence[str], suspects: Collection[str] = (), scripts: Collection[str] = ()
    ) -> tuple[Workspace, set[str]]:
        """Give it its data, and build it. Also return the entries of data that `setup` makes for itself.

        `suspects` are entries that it may make. What it makes must not be there before it runs, and what it
        reads must be. So where the guess proves wrong, it runs once more in a fresh copy.
        `scripts` are files of the working tree that `setup` runs, and that the commit lacks.
        """
        data = self._ignored.data
        held = {*suspects, *self._data_named_by(setup)} if setup else set()
        for is_last in (False, True):
            for name in git.files_holding(self.copy, {str(self._root), self._root.as_posix()}):
                self._rewrite(self.copy / name, self.copy / name)
            self.copy_ignored([*scripts, *(name for entry in data.keys() - held for name in data[entry])])
            if not setup:
                break
            before = {entry: _times(self.copy / entry) for entry in data if not is_settings(entry)}
            failure = await self._run_setup(setup)
            made = {entry for entry, times in before.items() if _times(self.copy / entry) != times}
            if made == held or is_last or (failure and held <= made):
                if failure:
                    raise InputError(failure)
                break
            held = made
            self._check_out()
        built = next(_environments_above(self.folder, self.copy), None) if setup else None
        for name in self._ignored.venvs:
            self._make_stand_in(self._root / name, self.copy / name)
        for name in (*self._ignored.folders, *self._ignored.caches):
            if (self._root / name).is_dir() and self._is_free(self.copy / name):
                (self.copy / name).mkdir(parents=True)
        return self._isolated_workspace(built, has_setup=bool(setup)), held

    def lacking(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if not (self.copy / name).exists()]

    def _check_out(self) -> None:
        """Fill the copy afresh, and lead each link that points into the user's checkout into this one."""
        _remove(self.copy)
        if self.commit:
            git.check_out(self._root, self.commit, self.copy)
        else:
            if head := git.commit_of(self._root, "HEAD"):
                git.borrow(self._root, head, self.copy)
            for name in git.working_names(self._root):
                if (self._root / name).is_symlink():
                    self._link(self.copy / name, (self._root / name).readlink())
                elif (self._root / name).is_file():
                    self._copy_file(name)
        for link in [path for path in _walk(self.copy) if path.is_symlink()]:
            written = os.path.normpath(self._root / link.parent.relative_to(self.copy) / link.readlink())
            if link.readlink().is_absolute() or not Path(written).is_relative_to(self._root):
                link.unlink()
                self._link(link, Path(self._moved_path(written)))
        self.folder.mkdir(parents=True, exist_ok=True)

    def _is_free(self, path: Path) -> bool:
        """Say whether a file can be written here without replacing one or passing through a link."""
        above = (each for each in path.parents if each.is_relative_to(self.copy))
        return not os.path.lexists(path) and not any(each.is_symlink() or each.is_file() for each in above)

    def _copy_file(self, name: str) -> None:
        source, target = self._root / name, self.copy / name
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            if not self._rewrite(source, target):
                shutil.copyfile(source, target)
            shutil.copymode(source, target)
        except OSError as error:
            raise InputError(
                f"{source} cannot be copied to {self._temporary}: {error.strerror}. Make room there, set "
                "TMPDIR, or list what the system needs under its `ignored_files`."
            ) from None

    def _rewrite(self, source: Path, target: Path) -> bool:
        """Write a text that names the user's checkout, so that it names this one. Return whether it did."""
        text = small_text(source)
        if text is None or (moved := self._moved(text)) == text:
            return False
        target.write_bytes(moved.encode(errors="surrogateescape"))
        return True

    def _link(self, link: Path, target: Path) -> None:
        link.parent.mkdir(parents=True, exist_ok=True)
        source = link.parent / target
        try:
            link.symlink_to(target, target_is_directory=source.is_dir())
        except OSError:  # Windows allows links only to an administrator
            if source.exists():
                shutil.copytree(source, link) if source.is_dir() else shutil.copy(source, link)

    def _relocated(self, text: str) -> str:
        """Move each path in an argument or a variable. One may also reach the checkout through a link."""
        parts = re.split(f"([={os.pathsep}])", self._moved(text))
        return "".join(map(self._moved_path, parts))

    def _data_named_by(self, setup: Sequence[str]) -> list[str]:
        """Return the entries of data that `setup` or its scripts name."""
        words, folders = " ".join(setup).split(), (self.folder, self._working.folder)
        scripts = (small_text(folder / name) for name in (*words, *_BUILD_FILES) for folder in folders)
        lines = [*(f'"{word}"' for word in words), *"\n".join(filter(None, scripts)).splitlines()]
        return [entry for entry in self._ignored.data if not is_settings(entry) and is_named(entry, lines)]

    def _make_stand_in(self, python: Path, folder: Path) -> None:
        """Make an environment that only reads the user's, which is given by its folder or its Python."""
        found = shutil.which("python", path=python / _PROGRAMS) if python.is_dir() else str(python)
        if found and self._is_free(folder):
            arguments = [found, "-E", "-B", "-c", (SCRIPTS / "stand_in.py").read_text(), str(folder), _HOOK]
            with suppress(OSError):  # a broken environment is of no use to the candidate either
                subprocess.run(arguments, cwd=self._temporary, capture_output=True, check=False)

    def _isolated_workspace(self, built: Path | None, *, has_setup: bool) -> Workspace:
        """Return the workspace in which a process sees only the copy, and the environment that was built."""
        variables = {name: self._relocated(value) for name, value in os.environ.items()}
        named = self._working.environment.get(INTERPRETER) or os.environ.get(INTERPRETER) or sys.executable
        python, active = _program_path(named), _program_path("python") or _program_path("python3")
        # An environment that a command may install into is replaced by one that only reads it.
        outside = os.environ.get("VIRTUAL_ENV")
        is_exposed = bool(active and outside == variables.get("VIRTUAL_ENV") == str(Path(active).parents[1]))
        stand_ins: dict[str, Path] = {}
        for each in filter(None, [active, python] if has_setup else [active] * is_exposed):
            folder = self._temporary / f"python-{len(stand_ins)}"
            self._make_stand_in(Path(each), stand_ins.setdefault(str(Path(each).parent), folder))

        def moved(text: str) -> str:
            folder, name = os.path.split(text)
            if folder in stand_ins and (program := stand_ins[folder] / _PROGRAMS / name).exists():
                return str(program)
            return self._relocated(text)

        first = list(filter(None, [built, stand_ins.get(str(Path(active or "").parent))]))
        unset = GIT_VARIABLES | _NAMES_AN_ENVIRONMENT | (_ACTIVE_ENVIRONMENT if has_setup else set())
        if built or (first and not has_setup):
            variables["VIRTUAL_ENV"], unset = str(first[0]), unset - {"VIRTUAL_ENV"}
        shared = [str(self._root / name) for name in (*self._ignored.venvs, *self._ignored.condas)]
        paths = [*(str(each / _PROGRAMS) for each in first), *map(self._relocated, os.get_exec_path())]
        function_python = moved(python) if python and has_setup else python or named
        variables |= (_IN_THE_PROJECT if has_setup else {}) | {
            INTERPRETER: str(built / _PROGRAMS / "python") if built else function_python,
            PLACES: json.dumps([str(self._root), str(self.copy), *shared]),
            "PYTHONPATH": os.pathsep.join(filter(None, [_HOOK, variables.get("PYTHONPATH")])),
            "PATH": os.pathsep.join(paths),
            "PWD": str(self.folder),
        }
        changed = {name: value for name, value in variables.items() if value != os.environ.get(name)}
        return replace(self.workspace, environment=changed, unset=unset, relocated=moved)

    async def _run_setup(self, setup: Sequence[str]) -> str | None:
        """Run `setup` in the copy, and return what went wrong, if anything did."""
        for name in self._ignored.venvs:
            if (self._working.folder / setup[0]).parent.resolve().parent == self._root / name:
                self._make_stand_in(self._root / name, self.copy / name)
        workspace = self._isolated_workspace(None, has_setup=True)
        at = f"at {self.commit[:12]}" if self.commit else "in a copy of the working tree"
        about = f"`setup` ({shlex.join(setup)}) {at}"
        if not (program := workspace.program(setup[0])):
            return f"{about} cannot start: there is no program '{setup[0]}'. Install it, or give its path."
        arguments = [
            sys.executable,
            "-I",
            "-S",
            "-c",
            _WITH_STDERR_MERGED,
            program,
            *map(workspace.relocated, setup[1:]),
        ]
        print(f"Running `setup` {at}.", file=sys.stderr)
        async with open_processes(workspace) as processes:
            child = await processes.start(arguments)
            child.send(b"", last=True)
            with suppress(TimeoutError, SystemFailed):
                await asyncio.wait_for(child.wait(), _SETUP_SECONDS)
            code = child.exit_code
        if code == 0:
            return None
        settings = map(self._root.joinpath, self._ignored.files)
        secrets = [*secrets_in_environment(), *secrets_in_settings(settings)]
        lines = masked_text(child.written.decode(errors="replace"), secrets).strip().splitlines()
        said = "\n".join(safe_message(line, ()) for line in lines[-_SHOWN_LINES:])
        ending = "was stopped, as it did not end" if code is None else f"failed with exit code {code}"
        return f"{masked_text(about, secrets)} {ending}. It wrote:\n{said}"


def path_mover(root: PurePath, home: PurePath, move: Callable[[str], str]) -> Callable[[str], str]:
    """Return a function that applies `move` to each path into `root` in a text, however it is spelled."""
    is_windows = bool(root.drive)
    slash = r"(?:\\\\|[\\/])" if is_windows else "/"

    def spelled(path: PurePath) -> str:
        return slash.join(map(re.escape, path.as_posix().split("/")))

    starts = [spelled(root)]
    if root.is_relative_to(home) and root != home:
        starts.append(r"(?:~|\$HOME|\$\{HOME\})" + slash + spelled(root.relative_to(home)))
    rest = r"""[^\s"'`:;,<>|()\[\]{}]*"""
    before, after = r"(?:(?<![\w./~})\]-])|(?<=://)|(?<=:///)|(?<=-[A-Za-z]))", r"(?![\w.@+-])"
    paths = re.compile(f"{before}(?:{'|'.join(starts)}){after}({rest})", re.IGNORECASE * is_windows)

    def moved(found: re.Match[str]) -> str:
        path = move(str(root) + found[1])
        if not is_windows:
            return path
        written = re.search(slash, found[0])
        return re.sub(r"[\\/]+", lambda _: written[0] if written else "\\", path)

    return lambda text: paths.sub(moved, text)


def in_place(root: Path, working: Workspace) -> Workspace:
    """Return the working tree's workspace, in which an outdated `pip install .` does not hide an edit."""
    paths = os.pathsep.join(filter(None, [_HOOK, os.environ.get("PYTHONPATH")]))
    variables = {PLACES: json.dumps([str(root), str(root)]), "PYTHONPATH": paths}
    return replace(working, environment={**working.environment, **variables})


def with_own_python(working: Workspace) -> Workspace:
    """Use the project's own virtual environment, as a system with `setup` does, unless another is named."""
    above = folders_to_root(working.folder)
    own = None if os.environ.get(INTERPRETER) else next(_environments_above(above[0], above[-1]), None)
    return replace(working, environment={INTERPRETER: str(own / _PROGRAMS / "python")}) if own else working


def _environments_above(folder: Path, top: Path) -> Iterator[Path]:
    """Yield the virtual environments in a folder and in those above it, the nearest first."""
    for each in (each for each in (folder, *folder.parents) if each.is_relative_to(top)):
        environments = (file.parent for file in each.glob("*/pyvenv.cfg"))
        yield from sorted(environments, key=lambda one: one.name != ".venv")


def _program_path(program: str) -> str | None:
    found = shutil.which(program)
    return found and os.path.abspath(found)  # noqa: PTH100


def _walk(folder: Path) -> Iterator[Path]:
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if name != ".git"]
        yield from (Path(parent, name) for name in (*folders, *files))


def _times(entry: Path) -> dict[Path, int]:
    return {path: path.lstat().st_mtime_ns for path in (entry, *_walk(entry)) if path.is_file()}


def _temporary_folder(owner: object, root: Path) -> Path:
    """Make a folder that is locked while its owner lives, and remove those whose owners were killed."""
    places = (Path(each).resolve() for each in (tempfile.gettempdir(), "/tmp", root.parent))
    place = next(each for each in places if each.is_dir() and not each.is_relative_to(root))
    folder = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=place))
    lock = _lock(folder)
    # A folder gets its tree only once it is locked.
    for other in ((place / tree).parent for tree in glob.glob(f"{_PREFIX}*/tree", root_dir=place)):  # noqa: PTH207
        with suppress(sqlite3.Error, OSError):
            if not other.is_symlink() and other.stat().st_uid == folder.stat().st_uid:
                _lock(other).close()
                _remove(other)

    def release() -> None:
        with closing(lock):
            _remove(folder / "tree")
        _remove(folder)

    weakref.finalize(owner, release)
    return folder


def _lock(folder: Path) -> sqlite3.Connection:
    """Lock a folder with SQLite, whose lock works on every platform and ends with its process."""
    connection = sqlite3.connect(folder / "lock", timeout=0, isolation_level=None, check_same_thread=False)
    try:
        connection.execute("BEGIN EXCLUSIVE")
    except sqlite3.Error:
        connection.close()
        raise
    return connection


def _remove(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    for parent, folders, files in os.walk(folder):  # git and Go leave things that are read-only
        for path in (Path(parent, name) for name in (*folders, *files)):
            with suppress(OSError):
                if not path.is_symlink() and (path.is_dir() or os.name == "nt"):
                    path.chmod(stat.S_IRWXU)
    shutil.rmtree(folder, ignore_errors=True)


def runs_python(command: Sequence[str]) -> bool:
    return bool(_RUNS_PYTHON.fullmatch(Path(command[0]).name))


def only_installs(setup: Sequence[str]) -> bool:
    """Is it an installer's usual command, which builds nothing but an environment?"""
    return any(list(setup[:2]) == each[:2] for each in (_FOR_PYTHON | _FOR_NODE).values())


def setup_for(folder: Path, command: Sequence[str]) -> list[str] | None:
    """Return the command for the nearest lock file that fits a system, up to the repository's root."""
    locks = _FOR_NODE | _FOR_PYTHON | _FOR_OTHERS
    if runs_python(command):
        locks = _FOR_PYTHON
    elif _RUNS_NODE.fullmatch(Path(command[0]).name):
        locks = _FOR_NODE
    for each in folders_to_root(folder):
        for name, setup in locks.items():
            if (each / name).is_file():
                if setup[0] == "cargo" and "release" in " ".join(command):
                    return [*setup, "--release"]
                return _with_build(setup, each) if name in _FOR_NODE else setup
    return None


def _with_build(install: list[str], project: Path) -> list[str]:
    with suppress(OSError, ValueError, LookupError, TypeError):
        if json.loads((project / "package.json").read_bytes())["scripts"]["build"]:
            return ["sh", "-c", f"{' '.join(install)} && {install[0]} run build"]
    return install
