"""What shinpan asks of git, and which of the files that git ignores a baseline is given."""

import glob
import hashlib
import json
import os
import re
import shlex
import shutil
import stat
import subprocess
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, MutableMapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path

from shinpan.calls import digest
from shinpan.errors import InputError
from shinpan.systems.code import file_hash
from shinpan.systems.system import GIT_VARIABLES

# What shinpan asks of git. The user's checkout, with its index and its objects, is only read.

_SUBMODULE = "160000"
# Nothing in the user's settings may narrow a checkout, or have git write anything beside it.
_SETTINGS = (
    *("core.sparseCheckout", "index.sparse", "core.splitIndex", "core.fsmonitor", "submodule.recurse"),
    *("maintenance.auto", "fetch.writeCommitGraph", "grep.lineNumber", "grep.column", "color.grep"),
)
_OPTIONS = [
    part
    for setting in (*(f"{name}=false" for name in _SETTINGS), "gc.auto=0", f"core.hooksPath={os.devnull}")
    for part in ("-c", setting)
]


def root_of(folder: Path) -> Path:
    if not shutil.which("git"):
        raise InputError("--against needs git, which is not on the PATH. Install it.")
    done = _run(folder, "rev-parse", "--show-toplevel")
    if not done.returncode:
        return Path(os.fsdecode(done.stdout).removesuffix("\n")).resolve()
    said = os.fsdecode(done.stderr).strip()
    if command := re.search("git config --global --add safe.directory .*", said):
        raise InputError(
            f"--against: the repository belongs to another user, so git will not read it. "
            f"If you trust it, run: {command[0]}"
        )
    raise InputError(f"--against: {folder} is not in a git repository. Git says: {said[:300]}")


def commit_of(root: Path, ref: str) -> str | None:
    done = _run(root, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}")
    return None if done.returncode else done.stdout.decode().strip()


def unknown_ref(root: Path, ref: str) -> InputError:
    """Say how to get a commit that this clone lacks."""
    unknown, remotes = f"--against: git knows no commit '{ref}'.", _git(root, "remote").split()
    if known := next((f"{each}/{ref}" for each in remotes if commit_of(root, f"{each}/{ref}")), None):
        return InputError(f"{unknown} Write: --against {known}")
    name = re.split("[~^]", ref)[0]
    steps = sum(int(count or 1) if sign == "~" else 1 for sign, count in re.findall(r"([~^])(\d*)", ref))
    is_shallow = _git(root, "rev-parse", "--is-shallow-repository").strip() == "true"
    if not remotes or (commit_of(root, name) and not is_shallow):
        return InputError(f"{unknown} Name a branch, a tag or a commit.")
    remote = next((each for each in remotes if name.startswith(f"{each}/")), None)
    depth = [f"--depth={steps + 1}"] if is_shallow else []
    if remote:
        wanted = f"+{name.removeprefix(f'{remote}/')}:refs/remotes/{name}"
    elif commit := commit_of(root, name):
        wanted = commit
    elif re.fullmatch("[0-9a-f]{7,39}", name):  # a server does not take a short hash
        wanted, depth = "+refs/heads/*:refs/remotes/origin/*", ["--unshallow"] if is_shallow else []
    else:
        wanted = name if re.fullmatch("[0-9a-f]{40,64}", name) else f"{name}:{name}"
    remote = remote or ("origin" if "origin" in remotes else remotes[0])
    command = shlex.join(["git", "fetch", *depth, remote, wanted])
    return InputError(f"{unknown} If that is its name, fetch it: {command}")


def borrow(repository: Path, commit: str, copy: Path) -> None:
    """Make `copy` a repository of its own, with no files yet, that reads the user's objects.

    A build can then ask git for its version. `git worktree` would leave a trace in the user's repository.
    """
    copy.mkdir(parents=True, exist_ok=True)
    asked = ("--show-object-format", "--git-path", "objects", "--git-path", "shallow")
    hashing, objects, shallow = _git(repository, "rev-parse", *asked).splitlines()
    _git(copy, "init", "--quiet", "--template=", f"--object-format={hashing}")
    own = copy / ".git"
    (own / "objects/info/alternates").write_bytes(os.fsencode(repository / objects) + b"\n")
    (own / "HEAD").write_bytes(f"{commit}\n".encode())
    (own / "packed-refs").write_bytes(_run(repository, "show-ref", "--tags").stdout)
    if (repository / shallow).exists():
        shutil.copyfile(repository / shallow, own / "shallow")


