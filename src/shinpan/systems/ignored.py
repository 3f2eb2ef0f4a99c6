"""Sorting the files that git ignores: a baseline is given the data, and nothing that newer code has made."""

import glob
import hashlib
import os
import re
import stat
import time
from collections.abc import Callable, Collection, Iterable, Iterator, MutableMapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from shinpan.calls import digest
from shinpan.systems import git_ref
from shinpan.systems.code import file_hash

MOST_BYTES, MOST_FILES = 2 * 2**30, 50_000  # of data that is copied unasked
SMALL = 2**20  # bytes. A larger file is not read as text, and its hash is remembered
_SETTLED_SECONDS = 2  # a file that was written this recently may change again with the same time

_CLUTTER = re.compile(
    r"\.(git|shinpan|DS_Store|idea|vscode|vs|claude|cursor|fleet|history|worktrees|direnv|terraform|husky"
    r"|tox|nox|eggs|hypothesis|benchmarks|ipynb_checkpoints|nyc_output|turbo|gradle|pdm-python|pdm-build"
    r"|(pytest|mypy|ruff|import_linter)_cache|(eslint|stylelint)cache|coverage(\..+)?|#.*|~lock\..*|_.*)"
    r"|__pycache__|Thumbs\.db|desktop\.ini|htmlcov|coverage(\.xml)?|logs|nohup\.out|~\$.*|.*~"
    r"|.*\.(py[co]|egg-info|sw[op]|iml|orig|rej|pid|tsbuildinfo|whl)"
    r"|(?!\d+\.log).*\.log(\.\d+)?"  # a numbered one is part of a LevelDB or RocksDB index
)
_CACHE = re.compile(r"(?i)cache|^\.?(tmp|temp|memo)$")
_PACKAGES = ("node_modules", ".yarn", ".pnpm-store", ".pnp.cjs", ".pnp.loader.mjs", "__pypackages__", ".pixi")
_BUILT = re.compile(r"[._]?(dist|builds?|out|target|bin|obj|lib|gen|generated_*|compiled|next|nuxt|output)")
_CODE = re.compile(r".*\.(py|[cm]?[jt]sx?|sh|rb|php|go|so|pyd|dylib|dll|exe|jar|class|wasm|node|beam)")
_SETTINGS = re.compile(r"(?i)(.*(settings|config|secret|credential|local).*|_*version_*)\.(py|[cm]?js|sh)")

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
    stamps: dict[str, tuple[int, int, int]] = field(default_factory=dict)  # of data: its size and its times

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

    def is_set_aside(name: str) -> bool:
        path = root / name
        if _CLUTTER.fullmatch(path.name) or is_shinpans(path):
            return True
        for kind, is_so in (
            (ignored.pythons, os.path.exists(path / "pyvenv.cfg")),  # noqa: PTH110
            (ignored.shared, os.path.exists(path / "conda-meta")),  # noqa: PTH110
            (ignored.packages, path.name in _PACKAGES),
            (ignored.caches, _CACHE.search(path.name)),
        ):
            if is_so:
                kind.append(name)
                return True
        return False

    entries = [entry for entry in entries if (root / entry).exists()]
    for entry in (entry for entry in entries if not is_set_aside(entry) and not _is_packaging(root / entry)):
        is_built = bool(_BUILT.fullmatch(Path(entry).name))
        stamps = {} if is_built else _stamps(root, entry, is_set_aside, MOST_FILES + 1)
        if is_built or any(_is_code(root / name) for name in stamps):
            ignored.built.append(entry)
        elif stamps and patterns is None:
            ignored.data[entry] = list(stamps)
            ignored.stamps |= stamps
    for pattern in patterns or ():
        for match in glob.glob(pattern, recursive=True, include_hidden=True):  # noqa: PTH207
            name = Path(os.path.relpath(match, root)).as_posix()
            for entry in entries:
                if inner := name if is_within(name, entry) else entry if is_within(entry, name) else None:
                    stamps = _stamps(root, inner, lambda each: is_shinpans(root / each), None)
                    ignored.data[entry] = sorted({*ignored.data.get(entry, ()), *stamps})
                    ignored.stamps |= stamps
    return ignored


def is_within(name: str, folder: str) -> bool:
    return folder == "." or f"{name}/".startswith(f"{folder}/")


def target_within(root: Path, path: Path) -> Path | None:
    """Return where a link leads, from the root, if that is in the repository."""
    return (
        target.relative_to(root)
        if path.is_symlink() and (target := Path(os.path.realpath(path))).is_relative_to(root)
        else None
    )


def _stamps(
    root: Path, entry: str, is_left_out: Callable[[str], bool], most: int | None
) -> dict[str, tuple[int, int, int]]:
    """A link that leaves the repository is followed, so that its target cannot be changed through it."""
    stamps: dict[str, tuple[int, int, int]] = {}
    waiting, seen = [entry], set()
    while waiting and len(stamps) != most:
        path = root / (name := waiting.pop())
        with suppress(OSError):  # what cannot be read here cannot be read by the system
            about = path.stat()
            if target_within(root, path) or (stat.S_ISREG(about.st_mode) and os.access(path, os.R_OK)):
                stamps[name] = about.st_size, about.st_mtime_ns, about.st_ctime_ns
            elif stat.S_ISDIR(about.st_mode) and (real := path.resolve()) not in seen:
                seen.add(real)
                inner = (f"{name}/{each.name}" for each in path.iterdir())
                waiting += [each for each in inner if not is_left_out(each)]
    return stamps


def _is_packaging(path: Path) -> bool:
    """Is it only what `pip install .` or a build of wheels leaves?"""
    if path.name not in ("build", "dist") or not path.is_dir():
        return False
    names = [each.name for each in path.iterdir()]
    left = r"\..*|.*\.(whl|tar\.gz|egg)" + ("|(lib|bdist|temp).*" if "bdist" in "".join(names) else "")
    return all(re.fullmatch(left, name) for name in names)


def _is_code(path: Path) -> bool:
    if path.suffix or not os.access(path, os.X_OK) or not path.is_file():
        return bool(_CODE.fullmatch(path.name)) and not _SETTINGS.fullmatch(path.name)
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


def names_pattern(entry: str) -> str:
    """Match an entry's name where it is part of a path or is imported, for Python and for git alike."""
    name = Path(entry).name
    whole, module = (re.sub(r"([][.*+?(){}|^$\\])", r"\\\1", each) for each in (name, name.partition(".")[0]))
    imported = rf"|(import|from) ([A-Za-z_.]*\.)?{module}([ .,]|$)|/{module}[\"']" if module else ""
    return rf"(^|[\"'`/\\=: ]){whole}[/\\]|[\"'`/\\=]{whole}([\"'`:; ]|$){imported}"


def in_use(entries: Iterable[str], tree: Path, told: str, *, is_python: bool) -> Iterator[str]:
    """Yield the entries that the tracked code names, or that the system is `told` of."""
    for entry in entries:
        pattern = names_pattern(entry)
        files = _PYTHON_FILES if is_python else RUNNING_FILES
        if re.search(pattern, told, re.MULTILINE) or git_ref.found_in(tree, pattern, files):
            yield entry


def made_from_changes(ignored: Ignored, commit: str, copy: Path, inputs: Collection[Path]) -> list[str]:
    """Return the entries that hold every line that some file has gained since the commit."""
    gains = []
    for name in git_ref.changed_names(ignored.root, commit) if ignored.data else ():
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
