"""Sorting the files that git ignores. A baseline is given the data, and nothing that newer code has made."""

import glob
import hashlib
import json
import os
import re
import stat
import time
from collections.abc import Callable, Collection, Iterable, Iterator, MutableMapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path

from shinpan.calls import digest
from shinpan.reports.exports import AUDIT_FILES, HISTORY_FILE, REPORT_FILES
from shinpan.systems import git
from shinpan.systems.system import SMALL, file_hash, is_settings, small_text

Stamp = tuple[int, int, int]  # a file's size and its two times

MOST_BYTES, MOST_FILES = 2 * 2**30, 50_000  # of data that is copied unasked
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
_CLUTTER_BY_ITSELF = re.compile(r"logs|coverage(\.xml)?|.*\.(orig|rej|pid|ipynb)")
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
class IgnoredFiles:
    """A repository's ignored files by kind, each named by its path from the root.

    An entry is a file or a whole folder, as git lists it.
    """

    root: Path
    store: Path | None  # shinpan's own, which is never data
    data: dict[str, list[str]] = field(default_factory=dict)  # each entry's files
    built: list[str] = field(default_factory=list)
    caches: list[str] = field(default_factory=list)
    venvs: list[str] = field(default_factory=list)  # virtual environments
    condas: list[str] = field(default_factory=list)  # conda's environments, which are used where they are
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
        """Count these files as a cache, and no longer as data."""
        self.caches += names
        kept = {entry: [each for each in files if each not in names] for entry, files in self.data.items()}
        self.data = {entry: files for entry, files in kept.items() if files}


def uncommitted_entries(root: Path) -> list[str]:
    """Return what git ignores, and any .env file that someone forgot to have it ignore."""
    forgotten = (name for name in git.untracked_names(root) if Path(name).name in (".env", ".env.local"))
    return sorted([*git.ignored_names(root), *forgotten])


def sort_ignored(
    root: Path, entries: Iterable[str], store: Path | None, patterns: Sequence[str] | None = None
) -> IgnoredFiles:
    """Sort entries by what they are. Given `patterns`, the data is exactly the files that those match."""
    ignored = IgnoredFiles(root, store)
    is_set_aside = partial(_set_aside, ignored)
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
        stamps = dict(_stamps(root, name, lambda each: _is_shinpans(root / each, store)))
        ignored.data.setdefault(entry, []).extend(stamps.keys() - ignored.stamps.keys())
        ignored.stamps |= stamps
    return ignored


def _set_aside(ignored: IgnoredFiles, name: str, *, is_entry: bool = False) -> bool:
    """File a name under its kind if it is plainly neither data nor a build, and say whether it is so."""
    path = ignored.root / name
    if _CLUTTER.fullmatch(path.name) or _is_shinpans(path, ignored.store):
        return True
    for kind, is_so in (
        (ignored.venvs, os.path.exists(f"{path}/pyvenv.cfg")),  # noqa: PTH110
        (ignored.condas, os.path.exists(f"{path}/conda-meta")),  # noqa: PTH110
        (ignored.packages, path.name in _PACKAGES),
        (ignored.caches, _CACHE.search(path.name) or (is_entry and _CACHE_BY_ITSELF.fullmatch(path.name))),
        (ignored.folders, is_entry and _CLUTTER_BY_ITSELF.fullmatch(path.name)),
    ):
        if is_so:
            kind.append(name)
            return True
    return False


def _is_shinpans(path: Path, store: Path | None) -> bool:
    """Say whether a file is the store's, or a report that stands with the others that shinpan writes."""
    if path.name in (*REPORT_FILES, *AUDIT_FILES, HISTORY_FILE):
        return any(
            path.name in (*names, *REPORT_FILES) and all(path.with_name(name).exists() for name in names)
            for names in (REPORT_FILES[:2], AUDIT_FILES, [HISTORY_FILE])
        )
    return store is not None and (path == store.with_name(".gitignore") or str(path).startswith(str(store)))