def check_out(repository: Path, commit: str, copy: Path) -> None:
    borrow(repository, commit, copy)
    own = copy / ".git"
    # With the user's settings, for filters and remotes. What a partial clone lacks comes in one fetch.
    places = {"GIT_INDEX_FILE": str(own / "index"), "GIT_OBJECT_DIRECTORY": str(own / "objects")}
    done = _run(repository, f"--work-tree={copy}", "read-tree", "--reset", "-u", commit, variables=places)
    if done.returncode:
        command = shlex.join(["git", "-C", str(repository), "fetch", "origin", commit])
        raise InputError(
            f"--against: the commit {commit[:12]} cannot be read. Git says: "
            f"{os.fsdecode(done.stderr).strip()[:300]}\nFetch it: {command}"
        )
    for path, own_commit in _submodules(copy, repository):
        check_out(repository / path, own_commit, copy / path)


def _submodules(repository: Path, working: Path) -> Iterator[tuple[str, str]]:
    """Yield the path and the commit of each submodule that the working tree has checked out."""
    for entry in _names(repository, "ls-files", "--stage") if (repository / ".gitmodules").exists() else ():
        about, _, path = entry.partition("\t")
        if about.startswith(_SUBMODULE) and (working / path / ".git").exists():
            yield path, about.split()[1]


def _listed(root: Path, *options: str) -> list[str]:
    names = _names(root, "ls-files", *options, "--exclude-standard")
    for path, _ in _submodules(root, root):
        names += [f"{path}/{name}" for name in _listed(root / path, *options)]
    return [name.removesuffix("/") for name in names]


def ignored_names(root: Path) -> list[str]:
    """A folder in which all is ignored stands for what is in it."""
    names = set(_listed(root, "--others", "--ignored", "--directory"))
    return sorted(name for name in names if names.isdisjoint(map(Path.as_posix, Path(name).parents)))


def untracked_names(root: Path) -> list[str]:
    return _listed(root, "--others", "--directory", "--no-empty-directory")


def working_names(root: Path) -> list[str]:
    """Return all the files that git does not ignore."""
    return _listed(root, "--cached", "--others")


def changed_names(root: Path, commit: str, copy: Path) -> list[str]:
    """Return the files of the working tree that may differ from the commit, which `copy` has checked out."""
    objects = {"GIT_OBJECT_DIRECTORY": str(copy / ".git/objects")}  # a partial clone may lack its folders
    done = _run(root, "diff-index", "-z", "--name-only", "--no-renames", commit, variables=objects)
    return [*os.fsdecode(done.stdout).split("\0")[:-1], *_listed(root, "--others")]


def is_at(root: Path, commit: str) -> bool:
    """Is every tracked file there, and as the commit has it? Git can be told not to look at a file."""
    return (
        commit_of(root, "HEAD") == commit
        and not _git(root, "status", "--porcelain", "--untracked-files=no", "--ignore-submodules=none")
        and all(entry.startswith("H") for entry in _names(root, "ls-files", "-v"))
    )


def found_in(tree: Path, pattern: str, paths: Iterable[str]) -> set[str]:
    """Return each piece of the tracked text files that matches an extended regular expression."""
    return set(os.fsdecode(_run(tree, "grep", "-IohE", "-e", pattern, "--", *paths).stdout).splitlines())


def lines_holding(tree: Path, texts: Iterable[str], paths: Iterable[str]) -> list[str]:
    patterns = os.fsencode("\n".join(texts))
    found = _run(tree, "grep", "-IhF", "-f", "-", "--", *paths, given=patterns).stdout if patterns else b""
    return list(set(found.decode(errors="replace").splitlines()))


def files_holding(tree: Path, texts: Iterable[str]) -> list[str]:
    patterns = (part for text in texts for part in ("-e", text))
    return os.fsdecode(_run(tree, "grep", "-IlzF", *patterns).stdout).split("\0")[:-1]


def _names(folder: Path, verb: str, *arguments: str) -> list[str]:
    return _git(folder, verb, "-z", *arguments).split("\0")[:-1]


def _git(folder: Path, *arguments: str) -> str:
    done = _run(folder, *arguments)
    if done.returncode:
        raise InputError(f"--against: {folder} cannot be read. Git says: {os.fsdecode(done.stderr)[:300]}")
    return os.fsdecode(done.stdout)


def _run(
    folder: Path, *arguments: str, variables: Mapping[str, str] | None = None, given: bytes = b""
) -> "subprocess.CompletedProcess[bytes]":
    environment = {name: value for name, value in os.environ.items() if name not in GIT_VARIABLES}
    environment |= {"GIT_OPTIONAL_LOCKS": "0", **(variables or {})}
    command = ["git", "-C", str(folder), *_OPTIONS, *arguments]
    return subprocess.run(command, env=environment, input=given, capture_output=True, check=False)


# Sorting the files that git ignores: a baseline is given the data, and nothing that newer code has made.

Stamp = tuple[int, int, int]  # a file's size and its two times

MOST_BYTES, MOST_FILES = 2 * 2**30, 50_000  # of data that is copied unasked
SMALL = 2**20  # bytes. A larger file is not read as text, and its hash is remembered
_SETTLED_SECONDS = 2  # a file that was written this recently may change again with the same time

_CLUTTER = re.compile(
    r"\.(git|shinpan|DS_Store|idea|vscode|vs|claude|cursor|fleet|history|worktrees|direnv|terraform|husky"
    r"|tox|nox|eggs|hypothesis|benchmarks|ipynb_checkpoints|nyc_output|turbo|gradle|pdm-python|pdm-build"
    r"|(pytest|mypy|ruff|import_linter)_cache|(eslint|stylelint)cache|coverage(\..+)?|#.*|~lock\..*|_.*)"
    r"|__pycache__|Thumbs\.db|desktop\.ini|htmlcov|nohup\.out|~\$.*|.*~"
    r"|.*\.(py[co]|egg-info|sw[op]|iml|tsbuildinfo)"
    r"|(?!\d+\.log).*\.log(\.[\d-]+)?"  # a numbered one is part of a LevelDB or RocksDB index
)
# Inside a folder of data, these names may be data too.
_CLUTTER_BY_ITSELF = re.compile(r"logs|coverage(\.xml)?|.*\.(orig|rej|pid)")
_CACHE, _CACHE_BY_ITSELF = re.compile(r"(?i)cache|^\.langchain\.db"), re.compile(r"\.?(tmp|temp|memo)")
_PACKAGES = ("node_modules", ".yarn", ".pnpm-store", ".pnp.cjs", ".pnp.loader.mjs", "__pypackages__", ".pixi")
_BUILT = re.compile(r"[._]?(dist|builds?|out|target|gen|generated_*|compiled|next|nuxt|svelte-kit)")
_CODE = re.compile(r".*\.(py|[cm]?[jt]sx?|sh|rb|php|go|so|pyd|dylib|dll|exe|jar|class|wasm|node|beam)")
_SETTINGS_FILES = re.compile(
    r"(?i)(.*(settings|config|secret|credential|local).*|_*version_*)\.(py|[cm]?js|sh)"
)

# What does not run when a system does, and so says nothing of what the system uses.
_NOT_RUN = (
    "*.md *.rst *.csv *.jsonl *.ipynb *.lock *-lock.* *ignore *Dockerfile* .github .gitlab-ci.yml .circleci "
    "*.pre-commit-config.yaml *pyproject.toml setup.py */setup.py *noxfile.py docs/conf.py"
)
RUNNING_FILES = [f":!{each}" for each in _NOT_RUN.split()]
_PYTHON_FILES = ["*.py", "*.yaml", "*.yml", "*.toml", "*.ini", *RUNNING_FILES]


@dataclass
class Ignored:
    """Each is named by its path from the repository's root. An entry is a file or a folder that git lists."""

    root: Path
    data: dict[str, list[str]] = field(default_factory=dict)  # each entry's files
    built: list[str] = field(default_factory=list)
    caches: list[str] = field(default_factory=list)
    pythons: list[str] = field(default_factory=list)  # virtual environments
    shared: list[str] = field(default_factory=list)  # conda's, which are used where they are
    packages: list[str] = field(default_factory=list)  # such as node_modules
    folders: list[str] = field(default_factory=list)  # of logs and the like, which a system may write to
    stamps: dict[str, Stamp] = field(default_factory=dict)  # of data

    @property
    def files(self) -> list[str]:
        return [name for names in self.data.values() for name in names]

    def size_of(self, names: Iterable[str]) -> int:
        return sum(self.stamps[name][0] for name in names)

    @property
    def is_too_large(self) -> bool:
        return len(self.stamps) > MOST_FILES or self.size_of(self.files) > MOST_BYTES

    def withhold(self, names: Collection[str]) -> None:
        """Take these files for a cache."""
        self.caches += names
        kept = {entry: [each for each in files if each not in names] for entry, files in self.data.items()}
        self.data = {entry: files for entry, files in kept.items() if files}