def _matches(root: Path, entries: Sequence[str], patterns: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Yield each ignored file or folder that a pattern names, after the entry that it is in."""
    for pattern in patterns:
        for match in glob.glob(pattern, recursive=True, include_hidden=True):  # noqa: PTH207
            name = Path(os.path.relpath(match, root)).as_posix()
            yield from ((entry, name) for entry in entries if is_within(name, entry))
            yield from ((entry, entry) for entry in entries if is_within(entry, name))


def may_be_data(entry: str) -> bool:
    """Say whether an entry that was taken for a build is so only by some code in it, and not by its name."""
    return not (_BUILT.fullmatch(Path(entry).name) or _CODE.fullmatch(entry))


def is_within(name: str, folder: str) -> bool:
    return folder == "." or f"{name}/".startswith(f"{folder}/")


def target_within(root: Path, path: Path) -> Path | None:
    """Return where a link leads, from the root, if that is in the repository."""
    if path.is_symlink() and (target := Path(os.path.realpath(path))).is_relative_to(root):
        return target.relative_to(root)
    return None


def _stamps(root: Path, entry: str, is_left_out: Callable[[str], bool]) -> Iterator[tuple[str, Stamp]]:
    """Yield each file's stamp. A link out of the repository is followed, so that its target is copied."""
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


def data_hash(
    ignored: IgnoredFiles,
    names: Iterable[str],
    portable: Callable[[str], str],
    hashes: MutableMapping[str, str],
) -> str:
    """Hash these files of data.

    `portable` takes the checkout's own path out of a text, and `hashes` remembers those of large files.
    """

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
    """Return the entries that the tracked code names, or the lines in `told`, such as its settings."""
    names = {_module_of(Path(entry).name) for entry in entries}
    lines = [*told, *git.lines_holding(tree, names, _PYTHON_FILES if is_python else RUNNING_FILES)]
    return [entry for entry in entries if is_named(entry, lines)]


def made_from_changes(ignored: IgnoredFiles, commit: str, copy: Path, inputs: Collection[Path]) -> list[str]:
    """Return the entries that may be made from a file that has changed since the commit."""
    changes, is_changed = [], False
    for name in git.changed_names(ignored.root, commit, copy) if ignored.data else ():
        if ignored.root / name not in inputs and (text := small_text(ignored.root / name)):
            new, old = (
                {*map(str.strip, each.splitlines())} for each in (text, small_text(copy / name) or "")
            )
            is_changed |= new != old
            # A file that only lost lines shows in one that has the rest and lacks those.
            held, lacked = (new - old, set()) if new - old else (new, old - new)
            if new != old and max(map(len, held), default=0) >= len("score: 1"):
                changes.append((held, lacked))
    targets = _make_targets(copy) if is_changed else set()

    def shows_a_change(name: str) -> bool:
        text = None if ignored.root / name in inputs else small_text(ignored.root / name)
        return text is not None and any(
            all(_holds(text, line) for line in held)
            and not (lacked and all(_holds(text, line) for line in lacked))
            for held, lacked in changes
        )

    return [
        entry
        for entry, names in ignored.data.items()
        if not is_settings(entry)
        and (targets & {entry, *names} or (changes and any(map(shows_a_change, names))))
    ]


def _holds(text: str, line: str) -> bool:
    return line in text or any(json.dumps(line, ensure_ascii=each)[1:-1] in text for each in (True, False))


def _make_targets(copy: Path) -> set[str]:
    """Return the files that a Makefile builds from others, by their paths from the root."""
    return {
        os.path.normpath(Path(makefile).parent / target).replace(os.sep, "/")
        for makefile in git.files_holding(copy, [":"], ["Makefile", "*/Makefile"])
        for targets in re.findall(r"(?m)^([\w./ -]+): *[\w.$]", small_text(copy / makefile) or "")
        for target in targets.split()
    }