def sort_ignored(
    root: Path, entries: Iterable[str], is_shinpans: Callable[[Path], bool], patterns: Sequence[str] | None
) -> Ignored:
    """Where the suite has `patterns`, the data is exactly the ignored files that they match."""
    ignored = Ignored(root)

    is_set_aside = partial(_set_aside, ignored, is_shinpans)
    entries = [entry for entry in entries if (root / entry).exists()]
    for entry in entries:
        if is_set_aside(entry, is_entry=True) or _is_packaging(root / entry):
            continue
        is_built, stamps = bool(_BUILT.fullmatch(Path(entry).name)), {}
        for name, stamp in islice(_stamps(root, entry, is_set_aside), MOST_FILES + 1):
            stamps[name] = stamp
            if is_built := is_built or _is_code(root / name):
                break
        if stamps and is_built:
            ignored.built.append(entry)
        elif not stamps:
            ignored.folders.append(entry)
        elif patterns is None:
            ignored.data[entry] = list(stamps)
            ignored.stamps |= stamps
    for entry, name in _matches(root, entries, patterns or ()):
        stamps = dict(_stamps(root, name, lambda each: is_shinpans(root / each)))
        ignored.data.setdefault(entry, []).extend(stamps.keys() - ignored.stamps.keys())
        ignored.stamps |= stamps
    return ignored


def _set_aside(
    ignored: Ignored, is_shinpans: Callable[[Path], bool], name: str, *, is_entry: bool = False
) -> bool:
    """Note what is plainly no data and no build under its kind, and return whether it is such."""
    path = ignored.root / name
    if _CLUTTER.fullmatch(path.name) or is_shinpans(path):
        return True
    for kind, is_so in (
        (ignored.pythons, os.path.exists(f"{path}/pyvenv.cfg")),  # noqa: PTH110
        (ignored.shared, os.path.exists(f"{path}/conda-meta")),  # noqa: PTH110
        (ignored.packages, path.name in _PACKAGES),
        (
            ignored.caches,
            _CACHE.search(path.name) or (is_entry and _CACHE_BY_ITSELF.fullmatch(path.name)),
        ),
        (ignored.folders, is_entry and _CLUTTER_BY_ITSELF.fullmatch(path.name)),
    ):
        if is_so:
            kind.append(name)
            return True
    return False


def _matches(root: Path, entries: Sequence[str], patterns: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Yield each ignored file or folder that a pattern names, after the entry that it is in."""
    for pattern in patterns:
        for match in glob.glob(pattern, recursive=True, include_hidden=True):  # noqa: PTH207
            name = Path(os.path.relpath(match, root)).as_posix()
            yield from ((entry, name) for entry in entries if is_within(name, entry))
            yield from ((entry, entry) for entry in entries if is_within(entry, name))


def is_within(name: str, folder: str) -> bool:
    return folder == "." or f"{name}/".startswith(f"{folder}/")


def target_within(root: Path, path: Path) -> Path | None:
    """Return where a link leads, from the root, if that is in the repository."""
    return (
        target.relative_to(root)
        if path.is_symlink() and (target := Path(os.path.realpath(path))).is_relative_to(root)
        else None
    )


def _stamps(root: Path, entry: str, is_left_out: Callable[[str], bool]) -> Iterator[tuple[str, Stamp]]:
    """A link that leaves the repository is followed, so that its target cannot be changed through it."""
    waiting, seen = [entry], set()
    while waiting:
        path = root / (name := waiting.pop())
        with suppress(OSError):  # what cannot be read here cannot be read by the system
            about = path.stat()
            if target_within(root, path) or (stat.S_ISREG(about.st_mode) and os.access(path, os.R_OK)):
                yield name, (about.st_size, about.st_mtime_ns, about.st_ctime_ns)
            elif stat.S_ISDIR(about.st_mode) and (real := path.resolve()) not in seen:
                seen.add(real)
                inner = (f"{name}/{each.name}" for each in path.iterdir())
                waiting += [each for each in inner if not is_left_out(each)]


def _is_packaging(path: Path) -> bool:
    """Is it only what `pip install .` or a build of wheels leaves?"""
    if path.name not in ("build", "dist") or not path.is_dir():
        return False
    names = [each.name for each in path.iterdir()]
    left = r"\..*|.*\.(whl|tar\.gz|egg)" + ("|(lib|bdist|temp).*" if "bdist" in "".join(names) else "")
    return all(re.fullmatch(left, name) for name in names)


def _is_code(path: Path) -> bool:
    if path.suffix or not os.access(path, os.X_OK) or not path.is_file():
        return bool(_CODE.fullmatch(path.name)) and not _SETTINGS_FILES.fullmatch(path.name)
    with path.open("rb") as file:
        return file.read(4).startswith((b"#!", b"\x7fELF", b"\xcf\xfa\xed\xfe"))


def small_text(path: Path) -> str | None:
    """Return the content of a small text file, in a form that is written back to the same bytes."""
    with suppress(OSError):
        if path.is_file() and path.stat().st_size <= SMALL and b"\0" not in (content := path.read_bytes()):
            return content.decode(errors="surrogateescape")
    return None


def data_hash(
    ignored: Ignored, names: Iterable[str], portable: Callable[[str], str], hashes: MutableMapping[str, str]
) -> str:
    """`portable` takes the checkout's own path out of a text, and `hashes` remembers those of large files."""

    def hashed(name: str) -> str:
        path, (size, *times) = ignored.root / name, ignored.stamps[name]
        if target := target_within(ignored.root, path):
            return target.as_posix()
        if size <= SMALL:
            text = small_text(path)
            content = path.read_bytes() if text is None else portable(text).encode(errors="surrogateescape")
            return hashlib.sha256(content).hexdigest()
        stamp = digest(ascii(path), size, times)
        known, _, found = hashes.get(ascii(name), "").partition(" ")
        if known != stamp:
            found = file_hash(path)
            if time.time() - max(times) / 1e9 > _SETTLED_SECONDS:
                hashes[ascii(name)] = f"{stamp} {found}"
        return found

    return digest({ascii(name): hashed(name) for name in names})


def is_named(entry: str, lines: Iterable[str]) -> bool:
    """Does a line of code have an entry's name in a path or an import, and not as a key or a comment?"""
    name = Path(entry).name
    whole, module = re.escape(name), re.escape(_module_of(name))
    pattern = (
        rf"""(?:^|[\s"'`/\\=:]){whole}[/\\]|[/\\=]{whole}(?![\w.-])"""
        rf"""|(?<!\[)(?<!get\()["'`]{whole}["'`](?!\s*:)"""
        rf"""|\b(?:import|from|cd)\s+(?:[\w.]*\.|[\w, ]*, *)?{module}(?![\w-])|/{module}["']"""
    )
    code = (line for line in lines if _module_of(name) in line and not line.lstrip().startswith(("#", "//")))
    return any(re.search(pattern, re.sub("/usr/[\\w/]+", "", line)) for line in code)


def _module_of(name: str) -> str:
    return name.partition(".")[0] or name


def in_use(entries: Sequence[str], tree: Path, told: Sequence[str], *, is_python: bool) -> list[str]:
    """Return the entries that the tracked code names, or that the system is `told` of."""
    names = {_module_of(Path(entry).name) for entry in entries}
    lines = [*told, *lines_holding(tree, names, _PYTHON_FILES if is_python else RUNNING_FILES)]
    return [entry for entry in entries if is_named(entry, lines)]


def made_from_changes(ignored: Ignored, commit: str, copy: Path, inputs: Collection[Path]) -> list[str]:
    """Return the entries that hold every line that some file has gained since the commit."""
    gains = []
    for name in changed_names(ignored.root, commit, copy) if ignored.data else ():
        if ignored.root / name not in inputs and (new := small_text(ignored.root / name)):
            old = small_text(copy / name) or ""
            lines = {line.strip() for line in new.splitlines()} - {line.strip() for line in old.splitlines()}
            gains += [lines] if max(map(len, lines), default=0) >= len("score: 1") else []

    def holds_a_gain(name: str) -> bool:
        text = None if ignored.root / name in inputs else small_text(ignored.root / name)
        return text is not None and any(all(line in text for line in lines) for lines in gains)

    return [
        entry
        for entry, names in ignored.data.items()
        if gains and not is_settings(entry) and any(map(holds_a_gain, names))
    ]


def is_settings(name: str) -> bool:
    return bool(re.fullmatch(r"\.env.*|.*\.env|\.\w+rc(\..*)?", Path(name).name))


# The `setup` that a project's lock file suggests.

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
    above = [folder.resolve(), *folder.resolve().parents]
    top = next((place for place, each in enumerate(above) if (each / ".git").exists()), 0)
    for each in above[: top + 1]:
        for name, setup in locks.items():
            if (each / name).is_file():
                return _with_build(setup, each) if name in _FOR_NODE else _in_release(setup, command)
    return None


def _in_release(setup: list[str], command: Sequence[str]) -> list[str]:
    return [*setup, "--release"] if setup[0] == "cargo" and "release" in " ".join(command) else setup


def _with_build(install: list[str], project: Path) -> list[str]:
    with suppress(OSError, ValueError, LookupError, TypeError):
        if json.loads((project / "package.json").read_bytes())["scripts"]["build"]:
            return ["sh", "-c", f"{' '.join(install)} && {install[0]} run build"]
    return install
